"""What must never be true. Each is judged by running the machine, not by reading its switches."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

from receipt_gap.lab.machine import NEW, RUNNING, Action, Machine, Shared


class Property(NamedTuple):
    is_violated: Callable[[Machine, Shared], bool]
    only_when_quiet: bool  # judged only once nothing is running


def _stuck(machine: Machine, shared: Shared) -> bool:
    """No lease is left to lapse, yet a fresh copy of some request is blocked, twice running."""
    places = list(product(range(len(machine.requests)), range(machine.design.stores)))
    if any(machine.step(shared, NEW, Action("lapse", *at)).result != "nothing" for at in places):
        return False
    return any(_blocked_twice(machine, shared, Action("claim", *at)) for at in places)


def _blocked_twice(machine: Machine, shared: Shared, claim: Action) -> bool:
    first = machine.step(shared, NEW, claim)
    return first.result == "blocked" == machine.step(first.shared, NEW, claim).result


def _lost_work(_: Machine, shared: Shared) -> bool:
    return any(not shared.effects[operation] for operation in shared.promised)


PROPERTIES = {
    "duplicate": Property(lambda _, shared: max(shared.effects) > 1, only_when_quiet=False),
    "wrong_replay": Property(lambda _, shared: shared.wrong_replays > 0, only_when_quiet=False),
    "stuck": Property(_stuck, only_when_quiet=True),
    "lost_work": Property(_lost_work, only_when_quiet=True),
}


def violations(machine: Machine, shared: Shared, phases: Iterable[int]) -> list[str]:
    quiet = RUNNING.isdisjoint(phases)
    return [
        name
        for name, (is_violated, only_when_quiet) in PROPERTIES.items()
        if (quiet or not only_when_quiet) and is_violated(machine, shared)
    ]
