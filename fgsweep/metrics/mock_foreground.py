"""The foreground of a mock observation: the data's leading principal components, less their signal and noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.fft

from fgsweep.cleaning.beam_templates import predict_beam_leakage
from fgsweep.cleaning.cube import Cube
from fgsweep.core.arrays import FloatArray, IntArray
from fgsweep.metrics.basis import filter_maps
from fgsweep.metrics.bins import divide_or_nan
from fgsweep.metrics.footprint import Footprint

_RING_DETECTION_SIGMA = 3.5
"""A k⊥ ring of a component holds foreground if its power exceeds that of signal and noise by this many σ."""
_SELECTED_MODE_COUNT = 2
_COSMIC_DETECTION_SIGMA, _UNIT_SCATTER_VOLUME_MPC3 = 1.5, 5e5
"""Either detection must also exceed the scatter of the signal's strongest component between skies. On simulations that
is about √(this volume / the map's), or the squared fraction of its power due to selection, if that is greater."""
_MIN_DISTANT_FRACTION = 1 / 8
"""Channels are distant if more than this fraction of the band separates them."""
_MIN_FOREGROUND_FRACTION = 0.1
_LEAKAGE_DETECTION_RATIO = 3
"""A component holds beam leakage if the templates explain this many times the power that they do by chance."""


class _MockMaps(NamedTuple):
    """The (N, modes) maps of a mock signal plus noise."""

    removed: FloatArray
    """Along the data's leading components."""
    selected: FloatArray
    """Along its own strongest directions among the other components."""
    unselected: FloatArray
    """Along the data's next components."""
    selected_extent: float
    """The spectral extent of its strongest direction, which is the last of `selected`."""


@dataclass(frozen=True, eq=False)
class ForegroundExtractor:
    """Separates the foreground from signal and noise in the leading principal components of a cube."""

    footprint: Footprint
    rings: IntArray
    """The k⊥ ring of each `rfft2` mode of the footprint."""
    mask: FloatArray | None
    """Shape (x, y), 0 in inpainted pixels."""
    signals: Sequence[FloatArray]
    """Mock signals with the data's amplitude."""

    def extract_foreground(self, cube: Cube, mode_count: int, noise: FloatArray) -> FloatArray:
        """Return the channel means and the first `mode_count` components of `cube` in mK, shape (x, y, frequency).

        Each ring of each component is scaled so that adding a mock signal and a noise like `noise` restores its power.
        """
        modes = cube.axes[:, :mode_count]
        matrix, means = cube.get_matrix_and_means()
        amplitudes = (matrix - means) @ modes
        templates = _scatter_to_pixels(cube, np.column_stack([amplitudes, np.ones(len(amplitudes))]))
        if mode_count:
            mock_noise = np.subtract(*cube.get_matrix_and_means(noise), dtype=float)
            mocks = [_project_mock(cube, mode_count, signal, mock_noise) for signal in self.signals]
            # Beam leakage is pure foreground, and a cleaner may subtract it exactly, so only the rest is scaled.
            remainder = amplitudes - _detect_beam_leakage(cube, amplitudes, mocks)
            gains = self._compute_gains(cube, remainder, mocks)[self.rings]
            region = self.footprint.slices[:2]
            templates[*region, :-1] -= filter_maps(_scatter_to_pixels(cube, remainder)[region], 1 - gains)
        spectra = np.zeros((mode_count + 1, cube.shape[2]))
        spectra[:, cube.good_channels] = np.vstack([modes.T, means])
        return np.tensordot(templates, spectra, 1)

    def _compute_gains(self, cube: Cube, amplitudes: FloatArray, mocks: Sequence[_MockMaps]) -> FloatArray:
        """Return the factor of each ring of each component, shape (rings, modes)."""
        roots = np.ones((cube.pixel_count, 1)) if cube.weights is None else np.sqrt(cube.weights)[:, None]
        unmasked_roots = roots if self.mask is None else roots * self.mask[cube.good_pixels, None]

        def sum_ring_power(columns: FloatArray) -> FloatArray:
            sums = np.zeros((self.rings.max() + 1, columns.shape[1]))
            maps = _scatter_to_pixels(cube, columns * unmasked_roots)[self.footprint.slices[:2]]
            np.add.at(sums, self.rings, np.abs(scipy.fft.rfft2(maps, axes=(0, 1))) ** 2)
            return sums

        expected: FloatArray = np.mean([sum_ring_power(mock.removed) for mock in mocks], axis=0)
        null, selection_excess = _compute_null_power(cube.axes[:, : amplitudes.shape[1]], mocks, sum_ring_power)
        null = np.fmax(null, expected)
        volume_scatter = math.sqrt(_UNIT_SCATTER_VOLUME_MPC3 / math.prod(self.footprint.grid.size_mpc))
        margin = 1 + _COSMIC_DETECTION_SIGMA * max(selection_excess**2, volume_scatter)
        # The data's and the mock's power in a ring each have a relative variance of 2 / modes.
        ring_mode_counts = np.bincount(self.rings.ravel()) * np.count_nonzero(unmasked_roots) / self.rings.size
        thresholds = (1 + _RING_DETECTION_SIGMA * np.sqrt(4 / np.maximum(ring_mode_counts, 1))[:, None]) * margin
        observed = sum_ring_power(amplitudes)
        is_detected = null * thresholds < observed
        # A weak mode is undetected in most rings, but steers the cleaner, so the remaining rings are pooled.
        pooled_null, pooled_observed = (np.sum(power, axis=0, where=~is_detected) for power in (null, observed))
        pooled_fractions = np.where(
            margin * pooled_null < pooled_observed, divide_or_nan(pooled_null, pooled_observed), 1
        )
        fractions: FloatArray = np.where(is_detected, divide_or_nan(expected, observed), pooled_fractions)
        return np.sqrt(1 - fractions)


def count_foreground_modes(cube: Cube, foreground: FloatArray, limit: int) -> int:
    """Return the position of the last of the first `limit` modes that has much of its variance from `foreground`."""
    variances = np.average((foreground @ cube.axes[:, :limit]) ** 2, axis=0, weights=cube.weights)
    return int(np.flatnonzero(variances > _MIN_FOREGROUND_FRACTION * cube.eigenvalues[:limit]).max(initial=0)) + 1


def _compute_null_power(
    modes: FloatArray, mocks: Sequence[_MockMaps], sum_ring_power: Callable[[FloatArray], FloatArray]
) -> tuple[FloatArray, float]:
    """Return the (rings, modes) power of components that hold no foreground, and the fraction due to selection.

    PCA selects the directions in which signal and noise happen to be strongest, so the null is the mocks' own strongest
    component. Its power has a long upper tail, from peaks that occupy a few channels. Its power times its spectral
    extent has none, and a foreground extends over the band, so that product is what the null predicts.
    """
    selected = np.array([sum_ring_power(mock.selected) for mock in mocks])
    unselected_power = sum(float(sum_ring_power(mock.unselected).sum()) for mock in mocks) / _SELECTED_MODE_COUNT
    strongest_powers = selected[..., -1].sum(axis=1)
    power_ratio = min(unselected_power / total, 1) if (total := float(strongest_powers.sum())) else 1
    extended_power = strongest_powers @ [mock.selected_extent for mock in mocks] / len(mocks)
    # In a large volume no peak dominates a component, so one that is confined to a few channels is interference.
    extents = np.fmax(_compute_spectral_extents(modes), power_ratio**3)
    ring_fractions = selected.sum(axis=(0, 2)) / (selected.sum() or 1)
    return np.outer(ring_fractions, extended_power / extents), 1 - power_ratio


def _compute_spectral_extents(modes: FloatArray) -> FloatArray:
    """Return the weight that each column of `modes` gives to distant pairs of channels: 1 if flat, and 0 for a line."""
    channels = np.arange(len(modes))
    is_distant = np.abs(channels[:, None] - channels) > _MIN_DISTANT_FRACTION * len(modes)
    extents: FloatArray = np.sum(modes**2 * (is_distant @ modes**2), axis=0)
    return extents / is_distant.mean()


def _project_mock(cube: Cube, mode_count: int, signal: FloatArray, noise: FloatArray) -> _MockMaps:
    """Project an (x, y, frequency) `signal` plus a centred `noise` matrix on the components of `cube`."""
    mock = np.subtract(*cube.get_matrix_and_means(signal), dtype=float) + noise
    removed, kept = np.hsplit(mock @ cube.axes, [mode_count])
    weighted = kept if cube.weights is None else kept * cube.weights[:, None]
    own_modes = np.linalg.eigh(weighted.T @ kept).eigenvectors[:, -_SELECTED_MODE_COUNT:]
    extent = _compute_spectral_extents(cube.axes[:, mode_count:] @ own_modes)[-1]
    return _MockMaps(removed.copy(), kept @ own_modes, kept[:, :_SELECTED_MODE_COUNT].copy(), float(extent))


def _detect_beam_leakage(cube: Cube, amplitudes: FloatArray, mocks: Sequence[_MockMaps]) -> FloatArray:
    """Return the beam leakage in each of the (N, modes) maps `amplitudes`, or 0 where it is not significant.

    On a map that is a few dozen beams across, the templates explain much of the signal by chance. They are fitted on
    large scales, so a chance fit can be strong on small scales and yet reduce no variance.
    """
    predictions = predict_beam_leakage(cube, np.hstack([amplitudes, *(mock.selected for mock in mocks)]))
    leakage, chance = np.hsplit(predictions, [amplitudes.shape[1]])
    explained = np.mean(amplitudes**2 - (amplitudes - leakage) ** 2, axis=0)
    is_detected = explained > _LEAKAGE_DETECTION_RATIO * np.mean(chance**2)
    return np.asarray(leakage * is_detected)


def _scatter_to_pixels(cube: Cube, amplitudes: FloatArray) -> FloatArray:
    """Convert an (observed pixels, n) matrix to (x, y, n) maps that are 0 in unobserved pixels."""
    maps = np.zeros((*cube.shape[:2], amplitudes.shape[1]))
    maps[cube.good_pixels] = amplitudes
    return maps
