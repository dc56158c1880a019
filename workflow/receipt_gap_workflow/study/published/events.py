"""The published model's events, as lines of text or as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from receipt_gap import model
from receipt_gap.model import VERSION, Delays, Event, Frame, Policy, World
from receipt_gap_workflow.study.published import storing
from receipt_gap_workflow.study.settings import (
    PublishedSetting,
    Tick,
)
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import time_text

# The original experiment had none of these, so its JSON has them only where they are used.
_ADDED_PARAMETERS = ("job_interval", "request_outage", "ack_outage")


class PublishedEventLog(NamedTuple):
    """The `EventLog` of a setting of the published model."""

    setting: PublishedSetting

    def lines(self, policy_name: str, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
        """Yield the policy's name, and then a line for each tick that has events."""
        case = self.setting.case(policy_name)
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

    def as_json(self, seed: int, job: int | None) -> Json:
        """Return one job's events, or with None every frame, under each policy."""
        world = replace(self.setting.world, seed=seed)
        if job is None:
            return published_world_json(world, self.setting.policies)
        runs = [
            {
                "policy": policy.name,
                "summary": model.simulate(world, policy)._asdict(),
                "events": [event._asdict() for event in published_job_events(world, policy, job)],
            }
            for policy in self.setting.policies
        ]
        return {"version": VERSION, "runs": runs}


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
    config = {"seed": world.seed} | storing.controls(world, every=True)
    config = {key: value for key, value in config.items() if value or key not in _ADDED_PARAMETERS}
    if isinstance(world.delay, Delays):
        config["delay"] = storing.DELAYS.write(world.delay)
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
