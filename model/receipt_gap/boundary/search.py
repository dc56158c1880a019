"""A breadth-first search of every ordering, so the first counterexample found is a shortest."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from receipt_gap.boundary.designs import Design
from receipt_gap.boundary.machine import FAULTS, Machine, Phase, Request, State, Step

PROPERTIES = ("duplicate", "wrong_replay", "stuck")
# Turning everyone away would satisfy those three, so it counts as a violation of its own.
NO_PROGRESS = "no_progress"
MAX_STATES = 500_000

_OWN_EVENTS = {
    Phase.NEW: ("claim",),
    Phase.ADMITTED: ("effect", "lose"),
    Phase.ACTED: ("complete", "lose"),
    Phase.ENDED: (),
}


class Findings(NamedTuple):
    violations: dict[str, list[Step]]
    states: int
    hit_limit: bool

    def verdict(self, name: str) -> str:
        if name in self.violations:
            return "violated"
        return "inconclusive" if self.hit_limit else "holds"


def search(
    design: Design,
    requests: Sequence[Request],
    faults: Collection[str] = FAULTS,
    max_states: int = MAX_STATES,
) -> Findings:
    """Requests that share nothing cannot affect each other, so each group is searched alone."""
    shortest: dict[str, list[Step]] = {}
    states, hit_limit = 0, False
    for group in Machine(design, requests).independent_groups():
        found = _search_group(Machine(design, group), faults, max_states - states)
        states, hit_limit = states + found.states, found.hit_limit
        for name, steps in found.violations.items():
            shortest[name] = min(shortest.get(name, steps), steps, key=len)
        if hit_limit:
            break
    return Findings(shortest, min(states, max_states), hit_limit)


def _search_group(machine: Machine, faults: Collection[str], max_states: int) -> Findings:
    requests = machine.requests
    sought = {name for name in PROPERTIES if name != "stuck" or machine.can_stick}
    events = {
        phase: [e for e in (*own, "expire", "lapse") if e in faults or e not in FAULTS]
        for phase, own in _OWN_EVENTS.items()
    }
    came_from: dict[State, tuple[State, str, int] | None] = {machine.start: None}
    violations = _unserved(machine)

    def path_to(state: State) -> list[Step]:
        steps = []
        while origin := came_from[state]:
            state, event, who = origin
            steps.append(Step(event, requests[who].name))
        return steps[::-1]

    frontier = deque([machine.start])
    while frontier and not sought <= violations.keys():
        state = frontier.popleft()
        for who, phase in enumerate(state.phases):
            for event in events[phase]:
                following, _ = machine.step(state, event, who)
                if following is state or following in came_from:
                    continue
                for name in machine.violations(following):
                    if name not in violations:
                        violations[name] = [*path_to(state), Step(event, requests[who].name)]
                    following = _without_tallies(following)
                if following not in came_from:
                    if len(came_from) >= max_states:
                        return Findings(violations, len(came_from), hit_limit=True)
                    came_from[following] = state, event, who
                    frontier.append(following)
    return Findings(violations, len(came_from), hit_limit=False)


def _without_tallies(state: State) -> State:
    """No rule asks how often a thing went wrong, so states that differ only in that are one."""
    effects = tuple([count and 1 for count in state.effects])
    return State(state.phases, state.records, state.bindings, effects, wrong_replays=0)


def _unserved(machine: Machine) -> dict[str, list[Step]]:
    """A request that has no effect even when it comes alone, if there is one."""
    for who, request in enumerate(machine.requests):
        claimed, _ = machine.step(machine.start, "claim", who)
        acted, _ = machine.step(claimed, "effect", who)
        if not machine.effects_of(acted, who):
            return {NO_PROGRESS: [Step("claim", request.name), Step("effect", request.name)]}
    return {}
