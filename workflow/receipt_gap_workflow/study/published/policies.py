"""Reading policies: their names and fields, and the published model's own."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from receipt_gap.clients import JITTERS, KEYS, Backoff, Client, Wrapper, as_policy
from receipt_gap.model import POLICIES, Policy
from receipt_gap.presets import PRESETS
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import exact_ticks, read_ticks

FIELDS = ("preset", "attempts", "timeout", "backoff", "wrapper", "key", "late_acks", "cost")
BACKOFF_FIELDS = ("base", "factor", "cap", "jitter")
SWEEPABLE = (
    *FIELDS,
    *(f"{outer}backoff.{field}" for outer in ("", "wrapper.") for field in BACKOFF_FIELDS),
    *("wrapper.attempts", "wrapper.backoff"),
)
MAX_ATTEMPTS = 10**9
MAX_COST = 10**6


def named_fields(
    node: Node, known: tuple[str, ...], unnamed: str = ""
) -> tuple[str, dict[str, Node]]:
    """A policy's or a layer's name, and its fields. A bare name is a preset of that name."""
    if isinstance(node.value, str):
        return node.choice([*POLICIES, *PRESETS], "policy"), {"preset": node}
    fields = node.fields(("name", *known))
    given = fields.pop("name", None) or fields.get("preset")
    name = given.name() if given else unnamed or node.fail("give it a `name`")
    if not fields.keys() & {"preset", "layers"} and name in POLICIES | PRESETS:
        fields["preset"] = node.holding(name)
    return name, fields


def read_policy(name: str, fields: Mapping[str, Node], at: Node) -> Policy:
    client = _read_preset(fields["preset"]) if "preset" in fields else Client()
    changes: dict[str, Any] = {}
    for field, node in fields.items():
        match field:
            case "attempts":
                changes[field] = read_attempts(node)
            case "timeout":
                changes[field] = read_ticks(node, None, low=1)
            case "backoff":
                changes[field] = read_backoff(node, client.backoff, None)
            case "wrapper":
                changes[field] = read_wrapper(node, None)
            case "key":
                changes[field] = node.choice(KEYS)
            case "late_acks":
                changes["accepts_late_acks"] = read_late_acks(node)
            case "cost":
                changes[field] = node.count(1, MAX_COST)
    return at.build(as_policy, name, replace(client, **changes))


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


def read_attempts(node: Node) -> int | None:
    return None if node.text() == "unlimited" else node.count(1, MAX_ATTEMPTS)


def read_late_acks(node: Node) -> bool:
    return node.choice(("accepted", "ignored")) == "accepted"


def read_wrapper(node: Node, tick: Fraction | None) -> Wrapper | None:
    if node.is_word("none"):
        return None
    fields = node.fields(("attempts", "backoff"), required=["attempts"])
    backoff = read_backoff(fields["backoff"], Backoff(), tick) if "backoff" in fields else Backoff()
    return Wrapper(read_attempts(fields["attempts"]), backoff)


def read_backoff(node: Node, backoff: Backoff, tick: Fraction | None) -> Backoff:
    if node.is_word("none"):
        return Backoff()
    fields = node.fields(BACKOFF_FIELDS, required=[] if backoff.base else ["base"])
    if base := fields.get("base"):
        backoff = replace(backoff, base=exact_ticks(base, tick))
    if factor := fields.get("factor"):
        backoff = replace(backoff, factor=factor.number(1, 1000))
    if cap := fields.get("cap"):
        backoff = replace(backoff, cap=None if cap.is_word("none") else exact_ticks(cap, tick))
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
