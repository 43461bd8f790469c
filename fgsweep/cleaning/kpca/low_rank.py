"""Low-rank approximation of a smooth kernel's matrix, from its columns at a few landmark pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from fgsweep.cleaning.kpca.kernels import KernelFunction
from fgsweep.cleaning.kpca.linear_algebra import compute_low_rank_eigenpairs
from fgsweep.cleaning.kpca.sampling import WeightedSample
from fgsweep.core.arrays import FloatArray, IntArray
from fgsweep.core.threads import map_blocks, split_rows

ROUNDING = 1e-14
"""A residual diagonal entry below this fraction of the subtracted amount is rounding error."""


@dataclass(frozen=True, eq=False)
class Points:
    """Pixels in a few dimensions: `coordinates` (k, N), and the |x|² (N,) that the RBF kernel needs."""

    coordinates: FloatArray
    squares: FloatArray

    @classmethod
    def from_coordinates(cls, coordinates: FloatArray) -> Points:
        return cls(coordinates, np.einsum("kn,kn->n", coordinates, coordinates))

    def __getitem__(self, pixels: slice | IntArray | list[int]) -> Points:
        return Points(self.coordinates[:, pixels], self.squares[pixels])

    def convert_precision(self, dtype: DTypeLike) -> Points:
        return Points(self.coordinates.astype(dtype, copy=False), self.squares.astype(dtype, copy=False))

    def compute_kernel_matrix(self, others: Points, function: KernelFunction) -> FloatArray:
        """Return `function` of each pair of points, with one row per point of `self`."""
        return function(np.dot(self.coordinates.T, others.coordinates), self.squares[:, None], others.squares)

    def compute_diagonal(self, function: KernelFunction) -> FloatArray:
        return function(np.einsum("kn,kn->n", self.coordinates, self.coordinates), self.squares, self.squares)


@dataclass(frozen=True, eq=False)
class LowRankKernel:
    """k(x, y) ≈ Σ_r signs[r] φ_r(x) φ_r(y), with the features φ(x) = transform @ k(landmarks, x)."""

    function: KernelFunction
    landmarks: Points
    transform: FloatArray
    signs: FloatArray
    gram: FloatArray
    """Σ φ φᵀ over the pixels, estimated from the probes: shape (rank, rank)."""

    def compute_features(self, points: Points, out: FloatArray | None = None) -> FloatArray:
        """Return φ at `points`, in their precision: shape (rank, N)."""
        dtype = points.squares.dtype
        result = np.empty((len(self.signs), len(points.squares)), dtype) if out is None else out
        transform, landmarks = self.transform.astype(dtype), self.landmarks.convert_precision(dtype)

        def fill_block(pixels: slice) -> None:
            columns = landmarks.compute_kernel_matrix(points[pixels], self.function)
            np.matmul(transform, columns, out=result[:, pixels])

        if len(result):
            map_blocks(fill_block, split_rows(len(points.squares), len(landmarks.squares)))
        return result

    def diagonalise_features(self) -> LowRankKernel:
        """Rotate the features to approximate eigenvectors, with the largest eigenvalues in magnitude first."""
        values, rotation = compute_low_rank_eigenpairs(self.gram, self.signs)
        order = np.argsort(-abs(values))
        values, rotation = values[order], rotation[:, order]
        transform = (rotation * np.sqrt(abs(values))).T @ self.transform
        return LowRankKernel(self.function, self.landmarks, transform, np.sign(values), np.diag(abs(values)))

    def truncate_rank(self, cutoff: float, max_rank: int) -> LowRankKernel:
        """Drop the diagonalised features whose eigenvalue is below `cutoff` in magnitude."""
        rank = min(int(np.count_nonzero(self.gram.diagonal() > cutoff)), max_rank)
        return LowRankKernel(
            self.function, self.landmarks, self.transform[:rank], self.signs[:rank], self.gram[:rank, :rank]
        )


def factorise_kernel(
    function: KernelFunction, points: Points, probes: WeightedSample, cutoff: float, max_rank: int
) -> LowRankKernel:
    """Run pivoted Cholesky among the probes until the trace of the residual is below `cutoff`.

    The sigmoid's matrix is indefinite, so a small pivot is replaced by a 2 × 2 block (Bunch–Kaufman).
    """
    probe_points, sqrt_multiplicity = points[probes.pixels], np.sqrt(probes.multiplicity)
    coordinates, squares, count = probe_points.coordinates, probe_points.squares, len(sqrt_multiplicity)
    residual_diagonal = probe_points.compute_diagonal(function) * probes.multiplicity
    explained_diagonal, is_free = np.zeros(count), np.ones(count)
    features, signs = np.empty((max_rank + 1, count)), np.empty(max_rank + 1)
    chosen = list[int]()

    def compute_residual_column(pivot: int) -> FloatArray:
        rank = len(chosen)
        column = function(coordinates[:, pivot] @ coordinates, squares[pivot], squares)
        column *= sqrt_multiplicity * sqrt_multiplicity[pivot]
        column -= (features[:rank, pivot] * signs[:rank]) @ features[:rank]
        column *= is_free
        return column

    def append_feature(pivot: int, value: float, column: FloatArray) -> None:
        diagonal = np.square(np.multiply(column, abs(value) ** -0.5, out=features[len(chosen)]))
        signs[len(chosen)] = 1 if value > 0 else -1
        (np.subtract if value > 0 else np.add)(residual_diagonal, diagonal, out=residual_diagonal)
        np.add(explained_diagonal, diagonal, out=explained_diagonal)
        explained_diagonal[pivot], is_free[pivot] = np.inf, 0
        chosen.append(pivot)

    while len(chosen) < min(max_rank, count):
        size = abs(residual_diagonal) - ROUNDING * explained_diagonal
        first = int(size.argmax())
        column = compute_residual_column(first)
        second = int(abs(column).argmax())
        value, peak = column.item(first), abs(column.item(second))
        # The column is tested too, since the diagonal of an indefinite matrix can vanish before the rest.
        if not peak or (
            size.item(first) <= cutoff
            and np.maximum(size, 0).sum() <= cutoff
            and peak <= cutoff + ROUNDING * (explained_diagonal[first] * explained_diagonal[second]) ** 0.5
        ):
            break
        if peak <= 2 * abs(value):
            append_feature(first, value, column)
            continue
        pivots, columns = [first, second], np.stack([column, compute_residual_column(second)])
        if abs(columns[1, second]) >= peak:
            append_feature(second, columns.item(1, second), columns[1])
            continue
        values, rotation = np.linalg.eigh(columns[:, pivots])
        for pivot, value, column in zip(pivots, values.tolist(), rotation.T @ columns, strict=True):
            append_feature(pivot, value, column)

    features, signs = features[: len(chosen)], signs[: len(chosen)].copy()
    transform = signs[:, None] * np.linalg.inv(features[:, chosen]).T * sqrt_multiplicity[chosen]
    return LowRankKernel(function, probe_points[chosen], transform, signs, features @ features.T)
