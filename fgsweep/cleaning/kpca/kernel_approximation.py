"""The kernel matrix K expanded in the faint coordinates e, without an N × N array:

    K ≈ f(UUᵀ) + f′(UUᵀ) ∘ EEᵀ + ½ f″(UUᵀ) ∘ qqᵀ + the exact remainder on the diagonal and among bright pixels

q ∝ |e|² makes q q′ the mean of (e·e′)² over the directions of e and e′. A peak's e points along its own
channel, so a level with `pairs` also keeps the largest terms of (e·e′)² = Σ e_a e_b e′_a e′_b.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fgsweep.cleaning.kpca.kernels import Kernel, KernelFunction
from fgsweep.cleaning.kpca.linear_algebra import (
    compute_low_rank_diagonal,
    contract_pixels,
    expand_spectra,
)
from fgsweep.cleaning.kpca.low_rank import LowRankKernel, factorise_kernel
from fgsweep.cleaning.kpca.parameters import RefinementLevel
from fgsweep.cleaning.kpca.pixel_matrix import ComponentSplit, PixelMatrix, PixelSubset
from fgsweep.cleaning.kpca.sampling import find_top_indices, normalise_mean
from fgsweep.core.arrays import FloatArray, IntArray
from fgsweep.core.threads import map_blocks, split_rows

SMOOTH_CUTOFF = 0.3
"""A smooth term is far cheaper than a term of f′, so it is kept down to this fraction of the cutoff."""


class KernelApproximation:
    """The expansion of K. `smooth` holds the terms in f and in qqᵀ, and `slopes` holds f′(UUᵀ).

    Each has shape (rank, N), and represents the matrix Σ_r signs[r] features[r] features[r]ᵀ.
    Together they are F diag(`signs`) Fᵀ. The M columns of F are the smooth features, then each slope feature h_r times
    each faint principal component e_j.
    """

    def __init__(
        self,
        matrix: PixelMatrix,
        kernel: Kernel,
        level: RefinementLevel,
        unit: float,
        dtype: DTypeLike,
        adjust_unit: Callable[[FloatArray], float] | None = None,
    ) -> None:
        """`adjust_unit` replaces `unit` once f is factorised. It receives the descending eigenvalues of f(UUᵀ)."""
        self.matrix, self.kernel, self.split = matrix, kernel, matrix.get_split(level.strong)
        split, probes = self.split, matrix.get_probes(level.strong, level.probes).sample
        sizes = level.strong, level.outlier_count, level.pairs
        self.outliers = outliers = matrix.get_cached(("outliers", sizes), lambda: OutlierCorrection(matrix, *sizes))

        points = split.strong.convert_precision(dtype)
        self.truncated = False
        """Whether a term reached `max_rank`."""

        def factorise_term(function: KernelFunction, cutoff: float, weight: float, rank: int) -> LowRankKernel:
            """Return one term as its leading eigenvectors. `weight` converts its eigenvalues into those of K."""
            cutoff = cutoff / weight if weight > 0 else np.inf
            low_rank = factorise_kernel(function, split.strong, probes, cutoff, level.max_rank)
            self.truncated |= len(low_rank.signs) >= level.max_rank
            return low_rank.diagonalise_features().truncate_rank(cutoff, rank)

        def evaluate_term(term: LowRankKernel, feature_dtype: DTypeLike) -> tuple[FloatArray, FloatArray]:
            return term.compute_features(points).astype(feature_dtype, copy=False), term.signs.astype(feature_dtype)

        value = factorise_term(kernel.compute_value, SMOOTH_CUTOFF * level.cutoff * unit, 1, level.max_rank)
        self.unit = adjust_unit(np.sort(value.signs * value.gram.diagonal())[::-1]) if adjust_unit else unit
        """The size of a negligible eigenvalue. The cutoffs are multiples of it."""
        cutoff = level.cutoff * self.unit
        curvature = factorise_term(
            kernel.compute_curvature, SMOOTH_CUTOFF * cutoff, split.mean_square_dot / 2, level.max_rank
        )
        self.curvature_terms = curvatures, curvature_signs = evaluate_term(curvature, dtype)
        """The features and signs of f″(UUᵀ), strongest first."""
        self.smooth_signs = np.concatenate([value.signs, curvature_signs], dtype=dtype)
        self.smooth: FloatArray = np.empty((len(self.smooth_signs), matrix.count), dtype)
        value.compute_features(points, out=self.smooth[: len(value.signs)])
        np.multiply(curvatures, (outliers.spread / 2**0.5).astype(dtype), out=self.smooth[len(value.signs) :])
        variance = float(split.faint_powers.max(initial=0)) / matrix.count
        slope = factorise_term(kernel.compute_slope, cutoff, variance, level.max_rank // 6)
        self.slopes, self.slope_signs = evaluate_term(slope, matrix.pixels.dtype)
        faint_signs = np.repeat(self.slope_signs, len(split.faint_powers))
        self.signs: FloatArray = np.concatenate([self.smooth_signs, faint_signs], dtype=np.float64)
        self._pair_curvatures, self._pair_signs = self.slopes[:0], self.slope_signs[:0]
        if level.pairs:
            variance = float(np.einsum("np,np->p", outliers.products, outliers.products).max()) / matrix.count
            curvature = factorise_term(kernel.compute_curvature, cutoff, variance / 2, level.max_rank // 6)
            self._pair_curvatures, curvature_signs = evaluate_term(curvature, matrix.pixels.dtype)
            self._pair_signs = curvature_signs / 2

        diagonal = kernel.compute_value(points.squares.copy(), points.squares, points.squares)
        self.smooth_residual = diagonal - compute_low_rank_diagonal(self.smooth, self.smooth_signs)
        """The diagonal of K minus that of the smooth terms."""
        diagonal = self.smooth_residual - compute_low_rank_diagonal(self.slopes, self.slope_signs) * split.faint_squares
        if len(self._pair_curvatures):
            diagonal -= compute_low_rank_diagonal(self._pair_curvatures, self._pair_signs) * outliers.product_squares
        self._blocks = map_blocks(
            lambda group: self.compute_remainder(group) / outliers.count_shared_groups(group), outliers.groups
        )
        diagonal[np.concatenate(outliers.groups)] = 0
        self.diagonal = diagonal.astype(dtype)
        """The diagonal of K minus that of the low-rank terms, zeroed at the bright pixels."""

    def multiply_vectors(self, vectors: FloatArray) -> FloatArray:
        """Return the approximation of `vectors @ K`, for `vectors` of shape (k, N)."""
        return self.expand_coefficients(self.contract_vectors(vectors) * self.signs) + self.multiply_remainder(vectors)

    def contract_vectors(self, vectors: FloatArray) -> FloatArray:
        """Return `vectors @ F` in float64, shape (k, M)."""
        overlaps = [np.asarray(vectors @ self.smooth.T, np.float64)]
        if len(self.slopes):
            overlaps += list(contract_pixels(vectors, self.matrix.pixels, self.slopes) @ self.split.faint_axes)
        return np.hstack(overlaps)

    def expand_coefficients(self, coefficients: FloatArray) -> FloatArray:
        """Return `coefficients @ Fᵀ`, shape (k, N)."""
        return self._expand_features(coefficients, self.smooth, self.slopes, self.matrix.pixels)

    def expand_at_pixels(self, coefficients: FloatArray, subset: PixelSubset) -> FloatArray:
        """Return the columns of `expand_coefficients` that belong to `subset`."""
        pixels = subset.sample.pixels
        return self._expand_features(coefficients, self.smooth[:, pixels], self.slopes[:, pixels], subset.spectra)

    def _expand_features(
        self, coefficients: FloatArray, smooth: FloatArray, slopes: FloatArray, pixels: FloatArray
    ) -> FloatArray:
        result: FloatArray = coefficients[:, : len(smooth)].astype(smooth.dtype) @ smooth
        if len(slopes):
            by_term = coefficients[:, len(smooth) :].reshape(len(coefficients), len(slopes), -1).swapaxes(0, 1)
            result += expand_spectra(by_term @ self.split.faint_axes.T, pixels, slopes)
        return result

    def multiply_remainder(self, vectors: FloatArray) -> FloatArray:
        """Return the product with the terms that are not in F."""
        result: FloatArray = self.diagonal * vectors
        if len(self._pair_curvatures):
            spectra = (
                contract_pixels(vectors, self.outliers.products, self._pair_curvatures)
                * self._pair_signs[:, None, None]
            )
            result += expand_spectra(spectra, self.outliers.products, self._pair_curvatures)
        for group, block in zip(self.outliers.groups, self._blocks, strict=True):
            result[:, group] += vectors[:, group].astype(block.dtype) @ block
        return result

    def compute_remainder(self, pixels: IntArray) -> FloatArray:
        """Return the exact kernel minus the low-rank terms, on the block of `pixels`."""
        points, smooth, slopes = self.split.strong[pixels], self.smooth[:, pixels], self.slopes[:, pixels]
        spectra, strong = self.matrix.pixels[pixels], points.coordinates.astype(smooth.dtype)
        curvatures, products = self._pair_curvatures[:, pixels], self.outliers.products[pixels]
        block: FloatArray = spectra @ spectra.T

        def fill_block(rows: slice) -> None:
            modelled = block[rows] - np.dot(strong[:, rows].T, strong)
            modelled *= np.dot(slopes[:, rows].T * self.slope_signs, slopes)
            modelled += np.dot(smooth[:, rows].T * self.smooth_signs, smooth)
            if len(curvatures):
                modelled += np.dot(curvatures[:, rows].T * self._pair_signs, curvatures) * (products[rows] @ products.T)
            exact = self.kernel.compute_value(
                block[rows].astype(smooth.dtype), points.squares[rows, None], points.squares
            )
            block[rows] = exact - modelled

        map_blocks(fill_block, split_rows(*block.shape))
        return block


PEAK_SIGMAS = 5
"""The threshold of a peak, in units of the RMS voxel of e."""
MAX_PEAKS = 1024
"""Maximum number of peaks per channel."""
PEAK_PIXELS = 4096
"""Number of brightest pixels used to select the pairs of channels."""


class OutlierCorrection:
    """The `groups` of pixels among which K is exact, and the features of its second order.

    (e·e′)² ≈ products · products′ + spread × spread′. Without `pairs`, the `size` brightest pixels are the only group,
    and there are no products. With them, each channel's peaks are a group too.
    """

    def __init__(self, matrix: PixelMatrix, strong: int, size: int, pairs: int) -> None:
        split = matrix.get_split(strong)
        score = (
            normalise_mean(split.faint_squares**4) + normalise_mean(split.faint_squares * matrix.squares)
        ) * matrix.sqrt_weights
        self.groups, self.spread = [find_top_indices(score, size)], split.spread
        self.products = np.empty((matrix.count, 0), matrix.pixels.dtype)
        """e_a e_b for the pairs of channels where that is largest, times √2 if a ≠ b: shape (N, pairs)."""
        if pairs:
            self._add_peaks(matrix, split, pairs, find_top_indices(score, PEAK_PIXELS))
        self.product_squares = np.vecdot(self.products, self.products)
        self._members = np.zeros((matrix.count, len(self.groups)), bool)
        for index, group in enumerate(self.groups):
            self._members[group, index] = True

    def count_shared_groups(self, pixels: IntArray) -> FloatArray:
        """Return, for each pair of `pixels`, the number of groups that contain both."""
        members = self._members[pixels].astype(np.float32)
        return np.asarray(np.dot(members, members.T))

    def _add_peaks(self, matrix: PixelMatrix, split: ComponentSplit, pairs: int, brightest: IntArray) -> None:
        dtype, channels = matrix.pixels.dtype, matrix.pixels.shape[1]
        squares, (first, second) = (
            np.square(split.compute_faint_part(brightest), dtype=np.float64),
            np.triu_indices(channels),
        )
        chosen = find_top_indices((squares.T @ squares)[first, second], pairs)
        first, second = first[chosen], second[chosen]
        is_diagonal = first == second
        scales = np.where(is_diagonal, 1, 2**0.5).astype(dtype)
        self.products = np.empty((matrix.count, len(chosen)), dtype)
        floor = PEAK_SIGMAS * float(np.median(split.faint_squares) / channels) ** 0.5

        def fill_block(rows: slice) -> tuple[IntArray, FloatArray]:
            e = split.compute_faint_part(rows)
            self.products[rows] = e[:, first] * e[:, second] * scales
            heights = np.abs(e, out=e).ravel()
            peaks = np.flatnonzero(heights > floor)
            return peaks + rows.start * channels, heights[peaks]

        voxels, heights = map(
            np.concatenate, zip(*map_blocks(fill_block, split_rows(*matrix.pixels.shape)), strict=True)
        )
        for channel in np.unique(peak_channels := voxels % channels):
            inside = peak_channels == channel
            self.groups.append(voxels[inside][find_top_indices(heights[inside], MAX_PEAKS)] // channels)
        rest = split.faint_squares - self.products @ is_diagonal.astype(dtype)
        self.spread = rest / max(channels - int(is_diagonal.sum()), 1) ** 0.5
