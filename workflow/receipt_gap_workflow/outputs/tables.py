"""The Parquet tables' rows.

A shard knows a policy by its position and a point not at all, so that renaming either recomputes
nothing. Names and parameters are added as shards are gathered.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from receipt_gap.model import CHANCES, OPTIONAL, Delays, Frame, World, frames, history
from receipt_gap_workflow import engines
from receipt_gap_workflow.engines import Values
from receipt_gap_workflow.study import MEASURES, Point, Study

_COUNTS = Frame._fields[:8]
_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string()}
_NULLABLE = {
    *("job", "attempt", *OPTIONAL),
    *(f"{leg}_outage_{end}" for leg in ("request", "ack") for end in ("from", "to")),
}


def compute_shard(table: str, point: Point, seeds: range, compiled: bool) -> pa.Table:
    if table == "outcomes":
        values = engines.compute(point, seeds, compiled)
        columns = {name: values[:, index].T.ravel() for index, name in enumerate(MEASURES)}
        return _table(run_columns(point, seeds) | columns)
    rows: list[Any] = []
    lengths = []
    for seed in seeds:
        world = replace(point.world, seed=seed)
        for policy in point.policies:
            events = history(world, policy)
            own = events if table == "events" else list(frames(world, policy, events))
            rows += own
            lengths.append(len(own))
    runs = {name: ids.repeat(lengths) for name, ids in run_columns(point, seeds).items()}
    details = _event_columns(rows) if table == "events" else _frame_columns(rows, point)
    return _table(runs | details)


def run_columns(point: Point, seeds: range) -> dict[str, Values]:
    policies = len(point.policies)
    return {
        "seed": np.arange(seeds.start, seeds.stop, dtype=np.int64).repeat(policies),
        "policy": np.tile(np.arange(policies, dtype=np.int64), len(seeds)),
    }


def _event_columns(events: list[Any]) -> dict[str, pa.Array]:
    types = {"tick": pa.int64(), "type": pa.string(), "job": pa.int64(), "attempt": pa.int64()}
    return {
        name: pa.array([event[index] for event in events], kind)
        for index, (name, kind) in enumerate(types.items())
    }


def _frame_columns(rows: list[Frame], point: Point) -> dict[str, pa.Array]:
    jobs = point.world.jobs
    counts = np.array([frame[:8] for frame in rows], np.int64)
    columns = {name: pa.array(counts[:, index]) for index, name in enumerate(_COUNTS)}
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * jobs
    for name, kind in (("effects", np.int64), ("acked", np.bool_)):
        per_job = chain.from_iterable(getattr(frame, name) for frame in rows)
        columns[name] = pa.ListArray.from_arrays(offsets, np.fromiter(per_job, kind))
    return columns


def values_of(shard: pa.Table, point: Point) -> Values:
    policies = len(point.policies)
    values = np.empty((policies, len(MEASURES), len(shard) // policies), np.int64)
    for index, name in enumerate(MEASURES):
        values[:, index] = shard[name].to_numpy().reshape(-1, policies).T
    return values


def labelled(study: Study, table: str, point: Point, shard: pa.Table) -> pa.Table:
    """A shard's rows as they stand in the results."""
    policy = shard["policy"].combine_chunks().cast(pa.int32())
    first = pa.array(np.zeros(len(shard), np.int32))

    def constant(value: Any, kind: pa.DataType) -> pa.Array:
        if kind == pa.string():
            return pa.DictionaryArray.from_arrays(first, [value], safe=False)
        return _repeated(value, kind, len(shard))

    columns = {
        "setting": constant(point.setting, pa.string()),
        "seed": shard["seed"],
        "policy": pa.DictionaryArray.from_arrays(policy, study.policy_names),
        **{name: shard[name] for name in shard.column_names[2:]},
    }
    if table == "outcomes":
        for name, value in _parameters(point.world).items():
            columns[name] = constant(value, pa.float64() if name in CHANCES else pa.int64())
        if any(own.timeout for own in point.policies):
            timeouts = [own.timeout or point.world.timeout for own in point.policies]
            columns["timeout"] = pa.array(timeouts, pa.int64()).take(policy)
        for key, kind in study.swept_types.items():
            if (name := swept_column(key)) not in columns:
                columns[name] = constant(kind(point.swept[key]), _TYPES[kind])
    columns["point"] = constant(point.label, pa.string())
    return _table(columns)


@lru_cache(maxsize=32)
def _repeated(value: float | None, kind: pa.DataType, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(value, kind), count)


def _table(columns: dict[str, Any]) -> pa.Table:
    """Columns that cannot be empty say so, which spares Parquet a level for each value."""
    table = pa.table(columns)
    return table.cast(pa.schema(f.with_nullable(f.name in _NULLABLE) for f in table.schema))


def swept_column(key: str) -> str:
    """`attempts` is also a measure, so the policy's field takes another name beside it."""
    return "policy_attempts" if key == "attempts" else key.replace(".", "_")


def _parameters(world: World) -> dict[str, Any]:
    parameters = {name: value for name, value in vars(world).items() if name != "seed"}
    if isinstance(world.delay, Delays):
        parameters["delay"] = max(world.delay.highs)
    for name in ("request_outage", "ack_outage"):
        parameters[f"{name}_from"], parameters[f"{name}_to"] = parameters.pop(name) or (None, None)
    return parameters


def write_options(schema: pa.Schema) -> dict[str, Any]:
    """Without Arrow's own schema in the file, names are read back as plain text."""
    leaves = [f"{f.name}.list.element" if pa.types.is_list(f.type) else f.name for f in schema]
    return {
        "compression": "zstd",
        "store_schema": False,
        "use_dictionary": [name for name in leaves if name != "seed"],
        "column_encoding": {"seed": "DELTA_BINARY_PACKED"},
        "write_statistics": ["setting", "seed"],
    }
