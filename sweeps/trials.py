"""Trials: combinations of one scene, cleaner and measure, identified by a content key."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product

from fgsweep.cleaning.interface import Cleaner
from fgsweep.metrics.settings import MeasureSettings
from fgsweep.simulation.settings import Scene
from sweeps.keys import InputDigests, SceneKeys, Stage, compute_clean_key, compute_trial_id
from sweeps.spec.expansion import HashedSettings
from sweeps.spec.model import Spec
from sweeps.spec.validation import validate_inputs


@dataclass(slots=True)
class Trial:
    """One row of results to compute."""

    id: str
    clean_key: str
    scene_key: str
    """The key of the cube that is cleaned."""
    scene: Scene
    cleaner: Cleaner
    measure: MeasureSettings
    stages: tuple[Stage, ...] = field(compare=False, repr=False)
    """The stages that produce the cube that is cleaned."""


def expand_grid(spec: Spec, inputs: InputDigests) -> list[Trial]:
    """Return the distinct trials of a specification without `search`, with those that share work adjacent."""
    validate_inputs(spec.parts, inputs)
    combinations: list[TrialInputs] = []
    for part in spec.parts:
        for scene in part.scenes:
            keys = SceneKeys(scene.settings, inputs, scene.encoded_scene)
            seeded_scenes = [SeededScene.from_seed(scene, keys, seed) for seed in part.seeds]
            combinations += product(seeded_scenes, part.cleaners, part.list_measures(scene.settings, inputs))
    return build_ordered_trials(combinations)


def build_ordered_trials(combinations: Iterable[TrialInputs]) -> list[Trial]:
    """Build the distinct trials, grouped by simulation, view, measure, method, pre-clean and kernel."""
    group_indices: dict[object, int] = {}

    def get_sort_key(entry: TrialInputs) -> list[int]:
        seeded_scene, cleaner, measure = entry
        shared_settings = cleaner.flat.get("cleaner.pre_clean"), cleaner.flat.get("cleaner.kernel")
        groups = seeded_scene.base_key, seeded_scene.key, measure.digest, cleaner.settings.method, *shared_settings
        return [group_indices.setdefault(group, len(group_indices)) for group in groups]

    trials = (
        seeded_scene.build_trial(cleaner, measure)
        for seeded_scene, cleaner, measure in sorted(combinations, key=get_sort_key)
    )
    return list({trial.id: trial for trial in trials}.values())


@dataclass(slots=True)
class SeededScene:
    """A scene with its seed set, and the keys of its cube with (`key`) and without (`base_key`) the view."""

    scene: Scene
    key: str
    base_key: str
    stages: tuple[Stage, ...]

    @classmethod
    def from_seed(cls, scene: HashedSettings[Scene], keys: SceneKeys, seed: int) -> SeededScene:
        stages = keys.list_stages(seed)
        base = stages[-2] if stages[-1].kind == "view" else stages[-1]
        settings = scene.settings if seed == scene.settings.seed else scene.settings.model_copy(update={"seed": seed})
        return cls(settings, stages[-1].key, base.key, stages)

    def build_trial(self, cleaner: HashedSettings[Cleaner], measure: HashedSettings[MeasureSettings]) -> Trial:
        clean_key = compute_clean_key(self.key, cleaner.settings, cleaner.digest)
        key = compute_trial_id(clean_key, measure.digest)
        return Trial(key, clean_key, self.key, self.scene, cleaner.settings, measure.settings, self.stages)


TrialInputs = tuple[SeededScene, HashedSettings[Cleaner], HashedSettings[MeasureSettings]]
