"""Clean and measure trials on one observation, sharing covariances, transforms and mock models between them."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.interface import Cleaned, Cleaner
from fgsweep.cleaning.modes import suggest_modes
from fgsweep.cleaning.registry import run_batch
from fgsweep.core.arrays import FloatArray
from fgsweep.errors import CleaningError, InputError
from fgsweep.metrics.bins import ModeCells
from fgsweep.metrics.bootstrap import BootstrapModel
from fgsweep.metrics.comparison import ObservationComparison
from fgsweep.metrics.correction import AutoPowerCorrection, score_corrected_power
from fgsweep.metrics.galaxy_cross import add_corrected_galaxy_cross, add_shuffled_null_test
from fgsweep.metrics.halves import HalfPowers, ObservedMap, list_maps, raise_if_error
from fgsweep.metrics.map_error import estimate_map_error
from fgsweep.metrics.power import Transform
from fgsweep.metrics.responses import MockResponse, MockRunner, stack_responses
from fgsweep.metrics.scores import USED_SETTING_NAMES, PartialScores, Scores
from fgsweep.metrics.settings import MeasureSettings, SpectrumSettings
from fgsweep.metrics.signal_model import SignalModelBuilder
from fgsweep.metrics.spectra_schema import UnrecoverableReason
from fgsweep.metrics.transfer import MIN_TRANSFER, TransferFunction, compute_recovered_signal
from fgsweep.simulation.observation import Observation

Responses = Sequence[Sequence[MockResponse | CleaningError]]
"""The result of `TrialEvaluator.compute_mock_responses` for each mock."""

_scoring_semaphore = threading.Semaphore(max(os.process_cpu_count() or 1, 2))
"""Limits concurrent scoring, since hundreds of threads that compete for the GIL starve a worker's event loop."""


@dataclass(eq=False)
class _SharedWork:
    """What trials share if they have the same estimator and halves."""

    observation: Observation
    primary: ObservedMap
    settings: SpectrumSettings
    split_halves: bool

    @cached_property
    def comparison(self) -> ObservationComparison:
        return ObservationComparison(self.observation, self.settings, self.primary.cube)

    @cached_property
    def maps(self) -> tuple[ObservedMap, ...]:
        return list_maps(self.observation, self.primary, split_halves=self.split_halves)

    @cached_property
    def bootstrap(self) -> BootstrapModel:
        return BootstrapModel(self.observation, self.maps)

    @cached_property
    def mock_runner(self) -> MockRunner:
        return MockRunner(self.bootstrap, self.maps, self.comparison)

    @cached_property
    def model_builder(self) -> SignalModelBuilder:
        return SignalModelBuilder(self.observation, self.bootstrap, self.comparison)


