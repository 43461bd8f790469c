"""Expansion of a tree of axes into validated settings, omitting the settings that do not apply to each combination."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from pydantic import ValidationError

from fgsweep.core.settings import UNKNOWN_SETTING, Settings, convert_validation_error, is_disabling
from fgsweep.errors import FieldError, SettingsError
from fgsweep.simulation.settings import Scene, SimulatedScene
from sweeps.keys import (
    EncodedScene,
    SceneEncoder,
    flatten_and_hash_scene,
    flatten_settings,
    hash_settings,
)
from sweeps.spec.axes import (
    DISCRIMINATORS,
    Axis,
    Block,
    FieldPath,
    Grid,
    Node,
    Range,
    Spacing,
    iter_axes,
    iter_grids,
    join_field,
)
from sweeps.spec.errors import ErrorCollector

_MAX_FAILURES = 2000
"""Invalid combinations after which the expansion of a block stops."""
_SIMULATION_ONLY_MESSAGE = "describes a simulation, and `map` takes the simulation's place. Remove one of the two."


class SearchSpace(NamedTuple):
    """The settings of one cleaner that a search varies, and the `template` block that holds the others."""

    template: dict[str, Any]
    ranges: dict[FieldPath, Range]
    integers: set[FieldPath]

    def build_block(self, values: Mapping[FieldPath, float]) -> dict[str, Any]:
        """Return a copy of the cleaner's block with `values` substituted."""
        block = deepcopy(self.template)
        for path, value in values.items():
            _get_nested(block, path[:-1])[path[-1]] = value
        return block

    def build_upper_bound(self) -> dict[str, Any]:
        return self.build_block({path: bounds.max for path, bounds in self.ranges.items()})

    def count_settings(self, budget: int) -> int:
        """Return how many settings a search tries: `budget`, or the size of a smaller integer space."""
        if len(self.integers) < len(self.ranges):
            return budget
        return min(budget, math.prod(int(bounds.max - bounds.min) + 1 for bounds in self.ranges.values()))


@dataclass(slots=True)
class HashedSettings[S: Settings]:
    """Valid settings, flattened and hashed once for all the trials that use them."""

    settings: S
    flat: Mapping[str, Any]
    digest: str
    grid: Grid
    search_space: SearchSpace | None = None
    encoded_scene: EncodedScene | None = None

    @classmethod
    def from_settings(cls, settings: S, prefix: str, grid: Grid | None = None) -> HashedSettings[S]:
        flat = flatten_settings(settings, prefix)
        return cls(settings, flat, hash_settings(flat), grid or {})


def locate_field(grid: Grid, field: str) -> str:
    """Return the location in the document at which a grid's `field` is written, or would be."""
    path = _split_field(field)
    declared_path = _find_declared_ancestor(grid, path)
    return join_field(grid[declared_path].source, *path[len(declared_path) :])


