"""A service, with the network in front of it, its queue and its workers."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import partial
from itertools import accumulate
from math import ceil, inf

import simpy

from receipt_gap.lab.designs import Design
from receipt_gap.service.receivers import Service, Step
from receipt_gap.service.spec import ServiceWorld
from simpy_service.handlers import Action, Host, Record, Request, Undo
from simpy_service.senders import Attempt, Items, Process, Route
from simpy_service.workers import is_in


def _unrolled(steps: Iterable[Step], items: Items = ()) -> Iterator[tuple[Step, Items]]:
    for step in steps:
        for item in range(step.repeat or 0):
            yield from _unrolled(step.steps, (*items, item))
        yield from _unrolled(step.parallel, items)
        yield step, items


def _chances(*given: Fraction | None) -> list[float]:
    return [float(chance or 0) for chance in given]


class Server(Host):
    """One service. `others` must already hold the servers that it calls."""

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
        self.undo_routes: dict[int, Route] = {}
        self.records, self.provider_keys = defaultdict(Record), set()
        self.second, self.full_at = max(round(world.ticks_a_second), 1), Fraction(0)
        self.has_delay = service.delay.longest != 0
        self.actions = self._actions(world, others) if service.steps else self._short_form()
        if not any(action.kind == "commit" for action in self.actions):
            self.actions.append(Action("commit"))
        self.first_work = next((action for action in self.actions if action.work), None)
        self.results = [result for action in self.actions for result in action.results]
        self.expected_effects: int = sum(action.expected_effects for action in self.actions)

    def _short_form(self) -> list[Action]:
        """Return the steps of a service with no `steps`, whose four endings share one draw."""
        early_error, error, crash, early_crash = accumulate(_chances(*self.service.endings))
        work = Action("work", self.service.work, throws=(0, early_error), dies=(crash, early_crash))
        effect = Action("effect", throws=(early_error, error), dies=(error, crash), place=1)
        effect.results, effect.expected_effects = [(1,)], 1
        return [work, effect]

    def _actions(self, world: ServiceWorld, others: Mapping[str, "Server"]) -> list[Action]:
        actions: list[Action] = []
        for place, (step, items) in enumerate(_unrolled(self.service.steps)):
            error, crash = _chances(step.error, step.crash)
            action = Action("work" if step.repeat else step.action, step.work, place=place)
            action.items, action.effect, action.overwrites = items, step.effect, step.overwrites
            action.throws, action.dies = (0, error), (error, error + crash)
            action.step_id, action.ignores_failure = (
                (self.service.name, place),
                step.on_failure == "continue",
            )
            if step.effect or step.outbox:
                action.results, action.expected_effects = [(place,)], int(bool(step.effect))
            if step.via and step.callee:
                callee = others[step.callee]
                route = Route(self.env, step.via, callee.receive, world.horizon)
                action.route = self.routes.setdefault(id(step), route)
                action.expected_effects = callee.expected_effects
                action.results += [(place, *result) for result in callee.results]
                if step.undo:
                    deliver = partial(callee.receive, kind=Undo)
                    route = Route(self.env, step.undo, deliver, world.horizon)
                    action.undo_route = self.undo_routes.setdefault(id(step), route)
            if step.call:
                action.calls = [action]
            if step.parallel:
                action.calls = actions[-len(step.parallel) :]
                del actions[-len(step.parallel) :]
                action.results = [result for call in action.calls for result in call.results]
                action.expected_effects = sum(call.expected_effects for call in action.calls)
            actions.append(action)
        return actions

    def receive(
        self, attempt: Attempt, number: int, key: Hashable, kind: type[Request] = Request
    ) -> Process:
        """Carry one send over the network, serve it, and carry its answer back."""
        draws, service = attempt.call.trip.draws, self.service
        is_lost = self.request_loss and draws.share("request-loss", number) < self.request_loss
        if is_lost or is_in(service.request_outage, self.env.now):
            return
        if self.has_delay:
            yield self.env.timeout(max(draws.time("request-travel", number, service.delay), 1))
        retry_after, incident = 0, service.incident
        is_refused = self.unavailable and draws.share("refusal", number) < self.unavailable
        if incident and is_in(incident, self.env.now):
            is_refused = (
                is_refused or draws.share("incident-refusal", number) < incident.unavailable
            )
        if is_refused:
            answer = "refused"
        elif retry_after := self._throttles():
            answer = "throttled"
        else:
            answer = yield from self._serve(kind(self, attempt, number, key))
        if answer == "lost":
            attempt.die_with_worker()
        elif answer:
            yield from self.send_back(attempt, number, answer, retry_after)

    def send_back(
        self, attempt: Attempt, number: int, answer: str, retry_after: float = 0
    ) -> Process:
        """Carry an answer over the network."""
        draws, service = attempt.call.trip.draws, self.service
        is_lost = self.ack_loss and draws.share("ack-loss", number) < self.ack_loss
        if is_lost or is_in(service.ack_outage, self.env.now):
            return
        if self.has_delay:
            yield self.env.timeout(max(draws.time("ack-travel", number, service.delay), 1))
        attempt.answer(answer, retry_after)

    def _throttles(self) -> int:
        """Take a token and return 0, or return the Retry-After if there is none."""
        if not (limit := self.service.rate_limit):
            return 0
        now = Fraction(self.env.now)
        wait = self.full_at - (limit.burst - 1) * limit.interval - now
        if wait > 0:
            return ceil(wait / self.second) * self.second
        self.full_at = max(self.full_at, now) + limit.interval
        return 0

    def _serve(self, request: Request) -> Process:
        """Queue, hold and run a request, and return its answer. A held request uses no worker."""
        verdict = request.check_record() if self.free else "queue"
        was_held = False
        while verdict in ("queue", "hold"):
            if verdict == "hold":
                was_held = True
                yield request.released
                verdict = request.check_record(may_start=bool(self.free))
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
            waiting.turn.succeed(None if is_dropped else waiting.check_record())
        return None if request.breaks_at <= self.env.now and answer != "lost" else answer
