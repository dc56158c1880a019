"""What a study leaves unsaid, and how a worst case fills it in."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction
from math import ceil
from typing import Any

from receipt_gap.backoff import MAX_ROWS
from receipt_gap.model import MAX_TICKS
from receipt_gap.service.distributions import MAX_DRAW, Distribution, whole_ticks
from receipt_gap.service.receivers import FIRST_SERVICE, RECEIVER_CHANCES, Receiver, Service, Step
from receipt_gap.service.senders import Layer, SecondCall, Stack
from receipt_gap.service.spec import ServiceWorld, every_layer
from receipt_gap.service.worst.bounds import Bound, waits_after_any_answer
from receipt_gap.service.worst.copies import map_layers, map_services, map_steps, with_fields

ANY_TIME = Distribution("exponential", (1,))  # its tail has no end
SOME_CHANCE = Fraction(1, 100)  # a worst case asks only whether a chance is above zero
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
    "delivers_twice": {"second_call": SecondCall(SOME_CHANCE, ANY_TIME)},
}


def up_to(longest: Bound) -> Distribution:
    """Return a distribution of every time from zero to `longest`."""
    return Distribution("uniform", (0, ceil(longest))) if longest <= MAX_DRAW else ANY_TIME


def with_every_fault(receiver: Receiver, stack: Stack) -> Receiver:
    """Give a chance to each fault that a service without steps leaves out, and fill in its times.

    A design's work may take any time. With no design, an answer may come at once, or as late as any
    layer of the stack waits for one.
    """
    chance = min((1 - sum(receiver.endings)) / len(RECEIVER_CHANCES), SOME_CHANCE)
    filled: dict[str, Any] = {
        name: chance for name in RECEIVER_CHANCES if getattr(receiver, name) is None
    }
    if receiver.connection_breaks is None and not stack.layers[0].keeps_earlier_worst_case:
        filled["connection_breaks"] = SOME_CHANCE
    if not receiver.processing:
        waits = [time or 0 for layer in stack.layers for time in (layer.timeout, layer.deadline)]
        filled["processing"] = ANY_TIME if receiver.design else up_to(max(waits))
    return replace(receiver, **filled)


def without_breaks(world: ServiceWorld) -> ServiceWorld:
    """Return the world with `connection_breaks: 0` wherever it is left out."""

    def stated(service: Service) -> Service:
        return replace(service, connection_breaks=service.connection_breaks or Fraction(0))

    return map_services(world, stated)


def with_second_calls(world: ServiceWorld, stack: Stack) -> tuple[ServiceWorld, Stack]:
    """Give each plain `delivers_twice: yes` a second call, whose delay is an unknown."""

    def with_second_call(layer: Layer) -> Layer:
        if not layer.delivers_twice or layer.second_call:
            return layer
        at_once = SecondCall(SOME_CHANCE, up_to(0))
        return replace(layer, second_call=at_once, unstated=(*layer.unstated, "delivers_twice"))

    return map_layers(world, stack, with_second_call)


def answer_time_key(service: str) -> str:
    """Return the unknown that stands for how late a service with no stated times can answer."""
    return f"{service}.processing"


def _layer_key(layer: Layer, key: str) -> str:
    return f"{layer.name}.{key}"


def taken_as_zero(world: ServiceWorld, stack: Stack) -> set[str]:
    """Return the keys of the times that a run takes as zero if they are unknown."""
    waits = {_layer_key(layer, "queue_wait") for layer in every_layer(world, stack)}
    return waits | {answer_time_key(service.name) for service in world.every_service}


def _max_key(service: str, times: str) -> str:
    return f"{times}.max" if service == FIRST_SERVICE else f"{service}.{times}.max"


def open_tails(world: ServiceWorld) -> list[str]:
    """Return the key of each `max` that a file of samples lacks."""
    keys = []
    for service in world.every_service:
        if any(times.unseen for times in service.times):
            keys.append(_max_key(service.name, "processing"))
        if service.delay.unseen:
            keys.append(_max_key(service.name, "delay"))
    return keys


def unknowns(world: ServiceWorld, stack: Stack) -> list[str]:
    """Return what only the user can know, each as the key that would state it."""
    keys = []
    for layer in every_layer(world, stack):
        keys += [_layer_key(layer, key) for key in layer.unstated if key in _AT_WORST]
    return list(dict.fromkeys([*keys, *open_tails(world)]))


def at_worst(
    world: ServiceWorld, stack: Stack, keys: Collection[str]
) -> tuple[ServiceWorld, Stack]:
    """Return the world and the stack with each of these unknowns at its worst."""
    if not keys:
        return world, stack

    def worst_layer(layer: Layer) -> Layer:
        changes: dict[str, Any] = {}
        for key in layer.unstated:
            if _layer_key(layer, key) in keys:
                changes |= _AT_WORST[key]
        if "attempts" in changes and len(layer.wait_table) == MAX_ROWS:
            changes["waits"] = _ANY_WAIT  # they still grow where their table ends
        return with_fields(layer, **changes)

    def worst_service(service: Service) -> Service:
        def worst(times: Distribution, name: str = "processing") -> Distribution:
            return ANY_TIME if times.unseen and _max_key(service.name, name) in keys else times

        def worst_step(step: Step) -> Step:
            return with_fields(step, work=step.work and worst(step.work))

        processing = service.processing and worst(service.processing)
        if answer_time_key(service.name) in keys:
            processing = ANY_TIME
        service = with_fields(service, processing=processing, delay=worst(service.delay, "delay"))
        return map_steps(service, worst_step)

    return map_layers(map_services(world, worst_service), stack, worst_layer)


def rounded(world: ServiceWorld, stack: Stack) -> tuple[ServiceWorld, Stack]:
    """Return the world and the stack with their times in whole ticks, as a run has them."""
    return map_layers(map_services(world, _rounded_service), stack, _rounded_layer)


def _rounded_service(service: Service) -> Service:
    lease, retention = whole_ticks(service.lease), whole_ticks(service.retention)
    return with_fields(service, lease=lease, retention=retention)


def _rounded_layer(layer: Layer) -> Layer:
    times = {key: whole_ticks(getattr(layer, key)) for key in ("timeout", "deadline", "hedge")}
    waits = waits_after_any_answer(layer)
    whole_waits = tuple((whole_ticks(low) or 0, whole_ticks(high) or 0) for low, high in waits)
    if whole_waits == waits:
        return with_fields(layer, **times)
    return with_fields(layer, waits=whole_waits, backoff_after=None, queue_wait=None, **times)
