"""What can happen to each effect of services that call services, with no clock.

Each handler is searched by itself. What it can do twice, and under which keys, is what the service
that it calls has to face. A lone receiver is a system with one handler.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple

from receipt_gap.lab.designs import Design
from receipt_gap.lab.handlers import Conditions, Happening, counterexamples
from receipt_gap.lab.machine import CallEnding, CheckedHarm, Gap, HandlerStep, Outline
from receipt_gap.lab.search import Threat

RepeatKey = Literal["same", "new"]  # the key that a repeat carries, beside the first request's
SAME_KEY: frozenset[RepeatKey] = frozenset(["same"])
NEW_KEY: frozenset[RepeatKey] = frozenset(["new"])
NO_REPEATS: frozenset[RepeatKey] = frozenset()

SystemThreat = Literal[Threat, "reset", "failed-call", "long-lease"]
ActKind = Literal["work", HandlerStep]
# What happens between handlers, or follows from a search without being one of its steps.
Consequence = Literal[
    "new-key", "no-key", "no-record", "retries-call", "outbox-gives-up", "long-lease"
]
_NO_RECORD = Design(reserve="no")


@dataclass(frozen=True)
class Route:
    """A stack of retry layers, as the service that it calls sees it."""

    callee: str
    key: str  # none, forwarded, per-operation, per-call or per-attempt
    repeats: frozenset[RepeatKey]  # what its retries can send once the effect may have happened
    early_repeats: frozenset[RepeatKey] = NO_REPEATS  # and after an error before the effect
    may_give_up: bool = False  # for an outbox: on faults that the study states


@dataclass(frozen=True)
class Act:
    """A step of a handler, and the faults that can strike once it is done."""

    kind: ActKind
    name: str = ""
    then: Gap = Gap()
    route: Route | None = None
    continues_if_failed: bool = False

    @property
    def is_judged(self) -> bool:
        """Whether it does something that can be repeated or lost."""
        return self.kind in ("effect", "call", "outbox")


@dataclass(frozen=True)
class Handler:
    """One service: its design, its steps and the threats that it faces."""

    name: str
    design: Design | None
    acts: tuple[Act, ...]  # with two rounds of a batch, and always a commit
    threats: frozenset[SystemThreat]
    has_steps: bool = True
    has_lease: bool = False  # without one, a claim that a fix lets lapse may do so at any time
    lapses: bool = True  # whether a request can come after a claim has lapsed


class System(NamedTuple):
    """The policy's route to the first service, and every service's handler."""

    entry: Route
    handlers: Mapping[str, Handler]
    most_sends: int | None = None  # by the policy, if they are few enough to matter


class TraceStep(NamedTuple):
    """One step of a counterexample, at the service whose `act` is being judged."""

    service: str
    happening: Happening | Consequence
    act: Act
    request: int | None = None  # counted from 1, as they arrive at this service


Trace = tuple[TraceStep, ...]


class Finding(NamedTuple):
    """What can happen to one effect, by one way that leads to it."""

    effect: str
    path: tuple[str, ...]  # the services on that way
    key: str  # as the last route states it
    has_key: bool  # false too if it is forwarded by a service that has none
    counterexamples: dict[CheckedHarm, Trace]


class _Arrivals(NamedTuple):
    """The requests that reach a service, and the harm that its callers can already have done."""

    has_key: bool
    repeats: frozenset[RepeatKey]
    most_requests: int | None = None
    how_repeated: Trace = ()
    how_lost: Trace = ()  # how a success is answered though this service is never called
    how_stuck: Trace = ()


def judge(system: System) -> list[Finding]:
    """Return a finding for each effect and each way that leads to it."""
    entry = system.entry
    arrivals = _Arrivals(entry.key != "none", entry.repeats, system.most_sends)
    distinct = {}
    for finding in _Walk(system).visit(entry, arrivals, ()):
        happenings = tuple(
            (harm, *((step.service, step.happening, step.request) for step in trace))
            for harm, trace in finding.counterexamples.items()
        )
        distinct[finding.effect, finding.path, finding.key, finding.has_key, happenings] = finding
    return list(distinct.values())


def harms_in(findings: Collection[Finding]) -> set[tuple[str, CheckedHarm]]:
    """Return each effect and harm that has a counterexample."""
    return {(finding.effect, harm) for finding in findings for harm in finding.counterexamples}


def broken(system: System) -> set[tuple[str, CheckedHarm]]:
    """Return each effect and harm that the system makes possible."""
    return harms_in(judge(system))


def restricted_to(system: System, threats: Collection[SystemThreat]) -> System:
    """Return the system with every other threat ruled out, to see which of them do the harm."""
    entry = system.entry
    if "new-key" not in threats and entry.repeats:
        entry = replace(entry, repeats=SAME_KEY)
    handlers = {
        name: replace(handler, threats=handler.threats.intersection(threats))
        for name, handler in system.handlers.items()
    }
    return system._replace(entry=entry, handlers=handlers)


class _Walk:
    """Follows the calls of a system. Many ways lead to one service, so its searches are kept."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._search = cache(self._search_handler)
        self._answers_early = cache(self._can_answer_early)

    def visit(
        self, route: Route, arrivals: _Arrivals, callers: tuple[str, ...]
    ) -> Iterator[Finding]:
        handler = self._system.handlers[route.callee]
        path = (*callers, handler.name)
        design = handler.design if arrivals.has_key else None
        recognised = _recognised(design, arrivals.repeats)
        unrecognised = arrivals.repeats - recognised
        meets_record = recognised or _recognised(design, route.early_repeats)
        most_requests = arrivals.most_requests if meets_record else 1

        for act, searched in self._search(handler.name, bool(design), most_requests):
            traces, repeats = dict(searched), unrecognised
            if not recognised:
                traces.pop("duplicate", None)  # only a request that had no effect is retried
            if "duplicate" in traces:
                repeats |= recognised
            if unrecognised:
                why = _why_unrecognised(handler, arrivals)
                traces["duplicate"] = (TraceStep(handler.name, why, act),)
            if repeats:
                traces["duplicate"] = arrivals.how_repeated + traces["duplicate"]
            if arrivals.how_lost:
                traces.setdefault("lost_work", arrivals.how_lost)
            if arrivals.how_stuck:
                traces = {"stuck": arrivals.how_stuck, **traces}
            if act.route:
                onward = _arrivals_by(handler, act, act.route, arrivals.has_key, repeats, traces)
                yield from self.visit(act.route, onward, path)
            else:
                yield Finding(act.name, path, route.key, arrivals.has_key, traces)

    def _search_handler(
        self, service: str, keeps_record: bool, most_requests: int | None
    ) -> list[tuple[Act, dict[CheckedHarm, Trace]]]:
        handler = self._system.handlers[service]
        design = _searchable(handler.design) if handler.design and keeps_record else _NO_RECORD
        threats = handler.threats
        conditions = Conditions(
            most_requests,
            overlap="overlap" in threats,
            lapses=handler.lapses,
            slow="slow" in threats or ("overlap" in threats and not handler.has_lease),
            long_lease="long-lease" in threats,
            expiry="expiry" in threats,
            resets="reset" in threats,
        )
        outlines = [
            (act, self._outline(handler, design, index))
            for index, act in enumerate(handler.acts)
            if act.is_judged
        ]
        searched = []
        for act, outline in dict.fromkeys(outlines):
            traces = {
                harm: tuple(TraceStep(service, what, act, request) for what, request in events)
                for harm, events in counterexamples(design, outline, conditions).items()
            }
            if "stuck" in traces and design.recovery != "none":
                traces["stuck"] += (TraceStep(service, "long-lease", act),)
            searched.append((act, traces))
        return searched

    def _outline(self, handler: Handler, design: Design, index: int) -> Outline:
        """Cut a handler down to the act at `index`, the commit and the next checkpoint."""
        acts, judged, threats = handler.acts, handler.acts[index], handler.threats
        kinds = [act.kind for act in acts]
        kept = [index, kinds.index("commit")]
        if "checkpoint" in kinds[index:]:
            kept.append(kinds.index("checkpoint", index))
        kept.sort()

        gaps = []
        for start, end in zip([0, *kept], [*kept, len(acts)], strict=True):
            other_calls = (acts[n] for n in range(start, end) if kinds[n] == "call" and n != index)
            call_throws = any(not call.continues_if_failed for call in other_calls)
            throws = "error" in threats and any(act.then.throws for act in acts[start:end])
            dies = any(act.then.dies for act in acts[start:end])
            if end == index and judged.kind == "call":
                dies = dies or judged.then.dies  # it may as well die while it waits
            throws = throws or (call_throws and "failed-call" in threats)
            gaps.append(Gap(throws, dies and "crash" in threats))

        endings: list[CallEnding] = []
        if judged.route and judged.kind == "call":
            endings.append("succeeds")
            # An early success matters only to a design that looks for the call's effects.
            if design.recovery == "reconcile" and self._answers_early(judged.route.callee):
                endings.append("succeeds-early")
            if "failed-call" in threats:
                endings += ["fails", "fails-after-effect"]
        steps = [kind for n, kind in enumerate(kinds) if n in kept and kind != "work"]
        return Outline(
            # An outbox's row is saved as an effect is, so one search serves both.
            steps=(*("effect" if step == "outbox" else step for step in steps), "answer"),
            gaps=tuple(gaps),
            has_other_effects=design.recovery == "reconcile" and sum(a.is_judged for a in acts) > 1,
            call_endings=tuple(endings),
            continues_if_call_fails=judged.continues_if_failed,
        )

    def _can_answer_early(self, service: str) -> bool:
        """Whether a service can say that all is done while some effect is yet to happen."""
        handler = self._system.handlers[service]
        kinds = [act.kind for act in handler.acts]
        acts_after_commit = any(act.is_judged for act in handler.acts[kinds.index("commit") :])
        acknowledges = handler.design and handler.design.busy == "acknowledge"
        if acts_after_commit or acknowledges or "outbox" in kinds:
            return True
        return any(
            act.continues_if_failed or self._answers_early(act.route.callee)
            for act in handler.acts
            if act.route
        )


