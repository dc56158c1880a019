"""A retry budget, which limits how many retries are in flight at once."""

from dataclasses import dataclass
from fractions import Fraction

from receipt_gap.fields import CHANCE, REQUIRED, Checked, Count, Flag, declared
from receipt_gap.service.engine.portable import portable

_MILLION = 10**6


@dataclass(frozen=True)
class RetryBudget(Checked):
    """The settings of a layer's retry budget, as in Envoy."""

    share: Fraction = declared(
        CHANCE, REQUIRED, "the limit, as a share of the layer's calls with an attempt under way"
    )
    least: int = declared(Count(), REQUIRED, "the lowest that the limit can be")
    counts_waiting_calls: bool = declared(
        Flag(),
        False,
        "whether calls that wait to retry count too, as they did up to service-2",
        is_internal=True,
        since=4,
        before=True,
    )

    IS_SHARED = True
    SAYS = "a retry budget of {share} of active calls, and at least {least}"


@dataclass(slots=True)
class BudgetState:
    """A budget's limit, and the counts of calls that guards.py keeps for it."""

    is_on: int = 0
    millionths: int = 0  # the share of active calls that may be retries
    least: int = 0
    counts_waiting_calls: int = 0
    open_calls: int = 0
    waiting_calls: int = 0  # the open calls that are waiting to retry
    taken: int = 0  # the retries in flight, including their waits


def state_of(budget: RetryBudget | None) -> BudgetState:
    """Return the state for these settings. With none, every retry is allowed."""
    if not budget:
        return BudgetState()
    return BudgetState(1, round(budget.share * _MILLION), budget.least, budget.counts_waiting_calls)


@portable
def reset(budget: BudgetState) -> None:
    """Clear the counts, for a new seed."""
    budget.open_calls = budget.waiting_calls = budget.taken = 0


@portable
def allows_retry(budget: BudgetState) -> bool:
    """Return whether the budget has room for one more retry."""
    calls = budget.open_calls
    if not budget.counts_waiting_calls:
        calls -= budget.waiting_calls
    limit = max(budget.least, calls * budget.millionths // _MILLION)
    return not budget.is_on or budget.taken < limit
