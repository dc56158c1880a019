"""What the calls of one instance of a layer share."""

from collections import deque
from fractions import Fraction

from receipt_gap.service.senders import Layer


class Period:
    """A breaker's time in one state."""

    def __init__(self, size: int, starts: float | None = None) -> None:
        self.outcomes, self.starts = deque[bool](maxlen=size), starts  # None while it is closed
        self.let_through = 0


class Guards:
    def __init__(self, layer: Layer) -> None:
        self.layer, self.open_calls, self.retrying = layer, set[object](), set[object]()
        self.waiting = set[object]()  # the calls that have yet to make a retry that was allowed
        self.paid: dict[object, int] = {}  # by each call, for its last retry
        self.tokens = layer.quota.capacity if layer.quota else 0
        self.health = Fraction(layer.throttling.tokens if layer.throttling else 0)
        self.period = Period(layer.breaker.of if layer.breaker else 0)

    def admits(self, now: float) -> Period | None:
        period, breaker = self.period, self.layer.breaker
        if breaker and period.starts is not None:
            if now < period.starts or period.let_through == breaker.trials:
                return None
            period.let_through += 1
        return period

    def on_outcome(self, period: Period, has_failed: bool, is_retriable: bool, now: float) -> None:
        if throttling := self.layer.throttling:
            change = -is_retriable if has_failed else throttling.ratio
            self.health = min(max(self.health + change, Fraction(0)), Fraction(throttling.tokens))
        if not (breaker := self.layer.breaker) or period is not self.period:
            return
        period.outcomes.append(has_failed)
        if len(period.outcomes) == period.outcomes.maxlen:
            if sum(period.outcomes) >= breaker.failures * len(period.outcomes):
                self.period = Period(breaker.trials, now + int(breaker.open))
            elif period.starts is not None:
                self.period = Period(breaker.of)

    def allows_retry(self, call: object, answer: str = "") -> bool:
        quota, budget, throttling = self.layer.quota, self.layer.retry_budget, self.layer.throttling
        self.retrying.discard(call)
        if budget:
            counted = len(self.open_calls) - (
                0 if budget.counts_waiting_calls else len(self.waiting)
            )
            if len(self.retrying) >= max(budget.least, int(budget.share * counted)):
                return False
        cost = quota.cost if quota else 0
        if quota and quota.throttled_cost is not None and answer == "throttled":
            cost = quota.throttled_cost
        if (throttling and 2 * self.health <= throttling.tokens) or self.tokens < cost:
            return False
        self.tokens -= cost
        self.paid[call] = cost
        self.retrying.add(call)
        self.waiting.add(call)
        return True

    def on_return(self, call: object, has_succeeded: bool, attempts: int) -> None:
        self.open_calls.discard(call)
        self.retrying.discard(call)
        self.waiting.discard(call)
        if (quota := self.layer.quota) and has_succeeded:
            refund = self.paid[call] if quota.refunds_retry and attempts > 1 else quota.refund
            self.tokens = min(self.tokens + refund, quota.capacity)
