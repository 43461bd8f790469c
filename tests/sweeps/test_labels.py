import pandas as pd
import pytest

from fgsweep.results import labels
from tests.sweeps.factories import expand_text, flatten_trial


def build_labels(text, get_columns):
    table = pd.DataFrame([flatten_trial(trial) for trial in expand_text(text)])
    shown = labels.select_label_columns(table, get_columns(table))
    assert (labels.compute_group_indices(table, shown) == labels.compute_group_indices(table, get_columns(table))).all()
    return list(dict.fromkeys(labels.format_label(row, shown) for row in table.to_dict("records")))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("seed: [1, 2]", ["synthetic resolution=150"]),
        ("foreground: [synthetic, gsm2016]", ["synthetic resolution=150", "gsm2016 resolution=150"]),
        ("channels: [50, 150]", ["synthetic resolution=150 channels=50", "synthetic resolution=150 channels=150"]),
        ("parts: [{}, {map: north}]\nmeasure: {mocks: 4}", ["synthetic resolution=150", "north"]),
        (
            "parts: [{resolution: 64}, {mask: true, resmooth_deg: 2.25}]",
            ["synthetic resolution=64", "synthetic resolution=150 masked resmooth_deg=2.25"],
        ),
        (
            "systematics: {ripple: [0, 0.01]}",
            ["synthetic resolution=150 systematics.ripple=0", "synthetic resolution=150 systematics.ripple=0.01"],
        ),
    ],
)
def test_scene_labels_include_foreground_and_varying_settings(text, expected):
    assert build_labels(f"cleaner: pca\n{text}", labels.get_scene_columns) == expected


def test_cleaner_labels_include_method_and_varying_settings():
    text = "cleaner: [{method: pca, modes: 3}, {method: kpca, kernel: [sigmoid, rbf], modes: 3, coef0: [0.5, 1]}]"
    assert build_labels(text, labels.get_cleaner_columns) == [
        "pca",
        "kpca sigmoid coef0=0.5",
        "kpca sigmoid coef0=1",
        "kpca rbf",
    ]


def test_cleaner_label_shows_auto_where_a_numerical_column_is_null():
    rows = [{"cleaner.method": method, "cleaner.modes": None} for method in ("pca", "wiener", "plug-in")]
    assert [labels.format_label(row, row) for row in rows] == ["pca modes=auto", "wiener", "plug-in"]


@pytest.mark.parametrize(("gamma", "expected"), [(None, "kpca epsilon=auto"), (0.1, "kpca gamma=0.1")])
def test_null_epsilon_is_automatic_unless_gamma_replaces_it(gamma, expected):
    row = {"cleaner.method": "kpca", "cleaner.epsilon": None, "cleaner.gamma": gamma}
    assert labels.format_label(row, row) == expected


def test_null_values_form_a_separate_group():
    table = pd.DataFrame({"a": [1, None, 1, None, 2], "b": ["x", "x", "x", None, None]})
    assert labels.compute_group_indices(table, ["a", "b"]).tolist() == [0, 1, 0, 2, 3]


def test_cleaner_label_omits_recovery_at_its_default():
    text = "cleaner: {method: [pca, wiener], recovery: [false, true]}"
    expected = ["pca", "pca recovery=true", "wiener recovery=false", "wiener"]
    assert sorted(build_labels(text, labels.get_cleaner_columns)) == sorted(expected)
