"""From spans to calls, their attempts at each layer, and the runs of handlers that they caused.

Clocks differ between hosts, so a time on one host is never compared with a time on its caller's.
Only their durations are.
"""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from statistics import mode

from msgspec import Struct

from receipt_gap_commands.learn.spans import (
    CANCELLED,
    CLIENT,
    ERROR,
    FAILED,
    INNER_TIMEOUT,
    INTERNAL,
    OK,
    PRODUCER,
    PROXY,
    SERVER,
    TIMED_OUT,
    Operation,
    Outcome,
    Span,
)

_HANDLERS = (SERVER, PROXY)
_ENOUGH_TO_SHOW_A_CALLEE = 200  # sends of one operation
_by_start = attrgetter("start")

# The operation of a handler, or None for the jobs' own sender; and the operation that it calls.
Link = tuple[Operation | None, Operation]


class Attempt(Struct, gc=False):
    """One attempt as its sender saw it."""

    start: float
    end: float
    outcome: Outcome

    @property
    def seconds(self) -> float:
        """How long its sender waited."""
        return self.end - self.start


class Run(Struct, gc=False):
    """What one send led to. With no span from the server, the sender's span stands in."""

    span: Span
    attempt: Attempt  # of the innermost layer
    outcome: Outcome  # at the server, as far as is known
    calls: Sequence["Call"] = ()

    @property
    def is_traced(self) -> bool:
        """Whether the server's own span was seen."""
        return self.span.kind is SERVER

    def calls_to(self, callee: Operation) -> list["Call"]:
        """Return its calls of one operation, in order."""
        return [call for call in self.calls if call.callee == callee]


class Call(Struct, gc=False):
    """All the attempts of one operation, through all its layers."""

    callee: Operation
    spans: list[Span]  # the outermost layer's attempts
    runs: list[Run]  # one for each send
    may_be_repeat: bool = False  # of the call before it, although that was not seen to fail

    @property
    def start(self) -> float:
        """When its first attempt began."""
        return self.spans[0].start

    @property
    def end(self) -> float:
        """When its last attempt ended."""
        return self.spans[-1].end

    @property
    def has_failed(self) -> bool:
        """Whether its last attempt failed."""
        return self.spans[-1].outcome in FAILED


@dataclass
class LayerSamples:
    """What one layer of one link was seen to do."""

    sender: str
    depth: int
    # False if its attempts show only as the server's spans, as with a retry inside a library.
    has_own_spans: bool
    # Most calls are answered at their first attempt, and only their seconds are kept.
    answered_at_once: "array[float]" = field(default_factory=lambda: array("d"))
    other_calls: list[list[Attempt]] = field(default_factory=list)


def with_descendants(roots: Iterable[Span]) -> Iterator[Span]:
    """Yield these spans, and all that lie below them."""
    pending = list(roots)
    while pending:
        span = pending.pop()
        pending += span.children
        yield span


def link_spans(spans: list[Span]) -> list[Span]:
    """Give each span of a trace its children, and return those that have no parent among them.

    A span that is there twice counts once. Spans within one process are left out.
    """
    by_id = {span.id: span for span in spans}
    roots = []
    for span in sorted(by_id.values(), key=_by_start):
        parent = by_id.get(span.parent)
        if parent is None or parent is span:
            roots.append(span)
            continue
        span.id = span.parent = 0  # which frees their memory
        if isinstance(parent.children, list):
            parent.children.append(span)
        else:
            parent.children = [span]
    for root in roots:
        _drop_local_spans(root)
        if _wraps_calls(root):
            root.kind = SERVER
    return roots


def _drop_local_spans(span: Span) -> None:
    """Leave only calls and handlers below a span, and decide whether it is a handler itself."""
    if span.kind is INTERNAL:
        span.kind = SERVER
    if span.children:
        span.children = tuple(sorted(_remote_descendants(span, span), key=_by_start))
    # If an application has no spans, its sidecar's stands for its handler.
    if (
        span.kind is PROXY
        and span.operation.peer == "inbound"
        and not any(c.kind is SERVER or c.operation.peer == "inbound" for c in span.children)
    ):
        span.kind = SERVER


def _remote_descendants(span: Span, owner: Span) -> Iterator[Span]:
    """Yield the nearest spans below this one that are more than work in the owner's process."""
    for child in span.children:
        is_local = child.kind is INTERNAL or child.kind is owner.kind is SERVER
        if is_local and child.operation.service == owner.operation.service:
            yield from _remote_descendants(child, owner)
        else:
            _drop_local_spans(child)
            yield from child.children if _wraps_calls(child) else (child,)


