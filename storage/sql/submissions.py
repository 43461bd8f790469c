"""Adding sweeps and their trials, and cancelling and retrying them.

Trials are global: equal settings are one row, however many sweeps contain that trial.
"""

import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from fgsweep.core.settings import Settings, flatten_mapping
from storage.sql import schema, settings_blocks
from storage.sql.database import ConflictError, NotFoundError, insert_missing_rows, split_into_chunks
from storage.sql.result_columns import AUTO
from storage.sql.schema import UNFINISHED, BestCubes, State, sweep_trials, sweeps, trials
from sweeps.keys import InputDigests, get_map_names
from sweeps.spec.model import Spec
from sweeps.trials import Trial

_ANALYZE_THRESHOLD = 5000


def find_sweep(connection: sa.Connection, sweep_id: str) -> sa.Row[Any]:
    if (row := connection.execute(sweeps.select().where(sweeps.c.id == sweep_id)).first()) is None:
        raise NotFoundError(f"There is no sweep with the id {sweep_id[:40]!r}. `fgsweep status` lists the ids.")
    return row


def build_sweep_filter(number: int) -> sa.ColumnElement[bool]:
    """Return the SQL condition that a trial belongs to the sweep `number`."""
    return trials.c.number.in_(sa.select(sweep_trials.c.trial).where(sweep_trials.c.sweep == number))


