"""A retry quota, which is a token bucket that retries drain and successes refill."""

from dataclasses import dataclass

from receipt_gap.fields import REQUIRED, Checked, Count, Flag, declared
from receipt_gap.service.engine.portable import portable


@dataclass(frozen=True)
class Quota(Checked):
    """The settings of a layer's retry quota, as in the AWS SDKs."""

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
    """A quota's settings, and the tokens that it has left."""

    capacity: int = 0
    cost: int = 0
    throttled_cost: int = 0
    refund: int = 0
    refunds_retry: int = 0
    tokens: int = 0


def state_of(quota: Quota | None) -> QuotaState:
    """Return the state for these settings. With none, retries cost nothing."""
    if not quota:
        return QuotaState()
    throttled_cost = quota.cost if quota.throttled_cost is None else quota.throttled_cost
    return QuotaState(quota.capacity, quota.cost, throttled_cost, quota.refund, quota.refunds_retry)


@portable
def reset(quota: QuotaState) -> None:
    """Fill the bucket, for a new seed."""
    quota.tokens = quota.capacity


@portable
def _cost(quota: QuotaState, was_throttled: bool) -> int:
    return quota.throttled_cost if was_throttled else quota.cost


@portable
def pay_for_retry(quota: QuotaState, was_throttled: bool) -> bool:
    """Take a retry's tokens, and return False if there are too few."""
    if quota.tokens < _cost(quota, was_throttled):
        return False
    quota.tokens -= _cost(quota, was_throttled)
    return True


@portable
def after_call(quota: QuotaState, succeeded: bool, attempts: int, was_throttled: bool) -> None:
    """Refund tokens for a success. `was_throttled` describes the last retry that was paid for."""
    if succeeded:
        refunds_retry = quota.refunds_retry != 0 and attempts > 1
        refund = _cost(quota, was_throttled) if refunds_retry else quota.refund
        quota.tokens = min(quota.tokens + refund, quota.capacity)
