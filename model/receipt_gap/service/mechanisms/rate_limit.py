"""A service's rate limit, which is a token bucket that starts full."""

from dataclasses import dataclass
from fractions import Fraction

from receipt_gap.fields import REQUIRED, Checked, Count, Custom, Duration, check_range, declared
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.engine.portable import portable


@dataclass(frozen=True)
class RateLimit(Checked):
    """The settings of a service's rate limit."""

    interval: Ticks = declared(
        Custom(Duration(), "a rate, such as `50/s`"), REQUIRED, "how fast tokens come", key="rate"
    )
    burst: int = declared(Count(1), REQUIRED, "the most tokens that it holds")

    IS_SHARED = True
    SAYS = "a token each {interval}, and {burst} at capacity"

    def __post_init__(self) -> None:
        super().__post_init__()
        exact = Fraction(self.interval)
        check_range("burst", self.burst, 1, (2**61 - exact.denominator) // exact.numerator)


@dataclass(slots=True)
class RateLimitState:
    """A token bucket, counted in units so small that a whole number arrive in each tick."""

    token: int = 0  # the units in one token
    per_tick: int = 0
    capacity: int = 0
    left: int = 0
    counted_at: int = 0


def state_of(limit: RateLimit | None) -> RateLimitState:
    """Return the state for these settings. With none, `take` must not be called."""
    if not limit:
        return RateLimitState()
    token, per_tick = Fraction(limit.interval).as_integer_ratio()
    return RateLimitState(token, per_tick, token * limit.burst)


@portable
def reset(bucket: RateLimitState) -> None:
    """Fill the bucket, for a new seed."""
    bucket.left, bucket.counted_at = bucket.capacity, 0


@portable
def take(bucket: RateLimitState, now: int) -> int:
    """Take a token and return 0, or return how many ticks it is until the next token."""
    # Counting no more ticks than would fill the bucket keeps the product from overflowing.
    ticks = min(now - bucket.counted_at, bucket.capacity // bucket.per_tick + 1)
    bucket.left = min(bucket.left + ticks * bucket.per_tick, bucket.capacity)
    bucket.counted_at = now
    if bucket.left < bucket.token:
        return (bucket.token - bucket.left + bucket.per_tick - 1) // bucket.per_tick
    bucket.left -= bucket.token
    return 0
