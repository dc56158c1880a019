"""A study's services as a system for the lab, with the threats that their times make possible."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, lru_cache
from math import ceil, inf
from typing import Any, NamedTuple

from receipt_gap.fields import declarations, shares_anything
from receipt_gap.lab.designs import Design
from receipt_gap.lab.runs import Gap
from receipt_gap.lab.systems import NEW, SAME, Act, Handler, Route, System, broken
from receipt_gap.service.distributions import MAX_DRAW, Distribution
from receipt_gap.service.graph import Link, effect_of, graph_of
from receipt_gap.service.receivers import FIRST_SERVICE, Hop, Receiver, Service, Step, every_step
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import MAX_JOBS, ServiceWorld
from receipt_gap.service.worst.bounds import Bound, WorstCase, limit, longest, times
from receipt_gap.service.worst.threats import layers_that_repeat_work
from receipt_gap.service.worst.unstated import ANY_TIME, with_any_tail

_SOME = Fraction(1, 100)
_ROUNDS = 2  # of a batch: one item before another is all that can matter


class Faults(NamedTuple):
    """Which faults to allow for. With neither field, only those that the study states.

    With both, a key also expires wherever the study's times let a retry outlive it.
    """

    absent_may_happen: bool = False
    against: frozenset[str] | None = None  # exactly these threats, whatever the study says

    def allow(self, threat: str, *chances: Fraction | None) -> bool:
        """The first chance that is stated decides."""
        if self.against is not None:
            return threat in self.against
        stated = [chance for chance in chances if chance is not None]
        return bool(stated[0]) if stated else self.absent_may_happen


class Reach(NamedTuple):
    """Bounds on the requests that one job, or one item, brings to a service."""

    sends: Bound
    span: Bound  # from the first being taken up, to the last
    may_overlap: bool


class WorstSystem:
    def __init__(
        self, world: ServiceWorld, stack: Stack, faults: Faults, queues: bool = True
    ) -> None:
        """With no `queues`, nothing waits for a worker of any service but the first."""
        self.world, self.faults, self._queues = world, faults, queues
        self.links = graph_of(world).links(stack)
        self.cases: dict[Link, WorstCase] = {}
        for service in reversed(world.every_service):
            work = self._time_of(service, service.steps) if service.steps else None
            for link in self._links_to(service):
                self.cases[link] = WorstCase(self._view(link, work), link.stack)
        self.reaches: dict[str, Reach] = {}
        for service in world.every_service:
            sends, spans, overlaps = zip(*map(self._reach, self._links_to(service)), strict=True)
            self.reaches[service.name] = Reach(max(sends), max(spans), any(overlaps))

    def _links_to(self, service: Service) -> list[Link]:
        return [link for link in self.links if link.callee.name == service.name]

    def _link_of(self, service: Service, step: Step) -> Link:
        return next(own for own in self.links if own.is_from(service) and own.step == step)

    def _time_of(self, service: Service, steps: Iterable[Step]) -> Bound:
        """Each step is rounded by itself. Even an instant call lets other requests in."""
        total: Bound = 0
        for step in steps:
            if step.work:
                total += longest(step.work) + bool(service.slowdown)
            elif step.call:
                total += self.cases[self._link_of(service, step)].longest_job + 1
            total += times(step.repeat or 0, self._time_of(service, step.steps))
        return total

    def _view(self, link: Link, work: Bound | None) -> ServiceWorld:
        """The link's service as a world by itself, whose handler is one step that may fail."""
        service = link.callee
        own: dict[str, Any] = {f.name: getattr(service, f.name) for f in declarations(Receiver)}
        if work is not None:
            fits = work <= MAX_DRAW
            processing = Distribution("uniform", (0, ceil(work))) if fits else ANY_TIME
            own |= {"steps": (), "processing": processing}
        elif service.design and not service.processing and self.faults.absent_may_happen:
            own["processing"] = ANY_TIME
        own |= {"error_before_effect": None, "crash_before_effect": None, "crash": _SOME}
        late_error = service.steps or self.faults.allow("error", service.error_after_effect)
        own |= {"error_after_effect": _SOME if late_error else None}
        if not link.caller:
            return replace(self.world, receiver=Receiver(**own), services=())
        if not self._queues:
            own["workers"] = None
        hop = {f.name: getattr(service, f.name) for f in declarations(Hop)}
        hop["ticks_a_second"] = self.world.ticks_a_second
        return ServiceWorld(MAX_JOBS, receiver=Receiver(**own), **hop)

    def _reach(self, link: Link) -> Reach:
        own = self.cases[link]
        is_unbounded = link.caller and own.queueing and not link.callee.bounds_waiting
        span = inf if is_unbounded else own.span
        reach = Reach(own.sends, span, own.may_overlap or own.holds or bool(is_unbounded))
        if not link.caller or (outer := self.reaches[link.caller.name]).sends < 2:
            return reach
        # Another run of the caller may make this call, at any moment of that run.
        cases = [self.cases[one] for one in self._links_to(link.caller)]
        work = max(case.work for case in cases)
        if cases[0].holds:
            work += times(outer.sends, work + (link.caller.lease or 0))
            work = inf if link.caller.reset_at else work
        return Reach(outer.sends * own.sends, outer.span + work + own.stay + span, True)

    def threats(self, service: Service) -> frozenset[str]:
        reach, cases = self.reaches[service.name], [self.cases[x] for x in self._links_to(service)]
        overlap = reach.may_overlap and any(case.work > 0 for case in cases)
        possible = {
            "overlap": overlap,
            "slow": overlap and any(case.may_lapse or service.lease is None for case in cases),
            "expiry": service.retention is not None and service.retention <= reach.span + 1,
            "reset": service.reset_at,
            "failed-call": True,  # any message may be lost
        }
        if (against := self.faults.against) is not None:
            by_the_clock = ("expiry", "reset") if self.faults.absent_may_happen else ()
            possible = {
                "overlap": True,
                "slow": "slow" in against,
                "expiry": "expiry" in against and service.retention is not None,
                "failed-call": bool(against & {"crash", "error", "slow"}),
            } | {threat: possible[threat] for threat in by_the_clock}
        return frozenset(threat for threat, can_happen in possible.items() if can_happen)

    @cached_property
    def most_sends(self) -> dict[str, Bound]:
        """To each service, for one job, with every item of a batch."""
        found: dict[str, Bound] = dict.fromkeys(self.reaches, 0)
        found[FIRST_SERVICE] = self.cases[self.links[0]].sends
        for service in self.world.every_service:
            steps = Counter(placed.step for placed in graph_of(self.world).steps[service.name])
            for step, rounds in steps.items():
                if step.callee:
                    each = self.cases[self._link_of(service, step)].sends
                    found[step.callee] += times(found[service.name], rounds * each)
        return found

    def most_effects(self, effect: str) -> Bound:
        graph, total = graph_of(self.world), list[Bound]()
        for service in self.world.every_service:
            own = [one.step.effect for one in graph.steps[service.name]] or [effect_of(service)]
            total.append(times(own.count(effect), self.most_sends[service.name]))
        return sum(total)

    def _route(self, link: Link) -> Route:
        depth, repeating = link.stack.key_depth or 0, layers_that_repeat_work(self.cases[link])
        repeats = {NEW if layer < depth else SAME for layer in repeating}
        if not link.caller and "new-key" in (self.faults.against or ()):
            repeats.add(NEW)
        is_outbox = link.step and link.step.outbox
        gives_up = bool(is_outbox) and not self._persists(link) and self._has_faults(link)
        return Route(link.callee.name, link.stack.key, frozenset(repeats), gives_up)

    def _persists(self, link: Link) -> bool:
        own = link.stack.layers[0]
        ends = own.attempts or own.deadline or self.world.horizon or shares_anything(own)
        return not ends and own.retries_all_of(link.callee.failures)

    def _has_faults(self, link: Link) -> bool:
        """Whether anything that the study states can make one of its attempts fail."""
        service, case = link.callee, self.cases[link]
        chances = (service.request_loss, service.ack_loss, service.unavailable, *service.endings)
        in_steps = any(step.error or step.crash for step in every_step(service.steps))
        refuses = (
            service.queue is not None or service.cancels or service.max_wait or service.rate_limit
        )
        if any(chances) or in_steps or refuses or service.kills or service.disturbances:
            return True
        if case.may_overlap or any(x.deadline or shares_anything(x) for x in link.stack.layers):
            return True
        return any(self._has_faults(own) for own in self.links if own.is_from(service))

    def _gap(
        self, service: Service, error: Iterable[Any], crash: Iterable[Any], is_slow: bool
    ) -> Gap:
        """Only a step that takes time can be cut short by a shutdown or by cancelling."""
        strikes = is_slow and self.faults.against is None
        return Gap(
            self.faults.allow("error", *error)
            or (strikes and service.cancels)
            or (strikes and service.throws_early),
            self.faults.allow("crash", *crash) or (strikes and bool(service.kills)),
        )

    def _acts(self, service: Service, steps: Iterable[Step]) -> Iterator[Act]:
        for step in steps:
            for _ in range(min(step.repeat or 0, _ROUNDS)):
                yield from self._acts(service, step.steps)
            errors, crashes = (step.error, service.error_after_effect), (step.crash, service.crash)
            is_slow = bool(step.work or step.call or service.pause)
            yield Act(
                kind="work" if step.repeat else step.action,
                name=step.effect or step.callee or "",
                then=self._gap(service, errors, crashes, is_slow),
                route=self._route(self._link_of(service, step)) if step.callee else None,
                goes_on_if_failed=step.on_failure == "continue",
            )

    def _handler(self, service: Service) -> Handler:
        errors, crashes = [service.error_before_effect], [service.crash_before_effect]
        if service.steps:
            errors, crashes = [*errors, service.error_after_effect], [*crashes, service.crash]
            acts = [
                Act(
                    "work",
                    then=self._gap(
                        service, errors, crashes, bool(service.pause or service.incident)
                    ),
                )
            ]
            acts += self._acts(service, service.steps)
        else:
            late = self._gap(service, [service.error_after_effect], [service.crash], False)
            acts = [Act("work", then=self._gap(service, errors, crashes, True))]
            acts.append(Act("effect", effect_of(service), late))
        if not any(act.kind == "commit" for act in acts):
            acts.append(Act("commit"))
        design = service.design
        if not design and not self.world.is_graph and self.links[0].stack.key != "none":
            design = Design(transaction="record-and-effect")  # it records and acts in one step
        reach, holds = self.reaches[service.name], design and design.busy == "wait"
        if (
            design
            and self.faults.against is None
            and limit(service.lease) > reach.span + 1
            and not holds
        ):
            design = replace(design, recovery="none", fencing="no")  # no retry sees a claim lapse
        return Handler(
            service.name, design, tuple(acts), self.threats(service), bool(service.steps)
        )

    @cached_property
    def system(self) -> System:
        handlers = {own.name: self._handler(own) for own in self.world.every_service}
        return System(self._route(self.links[0]), handlers)


@lru_cache(maxsize=256)
def duplicable(world: ServiceWorld, stack: Stack) -> Collection[str]:
    """The effects that a run could repeat, which has only the faults that are stated."""
    harms = broken(WorstSystem(*with_any_tail(world, stack), Faults()).system)
    return {effect for effect, harm in harms if harm == "duplicate"}
