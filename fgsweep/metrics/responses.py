"""What a cleaner does to one mock observation, recorded as power spectra."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from fgsweep.cleaning.interface import Cleaner
from fgsweep.core.arrays import FloatArray
from fgsweep.errors import CleaningError
from fgsweep.metrics.bootstrap import BootstrapModel, MockObservation
from fgsweep.metrics.comparison import ObservationComparison
from fgsweep.metrics.halves import HalfPowers, ObservedMap, raise_if_error
from fgsweep.metrics.power import Transform

_MAX_CACHED_BYTES = 250_000_000
_FOREGROUND_DOMINANCE = 3
"""A cleaned mock with this many times the power of its signal and noise is dominated by residual foreground."""


@dataclass(frozen=True, eq=False)
class MapPowers:
    """The spectra of a mock's maps. Galaxy spectra are in spherical bins; the others are summed by cell."""

    auto: FloatArray
    signal_cross: FloatArray
    galaxy_cross: FloatArray | None
    halves: HalfPowers | None


@dataclass(frozen=True, eq=False)
class MockInputs:
    """The spectra of a mock that are the same for every cleaner."""

    amplitude: FloatArray
    """Shape (1,): the power of the mock signal over that of the scene's signal model."""
    signal: FloatArray
    signal_galaxy_cross: FloatArray | None
    foreground_free: MapPowers
    minimal_cross: FloatArray | None
    """The cross-power of the halves after the minimal cleaner."""
    catalogue_crosses: FloatArray | None
    """Shape (2, k): chance cross-power of the mock with the observed galaxies, and with the shuffled ones."""
    correlated_difference: FloatArray | None
    """The power of `MockObservation.correlated_difference`."""


@dataclass(frozen=True, eq=False)
class MockResponse:
    """One cleaner's response to one mock. After `stack_responses`, each array has a leading mock axis."""

    inputs: MockInputs
    cleaned: MapPowers
    injected_cross: FloatArray | None
    """For `transfer_method: injection`: P(clean(d + m) − clean(d), m), scaled to the amplitude of `inputs.signal`."""


def stack_responses(responses: Sequence[MockResponse]) -> MockResponse:
    """Return one response whose arrays have a leading mock axis."""

    def stack(items: Sequence[Any]) -> Any:
        first = items[0]
        if is_dataclass(first) and not isinstance(first, type):
            return type(first)(*(stack([getattr(item, field.name) for item in items]) for field in fields(first)))
        return None if first is None else np.array(items, float)

    stacked: MockResponse = stack(responses)
    return stacked


