"""Which attempts can fail, and after which effects, if only the faults with a chance can strike.

The rest of the worst case takes it that any message may be lost, so that any layer may retry. A run
loses only the messages that its study says. This module follows each fault that has a chance from
the service where it strikes out to the sender. Where it is unsure, it allows the failure.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from receipt_gap.lab.systems import NO_REPEATS, Handler, Route, System
from receipt_gap.service.distributions import constant
from receipt_gap.service.graph import effect_of, graph_of
from receipt_gap.service.receivers import ENDINGS, FIRST_SERVICE, LOSSES, Service, Step
from receipt_gap.service.senders import KINDS_OF_UNAVAILABLE, Layer, Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst.bounds import Bound, limit, longest, start_of
from receipt_gap.service.worst.copies import map_layers, map_services, map_steps

_SILENCE = "silence"  # no answer at all, until some layer's clock makes it a timeout
_BEGUN = "/begun"  # stands among the effects of a handler that has started, and may hold a claim
# The fields of a service that no random draw affects, and which its best case therefore keeps.
_DETERMINISTIC = ("name", "effect", "design", "lease", "cancels", "crashes", "error_answer")
_CAPACITIES = ("rate_limit", "workers", "queue", "max_wait")


@dataclass
class Outcomes:
    """All that can come of a request to a service, or of a call through a stack of layers."""

    effects: set[str] = field(default_factory=set)  # that it has when all goes well
    # For each answer that it can fail with, the effects that may happen all the same.
    failures: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    missing: set[str] = field(default_factory=set)  # the effects that may never happen
    longest: Bound = 0  # until its answer, if it gets one


class Failures:
    """The failures that one policy can meet in one world, and the retries that they lead to."""

    def __init__(self, world: ServiceWorld, stack: Stack) -> None:
        self._services = {service.name: service for service in world.every_service}
        # By caller and callee: the effects that a retry can follow. The policy is the caller "".
        self._retried: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._failing_calls: set[tuple[str, str]] = set()
        # The calls after which one of their effects may never have happened.
        self.calls_that_miss: set[tuple[str, str]] = set()
        self._calls_that_hang: set[tuple[str, str]] = set()  # those of them that may never end
        # The services whose handler can wait for ever, on its own call or on one further on.
        self._hanging_handlers: set[str] = set()
        # Those whose call can fail although it had an effect, or that undo it or go on after it.
        self._misled_callers: set[str] = set()
        # Whether one job's request can overtake another's.
        self.may_reorder = not world.job_interval or any(map(_varies, world.every_service))
        self._contended: set[str] = set()  # the services where a request can meet its job's claim
        self._requests: dict[str, Outcomes] = {}
        # A retry can meet a claim, which is one more failure, and that can lead to more retries.
        while True:
            for service in reversed(world.every_service):
                self._requests[service.name] = self._request(service)
            self.job = self._call("", FIRST_SERVICE, stack)
            if (contended := self._find_contended()) == self._contended:
                break
            self._contended = contended
        if world.horizon or world.budget is not None:
            self.job.missing |= self.job.effects
            self.job.failures[_SILENCE] |= self.job.effects

    def may_retry_after(self, effect: str) -> bool:
        """Return whether any layer can send again although this effect may happen."""
        return any(effect in effects for effects in self._retried.values())

    def narrow(self, system: System) -> System:
        """Return the lab's system without the retries and failed calls that nothing can cause."""
        handlers = {name: self._narrow_handler(each) for name, each in system.handlers.items()}
        return system._replace(entry=self._narrow_route("", system.entry), handlers=handlers)

    def _narrow_route(self, caller: str, route: Route) -> Route:
        link = caller, route.callee
        needed = {"outbox-gives-up": self.calls_that_miss, "outbox-hangs": self._calls_that_hang}
        if route.why_undelivered in needed and link not in needed[route.why_undelivered]:
            route = replace(route, why_undelivered=None)
        retried = self._retried[link]
        if retried - {_BEGUN}:
            return route
        early_repeats = route.early_repeats if retried else NO_REPEATS
        return replace(route, repeats=NO_REPEATS, early_repeats=early_repeats)

    def _narrow_handler(self, handler: Handler) -> Handler:
        acts = [
            replace(act, route=self._narrow_route(handler.name, act.route)) if act.route else act
            for act in handler.acts
        ]
        threats = handler.threats
        if handler.name not in self._misled_callers:
            # A call that fails before it has any effect is the same as a throw just before it.
            threats -= {"failed-call"}
            for index, act in enumerate(acts):
                if act.route and (handler.name, act.route.callee) in self._failing_calls:
                    before = acts[index - 1]
                    acts[index - 1] = replace(before, then=before.then._replace(throws=True))
                    threats |= {"error"}
        return replace(handler, acts=tuple(acts), threats=threats)

    def _find_contended(self) -> set[str]:
        repeated = {callee for (_, callee), effects in self._retried.items() if effects}
        for service in self._services.values():
            if service.name in repeated:
                repeated |= {str(step.callee) for step in service.calls}
        return {name for name in repeated if self._services[name].design}

    def _request(self, service: Service) -> Outcomes:
        """Add the network, the queue and the job's own claims to what the handler can do."""
        request = self._handler(service)
        failures, incident = request.failures, service.incident
        turned_away = {
            _SILENCE: service.request_loss or service.request_outage,
            "throttled": service.rate_limit,
            "refused": service.unavailable
            or (incident and incident.unavailable)
            or (service.workers and (service.queue is not None or service.max_wait)),
        }
        for answer, can_happen in turned_away.items():
            if can_happen:
                failures.setdefault(answer, set())
                request.missing |= request.effects
        if service.ack_loss or service.ack_outage:
            failures[_SILENCE] |= request.effects
        if service.connection_breaks:
            failures["broken"] |= request.effects
            request.missing |= request.effects if service.cancels else set()
        if service.design and service.name in self._contended:
            failures["in_progress"].add(_BEGUN)
            if service.design.busy == "wait":
                request.longest = inf
        request.longest += _longest_without_work(service)
        return request

    def _handler(self, service: Service) -> Outcomes:
        """Go through the steps. Once the handler can have stopped, later effects can be missing."""
        run, design = Outcomes({_BEGUN}), service.design
        crash_answer = _SILENCE if service.crashes == "silent" else "broken"
        can_lose_claim = service.reset_at or service.name in self._contended
        can_be_fenced = design and design.fencing == "yes" and can_lose_claim
        rolls_back = design and design.transaction == "record-and-effect"
        uncommitted: set[str] = set()
        undoable: set[str] = set()

        def may_stop(answer: str) -> None:
            run.failures[answer] |= run.effects
            run.missing |= uncommitted
            if undoable and answer == service.error_answer:
                run.missing |= undoable
                run.longest = inf  # the answer waits for the undo

        for step, rounds in _steps_of(service):
            calls = [
                (each, self._call(service.name, each.callee, each.via))
                for each in step.parallel or [step]
                if each.callee and each.via
            ]
            effects = {step.effect} if step.effect else set[str]()
            for each, call in calls:
                effects |= call.effects
                run.missing |= call.missing
                undoable |= call.effects if each.undo else set()
            if can_be_fenced:
                may_stop("in_progress")
                may_stop(service.error_answer)
            if run.failures:
                run.missing |= effects
            awaited = [(each, call) for each, call in calls if each.call]
            run.longest += rounds * max((call.longest for _, call in awaited), default=0)
            for each, call in awaited:
                for answer, done in call.failures.items():
                    self._failing_calls.add((service.name, str(each.call)))
                    goes_on = each.on_failure == "continue" or step.parallel
                    if done - {_BEGUN} or each.undo or goes_on:
                        self._misled_callers.add(service.name)
                    if answer == _SILENCE or each.on_failure == "throw":
                        passed_on = _SILENCE if answer == _SILENCE else service.error_answer
                        may_stop(passed_on)
                        run.failures[passed_on] |= effects if step.parallel else done
            if step.work:
                run.longest += rounds * _longest_work(service, step)
            elif step.commit or step.checkpoint:
                uncommitted.clear()
                rolls_back = rolls_back and step.checkpoint
            elif rolls_back and not awaited:
                uncommitted |= effects
            run.effects |= effects
            takes_time = step.work or awaited or (service.steps and service.pause)
            if step.error or (takes_time and service.throws_early):
                may_stop(service.error_answer)
            if step.crash or (takes_time and service.kills):
                may_stop(crash_answer)
        return run

    def _call(self, caller: str, callee: str, stack: Stack) -> Outcomes:
        """Pass a request's outcomes through each layer, from the innermost outward."""
        service, request = self._services[callee], self._requests[callee]
        failures = defaultdict(set, {key: set(done) for key, done in request.failures.items()})
        call = Outcomes(request.effects, failures, set(request.missing), request.longest)
        if stack.key == "per-entity":  # the key may belong to another job, done or still running
            call.missing |= call.effects
            self._retried[caller, callee].add(_BEGUN)
        if not stack.layers[-1].hears_crashes and "broken" in failures:
            failures[_SILENCE] |= failures.pop("broken")
        for layer in reversed(stack.layers):
            _time_out(call, layer, service)
            self._retried[caller, callee] |= _retry(call, layer)
            self.may_reorder |= bool(failures) or layer.delivers_twice or layer.hedge is not None
            if layer.deadline:
                _give_up(call, layer.deadline, service)
            if "timeout" in failures and layer.timeout_answer != "timeout":
                failures[layer.timeout_answer] |= failures["timeout"]
        may_hang = _SILENCE in failures or callee in self._hanging_handlers
        if call.missing - {_BEGUN}:
            self.calls_that_miss.add((caller, callee))
            if may_hang:
                self._calls_that_hang.add((caller, callee))
        steps_of_caller = self._services[caller].calls if caller else ()
        is_awaited = any(step.call == callee for step in steps_of_caller)  # an outbox is not
        if may_hang and is_awaited:
            self._hanging_handlers.add(caller)
        return call


