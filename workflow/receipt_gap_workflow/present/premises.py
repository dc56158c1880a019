"""What a good result rests on, in words: what its design needs, and what the study left out."""

from collections.abc import Iterator
from fractions import Fraction

from receipt_gap.lab.designs import Design
from receipt_gap.service.receivers import FIRST_SERVICE, Service
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.study.settings import Case, ServiceCase, Tick
from receipt_gap_workflow.units import time_text

_ONE_STEP = "the receiver records a key and acts in one step, which nothing can come between"
# What a real system must provide, for a design's switch to have this value.
_NEEDS = {
    ("transaction", "record-and-effect"): "writes its effect, such as the charge, in the same "
    "transaction as the key, which a call to another system cannot be",
    ("provider_key", "lasting"): "has a provider that ignores a repeated key for good",
    ("identity", "operation"): "gets the same ID for an operation every time",
    ("recovery", "reconcile"): "can look up whether an effect has happened",
    ("fencing", "yes"): "has effects that are refused once their worker has lost its claim",
}


def premises(case: Case, tick: Tick) -> list[str]:
    """List the clauses that complete "This case assumes that"."""
    if isinstance(case, ServiceCase):
        return list(dict.fromkeys(_of_services(case.setting.world, case.policy, tick)))
    if not case.policy.keyed:
        return []
    return [_ONE_STEP, _retention("the receiver", case.setting.world.retention, tick)]


def _retention(who: str, ticks: int | Fraction | None, tick: Tick) -> str:
    return f"{who} keeps each key for {time_text(ticks, tick) if ticks else 'ever'}"


def _of_design(service: Service, design: Design, tick: Tick) -> Iterator[str]:
    who = "the receiver" if service.name == FIRST_SERVICE else service.name
    for (switch, value), need in _NEEDS.items():
        if getattr(design, switch) == value:
            yield f"{who} {need}"
    if design.expires == "yes":
        yield _retention(who, service.retention, tick)


def _of_services(world: ServiceWorld, stack: Stack, tick: Tick) -> Iterator[str]:
    for service in world.every_service:
        if service.design:
            yield from _of_design(service, service.design, tick)
    if stack.key_depth is not None and world.receiver.is_one_instant:
        yield _ONE_STEP
        yield _retention("the receiver", world.retention, tick)
    if stack.key_depth == 0:
        yield "the sender keeps one key for all of a job's attempts"
    if not any(service.may_crash for service in world.every_service):
        yield "no worker ever dies"
