"""Reading a retry stack of the service model: its layers, each a preset and what overrides it."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from receipt_gap.backoff import MAX_ROWS, Backoff, Key, Wrapper, nearest_tick
from receipt_gap.fields import keys_of
from receipt_gap.model import POLICIES
from receipt_gap.presets import KEY_WINDOWS, PRESETS, Preset, in_ticks
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.senders import (
    FAILURES,
    KINDS_OF_UNAVAILABLE,
    MAX_LAYERS,
    Layer,
    SecondCall,
    Stack,
)
from receipt_gap_workflow.configs.draft import ConfigLayer
from receipt_gap_workflow.configs.layers import read_config
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import exact_ticks
from receipt_gap_workflow.reading.policies import Named, named_fields
from receipt_gap_workflow.reading.values import Context, read_field, read_fields, read_part, reads
from receipt_gap_workflow.study.service.words import layer_text
from receipt_gap_workflow.units import duration_text

LAYER_KEYS = {key: field for key, field in keys_of(Layer).items() if key != "name"}
POLICY_KEYS = LAYER_KEYS | {key: field for key, field in keys_of(Stack).items() if key != "name"}
VIA_KEYS = [key for key in POLICY_KEYS if key != "cost"]
NEEDS_ENTITIES = "needs entities; say how many the jobs update, as in `entities: 1000`"
_LONGEST_BETWEEN_BEATS = 60  # seconds, where an SDK holds them back
_ASK_FOR_KEY = {  # by a preset's `key_is`
    "rare": "has a token for few operations, and retries the rest all the same; say "
    "`key: per-call` if yours takes one, and else `key: none`",
    "the caller's": "sends no key of its own; say `key: per-operation` if your code keeps "
    "one for the whole operation, and else `key: none`",
}


class Surroundings(NamedTuple):
    """What the reading of a stack depends on, outside the stack itself."""

    timeout: Node | None = None  # the setting's, for the innermost layer
    keeps_keys: bool = False  # whether a retention or a design was given
    is_via: bool = False
    receiver: str = ""  # the real one that the callee's `retention` names, such as dynamodb
    has_entities: bool = False


def receiver_named_by(fields: Mapping[str, Node]) -> str:
    """Return the real receiver that a setting or a service gives as its `retention`, if any."""
    retention = fields.get("retention")
    return retention.text() if retention and retention.is_word(*KEY_WINDOWS) else ""


def written_layers(name: str, fields: Mapping[str, Node], at: Node) -> list[Named]:
    """Return a policy's layers as they are written. A policy with no `layers` is one layer."""
    if "layers" not in fields:
        return [Named(name, {key: fields[key] for key in fields if key in LAYER_KEYS}, at)]
    for key in set(LAYER_KEYS) & fields.keys():
        fields[key].fail("belongs to a layer; move it into one of `layers`")
    items = fields["layers"].items()
    if not 1 <= len(items) <= MAX_LAYERS:
        fields["layers"].fail(f"must list from 1 to {MAX_LAYERS} layers")
    layers: list[Named] = []
    for number, item in enumerate(items, start=1):
        layer_name, nodes = named_fields(item, LAYER_KEYS, unnamed=f"layer{number}")
        if any(layer.name == layer_name for layer in layers):
            item.fail(f"the name {layer_name!r} is repeated; give each layer its own")
        layers.append(Named(layer_name, nodes, item))
    return layers


def read_stack(
    name: str,
    fields: Mapping[str, Node],
    written: list[Named],
    surroundings: Surroundings,
    context: Context,
) -> Stack:
    """Read a policy or a `via`, from its own nodes and its written layers."""
    written = [_with_key_removed(layer, context) for layer in written]
    for_outer_layers = surroundings._replace(timeout=None)
    layers = [_read_layer(outer, for_outer_layers, context) for outer in written[:-1]]
    layers.append(_read_layer(written[-1], surroundings, context))
    for layer, source in zip(layers, written, strict=True):
        if layer.key == "forwarded" and not surroundings.is_via:
            source.fields["key"].fail(
                "only a handler's `via` has a key to forward; a layer that states none passes on "
                "the one that it is given"
            )
        if layer.ordered and (surroundings.is_via or source is not written[0]):
            source.fields["ordered"].fail("belongs to the outermost layer of the study's policy")
        if not (surroundings.has_entities or surroundings.is_via):
            if layer.ordered:
                source.fields["ordered"].fail(NEEDS_ENTITIES)
            if layer.key == "per-entity":
                source.fields["key"].fail(f"per-entity {NEEDS_ENTITIES}")
    _settle_keys(layers, written, surroundings.keeps_keys, context)
    for depth, source in enumerate(written[:-1]):
        layers[depth] = _as_an_outer_layer(layers[depth], source)
    given = {
        key: read_field(POLICY_KEYS[key], fields[key], context)
        for key in ("wrapper", "cost")
        if key in fields
    }
    if wrapper := given.pop("wrapper", None):
        layers = _within(wrapper, layers, written[0].at)
    return written[0].at.build(Stack, name, tuple(layers), **given)