class MockRunner:
    """Cleans the mock observations of one observation, and measures them with its estimator."""

    def __init__(self, model: BootstrapModel, maps: Sequence[ObservedMap], comparison: ObservationComparison) -> None:
        self._model, self._maps, self._comparison = model, maps, comparison
        self._estimator = comparison.estimator
        self._cleaned_data = dict[tuple[ObservedMap, Cleaner], Transform]()
        self.is_contaminated = model.is_contaminated
        self.minimal_cross = self._compute_minimal_cross(maps)
        """The cross-power of the observed halves after the minimal cleaner, summed by cell."""

    def compute_responses(
        self, batch: Sequence[Cleaner], index: int, injected_amplitude: float | None
    ) -> Iterator[MockResponse | CleaningError]:
        """Yield the response of each of `batch` to mock `index`. With `injected_amplitude`, also inject its signal."""
        estimator, mock = self._estimator, self._model.draw(index)
        signal = estimator.transform(mock.signal)
        galaxies = None if mock.galaxies is None else self._comparison.transform_galaxies(mock.galaxies)
        inputs = self._measure_inputs(mock, signal, galaxies)
        self._cleaned_data = {key: value for key, value in self._cleaned_data.items() if key[1] in batch}

        streams = [mock_map.transform_cleaned(batch, estimator) for mock_map in mock.maps]
        # The halves take the injected mocks alternately.
        target = self._maps[-2:][index % len(self._maps[-2:])]
        scale = (injected_amplitude or 0) / float(np.sqrt(mock.amplitude))
        if scale:
            streams.append(replace(target, data=target.data + scale * mock.signal).transform_cleaned(batch, estimator))
        for cleaner, *outcomes in zip(batch, *streams, strict=True):
            try:
                transforms, injected_cross = [raise_if_error(outcome) for outcome in outcomes], None
                if scale:
                    change = estimator.subtract(transforms.pop(), self._get_cleaned_data(target, cleaner))
                    injected_cross = estimator.compute_powers(change, signal)[1] / scale
                powers = self._measure_maps(transforms, signal, galaxies)
                if self._is_foreground_dominated(powers, inputs):
                    # The cleaned data hold the same residual foreground and are independent of the mock signal, so
                    # subtracting them removes most of the chance correlation without adding a bias.
                    change = estimator.subtract(transforms[0], self._get_cleaned_data(self._maps[0], cleaner))
                    powers = replace(
                        self._measure_maps([change], signal, galaxies), auto=powers.auto, halves=powers.halves
                    )
                yield MockResponse(inputs, powers, injected_cross)
            except CleaningError as error:
                yield CleaningError(f"While measuring the loss with mock {index}: {error}")

    def _measure_inputs(self, mock: MockObservation, signal: Transform, galaxies: Transform | None) -> MockInputs:
        transforms = [self._estimator.transform(cube) for cube in mock.foreground_free]
        signal_galaxy_cross = catalogue_crosses = correlated_difference = None
        if mock.correlated_difference is not None:
            [correlated_difference] = self._estimator.compute_powers(
                self._estimator.transform(mock.correlated_difference)
            )
        if galaxies is not None and (catalogue := self._comparison.catalogue) is not None:
            [signal_galaxy_cross] = catalogue.compute_cross_spectra(signal, galaxies)
            catalogue_crosses = catalogue.compute_cross_spectra(transforms[0], catalogue.observed, catalogue.shuffled)
        return MockInputs(
            amplitude=np.array([mock.amplitude]),
            signal=self._estimator.compute_powers(signal)[0],
            signal_galaxy_cross=signal_galaxy_cross,
            foreground_free=self._measure_maps(transforms, signal, galaxies),
            minimal_cross=self._compute_minimal_cross(mock.maps),
            catalogue_crosses=catalogue_crosses,
            correlated_difference=correlated_difference,
        )

    def _measure_maps(
        self, transforms: Sequence[Transform], signal: Transform, galaxies: Transform | None
    ) -> MapPowers:
        auto, signal_cross = self._estimator.compute_powers(transforms[0], signal)
        halves = HalfPowers.from_transforms(self._estimator, *transforms[-2:]) if len(transforms) > 1 else None
        if not np.isfinite(auto if halves is None else auto + halves.cross).all():
            raise CleaningError("The cleaned cube is not finite at every observed voxel.")
        galaxy_cross = None
        if galaxies is not None and (catalogue := self._comparison.catalogue) is not None:
            [galaxy_cross] = catalogue.compute_cross_spectra(transforms[0], galaxies)
        return MapPowers(auto, signal_cross, galaxy_cross, halves)

    def _compute_minimal_cross(self, maps: Sequence[ObservedMap]) -> FloatArray | None:
        if len(maps) < 2:
            return None
        outcomes = (next(half.transform_cleaned([self._model.minimal_cleaner], self._estimator)) for half in maps[-2:])
        return np.asarray(self._estimator.compute_powers(*map(raise_if_error, outcomes))[1])

    def _is_foreground_dominated(self, powers: MapPowers, inputs: MockInputs) -> bool:
        cells = self._estimator.cells
        cleaned, foreground_free = cells.average_radial(np.array([powers.auto, inputs.foreground_free.auto]))
        return bool((cleaned > _FOREGROUND_DOMINANCE * foreground_free)[cells.scored].sum() > cells.scored.sum() / 4)

    def _get_cleaned_data(self, observed_map: ObservedMap, cleaner: Cleaner) -> Transform:
        """Return the transform of the cleaned observed map, cached between the mocks of a batch."""
        if (transform := self._cleaned_data.get((observed_map, cleaner))) is None:
            transform = raise_if_error(next(observed_map.transform_cleaned([cleaner], self._estimator)))
            if sum(cached.unshared_bytes for cached in self._cleaned_data.values()) < _MAX_CACHED_BYTES:
                self._cleaned_data[observed_map, cleaner] = transform
        return transform