def at_best(world: ServiceWorld, stack: Stack) -> tuple[ServiceWorld, Stack]:
    """Return a copy with only the faults that are certain, and with each time at its shortest.

    A call that can still miss an effect there is not sure to get through, however often it retries.
    """
    requests = _most_requests_of_one_attempt(world)

    def certain(part: Service | Step, *names: str) -> dict[str, Any]:
        is_certain = sum(getattr(part, name) or 0 for name in names) == 1
        return {name: getattr(part, name) if is_certain else 0 for name in names}

    def best_step(step: Step) -> Step:
        work = step.work and constant(step.work.shortest)
        return replace(step, work=work, **certain(step, "error", "crash"))

    def best_service(service: Service) -> Service:
        # The requests of one attempt can use up a capacity, even if no other job is about.
        kept = _DETERMINISTIC + (_CAPACITIES if requests[service.name] > 1 else ())
        fields = {name: getattr(service, name) for name in kept}
        for name in (*LOSSES, "unavailable", "connection_breaks"):
            fields |= certain(service, name)
        return Service(
            **fields,
            **certain(service, *ENDINGS),
            steps=map_steps(service, best_step).steps,
            processing=service.processing and constant(service.processing.shortest),
            delay=constant(service.delay.shortest),
        )

    def best_layer(layer: Layer) -> Layer:
        key = "per-operation" if layer.key == "per-entity" else layer.key
        return replace(layer, key=key, delivers_twice=False, second_call=None)

    return map_layers(map_services(world, best_service), stack, best_layer)


