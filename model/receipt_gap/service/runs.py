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
    ServiceTotals,
    TimelineStep,
    Why,
    Witnessed,
)
from receipt_gap.service.engine.portable import NEVER
from receipt_gap.service.engine.setup import new_sim
from receipt_gap.service.engine.state import Sim
from receipt_gap.service.graph import Graph, graph_of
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
        sim = new_sim(world, stack)
    except ValueError as error:
        raise RunStopped(str(error)) from None
    rules = sim.rules
    rules.first_seed, rules.seed_count, rules.timeline_steps = seeds.start, len(seeds), steps
    rules.watches_from, rules.watches_to = watch.jobs.start, watch.jobs.stop
    rules.lists_jobs, rules.explains = watch.lists_jobs, watch.explains
    rules.work_limit = most_run_sends(world) if compiled else _INTERPRETED_SENDS
    rules.work_limit = watch.stop_after_sends or rules.work_limit
    results: _CompiledResults | _InterpretedResults
    if compiled:
        from receipt_gap.service.engine import compiled as compiler  # numba is slow to load

        results = _CompiledResults(compiler.run(sim))
    else:
        run_seeds(sim)
        if sim.state.stop_reason == state.TOO_MUCH_WORK and not watch.stop_after_sends:
            return run(world, stack, seeds, True, steps, watch)
        assert sim.state.stop_reason or not _still_in_use(sim), _still_in_use(sim)
        results = _InterpretedResults(sim)
    if results.stop_reason and not watch.stop_after_sends:
        reason = _stop_message(results.stop_reason, world)
        raise RunStopped(f"in seed {seeds[results.seed_index]}, {reason}")
    return _measured(results, world, seeds, steps, watch)


def _still_in_use(sim: Sim) -> list[str]:
    """Return the names of what a finished run has failed to free."""
    ended = sim.state
    services = ended.services.values()  # type: ignore[attr-defined]
    in_use = ["workers" for service in services if service.busy or service.queued]
    free_list_links = {"job": "call", "call": "parent", "request": "next", "record": "next"}
    free_list_links |= {"past_cause": "next", "listed_step": "next"}
    for name, link in free_list_links.items():
        owner = sim.rare if name == "listed_step" else ended
        pool, rows = getattr(owner, f"{name}_pool"), getattr(owner, f"{name}s")
        row, free = pool.free, 0
        while row and free <= pool.used:
            row, free = getattr(rows[row], link), free + 1
        kept = sim.rare.entity_records if name == "record" else 0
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


class _InterpretedResults:
    """Reads the measurements of a Sim whose tables are dictionaries of the rows in use."""

    def __init__(self, sim: Sim) -> None:
        self.stop_reason, self.seed_index = sim.state.stop_reason, sim.state.seed_index
        self._measured = sim.measured

    def number(self, name: str) -> int:
        """Return one field of the measurements."""
        return int(getattr(self._measured, name))

    def counts(self, name: str, length: int) -> tuple[Ints, Ints]:
        """Return the rows of a table of numbers that are not 0, and their values."""
        table = getattr(self._measured, name)
        rows = sorted(row for row in table if table[row])
        return np.array(rows, np.int64), np.array([table[row] for row in rows], np.int64)

    def matrix(self, name: str, record_type: type, length: int) -> Ints:
        """Return the start of a table of records, with a row for each field."""
        table = getattr(self._measured, name)
        values = np.zeros((len(_field_names(record_type)), length), np.int64)
        for row in table.keys() & range(length):
            values[:, row] = astuple(table[row])
        return values


class _CompiledResults:
    """Reads the measurements of a Sim whose parts are NumPy records, in the same way."""

    def __init__(self, sim: Any) -> None:
        self.stop_reason = int(sim["state"]["stop_reason"])
        self.seed_index = int(sim["state"]["seed_index"])
        self._measured = sim["measured"]

    def number(self, name: str) -> int:
        """Return one field of the measurements."""
        return int(self._measured[name])

    def counts(self, name: str, length: int) -> tuple[Ints, Ints]:
        """Return the rows of a table of numbers that are not 0, and their values."""
        table = self._measured[name][:length]
        rows = table.nonzero()[0]
        return rows, table[rows]

    def matrix(self, name: str, record_type: type, length: int) -> Ints:
        """Return a copy of the start of a table of records, with a row for each field."""
        table = self._measured[name][:length]
        return np.array([table[field] for field in _field_names(record_type)], np.int64)


def _counter(values: Ints, counts: Ints) -> Counter[int]:
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def _measured(
    results: _CompiledResults | _InterpretedResults,
    world: ServiceWorld,
    seeds: range,
    steps: int,
    watch: Watch,
) -> Measured:
    def columns(table: str, record_type: type, length: int) -> dict[str, Ints]:
        matrix = results.matrix(table, record_type, length)
        return dict(zip(_field_names(record_type), matrix, strict=True))

    def columns_by_name(
        table: str, record_type: type, names: list[str]
    ) -> dict[str, dict[str, Ints]]:
        """Split a table that has, for each seed, a row for each of these names."""
        matrix = results.matrix(table, record_type, len(seeds) * len(names))
        return {
            name: dict(zip(_field_names(record_type), matrix[:, place :: len(names)], strict=True))
            for place, name in enumerate(names)
        }

    graph = graph_of(world)
    most_in_a_job, longest = results.number("most_in_a_job"), results.number("longest_latency")
    buckets, jobs_in_bucket = results.counts("latencies", latency_bucket(longest) + 1)
    by_effect = {name: Counter[int]() for name in graph.effects}
    duplicated = results.counts("jobs_by_effect_duplicates", len(by_effect) * DUPLICATE_BUCKETS)
    for row, jobs in _counter(*duplicated).items():
        effect, duplicates = divmod(row, DUPLICATE_BUCKETS)
        by_effect[graph.effects[effect]][duplicates] = jobs
    events = {}
    if watch.jobs:
        events = _in_order(columns("events", Event, results.number("event_count")), world)
    cause_table = results.matrix("causes", CauseCount, 1 + results.number("cause_count"))
    return Measured(
        totals=columns("totals", Totals, len(seeds)),
        jobs_by={
            name: _counter(*results.counts(f"jobs_by_{name}", most_in_a_job + 1))
            for name in ("duplicates", "attempts", "suppressed")
        },
        latencies=_counter(bucket_tops(buckets), jobs_in_bucket),
        unanswered=results.number("unanswered"),
        longest_latency=longest,
        step_shift=results.number("step_shift"),
        timeline=results.matrix("timeline", TimelineStep, steps),
        events=events,
        jobs=columns("listed", ListedJob, world.jobs if watch.lists_jobs else 0),
        effects=columns_by_name("effects", EffectTotals, graph.effects),
        jobs_by_effect_duplicates=by_effect,
        services=columns_by_name("services", ServiceTotals, list(graph.services)),
        causes=_causes(cause_table, graph, seeds),
    )


def _causes(table: Ints, graph: Graph, seeds: range) -> dict[Why, Witnessed]:
    """Name the rows of the table of causes, whose first row is not used."""
    return {
        causes.named(key, graph): Witnessed(count, seeds[seed_index], job)
        for key, count, _, seed_index, job in sorted(table.T[1:].tolist())
    }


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
