"""The service model's events as typed records, and the choice of those that concern one job."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import merge
from typing import NamedTuple

from receipt_gap.service.engine.kinds import EVENTS, NOTHING
from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap.service.runs import Ints, Measured, Watch
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.study.service.engine import ServiceEngine, event_names
from receipt_gap_workflow.study.settings import ServiceCase

# The state that each change of a breaker leads to.
BREAKER_STATES = {
    "breaker-opens": "open",
    "breaker-half-opens": "half-open",
    "breaker-closes": "closed",
}
_WRITES = ("delivered", "rewritten", "stale")
_SEEN_BY_SENDER = tuple(kind.name for kind in EVENTS if kind.is_seen_by_sender)


class JobEvent(NamedTuple):
    """One thing that happened in a run. A field that does not apply to it is None."""

    tick: int
    type: str
    job: int | None
    layer: int | None
    attempt: int | None  # from 0: a layer's own count, or else the job's count of sends
    answer: str | None
    key: int | None
    store: int | None
    until: int | None
    service: str
    effect: str | None
    other_job: int | None  # another job of the same entity
    slot: int | None  # its place among the job's expected effects, each item of a batch apart
    sender: int | None  # the layer that sent the request
    in_second_call: int | None  # 1 if it belongs to a call that a layer delivered twice
    instance: int | None  # the copy of the layer whose breaker acts


def watched_run(case: ServiceCase, seed: int, job: int | None, explains: bool = False) -> Measured:
    """Run one seed, and record the events of one job, or with None of every job."""
    jobs = range(case.setting.world.jobs) if job is None else range(job, job + 1)
    return ServiceEngine(case.setting).watch(case.policy.name, seed, Watch(jobs, explains=explains))


def events_of(case: ServiceCase, seed: int, job: int | None) -> list[JobEvent]:
    """Run one seed, and return the events of one job, or with None of every job."""
    return job_events(watched_run(case, seed, job).events, case.setting.world)


def job_events(columns: Mapping[str, Ints], world: ServiceWorld) -> list[JobEvent]:
    """Turn the engine's columns of numbers into events that have names."""
    names = event_names(world)
    decoded = []
    for column in JobEvent._fields:
        values = [None if number == NOTHING else number for number in columns[column].tolist()]
        if column in names:
            values = [None if number is None else names[column][number] for number in values]
        decoded.append(values)
    return [JobEvent._make(row) for row in zip(*decoded, strict=True)]


def explained_events(case: ServiceCase, seed: int, job: int | None) -> list[JobEvent]:
    """Return a job's events, with its missed heartbeats and trials, and every breaker's changes."""
    return job_events(watched_run(case, seed, job, explains=True).events, case.setting.world)


def events_around_job(case: ServiceCase, seed: int, job: int) -> list[JobEvent]:
    """Return a job's events, among those of other jobs that are needed to understand them."""
    events = _each_write_once(_without_other_breakers(explained_events(case, seed, job), job))
    late_write = next((event for event in events if event.type in ("stale", "superseded")), None)
    if not late_write:
        return events
    newer_job = [
        event
        for event in _each_write_once(events_of(case, seed, late_write.other_job))
        if event.type == "ready" or (event.type in _WRITES and event.effect == late_write.effect)
        if event.tick <= late_write.tick
    ]
    return list(merge(newer_job, events, key=lambda event: event.tick))


def _each_write_once(events: Sequence[JobEvent]) -> list[JobEvent]:
    """A first write that is stale is also logged as delivered. Keep only the event that says so."""
    doubles = {e._replace(type="delivered", other_job=None) for e in events if e.type == "stale"}
    return [event for event in events if event not in doubles]


def _without_other_breakers(events: Sequence[JobEvent], job: int) -> list[JobEvent]:
    """Keep the changes of the breakers that a job met, from the last opening before it met each."""
    of_job = [n for n, event in enumerate(events) if event.job == job]
    first_met: dict[tuple[int | None, int | None], int] = {}
    for n in of_job:
        if events[n].instance is not None:
            first_met.setdefault((events[n].layer, events[n].instance), n)
    shown_from = dict(first_met)
    for n, event in enumerate(events):
        breaker = event.layer, event.instance
        if event.type == "breaker-opens" and n <= first_met.get(breaker, -1):
            shown_from[breaker] = n
    return [
        event
        for n, event in enumerate(events)
        if event.type not in BREAKER_STATES
        or shown_from.get((event.layer, event.instance), len(events)) <= n <= of_job[-1]
    ]


def known_to_sender(events: Sequence[JobEvent], stack: Stack, job: int) -> Iterator[JobEvent]:
    """Yield what the outermost layer saw. What an inner layer heard may never have reached it.

    Sends and keys are numbered afresh, since a gap in either would give away a handler's calls.
    """
    layers = (0,) if len(stack.layers) > 1 else (0, None)
    sends, keys = dict[int | None, int](), dict[int, int]()
    for event in events:
        is_of_this_job = event.job == job or event.type in BREAKER_STATES
        is_seen = is_of_this_job and event.type in _SEEN_BY_SENDER
        if not (is_seen and event.layer in layers and event.service == FIRST_SERVICE):
            continue
        if event.layer is None:
            key = None if event.key is None else keys.setdefault(event.key, len(keys))
            yield event._replace(attempt=sends.setdefault(event.attempt, len(sends)), key=key)
        else:
            yield event
