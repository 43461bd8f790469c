"""PCA with several numbers of modes, as factored cubes that share one base.

PCA with n modes subtracts the first n terms of one sum of maps times spectra. So each cleaned cube is the one with the
most modes removed, plus the terms that it keeps, and the estimator windows that base only once.
"""

from collections.abc import Iterator, Sequence
from typing import TypeGuard

import numpy as np

from fgsweep.cleaning.channel_filter import project_out_modes
from fgsweep.cleaning.cleaners.pca import PCA
from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.factored import FactoredCube
from fgsweep.cleaning.interface import Cleaner
from fgsweep.core.arrays import FloatArray
from fgsweep.errors import CleaningError


def is_nested_pca(batch: Sequence[Cleaner]) -> TypeGuard[Sequence[PCA]]:
    """Return whether `batch` holds linear PCA cleaners that differ only in their number of modes."""
    linear = [cleaner for cleaner in batch if type(cleaner) is PCA and not cleaner.recovery]
    return len(linear) == len(batch) and len({cleaner.weighting for cleaner in linear}) == 1


def clean_nested_pca(
    cube: Cube, region: tuple[slice, slice], full_shape: tuple[int, ...], batch: Sequence[PCA]
) -> Iterator[FloatArray | FactoredCube | CleaningError]:
    """Yield a map of `full_shape`, whose observed `region` is `cube`, as cleaned by each of `batch`."""
    modes: FloatArray = np.empty((cube.channel_count, 0))
    outcomes = list[int | CleaningError]()
    for cleaner in batch:
        try:
            own_modes = cleaner.compute_modes(cube)
        except CleaningError as error:
            outcomes.append(error)
        else:
            outcomes.append(own_modes.shape[1])
            modes = own_modes if own_modes.size > modes.size else modes
    base = cube.restore(project_out_modes(cube, modes))
    if base.shape != full_shape:
        cropped, base = base, np.full(full_shape, np.nan, np.float32)
        base[region] = cropped
    min_count = min((outcome for outcome in outcomes if isinstance(outcome, int)), default=0)
    kept_modes = modes[:, min_count:]
    maps = np.zeros((kept_modes.shape[1], *full_shape[:2]), np.float32)
    spectra = np.zeros((len(maps), full_shape[2]), np.float32)
    if len(maps):
        maps[:, *region][:, cube.good_pixels] = (cube.centred @ kept_modes).T
        spectra[:, cube.good_channels] = -kept_modes.T
    for outcome in outcomes:
        if isinstance(outcome, CleaningError):
            yield outcome
        elif (first := outcome - min_count) < len(maps):
            yield FactoredCube(base, maps[first:], spectra[first:])
        else:
            yield base