def build_membership_filter(*conditions: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """Return the SQL condition that a trial belongs to at least one sweep that meets `conditions`."""
    return sa.exists().where(
        sweep_trials.c.trial == trials.c.number, sweep_trials.c.sweep == sweeps.c.number, *conditions
    )


def find_sweep_by_idempotency_key(connection: sa.Connection, spec: Spec, idempotency_key: str | None) -> str | None:
    """Return the id of the sweep created with `idempotency_key`. Raise `ConflictError` if its document differs."""
    if idempotency_key is None:
        return None
    row = connection.execute(sweeps.select().where(sweeps.c.idempotency_key == idempotency_key)).first()
    if row is not None and row.document != spec.document:
        raise ConflictError(f"This Idempotency-Key made sweep {row.id} from another specification. Use a new key.")
    return None if row is None else str(row.id)


def create_sweep(
    connection: sa.Connection,
    spec: Spec,
    inputs: InputDigests,
    initial_trials: Sequence[Trial],
    idempotency_key: str | None,
    spec_body: bytes | None = None,
    sky_dir: str | None = None,
) -> str:
    """Store a sweep with its first trials and the submitted text of `spec`, and return its id."""
    if existing_id := find_sweep_by_idempotency_key(connection, spec, idempotency_key):
        return existing_id
    sweep_id, now, searching = secrets.token_hex(6), time.time(), spec.search is not None
    row = {
        "id": sweep_id,
        "name": spec.name,
        "document": spec.document,
        "spec_body": spec_body,
        "files": dict(inputs.files),
        "keep_cubes": spec.stores_every_cube,
        "trial_timeout_s": spec.trial_timeout_s,
        "sky_dir": sky_dir if inputs.files else None,
        "idempotency_key": idempotency_key,
        "planned": spec.trial_count if searching else len(initial_trials),
    }
    state = {
        "active": True,
        "searching": searching,
        "cancelled": False,
        "cached": 0,
        "created_at": now,
        "started_at": now,
    }
    number = connection.execute(sweeps.insert().values(**row, **state).returning(sweeps.c.number)).scalar_one()
    add_trials(connection, number, inputs, initial_trials)
    if spec.keep_cubes == "best" and not spec.stores_every_cube:
        # A sweep whose trials are all cached is done at once.
        has_work = searching or _count_trials(connection, build_sweep_filter(number), trials.c.state.in_(UNFINISHED))
        progress = BestCubes.PENDING if has_work else BestCubes.STORED
        connection.execute(sweeps.update().where(sweeps.c.number == number).values(best_cubes=progress))
    return sweep_id


def add_trials(connection: sa.Connection, sweep: int, inputs: InputDigests, new_trials: Sequence[Trial]) -> None:
    """Add trials to a sweep, and queue those that have no result."""
    collector = _BlockCollector()
    rows = [
        {
            "id": t.id,
            "clean_key": t.clean_key,
            "scene_key": t.scene_key,
            "state": State.QUEUED,
            **collector.add_trial(t),
        }
        for t in new_trials
    ]
    settings_blocks.save_blocks(connection, collector.by_id)
    column_types = {
        (name, AUTO if value == AUTO else settings_blocks.TYPE_NAMES[type(value)])
        for block in collector.by_id.values()
        for name, value in flatten_mapping(block)
    }
    insert_missing_rows(
        connection, schema.sweep_columns, [{"sweep": sweep, "name": name, "kind": kind} for name, kind in column_types]
    )
    _add_scenes(connection, inputs, new_trials)
    insert_missing_rows(connection, trials, rows)
    cached = 0
    for ids in split_into_chunks([trial.id for trial in new_trials]):
        is_in_chunk = trials.c.id.in_(ids)
        is_retryable = sa.or_(trials.c.state == State.CANCELLED, trials.c.transient)
        _reset_trials(connection, is_in_chunk, is_retryable)
        is_not_member = ~sa.exists().where(sweep_trials.c.sweep == sweep, sweep_trials.c.trial == trials.c.number)
        cached += _count_trials(connection, is_in_chunk, is_not_member, trials.c.finished_at.is_not(None))
        new_members = sa.select(sa.literal(sweep), trials.c.number).where(is_in_chunk, is_not_member)
        connection.execute(sweep_trials.insert().from_select(["sweep", "trial"], new_members))
    connection.execute(sweeps.update().where(sweeps.c.number == sweep).values(cached=sweeps.c.cached + cached))
    if len(new_trials) >= _ANALYZE_THRESHOLD and connection.dialect.name == "postgresql":
        # Until autovacuum updates the statistics, the planner underestimates the sweep's size and picks slow joins.
        connection.exec_driver_sql("ANALYZE trials, sweep_trials, block_values")


def cancel_sweep(connection: sa.Connection, sweep_id: str) -> None:
    """Cancel an unfinished sweep. Trials that also belong to another sweep continue."""
    sweep = find_sweep(connection, sweep_id)
    unfinished_count = _count_trials(connection, build_sweep_filter(sweep.number), trials.c.state.in_(UNFINISHED))
    if sweep.searching or unfinished_count or sweep.best_cubes in (BestCubes.PENDING, BestCubes.REQUESTED):
        connection.execute(sweeps.update().where(sweeps.c.id == sweep_id).values(cancelled=True, active=False))
        cancel_unreferenced_trials(connection)


def cancel_unreferenced_trials(connection: sa.Connection) -> None:
    update = trials.update().where(trials.c.state.in_(UNFINISHED), ~build_membership_filter(~sweeps.c.cancelled))
    connection.execute(update.values(state=State.CANCELLED))


def retry_sweep(connection: sa.Connection, sweep_id: str) -> None:
    """Requeue a sweep's failed and cancelled trials. A search is replayed with their new results."""
    sweep = find_sweep(connection, sweep_id)
    is_failed_or_cancelled = trials.c.state.in_([State.FAILED, State.CANCELLED])
    _reset_trials(connection, build_sweep_filter(sweep.number), is_failed_or_cancelled)
    restart_values: dict[str, Any] = {
        "active": True,
        "searching": sweep.document.get("search") is not None,
        "best_cubes": sweep.best_cubes and BestCubes.PENDING,
        "cancelled": False,
        "error_message": None,
        "cached": _count_trials(connection, build_sweep_filter(sweep.number), trials.c.state == State.DONE),
        "started_at": time.time(),
    }
    connection.execute(sweeps.update().where(sweeps.c.id == sweep_id).values(restart_values))


def _reset_trials(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> None:
    """Requeue the trials that meet `conditions`, clear their errors and reactivate the sweeps that contain them."""
    values = {"state": State.QUEUED, "deaths": 0, "transient": False, "error_message": None, "finished_at": None}
    if not connection.execute(trials.update().where(*conditions).values(values)).rowcount:
        return
    has_queued_trial = sa.exists().where(
        sweep_trials.c.sweep == sweeps.c.number, sweep_trials.c.trial == trials.c.number, trials.c.state == State.QUEUED
    )
    connection.execute(sweeps.update().where(~sweeps.c.cancelled, has_queued_trial).values(active=True))


def _count_trials(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(trials).where(*conditions)).scalar_one()


def _add_scenes(connection: sa.Connection, inputs: InputDigests, new_trials: Sequence[Trial]) -> None:
    scenes, scene_cubes = [], list[dict[str, str]]()
    for key, trial in {trial.scene_key: trial for trial in new_trials}.items():
        scene, stage_keys = trial.scene, [stage.key for stage in trial.stages]
        files = {name: inputs.files[name] for name in scene.get_sky_files().values()}
        scenes.append({"key": key, "files": files, "cube_key": stage_keys[-1]})
        surveys = [inputs.maps[name].key for name in get_map_names(scene).values()]
        scene_cubes += [{"scene_key": key, "cube_key": cube_key} for cube_key in {*stage_keys, *surveys}]
    insert_missing_rows(connection, schema.scenes, scenes)
    insert_missing_rows(connection, schema.scene_cubes, scene_cubes)


class _BlockCollector:
    """Collects the distinct settings blocks of many trials, and serialises and hashes each settings object once."""

    def __init__(self) -> None:
        self.by_id: dict[int, Mapping[str, Any]] = {}
        self._ids: dict[int, int] = {}

    def add_trial(self, trial: Trial) -> dict[str, int]:
        blocks = {"scene": trial.scene, "cleaner": trial.cleaner, "measure": trial.measure}
        return {"seed": trial.scene.seed} | {name: self._add_block(name, settings) for name, settings in blocks.items()}

    def _add_block(self, name: str, settings: Settings) -> int:
        if id(settings) not in self._ids:
            settings_dict = settings.to_dict()
            content = (
                {k: v for k, v in settings_dict.items() if k != "seed"} if name == "scene" else {name: settings_dict}
            )
            self._ids[id(settings)] = block = settings_blocks.compute_block_id(content)
            self.by_id[block] = content
        return self._ids[id(settings)]
