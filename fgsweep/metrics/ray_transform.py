"""The Fourier transform of point masses at χ n̂, for every pair of a distance χ and a direction n̂.

A general non-uniform FFT spreads each point over a 3D kernel. These points lie on rays from one origin, so the work
separates into matrix products:

1. Each ray's masses are resampled to the points where it crosses a set of planes z = const.
2. All planes see the rays at the same slopes (x/z, y/z), so one sparse matrix spreads them onto a grid of slopes.
3. Each plane's grid is transformed along x and y, by matrices that also deconvolve the spreading kernel.
4. The planes are summed into the modes along z.

Here z is the axis closest to the ray, so a wide cone is transformed in up to six parts. Along each axis the basis is
√2 cos(kx) for harmonics 0 to n (1 for harmonic 0), followed by √2 sin(kx) for harmonics 0 to n.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.special

from fgsweep.core.arrays import BoolArray, ComplexArray, FloatArray
from fgsweep.core.threads import map_blocks, split_rows
from fgsweep.metrics.bins import ComovingBox

_OVERSAMPLING, _KERNEL_WIDTH, _KERNEL_BETA = 1.25, 5, 9.6
"""The grid of slopes and its Kaiser–Bessel kernel, whose width is in cells."""
_PLANE_TOLERANCE = 5e-4
_EXTRA_WAVENUMBER_COUNT = 16
_EXTRA_PERIOD_SAMPLE_COUNT, _EXTRA_HARMONIC_COUNT, _RIDGE = 8, 3, 1e-7
"""The Fourier series in ln z: how far its period and its band exceed the minimum, and the regularisation of its fit."""
_SEGMENT_SAMPLE_COUNT = 64
"""A segment's depth in Nyquist samples. Resampling costs its square, and each segment adds about ten planes."""
_MIN_DISTANCE_MPC = 1e-4
_BLOCK_PLANE_COUNT = 24
_FOLDING_MATRIX = scipy.linalg.hadamard(4).astype(np.float32)
"""Converts a grid's four mirrored quadrants into its parts that are even or odd along each axis."""


