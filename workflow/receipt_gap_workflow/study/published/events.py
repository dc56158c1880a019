"""The published model's events of one job, and its frames in the original experiment's format."""

from collections.abc import Iterable

from receipt_gap import model
from receipt_gap.model import VERSION, Delays, Event, Frame, Policy, World
from receipt_gap_workflow.study.published import storing
from receipt_gap_workflow.text import Json

# The original experiment had none of these, so its JSON has them only where they are used.
_ADDED_PARAMETERS = ("job_interval", "request_outage", "ack_outage")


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
