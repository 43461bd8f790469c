"""The report section that compares the same cleaners on scenes that differ in one settings block."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from fgsweep.core.arrays import sample_evenly
from fgsweep.plots.curves import Curve, Panel, draw_curves
from fgsweep.plots.ratios import build_ratio_panel
from fgsweep.plots.selection import PlotSelection
from fgsweep.plots.trial_table import MAX_SEEDS, CurveSet, TrialTable, get_settings
from fgsweep.report.elements import BAND_CAPTION, Element, Plot, Table, format_mean_and_std
from fgsweep.results import labels

_MAX_BLOCKS, _MAX_GROUPS, _MAX_SCENES_PER_GROUP, _MAX_CLEANERS = 6, 2, 6, 4
_BLOCK_NAMES = {"resmooth_deg": "re-smoothing", "mask": "the mask", "foreground": "the sky", "measure": "the measure"}
_DIFFERENCE_BLOCKS = ("mask", "resmooth_deg", "systematics")
"""Blocks whose effect is small compared with the cleaner's, and is therefore also drawn as a difference."""
_SCORES = ("deviation", "map_error", "signal_loss", "foreground_residual", "deviation_corrected")


@dataclass(frozen=True)
class _SceneGroup:
    """Scenes that differ in one block, and the cleaners that ran on all of them. The first scene is the baseline."""

    name: str
    scene_by_label: dict[str, int]
    cleaners: list[int]

    @property
    def baseline_label(self) -> str:
        return next(iter(self.scene_by_label))

    @property
    def variant_labels(self) -> list[str]:
        return list(self.scene_by_label)[1:]


def build_section(selection: PlotSelection) -> Iterator[Element]:
    columns_by_block = dict[str, list[str]]()
    for column in selection.trials.scenes.columns:
        block = column.partition(".")[0]
        columns_by_block.setdefault("resolution" if block == "channels" else block, []).append(column)
    varying_blocks = (
        (block, groups)
        for block, columns in columns_by_block.items()
        if (groups := list(islice(_find_scene_groups(selection, columns), _MAX_GROUPS)))
    )
    for block, groups in islice(varying_blocks, _MAX_BLOCKS):
        yield from _build_block_elements(selection.trials, block, groups)


def _build_block_elements(trials: TrialTable, block: str, groups: list[_SceneGroup]) -> Iterator[Element]:
    heading = f"The effect of {_BLOCK_NAMES.get(block, block)}"
    if block != "measure":  # it does not change the ratio
        panels = [_build_comparison_panel(trials, group, cleaner) for group in groups for cleaner in group.cleaners]
        yield Plot(f"effect-{block}", heading, BAND_CAPTION, draw_curves(panels, max(len(groups[0].cleaners), 2)))
    if block in _DIFFERENCE_BLOCKS:
        panels = [_build_difference_panel(trials, group, label) for group in groups for label in group.variant_labels]
        if panels := [panel for panel in panels if panel.curves]:
            caption = f"The difference is taken seed by seed. {BAND_CAPTION}"
            yield Plot(f"change-{block}", f"{heading}, as a change", caption, draw_curves(panels))
    yield from (table for group in groups if (table := _build_difference_table(trials, group, heading)))


def _find_scene_groups(selection: PlotSelection, columns: list[str]) -> Iterator[_SceneGroup]:
    trials, scenes = selection.trials, selection.trials.scenes
    if not (varying := labels.find_varying_columns(scenes, columns)):
        return
    group_indices = labels.compute_group_indices(scenes, [name for name in scenes.columns if name not in columns])
    for group_index in dict.fromkeys(group_indices[selection.scenes].tolist()):
        if len(members := scenes[group_indices == group_index]) < 2:
            continue
        ordered = members.sort_values(varying, na_position="first", kind="stable").index.tolist()
        sampled = sample_evenly(ordered, _MAX_SCENES_PER_GROUP)
        shared = set.intersection(*(set(trials.select_rows(scene)["cleaner"].tolist()) for scene in sampled))
        anchor = next(scene for scene in selection.scenes if group_indices[scene] == group_index)
        featured = [cleaner for cleaner in selection.get_featured_cleaners(anchor) if cleaner in shared]
        if cleaners := (featured or ([] if selection.is_search else sorted(shared)))[:_MAX_CLEANERS]:
            label_columns = labels.find_varying_columns(members, columns)
            scene_by_label = {_format_scene_label(trials, scene, label_columns): scene for scene in sampled}
            yield _SceneGroup(trials.format_scene_name(anchor, exclude=columns), scene_by_label, cleaners)