class RayTransform:
    """Transforms masses on unit vectors `directions`, shape (rays, 3), at descending `distances_mpc`.

    A mode k of `box` has an rms error of 1e-3 if |k · n̂| ≤ `max_radial_k` (Mpc⁻¹, shape (rays,)) for every ray.
    """

    def __init__(
        self, directions: FloatArray, distances_mpc: FloatArray, box: ComovingBox, max_radial_k: FloatArray
    ) -> None:
        wavenumbers = [k * np.arange(count // 2 + 1) for k, count in zip(box.fundamental_k, box.shape, strict=True)]
        distances_mpc = np.maximum(distances_mpc, _MIN_DISTANCE_MPC)
        nearest_faces = np.hstack([directions, -directions]).argmax(axis=1)
        self._faces = [
            _Face(int(face), nearest_faces == face, directions, distances_mpc, wavenumbers, max_radial_k)
            for face in np.unique(nearest_faces)
        ]

    def compute_modes(self, masses: FloatArray) -> FloatArray:
        """Return the modes of float32 `masses`, shape (rays, distances), with axes (z, x, y)."""
        first, *others = (face.compute_modes(masses) for face in self._faces)
        return sum(others, first)


class _Face:
    """The `rays` that cross one face of a cube around the origin. Faces 0 to 5 are +x, +y, +z, −x, −y and −z."""

    def __init__(
        self,
        face: int,
        rays: BoolArray,
        directions: FloatArray,
        distances_mpc: FloatArray,
        wavenumbers: list[FloatArray],
        max_radial_k: FloatArray,
    ) -> None:
        normal, *tangents = self._axes = [(face + offset) % 3 for offset in range(3)]
        self._rays = slice(None) if rays.all() else rays
        cosines = np.abs(directions[rays, normal])
        slopes = directions[rays][:, tangents].T / cosines
        max_k = float((max_radial_k[rays] / cosines).max())
        self._plane_wavenumbers = [wavenumbers[axis] for axis in tangents]

        def build_segment(shells: slice) -> _Segment:
            return _Segment(shells, distances_mpc[shells], cosines, slopes, self._plane_wavenumbers, max_k)

        self._segments = map_blocks(build_segment, _split_shells(distances_mpc, float(cosines.min()), max_k))
        planes_mpc = np.concatenate([segment.planes_mpc for segment in self._segments])
        phases = np.outer(wavenumbers[normal], planes_mpc if face < 3 else -planes_mpc)
        self._normal_matrix = _evaluate_basis(phases).reshape(-1, len(planes_mpc)).astype(np.float32)

    def compute_modes(self, masses: FloatArray) -> FloatArray:
        masses, (nx, ny) = masses[self._rays], map(len, self._plane_wavenumbers)
        planes = np.empty((self._normal_matrix.shape[1], 2 * nx, 2 * ny), np.float32)
        outputs = np.split(planes, np.cumsum([len(segment.planes_mpc) for segment in self._segments[:-1]], dtype=int))
        map_blocks(lambda index: self._segments[index].transform_planes(masses, outputs[index]), range(len(outputs)))
        modes = np.empty((len(self._normal_matrix), 2 * nx, 2 * ny), np.float32)
        inputs, results = planes.reshape(len(planes), -1), modes.reshape(len(modes), -1)

        def multiply_block(columns: slice) -> None:
            np.matmul(self._normal_matrix, inputs[:, columns], out=results[:, columns])

        map_blocks(multiply_block, split_rows(inputs.shape[1], 32))
        return modes.transpose([self._axes.index(axis) for axis in (2, 0, 1)])


def _split_shells(distances_mpc: FloatArray, min_cosine: float, max_k: float) -> Iterator[slice]:
    """Split descending distances into segments, each of which spans at most a factor of 2."""
    start = 0
    while start < len(distances_mpc):
        far_mpc = float(distances_mpc[start])
        # Adjacent segments overlap in z by a factor of `min_cosine`, so a segment is several times deeper than that.
        near_mpc = min(far_mpc * min_cosine**4, far_mpc - _SEGMENT_SAMPLE_COUNT * np.pi / max_k)
        stop = int(np.count_nonzero(distances_mpc >= max(near_mpc, far_mpc / 2)))
        yield slice(start, stop)
        start = stop


class _Segment:
    """Steps 1 to 3 for the `shells` at `distances_mpc`, on rays at z = χ × `cosines` with `slopes`, shape (2, rays)."""

    def __init__(
        self,
        shells: slice,
        distances_mpc: FloatArray,
        cosines: FloatArray,
        slopes: FloatArray,
        wavenumbers: list[FloatArray],
        max_k: float,
    ) -> None:
        self._shells = shells
        near_mpc, far_mpc = float(distances_mpc.min() * cosines.min()), float(distances_mpc.max() * cosines.max())
        self.planes_mpc, frequencies, self._plane_matrix = _fit_plane_weights(near_mpc, far_mpc, max_k)
        # ln z = ln χ + ln(cosine), so in a Fourier series in ln z the rays differ only by a phase.
        self._series_matrix = _compute_phasors(np.log(distances_mpc / far_mpc), frequencies).view(np.float32)
        self._ray_phasors = _compute_phasors(np.log(cosines), frequencies)

        # The error is largest at the band's edge. A margin of one harmonic keeps small boxes away from it.
        spacings = [np.pi / (_OVERSAMPLING * (k[-1] + k[1]) * far_mpc) for k in wavenumbers]
        self._spreading_matrix, counts = _build_spreading_matrix(slopes / np.array(spacings)[:, None])
        self._x_matrices, y_matrices = (
            _build_plane_matrices(np.outer(self.planes_mpc * spacing, k), count)
            for k, spacing, count in zip(wavenumbers, spacings, counts, strict=True)
        )
        self._y_matrices = y_matrices.swapaxes(2, 3)

    def transform_planes(self, masses: FloatArray, output: FloatArray) -> None:
        """Write the transverse modes of each plane to `output`, shape (planes, x modes, y modes)."""
        series = masses[:, self._shells] @ self._series_matrix
        series.view(np.complex64)[...] *= self._ray_phasors
        (nx, x_count), (y_count, ny) = self._x_matrices.shape[2:], self._y_matrices.shape[2:]
        quadrants = output.reshape(-1, 2, nx, 2, ny).swapaxes(2, 3)
        for first in range(0, len(output), _BLOCK_PLANE_COUNT):
            block = slice(first, first + _BLOCK_PLANE_COUNT)
            grids = self._spreading_matrix @ (series @ self._plane_matrix[:, block])
            # A cosine needs only the even part of a grid and a sine the odd part, which halves the products.
            folded = _FOLDING_MATRIX @ np.ascontiguousarray(grids.T).reshape(-1, 4, x_count * y_count)
            partial = self._x_matrices[block, :, None] @ folded.reshape(-1, 2, 2, x_count, y_count)
            np.matmul(partial, self._y_matrices[block, None], out=quadrants[block])


def select_nodes(distances_mpc: FloatArray, max_k: float, tolerance: float) -> tuple[FloatArray, FloatArray]:
    """Return a subset of `distances_mpc`, and the (distances, subset) matrix that interpolates exp(ikχ) from it.

    This is an interpolative decomposition, which holds to about `tolerance` for |k| ≤ `max_k`.
    """
    nyquist_count = math.ceil(np.ptp(distances_mpc) * max_k / np.pi)
    # Chebyshev nodes are dense near `max_k`, where the interpolation error is largest.
    wavenumbers = max_k * np.cos(np.linspace(0, np.pi / 2, nyquist_count + _EXTRA_WAVENUMBER_COUNT))
    phases = np.outer(wavenumbers, distances_mpc - distances_mpc.mean())
    triangle, order = scipy.linalg.qr(np.vstack([np.cos(phases), np.sin(phases)]), mode="r", pivoting=True)
    pivots = np.abs(triangle.diagonal())
    rank = np.count_nonzero(pivots > tolerance * pivots[0])
    matrix = np.empty((len(distances_mpc), rank), np.float32)
    matrix[order] = scipy.linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank]).T
    ascending = np.argsort(order[:rank])
    return distances_mpc[order[ascending]], matrix[:, ascending]


