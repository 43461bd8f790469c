"""The number of foreground modes to remove: its estimate from the data, and its upper limit."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from fgsweep.cleaning.cube import Cube, convert_to_cube
from fgsweep.cleaning.interface import Auto
from fgsweep.core.arrays import FloatArray
from fgsweep.errors import CleaningError, FieldError, SettingsError

_PLATEAU_SIZE = 8
_MIN_PLATEAU_SIZE = 3
_MIN_GAP = np.log(1.3)
_PLATEAU_GAP_FACTOR = 3
"""Smoothing leaves fewer independent pixels, which widens the gaps between the signal's own eigenvalues. A gap must
exceed `_MIN_GAP` by this multiple of the median gap that follows it."""
_SIGNAL_LOSS_WEIGHT = 0.05
"""Below 1, because the plateau includes noise, and residual foreground is concentrated on the large scales."""
_ALWAYS_SIGNIFICANT_GAP = np.log(4)
_MAX_PLATEAU_DECLINE = np.log(1.8)
"""Eigenvalues that fall by more than this over `_PLATEAU_SIZE` modes are tested for stripes."""
_MAX_PEAK_RATIO, _MIN_SPECTRAL_SKEWNESS, _MIN_MAP_SKEWNESS = 5, 1.5, 1
"""In a small volume one cluster can raise a mode of the signal by up to the first factor above the plateau."""
_STRIPE_MODE_COUNT = 5
_MIN_STRIPE_ANISOTROPY = np.log(1.5)
_RELATIVE_EIGENVALUE_FLOOR = 1e-14
"""Eigenvalues below this fraction of the largest are float64 rounding error."""


def suggest_modes(cube: ArrayLike | Cube, weights: ArrayLike | None = None) -> int | None:
    """Estimate the number of foreground modes from the eigenvalues of the channel covariance.

    Foreground eigenvalues fall by orders of magnitude, and those of the signal and noise form a plateau. The estimate
    is the position of the last gap between consecutive eigenvalues that is significantly wider than those after it.
    Weak modes that are compact emission peaks are signal, and are not counted.
    If the eigenvalues still fall steeply there, it also counts the following modes whose maps have scan stripes.

    Parameters
    ----------
    cube : array_like or Cube
        Temperatures in mK, shape (x, y, frequency), with NaN in unobserved voxels.
    weights : array_like, optional
        Relative inverse variances, shape (x, y, frequency) or (x, y).

    Returns
    -------
    int or None
        The number of modes above the plateau. None if there are too few channels or pixels to locate the plateau.

    Raises
    ------
    InputError
        If `cube` or `weights` has an invalid shape, unit or value.
    """
    observed = convert_to_cube(cube, weights)
    return observed.shared("suggested modes", lambda: _count_foreground_modes(observed))


def _count_foreground_modes(cube: Cube) -> int | None:
    eigenvalues = cube.eigenvalues[: cube.pixel_count - 1]
    if len(eigenvalues) < _MIN_PLATEAU_SIZE + 2:
        return None
    gaps = -np.diff(np.log(eigenvalues.clip(min=get_variance_floor(cube))))
    max_count = min(max(len(eigenvalues) // 2, _PLATEAU_SIZE), len(eigenvalues) - _MIN_PLATEAU_SIZE)
    count = _find_last_significant_gap(gaps, max_count)
    max_peak_variance = _MAX_PEAK_RATIO * eigenvalues[count]
    while count and eigenvalues[count - 1] < max_peak_variance and _is_signal_peak(cube, count - 1):
        count -= 1

    @cache
    def get_anisotropy(index: int) -> FloatArray:
        from fgsweep.cleaning.stripes import compute_anisotropy  # imports SciPy, which most cubes do not need

        return compute_anisotropy(cube, index)

    while count < max_count and gaps[count : count + _PLATEAU_SIZE - 1].sum() > _MAX_PLATEAU_DECLINE:
        indices = range(count, min(count + _STRIPE_MODE_COUNT, len(eigenvalues)))
        anisotropy: FloatArray = np.median([get_anisotropy(index) for index in indices], axis=0)
        # Rectangular pixels or an elliptical beam make every map anisotropic, the brightest foreground's too.
        expected: FloatArray = get_anisotropy(0) * np.sign(anisotropy)
        if (abs(anisotropy) - expected.clip(min=0)).max() < _MIN_STRIPE_ANISOTROPY:
            break
        count += 1
    return count


def _is_signal_peak(cube: Cube, index: int) -> bool:
    """Return whether component `index` is an emission peak: positive, and confined to a few channels and pixels."""
    spectral_skewness = _compute_skewness(mode := cube.axes[:, index])
    if abs(spectral_skewness) < _MIN_SPECTRAL_SKEWNESS:
        return False
    amplitudes = cube.centred @ mode * (1 if cube.weights is None else np.sqrt(cube.weights))
    return _compute_skewness(amplitudes if spectral_skewness > 0 else -amplitudes) > _MIN_MAP_SKEWNESS


def _compute_skewness(values: FloatArray) -> float:
    """Return the skewness about zero."""
    return float(np.mean(values**3)) / (float(np.mean(values**2)) ** 1.5 or 1)


def _find_last_significant_gap(gaps: FloatArray, max_count: int) -> int:
    """Return the number of modes above the last significant gap. `gaps` are log ratios of consecutive eigenvalues."""
    for count in range(max_count, 0, -1):
        if (gap := gaps[count - 1]) > _MIN_GAP:
            plateau_gap = np.median(gaps[count : count + _PLATEAU_SIZE - 1])
            if gap > min(_MIN_GAP + _PLATEAU_GAP_FACTOR * plateau_gap, _ALWAYS_SIGNIFICANT_GAP):
                return count
    return 0


def choose_mode_count(cube: Cube) -> int:
    """Return the value of `modes: auto`. If the cube is too small to show a plateau, retain only one mode."""
    count = suggest_modes(cube)
    return max(min(cube.channel_count, cube.pixel_count - 1) - 1, 1) if count is None else count


def resolve_mode_count(count: int | Auto, cube: Cube, minimum: int = 0) -> int:
    """Return an explicit `count`, or else the automatic one, raised to `minimum`."""
    return max(choose_mode_count(cube), minimum) if count == "auto" else count


def get_plateau_variance(cube: Cube) -> float:
    """Return the variance of the strongest mode that is not foreground, in mK². It is always positive."""
    variance = cube.eigenvalues[min(choose_mode_count(cube), cube.channel_count - 1)]
    return max(float(variance), get_variance_floor(cube))


def get_variance_floor(cube: Cube) -> float:
    """Return the positive variance, in mK², below which the covariance resolves nothing."""
    return _RELATIVE_EIGENVALUE_FLOOR * float(cube.eigenvalues[0]) or 1.0


def compute_cleaning_risk(cube: Cube, residual_variance: float, gains: FloatArray) -> float:
    """Estimate a filter's residual foreground plus its lost signal, in mK², up to a constant.

    `residual_variance` is the cleaned cube's variance summed over channels. `gains` are the filter's eigenvalues, of
    which those equal to 1 may be omitted.
    """
    removed_background = float(np.sum(1 - gains**2))
    lost_signal = float(np.sum((1 - gains) ** 2))
    return residual_variance + get_plateau_variance(cube) * (removed_background + _SIGNAL_LOSS_WEIGHT * lost_signal)


def validate_mode_counts(channel_count: int, **counts: int | Auto) -> None:
    """Raise `SettingsError` naming each setting in `counts` that is not below `channel_count`."""
    errors = [
        FieldError(name, _format_mode_limit(count, channel_count, "channels"))
        for name, count in counts.items()
        if count != "auto" and count >= channel_count
    ]
    if errors:
        raise SettingsError(errors)


def validate_observed_mode_counts(cube: Cube, **counts: int) -> None:
    """Raise `CleaningError` if a setting in `counts` is not below the cube's number of observed channels."""
    for name, count in counts.items():
        if count >= cube.channel_count:
            raise CleaningError(f"{name} {_format_mode_limit(count, cube.channel_count, 'observed channels')}")


def _format_mode_limit(count: int, channel_count: int, noun: str) -> str:
    return f"{count} would remove all of the {channel_count} {noun}. Use at most {channel_count - 1}."
