import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr

from benchmarks.calibration import (
    SMALL_FIELD_OMEGA_HI_BIAS,
    convert_to_survey,
    evaluate_cleaners,
    fit_true_amplitudes,
    observe_small_field,
    read_meerklass_mock,
)
from fgsweep import clean, measure, simulate, survey
from fgsweep.cleaning.cleaners.pca import PCA
from fgsweep.maps.example import simulate_example_survey
from fgsweep.metrics.scores import SCORE_NAMES
from tests.maps.survey import observe_crossed_halves
from tests.metrics.reference import evaluate_trial

MEERKLASS_DIRECTORY = Path(os.environ.get("FGSWEEP_TEST_SKY_DIR", ""), "meerklass_mock")


@pytest.fixture(scope="module")
def example():
    return simulate_example_survey(seed=1, shape=(40, 30, 48))


@pytest.fixture(scope="module")
def simulation():
    return simulate(resolution=40, seed=4, signal={"omega_hi": 1e-3})


@pytest.mark.parametrize("inputs", ["halves", "single map", "single map and catalogue"])
def test_map_error_estimate_ranks_cleaners_like_map_error(simulation, inputs):
    cleaners = [{"method": "pca", "modes": modes} for modes in (1, 2, 3, 4, 6, 9, 14)]
    scores = [scores for _, scores in evaluate_cleaners(convert_to_survey(simulation, inputs), cleaners, mocks=3)]
    true, estimated = np.array([(each.map_error, each.map_error_estimate) for each in scores]).T
    assert true[estimated.argmin()] < 1.1 * true.min()
    assert spearmanr(true, estimated).statistic >= 0.9
    assert_allclose(estimated, true, rtol=0.35)
    assert scores[3].spectra["map_error_estimate_by_mock"].mean() == pytest.approx(estimated[3])


def test_signal_loss_without_truth_is_not_disturbed_by_residual_foreground(simulation):
    observation = replace(convert_to_survey(simulation, "single map"), truth=None)
    scores = evaluate_trial(observation, PCA(modes=1), mocks=4)
    assert scores.map_error_estimate > 100
    assert 0 < scores.signal_loss < 0.15
    assert scores.spectra["signal_loss_by_mock"].mean() == pytest.approx(scores.signal_loss)


def test_survey_has_only_scores_that_need_no_truth(example):
    observation = observe_crossed_halves(example)
    cleaned = clean(observation.data, method="pca", modes=3, weights=observation.weights)
    without_mocks, with_mocks = measure(cleaned, observation), measure(cleaned, observation, mocks=2)
    assert without_mocks.signal_loss is without_mocks.map_error_estimate is None
    assert np.isfinite(without_mocks.spectra["power_halves"][without_mocks.spectra["mode_count"] > 0]).all()
    assert np.isfinite(without_mocks.spectra["power_cleaned_2d"]).mean() > 0.9
    assert 0.2 < with_mocks.signal_loss < 1
    assert with_mocks.deviation is with_mocks.map_error is with_mocks.deviation_corrected is with_mocks.coverage is None


def test_padding_changes_no_score_or_spectrum(example):
    def pad_map(skymap):
        widths, frequencies_mhz = [(7, 2), (1, 9), (5, 0)], np.array(skymap.frequencies_mhz)
        extra_mhz = frequencies_mhz[0] - (frequencies_mhz[1] - frequencies_mhz[0]) * np.arange(5, 0, -1)
        return replace(
            skymap,
            data=np.pad(skymap.data, widths, constant_values=np.nan),
            weights=np.pad(skymap.weights, widths),
            frequencies_mhz=(*extra_mhz.tolist(), *skymap.frequencies_mhz),
            wcs=skymap.wcs | {"CRPIX1": skymap.wcs["CRPIX1"] + 7, "CRPIX2": skymap.wcs["CRPIX2"] + 1},
        )

    expected, actual = (
        evaluate_trial(survey.observe(first, cross_with=second), PCA(modes=3), mocks=2)
        for first, second in (example.halves, map(pad_map, example.halves))
    )
    actual_scores, expected_scores = (
        np.array([getattr(scores, name) for name in SCORE_NAMES], float) for scores in (actual, expected)
    )
    assert_allclose(actual_scores, expected_scores, rtol=1e-3)
    for name in "k", "mode_count", "k_perp", "power_cleaned", "power_corrected", "power_corrected_error":
        assert_allclose(actual.spectra[name], expected.spectra[name], rtol=2e-3)


