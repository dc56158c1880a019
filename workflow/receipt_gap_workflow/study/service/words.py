"""The service model's worlds and policies in words, as their declarations put them."""

from collections.abc import Collection
from fractions import Fraction
from functools import lru_cache
from typing import Any

from receipt_gap import fields
from receipt_gap.fields import Kind, declarations
from receipt_gap.lab.designs import NAMED, Design
from receipt_gap.service.distributions import Distribution, Ticks
from receipt_gap.service.receivers import Receiver, Service, Span, Step
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.lab_wording import LOOKS_LIKE, what_to_build
from receipt_gap_workflow.study.phrases import (
    attempts_text,
    common_parameters,
    listed_retries,
    time_range,
    waits_text,
)
from receipt_gap_workflow.study.settings import Tick
from receipt_gap_workflow.text import listed
from receipt_gap_workflow.units import number, percent, time_text


def value_text(kind: Kind, value: Any, tick: Tick) -> str:
    match kind:
        case fields.Custom(stored):
            return value_text(stored, value, tick)
        case fields.Count():
            return f"{value:,}"
        case fields.Duration():
            return time_text(value, tick)
        case fields.Number(_, high):
            return percent(float(value)) if high == 1 else f"{float(value):g}"
        case fields.Flag(yes, no):
            return yes if value else no
        case fields.Times():
            return distribution_text(value, tick)
        case fields.Many(fields.Part() | fields.Itself()):
            return "; ".join(_step_text(step, tick) for step in value)
        case fields.Many(each):
            return listed([value_text(each, item, tick) for item in value], "or") or "nothing"
        case fields.Part():
            return _part_text(value, tick)
    return str(value)


def _part_text(value: Any, tick: Tick) -> str:
    if isinstance(value, Design):
        return design_text(value)
    if isinstance(value, Span) and not hasattr(value, "SAYS"):
        factor = "" if value.factor == 1 else f"x{float(value.factor):g} from "
        return factor + time_range(value.start, value.end, tick)
    own = ((field, getattr(value, field.name)) for field in declarations(value.__class__))
    words = {f.name: value_text(f.kind, item, tick) for f, item in own if item is not None}
    return str(value.SAYS.format(**words))


def _step_text(step: Step, tick: Tick) -> str:
    given = differences(step, Step, tick, but=("via",))
    done, batch = given.pop(step.action), given.pop("steps", "")
    words = step.action if step.commit or step.checkpoint else f"{step.action} {done}"
    within = f" [{stack_text(step.via, tick) if step.via else batch}]" if step.via or batch else ""
    return ", ".join([words + within, *(f"{key} {text}" for key, text in given.items())])


def differences(value: Any, of: type, tick: Tick, but: Collection[str] = ()) -> dict[str, str]:
    """By key, the fields that do not have their default."""
    return {
        own.key: value_text(own.kind, getattr(value, own.name), tick)
        for own in declarations(of)
        if own.key not in but and getattr(value, own.name) not in (own.default, None)
        if own.says or not own.is_internal
    }


def parameters(world: ServiceWorld, tick: Tick) -> dict[str, str]:
    """Those that apply."""
    words = common_parameters(world, tick)
    words |= differences(world, ServiceWorld, tick, but=(*words, "rate", "receiver", "services"))
    if world.arrives_at_random and tick:
        rate = number(float(1 / (world.job_interval * tick)))
        words |= {"job_interval": None, "rate": f"{rate}/s, at random"}
    words["delay"] = distribution_text(world.delay, tick)
    words |= receiver_words(world.receiver, tick)
    for service in world.every_service[1:]:
        own = _handler_words(service, Service, tick)
        words |= {f"{service.name}.{key}": text for key, text in own.items()}
    return {name: str(text) for name, text in words.items() if text}


def receiver_words(receiver: Receiver, tick: Tick) -> dict[str, str]:
    if receiver.is_one_instant:
        return {"receiver": "records a key and acts in one instant"}
    words = {} if receiver.steps else {"processing": distribution_text(receiver.work, tick)}
    words |= {"workers": "unlimited", "queue": "unlimited" if receiver.workers else ""}
    return words | _handler_words(receiver, Receiver, tick)


