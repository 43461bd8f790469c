"""The report section on cleaner settings: heat maps over two settings, and spectra as one setting varies."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from fgsweep.core.arrays import sample_evenly
from fgsweep.plots.curves import Panel, draw_curves
from fgsweep.plots.images import HeatMap, draw_heat_maps
from fgsweep.plots.ratios import build_ratio_panel
from fgsweep.plots.selection import PlotSelection
from fgsweep.plots.style import format_distinct_values
from fgsweep.plots.trial_table import CurveSet, get_settings
from fgsweep.report.elements import BAND_CAPTION, Element, Plot
from fgsweep.results import labels

_MAX_FIGURES, _MAX_PANELS, _MAX_CURVES = 8, 3, 8
_MAX_HEAT_MAPS, _MAX_CELLS_PER_AXIS = 6, 100


def build_section(selection: PlotSelection) -> Iterator[Element]:
    if not selection.is_search:  # the settings of a search do not form a grid
        yield from _build_heat_map_plots(selection)
    yield from islice(_build_scan_plots(selection), _MAX_FIGURES)


def _build_heat_map_plots(selection: PlotSelection) -> Iterator[Plot]:
    for score in dict.fromkeys([selection.score, "deviation"]):
        by_scene = [list(_build_heat_maps(selection, scene, score)) for scene in selection.scenes[:_MAX_HEAT_MAPS]]
        # Interleaving puts every scene's first heat map before any scene's second.
        interleaved = [maps[index] for index in range(_MAX_HEAT_MAPS) for maps in by_scene if index < len(maps)]
        if interleaved:
            caption = (
                "The mean over seeds. Each panel has its own colour scale. A grey cell failed on a seed if it has a ✕, "
                "and otherwise has not run."
            )
            if len(interleaved) > _MAX_HEAT_MAPS or len(selection.scenes) > _MAX_HEAT_MAPS:
                caption += f" At most {_MAX_HEAT_MAPS} panels are drawn."
            figure = draw_heat_maps(interleaved[:_MAX_HEAT_MAPS], score)
            yield Plot(f"heat-{score}", f"Heat maps of {score}", caption, figure)


def _build_heat_maps(selection: PlotSelection, scene: int, score: str) -> Iterator[HeatMap]:
    trials, rows = selection.trials, selection.trials.select_rows(scene)
    by_cleaner = rows.groupby("cleaner")[score]
    means = by_cleaner.mean()[by_cleaner.count() == rows["seed"].nunique()]
    families = pd.Series(trials.family_by_cleaner[means.index])
    failed = _select_failed_cleaners(selection, scene)
    for family in families.value_counts().index[:_MAX_HEAT_MAPS]:
        family_means = means[(families == family).to_numpy()]
        settings = trials.cleaners.loc[family_means.index].dropna(axis=1, how="all")
        value_counts = settings.nunique().sort_values(ascending=False, kind="stable")
        varying = value_counts.index[value_counts > 1].tolist()
        for second_column in varying[1:3]:
            # The counts over all scenes orient the axes, so that they are the same in every panel.
            pair = sorted([varying[0], second_column], key=lambda name: (-trials.cleaners[name].nunique(), name))
            # Fix the other settings at the plane with the most cells. A tie goes to the plane of the best cleaner.
            planes = labels.compute_group_indices(settings, [name for name in settings if name not in pair])
            sizes = np.bincount(planes)[planes] + 0.5 * settings.index.isin(selection.get_best_cleaners(scene))
            cells = settings[planes == planes[sizes.argmax()]].assign(value=family_means).dropna(subset=pair)
            if cells.empty:
                continue
            fixed = {name: value for name, value in get_settings(cells, 0).items() if name not in (*pair, "value")}
            failed_cells = failed[labels.match_settings(failed.drop(columns=pair), fixed)][pair].dropna()
            outcomes = pd.concat([cells[[*pair, "value"]], failed_cells.assign(value=np.inf)]).drop_duplicates(pair)
            grid = outcomes.pivot(index=pair[0], columns=pair[1], values="value")
            if min(grid.shape) > 1 and len(outcomes) > grid.size / 2:
                x, y = (sample_evenly(list(range(size)), _MAX_CELLS_PER_AXIS) for size in grid.shape)
                grid = grid.iloc[x, y]
                values = grid.to_numpy(dtype=float)  # infinite where a trial failed
                yield HeatMap(
                    (trials.format_scene_name(scene), trials.format_cleaner_name(cells.index[0], exclude=pair)),
                    np.where(np.isinf(values), np.nan, values),
                    np.isinf(values),
                    (_strip_prefix(pair[0]), _strip_prefix(pair[1])),
                    (format_distinct_values(grid.index.tolist()), format_distinct_values(grid.columns.tolist())),
                )


def _select_failed_cleaners(selection: PlotSelection, scene: int) -> pd.DataFrame:
    """Return the cleaner settings of the failed trials of `scene`."""
    failed = selection.table[selection.table["state"] == "failed"]
    in_scene = labels.match_settings(
        failed[labels.get_scene_columns(failed)], get_settings(selection.trials.scenes, scene)
    )
    return failed.loc[in_scene, labels.get_cleaner_columns(failed)]


def _build_scan_plots(selection: PlotSelection) -> Iterator[Plot]:
    """Yield a plot for each method and varying setting. A scan is a set of cleaners that differ in one setting."""
    for method, settings in selection.trials.cleaners.groupby("cleaner.method", sort=False):
        for column in sorted(settings.columns[settings.nunique() > 1], key=lambda name: name != "cleaner.kernel"):
            all_scans = (
                (scene, scan) for scene in selection.scenes for scan in _find_scans(selection, scene, settings, column)
            )
            if scans := list(islice(all_scans, _MAX_PANELS)):
                panels = [_build_scan_panel(selection, scene, scan, column) for scene, scan in scans]
                stem = re.sub(r"[^a-z0-9_]+", "-", f"setting-{method}-{_strip_prefix(column)}".lower())[:80]
                caption = f"The other settings are fixed as in each title. {BAND_CAPTION}"
                caption += f" Only the first {_MAX_PANELS} panels are drawn." if next(all_scans, None) else ""
                yield Plot(stem, f"{method}: {_strip_prefix(column)}", caption, draw_curves(panels))


def _find_scans(selection: PlotSelection, scene: int, settings: pd.DataFrame, column: str) -> Iterator[pd.DataFrame]:
    """Yield each family's longest scan of `column`, preferring one that includes a featured cleaner."""
    trials = selection.trials
    settings = settings[settings.index.isin(trials.select_rows(scene)["cleaner"]) & settings[column].notna()]
    groups = labels.compute_group_indices(settings, [name for name in settings.columns if name != column])
    in_largest_group = settings.index[np.argsort(-np.bincount(groups)[groups], kind="stable")[:1]].tolist()
    anchors = [*selection.get_featured_cleaners(scene), *selection.get_best_cleaners(scene), *in_largest_group]
    longest: dict[int, pd.DataFrame] = {}
    for anchor in dict.fromkeys(anchors):
        if anchor in settings.index:
            scan = _select_scan(settings, get_settings(trials.cleaners, anchor), column)
            family = int(trials.family_by_cleaner[scan.index].min())
            if scan[column].nunique() > (longest[family][column].nunique() if family in longest else 1):
                longest[family] = scan
    for scan in longest.values():
        # In a search, a scan is a coincidence unless `column` is the only searched setting.
        if not selection.is_search or len(scan) == len(settings):
            yield scan


