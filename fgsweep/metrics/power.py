"""Auto- and cross-power through a window w: P = V |FFT(w δ)|² / (N² ⟨w²⟩)."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.factored import FactoredCube
from fgsweep.core.arrays import FloatArray
from fgsweep.core.threads import map_blocks
from fgsweep.metrics.basis import FourierBasis, Tile
from fgsweep.metrics.bins import Binning, ComovingBox
from fgsweep.metrics.window import Window

_BLOCK_PIXEL_COUNT = 2048


@dataclass(frozen=True, eq=False)
class Transform:
    """A cube's Fourier coefficients, `base − spectra @ maps`. The transform of a `FactoredCube` stays factored."""

    base: FloatArray
    spectra: FloatArray | None = None
    maps: FloatArray | None = None

    @property
    def unshared_bytes(self) -> int:
        """The memory that is not shared with other trials."""
        return (self.base if self.maps is None else self.maps).nbytes

    def get_block(self, tile: Tile) -> FloatArray:
        """Return the coefficients of one tile."""
        base = self.base[tile.tile_index, : tile.rows, : tile.columns]
        if self.spectra is None or self.maps is None:
            return base
        block: FloatArray = self.spectra[: tile.rows] @ self.maps[tile.tile_index, :, : tile.columns]
        np.subtract(base, block, out=block)
        return block


class PowerEstimator:
    """Transforms (x, y, frequency) cubes through `window`, and sums their power by cell.

    `cache_owner` caches the transform of a `FactoredCube`'s base for the lifetime of that base. The modes are those
    of `box`, by default the footprint's own.
    """

    def __init__(self, window: Window, binning: Binning, cache_owner: Cube, box: ComovingBox | None = None) -> None:
        self.window, self._box = window, box or window.footprint.box
        self._basis = FourierBasis(self._box, binning)
        self.cells = self._basis.cells
        self._cache_owner, self._cache_key = cache_owner, object()
        self._window_rms = self._compute_rms(window)

    def restrict_to_large_scales(self, k_max: float) -> Self:
        """Return an estimator for the bins that start below `k_max`. It also accepts this estimator's transforms."""
        binning, restricted = self.cells.binning, copy.copy(self)
        last_edge = binning.k_edges[min(int(np.searchsorted(binning.k_edges, k_max)), len(binning.k_edges) - 1)]
        restricted._basis = FourierBasis(self._box, replace(binning, k_max=min(last_edge, binning.k_max)))
        restricted.cells, restricted._cache_key = restricted._basis.cells, object()
        return restricted

    def reweight(self, weights: FloatArray) -> tuple[Self, float]:
        """Return an estimator whose window is multiplied by `weights`, which are in [0, 1] and cropped.

        Also return the normalised overlap of the two windows, by which their cross-power must be divided.
        """
        voxels = 1 if self.window.voxels is None else self.window.voxels
        reweighted = copy.copy(self)
        reweighted.window, reweighted._cache_key = replace(self.window, voxels=voxels * weights), object()
        reweighted._window_rms = self._compute_rms(reweighted.window)
        product = self._compute_rms(replace(self.window, voxels=voxels * np.sqrt(weights))) ** 2
        return reweighted, product / (self._window_rms * reweighted._window_rms) if product else 0.0

    def transform(self, cube: FloatArray | FactoredCube, maps: FloatArray | None = None) -> Transform:
        """Return the Fourier coefficients of `cube`. `maps` is the transform of a `FactoredCube`'s maps, if known."""
        if not isinstance(cube, FactoredCube) or self.window.voxels is not None:
            return Transform(self._transform_dense(self.window.footprint.crop_cube(cube)))
        return self._transform_factored(cube, maps)

    def subtract(self, first: Transform, second: Transform) -> Transform:
        tiles = self._basis.tiles
        difference = np.empty((len(tiles), tiles[0].rows, tiles[0].columns), np.float32)
        for tile in tiles:
            output = difference[tile.tile_index, :, : tile.columns]
            np.subtract(first.get_block(tile), second.get_block(tile), out=output)
        return Transform(difference)

    def compute_powers(self, first: Transform, *others: Transform) -> FloatArray:
        """Return the power of `first` and its cross-power with each of `others`, shape (1 + len(others), cells)."""
        tiles = self._basis.tiles

        def sum_runs(tile: Tile) -> list[FloatArray]:
            block = first.get_block(tile)
            product = np.empty(block.shape, np.float32)
            return [
                np.add.reduceat(np.multiply(block, other, out=product).ravel(), tile.starts)
                for other in (block, *(other.get_block(tile) for other in others))
            ]

        cells = np.concatenate([tile.cells for tile in tiles])
        runs = np.concatenate(map_blocks(sum_runs, tiles), axis=1)
        sums = [np.bincount(cells, row, len(self.cells.counts)) for row in runs]
        return math.prod(self._box.size_mpc) * np.array(sums, np.float64)

    def compute_spectra(self, first: Transform, *others: Transform) -> FloatArray:
        """Return `compute_powers` averaged in spherical bins, shape (1 + len(others), k)."""
        return self.cells.average_radial(self.compute_powers(first, *others))

    def _compute_rms(self, window: Window) -> float:
        factors = (window.sky, window.band) if window.voxels is None else (window.cube,)
        return math.sqrt(math.prod(np.mean(np.square(factor), dtype=np.float64) for factor in factors))

    def _transform_factored(self, cube: FactoredCube, maps: FloatArray | None) -> Transform:
        base = self._cache_owner.get_shared_for(cube.base, self._cache_key, lambda: self._transform_dense(cube.base))
        if maps is None:
            maps = self._basis.transform_maps(self.window.apply_to_maps(cube.maps))
        matrix = np.zeros((self._basis.shape[0], cube.base.shape[2]), np.float32)
        matrix[:, self.window.footprint.slices[2]] = self._basis.radial_matrix * (self.window.band / self._window_rms)
        return Transform(base, cube.project_spectra(matrix).T, maps)

    def _transform_dense(self, cube: FloatArray) -> FloatArray:
        cube = self.window.apply(cube)
        pixels, matrix = cube.reshape(-1, cube.shape[2]), self._basis.radial_matrix / np.float32(self._window_rms)
        maps = np.empty((len(matrix), len(pixels)), np.float32)
        blocks = [slice(first, first + _BLOCK_PIXEL_COUNT) for first in range(0, len(pixels), _BLOCK_PIXEL_COUNT)]

        def multiply_block(block: slice) -> None:
            np.matmul(matrix, pixels[block].T, out=maps[:, block])

        map_blocks(multiply_block, blocks)
        return self._basis.transform_maps(maps.reshape(-1, *cube.shape[:2]))
