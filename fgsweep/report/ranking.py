"""Report sections on the ranking, the Pareto front, search progress and score tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fgsweep.metrics.scores import USED_SETTING_NAMES
from fgsweep.plots.curves import Curve, Panel, draw_curves
from fgsweep.plots.ratios import draw_best_ratios
from fgsweep.plots.scores import ParetoPanel, ScatterSeries, ScoreDifference, draw_pareto_fronts, draw_rankings
from fgsweep.plots.selection import MAX_METHODS, PlotSelection
from fgsweep.plots.trial_table import get_settings
from fgsweep.report.elements import BAND_CAPTION, Element, Note, Plot, Table, format_mean_and_std, format_number
from fgsweep.results.ranking import Candidate

_SCORE_HEADINGS = {
    "deviation": "Deviation",
    "deviation_large": "Large scales",
    "deviation_small": "Small scales",
    "signal_loss": "Signal loss",
    "foreground_residual": "Foreground residual",
    "map_error": "Map error",
    "map_error_estimate": "Map error estimate",
    "galaxy_correlation": "Galaxy r",
    "deviation_corrected": "Corrected deviation",
    "coverage": "Coverage",
}
_TOP_CANDIDATE_COUNT, _MAX_TABULATED_CLEANERS = 5, 12
_MAX_RESIDUAL_FACTOR = 10


def build_ranking_section(selection: PlotSelection) -> Iterator[Element]:
    caption = f"By {selection.score}." if selection.groups else "With no ranking, the first of each."
    if not all(map(selection.is_survey, selection.scenes)):
        caption += " Noise and residual foreground offset lost signal, so the best need not have the ratio nearest 1."
    if any(map(selection.is_survey, selection.scenes)):
        caption += " Points are a survey map's corrected power, with 1σ bars; ✕ marks an unrecoverable bin."
    yield Plot("best", "The best of each method", f"{caption} {BAND_CAPTION}", draw_best_ratios(selection))
    if not selection.groups:
        notes = [selection.ranking.note, *(group.note for group in selection.ranking.groups)]
        yield Note("No ranking", next(filter(None, notes), ""))
        return
    candidates = {scene: _list_candidates(selection, scene) for scene in selection.scenes if scene in selection.groups}
    yield from _build_ranking_plot(selection, candidates)
    for scene, listed in candidates.items():
        header = ["Cleaner", "Verdict", "Rank", selection.score, "Standard error", "Worse by", "95% interval"]
        rows = [_format_ranking_row(selection, candidate) for candidate in listed]
        group = selection.groups[scene]
        caption = f"{len(rows)} of {group.candidate_count:,} cleaners. {group.note}"
        yield Table(f"Ranking: {selection.trials.format_scene_name(scene)}", caption, header, rows, text_column_count=2)
    yield from _build_pareto_plot(selection)
    yield from _build_search_plot(selection)


def _list_candidates(selection: PlotSelection, scene: int) -> list[Candidate]:
    """Return the top candidates and each method's winner. In a search, only the winners have test-seed results."""
    top = [] if selection.is_search else selection.groups[scene].candidates[:_TOP_CANDIDATE_COUNT]
    by_rank = {candidate.rank: candidate for candidate in [*top, *selection.get_method_winners(scene)]}
    return [by_rank[rank] for rank in sorted(by_rank)]


def _build_ranking_plot(selection: PlotSelection, candidates: dict[int, list[Candidate]]) -> Iterator[Plot]:
    panels = []
    for scene, listed in candidates.items():
        rows = [
            ScoreDifference(_format_name(selection, item), item.verdict, item.difference or 0.0, item.interval)
            for item in listed
            if item.rank == 1 or item.difference is not None
        ]
        if len(rows) > 1:
            panels.append((selection.trials.format_scene_name(scene), rows))
    if panels:
        caption = (
            f"By {selection.score}, {selection.ranking.goal} first. Each cleaner is compared with the best on the same "
            "seeds or mocks."
        )
        yield Plot("ranking", "Ranking", caption, draw_rankings(panels, selection.score))


