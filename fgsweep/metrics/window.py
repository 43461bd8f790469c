"""The weight of each voxel in a power spectrum: the map's weights times a taper, and zero where unobserved."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fgsweep.core.arrays import BoolArray, FloatArray
from fgsweep.errors import InputError
from fgsweep.metrics.footprint import Footprint
from fgsweep.metrics.settings import Taper
from fgsweep.simulation.observation import Observation

_SKY_TUKEY_FRACTION = 0.25
_FREQUENCY_TUKEY_FRACTION = 0.5
"""The fraction of an axis, both ends together, over which the Tukey taper rolls off."""
_SEPARABLE_TOLERANCE = 1e-6
_COSINE_COEFFICIENTS = {
    "hann": (0.5, 0.5),
    "blackman": (0.42, 0.5, 0.08),
    "blackmanharris": (0.35875, 0.48829, 0.14128, 0.01168),
}


@dataclass(frozen=True, eq=False)
class Window:
    """`sky[x, y] × band[f]` on the footprint's bounding box, times `voxels[x, y, f]` if it is not separable."""

    footprint: Footprint
    sky: FloatArray
    band: FloatArray
    voxels: FloatArray | None = None

    @cached_property
    def is_uniform(self) -> bool:
        """Whether the window is 1 throughout a periodic box, where a channel's mean affects only k⊥ = 0."""
        is_constant = self.voxels is None and (self.sky == 1).all() and (self.band == 1).all()
        return bool(is_constant) and self.footprint.grid.periodic

    @cached_property
    def cube(self) -> FloatArray:
        """Shape (x, y, frequency), float32."""
        separable: FloatArray = self.sky[..., None] * self.band
        return separable if self.voxels is None else separable * self.voxels

    def apply(self, cube: FloatArray) -> FloatArray:
        """Crop `cube`, subtract each channel's weighted mean and multiply by the window. The result is float32."""
        cube = self.footprint.crop_cube(cube)
        if self.is_uniform:
            # No spectrum includes the k⊥ = 0 modes, so a mean matters only to the precision of float32.
            if cube.dtype == np.float32:
                return cube
            offset = np.empty(cube.shape, np.float32)
            np.subtract(cube, cube[0, 0], out=offset)
            return offset
        is_weighted, totals = self._support
        values = np.where(is_weighted, cube, 0)
        means = np.einsum("xyf,xyf->yf", self.cube, values).sum(axis=0) / totals
        values -= means.astype(values.dtype)
        values *= self.cube
        return np.asarray(values, np.float32)

    def apply_to_maps(self, maps: FloatArray) -> FloatArray:
        """Apply the crop, mean subtraction and `sky` factor of `apply` to maps of shape (n, x, y)."""
        maps = maps[:, *self.footprint.slices[:2]]
        if self.is_uniform:
            return np.asarray(maps, np.float32)
        means = np.einsum("nxy,xy->n", maps, self.sky / self.sky.sum())
        return np.asarray((maps - means[:, None, None]) * self.sky, np.float32)

    @cached_property
    def _support(self) -> tuple[BoolArray, FloatArray]:
        """The mask of positive weights, and each channel's total weight (1 if it has none)."""
        totals = self.cube.sum(axis=(0, 1), dtype=np.float64)
        return self.cube > 0, np.where(totals > 0, totals, 1)


def build_window(observation: Observation, taper: Taper | None = None) -> Window:
    """Return the window of all spectra of `observation`. Two crossed maps use the voxels that both observed."""
    observed = np.isfinite(observation.data)
    weights = _normalise_weights(observation.weights)
    if observation.partner is not None:
        observed &= np.isfinite(observation.partner)
        # The variance of a cross-spectrum is proportional to the product of the two maps' variances.
        roots = [np.sqrt(w) for w in (weights, _normalise_weights(observation.partner_weights)) if w is not None]
        weights = roots[0] * roots[-1] if len(roots) == 2 else next(iter(roots), None)
    if weights is not None:
        observed &= weights > 0
    if observation.window is not None:
        observed &= observation.window[..., None] > 0
    if not observed.any():
        raise InputError("No voxel is observed and unmasked (in both maps, if two are crossed). Use maps that overlap.")

    footprint = Footprint.from_mask(observed, observation.grid, observation.scene.cosmology)
    voxels = observed[footprint.slices] if weights is None else (observed * weights)[footprint.slices]
    pixels, channels = np.asarray(voxels.any(axis=2)), np.asarray(voxels.any(axis=(0, 1)))
    sky_taper, band_taper = _compute_tapers(taper or ("none" if observation.grid.periodic else "tukey"), voxels.shape)
    sky, band = np.asarray(pixels * sky_taper, np.float32), np.asarray(channels * band_taper, np.float32)
    sky_weights, band_weights = (np.asarray(voxels.max(axis=axes), np.float32) for axes in (2, (0, 1)))
    band_weights /= band_weights.max()
    errors = (np.abs(plane - row[:, None] * band_weights) for plane, row in zip(voxels, sky_weights, strict=True))
    if all(
        (error <= np.float32(_SEPARABLE_TOLERANCE) * plane).all() for error, plane in zip(errors, voxels, strict=True)
    ):
        return Window(footprint, sky * sky_weights, band * band_weights)
    return Window(footprint, sky, band, np.asarray(voxels, np.float32))


def _normalise_weights(weights: FloatArray | None) -> FloatArray | None:
    """Return the weights with shape (x, y, frequency or 1), a maximum of 1, and 0 in place of NaN."""
    if weights is None:
        return None
    positive = np.where(weights > 0, weights, 0).reshape(*weights.shape[:2], -1)
    return np.asarray(positive / (positive.max() or 1), np.float32)


def _compute_tapers(taper: Taper, shape: tuple[int, ...]) -> tuple[FloatArray, FloatArray]:
    """Return the sky and frequency tapers. They are sampled at voxel centres, so no observed voxel gets zero weight."""
    x, y, frequency = ((np.arange(count) + 0.5) / count for count in shape)
    if taper == "tukey":
        sky = np.outer(_compute_tukey(x, _SKY_TUKEY_FRACTION), _compute_tukey(y, _SKY_TUKEY_FRACTION))
        return sky, _compute_tukey(frequency, _FREQUENCY_TUKEY_FRACTION)
    # cos(nθ) is the Chebyshev polynomial Tₙ(cos θ).
    band = np.polynomial.chebyshev.chebval(-np.cos(2 * np.pi * frequency), _COSINE_COEFFICIENTS.get(taper, (1.0,)))
    return np.ones(shape[:2]), np.asarray(band)


def _compute_tukey(positions: FloatArray, fraction: float) -> FloatArray:
    ramp = np.clip(np.minimum(positions, 1 - positions) / (fraction / 2), 0, 1)
    return np.asarray(np.sin(np.pi / 2 * ramp) ** 2)
