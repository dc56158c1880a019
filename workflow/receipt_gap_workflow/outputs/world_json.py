"""One world's runs in full: what `world --json` prints and the replay downloads."""

from collections.abc import Iterable

from receipt_gap.model import VERSION, Frame, Policy, World, frames, history
from receipt_gap_workflow.study import ORIGINAL_NAMES, Json

_ADDED_PARAMETERS = ("job_interval", "request_outage", "ack_outage")


def world_json(world: World, policies: Iterable[Policy]) -> Json:
    config = {
        ORIGINAL_NAMES.get(name, name): getattr(value, "__dict__", value)
        for name, value in vars(world).items()
        if value or name not in _ADDED_PARAMETERS
    }
    runs = []
    for policy in policies:
        own = [_frame_json(frame) for frame in frames(world, policy, history(world, policy))]
        run = {"policy": policy.name, "config": config, "frames": own, "summary": own[-1]}
        runs.append({"version": VERSION, **run})
    return {"version": VERSION, "runs": runs}


def _frame_json(frame: Frame) -> Json:
    events = [{"type": e.type} | ({} if e.job is None else {"id": e.job}) for e in frame.events]
    return frame._asdict() | {"events": events}
