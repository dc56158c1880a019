"""What a study leaves unsaid, and how a worst case fills it in."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction
from math import ceil
from typing import Any

from receipt_gap.backoff import MAX_ROWS
from receipt_gap.model import MAX_TICKS
from receipt_gap.service.distributions import MAX_DRAW, Distribution
from receipt_gap.service.receivers import FIRST_SERVICE, RECEIVER_CHANCES, Service, Step
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import ServiceWorld, every_layer

ANY_TIME = Distribution("exponential", (1,))  # its tail has no end
ANSWER_TIME = f"{FIRST_SERVICE}.processing"
_ANY_WAIT = ((0, MAX_TICKS),)
# For each key that a layer may leave unstated, its fields at worst. `crashed_jobs` is not here,
# because a worst case always allows for both of its values.
_AT_WORST: dict[str, dict[str, Any]] = {
    "key": {"key": "none"},
    "queue_wait": {"queue_wait": MAX_TICKS},
    "connect_timeout": {"connect_timeout": MAX_TICKS},
    "attempts": {"attempts": None},
    "deadline": {"deadline": None},
    "backoff": {"waits": _ANY_WAIT},
}


def with_every_fault(world: ServiceWorld, stack: Stack) -> ServiceWorld:
    """A fault that is absent may happen, and a design's work may take any time.

    With no design and no `processing`, an answer may come as late as any layer waits for one.
    """
    receiver = world.receiver
    possible = min((1 - sum(receiver.endings)) / len(RECEIVER_CHANCES), Fraction(1, 100))
    absent = {name: possible for name in RECEIVER_CHANCES if getattr(receiver, name) is None}
    receiver = replace(receiver, **absent)  # type: ignore[arg-type]
    if receiver.design and not receiver.processing:
        receiver = replace(receiver, processing=ANY_TIME)
    elif not receiver.processing:
        limits = [time for layer in stack.layers for time in (layer.timeout, layer.deadline)]
        latest = ceil(max(filter(None, limits), default=0))
        times = Distribution("uniform", (0, latest)) if latest <= MAX_DRAW else ANY_TIME
        receiver = replace(receiver, processing=times)
    return replace(world, receiver=receiver)


def _tails(service: Service) -> list[str]:
    """The keys whose files of samples have no `max`."""
    times = {"processing": service.times, "delay": [service.delay]}
    prefix = "" if service.name == FIRST_SERVICE else f"{service.name}."
    return [f"{prefix}{key}.max" for key, own in times.items() if any(x.unseen for x in own)]


def unknowns(world: ServiceWorld, stack: Stack) -> list[str]:
    """What only the user can know, each as the key that would state it."""
    layers = every_layer(world, stack)
    of_layers = (f"{x.name}.{key}" for x in layers for key in x.unstated if key in _AT_WORST)
    return list(
        dict.fromkeys([*of_layers, *(n for own in world.every_service for n in _tails(own))])
    )


def _layer_at_worst(layer: Layer, names: Collection[str]) -> Layer:
    changes: dict[str, Any] = {}
    for key in layer.unstated:
        changes |= _AT_WORST[key] if f"{layer.name}.{key}" in names else {}
    if "attempts" in changes and len(layer.wait_table) == MAX_ROWS:
        changes["waits"] = _ANY_WAIT  # they still grow where their table ends
    return replace(layer, **changes)


def at_worst(
    world: ServiceWorld, stack: Stack, names: Collection[str]
) -> tuple[ServiceWorld, Stack]:
    def of_stack(own: Stack) -> Stack:
        return replace(own, layers=tuple(_layer_at_worst(x, names) for x in own.layers))

    def of_times(own: Distribution | None, key: str) -> Any:
        return ANY_TIME if own and own.unseen and f"{key}.max" in names else own

    def of_steps(steps: tuple[Step, ...], key: str) -> tuple[Step, ...]:
        return tuple(
            replace(
                x,
                work=of_times(x.work, key),
                via=x.via and of_stack(x.via),
                steps=of_steps(x.steps, key),
            )
            for x in steps
        )

    def of_handler(own: Any, prefix: str) -> Any:
        key = f"{prefix}processing"
        return replace(
            own, processing=of_times(own.processing, key), steps=of_steps(own.steps, key)
        )

    if not names:
        return world, stack
    services = tuple(
        replace(of_handler(own, f"{own.name}."), delay=of_times(own.delay, f"{own.name}.delay"))
        for own in world.services
    )
    receiver = of_handler(world.receiver, "")
    if ANSWER_TIME in names:
        receiver = replace(receiver, processing=ANY_TIME)
    first = {"receiver": receiver, "delay": of_times(world.delay, "delay")}
    return replace(world, services=services, **first), of_stack(stack)


def with_any_tail(world: ServiceWorld, stack: Stack) -> tuple[ServiceWorld, Stack]:
    return at_worst(world, stack, [name for own in world.every_service for name in _tails(own)])
