"""A breadth-first model checker. It knows nothing of receivers."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

S = TypeVar("S", bound=Hashable)
A = TypeVar("A")


class Model(Protocol[S, A]):
    initial: S

    def actions(self, state: S) -> Iterable[A]: ...

    def next_state(self, state: S, action: A) -> S: ...

    def properties(self) -> Mapping[str, Callable[[S], bool]]:
        """What to look for: the bad states, and any that show the search to have had teeth."""


class Reached(NamedTuple, Generic[A]):
    paths: dict[str, list[A]]  # a shortest way to each property that some state has
    states: int
    hit_limit: bool


def explore(model: Model[S, A], max_states: int, stop_at: Iterable[str] = ()) -> Reached[A]:
    """Visits every state, unless it first meets a property in `stop_at`."""
    sought, final = dict(model.properties()), set(stop_at)
    came_from: dict[S, tuple[S, A] | None] = {model.initial: None}
    paths: dict[str, list[A]] = {}

    def path_to(state: S) -> list[A]:
        actions = []
        while origin := came_from[state]:
            state, action = origin
            actions.append(action)
        return actions[::-1]

    frontier = deque([model.initial])
    while frontier:
        state = frontier.popleft()
        for name in [name for name, holds in sought.items() if holds(state)]:
            paths[name] = path_to(state)
            del sought[name]
        if not final.isdisjoint(paths):
            break
        for action in model.actions(state):
            following = model.next_state(state, action)
            if following not in came_from:
                if len(came_from) >= max_states:
                    return Reached(paths, len(came_from), hit_limit=True)
                came_from[following] = state, action
                frontier.append(following)
    return Reached(paths, len(came_from), hit_limit=False)
