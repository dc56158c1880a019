"""What can happen to each effect of services that call services, with no clock.

Each handler is searched by itself. What it can do twice, and under which keys, is what the service
that it calls has to face. A lone receiver is a system with one handler.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple, cast

from receipt_gap.lab.designs import Design
from receipt_gap.lab.handlers import (
    HANDLER_HARMS,
    Conditions,
    HandlerEvent,
    Happening,
    counterexamples,
)
from receipt_gap.lab.machine import CallEnding, CheckedHarm, Gap, HandlerStep, Outline
from receipt_gap.lab.search import Threat

RepeatKey = Literal["same", "new"]  # the key that a repeat carries, beside the first request's
SAME_KEY: frozenset[RepeatKey] = frozenset(["same"])
NEW_KEY: frozenset[RepeatKey] = frozenset(["new"])
NO_REPEATS: frozenset[RepeatKey] = frozenset()

SystemThreat = Literal[Threat, "reset", "failed-call", "long-lease", "late-answer"]
ActKind = Literal["work", "join", HandlerStep]  # a `join` waits for the parallel calls before it
# What a service remembers of a request when its repeat comes.
_Memory = Literal["record", "checkpoint", "nothing"]
# What happens between handlers, or follows from a search without being one of its steps.
Consequence = Literal[
    "new-key",
    "no-key",
    "no-record",
    "retries-call",
    "outbox-gives-up",
    "outbox-always-fails",
    "outbox-hangs",
    "outbox-is-blocked",
    "long-lease",
    "key-is-used",
    "key-swallows",
    "unordered",
    "given-up",
    "caller-dies",
    "outbox-lags",
    "newer-writes",
    "overwrites",
]
_NO_RECORD = Design(reserve="no", expires="yes")
_KEYS_THAT_LAST = ("per-operation", "per-entity")  # every run of a handler sends the same one


@dataclass(frozen=True)
class Route:
    """A stack of retry layers, as the service that it calls sees it."""

    callee: str
    key: str  # none, forwarded, per-entity, per-operation, per-call or per-attempt
    repeats: frozenset[RepeatKey]  # what its retries can send once the effect may have happened
    early_repeats: frozenset[RepeatKey] = NO_REPEATS  # and after an error before the effect
    why_undelivered: Consequence | None = None  # why an outbox may never get a request through
    may_land_late: bool = False  # whether a request can go on after its call has ended


@dataclass(frozen=True)
class Act:
    """A step of a handler, and the faults that can strike once it is done."""

    kind: ActKind
    name: str = ""
    then: Gap = Gap()
    route: Route | None = None
    continues_if_failed: bool = False
    undo: Route | None = None
    overwrites: str = "no"  # no, yes or if-newer

    @property
    def is_judged(self) -> bool:
        """Whether it does something that can be repeated or lost."""
        return self.kind in ("effect", "call", "outbox")

    @property
    def throws_if_call_fails(self) -> bool:
        """Whether it waits for a call, and ends the handler if that fails."""
        return self.kind in ("call", "join") and not self.continues_if_failed


@dataclass(frozen=True)
class Handler:
    """One service: its design, its steps and the threats that it faces."""

    name: str
    design: Design | None
    acts: tuple[Act, ...]  # with two rounds of a batch, and always a commit
    threats: frozenset[SystemThreat]
    has_lease: bool = False  # without one, a claim that a fix lets lapse may do so at any time
    lapses: bool = True  # whether a request can come after a claim has lapsed
    is_one_step: bool = False  # whether its design only stands for recording a key as it acts

    @property
    def checkpoints_by_job(self) -> bool:
        """Whether it has a checkpoint and no design, so that any repeat starts from there."""
        return not self.design and any(act.kind == "checkpoint" for act in self.acts)


class System(NamedTuple):
    """The policy's route to the first service, and every service's handler."""

    entry: Route
    handlers: Mapping[str, Handler]
    most_sends: int | None = None  # by the policy, if they are few enough to matter
    is_ordered: bool = False  # whether a job starts only once its entity's earlier ones have ended
    tolerated: frozenset[tuple[str, str]] = frozenset()  # the effects and harms to overlook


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
    overwrites: bool = False  # if so, it can be stale, and is never a duplicate
    has_undo: bool = False  # if so, it can be left standing

    @property
    def judged_harms(self) -> list[CheckedHarm]:
        """The harms that make sense for this effect."""
        applies = {
            "duplicate": not self.overwrites,
            "stale": self.overwrites,
            "left_standing": self.has_undo,
        }
        return [harm for harm in HANDLER_HARMS if applies.get(harm, True)]


class _Arrivals(NamedTuple):
    """The requests that reach a service, and the harm that its callers can already have done."""

    has_key: bool
    repeats: frozenset[RepeatKey]
    most_requests: int | None = None
    how_repeated: Trace = ()
    how_lost: Trace = ()  # how a success is answered though this service is never called
    how_stuck: Trace = ()
    how_late: Trace = ()  # how a request is still at work when a newer job of its entity writes
    how_left_standing: Trace = ()
    has_undo: bool = False
    has_entity_key: bool = False


def judge(system: System) -> list[Finding]:
    """Return a finding for each effect and each way that leads to it."""
    entry = system.entry
    how_late: Trace = ()
    if entry.may_land_late or not system.is_ordered:
        why: Consequence = "given-up" if system.is_ordered else "unordered"
        how_late = (TraceStep(entry.callee, why, Act("call", entry.callee)),)
    arrivals = _Arrivals(
        has_key=entry.key != "none",
        repeats=entry.repeats,
        most_requests=system.most_sends,
        how_late=how_late,
        has_entity_key=entry.key == "per-entity",
    )
    distinct = {}  # two calls of one service often lead to the same finding
    for finding in _Walk(system).visit(entry, arrivals, ()):
        for harm in HANDLER_HARMS:
            if (finding.effect, harm) in system.tolerated:
                finding.counterexamples.pop(harm, None)
        happenings = tuple(
            (harm, *((step.service, step.happening, step.request) for step in trace))
            for harm, trace in finding.counterexamples.items()
        )
        distinct[finding.effect, finding.path, finding.key, finding.has_key, happenings] = finding
    return list(distinct.values())


def harms_in(findings: Collection[Finding]) -> set[tuple[str, CheckedHarm]]:
    """Return each effect and harm that has a counterexample."""
    return {(finding.effect, harm) for finding in findings for harm in finding.counterexamples}


def possible_harms(system: System) -> set[tuple[str, CheckedHarm]]:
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
        """Yield a finding for each effect of the route's callee, and of all that it calls."""
        handler = self._system.handlers[route.callee]
        path = (*callers, handler.name)
        for act, traces, repeats in self._harms_of_acts(handler, route, arrivals):
            if act.route:
                if act.kind == "outbox" and (why := self._why_undelivered(act.route)):
                    traces.setdefault("lost_work", _steps(handler, act, why))
                onward = _arrivals_by(handler, act, act.route, arrivals, repeats, traces)
                yield from self.visit(act.route, onward, path)
                continue
            if act.overwrites != "no":
                traces.pop("duplicate", None)
            if act.overwrites == "yes" and arrivals.how_late:
                steps = _steps(handler, act, "newer-writes", "overwrites")
                traces["stale"] = arrivals.how_late + steps
            if arrivals.how_left_standing:
                traces["left_standing"] = arrivals.how_left_standing
            overwrites, has_undo = act.overwrites != "no", arrivals.has_undo
            yield Finding(act.name, path, route.key, arrivals.has_key, traces, overwrites, has_undo)

    def _harms_of_acts(
        self, handler: Handler, route: Route, arrivals: _Arrivals
    ) -> Iterator[tuple[Act, dict[CheckedHarm, Trace], frozenset[RepeatKey]]]:
        """Yield each act with its counterexamples, and the repeats that make it happen again."""
        design = handler.design if arrivals.has_key else None
        memory: _Memory = "record" if design else "nothing"
        if handler.checkpoints_by_job:
            memory = "checkpoint"
        recognised = _recognised(handler, arrivals.has_key, arrivals.repeats)
        unrecognised = arrivals.repeats - recognised
        meets_record = recognised or _recognised(handler, arrivals.has_key, route.early_repeats)
        most_requests = arrivals.most_requests if meets_record else 1
        key_repeats = arrivals.has_key and "same" in arrivals.repeats
        is_swallowed = arrivals.has_entity_key and design and design.identity == "key"

        for act, searched in self._search(handler.name, memory, most_requests, key_repeats).items():
            traces, repeats = dict(searched), unrecognised
            if not recognised:
                traces.pop("duplicate", None)  # only a request that had no effect is retried
            if "duplicate" in traces:
                repeats |= recognised
            if unrecognised and act.undo:
                # Runs that know nothing of each other can still undo each other's calls.
                afresh = self._search(handler.name, "nothing", arrivals.most_requests, key_repeats)
                traces = afresh[act] | traces
            if unrecognised:
                traces["duplicate"] = _steps(handler, act, _why_unrecognised(handler, arrivals))
            if repeats:
                traces["duplicate"] = arrivals.how_repeated + traces["duplicate"]
            if is_swallowed:
                traces["lost_work"] = _steps(handler, act, "key-is-used", "key-swallows")
            if arrivals.how_lost:
                traces.setdefault("lost_work", arrivals.how_lost)
            if arrivals.how_stuck:
                traces = {"stuck": arrivals.how_stuck, **traces}
            yield act, traces, repeats

    def _search_handler(
        self, service: str, memory: _Memory, most_requests: int | None, key_repeats: bool
    ) -> dict[Act, dict[CheckedHarm, Trace]]:
        """Return a counterexample for each harm to each act, in any round of a batch."""
        handler = self._system.handlers[service]
        has_record = memory == "record"
        design = _searchable(handler.design) if handler.design and has_record else _NO_RECORD
        threats = handler.threats
        conditions = Conditions(
            most_requests,
            overlap="overlap" in threats,
            lapses=handler.lapses,
            slow="slow" in threats or ("overlap" in threats and not handler.has_lease),
            long_lease="long-lease" in threats,
            expiry="expiry" in threats,
            resets="reset" in threats,
            late_answers="overlap" in threats or "late-answer" in threats,
        )
        searched: dict[Act, dict[CheckedHarm, Trace]] = {}
        for index, act in enumerate(handler.acts):
            if not act.is_judged:
                continue
            outline = self._outline(handler, design, index, memory, key_repeats)
            traces = searched.setdefault(act, {})
            for harm, events in counterexamples(design, outline, conditions).items():
                trace = _trace(handler, act, events)
                if harm == "stuck" and design.recovery != "none":
                    trace += _steps(handler, act, "long-lease")
                traces.setdefault(harm, trace)
        return searched

    def _outline(
        self, handler: Handler, design: Design, index: int, memory: _Memory, key_repeats: bool
    ) -> Outline:
        """Cut a handler down to the act at `index`, the commit and the next checkpoint."""
        acts, judged, threats = handler.acts, handler.acts[index], handler.threats
        kinds = [act.kind for act in acts]
        kept = [index, kinds.index("commit")]
        if memory != "nothing" and "checkpoint" in kinds[index:]:
            kept.append(kinds.index("checkpoint", index))
        kept.sort()

        gaps = []
        for start, end in zip([0, *kept], [*kept, len(acts)], strict=True):
            call_throws = any(acts[n].throws_if_call_fails for n in range(start, end) if n != index)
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
            if judged.undo and self._recognises_second_call(judged.route, key_repeats):
                endings.append("succeeds-undone")
            if "failed-call" in threats:
                endings += ["fails", "fails-after-effect"]
        steps = [cast(HandlerStep, kinds[n]) for n in kept]
        return Outline(
            # An outbox's row is saved as an effect is, so one search serves both.
            steps=(*("effect" if step == "outbox" else step for step in steps), "answer"),
            gaps=tuple(gaps),
            has_other_effects=design.recovery == "reconcile" and sum(a.is_judged for a in acts) > 1,
            call_endings=tuple(endings),
            continues_if_call_fails=judged.continues_if_failed,
            undoes_call=judged.undo is not None,
            undo_can_land_late=judged.undo is not None and judged.undo.may_land_late,
            keeps_record=memory == "record",
        )

    def _recognises_second_call(self, route: Route, key_repeats: bool) -> bool:
        """Whether the callee can take the call of a later run for a repeat of an earlier one."""
        is_same = key_repeats if route.key == "forwarded" else route.key in _KEYS_THAT_LAST
        callee = self._system.handlers[route.callee]
        return bool(_recognised(callee, route.key != "none", SAME_KEY if is_same else NEW_KEY))

    def _why_undelivered(self, outbox: Route) -> Consequence | None:
        if outbox.why_undelivered:
            return outbox.why_undelivered
        return "outbox-is-blocked" if self._can_fail_for_good(outbox.callee) else None

    def _can_fail_for_good(self, service: str) -> bool:
        """Whether a stored error or a dead claim, here or further on, can fail every retry."""
        handler = self._system.handlers[service]
        design, threats, acts = handler.design, handler.threats, handler.acts
        if design and design.transaction == "none":
            dies = "crash" in threats and any(act.then.dies for act in acts)
            throws = "error" in threats and any(act.then.throws for act in acts)
            throws |= "failed-call" in threats and any(act.throws_if_call_fails for act in acts)
            keeps_claim = design.reserve == "yes" and design.recovery == "none"
            stores_error = design.on_error == "store" and "expiry" not in threats
            keeps_error = stores_error or (keeps_claim and design.on_error == "keep")
            if (keeps_claim and dies) or (keeps_error and throws):
                return True
        callees = {act.name for act in acts if act.kind == "call"}
        return any(map(self._can_fail_for_good, callees))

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


