"""The light-cone estimator, against voxel positions computed with astropy."""

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.wcs import WCS
from numpy.testing import assert_allclose
from scipy.ndimage import map_coordinates

from fgsweep import measure, survey
from fgsweep.cleaning.cube import Cube
from fgsweep.maps.skymap import SkyMap
from fgsweep.metrics.comparison import build_estimator
from fgsweep.metrics.light_cone import LightConeRegridder
from fgsweep.metrics.settings import SpectrumSettings
from fgsweep.simulation.cosmology import Cosmology

OSCILLATION_MPC = 147


def make_observation(data, band_mhz, pixel_deg):
    cards = {"CTYPE1": "RA---ZEA", "CTYPE2": "DEC--ZEA", "CRVAL1": 20.0, "CRVAL2": -30.0}
    cards |= {"CRPIX1": 3.0, "CRPIX2": 5.0, "CDELT1": -pixel_deg, "CDELT2": pixel_deg}
    frequencies_mhz = tuple(np.linspace(*band_mhz, data.shape[2]).tolist())
    return survey.observe(SkyMap(data, None, frequencies_mhz, cards, (pixel_deg, pixel_deg)), beam="none")


def compute_positions_mpc(grid):
    """Return the comoving position of each voxel, shape (3, x, y, frequency)."""
    directions = WCS(grid.wcs).pixel_to_world(*np.indices(grid.pixels)).cartesian.xyz.value
    redshifts = 1420.405751768 / np.array(grid.frequencies_mhz) - 1
    return directions[..., None] * FlatLambdaCDM(70, 0.3).comoving_distance(redshifts).value


def convert_to_exponentials(modes):
    """Return the coefficients of exp(−i k · r) for non-negative k, with axes (x, y, z), from sines and cosines."""
    for axis in range(3):
        cosines, sines = np.split(np.moveaxis(modes, axis, -1), 2, axis=-1)
        norms = np.where(np.arange(cosines.shape[-1]), np.sqrt(2), 1)
        modes = np.moveaxis((cosines - 1j * sines) / norms, -1, axis)
    return modes.transpose(1, 2, 0)


@pytest.mark.parametrize("channel_count", [12, 150], ids=["channels", "compressed to shells"])
def test_regridded_point_sources_have_flat_spectra_and_true_separation(channel_count):
    grid = make_observation(np.ones((20, 16, channel_count)), (950, 1020), 0.6).grid
    regridder = LightConeRegridder(grid, np.ones(grid.pixels, bool), Cosmology())
    positions_mpc = compute_positions_mpc(grid)
    voxels = [(2, 3, 1), (17, 9, channel_count - 2)]
    modes = []
    for voxel in voxels:
        cube = np.zeros(grid.shape, np.float32)
        cube[voxel] = 1
        modes.append(convert_to_exponentials(regridder.compute_modes(regridder.compute_shells(cube[regridder.pixels]))))
        assert_allclose(np.abs(modes[-1]), np.abs(modes[-1][0, 0, 0]), rtol=0.02)
    phases = np.angle(modes[0] / modes[1])[(1, 0, 0), (0, 1, 0), (0, 0, 1)]
    box_mpc = np.array(regridder.box.size_mpc)
    candidates = (phases / (2 * np.pi) + np.array(list(np.ndindex(3, 3, 3))) - 1) * box_mpc
    expected = np.linalg.norm(positions_mpc[:, *voxels[0]] - positions_mpc[:, *voxels[1]])
    assert np.abs(np.linalg.norm(candidates, axis=1) / expected - 1).min() < 2e-3


def test_white_noise_power_equals_variance_times_voxel_volume(rng):
    observation = make_observation(rng.normal(size=(40, 30, 60)), (950, 1050), 0.4)
    spectra = measure(observation.data, observation, taper="none").spectra
    positions_mpc = compute_positions_mpc(observation.grid)
    volumes = np.abs(np.linalg.det(np.transpose(np.gradient(positions_mpc, axis=(1, 2, 3)), (2, 3, 4, 0, 1))))
    level = np.nansum(spectra["power_cleaned"] * spectra["mode_count"]) / spectra["mode_count"].sum()
    assert level == pytest.approx(np.sum(volumes**2) / volumes.sum(), rel=0.03)


