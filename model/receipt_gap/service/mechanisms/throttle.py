"""gRPC's retry throttling: failures drain tokens, and retries stop once half of them are gone."""

from dataclasses import dataclass
from fractions import Fraction

from receipt_gap.fields import REQUIRED, Checked, Count, Number, declared
from receipt_gap.service.engine.portable import portable

_TOKEN = 1000  # gRPC counts tokens to three decimal places.


@dataclass(frozen=True)
class Throttling(Checked):
    """The settings of gRPC's `retryThrottling`."""

    tokens: int = declared(
        Count(1, 1000),
        REQUIRED,
        "how many it starts with. A failure that could be retried takes one",
    )
    ratio: Fraction = declared(
        Number(Fraction(1, _TOKEN), 1000), REQUIRED, "the tokens that a success adds"
    )

    IS_SHARED = True
    SAYS = "no retry at or below half of {tokens} tokens, with {ratio} back a success"


@dataclass(slots=True)
class ThrottleState:
    """The throttling's settings and its tokens, in thousandths of a token."""

    capacity: int = 0
    refund: int = 0
    left: int = 0


def state_of(settings: Throttling | None) -> ThrottleState:
    """Return the state for these settings. With none, every retry is allowed."""
    if not settings:
        return ThrottleState()
    return ThrottleState(capacity=settings.tokens * _TOKEN, refund=int(settings.ratio * _TOKEN))


@portable
def reset(throttle: ThrottleState) -> None:
    """Restore all the tokens, for a new seed."""
    throttle.left = throttle.capacity


@portable
def allows_retry(throttle: ThrottleState) -> bool:
    """Return whether more than half of the tokens are left."""
    return not throttle.capacity or 2 * throttle.left > throttle.capacity


@portable
def after_attempt(throttle: ThrottleState, succeeded: bool, is_retriable: bool) -> None:
    """Add the refund for a success, or take a token for a failure that could be retried."""
    change = throttle.refund if succeeded else -_TOKEN * is_retriable
    throttle.left = max(min(throttle.left + change, throttle.capacity), 0)
