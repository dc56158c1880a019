"""Every ordering of a handler's runs under one record, as they bear on one of its steps.

The other steps matter only as places to fail, so a handler of any length comes to at most three
actions. Any number of requests may arrive, of which a few run at once.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from receipt_gap.lab.checker import explore
from receipt_gap.lab.designs import Design
from receipt_gap.lab.machine import put
from receipt_gap.lab.search import MAX_STATES

_AT_ONCE = 3
NONE, CLAIMED, LAPSED, DONE, FAILED = range(5)


class Gap(NamedTuple):
    """What can strike between two actions."""

    throws: bool = False
    dies: bool = False


class Outline(NamedTuple):
    design: Design | None  # None keeps no record
    # Of effect, call and outbox, the one that is judged; a commit; and any checkpoint after it.
    actions: tuple[str, ...]
    gaps: tuple[Gap, ...]  # before each action, and after the last
    repeats: bool  # whether more than one request can come
    overlap: bool
    slow: bool  # whether a claim can lapse while its owner runs
    expiry: bool
    resets: bool
    is_alone: bool  # whether the handler has no other effect or call
    call_may_fail: bool = False
    goes_on_if_failed: bool = False
    is_seen_on_success: bool = True  # whether a call's effects have happened once it succeeds


class Run(NamedTuple):
    store: int
    owns: bool
    at: int = 0  # the next action
    is_calling: bool = False
    is_pending: bool = False
    has_committed: bool = False
    skips: bool = False


class State(NamedTuple):
    running: tuple[Run, ...]
    records: tuple[int, ...]  # by store
    places: tuple[bool, ...]  # whether a later run starts after the checkpoint
    times: int = 0  # that the step has been done
    has_landed: bool = False
    is_promised: bool = False
    has_come: bool = False


class Move(NamedTuple):
    event: str
    who: int | None  # a place among those running, where one past the last is an arrival
    after: State
    is_running: bool = False  # afterwards


class _Runs:
    def __init__(self, outline: Outline) -> None:
        self.outline, self.design = outline, outline.design or Design(reserve="no")
        stores = min(self.design.stores, 2)
        self.initial = State((), (NONE,) * stores, (False,) * stores)

    def next_state(self, _: State, move: Move) -> State:
        return move.after

    def properties(self) -> Mapping[str, Callable[[State], bool]]:
        return {
            "duplicate": lambda state: state.times > 1,
            "lost_work": lambda state: (
                state.is_promised and not (state.running or state.has_landed)
            ),
            "stuck": self._is_stuck,
        }

    def _is_stuck(self, state: State) -> bool:
        """Nothing is running or can lapse, and a fresh request is blocked twice running."""
        if state.running or not self.outline.repeats or self.design.recovery != "none":
            return False
        blocked = (move.after for move in self._arrivals(state) if move.event == "blocked")
        return any(move.event == "blocked" for own in blocked for move in self._arrivals(own))

    def actions(self, state: State) -> Iterator[Move]:
        if state.times > 1:
            return
        has_room = len(state.running) < (_AT_ONCE if self.outline.overlap else 1)
        if has_room and (self.outline.repeats or not state.has_come):
            yield from self._arrivals(state)
        for who, run in enumerate(state.running):
            others = state._replace(running=state.running[:who] + state.running[who + 1 :])
            for event, after, own in self._progress(others, run):
                yield _moved(event, who, after, own)
        yield from self._passing_time(state)

    def _passing_time(self, state: State) -> Iterator[Move]:
        outline = self.outline
        for store, record in enumerate(state.records):
            is_live = any(run.owns and run.store == store for run in state.running)
            if (
                record == CLAIMED
                and self.design.recovery != "none"
                and (outline.slow or not is_live)
            ):
                yield Move("lapse", None, state._replace(records=put(state.records, store, LAPSED)))
            forgotten = state._replace(places=put(state.places, store, False))
            if outline.expiry and record in (DONE, FAILED):
                yield Move("expire", None, _written(forgotten, store, NONE))
            elif outline.expiry and state.places[store]:
                yield Move("expire", None, forgotten)
        if outline.resets and (any(state.records) or any(state.places)):
            for store in range(len(state.records)):
                state = _written(state, store, NONE)
            yield Move("reset", None, state._replace(places=self.initial.places))

    def _arrivals(self, state: State) -> Iterator[Move]:
        design, who = self.design, len(state.running)
        state = state._replace(has_come=True)
        for store, record in enumerate(state.records):
            looks = record == LAPSED and design.recovery == "reconcile" and state.has_landed
            if record in (DONE, FAILED):
                yield Move(
                    "replayed", who, state._replace(is_promised=state.is_promised or record == DONE)
                )
            elif record == CLAIMED and design.busy == "acknowledge":
                yield Move("acknowledged", who, state._replace(is_promised=True))
            elif record == CLAIMED:
                frees = design.on_error == "release-any"
                yield Move("blocked", who, _written(state, store, NONE) if frees else state)
            elif looks:
                yield Move(
                    "reconciled", who, _written(state, store, DONE)._replace(is_promised=True)
                )
            if record in (NONE, LAPSED) and not (looks and self.outline.is_alone):
                start = self.outline.actions.index("checkpoint") + 1 if state.places[store] else 0
                claims = design.reserve == "yes"
                after = _written(state, store, CLAIMED) if claims else state
                event = "takes over" if record == LAPSED else "admitted"
                yield _moved(event, who, after, Run(store, claims, start, skips=looks))

    def _progress(self, state: State, run: Run) -> Iterator[tuple[str, State, Run | None]]:
        """`state` is without this run. Each way on gives the run as it then is, if it goes on."""
        outline, gap = self.outline, self.outline.gaps[run.at]
        if gap.dies:
            yield "dies", self._rolled_back(state, run), None
        if gap.throws:
            yield "throws", self._thrown(state, run), None
        onward = run._replace(at=run.at + 1, is_calling=False)
        if run.at == len(outline.actions):
            yield "answers", state._replace(is_promised=True), None
        elif run.is_calling:
            yield from self._returns(state, run, onward)
        elif self.design.fencing == "yes" and not (run.owns or run.has_committed):
            yield "fenced", state, None
        elif (action := outline.actions[run.at]) in ("commit", "checkpoint"):
            state, onward = (
                self._done(state) if run.is_pending else state,
                onward._replace(is_pending=False),
            )
            if action == "commit" and outline.design:
                state, onward = (
                    _written(state, run.store, DONE),
                    onward._replace(owns=False, has_committed=True),
                )
            elif action == "checkpoint" and state.records[run.store] not in (DONE, FAILED):
                state = state._replace(places=put(state.places, run.store, bool(outline.design)))
            if action == "commit":
                state = state._replace(places=put(state.places, run.store, False))
            yield action, state, onward
        elif run.skips:
            yield "skips", state, onward
        elif action == "call":
            yield "does", state._replace(times=state.times + 1), run._replace(is_calling=True)
        elif self.design.transaction == "record-and-effect" and not run.has_committed:
            yield "prepares", state, onward._replace(is_pending=True)
        else:
            yield "does", self._done(state), onward

    def _returns(
        self, state: State, run: Run, onward: Run
    ) -> Iterator[tuple[str, State, Run | None]]:
        landed = state._replace(has_landed=True)
        yield "returns", landed, onward
        if not self.outline.is_seen_on_success:
            yield "returns", state, onward
        for own in (state, landed) if self.outline.call_may_fail else ():
            if self.outline.goes_on_if_failed:
                yield "ignores", own, onward
            else:
                yield "fails", self._thrown(own, run), None

    def _done(self, state: State) -> State:
        is_ignored = self.design.provider_key == "lasting" and state.has_landed
        return state._replace(times=state.times + (not is_ignored), has_landed=True)

    def _rolled_back(self, state: State, run: Run) -> State:
        rolls_back = run.owns and self.design.transaction != "none"
        return _written(state, run.store, NONE) if rolls_back else state

    def _thrown(self, state: State, run: Run) -> State:
        on_error, state = self.design.on_error, self._rolled_back(state, run)
        if run.has_committed or not self.outline.design:
            return state
        if on_error == "store" and self.design.transaction == "none":
            return _written(state, run.store, FAILED)._replace(
                places=put(state.places, run.store, False)
            )
        is_unfinished = state.records[run.store] in (CLAIMED, LAPSED)
        frees = on_error == "release-any" or (on_error == "release" and run.owns)
        return _written(state, run.store, NONE) if frees and is_unfinished else state


def _written(state: State, store: int, record: int) -> State:
    """Whoever owned that record no longer does. The runs keep their order."""
    running = tuple(
        run._replace(owns=False) if run.store == store else run for run in state.running
    )
    return state._replace(running=running, records=put(state.records, store, record))


def _moved(event: str, who: int, after: State, run: Run | None) -> Move:
    if not run:
        return Move(event, who, after)
    running = (*after.running[:who], run, *after.running[who:])
    return Move(event, who, after._replace(running=running), is_running=True)


class Told(NamedTuple):
    event: str
    request: int | None  # counted from 1, as they arrive


@cache
def violations(outline: Outline) -> dict[str, list[Told]]:
    """A shortest story for each property that can be broken."""
    reached = explore(_Runs(outline), MAX_STATES)
    assert not reached.hit_limit
    return {name: list(_told(path)) for name, path in reached.paths.items()}


def _told(path: list[Move]) -> Iterator[Told]:
    running, arrivals = list[int](), 0
    for event, who, _, is_running in path:
        if who is None:
            yield Told(event, None)
            continue
        if who == len(running):
            arrivals += 1
            running.append(arrivals)
        yield Told(event, running[who])
        if not is_running:
            del running[who]
