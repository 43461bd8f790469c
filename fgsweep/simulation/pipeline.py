"""The stages of a simulated observation: sky patch, simulation and post-processing."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from fgsweep.core.arrays import FloatArray, IntArray
from fgsweep.core.threads import limit_blas_threads, map_blocks
from fgsweep.errors import InputError, SettingsError
from fgsweep.simulation.channel_blocks import read_planes, split_channels, write_planes
from fgsweep.simulation.foregrounds.emission import ForegroundModes
from fgsweep.simulation.foregrounds.leakage import draw_leakage_emission
from fgsweep.simulation.foregrounds.models import draw_foreground_emission, project_patch
from fgsweep.simulation.foregrounds.settings import Patch, build_foreground_patch
from fgsweep.simulation.instrument.convolution import BeamConvolution
from fgsweep.simulation.instrument.noise import draw_noise_cube_mk
from fgsweep.simulation.instrument.systematics import compute_beam_width_scales, draw_flagged_channels, draw_gains
from fgsweep.simulation.light_cone import add_beam_margin
from fgsweep.simulation.masking import build_mask_window, find_observed_voxels
from fgsweep.simulation.observation import Observation
from fgsweep.simulation.postprocessing import PostProcessor
from fgsweep.simulation.random_streams import RandomStream
from fgsweep.simulation.settings import MapGeometry, Scene, SimulatedScene
from fgsweep.simulation.signal.galaxy_counts import sample_galaxy_overdensity
from fgsweep.simulation.signal.tracers import compute_channel_temperatures_mk, draw_tracer_densities, list_tracers
from fgsweep.simulation.sky_files.directory import SkyDirectory


@runtime_checkable
class SurveyMap(MapGeometry, Protocol):
    """An imported map: its geometry, its values with NaN where unobserved, and its weights."""

    @property
    def data(self) -> FloatArray: ...
    @property
    def weights(self) -> FloatArray | None: ...


def simulate(*, geometry: SurveyMap | None = None, sky_dir: Path | str | None = None, **settings: Any) -> Observation:
    """Simulate a single-dish 21 cm observation.

    Parameters
    ----------
    geometry : map, optional
        A map from `fgsweep.survey.read`. Its pixels, footprint, channels and flags are simulated instead of a box,
        and its weights are the hit counts that scale the noise.
    sky_dir : path, optional
        The directory that file names in the settings are relative to. Defaults to FGSWEEP_SKY_DIR, or else
        ~/.cache/fgsweep/sky.
    **settings
        The scene settings of a specification, with one value each. A block of settings is a dict.

        - `seed` (0): seeds every random stream.
        - `resolution` (150) and `channels` (as `resolution`): pixels per side, and frequency channels.
        - `box`: `size_mpc` (1250), `redshift` (0.3), `longitude_deg`, `latitude_deg`.
        - `field`, instead of `box` and `resolution`: `ra_deg`, `dec_deg`, `width_deg`, `height_deg`, `pixel_deg`,
          `low_mhz`, `high_mhz`.
        - `cosmology`, `signal`, `galaxies`: the matter power spectrum and its two tracers. `signal.model` is
          "lognormal" (default), "gaussian", "zeldovich" or "paper".
        - `foreground`: "synthetic" (default), "gsm2016", "psm" or "healpix", or a dict with `model`.
        - `beam`: "katbeam" (default), "gaussian" or "none", or a dict with `model`, which may also be "file".
        - `noise`, `systematics`: thermal noise and instrumental errors.
        - `mask` (False) and `resmooth_deg` (0): post-processing.

        docs/simulation.md lists every field.

    Returns
    -------
    Observation
        `data`, `truth`, `foreground` and `noise` in mK, and the `galaxies` overdensity, each of shape
        (x, y, frequency), with their `grid`.

    Raises
    ------
    InputError
        If a setting is unknown or out of range, or a sky file is missing or unreadable.
    FgsweepError
        If a public sky file cannot be downloaded.

    Examples
    --------
    >>> simulate(resolution=32, seed=1, noise={"hours_per_deg2": 1}).data.shape
    (32, 32, 32)
    """
    if geometry is not None and not isinstance(geometry, SurveyMap):
        raise InputError(
            f"geometry is a {type(geometry).__name__}. Pass a map from fgsweep.survey.read, "
            "or use the name of an imported map in a specification."
        )
    scene = SimulatedScene.parse(settings | ({} if geometry is None else {"geometry": "map"}))
    sky = SkyDirectory(sky_dir)
    scene = scene.bind_sky_directory(sky)
    return postprocess_observation(simulate_observation(scene, sky=sky, geometry=geometry), scene)


@limit_blas_threads()
def simulate_observation(
    scene: SimulatedScene,
    templates: Mapping[str, FloatArray] | None = None,
    *,
    sky: SkyDirectory | None = None,
    geometry: SurveyMap | None = None,
) -> Observation:
    """Simulate gain × beam ∗ (foreground + signal) + noise, without the mask or re-smoothing.

    `templates` are the foreground's projected maps; without them, they are projected from the files in `sky`.
    `geometry` is the map that `scene.geometry` names.
    """
    grid, stream = scene.build_grid(geometry), RandomStream(scene.seed)
    sky_grid, crop = add_beam_margin(grid)
    if templates is None:
        templates = _load_templates(build_foreground_patch(scene.foreground, sky_grid), sky or SkyDirectory())
    components = draw_foreground_emission(scene.foreground, templates, sky_grid, stream.spawn_child("foreground"))
    components += draw_leakage_emission(scene.systematics, scene.foreground, sky_grid, stream.spawn_child("leakage"))
    foreground = ForegroundModes(components, sky_grid)
    tracers = list_tracers(scene, grid.redshift, galaxies=True)
    hi_density, galaxies = draw_tracer_densities(scene, sky_grid, tracers, stream)
    galaxies = np.ascontiguousarray(galaxies[crop])
    sample_galaxy_overdensity(galaxies, scene, grid, stream.spawn_child("galaxies"))
    temperatures_mk = compute_channel_temperatures_mk(scene, grid)
    gains = draw_gains(scene.systematics, grid, stream.spawn_child("gains"))
    width_scales = compute_beam_width_scales(scene.systematics, grid)
    data, truth = np.empty(grid.shape), hi_density if grid.periodic else np.empty(grid.shape, np.float32)

    def observe_block(channels: slice) -> None:
        convolve = BeamConvolution(scene.beam, sky_grid, channels, width_scales)
        signal_mk = convolve(read_planes(hi_density, channels))[:, *crop]
        signal_mk *= temperatures_mk[channels, None, None]
        data_mk = convolve.convolve_modes(foreground.compute_block(channels))[:, *crop]
        data_mk += signal_mk
        data_mk *= gains[channels]
        write_planes(data, channels, data_mk)
        write_planes(truth, channels, signal_mk)

    map_blocks(observe_block, split_channels(grid.shape[2]))
    flagged_channels = draw_flagged_channels(scene.systematics, grid.shape[2], stream.spawn_child("flags"))
    weights = None if geometry is None else _extract_hit_counts(geometry, flagged_channels)
    noise = draw_noise_cube_mk(scene.noise, scene.systematics, grid, weights, stream.spawn_child("noise"))
    data += noise
    data[..., flagged_channels] = np.nan
    if weights is not None:
        data[weights == 0] = np.nan
    scene = scene.strip_postprocessing()
    return Observation(scene, grid, data, truth=truth, noise=noise, galaxies=galaxies, weights=weights)


def _extract_hit_counts(geometry: SurveyMap, flagged_channels: IntArray) -> FloatArray:
    """Return the map's weights, or 1 if it has none, with 0 for unobserved voxels; shape (x, y, frequency)."""
    weights = np.ones(1) if geometry.weights is None else geometry.weights
    hit_counts = np.where(find_observed_voxels(geometry.data, weights), weights, 0).astype(np.float32)
    hit_counts[..., flagged_channels] = 0
    if np.count_nonzero(hit_counts.any(axis=(0, 1))) < 2:
        raise InputError("systematics: with the geometry map's own flags, fewer than 2 channels remain. Flag fewer.")
    return hit_counts


