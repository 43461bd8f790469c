"""The amplitude at which the reference cleaner leaves as much of a mock signal as of the data's signal."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from fgsweep.cleaning.channel_filter import project_out_modes
from fgsweep.cleaning.cube import Cube
from fgsweep.core.arrays import FloatArray
from fgsweep.metrics.amplitude_fit import AmplitudeFit
from fgsweep.metrics.power import PowerEstimator

_MAX_ADJUSTMENT = 4
"""The limit on the factor between the cleaned and the uncleaned match. It applies where noise dominates the former."""


class AmplitudeMatcher:
    """Scales mock signals to the data in `cubes`: two halves, or one map.

    The realised power is matched, because it varies widely in a small volume. It is matched after cleaning, because PCA
    selects the strongest modes of signal plus noise. In a small volume those hold much of the signal, and their removal
    anticorrelates the remaining signal and noise, which lowers the halves' cross-power further.
    """

    def __init__(
        self, cubes: Sequence[Cube], mode_count: int, estimator: PowerEstimator, fit: AmplitudeFit, pilot: FloatArray
    ) -> None:
        self._cubes, self._mode_count, self._estimator, self._fit = cubes, mode_count, estimator, fit
        cleaned = [cube.restore(project_out_modes(cube, cube.axes[:, :mode_count], pilot)) for cube in cubes]
        self._uncleaned_power = fit.amplitude * self._compute_weighted_power([pilot])
        self._cleaned_power = fit.amplitude * self._compute_weighted_power(cleaned)

    def match_amplitude(
        self,
        signal: FloatArray,
        foregrounds: Sequence[FloatArray],
        noises: Sequence[FloatArray],
        residual: FloatArray | None = None,
    ) -> float:
        """Return the factor of the power of `signal`. Each cube has a noise, and a foreground as a centred matrix.

        `residual` is any further foreground, which steers the reference cleaner but was excluded from the fit.
        """
        if not (power := self._compute_weighted_power([signal])) > 0:
            return self._fit.amplitude
        amplitude = self._uncleaned_power / power
        signal, cleaned = signal * np.float32(np.sqrt(amplitude)), []
        for cube, foreground, noise in zip(self._cubes, foregrounds, noises, strict=True):
            matrix = foreground + cube.centre(signal + noise)
            modes = self._fit_modes(cube, matrix if residual is None else matrix + cube.centre(residual))
            if len(noises) == 1:  # Noise would bias the auto-power of a single map.
                matrix = foreground + cube.centre(signal)
            cleaned.append(cube.restore((matrix - matrix @ modes @ modes.T).astype(np.float32)))
        power = max(self._compute_weighted_power(cleaned), self._cleaned_power / _MAX_ADJUSTMENT)
        return amplitude * self._cleaned_power / power if power > 0 else amplitude

    def _fit_modes(self, cube: Cube, matrix: FloatArray) -> FloatArray:
        if cube.weights is not None:
            matrix = matrix * np.sqrt(cube.weights)[:, None]
        indices = cube.channel_count - self._mode_count, cube.channel_count - 1
        return np.asarray(scipy.linalg.eigh(matrix.T @ matrix, subset_by_index=indices)[1])

    def _compute_weighted_power(self, cubes: Sequence[FloatArray]) -> float:
        """Return the power of one cube, or the cross-power of two, summed with the weights of the amplitude fit."""
        return float(np.sum(self._fit.weights * compute_cylindrical_powers(self._estimator, *cubes)[-1]))


def compute_cylindrical_powers(estimator: PowerEstimator, *cubes: FloatArray) -> FloatArray:
    """Return the power of the first cube and its cross-power with the others, with 0 in empty bins."""
    powers = estimator.compute_powers(*map(estimator.transform, cubes))
    return np.nan_to_num(estimator.cells.average_cylindrical(powers))
