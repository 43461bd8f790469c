"""The leading eigenpairs of W^½ K_c W^½, by preconditioned block Davidson iteration."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from fgsweep.cleaning.kpca.kernels import Kernel
from fgsweep.cleaning.kpca.linear_algebra import compute_orthonormal_transform, compute_row_norms
from fgsweep.cleaning.kpca.pixel_matrix import PixelMatrix, PixelSubset
from fgsweep.core.arrays import FloatArray, IntArray

RESTART_BLOCKS = 8
"""A basis of this many blocks is restarted from its leading Ritz vectors."""


class Operator(Protocol):
    """The matrix F S Fᵀ + a remainder + `shift` I, where F has M features and S is diagonal.

    The remainder is confined to P pixels. An image or a residual w + F c is the row [w | c], of length P + M, where w
    has the values at those pixels. A step v = w + F c is the row [v | w | c].
    """

    signs: FloatArray
    """The diagonal of S, shape (M,)."""
    pixels: IntArray | slice
    """The P pixels."""
    pixel_count: int
    """N, the length of v."""
    shift: float

    def build_steps(self, vectors: FloatArray, coefficients: FloatArray | None = None) -> FloatArray:
        """Return the steps for `vectors` (k, N). They equal F @ `coefficients`, or else are zero outside `pixels`."""

    def multiply_vectors(self, vectors: FloatArray) -> FloatArray:
        """Return the images of `vectors` (k, N) without the shift, so that c = S Fᵀv."""

    def correct_residuals(self, residuals: FloatArray, values: FloatArray) -> FloatArray:
        """Return steps that approximate λ (λ − K)⁻¹ r, for each residual r and its eigenvalue λ."""

    def evaluate_at_pixels(self, rows: FloatArray, subset: PixelSubset) -> FloatArray:
        """Return the residuals `rows` at the pixels of `subset`."""

    def estimate_norms(self, rows: FloatArray) -> FloatArray:
        """Return the norms of the residuals `rows`, after `PixelMatrix.emphasise_low_weights`."""


@dataclass(frozen=True, eq=False)
class RitzPairs:
    """Approximate eigenpairs: the requested `modes`, then guard pairs that measure the gap below them.

    `values` (k,) descend, `vectors` has shape (k, N), and `residual_norms` has shape (k,).
    """

    modes: int
    values: FloatArray
    vectors: FloatArray
    residual_norms: FloatArray
    evaluate_residuals: Callable[[PixelSubset], FloatArray]
    """Returns (K − λ) v of the modes at some pixels, shape (modes, pixels)."""

    @cached_property
    def gaps(self) -> FloatArray:
        """Eigenvalue differences between each mode and each guard pair, shape (modes, guards)."""
        return np.maximum(self.values[: self.modes, None] - self.values[self.modes :], 1e-100)

    @cached_property
    def angles(self) -> FloatArray:
        """Angle between each unconverged mode and the span of the true modes.

        Beyond the last guard pair it is at most residual / gap. A guard pair contributes through its own residual.
        """
        mixing: FloatArray = (self.residual_norms[self.modes :] / self.gaps).sum(axis=1)
        return np.minimum(self.residual_norms[: self.modes] / self.gaps[:, -1] * (1 + mixing), 1)


def solve_davidson(
    operator: Operator,
    start: FloatArray,
    *,
    modes: int,
    guard_count: int,
    max_steps: int,
    max_stalled_steps: int,
    costs: Callable[[RitzPairs], FloatArray],
) -> RitzPairs:
    """Extend the steps `start` by preconditioned residuals until the modes converge or the iteration stalls.

    `costs` returns, for each mode, the fraction of the allowed error that a unit angle would cause.
    """
    count, steps, size = modes + guard_count, start, operator.pixel_count
    direct_size = start.shape[1] - size - len(operator.signs)
    basis_rows, image_rows = _RowBuffer(start[:0]), _RowBuffer(start[:0, size:])
    basis, projected, progress = basis_rows.rows, np.empty((0, 0)), list[float]()
    for _ in range(max_steps):
        steps = _orthonormalise_steps(steps, basis, size)
        if not len(steps) and len(basis):
            break
        image = operator.multiply_vectors(steps[:, :size])
        basis, images = basis_rows.append_rows(steps), image_rows.append_rows(image)
        projected, known = np.zeros((len(basis), len(basis))), projected
        projected[: len(known), : len(known)] = known
        projected[-len(steps) :] = (image[:, direct_size:] * operator.signs) @ images[:, direct_size:].T
        projected[-len(steps) :] += steps[:, :size][:, operator.pixels] @ images[:, :direct_size].T
        values, rotation = np.linalg.eigh(projected, UPLO="L")
        values, rotation = values[::-1], rotation[:, ::-1].T.astype(basis.dtype, order="C")
        vectors, split_vectors = np.hsplit(rotation[:count] @ basis, [size])
        split_vectors *= values[:count, None].astype(basis.dtype)
        residuals = rotation[:count] @ images
        residuals -= split_vectors
        residual_norms = operator.estimate_norms(residuals) + _estimate_rounding_error(values, basis)
        evaluate_residuals = partial(operator.evaluate_at_pixels, residuals[:modes])
        ritz = RitzPairs(modes, values[:count] + operator.shift, vectors, residual_norms, evaluate_residuals)

        errors = ritz.angles * costs(ritz)
        if errors @ errors <= 1:
            break
        unconverged = errors > modes**-0.5
        unconverged_guards = ritz.residual_norms[modes:] > 0.5 * ritz.gaps[unconverged].min(axis=0, initial=np.inf)
        active = np.concatenate([unconverged, unconverged_guards]) & (
            ritz.residual_norms > 4 * _estimate_rounding_error(values, basis)
        )
        progress.append(float(ritz.residual_norms[active].sum()))
        if not active.any() or (
            len(progress) > max_stalled_steps
            and min(progress[-max_stalled_steps:]) > progress[-max_stalled_steps - 1] / 2
        ):
            break
        steps = operator.correct_residuals(residuals[active], values[:count][active])
        if len(basis) > RESTART_BLOCKS * count:
            best = rotation[: 3 * count]
            basis_rows, image_rows = _RowBuffer(best @ basis), _RowBuffer(best @ images)
            basis, projected = basis_rows.rows, np.diag(values[: len(best)])
    return ritz


class _RowBuffer:
    """A matrix with spare capacity, so that appending seldom copies it."""

    def __init__(self, rows: FloatArray) -> None:
        self.rows = self._buffer = rows

    def append_rows(self, rows: FloatArray) -> FloatArray:
        used, total = len(self.rows), len(self.rows) + len(rows)
        if total > len(self._buffer):
            self._buffer = np.empty((total + 2 * len(rows), rows.shape[1]), self.rows.dtype)
            self._buffer[:used] = self.rows
        self._buffer[used:total] = rows
        self.rows = self._buffer[:total]
        return self.rows


def solve_dense(matrix: PixelMatrix, kernel: Kernel, modes: int) -> RitzPairs:
    """Diagonalise the full kernel matrix, which is faster for a few hundred pixels."""
    kernel_matrix = kernel.compute_value(matrix.pixels @ matrix.pixels.T, matrix.squares[:, None], matrix.squares)
    kernel_matrix *= matrix.sqrt_weights * matrix.sqrt_weights[:, None]
    values, vectors = np.linalg.eigh(matrix.centre_rows(matrix.centre_rows(kernel_matrix).T))
    leading = np.ascontiguousarray(vectors[:, : -modes - 2 : -1].T)
    residual_norms = np.full(len(leading), _estimate_rounding_error(values, leading))
    return RitzPairs(
        modes, values[: -modes - 2 : -1], leading, residual_norms, lambda subset: np.zeros((modes, len(subset.spectra)))
    )


def _estimate_rounding_error(values: FloatArray, vectors: FloatArray) -> float:
    return float(np.finfo(vectors.dtype).eps * abs(values).max())


def _orthonormalise_steps(steps: FloatArray, basis: FloatArray, size: int) -> FloatArray:
    """Orthonormalise the first `size` columns of `steps` against `basis` and each other."""
    eps = float(np.finfo(steps.dtype).eps)
    for _ in range(4):  # repeated after cancellation
        before = compute_row_norms(steps[:, :size])
        if len(basis):
            steps -= (steps[:, :size] @ basis[:, :size].T) @ basis
        gram = steps[:, :size] @ steps[:, :size].T
        lift = compute_orthonormal_transform(gram.astype(np.float64), 100 * eps)
        steps = lift.T.astype(steps.dtype) @ steps
        if abs(lift * before[:, None]).max(initial=0) < 3:
            break
    return steps
