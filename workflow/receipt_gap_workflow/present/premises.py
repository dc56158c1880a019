"""What a good result rests on, in words: what its design needs, and what the study left out."""

from collections.abc import Iterator
from typing import Any

from receipt_gap.lab.designs import Design
from receipt_gap.service.receivers import FIRST_SERVICE, Service
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.study.settings import ServiceSetting, Setting, Tick
from receipt_gap_workflow.units import time_text

_ONE_STEP = "the receiver records a key and acts in one step, which nothing can come between"
_NEEDS = {
    ("transaction", "record-and-effect"): "writes its effect, such as the charge, in the same "
    "transaction as the key, which a call to another system cannot be",
    ("provider_key", "lasting"): "has a provider that ignores a repeated key for good",
    ("identity", "operation"): "gets the same ID for an operation every time",
    ("recovery", "reconcile"): "can look up whether an effect has happened",
    ("fencing", "yes"): "has effects that are refused once their worker has lost its claim",
}


def premises(point: Setting, policy: Any, tick: Tick) -> list[str]:
    world = point.world
    if isinstance(point, ServiceSetting):
        return list(dict.fromkeys(_of_services(point.world, policy, tick)))
    if not policy.keyed:
        return []
    return [_ONE_STEP, _retention("the receiver", world.retention, tick)]


def _retention(who: str, ticks: Any, tick: Tick) -> str:
    return f"{who} keeps each key for {time_text(ticks, tick) if ticks else 'ever'}"


def _of_design(service: Service, design: Design, tick: Tick) -> Iterator[str]:
    who = "the receiver" if service.name == FIRST_SERVICE else service.name
    yield from (f"{who} {_NEEDS[own]}" for own in _NEEDS if own in design.switches().items())
    if design.expires == "yes":
        yield _retention(who, service.retention, tick)


def _of_services(world: ServiceWorld, stack: Stack, tick: Tick) -> Iterator[str]:
    services = world.every_service
    for service in services:
        if service.design:
            yield from _of_design(service, service.design, tick)
    if stack.key_depth is not None and world.receiver.is_one_instant:
        yield from (_ONE_STEP, _retention("the receiver", world.retention, tick))
    if stack.key_depth == 0:
        yield "the sender keeps one key for all of a job's attempts"
    if not any(own.may_crash for own in services):
        yield "no worker ever dies"
