"""Running a policy in a world, interpreted or compiled, and reading what was measured."""

from collections import Counter
from dataclasses import astuple, fields
from functools import cache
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
    Measurements,
    ServiceTotals,
    TimelineStep,
    Why,
    Witnessed,
)
from receipt_gap.service.engine.memory import as_array
from receipt_gap.service.engine.portable import NEVER
from receipt_gap.service.engine.setup import rules_of
from receipt_gap.service.engine.state import Sim
from receipt_gap.service.graph import graph_of
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, most_run_sends

Ints = NDArray[np.int64]

# The interpreter hands a run over after this many sends, if the estimate was wrong.
_INTERPRETED_SENDS = 200_000


class RunStopped(Exception):
    """A run outgrew one of the model's limits."""


class Watch(NamedTuple):
    """What to keep of a run of one seed, and when to end it early."""

    jobs: range = range(0)  # whose events are recorded
    lists_jobs: bool = False
    # If given, a run that passes this or any other limit just ends, with what it has measured.
    stop_after_sends: int | None = None
    # Also record missed heartbeats, trials, and each change that any job makes to a breaker.
    explains: bool = False


UNWATCHED = Watch()


class Measured(NamedTuple):
    """Everything that was measured of one policy in one world, over some seeds."""

    totals: dict[str, Ints]  # the fields of Totals, by seed
    jobs_by: dict[str, Counter[int]]  # jobs by their duplicates, attempts and suppressed requests
    latencies: Counter[int]  # jobs by their latency, rounded up
    unanswered: int
    longest_latency: int
    step_shift: int  # a step of the timeline is 2^this ticks
    timeline: Ints  # a row for each field of TimelineStep
    events: dict[str, Ints]  # the fields of Event, in order of time; empty if no job is watched
    jobs: dict[str, Ints]  # the fields of ListedJob, with no rows unless jobs are listed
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
    """Run a policy on these seeds, with a timeline of up to `steps` steps.

    The result is the same whether or not it is `compiled`. Raises RunStopped if a run passes one
    of the model's limits.
    """
    if not 1 <= steps <= measurements.MAX_STEPS:
        raise ValueError("too many steps for one call")
    if watch.lists_jobs and world.jobs > MAX_LISTED_JOBS:
        raise RunStopped(f"only worlds of up to {MAX_LISTED_JOBS:,} jobs can be listed")
    if len(seeds) > measurements.most_seeds(world):
        raise ValueError("too many seeds for one call")
    try:
        rules = rules_of(world, stack)
    except ValueError as error:
        raise RunStopped(str(error)) from None
    rules.first_seed, rules.seed_count, rules.timeline_steps = seeds.start, len(seeds), steps
    rules.watches_from, rules.watches_to = watch.jobs.start, watch.jobs.stop
    rules.lists_jobs, rules.explains = watch.lists_jobs, watch.explains
    rules.work_limit = most_run_sends(world) if compiled else _INTERPRETED_SENDS
    rules.work_limit = watch.stop_after_sends or rules.work_limit
    sim = Sim(rules)
    if compiled:
        from receipt_gap.service.engine import compiled as compiler  # numba is slow to load

        sim = compiler.run(sim)
    else:
        run_seeds(sim)
        if sim.state.stop_reason == state.TOO_MUCH_WORK and not watch.stop_after_sends:
            return run(world, stack, seeds, True, steps, watch)
        assert sim.state.stop_reason or not _still_in_use(sim), _still_in_use(sim)
    if sim.state.stop_reason and not watch.stop_after_sends:
        reason = _stop_message(sim.state.stop_reason, world)
        raise RunStopped(f"in seed {seeds[sim.state.seed_index]}, {reason}")
    return _measured(sim.measured, world, seeds, steps, watch)


def _still_in_use(sim: Sim) -> list[str]:
    """Return the names of what a finished run has failed to free."""
    ended = sim.state
    services = ended.services.values()  # type: ignore[attr-defined]
    in_use = ["workers" for service in services if service.busy or service.queued]
    free_list_links = {"job": "call", "call": "parent", "request": "next", "record": "next"}
    free_list_links |= {"past_cause": "next", "listed_step": "next"}
    for name, link in free_list_links.items():
        pool, rows = getattr(ended, f"{name}_pool"), getattr(ended, f"{name}s")
        row, free = pool.free, 0
        while row and free <= pool.used:
            row, free = getattr(rows[row], link), free + 1
        kept = ended.entity_records if name == "record" else 0
        if free + kept != pool.used:
            in_use.append(f"{name}s")
    return in_use


