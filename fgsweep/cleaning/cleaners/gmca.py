"""Generalised morphological component analysis (Carucci et al. 2020, arXiv:2006.05996).

The data are X = A S plus a residual, with sources S that are sparse in starlets. The thresholded sources and the
mixing matrix A are estimated in turn, and A is then projected out in pixel space.
"""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from fgsweep.cleaning.channel_filter import remove_modes
from fgsweep.cleaning.cleaners.starlet import MAX_SCALES, StarletTransform
from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.interface import ACCEPT_AUTO, Auto, Cleaned, Cleaner
from fgsweep.cleaning.modes import resolve_mode_count, validate_mode_counts, validate_observed_mode_counts
from fgsweep.core.arrays import FloatArray
from fgsweep.core.threads import limit_blas_threads, map_blocks, split_rows, sum_blocks
from fgsweep.errors import CleaningError

EXTRA_COMPONENT_COUNT = 12
"""While the threshold falls, the leading `modes` + 12 principal components replace the channels."""
CONVERGENCE_TOLERANCE = 1e-3
"""The relative change of the cleaned cube in one iteration, below which A has converged."""
MAX_REFINEMENT_ITERATIONS = 500
_MAD_OF_GAUSSIAN = 0.6745
_MIN_RETAINED_COUNT = 5
_RELATIVE_VARIANCE_FLOOR = 1e-13
"""A variance below this fraction of the largest is rounding error."""


class GMCA(Cleaner):
    """Sparse component separation in starlet wavelets."""

    method: Literal["gmca"] = "gmca"
    modes: Annotated[Annotated[int, Field(ge=1, le=256)] | Auto, ACCEPT_AUTO] = "auto"
    """The number of sources to remove."""
    scales: int = Field(default=5, ge=1, le=MAX_SCALES)
    """The number of starlet scales that the fit uses. The coarse remainder is left out of it."""
    threshold: float = Field(default=1.0, ge=0, le=10)
    """The final soft threshold, in robust standard deviations of each source's coefficients."""
    iterations: int = Field(default=100, ge=1, le=2000)
    """The number of iterations over which the threshold falls to its final value."""

    def resolve_settings(self, cube: Cube) -> Self:
        return self.model_copy(update={"modes": resolve_mode_count(self.modes, cube, minimum=1)})

    def check(self, shape: tuple[int, int, int]) -> None:
        validate_mode_counts(shape[2], modes=self.modes)

    def clean(self, cube: Cube) -> Cleaned:
        validate_observed_mode_counts(cube, modes=resolve_mode_count(self.modes, cube, minimum=1))
        with limit_blas_threads():
            return remove_modes(cube, np.linalg.qr(self.fit_mixing_matrix(cube)).Q)

    def fit_mixing_matrix(self, cube: Cube) -> FloatArray:
        """Return the sources' spectra as unit columns, shape (d, modes), or fewer if the cube has lower rank."""
        count = resolve_mode_count(self.modes, cube, minimum=1)
        modes = int(np.clip(np.sum(cube.eigenvalues > _RELATIVE_VARIANCE_FLOOR * cube.eigenvalues[0]), 1, count))
        wavelets = _WaveletOperator(cube, self.scales)
        leading = cube.axes[:, : modes + EXTRA_COMPONENT_COUNT]
        coefficients = wavelets.project(leading)
        mixing = np.linalg.eigh(coefficients @ coefficients.T).eigenvectors[:, : -modes - 1 : -1]
        for iteration in range(1, self.iterations):
            sources = _apply_soft_threshold(
                np.linalg.pinv(mixing) @ coefficients, self.threshold, iteration / self.iterations
            )
            mixing = _solve_mixing_matrix(coefficients @ sources.T, sources)
        mixing = leading @ mixing
        for _ in range(MAX_REFINEMENT_ITERATIONS):
            sources = _apply_soft_threshold(wavelets.project(np.linalg.pinv(mixing).T), self.threshold, 1.0)
            previous, mixing = mixing, _solve_mixing_matrix(wavelets.compute_cross_product(sources), sources)
            if (change := _compute_relative_change(previous, mixing, cube)) <= CONVERGENCE_TOLERANCE:
                return mixing
        raise CleaningError(
            f"GMCA did not converge: after {self.iterations + MAX_REFINEMENT_ITERATIONS} iterations each "
            f"still changes the cube by {change:.1e}, above {CONVERGENCE_TOLERANCE:g}. "
            f"Use fewer modes than {count}, or a lower threshold."
        )


