import math
from collections import Counter

import pytest

from fgsweep.errors import SettingsError
from sweeps.keys import InputDigests
from sweeps.search.rounds import generate_search_rounds
from sweeps.spec.validation import resolve_search_score
from tests.sweeps.factories import INPUTS, expand_text, flatten_trial, parse_text

SIGMOID = """
seed: [1, 2]
cleaner: kpca
search:
  ranges:
    epsilon: {min: 1, max: 1000, log: true}
    modes: {min: 1, max: 10}
  budget: 40
"""


def run_search(text, compute_score):
    """Return every round of a search whose scores are `compute_score(trial)`."""
    search = generate_search_rounds(parse_text(text), INPUTS)
    rounds = [next(search)]
    while True:
        try:
            rounds.append(search.send({trial.id: compute_score(trial) for trial in rounds[-1]}))
        except StopIteration:
            return rounds


def compute_quadratic_score(trial):
    return 1 + math.log10(trial.cleaner.epsilon / 30) ** 2 + 0.05 * (trial.cleaner.modes - 6) ** 2


def test_search_finds_planted_minimum_within_budget():
    *training_rounds, holdout_round = run_search(SIGMOID, compute_quadratic_score)
    training_trials = [trial for trials in training_rounds for trial in trials]
    assert Counter(trial.scene.seed for trial in training_trials) == {1: 40, 2: 40}
    assert len({trial.id for trial in training_trials}) == 80 == parse_text(SIGMOID).trial_count - 5
    assert all(1 <= trial.cleaner.epsilon <= 1000 and 1 <= trial.cleaner.modes <= 10 for trial in training_trials)
    assert (
        tuple(trial.scene.seed for trial in holdout_round)
        == parse_text(SIGMOID).holdout_seeds
        == (1001, 1002, 1003, 1004, 1005)
    )
    assert {compute_quadratic_score(trial) for trial in holdout_round} == {
        min(map(compute_quadratic_score, training_trials))
    }
    assert compute_quadratic_score(holdout_round[0]) < 1.02


def test_search_is_deterministic():
    rounds = run_search(SIGMOID, compute_quadratic_score)
    assert run_search(SIGMOID, compute_quadratic_score) == rounds
    assert expand_text(SIGMOID) == rounds[0]
    assert run_search(SIGMOID, lambda trial: -compute_quadratic_score(trial))[1] != rounds[1]


def test_setting_that_fails_on_one_seed_is_not_selected():
    def compute_score(trial):
        return None if trial.cleaner.epsilon < 100 and trial.scene.seed == 2 else compute_quadratic_score(trial)

    assert 100 <= run_search(SIGMOID, compute_score)[-1][0].cleaner.epsilon < 200


def test_holdout_round_is_skipped_when_all_trials_fail():
    assert {trial.scene.seed for trials in run_search(SIGMOID, lambda trial: None) for trial in trials} == {1, 2}


@pytest.mark.parametrize(("score", "modes"), [("map_error", 1), ("galaxy_correlation", 8), ("Signal_Loss", 4)])
def test_small_integer_space_is_enumerated_and_ranked_by_score_direction(score, modes):
    text = f"cleaner: pca\nsearch: {{ranges: {{modes: {{min: 1, max: 8}}}}, score: {score}, holdout_seed: [7]}}"
    training_rounds, (winner,) = run_search(text, lambda trial: trial.cleaner.modes - 4.1)
    assert [trial.cleaner.modes for trial in training_rounds] == list(range(1, 9))
    assert (winner.cleaner.modes, winner.scene.seed, parse_text(text).trial_count) == (modes, 7, 9)


def test_objective_is_mean_over_seeds():
    text = "seed: [1, 2]\ncleaner: {method: pca, modes: {min: 1, max: 9}}\nsearch: {}"
    assert (
        run_search(text, lambda trial: (trial.cleaner.modes - {1: 2, 2: 8}.get(trial.scene.seed, 0)) ** 2)[-1][
            0
        ].cleaner.modes
        == 5
    )


def test_duplicate_suggestions_do_not_consume_budget():
    text = "cleaner: {method: pca, modes: {min: 1, max: 32}}\nsearch: {budget: 30}"
    *training_rounds, _ = run_search(text, lambda trial: abs(trial.cleaner.modes - 9))
    training_trials = [trial.cleaner.modes for trials in training_rounds for trial in trials]
    assert len(training_trials) == len(set(training_trials)) == 30


