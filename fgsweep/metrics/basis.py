"""The Fourier modes of a box as a real matrix, ordered so that binning is a sum over contiguous runs.

No bin distinguishes k from −k on any axis, so sines and cosines can replace complex exponentials. Rows are the
line-of-sight modes by increasing k∥, and columns the transverse modes by increasing k⊥. The k⊥ = 0 column is omitted,
because subtracting each channel's mean zeroes it. The matrix is stored as cache-sized tiles of columns, shape
(tiles, rows, width).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.fft

from fgsweep.core.arrays import BoolArray, FloatArray, IntArray
from fgsweep.core.threads import map_blocks
from fgsweep.metrics.bins import Binning, ComovingBox, ModeCells, find_bin_indices

_TILE_ELEMENT_COUNT = 100_000
"""Two float32 blocks of this size fit in the L2 cache."""


class Tile(NamedTuple):
    """A block of columns. In the flattened block, the run from `starts[i]` to the next start belongs to `cells[i]`."""

    tile_index: int
    rows: int
    columns: int
    starts: IntArray
    cells: IntArray


class FourierBasis:
    """The modes of `box` whose k⊥ and k∥ are both below `binning.k_max`."""

    def __init__(self, box: ComovingBox, binning: Binning) -> None:
        self._pixel_count, self._channel_count = box.shape[0] * box.shape[1], box.shape[2]
        self._box_shape = box.shape
        self._product_indices = dict[tuple[int, ...], IntArray]()
        k_perp, float_indices, is_self_conjugate = _list_transverse_modes(box)
        k_par = box.fundamental_k[2] * ((np.arange(self._channel_count) + 1) // 2)
        column_count = max(int(np.searchsorted(k_perp, binning.k_max)), 1)
        self._k_perp, self._k_par = k_perp[:column_count], k_par[k_par < binning.k_max]
        self._width = min(max(_TILE_ELEMENT_COUNT // self._channel_count, 256) // 16 * 16, len(k_perp))
        self._float_indices = np.pad(float_indices[:column_count], (0, -column_count % self._width))
        self._self_conjugate_columns = np.flatnonzero(is_self_conjugate[:column_count])
        self.shape = (len(self._k_par), column_count)
        self.cells, self._cell_starts = self._build_cells(binning)

    @cached_property
    def radial_matrix(self) -> FloatArray:
        """The transform along the line of sight, shape (rows, channels).

        It includes the normalisation: after `transform_maps`, the squared coefficients sum to the cube's mean square.
        """
        rows, channels = np.arange(self.shape[0])[:, None], np.arange(self._channel_count)
        phases = 2 * np.pi / self._channel_count * channels
        indices = (rows + 1) // 2 * channels % self._channel_count
        matrix = np.where((rows % 2 == 1) | (rows == 0), np.cos(phases)[indices], np.sin(phases)[indices])
        matrix *= np.sqrt(2 / self._channel_count) / np.linalg.norm(matrix, axis=1, keepdims=True) / self._pixel_count
        return np.asarray(matrix, np.float32)

    @cached_property
    def tiles(self) -> list[Tile]:
        rows, columns = self.shape
        cell_harmonics, cell_columns = np.divmod(self._cell_starts, columns)
        cosines, sines = np.maximum(2 * cell_harmonics - 1, 0), 2 * cell_harmonics
        has_sine = (sines > 0) & (sines < rows)
        cut_rows, cut_columns = np.r_[cosines, sines[has_sine]], np.r_[cell_columns, cell_columns[has_sine]]

        def build_tile(first: int, width: int) -> Tile:
            inside = (cut_columns > first) & (cut_columns < first + width)
            starts = np.sort(np.r_[np.arange(rows) * width, cut_rows[inside] * width + cut_columns[inside] - first])
            row, column = np.divmod(starts, width)
            cells = np.searchsorted(self._cell_starts, (row + 1) // 2 * columns + first + column, "right") - 1
            return Tile(first // self._width, rows, width, starts, cells)

        return [build_tile(first, min(self._width, columns - first)) for first in range(0, columns, self._width)]

    def transform_maps(self, maps: FloatArray) -> FloatArray:
        """Return the transverse transform of float32 maps: shape (n, x, y) becomes (tiles, n, width)."""
        coefficients = np.empty((len(self.tiles), len(maps), self._width), np.float32)
        step = max(_TILE_ELEMENT_COUNT // self._pixel_count, 1)

        def transform_block(first: int) -> None:
            block = scipy.fft.rfft2(maps[first : first + step])
            # No index wraps: mode="wrap" only skips the slower bounds check.
            floats = block.reshape(len(block), -1).view(np.float32).take(self._float_indices, axis=1, mode="wrap")
            floats[:, self._self_conjugate_columns] *= np.float32(np.sqrt(0.5))
            coefficients[:, first : first + step] = floats.reshape(len(block), -1, self._width).swapaxes(0, 1)

        map_blocks(transform_block, range(0, len(maps), step))
        return coefficients

    def arrange_modes(self, modes: FloatArray) -> FloatArray:
        """Return the result of `RayTransform.compute_modes`, for a box of odd shape, as tiles.

        It may omit harmonics that this basis does not have. Its products of sines and cosines are a rotation of the
        modes at (±kx, ±ky, ±kz), so no sum differs.
        """
        coefficients = np.empty((len(self.tiles), self.shape[0], self._width), np.float32)
        if (column_indices := self._product_indices.get(modes.shape)) is None:
            column_indices = self._product_indices[modes.shape] = self._find_product_indices(*modes.shape[1:])
        matrix = modes.reshape(len(modes), -1)
        for row in range(self.shape[0]):
            is_sine = row > 0 and row % 2 == 0
            coefficients[:, row] = matrix[is_sine * len(modes) // 2 + (row + 1) // 2].take(column_indices, mode="wrap")
        return coefficients

    def _find_product_indices(self, x_size: int, y_size: int) -> IntArray:
        """Return the flat index of each column among the products of sines and cosines, shape (tiles, width)."""
        x_count, y_count = (count // 2 + 1 for count in self._box_shape[:2])
        i, j, is_imaginary = np.unravel_index(self._float_indices, (self._box_shape[0], y_count, 2))
        # The four floats of the modes (±i, j) become four products. With j = 0 there are two, which differ along x.
        is_x_sine, is_y_sine = np.where(j > 0, i >= x_count, is_imaginary), is_imaginary * (j > 0)
        x_harmonics = np.minimum(i, self._box_shape[0] - i)
        indices = np.ravel_multi_index((is_x_sine, x_harmonics, is_y_sine, j), (2, x_size // 2, 2, y_size // 2))
        return np.reshape(indices, (-1, self._width))

    def _build_cells(self, binning: Binning) -> tuple[ModeCells, IntArray]:
        """Return the cells, and the start of each in a flattened matrix with one row per |k∥|."""
        k_perp, columns = self._k_perp, self.shape[1]
        k_par, row_counts = np.unique(self._k_par, return_counts=True)
        par_bin = find_bin_indices(binning.k_par_edges, k_par)
        radial_edges = np.minimum(binning.k_edges, binning.k_max)
        boundaries = [
            np.sqrt(np.maximum(radial_edges**2 - k_par[:, None] ** 2, 0)),
            np.outer(par_bin >= 0, binning.k_perp_edges),
            np.tile([0, binning.k_perp_min], (len(k_par), 1)),
        ]
        cuts = np.searchsorted(k_perp, np.hstack(boundaries))
        starts = np.unique((np.arange(len(k_par))[:, None] * columns + cuts)[cuts < columns])
        harmonic, column = np.divmod(starts, columns)

        counts = np.diff(starts, append=len(k_par) * columns) * row_counts[harmonic]
        is_kept = (k_perp[column] >= binning.k_perp_min) & (k_par[harmonic] >= binning.k_par_min)
        radial_bin = np.where(is_kept, find_bin_indices(radial_edges, np.hypot(k_perp[column], k_par[harmonic])), -1)
        perp_bin = find_bin_indices(binning.k_perp_edges, k_perp[column])
        cylinder_bin = perp_bin * (len(binning.k_par_edges) - 1) + par_bin[harmonic]
        cylinder_bin[(perp_bin < 0) | (par_bin[harmonic] < 0)] = -1
        return ModeCells(binning, counts.astype(float), radial_bin, cylinder_bin), starts


def compute_k_perp(box: ComovingBox) -> FloatArray:
    """Return k⊥ of each mode of a map's `rfft2`, in Mpc⁻¹, shape (x, y // 2 + 1)."""
    nx, ny, _ = box.shape
    i, j = np.ogrid[:nx, : ny // 2 + 1]
    return np.asarray(2 * np.pi * np.hypot(np.minimum(i, nx - i) / box.size_mpc[0], j / box.size_mpc[1]))


def _list_transverse_modes(box: ComovingBox) -> tuple[FloatArray, IntArray, BoolArray]:
    """List the independent real numbers of a map's `rfft2` by increasing k⊥.

    Return each one's k⊥, its index in the float view of the transform, and whether its mode is self-conjugate.
    """
    nx, ny, _ = box.shape
    i, j, is_imaginary = np.ogrid[:nx, : ny // 2 + 1, :2]
    is_mirrored = 2 * j % ny == 0
    is_self_conjugate = is_mirrored & (2 * i % nx == 0)
    is_independent = ~(is_mirrored & (2 * i > nx)) & ~(is_self_conjugate & (is_imaginary == 1)) & (i + j > 0)
    indices, k_perp = np.flatnonzero(is_independent), compute_k_perp(box).ravel()
    indices = indices[np.argsort(k_perp[indices // 2], kind="stable")]
    return k_perp[indices // 2], indices, is_self_conjugate.ravel()[indices // 2]


def filter_maps(maps: FloatArray, gains: FloatArray) -> FloatArray:
    """Multiply the `rfft2` of (x, y, n) maps by `gains`, which have the shape of `compute_k_perp` plus an axis."""
    modes = scipy.fft.rfft2(maps, axes=(0, 1))
    modes *= gains
    return np.asarray(scipy.fft.irfft2(modes, maps.shape[:2], axes=(0, 1), overwrite_x=True))