def _stop_message(stop_reason: int, world: ServiceWorld) -> str:
    calm_it = "limit `queue` or the attempts, add workers, or use fewer jobs"
    slow_it = "give fewer attempts, or a wait between them"
    return {
        state.TOO_MANY_CALLS: f"more than the limit of {state.MAX_CALLS:,} calls, or of "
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
        state.TURN_NEVER_COMES: "an ordered job was never answered, which would hold up its entity "
        "for ever; give the policy a `timeout`",
        state.TOO_MANY_RECORDS: f"more than the limit of {state.MAX_RECORDS:,} keys were kept at "
        "once; use fewer jobs, or fewer `entities`",
        state.TOO_MUCH_SCHEDULED: "the run scheduled more than the limit of "
        f"{agenda.MAX_SCHEDULED:,} messages and timers; use fewer jobs, and more seeds",
        state.TOO_MANY_CAUSES: "its harms had more than the limit of "
        f"{measurements.MAX_CAUSES:,} different causes; use fewer effects or steps",
        state.TOO_LATE: "an attempt fell due after 2^60 ticks; give a `horizon`",
    }[stop_reason]


@cache
def _field_names(record_type: Any) -> list[str]:
    return [field.name for field in fields(record_type)]


def _counts(table: Any, length: int) -> Counter[int]:
    """Return the rows of a table of numbers that are not 0, with their values.

    An interpreted run's table is a dictionary of the rows in use, and a compiled run's is an array.
    """
    if isinstance(table, dict):
        return Counter({row: table[row] for row in sorted(table) if table[row]})
    values = as_array(table, length)
    rows = values.nonzero()[0]
    return Counter(dict(zip(rows.tolist(), values[rows].tolist(), strict=True)))


def _matrix(table: Any, record_type: type, length: int) -> Ints:
    """Return a copy of the start of a table of records, with a row for each field."""
    if isinstance(table, dict):
        values = np.zeros((len(_field_names(record_type)), length), np.int64)
        for row in table.keys() & range(length):
            values[:, row] = astuple(table[row])
        return values
    records = as_array(table, length)
    return np.array([records[name] for name in _field_names(record_type)], np.int64)


def _columns(table: Any, record_type: type, length: int) -> dict[str, Ints]:
    return dict(zip(_field_names(record_type), _matrix(table, record_type, length), strict=True))


def _columns_by_name(
    table: Any, record_type: type, names: list[str], seeds: range
) -> dict[str, dict[str, Ints]]:
    """Split a table that has, for each seed, a row for each of these names."""
    matrix = _matrix(table, record_type, len(seeds) * len(names))
    return {
        name: dict(zip(_field_names(record_type), matrix[:, place :: len(names)], strict=True))
        for place, name in enumerate(names)
    }


def _measured(
    tables: Measurements, world: ServiceWorld, seeds: range, steps: int, watch: Watch
) -> Measured:
    graph = graph_of(world)
    latencies = _counts(tables.latencies, latency_bucket(tables.longest_latency) + 1)
    by_effect = {name: Counter[int]() for name in graph.effects}
    duplicated = _counts(tables.jobs_by_effect_duplicates, len(by_effect) * DUPLICATE_BUCKETS)
    for row, jobs in duplicated.items():
        effect, duplicates = divmod(row, DUPLICATE_BUCKETS)
        by_effect[graph.effects[effect]][duplicates] = jobs
    events = {}
    if watch.jobs:
        events = _in_order(_columns(tables.events, Event, tables.event_count), world)
    cause_rows = _matrix(tables.causes, CauseCount, 1 + tables.cause_count).T[1:]
    return Measured(
        totals=_columns(tables.totals, Totals, len(seeds)),
        jobs_by={
            name: _counts(getattr(tables, f"jobs_by_{name}"), tables.most_in_a_job + 1)
            for name in ("duplicates", "attempts", "suppressed")
        },
        latencies=Counter(dict(zip(bucket_tops(list(latencies)), latencies.values(), strict=True))),
        unanswered=tables.unanswered,
        longest_latency=tables.longest_latency,
        step_shift=tables.step_shift,
        timeline=_matrix(tables.timeline, TimelineStep, steps),
        events=events,
        jobs=_columns(tables.listed, ListedJob, world.jobs if watch.lists_jobs else 0),
        effects=_columns_by_name(tables.effects, EffectTotals, graph.effects, seeds),
        jobs_by_effect_duplicates=by_effect,
        services=_columns_by_name(tables.services, ServiceTotals, list(graph.services), seeds),
        causes={
            causes.named(key, graph): Witnessed(count, seeds[seed_index], job)
            for key, count, _, seed_index, job in sorted(cause_rows.tolist())
        },
    )


def _in_order(events: dict[str, Ints], world: ServiceWorld) -> dict[str, Ints]:
    """Add an event for each reset, and sort the events by time.

    They are not logged in order: jobs that share no state are run one at a time, and an expiry is
    logged when it is noticed.
    """
    for place, service in enumerate(world.every_service):
        if service.reset_at and service.reset_at <= events["tick"].max(initial=0):
            reset = {"tick": service.reset_at, "type": RESET, "service": place}
            events = {
                name: np.insert(column, 0, reset.get(name, NOTHING))
                for name, column in events.items()
            }
    events["until"][events["until"] >= NEVER] = NOTHING
    order = events["tick"].argsort(kind="stable")
    return {name: column[order] for name, column in events.items()}
