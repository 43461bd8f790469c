import json
import re
from collections import Counter
from itertools import groupby

import pytest

from fgsweep.errors import SettingsError
from fgsweep.metrics.settings import DEFAULT_SURVEY_MOCKS
from sweeps.keys import InputDigests
from sweeps.plan import list_initial_trials
from sweeps.spec.limits import MAX_FIELD_ERRORS
from sweeps.spec.model import Spec
from sweeps.spec.schema import build_json_schema
from tests.sweeps.factories import EXAMPLE, INPUTS, build_trial_document, expand_text, flatten_trial, parse_text


def expand_column(text, *names):
    rows = [tuple(flatten_trial(trial).get(name) for name in names) for trial in expand_text(text)]
    return rows if len(names) > 1 else [row[0] for row in rows]


def collect_errors(text):
    with pytest.raises(SettingsError) as raised:
        expand_text(text)
    assert len(dict(raised.value.problems)) == len(raised.value.problems)
    return dict(raised.value.problems)


def test_example_expands_to_804_distinct_trials():
    spec, trials = parse_text(EXAMPLE), expand_text(EXAMPLE)
    assert spec.trial_count == len({trial.id for trial in trials}) == len(trials) == 804
    assert len(spec.scenes) == len({trial.scene_key for trial in trials}) == 12
    counts_by_method = Counter(flatten_trial(trial).get("cleaner.kernel", trial.cleaner.method) for trial in trials)
    assert counts_by_method == {"pca": 12 * 3, "ica": 12, "sigmoid": 12 * 18, "poly": 12 * 36, "rbf": 12 * 9}
    assert spec.get_sky_files() == {"gsm2016_components_lowres.h5": "foreground[1].file"}
    assert list_initial_trials(Spec.parse(json.loads(json.dumps(spec.document))), INPUTS) == trials


def test_omitted_settings_take_defaults():
    assert expand_column("cleaner: pca", "resolution", "foreground.model", "seed") == [(150, "synthetic", 0)]
    assert parse_text("cleaner: pca").keep_cubes == "best"


def test_trials_that_share_work_are_adjacent():
    trials = expand_text(
        "mask: [false, true]\nseed: [1, 2]\ncleaner: [pca, {method: kpca, modes: [3, 4]}, {method: pca, modes: 4}]"
    )
    for key, count in [
        (lambda t: t.scene.seed, 2),
        (lambda t: t.scene_key, 4),
        (lambda t: (t.scene_key, t.cleaner.method), 8),
    ]:
        assert len(list(groupby(trials, key))) == count


@pytest.mark.parametrize(
    ("name", "axis", "values"),
    [
        ("coef0", "{start: 0.1, stop: 0.5, num: 5}", [0.1, 0.2, 0.3, 0.4, 0.5]),
        ("coef0", "{start: 0.3, stop: -0.1, num: 5}", [0.3, 0.2, 0.1, 0, -0.1]),
        ("epsilon", "{start: 1, stop: 1000, num: 4, log: true}", [1, 10, 100, 1000]),
        ("epsilon", "[5, {start: 5, stop: 20, num: 3, log: true}, [20.0, 7]]", [5, 10, 20, 7]),
        ("epsilon", "{start: 2, stop: 9, num: 1}", [2]),
        ("epsilon", "{start: 1, stop: 2, num: 3}", [1, 1.5, 2]),
        ("modes", "{start: 1, stop: 10, num: 7, log: true}", [1, 2, 3, 5, 7, 10]),
    ],
)
def test_spaced_axis_yields_expected_values(name, axis, values):
    assert expand_column(f"cleaner: {{method: kpca, {name}: {axis}}}", f"cleaner.{name}") == values


def test_integer_axis_is_rounded_when_first_trials_omit_it():
    text = "cleaner: {method: kpca, kernel: [rbf, poly], degree: {start: 1, stop: 4, num: 3}}"
    assert expand_column(text, "cleaner.degree") == [None, 1, 3, 4]