def _most_requests_of_one_attempt(world: ServiceWorld) -> Counter[str]:
    """Return how many requests one attempt of any outbox can bring to each service."""
    graph, most = graph_of(world), Counter[str]()
    for name in {step.outbox for each in world.every_service for step in each.calls if step.outbox}:
        requests = Counter([name])
        for caller in world.every_service:
            for placed in graph.steps[caller.name]:
                if placed.step.call:
                    requests[placed.step.call] += requests[caller.name]
        most |= requests
    return most


def _steps_of(service: Service) -> Iterator[tuple[Step, int]]:
    """Yield a handler's steps in order, each with the number of rounds that it stands for."""
    errors, crashes = service.error_before_effect, service.crash_before_effect
    # Even a handler with steps starts with an instant of work, which an incident can strike.
    yield Step(work=service.work, error=errors, crash=crashes), 1
    if service.steps:
        yield from _unrolled(service.steps, 1)
    else:
        errors, crashes = service.error_after_effect, service.crash
        yield Step(effect=effect_of(service), error=errors, crash=crashes), 1


def _unrolled(steps: Iterable[Step], rounds: int) -> Iterator[tuple[Step, int]]:
    """A batch's second round stands for all the later ones, which differ from it only in time."""
    for step in steps:
        yield from _unrolled(step.steps, rounds)
        if step.repeat and step.repeat > 1:
            yield from _unrolled(step.steps, rounds * (step.repeat - 1))
        yield step, rounds