class _WaveletOperator:
    """Products with the weighted starlet coefficients X, shape (d, scales × N), computed without forming X."""

    def __init__(self, cube: Cube, scales: int) -> None:
        self._starlet = StarletTransform(cube, scales)
        self._matrix, self._means = cube.get_matrix_and_means()
        self._blocks = split_rows(*self._matrix.shape)
        self._sqrt_weights = 1.0 if cube.weights is None else np.sqrt(cube.weights)[:, None]

    def project(self, spectra: FloatArray) -> FloatArray:
        """Compute spectraᵀ X for `spectra` of shape (d, m)."""
        maps = np.vstack(map_blocks(lambda rows: self._matrix[rows] @ spectra, self._blocks)) - self._means @ spectra
        return np.ascontiguousarray(
            (self._starlet.compute_details(maps) * self._sqrt_weights).reshape(-1, spectra.shape[1]).T
        )

    def compute_cross_product(self, sources: FloatArray) -> FloatArray:
        """Compute X Sᵀ for `sources` S of shape (m, scales × N)."""
        maps = self._starlet.apply_adjoint(sources.T.reshape(-1, len(self._matrix), len(sources)) * self._sqrt_weights)
        product = sum_blocks(lambda rows: maps[rows].T @ self._matrix[rows], self._blocks)
        return np.asarray(product.T - np.outer(self._means, maps.sum(axis=0)))


def _apply_soft_threshold(sources: FloatArray, threshold: float, retained_fraction: float) -> FloatArray:
    """Soft-threshold each row in place, retaining `retained_fraction` of the coefficients above the final level."""
    for source in sources:
        magnitudes = np.abs(source)
        middle = len(magnitudes) // 2
        magnitudes.partition(middle)
        final_level = threshold * magnitudes[middle] / _MAD_OF_GAUSSIAN
        retained_count = max(int(retained_fraction * np.count_nonzero(magnitudes >= final_level)), _MIN_RETAINED_COUNT)
        index = max(len(magnitudes) - retained_count - 1, 0)
        start = middle if index >= middle else 0
        magnitudes[start:].partition(index - start)  # two partitions are four times faster than a sort
        level = magnitudes[index]
        source -= np.clip(source, -level, level, out=magnitudes)
    return sources


def _solve_mixing_matrix(cross_product: FloatArray, sources: FloatArray) -> FloatArray:
    """Compute A = X Sᵀ (S Sᵀ)⁻¹, normalising the sources first because their norms differ by up to 10⁴."""
    gram = sources @ sources.T
    norms = np.sqrt(gram.diagonal()) + np.finfo(float).tiny ** 0.25
    mixing = (cross_product / norms) @ np.linalg.inv(gram / np.outer(norms, norms) + 1e-14 * np.eye(len(gram)))
    return np.asarray(mixing / np.maximum(np.linalg.norm(mixing, axis=0), np.finfo(float).tiny))


def _compute_relative_change(previous: FloatArray, current: FloatArray, cube: Cube) -> float:
    """Compute the relative change of the cleaned cube between two mixing matrices, from the covariance."""
    covariance_root = cube.axes * np.sqrt(cube.eigenvalues)
    old, new = (
        covariance_root - (basis := np.linalg.qr(mixing).Q) @ (basis.T @ covariance_root)
        for mixing in (previous, current)
    )
    residual_variance = np.sum(new**2) + _RELATIVE_VARIANCE_FLOOR * cube.eigenvalues[0]
    return float(np.sqrt(np.sum((new - old) ** 2) / residual_variance)) if residual_variance else 0.0
