"""The published model's worlds and policies in JSON, and as columns. It gains no more fields."""

from receipt_gap.model import Delays, Outage, Policy, World
from receipt_gap_workflow.codec import FLAG, NUMBER, TEXT, WHOLE, Codec, many, optional, record
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.study.measures import ORIGINAL_NAMES
from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.published.worlds import PARAMETERS
from receipt_gap_workflow.text import Json

_COUNT = optional(WHOLE)
DELAYS = record(Delays, ends=many(WHOLE), lows=many(WHOLE), highs=many(WHOLE))
_OUTAGE = optional(many(WHOLE, lambda ends: Outage(*ends)))
_POLICY = record(
    Policy,
    name=TEXT,
    attempts=_COUNT,
    waits=many(many(WHOLE)),
    loop=WHOLE,
    timeout=_COUNT,
    keyed=FLAG,
    sends_per_key=_COUNT,
    accepts_late_acks=FLAG,
    picks_at_random=FLAG,
    cost=WHOLE,
)


def distribution_codec(version: int) -> Codec:
    return DELAYS


def policy_codec(distributions: Codec, version: int) -> Codec:
    return _POLICY


def world_codec(distributions: Codec, version: int) -> Codec:
    delay = Codec(
        lambda value: (
            value if isinstance(value, int) else {"distribution": distributions.write(value)}
        ),
        lambda stored: (
            stored if isinstance(stored, int) else distributions.read(stored["distribution"])
        ),
    )
    return record(
        World,
        jobs=WHOLE,
        horizon=_COUNT,
        budget=_COUNT,
        request_loss=NUMBER,
        ack_loss=NUMBER,
        delay=delay,
        timeout=_COUNT,
        retention=WHOLE,
        reset_at=WHOLE,
        job_interval=WHOLE,
        request_outage=_OUTAGE,
        ack_outage=_OUTAGE,
    )


def controls(world: World, every: bool, version: int = 0) -> Json:
    """Parameters under the original's names: all, or those that differ from the frozen defaults."""
    found = {name: getattr(world, name) for name in PARAMETERS}
    found = {k: v for k, v in found.items() if every or v != getattr(World, k)}
    if isinstance(delay := world.delay, Delays):
        found["delay"] = {"max": max(delay.highs), "sha256": hash_json(DELAYS.write(delay))}
    return {ORIGINAL_NAMES.get(name, name): value for name, value in found.items()}


def columns(point: Point) -> Json:
    found = {name: getattr(point.world, name) for name in PARAMETERS}
    return found | {"delay": max(point.world.delays.highs)}


def timeouts(point: Point) -> list[int | None]:
    return [policy.timeout or point.world.timeout for policy in point.policies]
