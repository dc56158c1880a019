"""Reading a setting, its swept values and the policies as a point of the service model."""

from collections.abc import Mapping, Sequence

from receipt_gap import fields
from receipt_gap.fields import keys_of
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.reading.context import Context
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.policies import Named, is_exempt
from receipt_gap_workflow.reading.sweeps import Choice, overlay
from receipt_gap_workflow.study.model import SERVICE, Point, Tick
from receipt_gap_workflow.study.service import paths, stacks, worlds
from receipt_gap_workflow.study.service.rounding import rounding_problem

PARAMETERS = keys_of(ServiceWorld)
POLICY_KEYS = stacks.POLICY_KEYS
_OF_A_LAYER = list(fields.sweepable(stacks.LAYER_KEYS))
_OF_A_POLICY = [key for key in fields.sweepable(POLICY_KEYS) if key != "layers"]

merged = paths.merged


def sweepable(settings: Sequence[Named], written: Sequence[Named]) -> list[str]:
    names = {layer.name: None for policy in written for layer in stacks.written_layers(*policy)}
    of_layers = [f"{name}.{field}" for name in names for field in _OF_A_LAYER]
    of_worlds = (path for setting in settings for path in paths.world_paths(setting.fields))
    return list(dict.fromkeys([*of_worlds, *_OF_A_POLICY, *of_layers]))


def tick_problem(point: Point, tick: Tick) -> str | None:
    assert tick
    return next(
        filter(None, (rounding_problem(point.world, p, tick) for p in point.policies)), None
    )


def read_point(
    setting: Named, written: Sequence[Named], choices: Sequence[Choice], context: Context
) -> Point:
    parameters = setting.fields
    for key, node, _ in choices:
        if paths.is_of_the_world(parameters, key):
            parameters = paths.changed(parameters, key, node)
        elif not _is_of_a_policy(key, written):
            node.fail(f"setting {setting.name!r} has no such service")
    world = worlds.read_world(parameters, context, setting.at)
    around = stacks.Surroundings(
        timeout=parameters.get("timeout"),
        keeps_keys="retention" in parameters or bool(world.receiver.design),
        is_dynamodb="retention" in parameters and parameters["retention"].is_word("dynamodb"),
    )
    built = []
    for policy in written:
        own, layers = _swept_policy(policy, choices)
        built.append(stacks.read_stack(policy.name, own, layers, around, context))
        keyed = built[-1].key_depth is not None and not world.is_graph
        if keyed and worlds.has_receiver(parameters) and not world.receiver.design:
            parameters["receiver"].fail(
                f"{policy.name} sends a key, so say what the receiver does with one, as in "
                "`design: unique-row`; `receipt-gap lab designs` lists the choices"
            )
    swept_values = {choice.key: choice.shown for choice in choices}
    return Point(SERVICE, setting.name, swept_values, world, tuple(built))


def _is_of_a_policy(key: str, written: Sequence[Named]) -> bool:
    layers = (layer for policy in written for layer in stacks.written_layers(*policy))
    return key in _OF_A_POLICY or any(key.startswith(f"{layer.name}.") for layer in layers)


def _swept_policy(
    policy: Named, choices: Sequence[Choice]
) -> tuple[Mapping[str, Node], list[Named]]:
    own, layers = policy.fields, stacks.written_layers(*policy)
    for key, node, _ in choices:
        first = key.partition(".")[0]
        if key in _OF_A_POLICY and is_exempt(policy, first):
            continue
        if key in _OF_A_LAYER:
            if len(layers) > 1:
                node.fail(
                    f"{policy.name} has several layers; say which, as in {layers[-1].name}.{key}"
                )
            layers = [_swept_layer(layers[0], key, node)]
        elif key in _OF_A_POLICY and not any(layer.name == first for layer in layers):
            own = overlay(own, key.split("."), node)
        for index, layer in enumerate(layers):
            own_key = key.removeprefix(f"{layer.name}.")
            if own_key != key and own_key in _OF_A_LAYER:
                layers[index] = _swept_layer(layer, own_key, node)
    return own, layers


def _swept_layer(layer: Named, key: str, node: Node) -> Named:
    own = overlay(layer.fields, key.split("."), node)
    if rival := {"waits": "backoff", "backoff": "waits"}.get(key):
        own.pop(rival, None)
    return layer._replace(fields=own)
