"""The settings of the mechanisms that protect a service from overload.

engine/guards.py carries out those of a layer, and engine/queues.py a service's rate limit.
"""

from dataclasses import dataclass
from fractions import Fraction

from receipt_gap.fields import (
    CHANCE,
    REQUIRED,
    Checked,
    Count,
    Custom,
    Duration,
    Flag,
    Number,
    check_range,
    declared,
)
from receipt_gap.service.distributions import Ticks

MAX_WINDOW = 1000  # The most attempts that a breaker can count.
THROTTLING_TOKEN = 1000  # gRPC counts tokens to three decimal places.


@dataclass(frozen=True)
class Quota(Checked):
    """The settings of a layer's retry quota, as in the AWS SDKs."""

    capacity: int = declared(Count(), REQUIRED, "the tokens that it starts with, and holds at most")
    cost: int = declared(Count(), REQUIRED, "what a retry takes")
    refund: int = declared(Count(), REQUIRED, "what a success adds")
    refunds_retry: bool = declared(
        Flag(),
        False,
        "a call that succeeds on a retry gets its cost back instead",
        is_internal=True,
    )
    throttled_cost: int | None = declared(
        Count(), None, "what a retry of a `throttled` answer takes", absent="`cost`", since=4
    )

    IS_SHARED = True
    SAYS = "a quota of {capacity}, at {cost} a retry and {refund} back a success"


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


@dataclass(frozen=True)
class Throttling(Checked):
    """The settings of gRPC's `retryThrottling`."""

    tokens: int = declared(
        Count(1, 1000),
        REQUIRED,
        "how many it starts with. A failure that could be retried takes one",
    )
    ratio: Fraction = declared(
        Number(Fraction(1, THROTTLING_TOKEN), 1000), REQUIRED, "the tokens that a success adds"
    )

    IS_SHARED = True
    SAYS = "no retry at or below half of {tokens} tokens, with {ratio} back a success"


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
