"""Running the service model, interpreted or compiled."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from receipt_gap.service import RULES, runs
from receipt_gap.service.engine import kinds
from receipt_gap.service.engine.kinds import SUCCESS
from receipt_gap.service.engine.measurements import MAX_LISTED_JOBS, MAX_STEPS
from receipt_gap.service.graph import graph_of
from receipt_gap.service.runs import UNWATCHED, Ints, Measured, Watch
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, every_layer
from receipt_gap_workflow.errors import Failure, InputError
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.histories import FRAME_COUNTS, Columns
from receipt_gap_workflow.study.measures import CAUSED, named_values
from receipt_gap_workflow.study.model import Point, Tick
from receipt_gap_workflow.study.runs import Block, Run, hold_to_interpreter
from receipt_gap_workflow.study.service import sizes, storing
from receipt_gap_workflow.study.service.stories import (
    JobEvent,
    Narrator,
    event_names,
    job_events,
)
from receipt_gap_workflow.study.study import FORMAT_VERSION
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import time_text

_QUICK_TO_INTERPRET = 20_000  # sends
_FEWEST_JOBS, _MOST_SENDS = 10, 3000  # of a run that is held to the interpreter


def compute(point: Point, seeds: range, compiled: bool, names: Sequence[str], steps: int) -> Block:
    measured = [_run(point, stack, seeds, compiled, steps) for stack in point.policies]
    values = np.array([[own.totals[name] for name in names] for own in measured])
    return Block(seeds, names, values, measured)


def _run(
    point: Point, stack: Stack, seeds: range, compiled: bool, steps: int, watch: Watch = UNWATCHED
) -> Measured:
    try:
        return runs.run(point.world, stack, seeds, compiled, steps, watch)
    except runs.RunStopped as error:
        raise InputError(f"setting {point.label!r}, policy {stack.name}: {error}") from None


def _run_once(point: Point, stack: Stack, seed: int, watch: Watch, steps: int = 1) -> Measured:
    compiled = sizes.likely_sends(point.world, stack) > _QUICK_TO_INTERPRET
    return _run(point, stack, range(seed, seed + 1), compiled, steps, watch)


def cross_check(point: Point, block: Block, is_first: bool) -> None:
    _check_counts(point, block)
    if not is_first:
        return
    # The interpreter is 200 times slower, so a long run is held to it on its first jobs.
    jobs, sends = point.world.jobs, workload.sends_per_seed(point)
    affordable = min(sends * len(block.seeds) // 200, _MOST_SENDS)
    kept = max(jobs * affordable // sends, _FEWEST_JOBS)
    if kept < jobs:
        point = replace(point, world=replace(point.world, jobs=kept))
        block = compute(point, block.seeds[:1], True, block.names, 1)
    hold_to_interpreter(point, block, 0, "the interpreter")


def _check_counts(point: Point, block: Block) -> None:
    """Every run's totals, against the counts that were kept job by job and step by step."""
    jobs = point.world.jobs * len(block.seeds)
    for stack, values, own in zip(point.policies, block.values, block.measured, strict=True):
        totals = dict(zip(block.names, values.sum(axis=1).tolist(), strict=True))
        ready, sends, confirmed, duplicates, _ = own.timeline.sum(axis=1).tolist()
        expected = [
            *((measure, _total(counts)) for measure, counts in own.jobs_by.items()),
            *(("attempts", sends), ("confirmed", confirmed), ("duplicates", duplicates)),
            ("credits", sends * stack.cost),
            ("duplicated_jobs", jobs - own.jobs_by["duplicates"][0]),
            ("missed", ready - totals["delivered"]),
            ("duplicates", sum(int(one["duplicates"].sum()) for one in own.effects.values())),
            *((measure, _caused(own, harm)) for harm, measure in CAUSED.items()),
        ]
        for measure, count in expected:
            if totals[measure] != count:
                raise Failure(
                    f"setting {point.label}, seeds from {block.seeds[0]}, policy {stack.name}, "
                    f"{measure}: found {totals[measure]}, but its jobs add up to {count}"
                )


def _caused(run: Measured, harm: str) -> int:
    return sum(seen.times for why, seen in run.causes.items() if why.harm == harm)