def test_lists_are_axes_at_any_depth():
    text = "cleaner: pca\nbox: {size_mpc: [900, {x: [900, 1000], y: 900, z: 900}]}"
    assert expand_column(text, "box.size_mpc", "box.size_mpc.x") == [(900, None), (None, 1000)]
    assert expand_column("cleaner: pca\nbox: {size_mpc: {x: 900, y: 900, z: 900}}", "box.size_mpc") == [900]


def test_inapplicable_settings_are_dropped_before_deduplication():
    text = "cleaner: {method: [pca, kpca], kernel: rbf, epsilon: [1, 2]}"
    assert expand_column(text, "cleaner.method", "cleaner.epsilon") == [("pca", None), ("kpca", 1), ("kpca", 2)]
    text = "cleaner: pca\nforeground: {model: [synthetic, gsm2016], detail: low, sources: {cut_jy: [0.1, 1]}}"
    assert expand_column(text, "foreground.detail", "foreground.sources.cut_jy") == [
        (None, 0.1),
        (None, 1),
        ("low", None),
    ]


def test_disabled_setting_is_not_reported_as_unused():
    off = "cleaner: pca\nmask: no\nresmooth_deg: 0\nchannels: null\nmeasure: {mocks: 0, split_halves: false}"
    assert expand_text(off) == expand_text("cleaner: pca")
    assert expand_column("cleaner: pca\nsignal: {rsd: none}", "signal.rsd") == ["none"]


@pytest.mark.parametrize("word", ["off", "false", "none", "None"])
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("mask: {}", ""),
        ("systematics: {}", ""),
        ("measure: {}", ""),
        ("noise: {}", "noise: {receiver_k: 0, sky_k: 0}"),
        ("beam: {}", "beam: {model: none}"),
        ("signal: {{rsd: {}}}", "signal: {rsd: none}"),
    ],
)
def test_off_and_none_disable_a_feature(template, expected, word):
    assert expand_text(f"cleaner: pca\n{template.format(word)}") == expand_text(f"cleaner: pca\n{expected}")


@pytest.mark.parametrize(
    ("text", "field", "invalid_values"),
    [
        ("cleaner: pca\nresolution: [1, 32, 2, x]", "resolution", ["1", "2", "'x'"]),
        ("cleaner: pca\nseed: [-1, 2, -3, 2.5]", "seed", ["-1", "-3", "2.5"]),
        ("cleaner: [pcaa, ica, gmcaa]", "cleaner.method", ["'pcaa'", "'gmcaa'"]),
        ("cleaner: {method: pca, modes: [170, 3, 160]}", "cleaner.modes", ["170", "160"]),
        ("cleaner: pca\nmap: [east, north, west]", "map", ["'east'", "'west'"]),
    ],
)
def test_every_invalid_value_of_a_list_is_named(text, field, invalid_values):
    message = collect_errors(text)[field]
    assert re.findall(r"(\S+) (?:is not allowed|is unknown|would remove)|named (\S+)\.", message) in (
        [(value, "") for value in invalid_values],
        [("", value) for value in invalid_values],
    )


def test_invalid_value_count_is_limited():
    message = collect_errors(f"cleaner: pca\nnoise: {{dishes: {list(range(-1000, 0))}}}")["noise.dishes"]
    assert (message.count("is not allowed"), message.endswith("Further values are invalid too.")) == (10, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("keep_cubes: best\ncleaner: [pca, {method: kpca, kernel: [rbf, poly]}]\nseed: [1, 2]", True),
        ("keep_cubes: best\ncleaner: {method: pca, modes: [3, 4]}", False),
        ("keep_cubes: best\ncleaner: {method: pca, modes: {min: 3, max: 4}}\nsearch: {}", False),
        ("keep_cubes: true\ncleaner: {method: pca, modes: [3, 4]}", True),
        ("keep_cubes: false\ncleaner: pca", False),
    ],
)
def test_every_cube_is_stored_if_requested_or_if_each_is_the_best_of_its_method(text, expected):
    assert parse_text(text).stores_every_cube == expected


