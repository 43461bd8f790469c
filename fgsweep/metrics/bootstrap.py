"""Mock observations that resemble the data: a parametric bootstrap. Nothing here reads the truth.

A conservative PCA, the reference cleaner, splits each map in two. What it removes becomes the mock foreground, less
the signal and noise expected in those modes. What it leaves fixes the amplitude of the mock signal and of the noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from fgsweep.cleaning.channel_filter import project_out_modes
from fgsweep.cleaning.cleaners.pca import PCA
from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.modes import suggest_modes
from fgsweep.core.arrays import FloatArray
from fgsweep.errors import InputError
from fgsweep.metrics.amplitude_fit import (
    AmplitudeFit,
    FitBins,
    fit_auto_power,
    fit_common_noise,
    fit_cross_power,
    split_noise_levels,
)
from fgsweep.metrics.amplitude_match import AmplitudeMatcher, compute_cylindrical_powers
from fgsweep.metrics.basis import compute_k_perp, filter_maps
from fgsweep.metrics.bins import Binning, ComovingBox, compute_centres, divide_or_nan, find_bin_indices
from fgsweep.metrics.footprint import Footprint
from fgsweep.metrics.halves import ObservedMap
from fgsweep.metrics.mock_foreground import ForegroundExtractor, count_foreground_modes
from fgsweep.metrics.mock_noise import CorrelatedNoise, NoiseModel, fit_correlated_noise, fit_noise_profile
from fgsweep.metrics.power import PowerEstimator
from fgsweep.metrics.stripes import Stripes, detect_stripes
from fgsweep.metrics.window import build_window
from fgsweep.simulation.mocks import draw_gaussian_tracers, draw_mock_signal, draw_mock_tracers
from fgsweep.simulation.observation import Observation
from fgsweep.simulation.postprocessing import PostProcessor
from fgsweep.simulation.random_streams import RandomStream

_EXTRA_REFERENCE_MODES = 2
"""Added to the suggested count, because a foreground mode can hide in the eigenvalue plateau yet dominate low k⊥."""
_MAX_REDUCED_CHI2, _MIN_IMPROVEMENT = 2.5, 0.75
"""A fit with a larger χ² per bin is poor. More modes improve it if they multiply χ² by less than the second value."""
_COMMON_NOISE_IMPROVEMENT = 0.6
"""The halves share a white contaminant if including it multiplies χ² by less than this, and gives a good fit."""
_MAX_CORRELATED_RATIO = 10
"""A mode of the halves' difference with this many times the variance of white noise stands out in the halves
themselves, and is part of their mock foreground."""
_PILOT_INDEX = 2**30
"""The index of the mock that is fitted to the data. It is above that of every other mock."""
_PILOT_VOLUME_MPC3, _MAX_PILOT_COUNT = 4e8, 4
"""Pilots are drawn until they fill this volume, because in a smaller one the signal's strongest modes vary widely."""
_RING_COUNT, _BAND_COUNT = 16, 12
_MIN_FITTED_SURVIVAL = 0.5
"""Bins in which the reference cleaner leaves less signal than this times the median bin's fraction are not fitted."""


@dataclass(frozen=True, eq=False)
class MockObservation:
    """One realisation. Cubes are (x, y, frequency), in mK."""

    signal: FloatArray
    amplitude: float
    """The power of `signal` over that of the scene's signal model."""
    galaxies: FloatArray | None
    """The overdensity that traces `signal`, without shot noise."""
    foreground_free: list[FloatArray]
    """Signal plus the noise that is flat in k∥, for each observed map. The null test expects only that noise."""
    maps: list[ObservedMap]
    correlated_difference: FloatArray | None
    """Half of the difference between the halves' correlated noise, which `foreground_free` omits."""


class _ReferenceFit(NamedTuple):
    """The fits to what the reference cleaner leaves."""

    mode_count: int
    signal: AmplitudeFit
    noise_models: list[NoiseModel]
    stripes: Stripes | None
    common_noise: NoiseModel | None


