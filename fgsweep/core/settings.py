"""The base of every settings class: one frozen model validates a request, documents it and yields its cache key."""

import reprlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from fgsweep.errors import FieldError, SettingsError, format_suggestion

UNKNOWN_SETTING = "unknown_setting"


class Settings(BaseModel):
    """Frozen, hashable settings. One that does not apply (`coef0` for an RBF kernel) is normalised to None."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    disabled_settings: ClassVar[Mapping[str, Any] | None] = None
    """The settings that `false`, `off` or `none` stands for in place of the block, if it can be disabled."""

    @model_validator(mode="before")
    @classmethod
    def _normalise_input(cls, raw_values: Any) -> Any:
        """Match choices case-insensitively, and reject unknown field names and booleans given for numbers."""
        if isinstance(raw_values, Settings):
            return raw_values
        choices, boolean_fields, block_fields = _inspect_fields(cls)
        if not isinstance(raw_values, Mapping):
            raw_values = cls._expand_scalar(raw_values)
        values, errors = dict(raw_values), list[Any]()
        for name, value in raw_values.items():
            if name not in choices:
                hint = {"hint": format_suggestion(str(name), choices)}
                error = PydanticCustomError(UNKNOWN_SETTING, "is not a setting here. {hint}", hint)
                errors.append({"type": error, "loc": (str(name),), "input": value})
            elif not isinstance(value, (str, bool)):
                continue
            elif is_disabling(value) and ("none" in choices[name] or name in block_fields):
                values[name] = choices[name].get("none", False)
            elif isinstance(value, str):
                values[name] = choices[name].get(value.strip().lower(), value)
            elif name not in boolean_fields:
                errors.append({"type": "float_type", "loc": (name,), "input": value})
        if errors:
            raise ValidationError.from_exception_data(cls.__name__, errors)
        return values

    @classmethod
    def _expand_scalar(cls, value: Any) -> Mapping[str, Any]:
        """Return the settings that a scalar stands for in place of a block, or raise `ValueError`."""
        if value is None or value is True:
            return {}
        if is_disabling(value) and cls.disabled_settings is not None:
            return cls.disabled_settings
        raise ValueError(
            f"{reprlib.repr(value)} is not allowed. It should be a block of settings: {', '.join(cls.model_fields)}."
        )

    @classmethod
    def parse(cls, raw_values: Mapping[str, Any]) -> Self:
        """Validate user input, or raise a `SettingsError` that names each invalid field."""
        try:
            return cls.model_validate(raw_values)
        except ValidationError as error:
            raise SettingsError([problem for e in error.errors() for problem in convert_validation_error(e)]) from None

    def to_dict(self) -> dict[str, Any]:
        """Return the applicable settings, defaults included, as JSON values that `parse` accepts."""
        return self.model_dump(mode="json", exclude_none=True, serialize_as_any=True)


def is_disabling(value: Any) -> bool:
    """Return whether `value` is False, or the word `none` or `off` in any letter case."""
    return value is False or (isinstance(value, str) and value.strip().lower() in ("none", "off"))


def convert_validation_error(error: ErrorDetails) -> list[FieldError]:
    """Convert one pydantic error into field errors with user-facing messages."""
    path = [str(part) for part in error["loc"]]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, SettingsError):
        return [FieldError(".".join(filter(None, [*path, field])), message) for field, message in cause.problems]
    if cause is not None or error["type"] == UNKNOWN_SETTING:
        return [FieldError(".".join(path), str(cause or error["msg"]))]
    if error["type"] == "missing":
        return [FieldError(".".join(path), "is required. Add it.")]
    rule = error["msg"].replace("Input should", "It should", 1)
    return [FieldError(".".join(path), f"{reprlib.repr(error['input'])} is not allowed. {rule}.")]


def validate_tagged_union(
    raw_values: Any, tag: str, options: Mapping[str, type[Settings]], default: str | None = None
) -> Any:
    """Validate a mapping as the class that its `tag` field names. A bare name is short for `{tag: name}`."""
    if isinstance(raw_values, Settings):
        return raw_values
    block = raw_values if isinstance(raw_values, Mapping) else {tag: raw_values}
    name = block.get(tag, default)
    if name is None:
        raise SettingsError([FieldError(tag, f"is required. {format_suggestion('', options)}")])
    if (chosen := "none" if is_disabling(name) else str(name).strip().lower()) not in options:
        raise SettingsError([FieldError(tag, f"{reprlib.repr(name)} is unknown. {format_suggestion(chosen, options)}")])
    return options[chosen].model_validate({**block, tag: chosen})


def flatten_mapping(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf value of `nested` with its dotted name."""
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from flatten_mapping(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


class _FieldTypes(NamedTuple):
    choices: dict[str, dict[str, str]]
    """The literal choices of every field, keyed by their lower case."""
    boolean_fields: set[str]
    """The fields that accept a boolean, which include the blocks."""
    block_fields: set[str]
    """The fields whose value is a block of one fixed class."""


@cache
def _inspect_fields(model: type[Settings]) -> _FieldTypes:
    choices, boolean_fields, block_fields = fields = _FieldTypes({}, set(), set())
    for name, field in model.model_fields.items():
        annotations = (field.annotation, *get_args(field.annotation))
        literals = [
            value
            for annotation_type in annotations
            if get_origin(annotation_type) is Literal
            for value in get_args(annotation_type)
        ]
        choices[name] = {value.lower(): value for value in literals if isinstance(value, str)}
        block_count = sum(isinstance(option, type) and issubclass(option, Settings) for option in annotations)
        if block_count == 1:
            block_fields.add(name)
        if bool in annotations or block_count:
            boolean_fields.add(name)
    return fields
