"""Reading policies: a preset, and the fields that override it."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from receipt_gap.clients import JITTERS, KEYS, Backoff, Client, Wrapper, as_policy, nearest_tick
from receipt_gap.model import POLICIES, Policy, World
from receipt_gap.presets import PRESETS
from receipt_gap_workflow.inputs.document import Node
from receipt_gap_workflow.inputs.durations import exact_ticks, read_ticks
from receipt_gap_workflow.units import duration_text

FIELDS = ("preset", "attempts", "timeout", "backoff", "wrapper", "key", "late_acks", "cost")
BACKOFF_FIELDS = ("base", "factor", "cap", "jitter")
MAX_ATTEMPTS = 10**9
MAX_COST = 10**6


def policy_fields(node: Node) -> tuple[str, dict[str, Node]]:
    """A policy's name and its fields. A bare name is a preset of that name."""
    if isinstance(node.value, str):
        return node.choice([*POLICIES, *PRESETS], "policy"), {"preset": node}
    fields = node.fields(("name", *FIELDS))
    name = (
        fields.pop("name", None) or fields.get("preset") or node.fail("give it a `name`")
    ).name()
    if "preset" not in fields and name in POLICIES | PRESETS:
        fields["preset"] = node.holding(name)
    return name, fields


def read_policy(
    name: str, fields: Mapping[str, Node], world: World, tick: Fraction | None, at: Node
) -> Policy:
    client = _read_preset(fields["preset"], tick) if "preset" in fields else Client()
    changes: dict[str, Any] = {}
    if world.timeout:  # the setting's wins over the preset's
        changes["timeout"] = None
    for field, node in fields.items():
        match field:
            case "attempts":
                changes[field] = _read_attempts(node)
            case "timeout":
                changes[field] = Fraction(read_ticks(node, tick, low=1))
            case "backoff":
                changes[field] = _read_backoff(node, client.backoff, tick)
            case "wrapper":
                changes[field] = _read_wrapper(node, tick)
            case "key":
                changes[field] = node.choice(KEYS)
            case "late_acks":
                changes["accepts_late_acks"] = node.choice(("accepted", "ignored")) == "accepted"
            case "cost":
                changes[field] = node.count(1, MAX_COST)
    client = replace(client, **changes)
    for length in (client.timeout, client.backoff.base):
        if tick and length and not nearest_tick(length):
            at.fail(
                f"{name}'s {duration_text(length * tick)} rounds to no ticks of "
                f"{duration_text(tick)}; use a finer tick"
            )
    try:
        return as_policy(name, client)
    except ValueError as error:
        at.fail(str(error))


def _read_preset(node: Node, tick: Fraction | None) -> Client:
    name = node.choice([*PRESETS, *POLICIES], "preset")
    if name in POLICIES:
        frozen = POLICIES[name]
        return Client(
            attempts=frozen.attempts,
            key="per-operation" if frozen.keyed else "none",
            picks_at_random=frozen.picks_at_random,
            cost=1 if tick else frozen.cost,
        )
    if tick is None:
        node.fail(f"{name} is defined in seconds, but there is no `tick`; add `tick: 1ms`")
    return PRESETS[name].client.in_ticks(tick)


def _read_attempts(node: Node) -> int | None:
    return None if node.text() == "unlimited" else node.count(1, MAX_ATTEMPTS)


def _read_wrapper(node: Node, tick: Fraction | None) -> Wrapper | None:
    if node.value == "none":
        return None
    fields = node.fields(("attempts", "backoff"), required=["attempts"])
    backoff = (
        _read_backoff(fields["backoff"], Backoff(), tick) if "backoff" in fields else Backoff()
    )
    return Wrapper(_read_attempts(fields["attempts"]), backoff)


def _read_backoff(node: Node, backoff: Backoff, tick: Fraction | None) -> Backoff:
    if node.value == "none":
        return Backoff()
    fields = node.fields(BACKOFF_FIELDS, required=[] if backoff.base else ["base"])
    if base := fields.get("base"):
        backoff = replace(backoff, base=exact_ticks(base, tick))
    if factor := fields.get("factor"):
        backoff = replace(backoff, factor=factor.number(1, 1000))
    if cap := fields.get("cap"):
        backoff = replace(backoff, cap=None if cap.value == "none" else exact_ticks(cap, tick))
    if jitter := fields.get("jitter"):
        backoff = replace(backoff, jitter=_read_jitter(jitter), jitters_first=True)
    return backoff


def _read_jitter(node: Node) -> tuple[Fraction, Fraction]:
    if isinstance(node.value, str):
        return JITTERS[node.choice(JITTERS, "jitter")]
    shares = [item.number(0, 100) for item in node.items()]
    if len(shares) != 2 or shares[0] > shares[1]:
        node.fail("must be two multipliers, the lower first, such as [0.8, 1.2]")
    return shares[0], shares[1]
