"""A breadth-first model checker, which knows nothing of receivers."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

State = TypeVar("State", bound=Hashable)
Step = TypeVar("Step")
Goal = TypeVar("Goal")

MAX_STATES = 500_000


class Exploration(NamedTuple, Generic[Goal, Step]):
    """What a search reached. `paths` has a shortest path to each goal that some state meets."""

    paths: dict[Goal, list[Step]]
    states: int
    hit_limit: bool


class Numbering(Generic[State]):
    """Gives each distinct value a number, so that a state is a few integers and hashes quickly."""

    def __init__(self) -> None:
        self.values: list[State] = []
        self._numbers: dict[State, int] = {}

    def number(self, value: State) -> int:
        """Return the value's position in `values`, adding it if it is new."""
        number = self._numbers.setdefault(value, len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number


def explore(
    initial: State,
    successors: Callable[[State], Iterable[tuple[Step, State]]],
    goals: Mapping[Goal, Callable[[State], bool]],
    max_states: int = MAX_STATES,
    stop_at: Iterable[Goal] = (),
) -> Exploration[Goal, Step]:
    """Visit every state and test it against the goals, or stop on meeting a goal in `stop_at`.

    `successors` gives each step that can be taken from a state, with the state that it leads to.
    """
    unmet, final = dict(goals), set(stop_at)
    came_from: dict[State, tuple[State, Step] | None] = {initial: None}
    paths: dict[Goal, list[Step]] = {}

    def path_to(state: State) -> list[Step]:
        steps = []
        while origin := came_from[state]:
            state, step = origin
            steps.append(step)
        return steps[::-1]

    frontier = deque([initial])
    while frontier:
        state = frontier.popleft()
        for goal in [goal for goal, is_met in unmet.items() if is_met(state)]:
            paths[goal] = path_to(state)
            del unmet[goal]
        if not final.isdisjoint(paths):
            break
        for step, successor in successors(state):
            if successor not in came_from:
                if len(came_from) >= max_states:
                    return Exploration(paths, len(came_from), hit_limit=True)
                came_from[successor] = state, step
                frontier.append(successor)
    return Exploration(paths, len(came_from), hit_limit=False)
