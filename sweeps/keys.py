"""Content keys, chained patch → simulation → view → clean → measure. Stages with equal keys are computed once."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json

from fgsweep.cleaning.interface import Cleaner
from fgsweep.cleaning.registry import get_cleaner_version
from fgsweep.core.settings import Settings, flatten_mapping
from fgsweep.core.versions import STAGE_VERSIONS
from fgsweep.errors import FieldError, SettingsError, format_suggestion
from fgsweep.maps.settings import MapScene
from fgsweep.simulation.settings import Scene, SimulatedScene

FlatSettings = dict[str, Any]
"""Setting values by dotted name, as in a result row."""

_VIEW_BLOCKS = ("mask", "resmooth_deg")


class MapInfo(NamedTuple):
    """The content key and geometry of an imported map."""

    key: str
    shape: tuple[int, int, int]
    frequencies_mhz: tuple[float, ...]
    wcs: dict[str, str | float]
    pixel_deg: tuple[float, float]
    has_truth: bool = False
    mock_count: int = 0
    """The number of imported mocks; 0 if the loss correction simulates its own."""


@dataclass(frozen=True)
class InputDigests:
    """The digest of each sky file and the metadata of each imported map, by the name used in a specification."""

    files: Mapping[str, str] = field(default_factory=dict)
    maps: Mapping[str, MapInfo] = field(default_factory=dict)


class Stage(NamedTuple):
    """One cached step in producing the cube that is cleaned."""

    kind: Literal["patch", "simulation", "map", "view"]
    key: str


def parse_scene(values: Mapping[str, Any]) -> Scene:
    """Rebuild a scene from the output of its `to_dict()`."""
    return get_scene_class(values).parse(values)


def get_scene_class(values: Mapping[str, Any]) -> type[Scene]:
    return MapScene if "map" in values else SimulatedScene


def get_map_names(scene: Scene) -> dict[str, str]:
    """Return the names of the imported maps that a scene uses, by field name."""
    if isinstance(scene, SimulatedScene):
        return {"geometry": scene.geometry} if scene.geometry else {}
    if not isinstance(scene, MapScene):
        return {}
    return {"map": scene.map} | ({"cross_with": scene.cross_with} if scene.cross_with else {})


def flatten_settings(settings: Settings, prefix: str = "") -> FlatSettings:
    values = settings.to_dict()
    if dict in map(type, values.values()):
        values = dict(flatten_mapping(values))
    return dict(zip(_prefix_names(prefix, tuple(values)), values.values(), strict=True))


@lru_cache(maxsize=256)
def _prefix_names(prefix: str, names: tuple[str, ...]) -> tuple[str, ...]:
    """Prefix each name, with caching so that 100,000 cleaners share one copy of the strings."""
    return tuple(f"{prefix}.{name}" for name in names) if prefix else names


def hash_settings(flat: FlatSettings) -> str:
    """Hash settings independently of their order, treating 13 and 13.0 as equal."""
    return _hash_encoded([_encode_settings(flat)])


def _encode_settings(flat: FlatSettings) -> bytes:
    """Encode settings as the items of a JSON array of [name, value] pairs, sorted by name."""
    pairs = [
        (name, int(value) if type(value) is float and value.is_integer() else value) for name, value in flat.items()
    ]
    pairs.sort()
    return to_json(pairs)[1:-1]


def _hash_encoded(encoded: Iterable[bytes]) -> str:
    return blake2b(b"[%b]" % b",".join(filter(None, encoded)), digest_size=16).hexdigest()


class _EncodedField(NamedTuple):
    value: Any
    flat: FlatSettings
    encoded: bytes


type EncodedScene = Mapping[str, _EncodedField]


def flatten_and_hash_scene(fields: EncodedScene) -> tuple[Mapping[str, Any], str]:
    """Return a view of the scene's `flatten_settings`, and their digest."""
    _, flat_fields, encoded_fields = zip(*fields.values(), strict=True)
    return ChainMap(*flat_fields), _hash_encoded(encoded_fields)


