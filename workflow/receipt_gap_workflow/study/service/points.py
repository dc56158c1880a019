"""Putting a setting, its swept values and the policies together as a point, for either model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.sweeps import Choice, overlay
from receipt_gap_workflow.study.published import policies, worlds
from receipt_gap_workflow.study.service import stacks
from receipt_gap_workflow.study.service import worlds as services
from receipt_gap_workflow.study.service.distributions import Context
from receipt_gap_workflow.study.study import ServicePoint, TickPoint


class Named(NamedTuple):
    """A setting or a policy as the study has it."""

    name: str
    fields: dict[str, Node]
    at: Node


def _is_exempt(policy: Named, field: str) -> bool:
    """`once` stays the baseline that never retries."""
    return policy.name == "once" and field in ("attempts", "wrapper", "preset")


def tick_point(setting: Named, written: Sequence[Named], choices: Sequence[Choice]) -> TickPoint:
    parameters, own = setting.fields, [policy.fields for policy in written]
    for key, node, _ in choices:
        path = key.split(".")
        if path[0] in worlds.PARAMETERS:
            parameters = overlay(parameters, path, node)
        for index, policy in enumerate(written):
            # The world's timeout already reaches a policy that has none of its own.
            reached = key == "timeout" and key not in own[index]
            if path[0] in policies.FIELDS and not reached and not _is_exempt(policy, path[0]):
                own[index] = overlay(own[index], path, node)
    return TickPoint(
        setting.name,
        {choice.key: choice.shown for choice in choices},
        worlds.read_world(parameters),
        tuple(policies.read_policy(p.name, f, p.at) for p, f in zip(written, own, strict=True)),
    )


def service_sweepable(written: Iterable[Named]) -> list[str]:
    names = {layer.name: None for policy in written for layer in stacks.written_layers(*policy)}
    of_layers = [f"{name}.{field}" for name in names for field in stacks.LAYER_SWEEPABLE]
    return list(dict.fromkeys([*services.SWEEPABLE, *stacks.SWEEPABLE, *of_layers]))


def service_point(
    setting: Named, written: Sequence[Named], choices: Sequence[Choice], context: Context
) -> ServicePoint:
    parameters = setting.fields
    for key, node, _ in choices:
        if key in services.SWEEPABLE:
            swept = overlay(parameters, key.split("."), node)
            top = key.partition(".")[0]
            parameters = services.merged(parameters, {top: swept[top]})
    world = services.read_service(parameters, context, setting.at)
    around = stacks.Surroundings(
        parameters.get("timeout"), "retention" in parameters or bool(world.receiver.design)
    )
    built = []
    for policy in written:
        fields, layers = _swept_policy(policy, choices)
        built.append(stacks.read_stack(policy.name, fields, layers, around, context))
        keyed = built[-1].key_depth is not None
        if keyed and services.has_receiver(parameters) and not world.receiver.design:
            parameters["receiver"].fail(
                f"{policy.name} sends a key, so say what the receiver does with one, as in "
                "`design: unique-row`; `receipt-gap lab designs` lists the choices"
            )
    swept_values = {choice.key: choice.shown for choice in choices}
    return ServicePoint(setting.name, swept_values, world, tuple(built))


def _swept_policy(
    policy: Named, choices: Sequence[Choice]
) -> tuple[Mapping[str, Node], list[stacks.Written]]:
    fields, layers = policy.fields, stacks.written_layers(*policy)
    for key, node, _ in choices:
        first = key.partition(".")[0]
        if key in stacks.SWEEPABLE and _is_exempt(policy, first):
            continue
        if key in stacks.LAYER_SWEEPABLE:
            if len(layers) > 1:
                node.fail(
                    f"{policy.name} has several layers; say which, as in {layers[-1].name}.{key}"
                )
            layers = [_swept_layer(layers[0], key, node)]
        elif key in stacks.SWEEPABLE and not any(layer.name == first for layer in layers):
            fields = overlay(fields, key.split("."), node)
        for index, layer in enumerate(layers):
            own_key = key.removeprefix(f"{layer.name}.")
            if own_key != key and own_key in stacks.LAYER_SWEEPABLE:
                layers[index] = _swept_layer(layer, own_key, node)
    return fields, layers


def _swept_layer(layer: stacks.Written, key: str, node: Node) -> stacks.Written:
    fields = overlay(layer.fields, key.split("."), node)
    if rival := {"waits": "backoff", "backoff": "waits"}.get(key):
        fields.pop(rival, None)
    return layer._replace(fields=fields)
