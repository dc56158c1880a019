"""A service: the network before it, its queue and its workers."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from fractions import Fraction
from math import ceil, inf

import simpy

from receipt_gap.lab.designs import Design
from receipt_gap.service.receivers import Service, Step
from receipt_gap.service.spec import ServiceWorld
from simpy_service.handlers import Act, Request
from simpy_service.senders import Attempt, Place, Process, Route
from simpy_service.workers import is_in


def _unrolled(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        for _ in range(step.repeat or 0):
            yield from _unrolled(step.steps)
        yield step


def _chances(*given: Fraction | None) -> list[float]:
    return [float(chance or 0) for chance in given]


class Server:
    def __init__(
        self,
        env: simpy.Environment,
        service: Service,
        world: ServiceWorld,
        others: Mapping[str, "Server"],
    ) -> None:
        self.env, self.service, self.design = env, service, service.design
        if not self.design and service.name == "receiver" and not service.steps:
            self.design = Design(reserve="no")
        self.free, self.queue = service.workers or inf, deque[Request]()
        self.request_loss, self.ack_loss, self.unavailable = _chances(
            service.request_loss, service.ack_loss, service.unavailable
        )
        self.routes: dict[int, Route] = {}
        self.second, self.full_at = max(round(world.ticks_a_second), 1), Fraction(0)
        self.has_delay = service.delay.longest != 0
        self.acts = self._acts(world, others) if service.steps else self._short_form()
        if not any(act.kind == "commit" for act in self.acts):
            self.acts.append(Act("commit"))
        self.first_work = next((act for act in self.acts if act.work), None)
        self.results: list[Place] = [own for act in self.acts for own in act.results]
        self.expected_effects: int = sum(act.expected_effects for act in self.acts)

    def _short_form(self) -> list[Act]:
        """One draw picks among its four endings."""
        a, b, c, d = _chances(*self.service.endings)
        work = Act("work", self.service.work, throws=(0, a), dies=(a + b + c, a + b + c + d))
        effect = Act("effect", throws=(a, a + b), dies=(a + b, a + b + c), place=1)
        effect.results, effect.expected_effects = [(1,)], 1
        return [work, effect]

    def _acts(self, world: ServiceWorld, others: Mapping[str, "Server"]) -> list[Act]:
        acts, routes = [], self.routes
        for place, step in enumerate(_unrolled(self.service.steps)):
            error, crash = _chances(step.error, step.crash)
            act = Act("work" if step.repeat else step.action, step.work, place=place)
            act.throws, act.dies = (0, error), (error, error + crash)
            act.where, act.goes_on = (self.service.name, place), step.on_failure == "continue"
            if step.effect or step.outbox:
                act.results, act.expected_effects = [(place,)], int(bool(step.effect))
            if step.via and step.callee:
                callee = others[step.callee]
                route = Route(self.env, step.via, callee.receive, world.horizon)
                act.route, act.expected_effects = (
                    routes.setdefault(id(step), route),
                    callee.expected_effects,
                )
                act.results += [(place, *own) for own in callee.results]
            acts.append(act)
        return acts

    def receive(self, attempt: Attempt, number: int, key: Hashable) -> Process:
        dice, service = attempt.call.trip.dice, self.service
        is_lost = self.request_loss and dice.share("request-loss", number) < self.request_loss
        if is_lost or is_in(service.request_outage, self.env.now):
            return
        if self.has_delay:
            yield self.env.timeout(max(dice.time("request-travel", number, service.delay), 1))
        retry_after, incident = 0, service.incident
        is_refused = self.unavailable and dice.share("refusal", number) < self.unavailable
        if incident and is_in(incident, self.env.now):
            is_refused = is_refused or dice.share("incident-refusal", number) < incident.unavailable
        if is_refused:
            answer = "refused"
        elif retry_after := self._throttles():
            answer = "throttled"
        else:
            answer = yield from self._serve(Request(self, attempt, number, key))
        if answer == "lost":
            attempt.die_with_worker()
            return
        is_lost = self.ack_loss and dice.share("ack-loss", number) < self.ack_loss
        if not answer or is_lost or is_in(service.ack_outage, self.env.now):
            return
        if self.has_delay:
            yield self.env.timeout(max(dice.time("ack-travel", number, service.delay), 1))
        attempt.answer(answer, retry_after)

    def _throttles(self) -> int:
        """The Retry-After, if there is no token."""
        if not (limit := self.service.rate_limit):
            return 0
        now = Fraction(self.env.now)
        wait = self.full_at - (limit.burst - 1) * limit.interval - now
        if wait > 0:
            return ceil(wait / self.second) * self.second
        self.full_at = max(self.full_at, now) + limit.interval
        return 0

    def _serve(self, request: Request) -> Process:
        """A request meets its record when a worker takes it up, and holds none while it waits."""
        verdict = request.meet_record() if self.free else "queue"
        was_held = False
        while verdict in ("queue", "hold"):
            if verdict == "hold":
                was_held = True
                yield request.released
                verdict = request.meet_record(may_start=bool(self.free))
            elif len(self.queue) >= (inf if self.service.queue is None else self.service.queue):
                return "refused"
            else:
                request.turn = self.env.event()
                self.queue.append(request)
                if not was_held:
                    request.attempt.join_queue()
                if self.service.max_wait:
                    yield request.turn | self.env.timeout(int(self.service.max_wait))
                    if not request.turn.triggered:
                        self.queue.remove(request)
                        request.attempt.leave_queue()
                        return "refused"
                verdict = yield request.turn
        if verdict != "run":
            return verdict
        answer = yield from request.handle()
        self.free += 1
        while self.free and self.queue:
            waiting = self.queue.pop() if self.service.order == "lifo" else self.queue.popleft()
            waiting.attempt.leave_queue()
            is_dropped = self.service.drop_abandoned and waiting.attempt.is_given_up
            waiting.turn.succeed(None if is_dropped else waiting.meet_record())
        return answer
