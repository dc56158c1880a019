"""A layer's guards, which are its quota, retry budget, throttling and breaker taken together.

A call reaches them through the hooks here. A hook that can refuse returns the kind of event that
says why it did, or NOTHING if it did not.
"""

from dataclasses import dataclass

from receipt_gap.service.engine import kinds
from receipt_gap.service.engine.kinds import NOTHING, THROTTLED
from receipt_gap.service.engine.portable import Int16, Int32, part, portable_large
from receipt_gap.service.mechanisms import breaker as breakers
from receipt_gap.service.mechanisms import budget as budgets
from receipt_gap.service.mechanisms import quota as quotas
from receipt_gap.service.mechanisms import throttle as throttles
from receipt_gap.service.senders import Layer


@dataclass(slots=True)
class Guards:
    """The state of the mechanisms of one instance of a layer."""

    quota: quotas.QuotaState = part(quotas.QuotaState)
    budget: budgets.BudgetState = part(budgets.BudgetState)
    throttle: throttles.ThrottleState = part(throttles.ThrottleState)
    breaker: breakers.BreakerState = part(breakers.BreakerState)


@dataclass(slots=True)
class GuardMarks:
    """What the guards remember about one call."""

    epoch: int = 0  # the breaker's epoch when the current attempt began
    guards: Int32 = 0  # the row of the instance that the call uses
    is_open: Int16 = 0
    is_in_attempt: Int16 = 0
    holds_budget: Int16 = 0  # whether it counts as a retry in flight
    is_waiting: Int16 = 0  # whether it is waiting to retry
    was_throttled: Int16 = 0  # whether its last retry followed a `throttled` answer


def guards_of(layer: Layer) -> Guards:
    """Return the guards for one instance of a layer."""
    return Guards(
        quotas.state_of(layer.quota),
        budgets.state_of(layer.retry_budget),
        throttles.state_of(layer.throttling),
        breakers.state_of(layer.breaker),
    )


@portable_large
def reset(guards: Guards) -> None:
    """Reset every mechanism, for a new seed."""
    quotas.reset(guards.quota)
    budgets.reset(guards.budget)
    throttles.reset(guards.throttle)
    breakers.reset(guards.breaker)


@portable_large
def before_call(guards: Guards, call: GuardMarks) -> None:
    """Count a new call as open."""
    call.is_open, call.holds_budget, call.is_waiting = 1, 0, 0
    guards.budget.open_calls += 1


@portable_large
def before_attempt(guards: Guards, call: GuardMarks, now: int) -> int:
    """Ask the breaker whether an attempt may be sent."""
    call.is_in_attempt = breakers.before_attempt(guards.breaker, now)
    call.epoch = guards.breaker.epoch
    return NOTHING if call.is_in_attempt else kinds.BREAKER_OPEN


@portable_large
def after_attempt(
    guards: Guards, call: GuardMarks, succeeded: bool, is_retriable: bool, now: int
) -> None:
    """Report an attempt's outcome, unless it was refused or has already been reported."""
    if call.is_in_attempt:
        call.is_in_attempt = 0
        breakers.after_attempt(guards.breaker, call.epoch, not succeeded, now)
        throttles.after_attempt(guards.throttle, succeeded, is_retriable)


@portable_large
def before_retry(guards: Guards, call: GuardMarks, answer: int) -> int:
    """Ask the budget, the throttling and the quota for a retry, and pay for it if all agree."""
    guards.budget.taken -= call.holds_budget
    refusal, was_throttled = NOTHING, answer == THROTTLED
    if not budgets.allows_retry(guards.budget):
        refusal = kinds.BUDGET_FULL
    elif not throttles.allows_retry(guards.throttle):
        refusal = kinds.QUOTA_EMPTY
    elif quotas.pay_for_retry(guards.quota, was_throttled):
        call.was_throttled = was_throttled
    else:
        refusal = kinds.QUOTA_EMPTY
    call.holds_budget = call.is_waiting = refusal == NOTHING
    guards.budget.taken += call.holds_budget
    guards.budget.waiting_calls += call.is_waiting
    return refusal


@portable_large
def after_wait(guards: Guards, call: GuardMarks) -> None:
    """Count a call as no longer waiting to retry."""
    guards.budget.waiting_calls -= call.is_waiting
    call.is_waiting = 0


@portable_large
def after_call(guards: Guards, call: GuardMarks, succeeded: bool, attempts: int) -> None:
    """Settle a call that has ended. A late success ends it again, so this can be called twice."""
    quotas.after_call(guards.quota, succeeded, attempts, call.was_throttled != 0)
    after_wait(guards, call)
    guards.budget.open_calls -= call.is_open
    guards.budget.taken -= call.holds_budget
    call.is_open = call.holds_budget = 0
