"""The cleaned cube α (k(Z, Z) W + αI)⁻¹ X, as X minus a few maps times their spectra (Woodbury's identity)."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.factored import FactoredCube
from fgsweep.cleaning.kpca.kernels import Kernel
from fgsweep.cleaning.kpca.linear_algebra import compute_row_norms, contract_pixels, expand_spectra
from fgsweep.cleaning.kpca.low_rank import LowRankKernel, Points, factorise_kernel
from fgsweep.cleaning.kpca.pixel_matrix import PixelMatrix, pre_clean_pixels
from fgsweep.cleaning.kpca.sampling import compute_outlier_score, draw_probes
from fgsweep.core.arrays import FloatArray, IntArray
from fgsweep.core.threads import limit_blas_threads

MAX_FEATURE_VALUES = 200_000_000


@dataclass(frozen=True, eq=False)
class KernelFactors:
    """k(Z, Z) ≈ Σ_r signs[r] features[r] features[r]ᵀ, with `features` of shape (rank, N)."""

    points: Points
    low_rank: LowRankKernel
    features: FloatArray

    @classmethod
    def from_points(cls, kernel: Kernel, points: Points, probes: int, cutoff: float) -> Self:
        """Factorise k(Z, Z) in float64, since a weak component changes it by only 1e-5 of its constant term."""
        count = len(points.squares)
        sample = draw_probes(compute_outlier_score(points.squares), probes)
        max_rank = min(len(sample.pixels), max(probes // 4, 128), 2048, MAX_FEATURE_VALUES // count)
        low_rank = factorise_kernel(kernel.compute_value, points, sample, cutoff, max_rank)
        return cls(points, low_rank, low_rank.compute_features(points))


@dataclass(frozen=True, eq=False)
class LowRankFilter:
    """A linear filter: X − mapsᵀ (mixing @ maps @ W X), with `maps` of shape (k, N)."""

    maps: FloatArray
    mixing: FloatArray

    def compute_spectra(self, pixels: FloatArray, weights: FloatArray | None) -> FloatArray:
        """Return the spectrum that multiplies each map, shape (maps, d), for X or one of its components."""
        return np.asarray(self.mixing @ contract_pixels(self.maps if weights is None else self.maps * weights, pixels))


class RidgeRegression:
    """The ridge regression of X on Z. It removes the fraction gains = w / (w + α) of each eigenvector of k(Z, Z) W."""

    def __init__(self, matrix: PixelMatrix, factors: KernelFactors, alpha: float) -> None:
        self.factors, self.alpha = factors, alpha
        features, signs = factors.features, factors.low_rank.signs
        weighted = features * matrix.sqrt_weights if matrix.weighted else features
        whiten = np.linalg.inv(np.linalg.cholesky(weighted @ weighted.T, upper=True))
        # w spans up to 16 decades, and only those near α need to be accurate: so solve for α / w.
        ratios, rotation = np.linalg.eigh(alpha * (whiten.T * signs) @ whiten)
        self.gains: FloatArray = 1 / (1 + ratios)
        self.lift: FloatArray = (whiten @ rotation).T
        """The eigenvectors are the rows of `lift @ features`."""
        self.lowest_index = int(np.count_nonzero(signs < 0)) - 1
        self.lowest = alpha / min(float(ratios[self.lowest_index]), -1e-16) if self.lowest_index >= 0 else 0.0
        """The lowest eigenvalue w."""
        self.definite = self.lowest > -alpha

    def estimate_amplitudes(self, matrix: PixelMatrix) -> FloatArray:
        """Estimate the norm of the part of X along each eigenvector, from the sketch of X."""
        return compute_row_norms(self.lift @ (self.factors.features @ matrix.weighted_sketch.T))

    def build_filter(self, matrix: PixelMatrix, used: IntArray) -> LowRankFilter:
        """Return the filter restricted to the eigenvectors with indices `used`."""
        maps = (self.lift[used] @ self.factors.features).astype(matrix.pixels.dtype, copy=False)
        # This is diag(gains) up to rounding, but preserves 1 − gain where w is huge.
        ratios = self.alpha * (self.lift[used] * self.factors.low_rank.signs) @ self.lift[used].T
        return LowRankFilter(maps, np.linalg.inv(np.eye(len(used)) + ratios))


def append_published_step(
    matrix: PixelMatrix, ridge: LowRankFilter, last: KernelFactors, alpha: float
) -> LowRankFilter:
    """Compose `ridge` with the published code's last step, (k(z_n, z_n) W + αI) / α."""
    gains = last.low_rank.signs / alpha
    overlap = (last.features * matrix.weights) @ ridge.maps.T
    zeros = np.zeros((len(ridge.maps), len(gains)))
    mixing = np.block([[ridge.mixing, zeros], [gains[:, None] * (overlap @ ridge.mixing), -np.diag(gains)]])
    return LowRankFilter(np.vstack([ridge.maps, last.features]), mixing)


