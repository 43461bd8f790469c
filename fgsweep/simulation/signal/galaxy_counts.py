"""Poisson sampling of galaxies."""

import math

import numpy as np

from fgsweep.core.arrays import FloatArray
from fgsweep.core.grid import Grid
from fgsweep.core.threads import map_blocks
from fgsweep.simulation.light_cone import compute_channel_distances_mpc, compute_shell_volumes_mpc3_sr, is_light_cone
from fgsweep.simulation.random_streams import RandomStream
from fgsweep.simulation.settings import Scene
from fgsweep.simulation.signal.gaussian_field import split_cube_rows

# Counts up to this value are computed for all voxels; higher counts only for the voxels that need them.
_MAX_DENSE_COUNT = 4
# Above this mean, numpy's sampler is faster than inversion.
_MAX_INVERTED_MEAN = 12.0


def sample_galaxy_overdensity(density: FloatArray, scene: Scene, grid: Grid, stream: RandomStream) -> None:
    """Replace `density`, which is 1 + δ_g, by the overdensity of Poisson counts drawn from it."""
    mean_counts = (scene.galaxies.density_per_mpc3 * _compute_voxel_volumes_mpc3(scene, grid)).astype(np.float32)

    def sample_block(rows: slice) -> None:
        counts = draw_poisson_counts(mean_counts * density[rows], stream.spawn_child(rows.start).create_generator())
        counts /= mean_counts
        np.subtract(counts, 1, out=density[rows])

    map_blocks(sample_block, split_cube_rows(density.shape))


def _compute_voxel_volumes_mpc3(scene: Scene, grid: Grid) -> FloatArray:
    """Return the comoving volume of a voxel in each channel, shape (channels,)."""
    if not is_light_cone(grid):
        return np.full(grid.shape[2], math.prod(grid.size_mpc) / math.prod(grid.shape))
    distances_mpc = compute_channel_distances_mpc(scene.cosmology, grid)
    return math.prod(map(math.radians, grid.pixel_deg)) * compute_shell_volumes_mpc3_sr(distances_mpc)


def draw_poisson_counts(means: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Draw float32 Poisson counts by inverting the CDF, which is several times faster than numpy for small means."""
    mean = means.ravel()
    capped = np.minimum(mean, _MAX_INVERTED_MEAN)
    # `remainder` is the uniform draw minus the cumulative probability.
    probability = np.exp(-capped)
    remainder = rng.random(mean.size, dtype=np.float32) - probability
    dense_counts = np.zeros(mean.size, np.uint8)  # adding a boolean array to it needs no conversion
    for count in range(1, _MAX_DENSE_COUNT + 1):
        dense_counts += (remainder >= 0).view(np.uint8)
        probability *= capped
        probability *= 1 / count
        remainder -= probability
    counts = dense_counts.astype(np.float32)
    pending = np.flatnonzero((remainder >= 0) & (mean < _MAX_INVERTED_MEAN))
    remainder, probability, count = remainder[pending], probability[pending], _MAX_DENSE_COUNT
    while len(pending):
        count += 1
        counts[pending] = count
        probability *= mean[pending] / count
        remainder -= probability
        # Rounding can leave a draw above the total probability, so stop at the resolution of float32.
        unfinished = np.flatnonzero((remainder >= 0) & (probability > 1e-8))
        pending, remainder, probability = pending[unfinished], remainder[unfinished], probability[unfinished]
    large = np.flatnonzero(mean >= _MAX_INVERTED_MEAN)
    counts[large] = rng.poisson(mean[large])
    return counts.reshape(means.shape)
