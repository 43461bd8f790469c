"""The galaxy overdensity in the power spectrum: its window, its cross-power with maps, and a shuffled copy."""

import math
from functools import cached_property

import numpy as np

from fgsweep.core.arrays import BoolArray, FloatArray
from fgsweep.metrics.power import PowerEstimator, Transform
from fgsweep.simulation.observation import Observation
from fgsweep.simulation.random_streams import RandomStream

_FKP_POWER_MPC3 = 10_000
"""P₀ of the galaxy weights n̄ / (1 + n̄ P₀) of Feldman, Kaiser & Peacock (1994)."""


class GalaxyField:
    """`overdensity` in the window of `estimator`, multiplied by the catalogue's own coverage and FKP weights."""

    def __init__(self, observation: Observation, overdensity: FloatArray, estimator: PowerEstimator) -> None:
        self._overdensity, self._seed, self._footprint = overdensity, observation.scene.seed, estimator.window.footprint
        self._covered = np.isfinite(overdensity[self._footprint.slices])
        self._expected_counts: FloatArray | BoolArray = self._covered
        weights: FloatArray | BoolArray = self._covered
        if (selection := observation.galaxy_selection) is not None:
            self._expected_counts = self._covered * selection[self._footprint.slices]
            voxel_mpc3 = math.prod(self._footprint.grid.size_mpc) / self._covered.size
            weights = self._expected_counts / (self._expected_counts + np.float32(voxel_mpc3 / _FKP_POWER_MPC3))
        self._estimator, self.overlap = estimator, 1.0
        if weights.min() < 1:
            self._estimator, self.overlap = estimator.reweight(np.asarray(weights, np.float32))

    @cached_property
    def observed(self) -> Transform:
        return self.transform(self._overdensity)

    @cached_property
    def shuffled(self) -> Transform:
        """The overdensity with its voxels randomly permuted, at the same shot noise per voxel."""
        is_used = (self._expected_counts > 0) & (self._estimator.window.cube > 0)
        roots = np.sqrt(self._expected_counts[is_used], dtype=np.float32)
        generator = RandomStream(self._seed).spawn_child("galaxy shuffle").create_generator()
        shuffled = np.zeros(is_used.shape, np.float32)
        shuffled[is_used] = generator.permutation(self._overdensity[self._footprint.slices][is_used] * roots) / roots
        return self.transform(self._footprint.embed(shuffled))

    @cached_property
    def observed_power(self) -> FloatArray:
        return np.asarray(self._estimator.compute_spectra(self.observed)[0])

    def transform(self, overdensity: FloatArray) -> Transform:
        return self._estimator.transform(overdensity)

    def compute_cross_spectra(self, map_transform: Transform, *galaxies: Transform) -> FloatArray:
        """Return the cross-power of a map with each of `galaxies`, shape (len(galaxies), k)."""
        return self._estimator.compute_spectra(map_transform, *galaxies)[1:] / self.overlap
