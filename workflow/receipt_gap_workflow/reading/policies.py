"""Reading what the policies of both models share: their names and their backoff."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from receipt_gap.backoff import JITTERS, Backoff
from receipt_gap.model import POLICIES
from receipt_gap.presets import PRESETS
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.values import Context, read_part, reads


class Named(NamedTuple):
    """A setting, a policy or a layer, with its fields as the study wrote them."""

    name: str
    fields: dict[str, Node]
    at: Node


def named_fields(
    node: Node, known: Collection[str], unnamed: str = ""
) -> tuple[str, dict[str, Node]]:
    """Return a policy's or a layer's name and fields. A bare name stands for that preset."""
    if isinstance(node.value, str):
        return node.choice([*POLICIES, *PRESETS], "policy"), {"preset": node}
    fields = node.fields(("name", *known))
    given = fields.pop("name", None) or fields.get("preset")
    name = given.name() if given else unnamed
    if not name:
        node.fail("give it a `name`")
    if not fields.keys() & {"preset", "layers"} and name in POLICIES | PRESETS:
        fields["preset"] = node.holding(name)
    return name, fields


def is_exempt(policy: Named, key: str) -> bool:
    """Return whether a sweep of `key` skips this policy. `once` stays the baseline."""
    return policy.name == "once" and key in ("attempts", "wrapper", "preset")


@reads("backoff")
def _read_backoff(node: Node, context: Context, over: Backoff | None) -> Backoff:
    if node.is_word("none"):
        return Backoff()
    backoff: Backoff = read_part(Backoff, node, context, over if over and over.base else None)
    return replace(backoff, jitters_first=True) if "jitter" in node.entries() else backoff


@reads("jitter")
def _read_jitter(node: Node, *_: object) -> tuple[Fraction, Fraction]:
    if isinstance(node.value, str):
        return JITTERS[node.choice(JITTERS, "jitter")]
    shares = [item.number(0, 100) for item in node.items()]
    if len(shares) != 2 or shares[0] > shares[1]:
        node.fail("must be two multipliers, the lower first, such as [0.8, 1.2]")
    return shares[0], shares[1]
