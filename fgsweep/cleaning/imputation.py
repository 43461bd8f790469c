"""Impute the missing voxels of partly observed pixels from a low-rank model of the foreground.

The modes are fitted to the observed voxels by alternating least squares, so no pixel has to be complete. The rank
increases until the residual is consistent with noise. The mean spectrum is one of the modes, which makes each
pixel's imputed values a linear function of that pixel alone.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fgsweep.core.arrays import BoolArray, FloatArray, IntArray

MAX_MODES = 24
SAMPLE_PIXEL_COUNT = 2048
"""The modes are fitted on about this many pixels, then refined with one step on all pixels."""
_MIN_PIXELS_PER_CHANNEL = 128
_MAX_POLYNOMIAL_START_RANK = 4
"""Up to this rank, polynomials are tried as a second initial guess. If regions of the map observe different
parts of the band, the residual's mode alone can lead to a local minimum."""
_MAX_STEPS = 200
_CONVERGENCE_TOLERANCE = 0.01
"""The fit has converged when one step lowers the residual variance by less than this fraction."""
_RELATIVE_VARIANCE_FLOOR = 1e-22
"""Residual variance below this fraction of the data's mean square is rounding error."""
_BLOCK_ROW_COUNT = 2048

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _LowRankModel:
    spectra: FloatArray
    """Orthonormal columns, shape (d, r)."""
    power: FloatArray
    """The mean square amplitude of each mode, shape (r,)."""
    noise_variance: float
    """The residual variance of a voxel of unit weight."""

    def estimate_amplitudes(self, values: FloatArray, observed: FloatArray, weights: FloatArray) -> FloatArray:
        """Return the posterior mean amplitudes, shape (N, r). The prior constrains sparsely observed pixels."""
        return _solve_masked_ridge(
            values, observed, self.spectra, np.outer(self.noise_variance / weights, 1 / self.power)
        )


def fit_imputer(
    matrix: FloatArray, missing: BoolArray, weights: FloatArray | None
) -> Callable[[FloatArray], FloatArray]:
    """Fit a linear map that returns a copy of `matrix`, or of a component of it, with `missing` entries imputed.

    `matrix` has shape (N, d) and includes the channel means. `weights` has shape (N,). Missing entries are never read.
    """
    pixel_weights = np.ones(len(matrix)) if weights is None else weights
    values, observed = np.where(missing, 0.0, matrix), (~missing).astype(float)
    if not values.any():
        return lambda component: np.where(missing, 0.0, component)
    sample = _sample_pixels(values, missing)
    model = _fit_increasing_rank(values[sample], observed[sample], pixel_weights[sample])
    if len(sample) < len(values):
        model, _ = _update_model(model, values, observed, pixel_weights)
    incomplete_rows = np.flatnonzero(missing.any(axis=1))

    def impute(component: FloatArray) -> FloatArray:
        filled = np.array(component, dtype=np.float64)
        for start in range(0, len(incomplete_rows), _BLOCK_ROW_COUNT):
            rows = incomplete_rows[start : start + _BLOCK_ROW_COUNT]
            gaps = missing[rows]
            observed_values = np.where(gaps, 0.0, filled[rows])
            amplitudes = model.estimate_amplitudes(observed_values, (~gaps).astype(float), pixel_weights[rows])
            filled[rows] = np.where(gaps, amplitudes @ model.spectra.T, observed_values)
        return filled

    return impute


def _sample_pixels(values: FloatArray, missing: BoolArray) -> IntArray:
    """Select random pixels, plus the brightest ones and a minimum number that observe each channel."""
    order = np.random.default_rng(0).permutation(len(values))
    is_selected = np.zeros(len(values), bool)
    is_selected[order[:SAMPLE_PIXEL_COUNT]] = True
    is_selected[np.argsort(values.max(axis=1))[-_MIN_PIXELS_PER_CHANNEL:]] = True
    for channel in np.flatnonzero((~missing[is_selected]).sum(axis=0) < _MIN_PIXELS_PER_CHANNEL):
        is_selected[order[~missing[order, channel]][:_MIN_PIXELS_PER_CHANNEL]] = True
    return np.flatnonzero(is_selected)


