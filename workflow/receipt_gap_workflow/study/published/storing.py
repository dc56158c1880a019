"""The published model's worlds and policies in JSON. The model gains no more fields."""

from receipt_gap.model import Delays, Outage, Policy, World
from receipt_gap_workflow.codec import FLAG, NUMBER, TEXT, WHOLE, Codec, many, optional, record
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.study.measures import ORIGINAL_NAMES
from receipt_gap_workflow.study.settings import PARAMETERS
from receipt_gap_workflow.text import Json

_COUNT = optional(WHOLE)
DELAYS = record(Delays, ends=many(WHOLE), lows=many(WHOLE), highs=many(WHOLE))
_OUTAGE = optional(many(WHOLE, lambda ends: Outage(*ends)))
POLICY = record(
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


def world_codec(distributions: Codec) -> Codec:
    """Return the codec of a world, whose delay is a number of ticks or a distribution."""

    def write_delay(delay: int | Delays) -> int | Json:
        return delay if isinstance(delay, int) else {"distribution": distributions.write(delay)}

    def read_delay(stored: int | Json) -> object:
        return stored if isinstance(stored, int) else distributions.read(stored["distribution"])

    return record(
        World,
        jobs=WHOLE,
        horizon=_COUNT,
        budget=_COUNT,
        request_loss=NUMBER,
        ack_loss=NUMBER,
        delay=Codec(write_delay, read_delay),
        timeout=_COUNT,
        retention=WHOLE,
        reset_at=WHOLE,
        job_interval=WHOLE,
        request_outage=_OUTAGE,
        ack_outage=_OUTAGE,
    )


def controls(world: World, every: bool) -> Json:
    """Return every parameter, or those that are not the defaults, under the original's names."""
    values = {name: getattr(world, name) for name in PARAMETERS}
    if not every:
        values = {name: value for name, value in values.items() if value != getattr(World, name)}
    if isinstance(delay := world.delay, Delays):
        values["delay"] = {"max": max(delay.highs), "sha256": hash_json(DELAYS.write(delay))}
    return {ORIGINAL_NAMES.get(name, name): value for name, value in values.items()}
