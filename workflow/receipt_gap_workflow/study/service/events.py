"""The service model's events as typed records, and each in words."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from receipt_gap.service import RULES
from receipt_gap.service.engine.kinds import EVENTS, NOTHING
from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap.service.runs import Ints, Measured, Watch
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, every_layer
from receipt_gap_workflow.study.service import storing
from receipt_gap_workflow.study.service.engine import ServiceEngine, event_names, totals_of_one_seed
from receipt_gap_workflow.study.settings import ServiceCase, ServiceSetting, Tick
from receipt_gap_workflow.study.study import FORMAT_VERSION
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import time_text

_WORDS = {kind.name: kind.words for kind in EVENTS}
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


def watched_run(case: ServiceCase, seed: int, job: int | None) -> Measured:
    """Run one seed, and record the events of one job, or with None of every job."""
    jobs = range(case.setting.world.jobs) if job is None else range(job, job + 1)
    return ServiceEngine(case.setting).watch(case.policy.name, seed, Watch(jobs))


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


def known_to_sender(events: Sequence[JobEvent], stack: Stack) -> list[JobEvent]:
    """Return what the outermost layer saw. What an inner layer heard may never have reached it."""
    layers = (0,) if len(stack.layers) > 1 else (0, None)
    return [
        event
        for event in events
        if event.type in _SEEN_BY_SENDER
        and event.layer in layers
        and event.service == FIRST_SERVICE
    ]


class Narrator:
    """Puts the events of one case into words."""

    def __init__(self, world: ServiceWorld, stack: Stack, tick: Fraction | None) -> None:
        self._layers, self._tick = every_layer(world, stack), tick
        designs = {service.name: service.design for service in world.every_service}
        self._with_stores = {
            name for name, design in designs.items() if design and design.stores > 1
        }

    def words(self, event: JobEvent) -> str:
        """Describe one event, without its time or its job."""
        wait = time_text((event.until or event.tick) - event.tick, self._tick)
        name, is_inner = self._layers[event.layer or 0].name, event.service != FIRST_SERVICE
        key = "" if event.key is None else f"key {event.key + 1}"
        has_store = event.store is not None and event.service in self._with_stores
        return _WORDS[event.type].format(
            layer=f"{name} to {event.service}" if is_inner and name != event.service else name,
            attempt=(event.attempt or 0) + 1,
            answer=(event.answer or "").replace("_", " "),
            wait=wait,
            lasts=f" for {wait}" if event.until else "",
            key=f", {key}" if key else "",
            the_key=key or "the key",
            store=f" at store {(event.store or 0) + 1}" if has_store else "",
            to=f" to {event.service}" if is_inner else "",
            effect=event.effect,
            other_job=event.other_job,
        )


class ServiceEventLog(NamedTuple):
    """The `EventLog` of a setting of the service model."""

    setting: ServiceSetting

    def lines(self, policy_name: str, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
        """Yield a heading, and then a line for each event."""
        case = self.setting.case(policy_name)
        yield case.policy.name if job is None else f"{case.policy.name}, job {job}"
        narrator = Narrator(case.setting.world, case.policy, tick)
        for event in events_of(case, seed, job):
            whose = f"job {event.job}: " if job is None and event.job is not None else ""
            words = narrator.words(event)
            yield f"  {time_text(event.tick, tick):>10}  {event.type:<14} {whose}{words}"

    def as_json(self, seed: int, job: int | None) -> Json:
        """Return each policy's layers, totals and events."""
        return {"rules": RULES, "runs": [_run_json(case, seed, job) for case in self.setting.cases]}


def _run_json(case: ServiceCase, seed: int, job: int | None) -> Json:
    world, measured = case.setting.world, watched_run(case, seed, job)
    return {
        "policy": case.policy.name,
        "layers": [layer.name for layer in every_layer(world, case.policy)],
        "config": {"seed": seed} | storing.controls(world, FORMAT_VERSION),
        "summary": totals_of_one_seed(measured),
        "events": [event._asdict() for event in job_events(measured.events, world)],
    }
