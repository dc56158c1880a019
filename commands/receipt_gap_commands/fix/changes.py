"""A change to a study, the moves that a search makes with changes, and a candidate's changes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap_commands.fix.case_file import CaseFile
from receipt_gap_workflow.text import Json

# The effort of a change that stops duplicates by not retrying. Only a limit, or a harm to
# thousands of jobs, outweighs it.
LAST_RESORT = 12


class Symptom(Enum):
    """What can be wrong with a case. A move is simulated only if it may help with one of these."""

    REPEATS = auto()  # duplicates, and stale writes
    FAILURES = auto()  # jobs that are missed or unconfirmed
    LOAD = auto()  # a limit on latency, sends or recovery
    POSSIBLE = auto()  # a harm that the checker finds, whether or not it is seen


@dataclass(frozen=True, eq=False)
class Change:
    """A new value for one path. Each is made once, so changes are compared by identity."""

    path: str
    value: Any  # plain data, or a function from a step or a list of steps to the new one
    words: str  # what to do, with {} where the subject goes
    subject: str
    service: str = FIRST_SERVICE  # whose owner makes it. The policy counts as the receiver's
    effort: float = 1  # how much it counts against a candidate. An ordinary setting counts 1
    caveats: tuple[str, ...] = ()  # what it needs or gives up that no figure shows
    is_code: bool = False  # as against a setting, such as a timeout
    retries_less: bool = False
    by_key: bool = False  # whether `value` holds only some keys of the path, and the rest stay
    also_changes: tuple[str, ...] = ()  # other paths that `--keep` can name

    @property
    def values(self) -> Json:
        """The new value of each path that it sets."""
        if self.by_key:
            return {f"{self.path}.{key}": value for key, value in self.value.items()}
        return {self.path: self.value}

    def is_kept_by(self, kept: Collection[str]) -> bool:
        """Return whether `--keep` names this change, or one of the keys that it sets."""
        keys = self.value if isinstance(self.value, dict) else ()
        paths = (self.path, *self.also_changes, *(f"{self.path}.{key}" for key in keys))
        return any(is_kept(path, kept) for path in paths)


def service_change(name: str, key: str, value: Any, words: str, **more: Any) -> Change:
    """Return a change to one of a service's own keys."""
    return Change(f"{name}.{key}", value, words, subject=name, service=name, **more)


def is_kept(path: str, kept: Collection[str]) -> bool:
    """Return whether `--keep` names consecutive parts of a path. `timeout` keeps every timeout."""
    return any(f".{name}." in f".{path}." for name in kept)


Changes = frozenset[Change]  # at most one for each path
NO_CHANGES: Changes = frozenset()


def effort_of(changes: Changes) -> float:
    """Add up the efforts. They are sorted so that a set's order cannot change the rounding."""
    return sum(sorted(change.effort for change in changes))


class Move(NamedTuple):
    """Changes that are tried together, since some of them may do nothing alone."""

    changes: tuple[Change, ...]
    helps: frozenset[Symptom]
    service: str  # it can help with the effects of this service, and of those that it calls


class Dial(NamedTuple):
    """The round values that a number may take, in rising order. None is the study's own value."""

    path: str
    rungs: Sequence[Change | None]
    lower_helps: frozenset[Symptom]
    higher_helps: frozenset[Symptom]
    service: str

    @property
    def stated(self) -> int:
        """The position of the study's own value."""
        return self.rungs.index(None)

    def position_in(self, changes: Changes) -> int | None:
        """Return the rung that these changes are on, or None if they set a value off the dial."""
        change = next((change for change in changes if change.path == self.path), None)
        return self.rungs.index(change) if change in self.rungs else None

    def turned_to(self, position: int, changes: Changes) -> Changes:
        """Return the changes with this dial on another rung."""
        others = frozenset(change for change in changes if change.path != self.path)
        change = self.rungs[position]
        return others | {change} if change else others


class Space(NamedTuple):
    """Everything that a search may try."""

    moves: Sequence[Move]
    dials: Sequence[Dial]

    @property
    def changes(self) -> list[Change]:
        """Each change once, in an order that is the same every time."""
        of_moves = (change for move in self.moves for change in move.changes)
        of_dials = (rung for dial in self.dials for rung in dial.rungs if rung)
        return list(dict.fromkeys([*of_moves, *of_dials]))

    def only(self, is_allowed: Callable[[Change], bool]) -> "Space":
        """Return the space without the other changes. A move keeps what is left of it."""
        moves = [m._replace(changes=tuple(filter(is_allowed, m.changes))) for m in self.moves]
        dials = [
            dial._replace(rungs=[rung for rung in dial.rungs if not rung or is_allowed(rung)])
            for dial in self.dials
        ]
        return Space(
            [move for move in dict.fromkeys(moves) if move.changes],
            [dial for dial in dials if any(dial.rungs)],
        )


def combined(changes: Changes, more: Iterable[Change]) -> Changes:
    """Return the changes with more, each of which replaces any other change to its path."""
    return frozenset({change.path: change for change in (*changes, *more)}.values())


def _in_order(case_file: CaseFile, changes: Changes) -> list[Change]:
    """Order the changes, and add the single attempt that a call has until it is given a `via`.

    A step is rewritten before its keys are set. Lists of steps come last, since paths number the
    steps as the study has them.
    """
    paths, implied = {change.path for change in changes}, {}
    for change in changes:
        step, via, _ = change.path.rpartition(".via.")
        is_given_attempts = step in paths or f"{step}.via.attempts" in paths
        if via and not is_given_attempts and not case_file.node_at(f"{step}.via"):
            implied[step] = Change(f"{step}.via.attempts", "1", "", "")
    every = [*changes, *implied.values()]
    return sorted(every, key=lambda change: (change.path.endswith(".steps"), change.path))


def applied(case_file: CaseFile, changes: Changes) -> CaseFile:
    """Return the case with the changes made."""
    for change in _in_order(case_file, changes):
        for path, value in change.values.items():
            if callable(value):
                value = value(case_file.plain_at(path))
            case_file = case_file.changed(path, case_file.root.holding_plain(value))
    return case_file


def new_values(case_file: CaseFile, changes: Changes) -> Json:
    """Return the new value of each path, as a setting would give them.

    A step or a list of steps that is rewritten is given whole, with the changes inside it.
    """
    changed, values = applied(case_file, changes), dict[str, Any]()
    for change in _in_order(case_file, changes):
        if not any(change.path.startswith(f"{other.path}.") for other in changes):
            values |= change.values
            if callable(change.value):
                values[change.path] = changed.plain_at(change.path)
    return values
