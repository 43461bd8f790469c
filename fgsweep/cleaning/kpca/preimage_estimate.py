"""The pre-image of one set of components, and the estimate of the cleaned cube's error."""

from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from fgsweep.cleaning.kpca.components import Components
from fgsweep.cleaning.kpca.kernels import Kernel, compute_linear_gain
from fgsweep.cleaning.kpca.linear_algebra import compute_low_rank_diagonal, compute_row_norms
from fgsweep.cleaning.kpca.low_rank import Points
from fgsweep.cleaning.kpca.parameters import SolverParameters
from fgsweep.cleaning.kpca.pixel_matrix import SKETCH_AXES, PixelMatrix
from fgsweep.cleaning.kpca.preimage import KernelFactors, RidgeRegression, append_published_step
from fgsweep.cleaning.kpca.sampling import compute_outlier_score, draw_priority_sample, normalise_mean
from fgsweep.core.arrays import FloatArray, IntArray
from fgsweep.core.threads import split_rows, sum_blocks

PREIMAGE_LEVEL_COUNT = 3
SAMPLING_MARGIN = 2
"""Safety factor on the pre-image's error, which is estimated from few rows."""
DROPPED_FRACTION = 0.1
"""The smallest maps are dropped until their sum reaches this fraction of the tolerance."""


class PreimageEstimate:
    """A cleaned cube c = X − mapsᵀ spectra, with errors relative to ‖c‖. The rank grows with `level_index`."""

    def __init__(
        self,
        matrix: PixelMatrix,
        kernel: Kernel,
        parameters: SolverParameters,
        components: Components,
        z: Points,
        level_index: int,
    ) -> None:
        self._matrix, self._kernel, self._components = matrix, kernel, components
        self._rows, probes = 16 * 4**level_index, 512 * 8**level_index
        cutoff = 2 * parameters.tolerance * parameters.alpha / 100**level_index
        self._max_rounding = cutoff / 50
        self.ridge = RidgeRegression(matrix, KernelFactors.from_points(kernel, z, probes, cutoff), parameters.alpha)
        gains, self._last = abs(self.ridge.gains), None
        if parameters.preimage == "published":
            self._last = KernelFactors.from_points(
                kernel, Points.from_coordinates(z.coordinates[-1:]), probes, cutoff / 10
            )
        # The sketch preselects the maps, which saves forming the rest. The published step would amplify any omission.
        limit = 0 if self._last else DROPPED_FRACTION / 2 * parameters.tolerance / 1000**level_index
        min_norm = float(matrix.powers[len(gains) :].sum()) ** 0.5  # the least ‖c‖ that so many maps can leave
        amplitudes = np.maximum(self.ridge.estimate_amplitudes(matrix), min_norm / matrix.count**0.5)
        self._used, unused = _select_largest(gains * amplitudes, limit * min_norm)
        self.low_rank_filter = self.ridge.build_filter(matrix, self._used)
        if self._last:
            self.low_rank_filter = append_published_step(matrix, self.low_rank_filter, self._last, parameters.alpha)
        self.spectra = self.low_rank_filter.compute_spectra(matrix.pixels, matrix.weights if matrix.weighted else None)

        omega, sketch = matrix.sketch
        count, maps, mixed = len(self._used), self.low_rank_filter.maps, (omega @ self.spectra.T).astype(sketch.dtype)
        self._ridge_sketch = sketch - mixed[:, :count] @ maps[:count]
        added = -mixed[:, count:] @ maps[count:] if self._last else np.zeros((1, 1), sketch.dtype)
        self._added = float(np.linalg.norm(added))
        self._norm = float(np.linalg.norm(compute_row_norms(self._ridge_sketch + added))) or 1e-100

        # Another part of the data may lie along a map by chance, even if the whole does not.
        lengths = compute_row_norms(maps)
        by_chance = abs(self.low_rank_filter.mixing.diagonal()) * lengths / matrix.count**0.5
        self._sizes = lengths * np.maximum(compute_row_norms(self.spectra) / self._norm, by_chance)
        self.kept, dropped = _select_largest(self._sizes, DROPPED_FRACTION * parameters.tolerance)
        """Indices of the maps that are not dropped."""
        self._dropped_error = float(np.hypot(dropped, SAMPLING_MARGIN * unused / self._norm))

    @property
    def error(self) -> float:
        """The error from every source."""
        rounding = self.estimate_rounding_error(self._matrix.pixels.dtype)
        return float(np.hypot(self.components_error, self.preimage_error)) + rounding

    def estimate_rounding_error(self, dtype: DTypeLike) -> float:
        """Return the error of subtracting the pre-image in the precision `dtype`."""
        return 2 * float(np.spacing(np.ones((), dtype))) * (self._matrix.norm / self._norm + float(self._sizes.sum()))

    @cached_property
    def preimage_error(self) -> float:
        """The error at fixed Z, from the low-rank form of k(Z, Z) and from the dropped maps."""
        discrepancy = sum(
            estimate_low_rank_error(
                self._matrix, self._kernel, factors, self._ridge_sketch, self._rows, self._max_rounding
            )
            for factors in filter(None, (self.ridge.factors, self._last))
        )
        # The norm of α (k(Z, Z) + αI)⁻¹ passes 1 where the kernel has negative eigenvalues.
        amplification = float(abs(1 - self.ridge.gains).max(initial=1))
        error = SAMPLING_MARGIN * amplification * discrepancy / self.ridge.alpha
        if self._last:
            # The published step multiplies the ridge's rounding error by as much as k(z_n, z_n) / α.
            maps = self._matrix.scale_by_weights(self.low_rank_filter.maps[: len(self._used)])
            rounding = (maps @ maps.T - np.eye(len(maps))) @ self.spectra[: len(maps)]
            spread = self._matrix.scale_by_weights(self._last.features)
            rounding = (spread @ maps.T @ rounding).T @ spread
            error += (
                float(np.linalg.norm(rounding) + 1e-16 * np.vdot(spread, spread) * self._matrix.norm) / self.ridge.alpha
            )
        return error / self._norm + self._dropped_error

    @cached_property
    def sensitivities(self) -> FloatArray:
        """The cube's error for a unit error in each eigenvector, shape (modes,)."""
        matrix, spectra = self._matrix, self.spectra[: len(self._used)]
        leading = compute_row_norms(self._ridge_sketch[:SKETCH_AXES]).max()
        strongest = min(max(float(leading), float(matrix.powers[SKETCH_AXES:].max(initial=0)) ** 0.5), self._norm)
        found = compute_sensitivities(
            matrix, self._kernel, self._components, self.ridge, self._used, spectra, strongest
        )
        found /= self._norm
        if self._last:
            # The published step adds k(z_n, z_n) c / α, which changes if z_n rotates, even towards another mode.
            gain = compute_linear_gain(self._kernel) * float(self._components.eigenvalue_bounds[-1]) / self.ridge.alpha
            neighbour = max(strongest, float(matrix.powers[max(len(found) - 2, 0) :].max(initial=0)) ** 0.5)
            found[-1] += (self._added + min(gain, 1) * neighbour) / self._norm * self._components.last_gap_factor
        return found

    @cached_property
    def components_error(self) -> float:
        """The error propagated from the errors of Z."""
        return float(np.linalg.norm(self.sensitivities * self._components.angles))

    def find_negative_eigenvalue(self) -> float | None:
        """Return an eigenvalue of k(Z, Z) W that is below −α by more than its error, or None."""
        matrix, ridge, components = self._matrix, self.ridge, self._components
        if ridge.definite:
            return None
        trust = 1 - 4 * float(components.angles @ components.eigenvalue_bounds / components.eigenvalue_bounds[0])
        vector = ridge.lift[[ridge.lowest_index]] @ ridge.factors.features
        lowest = ridge.lowest + 3 * estimate_low_rank_error(matrix, self._kernel, ridge.factors, vector, 4 * self._rows)
        if lowest * trust > -ridge.alpha:
            lowest = min(lowest, bound_lowest_eigenvalue(matrix, self._kernel, ridge.factors.points))
        return lowest if trust > 0 and lowest * trust < -ridge.alpha else None


