"""Every input of a world or a stack, in the words of a study file, for comparing two cases."""

from collections.abc import Collection, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any
from zlib import crc32

from receipt_gap import fields
from receipt_gap.backoff import JITTERS, Backoff
from receipt_gap.fields import Declared, Kind, declarations
from receipt_gap.lab.designs import Design
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.receivers import Step
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.study.analysis import (
    ORDER,
    DefaultText,
    DesignText,
    InputKeys,
    InputTree,
)
from receipt_gap_workflow.study.phrases import chance_text, list_text, time_range
from receipt_gap_workflow.study.service.words import distribution_text, nearest_design, value_text
from receipt_gap_workflow.study.settings import Tick
from receipt_gap_workflow.units import decimal_text, number, time_text

_MOST_PERCENTILES = 8


def only_layer(keys: InputKeys) -> InputKeys | None:
    """If these are the keys of a stack of one layer, return them with that layer's among them."""
    layers = keys.get("layers")
    if not isinstance(layers, dict):
        return None
    first, *others = (layer for layer in layers.values() if isinstance(layer, dict))
    return None if others else {**first, "cost": keys["cost"]}


def tree_text(tree: InputTree) -> str:
    """Write a whole part on one line, without the values that a study need not give."""
    if isinstance(tree, str):
        return str(tree)
    given = {
        key: tree_text(value)
        for key, value in (only_layer(tree) or tree).items()
        if key != ORDER and not isinstance(value, DefaultText)
    }
    return "{" + ", ".join(f"{key}: {text}" for key, text in given.items()) + "}"


@lru_cache(maxsize=256)
def world_inputs(world: ServiceWorld, tick: Tick) -> InputKeys:
    """Return the inputs of a world and of its services."""
    keys = _keys(world, tick, but=("rate", "job_interval", "services"))
    if world.arrives_at_random and tick:
        keys["rate"] = f"{number(float(1 / (world.job_interval * tick)))}/s"
    elif world.job_interval:
        keys["job_interval"] = time_text(world.job_interval, tick)
    for effect, pairs in groupby(world.tolerated, key=itemgetter(0)):
        keys[f"tolerate.{effect}"] = list_text([harm for _, harm in pairs])
    return keys | {service.name: _keys(service, tick) for service in world.every_service[1:]}


@lru_cache(maxsize=256)
def stack_inputs(stack: Stack, tick: Tick) -> InputKeys:
    """Return the inputs of a stack and of its layers."""
    layers: InputKeys = {ORDER: list_text([layer.name for layer in stack.layers])}
    layers |= {layer.name: _keys(layer, tick, but=("name",)) for layer in stack.layers}
    return _keys(stack, tick, but=("name", "layers")) | {"layers": layers}


def _keys(part: Any, tick: Tick, but: Collection[str] = ()) -> InputKeys:
    """Write each declared field of a part, apart from those that a user never meets."""
    return {
        field.key: _field(field, getattr(part, field.name), tick)
        for field in declarations(part.__class__)
        if field.key not in but and (field.says or not field.is_internal)
    }


def _field(field: Declared, value: Any, tick: Tick) -> InputTree:
    if value is None:
        no_limit = "forever" if field.key == "retention" else "none"
        return DefaultText(field.kind.none[0] if field.kind.none else no_limit)
    if field.key == "jitter":
        named = next((name for name, ends in JITTERS.items() if ends == value), None)
        tree = named or _value(field.kind, value, tick)
    else:
        tree = _value(field.kind, value, tick)
    return DefaultText(tree) if isinstance(tree, str) and value == field.default else tree


def _value(kind: Kind, value: Any, tick: Tick) -> InputTree:
    match kind, value:
        case fields.Custom(stored), _:
            return _value(stored, value, tick)
        case _, Design():
            return _design(value)
        case _, Backoff() if value == Backoff():
            return "none"
        case _, Stack():
            return stack_inputs(value, tick)
        case _, Distribution():
            return _distribution(value, tick)
        case _, (Step(), *_):
            return _steps(value, tick)
        case fields.Part(), _:
            return _keys(value, tick)
        case fields.Many(each), _:
            return list_text([tree_text(_value(each, item, tick)) for item in value])
        case fields.Number(_, high), _:
            return chance_text(Fraction(value)) if high == 1 else decimal_text(Fraction(value))
    return value_text(kind, value, tick)


def _design(design: Design) -> str:
    name, switches = nearest_design(design)
    changed = ", ".join(f"{switch}: {value}" for switch, value in switches.items())
    text = DesignText(f"{{like: {name}, {changed}}}" if changed else name)
    text.design = design
    return text


def _steps(steps: Sequence[Step], tick: Tick) -> InputKeys:
    """A step goes by what it names if no other step names that, and otherwise by its number."""
    names = [step.callee or step.effect or step.action for step in steps]
    keys: InputKeys = {ORDER: list_text(names)}
    for position, (name, step) in enumerate(zip(names, steps, strict=True), start=1):
        has_own_name = names.count(name) == 1 and not step.work
        keys[name if has_own_name else str(position)] = _keys(step, tick)
    return keys


@lru_cache(maxsize=256)
def _distribution(times: Distribution, tick: Tick) -> InputTree:
    if times.kind == "uniform":
        return time_range(times.ticks[0], times.ticks[1], tick)
    if times.kind == "exponential":
        return {"mean": time_text(times.ticks[0], tick)}
    if times.kind == "percentiles" and len(times.ticks) <= _MOST_PERCENTILES:
        marks = (mark.split() for mark in distribution_text(times, tick).split(", "))
        return {mark[0]: mark[1] for mark in marks}
    # Two files can differ and yet share the few percentiles that describe them.
    checksum = crc32(" ".join(map(str, times.ticks + times.weights)).encode())
    return f"measured {distribution_text(times, tick)} (checksum {checksum:08x})"