def _select_scan(settings: pd.DataFrame, anchor: Mapping[str, Any], column: str) -> pd.DataFrame:
    """Return the rows that equal `anchor` in everything but `column`, sorted by `column`."""
    matches = np.ones(len(settings), dtype=bool)
    for name in anchor.keys() - {column}:
        # Some settings apply to only some kernels.
        is_inapplicable = settings[name].isna() & (column == "cleaner.kernel")
        matches &= (settings[name].eq(anchor[name]) | is_inapplicable).to_numpy()
    scan: pd.DataFrame = settings[matches]
    return scan.sort_values(column, kind="stable")


def _build_scan_panel(selection: PlotSelection, scene: int, scan: pd.DataFrame, column: str) -> Panel:
    trials = selection.trials
    label_columns = sorted(labels.find_varying_columns(scan, scan.columns), key=lambda name: name != column)
    if column == "cleaner.kernel" and "cleaner.degree" not in label_columns:
        label_columns.append("cleaner.degree")
    # Only the winner of a search has results on the test seeds.
    seeds = selection.groups[scene].choosing_seeds if selection.is_search and scene in selection.groups else []
    rows = {}
    for cleaner in sample_evenly(scan.index.tolist(), _MAX_CURVES):
        settings = get_settings(trials.cleaners, cleaner)
        # A label omits `recovery` at its default, which would leave that curve out of the legend.
        label = labels.format_label(settings, label_columns)
        label = label or f"{_strip_prefix(column)}={labels.format_value(settings[column])}"
        rows[label] = trials.select_rows(scene, cleaner, seeds)
    title = (trials.format_scene_name(scene), trials.format_cleaner_name(scan.index[0], exclude=label_columns))
    omitted = [f"{len(rows)} of {len(scan):,} values"] if len(rows) < len(scan) else []
    return build_ratio_panel((*title, *omitted), CurveSet(trials, rows))


def _strip_prefix(column: str) -> str:
    return column.removeprefix("cleaner.")