def _handler_words(own: Receiver, of: type, tick: Tick) -> dict[str, str]:
    """Each step stands alone, so that a setting can say which one it changes."""
    steps = {f"step {n}": _step_text(step, tick) for n, step in enumerate(own.steps, start=1)}
    return differences(own, of, tick, ["steps", *["crashes"] * (not own.may_crash)]) | steps


def _nearest(design: Design) -> tuple[str, list[tuple[str, str | int]]]:
    """The nearest named design, and the switches in which this one differs."""

    def changes(name: str) -> list[tuple[str, str | int]]:
        return [
            own for own in design.switches().items() if own not in NAMED[name].switches().items()
        ]

    return min(((name, changes(name)) for name in NAMED), key=lambda own: len(own[1]))


def design_text(design: Design) -> str:
    name, changes = _nearest(design)
    return " with ".join(filter(None, (name, ", ".join(f"{k}={value}" for k, value in changes))))


def design_words(design: Design) -> str:
    """What it is in a real system."""
    name, changes = _nearest(design)
    built = [
        what_to_build(*own) if own[0] != "stores" else f"keep {own[1]} stores" for own in changes
    ]
    return LOOKS_LIKE[name] + (f" It is changed to {listed(built)}." if built else "")


@lru_cache(maxsize=256)
def distribution_text(distribution: Distribution, tick: Tick) -> str:
    ticks = distribution.ticks
    if distribution.kind == "uniform":
        return time_range(ticks[0], ticks[1], tick)
    if distribution.kind == "exponential":
        return f"exponential with a mean of {time_text(ticks[0], tick)}"
    marks = list(zip(distribution.weights, ticks, strict=True))
    if distribution.kind == "samples" or len(marks) > 8:
        shares = (Fraction(1, 2), Fraction(99, 100), 1)
        marks = [(share, distribution.quantile(float(share))) for share in shares]
    names: dict[Ticks, str] = {0: "min", 1: "max"}
    return ", ".join(
        f"{names.get(share) or f'p{100 * float(share):g}'} {time_text(own, tick)}"
        for share, own in marks
    )


@lru_cache(maxsize=4096)
def policy_text(policy: Stack, tick: Tick) -> str:
    cost = f"; {policy.cost:,} credits a send" if policy.cost > 1 else ""
    return stack_text(policy, tick) + cost


def stack_text(stack: Stack, tick: Tick) -> str:
    if len(stack.layers) == 1:
        return layer_text(stack.layers[0], tick)
    return ", which calls ".join(f"{own.name} ({layer_text(own, tick)})" for own in stack.layers)


def layer_text(layer: Layer, tick: Tick) -> str:
    def waits_after(answer: str | None) -> str:
        retries = listed_retries(layer.attempts)
        table = layer.first_waits(len(retries) + 1, answer)
        waits = [table[min(n, len(table) - 1)] for n in retries]
        return "".join(waits_text(waits, layer.attempts, tick))

    always = {
        "attempts": attempts_text(layer.attempts),
        "timeout": f"timeout {time_text(layer.timeout, tick)}" if layer.timeout else "no timeout",
        "backoff": waits_after(None),
        "late_acks": f"{'accepts' if layer.accepts_late_acks else 'ignores'} late answers",
        "key": "no key of its own" if layer.key == "none" else f"key {layer.key}",
    }
    if (other := layer.backoff_after) and layer.attempts != 1:
        always["backoff_after"] = f"when {other.answer}, {waits_after(other.answer)}"
    for key in {"key", "attempts"} & {*layer.unstated}:
        always[key] += ", which was not stated"
    given, parts = differences(layer, Layer, tick, but=(*always, "name", "waits")), []
    for own in declarations(Layer):
        has_own_words = isinstance(own.kind, fields.Part)
        says = own.says or ("{}" if has_own_words else f"{own.key} {{}}")
        parts.append(says.format(given[own.key]) if own.key in given else always.get(own.key))
    return "; ".join(filter(None, parts))
