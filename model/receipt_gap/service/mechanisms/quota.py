"""A retry quota: a bucket of tokens that retries drain and successes refill."""

from dataclasses import dataclass

from receipt_gap.fields import REQUIRED, Checked, Count, Flag, declared
from receipt_gap.service.engine.portable import portable


@dataclass(frozen=True)
class Quota(Checked):
    capacity: int = declared(Count(), REQUIRED, "the tokens that it starts with, and holds at most")
    cost: int = declared(Count(), REQUIRED, "what a retry takes")
    refund: int = declared(Count(), REQUIRED, "what a success adds")
    refunds_retry: bool = declared(
        Flag(),
        False,
        "a call that succeeds on a retry gets its cost back instead",
        is_internal=True,
    )
    throttled_cost: int | None = declared(
        Count(), None, "what a retry of a `throttled` answer takes", absent="`cost`", since=4
    )

    IS_SHARED = True
    SAYS = "a quota of {capacity}, at {cost} a retry and {refund} back a success"


@dataclass(slots=True)
class QuotaState:
    capacity: int = 0
    cost: int = 0
    throttled_cost: int = 0
    refund: int = 0
    refunds_retry: int = 0
    tokens: int = 0


def state_of(quota: Quota | None) -> QuotaState:
    if not quota:
        return QuotaState()
    throttled_cost = quota.cost if quota.throttled_cost is None else quota.throttled_cost
    return QuotaState(quota.capacity, quota.cost, throttled_cost, quota.refund, quota.refunds_retry)


@portable
def reset(own: QuotaState) -> None:
    own.tokens = own.capacity


@portable
def _cost(own: QuotaState, was_throttled: bool) -> int:
    return own.throttled_cost if was_throttled else own.cost


@portable
def before_retry(own: QuotaState, was_throttled: bool) -> bool:
    if own.tokens < _cost(own, was_throttled):
        return False
    own.tokens -= _cost(own, was_throttled)
    return True


@portable
def after_call(own: QuotaState, succeeded: bool, attempts: int, was_throttled: bool) -> None:
    """`was_throttled` is about the answer that the call last paid to retry."""
    if succeeded:
        refund = _cost(own, was_throttled) if own.refunds_retry and attempts > 1 else own.refund
        own.tokens = min(own.tokens + refund, own.capacity)
