"""The sending side: layers that call, wait and retry."""

from collections import Counter
from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass, field
from itertools import count
from math import inf
from operator import attrgetter
from typing import Any

import simpy

from receipt_gap.service.distributions import whole_ticks
from receipt_gap.service.senders import RETRIABLE, Layer, Stack
from simpy_service.draws import Draws
from simpy_service.guards import Guards, Period

Process = Generator[simpy.Event, Any, Any]
_TIMES_OUT = attrgetter("times_out_at")
Items = tuple[int, ...]  # The round of each batch that a step is in, outermost first.
_CUT_OFF = ("broken", "disconnected")  # The worker has died, or only the connection has.
StepPath = tuple[int, ...]  # The steps that lead from the job to a request or an effect.


@dataclass(eq=False)
class Entity:
    """What several jobs update."""

    # for each of its values, the number of the newest job that has written it
    versions: dict[Hashable, int] = field(default_factory=dict)
    # if jobs are ordered, the end of the last one to arrive
    last_job_ended: simpy.Event | None = None


@dataclass(eq=False)
class Job:
    """One job, with everything that has happened to it."""

    number: int
    draws: Draws
    entity: Entity
    sends: int = 0
    latency: float | None = None
    is_stale: bool = False
    # how many occurrences of each effect stand, with no entry where none does
    effects: Counter[StepPath] = field(default_factory=Counter)
    saved: set[StepPath] = field(default_factory=set)  # its outbox rows
    # called whenever an attempt may have been given up
    watchers: list[Callable[[], None]] = field(default_factory=list)

    @property
    def duplicates(self) -> int:
        """How many effects there were beyond the first of each."""
        return self.effects.total() - len(self.effects)

    def overwrite(self, effect: StepPath, value: Hashable, checks_version: bool) -> None:
        """Set a value of the entity. A write that a version check skips counts as done."""
        self.effects[effect] = 1
        if self.entity.versions.get(value, 0) <= self.number:
            self.entity.versions[value] = self.number
        elif not checks_version:
            self.is_stale = True

    def tell_watchers(self) -> None:
        """Tell the running handlers that an attempt may have been given up."""
        for watcher in list(self.watchers):
            watcher()


def _waits_after(layer: Layer, answer: str) -> list[tuple[int, int]]:
    waits = layer.first_waits(layer.attempts, answer)
    return [(whole_ticks(low) or 0, whole_ticks(high) or 0) for low, high in waits]


