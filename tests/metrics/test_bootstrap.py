"""Mock observations of a small field, in which PCA selects the signal's own strongest modes."""

import numpy as np
import pytest

import fgsweep
from benchmarks.calibration import observe_small_field
from fgsweep.metrics.amplitude_match import compute_cylindrical_powers
from fgsweep.metrics.bootstrap import BootstrapModel
from fgsweep.metrics.halves import ObservedMap


def build_model(observation, extra_foreground=0):
    halves = observation.data, observation.partner
    maps = [ObservedMap(half + extra_foreground, None, observation.grid.frequencies_mhz) for half in halves]
    return BootstrapModel(observation, maps)


def compute_weak_foreground_variance(mock):
    """Return the variance of the mock's foreground after its two strongest modes are removed."""
    return fgsweep.clean(mock.maps[0].data - mock.foreground_free[0], method="pca", modes=2).var()


def compute_cleaned_cross_power(model, halves):
    """Return the cross-power of the halves after PCA, summed with the weights of the model's amplitude fit."""
    cleaned = [fgsweep.clean(half, method="pca", modes=4) for half in halves]
    return np.sum(model._fit.weights * compute_cylindrical_powers(model._estimator, *cleaned)[1])


@pytest.mark.parametrize("seed", [4, 12, 20])
def test_mock_has_the_signal_of_the_data_and_none_of_it_in_its_foreground(seed):
    observation = observe_small_field(seed)
    model = build_model(observation)
    mocks = [model.draw(index) for index in range(3)]
    assert model.minimal_cleaner.modes == 2
    assert compute_weak_foreground_variance(mocks[0]) < 0.05 * observation.truth.var()
    powers = [compute_cleaned_cross_power(model, [half.data for half in mock.maps]) for mock in mocks]
    expected = compute_cleaned_cross_power(model, [observation.data, observation.partner])
    assert np.mean(powers) == pytest.approx(expected, rel=0.08)


def test_mock_has_a_foreground_mode_that_is_fainter_than_the_signal(rng):
    observation = observe_small_field(4)
    shape, variance = observation.data.shape, 0.4 * observation.truth.var()
    spectrum = np.sqrt(2 * variance) * np.cos(np.linspace(0, 4 * np.pi, shape[2]))
    model = build_model(observation, rng.normal(size=(*shape[:2], 1)) * spectrum)
    assert model.minimal_cleaner.modes > 2
    assert compute_weak_foreground_variance(model.draw(0)) == pytest.approx(variance, rel=0.3)
