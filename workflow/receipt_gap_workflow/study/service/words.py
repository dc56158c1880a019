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
    """Put the value of a declared field into words."""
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
    words = {
        field.name: value_text(field.kind, item, tick)
        for field in declarations(value.__class__)
        if (item := getattr(value, field.name)) is not None
    }
    return str(value.SAYS.format(**words))


def _step_text(step: Step, tick: Tick) -> str:
    given = differences(step, Step, tick, but=("via", "undo"))
    target, batch = given.pop(step.action), given.pop("steps", "")
    words = step.action if step.commit or step.checkpoint else f"{step.action} {target}"
    if step.via:
        words += f" [{stack_text(step.via, tick)}]"
    elif batch:
        words += f" [{batch}]"
    elif step.parallel:
        words = f"parallel [{target}]"
    if step.undo:
        given["undo"] = f"[{stack_text(step.undo, tick)}]"
    return ", ".join([words, *(f"{key} {text}" for key, text in given.items())])


def differences(value: Any, of: type, tick: Tick, but: Collection[str] = ()) -> dict[str, str]:
    """Put into words, by key, each field that does not have its default and is not in `but`."""
    texts = {}
    for field in declarations(of):
        item = getattr(value, field.name)
        is_shown = field.key not in but and (field.says or not field.is_internal)
        if is_shown and item not in (field.default, None):
            texts[field.key] = value_text(field.kind, item, tick)
    return texts


def parameters(world: ServiceWorld, tick: Tick) -> dict[str, str]:
    """Put into words each parameter that applies to the world."""
    words = common_parameters(world, tick)
    words |= differences(world, ServiceWorld, tick, but=(*words, "rate", "receiver", "services"))
    if world.arrives_at_random and tick:
        rate = number(float(1 / (world.job_interval * tick)))
        words |= {"job_interval": None, "rate": f"{rate}/s, at random"}
    words["delay"] = distribution_text(world.delay, tick)
    words |= receiver_words(world.receiver, tick)
    for service in world.every_service[1:]:
        texts = _handler_words(service, Service, tick)
        words |= {f"{service.name}.{key}": text for key, text in texts.items()}
    return {name: str(text) for name, text in words.items() if text}


def receiver_words(receiver: Receiver, tick: Tick) -> dict[str, str]:
    """Put the first service's parameters into words."""
    if receiver.is_one_instant:
        return {"receiver": "records a key and acts in one instant"}
    words = {} if receiver.steps else {"processing": distribution_text(receiver.work, tick)}
    words |= {"workers": "unlimited", "queue": "unlimited" if receiver.workers else ""}
    return words | _handler_words(receiver, Receiver, tick)


def _handler_words(handler: Receiver, of: type, tick: Tick) -> dict[str, str]:
    """Each step has an entry of its own, so that a setting can say which one it changes."""
    left_out = ["steps"] if handler.may_crash else ["steps", "crashes"]
    texts = differences(handler, of, tick, but=left_out)
    for position, step in enumerate(handler.steps, start=1):
        texts[f"step {position}"] = _step_text(step, tick)
    return texts


def nearest_design(design: Design) -> tuple[str, dict[str, str | int]]:
    """Return the nearest named design, and the switches in which this one differs from it."""

    def changes_from(name: str) -> dict[str, str | int]:
        named = NAMED[name].switches().items()
        return dict(switch for switch in design.switches().items() if switch not in named)

    name = min(NAMED, key=lambda name: len(changes_from(name)))
    return name, changes_from(name)


def design_text(design: Design) -> str:
    """Name a design by the nearest named one, and the switches that differ."""
    name, changes = nearest_design(design)
    switches = ", ".join(f"{switch}={value}" for switch, value in changes.items())
    return f"{name} with {switches}" if changes else name


def design_words(design: Design) -> str:
    """Describe what a design is in a real system."""
    name, changes = nearest_design(design)
    built = [
        f"keep {value} stores" if switch == "stores" else what_to_build(switch, value)
        for switch, value in changes.items()
    ]
    return LOOKS_LIKE[name] + (f" It is changed to {listed(built)}." if built else "")


@lru_cache(maxsize=256)
def distribution_text(distribution: Distribution, tick: Tick) -> str:
    """Describe a distribution by its range, its mean or a few percentiles."""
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
        f"{names.get(share) or f'p{100 * float(share):g}'} {time_text(value, tick)}"
        for share, value in marks
    )


@lru_cache(maxsize=4096)
def policy_text(policy: Stack, tick: Tick) -> str:
    """Describe a policy's layers, and its cost if that is not 1."""
    cost = f"; {policy.cost:,} credits a send" if policy.cost > 1 else ""
    return stack_text(policy, tick) + cost


def stack_text(stack: Stack, tick: Tick) -> str:
    """Describe a stack's layers, from the outermost in."""
    if len(stack.layers) == 1:
        return layer_text(stack.layers[0], tick)
    return ", which calls ".join(
        f"{layer.name} ({layer_text(layer, tick)})" for layer in stack.layers
    )


def layer_text(layer: Layer, tick: Tick) -> str:
    """Describe a layer's attempts, timeout, waits and key, and all else that it changes."""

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
    for key in {"key", "attempts"} & set(layer.unstated):
        always[key] += ", which was not stated"
    given = differences(layer, Layer, tick, but=(*always, "name", "waits"))
    if layer.second_call:
        del given["delivers_twice"]
    parts = []
    for field in declarations(Layer):
        if field.key in given:
            usual_form = "{}" if isinstance(field.kind, fields.Part) else f"{field.key} {{}}"
            parts.append((field.says or usual_form).format(given[field.key]))
        elif always.get(field.key):
            parts.append(always[field.key])
    return "; ".join(parts)