def _within(wrapper: Wrapper, layers: list[Layer], at: Node) -> list[Layer]:
    """Put a wrapper around the layers. It takes over `ordered`, which only the outermost has."""
    client = layers[0]
    if client.attempts is None and not client.deadline:
        at.fail("a client with no attempt limit never returns to its wrapper; give attempts")
    outer = at.build(
        Layer,
        "wrapper",
        attempts=wrapper.attempts,
        backoff=wrapper.backoff,
        accepts_late_acks=client.accepts_late_acks,
        ordered=client.ordered,
    )
    return [outer, replace(client, ordered=False), *layers[1:]]


def _with_key_removed(layer: Named, context: Context) -> Named:
    """A proxy whose config removes the key's header sends no key, whatever it is given."""
    preset = layer.fields["preset"].text() if "preset" in layer.fields else ""
    config = read_config(preset, layer.fields, context)
    if not config or not config.removes_key:
        return layer
    return layer._replace(fields={**layer.fields, "key": layer.at.holding("none")})


def _as_an_outer_layer(layer: Layer, source: Named) -> Layer:
    """Refuse the keys that only the innermost layer can have, and adapt those of a preset."""
    if layer.heartbeat:
        source.fields.get("heartbeat", source.at).fail(
            f"{layer.name} has a heartbeat, and only the innermost layer hears a worker's "
            "beats; set `heartbeat: none` and give a `timeout`, or make the worker the "
            "receiver, with the inner layers as the `via` of its `call`"
        )
    if "crashed_jobs" in source.fields:
        source.fields["crashed_jobs"].fail(
            "applies only to the innermost layer, whose worker is the receiver; to crash this "
            "layer's worker, make that the receiver, with the inner layers as its `via`"
        )
    if "retry_on" in source.fields and set(KINDS_OF_UNAVAILABLE) & set(layer.retry_on):
        source.fields["retry_on"].fail(
            "only the innermost layer can tell that no work was done, or that a connection "
            "broke; write `unavailable`"
        )
    # An outer layer sees a broken connection as the `unavailable` of the layer inside it.
    words = {"unavailable" if word == "broken" else word for word in layer.retry_on}
    return replace(layer, retry_on=tuple(word for word in FAILURES if word in words))


def _settle_keys(
    layers: list[Layer], written: list[Named], keeps_keys: bool, context: Context
) -> None:
    """Leave a key only on the layer whose key reaches the receiver.

    The innermost layer that states one decides. A preset makes its own only if it is given none,
    and is never taken to send one that its library does not.
    """
    stated = [depth for depth, source in enumerate(written) if "key" in source.fields]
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
        written[depth].at.fail(f"{layer.preset} {_ASK_FOR_KEY[key_is]}")


def _read_layer(written: Named, surroundings: Surroundings, context: Context) -> Layer:
    """Read one layer: its preset, then any config file, and then its own keys."""
    name, fields, at = written
    tick = context.tick
    layer, preset = Layer(name), None
    chosen = fields["preset"].choice([*PRESETS, *POLICIES], "preset") if "preset" in fields else ""
    if chosen in POLICIES:
        key: Key = "per-operation" if POLICIES[chosen].keyed else "none"
        layer = Layer(name, attempts=POLICIES[chosen].attempts, key=key, accepts_late_acks=True)
    elif chosen:
        preset = PRESETS[chosen]
        in_seconds = preset.by_receiver.get(surroundings.receiver, preset.layer)
        layer = replace(at.build(in_ticks, in_seconds, tick), name=name, preset=chosen)
        context.assumptions.setdefault(chosen, _preset_note(chosen, unstated=()))
    if config := read_config(chosen, fields, context):
        layer = _with_config(layer, config, written, context)
    elif surroundings.timeout:  # the setting's wins over the preset's
        fields = {"timeout": surroundings.timeout, **fields}
    layer = _changed(layer, preset, fields, at, context)
    if preset and "attempts" in layer.unstated:  # One note serves all of a preset's layers.
        context.assumptions[chosen] = _preset_note(chosen, layer.unstated)
    if preset and preset.idle_timeout and not config and layer.deadline is None:
        layer = at.build(partial(replace, layer), deadline=preset.idle_timeout / tick)
    if preset and preset.has_a_budget_per_proxy and layer.retry_budget:
        context.assumptions[f"{layer.instances} proxies of {name}"] = _proxies_note(layer)
    return layer


