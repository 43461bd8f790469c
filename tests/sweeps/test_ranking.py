import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fgsweep.errors import InputError
from fgsweep.results import labels
from sweeps.objectives import RANKED_SCORES, parse_score_name
from sweeps.ranking.ranker import SearchSeeds, choose_default_score, rank_cleaners, select_best_trials
from sweeps.ranking.table import ScoreTable, SettingsIndex
from tests.sweeps.factories import EXAMPLE, expand_text, flatten_trial


def make_results(by_modes, score="map_error", **columns):
    """Return result rows of PCA from its scores by number of modes, on seeds from 0. None is a failed trial."""
    rows = [
        {"seed": seed, "cleaner.modes": modes, score: np.nan if value is None else value}
        for modes, values in by_modes.items()
        for seed, value in enumerate(values)
    ]
    return pd.DataFrame(rows).assign(**{"cleaner.method": "pca", "resolution": 64, **columns})


def make_score_table(results):
    def index_settings(columns):
        indices = labels.compute_group_indices(results, columns)
        return SettingsIndex(results[columns].iloc[np.unique(indices, return_index=True)[1]], indices)

    scores = results.reindex(columns=RANKED_SCORES).astype(float)
    return ScoreTable(
        trial_numbers=np.arange(len(results)),
        seeds=results["seed"].to_numpy(),
        scenes=index_settings(labels.get_scene_columns(results)),
        cleaners=index_settings(labels.get_cleaner_columns(results)),
        scores={name: scores[name].to_numpy() for name in RANKED_SCORES},
    )


def rank_results(results, score=None, **options):
    table = make_score_table(results)
    return rank_cleaners(table, score or choose_default_score(table), **options)


def rank_one_scene(results, score=None, **options):
    (group,) = rank_results(results, score, **options).groups
    return group


def list_modes(entries):
    return [entry.settings["cleaner.modes"] for entry in entries]


def list_verdicts(group):
    return [candidate.verdict for candidate in group.candidates]


def test_ratio_interval_is_paired_t_interval_of_logarithms_on_all_seeds(rng):
    level = rng.normal(5, 1, 10)
    scores = {3: level + 0.1 + rng.normal(0, 0.01, 10), 4: level + rng.normal(0, 0.01, 10)}
    group = rank_one_scene(make_results(scores))
    winner, other = group.candidates
    assert group.choosing_seeds == group.reporting_seeds == list(range(10))
    assert (winner.label, other.label, list_verdicts(group)) == ("pca modes=4", "pca modes=3", ["best", "worse"])
    assert (group.expected, winner.mean) == pytest.approx((scores[4].mean(),) * 2)
    assert winner.standard_error == pytest.approx(stats.sem(scores[4]))
    expected = np.exp(stats.ttest_rel(np.log(scores[3]), np.log(scores[4])).confidence_interval())
    assert other.ratio == pytest.approx(scores[3].mean() / scores[4].mean())
    assert other.ratio_interval == pytest.approx(expected)
    assert other.difference == pytest.approx(other.mean - winner.mean)
    assert other.interval == pytest.approx((expected - 1) * winner.mean)


def test_signed_score_has_paired_t_interval_of_differences(rng):
    scores = {3: rng.normal(0.9, 0.01, 6), 4: rng.normal(0.5, 0.01, 6)}
    other = rank_one_scene(make_results(scores, "galaxy_correlation"), "galaxy_correlation").candidates[1]
    assert other.interval == pytest.approx(tuple(stats.ttest_rel(scores[3], scores[4]).confidence_interval()))
    assert (other.ratio, other.ratio_interval) == (None, None)


@pytest.mark.parametrize(
    ("other", "verdict", "tie"),
    [
        ([0.9, 1.1, 1.2, 4.7], "worse", False),  # A t test of differences does not reject this one.
        ([0.37, 0.39, 0.41, 0.43], "worse", False),
        ([0.29, 0.31, 0.33, 7.0], "too few seeds", None),
        ([0.302, 0.319, 0.342, 0.359], "tie", True),
        ([0.30 + 1e-9, 0.32 + 1e-9, 0.34 + 1e-9, 0.36 + 1e-9], "tie", True),
        ([-0.1, 0.5, 0.9, 0.7], "too few seeds", None),
    ],
)
def test_verdict_on_four_seeds(other, verdict, tie):
    candidate = rank_one_scene(make_results({3: [0.30, 0.32, 0.34, 0.36], 4: other})).candidates[1]
    assert (candidate.verdict, candidate.tie) == (verdict, tie)
    assert candidate.interval[0] <= candidate.difference <= candidate.interval[1]


