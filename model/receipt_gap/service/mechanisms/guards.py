"""A layer's mechanisms together: their state, and the hooks by which a call reaches them.

A hook that may say no returns the event that says why, and otherwise NOTHING.
"""

from dataclasses import dataclass, field

from receipt_gap.service.engine import kinds
from receipt_gap.service.engine.kinds import NOTHING
from receipt_gap.service.engine.portable import portable_apart
from receipt_gap.service.mechanisms import quota as quotas
from receipt_gap.service.spec import Layer


@dataclass(slots=True)
class Guards:
    quota: quotas.State = field(default_factory=quotas.State)


def guards_of(layer: Layer) -> Guards:
    return Guards(quotas.state_of(layer.quota))


@portable_apart
def reset(own: Guards) -> None:
    quotas.reset(own.quota)


@portable_apart
def before_retry(own: Guards) -> int:
    return NOTHING if quotas.before_retry(own.quota) else kinds.QUOTA_EMPTY


@portable_apart
def after_call(own: Guards, succeeded: bool, attempts: int) -> None:
    quotas.after_call(own.quota, succeeded, attempts)
