"""The inputs in which two cases differ, under the paths that a setting or a sweep would write.

The cases are compared once they are resolved. So a change to a preset, a deployed config or a
latency file shows as the values that it changes, and a comment or another spelling does not show.
"""

from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias
from zlib import crc32

from receipt_gap import fields
from receipt_gap.backoff import JITTERS, Backoff
from receipt_gap.fields import Declared, Kind, declarations
from receipt_gap.lab.designs import Design, name_of
from receipt_gap.model import CHANCES, Policy, World
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.receivers import Step
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.study.phrases import time_range
from receipt_gap_workflow.study.published import words as published_words
from receipt_gap_workflow.study.service.words import distribution_text, nearest_design, value_text
from receipt_gap_workflow.study.settings import Case, Tick
from receipt_gap_workflow.units import decimal_text, number, time_text

_MOST_PERCENTILES = 8


class InputChange(NamedTuple):
    """One input, with its old and new values in the words of a study file."""

    path: str
    old: str
    new: str


class _Default(str):
    """A value that a study need not write, and which is left out when a whole part is shown."""


class _DesignText(str):
    """A design as it is shown whole, with its switches."""

    design: Design


_Tree: TypeAlias = "str | dict[str, _Tree]"
_Keys: TypeAlias = dict[str, _Tree]
_ABSENT = _Default("none")
_ORDER = ""  # the key under which a list of steps or layers has the order of its items


def changed_inputs(
    before: Case, after: Case, ticks: tuple[Tick, Tick] = (None, None)
) -> list[InputChange]:
    """List the inputs that differ. Cases from older results folders need their studies' `ticks`."""
    old_tick, new_tick = ticks[0] or before.setting.tick, ticks[1] or after.setting.tick
    worlds = _world(before.setting.world, old_tick), _world(after.setting.world, new_tick)
    policies = _policy(before.policy, old_tick), _policy(after.policy, new_tick)
    of_the_policy = (
        change._replace(path=change.path.removeprefix("layers."))  # a sweep names the layer alone
        for change in _differences("", *policies)
    )
    return [*_differences("", *worlds), *of_the_policy]


def _differences(path: str, old: _Tree, new: _Tree) -> Iterator[InputChange]:
    if old == new:
        return
    if isinstance(old, _DesignText) and isinstance(new, _DesignText) and not name_of(new.design):
        # The named design that is nearest to the new one may not be the old one.
        old = {switch: str(value) for switch, value in old.design.switches().items()}
        new = {switch: str(value) for switch, value in new.design.switches().items()}
    if isinstance(old, str) or isinstance(new, str):
        yield InputChange(path, _text(old), _text(new))
        return
    old_layer, new_layer = _only_layer(old), _only_layer(new)
    if old_layer and new_layer:
        old, new = old_layer, new_layer
    for key in new | old:
        inner = ".".join(filter(None, (path, key)))
        was, now = old.get(key, _ABSENT), new.get(key, _ABSENT)
        if not (isinstance(was, _Default) and isinstance(now, _Default)):
            yield from _differences(inner, was, now)


def _only_layer(keys: _Keys) -> _Keys | None:
    """If these are the keys of a stack of one layer, return them with that layer's among them."""
    layers = keys.get("layers")
    if not isinstance(layers, dict):
        return None
    first, *others = (layer for layer in layers.values() if isinstance(layer, dict))
    return None if others else {**first, "cost": keys["cost"]}


def _text(tree: _Tree) -> str:
    if isinstance(tree, str):
        return str(tree)
    given = {
        key: _text(value)
        for key, value in (_only_layer(tree) or tree).items()
        if key != _ORDER and not isinstance(value, _Default)
    }
    return "{" + ", ".join(f"{key}: {text}" for key, text in given.items()) + "}"


def _listed(items: Sequence[str]) -> str:
    return f"[{', '.join(items)}]"


def _chance(share: Fraction) -> str:
    return f"{decimal_text(100 * share)}%"