class Expander:
    """Expands the blocks of one specification, and records which settings apply to at least one trial."""

    def __init__(self, errors: ErrorCollector) -> None:
        self._errors = errors
        self._scene_encoder = SceneEncoder()
        self._applied: set[Axis | Block] = set()
        self._unknown: dict[Axis | Block, str] = {}
        self._excluded: set[Axis | Block] = set()
        self._rounded: set[Axis | Block] = set()
        self._failure_count = 0
        self._current_values: dict[Axis, Any] = {}
        """The combination that failed validation."""
        self._invalid_values: dict[Axis, list[Any]] = {}
        """The values that the retries of the current grid skip."""

    def expand[S: Settings](
        self, node: Node, validate: Callable[[Any], S], prefix: str = ""
    ) -> list[HashedSettings[S]]:
        """Return the distinct valid settings of a tree, in document order."""
        distinct: dict[object, HashedSettings[S]] = {}
        self._failure_count = 0
        for grid in iter_grids(node):
            for hashed in self._expand_valid_settings(grid, validate, prefix):
                ranges = tuple(hashed.search_space.ranges.items()) if hashed.search_space else None
                distinct.setdefault((hashed.digest, ranges) if ranges else hashed.digest, hashed)
            if self._failure_count > _MAX_FAILURES:
                self.exclude_from_unused_check(node)
                break
        return list(distinct.values())

    def exclude_from_unused_check(self, node: Node) -> None:
        """Never report the axes of `node` as unused, since they are validated elsewhere or already have an error."""
        self._excluded.update(iter_axes(node))

    def report_unused(self, declared_nodes: Sequence[Node]) -> None:
        """Record an error for each setting that applies to no trial."""
        for node, message in self._unknown.items():
            if node not in self._applied:
                self._errors.add(node.source, message)
        for axis in (axis for node in declared_nodes for axis in iter_axes(node)):
            if axis not in self._applied and axis not in self._excluded:
                self._errors.add(
                    axis.source,
                    "applies to no trial: the settings beside it make no use of it, or it is always overridden. "
                    "Remove it, or add a value that it applies to.",
                )

    def _expand_valid_settings[S: Settings](
        self, full_grid: Grid, validate: Callable[[Any], S], prefix: str
    ) -> Iterator[HashedSettings[S]]:
        """Expand a grid, dropping each unknown or invalid setting and retrying so that all errors are found."""
        # A block's discriminator determines which settings exist, so each value of it is expanded separately.
        discriminators = {
            path: node.values
            for path, node in full_grid.items()
            if isinstance(node, Axis) and _is_discriminator(path, prefix)
        }
        for tags in product(*map(dict.fromkeys, discriminators.values())):
            grid: Grid | None = full_grid
            self._invalid_values = {}
            while grid and self._failure_count <= _MAX_FAILURES:
                try:
                    self._current_values = {}
                    yield from self._expand_grid(grid, dict(zip(discriminators, tags, strict=True)), validate, prefix)
                    break
                except (ValidationError, SettingsError) as error:
                    grid = self._drop_invalid_settings(grid, full_grid, error)

    def _expand_grid[S: Settings](
        self, grid: Grid, tags: Mapping[FieldPath, Any], validate: Callable[[Any], S], prefix: str
    ) -> Iterator[HashedSettings[S]]:
        axes = {path: node for path, node in grid.items() if isinstance(node, Axis)}
        # One nested document is reused for all combinations. Its root has the key "", since it can be an axis itself.
        root: dict[str, Any] = {}
        for path in grid:
            _get_nested(root, ("", *path)[:-1])[("", *path)[-1]] = {}
        slots = [(_get_nested(root, ("", *path)[:-1]), ("", *path)[-1]) for path in axes]

        columns = [[tags[path]] if path in tags else self._get_axis_values(axis) for path, axis in axes.items()]
        names = {node: join_field(prefix, *path) for path, node in grid.items()}
        ranges = {path: axis.definition for path, axis in axes.items() if isinstance(axis.definition, Range)}
        unapplied = [node for node in grid.values() if node not in self._applied]
        for choice in product(*columns):
            for (block, name), value in zip(slots, choice, strict=True):
                block[name] = value
            try:
                hashed = self._hash_settings(validate(root[""]), prefix, grid)
            except ValidationError, SettingsError:
                self._current_values = dict(zip(axes.values(), choice, strict=True))
                raise
            if unapplied:
                self._applied.update(node for node in unapplied if _is_applied(node, names[node], hashed.flat))
                unapplied = [node for node in unapplied if node not in self._applied]
            if active_ranges := ranges and {
                path: bounds for path, bounds in ranges.items() if names[grid[path]] in hashed.flat
            }:
                integers = {path for path in active_ranges if isinstance(hashed.flat[names[grid[path]]], int)}
                hashed.search_space = SearchSpace(deepcopy(root[""]), active_ranges, integers)
                validate(hashed.search_space.build_upper_bound())
            yield hashed

    def _hash_settings[S: Settings](self, settings: S, prefix: str, grid: Grid) -> HashedSettings[S]:
        if isinstance(settings, Scene):
            fields = self._scene_encoder.encode_fields(settings)
            return HashedSettings(settings, *flatten_and_hash_scene(fields), grid, encoded_scene=fields)
        return HashedSettings.from_settings(settings, prefix, grid)

    def _get_axis_values(self, axis: Axis) -> Sequence[Any]:
        values = axis.integers if axis in self._rounded else axis.values
        if invalid := self._invalid_values.get(axis):
            return [value for value in values if not any(value is other for other in invalid)]
        return values

    def _skip_current_value(self, axis: Axis | Block) -> bool:
        """Exclude the value that failed from the retries of a list. Return whether other values remain."""
        if not isinstance(axis, Axis) or not isinstance(axis.definition, list) or axis not in self._current_values:
            return False
        self._invalid_values.setdefault(axis, []).append(self._current_values[axis])
        return bool(self._get_axis_values(axis))

    def _drop_invalid_settings(
        self, grid: Grid, full_grid: Grid, error: ValidationError | SettingsError
    ) -> Grid | None:
        """Record `error` and return the grid without the settings that it names, or None if none remain."""
        dropped: set[FieldPath] = set()
        for path, field_error, error_type in _iter_field_errors(error):
            declared_path = _find_declared_ancestor(grid, path)
            node = grid[declared_path]
            is_spaced = isinstance(node, Axis) and isinstance(node.definition, Spacing)
            if error_type == "int_from_float" and is_spaced and node not in self._rounded:
                self._rounded.add(node)
                continue
            if error_type == UNKNOWN_SETTING and declared_path == path:
                if "Did you mean" not in self._unknown.get(node, ""):
                    is_simulation_only = ("map",) in grid and field_error.field in SimulatedScene.model_fields
                    self._unknown[node] = _SIMULATION_ONLY_MESSAGE if is_simulation_only else field_error.message
                self.exclude_from_unused_check(node)
            else:
                self._failure_count += 1
                self._excluded.update(grid.values())
                can_report_more = not _was_dropped(path, grid, full_grid) and self._errors.add_invalid_value(
                    locate_field(grid, field_error.field), _add_range_hint(field_error.message, grid.get(path))
                )
                if path and path[-1] in DISCRIMINATORS.values():
                    declared_path = _find_declared_ancestor(grid, path[:-1])
                elif can_report_more and path == declared_path and self._skip_current_value(node):
                    continue
            dropped.add(declared_path)
        remaining = {
            path: node for path, node in grid.items() if dropped.isdisjoint(path[:end] for end in range(len(path) + 1))
        }
        return remaining or None