def _select_largest(sizes: FloatArray, limit: float) -> tuple[IntArray, float]:
    """Drop the smallest `sizes` while their norm is below `limit`. Return the other indices, and that norm."""
    order = np.argsort(sizes)
    is_dropped = np.cumsum(sizes[order] ** 2) < limit**2
    return np.sort(order[~is_dropped]), float(np.linalg.norm(sizes[order[is_dropped]]))


MIN_ALIGNMENT = 0.02
"""An error is assumed to have at least this cosine with any one direction."""


def compute_sensitivities(
    matrix: PixelMatrix,
    kernel: Kernel,
    components: Components,
    ridge: RidgeRegression,
    used: IntArray,
    spectra: FloatArray,
    strongest: float,
) -> FloatArray:
    """Return ‖δc‖ for a unit error in each eigenvector, shape (modes,), from the validation rows.

    To first order, δc = −(K + α)⁻¹ δK c, with K = k(Z, Z). `spectra` (k, d) belong to the ridge's `used`
    eigenvectors, and `strongest` is the largest singular value of c.
    """
    pixels, multiplicity = components.validation_rows.pixels, components.validation_rows.multiplicity
    gains, z, weights = (
        ridge.gains[used],
        ridge.factors.points[pixels],
        matrix.weights[pixels],
    )
    maps, gradients = _compute_maps_and_gradients(ridge, used, z.coordinates)
    slopes = gradients @ spectra

    # A pixel's own pre-image moves with its z: on average, or where the eigenvector's error lies.
    # The regression follows a pixel of high leverage wherever it goes.
    squares = np.vecdot(slopes, slopes) * abs(1 - np.maximum(gains, 0) @ maps**2 * weights)
    where = multiplicity * components.discrepancy**2
    local = np.maximum(
        squares @ multiplicity / multiplicity.sum(), np.vecdot(squares, where) / (where.sum(axis=1) + 1e-300)
    )
    # A rotation towards a guard vector moves each pixel by that vector's value, which is large where the weight is low.
    guard_vectors = components.ritz.vectors[components.ritz.modes :, pixels]
    local = np.maximum(local, (squares @ (guard_vectors**2 * multiplicity / weights).T).mean(axis=1))
    total: FloatArray = local * components.eigenvalue_bounds

    # The regression also removes what c holds along the error.
    slope = max(
        compute_linear_gain(kernel),
        float(np.average(abs(z.compute_diagonal(kernel.compute_slope)), weights=multiplicity)),
    )
    total += (strongest / (1 + ridge.alpha / (slope * components.eigenvalue_bounds + 1e-100))) ** 2

    # An eigenvalue w near −α amplifies the part of δK c along its eigenvector q, by α / (w + α) = 1 − gain.
    for index in np.flatnonzero(abs(1 - gains) > 2):
        cleaned = matrix.pixels[pixels] - maps.T @ spectra
        pull = (1 - gains[index]) * maps[index, :, None] * slopes + gains[index] * gradients[..., [index]] * cleaned
        size = np.vecdot(pull, pull) @ (multiplicity * weights**2)
        along = np.einsum("ns,nsd->nd", components.discrepancy * multiplicity * weights, pull)
        aligned = np.vecdot(along, along) / (where.sum(axis=1) + 1e-300)
        total += (aligned + MIN_ALIGNMENT**2 * size) * components.eigenvalue_bounds
    return np.sqrt(total)


