"""Running a stack in a world, interpreted or compiled, and reading what was measured."""

from collections import Counter
from dataclasses import astuple, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from receipt_gap.service.engine import state
from receipt_gap.service.engine.counting import bucket_top, latency_bucket
from receipt_gap.service.engine.events import NOTHING, TYPES
from receipt_gap.service.engine.loop import run_seeds
from receipt_gap.service.engine.setup import new_sim
from receipt_gap.service.engine.state import NEVER, TOTALS, Event, Job, Sim, Step
from receipt_gap.service.spec import FAILURES, Service, Stack, most_run_sends

Ints = NDArray[np.int64]

ANSWERS = ("success", *FAILURES, "unavailable")  # the last is a refusal
# The interpreter hands a run over after this many sends, if the estimate was wrong.
_INTERPRETED_SENDS = 200_000


class RunStopped(Exception):
    """A run outgrew one of the model's limits."""


class Watch(NamedTuple):
    """What to keep of a single seed."""

    jobs: range = range(0)  # whose events are recorded
    lists_jobs: bool = False


UNWATCHED = Watch()


class Measured(NamedTuple):
    totals: Ints  # a row for each measure and then recovery, and a column for each seed
    jobs_by: dict[str, Counter[int]]  # for duplicates, attempts and suppressed
    latencies: Counter[int]  # jobs by their latency, rounded up
    unanswered: int
    longest_latency: int
    step_shift: int
    timeline: Ints  # a row for each field of Step
    events: dict[str, Ints]  # the fields of Event, in order of time
    jobs: dict[str, Ints]  # the fields of Job


def run(
    world: Service,
    stack: Stack,
    seeds: range,
    compiled: bool,
    steps: int = state.MAX_STEPS,
    watch: Watch = UNWATCHED,
) -> Measured:
    if len(seeds) > state.MAX_SEEDS or not 1 <= steps <= state.MAX_STEPS:
        raise ValueError("too many seeds or steps for one call")
    if watch.lists_jobs and world.jobs > state.MAX_LISTED_JOBS:
        raise RunStopped(f"only worlds of up to {state.MAX_LISTED_JOBS:,} jobs can be listed")
    sim = new_sim(world, stack)
    sim.first_seed, sim.seed_count, sim.step_count = seeds.start, len(seeds), steps
    sim.watches_from, sim.watches_to = watch.jobs.start, watch.jobs.stop
    sim.lists_jobs = watch.lists_jobs
    sim.work_limit = most_run_sends(world) if compiled else _INTERPRETED_SENDS
    if compiled:
        from receipt_gap.service.engine import compiled as compiler  # numba is slow to load

        ended = _Ended(compiler.run(sim))
    else:
        run_seeds([sim])
        ended = _Ended(sim)
        if sim.trouble == state.TOO_MUCH_WORK:
            return run(world, stack, seeds, True, steps, watch)
    if trouble := ended.number("trouble"):
        raise RunStopped(f"in seed {ended.number('first_seed')}, {_cause(trouble, world)}")
    return _measured(ended, world, len(seeds), steps, watch)


def _cause(trouble: int, world: Service) -> str:
    calm_it = "limit `queue` or the attempts, add workers, or use fewer jobs"
    return {
        state.TOO_MANY_CALLS: f"more than the limit of {state.MAX_CALLS:,} calls or keys were "
        f"open at once; {calm_it}",
        state.TOO_MANY_REQUESTS: f"more than the limit of {state.MAX_REQUESTS:,} requests were "
        f"queued or in flight; {calm_it}",
        state.TOO_MANY_JOB_SENDS: f"one job passed the limit of {state.MAX_JOB_SENDS:,} sends; "
        "give fewer attempts, or a wait between them",
        state.TOO_MUCH_WORK: f"the run passed the limit of {most_run_sends(world):,} sends; "
        "give fewer attempts, or a wait between them",
        state.TOO_MANY_EVENTS: f"there were more than the limit of {state.MAX_EVENTS:,} events "
        "to keep; use fewer jobs, or watch one with `world --job`",
        state.TOO_LATE: "an attempt fell due after 2^60 ticks; give a `horizon`",
    }[trouble]


class _Ended:
    """Reads a finished Sim, whether it is objects or a NumPy record."""

    def __init__(self, sim: Any) -> None:
        self._sim = sim

    def _field(self, name: str) -> Any:
        return getattr(self._sim, name) if isinstance(self._sim, Sim) else self._sim[name]

    def number(self, name: str) -> int:
        return int(self._field(name))

    def numbers(self, name: str, count: int) -> Ints:
        table = self._field(name)
        if isinstance(table, dict):
            return np.array([table.get(row, 0) for row in range(count)], np.int64)
        return np.array(table[:count], np.int64)

    def counts(self, name: str, count: int) -> Counter[int]:
        bins = self.numbers(name, count)
        seen = bins.nonzero()[0]
        return Counter(dict(zip(seen.tolist(), bins[seen].tolist(), strict=True)))

    def columns(self, name: str, kind: type, count: int) -> dict[str, Ints]:
        table, names = self._field(name), [field.name for field in fields(kind)]
        if not isinstance(table, dict):
            return {own: table[own][:count].astype(np.int64) for own in names}
        values = np.zeros((count, len(names)), np.int64)
        for row in table.keys() & range(count):
            values[row] = astuple(table[row])
        return dict(zip(names, values.T, strict=True))


def _measured(ended: _Ended, world: Service, seeds: int, steps: int, watch: Watch) -> Measured:
    most, longest = ended.number("most_job_sends") + 1, ended.number("longest_latency")
    tables = {"duplicates": "duplicates", "attempts": "sends", "suppressed": "suppressed"}
    buckets = ended.counts("latencies", latency_bucket(longest) + 1)
    return Measured(
        totals=ended.numbers("outcomes", seeds * TOTALS).reshape(seeds, TOTALS).T,
        jobs_by={name: ended.counts(f"jobs_by_{table}", most) for name, table in tables.items()},
        latencies=Counter({bucket_top(bucket): count for bucket, count in buckets.items()}),
        unanswered=ended.number("unanswered"),
        longest_latency=longest,
        step_shift=ended.number("step_shift"),
        timeline=np.stack(list(ended.columns("timeline", Step, steps).values())),
        events=_in_order(ended.columns("events", Event, ended.number("event_count")), world),
        jobs=ended.columns("listed", Job, world.jobs if watch.lists_jobs else 0),
    )


def _in_order(events: dict[str, Ints], world: Service) -> dict[str, Ints]:
    """Jobs that never meet were run one at a time, and an expiry is logged when it is noticed."""
    if world.reset_at and world.reset_at <= events["tick"].max(initial=0):
        reset = {"tick": world.reset_at, "type": TYPES.index("ledger-reset")}
        events = {name: np.insert(own, 0, reset.get(name, NOTHING)) for name, own in events.items()}
    events["until"][events["until"] >= NEVER] = NOTHING
    order = events["tick"].argsort(kind="stable")
    return {name: own[order] for name, own in events.items()}