def _total(counts: Counter[int]) -> int:
    return sum(value * times for value, times in counts.items())


def history(point: Point, policy: Stack, seed: int) -> tuple[Columns, Columns]:
    events = _run_once(point, policy, seed, Watch(range(point.world.jobs))).events

    names = event_names(point.world)

    def column(name: str) -> pa.Array:
        numbers = pa.array(events[name], mask=events[name] == kinds.NOTHING)
        return pa.array(names[name]).take(numbers) if name in names else numbers

    order = ("tick", "type", "job", "attempt", "layer", *JobEvent._fields[5:])
    return _running_counts(events, point.world, policy.cost), {name: column(name) for name in order}


def _running_counts(events: dict[str, Ints], world: ServiceWorld, cost: int) -> Columns:
    """At tick 0, and at the end of each tick that has an event."""
    ticks = np.unique(np.append(events["tick"], 0))
    ends = np.searchsorted(events["tick"], ticks, side="right")

    def so_far(*types: int, where: np.ndarray | bool = True) -> Ints:
        return np.append(0, np.cumsum(np.isin(events["type"], types) & where))[ends]

    # A job is delivered by the last of its first effects, if it has them all.
    firsts, completes = (
        np.flatnonzero(events["type"] == kinds.FIRST_EFFECT)[::-1],
        np.zeros(len(events["tick"]), bool),
    )
    _, last, counts_a_job = np.unique(events["job"][firsts], return_index=True, return_counts=True)
    completes[firsts[last[counts_a_job == graph_of(world).expected_effects]]] = True
    delivered = so_far(kinds.FIRST_EFFECT, where=completes)
    sends = so_far(kinds.SEND, where=events["service"] == 0)
    succeeded = (events["layer"] == 0) & (events["answer"] == SUCCESS)
    met_key = so_far(kinds.REPLAYED, kinds.BLOCKED, kinds.ACKNOWLEDGED, kinds.REPEAT_IGNORED)
    counts = (
        *(ticks, delivered, so_far(kinds.DUPLICATE), so_far(kinds.RETURN, where=succeeded)),
        *(world.jobs - delivered, sends * cost, sends),
        met_key + so_far(kinds.HELD, where=events["until"] == kinds.NOTHING),
    )
    return dict(zip(FRAME_COUNTS, map(pa.array, counts), strict=True))


def _totals(run: Measured) -> dict[str, int | None]:
    return named_values(list(run.totals), [int(own[0]) for own in run.totals.values()])


def inspect(point: Point, policy: Stack, seed: int) -> Run:
    watch = Watch(lists_jobs=point.world.jobs <= MAX_LISTED_JOBS)
    run = _run_once(point, policy, seed, watch, MAX_STEPS)
    return Run(_totals(run), run.jobs, run)


def _watching(point: Point, job: int | None) -> Watch:
    return Watch(range(point.world.jobs) if job is None else range(job, job + 1))


def events_of(point: Point, stack: Stack, seed: int, job: int | None) -> list[JobEvent]:
    return job_events(_run_once(point, stack, seed, _watching(point, job)).events, point.world)


def as_json(point: Point, seed: int, job: int | None) -> Json:
    """Each policy's totals, and the events of that job or of all."""
    config, found = {"seed": seed} | storing.controls(point.world, True, FORMAT_VERSION), []
    for stack in point.policies:
        run = _run_once(point, stack, seed, _watching(point, job))
        found.append(
            {
                "policy": stack.name,
                "layers": [layer.name for layer in every_layer(point.world, stack)],
                "config": config,
                "summary": _totals(run),
                "events": [event._asdict() for event in job_events(run.events, point.world)],
            }
        )
    return {"rules": RULES, "runs": found}


def story(point: Point, policy: Stack, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
    yield policy.name if job is None else f"{policy.name}, job {job}"
    narrator = Narrator(point.world, policy, tick)
    for event in events_of(point, policy, seed, job):
        whose = f"job {event.job}: " if job is None and event.job is not None else ""
        words = narrator.words(event)
        yield f"  {time_text(event.tick, tick):>10}  {event.type:<14} {whose}{words}"