def _compute_maps_and_gradients(ridge: RidgeRegression, used: IntArray, z: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the ridge's eigenvectors at z (modes, pixels), shape (k, pixels), and their ∂/∂z, (modes, pixels, k)."""
    step = 1e-5 * float(abs(z).max()) or 1.0
    moves = np.hstack([np.zeros((len(z), 1)), step * np.eye(len(z))])
    moved = Points.from_coordinates((z[:, None] + moves[:, :, None]).reshape(len(z), -1))
    maps = (ridge.lift[used] @ ridge.factors.low_rank.compute_features(moved)).reshape(
        len(used), len(z) + 1, z.shape[1]
    )
    return maps[:, 0], (maps[:, 1:] - maps[:, :1]).transpose(1, 2, 0) / step


def estimate_low_rank_error(
    matrix: PixelMatrix, kernel: Kernel, factors: KernelFactors, cleaned: FloatArray, size: int, max_rounding: float = 0
) -> float:
    """Estimate ‖(k(Z, Z) − its low-rank form) W c‖ from rows sampled by their diagonal error.

    `cleaned` is the sketch Ω cᵀ, shape (k, N). The rows are float32 if that adds under `max_rounding` ‖c‖.
    """
    points, features, signs = factors.points, factors.features, factors.low_rank.signs
    diagonal = points.compute_diagonal(kernel.compute_value)
    left = abs(diagonal - compute_low_rank_diagonal(features, signs))
    sample = draw_priority_sample(1 + normalise_mean(left) + normalise_mean(points.squares**2) / 2, size, stream=1)
    dtype = np.float32 if 1e-7 * float(np.linalg.norm(diagonal)) < max_rounding else np.float64
    points, row_features = points.convert_precision(dtype), features[:, sample.pixels].T * signs
    rows, weighted = points[sample.pixels], cleaned * matrix.weights if matrix.weighted else cleaned

    def process_chunk(columns: slice) -> FloatArray:
        # Subtracting before the sum over pixels keeps that sum's rounding error out of the estimate.
        block = rows.compute_kernel_matrix(points[columns], kernel.compute_value)
        block -= np.asarray(row_features @ features[:, columns], dtype)
        return np.asarray(np.asarray(weighted[:, columns], dtype) @ block.T, np.float64)

    discrepancy = sum_blocks(process_chunk, split_rows(matrix.count, len(sample.pixels)))
    return float(
        np.linalg.norm(discrepancy * np.sqrt(sample.multiplicity * np.maximum(matrix.weights[sample.pixels], 1)))
    )


def bound_lowest_eigenvalue(matrix: PixelMatrix, kernel: Kernel, points: Points) -> float:
    """Return the lowest eigenvalue of a sampled block of k(Z, Z) W: by interlacing, an upper bound on the matrix's."""
    pixels = draw_priority_sample(compute_outlier_score(points.squares) * matrix.weights, 256).pixels
    sampled = points[pixels]
    block = (
        sampled.compute_kernel_matrix(sampled, kernel.compute_value)
        * matrix.sqrt_weights[pixels]
        * matrix.sqrt_weights[pixels, None]
    )
    values = np.linalg.eigvalsh(block)
    return float(values[0] + 1e-13 * values[-1])
