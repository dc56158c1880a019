"""Reading a setting, its swept values and the policies as a point of the published model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from receipt_gap import fields
from receipt_gap.fields import keys_of
from receipt_gap.model import POLICIES, Policy
from receipt_gap.presets import PRESETS
from receipt_gap.published.clients import Client, as_policy
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.reading.context import Context
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.policies import Named, is_exempt
from receipt_gap_workflow.reading.sweeps import Choice, overlay
from receipt_gap_workflow.reading.values import read_field, read_fields
from receipt_gap_workflow.study.model import PUBLISHED, Point, Tick
from receipt_gap_workflow.study.published import worlds

# Its keys mean what the service model's do, with times as counts of ticks.
PARAMETERS = {key: keys_of(ServiceWorld)[key] for key in worlds.PARAMETERS}
POLICY_KEYS = {
    key: (keys_of(Layer) | keys_of(Stack))[key]
    for key in ("preset", "attempts", "timeout", "backoff", "wrapper", "key", "late_acks", "cost")
}


def sweepable(settings: Sequence[Named], written: Sequence[Named]) -> list[str]:
    return list(fields.sweepable(PARAMETERS | POLICY_KEYS))


def merged(defaults: Mapping[str, Node], own: Mapping[str, Node]) -> dict[str, Node]:
    return {**defaults, **own}


def tick_problem(point: Point, tick: Tick) -> str | None:
    return None  # every time is already a count of ticks


def read_point(
    setting: Named, written: Sequence[Named], choices: Sequence[Choice], context: Context
) -> Point:
    parameters, own = setting.fields, [policy.fields for policy in written]
    for key, node, _ in choices:
        path = key.split(".")
        if path[0] in PARAMETERS:
            parameters = overlay(parameters, path, node)
        for index, policy in enumerate(written):
            # The world's timeout already reaches a policy that has none of its own.
            reached = key == "timeout" and key not in own[index]
            if path[0] in POLICY_KEYS and not reached and not is_exempt(policy, path[0]):
                own[index] = overlay(own[index], path, node)
    return Point(
        PUBLISHED,
        setting.name,
        {choice.key: choice.shown for choice in choices},
        worlds.read_world(parameters),
        tuple(
            _read_policy(p._replace(fields=f), context) for p, f in zip(written, own, strict=True)
        ),
    )


def _read_policy(policy: Named, context: Context) -> Policy:
    nodes = dict(policy.fields)
    client = _read_preset(nodes.pop("preset")) if "preset" in nodes else Client()
    changes = read_fields(Layer, nodes, context, client) | read_fields(Stack, nodes, context)
    if changes.get("timeout"):
        changes["timeout"] = int(changes["timeout"])
    if "wrapper" in nodes:
        changes["wrapper"] = read_field(POLICY_KEYS["wrapper"], nodes["wrapper"], context)
    return policy.at.build(as_policy, policy.name, replace(client, **changes))


def _read_preset(node: Node) -> Client:
    name = node.choice([*PRESETS, *POLICIES], "preset")
    if name in PRESETS:
        node.fail(f"{name} is defined in seconds, but there is no `tick`; add `tick: 1ms`")
    frozen = POLICIES[name]
    return Client(
        attempts=frozen.attempts,
        key="per-operation" if frozen.keyed else "none",
        picks_at_random=frozen.picks_at_random,
        cost=frozen.cost,
    )
