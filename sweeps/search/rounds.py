"""A search as rounds of trials. Equal scores give equal rounds, so a restart replays it from stored results."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from fgsweep.cleaning.interface import Cleaner
from fgsweep.metrics.settings import MeasureSettings
from sweeps.keys import InputDigests, SceneKeys
from sweeps.objectives import compute_objective
from sweeps.search.tuner import Tuner
from sweeps.spec.expansion import HashedSettings
from sweeps.spec.model import Spec
from sweeps.spec.validation import resolve_search_score, validate_inputs
from sweeps.trials import SeededScene, Trial, TrialInputs, build_ordered_trials


@dataclass(frozen=True)
class _Search:
    """The tuning of one cleaner on one scene."""

    tuner: Tuner
    measure: HashedSettings[MeasureSettings]
    training_scenes: Sequence[SeededScene]
    holdout_scenes: Sequence[SeededScene]

    def combine_inputs(
        self, seeded_scenes: Sequence[SeededScene], cleaners: Sequence[HashedSettings[Cleaner]]
    ) -> Iterator[TrialInputs]:
        return product(seeded_scenes, cleaners, [self.measure])

    def compute_mean_objective(
        self, cleaner: HashedSettings[Cleaner], score: str, scores: Mapping[str, float | None]
    ) -> float:
        """Return the mean objective over the training seeds, or infinity if any seed has no score."""
        values = [
            scores.get(seeded_scene.build_trial(cleaner, self.measure).id) for seeded_scene in self.training_scenes
        ]
        mean = compute_objective(score, np.array(values, dtype=float)).mean()
        return float(mean) if np.isfinite(mean) else np.inf


def generate_search_rounds(spec: Spec, inputs: InputDigests) -> Generator[list[Trial], Mapping[str, float | None]]:
    """Yield each round's trials, and receive their search score by trial id (None for a failed trial).

    The last round runs the winner of each search on `spec.holdout_seeds`. No round is empty.
    """
    if spec.search is None:
        raise ValueError("The specification has no `search` block.")
    validate_inputs(spec.parts, inputs)
    score = resolve_search_score(spec.search, spec.parts, inputs)
    searches = list(_iter_searches(spec, inputs, spec.search.budget))
    while batches := [(search, batch) for search in searches if (batch := search.tuner.suggest_batch())]:
        scores = yield build_ordered_trials(
            entry for search, batch in batches for entry in search.combine_inputs(search.training_scenes, batch)
        )
        for search, batch in batches:
            search.tuner.record_objectives([search.compute_mean_objective(cleaner, score, scores) for cleaner in batch])
    winners = [(search, best) for search in searches if (best := search.tuner.best)]
    if winners:
        yield build_ordered_trials(
            entry for search, best in winners for entry in search.combine_inputs(search.holdout_scenes, [best])
        )


def _iter_searches(spec: Spec, inputs: InputDigests, budget: int) -> Iterator[_Search]:
    for part in spec.parts:
        for scene in part.scenes:
            keys = SceneKeys(scene.settings, inputs, scene.encoded_scene)
            training_scenes = [SeededScene.from_seed(scene, keys, seed) for seed in part.seeds]
            holdout_scenes = [SeededScene.from_seed(scene, keys, seed) for seed in spec.holdout_seeds or ()]
            for measure, cleaner in product(part.list_measures(scene.settings, inputs), part.cleaners):
                yield _Search(Tuner(cleaner, budget), measure, training_scenes, holdout_scenes)
