"""A circuit breaker, which is closed, open or half-open.

Each change of state starts a new epoch, and an attempt counts only in the epoch in which it began.
"""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil

from receipt_gap.fields import REQUIRED, Checked, Count, Duration, Number, declared
from receipt_gap.service.distributions import Ticks, whole_ticks
from receipt_gap.service.engine.portable import Int16, portable, rows

MAX_WINDOW = 1000
CLOSED, OPEN, HALF_OPEN = range(3)


@dataclass(frozen=True)
class Breaker(Checked):
    """The settings of a layer's circuit breaker."""

    failures: Fraction = declared(
        Number(Fraction(1, MAX_WINDOW), 1), REQUIRED, "it opens once this share has failed"
    )
    of: int = declared(Count(1, MAX_WINDOW), REQUIRED, "how many of the latest attempts it counts")
    open: Ticks = declared(Duration(1), REQUIRED, "how long attempts then fail at once, unsent")
    trials: int = declared(
        Count(1, MAX_WINDOW),
        REQUIRED,
        "how many attempts it then lets through. It closes if under that share of them fail",
    )

    IS_SHARED = True
    SAYS = "a breaker that opens for {open} when {failures} of {of} fail, with trials of {trials}"


@dataclass(slots=True)
class BreakerState:
    """A breaker's thresholds, and the attempts that it has seen in this epoch."""

    window: int = 0  # 0 if the layer has no breaker
    opens_at: int = 0  # how many failures in a full window open it
    trials: int = 0
    reopens_at: int = 0  # how many failed trials open it again
    open_for: int = 0
    state: int = 0
    epoch: int = 0
    until: int = 0  # when it goes from open to half-open
    let_through: int = 0
    seen: int = 0
    failed: int = 0
    # a ring of the window's attempts, with 1 for a failure
    outcomes: list[int] = rows(MAX_WINDOW, Int16)


def state_of(settings: Breaker | None) -> BreakerState:
    """Return the state for these settings. With none, the breaker never opens."""
    if not settings:
        return BreakerState()
    return BreakerState(
        window=settings.of,
        opens_at=ceil(settings.failures * settings.of),
        trials=settings.trials,
        reopens_at=ceil(settings.failures * settings.trials),
        open_for=whole_ticks(settings.open) or 0,
    )


@portable
def _enter(breaker: BreakerState, state: int) -> None:
    breaker.state, breaker.epoch = state, breaker.epoch + 1
    breaker.let_through = breaker.seen = breaker.failed = 0


@portable
def reset(breaker: BreakerState) -> None:
    """Close the breaker, for a new seed."""
    _enter(breaker, CLOSED)


@portable
def before_attempt(breaker: BreakerState, now: int) -> bool:
    """Return whether the breaker lets an attempt through."""
    if breaker.state == OPEN and now >= breaker.until:
        _enter(breaker, HALF_OPEN)
    breaker.let_through += 1
    is_a_trial = breaker.state == HALF_OPEN and breaker.let_through <= breaker.trials
    return breaker.state == CLOSED or is_a_trial


@portable
def after_attempt(breaker: BreakerState, epoch: int, failed: bool, now: int) -> None:
    """Count an attempt that began in `epoch`, and open or close the breaker if it is time."""
    if not breaker.window or epoch != breaker.epoch:
        return
    if breaker.state == CLOSED:
        slot = breaker.seen % breaker.window
        breaker.failed -= breaker.outcomes[slot] if breaker.seen >= breaker.window else 0
        breaker.outcomes[slot] = failed
    breaker.seen, breaker.failed = breaker.seen + 1, breaker.failed + failed
    is_half_open = breaker.state == HALF_OPEN
    if breaker.seen < (breaker.trials if is_half_open else breaker.window):
        return
    if breaker.failed >= (breaker.reopens_at if is_half_open else breaker.opens_at):
        _enter(breaker, OPEN)
        breaker.until = now + breaker.open_for
    elif is_half_open:
        _enter(breaker, CLOSED)
