"""The cross-power of the halves corrected for signal loss, with its errors, covariance, model and null test.

Either correction is a (k, cells) matrix that multiplies the halves' cross-power. The same matrix applied to the mocks,
whose signal is known, gives the errors.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from fgsweep.core.arrays import BoolArray, FloatArray
from fgsweep.metrics.bins import ModeCells, divide_or_nan
from fgsweep.metrics.halves import HalfPowers
from fgsweep.metrics.responses import MockResponse
from fgsweep.metrics.scores import PartialScores
from fgsweep.metrics.settings import MeasureSettings
from fgsweep.metrics.signal_model import SignalModel
from fgsweep.metrics.spectra_schema import UnrecoverableReason
from fgsweep.metrics.transfer import (
    MIN_SIGNIFICANCE,
    MIN_TRANSFER,
    TransferFunction,
    compute_recovered_cross,
    compute_recovered_signal,
    compute_retained_fraction,
)
from fgsweep.metrics.uncertainty import (
    compute_cosmic_deviations,
    compute_reduced_chi2,
    compute_scatter,
    estimate_covariance,
    estimate_variance,
    fit_amplitude,
    rescale_samples,
    smooth_over_bins,
)

_MAX_FOREGROUND_FRACTION = 0.3
"""A bin is unrecoverable if residual foreground makes up more of its cross-power."""
_FOREGROUND_MODEL_ERROR = 0.1
"""The relative error of the residual foreground that the mocks predict."""
_LOSS_MODEL_ERROR = 0.08
"""The error of the transfer function T, over T (1 − T), due to foreground modes that are too weak to be fitted."""
_DISAGREEMENT_SIGMA = 2.5
_MAX_MODEL_RATIO, _EXCESS_SIGMA = 2, 4
"""A bin is unrecoverable if its power exceeds this multiple of the fitted model by this many σ."""
_RESCALING_WIDTH = 3
"""The Gaussian width, in bins, over which the mocks' errors are rescaled to the observed power."""
_NOISE_MODEL_ERROR = 0.02
_MAX_SIGNAL_LEAKAGE = 0.03
"""The fraction of the signal power that enters the halves' difference if their fits differ in one marginal mode."""


