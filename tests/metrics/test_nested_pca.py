"""PCA with several numbers of modes on one base, against cleaning with each separately."""

from dataclasses import replace

import numpy as np
import pytest

from fgsweep import simulate
from fgsweep.cleaning.cleaners.pca import PCA
from fgsweep.errors import CleaningError
from fgsweep.metrics.comparison import build_estimator
from fgsweep.metrics.halves import ObservedMap
from fgsweep.metrics.settings import SpectrumSettings
from tests.metrics.test_light_cone import make_observation


def assert_batch_matches_separate_cleaning(observation, weighting, **settings):
    """Assert that the transforms match, and return the estimator."""
    observed_map = ObservedMap(observation.data, observation.weights, observation.grid.frequencies_mhz)
    estimator = build_estimator(observation, SpectrumSettings(**settings), observed_map.cube)
    batch = [PCA(modes=modes, weighting=weighting) for modes in (0, 3, 38, 1)]
    outcomes = list(observed_map.transform_cleaned(batch, estimator))
    assert isinstance(outcomes.pop(2), CleaningError)
    for cleaner, actual in zip([*batch[:2], batch[3]], outcomes, strict=True):
        expected = estimator.transform(cleaner.clean(observed_map.cube).cube)
        [difference], [power] = map(estimator.compute_powers, (estimator.subtract(actual, expected), expected))
        assert difference.sum() < 1e-10 * power.sum()
    return estimator


@pytest.mark.parametrize("weights_shape", [(14, 12), (14, 12, 40)], ids=["separable", "per voxel"])
@pytest.mark.parametrize("weighting", ["linear", "squared"])
@pytest.mark.parametrize("regrid", [True, False])
def test_nested_pca_matches_transforms_of_cleaned_cubes(rng, weights_shape, weighting, regrid):
    data = rng.normal(size=(14, 12, 40)) + 1e4 * rng.normal(size=(14, 12, 1)) * np.linspace(1, 2, 40)
    data[:2], data[5, 5], data[..., [0, 17]] = np.nan, np.nan, np.nan
    weights = rng.uniform(0.2, 1, weights_shape)
    observation = replace(make_observation(data, (950, 1000), 0.6), weights=weights)
    estimator = assert_batch_matches_separate_cleaning(observation, weighting, regrid=regrid)
    assert (estimator.window.voxels is None) == (len(weights_shape) == 2)


def test_nested_pca_matches_in_periodic_box():
    assert assert_batch_matches_separate_cleaning(simulate(resolution=12, channels=38), "linear").window.is_uniform