def _steps(handler: Handler, act: Act, *consequences: Consequence) -> Trace:
    return tuple(TraceStep(handler.name, consequence, act) for consequence in consequences)


def _trace(handler: Handler, act: Act, events: list[HandlerEvent]) -> Trace:
    """Return a search's events as steps, without those of a transaction that only stands in."""
    steps = []
    for happening, request in events:
        if handler.is_one_step and happening == "uncommitted":
            continue
        if handler.is_one_step and happening == "completed":
            happening = "acted"
        elif not handler.design and happening == "completed":
            continue
        steps.append(TraceStep(handler.name, happening, act, request))
    return tuple(steps)


def _recognised(
    handler: Handler, has_key: bool, repeats: frozenset[RepeatKey]
) -> frozenset[RepeatKey]:
    """Return the repeats that meet the record or the checkpoint of the first request."""
    if handler.checkpoints_by_job:
        return repeats
    if not (handler.design and has_key):
        return NO_REPEATS
    return repeats if handler.design.identity == "operation" else repeats & SAME_KEY


def _why_unrecognised(handler: Handler, arrivals: _Arrivals) -> Consequence:
    if not handler.design:
        return "no-record"
    return "new-key" if arrivals.has_key else "no-key"


def _why_late(caller: Handler, call: Act, route: Route) -> Trace:
    """Return how a call's request can still be at work once its caller's job has ended."""
    if call.kind == "outbox":
        return _steps(caller, call, "outbox-lags")
    if route.may_land_late:
        return (TraceStep(route.callee, "given-up", call),)
    if call.then.dies and "crash" in caller.threats:
        return _steps(caller, call, "caller-dies")
    return ()


def _arrivals_by(
    caller: Handler,
    call: Act,
    route: Route,
    at_caller: _Arrivals,
    repeats: frozenset[RepeatKey],
    traces: dict[CheckedHarm, Trace],
) -> _Arrivals:
    """Return what a call brings to its callee, given the repeats that make it happen again."""
    is_forwarded = route.key == "forwarded"
    if repeats and not is_forwarded:
        repeats = SAME_KEY if route.key in _KEYS_THAT_LAST else NEW_KEY
    return _Arrivals(
        has_key=at_caller.has_key if is_forwarded else route.key != "none",
        repeats=route.repeats | repeats,
        how_repeated=traces.get("duplicate", _steps(caller, call, "retries-call")),
        how_lost=traces.get("lost_work", ()),
        how_stuck=traces.get("stuck", ()),
        how_late=at_caller.how_late or _why_late(caller, call, route),
        how_left_standing=traces.get("left_standing", ()),
        has_undo=call.undo is not None,
        has_entity_key=at_caller.has_entity_key if is_forwarded else route.key == "per-entity",
    )