def measure_planted_oscillation(band_mhz, pixel_deg, shape, **settings):
    """Return the surviving fraction of an oscillation in P(k), and the measured over the planted smooth power."""
    observation = make_observation(np.ones(shape), band_mhz, pixel_deg)
    positions_mpc = compute_positions_mpc(observation.grid)
    # The field is periodic in a box smaller than the survey, and is rotated against it by the celestial frame.
    cell_mpc, count = 14.0, 160
    axes = np.meshgrid(
        *[2 * np.pi * np.fft.fftfreq(count, cell_mpc)] * 2, 2 * np.pi * np.fft.rfftfreq(count, cell_mpc), sparse=True
    )
    k = np.sqrt(sum(axis**2 for axis in axes))
    white = np.fft.rfftn(np.random.default_rng(1).normal(size=(count,) * 3)) * (k < 0.11) / cell_mpc**1.5
    powers = []
    for planted in 1, 1 + 0.5 * np.sin(k * OSCILLATION_MPC):
        field = np.fft.irfftn(white * np.sqrt(planted))
        cube = map_coordinates(field, positions_mpc / cell_mpc, order=3, mode="grid-wrap")
        spectra = measure(cube, observation, k_bins={"min": 0.02, "max": 0.1, "count": 20}, **settings).spectra
        powers.append(spectra["power_cleaned"])
    template = 0.5 * np.sin(spectra["k"] * OSCILLATION_MPC)
    return template @ (powers[1] / powers[0] - 1) / (template @ template), np.average(
        powers[0], weights=spectra["mode_count"]
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("band_mhz", "pixel_deg", "shape"), [((900, 1200), 0.45, (90, 90, 110)), ((580, 1000), 0.25, (90, 90, 200))]
)
def test_regridding_preserves_planted_oscillation(band_mhz, pixel_deg, shape):
    survival, amplitude = measure_planted_oscillation(band_mhz, pixel_deg, shape)
    assert survival > 0.65
    assert amplitude == pytest.approx(1, abs=0.05)
    flat_survival, _ = measure_planted_oscillation(band_mhz, pixel_deg, shape, regrid=False)
    assert flat_survival < 0.7 * survival


@pytest.mark.parametrize("channel_count", [12, 60], ids=["channels", "compressed to shells"])
def test_light_cone_spectrum_matches_direct_fourier_sum(rng, channel_count):
    observation = make_observation(rng.normal(size=(9, 8, channel_count)), (950, 1000), 0.6)
    estimator = build_estimator(observation, SpectrumSettings(taper="none"), Cube(observation.data))
    regridder, edges = estimator.regridder, estimator.cells.binning.k_edges
    distances_mpc = np.linalg.norm(compute_positions_mpc(observation.grid)[:, 0, 0], axis=0)
    volumes_mpc3 = np.radians(0.6) ** 2 * distances_mpc**2 * np.abs(np.gradient(distances_mpc, edge_order=2))
    masses = (observation.data - observation.data.mean(axis=(0, 1)))[regridder.pixels] * volumes_mpc3
    harmonics = np.array(list(np.ndindex(regridder.box.shape))) - np.array(regridder.box.shape) // 2
    wavevectors = harmonics * regridder.box.fundamental_k
    k = np.linalg.norm(wavevectors, axis=1)
    is_kept = harmonics[:, :2].any(axis=1) & (k < regridder.k_max)
    phases = (wavevectors[is_kept] @ regridder.directions.T)[..., None] * distances_mpc
    power = np.abs(np.tensordot(np.exp(1j * phases), masses, 2)) ** 2 / (len(masses) * volumes_mpc3.sum())
    sums, counts = (np.histogram(k[is_kept], edges, weights=weights)[0] for weights in (power, None))
    [actual] = estimator.compute_spectra(estimator.transform(observation.data))
    assert_allclose(actual[counts > 0], sums[counts > 0] / counts[counts > 0], rtol=2e-3)


def test_restricted_estimator_gives_the_same_large_scale_power(rng):
    observation = make_observation(rng.normal(size=(48, 40, 64)), (950, 1100), 0.3)
    estimator = build_estimator(observation, SpectrumSettings(), Cube(observation.data))
    restricted = estimator.restrict_to_large_scales(0.11)
    assert np.prod(restricted.regridder.box.shape) < np.prod(estimator.regridder.box.shape) / 5

    full = estimator.transform(observation.data)
    [expected] = estimator.compute_spectra(full)
    has_modes = restricted.cells.mode_count > 0
    assert has_modes[estimator.cells.scored].all()
    for actual in restricted.compute_spectra(restricted.transform(observation.data), full):
        assert_allclose(actual[has_modes], expected[has_modes], rtol=2e-3)