def _format_name(selection: PlotSelection, candidate: Candidate) -> str:
    cleaner = selection.find_cleaner(candidate)
    return candidate.label if cleaner is None else selection.trials.format_cleaner_name(cleaner)


def _format_ranking_row(selection: PlotSelection, candidate: Candidate) -> list[str]:
    numbers = map(format_number, (candidate.mean, candidate.standard_error, candidate.difference))
    interval = " to ".join(map(format_number, candidate.interval)) if candidate.interval else "–"
    return [_format_name(selection, candidate), candidate.verdict, f"{candidate.rank:,}", *numbers, interval]


def build_score_tables(selection: PlotSelection) -> Iterator[Element]:
    trials = selection.trials
    caption = "Mean ± standard deviation over seeds."
    if trials.rows["deviation"].notna().any():
        caption += (
            " Deviation is the mean of |P_cleaned/P_true − 1|, split into large and small scales at k = 0.0575 Mpc⁻¹. "
            "Lost signal and residual foreground cancel in it, but not in the map error."
        )
    if selection.is_search:
        caption += " The winners of the search are shown on its test seeds."
    for scene in selection.scenes:
        scene_rows = trials.select_rows(scene)
        if not (scores := [name for name in _SCORE_HEADINGS if scene_rows[name].notna().any()]):
            continue
        criteria = _select_tabulated_cleaners(selection, scene)
        rows = {cleaner: trials.select_rows(scene, cleaner, selection.get_test_seeds(scene)) for cleaner in criteria}
        text_columns = {
            "Cleaner": [trials.format_cleaner_name(cleaner) for cleaner in criteria],
            "Best of its method by": [", ".join(names) for names in criteria.values()],
            "Automatic settings": [
                _format_automatic_settings(get_settings(trials.cleaners, cleaner), rows[cleaner]) for cleaner in rows
            ],
        }
        columns = {heading: cells for heading, cells in text_columns.items() if any(cells)}
        text_column_count = len(columns)
        columns["Seeds"] = [str(len(table)) for table in rows.values()]
        for name in scores:
            columns[_SCORE_HEADINGS[name]] = [format_mean_and_std(table[name]) for table in rows.values()]
        title, cells = f"Scores: {trials.format_scene_name(scene)}", list(zip(*columns.values(), strict=True))
        yield Table(title, caption, list(columns), cells, text_column_count)
        caption = ""


def _format_automatic_settings(settings: dict[str, Any], rows: pd.DataFrame) -> str:
    """Format the range over seeds of each setting that was chosen from the data, as in `modes=4–5`."""
    ranges = {
        setting: "–".join(dict.fromkeys(f"{value:.3g}" for value in (rows[score].min(), rows[score].max())))
        for score, setting in USED_SETTING_NAMES.items()
        if rows[score].notna().any() and settings.get(f"cleaner.{setting}", "auto") == "auto"
    }
    return " ".join(f"{setting}={text}" for setting, text in ranges.items())


def _select_tabulated_cleaners(selection: PlotSelection, scene: int) -> dict[int, list[str]]:
    """Return all cleaners or, if there are too many, the common and the best, with the scores that selected each."""
    trials = selection.trials
    cleaners = sorted(trials.select_rows(scene)["cleaner"].unique().tolist())
    if not selection.is_search and len(cleaners) <= _MAX_TABULATED_CLEANERS:
        return {cleaner: [] for cleaner in cleaners}
    criteria: dict[int, list[str]] = {cleaner: [] for cleaner in selection.common_cleaners}
    for cleaner in selection.get_best_cleaners(scene):
        criteria[cleaner] = [selection.score] if scene in selection.groups else []
    if not selection.is_search:
        means = _compute_means(_select_training_rows(selection, scene), ["deviation"]).sort_values("deviation")
        for cleaner in means.drop_duplicates("family").index[:MAX_METHODS]:
            criteria.setdefault(cleaner, []).append("deviation")
    return criteria