class AutoPowerCorrection:
    """The correction of one trial's `observed` halves from its stacked `mocks`."""

    def __init__(self, cells: ModeCells, mocks: MockResponse, observed: HalfPowers, mock_halves: HalfPowers) -> None:
        self._cells, self._mocks, self._observed, self._mock_halves = cells, mocks, observed, mock_halves
        self._signal, self._recovered = cells.average_radial(mocks.inputs.signal), compute_recovered_cross(mocks)
        self._transfer = TransferFunction.from_powers(cells.average_radial(self._recovered), self._signal)
        self._sample_factor = 1 + 1 / len(self._signal)
        """The data are one more draw like the mocks, whose mean is itself uncertain."""

    def add_corrected_power(
        self, result: PartialScores, measure: MeasureSettings, minimal_cross: FloatArray, model: SignalModel
    ) -> None:
        """Add the corrected spectra to `result`, which has the signal's transfer function and its flags."""
        cells, spectra, mean_signal = self._cells, result.spectra, self._signal.mean(axis=0)
        is_usable = (spectra["unrecoverable_reason"] == 0) & self._transfer.is_significant
        matrix = divide_or_nan(cells.averaging_matrix, np.where(is_usable, self._transfer.mean, 0)[:, None])
        if measure.correction == "2d":
            matrix = self._build_cell_matrix(is_usable, measure.pool_bins or 0)
        power, mock_powers = matrix @ self._observed.cross, self._mock_halves.cross @ matrix.T

        residuals = mock_powers - self._signal
        expected = self._compute_gaussian_variance(self._mock_halves, matrix).mean(axis=0)
        variance_ratio = divide_or_nan(self._compute_gaussian_variance(self._observed, matrix), expected)
        scale = smooth_over_bins(np.sqrt(variance_ratio), np.sqrt(cells.mode_count), _RESCALING_WIDTH)
        statistical = np.sqrt(estimate_variance(residuals, expected) * self._sample_factor) * scale

        foreground = self._compute_foreground_fraction()
        disagreement = self._compare_with_minimal(power, mock_powers, expected, scale, minimal_cross)
        if measure.transfer_method == "injection":
            bias = _subtract_in_quadrature(residuals.mean(axis=0), 2 * statistical / np.sqrt(len(residuals)))
        else:
            bias = _FOREGROUND_MODEL_ERROR * foreground * mean_signal
        loss_error = _LOSS_MODEL_ERROR * np.clip(1 - spectra["transfer"], 0, 1) * mean_signal * scale
        systematic = np.sqrt(disagreement**2 + bias**2 + loss_error**2)
        # A negative disagreement is a peak of the signal that this cleaner removed, so it only widens the error.
        contamination = np.fmax(foreground, divide_or_nan(disagreement, np.abs(power)))
        # Foreground that the reference cleaner leaves too is absent from the mocks, and shows only as a large excess.
        mock_scatter = np.sqrt(estimate_variance(mock_powers, expected))
        is_excess = power > _MAX_MODEL_RATIO * mean_signal + _EXCESS_SIGMA * mock_scatter
        is_contaminated = (contamination > _MAX_FOREGROUND_FRACTION) | is_excess
        reasons = spectra["unrecoverable_reason"]
        reasons[(reasons == 0) & ~np.isfinite(power)] = UnrecoverableReason.UNCERTAIN_TRANSFER
        reasons[is_contaminated & (reasons != UnrecoverableReason.WEAK_TRANSFER)] = (
            UnrecoverableReason.RESIDUAL_FOREGROUND
        )
        power, error = (np.where(reasons == 0, values, np.nan) for values in (power, np.hypot(statistical, systematic)))

        unscaled = self._signal / self._mocks.inputs.amplitude
        cosmic = compute_cosmic_deviations(unscaled, cells.mode_count * cells.scored) * mean_signal
        gaussian_variance = divide_or_nan(2 * mean_signal**2, cells.mode_count)
        gaussian_error, total_error = (
            np.sqrt(error**2 + variance * scale**2)
            for variance in (gaussian_variance, estimate_variance(cosmic, gaussian_variance))
        )
        samples = rescale_samples(residuals + cosmic, total_error)
        fit = fit_amplitude(power, model.auto, gaussian_error, samples, cells.scored)
        spectra.update(
            transfer_halves=self._transfer.mean,
            power_corrected=power,
            power_corrected_error=error,
            power_corrected_total_error=total_error,
            power_corrected_covariance=estimate_covariance(residuals + cosmic, total_error),
            power_corrected_2d=self._correct_cylindrical(
                spectra["transfer_2d"], reasons == UnrecoverableReason.RESIDUAL_FOREGROUND
            ),
        )
        if fit is not None:
            spectra["power_model"] = fit.value * model.auto.mean(axis=0)
        if fit is not None and (omega_hi_bias := model.omega_hi_bias) is not None:
            # The square root maps the interval's upper end, which stays finite for a non-detection.
            value, upper = np.sqrt(max(fit.value, 0) + np.array([0, fit.error]))
            result.scores.update(
                omega_hi_bias=omega_hi_bias * value, omega_hi_bias_error=omega_hi_bias * (upper - value)
            )

    def add_null_test(self, result: PartialScores) -> None:
        """Add the power of the halves' difference, minus its expectation for the fitted noise model."""
        cells, cleaned = self._cells, self._mock_halves.half_difference
        noise = cast("HalfPowers", self._mocks.inputs.foreground_free.halves).half_difference
        # Cleaning cannot amplify noise. Any excess comes from a difference between the halves' fitted foregrounds,
        # which is what this test must detect.
        samples = cells.average_radial(np.where(cleaned.sum(axis=0) > noise.sum(axis=0), noise, cleaned))
        expected = samples.mean(axis=0)
        variance = estimate_variance(samples, divide_or_nan(expected**2, cells.mode_count)) * self._sample_factor
        # Signal enters the difference if the halves' fits select different modes. That varies too widely between
        # skies for a few mocks to give its scatter, so the error is a multiple of its mean.
        if (correlated := self._mocks.inputs.correlated_difference) is not None:
            noise = noise + correlated
        leakage = cells.average_radial((cleaned - compute_retained_fraction(self._mocks) * noise).mean(axis=0))
        leakage = np.clip(3 * leakage, 0, _MAX_SIGNAL_LEAKAGE * self._signal.mean(axis=0))
        error = np.sqrt(variance + (_NOISE_MODEL_ERROR * expected) ** 2 + leakage**2)
        null = cells.average_radial(self._observed.half_difference) - expected
        result.spectra.update(power_null=null, power_null_error=error)
        result.scores["null_chi2"] = compute_reduced_chi2(null, estimate_covariance(samples, error), cells.scored)

    def _compute_gaussian_variance(self, halves: HalfPowers, matrix: FloatArray) -> FloatArray:
        """Return the variance of `matrix` times the cross-power if all modes of a bin were equal and independent."""
        first, second, cross = (power @ matrix.T for power in (halves.first, halves.second, halves.cross))
        return divide_or_nan(first * second + cross**2, self._cells.mode_count)

    def _compute_foreground_fraction(self) -> FloatArray:
        """Return the significant fraction of the mock halves' cross-power that their signal cannot account for."""
        cells, mocks = self._cells, self._mocks
        recovered = cells.average_radial(compute_recovered_cross(replace(mocks, injected_cross=None)))
        excess = recovered - cells.average_radial(compute_recovered_signal(mocks))
        uncertainty = np.nan_to_num(compute_scatter(excess)) / np.sqrt(len(excess))
        significant = np.maximum(excess.mean(axis=0) - 2 * uncertainty, 0)
        return np.nan_to_num(divide_or_nan(significant, recovered.mean(axis=0)))

    def _compare_with_minimal(
        self, power: FloatArray, mock_powers: FloatArray, expected: FloatArray, scale: FloatArray, cross: FloatArray
    ) -> FloatArray:
        """Return the part of `power` minus the minimal cleaner's corrected power that chance cannot explain."""
        mock_minimal = self._cells.average_radial(np.asarray(self._mocks.inputs.minimal_cross))
        factor = divide_or_nan(mock_powers.mean(axis=0), mock_minimal.mean(axis=0))
        is_usable = TransferFunction.from_powers(mock_minimal, self._signal).is_significant
        variance = estimate_variance(np.where(is_usable, mock_powers - factor * mock_minimal, np.nan), expected)
        difference = power - factor * self._cells.average_radial(cross)
        threshold = _DISAGREEMENT_SIGMA * np.sqrt(variance * self._sample_factor) * scale
        return np.copysign(_subtract_in_quadrature(difference, threshold), difference)

    def _correct_cylindrical(self, signal_transfer: FloatArray, is_contaminated: BoolArray) -> FloatArray:
        """Return the corrected cylindrical power, with NaN where it has a weak transfer or residual foreground."""
        cells = self._cells
        transfer = TransferFunction.from_powers(
            *map(cells.average_cylindrical, (self._recovered, self._mocks.inputs.signal))
        )
        contaminated_counts = cells.counts * (is_contaminated[cells.radial_bin] & (cells.radial_bin >= 0))
        is_clean = (cells.average_cylindrical(contaminated_counts) < 0.5) & ~(
            transfer.mean - MIN_SIGNIFICANCE * transfer.scatter / np.sqrt(len(transfer.by_mock))
            > signal_transfer / (1 - _MAX_FOREGROUND_FRACTION)
        )
        is_usable = transfer.is_significant & (signal_transfer >= MIN_TRANSFER) & is_clean
        return divide_or_nan(cells.average_cylindrical(self._observed.cross), np.where(is_usable, transfer.mean, 0))

    def _build_cell_matrix(self, is_usable: BoolArray, pool_bins: float) -> FloatArray:
        """Return the 2D correction: each cell's surviving power, plus the mocks' missing power scaled to the data.

        For Gaussian modes with signal power S and noise power N in each half, the cross-power has a variance
        ∝ (S + N)² + S² and a covariance ∝ 2 S² with the true power. The weights below minimise the expected error; any
        weights would be unbiased.
        """
        cells = self._cells
        original, recovered = self._mocks.inputs.signal.mean(axis=0), self._recovered.mean(axis=0)
        signal = original / cells.counts
        noise_power = cells.average_radial(2 * self._observed.half_difference)
        noise = divide_or_nan(noise_power, np.where(is_usable, self._transfer.mean, 0))[cells.radial_bin]
        inverse_variance = np.nan_to_num(divide_or_nan(signal, (signal + noise) ** 2 + signal**2))
        inverse_variance[cells.radial_bin < 0] = 0
        surviving = cells.averaging_matrix * (2 * signal * inverse_variance)
        missing = cells.average_radial(original) - surviving @ recovered

        offsets = np.arange(len(cells.k))[:, None] - cells.radial_bin
        weights = inverse_variance * (np.exp(-0.5 * (offsets / pool_bins) ** 2) if pool_bins else offsets == 0)
        amplitude = divide_or_nan(weights, (weights @ recovered * is_usable)[:, None])
        return np.asarray(surviving + missing[:, None] * amplitude)


def score_corrected_power(cells: ModeCells, spectra: dict[str, FloatArray]) -> dict[str, float | None]:
    """Return the scores of the corrected power against the truth."""
    truth, power, error = (spectra[f"power_{name}"] for name in ("truth", "corrected", "corrected_error"))
    # An unrecoverable bin deviates by 100%: omitting it would reward a cleaner for destroying it.
    deviation = np.abs(np.where(spectra["unrecoverable"] == 1, 0, power) - truth)
    return {
        "deviation_corrected": cells.compute_score(divide_or_nan(deviation, truth)),
        "coverage": cells.compute_score((deviation <= error).astype(float), np.isfinite(error) & (truth > 0)),
    }


def _subtract_in_quadrature(values: FloatArray, threshold: FloatArray) -> FloatArray:
    """Return √(values² − threshold²), or 0 where that is imaginary or unknown."""
    return np.sqrt(np.fmax(values**2 - threshold**2, 0))
