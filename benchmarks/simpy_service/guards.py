"""The quota, retry budget, throttling and breaker that the calls of one layer share."""

from collections import deque
from fractions import Fraction

from receipt_gap.service.senders import Layer


class Period:
    """One period of a breaker: closed, or else open until `starts` and then half-open."""

    def __init__(self, size: int, starts: float | None = None) -> None:
        self.outcomes, self.starts = deque[bool](maxlen=size), starts  # None while it is closed
        self.let_through = 0


class Guards:
    """The shared state of one instance of a layer."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.open_calls: set[object] = set()
        self.retrying: set[object] = set()
        self.waiting: set[object] = set()  # the calls that have yet to make an allowed retry
        self.paid: dict[object, int] = {}  # what each call paid for its last retry
        self.tokens = layer.quota.capacity if layer.quota else 0
        self.throttle_tokens = Fraction(layer.throttling.tokens if layer.throttling else 0)
        self.period = Period(layer.breaker.of if layer.breaker else 0)

    def admits(self, now: float) -> Period | None:
        """Return the breaker's period if it lets an attempt through, and otherwise None."""
        period, breaker = self.period, self.layer.breaker
        if breaker and period.starts is not None:
            if now < period.starts or period.let_through == breaker.trials:
                return None
            period.let_through += 1
        return period

    def on_outcome(self, period: Period, has_failed: bool, is_retriable: bool, now: float) -> None:
        """Count the outcome of an attempt that was admitted in `period`."""
        if throttling := self.layer.throttling:
            change = -is_retriable if has_failed else throttling.ratio
            self.throttle_tokens = min(
                max(self.throttle_tokens + change, Fraction(0)), Fraction(throttling.tokens)
            )
        if not (breaker := self.layer.breaker) or period is not self.period:
            return
        period.outcomes.append(has_failed)
        if len(period.outcomes) == period.outcomes.maxlen:
            if sum(period.outcomes) >= breaker.failures * len(period.outcomes):
                self.period = Period(breaker.trials, now + int(breaker.open))
            elif period.starts is not None:
                self.period = Period(breaker.of)

    def allows_retry(self, call: object, answer: str = "") -> bool:
        """Return whether the call may retry, and charge it if so."""
        quota, budget, throttling = self.layer.quota, self.layer.retry_budget, self.layer.throttling
        self.retrying.discard(call)
        if budget:
            counted = len(self.open_calls)
            if not budget.counts_waiting_calls:
                counted -= len(self.waiting)
            if len(self.retrying) >= max(budget.least, int(budget.share * counted)):
                return False
        cost = quota.cost if quota else 0
        if quota and quota.throttled_cost is not None and answer == "throttled":
            cost = quota.throttled_cost
        if (throttling and 2 * self.throttle_tokens <= throttling.tokens) or self.tokens < cost:
            return False
        self.tokens -= cost
        self.paid[call] = cost
        self.retrying.add(call)
        self.waiting.add(call)
        return True

    def on_return(self, call: object, has_succeeded: bool, attempts: int) -> None:
        """Forget a call that has ended, and refund the quota if it succeeded."""
        self.open_calls.discard(call)
        self.retrying.discard(call)
        self.waiting.discard(call)
        if (quota := self.layer.quota) and has_succeeded:
            refund = self.paid[call] if quota.refunds_retry and attempts > 1 else quota.refund
            self.tokens = min(self.tokens + refund, quota.capacity)
