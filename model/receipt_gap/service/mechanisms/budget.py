"""A retry budget: so many places for retries that are under way at once."""

from dataclasses import dataclass
from fractions import Fraction

from receipt_gap.fields import CHANCE, REQUIRED, Checked, Count, Flag, declared
from receipt_gap.service.engine.portable import portable

_MILLION = 10**6


@dataclass(frozen=True)
class RetryBudget(Checked):
    share: Fraction = declared(
        CHANCE, REQUIRED, "the places, as a share of the layer's calls with an attempt under way"
    )
    least: int = declared(Count(), REQUIRED, "or this many, if that is more")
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
    is_on: int = 0
    millionths: int = 0
    least: int = 0
    counts_waiting_calls: int = 0
    open_calls: int = 0
    waiting_calls: int = 0  # the open ones that wait to retry
    taken: int = 0


def state_of(budget: RetryBudget | None) -> BudgetState:
    if not budget:
        return BudgetState()
    return BudgetState(1, round(budget.share * _MILLION), budget.least, budget.counts_waiting_calls)


@portable
def reset(own: BudgetState) -> None:
    own.open_calls = own.waiting_calls = own.taken = 0


@portable
def has_a_place(own: BudgetState) -> bool:
    calls = own.open_calls if own.counts_waiting_calls else own.open_calls - own.waiting_calls
    return not own.is_on or own.taken < max(own.least, calls * own.millionths // _MILLION)
