"""Colour-mapped panels: sky maps, cylindrical spectra and heat maps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fgsweep.core.arrays import FloatArray
from fgsweep.plots.panel_grid import PanelGrid, Title
from fgsweep.plots.style import SMALL_FONT_SIZE_PT, escape_text

_MISSING_VALUE_COLOUR = "0.85"
_MAX_HORIZONTAL_TICK_CHARACTERS = 38
_MAX_ANNOTATED_SIZE = 8
"""A heat map with at most this many rows and columns has each value printed in its cell."""


class Image(NamedTuple):
    title: Title
    values: FloatArray
    """Shape (x, y)."""
    unit: str
    reference: FloatArray | None = None
    """A map whose colour range this one's includes, so that a smaller residual also looks smaller."""


class CylindricalSpectrum(NamedTuple):
    title: Title
    values: FloatArray
    """Shape (k_perp, k_par)."""
    k_perp: FloatArray
    k_par: FloatArray
    """Evenly spaced bin centres, in Mpc⁻¹."""


class HeatMap(NamedTuple):
    title: Title
    values: FloatArray
    """Shape (x, y)."""
    has_failure: NDArray[np.bool_]
    axis_labels: tuple[str, str]
    tick_labels: tuple[Sequence[str], Sequence[str]]


def draw_maps(images: Sequence[Image], pixel_deg: tuple[float, float]) -> Figure:
    """Draw each map with its own colour scale, which is symmetric about zero if the map has both signs."""
    half_width, half_height = np.multiply(images[0].values.shape, pixel_deg) / 2
    aspect_ratio = float(half_width / half_height)
    grid = PanelGrid(
        [image.title for image in images],
        column_count=4 if len(images) > 6 and aspect_ratio <= 1 else 3,
        size_in=(2 * min(max(aspect_ratio, 1), 2) + 1.5, min(max(4 / aspect_ratio, 1), 2) + 0.6),
    )
    for index, (axes, (_, values, unit, reference)) in enumerate(zip(grid.panels, images, strict=True)):
        low, high = _compute_colour_range(values)
        if reference is not None:
            reference_low, reference_high = _compute_colour_range(reference)
            low, high = min(low, reference_low), max(high, reference_high)
        is_signed, limit = low < 0 < high, max(-low, high)
        mappable = axes.imshow(
            values.T,
            origin="lower",
            extent=(-half_width, half_width, -half_height, half_height),
            cmap="RdBu_r" if is_signed else "viridis",
            norm=Normalize(-limit, limit) if is_signed else Normalize(low, high),
            interpolation="none",
        )
        axes.set_facecolor(_MISSING_VALUE_COLOUR)
        grid.set_axis_labels(index, "$x$ [deg]", "$y$ [deg]")
        grid.add_colour_bar(index, mappable, unit)
    return grid.figure


def _compute_colour_range(values: FloatArray) -> tuple[float, float]:
    observed = values[np.isfinite(values)]
    low, high = np.percentile(observed, [0.5, 99.5]) if len(observed) else (0, 0)
    return float(low), float(high)


def draw_cylindrical_spectra(
    images: Sequence[CylindricalSpectrum], label: str, column_count: int, *, is_ratio: bool
) -> Figure:
    """Draw all images with one colour scale: 0 to 2 for a power ratio, 0 to 1 for a transfer function."""
    grid = PanelGrid([image.title for image in images], column_count=column_count, size_in=(3.5, 2.9))
    for index, (axes, image) in enumerate(zip(grid.panels, images, strict=True)):
        mappable = axes.imshow(
            image.values.T,
            origin="lower",
            extent=(*_compute_outer_edges(image.k_perp), *_compute_outer_edges(image.k_par)),
            aspect="auto",
            cmap="RdBu_r" if is_ratio else "viridis",
            norm=Normalize(0, 2 if is_ratio else 1),
            interpolation="none",
        )
        axes.set_facecolor("0.6" if is_ratio else _MISSING_VALUE_COLOUR)
        grid.set_axis_labels(index, r"$k_\perp$ [Mpc⁻¹]", r"$k_\parallel$ [Mpc⁻¹]")
        if index % column_count == column_count - 1 or index == len(images) - 1:
            grid.add_colour_bar(index, mappable, label, extend="max" if is_ratio else "neither")
    return grid.figure


def _compute_outer_edges(centres: FloatArray) -> tuple[float, float]:
    half_width = (centres[1] - centres[0]) / 2 if len(centres) > 1 else centres[0]
    return float(centres[0] - half_width), float(centres[-1] + half_width)


def draw_heat_maps(heat_maps: Sequence[HeatMap], label: str) -> Figure:
    """Draw each heat map with its own colour scale, which is logarithmic if the values span over a decade."""
    grid = PanelGrid([heat_map.title for heat_map in heat_maps], size_in=(4.5, 3.0))
    for index, (axes, heat_map) in enumerate(zip(grid.panels, heat_maps, strict=True)):
        values = heat_map.values
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        norm = LogNorm(low, high) if 0 < 10 * low < high else Normalize(low, high)
        mappable = axes.imshow(values.T, origin="lower", cmap="viridis", norm=norm, aspect="auto", interpolation="none")
        axes.set_facecolor(_MISSING_VALUE_COLOUR)
        for axis, labels in zip((axes.xaxis, axes.yaxis), heat_map.tick_labels, strict=True):
            ticks = np.unique(np.linspace(0, len(labels) - 1, 8 if len(labels) <= 8 else 5).round()).astype(int)
            axis.set_ticks(ticks, [escape_text(labels[tick], 24) for tick in ticks])
        x_labels = [label.get_text() for label in axes.get_xticklabels()]
        if len(x_labels) * (max(map(len, x_labels)) + 1) > _MAX_HORIZONTAL_TICK_CHARACTERS:
            axes.tick_params("x", labelrotation=90)
        axes.plot(*np.nonzero(heat_map.has_failure), "x", color="#D55E00", markersize=min(9, 150 / max(values.shape)))
        if max(values.shape) <= _MAX_ANNOTATED_SIZE:
            for x, y in np.argwhere(np.isfinite(values)).tolist():
                colour = "black" if norm(values[x, y]) > 0.55 else "white"
                axes.text(
                    x, y, f"{values[x, y]:.3g}", ha="center", va="center", c=colour, size=SMALL_FONT_SIZE_PT - 1.5
                )
        grid.set_axis_labels(index, *(escape_text(name, 40) for name in heat_map.axis_labels))
        grid.add_colour_bar(index, mappable, label, format="%.3g", ticks=norm.inverse(np.linspace(0, 1, 5)))
    return grid.figure