class BootstrapModel:
    """The foreground, signal amplitude and noise of `maps`, as returned by `list_maps`."""

    def __init__(self, observation: Observation, maps: Sequence[ObservedMap]) -> None:
        self._observation, self._maps = observation, maps
        self._cubes = [half.cube for half in maps[-2:]]
        """The halves, or the only map."""
        scene, grid = observation.scene, observation.grid
        observed = np.any([np.isfinite(observed_map.cube.values) for observed_map in maps], axis=0)
        self._footprint = Footprint.from_mask(np.asarray(observed), grid, scene.cosmology)
        self._postprocessors = [
            PostProcessor(scene, grid, observation.window, observed_map.data, observed_map.weights)
            for observed_map in maps[-2:]
            if observation.window is not None or scene.resmooth_deg is not None
        ]
        window = build_window(observation)
        binning = _build_fit_binning(window.footprint.box)
        self._estimator = PowerEstimator(window, binning, maps[0].cube)
        self._rings = find_bin_indices(binning.k_perp_edges, compute_k_perp(self._footprint.box))
        self._rings[self._rings < 0] = _RING_COUNT - 1

        pilot, _ = self._draw_signal(_PILOT_INDEX, with_galaxies=False)
        mode_counts = _list_reference_mode_counts([observed_map.cube for observed_map in maps])
        mode_count, self._fit, self._noise_models, stripes, common_noise = self._select_reference(pilot, mode_counts)
        self._reference_mode_count = mode_count
        self.is_contaminated = mode_count > mode_counts[0] and _is_poor(self._fit)
        """Whether foreground remains after the reference cleaner: more modes improved the fit, but it is still poor."""
        pilot = self._apply_fitted_smoothing(pilot)
        self._matcher = AmplitudeMatcher(self._cubes, mode_count, self._estimator, self._fit, pilot)
        noises = self._draw_noises(self._noise_models, _PILOT_INDEX)
        self._correlated_noise = self._fit_correlated_noise(noises)
        noises = self._add_correlated_noise(noises, _PILOT_INDEX)
        pilots = self._draw_matched_pilots(pilot, noises[-2:])
        contaminants = [] if common_noise is None else self._draw_noises([common_noise] * 2, _PILOT_INDEX + 1)[-1:]
        noises = [sum(contaminants, noise) for noise in noises]
        if stripes is not None:
            contaminants.append(stripes.foreground)
        self._residual = np.nan_to_num(contaminants).sum(axis=0) if contaminants else None
        """The foreground that the reference cleaner leaves."""
        foregrounds = self._fit_foregrounds(pilots, noises, stripes)
        self._foreground_matrices = list(map(Cube.centre, self._cubes, cycle(foregrounds)))
        self._foregrounds = [each if self._residual is None else each + self._residual for each in foregrounds]
        minimal_count = count_foreground_modes(self._cubes[0], self._foreground_matrices[0], mode_count)
        self.minimal_cleaner = PCA(modes=minimal_count)
        """PCA without those last modes of the reference cleaner that hold mostly signal and noise."""

    def draw(self, index: int) -> MockObservation:
        """Draw realisation `index`."""
        signal, galaxies = self._draw_signal(index, with_galaxies=self._observation.galaxies is not None)
        signal, noises = self._apply_fitted_smoothing(signal), self._draw_noises(self._noise_models, index)
        total_noises = self._add_correlated_noise(noises, index)
        amplitude = self._matcher.match_amplitude(signal, self._foreground_matrices, total_noises[-2:], self._residual)
        signal = signal * np.float32(np.sqrt(amplitude))
        foreground_free = [signal + noise for noise in noises]
        foregrounds = cycle(self._foregrounds)
        cubes, difference = foreground_free, None
        if self._correlated_noise is not None:
            cubes = [signal + noise for noise in total_noises]
            difference = (total_noises[-2] - noises[-2] - total_noises[-1] + noises[-1]) / 2
        pairs = zip(self._maps, cubes, strict=True)
        maps = [replace(observed_map, data=next(foregrounds) + cube) for observed_map, cube in pairs]
        return MockObservation(signal, amplitude, galaxies, foreground_free, maps, difference)

    def draw_gaussian_signal(self, index: int, *, with_galaxies: bool) -> tuple[FloatArray, FloatArray | None]:
        """Draw a Gaussian signal with the expected power of the scene's model and, if requested, its galaxies."""
        fields = draw_gaussian_tracers(self._observation.scene, self._footprint.grid, index, galaxies=with_galaxies)
        signal, *galaxies = map(self._footprint.embed, fields)
        return self._apply_fitted_smoothing(self._postprocess_signal(signal)), next(iter(galaxies), None)

    def _draw_signal(self, index: int, *, with_galaxies: bool) -> tuple[FloatArray, FloatArray | None]:
        """Draw the post-processed signal at the scene's amplitude and, if requested, the galaxies."""
        scene, footprint, galaxies = self._observation.scene, self._footprint, None
        if (imported := self._observation.mocks) is not None:
            if len(imported) <= index < _PILOT_INDEX:
                raise InputError(
                    f"measure.mocks: the map was imported with {len(imported)} mocks. Use at most {len(imported)}."
                )
            # Imported mocks come without galaxies, so the signal is its own tracer.
            signal = np.nan_to_num(np.asarray(imported[index % len(imported)], np.float32))
            galaxies = signal if with_galaxies else None
        elif with_galaxies:
            signal, galaxies = map(footprint.embed, draw_mock_tracers(scene, footprint.grid, index))
        else:
            signal = footprint.embed(draw_mock_signal(scene, footprint.grid, index))
        return self._postprocess_signal(signal), galaxies

    def _postprocess_signal(self, signal: FloatArray) -> FloatArray:
        if not self._postprocessors:
            return signal
        # The maps' gaps can differ, and each map needs the signal wherever it is observed.
        first, last = self._postprocessors[0](signal), self._postprocessors[-1]
        return np.where(np.isnan(first), last(signal), first) if len(self._maps) == 2 else first

    def _apply_fitted_smoothing(self, signal: FloatArray) -> FloatArray:
        if self._fit.signal_gains is None:
            return signal
        gains = np.sqrt(self._fit.signal_gains, dtype=np.float32)[self._rings, None]
        return self._footprint.embed(filter_maps(np.nan_to_num(signal[self._footprint.slices]), gains))

    def _draw_noises(self, models: Sequence[NoiseModel], index: int) -> list[FloatArray]:
        """Draw the post-processed noise of each map, with NaN where it is unobserved."""
        stream = RandomStream(self._observation.scene.seed).spawn_child("bootstrap noise", index)
        noises = [self._footprint.embed(model.draw(stream.spawn_child(half))) for half, model in enumerate(models)]
        if self._postprocessors:
            noises = [postprocess(noise) for postprocess, noise in zip(self._postprocessors, noises, strict=True)]
        return self._prepend_mean(noises)

    def _add_correlated_noise(self, noises: list[FloatArray], index: int) -> list[FloatArray]:
        if (model := self._correlated_noise) is None:
            return noises
        stream = RandomStream(self._observation.scene.seed).spawn_child("correlated noise", index)
        return self._prepend_mean(
            [noise + model.draw(stream.spawn_child(half)) for half, noise in enumerate(noises[-2:])]
        )

    def _prepend_mean(self, noises: list[FloatArray]) -> list[FloatArray]:
        """Return the noise of each map from that of the halves. A simulation's first map is their mean."""
        return [(noises[0] + noises[1]) / 2, *noises] if len(self._maps) == 3 else noises

    def _fit_correlated_noise(self, white_noises: Sequence[FloatArray]) -> CorrelatedNoise | None:
        if len(self._maps) == 1:
            return None
        first, second = self._maps[-2:]
        difference = replace(first, data=first.cube.values - second.cube.values).cube
        # The halves of a simulation have the same foreground, so all of their difference is noise.
        max_ratio = np.inf if len(self._maps) == 3 else _MAX_CORRELATED_RATIO
        return fit_correlated_noise(difference, white_noises[-2] - white_noises[-1], self._footprint, max_ratio)

    def _select_reference(self, pilot: FloatArray, mode_counts: Sequence[int]) -> _ReferenceFit:
        """Return the fit for the reference cleaner's number of modes.

        Systematics can leave no plateau in the eigenvalues. Their residual does not have the signal's shape, so the
        number of modes is doubled for as long as the fit is poor and that improves it.
        """
        fit = self._fit_amplitudes(pilot, mode_counts[0])
        for next_count in mode_counts[1:]:
            if not _is_poor(fit.signal):
                break
            next_fit = self._fit_amplitudes(pilot, next_count)
            if next_fit.signal.chi2 > _MIN_IMPROVEMENT * fit.signal.chi2:
                break
            fit = next_fit
        return fit

    def _fit_amplitudes(self, pilot: FloatArray, mode_count: int) -> _ReferenceFit:
        """Fit the signal amplitude and the noise to what PCA with `mode_count` modes leaves."""
        cubes, compute_powers = self._cubes, partial(compute_cylindrical_powers, self._estimator)
        own_modes = [cube.axes[:, :mode_count] for cube in cubes]
        # The signal cancels in the halves' difference only if the same modes are removed from both.
        shared_modes = own_modes if len(cubes) == 1 else _merge_modes(cubes, own_modes)

        stripes: Stripes | None = None
        common_noise: NoiseModel | None = None

        def project(
            modes: Sequence[FloatArray], components: Sequence[FloatArray | None] = (None, None)
        ) -> list[FloatArray]:
            projected = [
                cube.restore(project_out_modes(cube, cube_modes, component))
                for cube, cube_modes, component in zip(cubes, modes, components, strict=False)
            ]
            return projected if stripes is None else [stripes.remove_modes(cube) for cube in projected]

        def project_mock_noise() -> list[FloatArray]:
            return project(shared_modes, self._draw_noises(models, _PILOT_INDEX)[-2:])

        def set_levels(model: NoiseModel, ring_levels: FloatArray) -> NoiseModel:
            return replace(model, mode_gains=np.sqrt(ring_levels, dtype=np.float32)[self._rings])

        stripes = detect_stripes(project(own_modes), self._footprint)
        models = [NoiseModel.from_weights(half, self._footprint) for half in self._maps[-2:]]
        residuals = project(shared_modes)
        cropped, mock_cropped = (
            [cube[self._footprint.slices] for cube in maps] for maps in (residuals, project_mock_noise())
        )
        profile = fit_noise_profile(cropped, mock_cropped, models[0].rms_mk)
        models = [NoiseModel(model.rms_mk * profile) for model in models]
        templates = [compute_powers(noise)[0] for noise in project_mock_noise()]

        signal = compute_powers(*project(own_modes, [pilot, pilot]))[-1]
        survival = np.nan_to_num(divide_or_nan(signal, compute_powers(pilot)[0]))
        cells = self._estimator.cells
        is_fitted = survival >= _MIN_FITTED_SURVIVAL * np.median(survival[signal > 0] if signal.any() else 0)
        centres = compute_centres(cells.binning.k_perp_edges), compute_centres(cells.binning.k_par_edges)
        bins = FitBins(cells.cylinder_mode_count * is_fitted, *centres)
        if len(cubes) == 1:
            fit = fit_auto_power(compute_powers(*residuals)[0], signal, templates[0], bins)
            levels = [np.asarray(fit.noise_levels)]
        else:
            first, cross = compute_powers(*residuals)
            noises = first - cross, compute_powers(residuals[1])[0] - cross
            levels = split_noise_levels(noises, templates, cells.cylinder_mode_count)
            first, cross = compute_powers(*project(own_modes))
            noise = np.maximum(first - cross, 0)
            fit = fit_cross_power(cross, noise, signal, bins)
            common_fit = fit_common_noise(cross, noise, signal, templates[0], bins)
            if common_fit.chi2 < _COMMON_NOISE_IMPROVEMENT * fit.chi2 and not _is_poor(common_fit):
                fit, common_noise = common_fit, set_levels(models[0], np.asarray(common_fit.noise_levels))
        models = list(map(set_levels, models, levels, strict=True))
        return _ReferenceFit(mode_count, fit, models, stripes, common_noise)

    def _draw_matched_pilots(self, first: FloatArray, noises: Sequence[FloatArray]) -> list[FloatArray]:
        """Return `first` and any further signals at the data's amplitude, given only the strong foreground modes."""
        count = min(math.ceil(_PILOT_VOLUME_MPC3 / math.prod(self._footprint.grid.size_mpc)), _MAX_PILOT_COUNT)
        others = (self._draw_signal(_PILOT_INDEX + index, with_galaxies=False)[0] for index in range(1, count))
        all_modes = (
            cube.axes[:, : max(self._reference_mode_count - _EXTRA_REFERENCE_MODES, 0)] for cube in self._cubes
        )
        foregrounds = [cube.centred @ modes @ modes.T for cube, modes in zip(self._cubes, all_modes, strict=True)]
        return [
            pilot * np.float32(np.sqrt(self._matcher.match_amplitude(pilot, foregrounds, noises)))
            for pilot in (first, *map(self._apply_fitted_smoothing, others))
        ]

    def _fit_foregrounds(
        self, signals: Sequence[FloatArray], noises: Sequence[FloatArray], stripes: Stripes | None
    ) -> list[FloatArray]:
        """Return the foreground that the reference cleaner removes from the first map and from any partner.

        Fitted separately, the weak modes of two halves would differ by chance. So the partner gets the first map's
        foreground, plus any modes that stand out in its difference from that.
        """
        extractor = ForegroundExtractor(self._footprint, self._rings, self._observation.window, signals)
        shared = extractor.extract_foreground(self._maps[0].cube, self._reference_mode_count, noises[0])
        if len(self._maps) != 2:
            return [shared]
        modelled = shared if stripes is None else shared + np.nan_to_num(stripes.foreground)
        difference = replace(self._maps[1], data=self._maps[1].data - modelled).cube
        return [shared, shared + extractor.extract_foreground(difference, suggest_modes(difference) or 0, noises[1])]