def _varies(service: Service) -> bool:
    """Whether two requests that meet no fault can take different times at a service."""
    has_spread = any(each.shortest != each.longest for each in (*service.times, service.delay))
    return has_spread or any((service.workers, service.stalls, service.disturbances))


def _longest_work(service: Service, step: Step) -> Bound:
    assert step.work
    work = longest(step.work)
    if work and service.stalls:
        return inf  # one may follow another
    if not service.slowdown:
        return work
    return work * max(float(service.slowdown.factor), 1) * 1.001 + 1  # a run rounds both


def _longest_without_work(service: Service) -> Bound:
    """Return the most time that a request and its answer can spend on anything but work."""
    queued = limit(service.max_wait) if service.workers and service.queue != 0 else 0
    paused = service.pause.end - service.pause.start if service.pause else 0
    return 2 * longest(service.delay) + queued + paused


def _give_up(call: Outcomes, after: Bound, service: Service) -> None:
    """Apply a clock that ends the wait for an answer after so long."""
    if after <= call.longest:
        _abandon(call, service)
    if _SILENCE in call.failures:
        call.failures["timeout"] |= call.failures.pop(_SILENCE)
    if "timeout" in call.failures:
        call.longest = after


def _abandon(call: Outcomes, service: Service) -> None:
    """Allow for a timeout while the request is still on its way, queued or running."""
    call.failures["timeout"] |= call.effects
    if service.cancels or service.drop_abandoned:
        call.missing |= call.effects


def _time_out(call: Outcomes, layer: Layer, service: Service) -> None:
    """Turn the outcomes of an inner call into those of one attempt of the layer."""
    failures = call.failures
    if failures and not layer.hears_failures:
        done = set[str]().union(*failures.values())
        failures.clear()
        failures[_SILENCE] = done
    if beat := layer.heartbeat:
        if service.stalls or beat.timeout <= beat.every + _longest_without_work(service):
            _abandon(call, service)
        if _SILENCE in failures:
            failures["timeout"] |= failures[_SILENCE]
            call.longest += beat.timeout
    if layer.timeout:
        longest_answer = call.longest
        _give_up(call, layer.timeout, service)
        if layer.accepts_late_acks or layer.timeout_from == "taken":
            call.longest += longest_answer
    hedges = layer.hedge is not None and layer.hedge <= call.longest
    if hedges and service.cancels and (service.design or service.steps):
        # A hedge may be told of success before the work is done, which cancels that work.
        call.missing |= call.effects
    if layer.breaker and (failures or (layer.deadline and layer.deadline <= call.longest)):
        failures.setdefault("refused", set())
        call.missing |= call.effects


def _retry(call: Outcomes, layer: Layer) -> set[str]:
    """Turn one attempt's outcomes into a call's. Return the effects that a retry can follow."""
    followed = [done for answer, done in call.failures.items() if _is_retried(answer, layer)]
    if layer.hedge is not None and layer.hedge <= call.longest:
        followed.append(call.effects)
    if layer.attempts == 1:
        followed = []
    if followed:
        is_irregular = layer.backoff_after or layer.hedge or "throttled" in call.failures
        if is_irregular or layer.attempts is None:
            call.longest = inf
        else:
            call.longest += start_of(layer, layer.attempts - 1, call.longest, latest=True)
    if layer.delivers_twice:
        followed.append(call.effects)
    retried = set[str]().union(*followed)
    for done in call.failures.values():
        done |= retried
    return retried


def _is_retried(answer: str, layer: Layer) -> bool:
    if answer == _SILENCE:
        return layer.hedge is not None
    is_unavailable = answer in KINDS_OF_UNAVAILABLE and "unavailable" in layer.retry_on
    return answer in layer.retry_on or is_unavailable or layer.retries_other_answers