class KernelFilter:
    """The pre-clean and then `low_rank_filter`, as a linear map of any part of the data.

    Its cubes are `FactoredCube`, all with the same maps, unless float32 would lose them: then `factored` is False.
    """

    def __init__(
        self, cube: Cube, pre_clean: int, low_rank_filter: LowRankFilter, map_indices: IntArray, factored: bool
    ) -> None:
        self._cube, self._pre_clean, self._low_rank_filter, self._map_indices = (
            cube,
            pre_clean,
            low_rank_filter,
            map_indices,
        )
        self._maps = None
        if factored:
            self._maps = np.zeros((len(map_indices), *cube.shape[:2]), np.float32)
            pixels = slice(None) if cube.good_pixels.all() else cube.good_pixels.ravel()
            self._maps.reshape(len(map_indices), cube.good_pixels.size)[:, pixels] = low_rank_filter.maps[map_indices]

    def __call__(self, part: FloatArray) -> FloatArray | FactoredCube:
        cube, dtype, part = self._cube, self._low_rank_filter.maps.dtype, np.asarray(part)
        with limit_blas_threads():
            key = ("pre-cleaned", self._pre_clean, dtype)
            pixels = cube.get_shared_for(part, key, lambda: pre_clean_pixels(cube, self._pre_clean, dtype, part))
            if self._maps is None:
                return self.assemble_cube(pixels, self._low_rank_filter.compute_spectra(pixels, cube.weights))
            base = cube.get_shared_for(part, ("base", self._pre_clean), partial(self._build_base, pixels))
        return FactoredCube(base, self._maps, partial(self._compute_spectra, pixels))

    def assemble_cube(self, pixels: FloatArray, spectra: FloatArray) -> FloatArray | FactoredCube:
        """Return `pixels − mapsᵀ spectra` as a cube. `pixels` (N, d) is the pre-cleaned data."""
        cube, spectra = self._cube, spectra[self._map_indices]
        if self._maps is None:
            return cube.restore((pixels - self._low_rank_filter.maps[self._map_indices].T @ spectra).astype(np.float32))
        base = cube.shared(("base", self._pre_clean), partial(self._build_base, pixels))
        return FactoredCube(base, self._maps, self._restore_channels(spectra))

    def _build_base(self, pixels: FloatArray) -> FloatArray:
        return self._cube.restore(pixels.astype(np.float32, copy=False))

    def _restore_channels(self, spectra: FloatArray) -> FloatArray:
        every_channel = np.zeros((len(spectra), self._cube.shape[2]), np.float32)
        every_channel[:, self._cube.good_channels] = spectra
        return every_channel

    def _compute_spectra(self, pixels: FloatArray, matrix: FloatArray | None) -> FloatArray:
        """Return the spectra of `pixels`, or their projections on the rows of `matrix`."""
        cube = self._cube
        if matrix is not None:
            project_pixels = partial(expand_spectra, matrix[:, cube.good_channels], pixels)
            pixels = cube.get_shared_for(pixels, matrix.tobytes(), project_pixels).T
        spectra = self._low_rank_filter.compute_spectra(pixels, cube.weights)[self._map_indices]
        return self._restore_channels(spectra) if matrix is None else spectra.astype(np.float32)