def _fit_increasing_rank(values: FloatArray, observed: FloatArray, weights: FloatArray) -> _LowRankModel:
    """Start from the rms spectrum, and add the residual's leading mode while it is significant."""
    pixel_count, channel_count = values.shape
    max_rank = max(1, min(MAX_MODES, channel_count // 2, pixel_count // 2))
    mean_square = float(np.sum(values**2) / observed.sum())
    rms_spectrum = np.copysign(np.sqrt(np.sum(values**2, axis=0) / observed.sum(axis=0)), values.sum(axis=0))
    start = _LowRankModel(
        rms_spectrum[:, None] / np.linalg.norm(rms_spectrum),
        np.array([mean_square * channel_count]),
        mean_square * 1e-6,
    )
    model, residual = _iterate_to_convergence(start, values, observed, weights)
    smooth_basis = model.spectra * np.polynomial.legendre.legvander(
        np.linspace(-1, 1, channel_count), _MAX_POLYNOMIAL_START_RANK - 1
    )
    while (rank := len(model.power) + 1) <= max_rank and model.noise_variance > _RELATIVE_VARIANCE_FLOOR * mean_square:
        if (spectrum := _find_significant_mode(residual * np.sqrt(weights)[:, None])) is None:
            break
        starts = [
            np.column_stack([model.spectra, spectrum]),
            *([smooth_basis[:, :rank]] * (rank <= _MAX_POLYNOMIAL_START_RANK)),
        ]
        power, noise_variance = (
            np.append(model.power, model.noise_variance * channel_count),
            model.noise_variance * 1e-2,
        )
        fits = [
            _iterate_to_convergence(
                _LowRankModel(np.linalg.qr(spectra).Q, power, noise_variance), values, observed, weights
            )
            for spectra in starts
        ]
        model, residual = min(fits, key=lambda fit: fit[0].noise_variance)
    return model


def _find_significant_mode(residual: FloatArray) -> FloatArray | None:
    """Return the residual's leading spectrum, or None if its eigenvalue is under twice the Marchenko–Pastur edge."""
    pixel_count, channel_count = residual.shape
    rms = np.linalg.norm(residual, axis=0)
    whitened = residual / np.maximum(rms, 1e-6 * rms.max())
    spectrum = whitened[np.argmax(np.sum(whitened**2, axis=1))]
    for _ in range(8):
        spectrum = (whitened @ (spectrum / np.linalg.norm(spectrum))) @ whitened
    edge = (1 + np.sqrt(channel_count / pixel_count)) ** 2
    return spectrum * rms if np.linalg.norm(spectrum) > 2 * edge else None


def _iterate_to_convergence(
    model: _LowRankModel, values: FloatArray, observed: FloatArray, weights: FloatArray
) -> tuple[_LowRankModel, FloatArray]:
    previous_variance = np.inf
    for _ in range(_MAX_STEPS):
        model, residual = _update_model(model, values, observed, weights)
        if model.noise_variance > (1 - _CONVERGENCE_TOLERANCE) * previous_variance:
            break
        previous_variance = model.noise_variance
    else:
        logger.warning("The imputation of missing voxels did not converge in %d steps.", _MAX_STEPS)
    return model, residual


def _update_model(
    model: _LowRankModel, values: FloatArray, observed: FloatArray, weights: FloatArray
) -> tuple[_LowRankModel, FloatArray]:
    """Run one alternating least-squares step. Return the new model and its (N, d) residual."""
    sqrt_weights = np.sqrt(weights)[:, None]
    maps, triangle = np.linalg.qr(model.estimate_amplitudes(values, observed, weights) * sqrt_weights)
    weighted = values * sqrt_weights
    prior = np.maximum(np.diag(triangle) ** 2, model.noise_variance) / values.shape[1]
    spectra = _solve_masked_ridge(
        weighted.T, observed.T, maps, np.broadcast_to(model.noise_variance / prior, model.spectra.shape)
    )
    residual = maps @ spectra.T
    residual *= observed
    np.subtract(weighted, residual, out=residual)
    axes, singular, _ = np.linalg.svd(spectra, full_matrices=False)
    noise_variance = max(
        float(np.vdot(residual, residual) / observed.sum()),
        _RELATIVE_VARIANCE_FLOOR * singular[0] ** 2 / observed.size / 2,
    )
    residual /= sqrt_weights
    return _LowRankModel(axes, np.maximum(singular**2 / weights.sum(), noise_variance), noise_variance), residual


def _solve_masked_ridge(values: FloatArray, observed: FloatArray, basis: FloatArray, ridge: FloatArray) -> FloatArray:
    """Regress the observed entries of each row of `values` (n, m) on `basis` (m, r). Return shape (n, r)."""
    rank = basis.shape[1]
    gram = observed @ (basis[:, :, None] * basis[:, None, :]).reshape(len(basis), -1)
    diagonal = gram[:, :: rank + 1]
    diagonal += np.maximum(ridge, 1e-14)
    return np.linalg.solve(gram.reshape(-1, rank, rank), (values @ basis)[..., None])[..., 0]
