"""The maps that a trial cleans: the observation's data, and two halves with independent noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.factored import FactoredCube
from fgsweep.cleaning.interface import Cleaner
from fgsweep.cleaning.registry import run_batch
from fgsweep.core.arrays import FloatArray
from fgsweep.errors import CleaningError
from fgsweep.metrics.footprint import find_bounds
from fgsweep.metrics.nested_pca import clean_nested_pca, is_nested_pca
from fgsweep.metrics.power import PowerEstimator, Transform
from fgsweep.simulation.mocks import draw_mock_noise, postprocess_component
from fgsweep.simulation.observation import Observation
from fgsweep.simulation.settings import SimulatedScene


@dataclass(frozen=True, eq=False)
class ObservedMap:
    """One (x, y, frequency) map in mK, with its weights."""

    data: FloatArray
    weights: FloatArray | None
    frequencies_mhz: Sequence[float]

    @cached_property
    def cube(self) -> Cube:
        return Cube(self.data, self.weights, self.frequencies_mhz)

    @cached_property
    def _cropped_cube(self) -> tuple[Cube, tuple[slice, slice]]:
        """The cube of the bounding box of the observed pixels, and its slices. PCA is independent of the padding."""
        is_observed = ~np.isnan(self.data).all(axis=2)
        region = find_bounds(np.asarray(is_observed.any(axis=1))), find_bounds(np.asarray(is_observed.any(axis=0)))
        if is_observed[region].shape == is_observed.shape:
            return self.cube, region
        weights = None if self.weights is None else self.weights[region]
        return Cube(self.data[region], weights, self.frequencies_mhz), region

    def transform_cleaned(
        self, batch: Sequence[Cleaner], estimator: PowerEstimator
    ) -> Iterator[Transform | CleaningError]:
        """Yield the transform of this map as cleaned by each of `batch`."""
        cubes: Iterator[FloatArray | FactoredCube | CleaningError]
        if is_nested_pca(batch):
            cubes = clean_nested_pca(*self._cropped_cube, self.data.shape, batch)
        else:
            cubes = (each if isinstance(each, CleaningError) else each.cube for each in run_batch(self.cube, batch))
        for cube in cubes:
            yield cube if isinstance(cube, CleaningError) else estimator.transform(cube)


@dataclass(frozen=True, eq=False)
class HalfPowers:
    """The cross-power and the two auto-powers of the halves, summed by cell."""

    cross: FloatArray
    first: FloatArray
    second: FloatArray

    @classmethod
    def from_transforms(cls, estimator: PowerEstimator, first: Transform, second: Transform) -> HalfPowers:
        first_power, cross = estimator.compute_powers(first, second)
        return cls(cross, first_power, estimator.compute_powers(second)[0])

    @property
    def half_difference(self) -> FloatArray:
        """The power of half of the halves' difference, in which the sky cancels."""
        return (self.first + self.second - 2 * self.cross) / 4


def list_maps(observation: Observation, primary: ObservedMap, *, split_halves: bool) -> tuple[ObservedMap, ...]:
    """Return `primary`, followed by any other map that is a half. If there are several, the last two are the halves."""
    if observation.partner is not None:
        return primary, replace(primary, data=observation.partner, weights=observation.partner_weights)
    if not split_halves or not isinstance(observation.scene, SimulatedScene):
        return (primary,)
    # With n the data's noise and n′ a new draw, n + n′ and n − n′ are independent, with rms √2 σ.
    noise = postprocess_component(observation, draw_mock_noise(observation, 0))
    return primary, *(replace(primary, data=combine(primary.data, noise)) for combine in (np.add, np.subtract))


def raise_if_error[Outcome](outcome: Outcome | CleaningError) -> Outcome:
    if isinstance(outcome, CleaningError):
        raise outcome
    return outcome
