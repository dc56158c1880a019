"""A study's services as a system for the lab, with the threats that their times make possible."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from math import inf
from typing import NamedTuple, cast

from receipt_gap.fields import shares_anything, values_of
from receipt_gap.lab.designs import Design
from receipt_gap.lab.handlers import MOST_AT_ONCE
from receipt_gap.lab.machine import Gap
from receipt_gap.lab.systems import (
    Act,
    ActKind,
    Consequence,
    Handler,
    RepeatKey,
    Route,
    System,
    SystemThreat,
)
from receipt_gap.service.graph import Link, effect_of, graph_of
from receipt_gap.service.receivers import FIRST_SERVICE, Hop, Receiver, Service, Step
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import MAX_JOBS, ServiceWorld, every_layer
from receipt_gap.service.worst import unstated
from receipt_gap.service.worst.bounds import Bound, WorstCase, limit, longest, multiply
from receipt_gap.service.worst.failures import Failures, at_best

_ROUNDS = 2  # of a batch: one item before another is all that can matter
_CHECKED_AS = {"missed": ["lost_work", "stuck"]}  # any other harm of a run has the same name
_RECORDS_AS_IT_ACTS = Design(transaction="record-and-effect")  # a lone receiver with no design


class Faults(NamedTuple):
    """Which faults to allow for. With neither field, only those that the study states.

    With both, a key also expires wherever the study's times let a retry outlive it.
    """

    absent_may_happen: bool = False
    against: frozenset[str] | None = None  # exactly these threats, whatever the study says

    def allow(self, threat: str, *chances: Fraction | None) -> bool:
        """Return whether a threat is allowed. The first of its chances that is stated decides."""
        if self.against is not None:
            return threat in self.against
        stated = [chance for chance in chances if chance is not None]
        return bool(stated[0]) if stated else self.absent_may_happen


STATED_FAULTS = Faults()  # all that a run can meet
ANY_FAULT = Faults(absent_may_happen=True)  # any that is not stated as 0


class Reach(NamedTuple):
    """Bounds on the requests that one job, or one item of a batch, brings to a service."""

    sends: Bound
    span: Bound  # from the first being taken up, to the last
    may_overlap: bool


class _BoundedLink(NamedTuple):
    link: Link
    bounds: WorstCase
    undo: "_BoundedLink | None" = None


class WorstSystem:
    """The worst case of one policy in one world."""

    def __init__(
        self,
        world: ServiceWorld,
        stack: Stack,
        faults: Faults,
        queues: bool = True,
        attempts: Sequence[Bound] = (),
    ) -> None:
        """Bound each link, from the last service to the first.

        With no `queues`, nothing waits for a worker of any service but the first. `attempts`, if
        given, replaces those of the policy's layers.
        """
        self.world, self.stack, self.faults, self._queues = world, stack, faults, queues
        # Stored intervals rest on the worst case of the rules that their folder was made under.
        self._is_earlier = stack.layers[0].keeps_earlier_worst_case
        # A handler's steps are rounded one by one, so a graph's times get a tick to spare.
        self._margin = 1 if world.is_graph else 0
        self._into: dict[str, list[_BoundedLink]] = {s.name: [] for s in world.every_service}
        self._out_of: dict[str, list[_BoundedLink]] = {s.name: [] for s in world.every_service}
        self._graph = graph_of(world)
        # Other jobs' requests then meet a job's record, whatever its own sends and their times.
        self._shares_keys = any(layer.key == "per-entity" for layer in every_layer(world, stack))
        links = self._graph.links(stack)
        for service in reversed(world.every_service):
            work = None
            if service.steps:
                work = self._time_of(service, service.steps) + self._time_to_undo(service)
            for link in links:
                if link.callee.name == service.name:
                    bounded = self._bound(link, work, () if link.caller else attempts)
                    if link.step and link.step.undo:
                        undo = link._replace(stack=link.step.undo, is_undo=True)
                        bounded = bounded._replace(undo=self._bound(undo, work=0))  # it is instant
                    self._into[service.name].append(bounded)
                    if link.caller:
                        self._out_of[link.caller.name].append(bounded)
        self.entry = self._into[FIRST_SERVICE][0].bounds  # of the policy's own sends
        self.reaches: dict[str, Reach] = {}
        for name, bounded_links in self._into.items():
            sends, spans, overlaps = zip(*map(self._reach, bounded_links), strict=True)
            self.reaches[name] = Reach(max(sends), max(spans), any(overlaps))

    @cached_property
    def system(self) -> System:
        """The system for the lab to judge."""
        handlers = {service.name: self._handler(service) for service in self.world.every_service}
        sends = self.entry.sends
        is_clocked = self.faults.against is None and not (self._is_earlier and self.world.is_graph)
        is_counted = is_clocked and sends <= MOST_AT_ONCE and not self._shares_keys
        entry = self._route(self._into[FIRST_SERVICE][0])
        return System(entry, handlers, int(sends) if is_counted else None, self.stack.is_ordered)

    @cached_property
    def judged(self) -> System:
        """The system to give a verdict on, in which the study's tolerated harms do not count."""
        tolerated = frozenset(
            (effect, checked)
            for effect, harm in self.world.tolerated
            for checked in _CHECKED_AS.get(harm, [harm])
        )
        return self.system._replace(tolerated=tolerated)

    @cached_property
    def most_sends(self) -> dict[str, Bound]:
        """The most sends to each service for one job, with every item of a batch."""
        most: dict[str, Bound] = dict.fromkeys(self.reaches, 0)
        most[FIRST_SERVICE] = self.entry.sends
        for service in self.world.every_service:
            steps = Counter(placed.step for placed in self._graph.steps[service.name])
            for step, rounds in steps.items():
                if step.callee:
                    _, bounds, undo = self._link_of(service, step)
                    each = bounds.sends + (undo.bounds.sends if undo else 0)
                    most[step.callee] += multiply(most[service.name], rounds * each)
        return most

    def most_effects(self, effect: str) -> Bound:
        """Return the most times that one job can cause an effect."""
        total: Bound = 0
        for service in self.world.every_service:
            effects = [placed.step.effect for placed in self._graph.steps[service.name]]
            count = (effects or [effect_of(service)]).count(effect)
            total += multiply(count, self.most_sends[service.name])
        return total

    def unknowns(self) -> list[str]:
        """Return the keys that the study leaves unstated, and that these bounds take at best."""
        keys = unstated.unknowns(self.world, self.stack)
        for service in self.world.every_service:
            has_times = service.design or service.processing or service.steps
            is_open = self.faults.absent_may_happen and not has_times
            if is_open and any(map(_depends_on_answer_time, self._into[service.name])):
                keys.append(unstated.answer_time_key(service.name))
        return keys

    def layers_that_lose_jobs(self) -> list[str]:
        """Return the names of the layers that lose a job if its worker dies, where one can die."""
        names = []
        for link in self._graph.links(self.stack):
            innermost, acts = link.stack.layers[-1], self.system.handlers[link.callee.name].acts
            if innermost.loses_crashed_jobs and any(act.then.dies for act in acts):
                names.append(innermost.name)
        return list(dict.fromkeys(names))

    def _bound(
        self, link: Link, work: Bound | None, attempts: Sequence[Bound] = ()
    ) -> _BoundedLink:
        view = self._view(link, work)
        return _BoundedLink(link, WorstCase(view, link.stack, attempts, not link.caller))

    def _link_of(self, service: Service, step: Step) -> _BoundedLink:
        return next(bounded for bounded in self._out_of[service.name] if bounded.link.step == step)

    def _time_of(self, service: Service, steps: Iterable[Step]) -> Bound:
        """Return the longest that some steps take.

        Each step is rounded by itself, and even an instant call lets other requests in, so those
        get a tick to spare.
        """
        total: Bound = 0
        for step in steps:
            if step.work:
                total += longest(step.work) + bool(service.slowdown)
            elif step.call:
                total += self._link_of(service, step).bounds.longest_job + 1
            elif step.parallel:
                total += max(self._time_of(service, [call]) for call in step.parallel)
            total += multiply(step.repeat or 0, self._time_of(service, step.steps))
        return total

    def _time_to_undo(self, service: Service) -> Bound:
        """Return the longest that a handler takes to undo every call, one at a time."""
        steps = (placed.step for placed in self._graph.steps[service.name])
        undos = (self._link_of(service, step).undo for step in steps if step.undo)
        return sum(undo.bounds.longest_job + 1 for undo in undos if undo)

    def _view(self, link: Link, work: Bound | None) -> ServiceWorld:
        """Return the link's service as a world by itself, whose handler is one step."""
        if not self.world.is_graph and self.faults == STATED_FAULTS:
            return self.world
        service, some = link.callee, unstated.SOME_CHANCE
        fields = values_of(service, Receiver)
        if work is not None:
            fields |= {"steps": (), "processing": unstated.up_to(work)}
        if self.world.is_graph or self.faults.against is not None:
            throws_late = service.steps or self.faults.allow("error", service.error_after_effect)
            throws_early = self.faults.allow("error", service.error_before_effect)
            fields |= {
                "error_before_effect": some if throws_early and not self._is_earlier else 0,
                "error_after_effect": some if throws_late else 0,
                "crash_before_effect": 0,
                "crash": some,
            }
        if link.caller and not self._queues:
            fields["workers"] = None
        receiver = Receiver(**fields)
        if self.faults.absent_may_happen:
            receiver = unstated.with_every_fault(receiver, link.stack)
        if not link.caller:
            return replace(self.world, receiver=receiver, services=())
        hop, ticks_a_second = values_of(service, Hop), self.world.ticks_a_second
        return ServiceWorld(MAX_JOBS, receiver=receiver, ticks_a_second=ticks_a_second, **hop)

    def _reach(self, bounded: _BoundedLink) -> Reach:
        """Bound the requests that come by one link, from every run of its caller."""
        link, bounds, _ = bounded
        caller, callee = link.caller, link.callee
        waits_any_time = bool(caller and bounds.queueing and not callee.bounds_waiting)
        span = inf if waits_any_time else bounds.span
        if not caller or (outer := self.reaches[caller.name]).sends < 2:
            # Requests that are held behind the claim of a handler that fails are let go together.
            are_let_go = bounds.holds and bounds.may_end_badly
            return Reach(bounds.sends, span, bounds.may_overlap or are_let_go or waits_any_time)
        # Another run of the caller may make this call, at any moment of that run.
        into_caller = [bounded.bounds for bounded in self._into[caller.name]]
        work = max(caller_bounds.work for caller_bounds in into_caller)
        if into_caller[0].holds:
            work += max(caller_bounds.longest_hold(outer.sends) for caller_bounds in into_caller)
        return Reach(outer.sends * bounds.sends, outer.span + work + bounds.stay + span, True)

    @cached_property
    def _shortest_last_gaps(self) -> dict[str, Bound]:
        """For each service, how soon after one of a job's requests its retries can all be spent."""
        soonest: dict[str, Bound] = {}
        for name, bounded_links in self._into.items():
            gaps = []
            for link, bounds, _ in bounded_links:
                callers_gap = soonest[link.caller.name] if link.caller else 0
                sends_last_two = bounds.sends > 1 and callers_gap < inf
                gaps.append(bounds.shortest_last_gap if sends_last_two else callers_gap)
            soonest[name] = min(gaps)
        return soonest

    def _handler(self, service: Service) -> Handler:
        acts, design = self._acts(service), service.design
        is_one_step = not design and not self.world.is_graph and self.stack.key != "none"
        if is_one_step:
            design = _RECORDS_AS_IT_ACTS
        threats = self._threats(service, acts)
        holds = design is not None and design.busy == "wait"
        outlasts_span = limit(service.lease) > self.reaches[service.name].span + self._margin
        lapses = holds or not outlasts_span or not service.lease or self.faults.against is not None
        lapses = lapses or self._shares_keys
        needs_lapse = design is not None and design.recovery != "none" and not holds
        if needs_lapse and limit(service.lease) > self._shortest_last_gaps[service.name]:
            threats.add("long-lease")
        if design and self._is_earlier:
            # A fence was dropped with a lease that cannot lapse, and a held request never went on.
            fencing = design.fencing if lapses else "no"
            design = replace(design, fencing=fencing, busy="refuse" if holds else design.busy)
        return Handler(
            service.name,
            design,
            acts,
            frozenset(threats),
            has_lease=bool(service.lease),
            lapses=lapses,
            is_one_step=is_one_step,
        )

    def _threats(self, service: Service, acts: Sequence[Act]) -> set[SystemThreat]:
        reach, against = self.reaches[service.name], self.faults.against
        inbound = [bounded.bounds for bounded in self._into[service.name]]
        takes_time = any(bounds.work > 0 for bounds in inbound)
        overlap = takes_time and (reach.may_overlap or self._shares_keys)
        expires = service.retention is not None
        last_admission = reach.span
        has_checkpoint = any(act.kind == "checkpoint" for act in acts)
        if has_checkpoint and inbound[0].holds and not self._is_earlier:
            # A held request may be admitted long after it came, when the checkpoint has expired.
            last_admission += max(bounds.longest_hold(reach.sends) for bounds in inbound)
        possible: dict[SystemThreat, bool] = {
            "overlap": overlap,
            "crash": any(act.then.dies for act in acts),
            "error": any(act.then.throws for act in acts),
            "slow": overlap and any(bounds.may_lapse for bounds in inbound),
            "expiry": expires and limit(service.retention) <= last_admission + self._margin,
            "reset": bool(service.reset_at),
            "late-answer": any(bounds.may_land_late for bounds in inbound),
            "failed-call": True,  # any message may be lost
        }
        if against is not None:
            possible["overlap"] = True
            possible["slow"] = "slow" in against
            possible["failed-call"] = bool(against & {"crash", "error", "slow"})
            if not self.faults.absent_may_happen:
                possible["expiry"] = expires and "expiry" in against
                possible["reset"] = False
        return {threat for threat, can_happen in possible.items() if can_happen}

    def _acts(self, service: Service) -> tuple[Act, ...]:
        """Return a handler's acts, which start with work, if only an instant, and have a commit."""
        errors, crashes = [service.error_before_effect], [service.crash_before_effect]
        late_errors, late_crashes = [service.error_after_effect], [service.crash]
        if service.steps:
            takes_time = bool(service.pause or service.incident)
            gap = self._gap(service, errors + late_errors, crashes + late_crashes, takes_time)
            acts = [Act("work", then=gap), *self._acts_of(service, service.steps)]
        else:
            early_gap = self._gap(service, errors, crashes, takes_time=True)
            late_gap = self._gap(service, late_errors, late_crashes, takes_time=False)
            acts = [Act("work", then=early_gap), Act("effect", effect_of(service), late_gap)]
        if not any(act.kind == "commit" for act in acts):
            acts.append(Act("commit"))
        return tuple(acts)

    def _acts_of(self, service: Service, steps: Iterable[Step]) -> Iterator[Act]:
        for step in steps:
            for _ in range(min(step.repeat or 0, _ROUNDS)):
                yield from self._acts_of(service, step.steps)
            errors, crashes = (step.error, service.error_after_effect), (step.crash, service.crash)
            takes_time = bool(step.work or step.call or step.parallel or service.pause)
            gap = self._gap(service, errors, crashes, takes_time)
            if step.parallel:
                # To one call, the others are only a way to fail later, which the join stands for.
                for call in self._acts_of(service, step.parallel):
                    yield replace(call, then=gap)
                continues = all(call.on_failure == "continue" for call in step.parallel)
                yield Act("join", then=gap, continues_if_failed=continues)
                continue
            bounded = self._link_of(service, step) if step.callee else None
            yield Act(
                kind="work" if step.repeat else cast(ActKind, step.action),
                name=step.effect or step.callee or "",
                then=gap,
                route=self._route(bounded) if bounded else None,
                continues_if_failed=step.on_failure == "continue",
                undo=self._route(bounded.undo) if bounded and bounded.undo else None,
                overwrites=step.overwrites,
            )

    def _gap(
        self,
        service: Service,
        errors: Iterable[Fraction | None],
        crashes: Iterable[Fraction | None],
        takes_time: bool,
    ) -> Gap:
        """Return the faults that can strike after a step, given their chances there."""
        throws, dies = self.faults.allow("error", *errors), self.faults.allow("crash", *crashes)
        if takes_time and self.faults.against is None:
            # Only a step that takes time can be cut short by a shutdown or by cancelling.
            throws = throws or service.cancels or service.throws_early
            dies = dies or bool(service.kills)
        return Gap(throws, dies)

    def _route(self, bounded: _BoundedLink) -> Route:
        link, bounds, _ = bounded

        def keys_sent_by(layers: list[int]) -> set[RepeatKey]:
            return {"new" if depth < (link.stack.key_depth or 0) else "same" for depth in layers}

        repeats = keys_sent_by(bounds.layers_that_retry(after_effect=True))
        early_repeats = keys_sent_by(bounds.layers_that_retry(after_effect=False))
        if _second_call_has_new_key(link.stack):
            repeats.add("new")
        if not link.caller and "new-key" in (self.faults.against or ()):
            repeats.add("new")
        why_undelivered = self._why_undelivered(bounded) if link.step and link.step.outbox else None
        key, callee = link.stack.key, link.callee.name
        is_late = bounds.may_land_late or self.faults.against is not None
        return Route(
            callee, key, frozenset(repeats), frozenset(early_repeats), why_undelivered, is_late
        )

    def _why_undelivered(self, outbox: _BoundedLink) -> Consequence | None:
        """Return why an outbox's relay may never get a request through, or None if it will."""
        link = outbox.link
        relay = link.stack.layers[0]
        can_stop = relay.attempts or relay.deadline or self.world.horizon or shares_anything(relay)
        if can_stop or not relay.retries_all_of(link.callee.failures):
            return "outbox-gives-up"
        assert link.caller
        if (link.caller.name, link.callee.name) in self._at_best.calls_that_miss:
            return "outbox-always-fails"
        return "outbox-hangs" if self._may_hang(outbox) else None

    def _may_hang(self, bounded: _BoundedLink) -> bool:
        """Whether this call, or a call that its handlers make in turn, can wait for ever.

        A handler that waits keeps its claim and its worker, which can block every retry.
        """
        further = self._out_of[bounded.link.callee.name]
        awaited = (each for each in further if each.link.step and each.link.step.call)
        return bounded.bounds.calls[0].may_hang or any(map(self._may_hang, awaited))

    @cached_property
    def _at_best(self) -> Failures:
        return Failures(*at_best(self.world, self.stack))


def _second_call_has_new_key(stack: Stack) -> bool:
    """Whether a layer can start a second call, in which it or an inner layer makes a key."""
    if stack.key not in ("per-call", "per-attempt"):
        return False
    return any(layer.second_call for layer in stack.layers[: (stack.key_depth or 0) + 1])


def _depends_on_answer_time(bounded: _BoundedLink) -> bool:
    """Whether the link's bounds grow if its service can answer later than any layer waits."""
    link, bounds, _ = bounded
    slow_receiver = replace(bounds.world.receiver, processing=unstated.ANY_TIME)
    slowest = WorstCase(replace(bounds.world, receiver=slow_receiver), link.stack)
    delays_caller = link.caller is not None and slowest.longest_job > bounds.longest_job
    return slowest.span > bounds.span or delays_caller
