"""The smallest changes that make a design safe."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

from receipt_gap.lab.designs import CHOICES, Design, changed, what_to_build
from receipt_gap.lab.machine import Action
from receipt_gap.lab.properties import PROPERTIES
from receipt_gap.lab.requests import USUAL, Step
from receipt_gap.lab.scenario import action_of, play
from receipt_gap.lab.search import Situation, breaks, search
from receipt_gap.lab.system_repairs import STORED_FOR_GOOD
from receipt_gap.lab.threats import THREATS, situation_of

Repair = dict[str, str | int]
Options = Mapping[str, Sequence[str | int]]  # the values that each switch may take

_MORE_CHANGES = 2  # than the fewest, in the search for a fix that gives up nothing


def repair_words(repair: Repair) -> list[str]:
    return [what_to_build(*change) for change in repair.items()]


class Fix(NamedTuple):
    changes: Repair
    gives_up: list[str]


def smallest_fixes(
    design: Design, situations: Sequence[Situation], keep: Collection[str] = ()
) -> list[Fix]:
    """Every set of the fewest changes that leaves no violation, which may be no change at all.

    If each of those gives something up, the smallest that do not are put before them.
    """
    every: Options = {**CHOICES, "stores": [1]}
    options = {switch: values for switch, values in every.items() if switch not in keep}
    tester, smallest = _Tester(situations), list[Fix]()
    for size in range(len(options) + 1):
        if smallest and size > len(smallest[0].changes) + _MORE_CHANGES:
            break
        found = [
            Fix(repair, _given_up(design, changed(design, repair), situations) if size else [])
            for repair in changes_of(design, options, size)
            if tester.is_safe(changed(design, repair))
        ]
        smallest = smallest or [fix for fix in found if fix.gives_up]
        if free := [fix for fix in found if not fix.gives_up]:
            return free + smallest
    return smallest


def _given_up(before: Design, after: Design, situations: Sequence[Situation]) -> list[str]:
    costs = []
    may_throw = any("fail" in situation.faults for situation in situations)
    if may_throw and not _retries_after_an_error(after):
        costs.append(STORED_FOR_GOOD)
    for threat, meaning in ((name, own.meaning) for name, own in THREATS.items()):
        if new := sorted(_violated(after, threat) - _violated(before, threat)):
            costs.append(f"{' and '.join(new)} can now happen when {meaning}")
    return costs


@cache
def _violated(design: Design, threat: str) -> frozenset[str]:
    return frozenset(search(design, situation_of([threat])).violations)


def _retries_after_an_error(design: Design) -> bool:
    story = ("claim first", "fail first", "lapse first", "arrive retry", "complete retry")
    steps = [Step(event, request) for event, request in map(str.split, story)]
    return bool(play(design, [USUAL["first"], USUAL["retry"]], steps).counts["effects"])


def changes_of(design: Design, options: Options, size: int) -> Iterator[Repair]:
    """Each way to give so many switches one of their other values."""
    others = {
        switch: [value for value in values if value != getattr(design, switch)]
        for switch, values in options.items()
    }
    for switches in combinations(others, size):
        for values in product(*(others[switch] for switch in switches)):
            yield dict(zip(switches, values, strict=True))


class _Tester:
    """Most designs fall to an ordering that broke an earlier one, and so need no search."""

    def __init__(self, situations: Sequence[Situation]) -> None:
        self._situations = situations
        self._stories: list[tuple[Situation, list[Action]]] = []

    def is_safe(self, design: Design) -> bool:
        if design.unmet_need():
            return False
        for position, story in enumerate(self._stories):
            if breaks(design, *story):
                self._stories.insert(0, self._stories.pop(position))
                return False
        for situation in self._situations:
            found = search(design, situation, stop_at=PROPERTIES)
            for steps in found.violations.values():
                names = [request.name for request in situation.requests]
                self._stories.append((situation, [action_of(step, names) for step in steps]))
            if found.violations or found.hit_limit:
                return False
        return True
