"""Every ordering of some requests and faults against a design, as a model for the checker."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from receipt_gap.lab.checker import explore
from receipt_gap.lab.designs import Design
from receipt_gap.lab.machine import ACTED, ENDED, FAULTS, NEW, RUNNING, Action, Machine, Shared, put
from receipt_gap.lab.properties import PROPERTIES, Property
from receipt_gap.lab.requests import Request, Step

# Turning everyone away would satisfy the other properties, so it is a violation of its own.
NO_PROGRESS = "no_progress"
MAX_STATES = 500_000


class Situation(NamedTuple):
    requests: tuple[Request, ...]
    faults: tuple[str, ...] = tuple(FAULTS)
    overlap: bool = True  # whether a request may arrive while another is running
    only_before_effect: tuple[str, ...] = ()  # of lose and fail


class Findings(NamedTuple):
    violations: dict[str, list[Step]]
    vacuous: list[str]  # what never happened, so that a pass says less than it seems to
    states: int
    hit_limit: bool

    def verdict(self, name: str) -> str:
        if name in self.violations:
            return "violated"
        return "inconclusive" if self.hit_limit else "holds"


# Each request's phase and store, and the number that stands for what is shared.
State = tuple[tuple[int, ...], tuple[int, ...], int]


class Move(NamedTuple):
    action: Action
    phase: int
    shared: int


class Orderings:
    """The machine's moves that a situation allows.

    Most states differ only in how far other requests have got, so each move is worked out once.
    """

    def __init__(self, machine: Machine, situation: Situation) -> None:
        self._machine, self._situation = machine, situation
        self._barred = {e for f in FAULTS if f not in situation.faults for e in FAULTS[f]}
        self._shared: list[Shared] = []
        self._number, self._moves = cache(self._new_number), cache(self._work_out_moves)
        count = len(machine.requests)
        self.initial: State = (NEW,) * count, (0,) * count, self._number(machine.empty)
        # Copies of one request can trade places, so they need arrive in one order only.
        contents = [request[1:] for request in machine.requests]
        self._copy_before = [
            max((n for n in range(who) if contents[n] == contents[who]), default=None)
            for who in range(count)
        ]

    def _new_number(self, shared: Shared) -> int:
        self._shared.append(shared)
        return len(self._shared) - 1

    def _work_out_moves(self, number: int, phase: int, who: int, store: int) -> list[Move]:
        # Any harm has been seen by now, and no rule asks how often it was done.
        shared = self._shared[number]
        once = tuple(min(count, 1) for count in shared.effects)
        shared = shared._replace(effects=once, wrong_replays=0)
        moves = []
        for action in self._machine.actions(shared, phase, who, store):
            if self._allows(action.event, phase):
                moved = self._machine.step(shared, phase, action)
                if moved.result != "nothing":
                    moves.append(Move(action, moved.phase, self._number(moved.shared)))
        return moves

    def _allows(self, event: str, phase: int) -> bool:
        if event == "lapse" and phase == ENDED:
            return True  # once its owner has gone, a lapse is only time passing
        if phase == ACTED and event in self._situation.only_before_effect:
            return False
        return event not in self._barred

    def actions(self, state: State) -> list[Move]:
        phases, stores, number = state
        moves: list[Move] = []
        for who, phase in enumerate(phases):
            if phase != NEW or self._may_arrive(phases, who):
                moves += self._moves(number, phase, who, stores[who])
        if self._machine.design.stores == 1:
            return moves
        # Stores that nobody has reached are alike too.
        return [move for move in moves if move.action.store <= max(stores) + 1]

    def _may_arrive(self, phases: tuple[int, ...], who: int) -> bool:
        before = self._copy_before[who]
        if before is not None and phases[before] == NEW:
            return False
        return self._situation.overlap or RUNNING.isdisjoint(phases)

    def next_state(self, state: State, move: Move) -> State:
        (phases, stores, _), ((_, who, store), phase, number) = state, move
        return put(phases, who, phase), put(stores, who, store) if store else stores, number

    def properties(self) -> Mapping[str, Callable[[State], bool]]:
        return {name: self._test(own) for name, own in PROPERTIES.items()} | self.witnesses()

    def _test(self, sought: Property) -> Callable[[State], bool]:
        @cache
        def is_violated(number: int) -> bool:
            return sought.is_violated(self._machine, self._shared[number])

        if sought.only_when_quiet:
            return lambda state: RUNNING.isdisjoint(state[0]) and is_violated(state[2])
        return lambda state: is_violated(state[2])

    def witnesses(self) -> dict[str, Callable[[State], bool]]:
        """Things that should sometimes happen, under the words for their never happening."""
        found: dict[str, Callable[[State], bool]] = {
            "no effect ever happens": lambda state: any(self._shared[state[2]].effects),
            "no request ever comes to another's record or operation": self._requests_meet,
        }
        for fault in self._situation.faults:
            found[f"the fault `{fault}` never applies"] = partial(self._strikes, FAULTS[fault])
        return found

    def _requests_meet(self, state: State) -> bool:
        machine, shared = self._machine, self._shared[state[2]]
        waiting = (who for who, phase in enumerate(state[0]) if phase == NEW)
        return any(
            machine.record_of(shared, n, 0) or machine.effects_of(shared, n) for n in waiting
        )

    def _strikes(self, events: Collection[str], state: State) -> bool:
        return not {move.action.event for move in self.actions(state)}.isdisjoint(events)


def breaks(design: Design, situation: Situation, story: Iterable[Action]) -> bool:
    """Whether a story ends in a violation, leaving out any of its events that cannot happen."""
    orderings = Orderings(Machine(design, situation.requests), situation)
    state = orderings.initial
    for action in story:
        for move in orderings.actions(state):
            if move.action == action:
                state = orderings.next_state(state, move)
    tests = orderings.properties()
    return any(tests[name](state) for name in PROPERTIES)


def search(
    design: Design,
    situation: Situation,
    max_states: int = MAX_STATES,
    stop_at: Collection[str] = (),
) -> Findings:
    # There is no use in more stores than requests to reach them.
    design = replace(design, stores=min(design.stores, len(situation.requests)))
    machine = Machine(design, situation.requests)
    orderings = Orderings(machine, situation)
    reached = explore(orderings, max_states, stop_at)
    paths = {
        n: [move.action for move in reached.paths[n]] for n in PROPERTIES if n in reached.paths
    }
    paths |= _unserved(machine)
    return Findings(
        violations={name: [_step(machine, a) for a in path] for name, path in paths.items()},
        vacuous=[] if reached.hit_limit else sorted(orderings.witnesses() - reached.paths.keys()),
        states=reached.states,
        hit_limit=reached.hit_limit,
    )


def search_all(
    design: Design, situations: Sequence[Situation], max_states: int = MAX_STATES
) -> Findings:
    """One verdict for several searches. Each property keeps the first story found for it."""
    each = [search(design, situation, max_states) for situation in situations]
    violations: dict[str, list[Step]] = {}
    for found in each:
        violations |= {n: steps for n, steps in found.violations.items() if n not in violations}
    return Findings(
        violations=violations,
        vacuous=each[0].vacuous,
        states=sum(found.states for found in each),
        hit_limit=any(found.hit_limit for found in each),
    )


def _step(machine: Machine, action: Action) -> Step:
    chooses_store = machine.design.stores > 1 and action.event in ("read", "claim")
    name = machine.requests[action.who].name
    return Step(action.event, name, action.store + 1 if chooses_store else None)


def _unserved(machine: Machine) -> dict[str, list[Action]]:
    """A request that has no effect even when it comes alone, if there is one."""
    for who in range(len(machine.requests)):
        path = [Action(event, who, 0) for event in ("claim", "effect", "complete")]
        shared, phase = machine.empty, NEW
        for action in path:
            shared, phase, _ = machine.step(shared, phase, action)
        if not machine.effects_of(shared, who):
            return {NO_PROGRESS: path}
    return {}