def _iter_field_errors(error: ValidationError | SettingsError) -> Iterator[tuple[FieldPath, FieldError, str]]:
    """Yield the path, message and pydantic error type of each invalid field."""
    if isinstance(error, SettingsError):
        yield from ((_split_field(field_error.field), field_error, "") for field_error in error.problems)
        return
    for details in error.errors():
        for field_error in convert_validation_error(details):
            # An unknown name may itself hold a dot.
            path = (
                tuple(map(str, details["loc"]))
                if details["type"] == UNKNOWN_SETTING
                else _split_field(field_error.field)
            )
            yield path, field_error, details["type"]


def _split_field(field: str) -> FieldPath:
    return tuple(filter(None, field.split(".")))


def _was_dropped(path: FieldPath, grid: Grid, full_grid: Grid) -> bool:
    """Return whether `path` is invalid only because it, or all of its children, was dropped for an earlier error."""
    if path not in grid:
        return path in full_grid
    block = grid[path]
    return isinstance(block, Block) and bool(block.settings) and not any((*path, n) in grid for n in block.settings)


def _add_range_hint(message: str, node: Axis | Block | None) -> str:
    if isinstance(node, Block) and node.settings.keys() >= {"min", "max"} and "valid" in message:
        return f"{message} {{min, max}} is a cleaner's range under `search`; an axis is {{start, stop, num}}."
    return message


def _is_applied(node: Axis | Block, name: str, flat: Mapping[str, Any]) -> bool:
    if name in flat or not name or any(key.startswith(f"{name}.") for key in flat):
        return True
    if name.rpartition(".")[0] in flat:  # Equal sides become one `size_mpc`.
        return True
    # A value that disables a feature (`mask: false`, `resmooth_deg: 0`) is absent from the flat settings.
    if not isinstance(node, Axis) or isinstance(node.definition, Spacing | Range):
        return False
    return None in node.definition or (
        not name.startswith("cleaner.") and any(not value or is_disabling(value) for value in node.definition)
    )


def _is_discriminator(path: FieldPath, prefix: str) -> bool:
    """Return whether `path` selects a block's class, as `foreground.model` and `foreground: synthetic` do."""
    block, *rest = (prefix, *path) if prefix else path
    return block in DISCRIMINATORS and rest in ([], [DISCRIMINATORS[block]])


def _find_declared_ancestor(grid: Grid, path: FieldPath) -> FieldPath:
    while path not in grid:
        path = path[:-1]
    return path


def _get_nested(block: dict[str, Any], path: FieldPath) -> Any:
    for name in path:
        block = block[name]
    return block