def _list_reference_mode_counts(cubes: Sequence[Cube]) -> list[int]:
    """Return the reference cleaner's initial number of modes, and its doublings up to a third of the channels."""
    limit = min(min(cube.channel_count, cube.pixel_count) for cube in cubes) // 3 or 1
    initial = max(suggest_modes(cube) or 0 for cube in cubes) + _EXTRA_REFERENCE_MODES
    return sorted({min(initial * factor, limit) for factor in (1, 2, 4, 8)})


def _is_poor(fit: AmplitudeFit) -> bool:
    return bool(fit.chi2 > _MAX_REDUCED_CHI2 * np.count_nonzero(fit.weights))


def _build_fit_binning(box: ComovingBox) -> Binning:
    """Return cylindrical bins that cover every mode of `box`, and are narrower at low k."""
    k_max = 1.001 * float(np.linalg.norm(box.max_k))
    harmonics = np.unique(np.geomspace(1, box.shape[2] // 2 + 1, _BAND_COUNT).round())
    k_perp_edges = 1.001 * np.hypot(*box.max_k[:2]) * np.linspace(0, 1, _RING_COUNT + 1) ** 1.5
    return Binning(np.array([0, k_max]), k_perp_edges, (np.r_[0, harmonics] - 0.5) * box.fundamental_k[2])


def _merge_modes(cubes: Sequence[Cube], modes: Sequence[FloatArray]) -> list[FloatArray]:
    """Return, for each cube, an orthonormal basis of all cubes' `modes` on its own observed channels."""
    merged = np.zeros((cubes[0].shape[2], len(cubes), modes[0].shape[1]))
    for index, (cube, vectors) in enumerate(zip(cubes, modes, strict=True)):
        merged[cube.good_channels, index] = vectors
    return [np.linalg.qr(merged[cube.good_channels].reshape(cube.channel_count, -1)).Q for cube in cubes]
