"""A world's parameters and runs in JSON: what `world --json` prints and the replay downloads."""

from collections.abc import Iterable

from receipt_gap.model import VERSION, Delays, Frame, Policy, World, frames, history
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.spec import Service
from receipt_gap_workflow.codec import Codec
from receipt_gap_workflow.study import stored
from receipt_gap_workflow.study.published.worlds import PARAMETERS
from receipt_gap_workflow.study.study import FORMAT_VERSION, ORIGINAL_NAMES
from receipt_gap_workflow.text import Json

_ADDED_PARAMETERS = ("job_interval", "request_outage", "ack_outage")


def controls(world: World | Service, every: bool, version: int = FORMAT_VERSION) -> Json:
    """Parameters under the original's names: all, or those that differ from the frozen defaults."""
    if isinstance(world, Service):
        found = stored.service_codec(Codec(lambda own: _brief(own, version), str), version).write(
            world
        )
        found |= {name: float(getattr(world, name)) for name in ("request_loss", "ack_loss")}
    else:
        found = {name: getattr(world, name) for name in PARAMETERS}
        found = {k: v for k, v in found.items() if every or v != getattr(World, k)}
        if isinstance(delay := world.delay, Delays):
            found["delay"] = {"max": max(delay.highs), "sha256": stored.distribution_hash(delay)}
    return {ORIGINAL_NAMES.get(name, name): value for name, value in found.items()}


def _brief(distribution: Distribution, version: int) -> Json:
    if len(distribution.ticks) <= 16:
        return dict(stored.distribution_codec(version).write(distribution))
    return {"kind": distribution.kind, "sha256": stored.distribution_hash(distribution, version)}


def world_json(world: World, policies: Iterable[Policy]) -> Json:
    config = {"seed": world.seed} | controls(world, every=True)
    config = {k: v for k, v in config.items() if v or k not in _ADDED_PARAMETERS}
    if isinstance(world.delay, Delays):
        config["delay"] = stored.DELAYS.write(world.delay)
    runs = []
    for policy in policies:
        own = [_frame_json(frame) for frame in frames(world, policy, history(world, policy))]
        run = {"policy": policy.name, "config": config, "frames": own, "summary": own[-1]}
        runs.append({"version": VERSION, **run})
    return {"version": VERSION, "runs": runs}


def _frame_json(frame: Frame) -> Json:
    events = [{"type": e.type} | ({} if e.job is None else {"id": e.job}) for e in frame.events]
    return frame._asdict() | {"events": events}
