"""Panels of curves, each drawn as the mean over seeds with a band of one standard deviation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from fgsweep.core.arrays import FloatArray
from fgsweep.plots.panel_grid import PanelGrid, Title
from fgsweep.plots.style import (
    SMALL_FONT_SIZE_PT,
    get_colour,
    get_line_style,
    get_marker_style,
    set_log_scale,
    set_symlog_y_scale,
)

K_LABEL = "$k$ [Mpc⁻¹]"
RATIO_LABEL = r"$P_\mathrm{cleaned}\,/\,P_\mathrm{true}$"
POWER_LABEL = "$P(k)$ [mK² Mpc³]"

_MAX_LINEAR_RATIO = 6
"""Positive values whose maximum exceeds their minimum by a larger factor get a logarithmic axis."""
_MAX_LINEAR_SIGNED_RATIO = 30
"""Values of both signs get a symmetric log axis if the largest magnitude exceeds a typical one by a larger factor."""
_MAX_SHARED_AXIS_RATIO = 30
"""Panels of one normalised quantity share their y axis, unless their largest magnitudes differ by a larger factor."""
_POINT_OFFSET_WIDTH = 0.04
"""The range in ln x over which the points of several curves are spread, to separate their error bars."""


@dataclass(frozen=True, eq=False)
class Curve:
    label: str
    x: FloatArray
    values: FloatArray
    """Shape (seeds, x), with NaN for missing values."""
    style_index: int | None = None
    """Selects the colour and dash pattern. By default, curves with one label share a style across the panels."""
    kind: Literal["line", "truth", "points", "steps"] = "line"
    errors: FloatArray | None = None
    """Half-lengths of the error bars of `points`."""
    missing_x: FloatArray | None = None
    """Where `points` has unrecoverable values, which are marked at the bottom of the panel."""


@dataclass(frozen=True, eq=False)
class Panel:
    title: Title
    curves: Sequence[Curve]
    y_label: str
    x_label: str = K_LABEL
    reference_value: float | None = None
    """The value of a perfect result, drawn as a horizontal line."""
    log_x: bool = True
    recommended_x: float | None = None


def draw_curves(panels: Sequence[Panel], column_count: int | None = None) -> Figure:
    grid = PanelGrid(
        [panel.title for panel in panels],
        column_count=column_count or (2 if len(panels) == 4 else 3),
        size_in=(4.0, 2.9) if len(panels) > 1 else (6.1, 3.7),
        legends=[[curve.label for curve in panel.curves if curve.label] for panel in panels],
    )
    labels = dict.fromkeys(curve.label for panel in panels for curve in panel.curves if curve.kind != "truth")
    style_by_label = {label: style_index for style_index, label in enumerate(labels)}
    y_values = [_collect_y_values(panel) for panel in panels]
    for index, (axes, panel) in enumerate(zip(grid.panels, panels, strict=True)):
        handles = [
            _draw_curve(
                axes, curve, style_by_label.get(curve.label, 0) if curve.style_index is None else curve.style_index
            )
            for curve in _offset_points(panel)
        ]
        if panel.recommended_x is not None:
            _mark_recommendation(axes, panel.recommended_x)
        if panel.reference_value is not None:
            axes.axhline(panel.reference_value, color="0.6", linewidth=0.7, zorder=0)
        _set_x_scale(axes, panel)
        if not len(y_values[index]):
            axes.text(0.5, 0.5, "No values", ha="center", color="0.4", transform=axes.transAxes)
            axes.set_yticks([])
        grid.set_axis_labels(index, panel.x_label, panel.y_label)
        grid.add_legend(index, [handle for handle, curve in zip(handles, panel.curves, strict=True) if curve.label])
    for first, *others in _group_by_y_axis(panels, y_values):
        for index in others:
            grid.panels[index].sharey(grid.panels[first])
        y = np.concatenate([y_values[index] for index in (first, *others)])
        _set_y_scale(grid.panels[first], y, panels[first].reference_value)
    return grid.figure


def compute_mean_and_std(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean and sample standard deviation of the finite values along axis 0, NaN where undefined."""
    is_finite = np.isfinite(values)
    count = is_finite.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.sum(values, axis=0, where=is_finite, dtype=float) / count
        return mean, np.sqrt(np.sum((values - mean) ** 2, axis=0, where=is_finite) / np.maximum(count - 1, 0))


def _offset_points(panel: Panel) -> Sequence[Curve]:
    point_curves = [curve for curve in panel.curves if curve.kind == "points"]
    if len(point_curves) < 2 or not panel.log_x:
        return panel.curves
    factors = np.exp(_POINT_OFFSET_WIDTH * np.linspace(-0.5, 0.5, len(point_curves)))
    offset_curves = {
        curve: replace(
            curve, x=curve.x * factor, missing_x=None if curve.missing_x is None else curve.missing_x * factor
        )
        for curve, factor in zip(point_curves, factors, strict=True)
    }
    return [offset_curves.get(curve, curve) for curve in panel.curves]