class SharedLayer:
    """A layer's settings as plain numbers, with the guards that its calls share."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.guards = layer, [Guards(layer) for _ in range(layer.instances)]
        self.number = 0  # among the study's layers
        self.timeout = int(layer.timeout) if layer.timeout else inf
        self.deadline = int(layer.deadline) if layer.deadline else inf
        self.waits = {answer: _waits_after(layer, answer) for answer in RETRIABLE}
        self.waits["disconnected"] = self.waits["broken"]
        self.retried = set(layer.retry_on)
        if "unavailable" in self.retried:
            self.retried |= {"refused", *_CUT_OFF} if layer.retries_broken else {"refused"}


class Route:
    """A stack of layers, and the service to which its innermost layer delivers."""

    def __init__(
        self,
        env: simpy.Environment,
        stack: Stack,
        deliver: Callable[["Attempt", int, Hashable], Process],
        horizon: int | None,
        budget: int | None = None,
    ) -> None:
        self.env, self.deliver, self.layers = (
            env,
            deliver,
            [SharedLayer(layer) for layer in stack.layers],
        )
        if stack.layers[-1].loses_crashed_jobs:
            self.layers[-1].retried.discard("broken")
        self.horizon = horizon or inf
        self.sends_left = inf if budget is None else budget // stack.cost

    def may_send(self) -> bool:
        """Return whether the horizon and the budget allow another send."""
        return self.env.now <= self.horizon and self.sends_left > 0


class Trip:
    """One use of a route, by a job or by one run of a handler. It starts the outermost call."""

    def __init__(
        self,
        route: Route,
        job: Job,
        draws: Draws,
        place: StepPath,
        handlers_key: Hashable,
        confirm: Callable[[], None] | None = None,
        items: Items = (),
    ) -> None:
        self.route, self.job, self.draws, self.place = route, job, draws, place
        self.handlers_key, self.confirm = handlers_key, confirm
        self.items = items
        self.sends, self.waits, self.second_calls = count(), count(), count()
        self.is_orphan = False
        self.ended = route.env.event()  # It has the first call's answer.
        self.start_call(0, None, None)

    def start_call(self, depth: int, outer: "Attempt | None", key: Hashable) -> None:
        """Start a call of one layer, and plan its second call if it has one."""
        if second := self.route.layers[depth].layer.second_call:
            number = next(self.second_calls)
            if self.draws.share("second-call", number) < second.chance:
                after = self.draws.time("second-call-delay", number, second.after)
                self.route.env.process(self._call_again(after, depth, key))
        Call(self, depth, outer, key)

    def _call_again(self, after: float, depth: int, key: Hashable) -> Process:
        yield self.route.env.timeout(after)
        if self.route.may_send():
            Call(self, depth, None, key, is_second=True)


class Attempt:
    """One attempt of a call. It has no `period` if the breaker refused it."""

    def __init__(self, call: "Call", period: Period | None) -> None:
        self.call, self.began, self.period = call, call.env.now, period
        self.heard_of_at: float | None = None  # when its heartbeat's clock last started
        self.queued_at: float | None = None  # while its clock is stopped
        if period and call.rules.layer.times_first_beat:
            self.heard_of_at = self.began

    @property
    def is_given_up(self) -> bool:
        """Whether the sender has stopped waiting for it."""
        return self not in self.call.open or self.call.has_ended or self.call.is_stopped()

    @property
    def times_out_at(self) -> float:
        """When its timeout or its heartbeat's runs out. A refused attempt fails at once."""
        if self.queued_at is not None:
            return inf
        rules = self.call.rules
        at, beat = self.began + rules.timeout, rules.layer.heartbeat
        if beat and self.heard_of_at is not None:
            return min(at, self.heard_of_at + int(beat.timeout))
        return at if self.period else self.began

    def beat(self) -> None:
        """Restart the heartbeat's clock."""
        if self in self.call.open:
            self.heard_of_at = self.call.env.now
            self.call.wake()

    def join_queue(self) -> None:
        """Stop the clock, if the layer times attempts from when they are taken."""
        if self.call.rules.layer.timeout_from == "taken":
            self.queued_at = self.call.env.now
            self.call.wake()

    def leave_queue(self) -> None:
        """Restart the clock, if it was stopped."""
        if self.queued_at is not None:
            self.began += self.call.env.now - self.queued_at
            self.queued_at = None
            self.beat()

    def die_with_worker(self) -> None:
        """Fail at once, because the worker had the only copy of the job."""
        if self in self.call.open:
            self.call.fail(self, "broken")

    def close(self, answer: str) -> None:
        """Stop waiting for this attempt, and report its outcome to the guards."""
        call = self.call
        call.open.remove(self)
        if self.period:
            has_failed = answer != "success" and not call.has_succeeded
            call.guards.on_outcome(
                self.period, has_failed, answer in call.rules.retried, call.env.now
            )

    def answer(self, answer: str, retry_after: float = 0) -> None:
        """Take an answer from the service or the next layer, unless this layer ignores it."""
        call, layer, is_open = self.call, self.call.rules.layer, self in self.call.open
        if answer == "success":
            if is_open:
                self.close(answer)
            is_late_but_fine = layer.accepts_late_acks and call.env.now <= call.deadline
            if ((is_open and not call.has_ended) or is_late_but_fine) and not call.has_succeeded:
                call.end(answer)
        elif is_open and layer.hears_failures and (answer not in _CUT_OFF or layer.hears_crashes):
            call.fail(self, answer, retry_after)


