"""The search of every ordering of the retries that reach one handler under one key.

The requests are all alike, so they have no names. Any number may arrive, and a few run at once.
"""

from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Literal, NamedTuple, cast, get_args

from receipt_gap.lab.designs import Design
from receipt_gap.lab.explorer import Numbering, explore
from receipt_gap.lab.machine import (
    NEW,
    Action,
    CheckedHarm,
    Event,
    Machine,
    Outline,
    Progress,
    Record,
    Result,
    Shared,
    UndoEnding,
    put,
)
from receipt_gap.lab.scenario import USUAL

MOST_AT_ONCE = 3
# A running request is known by its position among the others. This stands for any that has ended.
_ENDED_REQUEST = MOST_AT_ONCE
HANDLER_HARMS: tuple[CheckedHarm, ...] = (
    "duplicate",
    "lost_work",
    "stuck",
    "stale",
    "left_standing",
)

# A step is known by the machine's result, unless its event or the record that it met says more.
_TellingEvent = Literal["lose", "fail", "reset", "succeeds-undone", "late-undo", UndoEnding]
Happening = Literal[
    Result,
    _TellingEvent,
    "takes-over",
    "releases",
    "reconciled",
    "call-succeeds",
    "call-fails",
    "ignores-failure",
]


class Conditions(NamedTuple):
    """What the times of a study allow to happen around a handler."""

    most_requests: int | None  # None is any number
    overlap: bool
    lapses: bool  # whether a request can come after a claim has lapsed
    slow: bool  # whether a claim can lapse while its owner runs
    long_lease: bool  # whether every retry can be over before a claim lapses
    expiry: bool
    resets: bool
    late_answers: bool  # whether a success can still be heard once a retry has arrived


class HandlerEvent(NamedTuple):
    """One step of a counterexample. Requests are counted from 1, as they arrive."""

    happening: Happening
    request: int | None  # None if only time passes


class _Move(NamedTuple):
    happening: Happening
    who: int | None  # a position among those running, where one past the last is an arrival
    request: int | None  # the number of its store and progress afterwards, if it goes on
    shared: int


# The numbers of the running requests and of what is shared, and how many more may arrive.
_State = tuple[tuple[int, ...], int, int | None]


class _Retries:
    """The machine's moves that the conditions allow. Each is worked out once."""

    def __init__(self, design: Design, outline: Outline, conditions: Conditions) -> None:
        self._machine = Machine(design, [USUAL["first"]] * (MOST_AT_ONCE + 1), outline)
        self._conditions, self._stores = conditions, range(design.stores)
        self._can_undo = outline.can_undo
        self._at_once = MOST_AT_ONCE if conditions.overlap else 1
        self._shared, self._requests = Numbering[Shared](), Numbering[tuple[int, Progress]]()
        self._arrivals, self._steps = cache(self._work_out_arrivals), cache(self._work_out_steps)
        self._time, self._harms = cache(self._work_out_time), cache(self._work_out_harms)
        empty = self._shared.number(self._machine.empty)
        self.initial: _State = (), empty, conditions.most_requests

    def successors(self, state: _State) -> Iterator[tuple[_Move, _State]]:
        running, shared, to_come = state
        # Only an undo can do a new kind of harm after a duplicate.
        if self._shared.values[shared].effects[0] > 1 and not self._can_undo:
            return
        if len(running) < self._at_once and to_come != 0:
            still_to_come = None if to_come is None else to_come - 1
            for move in self._arrivals(shared, len(running)):
                joined = running if move.request is None else (*running, move.request)
                yield move, (joined, move.shared, still_to_come)
        for who, request in enumerate(running):
            others = running[:who] + running[who + 1 :]
            for move in self._steps(shared, who, request):
                after = others if move.request is None else put(running, who, move.request)
                yield move, (after, move.shared, to_come)
        for move in self._time(shared):
            yield move, (running, move.shared, to_come)

    def has_harm(self, harm: CheckedHarm, state: _State) -> bool:
        running, shared, _ = state
        return harm in self._harms(shared, not running)

    def _work_out_harms(self, shared: int, is_quiet: bool) -> list[CheckedHarm]:
        awaits_leases = not self._conditions.long_lease
        return self._machine.violations(self._shared.values[shared], is_quiet, awaits_leases)

    def _work_out_arrivals(self, shared: int, who: int) -> list[_Move]:
        if not self._conditions.late_answers:
            # The sender has retried, so it never heard any earlier success.
            shared = self._shared.number(self._shared.values[shared]._replace(promised=frozenset()))
        actions = []
        for store in self._stores:
            actions += [Action("claim", who, store), Action("resume", who, store)]
        return self._moves(shared, NEW, actions)

    def _work_out_steps(self, shared: int, who: int, request: int) -> list[_Move]:
        store, progress = self._requests.values[request]
        events: list[Event] = ["lose", "fail", *self._machine.next_steps(progress)]
        return self._moves(shared, progress, [Action(event, who, store) for event in events])

    def _work_out_time(self, shared: int) -> list[_Move]:
        conditions, actions = self._conditions, [Action("late-undo", _ENDED_REQUEST, 0)]
        for store, record in enumerate(self._shared.values[shared].records):
            is_abandoned = record and record.owner == _ENDED_REQUEST
            if conditions.lapses and (conditions.slow or is_abandoned):
                actions.append(Action("lapse", _ENDED_REQUEST, store))
            if conditions.expiry:
                actions.append(Action("expire", _ENDED_REQUEST, store))
        if conditions.resets:
            actions.append(Action("reset", _ENDED_REQUEST, 0))
        return self._moves(shared, NEW, actions)

    def _moves(self, shared: int, progress: Progress, actions: Iterable[Action]) -> list[_Move]:
        before, moves = self._shared.values[shared], []
        for action in actions:
            transition = self._machine.step(before, progress, action)
            if transition.result == "nothing":
                continue
            request = None
            if transition.progress.is_running:
                request = self._requests.number((action.store, transition.progress))
            after = _renumbered(transition.shared, action.who if request is None else None)
            if after.effects[0] > 2:  # no rule asks how many duplicates there are
                after = after._replace(effects=(2,))
            happening = _happening(action.event, before.records[action.store], transition.result)
            who = None if action.who == _ENDED_REQUEST else action.who
            moves.append(_Move(happening, who, request, self._shared.number(after)))
        return moves


