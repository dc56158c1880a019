"""gRPC's retry throttling: failures drain tokens, and there is no retry at or below half."""

from dataclasses import dataclass
from fractions import Fraction

from receipt_gap.fields import REQUIRED, Checked, Count, Number, declared
from receipt_gap.service.engine.portable import portable

_TOKEN = 1000  # gRPC keeps three decimals


@dataclass(frozen=True)
class Throttling(Checked):
    tokens: int = declared(Count(1, 1000), REQUIRED, "a failure that could be retried takes one")
    ratio: Fraction = declared(Number(Fraction(1, _TOKEN), 1000), REQUIRED, "a success adds this")

    IS_SHARED = True
    SAYS = "no retry at or below half of {tokens} tokens, with {ratio} back a success"


@dataclass(slots=True)
class ThrottleState:
    most: int = 0
    refund: int = 0
    left: int = 0


def state_of(own: Throttling | None) -> ThrottleState:
    return ThrottleState(own.tokens * _TOKEN, int(own.ratio * _TOKEN)) if own else ThrottleState()


@portable
def reset(own: ThrottleState) -> None:
    own.left = own.most


@portable
def allows_retry(own: ThrottleState) -> bool:
    return not own.most or 2 * own.left > own.most


@portable
def after_attempt(own: ThrottleState, succeeded: bool, is_retriable: bool) -> None:
    change = own.refund if succeeded else -_TOKEN * is_retriable
    own.left = max(min(own.left + change, own.most), 0)
