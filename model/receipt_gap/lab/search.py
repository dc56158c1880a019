"""The search of every ordering of some named requests and faults, and the threats to search."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Literal, NamedTuple, get_args

from receipt_gap.lab.designs import Design
from receipt_gap.lab.explorer import MAX_STATES, Numbering, explore
from receipt_gap.lab.machine import (
    CHECKED_HARMS,
    ENDED,
    NEW,
    Action,
    CheckedHarm,
    Event,
    Machine,
    Progress,
    Request,
    Shared,
    put,
)
from receipt_gap.lab.scenario import USUAL, ScenarioStep

Fault = Literal["lose", "fail", "expire", "lapse"]
FAULTS: tuple[Fault, ...] = get_args(Fault)
_FAULT_OF: dict[Event, Fault] = {"forget": "expire", **{fault: fault for fault in FAULTS}}

Threat = Literal["overlap", "crash", "error", "slow", "expiry", "new-key", "changed", "other"]
THREATS: tuple[Threat, ...] = get_args(Threat)
_ADDED_FAULT: dict[Threat, Fault] = {
    "crash": "lose",
    "error": "fail",
    "slow": "lapse",
    "expiry": "expire",
}
_ADDED_REQUEST: dict[Threat, str] = {"new-key": "new_key", "changed": "changed", "other": "other"}

# Turning everyone away would avoid every harm, so `no_progress` is a violation too.
Violation = Literal[CheckedHarm, "no_progress"]
Verdict = Literal["violated", "inconclusive", "holds"]
WORST_FIRST: tuple[Verdict, ...] = get_args(Verdict)
# A pass is vacuous unless an effect can happen, two requests can meet and each fault can strike.
Witness = Literal["effect", "meeting", Fault]


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Combine some verdicts into one."""
    return min(verdicts, key=WORST_FIRST.index)


class Situation(NamedTuple):
    """The requests that may arrive in a search, and the faults that may strike them."""

    requests: tuple[Request, ...]
    faults: tuple[Fault, ...] = FAULTS
    overlap: bool = True  # whether a request may arrive while another is running


# What a design faces when no threat is named: every fault, and a request of each kind.
EVERYTHING = Situation(
    tuple(USUAL[name] for name in ("first", "retry", "new_key", "changed", "other"))
)


class SearchResult(NamedTuple):
    """A shortest counterexample for each violation, and how thorough the search was."""

    violations: dict[Violation, list[ScenarioStep]]
    never_seen: list[Witness]
    states: int
    hit_limit: bool

    @property
    def verdicts(self) -> dict[Violation, Verdict]:
        """The verdict on each harm, and on `no_progress` if that is violated."""
        unviolated: Verdict = "inconclusive" if self.hit_limit else "holds"
        names: list[Violation] = [*CHECKED_HARMS, *self.violations]
        return {name: "violated" if name in self.violations else unviolated for name in names}


# The number of each request's progress, each request's store, and the number of what is shared.
_State = tuple[tuple[int, ...], tuple[int, ...], int]


