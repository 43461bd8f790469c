import numpy as np
import pytest

from fgsweep.errors import InputError
from fgsweep.results import labels
from storage.sql import queue, ranking, submissions, sweep_summary
from storage.sql.results import ResultQuery, ResultReader
from storage.sql.trial_result import TrialResult
from tests.storage import factories
from tests.sweeps.factories import flatten_trial

GRID = {
    "resolution": [16, 24],
    "seed": [1, 2, 3],
    "mask": [False, True],
    "cleaner": [
        {"method": "pca", "modes": [3, 4]},
        {"method": "kpca", "modes": 5, "kernel": ["sigmoid", "rbf"], "epsilon": [0.7, 10, 20], "coef0": [-0.1, 0.9]},
    ],
}


def read_dataframe(database, **query):
    with database.read() as connection:
        return ResultReader(connection, ResultQuery(**query)).read_table().to_pandas()


def read_page(database, cursor, limit, **query):
    with database.read() as connection:
        table, next_cursor = ResultReader(connection, ResultQuery(**query)).read_page(limit, cursor)
    return table["trial"].to_pylist(), next_cursor


def test_rows_contain_the_settings_of_their_trial(database, rng):
    _, trials = factories.create_sweep(database, GRID)
    table = read_dataframe(database).set_index("trial")
    assert list(table.index) == [trial.id for trial in trials]
    for trial in trials[::7]:
        assert table.loc[trial.id].drop("state").dropna().to_dict() == flatten_trial(trial)


def test_filters_match_pandas(database, rng):
    factories.store_random_scores(database, factories.create_sweep(database, GRID)[1][:100], rng)
    table = read_dataframe(database)
    epsilon, kernel = table["cleaner.epsilon"], table["cleaner.kernel"]
    expected = {
        "cleaner.epsilon>=10": epsilon >= 10,
        "cleaner.epsilon = 0.7": epsilon == 0.7,
        "cleaner.epsilon!=10": epsilon != 10,
        "cleaner.epsilon=0.1..1,2e1": epsilon.isin([0.7, 20]),
        "cleaner.epsilon=null,10": epsilon.isna() | (epsilon == 10),
        "cleaner.coef0<-0.05": table["cleaner.coef0"] < 0,
        "Cleaner.Kernel=RBF": kernel == "rbf",
        "cleaner.kernel!=rbf,null": kernel == "sigmoid",
        "mask.sources!=null": table["mask.sources"].notna(),
        "modes=4": table["cleaner.modes"] == 4,
        "Kernel=rbf": kernel == "rbf",
        "corner_fraction>0": table["mask.sources"].notna(),
        "resolution==24": table["resolution"] == 24,
        "seed=1,3": table["seed"] != 2,
        "map_error<0.5": table["map_error"] < 0.5,
        "map_error=null": table["state"] == "queued",
        "map_error!=0..0.5": ~(table["map_error"] <= 0.5),
        "state=done": table["state"] == "done",
        f"trial={table['trial'][5]}": table.index == 5,
    }
    for text, mask in expected.items():
        assert 0 < mask.sum() < len(table), text
        assert list(read_dataframe(database, where=[text])["trial"]) == list(table["trial"][mask]), text
    assert read_dataframe(database, where=["cleaner.method=pca'; DROP TABLE trials; --"]).empty
    assert len(read_dataframe(database, where=["seed=1", "resolution=16"])) == len(table) // 6


@pytest.mark.parametrize(
    "sort", [[], ["map_error"], ["-cleaner.epsilon", "deviation"], ["cleaner.kernel", "-map_error"]]
)
def test_pages_never_repeat_or_skip_while_a_sweep_runs(database, rng, sort):
    _, trials = factories.create_sweep(database, GRID)
    early, *later = (
        list(trial_chunk) for trial_chunk in np.array_split(rng.permutation(np.array(trials)), [60, *range(64, 132, 4)])
    )
    factories.store_random_scores(database, early, rng, decimals=1)
    seen, cursor = read_page(database, None, 7, sort=sort)
    while cursor:
        factories.store_random_scores(database, later.pop() if later else [], rng, decimals=1)
        page_ids, cursor = read_page(database, cursor, 7, sort=sort)
        seen += page_ids
    assert len(seen) == len(set(seen))
    assert {trial.id for trial in early} <= set(seen)

    names = [name.lstrip("-") for name in sort]
    ordered = read_dataframe(database).sort_values(names, ascending=[name in sort for name in names], kind="stable")
    assert list(read_dataframe(database, sort=sort)["trial"]) == list(ordered["trial"])