@pytest.mark.parametrize("seed_count", [2, 4, 8])
def test_selection_among_equal_candidates_biases_neither_expected_score_nor_verdicts(seed_count, rng):
    scenes = [dict(enumerate(rng.normal(10, 1, size=(10, seed_count)))) for _ in range(150)]
    groups = rank_results(pd.concat(make_results(scores, resolution=n) for n, scores in enumerate(scenes))).groups
    assert np.mean([group.candidates[0].mean for group in groups]) < 9.6
    assert np.mean([group.expected for group in groups]) == pytest.approx(10, abs=0.2)
    assert np.mean([verdict == "worse" for group in groups for verdict in list_verdicts(group)[1:]]) < 0.08


def test_one_seed_gives_no_interval():
    group = rank_one_scene(make_results({3: [0.5], 4: [0.25]}))
    other = group.candidates[1]
    assert (other.difference, other.ratio, other.interval, other.verdict) == (0.25, 2, None, "too few seeds")
    assert (group.expected, group.note) == (None, "Ranked on seed 0. One seed gives no interval.")


def test_candidate_that_lacks_a_seed_ranks_last():
    group = rank_one_scene(make_results({3: [1, 9, 1, 9], 4: [0.9, None, 0.9, None], 5: [None, 8, 2, None]}))
    assert list_modes(group.candidates) == [3, 4, 5]
    assert [(entry.seeds, entry.mean) for entry in group.candidates] == [(4, 5), (2, None), (2, None)]
    assert group.candidates[1].difference == pytest.approx(-0.1)
    assert "lack a seed" in group.note


def test_search_is_tested_on_its_holdout_seeds():
    results = make_results({3: [1, 5, 6, 7], 4: [2], 5: [3, 2, 2.5, 3]})
    search = SearchSeeds("map_error", [1, 2, 3])
    group = rank_one_scene(results, search=search)
    assert (list_modes(group.candidates), group.choosing_seeds, group.expected) == ([3, 5, 4], [0], 6)
    assert (list_verdicts(group), group.candidates[1].difference) == (["best", "better", "untested"], -3.5)
    running = rank_one_scene(results[results.seed == 0], search=search)
    assert (list_modes(running.candidates), running.expected) == ([3, 4, 5], None)
    assert "no results yet" in running.note


def test_any_setting_of_a_search_can_win_by_another_score():
    results = make_results({3: [2, 5, 6, 7], 4: [1], 5: [3, 1, 2, 4]}, "deviation")
    group = rank_one_scene(results, "deviation", search=SearchSeeds("map_error", [1, 2, 3]))
    assert (list_modes(group.candidates), group.candidate_count) == ([4, 3, 5], 3)
    assert (group.reporting_seeds, group.held_out) == ([0], False)


def test_survey_map_is_ranked_by_the_estimate_with_intervals_from_its_mocks(rng):
    shared = rng.normal(0, 0.05, 8)
    by_mock = [level + shared + rng.normal(0, 0.003, 8) for level in (3000, 0.3, 0.32)]
    scores = {modes: [values.mean()] for modes, values in zip((1, 5, 6), by_mock, strict=True)}
    results = make_results(scores, "map_error_estimate", map="north", signal_loss=[0.01, 0.3, 0.4])
    ranking = rank_results(results, load_mock_scores=lambda numbers, score: [by_mock[number] for number in numbers])
    (group,) = ranking.groups
    assert (ranking.score, group.replicates) == ("map_error_estimate", "mocks")
    assert (list_modes(group.candidates), list_verdicts(group)) == ([5, 6, 1], ["best", "worse", "worse"])
    assert group.candidates[0].standard_error == pytest.approx(stats.sem(by_mock[1]))
    expected = np.exp(stats.ttest_rel(np.log(by_mock[2]), np.log(by_mock[1])).confidence_interval())
    assert group.candidates[1].ratio_interval == pytest.approx(expected)


