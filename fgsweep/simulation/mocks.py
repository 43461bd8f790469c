"""Mock signals and noise for measuring signal loss. Their random streams are independent of the truth's."""

from collections.abc import Sequence

import numpy as np

from fgsweep.core.arrays import FloatArray
from fgsweep.core.grid import Grid
from fgsweep.core.threads import limit_blas_threads, map_blocks
from fgsweep.errors import InputError
from fgsweep.simulation.channel_blocks import read_planes, split_channels, write_planes
from fgsweep.simulation.instrument.convolution import BeamConvolution
from fgsweep.simulation.instrument.noise import draw_noise_cube_mk
from fgsweep.simulation.light_cone import add_beam_margin
from fgsweep.simulation.observation import Observation
from fgsweep.simulation.postprocessing import PostProcessor
from fgsweep.simulation.random_streams import RandomStream
from fgsweep.simulation.settings import Scene, SimulatedScene
from fgsweep.simulation.signal.lognormal import Tracer
from fgsweep.simulation.signal.tracers import compute_channel_temperatures_mk, draw_tracer_densities, list_tracers


def draw_mock_signal(scene: Scene, grid: Grid, index: int) -> FloatArray:
    """Draw beam-convolved HI in mK, before post-processing, shape (x, y, frequency), float32.

    The mock depends only on the scene's seed, cosmology, signal and beam.
    """
    return _draw_mock(scene, grid, list_tracers(scene, grid.redshift, galaxies=False), index)[0]


def draw_mock_tracers(scene: Scene, grid: Grid, index: int) -> tuple[FloatArray, FloatArray]:
    """Draw the HI of `draw_mock_signal`, and the galaxy overdensity of the same realisation, without shot noise."""
    signal_mk, galaxies = _draw_mock(scene, grid, list_tracers(scene, grid.redshift, galaxies=True), index)
    return signal_mk, galaxies


def draw_gaussian_tracers(scene: Scene, grid: Grid, index: int, *, galaxies: bool) -> list[FloatArray]:
    """Draw the HI of `draw_mock_signal`, and the galaxy overdensity if requested, as Gaussian fields with r = 1."""
    scene = scene.model_copy(update={"signal": scene.signal.model_copy(update={"model": "gaussian"})})
    tracers = [tracer._replace(is_gaussian=True) for tracer in list_tracers(scene, grid.redshift, galaxies=galaxies)]
    return _draw_mock(scene, grid, tracers, index)


@limit_blas_threads()
def _draw_mock(scene: Scene, grid: Grid, tracers: Sequence[Tracer], index: int) -> list[FloatArray]:
    """Return the beam-convolved temperature of the first of `tracers`, and the overdensity of each other."""
    sky_grid, crop = add_beam_margin(grid)
    stream = RandomStream(scene.seed).spawn_child("mock signal", index)
    hi_density, *other_densities = draw_tracer_densities(scene, sky_grid, tracers, stream)
    temperatures_mk = compute_channel_temperatures_mk(scene, grid)
    signal_mk = hi_density if grid.periodic else np.empty(grid.shape, np.float32)

    def convolve_block(channels: slice) -> None:
        planes = BeamConvolution(scene.beam, sky_grid, channels)(read_planes(hi_density, channels))
        planes *= temperatures_mk[channels, None, None]
        write_planes(signal_mk, channels, planes[:, *crop])

    map_blocks(convolve_block, split_channels(grid.shape[2]))
    return [signal_mk, *(density[crop] - 1 for density in other_densities)]


def draw_mock_noise(observation: Observation, index: int) -> FloatArray:
    """Draw new thermal and 1/f noise for a simulation in mK, before post-processing, shape (x, y, frequency)."""
    scene = observation.scene
    if not isinstance(scene, SimulatedScene):
        raise InputError("A survey map has no noise model. Use cross_with to give a second map of the field.")
    stream = RandomStream(scene.seed).spawn_child("mock noise", index)
    return draw_noise_cube_mk(scene.noise, scene.systematics, observation.grid, observation.weights, stream)


def postprocess_component(observation: Observation, component: FloatArray) -> FloatArray:
    """Return a copy of `component` with the gaps, mask and re-smoothing of the observation's data applied."""
    return PostProcessor(
        observation.scene, observation.grid, observation.window, observation.data, observation.weights
    )(component)