def _load_templates(patch: Patch | None, sky: SkyDirectory) -> dict[str, FloatArray]:
    if patch is None:
        return {}
    return _project_patch_cached(patch, sky.path, tuple(map(sky.get_file_signature, patch.get_sky_files().values())))


@lru_cache(maxsize=4)
def _project_patch_cached(patch: Patch, sky_dir: Path, _file_signatures: object) -> dict[str, FloatArray]:
    return project_patch(patch, SkyDirectory(sky_dir))


@limit_blas_threads()
def postprocess_observation(observation: Observation, scene: Scene) -> Observation:
    """Mask, inpaint and re-smooth an observation's data, truth, noise and partner map."""
    if scene.mask is None and scene.resmooth_deg is None:
        return replace(observation, scene=scene)
    frequencies_mhz = observation.grid.frequencies_mhz
    # The width of a beam from a file is unknown when the scene is validated.
    if errors := list(scene.find_band_errors(frequencies_mhz[0], frequencies_mhz[-1])):
        raise SettingsError(errors)
    window = None if scene.mask is None else build_mask_window(scene.mask, observation)
    postprocess = PostProcessor(scene, observation.grid, window, observation.data, observation.weights)
    partner = observation.partner
    if partner is not None:
        partner = PostProcessor(scene, observation.grid, window, partner, observation.partner_weights)(
            partner, has_foreground=True
        )
    truth, noise = (
        None if component is None else postprocess(component) for component in (observation.truth, observation.noise)
    )
    data = postprocess(observation.data, has_foreground=True)
    return replace(observation, scene=scene, data=data, truth=truth, noise=noise, window=window, partner=partner)