def test_map_with_truth_is_ranked_by_exact_map_error():
    results = make_results({3: [0.5, 0.5], 4: [0.4, 0.4]}, map="north", map_error_estimate=[0.1, 0.1, 0.2, 0.2])
    group = rank_one_scene(results)
    assert (list_modes(group.candidates), list_verdicts(group)) == ([4, 3], ["best", "worse"])
    assert (group.replicates, group.expected, group.candidates[1].interval) == (None, 0.4, None)


def test_survey_results_without_the_estimate_have_no_default_winner():
    results = make_results({1: [0.01], 5: [0.3]}, "signal_loss", map="north")
    ranking = rank_results(results)
    assert not ranking.groups
    assert "Submit the sweep again" in ranking.note
    assert "cleaning too little" in rank_one_scene(results, "signal_loss").note
    mixed = rank_results(pd.concat([make_results({3: [0.1]}), results]))
    assert (mixed.score, [len(group.candidates) for group in mixed.groups]) == ("map_error", [1, 0])


@pytest.mark.parametrize(
    ("score", "order"), [("map_error", [3, 4, 5]), ("signal_loss", [4, 3, 5]), ("galaxy_correlation", [5, 4, 3])]
)
def test_order_follows_the_direction_of_the_score(score, order):
    group = rank_one_scene(make_results({3: [-0.3], 4: [0.1], 5: [0.9]}, score), score)
    assert list_modes(group.candidates) == order
    assert all(other.difference > 0 for other in group.candidates[1:])


def test_pareto_front_matches_brute_force(rng):
    loss, residual = rng.normal(0.3, 0.2, 200), rng.random(200)
    results = make_results({modes: [1] for modes in range(200)}, signal_loss=loss, foreground_residual=residual)
    front = [i for i in np.argsort(abs(loss)) if not ((abs(loss) < abs(loss[i])) & (residual < residual[i])).any()]
    assert list_modes(rank_one_scene(results).pareto) == front
    assert len(front) > 2


def test_method_is_listed_with_and_without_recovery():
    plain = make_results({4: [0.3, 0.3], 5: [0.4, 0.4]}, **{"cleaner.recovery": False})
    recovered = make_results({4: [0.2, 0.2], 5: [0.1, 0.1]}, **{"cleaner.recovery": True})
    group = rank_one_scene(pd.concat([plain, recovered], ignore_index=True), top=1)
    assert [entry.label for entry in group.best_by_method] == ["pca modes=5 recovery=true", "pca modes=4"]


def test_each_scene_is_ranked_separately_and_lists_every_method(rng):
    results = pd.DataFrame([flatten_trial(trial) for trial in expand_text(EXAMPLE)])
    results["map_error"] = rng.random(len(results)) + (results["cleaner.method"] != "kpca")
    ranking = rank_results(results, top=3)
    expected = [f"{sky} resolution={pixels}" for sky in ("synthetic", "gsm2016") for pixels in (100, 150)]
    assert [group.label for group in ranking.groups] == expected
    for group in ranking.groups:
        assert (group.candidate_count, [entry.rank for entry in group.candidates]) == (67, [1, 2, 3])
        methods = [entry.settings.get("cleaner.kernel", entry.label.split()[0]) for entry in group.best_by_method]
        assert sorted(methods) == ["ica", "pca", "poly", "rbf", "sigmoid"]
    json.dumps(ranking.model_dump(), allow_nan=False)
    best = results.iloc[select_best_trials(make_score_table(results), "map_error")]
    means = [entry.mean for group in ranking.groups for entry in group.best_by_method]
    assert best["map_error"].to_numpy().reshape(-1, 3).mean(axis=1) == pytest.approx(means)


def test_missing_score_is_explained():
    ranking = rank_results(make_results({3: [0.1]}), "coverage")
    assert ranking.note == "No trial has a coverage. Rank by a score that they have: map_error."
    assert rank_results(make_results({3: [None]})).note == "No trial has finished with a map_error."
    with pytest.raises(InputError, match="Did you mean map_error"):
        parse_score_name("maperror")
