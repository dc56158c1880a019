"""A breadth-first model checker, which knows nothing of receivers."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

S = TypeVar("S", bound=Hashable)
A = TypeVar("A")
P = TypeVar("P")
Step_co = TypeVar("Step_co", covariant=True)

MAX_STATES = 500_000


class Model(Protocol[S, Step_co]):
    """A state space to explore."""

    initial: S

    def successors(self, state: S) -> Iterable[tuple[Step_co, S]]:
        """Return each step that can be taken from a state, with the state that it leads to."""


class Exploration(NamedTuple, Generic[P, A]):
    """What a search reached. `paths` has a shortest path to each goal that some state meets."""

    paths: dict[P, list[A]]
    states: int
    hit_limit: bool


class Numbering(Generic[S]):
    """Gives each distinct value a number, so that a state is a few integers and hashes quickly."""

    def __init__(self) -> None:
        self.values: list[S] = []
        self._numbers: dict[S, int] = {}

    def number(self, value: S) -> int:
        """Return the value's position in `values`, adding it if it is new."""
        number = self._numbers.setdefault(value, len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number


def explore(
    model: Model[S, A],
    goals: Mapping[P, Callable[[S], bool]],
    max_states: int = MAX_STATES,
    stop_at: Iterable[P] = (),
) -> Exploration[P, A]:
    """Visit every state and test it against the goals, or stop on meeting a goal in `stop_at`."""
    unmet, final = dict(goals), set(stop_at)
    came_from: dict[S, tuple[S, A] | None] = {model.initial: None}
    paths: dict[P, list[A]] = {}

    def path_to(state: S) -> list[A]:
        steps = []
        while origin := came_from[state]:
            state, step = origin
            steps.append(step)
        return steps[::-1]

    frontier = deque([model.initial])
    while frontier:
        state = frontier.popleft()
        for goal in [goal for goal, is_met in unmet.items() if is_met(state)]:
            paths[goal] = path_to(state)
            del unmet[goal]
        if not final.isdisjoint(paths):
            break
        for step, successor in model.successors(state):
            if successor not in came_from:
                if len(came_from) >= max_states:
                    return Exploration(paths, len(came_from), hit_limit=True)
                came_from[successor] = state, step
                frontier.append(successor)
    return Exploration(paths, len(came_from), hit_limit=False)