def _renumbered(shared: Shared, ended: int | None) -> Shared:
    """Close the gap that a request leaves when it ends, and forget who completed each record."""
    records = shared.records
    for store, record in enumerate(shared.records):
        if not record or record.owner == _ENDED_REQUEST:
            continue
        if record.completed or record.owner == ended:
            records = put(records, store, record._replace(owner=_ENDED_REQUEST))
        elif ended is not None and record.owner > ended:
            records = put(records, store, record._replace(owner=record.owner - 1))
    return shared if records is shared.records else shared._replace(records=records)


def _happening(event: Event, met: Record | None, result: Result) -> Happening:
    if event in get_args(_TellingEvent):
        return cast(_TellingEvent, event)
    if event in ("succeeds", "succeeds-early"):
        return "call-succeeds"
    if event in ("fails", "fails-after-effect"):
        return "ignores-failure" if result == "returned" else "call-fails"
    if result == "admitted" and met:
        return "takes-over" if met.lapsed else "releases"
    if result == "replayed" and met and met.lapsed:
        return "reconciled"
    return "acted" if result == "ignored" else result


@cache
def counterexamples(
    design: Design, outline: Outline, conditions: Conditions
) -> dict[CheckedHarm, list[HandlerEvent]]:
    """Return a shortest counterexample for each harm that the handler can do."""
    retries = _Retries(design, outline, conditions)
    if not outline.undoes_call:
        if conditions.most_requests == 1:  # no retry comes to be blocked
            return _search(retries, "duplicate", "lost_work")
        return _search(retries, "duplicate", "lost_work", "stuck")
    without_undo = counterexamples(design, outline._replace(undoes_call=False), conditions)
    if not outline.can_undo:
        return without_undo | _search(retries, "left_standing")
    # An undo multiplies the states, so each search stops at its harm. It leaves claims alone.
    traces = _search(retries, "duplicate") | _search(retries, "lost_work")
    if "stuck" in without_undo:
        traces["stuck"] = without_undo["stuck"]
    return traces | _search(retries, "left_standing")


def _search(retries: _Retries, *harms: CheckedHarm) -> dict[CheckedHarm, list[HandlerEvent]]:
    goals = {harm: partial(retries.has_harm, harm) for harm in harms}
    stop_at = harms if len(harms) == 1 else ()
    paths, _, hit_limit = explore(retries.initial, retries.successors, goals, stop_at=stop_at)
    assert not hit_limit
    return {harm: list(_numbered_by_arrival(path)) for harm, path in paths.items()}


def _numbered_by_arrival(path: list[_Move]) -> Iterator[HandlerEvent]:
    running, arrivals = list[int](), 0
    for happening, who, request, _ in path:
        if who is None:
            yield HandlerEvent(happening, None)
            continue
        if who == len(running):
            arrivals += 1
            running.append(arrivals)
        yield HandlerEvent(happening, running[who])
        if request is None:
            del running[who]
