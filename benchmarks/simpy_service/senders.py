"""Layers that call, wait and retry."""

from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import Any

import simpy

from receipt_gap.service.distributions import whole_ticks
from receipt_gap.service.spec import Layer, Stack
from simpy_service.dice import Dice
from simpy_service.guards import Guards

Process = Generator[simpy.Event, Any, Any]
Place = tuple[int, ...]  # the steps that lead from the job to a request or an effect


@dataclass(eq=False)
class Job:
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
        self.layer, self.guards = layer, Guards(layer)
        self.timeout, self.deadline = (
            int(x) if x else inf for x in (layer.timeout, layer.deadline)
        )
        self.waits = [
            [whole_ticks(own) or 0 for own in ends] for ends in layer.first_waits(layer.attempts)
        ]
        self.retried = {
            *layer.retry_on,
            *(("refused", "broken") * ("unavailable" in layer.retry_on)),
        }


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
    def __init__(self, call: "Call") -> None:
        self.call, self.began = call, call.env.now
        self.heard_of_at: float | None = None  # its last heartbeat

    @property
    def is_given_up(self) -> bool:
        return self.call.open is not self or self.call.is_stopped()

    def beat(self) -> None:
        if self.call.open is self:
            self.heard_of_at = self.call.env.now
            self.call.wake()

    def answer(self, answer: str) -> None:
        call, layer = self.call, self.call.rules.layer
        if answer == "success":
            is_late_but_fine = layer.accepts_late_acks and call.env.now <= call.deadline
            if (call.open is self or is_late_but_fine) and not call.has_succeeded:
                call.end(answer)
            return
        is_heard = layer.hears_failures and (answer != "broken" or layer.hears_crashes)
        if call.open is self and is_heard:
            call.fail(answer)


class Call:
    def __init__(self, trip: Trip, depth: int, outer: Attempt | None, key: Hashable) -> None:
        self.trip, self.depth, self.outer, self.env = trip, depth, outer, trip.route.env
        self.rules = trip.route.layers[depth]
        self.deadline = self.env.now + self.rules.deadline
        self.attempts, self.has_succeeded, self.has_ended = 0, False, False
        self.open: Attempt | None = None
        self.retries_at, self.last_answer = inf, ""
        made = {"per-operation": "job", "per-call": self, "forwarded": trip.handlers_key}
        self.key = made.get(self.rules.layer.key) if key is None else key
        self.woken = self.env.event()
        self.attempt()
        self.env.process(self.keep_time())

    def wake(self) -> None:
        if not self.woken.triggered:
            self.woken.succeed()

    def attempt(self) -> None:
        trip, self.retries_at = self.trip, inf
        self.attempts += 1
        self.open = Attempt(self)
        is_new = self.key is None and self.rules.layer.key == "per-attempt"
        key = self.open if is_new else self.key
        if self.depth + 1 < len(trip.route.layers):
            Call(trip, self.depth + 1, self.open, key)
            return
        trip.route.sends_left -= 1
        trip.job.sends += not trip.place
        self.env.process(trip.route.deliver(self.open, next(trip.sends), key))

    def times_out_at(self) -> float:
        if not self.open:
            return inf
        at, beat = self.open.began + self.rules.timeout, self.rules.layer.heartbeat
        if beat and self.open.heard_of_at is not None:
            return min(at, self.open.heard_of_at + int(beat.timeout))
        return at

    def keep_time(self) -> Process:
        while not self.has_ended:
            now, due = self.env.now, min(self.deadline, self.times_out_at(), self.retries_at)
            if due - now > 1e-6:
                self.woken = self.env.event()
                yield self.woken if due == inf else self.woken | self.env.timeout(due - now)
            elif due == self.deadline:
                self.deadline = -inf
                self.end("timeout")
            elif self.open:
                self.fail("timeout")
            elif self.may_go_on():
                self.attempt()
            else:
                self.end(self.last_answer)

    def fail(self, answer: str) -> None:
        rules, self.open = self.rules, None
        wants_to = self.attempts < (rules.layer.attempts or inf) and answer in rules.retried
        if not (wants_to and self.may_go_on() and rules.guards.allows_retry()):
            self.end(answer)
            return
        low, high = rules.waits[min(self.attempts, len(rules.waits)) - 1]
        wait = low + self.trip.dice.pick("jitter", next(self.trip.waits), high - low + 1)
        self.retries_at, self.last_answer = self.env.now + wait, answer
        self.wake()
        self.trip.job.tell_watchers()

    def may_go_on(self) -> bool:
        return self.trip.route.may_send() and not self.is_stopped()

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
        self.open, self.has_ended = None, True
        self.has_succeeded = answer == "success"
        self.rules.guards.on_return(self.has_succeeded, self.attempts)
        self.wake()
        outward = {"timeout": self.rules.layer.timeout_answer, "refused": "unavailable"}
        answer = "unavailable" if answer == "broken" else outward.get(answer, answer)
        (self.outer.answer if self.outer else self.trip.on_answer)(answer)
        self.trip.job.tell_watchers()