def _wraps_calls(span: Span) -> bool:
    """Return whether a client's span covers several requests, as a library's method may."""
    if len(span.children) < 2 or span.kind is not CLIENT:
        return False
    requests = [child for child in span.children if child.kind is CLIENT and _is_request(child)]
    return len(split_into_calls(requests)) > 1


def _is_request(span: Span) -> bool:
    """Return whether a client's span is more than a step toward a request, such as a connect."""
    return bool(span.operation.verb or span.children)


def split_into_calls(spans: Sequence[Span], only_if_marked: bool = False) -> list[list[Span]]:
    """Group a handler's outgoing spans, each with its retries.

    A span is a retry of the last one to the same target if it is marked as one, or if that one had
    failed by then. After a success, it is the next call of a loop.
    """
    if len(spans) == 1:
        return [[spans[0]]]
    calls: list[list[Span]] = []
    latest: dict[tuple[Operation, int], list[Span]] = {}
    failed = defaultdict[tuple[Operation, int], list[list[Span]]](list)
    for span in spans:
        key = span.operation, span.target
        call = None
        if key in latest and (span.is_resend or not only_if_marked):
            # A sender's spans may overlap by a little, but a server's goes on after it is given up.
            ended_by = span.end if span.kind in _HANDLERS else span.start + 0.001
            call = next((each for each in failed[key] if each[-1].end <= ended_by), None)
            if call:
                failed[key].remove(call)
            elif span.is_resend:
                call = latest[key]
        if call is None:
            call = []
            calls.append(call)
        call.append(span)
        latest[key] = call
        if span.outcome in FAILED:
            failed[key].append(call)
    return calls


def _next_layer(span: Span) -> Sequence[Span]:
    """Return the attempts that were made to carry out this one, which may go to several callees."""
    children = span.children
    if not children or span.kind is SERVER:
        return ()
    if len(children) == 1 and children[0].kind in _HANDLERS:
        return children
    if handlers := [child for child in children if child.kind in _HANDLERS]:
        return handlers
    if span.kind is PROXY:
        # Envoy's spans for a check of the caller's rights, or for a mirror, have other names.
        return [each for each in children if each.operation.name.startswith("router ")] or children
    return [child for child in children if _is_request(child)]


def _handlers_reached(spans: Sequence[Span]) -> dict[Operation, None]:
    """Return the operations that these attempts reached, in order."""
    reached: dict[Operation, None] = {}
    for span in spans:
        if span.kind is SERVER:
            reached[span.operation] = None
        elif span.children:
            reached |= _handlers_reached(_next_layer(span))
    return reached


class Callees:
    """Names the operation that some attempts were for, even if none of them reached it."""

    def __init__(self, roots: Iterable[Span]) -> None:
        reached = defaultdict[Operation, list[Operation]](list)
        self._succeeded: set[Operation] = set()
        for span in with_descendants(roots):
            if span.kind is SERVER:
                if span.outcome is OK:
                    self._succeeded.add(span.operation)
            elif span.children and len(reached[span.operation]) < _ENOUGH_TO_SHOW_A_CALLEE:
                reached[span.operation] += _handlers_reached([span])
        self._usual = {sent: mode(handlers) for sent, handlers in reached.items() if handlers}

    def calls_among(
        self, spans: Sequence[Span], caller: Operation | None
    ) -> Iterator[tuple[Operation, list[Span]]]:
        """Yield the callee and the attempts of each call that one sender's spans make."""
        for attempts in split_into_calls(spans):
            for callee in self._callees_of(attempts, caller):
                yield callee, attempts

    def _callees_of(self, spans: Sequence[Span], caller: Operation | None) -> Collection[Operation]:
        """Return the callee, or for a message each of its consumers."""
        sent, reached = spans[0].operation, _handlers_reached(spans)
        if not self._succeeded.issuperset(reached) and (usual := self._usual.get(sent)):
            # A request that fails before it is routed has a server's span of another name.
            unrouted = {each for each in reached if each.service == usual.service} - self._succeeded
            reached = dict.fromkeys(usual if each in unrouted else each for each in reached)
        if reached:
            return reached
        if sent not in self._usual:
            # Some programs trace a database by a span of their own, under its name.
            is_stand_in = caller and caller.service != sent.service
            service = sent.peer or (sent.service if is_stand_in else "external")
            self._usual[sent] = Operation(service, sent.name, sent.verb)
        return (self._usual[sent],)


