"""Copying a world with a change to each of its services, steps or layers.

Every copy of a declared class is checked again, which is slow. So whatever a change leaves as it
is comes back as the same object.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from receipt_gap.fields import values_of
from receipt_gap.service.receivers import FIRST_SERVICE, Hop, Receiver, Service, Step
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import ServiceWorld

Part = TypeVar("Part", bound=Layer | Stack | Step | Service)


def with_fields(part: Part, **fields: Any) -> Part:
    """Like `replace`, but return the part itself if no field changes."""
    if all(getattr(part, name) == value for name, value in fields.items()):
        return part
    return replace(part, **fields)


def map_services(world: ServiceWorld, change: Callable[[Service], Service]) -> ServiceWorld:
    """Change each service that a job can reach, the first one included."""
    services = tuple(map(change, world.every_service))
    if services == world.every_service:
        return world
    first, *others = services
    receiver = Receiver(**values_of(first, Receiver))
    return replace(world, receiver=receiver, services=tuple(others), **values_of(first, Hop))


def map_steps(
    service: Service, change: Callable[[Step], Step], in_parallel: bool = True
) -> Service:
    """Change each step, with those inside a batch and, by default, those inside `parallel`."""

    def changed(step: Step) -> Step:
        parallel = tuple(map(changed, step.parallel)) if in_parallel else step.parallel
        return with_fields(change(step), steps=tuple(map(changed, step.steps)), parallel=parallel)

    return with_fields(service, steps=tuple(map(changed, service.steps)))


def map_layers(
    world: ServiceWorld, stack: Stack, change: Callable[[Layer], Layer], callee: str | None = None
) -> tuple[ServiceWorld, Stack]:
    """Change the layers of the policy, the calls and the undos, or only those to `callee`."""

    def changed_stack(stack: Stack, called: str | None) -> Stack:
        if callee not in (None, called):
            return stack
        return with_fields(stack, layers=tuple(map(change, stack.layers)))

    def changed_step(step: Step) -> Step:
        via = step.via and changed_stack(step.via, step.callee)
        undo = step.undo and changed_stack(step.undo, step.callee)
        return with_fields(step, via=via, undo=undo)

    world = map_services(world, lambda service: map_steps(service, changed_step))
    return world, changed_stack(stack, FIRST_SERVICE)