def _with_config(layer: Layer, config: ConfigLayer, written: Named, context: Context) -> Layer:
    """Lay a config over its preset's layer, and record what was read and what that assumes."""
    keys = Node("", config.where).holding_plain(config.keys).entries()
    fields = {key: replace(node, path=key) for key, node in keys.items()}
    layer = _changed(layer, PRESETS[written.fields["preset"].text()], fields, written.at, context)
    # A file with no retries states no waits, so those of any retries that are added are a guess.
    still_guessed = layer.unstated if "attempts" in written.fields else ()
    layer = replace(
        layer,
        retries_broken=config.retries_broken,
        retries_other_answers=config.retries_other_answers,
        unstated=(*config.unstated, *still_guessed),
    )
    # Files of the same name in different folders each keep their notes.
    folder, slash, _ = written.fields["config"].text().rpartition("/")
    place = folder + slash + config.where
    read = f"Read {config.where}: {layer_text(layer, context.tick)}."
    defaults = f" Defaults taken: {'; '.join(config.defaults)}." if config.defaults else ""
    context.assumptions[place] = read + defaults
    for number, note in enumerate(config.notes, start=1):
        context.assumptions[f"{place}, note {number}"] = f"{layer.name}: {note}"
    return layer


def _preset_note(name: str, unstated: tuple[str, ...]) -> str:
    return f"{name} ({PRESETS[name].version}): {PRESETS[name].note(unstated)}"


def _proxies_note(layer: Layer) -> str:
    proxies = "one proxy" if layer.instances == 1 else f"{layer.instances:,} proxies"
    return (
        f"{layer.name}'s limit on retries at once is for each proxy, and it is taken to run as "
        f"{proxies} (`instances`). More proxies allow more retries."
    )


def _changed(
    layer: Layer, preset: Preset | None, fields: Mapping[str, Node], at: Node, context: Context
) -> Layer:
    """Return the layer with the keys in `fields` laid over it."""
    name, tick = layer.name, context.tick
    if "waits" in fields and "backoff" in fields:
        fields["waits"].fail("takes the place of `backoff`; give one of them")

    overrides = {key: node for key, node in fields.items() if key != "preset"}
    changes = read_fields(Layer, overrides, context, layer)
    if "waits" in fields or "backoff" in fields:
        changes.setdefault("waits", ())
        changes.setdefault("backoff", Backoff())
        if not changes["backoff"].base:  # listed waits, or no waits, hold after every answer
            changes["backoff_after"] = None
    if "delivers_twice" in changes:
        twice = changes["delivers_twice"]
        changes["delivers_twice"] = bool(twice)
        changes["second_call"] = twice if isinstance(twice, SecondCall) else None
    if "late_acks" not in fields and changes.get("hears_failures") is False:
        changes["accepts_late_acks"] = True  # a queue takes a message off whenever it is told to
    if preset:
        changes = changes | _implied_changes(preset, fields, changes, tick)
        stated = {"backoff" if key == "waits" else key for key in fields}
        changes["unstated"] = tuple(key for key in layer.unstated if key not in stated)
    if "retry_on" in fields:
        changes |= {"retries_broken": True, "retries_other_answers": False}
    layer = at.build(partial(replace, layer), **changes)
    if layer.backoff.base and not nearest_tick(layer.backoff.base):
        at.fail(
            f"{name}'s {duration_text(layer.backoff.base * tick)} rounds to no ticks of "
            f"{duration_text(tick)}; use a finer tick"
        )
    return layer


def _implied_changes(
    preset: Preset, fields: Mapping[str, Node], changes: dict[str, Any], tick: Fraction
) -> dict[str, Any]:
    """Return what else a library changes when one of its settings is changed."""
    more: dict[str, Any] = {}
    if preset.timeout_sets_connecting and "timeout" in changes and "connect_timeout" not in changes:
        more["connect_timeout"] = changes["timeout"]
    connecting = changes.get("connect_timeout")
    if preset.connecting_caps_backoff_after and connecting and "backoff_after" not in changes:
        after = in_ticks(preset.layer, tick).backoff_after
        assert after
        more["backoff_after"] = replace(after, backoff=replace(after.backoff, cap=connecting))
    if preset.throttles_beats and (beat := changes.get("heartbeat")):
        held_back = min(beat.timeout * 4 // 5, _LONGEST_BETWEEN_BEATS // tick)
        more["heartbeat"] = replace(beat, every=max(beat.every, held_back))
    backoff = changes.get("backoff")
    if backoff and backoff.cap and "cap" not in fields["backoff"].entries():
        # A preset's cap must never shorten a first wait that the user has given.
        times = preset.cap_in_first_waits
        cap = times * backoff.base if times else max(backoff.cap, backoff.base)
        more["backoff"] = replace(backoff, cap=cap)
    return more


@reads("delivers_twice")
def _read_delivers_twice(node: Node, context: Context, _: Any) -> SecondCall | bool:
    if isinstance(node.value, str):
        return node.flag()
    second_call: SecondCall = read_part(SecondCall, node, context)
    return second_call if second_call.chance else False


@reads("waits")
def _read_waits(node: Node, context: Context, _: Any) -> tuple[tuple[Ticks, Ticks], ...]:
    items = node.as_list()
    if not 0 < len(items) < MAX_ROWS:
        node.fail(f"must list from 1 to {MAX_ROWS - 1:,} waits, such as [1s, 5s, 30s]")
    return tuple((wait, wait) for wait in (exact_ticks(item, context.tick) for item in items))