class Call:
    """One call of one layer, which makes attempts until it succeeds or gives up."""

    def __init__(
        self, trip: Trip, depth: int, outer: Attempt | None, key: Hashable, is_second: bool = False
    ) -> None:
        # whether it is a second call or is inside one, and so outlives its handler
        self.is_detached: bool = outer.call.is_detached if outer else is_second
        self.trip, self.depth, self.outer, self.env = trip, depth, outer, trip.route.env
        self.rules = rules = trip.route.layers[depth]
        self.guards = rules.guards[0]
        if len(rules.guards) > 1:
            instance = trip.job.draws.pick("instance", rules.number, len(rules.guards))
            self.guards = rules.guards[instance]
        self.guards.open_calls.add(self)
        self.deadline = self.env.now + rules.deadline
        self.attempts, self.has_succeeded, self.has_ended = 0, False, False
        self.open: list[Attempt] = []
        self.retries_at = self.hedges_at = inf
        self.last_answer, self.retry_after = "", 0.0
        keys = {
            "per-entity": trip.job.entity,
            "per-operation": trip.job,
            "per-call": self,
            "forwarded": trip.handlers_key,
        }
        self.key = keys.get(rules.layer.key) if key is None else key
        self.woken = self.env.event()
        self.attempt()
        self.env.process(self.keep_time())

    def wake(self) -> None:
        """Make `keep_time` work out again what is due next."""
        if not self.woken.triggered:
            self.woken.succeed()

    def attempt(self) -> None:
        """Make an attempt, which calls the next layer or sends a request."""
        trip, hedge, self.retries_at = self.trip, self.rules.layer.hedge, inf
        self.hedges_at = inf if hedge is None else self.env.now + int(hedge)
        self.attempts += 1
        self.guards.waiting.discard(self)
        attempt = Attempt(self, self.guards.admits(self.env.now))
        self.open.append(attempt)
        if not attempt.period:
            return
        key = attempt if self.key is None and self.rules.layer.key == "per-attempt" else self.key
        if self.depth + 1 < len(trip.route.layers):
            trip.start_call(self.depth + 1, attempt, key)
            return
        trip.route.sends_left -= 1
        trip.job.sends += not trip.place
        self.env.process(trip.route.deliver(attempt, next(trip.sends), key))

    def keep_time(self) -> Process:
        """Act on each timeout, retry, hedge and deadline as it falls due.

        Attempts that lost to a hedge still run their course, so that a breaker can count them.
        """
        while self.open or not self.has_ended:
            now, first = self.env.now, min(self.open, key=_TIMES_OUT, default=None)
            call_due = (
                inf if self.has_ended else min(self.deadline, self.retries_at, self.hedges_at)
            )
            due = min(call_due, first.times_out_at) if first else call_due
            if due - now > 1e-6:
                self.woken = self.env.event()
                yield self.woken if due == inf else self.woken | self.env.timeout(due - now)
            elif first and due < call_due:
                self.fail(first, "timeout" if first.period else "refused")
            elif due == self.deadline:
                self.deadline = -inf
                self.end("timeout")
            else:
                self.retry_or_hedge(is_a_hedge=due == self.hedges_at)

    def retry_or_hedge(self, is_a_hedge: bool) -> None:
        """Make the attempt that is due. If none is allowed and none is open, end the call."""
        self.retries_at = self.hedges_at = inf
        if self.may_retry() and (not is_a_hedge or self.guards.allows_retry(self)):
            self.attempt()
        elif not self.open:
            self.end(self.last_answer)

    def fail(self, attempt: Attempt, answer: str, retry_after: float = 0) -> None:
        """Close a failed attempt, and then plan a retry, wait for the others or end the call."""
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
            wait: float = low + self.trip.draws.pick(
                "jitter", next(self.trip.waits), high - low + 1
            )
            if answer == "throttled" and rules.layer.honours_retry_after:
                wait = retry_after
            self.retries_at, self.last_answer = self.env.now + wait, answer
        elif is_fatal or not self.open:
            self.end(answer)
        self.wake()
        self.trip.job.tell_watchers()

    def may_retry(self) -> bool:
        """Return whether another attempt is allowed, leaving the guards aside."""
        has_attempts = self.attempts < (self.rules.layer.attempts or inf)
        return has_attempts and self.trip.route.may_send() and not self.is_stopped()

    def is_stopped(self) -> bool:
        """Return whether the call must stop because its handler or an outer layer has moved on."""
        if self.trip.is_orphan and not self.is_detached:
            return True
        if not self.outer:
            return False
        outer = self.outer.call
        if outer.has_succeeded and outer.rules.timeout == inf:
            return True  # A layer with no timeout is only a loop around this one.
        if outer.rules.layer.accepts_late_acks or not self.rules.layer.stops_when_abandoned:
            return False
        return self.outer.is_given_up

    def end(self, answer: str) -> None:
        """End the call, and pass its answer outward."""
        self.has_ended, self.has_succeeded = True, answer == "success"
        if self.open and self.rules.layer.hedge is None:
            self.open[0].close(answer)
        self.guards.on_return(self, self.has_succeeded, self.attempts)
        self.wake()
        if answer == "timeout":
            answer = self.rules.layer.timeout_answer
        elif answer in ("refused", *_CUT_OFF):
            answer = "unavailable"
        if self.outer:
            self.outer.answer(answer, self.retry_after)
        elif not self.is_detached and not self.trip.ended.triggered:
            self.trip.ended.succeed(answer)
        if self.has_succeeded and not self.depth and self.trip.confirm:
            self.trip.confirm()
        self.trip.job.tell_watchers()
