"""Figures of scores: the ranking, and signal loss against foreground residual."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fgsweep.core.arrays import FloatArray
from fgsweep.plots.panel_grid import PanelGrid
from fgsweep.plots.style import SMALL_FONT_SIZE_PT, escape_text, get_colour, get_marker_style, set_log_scale

_VERDICT_STYLES = {"best": ("*", 3), "tie": ("o", 1), "worse": ("s", 0), "better": ("D", 2)} | dict.fromkeys(
    ("too few seeds", "too few mocks", "untested"), ("x", 6)
)
"""The marker and style index of each verdict."""
_MAX_VECTOR_POINTS = 2000
_RANKING_TITLE_WIDTH = 48
_LABEL_WIDTH = 40


class ScoreDifference(NamedTuple):
    """The paired difference between a cleaner's score and the winner's. Positive is worse."""

    label: str
    verdict: str
    difference: float
    interval: Sequence[float] | None


class ScatterSeries(NamedTuple):
    """The mean scores of the cleaners of one family."""

    label: str
    style_index: int
    signal_loss: FloatArray
    foreground_residual: FloatArray


class ParetoPanel(NamedTuple):
    title: str
    series: Sequence[ScatterSeries]
    front: FloatArray
    """Signal loss and foreground residual, shape (points, 2)."""


def draw_rankings(rankings: Sequence[tuple[str, Sequence[ScoreDifference]]], score: str) -> Figure:
    """Draw one panel per (title, differences) pair, with one row per cleaner."""
    all_rows = [row for _, rows in rankings for row in rows]
    verdicts = [verdict for verdict in _VERDICT_STYLES if any(row.verdict == verdict for row in all_rows)]
    label_length = min(max(len(row.label) for row in all_rows), _LABEL_WIDTH)
    row_height_in = max(0.27, 0.14 * max(len(_wrap_label(row.label).splitlines()) for row in all_rows))
    grid = PanelGrid(
        # The row labels take part of a panel's width, so a title is wrapped to that of the axes.
        [tuple(textwrap.wrap(title, _RANKING_TITLE_WIDTH)) for title, _ in rankings],
        column_count=2,
        size_in=(3.8 + 0.062 * label_length, 0.9 + row_height_in * max(len(rows) for _, rows in rankings)),
        legends=[verdicts] * len(rankings),
    )
    for index, (axes, (_, rows)) in enumerate(zip(grid.panels, rankings, strict=True)):
        _draw_differences(axes, rows)
        grid.set_axis_labels(index, f"{score}: worse by, with 95% interval", "")
    styles = (_VERDICT_STYLES[verdict] for verdict in verdicts)
    grid.add_legend(0, [Line2D([], [], ls="none", marker=marker, c=get_colour(index)) for marker, index in styles])
    return grid.figure


def _wrap_label(label: str) -> str:
    return escape_text(label, _LABEL_WIDTH, max_lines=6)


def _draw_differences(axes: Axes, rows: Sequence[ScoreDifference]) -> None:
    for y, row in enumerate(rows):
        marker, style_index = _VERDICT_STYLES[row.verdict]
        if row.interval:
            axes.plot(row.interval, [y, y], color=get_colour(style_index), linewidth=1.3)
        axes.plot(row.difference, y, marker, color=get_colour(style_index), markersize=9 if marker == "*" else 4.5)
    axes.axvline(0, color="0.6", linewidth=0.7, zorder=0)
    axes.set_yticks(range(len(rows)), [_wrap_label(row.label) for row in rows], size=SMALL_FONT_SIZE_PT)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    # A symmetric log scale keeps the small differences distinguishable when there is a large outlier.
    magnitudes = np.abs([row.difference for row in rows if row.difference])
    linear_limit = 10 ** np.ceil(np.log10(max(np.median(magnitudes), 1e-6))) if len(magnitudes) else np.inf
    if magnitudes.max(initial=0) > 10 * linear_limit:
        axes.set_xscale("symlog", linthresh=linear_limit, linscale=2)
        axes.autoscale(axis="x")
        axes.locator_params("x", numticks=7)
        # Without a tick inside it, the linear range would be read as a decade.
        limits = axes.get_xlim()
        axes.set_xticks(sorted([*axes.get_xticks(), linear_limit / 2]))
        axes.set_xlim(limits)
        axes.xaxis.set_major_formatter("{x:g}")


def draw_pareto_fronts(panels: Sequence[ParetoPanel]) -> Figure:
    grid = PanelGrid(
        [panel.title for panel in panels],
        size_in=(4.0, 3.0) if len(panels) > 1 else (6.1, 3.7),
        legends=[["Pareto front", *(series.label for series in panel.series)] for panel in panels],
    )
    for index, (axes, panel) in enumerate(zip(grid.panels, panels, strict=True)):
        handles = axes.plot(*panel.front.T, color="black", linewidth=0.9, drawstyle="steps-post", zorder=1)
        for _, style_index, loss, residual in panel.series:
            rasterized = len(loss) > _MAX_VECTOR_POINTS
            handles += axes.plot(loss, residual, alpha=0.8, rasterized=rasterized, **get_marker_style(style_index))
        residuals = np.concatenate([series.foreground_residual for series in panel.series])
        if residuals.min() > 0:
            set_log_scale(axes, "y", residuals.min() / 1.5, residuals.max() * 1.5)
        grid.set_axis_labels(index, "Signal loss", "Foreground residual")
        grid.add_legend(index, handles)
    return grid.figure