class SceneEncoder:
    """Flattens and encodes scenes field by field, so that a block which many scenes share is processed once."""

    def __init__(self) -> None:
        # Each entry holds its value, whose id therefore stays unique.
        self._fields: dict[tuple[str, int], _EncodedField] = {}

    def encode_fields(self, scene: Scene) -> EncodedScene:
        """Return the scene's applicable fields, sorted by name."""
        return {
            name: self._fields.get((name, id(value))) or self._encode_field(name, value)
            for name, value in sorted(vars(scene).items())
            if value is not None
        }

    def _encode_field(self, name: str, value: Any) -> _EncodedField:
        flat = flatten_settings(value, name) if isinstance(value, Settings) else {name: value}
        self._fields[name, id(value)] = encoded_field = _EncodedField(value, flat, _encode_settings(flat))
        return encoded_field


def _hash_stage(stage: str, parent: str, content: str) -> str:
    return blake2b(f"{stage} {STAGE_VERSIONS[stage]} {parent} {content}".encode(), digest_size=16).hexdigest()


def compute_clean_key(scene_key: str, cleaner: Cleaner, digest: str) -> str:
    """Return the key of a cleaned cube, given the `digest` of the cleaner's settings."""
    return _hash_stage("clean", scene_key, f"{digest} {get_cleaner_version(cleaner)}")


def compute_trial_id(clean_key: str, digest: str) -> str:
    """Return the id of a trial, given the `digest` of its measure settings."""
    return _hash_stage("measure", clean_key, digest)


class SceneKeys:
    """The stage keys of one scene for any seed. The seed-independent settings are hashed only once."""

    def __init__(self, scene: Scene, inputs: InputDigests, fields: EncodedScene | None = None) -> None:
        fields = fields or SceneEncoder().encode_fields(scene)
        encoded = {name: encoded_field.encoded for name, encoded_field in fields.items()}
        input_digests = get_input_digests(scene, inputs)
        for name in {key.partition(".")[0] for key in input_digests}:
            digests = {key: digest for key, digest in input_digests.items() if key.partition(".")[0] == name}
            encoded[name] = _encode_settings(fields[name].flat | digests)
        self._kind: Literal["map", "simulation"] = "map" if isinstance(scene, MapScene) else "simulation"
        self._patch: tuple[Stage, ...] = ()
        if isinstance(scene, SimulatedScene) and (patch := scene.build_patch()):
            content = hash_settings(flatten_settings(patch) | input_digests)
            self._patch = (Stage("patch", _hash_stage("patch", "", content)),)
        patch_key = self._patch[0].key if self._patch else ""
        view = [encoded.pop(name) for name in _VIEW_BLOCKS if name in encoded]
        del encoded["seed"]
        self._base_content = patch_key + _hash_encoded(encoded.values())
        self._view_digest = _hash_encoded(view) if view else None

    def list_stages(self, seed: int) -> tuple[Stage, ...]:
        """Return the patch if there is one, the simulation or map, and its view if it is masked or smoothed."""
        base = Stage(self._kind, _hash_stage(self._kind, self._base_content, str(seed)))
        if self._view_digest is None:
            return *self._patch, base
        return *self._patch, base, Stage("view", _hash_stage("view", base.key, self._view_digest))


def list_stages(scene: Scene, inputs: InputDigests) -> tuple[Stage, ...]:
    """Return the stages that produce a scene's cube, ending with the one that is cleaned."""
    return SceneKeys(scene, inputs).list_stages(scene.seed)


def get_input_digests(scene: Scene, inputs: InputDigests) -> FlatSettings:
    """Return the content digest of each sky file and map that a scene uses, keyed by `<field>.<content>`."""
    files, maps = scene.get_sky_files(), get_map_names(scene)
    if not files and not maps:
        return {}
    errors = [
        FieldError(field_name, f"{name!r} is not in the sky directory. Copy it there, or run `fgsweep fetch`.")
        for field_name, name in files.items()
        if name not in inputs.files
    ] + [
        FieldError(
            field_name,
            f"no map is named {name!r}. {format_suggestion(name, inputs.maps) or 'Add it with `fgsweep import`.'}",
        )
        for field_name, name in maps.items()
        if name not in inputs.maps
    ]
    if errors:
        raise SettingsError(errors)
    contents = {f"{field_name}.<content>": inputs.files[name] for field_name, name in files.items()}
    return contents | {f"{field_name}.<content>": inputs.maps[name].key for field_name, name in maps.items()}
