"""Regridding of a light cone, from (x, y, frequency) to a regular grid in comoving coordinates.

Each voxel is a point at χ(ν) n̂, weighted by its comoving volume. `RayTransform` sums the points into the Fourier
modes of a box that encloses them. It deconvolves its own gridding kernel, so the result has no gridding window.
"""

import math
from typing import Self

import numpy as np

from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.factored import FactoredCube
from fgsweep.core.arrays import BoolArray, FloatArray
from fgsweep.core.grid import Grid
from fgsweep.metrics.bins import CYLINDER_EDGES_PER_MPC, Binning, ComovingBox
from fgsweep.metrics.power import PowerEstimator, Transform
from fgsweep.metrics.ray_transform import RayTransform, select_nodes
from fgsweep.metrics.window import Window
from fgsweep.simulation.cosmology import Cosmology
from fgsweep.simulation.light_cone import (
    compute_channel_distances_mpc,
    compute_pixel_directions,
    compute_shell_volumes_mpc3_sr,
)

_SHELL_TOLERANCE = 2e-3


class LightConeRegridder:
    """Regrids cubes on `grid` that are zero outside the mask `pixels`, keeping the modes below `k_max` (Mpc⁻¹).

    The default `k_max` is the Nyquist wavenumber of the pixels, or the end of the default scoring range if greater.
    """

    def __init__(self, grid: Grid, pixels: BoolArray, cosmology: Cosmology, k_max: float | None = None) -> None:
        self._grid, self._cosmology = grid, cosmology
        distances_mpc = compute_channel_distances_mpc(cosmology, grid)
        self.directions, self._solid_angles = _compute_box_frame_directions(grid, pixels)
        self.pixels = pixels

        voxel_mpc = np.array(grid.size_mpc) / grid.shape
        corners_mpc = self.directions[:, None] * distances_mpc[[0, -1], None]
        size_mpc = np.ptp(corners_mpc, axis=(0, 1)) + voxel_mpc
        self.k_max = k_max or max(np.pi / voxel_mpc[:2].max(), 1.1 * CYLINDER_EDGES_PER_MPC[-1])
        nx, ny, nz = (
            np.maximum(np.minimum(self.k_max, np.pi / voxel_mpc) * size_mpc // (2 * np.pi), 1).astype(int).tolist()
        )
        self.box = ComovingBox((2 * nx + 1, 2 * ny + 1, 2 * nz + 1), tuple(size_mpc.tolist()))
        self._volume_fractions = compute_shell_volumes_mpc3_sr(distances_mpc) / size_mpc.prod()

        # No bin has a k⊥ above `k_max`, so the corners of the box's cross-section are not needed.
        along_k = np.abs(self.directions) * self.box.max_k
        transverse_k = np.minimum(along_k[:, :2].sum(axis=1), self.k_max * np.hypot(*self.directions.T[:2]))
        max_radial_k = transverse_k + along_k[:, 2]
        shells_mpc, self._shell_matrix = _compress_channels(distances_mpc, float(max_radial_k.max()))
        self._transform = RayTransform(self.directions, shells_mpc, self.box, max_radial_k)

    def restrict_to_large_scales(self, k_max: float) -> LightConeRegridder:
        """Return a cheaper regridder for the same box and the modes below `k_max`."""
        return LightConeRegridder(self._grid, self.pixels, self._cosmology, k_max) if k_max < self.k_max else self

    def compute_mean_square(self, window: FloatArray) -> float:
        """Return the mean square of an (x, y, frequency) window over the volume of the box."""
        ray_sums = np.einsum("xyf,xyf,f->xy", window, window, self._volume_fractions)
        return float(ray_sums[self.pixels] @ self._solid_angles)

    def compute_shells(self, spectra: FloatArray) -> FloatArray:
        """Weight (n, frequency) `spectra` by each channel's volume and resample them to shape (n, shells)."""
        fractions = self._volume_fractions.astype(np.float32)
        if self._shell_matrix is None:
            return np.asarray(spectra * fractions)
        return np.asarray(spectra @ (fractions[:, None] * self._shell_matrix))

    def compute_modes(self, shells: FloatArray, scale: float = 1) -> FloatArray:
        """Return `scale` times the modes of a field of shape (pixels, shells), as `RayTransform` orders them."""
        return self._transform.compute_modes(shells * (scale * self._solid_angles[:, None]).astype(np.float32))


class LightConeEstimator(PowerEstimator):
    """The estimator whose modes are those of `regridder`."""

    def __init__(self, window: Window, binning: Binning, cache_owner: Cube, regridder: LightConeRegridder) -> None:
        self.regridder = regridder
        super().__init__(window, binning, cache_owner, regridder.box)

    def restrict_to_large_scales(self, k_max: float) -> Self:
        restricted = super().restrict_to_large_scales(k_max)
        restricted.regridder = self.regridder.restrict_to_large_scales(restricted.cells.binning.k_max)
        return restricted

    def _compute_rms(self, window: Window) -> float:
        return math.sqrt(self.regridder.compute_mean_square(window.cube))

    def _transform_dense(self, cube: FloatArray) -> FloatArray:
        return self._transform_shells(self._compute_shells(cube))

    def _transform_factored(self, cube: FactoredCube, maps: FloatArray | None) -> Transform:
        """Window and resample the base once for all cubes that share it, and the maps and spectra separately."""
        base = self._cache_owner.get_shared_for(cube.base, self._cache_key, lambda: self._compute_shells(cube.base))
        amplitudes = self.window.apply_to_maps(cube.maps)[:, self.regridder.pixels]
        spectra = self.regridder.compute_shells(cube.spectra[:, self.window.footprint.slices[2]] * self.window.band)
        return Transform(self._transform_shells(base - amplitudes.T @ spectra))

    def _compute_shells(self, cube: FloatArray) -> FloatArray:
        return self.regridder.compute_shells(self.window.apply(cube)[self.regridder.pixels])

    def _transform_shells(self, shells: FloatArray) -> FloatArray:
        return self._basis.arrange_modes(self.regridder.compute_modes(shells, 1 / self._window_rms))


def _compute_box_frame_directions(grid: Grid, pixels: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the unit vectors, shape (n, 3), and solid angles of `pixels`.

    The frame's z axis is their mean direction, and its x axis follows the map's first axis.
    """
    directions = compute_pixel_directions(grid)
    along_x, along_y = (np.gradient(directions, axis=axis)[pixels] for axis in (0, 1))
    solid_angles = np.linalg.norm(np.cross(along_x, along_y), axis=1)
    # A neighbour outside the projection has no direction.
    solid_angles = np.nan_to_num(solid_angles, nan=math.prod(np.radians(grid.pixel_deg)))
    z_axis, x_axis = directions[pixels].mean(axis=0), np.nansum(along_x, axis=0)
    frame = np.linalg.qr(np.column_stack([z_axis, x_axis]), mode="complete").Q
    return directions[pixels] @ frame[:, [1, 2, 0]], solid_angles


def _compress_channels(distances_mpc: FloatArray, max_k: float) -> tuple[FloatArray, FloatArray | None]:
    """Return the distances of fewer shells, and the (channels, shells) matrix that preserves all modes below `max_k`.

    If that cannot save a quarter of the points, return the channels' own distances and None.
    """
    if math.ceil(np.ptp(distances_mpc) * max_k / np.pi) > 0.75 * len(distances_mpc):
        return distances_mpc, None
    return select_nodes(distances_mpc, max_k, _SHELL_TOLERANCE)