@pytest.mark.parametrize(
    ("measure", "mocks"),
    [("", DEFAULT_SURVEY_MOCKS), ("{split_halves: false}", DEFAULT_SURVEY_MOCKS), ("{mocks: 0}", 0), ("off", 0)],
)
def test_survey_map_has_mocks_by_default(measure, mocks):
    (trial,) = expand_text(f"cleaner: pca\nmap: north\nmeasure: {measure}")
    assert trial.measure.mocks == mocks
    assert list_initial_trials(Spec.parse(build_trial_document(trial)), INPUTS) == [trial]


def test_default_mock_count_is_limited_to_the_imported_mocks():
    inputs = InputDigests(maps={**INPUTS.maps, "mocked": INPUTS.maps["south"]._replace(mock_count=3)})
    trials = expand_text("cleaner: pca\nmap: [north, mocked]", inputs)
    assert [trial.measure.mocks for trial in trials] == [DEFAULT_SURVEY_MOCKS, 3]
    assert trials[1:] == expand_text("cleaner: pca\nmap: mocked\nmeasure: {mocks: 3}", inputs)


def test_parts_are_a_union_that_overrides_the_top_level():
    text = """
    resolution: [32, 64]
    signal: {rsd: interpolated}
    beam: gaussian
    cleaner: {method: kpca, modes: 4}
    parts:
      - {}
      - {resolution: 64, cleaner: {epsilon: [10, 20]}}
      - {resolution: 64, mask: true, cleaner: {method: pca}, signal: {bias: 1}}
    """
    names = "resolution", "cleaner.method", "cleaner.modes", "cleaner.epsilon", "signal.bias", "signal.rsd"
    assert expand_column(text, *names) == [
        (32, "kpca", 4, 10, 0.677105, "interpolated"),
        (64, "kpca", 4, 10, 0.677105, "interpolated"),
        (64, "kpca", 4, 20, 0.677105, "interpolated"),
        (64, "pca", "auto", None, 1, "interpolated"),
    ]
    assert (parse_text(text).trial_count, len(parse_text(text).scenes)) == (4, 3)


def test_part_merges_into_each_list_item_and_bare_name():
    text = "cleaner: [pca, {method: kpca, epsilon: 2}]\nforeground: gsm2016\n"
    text += "parts: [{cleaner: {modes: 7}, foreground: {detail: low}}]"
    assert expand_column(text, "cleaner.modes", "cleaner.epsilon", "foreground.detail") == [
        (7, None, "low"),
        (7, 2, "low"),
    ]


def test_map_replaces_simulation_settings():
    text = "map: [north, south]\ncross_with: twin\ncleaner: pca"
    assert expand_column(text, "map", "resolution") == [("north", None), ("south", None)]
    assert parse_text(text).get_map_names() == {"north": "map", "south": "map", "twin": "cross_with"}