class TrialEvaluator:
    """Evaluates any number of trials on one observation. A batch is a sequence of cleaners of one method."""

    def __init__(self, observation: Observation) -> None:
        self.observation = observation
        self._primary = ObservedMap(observation.data, observation.weights, observation.grid.frequencies_mhz)
        self.cube: Cube = self._primary.cube
        self._shared: _SharedWork | None = None

    def compute_mock_responses(
        self, batch: Sequence[Cleaner], measure: MeasureSettings, index: int
    ) -> list[MockResponse | CleaningError]:
        """Draw mock observation `index`, and return the response of each of `batch`."""
        runner = self._get_shared_work(measure).mock_runner
        return list(runner.compute_responses(self._resolve_settings(batch), index, measure.mock_amplitude))

    def evaluate_batch(
        self, batch: Sequence[Cleaner], measure: MeasureSettings, responses: Responses = ()
    ) -> Iterator[tuple[Cleaned, Scores] | CleaningError]:
        """Yield the cleaned cube and scores of each of `batch`. Mock responses that are not passed are computed."""
        return self.score_outcomes(run_batch(self.cube, batch), batch, measure, responses)

    def score_outcomes(
        self,
        outcomes: Iterator[Cleaned | CleaningError],
        batch: Sequence[Cleaner] | None,
        measure: MeasureSettings,
        responses: Responses = (),
    ) -> Iterator[tuple[Cleaned, Scores] | CleaningError]:
        """Score cubes that are already cleaned. `batch` holds their cleaners, or is None if those are unknown."""
        shared = self._get_shared_work(measure)
        if batch is not None and not responses:
            responses = [self.compute_mock_responses(batch, measure, index) for index in range(measure.mocks)]
        if len(responses) != measure.mocks:
            raise InputError(f"Responses to {len(responses)} mocks were passed, but measure.mocks is {measure.mocks}.")
        streams = []
        if batch is not None and (other_maps := shared.maps[1:]):
            resolved = self._resolve_settings(batch)
            streams = [half.transform_cleaned(resolved, shared.comparison.estimator) for half in other_maps]
        for index, outcome in enumerate(outcomes):
            halves = [next(stream) for stream in streams]
            try:
                cleaned = raise_if_error(outcome)
                with _scoring_semaphore:
                    transforms = [shared.comparison.estimator.transform(cleaned.cube), *map(raise_if_error, halves)]
                    mocks = [raise_if_error(batch_responses[index]) for batch_responses in responses]
                    scores = self._compute_scores(shared, cleaned, transforms, mocks, measure)
                yield cleaned, scores
            except CleaningError as error:
                yield error

    def _get_shared_work(self, measure: MeasureSettings) -> _SharedWork:
        """Return the work shared with the previous trial, or new work if its estimator or halves differ."""
        settings = SpectrumSettings(**{name: getattr(measure, name) for name in SpectrumSettings.model_fields})
        split_halves = bool(measure.split_halves)
        if self._shared is None or (self._shared.settings, self._shared.split_halves) != (settings, split_halves):
            self._shared = _SharedWork(self.observation, self._primary, settings, split_halves)
        return self._shared

    def _resolve_settings(self, batch: Sequence[Cleaner]) -> list[Cleaner]:
        """Fix each `auto` setting at its value on the data, so that halves and mocks are cleaned like the data."""
        return [cleaner.resolve_settings(self.cube) for cleaner in batch]

    def _compute_scores(
        self,
        shared: _SharedWork,
        cleaned: Cleaned,
        transforms: Sequence[Transform],
        responses: Sequence[MockResponse],
        measure: MeasureSettings,
    ) -> Scores:
        """Measure one trial. `transforms` are those of the cleaned `shared.maps`, or of the first alone."""
        estimator = shared.comparison.estimator
        result, halves = shared.comparison.compare(cleaned, transforms[0]), None
        if len(transforms) > 1:
            halves = HalfPowers.from_transforms(estimator, *transforms[-2:])
            result.spectra["power_halves"] = estimator.cells.average_radial(halves.cross)
        if responses:
            self._add_mock_results(result, shared, stack_responses(responses), transforms[0], halves, measure)
        result.spectra["eigenvalues"] = self.cube.eigenvalues
        with np.errstate(over="ignore"):
            spectra: dict[str, FloatArray] = {name: array.astype(np.float32) for name, array in result.spectra.items()}
        scores: dict[str, Any] = {
            name: float(value) for name, value in result.scores.items() if value is not None and math.isfinite(value)
        }
        for name, setting in USED_SETTING_NAMES.items():
            value = getattr(cleaned.cleaner, setting, None)
            scores[name] = value if isinstance(value, int | float) else None
        solver_error = None if cleaned.error is None else float(cleaned.error)
        return Scores(**scores, suggested_modes=suggest_modes(self.cube), solver_error=solver_error, spectra=spectra)

    def _add_mock_results(
        self,
        result: PartialScores,
        shared: _SharedWork,
        mocks: MockResponse,
        cleaned: Transform,
        halves: HalfPowers | None,
        measure: MeasureSettings,
    ) -> None:
        cells, spectra = shared.comparison.estimator.cells, result.spectra
        _add_transfer_and_map_error(result, cells, mocks)
        build_model = shared.model_builder.build_model
        if halves is not None and mocks.cleaned.halves is not None:
            if shared.mock_runner.is_contaminated:
                spectra["unrecoverable_reason"][cells.mode_count > 0] = UnrecoverableReason.RESIDUAL_FOREGROUND
            correction = AutoPowerCorrection(cells, mocks, halves, mocks.cleaned.halves)
            minimal_cross = np.asarray(shared.mock_runner.minimal_cross)
            correction.add_corrected_power(result, measure, minimal_cross, build_model(mocks.inputs))
            correction.add_null_test(result)
        if (catalogue := shared.comparison.catalogue) is not None:
            add_corrected_galaxy_cross(result, cells, mocks, build_model(mocks.inputs))
            add_shuffled_null_test(result, cells, mocks, catalogue, cleaned)
        spectra["unrecoverable"] = np.minimum(spectra["unrecoverable_reason"], 1)
        if "power_truth" in spectra and "power_corrected" in spectra:
            result.scores.update(score_corrected_power(cells, spectra))


def _add_transfer_and_map_error(result: PartialScores, cells: ModeCells, mocks: MockResponse) -> None:
    powers = compute_recovered_signal(mocks), mocks.inputs.signal
    transfer = TransferFunction.from_powers(*map(cells.average_radial, powers))
    reasons = np.select(
        [cells.mode_count == 0, transfer.mean < MIN_TRANSFER, ~transfer.is_significant],
        [np.nan, UnrecoverableReason.WEAK_TRANSFER, UnrecoverableReason.UNCERTAIN_TRANSFER],
    )
    result.spectra.update(
        transfer=transfer.mean,
        transfer_scatter=transfer.scatter,
        transfer_2d=TransferFunction.from_powers(*map(cells.average_cylindrical, powers)).mean,
        unrecoverable_reason=reasons,
        power_model=cells.average_radial(mocks.inputs.signal.mean(axis=0)),
    )
    estimates = {"map_error_estimate": estimate_map_error(cells, mocks, result.spectra["power_cleaned"])}
    if "power_truth" not in result.spectra:
        estimates["signal_loss"] = 1 - transfer.by_mock
    for name, values in estimates.items():
        if (score := cells.compute_score(values.mean(axis=0))) is not None:
            result.scores[name] = score
            result.spectra[f"{name}_by_mock"] = values[:, cells.scored].mean(axis=1)