@pytest.mark.parametrize("sort", [["map_error"], ["-deviation", "seed"], ["-cleaner.coef0"], ["epsilon", "-seed"]])
def test_bounded_pages_of_a_large_sweep_match_the_whole_table(database, rng, sort):
    factories.store_random_scores(database, factories.create_sweep(database, GRID | {"seed": 9})[1], rng)
    sweep, trials = factories.create_sweep(database, GRID | {"seed": [1, 2, 9]})
    factories.store_random_scores(database, trials[:-20], rng, decimals=1)
    query = {"sweeps": [sweep], "where": ["signal_loss!=0.5"], "sort": sort}
    seen, cursor = read_page(database, None, 3, **query)
    while cursor:
        page_ids, cursor = read_page(database, cursor, 3, **query)
        seen += page_ids
    assert seen == list(read_dataframe(database, **query)["trial"])


def test_cursor_is_rejected_with_a_different_sort(database):
    factories.create_sweep(database, GRID)
    _, cursor = read_page(database, None, 5, sort=["seed"])
    for invalid_arguments in (
        {"cursor": cursor, "sort": ["resolution"]},
        {"cursor": cursor[:-3], "sort": ["seed"]},
        {"cursor": "é"},
    ):
        with pytest.raises(InputError, match="Start again"):
            read_page(database, limit=5, **invalid_arguments)


def test_a_sweep_has_its_own_rows_columns_and_cancelled_state(database):
    pca, _ = factories.create_sweep(
        database, {"resolution": 16, "seed": 1, "cleaner": {"method": "pca", "modes": [3, 5]}}
    )
    grid, trials = factories.create_sweep(database, GRID)
    assert "cleaner.epsilon" not in read_dataframe(database, sweeps=[pca])
    assert len(read_dataframe(database, sweeps=[pca, grid])) == len(trials) + 1
    with database.write() as connection:
        submissions.cancel_sweep(connection, pca)
    assert list(read_dataframe(database, sweeps=[pca])["state"]) == ["cancelled"] * 2
    assert set(read_dataframe(database, sweeps=[grid])["state"]) == {"queued"}


def test_ambiguous_short_column_name_is_rejected(database):
    factories.create_sweep(database, GRID)
    with pytest.raises(InputError, match=r"ambiguous. Use .*foreground\.model"):
        read_dataframe(database, where=["model=synthetic"])
    with pytest.raises(InputError, match="Did you mean modes"):
        read_dataframe(database, sort=["mods"])


def test_failures_that_differ_only_in_numbers_are_grouped(database):
    numbers = ["320", "3.2e+05", "1E-07", "-0.5", "1,200", "inf"]
    sweep, trials = factories.create_sweep(database, {"cleaner": "pca", "seed": list(range(7))})
    messages = [*(f"The error is {number}, over {number}. Raise epsilon." for number in numbers), "Another cause."]
    with database.write() as connection:
        results = [TrialResult(trial.id, error_message=text) for trial, text in zip(trials, messages, strict=True)]
        queue.store_results(connection, results)
        assert [failure.trials for failure in sweep_summary.summarise_failures(connection, sweep)] == [6, 1]


def test_ranking_of_stored_results_matches_pandas(database, rng):
    sweep, trials = factories.create_sweep(database, GRID)
    with database.read() as connection:
        assert ranking.rank_sweep(connection, sweep).note == "No trial has finished with a map_error."
    factories.store_random_scores(database, trials, rng)
    table = read_dataframe(database)
    with database.read() as connection:
        groups = ranking.rank_sweep(connection, sweep, where=["resolution=24"], score="Deviation").groups
        missing = ranking.rank_sweep(connection, sweep, score="coverage")
    assert [group.label for group in groups] == ["synthetic resolution=24", "synthetic resolution=24 masked"]
    for group in groups:
        rows = table[(table["resolution"] == 24) & (table["mask.sources"].notna() == ("masked" in group.label))]
        means = rows.groupby(labels.get_cleaner_columns(rows), dropna=False)["deviation"].mean()
        assert [candidate.mean for candidate in group.candidates] == pytest.approx(sorted(means)[:10])
    assert "Rank by a score that they have: " in missing.note
    assert "deviation" in missing.note


def test_any_error_text_is_stored_as_text(database):
    _, (trial,) = factories.create_sweep(database, {"cleaner": "pca"})
    with database.write() as connection:
        queue.store_results(connection, [TrialResult(trial.id, error_message="=<b>'\n; DROP TABLE trials\0\ud800")])
    assert read_dataframe(database)["error_message"][0] == "=<b>'\n; DROP TABLE trials ?"


def test_column_stays_numeric_when_some_trials_use_auto(database):
    factories.create_sweep(database, {"resolution": 16, "cleaner": {"method": "pca", "modes": ["auto", 3, 4]}})
    modes = read_dataframe(database)["cleaner.modes"]
    assert (modes.isna().tolist(), modes.dropna().tolist()) == ([True, False, False], [3, 4])
    assert len(read_dataframe(database, where=["modes=auto"])) == 1
