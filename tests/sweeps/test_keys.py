import random
from dataclasses import replace

import pytest

from fgsweep.cleaning.cleaners.pca import PCA
from fgsweep.core.versions import STAGE_VERSIONS
from sweeps.keys import list_stages, parse_scene
from sweeps.plan import list_initial_trials
from sweeps.spec.model import Spec
from tests.sweeps.factories import INPUTS, build_trial_document, flatten_trial, make_map_info

GSM = {"model": "gsm2016", "detail": "low", "file": "gsm2016_components_lowres.h5"}
BASE_DOCUMENT = {"foreground": GSM, "mask": True, "cleaner": "pca"}
STAGE_NAMES = ["patch", "simulation", "view", "clean", "measure"]


def compute_stage_keys(document, inputs=INPUTS):
    (trial,) = list_initial_trials(Spec.parse(document), inputs)
    keys = dict(list_stages(trial.scene, inputs))
    assert list(keys.values())[-1] == trial.scene_key
    return keys | {"clean": trial.clean_key, "measure": trial.id}


def list_changed_stages(before, after):
    return [stage for stage in before if before[stage] != after[stage]]


@pytest.mark.parametrize(
    ("change", "expected_stages"),
    [
        ({"name": "other", "keep_cubes": False}, []),
        ({"resolution": 150.0, "channels": 150, "cleaner": {"modes": "Auto", "method": "PCA"}, "mask": {}}, []),
        ({"measure": {"mocks": 2}}, STAGE_NAMES[4:]),
        ({"cleaner": {"method": "pca", "modes": 4}}, STAGE_NAMES[3:]),
        ({"cleaner": {"method": "ica", "modes": 3}}, STAGE_NAMES[3:]),
        ({"resmooth_deg": 3}, STAGE_NAMES[2:]),
        ({"noise": {"dishes": 10}}, STAGE_NAMES[1:]),
        ({"seed": 1}, STAGE_NAMES[1:]),
        ({"beam": "gaussian"}, STAGE_NAMES[1:]),
        ({"foreground": GSM | {"file": "copy.h5"}}, STAGE_NAMES),
        ({"resolution": 100}, STAGE_NAMES),
    ],
)
def test_setting_changes_key_of_its_stage_and_later_stages(change, expected_stages):
    assert (
        list_changed_stages(compute_stage_keys(BASE_DOCUMENT), compute_stage_keys(BASE_DOCUMENT | change))
        == expected_stages
    )


@pytest.mark.parametrize("stage", STAGE_NAMES)
def test_physics_version_changes_keys(stage, monkeypatch):
    before = compute_stage_keys(BASE_DOCUMENT)
    monkeypatch.setitem(STAGE_VERSIONS, stage, 99)
    assert list_changed_stages(before, compute_stage_keys(BASE_DOCUMENT)) == STAGE_NAMES[STAGE_NAMES.index(stage) :]


def test_cleaner_version_changes_keys(monkeypatch):
    before = compute_stage_keys(BASE_DOCUMENT)
    monkeypatch.setattr(PCA, "version", "next")
    assert list_changed_stages(before, compute_stage_keys(BASE_DOCUMENT)) == STAGE_NAMES[3:]


def test_file_or_map_content_changes_keys():
    assert (
        list_changed_stages(
            compute_stage_keys(BASE_DOCUMENT),
            compute_stage_keys(BASE_DOCUMENT, replace(INPUTS, files={GSM["file"]: "two"})),
        )
        == STAGE_NAMES
    )
    crossed = {"map": "north", "cross_with": "south", "cleaner": "pca"}
    for name in ("north", "south"):
        inputs = replace(INPUTS, maps={**INPUTS.maps, name: make_map_info("new")})
        assert list_changed_stages(compute_stage_keys(crossed), compute_stage_keys(crossed, inputs))[:3] == [
            "map",
            "clean",
            "measure",
        ]


def test_masked_scene_shares_simulation_key_with_unmasked_scene():
    assert (
        compute_stage_keys(BASE_DOCUMENT)["simulation"]
        == compute_stage_keys(BASE_DOCUMENT | {"mask": False})["simulation"]
    )
    assert "view" not in compute_stage_keys(BASE_DOCUMENT | {"mask": False})


def make_random_document(rng):
    """Draw from few values, so that many documents describe the same trial with different syntax."""
    choices = {
        "seed": [0, 1, 1.0, [0, 1]],
        "mask": [True, False, {"sources": 30}, {"sources": 0}],
        "resmooth_deg": [0, None, 3, 3.0],
        "measure": [{"mocks": 2}, {"mocks": 2, "split_halves": True}, {"mocks": [0, 2], "split_halves": False}],
    }
    if rng.random() < 0.3:
        choices["map"] = ["north", "twin", ["north", "south"]]
    else:
        choices["foreground"] = ["Synthetic", {"sources": False}, GSM, GSM | {"file": "copy.h5"}]
        choices["box"] = [{"size_mpc": 1250}, {"size_mpc": {"x": 1250}}, {"size_mpc": {"x": 1000}}]
    kernel = {"method": "kpca", "kernel": ["rbf", "Sigmoid"], "coef0": rng.choice([0.9, 0, -0.0])}
    entries = [(name, rng.choice(values)) for name, values in choices.items() if name == "map" or rng.random() < 0.5]
    entries.append(("cleaner", rng.choice(["pca", {"modes": 3.0, "method": "pca"}, "ica", "kpca", kernel])))
    rng.shuffle(entries)
    return dict(entries)


def test_trial_ids_and_flat_settings_are_one_to_one():
    rng = random.Random(1)
    trials = [trial for _ in range(500) for trial in list_initial_trials(Spec.parse(make_random_document(rng)), INPUTS)]
    pairs = {(trial.id, frozenset(flatten_trial(trial).items())) for trial in trials}
    assert len({key for key, _ in pairs}) == len({flat for _, flat in pairs}) == len(pairs)
    assert 100 < len(pairs) < 0.7 * len(trials)
    assert all(len(key) == 32 and int(key, 16) for key, _ in pairs)


def test_trial_round_trips_through_its_document():
    rng = random.Random(2)
    for _ in range(100):
        for trial in list_initial_trials(Spec.parse(make_random_document(rng)), INPUTS):
            assert list_initial_trials(Spec.parse(build_trial_document(trial)), INPUTS) == [trial]
            assert parse_scene(trial.scene.to_dict()) == trial.scene