def _fit_plane_weights(near_mpc: float, far_mpc: float, max_k: float) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Select planes between two distances, and fit the weight that a mass at z gives to each by a series in ln z.

    Return the planes' distances, the series' angular frequencies, and its (2 × frequencies, planes) coefficients.
    """
    max_frequency, log_depth = max(max_k * far_mpc, 1), math.log(far_mpc / near_mpc)
    step = 2 * np.pi / (log_depth + _EXTRA_PERIOD_SAMPLE_COUNT * np.pi / max_frequency)
    frequencies = step * np.arange(math.ceil(max_frequency / step) + _EXTRA_HARMONIC_COUNT)
    # Chebyshev nodes are dense near the ends, where a fit is least constrained.
    logarithms = log_depth * (np.cos(np.linspace(0, np.pi, 6 * len(frequencies))) - 1) / 2
    planes_mpc, weights = select_nodes(far_mpc * np.exp(logarithms), max_k, _PLANE_TOLERANCE)
    design = np.exp(1j * np.outer(logarithms, frequencies)).view(np.float64)
    gram = design.T @ design + _RIDGE * len(design) * np.eye(design.shape[1])
    return planes_mpc, frequencies, np.linalg.solve(gram, design.T @ weights).astype(np.float32)


def _compute_phasors(values: FloatArray, frequencies: FloatArray) -> ComplexArray:
    """Return exp(i × value × frequency), shape (values, frequencies), complex64."""
    phases = np.outer(values.astype(np.float32), frequencies.astype(np.float32))
    phasors = np.empty(phases.shape, np.complex64)
    phasors.real, phasors.imag = np.cos(phases), np.sin(phases)
    return phasors


def _build_spreading_matrix(positions: FloatArray) -> tuple[scipy.sparse.csc_array, list[int]]:
    """Return the matrix that spreads points at `positions` (in cells, shape (2, points)) onto a grid, and its size.

    Cells are centred on ±(i + ½). The rows have axes (sign of x, sign of y, i of x, i of y), and the size is that of
    one quadrant.
    """
    cells = np.ceil(positions - (_KERNEL_WIDTH + 1) / 2).astype(np.int32)[..., None]
    cells = cells + np.arange(_KERNEL_WIDTH, dtype=np.int32)
    offsets = (cells + 0.5 - positions[..., None]) * (2 / _KERNEL_WIDTH)
    x_weights, y_weights = scipy.special.i0(_KERNEL_BETA * np.sqrt(np.maximum(1 - offsets**2, 0))).astype(np.float32)
    is_negative, (x_indices, y_indices) = (cells < 0).astype(np.int32), np.maximum(cells, -1 - cells)
    x_count, y_count = int(x_indices.max()) + 1, int(y_indices.max()) + 1
    x_rows = (2 * x_count * is_negative[0] + x_indices) * y_count
    y_rows = x_count * y_count * is_negative[1] + y_indices
    rows, weights = x_rows[:, :, None] + y_rows[:, None], x_weights[:, :, None] * y_weights[:, None]
    starts = np.arange(0, rows.size + 1, _KERNEL_WIDTH**2, dtype=np.int32)
    matrix = scipy.sparse.csc_array((weights.ravel(), rows.ravel(), starts), (4 * x_count * y_count, len(rows)))
    return matrix, [x_count, y_count]


def _build_plane_matrices(frequencies: FloatArray, cell_count: int) -> FloatArray:
    """Return the transforms of a grid's even and odd parts along one axis, shape (planes, 2, harmonics, cells).

    `frequencies` are in radians per cell, shape (planes, harmonics).
    """
    roots = np.sqrt(_KERNEL_BETA**2 - (frequencies * _KERNEL_WIDTH / 2) ** 2)
    deconvolution = (roots / (_KERNEL_WIDTH * np.sinh(roots))).astype(np.float32)
    phases = frequencies.astype(np.float32)[..., None] * np.arange(0.5, cell_count, dtype=np.float32)
    matrices = _evaluate_basis(phases)
    matrices *= deconvolution[:, None, :, None]
    return matrices


def _evaluate_basis(phases: FloatArray) -> FloatArray:
    """Return the basis functions at `phases` of shape (..., harmonics, points), shape (..., 2, harmonics, points)."""
    basis = np.empty((*phases.shape[:-2], 2, *phases.shape[-2:]), phases.dtype)
    np.cos(phases, out=basis[..., 0, :, :])
    np.sin(phases, out=basis[..., 1, :, :])
    basis[..., 1:, :] *= math.sqrt(2)
    return basis