def test_each_scene_and_cleaner_is_searched_independently():
    text = """
    resolution: [32, 64]
    cleaner:
      - {method: kpca, kernel: [sigmoid, rbf], modes: 5}
      - {method: pca, modes: {min: 11, max: 13}}
      - {method: ica, modes: 3}
      - mpca
    search:
      ranges: {coef0: {min: 0.1, max: 0.5}, epsilon: {min: 1, max: 9}, modes: {min: 1, max: 2}}
      budget: 7
    """
    *training_rounds, holdout_round = run_search(text, lambda trial: trial.cleaner.modes)
    rows = [flatten_trial(trial) for trials in training_rounds for trial in trials]
    counts_by_method = Counter(row.get("cleaner.kernel", row["cleaner.method"]) for row in rows)
    assert counts_by_method == {"sigmoid": 14, "rbf": 14, "pca": 6, "ica": 2, "mpca": 4}
    assert {row["cleaner.modes"] for row in rows} == {5, 11, 12, 13, 3, 1, 2}
    assert len(rows) + len(holdout_round) == 40 + 2 * 5 * 5 == parse_text(text).trial_count


@pytest.mark.parametrize(
    ("scene", "expected"),
    [("", "map_error"), ("map: with-truth", "map_error"), ("map: [with-truth, north]", "map_error_estimate")],
)
def test_default_score_is_the_estimate_only_without_the_truth(scene, expected):
    spec = parse_text(SIGMOID + scene)
    inputs = InputDigests(maps={**INPUTS.maps, "with-truth": INPUTS.maps["south"]._replace(has_truth=True)})
    assert resolve_search_score(spec.search, spec.parts, inputs) == expected


def test_default_holdout_seeds_exclude_training_seeds():
    assert parse_text(SIGMOID.replace("[1, 2]", "[1001, 1003]")).holdout_seeds == (1002, 1004, 1005, 1006, 1007)


@pytest.mark.parametrize(
    ("search", "field", "message"),
    [
        ("{}", "search.ranges", "is required"),
        ("[1]", "search", "one block"),
        ("{ranges: {epsilom: {min: 1, max: 2}}}", "search.ranges.epsilom", "Did you mean epsilon?"),
        ("{ranges: {degree: {min: 1, max: 2}}}", "search.ranges.degree", "applies to no trial"),
        ("{ranges: {epsilon: {min: 0, max: 2}}}", "search.ranges.epsilon", "greater than"),
        ("{ranges: {epsilon: {min: 2, max: 1}}}", "search.ranges.epsilon.max", "above min"),
        ("{ranges: {epsilon: [1, 2]}}", "search.ranges.epsilon", "must be a range"),
        ("{ranges: {pre_clean: {min: 1, max: 150}}}", "search.ranges.pre_clean", "at most 149"),
        ("{ranges: {modes: {min: 1, max: 2.5}}}", "search.ranges.modes", "integer"),
        ("{RANGES, score: map_eror}", "search.score", "Did you mean map_error?"),
        ("{RANGES, score: deviation_corrected}", "search.score", "mocks"),
        ("{RANGES, score: map_error}\nmap: north", "search.score", "Use map_error_estimate"),
        ("{RANGES}\nmap: north\nmeasure: {mocks: 0}", "search.score", "map_error_estimate requires mocks"),
        ("{RANGES, holdout_seed: [0, 1]}", "search.holdout_seed", "also in `seed`"),
        ("{RANGES, holdout_seeds: [1]}", "search.holdout_seeds", "Did you mean holdout_seed?"),
        ("{RANGES, budget: 0}", "search.budget", "not allowed"),
        ("{RANGES, budget: 1000}\nseed: {start: 1, stop: 300, num: 300}", "search.budget", "over the limit"),
    ],
)
def test_invalid_search_is_rejected_at_submission(search, field, message):
    with pytest.raises(SettingsError) as raised:
        expand_text("cleaner: kpca\nsearch: " + search.replace("RANGES", "ranges: {epsilon: {min: 1, max: 2}}"))
    (problem,) = raised.value.problems
    assert problem.field == field
    assert message in problem.message
