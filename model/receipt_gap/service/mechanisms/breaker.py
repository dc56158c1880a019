"""A circuit breaker. Each change of state starts an epoch, and a try counts only in its own."""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil

from receipt_gap.fields import REQUIRED, Checked, Count, Duration, Number, declared
from receipt_gap.service.distributions import Ticks, whole_ticks
from receipt_gap.service.engine.portable import Int16, portable, rows

MAX_WINDOW = 1000
_CLOSED, _OPEN, _TRYING = range(3)


@dataclass(frozen=True)
class Breaker(Checked):
    failures: Fraction = declared(
        Number(Fraction(1, MAX_WINDOW), 1), REQUIRED, "it opens once this share has failed"
    )
    of: int = declared(Count(1, MAX_WINDOW), REQUIRED, "of the last so many attempts")
    open: Ticks = declared(Duration(1), REQUIRED, "how long attempts then fail at once, unsent")
    trials: int = declared(
        Count(1, MAX_WINDOW),
        REQUIRED,
        "it then lets these through, and closes if less of them fail",
    )

    IS_SHARED = True
    SAYS = "a breaker that opens for {open} when {failures} of {of} fail, with trials of {trials}"


@dataclass(slots=True)
class BreakerState:
    window: int = 0  # 0 where there is no breaker
    opens_at: int = 0  # failures in a full window
    trials: int = 0
    reopens_at: int = 0
    open_for: int = 0
    state: int = 0
    epoch: int = 0
    until: int = 0
    let_through: int = 0
    seen: int = 0
    failed: int = 0
    outcomes: list[int] = rows(MAX_WINDOW, Int16)


def state_of(breaker: Breaker | None) -> BreakerState:
    if not breaker:
        return BreakerState()
    of_window, of_trials = (ceil(breaker.failures * n) for n in (breaker.of, breaker.trials))
    return BreakerState(
        breaker.of, of_window, breaker.trials, of_trials, whole_ticks(breaker.open) or 0
    )


@portable
def _enter(own: BreakerState, state: int) -> None:
    own.state, own.epoch = state, own.epoch + 1
    own.let_through = own.seen = own.failed = 0


@portable
def reset(own: BreakerState) -> None:
    _enter(own, _CLOSED)


@portable
def before_attempt(own: BreakerState, now: int) -> bool:
    if own.state == _OPEN and now >= own.until:
        _enter(own, _TRYING)
    own.let_through += 1
    return own.state == _CLOSED or (own.state == _TRYING and own.let_through <= own.trials)


@portable
def after_attempt(own: BreakerState, epoch: int, failed: bool, now: int) -> None:
    if not own.window or epoch != own.epoch:
        return
    if own.state == _CLOSED:
        slot = own.seen % own.window
        own.failed -= own.outcomes[slot] if own.seen >= own.window else 0
        own.outcomes[slot] = failed
    own.seen, own.failed = own.seen + 1, own.failed + failed
    is_trying = own.state == _TRYING
    if own.seen < (own.trials if is_trying else own.window):
        return
    if own.failed >= (own.reopens_at if is_trying else own.opens_at):
        _enter(own, _OPEN)
        own.until = now + own.open_for
    elif is_trying:
        _enter(own, _CLOSED)
