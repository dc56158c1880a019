"""One run's events, as lines of text or as JSON, for `receipt-gap world` and the replay."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from receipt_gap import model
from receipt_gap.model import VERSION, Delays, Event, Frame, Policy, World
from receipt_gap.service import RULES
from receipt_gap.service.spec import every_layer
from receipt_gap_workflow.study.published import storing as published_storing
from receipt_gap_workflow.study.service import storing as service_storing
from receipt_gap_workflow.study.service.engine import totals_of_one_seed
from receipt_gap_workflow.study.service.events import Narrator, events_of, job_events, watched_run
from receipt_gap_workflow.study.settings import (
    Case,
    PublishedCase,
    ServiceCase,
    ServiceSetting,
    Setting,
    Tick,
)
from receipt_gap_workflow.study.study import FORMAT_VERSION
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import time_text

# The original experiment had none of these, so its JSON has them only where they are used.
_ADDED_PARAMETERS = ("job_interval", "request_outage", "ack_outage")


def event_lines(case: Case, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
    """Yield a heading, and then the events of one job, or with None of every job."""
    if isinstance(case, ServiceCase):
        return _service_lines(case, seed, job, tick)
    return _published_lines(case, seed, job, tick)


def _service_lines(case: ServiceCase, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
    yield case.policy.name if job is None else f"{case.policy.name}, job {job}"
    narrator = Narrator(case.setting.world, case.policy, tick)
    for event in events_of(case, seed, job):
        whose = f"job {event.job}: " if job is None and event.job is not None else ""
        words = narrator.words(event)
        yield f"  {time_text(event.tick, tick):>10}  {event.type:<14} {whose}{words}"


def _published_lines(case: PublishedCase, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
    by_tick = defaultdict(list)
    for event in model.history(replace(case.setting.world, seed=seed), case.policy):
        if job is not None and event.job not in (job, None):
            continue
        if event.attempt is None:
            by_tick[event.tick].append(event.type)
        else:
            by_tick[event.tick].append(
                f"{event.type} job {event.job} (attempt {event.attempt + 1})"
            )
    yield case.policy.name
    unit = "" if tick else "tick "
    for moment, events in by_tick.items():
        yield f"  {unit}{time_text(moment, tick):>3}: {', '.join(events)}"


def runs_json(setting: Setting, seed: int, job: int | None) -> Json:
    """Return each policy's totals, and the events of one job, or with None of every job."""
    if isinstance(setting, ServiceSetting):
        return {"rules": RULES, "runs": [_service_json(case, seed, job) for case in setting.cases]}
    world = replace(setting.world, seed=seed)
    if job is None:
        return published_world_json(world, setting.policies)
    runs = [
        {
            "policy": policy.name,
            "summary": model.simulate(world, policy)._asdict(),
            "events": [event._asdict() for event in published_job_events(world, policy, job)],
        }
        for policy in setting.policies
    ]
    return {"version": VERSION, "runs": runs}


def _service_json(case: ServiceCase, seed: int, job: int | None) -> Json:
    world, measured = case.setting.world, watched_run(case, seed, job)
    return {
        "policy": case.policy.name,
        "layers": [layer.name for layer in every_layer(world, case.policy)],
        "config": {"seed": seed} | service_storing.controls(world, FORMAT_VERSION),
        "summary": totals_of_one_seed(measured),
        "events": [event._asdict() for event in job_events(measured.events, world)],
    }


def published_job_events(world: World, policy: Policy, job: int) -> list[Event]:
    """Return one job's events in the published model, with any reset that a key could meet."""
    events: list[Event] = []

    def keep(event: Event) -> None:
        if event.job == job or (event.job is None and policy.keyed):
            events.append(event)

    model.simulate(world, policy, keep)
    return events


def published_world_json(world: World, policies: Iterable[Policy]) -> Json:
    """Return every frame of each policy's run, in the original experiment's format."""
    config = {"seed": world.seed} | published_storing.controls(world, every=True)
    config = {key: value for key, value in config.items() if value or key not in _ADDED_PARAMETERS}
    if isinstance(world.delay, Delays):
        config["delay"] = published_storing.DELAYS.write(world.delay)
    runs = []
    for policy in policies:
        events = model.history(world, policy)
        frames = [_frame_json(frame) for frame in model.frames(world, policy, events)]
        run = {"policy": policy.name, "config": config, "frames": frames, "summary": frames[-1]}
        runs.append({"version": VERSION, **run})
    return {"version": VERSION, "runs": runs}


def _frame_json(frame: Frame) -> Json:
    events = [
        {"type": event.type} if event.job is None else {"type": event.type, "id": event.job}
        for event in frame.events
    ]
    return frame._asdict() | {"events": events}
