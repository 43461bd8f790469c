"""The spectra and scores of a cleaned cube against the truth, the components of the data and the galaxies."""

import math
from functools import cached_property

import numpy as np

from fgsweep.cleaning.cube import Cube
from fgsweep.cleaning.factored import FactoredCube
from fgsweep.cleaning.interface import Cleaned
from fgsweep.core.arrays import FloatArray
from fgsweep.errors import CleaningError
from fgsweep.metrics.bins import LARGE_SCALES_BELOW_PER_MPC, build_binning, compute_centres, divide_or_nan
from fgsweep.metrics.catalogue import GalaxyField
from fgsweep.metrics.light_cone import LightConeEstimator, LightConeRegridder
from fgsweep.metrics.power import PowerEstimator, Transform
from fgsweep.metrics.scores import PartialScores
from fgsweep.metrics.settings import SpectrumSettings
from fgsweep.metrics.window import build_window
from fgsweep.simulation.light_cone import is_light_cone
from fgsweep.simulation.observation import Observation
from fgsweep.simulation.settings import SimulatedScene

_LARGE_SCALE_K_MAX_PER_MPC = 0.11
"""With the default bins, the residuals and galaxies of a simulation are measured only up to this wavenumber."""


def build_estimator(observation: Observation, settings: SpectrumSettings, cache_owner: Cube) -> PowerEstimator:
    """Build the estimator that `settings` selects for `observation`."""
    window = build_window(observation, settings.taper)
    grid = window.footprint.grid
    if not is_light_cone(grid) or settings.regrid is False or min(grid.pixels) == 1:
        binning = build_binning(window.footprint.box, settings, math.inf, periodic=grid.periodic)
        return PowerEstimator(window, binning, cache_owner)
    k_max = None if settings.k_bins is None else settings.k_bins.max
    regridder = LightConeRegridder(grid, window.sky > 0, observation.scene.cosmology, k_max)
    binning = build_binning(regridder.box, settings, regridder.k_max, periodic=False)
    return LightConeEstimator(window, binning, cache_owner, regridder)


class ObservationComparison:
    """The estimator and the transforms that all trials on one observation share."""

    def __init__(self, observation: Observation, settings: SpectrumSettings, cube: Cube) -> None:
        self._observation = observation
        self.estimator = self._large_scales = build_estimator(observation, settings, cube)
        if isinstance(observation.scene, SimulatedScene) and settings.k_bins is None:
            self._large_scales = self.estimator.restrict_to_large_scales(_LARGE_SCALE_K_MAX_PER_MPC)

    @cached_property
    def catalogue(self) -> GalaxyField | None:
        """The galaxies, or None if there are none inside the window."""
        if self._observation.galaxies is None:
            return None
        catalogue = GalaxyField(self._observation, self._observation.galaxies, self._large_scales)
        return catalogue if catalogue.overlap else None

    def transform_galaxies(self, overdensity: FloatArray) -> Transform | None:
        return None if self.catalogue is None else self.catalogue.transform(overdensity)

    def compare(self, cleaned: Cleaned, transform: Transform) -> PartialScores:
        """Measure `cleaned`, whose transform by `estimator` is `transform`."""
        cells = self.estimator.cells
        truths = [] if self._truth is None else [self._truth[0]]
        power, *cross = self.estimator.compute_powers(transform, *truths)
        if not np.isfinite(power).all():
            raise CleaningError("The cleaned cube is not finite at every observed voxel.")
        result = PartialScores()
        result.spectra.update(
            k=cells.k,
            mode_count=cells.mode_count,
            scored=cells.scored.astype(float),
            k_perp=compute_centres(cells.binning.k_perp_edges),
            k_par=compute_centres(cells.binning.k_par_edges),
            power_cleaned=cells.average_radial(power),
            power_cleaned_2d=cells.average_cylindrical(power),
        )
        if self._truth is not None:
            result.spectra.update(self._truth[1], power_cross=cells.average_radial(cross[0]))
            self._add_errors(result, self._large_scales.subtract(transform, self._truth[0]))
            self._add_residuals(result, cleaned, transform)
        if self.catalogue is not None:
            self._add_galaxies(result, transform, self.catalogue)
        return result

    def _add_errors(self, result: PartialScores, error: Transform) -> None:
        cells, spectra = self.estimator.cells, result.spectra
        truth = spectra["power_truth"]
        spectra["ratio"] = divide_or_nan(spectra["power_cleaned"], truth)
        spectra["ratio_2d"] = divide_or_nan(spectra["power_cleaned_2d"], spectra["power_truth_2d"])
        deviation, is_large_scale = np.abs(spectra["ratio"] - 1), cells.k < LARGE_SCALES_BELOW_PER_MPC
        result.scores.update(
            deviation=cells.compute_score(deviation),
            deviation_large=cells.compute_score(deviation, is_large_scale),
            deviation_small=cells.compute_score(deviation, ~is_large_scale),
            signal_loss=cells.compute_score(1 - divide_or_nan(spectra["power_cross"], truth)),
            map_error=cells.compute_score(divide_or_nan(self._large_scales.compute_spectra(error)[0], truth)),
        )

    def _add_residuals(self, result: PartialScores, cleaned: Cleaned, transform: Transform) -> None:
        if cleaned.filter is None:
            return
        estimator = self._large_scales
        components = {"foreground": self._observation.foreground, "noise": self._observation.noise}
        for name, component in components.items():
            if component is None:
                continue
            residual, maps = cleaned.filter(component), None
            # A filter that acts across pixels subtracts the same maps from every component.
            if isinstance(residual, FactoredCube) and isinstance(cleaned.cube, FactoredCube):
                maps = transform.maps if residual.maps is cleaned.cube.maps else None
            [power] = estimator.compute_spectra(estimator.transform(residual, maps))
            ratio = divide_or_nan(power, result.spectra["power_truth"])
            result.spectra[f"power_{name}"] = power
            result.scores[f"{name}_residual"] = estimator.cells.compute_score(ratio)

    def _add_galaxies(self, result: PartialScores, transform: Transform, catalogue: GalaxyField) -> None:
        [cross] = catalogue.compute_cross_spectra(transform, catalogue.observed)
        result.spectra.update(power_galaxies=catalogue.observed_power, power_galaxy_cross=cross)
        if self._truth is not None:
            correlation = divide_or_nan(cross, np.sqrt(result.spectra["power_truth"] * catalogue.observed_power))
            result.spectra["galaxy_correlation"] = correlation
            result.scores["galaxy_correlation"] = self._large_scales.cells.compute_score(correlation)

    @cached_property
    def _truth(self) -> tuple[Transform, dict[str, FloatArray]] | None:
        if self._observation.truth is None:
            return None
        truth, cells = self.estimator.transform(self._observation.truth), self.estimator.cells
        [power] = self.estimator.compute_powers(truth)
        return truth, {"power_truth": cells.average_radial(power), "power_truth_2d": cells.average_cylindrical(power)}