@lru_cache(maxsize=256)
def _world(world: World | ServiceWorld, tick: Tick) -> _Keys:
    if isinstance(world, World):
        chances = {name: _chance(Fraction(str(getattr(world, name)))) for name in CHANCES}
        return {**published_words.parameters(world, tick), **chances}
    keys = _keys(world, tick, but=("rate", "job_interval", "services"))
    if world.arrives_at_random and tick:
        keys["rate"] = f"{number(float(1 / (world.job_interval * tick)))}/s"
    elif world.job_interval:
        keys["job_interval"] = time_text(world.job_interval, tick)
    for effect, pairs in groupby(world.tolerated, key=itemgetter(0)):
        keys[f"tolerate.{effect}"] = _listed([harm for _, harm in pairs])
    return keys | {service.name: _keys(service, tick) for service in world.every_service[1:]}


@lru_cache(maxsize=256)
def _policy(policy: Policy | Stack, tick: Tick) -> _Keys:
    if isinstance(policy, Stack):
        return _stack(policy, tick)
    key = {None: "per-operation", 1: "per-attempt"}.get(policy.sends_per_key, "per-call")
    return {
        "attempts": str(policy.attempts or "unlimited"),
        "timeout": time_text(policy.timeout, tick) if policy.timeout else _ABSENT,
        "waits": _listed([time_range(*wait, tick) for wait in policy.waits]),
        "key": key if policy.keyed else "none",
        "late_acks": "accepted" if policy.accepts_late_acks else "ignored",
        "preset": "random" if policy.picks_at_random else _ABSENT,
        "cost": str(policy.cost),
    }


def _stack(stack: Stack, tick: Tick) -> _Keys:
    layers: _Keys = {_ORDER: _listed([layer.name for layer in stack.layers])}
    layers |= {layer.name: _keys(layer, tick, but=("name",)) for layer in stack.layers}
    return _keys(stack, tick, but=("name", "layers")) | {"layers": layers}


def _keys(part: Any, tick: Tick, but: Collection[str] = ()) -> _Keys:
    """Write each declared field of a part, apart from those that a user never meets."""
    return {
        field.key: _field(field, getattr(part, field.name), tick)
        for field in declarations(part.__class__)
        if field.key not in but and (field.says or not field.is_internal)
    }


def _field(field: Declared, value: Any, tick: Tick) -> _Tree:
    if value is None:
        no_limit = "forever" if field.key == "retention" else "none"
        return _Default(field.kind.none[0] if field.kind.none else no_limit)
    if field.key == "jitter":
        named = next((name for name, ends in JITTERS.items() if ends == value), None)
        tree = named or _value(field.kind, value, tick)
    else:
        tree = _value(field.kind, value, tick)
    return _Default(tree) if isinstance(tree, str) and value == field.default else tree


def _value(kind: Kind, value: Any, tick: Tick) -> _Tree:
    match kind, value:
        case fields.Custom(stored), _:
            return _value(stored, value, tick)
        case _, Design():
            return _design(value)
        case _, Backoff() if value == Backoff():
            return "none"
        case _, Stack():
            return _stack(value, tick)
        case _, Distribution():
            return _distribution(value, tick)
        case _, (Step(), *_):
            return _steps(value, tick)
        case fields.Part(), _:
            return _keys(value, tick)
        case fields.Many(each), _:
            return _listed([_text(_value(each, item, tick)) for item in value])
        case fields.Number(_, high), _:
            return _chance(Fraction(value)) if high == 1 else decimal_text(Fraction(value))
    return value_text(kind, value, tick)


def _design(design: Design) -> str:
    name, switches = nearest_design(design)
    changed = ", ".join(f"{switch}: {value}" for switch, value in switches.items())
    text = _DesignText(f"{{like: {name}, {changed}}}" if changed else name)
    text.design = design
    return text


def _steps(steps: Sequence[Step], tick: Tick) -> _Keys:
    """A step goes by what it names if no other step names that, and otherwise by its number."""
    names = [step.callee or step.effect or step.action for step in steps]
    keys: _Keys = {_ORDER: _listed(names)}
    for position, (name, step) in enumerate(zip(names, steps, strict=True), start=1):
        has_own_name = names.count(name) == 1 and not step.work
        keys[name if has_own_name else str(position)] = _keys(step, tick)
    return keys


@lru_cache(maxsize=256)
def _distribution(times: Distribution, tick: Tick) -> _Tree:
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