@cache
def _searchable(design: Design) -> Design:
    """A study's retention decides whether records expire, and a third store adds nothing."""
    return replace(design, expires="yes", stores=min(design.stores, 2))


def _recognised(design: Design | None, repeats: frozenset[RepeatKey]) -> frozenset[RepeatKey]:
    """Return the repeats that are filed under the same record as the first request."""
    if not design:
        return NO_REPEATS
    return repeats if design.identity == "operation" else repeats & SAME_KEY


def _why_unrecognised(handler: Handler, arrivals: _Arrivals) -> Consequence:
    if not handler.design:
        return "no-record"
    return "new-key" if arrivals.has_key else "no-key"


def _arrivals_by(
    caller: Handler,
    call: Act,
    route: Route,
    caller_has_key: bool,
    repeats: frozenset[RepeatKey],
    traces: dict[CheckedHarm, Trace],
) -> _Arrivals:
    """Return what a call brings to its callee, given the repeats that make it happen again."""
    if repeats and route.key != "forwarded":
        repeats = SAME_KEY if route.key == "per-operation" else NEW_KEY
    how_lost = traces.get("lost_work", ())
    if call.kind == "outbox" and route.may_give_up and not how_lost:
        how_lost = (TraceStep(caller.name, "outbox-gives-up", call),)
    return _Arrivals(
        has_key=caller_has_key if route.key == "forwarded" else route.key != "none",
        repeats=route.repeats | repeats,
        how_repeated=traces.get("duplicate", (TraceStep(caller.name, "retries-call", call),)),
        how_lost=how_lost,
        how_stuck=traces.get("stuck", ()),
    )
