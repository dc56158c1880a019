"""Running the published model: by model.py, or by its kernel."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from receipt_gap import model
from receipt_gap.model import NEVER, VERSION, Delays, Event, Frame, Policy, World, frames, simulate
from receipt_gap_workflow.study.histories import FRAME_COUNTS, Columns
from receipt_gap_workflow.study.model import Point, Tick
from receipt_gap_workflow.study.published.storing import DELAYS, controls
from receipt_gap_workflow.study.runs import Block, Run, hold_to_interpreter
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import time_text

_SEEDS_A_CHECK = 2**18  # model.py takes as long over one seed as the kernel over 2,000
_ADDED_PARAMETERS = ("job_interval", "request_outage", "ack_outage")


def compute(point: Point, seeds: range, compiled: bool, names: Sequence[str], steps: int) -> Block:
    values = np.empty((len(point.policies), len(names), len(seeds)), _narrowest(point.world))
    for index, policy in enumerate(point.policies):
        if compiled:
            from receipt_gap.published import kernel  # numba takes half a second to load

            kernel.outcomes(point.world, policy, seeds, out=values[index])
        else:
            outcomes = [simulate(replace(point.world, seed=seed), policy) for seed in seeds]
            values[index] = list(zip(*outcomes, strict=True))
    return Block(seeds, names, values, [])


def _narrowest(world: World) -> np.dtype[Any]:
    """No measure can pass both the jobs and the budget. Small values stay in the CPU's cache."""
    most = NEVER if world.budget is None else max(world.jobs, world.budget)
    return np.min_scalar_type(-most - 1)


def cross_check(point: Point, block: Block, is_first: bool) -> None:
    """A point's first block is always checked, and later ones at even intervals."""
    if is_first or block.seeds.start % _SEEDS_A_CHECK < len(block.seeds):
        hold_to_interpreter(point, block, len(block.seeds) // 2, "model.py")


def history(point: Point, policy: Policy, seed: int) -> tuple[Columns, Columns]:
    world = replace(point.world, seed=seed)
    events = model.history(world, policy)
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


def inspect(point: Point, policy: Policy, seed: int) -> Run:
    columns = {"send": "sends", "delivered": "effects", "duplicate": "effects", "ack": "confirmed"}
    jobs = {name: np.zeros(point.world.jobs, np.int64) for name in columns.values()}

    def count(event: Event) -> None:
        if event.type in columns:
            jobs[columns[event.type]][event.job] += 1

    outcome = simulate(replace(point.world, seed=seed), policy, count)
    jobs |= {"number": np.arange(point.world.jobs), "confirmed": np.minimum(jobs["confirmed"], 1)}
    jobs |= {
        "duplicates": np.maximum(jobs["effects"] - 1, 0),
        "missing": 1 * (jobs["effects"] == 0),
    }
    return Run(outcome._asdict(), jobs)


def as_json(point: Point, seed: int, job: int | None) -> Json:
    world = replace(point.world, seed=seed)
    if job is None:
        return world_json(world, point.policies)
    runs = [
        {
            "policy": policy.name,
            "summary": simulate(world, policy)._asdict(),
            "events": [event._asdict() for event in job_events(world, policy, job)],
        }
        for policy in point.policies
    ]
    return {"version": VERSION, "runs": runs}


def job_events(world: World, policy: Policy, job: int) -> list[Event]:
    events: list[Event] = []

    def keep(event: Event) -> None:
        if event.job == job or (event.job is None and policy.keyed):
            events.append(event)

    simulate(world, policy, keep)
    return events


def world_json(world: World, policies: Iterable[Policy]) -> Json:
    config = {"seed": world.seed} | controls(world, every=True)
    config = {k: v for k, v in config.items() if v or k not in _ADDED_PARAMETERS}
    if isinstance(world.delay, Delays):
        config["delay"] = DELAYS.write(world.delay)
    runs = []
    for policy in policies:
        own = [_frame_json(frame) for frame in frames(world, policy, model.history(world, policy))]
        run = {"policy": policy.name, "config": config, "frames": own, "summary": own[-1]}
        runs.append({"version": VERSION, **run})
    return {"version": VERSION, "runs": runs}


def _frame_json(frame: Frame) -> Json:
    events = [{"type": e.type} | ({} if e.job is None else {"id": e.job}) for e in frame.events]
    return frame._asdict() | {"events": events}


def story(point: Point, policy: Policy, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
    by_tick = defaultdict(list)
    for event in model.history(replace(point.world, seed=seed), policy):
        if job is None or event.job in (job, None):
            whose = (
                "" if event.attempt is None else f" job {event.job} (attempt {event.attempt + 1})"
            )
            by_tick[event.tick].append(event.type + whose)
    yield policy.name
    for at, some in by_tick.items():
        yield f"  {'' if tick else 'tick '}{time_text(at, tick):>3}: {', '.join(some)}"
