"""Running a stack in a world, interpreted or compiled, and reading what was measured."""

from collections import Counter
from dataclasses import astuple, fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from receipt_gap.measures import Totals
from receipt_gap.service.engine import agenda, causes, measurements, state
from receipt_gap.service.engine.counting import bucket_tops, latency_bucket
from receipt_gap.service.engine.kinds import NOTHING, RESET
from receipt_gap.service.engine.loop import run_seeds
from receipt_gap.service.engine.measurements import (
    DUPLICATE_BUCKETS,
    MAX_LISTED_JOBS,
    CauseCount,
    EffectTotals,
    Event,
    ListedJob,
    ServiceTotals,
    TimelineStep,
    Why,
    Witnessed,
)
from receipt_gap.service.engine.portable import NEVER
from receipt_gap.service.engine.setup import new_sim
from receipt_gap.service.engine.state import RunState
from receipt_gap.service.graph import graph_of
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, most_run_sends

Ints = NDArray[np.int64]

# The interpreter hands a run over after this many sends, if the estimate was wrong.
_INTERPRETED_SENDS = 200_000


class RunStopped(Exception):
    """A run outgrew one of the model's limits."""


class Watch(NamedTuple):
    """What to keep of a single seed."""

    jobs: range = range(0)  # whose events are recorded
    lists_jobs: bool = False
    # If given, a run that passes this or any other limit just ends, with what it has measured.
    stop_after_sends: int | None = None


UNWATCHED = Watch()


class Measured(NamedTuple):
    totals: dict[str, Ints]  # the fields of Totals, by seed
    jobs_by: dict[str, Counter[int]]  # for duplicates, attempts and suppressed
    latencies: Counter[int]  # jobs by their latency, rounded up
    unanswered: int
    longest_latency: int
    step_shift: int
    timeline: Ints  # a row for each field of TimelineStep
    events: dict[str, Ints]  # the fields of Event, in order of time
    jobs: dict[str, Ints]  # the fields of ListedJob
    effects: dict[str, dict[str, Ints]]  # by name: the fields of EffectTotals, by seed
    jobs_by_effect_duplicates: dict[str, Counter[int]]  # of those with any; the last bucket is open
    services: dict[str, dict[str, Ints]]  # by name: the fields of ServiceTotals, by seed
    causes: dict[Why, Witnessed]


def run(
    world: ServiceWorld,
    stack: Stack,
    seeds: range,
    compiled: bool,
    steps: int = measurements.MAX_STEPS,
    watch: Watch = UNWATCHED,
) -> Measured:
    if not 1 <= steps <= measurements.MAX_STEPS:
        raise ValueError("too many steps for one call")
    if watch.lists_jobs and world.jobs > MAX_LISTED_JOBS:
        raise RunStopped(f"only worlds of up to {MAX_LISTED_JOBS:,} jobs can be listed")
    if len(seeds) > measurements.most_seeds(world):
        raise ValueError("too many seeds for one call")
    try:
        sim = new_sim(world, stack)
    except ValueError as error:
        raise RunStopped(str(error)) from None
    rules = sim.rules
    rules.first_seed, rules.seed_count, rules.timeline_steps = seeds.start, len(seeds), steps
    rules.watches_from, rules.watches_to = watch.jobs.start, watch.jobs.stop
    rules.lists_jobs = watch.lists_jobs
    rules.work_limit = most_run_sends(world) if compiled else _INTERPRETED_SENDS
    if watch.stop_after_sends:
        rules.work_limit = watch.stop_after_sends
    if compiled:
        from receipt_gap.service.engine import compiled as compiler  # numba is slow to load

        ended = _Ended(compiler.run(sim))
    else:
        run_seeds(sim)
        ended = _Ended(sim)
        if sim.state.stop_reason == state.TOO_MUCH_WORK and not watch.stop_after_sends:
            return run(world, stack, seeds, True, steps, watch)
        assert sim.state.stop_reason or not _left_over(sim.state), _left_over(sim.state)
    stop_reason = ended.part("state").number("stop_reason")
    if stop_reason and not watch.stop_after_sends:
        seed = seeds[ended.part("state").number("seed_index")]
        raise RunStopped(f"in seed {seed}, {_cause(stop_reason, world)}")
    return _measured(ended.part("measured"), world, seeds, steps, watch)


def _left_over(own: RunState) -> list[str]:
    """What is still taken, once nothing more can happen."""
    found = ["workers" for service in own.services.values() if service.busy or service.queued]  # type: ignore[attr-defined]
    links = {"job": "call", "call": "parent", "request": "next", "record": "next"}
    for name, link in links.items():
        pool, rows = getattr(own, f"{name}_pool"), getattr(own, f"{name}s")
        row, free = pool.free, 0
        while row and free <= pool.used:
            row, free = getattr(rows[row], link), free + 1
        found += [f"{name}s"] if free != pool.used else []
    return found


