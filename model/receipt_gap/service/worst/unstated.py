"""What a study leaves unsaid, and how a worst case fills it in."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction

from receipt_gap.model import MAX_TICKS
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.spec import RECEIVER_CHANCES, Layer, ServiceWorld, Stack

_ANY_TIME = Distribution("exponential", (1,))  # its tail has no end
_SAMPLED = ("processing", "delay")


def with_every_fault(world: ServiceWorld, stack: Stack) -> ServiceWorld:
    """A fault that is absent may happen, and a design's work may take any time."""
    receiver = world.receiver
    if not receiver.design and stack.key_depth is not None:
        return world  # it records the key and acts in one step
    possible = min((1 - sum(receiver.endings)) / len(RECEIVER_CHANCES), Fraction(1, 100))
    absent = {name: possible for name in RECEIVER_CHANCES if getattr(receiver, name) is None}
    receiver = replace(receiver, **absent)  # type: ignore[arg-type]
    if receiver.design and not receiver.processing:
        receiver = replace(receiver, processing=_ANY_TIME)
    return replace(world, receiver=receiver)


def unknowns(world: ServiceWorld, stack: Stack) -> list[str]:
    """What only the user can know, each as the key that would state it."""
    times = zip(_SAMPLED, (world.receiver.work, world.delay), strict=True)
    return [
        *(f"{layer.name}.{name}" for layer in stack.layers for name in layer.unstated),
        *(f"{name}.max" for name, own in times if own.unseen),
    ]


def at_worst(
    world: ServiceWorld, stack: Stack, names: Collection[str]
) -> tuple[ServiceWorld, Stack]:
    def layer_at_worst(layer: Layer) -> Layer:
        worst = {"key": "none", "queue_wait": MAX_TICKS, "connect_timeout": MAX_TICKS}
        chosen = {own: worst[own] for own in layer.unstated if f"{layer.name}.{own}" in names}
        return replace(layer, **chosen)  # type: ignore[arg-type]

    if "processing.max" in names:
        world = replace(world, receiver=replace(world.receiver, processing=_ANY_TIME))
    if "delay.max" in names:
        world = replace(world, delay=_ANY_TIME)
    return world, replace(stack, layers=tuple(map(layer_at_worst, stack.layers)))
