"""What a study leaves unsaid, and how a worst case fills it in."""

from collections.abc import Callable, Collection
from dataclasses import replace
from fractions import Fraction
from math import ceil
from typing import Any, TypeVar

from receipt_gap.backoff import MAX_ROWS
from receipt_gap.model import MAX_TICKS
from receipt_gap.service.distributions import MAX_DRAW, Distribution, whole_ticks
from receipt_gap.service.receivers import FIRST_SERVICE, RECEIVER_CHANCES, Receiver, Step
from receipt_gap.service.senders import Layer, SecondCall, Stack
from receipt_gap.service.spec import ServiceWorld, every_layer
from receipt_gap.service.worst.bounds import Bound, waits_after_any_answer

R = TypeVar("R", bound=Receiver)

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

    def stated(handler: R) -> R:
        return replace(handler, connection_breaks=handler.connection_breaks or Fraction(0))

    services = tuple(map(stated, world.services))
    return replace(world, receiver=stated(world.receiver), services=services)


def with_second_calls(world: ServiceWorld, stack: Stack) -> tuple[ServiceWorld, Stack]:
    """Give each plain `delivers_twice: yes` a second call, whose delay is an unknown."""

    def with_second_call(layer: Layer) -> Layer:
        if not layer.delivers_twice or layer.second_call:
            return layer
        at_once = SecondCall(SOME_CHANCE, up_to(0))
        return replace(layer, second_call=at_once, unstated=(*layer.unstated, "delivers_twice"))

    return _with_every_layer(world, stack, with_second_call)


def answer_time_key(service: str) -> str:
    """Return the unknown that stands for how late a service with no stated times can answer."""
    return f"{service}.processing"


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
        keys += [f"{layer.name}.{key}" for key in layer.unstated if key in _AT_WORST]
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
            if f"{layer.name}.{key}" in keys:
                changes |= _AT_WORST[key]
        if "attempts" in changes and len(layer.wait_table) == MAX_ROWS:
            changes["waits"] = _ANY_WAIT  # they still grow where their table ends
        return replace(layer, **changes) if changes else layer

    def worst_times(times: Distribution, key: str) -> Distribution:
        return ANY_TIME if times.unseen and key in keys else times

    def worst_handler(handler: R, name: str) -> R:
        def worst_step(step: Step) -> Step:
            return replace(step, work=step.work and worst_times(step.work, key))

        key = _max_key(name, "processing")
        processing = handler.processing and worst_times(handler.processing, key)
        if answer_time_key(name) in keys:
            processing = ANY_TIME
        return replace(
            handler, processing=processing, steps=changed_steps(handler.steps, worst_step)
        )

    services = []
    for service in world.services:
        delay = worst_times(service.delay, _max_key(service.name, "delay"))
        services.append(replace(worst_handler(service, service.name), delay=delay))
    world = replace(
        world,
        receiver=worst_handler(world.receiver, FIRST_SERVICE),
        delay=worst_times(world.delay, _max_key(FIRST_SERVICE, "delay")),
        services=tuple(services),
    )
    return _with_every_layer(world, stack, worst_layer)


def rounded(world: ServiceWorld, stack: Stack) -> tuple[ServiceWorld, Stack]:
    """Return the world and the stack with their times in whole ticks, as a run has them."""

    def rounded_handler(handler: R) -> R:
        return _changed(handler, lease=whole_ticks(handler.lease))

    services = tuple(
        _changed(rounded_handler(service), retention=whole_ticks(service.retention))
        for service in world.services
    )
    receiver, retention = rounded_handler(world.receiver), whole_ticks(world.retention)
    world = _changed(world, receiver=receiver, retention=retention, services=services)
    return _with_every_layer(world, stack, _rounded_layer)


def _rounded_layer(layer: Layer) -> Layer:
    times = {key: whole_ticks(getattr(layer, key)) for key in ("timeout", "deadline", "hedge")}
    waits = waits_after_any_answer(layer)
    whole_waits = tuple((whole_ticks(low) or 0, whole_ticks(high) or 0) for low, high in waits)
    if whole_waits == waits:
        return _changed(layer, **times)
    return _changed(layer, waits=whole_waits, backoff_after=None, queue_wait=None, **times)


_Part = TypeVar("_Part", bound=Layer | Stack | Step | Receiver | ServiceWorld)


def _changed(part: _Part, **fields: object) -> _Part:
    """Like `replace`, but spare the cost of checking a copy if no field changes."""
    if all(getattr(part, name) == value for name, value in fields.items()):
        return part
    return replace(part, **fields)  # type: ignore[arg-type]


def _with_every_layer(
    world: ServiceWorld, stack: Stack, change: Callable[[Layer], Layer]
) -> tuple[ServiceWorld, Stack]:
    """Change the layers of the policy, of each call and of each undo."""

    def changed_stack(stack: Stack) -> Stack:
        return _changed(stack, layers=tuple(map(change, stack.layers)))

    def changed_step(step: Step) -> Step:
        via, undo = (stack and changed_stack(stack) for stack in (step.via, step.undo))
        return _changed(step, via=via, undo=undo)

    def changed_handler(handler: R) -> R:
        return _changed(handler, steps=changed_steps(handler.steps, changed_step))

    receiver, services = changed_handler(world.receiver), map(changed_handler, world.services)
    return _changed(world, receiver=receiver, services=tuple(services)), changed_stack(stack)


def changed_steps(
    steps: tuple[Step, ...], change: Callable[[Step], Step], in_parallel: bool = True
) -> tuple[Step, ...]:
    """Change each step, with those inside a batch and, if asked, those inside `parallel`."""
    return tuple(
        _changed(
            change(step),
            steps=changed_steps(step.steps, change, in_parallel),
            parallel=changed_steps(step.parallel, change) if in_parallel else step.parallel,
        )
        for step in steps
    )