class Observer:
    """Follows calls down to the handlers, and keeps samples of each layer and each operation."""

    def __init__(self, callees: Callees, loops: Collection[Link] = ()) -> None:
        """On the links in `loops`, only a span that is marked as a retry is taken for one."""
        self.runs = defaultdict[Operation, list[Run]](list)
        self.layers = defaultdict[Link, dict[tuple[str, bool], LayerSamples]](dict)
        self._callees, self._loops = callees, loops

    def call(self, spans: list[Span], caller: Operation | None, callee: Operation) -> Call:
        """Record the call whose outermost attempts are these."""
        call = Call(callee, spans, [])
        self._follow(spans, None, call, caller, 0)
        self.runs[callee] += call.runs
        return call

    def _calls_of(self, handler: Span) -> list[Call]:
        calls, caller = list[Call](), handler.operation
        for callee, spans in self._callees.calls_among(handler.children, caller):
            if len(spans) > 1 and (caller, callee) in self._loops:
                rounds = split_into_calls(spans, only_if_marked=True)
                calls += (self.call(attempts, caller, callee) for attempts in rounds)
            else:
                calls.append(self.call(spans, caller, callee))
        return calls

    def _follow(
        self,
        spans: Sequence[Span],
        parent: Span | None,
        call: Call,
        caller: Operation | None,
        depth: int,
    ) -> Attempt:
        """Record one call of one layer, and all that lies inside it. Return its last attempt."""
        has_own_spans = spans[0].kind not in _HANDLERS
        attempts = _own_attempts(spans) if has_own_spans else _implied_attempts(spans, parent)
        last = attempts[-1]
        if last.outcome is CANCELLED and not (parent or caller):
            last.outcome = TIMED_OUT  # It is the job's sender that has left.
        for span, attempt in zip(spans, attempts, strict=True):
            inner = _next_layer(span)
            if len(inner) > 1 or (inner and inner[0].operation != call.callee):
                inner = [s for s in inner if s.kind is not SERVER or s.operation == call.callee]
            if inner:
                inner_outcome = self._follow(inner, span, call, caller, depth + 1).outcome
                if span.outcome in FAILED and inner_outcome in (TIMED_OUT, INNER_TIMEOUT):
                    attempt.outcome = INNER_TIMEOUT
            elif span.kind is SERVER:
                calls = self._calls_of(span) if span.children else ()
                call.runs.append(Run(span, attempt, span.outcome, calls))
            else:
                call.runs.append(Run(span, attempt, attempt.outcome))
        outer = parent.operation if parent else caller
        sender = spans[0].operation if has_own_spans else outer
        name = sender.service if sender else ""
        layers = self.layers[caller, call.callee]
        layer = layers.get((name, has_own_spans))
        if not layer:
            layer = layers[name, has_own_spans] = LayerSamples(name, depth, has_own_spans)
        if len(attempts) == 1 and last.outcome not in FAILED:
            layer.answered_at_once.append(last.seconds)
        else:
            layer.other_calls.append(attempts)
        return last


def _own_attempts(spans: Sequence[Span]) -> list[Attempt]:
    """Return the attempts of a sender that has a span for each."""
    attempts = []
    for span in spans:
        outcome = span.outcome
        if outcome is CANCELLED and span is not spans[-1]:
            outcome = TIMED_OUT  # Its sender went on, so it was the sender that gave up.
        elif outcome is ERROR and not span.has_status and span.children:
            outcome = TIMED_OUT if span.children[-1].seconds > span.seconds else ERROR
        attempts.append(Attempt(span.start, span.end, outcome))
    return attempts


def _implied_attempts(spans: Sequence[Span], parent: Span | None) -> list[Attempt]:
    """Return the attempts of a sender that has no span for each, from the server's spans."""
    attempts = []
    for span, following in pairwise(spans):
        has_failed = span.outcome in FAILED and span.outcome is not CANCELLED
        outcome = span.outcome if has_failed and span.end <= following.start else TIMED_OUT
        attempts.append(Attempt(span.start, min(span.end, following.start), outcome))
    last = spans[-1]
    if parent is None or parent.kind is PRODUCER:
        return [*attempts, Attempt(last.start, last.end, last.outcome)]
    seconds = max(parent.seconds - (last.start - spans[0].start), 0)
    outcome = parent.outcome
    if outcome is ERROR and not parent.has_status and last.seconds > seconds:
        outcome = TIMED_OUT
    if outcome is TIMED_OUT and parent.kind is not PROXY:
        # The timeout is the parent's, unless this attempt had as long as an earlier one.
        earlier = [attempt.seconds for attempt in attempts if attempt.outcome is TIMED_OUT]
        if not earlier or seconds < 0.8 * min(earlier):
            outcome = CANCELLED
    return [*attempts, Attempt(last.start, last.start + seconds, outcome)]