def _mark_recommendation(axes: Axes, x: float) -> None:
    axes.axvline(x, color=get_colour(1), linewidth=9, alpha=0.25, zorder=0)
    beside_marker = offset_copy(axes.get_xaxis_transform(), axes.get_figure(root=True), x=-5, units="points")
    style = {"rotation": 90, "ha": "right", "va": "top", "size": SMALL_FONT_SIZE_PT, "color": "0.25"}
    axes.text(x, 0.98, "recommended", transform=beside_marker, fontdict=style)


def _draw_curve(axes: Axes, curve: Curve, style_index: int) -> Artist:
    mean, std = compute_mean_and_std(curve.values)
    if curve.kind == "points":
        return _draw_points(axes, curve, mean, style_index)
    style = {"color": "black", "linewidth": 1.1} if curve.kind == "truth" else get_line_style(style_index)
    if len(curve.values) > 1:
        # A skewed positive quantity would otherwise get a band down to the bottom of a logarithmic axis.
        lower_edge = np.maximum(mean - std, np.fmin.reduce(curve.values))
        axes.fill_between(curve.x, lower_edge, mean + std, color=style["color"], alpha=0.13, linewidth=0)
    drawstyle = "steps-post" if curve.kind == "steps" else "default"
    return axes.plot(curve.x, mean, drawstyle=drawstyle, marker="o" if len(mean) == 1 else "", **style)[0]


def _draw_points(axes: Axes, curve: Curve, values: FloatArray, style_index: int) -> Artist:
    colour = get_colour(style_index)
    if curve.errors is not None:
        axes.vlines(curve.x, values - curve.errors, values + curve.errors, color=colour, linewidth=0.8)
    if curve.missing_x is not None and len(curve.missing_x):
        heights = np.full(len(curve.missing_x), 0.03)
        axes.plot(curve.missing_x, heights, "x", color=colour, markersize=4, transform=axes.get_xaxis_transform())
    style: dict[str, Any] = get_marker_style(style_index) | {"markersize": 3.2}
    return axes.plot(curve.x, values, **style)[0]


def _collect_y_values(panel: Panel) -> FloatArray:
    """Return the finite means of all curves."""
    y: FloatArray = np.concatenate([[], *(compute_mean_and_std(curve.values)[0] for curve in panel.curves)])
    return y[np.isfinite(y)]


def _group_by_y_axis(panels: Sequence[Panel], y_values: Sequence[FloatArray]) -> Iterator[list[int]]:
    """Yield the indices of the panels that share each y axis, omitting panels without values."""
    indices_by_label: dict[str, list[int]] = {}
    for index, panel in enumerate(panels):
        if len(y_values[index]):
            indices_by_label.setdefault(panel.y_label, []).append(index)
    for indices in indices_by_label.values():
        magnitudes = [float(np.abs(y_values[index]).max()) for index in indices]
        is_normalised = panels[indices[0]].reference_value is not None
        if is_normalised and max(magnitudes) <= _MAX_SHARED_AXIS_RATIO * min(magnitudes):
            yield indices
        else:
            yield from ([index] for index in indices)


def _set_x_scale(axes: Axes, panel: Panel) -> None:
    x = np.concatenate([[], *(curve.x for curve in panel.curves)])
    if len(x) and panel.log_x:
        set_log_scale(axes, "x", x.min() / 1.05, x.max() * 1.05)
    elif len(x) and (x == x.round()).all():
        axes.locator_params("x", integer=True)
        axes.set_xlim(x.min() - 0.5, x.max() + 0.5)


def _set_y_scale(axes: Axes, y: FloatArray, reference_value: float | None) -> None:
    y = np.append(y, reference_value) if reference_value else y
    # The scatter about a reference of 0 belongs in the linear range, where its sign changes are not magnified.
    percentile, factor = (50, 10) if reference_value == 0 else (20, 1)
    low, high, typical_magnitude = float(y.min()), float(y.max()), float(np.percentile(np.abs(y), percentile))
    axes.autoscale(axis="y")
    if low > 0 and high > _MAX_LINEAR_RATIO * low and reference_value != 0:
        set_log_scale(axes, "y", low / 1.8, high * 1.5)
    elif 0 < _MAX_LINEAR_SIGNED_RATIO * typical_magnitude < np.abs(y).max():
        set_symlog_y_scale(axes, low, high, factor * typical_magnitude)
    elif low >= 0 and axes.get_ylim()[0] < 0 and reference_value != 0:
        axes.set_ylim(bottom=0)
