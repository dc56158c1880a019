"""A retry budget: so many places for retries that are under way at once."""

from dataclasses import dataclass
from fractions import Fraction

from receipt_gap.fields import CHANCE, REQUIRED, Checked, Count, declared
from receipt_gap.service.engine.portable import portable

_MILLION = 10**6


@dataclass(frozen=True)
class RetryBudget(Checked):
    share: Fraction = declared(CHANCE, REQUIRED, "the places, as a share of the layer's open calls")
    least: int = declared(Count(), REQUIRED, "or this many, if that is more")

    IS_SHARED = True
    SAYS = "a retry budget of {share} of open calls, and at least {least}"


@dataclass(slots=True)
class State:
    is_on: int = 0
    millionths: int = 0
    least: int = 0
    open_calls: int = 0
    taken: int = 0


def state_of(budget: RetryBudget | None) -> State:
    return State(1, round(budget.share * _MILLION), budget.least) if budget else State()


@portable
def reset(own: State) -> None:
    own.open_calls = own.taken = 0


@portable
def has_a_place(own: State) -> bool:
    return not own.is_on or own.taken < max(own.least, own.open_calls * own.millionths // _MILLION)