def test_galaxy_cross_power_recovers_planted_amplitude_with_calibrated_errors():
    pulls, amplitudes = [], []
    for seed in range(4):
        simulation = simulate(resolution=32, seed=seed, signal={"omega_hi": 1e-3})
        scores = evaluate_trial(convert_to_survey(simulation, "single map and catalogue"), PCA(modes=7), mocks=8)
        spectra, is_scored = scores.spectra, scores.spectra["scored"] == 1
        assert "power_corrected" not in spectra
        assert scores.cross_significance > 20
        assert 0.2 < scores.null_shuffled_chi2 < 2.5
        residuals = spectra["power_galaxy_cross_corrected"] - spectra["power_galaxy_cross_model"]
        pulls.extend((residuals / spectra["power_galaxy_cross_corrected_error"])[is_scored])
        amplitudes.append(scores.omega_hi_bias_cross)
    # At z = 0.3 the bias is 0.72437 and the mean temperature 0.2541 mK, where Ω_HI = 1 gives 191.8 mK.
    assert np.mean(amplitudes) == pytest.approx(0.2541 / 191.8 * 0.72437, rel=0.05)
    assert np.nanstd(pulls) == pytest.approx(1, abs=0.3)


def test_galaxies_of_another_sky_are_not_detected(simulation):
    observation = replace(convert_to_survey(simulation, "single map"), galaxies=simulation.galaxies[::-1, ::-1])
    assert abs(evaluate_trial(observation, PCA(modes=6), mocks=8).cross_significance) < 3


def test_null_test_detects_systematic_in_one_half(simulation, rng):
    observation = convert_to_survey(simulation, "halves")
    assert evaluate_trial(observation, PCA(modes=4), mocks=8).null_chi2 < 2.5
    drifts = 0.05 * np.cumsum(rng.normal(size=observation.data.shape), axis=2)
    assert (
        evaluate_trial(replace(observation, partner=observation.partner + drifts), PCA(modes=4), mocks=8).null_chi2 > 10
    )


@pytest.mark.full
@pytest.mark.skipif(not MEERKLASS_DIRECTORY.is_dir(), reason="needs meerklass_mock in FGSWEEP_TEST_SKY_DIR")
def test_survey_simulated_by_meer21cm_is_recovered():
    observation = read_meerklass_mock(MEERKLASS_DIRECTORY)
    for _, scores in evaluate_cleaners(observation, [{"method": "pca", "modes": modes} for modes in (4, 10)], mocks=12):
        spectra = scores.spectra
        assert np.nanmedian(spectra["power_corrected"] / spectra["power_truth"]) == pytest.approx(1, abs=0.1)
        assert scores.map_error_estimate == pytest.approx(scores.map_error, rel=0.15)
        assert max(scores.null_chi2, scores.null_shuffled_chi2) < 2
        assert scores.cross_significance > 5
        for name, true_amplitude in fit_true_amplitudes(observation, scores).items():
            assert abs(getattr(scores, name) - true_amplitude) < 2 * getattr(scores, f"{name}_error")


@pytest.mark.parametrize("inputs", ["halves", "single map"])
def test_estimate_is_accurate_on_map_smoothed_before_import(inputs):
    observation = convert_to_survey(simulate(resolution=40, seed=5), inputs)
    cubes = {name: cube for name in ("data", "partner", "truth") if (cube := getattr(observation, name)) is not None}
    smoothed = {name: gaussian_filter(cube, (1, 1, 0), mode="wrap") for name, cube in cubes.items()}
    scores = evaluate_trial(replace(observation, **smoothed), PCA(modes=6), mocks=4)
    assert scores.map_error_estimate == pytest.approx(scores.map_error, rel=0.2)


@pytest.mark.full
def test_small_field_gives_unbiased_power_and_calibrated_amplitudes():
    all_scores = [evaluate_trial(observe_small_field(seed), PCA(), mocks=8) for seed in range(0, 24, 2)]
    expected = SMALL_FIELD_OMEGA_HI_BIAS
    for name in "omega_hi_bias", "omega_hi_bias_cross":
        pulls = [(getattr(scores, name) - expected) / getattr(scores, f"{name}_error") for scores in all_scores]
        assert np.mean(pulls) == pytest.approx(0, abs=0.8)
        assert np.std(pulls, ddof=1) == pytest.approx(1, abs=0.5)
    ratios = [
        np.nanmedian((each.spectra["power_corrected"] / each.spectra["power_truth"])[each.spectra["scored"] == 1])
        for each in all_scores
    ]
    assert np.mean(ratios) == pytest.approx(1, abs=0.08)