class _Orderings:
    """The machine's moves that a situation allows.

    Most states differ only in how far other requests have got, so each move is worked out once.
    """

    def __init__(self, machine: Machine, situation: Situation) -> None:
        self._machine, self._situation = machine, situation
        self._shared, self._progress = Numbering[Shared](), Numbering[Progress]()
        self._new = self._progress.number(NEW)
        self._idle = {self._new, self._progress.number(ENDED)}
        self._moves, self._harms = cache(self._work_out_moves), cache(self._work_out_harms)
        count = len(machine.requests)
        self.initial: _State = (
            (self._new,) * count,
            (0,) * count,
            self._shared.number(machine.empty),
        )
        # Copies of one request can trade places, so they need arrive in one order only.
        contents = [request._replace(name="") for request in machine.requests]
        self._previous_copy = [
            max((n for n in range(who) if contents[n] == contents[who]), default=None)
            for who in range(count)
        ]

    def successors(self, state: _State) -> list[tuple[Action, _State]]:
        progress, stores, shared = state
        may_arrive = self._situation.overlap or self._idle.issuperset(progress)
        last_store = max(stores) + 1  # stores that nobody has reached are all alike
        successors = []
        for who, previous in enumerate(self._previous_copy):
            if progress[who] == self._new:
                waits_its_turn = previous is not None and progress[previous] == self._new
                if waits_its_turn or not may_arrive:
                    continue
            for action, onward, after in self._moves(shared, progress[who], who, stores[who]):
                if action.store <= last_store:
                    reached = put(stores, who, action.store) if action.store else stores
                    successors.append((action, (put(progress, who, onward), reached, after)))
        return successors

    def _work_out_moves(
        self, shared_number: int, progress_number: int, who: int, store: int
    ) -> list[tuple[Action, int, int]]:
        shared = self._shared.values[shared_number]
        progress = self._progress.values[progress_number]
        # Any harm has been seen by now, and no rule asks how often it was done.
        if shared.wrong_replays or max(shared.effects) > 1:
            once = tuple(min(count, 1) for count in shared.effects)
            shared = shared._replace(effects=once, wrong_replays=0)
        moves = []
        for action in self._actions(shared, progress, who, store):
            after, onward, result = self._machine.step(shared, progress, action)
            if result != "nothing":
                moves.append((action, self._progress.number(onward), self._shared.number(after)))
        return moves

    def _actions(self, shared: Shared, progress: Progress, who: int, store: int) -> list[Action]:
        machine = self._machine
        if progress == NEW:
            stores = range(machine.design.stores)
            return [Action(event, who, store) for store in stores for event in ("claim", "read")]
        faults: list[Event] = ["lose", "fail", "forget"]
        record = machine.record_of(shared, who, store)
        if record and record.owner == who:
            faults += ["expire", "lapse"]
        events = list(machine.next_steps(progress))
        for event in faults:
            # Once its owner has gone, a claim's lapse is only time passing.
            is_only_time = event == "lapse" and progress == ENDED
            if is_only_time or _FAULT_OF[event] in self._situation.faults:
                events.append(event)
        return [Action(event, who, store) for event in events]

    def _work_out_harms(self, shared_number: int, is_quiet: bool) -> list[CheckedHarm]:
        return self._machine.violations(self._shared.values[shared_number], is_quiet)

    def has_harm(self, harm: CheckedHarm, state: _State) -> bool:
        return harm in self._harms(state[2], self._idle.issuperset(state[0]))

    def witnesses(self) -> dict[Witness, Callable[[_State], bool]]:
        tests: dict[Witness, Callable[[_State], bool]] = {
            "effect": lambda state: any(self._shared.values[state[2]].effects),
            "meeting": self._requests_meet,
        }
        for fault in self._situation.faults:
            tests[fault] = partial(self._can_strike, fault)
        return tests

    def _requests_meet(self, state: _State) -> bool:
        machine, shared = self._machine, self._shared.values[state[2]]
        waiting = (who for who, progress in enumerate(state[0]) if progress == self._new)
        return any(
            machine.record_of(shared, who, 0) or machine.effects_of(shared, who) for who in waiting
        )

    def _can_strike(self, fault: Fault, state: _State) -> bool:
        progress, stores, shared = state
        for who, store in enumerate(stores):
            for action, _, _ in self._moves(shared, progress[who], who, store):
                if _FAULT_OF.get(action.event) == fault:
                    return True
        return False


def breaks(design: Design, situation: Situation, steps: Iterable[ScenarioStep]) -> bool:
    """Return whether some steps end in a harm, leaving out any of them that cannot happen."""
    orderings = _Orderings(Machine(design, situation.requests), situation)
    names, state = [request.name for request in situation.requests], orderings.initial
    for event, request, store in steps:
        wanted = event, names.index(request), (store or 1) - 1
        successors = (after for action, after in orderings.successors(state) if action == wanted)
        state = next(successors, state)
    return any(orderings.has_harm(harm, state) for harm in CHECKED_HARMS)


