"""Settings that default to `auto`: their values, their errors and how results report them."""

from functools import cache

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import fgsweep
from fgsweep.cleaning.registry import BUILT_IN_CLEANERS
from fgsweep.errors import SettingsError
from tests.cleaning.factories import make_frequencies_mhz

TUNING_GRIDS = {
    "pca": [{"modes": modes} for modes in range(3, 8)],
    "mpca": [{"modes": coarse, "fine_modes": fine} for coarse in (4, 5, 6) for fine in (3, 5)],
    "kpca": [{"pre_clean": count, "modes": 2, "epsilon": epsilon} for count in (3, 4, 5) for epsilon in (1, 10)],
    "logpoly": [{"degree": degree} for degree in range(2, 7)],
    "dayenu": [{"delay_bins": width} for width in (0.03, 0.1, 0.15, 0.2, 0.3, 0.6)],
}


@cache
def get_simulation():
    return fgsweep.simulate(resolution=32, seed=5)


@cache
def get_cube():
    return fgsweep.Cube(get_simulation().data, frequencies_mhz=get_simulation().grid.frequencies_mhz)


def measure_cleaner(method, **settings):
    return fgsweep.measure(fgsweep.clean(get_cube(), method=method, **settings), get_simulation())


@pytest.mark.parametrize("method", TUNING_GRIDS)
def test_default_map_error_is_within_15_percent_of_grid_minimum(method):
    best = min(measure_cleaner(method, **settings).map_error for settings in TUNING_GRIDS[method])
    assert measure_cleaner(method).map_error < 1.15 * best


@pytest.mark.parametrize("method", BUILT_IN_CLEANERS)
def test_resolved_settings_are_explicit_and_reproduce_the_cube(method):
    cleaned = fgsweep.clean(get_cube(), method=method)
    settings = cleaned.cleaner.to_dict()
    assert "auto" not in settings.values()
    np.testing.assert_array_equal(fgsweep.clean(get_cube(), **settings), cleaned)


def test_scores_report_the_values_used():
    pca, kernel_pca = measure_cleaner("pca"), measure_cleaner("kpca", modes=2)
    assert (pca.modes_used, pca.pre_clean_used) == (fgsweep.suggest_modes(get_cube()), None)
    assert (kernel_pca.modes_used, kernel_pca.epsilon_used) == (2, 10)
    assert kernel_pca.pre_clean_used in (pca.modes_used - 1, pca.modes_used)


@pytest.mark.parametrize("width_pixels", [0.5, 1, 2, 3, 4])
def test_suggested_modes_is_unchanged_by_smoothing(width_pixels, rng):
    shape = (48, 40, 96)
    signal = gaussian_filter(rng.normal(size=shape), (1, 1, 2))
    spectra = (make_frequencies_mhz(shape[2]) / 1000) ** np.array([[-2.8], [-1]])
    data = rng.normal(size=(*shape[:2], 2)) * [1000, 30] @ spectra + signal + 0.1 * rng.normal(size=shape)
    assert fgsweep.suggest_modes(gaussian_filter(data, (width_pixels, width_pixels, 0))) == 2


@pytest.mark.parametrize(
    ("amplitude", "width_pixels", "expected"),
    [(12, 2, 2), (-12, 2, 3), (60, 2, 3), (6, 15, 3)],
    ids=["emission peak", "negative line", "bright line", "extended line"],
)
def test_suggested_modes_counts_every_line_but_a_weak_compact_peak(amplitude, width_pixels, expected, rng):
    x, y, channel = np.ogrid[-16:16, -12:12, -10:30]
    line = amplitude * np.exp(-(x**2 + y**2) / (2 * width_pixels**2) - channel**2 / 2)
    spectra = (make_frequencies_mhz(40) / 1000) ** np.array([[-2.8], [-1]])
    data = rng.normal(size=(32, 24, 2)) * [1000, 300] @ spectra + rng.normal(size=line.shape) + line
    eigenvalues = fgsweep.Cube(data).eigenvalues
    assert eigenvalues[2] > 1.5 * eigenvalues[3]
    assert fgsweep.suggest_modes(data) == expected


def test_automatic_kernel_pca_is_independent_of_temperature_scale():
    data = get_simulation().data
    expected = fgsweep.clean(data, method="kpca")
    for scale in (1e-3, 1e3):
        scaled = fgsweep.clean(scale * data, method="kpca")
        assert scaled.cleaner.pre_clean == expected.cleaner.pre_clean
        assert np.std(scaled / scale - expected) < 0.1 * np.std(expected)


@pytest.mark.parametrize("method", BUILT_IN_CLEANERS)
@pytest.mark.parametrize("shape", [(2, 2, 3), (1, 9, 6), (3, 30, 40)])
def test_defaults_clean_very_small_cubes(method, shape, rng):
    data = 100 + rng.normal(size=shape)
    cleaned = fgsweep.clean(data, method=method, frequencies_mhz=make_frequencies_mhz(shape[2]))
    assert np.std(cleaned) <= 1.05 * np.std(data)


@pytest.mark.parametrize(
    ("value", "message"),
    [("many", "a number, or auto"), (2.5, "valid integer"), (-1, "greater than or equal to 0"), (True, "number")],
)
def test_invalid_mode_count_gives_one_field_error(value, message):
    with pytest.raises(SettingsError, match=f"modes: .*{message}") as raised:
        fgsweep.clean(get_cube(), method="pca", modes=value)
    assert len(raised.value.problems) == 1
