"""The HI and galaxy densities on the voxels of a periodic box or of a survey."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.fft import next_fast_len

from fgsweep.core.arrays import FloatArray, IntArray
from fgsweep.core.grid import HI_LINE_MHZ, Grid
from fgsweep.core.threads import map_blocks
from fgsweep.simulation.cosmology import Cosmology
from fgsweep.simulation.light_cone import compute_channel_distances_mpc, compute_pixel_directions, is_light_cone
from fgsweep.simulation.random_streams import RandomStream
from fgsweep.simulation.settings import Scene
from fgsweep.simulation.signal.gaussian_field import PeriodicVolume
from fgsweep.simulation.signal.lognormal import Tracer, draw_lognormal_densities, draw_paper_densities
from fgsweep.simulation.signal.power import compute_galaxy_bias, compute_hi_bias, compute_mean_temperature_mk
from fgsweep.simulation.signal.redshift_space import displace_densities
from fgsweep.simulation.signal.zeldovich import draw_zeldovich_densities

# A survey lies inside a periodic volume that is this much longer on each axis, so its opposite edges are uncorrelated.
_PADDING_MPC = 80.0
# The volume around a light cone has at most this many cells per voxel, unless it is small anyway.
_MAX_CELLS_PER_VOXEL, _UNRESTRICTED_CELL_COUNT = 4, 2**24
# Above this velocity dispersion, which smooths over 1.6 Mpc at low redshift, cells need not be thinner than 2 Mpc.
_SMOOTHING_DISPERSION_KM_S, _SMOOTHED_CELL_MPC = 100.0, 2.0
# A block's indices, fractions and partial results then fit in the L2 cache.
_BLOCK_VOXEL_COUNT = 20_000


def list_tracers(scene: Scene, redshift: float, *, galaxies: bool) -> list[Tracer]:
    """Return the HI, followed by the galaxies if requested. Their counts need a positive density."""
    hi = Tracer(compute_hi_bias(scene.signal, redshift), is_gaussian=scene.signal.model == "gaussian")
    return [hi, Tracer(compute_galaxy_bias(scene.galaxies, redshift), is_gaussian=False)] if galaxies else [hi]


def draw_tracer_densities(
    scene: Scene, grid: Grid, tracers: Sequence[Tracer], stream: RandomStream
) -> list[FloatArray]:
    """Draw 1 + δ of each of `tracers`, shape (x, y, frequency), float32."""
    if grid.periodic:
        return _draw_volume_densities(scene, PeriodicVolume(grid.shape, grid.size_mpc, grid.redshift), tracers, stream)
    if is_light_cone(grid):
        is_smoothed = (scene.signal.dispersion_km_s or 0) >= _SMOOTHING_DISPERSION_KM_S
        sampler = LightConeSampler(scene.cosmology, grid, _SMOOTHED_CELL_MPC if is_smoothed else 0)
        return sampler.interpolate(_draw_volume_densities(scene, sampler.volume, tracers, stream))
    densities = _draw_volume_densities(scene, _enclose_flat_grid(grid), tracers, stream)
    return [density[tuple(map(slice, grid.shape))] for density in densities]


def compute_channel_temperatures_mk(scene: Scene, grid: Grid) -> FloatArray:
    """Return the mean HI temperature, shape (channels,), float32. It evolves only along a light cone."""
    redshifts = HI_LINE_MHZ / np.array(grid.frequencies_mhz) - 1
    if not is_light_cone(grid):
        redshifts[:] = grid.redshift
    return compute_mean_temperature_mk(scene.signal, redshifts).astype(np.float32)


def _draw_volume_densities(
    scene: Scene, volume: PeriodicVolume, tracers: Sequence[Tracer], stream: RandomStream
) -> list[FloatArray]:
    density_stream, biases = stream.spawn_child("density"), [tracer.bias for tracer in tracers]
    if scene.signal.model == "zeldovich":
        return draw_zeldovich_densities(scene, volume, biases, density_stream)
    if scene.signal.model == "paper":
        densities = draw_paper_densities(scene, volume, biases, density_stream)
    else:
        densities = draw_lognormal_densities(scene, volume, tracers, density_stream)
    if scene.signal.rsd in ("conserving", "interpolated"):
        displace_densities(densities, scene, volume, density_stream, stream.spawn_child("dispersion"))
    return densities


def _enclose_flat_grid(grid: Grid) -> PeriodicVolume:
    """Return a periodic volume whose first cells are the voxels of a flat, non-periodic `grid`."""
    voxel_mpc = np.divide(grid.size_mpc, grid.shape)
    nx, ny, nz = (
        next_fast_len(count + min(math.ceil(_PADDING_MPC / voxel), count), real=True)
        for count, voxel in zip(grid.shape, voxel_mpc, strict=True)
    )
    return PeriodicVolume((nx, ny, nz), tuple((voxel_mpc * (nx, ny, nz)).tolist()), grid.redshift)


class LightConeSampler:
    """A periodic volume that encloses a survey's light cone, and the interpolation from its cells to the voxels."""

    def __init__(self, cosmology: Cosmology, grid: Grid, min_cell_depth_mpc: float) -> None:
        directions, distances_mpc = compute_pixel_directions(grid), compute_channel_distances_mpc(cosmology, grid)
        ends_mpc = directions.reshape(-1, 3) * distances_mpc[[0, -1], None, None]
        lower_mpc, upper_mpc = ends_mpc.min(axis=(0, 1)), ends_mpc.max(axis=(0, 1))
        voxel_mpc = np.divide(grid.size_mpc, grid.shape)
        sides_mpc = upper_mpc - lower_mpc + _PADDING_MPC
        cell_mpc = np.maximum(voxel_mpc, (0, 0, min_cell_depth_mpc))
        while np.prod(sides_mpc / cell_mpc) > max(
            _MAX_CELLS_PER_VOXEL * math.prod(grid.shape), _UNRESTRICTED_CELL_COUNT
        ):
            cell_mpc[cell_mpc.argmin()] *= 1.05
        nx, ny, nz = (next_fast_len(max(math.ceil(count), 4), real=True) for count in sides_mpc / cell_mpc)
        self.volume = PeriodicVolume((nx, ny, nz), tuple(sides_mpc.tolist()), grid.redshift, tuple(voxel_mpc.tolist()))
        self._shape = grid.shape
        # A voxel's position in cells is slope × distance − offset, which is at least 0.
        self._slopes = (directions.reshape(-1, 3) / self.volume.cell_mpc).T.astype(np.float32, order="C")
        self._offsets = (lower_mpc / self.volume.cell_mpc - 0.01).astype(np.float32)
        self._distances_mpc = distances_mpc.astype(np.float32)

    def interpolate(self, densities: Sequence[FloatArray]) -> list[FloatArray]:
        """Interpolate each of `densities` trilinearly from the volume's cells to the voxels."""
        _, ny, nz = self.volume.shape
        if (self.volume.cell_mpc > _PADDING_MPC / 1.1).any():
            # The last voxels' upper neighbours are beyond the padding, so add the periodic continuation.
            densities, ny, nz = [np.pad(density, (0, 1), "wrap") for density in densities], ny + 1, nz + 1
        results: list[FloatArray] = [np.empty(self._shape, np.float32) for _ in densities]

        pixel_count, channel_count = self._slopes.shape[1], self._shape[2]
        step = max(_BLOCK_VOXEL_COUNT // channel_count, 1)
        index_type = np.int32 if densities[0].size < 2**31 else np.int64

        def interpolate_block(first: int) -> None:
            positions = self._slopes[:, first : first + step, None] * self._distances_mpc
            positions -= self._offsets[:, None, None]
            cells = np.floor(positions)
            positions -= cells
            x, y, z = cells.astype(index_type)
            indices = ((x * ny + y) * nz + z).astype(np.intp)
            for density, result in zip(densities, results, strict=True):
                values = _interpolate_axes(density.ravel(), indices, positions, (ny * nz, nz, 1))
                result.reshape(pixel_count, channel_count)[first : first + step] = values

        map_blocks(interpolate_block, range(0, pixel_count, step))
        return results


def _interpolate_axes(
    values: FloatArray, indices: IntArray, fractions: FloatArray, strides: Sequence[int]
) -> FloatArray:
    """Interpolate linearly along each axis of a flattened array, from the cell at `indices` to the next."""
    if not strides:
        # No index wraps: mode="wrap" only skips the slower bounds check.
        return values.take(indices, mode="wrap")
    lower, upper = (
        _interpolate_axes(values[offset:], indices, fractions[1:], strides[1:]) for offset in (0, strides[0])
    )
    upper -= lower
    upper *= fractions[0]
    upper += lower
    return upper
