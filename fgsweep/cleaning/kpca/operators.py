"""The two forms in which the eigensolver multiplies by the centred, weighted kernel matrix."""

from collections.abc import Callable

import numpy as np

from fgsweep.cleaning.kpca.kernel_approximation import KernelApproximation
from fgsweep.cleaning.kpca.linear_algebra import compute_row_norms
from fgsweep.cleaning.kpca.pixel_matrix import PixelSubset
from fgsweep.cleaning.kpca.preconditioner import Preconditioner
from fgsweep.core.arrays import FloatArray, IntArray

Product = Callable[[FloatArray], FloatArray]

NORM_PROBE_COUNT = 256
"""Pixels at which a residual is sampled, which gives its norm to about 5%."""


class ExpandedOperator:
    """Any `product` with K. Every vector is held as its N values, so it has no coefficients."""

    def __init__(
        self, approximation: KernelApproximation, preconditioner: Preconditioner, product: Product, *, exact: bool
    ) -> None:
        self._approximation, self._preconditioner, self._product = approximation, preconditioner, product
        self._matrix, self._exact = approximation.matrix, exact
        self.signs, self.pixel_count, self.shift = approximation.signs[:0], self._matrix.count, 0.0
        self.pixels: IntArray | slice = slice(None)

    def build_steps(self, vectors: FloatArray, coefficients: FloatArray | None = None) -> FloatArray:
        return np.tile(self._matrix.centre_rows(vectors), 2)

    def multiply_vectors(self, vectors: FloatArray) -> FloatArray:
        matrix = self._matrix
        return matrix.centre_rows(matrix.scale_by_weights(self._product(matrix.scale_by_weights(vectors))))

    def correct_residuals(self, residuals: FloatArray, values: FloatArray) -> FloatArray:
        matrix, approximation = self._matrix, self._approximation
        overlaps = approximation.contract_vectors(matrix.scale_by_weights(residuals))
        coefficients = self._preconditioner.solve_shifted(overlaps, values)
        steps = residuals + matrix.scale_by_weights(approximation.expand_coefficients(coefficients))
        # An exact product costs little more for twice the vectors, and raw residuals offset a poor preconditioner.
        return self.build_steps(np.vstack([steps, residuals]) if self._exact else steps)

    def evaluate_at_pixels(self, rows: FloatArray, subset: PixelSubset) -> FloatArray:
        return rows[:, subset.sample.pixels]

    def estimate_norms(self, rows: FloatArray) -> FloatArray:
        return compute_row_norms(self._matrix.emphasise_low_weights(rows))


class FactoredOperator:
    """The approximation itself. Images and residuals stay in the form w + F c.

    A step then takes two passes over the cube: one to expand it, and one to contract it. Expanded residuals take four.
    w is kept at the bright pixels, where the `extra_vectors` are nonzero, and where the remainder's diagonal differs
    from its mean by more than the approximation's `unit`. Elsewhere the mean replaces that diagonal.
    """

    def __init__(
        self, approximation: KernelApproximation, preconditioner: Preconditioner, extra_vectors: FloatArray
    ) -> None:
        self._approximation, self._preconditioner = approximation, preconditioner
        self._matrix = matrix = approximation.matrix
        self._probes = matrix.get_probes(len(approximation.split.strong.coordinates), NORM_PROBE_COUNT)
        diagonal = approximation.diagonal * matrix.weights if matrix.weighted else approximation.diagonal
        self.signs, self.pixel_count, self.shift = approximation.signs, matrix.count, float(diagonal.mean())
        is_kept = (abs(diagonal - self.shift) > approximation.unit) | extra_vectors.any(axis=0)
        is_kept[np.concatenate(approximation.outliers.groups)] = True
        self._kept = np.flatnonzero(is_kept)
        self.pixels: IntArray | slice = self._kept

    def build_steps(self, vectors: FloatArray, coefficients: FloatArray | None = None) -> FloatArray:
        direct = vectors[:, self.pixels]
        if coefficients is None:
            coefficients = np.zeros((len(vectors), len(self.signs)))
        else:
            direct = np.zeros_like(direct)
        return np.hstack([self._matrix.centre_rows(vectors), direct, coefficients], dtype=vectors.dtype)

    def multiply_vectors(self, vectors: FloatArray) -> FloatArray:
        matrix = self._matrix
        # F is not centred, so rounding error along √w would otherwise grow into a false eigenvector.
        weighted = matrix.scale_by_weights(matrix.centre_rows(vectors))
        direct = matrix.scale_by_weights(self._approximation.multiply_remainder(weighted))[:, self.pixels]
        direct -= self.shift * vectors[:, self.pixels]
        coefficients = self._approximation.contract_vectors(weighted) * self.signs
        return np.hstack([direct, coefficients], dtype=vectors.dtype)

    def correct_residuals(self, residuals: FloatArray, values: FloatArray) -> FloatArray:
        matrix, preconditioner = self._matrix, self._preconditioner
        direct, coefficients = np.hsplit(residuals, [len(self._kept)])
        coefficients = coefficients + preconditioner.solve_shifted(
            preconditioner.estimate_overlaps(coefficients), values
        )
        vectors = matrix.scale_by_weights(self._approximation.expand_coefficients(coefficients))
        vectors[:, self.pixels] += direct
        return np.hstack([matrix.centre_rows(vectors), direct, coefficients], dtype=residuals.dtype)

    def evaluate_at_pixels(self, rows: FloatArray, subset: PixelSubset) -> FloatArray:
        matrix, pixels = self._matrix, subset.sample.pixels
        direct, coefficients = np.hsplit(rows, [len(self._kept)])
        values = matrix.centre_sample(self._approximation.expand_at_pixels(coefficients, subset), subset.sample)
        values -= (direct @ matrix.sqrt_weights[self.pixels])[:, None] / matrix.count
        return self._select_direct(direct, pixels) + values * matrix.sqrt_weights[pixels]

    def estimate_norms(self, rows: FloatArray) -> FloatArray:
        """Estimate the norms from the probes, and add any part of w that the probes miss."""
        matrix, sample, direct = self._matrix, self._probes.sample, rows[:, : len(self._kept)]
        scales = sample.multiplicity / np.minimum(matrix.weights[sample.pixels], 1)
        direct_squares = direct**2 @ (1 / np.minimum(matrix.weights[self.pixels], 1))
        missed = np.maximum(direct_squares - self._select_direct(direct, sample.pixels) ** 2 @ scales, 0)
        squares: FloatArray = self.evaluate_at_pixels(rows, self._probes) ** 2 @ scales + missed
        return np.sqrt(squares)

    def _select_direct(self, direct: FloatArray, pixels: IntArray) -> FloatArray:
        """Return w at any `pixels`, given its values `direct` at the kept ones."""
        indices = np.searchsorted(self._kept[:-1], pixels)
        return np.asarray(direct[:, indices] * (self._kept[indices] == pixels))