def search(
    design: Design, situation: Situation, max_states: int = MAX_STATES, stops_at_harm: bool = False
) -> SearchResult:
    """Try every ordering that the situation allows."""
    # There is no use in more stores than requests to reach them.
    design = replace(design, stores=min(design.stores, len(situation.requests)))
    machine = Machine(design, situation.requests)
    orderings = _Orderings(machine, situation)
    witnesses = orderings.witnesses()
    goals: dict[CheckedHarm | Witness, Callable[[_State], bool]] = {
        harm: partial(orderings.has_harm, harm) for harm in CHECKED_HARMS
    }
    goals.update(witnesses.items())
    stop_at: Iterable[CheckedHarm | Witness] = CHECKED_HARMS if stops_at_harm else ()
    paths, states, hit_limit = explore(
        orderings.initial, orderings.successors, goals, max_states, stop_at
    )
    violations: dict[Violation, list[ScenarioStep]] = {
        harm: _as_scenario(machine, paths[harm]) for harm in CHECKED_HARMS if harm in paths
    }
    if unserved := _unserved_request(machine):
        violations["no_progress"] = _as_scenario(machine, unserved)
    never_seen = [] if hit_limit else [witness for witness in witnesses if witness not in paths]
    return SearchResult(violations, never_seen, states, hit_limit)


def _as_scenario(machine: Machine, path: Iterable[Action]) -> list[ScenarioStep]:
    steps = []
    for event, who, store in path:
        chooses_store = machine.design.stores > 1 and event in ("read", "claim")
        name = machine.requests[who].name
        steps.append(ScenarioStep(event, name, store + 1 if chooses_store else None))
    return steps


def _unserved_request(machine: Machine) -> list[Action] | None:
    """Return the actions of a request that has no effect even when it comes alone."""
    for who in range(len(machine.requests)):
        path = [Action("claim", who, 0), Action("effect", who, 0), Action("complete", who, 0)]
        shared, progress = machine.empty, NEW
        for action in path:
            shared, progress, _ = machine.step(shared, progress, action)
        if not machine.effects_of(shared, who):
            return path
    return None


def search_all(
    design: Design, situations: Sequence[Situation], max_states: int = MAX_STATES
) -> SearchResult:
    """Combine several searches. Each violation keeps the first counterexample found for it."""
    results = [search(design, situation, max_states) for situation in situations]
    violations: dict[Violation, list[ScenarioStep]] = {}
    for result in results:
        for violation, steps in result.violations.items():
            violations.setdefault(violation, steps)
    return SearchResult(
        violations=violations,
        never_seen=results[0].never_seen,
        states=sum(result.states for result in results),
        hit_limit=any(result.hit_limit for result in results),
    )


def search_each_threat(design: Design, max_states: int = MAX_STATES) -> dict[Threat, SearchResult]:
    """Search the design against each threat alone."""
    return {threat: search(design, situation_of([threat]), max_states) for threat in THREATS}


def situation_of(threats: Collection[str]) -> Situation:
    """Return a request and two retries of it, with the fault or request that each threat adds."""
    names = ["first", "retry", "third"]
    names += [name for threat, name in _ADDED_REQUEST.items() if threat in threats]
    faults = {fault for threat, fault in _ADDED_FAULT.items() if threat in threats}
    return Situation(tuple(USUAL[name] for name in names), tuple(f for f in FAULTS if f in faults))


def situations_of(threats: Collection[str] | None) -> list[Situation]:
    """Return what must be searched to judge these threats (None is all), alone and together.

    A search has every ordering of a smaller one, since no request has to arrive and no fault to
    strike. All eight in one search would take long, so the third copy meets the others in turn.
    """
    if threats is not None:
        return [situation_of(threats)]
    with_each_request = [situation_of([threat]) for threat in _ADDED_REQUEST]
    return [EVERYTHING, situation_of(_ADDED_FAULT), *with_each_request]
