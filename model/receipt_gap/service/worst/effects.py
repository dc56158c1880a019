"""Can a graph of services do any effect twice?"""

from typing import NamedTuple

from receipt_gap.lab.systems import Finding, broken, judge
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst import unstated
from receipt_gap.service.worst.graphs import Faults, WorstSystem

ANY_FAULT = Faults(absent_may_happen=True)


class Assessment(NamedTuple):
    worst: WorstSystem
    findings: list[Finding]  # with whatever is unknown at its best
    needs: dict[str, list[str]]  # by effect: what a verdict of safe would rest on


def assess(world: ServiceWorld, stack: Stack) -> Assessment:
    queued = [f"{own.name}.queue" for own in world.every_service[1:] if own.workers]
    unknowns = [*unstated.unknowns(world, stack), *queued]

    def repeated(names: list[str]) -> set[str]:
        worst = WorstSystem(
            *unstated.at_worst(world, stack, names), ANY_FAULT, bool({*names} & {*queued})
        )
        return {effect for effect, harm in broken(worst.system) if harm == "duplicate"}

    # A queue that has a limit is bounded by it, and so is no unknown.
    is_bounded = all(own.bounds_waiting for own in world.every_service[1:] if own.workers)
    best = WorstSystem(world, stack, ANY_FAULT, queues=is_bounded)
    findings = judge(best.system)
    unsafe = {found.effect for found in findings if "duplicate" in found.stories}
    doubtful = sorted(repeated(unknowns) - unsafe) if unknowns else []
    alone = {name: repeated([name]) for name in unknowns if doubtful}
    needs = {own: [n for n in unknowns if own in alone[n]] or unknowns for own in doubtful}
    return Assessment(best, findings, needs)
