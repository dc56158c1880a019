"""One seed's events and frames, as the rows of the events and trajectories tables."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from receipt_gap.model import Event, Frame, frames, history
from receipt_gap.service.engine import events as kinds
from receipt_gap.service.engine.state import SUCCESS
from receipt_gap.service.runs import ANSWERS, Ints, Watch
from receipt_gap.service.spec import Stack
from receipt_gap_workflow.study.outcomes import run_once
from receipt_gap_workflow.study.study import Point, ServicePoint, TickPoint

FRAME_COUNTS = (
    *("tick", "delivered", "duplicates", "confirmed"),
    *("missed", "credits", "attempts", "suppressed"),
)
Columns = dict[str, pa.Array]


def histories(point: Point, seed: int) -> dict[str, pa.Table]:
    """By table. A policy is known by its position."""
    if isinstance(point, TickPoint):
        runs = [_published(point, index, seed) for index in range(len(point.policies))]
    else:
        runs = [_service(point, stack, seed) for stack in point.policies]
    tables = {}
    for table, parts in zip(("trajectories", "events"), zip(*runs, strict=True), strict=True):
        policies = np.arange(len(parts)).repeat([len(part["tick"]) for part in parts])
        columns = {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}
        tables[table] = pa.table(
            {"seed": np.full_like(policies, seed), "policy": policies} | columns
        )
    return tables


def _published(point: TickPoint, index: int, seed: int) -> tuple[Columns, Columns]:
    world, policy = replace(point.world, seed=seed), point.policies[index]
    events = history(world, policy)
    return _frame_columns(list(frames(world, policy, events)), world.jobs), _event_columns(events)


def _event_columns(events: list[Event]) -> Columns:
    types = {"tick": pa.int64(), "type": pa.string(), "job": pa.int64(), "attempt": pa.int64()}
    return {
        name: pa.array([getattr(e, name) for e in events], kind) for name, kind in types.items()
    }


def _frame_columns(rows: list[Frame], jobs: int) -> Columns:
    columns = {
        name: pa.array([getattr(f, name) for f in rows], pa.int64()) for name in FRAME_COUNTS
    }
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * jobs
    for name, kind in (("effects", np.int64), ("acked", np.bool_)):
        per_job = chain.from_iterable(getattr(frame, name) for frame in rows)
        columns[name] = pa.ListArray.from_arrays(offsets, np.fromiter(per_job, kind))
    return columns


def _service(point: ServicePoint, stack: Stack, seed: int) -> tuple[Columns, Columns]:
    watch = Watch(range(point.world.jobs))
    events = run_once(point, stack, seed, watch).events

    def numbers(name: str) -> pa.Array:
        return pa.array(events[name], mask=events[name] == kinds.NOTHING)

    columns = {
        "tick": numbers("tick"),
        "type": pa.array(kinds.TYPES).take(events["type"]),
        **{name: numbers(name) for name in ("job", "attempt", "layer")},
        "answer": pa.array(ANSWERS).take(numbers("answer")),
        **{name: numbers(name) for name in ("key", "store", "until")},
    }
    return _running_counts(events, point.world.jobs, stack.cost), columns


def _running_counts(events: dict[str, Ints], jobs: int, cost: int) -> Columns:
    """At tick 0, and at the end of each tick that has an event."""
    ticks = np.unique(np.append(events["tick"], 0))
    ends = np.searchsorted(events["tick"], ticks, side="right")

    def so_far(*types: int, where: np.ndarray | bool = True) -> Ints:
        return np.append(0, np.cumsum(np.isin(events["type"], types) & where))[ends]

    delivered, sends = so_far(kinds.FIRST_EFFECT), so_far(kinds.SEND)
    succeeded = (events["layer"] == 0) & (events["answer"] == SUCCESS)
    met_key = so_far(kinds.REPLAYED, kinds.BLOCKED, kinds.ACKNOWLEDGED, kinds.REPEAT_IGNORED)
    counts = (
        *(ticks, delivered, so_far(kinds.DUPLICATE), so_far(kinds.RETURN, where=succeeded)),
        *(jobs - delivered, sends * cost, sends),
        met_key + so_far(kinds.HELD, where=events["until"] == kinds.NOTHING),
    )
    return dict(zip(FRAME_COUNTS, map(pa.array, counts), strict=True))