def _cause(stop_reason: int, world: ServiceWorld) -> str:
    calm_it = "limit `queue` or the attempts, add workers, or use fewer jobs"
    slow_it = "give fewer attempts, or a wait between them"
    return {
        state.TOO_MANY_CALLS: f"more than the limit of {state.MAX_CALLS:,} calls or keys, or of "
        f"{state.MAX_OPEN_SLOTS:,} effects due, were open at once; {calm_it}",
        state.TOO_MANY_REQUESTS: f"more than the limit of {state.MAX_REQUESTS:,} requests were "
        f"queued or in flight; {calm_it}",
        state.TOO_MANY_JOB_SENDS: "one job passed the limit of "
        f"{measurements.MAX_JOB_SENDS:,} sends or effects; {slow_it}",
        state.TOO_MUCH_WORK: f"the run passed the limit of {most_run_sends(world):,} sends; "
        f"{slow_it}",
        state.TOO_MANY_EVENTS: f"there were more than the limit of {measurements.MAX_EVENTS:,} "
        "events to keep; use fewer jobs, or watch one with `world --job`",
        state.NEVER_ANSWERED: "a handler's call was never answered; give its `via` a `timeout`",
        state.TOO_MUCH_SCHEDULED: "the run scheduled more than the limit of "
        f"{agenda.MAX_SCHEDULED:,} messages and timers; use fewer jobs, and more seeds",
        state.TOO_LATE: "an attempt fell due after 2^60 ticks; give a `horizon`",
    }[stop_reason]


class _Ended:
    """Reads a record of a finished Sim, whether it is an object or a NumPy record."""

    def __init__(self, record: Any) -> None:
        self._record = record

    def _field(self, name: str) -> Any:
        return getattr(self._record, name) if is_dataclass(self._record) else self._record[name]

    def part(self, name: str) -> "_Ended":
        return _Ended(self._field(name))

    def number(self, name: str) -> int:
        return int(self._field(name))

    def counts(self, name: str, count: int) -> Counter[int]:
        table = self._field(name)
        if isinstance(table, dict):
            return Counter({row: table[row] for row in sorted(table) if table[row]})
        seen = table[:count].nonzero()[0]
        return Counter(dict(zip(seen.tolist(), table[seen].tolist(), strict=True)))

    def columns(self, name: str, kind: type, count: int) -> dict[str, Ints]:
        table, names = self._field(name), [field.name for field in fields(kind)]
        if not isinstance(table, dict):
            return {own: table[own][:count].astype(np.int64) for own in names}
        values = np.zeros((count, len(names)), np.int64)
        for row in table.keys() & range(count):
            values[row] = astuple(table[row])
        return dict(zip(names, values.T, strict=True))


def _measured(
    ended: _Ended, world: ServiceWorld, seeds: range, steps: int, watch: Watch
) -> Measured:
    most, longest = ended.number("most_in_a_job") + 1, ended.number("longest_latency")
    buckets = ended.counts("latencies", latency_bucket(longest) + 1)
    effects = graph_of(world).effects
    by_effect = {name: Counter[int]() for name in effects}
    for row, jobs in ended.counts(
        "jobs_by_effect_duplicates", len(effects) * DUPLICATE_BUCKETS
    ).items():
        by_effect[effects[row // DUPLICATE_BUCKETS]][row % DUPLICATE_BUCKETS] = jobs
    tops = bucket_tops(np.array(list(buckets), np.int64))
    by_job = ("duplicates", "attempts", "suppressed")
    return Measured(
        totals=ended.columns("totals", Totals, len(seeds)),
        jobs_by={name: ended.counts(f"jobs_by_{name}", most) for name in by_job},
        latencies=Counter(dict(zip(tops.tolist(), buckets.values(), strict=True))),
        unanswered=ended.number("unanswered"),
        longest_latency=longest,
        step_shift=ended.number("step_shift"),
        timeline=np.stack(list(ended.columns("timeline", TimelineStep, steps).values())),
        events=_in_order(ended.columns("events", Event, ended.number("event_count")), world),
        jobs=ended.columns("listed", ListedJob, world.jobs if watch.lists_jobs else 0),
        effects=_by_name(ended, "effects", EffectTotals, effects, len(seeds)),
        jobs_by_effect_duplicates=by_effect,
        services=_by_name(
            ended, "services", ServiceTotals, list(graph_of(world).services), len(seeds)
        ),
        causes=_causes(ended, effects, seeds),
    )


def _by_name(
    ended: _Ended, table: str, kind: type, names: list[str], seeds: int
) -> dict[str, dict[str, Ints]]:
    columns = ended.columns(table, kind, seeds * len(names))
    return {
        name: {field: own[place :: len(names)] for field, own in columns.items()}
        for place, name in enumerate(names)
    }


def _causes(ended: _Ended, effects: list[str], seeds: range) -> dict[Why, Witnessed]:
    columns, found = ended.columns("causes", CauseCount, len(effects) * causes.ROWS_PER_EFFECT), {}
    shape = (len(effects), len(causes.HARMS), causes.MAX_FAULTS, causes.MAX_GAPS)
    for row in columns["count"].nonzero()[0]:
        effect, harm, fault, gap = np.unravel_index(row, shape)
        name = "" if harm == causes.UNCONFIRMED else effects[effect]
        why = Why(causes.HARMS[harm], name, list(causes.FAULTS)[fault], list(causes.GAPS)[gap])
        count, column, job = (int(own[row]) for own in columns.values())
        found[why] = Witnessed(count, seeds[column], job)
    return found


def _in_order(events: dict[str, Ints], world: ServiceWorld) -> dict[str, Ints]:
    """Jobs that never meet were run one at a time, and an expiry is logged when it is noticed."""
    for place, service in enumerate(world.every_service):
        if service.reset_at and service.reset_at <= events["tick"].max(initial=0):
            reset = {"tick": service.reset_at, "type": RESET, "service": place}
            events = {
                key: np.insert(own, 0, reset.get(key, NOTHING)) for key, own in events.items()
            }
    events["until"][events["until"] >= NEVER] = NOTHING
    order = events["tick"].argsort(kind="stable")
    return {name: own[order] for name, own in events.items()}
