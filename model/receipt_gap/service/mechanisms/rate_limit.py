"""A service's rate limit: a bucket of tokens that starts full."""

from dataclasses import dataclass
from fractions import Fraction

from receipt_gap.fields import REQUIRED, Checked, Count, Custom, Duration, check_range, declared
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.engine.portable import portable


@dataclass(frozen=True)
class RateLimit(Checked):
    interval: Ticks = declared(
        Custom(Duration(), "a rate, such as `50/s`"), REQUIRED, "how fast tokens come", key="rate"
    )
    burst: int = declared(Count(1), REQUIRED, "the most that it holds")

    IS_SHARED = True
    SAYS = "a token each {interval}, and {burst} at most"

    def __post_init__(self) -> None:
        super().__post_init__()
        exact = Fraction(self.interval)
        check_range("burst", self.burst, 1, (2**61 - exact.denominator) // exact.numerator)


@dataclass(slots=True)
class RateLimitState:
    """Counted in parts of a token, of which a whole number come each tick."""

    token: int = 0
    each_tick: int = 0
    most: int = 0
    left: int = 0
    counted_at: int = 0


def state_of(limit: RateLimit | None) -> RateLimitState:
    if not limit:
        return RateLimitState()
    token, each_tick = Fraction(limit.interval).as_integer_ratio()
    return RateLimitState(token, each_tick, token * limit.burst)


@portable
def reset(own: RateLimitState) -> None:
    own.left, own.counted_at = own.most, 0


@portable
def take(own: RateLimitState, now: int) -> int:
    """0 if there was a token, and else the ticks until the next."""
    ticks = min(now - own.counted_at, own.most // own.each_tick + 1)
    own.left, own.counted_at = min(own.left + ticks * own.each_tick, own.most), now
    if own.left < own.token:
        return (own.token - own.left + own.each_tick - 1) // own.each_tick
    own.left -= own.token
    return 0
