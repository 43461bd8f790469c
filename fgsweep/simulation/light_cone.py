"""The geometry of a survey: its grid, and where its voxels are in comoving space."""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fgsweep.core.arrays import FloatArray
from fgsweep.core.grid import HI_LINE_MHZ, Grid
from fgsweep.simulation.cosmology import Cosmology
from fgsweep.simulation.instrument.beam import GaussianBeam

FLAT_SKY_WCSNAME = "fgsweep flat sky"
"""The WCSNAME of a simulated box, whose pixel size is independent of latitude, also after import as a map."""
MAX_REDSHIFT = 6.0
"""The HI model does not apply during reionisation."""

type WcsCards = tuple[tuple[str, str | float], ...]
"""FITS cards in hashable form."""

# The margin uses the default dish and not the scene's beam, so that sweeping the beam keeps the same realisation.
_MARGIN_BEAM, _MARGIN_FWHM_COUNT = GaussianBeam.model_construct(), 1.5


def is_light_cone(grid: Grid) -> bool:
    """Return whether the voxels lie on a light cone. A simulated box is flat, also after import as a map."""
    return not grid.periodic and grid.wcs.get("WCSNAME") != FLAT_SKY_WCSNAME


def build_survey_grid(
    cosmology: Cosmology,
    pixels: Sequence[int],
    pixel_deg: Sequence[float],
    frequencies_mhz: Sequence[float],
    wcs: Mapping[str, str | float],
) -> Grid:
    """Return a survey's non-periodic grid, whose `size_mpc` is evaluated at the centre of the band."""
    first_mhz, last_mhz, channel_count = float(frequencies_mhz[0]), float(frequencies_mhz[-1]), len(frequencies_mhz)
    redshift = 2 * HI_LINE_MHZ / (first_mhz + last_mhz) - 1
    mpc_per_deg = math.radians(float(cosmology.compute_distance_mpc(redshift)))
    bandwidth_mhz = (last_mhz - first_mhz) * channel_count / (channel_count - 1)
    return Grid(
        pixels=(pixels[0], pixels[1]),
        pixel_deg=(pixel_deg[0], pixel_deg[1]),
        frequencies_mhz=tuple(frequencies_mhz),
        size_mpc=(
            pixels[0] * pixel_deg[0] * mpc_per_deg,
            pixels[1] * pixel_deg[1] * mpc_per_deg,
            bandwidth_mhz * cosmology.compute_mpc_per_mhz(redshift),
        ),
        redshift=redshift,
        periodic=False,
        wcs=dict(wcs),
    )


def add_beam_margin(grid: Grid) -> tuple[Grid, tuple[slice, slice]]:
    """Extend a non-periodic grid by the sky that the beam sees beyond its edges.

    Return the extended grid, and the slices that recover the original pixels from it.
    """
    if grid.periodic:
        return grid, (slice(None), slice(None))
    from scipy.fft import next_fast_len

    margin_deg = _MARGIN_FWHM_COUNT * float(_MARGIN_BEAM.compute_fwhm_deg(grid.frequencies_mhz[0]))
    wcs, pixels, size_mpc, crop = dict(grid.wcs), [], list(grid.size_mpc), []
    for axis, (count, pixel_deg) in enumerate(zip(grid.pixels, grid.pixel_deg, strict=True)):
        pixels.append(next_fast_len(count + 2 * min(math.ceil(margin_deg / pixel_deg), max(count // 2, 16)), real=True))
        offset = (pixels[axis] - count) // 2
        crop.append(slice(offset, offset + count))
        size_mpc[axis] *= pixels[axis] / count
        wcs[f"CRPIX{axis + 1}"] = float(wcs.get(f"CRPIX{axis + 1}", 0)) + offset
    update = {"pixels": tuple(pixels), "size_mpc": tuple(size_mpc), "wcs": wcs}
    return grid.model_copy(update=update), (crop[0], crop[1])


def compute_channel_distances_mpc(cosmology: Cosmology, grid: Grid) -> FloatArray:
    """Return the comoving distance of each channel, shape (channels,). It decreases with frequency."""
    return cosmology.compute_distance_mpc(HI_LINE_MHZ / np.array(grid.frequencies_mhz) - 1)


def compute_shell_volumes_mpc3_sr(distances_mpc: FloatArray) -> FloatArray:
    """Return the comoving volume per steradian of the channels at `distances_mpc`, χ² Δχ."""
    depths_mpc = np.abs(np.gradient(distances_mpc, edge_order=2 if len(distances_mpc) > 2 else 1))
    return np.asarray(distances_mpc**2 * depths_mpc)


def compute_pixel_directions(grid: Grid) -> FloatArray:
    """Return the read-only unit vector of each pixel, shape (x, y, 3).

    The +z axis points to the centre of the grid, and +x and +y follow the pixel axes there. A grid without celestial
    coordinates is taken to be in the zenithal equal-area projection. Pixels outside the projection get +z.
    """
    return _compute_pixel_directions(grid.pixels, grid.pixel_deg, tuple(grid.wcs.items()))


@lru_cache(maxsize=8)
def _compute_pixel_directions(pixels: tuple[int, int], pixel_deg: tuple[float, float], cards: WcsCards) -> FloatArray:
    centre = (np.array(pixels) - 1) / 2
    if not (wcs := parse_wcs_cards(cards)).has_celestial:
        x, y = np.moveaxis((np.moveaxis(np.indices(pixels), 0, 2) - centre) * np.radians(pixel_deg), 2, 0)
        radius_squared = np.minimum(x**2 + y**2, 4)
        scale = np.sqrt(1 - radius_squared / 4)
        directions = np.stack([x * scale, y * scale, 1 - radius_squared / 2], axis=2)
    else:
        z_axis, next_x, next_y = _convert_to_unit_vectors(wcs, *(centre + np.array([[0, 0], [1, 0], [0, 1]])).T)
        x_axis = next_x - (next_x @ z_axis) * z_axis
        x_axis /= np.linalg.norm(x_axis)
        y_axis = np.cross(z_axis, x_axis)
        rotation = np.array([x_axis, np.sign(next_y @ y_axis) * y_axis, z_axis])
        directions = _convert_to_unit_vectors(wcs, *np.indices(pixels)) @ rotation.T
        directions[~np.isfinite(directions).all(axis=2)] = 0, 0, 1
    directions.flags.writeable = False
    return directions


def _convert_to_unit_vectors(wcs: Any, x: FloatArray, y: FloatArray) -> FloatArray:
    angles = np.radians(wcs.pixel_to_world_values(x, y))
    longitude, latitude = angles[wcs.wcs.lng], angles[wcs.wcs.lat]
    return np.stack([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], -1)


def parse_wcs_cards(cards: WcsCards) -> Any:
    """Return the astropy WCS of the two pixel axes."""
    from astropy.io import fits
    from astropy.wcs import WCS, FITSFixedWarning

    with warnings.catch_warnings(action="ignore", category=FITSFixedWarning):
        return WCS(fits.Header([("WCSAXES", 2), *(card for card in cards if card[0] != "WCSAXES")]))