def _format_scene_label(trials: TrialTable, scene: int, columns: list[str]) -> str:
    settings = get_settings(trials.scenes, scene)
    sky_columns = [name for name in columns if name in ("foreground.model", "foreground.detail")]
    disabled = [name for name in columns if name.startswith("systematics.") and not settings.get(name)]
    label = labels.format_label(settings, [name for name in columns if name not in (*sky_columns, *disabled)])
    label = label.replace("systematics.", "").replace("measure.", "")
    block = columns[0].partition(".")[0]
    absent = f"no {_BLOCK_NAMES.get(block, block).removeprefix('the ')}"
    return " ".join(filter(None, [trials.format_sky_name(scene) if sky_columns else "", label])) or absent


def _build_comparison_panel(trials: TrialTable, group: _SceneGroup, cleaner: int) -> Panel:
    rows = {label: trials.select_rows(scene, cleaner) for label, scene in group.scene_by_label.items()}
    # A search runs a setting on the test seeds only in the scenes where it wins.
    seeds = set.intersection(*(set(scene_rows["seed"]) for scene_rows in rows.values()))
    rows = {label: trials.select_rows(scene, cleaner, seeds) for label, scene in group.scene_by_label.items()}
    return build_ratio_panel((group.name, trials.format_cleaner_name(cleaner)), CurveSet(trials, rows))


def _select_paired_rows(trials: TrialTable, group: _SceneGroup, label: str, cleaner: int) -> list[pd.DataFrame]:
    """Return the rows of the baseline and of the scene `label`, aligned on their common seeds."""
    pair = [trials.select_rows(group.scene_by_label[key], cleaner) for key in (group.baseline_label, label)]
    seeds = set(pair[0]["seed"]) & set(pair[1]["seed"])
    return [rows[rows["seed"].isin(seeds)].sort_values("seed").reset_index(drop=True) for rows in pair]


def _build_difference_panel(trials: TrialTable, group: _SceneGroup, label: str) -> Panel:
    curves = []
    for style_index, cleaner in enumerate(group.cleaners):
        pair = _select_paired_rows(trials, group, label, cleaner)
        baseline, variant = (trials.build_curve(rows[:MAX_SEEDS], "ratio") for rows in pair)
        if baseline and variant and np.array_equal(baseline.x, variant.x):
            difference = variant.values - baseline.values
            curves.append(Curve(trials.format_cleaner_name(cleaner), baseline.x, difference, style_index))
    title = (group.name, f"from {group.baseline_label} to {label}")
    return Panel(title, curves, r"Change in $P_\mathrm{cleaned}\,/\,P_\mathrm{true}$", reference_value=0)


def _build_difference_table(trials: TrialTable, group: _SceneGroup, heading: str) -> Table | None:
    differences = {}
    for label in group.variant_labels:
        for cleaner in group.cleaners:
            baseline, variant = (rows[list(_SCORES)] for rows in _select_paired_rows(trials, group, label, cleaner))
            differences[label, trials.format_cleaner_name(cleaner)] = variant - baseline
    if not (scores := [name for name in _SCORES if any(table[name].count() for table in differences.values())]):
        return None
    rows = [[*key, *(format_mean_and_std(table[name], "+") for name in scores)] for key, table in differences.items()]
    caption = f"The change from {group.baseline_label}, seed by seed: mean ± standard deviation."
    title = f"{heading} on the scores: {group.name}"
    return Table(title, caption, ["To", "Cleaner", *scores], rows, text_column_count=2)
