"""Reading a retry stack of the service model: its layers, each a preset and what overrides it."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from receipt_gap.clients import KEYS, MAX_ROWS, Backoff, nearest_tick
from receipt_gap.model import POLICIES
from receipt_gap.presets import PRESETS, Preset, in_ticks
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.spec import MAX_COUNT, MAX_LAYERS, RETRIABLE, Layer, Quota, Stack
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import exact_ticks
from receipt_gap_workflow.study.published import policies
from receipt_gap_workflow.study.service.distributions import Context
from receipt_gap_workflow.units import duration_text

_QUOTA = ("capacity", "cost", "refund")
LAYER_FIELDS = (
    *("preset", "attempts", "timeout", "connect_timeout", "backoff", "waits", "deadline"),
    *("retry_on", "failures", "late_acks", "when_abandoned", "quota", "key"),
    *("queue_wait", "delivers_twice"),
)
LAYER_SWEEPABLE = (
    *LAYER_FIELDS,
    *(f"backoff.{field}" for field in policies.BACKOFF_FIELDS),
    *(f"quota.{field}" for field in _QUOTA),
)
FIELDS = (*LAYER_FIELDS, "wrapper", "cost", "layers")
SWEEPABLE = (*LAYER_SWEEPABLE, *policies.SWEEPABLE)


class Written(NamedTuple):
    """A layer as the study has it."""

    name: str
    fields: dict[str, Node]
    at: Node


class Surroundings(NamedTuple):
    timeout: Node | None  # the setting's, for the innermost layer
    keeps_keys: bool  # whether a retention or a design was given


def written_layers(name: str, fields: Mapping[str, Node], at: Node) -> list[Written]:
    if "layers" not in fields:
        return [Written(name, {k: v for k, v in fields.items() if k in LAYER_FIELDS}, at)]
    for key in set(LAYER_FIELDS) & fields.keys():
        fields[key].fail("belongs to a layer; move it into one of `layers`")
    items = fields["layers"].items()
    if not 1 <= len(items) <= MAX_LAYERS:
        fields["layers"].fail(f"must list from 1 to {MAX_LAYERS} layers")
    layers: list[Written] = []
    for number, item in enumerate(items, start=1):
        own_name, own = policies.named_fields(item, LAYER_FIELDS, unnamed=f"layer{number}")
        if any(layer.name == own_name for layer in layers):
            item.fail(f"the name {own_name!r} is repeated; give each layer its own")
        layers.append(Written(own_name, own, item))
    return layers


def read_stack(
    name: str,
    fields: Mapping[str, Node],
    written: list[Written],
    around: Surroundings,
    context: Context,
) -> Stack:
    timeouts = [*[None] * (len(written) - 1), around.timeout]
    layers = [_read_layer(own, t, context) for own, t in zip(written, timeouts, strict=True)]
    _settle_keys(layers, written, around.keeps_keys, context)
    for layer, own in zip(layers[:-1], written, strict=False):
        if "refused" in layer.retry_on:
            own.fields["retry_on"].fail(
                "only the innermost layer can tell that no work was done; write `unavailable`"
            )
    if "wrapper" in fields and (wrapper := policies.read_wrapper(fields["wrapper"], context.tick)):
        if layers[0].attempts is None and not layers[0].deadline:
            written[0].at.fail(
                "a client with no attempt limit never returns to its wrapper; give attempts"
            )
        outer = {"backoff": wrapper.backoff, "accepts_late_acks": layers[0].accepts_late_acks}
        layers.insert(0, written[0].at.build(Layer, "wrapper", None, wrapper.attempts, **outer))
    cost = fields["cost"].count(1, policies.MAX_COST) if "cost" in fields else 1
    return written[0].at.build(Stack, name, tuple(layers), cost)


def _settle_keys(
    layers: list[Layer], written: list[Written], keeps_keys: bool, context: Context
) -> None:
    """Leaves a key only on the layer whose key reaches the receiver.

    The innermost layer that states one decides. A preset makes its own only if it is given none,
    and is never taken to send one that its library does not.
    """
    stated = [depth for depth, own in enumerate(written) if "key" in own.fields]
    start = max(stated, default=0)
    for depth, layer in enumerate(layers[:start]):
        if layer.key != "none" and layer.key != layers[start].key:
            context.assumptions[f"key of {layer.name}"] = (
                f"The key of {layer.name} does not reach the receiver, since {layers[start].name} "
                f"states `key: {layers[start].key}`. A layer that states no key passes it on."
            )
        layers[depth] = replace(layer, key="none")
    for depth, layer in list(enumerate(layers))[start:]:
        if layer.key != "none":
            layers[depth + 1 :] = [replace(inner, key="none") for inner in layers[depth + 1 :]]
            return
        key_is = PRESETS[layer.preset].key_is if layer.preset else "known"
        if depth in stated or key_is == "known":
            continue
        if key_is == "the caller's" and keeps_keys and layer is layers[-1]:
            layers[depth] = replace(layer, key="per-operation", unstated=(*layer.unstated, "key"))
            context.assumptions[f"key of {layer.name}"] = (
                f"{layer.name} states no `key`, so its figures are at best: with one for each job."
            )
            return
        advice = {
            "rare": "has a token for few operations, and retries the rest all the same; say "
            "`key: per-call` if yours takes one, and else `key: none`",
            "the caller's": "sends no key of its own; say `key: per-operation` if your code keeps "
            "one for the whole operation, and else `key: none`",
        }
        written[depth].at.fail(f"{layer.preset} {advice[key_is]}")


def _read_layer(written: Written, setting_timeout: Node | None, context: Context) -> Layer:
    (name, fields, at), tick = written, context.tick
    layer, preset = Layer(name), None
    chosen = fields["preset"].choice([*PRESETS, *POLICIES], "preset") if "preset" in fields else ""
    if chosen in POLICIES:
        key = "per-operation" if POLICIES[chosen].keyed else "none"
        layer = Layer(name, attempts=POLICIES[chosen].attempts, key=key, accepts_late_acks=True)
    elif chosen:
        preset = PRESETS[chosen]
        layer = replace(at.build(in_ticks, preset.layer, tick), name=name, preset=chosen)
        context.assumptions[chosen] = f"{chosen} ({preset.version}): {preset.assumes}"
    if setting_timeout:  # the setting's wins over the preset's
        fields = {"timeout": setting_timeout, **fields}
    if "waits" in fields and "backoff" in fields:
        fields["waits"].fail("takes the place of `backoff`; give one of them")

    changes: dict[str, Any] = {}
    for field, node in fields.items():
        changes |= _read_field(field, node, layer, tick)
    if "late_acks" not in fields and changes.get("hears_failures") is False:
        changes["accepts_late_acks"] = True  # a queue takes a message off whenever it is told to
    if preset:
        changes = changes | _knock_on(preset, fields, changes)
    layer = at.build(partial(replace, layer), **changes)
    if layer.backoff.base and not nearest_tick(layer.backoff.base):
        at.fail(
            f"{name}'s {duration_text(layer.backoff.base * tick)} rounds to no ticks of "
            f"{duration_text(tick)}; use a finer tick"
        )
    return layer


def _read_field(field: str, node: Node, layer: Layer, tick: Fraction) -> dict[str, Any]:
    match field:
        case "attempts":
            return {field: policies.read_attempts(node)}
        case "timeout" | "deadline":
            return {field: None if node.is_word("none") else exact_ticks(node, tick, low=1)}
        case "connect_timeout":
            return {field: None if node.is_word("none") else exact_ticks(node, tick)}
        case "queue_wait":
            return {field: exact_ticks(node, tick)}
        case "delivers_twice":
            return {field: node.flag()}
        case "backoff":
            return {field: policies.read_backoff(node, layer.backoff, tick), "waits": ()}
        case "waits":
            return {field: _read_waits(node, tick), "backoff": Backoff()}
        case "retry_on":
            items = node.as_list()
            named = {
                item.holding(item.text().replace("-", "_")).choice(RETRIABLE) for item in items
            }
            return {field: tuple(answer for answer in RETRIABLE if answer in named)}
        case "failures":
            return {"hears_failures": node.choice(("heard", "unheard")) == "heard"}
        case "late_acks":
            return {"accepts_late_acks": policies.read_late_acks(node)}
        case "when_abandoned":
            return {"stops_when_abandoned": node.choice(("continues", "stops")) == "stops"}
        case "quota":
            return {field: _read_quota(node, layer.quota)}
        case "key":
            return {field: node.choice(KEYS)}
    return {}


def _knock_on(
    preset: Preset, fields: Mapping[str, Node], changes: dict[str, Any]
) -> dict[str, Any]:
    """What else a library changes when one of its settings is changed."""
    more: dict[str, Any] = {}
    if preset.timeout_sets_connecting and "timeout" in changes and "connect_timeout" not in changes:
        more["connect_timeout"] = changes["timeout"]
    if preset.most_attempts and "attempts" in changes:
        more["attempts"] = min(changes["attempts"] or preset.most_attempts, preset.most_attempts)
    more["unstated"] = tuple(name for name in preset.layer.unstated if name not in fields)
    backoff = changes.get("backoff")
    if backoff and backoff.cap and "cap" not in fields["backoff"].entries():
        # A preset's cap must never shorten a first wait that the user has given.
        times = preset.cap_in_first_waits
        cap = times * backoff.base if times else max(backoff.cap, backoff.base)
        more["backoff"] = replace(backoff, cap=cap)
    return more


def _read_waits(node: Node, tick: Fraction) -> tuple[tuple[Ticks, Ticks], ...]:
    items = node.as_list()
    if not 0 < len(items) < MAX_ROWS:
        node.fail(f"must list from 1 to {MAX_ROWS - 1:,} waits, such as [1s, 5s, 30s]")
    return tuple((wait, wait) for wait in (exact_ticks(item, tick) for item in items))


def _read_quota(node: Node, preset: Quota | None) -> Quota | None:
    if node.is_word("none"):
        return None
    fields = node.fields(_QUOTA, required=() if preset else _QUOTA)
    numbers: dict[str, Any] = {key: own.count(0, MAX_COUNT) for key, own in fields.items()}
    return preset._replace(**numbers) if preset else Quota(**numbers)
