"""Layers that call, wait and retry."""

from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass, field
from itertools import count
from math import inf
from operator import attrgetter
from typing import Any

import simpy

from receipt_gap.service.distributions import whole_ticks
from receipt_gap.service.senders import RETRIABLE, Layer, Stack
from simpy_service.dice import Dice
from simpy_service.guards import Guards, Period

Process = Generator[simpy.Event, Any, Any]
_TIMES_OUT = attrgetter("times_out_at")
Place = tuple[int, ...]  # the steps that lead from the job to a request or an effect


@dataclass(eq=False)
class Job:
    dice: Dice
    sends: int = 0
    latency: float | None = None
    effects: dict[Place, list[float]] = field(default_factory=dict)  # when each happened
    saved: dict[Place, float] = field(default_factory=dict)  # rows of an outbox
    records: dict[Hashable, Any] = field(default_factory=dict)
    watchers: list[Callable[[], None]] = field(default_factory=list)  # of attempts given up

    @property
    def duplicates(self) -> int:
        return sum(len(times) - 1 for times in self.effects.values())

    def tell_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher()


class Rules:
    """A layer in plain numbers, with what its calls share."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.guards = layer, [Guards(layer) for _ in range(layer.instances)]
        self.number = 0  # among the study's layers
        self.timeout, self.deadline = (
            int(x) if x else inf for x in (layer.timeout, layer.deadline)
        )
        self.waits = {
            answer: [
                [whole_ticks(end) or 0 for end in ends]
                for ends in layer.first_waits(layer.attempts, answer)
            ]
            for answer in RETRIABLE
        }
        self.retried = set(layer.retry_on)
        if "unavailable" in self.retried:
            self.retried |= {"refused", "broken"} if layer.retries_broken else {"refused"}


class Route:
    def __init__(
        self,
        env: simpy.Environment,
        stack: Stack,
        deliver: Callable[["Attempt", int, Hashable], Process],
        horizon: int | None,
        budget: int | None = None,
    ) -> None:
        self.env, self.deliver, self.layers = env, deliver, [Rules(own) for own in stack.layers]
        if stack.layers[-1].loses_crashed_jobs:
            self.layers[-1].retried.discard("broken")
        self.horizon, self.sends_left = (
            horizon or inf,
            inf if budget is None else budget // stack.cost,
        )

    def may_send(self) -> bool:
        return self.env.now <= self.horizon and self.sends_left > 0


class Trip:
    """One use of a route, by a job or by one run of a handler."""

    def __init__(
        self,
        route: Route,
        job: Job,
        dice: Dice,
        place: Place,
        handlers_key: Hashable,
        on_answer: Callable[[str], None],
    ) -> None:
        self.route, self.job, self.dice, self.place = route, job, dice, place
        self.handlers_key, self.on_answer = handlers_key, on_answer
        self.sends, self.waits, self.is_orphan = count(), count(), False
        Call(self, 0, None, None)


class Attempt:
    def __init__(self, call: "Call", period: Period | None) -> None:
        self.call, self.began, self.period = call, call.env.now, period
        self.heard_of_at: float | None = None  # when its heartbeat's clock last started
        self.queued_at: float | None = None  # while its clock is stopped
        if period and call.rules.layer.times_first_beat:
            self.heard_of_at = self.began

    @property
    def is_given_up(self) -> bool:
        return self not in self.call.open or self.call.has_ended or self.call.is_stopped()

    @property
    def times_out_at(self) -> float:
        if self.queued_at is not None:
            return inf
        rules = self.call.rules
        at, beat = self.began + rules.timeout, rules.layer.heartbeat
        if beat and self.heard_of_at is not None:
            return min(at, self.heard_of_at + int(beat.timeout))
        return at if self.period else self.began

    def beat(self) -> None:
        if self in self.call.open:
            self.heard_of_at = self.call.env.now
            self.call.wake()

    def join_queue(self) -> None:
        if self.call.rules.layer.timeout_from == "taken":
            self.queued_at = self.call.env.now
            self.call.wake()

    def leave_queue(self) -> None:
        if self.queued_at is not None:
            self.began += self.call.env.now - self.queued_at
            self.queued_at = None
            self.beat()

    def die_with_worker(self) -> None:
        if self in self.call.open:
            self.call.fail(self, "broken")

    def close(self, answer: str) -> None:
        call = self.call
        call.open.remove(self)
        if self.period:
            has_failed = answer != "success" and not call.has_succeeded
            call.guards.on_outcome(
                self.period, has_failed, answer in call.rules.retried, call.env.now
            )

    def answer(self, answer: str, retry_after: float = 0) -> None:
        call, layer, is_open = self.call, self.call.rules.layer, self in self.call.open
        if answer == "success":
            if is_open:
                self.close(answer)
            is_late_but_fine = layer.accepts_late_acks and call.env.now <= call.deadline
            if ((is_open and not call.has_ended) or is_late_but_fine) and not call.has_succeeded:
                call.end(answer)
        elif is_open and layer.hears_failures and (answer != "broken" or layer.hears_crashes):
            call.fail(self, answer, retry_after)


class Call:
    def __init__(self, trip: Trip, depth: int, outer: Attempt | None, key: Hashable) -> None:
        self.trip, self.depth, self.outer, self.env = trip, depth, outer, trip.route.env
        self.rules = rules = trip.route.layers[depth]
        self.guards = rules.guards[0]
        if len(rules.guards) > 1:
            self.guards = rules.guards[
                trip.job.dice.pick("instance", rules.number, len(rules.guards))
            ]
        self.guards.open_calls.add(self)
        self.deadline = self.env.now + rules.deadline
        self.attempts, self.has_succeeded, self.has_ended = 0, False, False
        self.open: list[Attempt] = []
        self.retries_at, self.hedges_at, self.last_answer, self.retry_after = inf, inf, "", 0.0
        made = {"per-operation": "job", "per-call": self, "forwarded": trip.handlers_key}
        self.key = made.get(rules.layer.key) if key is None else key
        self.woken = self.env.event()
        self.attempt()
        self.env.process(self.keep_time())

    def wake(self) -> None:
        if not self.woken.triggered:
            self.woken.succeed()

    def attempt(self) -> None:
        trip, hedge, self.retries_at = self.trip, self.rules.layer.hedge, inf
        self.hedges_at = inf if hedge is None else self.env.now + int(hedge)
        self.attempts += 1
        self.guards.waiting.discard(self)
        self.open.append(own := Attempt(self, self.guards.admits(self.env.now)))
        if not own.period:
            return
        key = own if self.key is None and self.rules.layer.key == "per-attempt" else self.key
        if self.depth + 1 < len(trip.route.layers):
            Call(trip, self.depth + 1, own, key)
            return
        trip.route.sends_left -= 1
        trip.job.sends += not trip.place
        self.env.process(trip.route.deliver(own, next(trip.sends), key))

    def keep_time(self) -> Process:
        """Attempts that lost to a hedge still run their course, for a breaker to count."""
        while self.open or not self.has_ended:
            now, first = self.env.now, min(self.open, key=_TIMES_OUT, default=None)
            own = inf if self.has_ended else min(self.deadline, self.retries_at, self.hedges_at)
            due = min(own, first.times_out_at) if first else own
            if due - now > 1e-6:
                self.woken = self.env.event()
                yield self.woken if due == inf else self.woken | self.env.timeout(due - now)
            elif first and due < own:
                self.fail(first, "timeout" if first.period else "refused")
            elif due == self.deadline:
                self.deadline = -inf
                self.end("timeout")
            else:
                self.go_on(is_a_hedge=due == self.hedges_at)

    def go_on(self, is_a_hedge: bool) -> None:
        self.retries_at = self.hedges_at = inf
        if self.may_retry() and (not is_a_hedge or self.guards.allows_retry(self)):
            self.attempt()
        elif not self.open:
            self.end(self.last_answer)

    def fail(self, attempt: Attempt, answer: str, retry_after: float = 0) -> None:
        rules = self.rules
        attempt.close(answer)
        self.retry_after, self.hedges_at = retry_after or self.retry_after, inf
        is_fatal = answer not in rules.retried and answer != "timeout"
        if self.has_ended or (self.retries_at < inf and not is_fatal):
            pass
        elif (
            answer in rules.retried and self.may_retry() and self.guards.allows_retry(self, answer)
        ):
            waits = rules.waits[answer]
            low, high = waits[min(self.attempts, len(waits)) - 1]
            wait: float = low + self.trip.dice.pick("jitter", next(self.trip.waits), high - low + 1)
            if answer == "throttled" and rules.layer.honours_retry_after:
                wait = retry_after
            self.retries_at, self.last_answer = self.env.now + wait, answer
        elif is_fatal or not self.open:
            self.end(answer)
        self.wake()
        self.trip.job.tell_watchers()

    def may_retry(self) -> bool:
        has_attempts = self.attempts < (self.rules.layer.attempts or inf)
        return has_attempts and self.trip.route.may_send() and not self.is_stopped()

    def is_stopped(self) -> bool:
        if self.trip.is_orphan or not self.outer:
            return self.trip.is_orphan
        outer = self.outer.call
        if outer.has_succeeded and outer.rules.timeout == inf:
            return True  # such a layer is only a loop around this one
        if outer.rules.layer.accepts_late_acks or not self.rules.layer.stops_when_abandoned:
            return False
        return self.outer.is_given_up

    def end(self, answer: str) -> None:
        self.has_ended, self.has_succeeded = True, answer == "success"
        if self.open and self.rules.layer.hedge is None:
            self.open[0].close(answer)
        self.guards.on_return(self, self.has_succeeded, self.attempts)
        self.wake()
        outward = {"timeout": self.rules.layer.timeout_answer, "refused": "unavailable"}
        answer = "unavailable" if answer == "broken" else outward.get(answer, answer)
        if self.outer:
            self.outer.answer(answer, self.retry_after)
        else:
            self.trip.on_answer(answer)
        self.trip.job.tell_watchers()
