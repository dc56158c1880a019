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
        Flag(), False, "a call that succeeds on a retry gets `cost` back instead", is_internal=True
    )

    IS_SHARED = True
    SAYS = "a quota of {capacity}, at {cost} a retry and {refund} back a success"


@dataclass(slots=True)
class State:
    capacity: int = 0
    cost: int = 0
    refund: int = 0
    refund_after_retry: int = 0
    tokens: int = 0


def state_of(quota: Quota | None) -> State:
    if not quota:
        return State()
    after_retry = quota.cost if quota.refunds_retry else quota.refund
    return State(quota.capacity, quota.cost, quota.refund, after_retry)


@portable
def reset(own: State) -> None:
    own.tokens = own.capacity


@portable
def before_retry(own: State) -> bool:
    if own.tokens < own.cost:
        return False
    own.tokens -= own.cost
    return True


@portable
def after_call(own: State, succeeded: bool, attempts: int) -> None:
    if succeeded:
        refund = own.refund_after_retry if attempts > 1 else own.refund
        own.tokens = min(own.tokens + refund, own.capacity)
