"""The Parquet tables' columns.

Bare rows know a policy by its position and a point not at all. Labelling adds names and parameters.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from receipt_gap.measures import DECLARED
from receipt_gap.model import CHANCES, OPTIONAL
from receipt_gap_workflow.study.measures import MEASURES, TIMELINE_COUNTS
from receipt_gap_workflow.study.runs import Block
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import (
    Labelling,
    Study,
    swept_column,
)
from receipt_gap_workflow.text import Json

_OUTAGES = ("request_outage", "ack_outage")
_TYPES = {"int": (int, pa.int64()), "float": (float, pa.float64()), "str": (str, pa.string())}
_NULLABLE = {
    *(
        "job",
        "attempt",
        "layer",
        "answer",
        "effect",
        "key",
        "store",
        "until",
        "recovery",
        "watched",
        "tick_seconds",
    ),
    *(*OPTIONAL, "retention", "reset_at", "delay"),
    *(f"{outage}_{end}" for outage in _OUTAGES for end in ("from", "to")),
}


def outcome_rows(block: Block) -> pa.Table:
    policies, seeds = len(block.values), block.seeds
    columns = {
        "seed": np.arange(seeds.start, seeds.stop, dtype=np.int64).repeat(policies),
        "policy": _policy_positions(policies, len(seeds)),
    }
    for index, name in enumerate(block.names):
        values = _interleaved(block.values[:, index])
        columns[name] = values if name in MEASURES else pa.array(values, mask=values < 0)
    return pa.table(columns)


@lru_cache(maxsize=4)
def _policy_positions(policies: int, seeds: int) -> Any:
    return np.tile(np.arange(policies, dtype=np.int32), seeds)


def _interleaved(by_policy: Any) -> Any:
    """Quicker than a transpose, whose inner loop would run over the few policies."""
    column = np.empty(by_policy.size, by_policy.dtype)
    for index, own in enumerate(by_policy):
        column[index :: len(by_policy)] = own
    return column.astype(np.int64, copy=False)


def timeline_rows(study: Study, timelines: Iterable[Json]) -> pa.Table:
    """Means over the seeds, for each policy and step."""
    parts = []
    for policy, own in enumerate(timelines):
        starts = np.arange(len(own["ready"]), dtype=np.int64) * own["step"]
        columns = {"policy": np.full_like(starts, policy), "tick": starts}
        columns |= {
            "seconds": starts * float(study.tick or 1),
            "step": np.full_like(starts, own["step"]),
        }
        means = {name: np.array(own[name], np.int64) / len(study.seeds) for name in TIMELINE_COUNTS}
        parts.append(pa.table(columns | means))
    return pa.concat_tables(parts)


def labelled(how: Labelling, table: str, point: Setting, rows: pa.Table) -> pa.Table:
    """Bare rows as they stand in the results."""
    count, policy = len(rows), rows["policy"].combine_chunks()
    if policy.type != pa.int32():
        policy = pa.array(policy.to_numpy().astype(np.int32))
    columns = {
        "setting": _repeated(point.name, pa.string(), count),
        **({"seed": rows["seed"]} if "seed" in rows.column_names else {}),
        "policy": pa.DictionaryArray.from_arrays(policy, how.policy_names, safe=False),
        **{name: rows[name] for name in rows.column_names if name not in ("seed", "policy")},
    }
    if table == "outcomes":
        for name, value in _parameters(how, point).items():
            columns[name] = _repeated(value, pa.float64() if name in CHANCES else pa.int64(), count)
        if len(set(timeouts := [case.timeout for case in point.cases])) > 1:
            columns["timeout"] = pa.array(timeouts, pa.int64()).take(policy)
    if table in ("outcomes", "timeline"):
        for key, kind in how.swept_kinds.items():
            if (name := swept_column(key)) not in columns:
                convert, column_type = _TYPES[kind]
                columns[name] = _repeated(convert(point.swept[key]), column_type, count)
    if how.format_version > 1:
        columns["tick_seconds"] = _repeated(how.tick and float(how.tick), pa.float64(), count)
    columns["point"] = _repeated(point.label, pa.string(), count)
    # Columns that cannot be empty say so, which spares Parquet a level for each value.
    schema = pa.schema(pa.field(k, v.type, nullable=k in _NULLABLE) for k, v in columns.items())
    return pa.Table.from_arrays(list(columns.values()), schema=schema)


@lru_cache(maxsize=24)
def _repeated(value: Any, kind: pa.DataType, count: int) -> pa.Array:
    if kind == pa.string():
        return pa.DictionaryArray.from_arrays(_repeated(0, pa.int32(), count), [value], safe=False)
    return pa.repeat(pa.scalar(value, kind), count)


def _parameters(how: Labelling, point: Setting) -> Json:
    found: Json = point.columns | {"timeout": point.cases[0].timeout}
    found |= {name: float(found[name]) for name in CHANCES}
    if how.format_version > 1:
        found |= {name: found[name] or None for name in ("retention", "reset_at")}
    for name in _OUTAGES:
        found[f"{name}_from"], found[f"{name}_to"], *_ = found.pop(name) or (None, None)
    return found


def bare_columns(table: str, labelled_names: list[str]) -> list[str]:
    """Those of a labelled table that a run computed, apart from the seed and the policy."""
    if table == "outcomes":
        return [name for name in DECLARED if name in labelled_names]
    return labelled_names[3:-2]
