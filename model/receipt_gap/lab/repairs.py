"""The smallest changes to its switches that make a design safe."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from typing import Literal, NamedTuple

from receipt_gap.lab.designs import CHOICES, Design, changed
from receipt_gap.lab.scenario import USUAL, ScenarioStep, play
from receipt_gap.lab.search import (
    THREATS,
    Situation,
    Threat,
    Violation,
    breaks,
    search,
    situation_of,
)

Repair = dict[str, str | int]  # the new value of each switch that changes
Options = Mapping[str, Sequence[str | int]]  # the values that each switch may take

# A fix that gives up nothing is worth this many more changes than the smallest fix.
_MORE_CHANGES = 2
_RETRY_AFTER_AN_ERROR = (
    ScenarioStep("claim", "first"),
    ScenarioStep("fail", "first"),
    ScenarioStep("lapse", "first"),
    ScenarioStep("arrive", "retry"),
    ScenarioStep("complete", "retry"),
)


class NewViolations(NamedTuple):
    """The violations that a threat can cause after a fix, and could not before."""

    threat: Threat
    violations: list[Violation]


Cost = Literal["error-is-final"] | NewViolations


class Fix(NamedTuple):
    """A repair, and what it gives up."""

    changes: Repair
    costs: list[Cost]


def smallest_fixes(
    design: Design, situations: Sequence[Situation], keep: Collection[str] = ()
) -> list[Fix]:
    """Return every smallest set of changes that leaves no violation, which may be the empty set.

    If each of those gives something up, the smallest that do not are put before them.
    """
    every_option: Options = {**CHOICES, "stores": [1]}
    options = {switch: values for switch, values in every_option.items() if switch not in keep}
    tester, smallest = _Tester(situations), list[Fix]()
    for size in range(len(options) + 1):
        if smallest and size > len(smallest[0].changes) + _MORE_CHANGES:
            break
        fixes = [
            Fix(repair, _costs(design, changed(design, repair), situations) if size else [])
            for repair in changes_of(design, options, size)
            if tester.is_safe(changed(design, repair))
        ]
        smallest = smallest or [fix for fix in fixes if fix.costs]
        if free_fixes := [fix for fix in fixes if not fix.costs]:
            return free_fixes + smallest
    return smallest


def _costs(before: Design, after: Design, situations: Sequence[Situation]) -> list[Cost]:
    costs: list[Cost] = []
    if any("fail" in situation.faults for situation in situations):
        playback = play(after, [USUAL["first"], USUAL["retry"]], _RETRY_AFTER_AN_ERROR)
        if not playback.counts["effects"]:
            costs.append("error-is-final")
    for threat in THREATS:
        if violations := sorted(_violations(after, threat) - _violations(before, threat)):
            costs.append(NewViolations(threat, violations))
    return costs


@cache
def _violations(design: Design, threat: Threat) -> frozenset[Violation]:
    return frozenset(search(design, situation_of([threat])).violations)


def changes_of(design: Design, options: Options, size: int) -> Iterator[Repair]:
    """Yield each way to give `size` switches one of their other values."""
    other_values = {
        switch: [value for value in values if value != getattr(design, switch)]
        for switch, values in options.items()
    }
    for switches in combinations(other_values, size):
        for values in product(*(other_values[switch] for switch in switches)):
            yield dict(zip(switches, values, strict=True))


class _Tester:
    """Tests designs. Most fall to an ordering that broke an earlier one, and so need no search."""

    def __init__(self, situations: Sequence[Situation]) -> None:
        self._situations = situations
        self._counterexamples: list[tuple[Situation, list[ScenarioStep]]] = []

    def is_safe(self, design: Design) -> bool:
        if design.unmet_need():
            return False
        for position, counterexample in enumerate(self._counterexamples):
            if breaks(design, *counterexample):
                self._counterexamples.insert(0, self._counterexamples.pop(position))
                return False
        for situation in self._situations:
            result = search(design, situation, stops_at_harm=True)
            self._counterexamples += [(situation, steps) for steps in result.violations.values()]
            if result.violations or result.hit_limit:
                return False
        return True
