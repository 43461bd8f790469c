"""Grouping and labelling of result tables: one row per trial, settings under dotted names, null if inapplicable."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fgsweep.cleaning.registry import BUILT_IN_CLEANERS, get_cleaner_classes
from fgsweep.maps.settings import MapScene
from fgsweep.simulation.component_settings import Mask
from fgsweep.simulation.settings import SimulatedScene

_SCENE_BLOCKS = {*SimulatedScene.model_fields, *MapScene.model_fields, "measure"} - {"seed"}
_LEADING_COLUMNS = ("map", "foreground.model", "resolution", "cleaner.method", "cleaner.kernel")
"""The columns that a label starts with."""


def get_cleaner_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns that hold the cleaner's settings."""
    return [name for name in table.columns if name.startswith("cleaner.")]


def get_scene_columns(table: pd.DataFrame) -> list[str]:
    """Return the other settings' columns, except the seed. Cleaners are comparable only where these are equal."""
    return [name for name in table.columns if name.partition(".")[0] in _SCENE_BLOCKS]


def compute_group_indices(table: pd.DataFrame, columns: Iterable[str]) -> NDArray[np.intp]:
    """Return each row's group index, numbering distinct values of `columns` (null included) by first appearance."""
    indices = np.zeros(len(table), dtype=np.intp)
    for name in columns:
        indices = _subdivide_groups(indices, pd.factorize(table[name])[0])
    return indices


def match_settings(table: pd.DataFrame, settings: Mapping[str, Any]) -> NDArray[np.bool_]:
    """Return which rows equal `settings` in every column of `table`, where an absent setting equals null."""
    matches = np.ones(len(table), dtype=bool)
    for name in table.columns:
        column = table[name]
        matches &= (column.eq(settings[name]) if name in settings else column.isna()).to_numpy(bool, na_value=False)
    return matches


def find_settings_index(table: pd.DataFrame, settings: Mapping[str, Any]) -> int | None:
    """Return the position of the first row that matches `settings`, or None."""
    matches = match_settings(table, settings)
    return int(matches.argmax()) if matches.any() else None


def find_varying_columns(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """Return those of `columns` that distinguish the rows.

    A column whose presence is determined by another of its block, as `foreground.detail` is by `foreground.model`, or
    by `map`, is omitted. So is `channels` where it equals `resolution`.
    """
    codes = {name: pd.factorize(table[name])[0] for name in columns} if len(table) else {}
    changing = [name for name, code in codes.items() if code.min() < code.max()]
    if {"channels", "resolution"} <= set(changing) and table["channels"].equals(table["resolution"]):
        changing.remove("channels")
    chosen = [name for name in changing if codes[name].max() > 0 or name == "map"]
    # A column with fewer nulls goes first: `mask.sources` stands for the mask, rather than its holes' radius.
    for name in sorted((name for name in changing if name not in chosen), key=lambda name: (codes[name] < 0).sum()):
        groups = np.zeros(len(table), dtype=np.intp)
        for other in chosen:
            if other.partition(".")[0] in (name.partition(".")[0], "map"):
                groups = _subdivide_groups(groups, codes[other])
        if _subdivide_groups(groups, codes[name]).max() > groups.max():
            chosen.append(name)
    return [name for name in changing if name in chosen]


def select_label_columns(table: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Return the columns of a label: the sky and resolution, or the method and kernel, then any that vary."""
    return list(
        dict.fromkeys([*(name for name in _LEADING_COLUMNS if name in columns), *find_varying_columns(table, columns)])
    )


def format_label(row: Mapping[str, Any], columns: Iterable[str]) -> str:
    """Format a row's applicable settings as a label, such as `kpca sigmoid modes=5 epsilon=10`."""
    row = restore_automatic_settings(row)
    shown = {name: row[name] for name in columns if not pd.isna(row.get(name))}
    if shown.get("cleaner.recovery") == (row.get("cleaner.method") == "wiener"):
        del shown["cleaner.recovery"]  # the method's default, which would lengthen every label
    masks = [name for name in shown if name.startswith("mask.")]
    words = []
    for name, value in shown.items():
        if name in _LEADING_COLUMNS and isinstance(value, str):
            words.append(value)
        elif masks == [name] and value == Mask.model_fields[name.removeprefix("mask.")].default:
            words.append("masked")
        else:
            words.append(f"{name.removeprefix('cleaner.')}={format_value(value)}")
    return " ".join(words)


def restore_automatic_settings(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return `row` with `auto` for each cleaner setting that is null because its column also has numbers."""
    automatic = [name for name in _list_automatic_columns(row.get("cleaner.method")) if pd.isna(row.get(name))]
    if not pd.isna(row.get("cleaner.gamma")):  # it replaces epsilon
        automatic = [name for name in automatic if name != "cleaner.epsilon"]
    return {**row, **dict.fromkeys(automatic, "auto")}


@cache
def _list_automatic_columns(method: str | None) -> list[str]:
    if method is None or method not in BUILT_IN_CLEANERS:
        return []
    defaults = get_cleaner_classes()[method].parse({}).to_dict()
    return [f"cleaner.{name}" for name, value in defaults.items() if value == "auto"]


def format_value(value: Any) -> str:
    """Format a setting as it is written in YAML: `5` for 5.0, and `true`."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 2**53 else f"{value:.6g}"
    return str(value)


def _subdivide_groups(groups: NDArray[np.intp], codes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Subdivide `groups` by a column's `codes`, in which -1 is null."""
    finer: NDArray[np.intp] = pd.factorize(groups * (codes.max(initial=0) + 2) + codes)[0]
    return finer
