"""The bounding box of the observed voxels. Spectra and mocks use only this box, so padding changes neither."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fgsweep.cleaning.factored import FactoredCube
from fgsweep.core.arrays import BoolArray, FloatArray
from fgsweep.core.grid import HI_LINE_MHZ, Grid
from fgsweep.metrics.bins import ComovingBox
from fgsweep.simulation.cosmology import Cosmology


@dataclass(frozen=True, eq=False)
class Footprint:
    """The slices that crop an (x, y, frequency) cube of `full_shape`, and the grid of the cropped cube."""

    slices: tuple[slice, slice, slice]
    full_shape: tuple[int, int, int]
    grid: Grid

    @classmethod
    def from_mask(cls, observed: BoolArray, grid: Grid, cosmology: Cosmology) -> Self:
        """Return the bounding box of `observed`. A periodic box is not cropped."""
        if grid.periodic:
            return cls((slice(None),) * 3, grid.shape, grid)
        x, y, band = (find_bounds(np.asarray(observed.any(axis=axes))) for axes in ((1, 2), (0, 2), (0, 1)))
        return cls((x, y, band), grid.shape, _crop_grid(grid, (x, y, band), cosmology))

    @property
    def box(self) -> ComovingBox:
        """The cropped grid in the distant-observer approximation."""
        return ComovingBox(self.grid.shape, self.grid.size_mpc)

    def crop_cube(self, cube: FloatArray | FactoredCube) -> FloatArray:
        """Return the values of `cube` in the bounding box. It may be cropped already."""
        if not isinstance(cube, FactoredCube):
            return cube if cube.shape == self.grid.shape else cube[self.slices]
        x, y, band = self.slices
        return np.asarray(FactoredCube(cube.base[self.slices], cube.maps[:, x, y], cube.spectra[:, band]))

    def embed(self, cropped: FloatArray) -> FloatArray:
        """Return a cube of `full_shape` that is NaN outside the bounding box."""
        if cropped.shape == self.full_shape:
            return cropped
        cube = np.full(self.full_shape, np.nan, cropped.dtype)
        cube[self.slices] = cropped
        return cube


def find_bounds(observed: BoolArray) -> slice:
    """Return the shortest slice that covers the true elements, of length 2 or more where the axis allows."""
    indices = np.flatnonzero(observed)
    start = max(min(int(indices[0]), len(observed) - 2), 0)
    return slice(start, min(max(int(indices[-1]) + 1, start + 2), len(observed)))


def _crop_grid(grid: Grid, slices: tuple[slice, slice, slice], cosmology: Cosmology) -> Grid:
    """Return the grid of a cropped cube, with its size evaluated at the centre of the cropped band."""
    shape = [axis.stop - axis.start for axis in slices]
    frequencies_mhz = grid.frequencies_mhz[slices[2]]
    redshift, scales = grid.redshift, [1.0, 1.0, 1.0]
    if shape[2] < grid.shape[2]:
        redshift = 2 * HI_LINE_MHZ / (frequencies_mhz[0] + frequencies_mhz[-1]) - 1
        distance_ratio = math.prod(cosmology.compute_distance_mpc([redshift, grid.redshift]) ** np.array([1, -1]))
        depth_ratio = cosmology.compute_mpc_per_mhz(redshift) / cosmology.compute_mpc_per_mhz(grid.redshift)
        scales = [distance_ratio, distance_ratio, depth_ratio]
    wcs = dict(grid.wcs)
    for card, axis in zip(("CRPIX1", "CRPIX2"), slices, strict=False):
        if card in wcs:
            wcs[card] = float(wcs[card]) - axis.start
    size_mpc = tuple(map(float, np.multiply(grid.size_mpc, scales) * (np.array(shape) / grid.shape)))
    changes = {"pixels": tuple(shape[:2]), "frequencies_mhz": frequencies_mhz, "size_mpc": size_mpc}
    return grid.model_copy(update={**changes, "redshift": redshift, "wcs": wcs})
