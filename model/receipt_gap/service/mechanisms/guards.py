"""A layer's mechanisms together: their state, and the hooks by which a call reaches them.

A hook that may say no returns the event that says why, and otherwise NOTHING.
"""

from dataclasses import dataclass, field

from receipt_gap.service.engine import kinds
from receipt_gap.service.engine.kinds import NOTHING, THROTTLED
from receipt_gap.service.engine.portable import Int16, Int32, portable_large
from receipt_gap.service.mechanisms import breaker as breakers
from receipt_gap.service.mechanisms import budget as budgets
from receipt_gap.service.mechanisms import quota as quotas
from receipt_gap.service.mechanisms import throttle as throttles
from receipt_gap.service.senders import Layer


@dataclass(slots=True)
class Guards:
    """Of one instance of a layer."""

    quota: quotas.QuotaState = field(default_factory=quotas.QuotaState)
    budget: budgets.BudgetState = field(default_factory=budgets.BudgetState)
    throttle: throttles.ThrottleState = field(default_factory=throttles.ThrottleState)
    breaker: breakers.BreakerState = field(default_factory=breakers.BreakerState)


@dataclass(slots=True)
class GuardMarks:
    """What the guards remember of one call."""

    epoch: int = 0
    guards: Int32 = 0  # their row
    is_open: Int16 = 0
    is_in_attempt: Int16 = 0
    holds_place: Int16 = 0
    is_waiting: Int16 = 0  # to retry
    was_throttled: Int16 = 0  # before its last retry


def guards_of(layer: Layer) -> Guards:
    return Guards(
        quotas.state_of(layer.quota),
        budgets.state_of(layer.retry_budget),
        throttles.state_of(layer.throttling),
        breakers.state_of(layer.breaker),
    )


@portable_large
def reset(own: Guards) -> None:
    quotas.reset(own.quota)
    budgets.reset(own.budget)
    throttles.reset(own.throttle)
    breakers.reset(own.breaker)


@portable_large
def before_call(own: Guards, call: GuardMarks) -> None:
    call.is_open, call.holds_place, call.is_waiting = 1, 0, 0
    own.budget.open_calls += 1


@portable_large
def before_attempt(own: Guards, call: GuardMarks, now: int) -> int:
    call.is_in_attempt = breakers.before_attempt(own.breaker, now)
    call.epoch = own.breaker.epoch
    return NOTHING if call.is_in_attempt else kinds.BREAKER_OPEN


@portable_large
def after_attempt(
    own: Guards, call: GuardMarks, succeeded: bool, is_retriable: bool, now: int
) -> None:
    if call.is_in_attempt:
        call.is_in_attempt = 0
        breakers.after_attempt(own.breaker, call.epoch, not succeeded, now)
        throttles.after_attempt(own.throttle, succeeded, is_retriable)


@portable_large
def before_retry(own: Guards, call: GuardMarks, answer: int) -> int:
    own.budget.taken -= call.holds_place
    refusal, was_throttled = NOTHING, answer == THROTTLED
    if not budgets.has_a_place(own.budget):
        refusal = kinds.BUDGET_FULL
    elif not throttles.allows_retry(own.throttle) or not quotas.before_retry(
        own.quota, was_throttled
    ):
        refusal = kinds.QUOTA_EMPTY
    else:
        call.was_throttled = was_throttled
    call.holds_place = call.is_waiting = refusal == NOTHING
    own.budget.taken += call.holds_place
    own.budget.waiting_calls += call.is_waiting
    return refusal


@portable_large
def after_wait(own: Guards, call: GuardMarks) -> None:
    own.budget.waiting_calls -= call.is_waiting
    call.is_waiting = 0


@portable_large
def after_call(own: Guards, call: GuardMarks, succeeded: bool, attempts: int) -> None:
    """A late success ends a call for a second time."""
    quotas.after_call(own.quota, succeeded, attempts, call.was_throttled != 0)
    after_wait(own, call)
    own.budget.open_calls -= call.is_open
    own.budget.taken -= call.holds_place
    call.is_open = call.holds_place = 0