def _select_training_rows(selection: PlotSelection, scene: int) -> pd.DataFrame:
    seeds = selection.groups[scene].choosing_seeds if scene in selection.groups else []
    return selection.trials.select_rows(scene, seeds=seeds)


def _compute_means(rows: pd.DataFrame, scores: list[str]) -> pd.DataFrame:
    """Return the family and mean `scores` of each cleaner that has every seed, in storage order."""
    by_cleaner = rows.groupby("cleaner", sort=False)
    is_complete = by_cleaner[scores].count().min(axis=1) == rows["seed"].nunique()
    return by_cleaner[scores].mean().assign(family=by_cleaner["family"].first())[is_complete]


def _build_pareto_plot(selection: PlotSelection) -> Iterator[Plot]:
    trials, panels, scores = selection.trials, [], ["signal_loss", "foreground_residual"]
    for scene in selection.scenes:
        rows = _select_training_rows(selection, scene) if selection.is_search else trials.select_rows(scene)
        means = _compute_means(rows, scores)
        if len(means) > 1 and scene in selection.groups and (front := selection.groups[scene].pareto):
            max_residual = _MAX_RESIDUAL_FACTOR * max(1, means["foreground_residual"].min())
            means = means[means["foreground_residual"] <= max_residual]
            series = [
                ScatterSeries(
                    trials.format_family_name(family), family, *means[means["family"] == family][scores].to_numpy().T
                )
                for family in sorted(means["family"].unique().tolist())[:MAX_METHODS]
            ]
            points = np.array([[point.signal_loss, point.foreground_residual] for point in front])
            panels.append(ParetoPanel(trials.format_scene_name(scene), series, points[points[:, 1] <= max_residual]))
    if panels:
        caption = (
            "Each point is one cleaner's mean over seeds. No cleaner is better in both than one on the front. Those "
            f"whose residual is over {_MAX_RESIDUAL_FACTOR} times both the signal and the least residual are omitted, "
            "and so are non-linear cleaners, such as `wiener` with recovery, whose residual is undefined."
        )
        yield Plot("pareto", "Signal loss against foreground residual", caption, draw_pareto_fronts(panels))


def _build_search_plot(selection: PlotSelection) -> Iterator[Plot]:
    y_label = f"Best {selection.score}"
    panels = [
        Panel(selection.trials.format_scene_name(scene), curves, y_label, "Settings scored", log_x=False)
        for scene in selection.scenes
        if selection.is_search and scene in selection.groups
        if (curves := list(_build_progress_curves(selection, scene))) and any(len(curve.x) > 1 for curve in curves)
    ]
    if panels:
        caption = (
            "The best mean on the training seeds so far, with each method's settings in the order that they were first "
            "stored. Settings that failed on a seed are omitted, and so are values over twice a method's final score."
        )
        yield Plot("search", "Search progress", caption, draw_curves(panels))


def _build_progress_curves(selection: PlotSelection, scene: int) -> Iterator[Curve]:
    means, goal = _compute_means(_select_training_rows(selection, scene), [selection.score]), selection.ranking.goal
    for family in sorted(means["family"].unique().tolist())[:MAX_METHODS]:
        values = means[selection.score][means["family"] == family].to_numpy()
        target = float(goal.removeprefix("nearest ")) if goal.startswith("nearest") else None
        objective = abs(values - target) if target is not None else -values if goal == "highest" else values
        is_improvement = objective == np.minimum.accumulate(objective)
        best = values[np.maximum.accumulate(np.where(is_improvement, np.arange(len(values)), 0))]
        if goal == "lowest":  # a large initial value would compress the rest of the curve
            best = np.where(best <= 2 * abs(best[-1]), best, np.nan)
        label = selection.trials.format_family_name(family)
        yield Curve(label, np.arange(1.0, len(best) + 1), best[None], family, "steps")
