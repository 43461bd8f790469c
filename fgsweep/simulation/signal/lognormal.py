"""Tracer densities that are a local function of a Gaussian field: log-normal, Gaussian, or the paper's exp(bδ)."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fgsweep.core.arrays import FloatArray, IntArray
from fgsweep.core.threads import map_blocks
from fgsweep.simulation.cosmology import Cosmology
from fgsweep.simulation.random_streams import RandomStream
from fgsweep.simulation.settings import Scene
from fgsweep.simulation.signal.gaussian_field import (
    FieldSpectrum,
    PeriodicVolume,
    compute_mode_variances,
    draw_gaussian_fields,
    split_cube_rows,
)
from fgsweep.simulation.signal.power import compute_dispersion_mpc

# A positive field has ξ > −1. Only a volume of a few tens of Mpc, whose ξ must sum to zero, reaches this limit.
_MIN_CORRELATION = -0.9


class Tracer(NamedTuple):
    """A linear bias, and whether the density is Gaussian instead of log-normal."""

    bias: float
    is_gaussian: bool


def draw_lognormal_densities(
    scene: Scene, volume: PeriodicVolume, tracers: Sequence[Tracer], stream: RandomStream
) -> list[FloatArray]:
    """Draw 1 + δ with the model's power spectrum for each of `tracers`, shape (x, y, z), float32."""
    is_kaiser = scene.signal.rsd == "kaiser"
    dispersion_mpc = compute_dispersion_mpc(scene.cosmology, scene.signal, volume.redshift) if is_kaiser else None
    models = [
        (_compute_gaussian_spectrum(scene.cosmology, volume, bias, dispersion_mpc), None)
        if is_gaussian
        else compute_lognormal_spectrum(scene.cosmology, volume, bias, dispersion_mpc)
        for bias, is_gaussian in tracers
    ]
    fields = draw_gaussian_fields(volume, [spectrum for spectrum, _ in models], stream)
    densities: list[FloatArray] = [np.empty(volume.shape, np.float32) for _ in tracers]

    def compute_block(rows: slice) -> None:
        for density, field, (_, variance) in zip(densities, fields, models, strict=True):
            gaussian = field.compute_rows(rows)
            if variance is None:
                np.add(gaussian, 1, out=density[rows])
            else:
                gaussian -= variance / 2
                np.exp(gaussian, out=density[rows])

    map_blocks(compute_block, split_cube_rows(volume.shape))
    return densities


def draw_paper_densities(
    scene: Scene, volume: PeriodicVolume, biases: Sequence[float], stream: RandomStream
) -> list[FloatArray]:
    """Draw exp(bδ) / ⟨exp(bδ)⟩, where δ has the matter power spectrum, as Irfan & Bull (2021) do."""
    (field,) = draw_gaussian_fields(volume, [_compute_gaussian_spectrum(scene.cosmology, volume, 1, None)], stream)
    overdensity = np.concatenate(map_blocks(field.compute_rows, split_cube_rows(volume.shape)))
    # Subtract the maximum so that exp(bδ) cannot overflow for small voxels.
    overdensity -= overdensity.max()
    densities = [np.exp(bias * overdensity) for bias in biases]
    for density in densities:
        density /= float(density.mean(dtype=np.float64))
    return densities


@lru_cache(maxsize=4)
def compute_lognormal_spectrum(
    cosmology: Cosmology, volume: PeriodicVolume, bias: float, dispersion_mpc: float | None
) -> tuple[FieldSpectrum, float]:
    """Return the spectrum and the variance σ² of the Gaussian field G for which exp(G − σ²/2) has the tracer's power.

    G has the correlation function ln(1 + ξ) (Coles & Jones 1991), computed on the volume's own cells. Modes in which
    that requires negative power get none.
    """
    correlation = _transform_octant(_compute_target_variances(cosmology, volume, bias, dispersion_mpc), volume)
    variances = _transform_octant(np.log1p(np.maximum(correlation, _MIN_CORRELATION)), volume)
    variances = np.maximum(variances, 0) / math.prod(volume.shape)
    variances[0, 0, 0] = 0
    x_counts, y_counts, z_counts = map(_count_mirrored_cells, volume.shape)
    variance = float(np.einsum("zxy,y->zx", variances, y_counts) @ x_counts @ z_counts)
    return FieldSpectrum(np.sqrt(variances / 2)), variance


@lru_cache(maxsize=2)
def _compute_gaussian_spectrum(
    cosmology: Cosmology, volume: PeriodicVolume, bias: float, dispersion_mpc: float | None
) -> FieldSpectrum:
    return FieldSpectrum(np.sqrt(_compute_target_variances(cosmology, volume, bias, dispersion_mpc) / 2))


def _compute_target_variances(
    cosmology: Cosmology, volume: PeriodicVolume, bias: float, dispersion_mpc: float | None
) -> FloatArray:
    return compute_mode_variances(cosmology, volume, bias, dispersion_mpc) * volume.compute_resampling_filter() ** 2


def _transform_octant(octant: FloatArray, volume: PeriodicVolume) -> FloatArray:
    """Return the octant of the unnormalised Fourier transform of a function that is even along each axis."""
    x_matrix, y_matrix, z_matrix = map(_build_cosine_matrix, volume.shape)
    planes = x_matrix @ octant @ y_matrix.T
    return np.tensordot(z_matrix, planes, 1)


def _build_cosine_matrix(count: int) -> FloatArray:
    """Return the Fourier transform of an even function of `count` cells, as a matrix on its non-negative half."""
    indices = np.arange(count // 2 + 1)
    cosines = np.cos(2 * np.pi / count * np.outer(indices, indices))
    return np.asarray(cosines * _count_mirrored_cells(count), np.float32)


def _count_mirrored_cells(count: int) -> IntArray:
    """Return how many of the `count` cells of a periodic axis are at each distance from the origin."""
    indices = np.arange(count)
    return np.bincount(np.minimum(indices, count - indices))
