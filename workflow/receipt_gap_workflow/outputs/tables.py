"""The Parquet tables' rows.

A shard knows a policy by its position and a point not at all, so that renaming either recomputes
nothing. Names and parameters are added as shards are gathered.
"""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from receipt_gap.model import CHANCES, Delays, Frame, Policy, frames, history
from receipt_gap_workflow import engines
from receipt_gap_workflow.engines import Values
from receipt_gap_workflow.study import MEASURES, Point, Study

_COUNTS = Frame._fields[:8]


def compute_shard(table: str, point: Point, seeds: range, compiled: bool) -> pa.Table:
    if table == "outcomes":
        values = engines.compute(point, seeds, compiled)
        columns = {name: values[index].ravel() for index, name in enumerate(MEASURES)}
        return pa.table(run_columns(point, seeds) | columns)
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
    return pa.table(runs | (_event_columns if table == "events" else _frame_columns)(rows, point))


def run_columns(point: Point, seeds: range) -> dict[str, Values]:
    policies = len(point.policies)
    return {
        "seed": np.arange(seeds.start, seeds.stop, dtype=np.int64).repeat(policies),
        "policy": np.tile(np.arange(policies, dtype=np.int64), len(seeds)),
    }


def _event_columns(events: list[Any], _: Point) -> dict[str, pa.Array]:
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
    columns = [shard[name].to_numpy() for name in MEASURES]
    return np.stack(columns).reshape(len(MEASURES), -1, len(point.policies))


def labelled(study: Study, table: str, point: Point, shard: pa.Table) -> pa.Table:
    """A shard's rows as they stand in the results."""
    policy = pa.array(shard["policy"].to_numpy().astype(np.int32))
    everyone = len(point.policies)

    def by_policy(values: list[Any], kind: pa.DataType) -> pa.Array:
        if kind == pa.string():
            return pa.DictionaryArray.from_arrays(policy, pa.array(values, kind))
        if values.count(values[0]) == everyone:
            return pa.repeat(pa.scalar(values[0], kind), len(policy))
        return pa.array(values, kind).take(policy)

    columns = {
        "setting": by_policy([point.setting] * everyone, pa.string()),
        "seed": shard["seed"],
        "policy": by_policy(study.policy_names, pa.string()),
        **{name: shard[name] for name in shard.column_names[2:]},
    }
    if table == "outcomes":
        parameters = [_parameters(point, own) for own in point.policies]
        for name in parameters[0]:
            kind = pa.float64() if name in CHANCES else pa.int64()
            columns[name] = by_policy([own[name] for own in parameters], kind)
        for key, value in point.swept.items():
            if (name := swept_column(key)) not in columns:
                kind = _TYPES[study.swept_types[key]]
                columns[name] = by_policy([study.swept_types[key](value)] * everyone, kind)
    columns["point"] = by_policy([point.label] * everyone, pa.string())
    return pa.table(columns)


_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string()}


def swept_column(key: str) -> str:
    """`attempts` is also a measure, so the policy's field takes another name beside it."""
    return "policy_attempts" if key == "attempts" else key.replace(".", "_")


def _parameters(point: Point, policy: Policy) -> dict[str, Any]:
    world = point.world
    parameters = {name: value for name, value in vars(world).items() if name != "seed"}
    parameters["timeout"] = policy.timeout or world.timeout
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