@pytest.mark.parametrize(
    ("text", "field", "message"),
    [
        ("seed: 1", "cleaner", "is required"),
        ("cleaner: pca\nresolutoin: 4", "resolutoin", "Did you mean resolution?"),
        ("cleaner: {method: [kpca, pca], epsilom: 3}", "cleaner.epsilom", "Did you mean epsilon?"),
        ("cleaner: {method: pca, epsilon: 3}", "cleaner.epsilon", "is not a setting here"),
        ("cleaner: [kpca, {method: kpca, kernel: rbf, coef0: 0}]", "cleaner[1].coef0", "applies to no trial"),
        ("cleaner: {method: kpac, kernel: rbf}", "cleaner.method", "Did you mean kpca?"),
        ("cleaner: {method: pca, modes: []}", "cleaner.modes", "empty list"),
        ("cleaner: {method: pca, modes: true}", "cleaner.modes", "True is not allowed"),
        ("cleaner: {method: pca, modes: [3, 64]}\nresolution: [64, 100]", "cleaner.modes", "at most 63"),
        ("cleaner: {method: pca, modes: {start: 1.5, stop: 3, num: 2}}", "cleaner.modes", "1.5 is not allowed"),
        ("cleaner: {method: pca, modes: 5}\nresolution: 4", "cleaner.modes", "at most 3"),
        ("cleaner: {method: kpca, epsilon: [1, .nan]}", "cleaner.epsilon", "finite"),
        ('{"cleaner": {"method": "kpca", "coef0": NaN}}', "cleaner.coef0", "finite"),
        (
            "cleaner: {method: kpca, epsilon: {start: 0, stop: 1, num: 3, log: true}}",
            "cleaner.epsilon.start",
            "logarithm",
        ),
        ("cleaner: {method: kpca, epsilon: {min: 1, max: 3}}", "cleaner.epsilon", "under `search`"),
        ("cleaner: pca\nbox.redshift: 0.3", "box.redshift", "box: {redshift: ...}"),
        ("cleaner: pca\nseed: [1, 2.5]", "seed", "2.5 is not allowed"),
        ("cleaner: pca\nseed: [1, true]", "seed", "whole number"),
        ("cleaner: pca\nbox: {redshift: [0.3, 0.8]}", "box.redshift", "beam.band: UHF"),
        ("cleaner: pca\nforeground: {model: gsm2016, file: absent.h5}", "foreground.file", "not in the sky directory"),
        ("cleaner: pca\nforeground: {model: healpix, components: {a: 1}}", "foreground.components.a", "not allowed"),
        ("cleaner: pca\nmap: north\nresolution: 64", "resolution", "describes a simulation"),
        ("cleaner: pca\nmap: nort", "map", "Did you mean north?"),
        ("cleaner: pca\nmap: north\ncross_with: narrow", "cross_with", "one grid"),
        ("cleaner: pca\nmap: north\nbeam: {band: UHF}\nresmooth_deg: 0.1", "resmooth_deg", "widest beam"),
        ("cleaner: {method: pca, modes: 8}\nmap: [north, narrow]", "cleaner.modes", "at most 7"),
        ("cleaner: pca\nseed: 1\nparts: [{seed: 2}]", "seed", "overridden"),
        ("parts: [{cleaner: pca}, {seed: 2}]", "parts[1].cleaner", "is required"),
        ("cleaner: pca\nparts: [{name: a}]", "parts[0].name", "top level"),
        ("cleaner: pca\ngalaxies: off", "galaxies", "should be a block of settings: density_per_mpc3"),
        ("cleaner: pca\nkeep_cubes: some", "keep_cubes", "Use best, true or false"),
        ("cleaner: pca\ntrial_timeout_s: 0", "trial_timeout_s", "greater than 0"),
        ("cleaner: pca\nparts: []", "parts", "one or more blocks"),
        (f"cleaner: pca\nname: {'x' * 201}", "name", "at most 200"),
        ('cleaner: pca\nname: "a\\0"', "name", "NUL"),
    ],
)
def test_one_invalid_setting_gives_one_field_error(text, field, message):
    errors = collect_errors(text)
    assert list(errors) == [field]
    assert message in errors[field]


def test_all_invalid_fields_are_reported_together():
    text = """
    keep_cubes: perhaps
    colour: red
    seed: [-1, -2]
    noise: {dishes: [0, -1], dish: 3}
    box: {redshift: 0.8}
    measure: {mocks: -1}
    cleaner:
      - {method: kpca, kernel: sigmod, modes: 270, epsilon: [1, .inf], coeff0: 1}
      - {method: pca, modes: {start: 1, stop: 3}}
    """
    cleaner = {f"cleaner[0].{name}" for name in ("kernel", "modes", "epsilon", "coeff0")} | {"cleaner[1].modes.num"}
    others = {"keep_cubes", "colour", "seed", "noise.dishes", "noise.dish", "box.redshift", "measure.mocks"}
    assert set(collect_errors(text)) == cleaner | others


def test_field_error_count_is_limited():
    errors = collect_errors(json.dumps({"cleaner": [{"method": "pca", "modes": -1}] * 5000}))
    assert len(errors) == MAX_FIELD_ERRORS + 1


def test_schema_has_no_references_and_lists_every_setting():
    schema = build_json_schema()
    text = json.dumps(schema)
    assert "$ref" not in text
    assert all(
        f'"{name.rpartition(".")[2]}"' in text for trial in expand_text(EXAMPLE)[:67] for name in flatten_trial(trial)
    )
    assert Spec.parse(schema["examples"][0]).trial_count == 8
