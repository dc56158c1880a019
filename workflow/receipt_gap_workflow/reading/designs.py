"""Reading a receiver's design: a name, or switches that change a named design."""

from collections.abc import Mapping

from receipt_gap.fields import keys_of
from receipt_gap.lab.designs import (
    CHOICES,
    CORE_SWITCHES,
    NAMED,
    SWITCHES,
    Design,
    changed,
)
from receipt_gap_workflow.reading.context import Context
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.values import read_field


def read_design(node: Node, known: Mapping[str, Design] = NAMED) -> Design:
    """Read a name, or {like: NAME, SWITCH: VALUE, ...}, or a value for every core switch."""
    if isinstance(node.value, str):
        return known[node.choice(known, "design")]
    switches = dict(node.fields(("like", *SWITCHES)))
    if like := switches.pop("like", None):
        return with_switches(known[like.choice(known, "design")], switches, node)
    if missing := [switch for switch in CORE_SWITCHES if switch not in switches]:
        node.fail(f"has no {', '.join(missing)}; give every switch, or start from `like: ledger`")
    return with_switches(Design(), switches, node)


def with_switches(base: Design, switches: Mapping[str, Node], at: Node) -> Design:
    """Return `base` with some switches changed, or refuse a combination that cannot work."""
    design = changed(base, {name: _read_switch(name, node) for name, node in switches.items()})
    if need := design.unmet_need():
        at.fail(need)
    return design


def _read_switch(switch: str, node: Node) -> str | int:
    if switch not in CHOICES:
        return int(read_field(keys_of(Design)[switch], node, Context()))
    if "yes" in CHOICES[switch]:
        return "yes" if node.flag() else "no"
    return node.holding(node.text().lower()).choice(CHOICES[switch])
