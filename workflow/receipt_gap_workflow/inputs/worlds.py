"""Reading a world's parameters, whether from a study file, options or a link."""

from collections.abc import Mapping
from dataclasses import fields
from fractions import Fraction
from pathlib import Path
from typing import Any

from receipt_gap.model import CHANCES, RANGES, Outage, World
from receipt_gap.presets import KEY_WINDOWS
from receipt_gap_workflow.inputs.delays import read_delay
from receipt_gap_workflow.inputs.document import Node
from receipt_gap_workflow.inputs.durations import read_ticks, split_unit
from receipt_gap_workflow.study import ORIGINAL_NAMES

PARAMETERS = tuple(field.name for field in fields(World) if field.name != "seed")
ALIASES = {original: name for name, original in ORIGINAL_NAMES.items()}
# A study with `tick` inherits none of the frozen defaults.
_TIMED_DEFAULTS: dict[str, Any] = {
    "horizon": None,
    "budget": None,
    "timeout": None,
    "request_loss": 0.0,
    "ack_loss": 0.0,
}
_WORDS: dict[str, dict[str, int | None]] = {
    "horizon": {"unlimited": None},
    "budget": {"unlimited": None},
    "retention": {"forever": 0},
    "reset_at": {"never": 0},
    "request_outage": {"none": None},
    "ack_outage": {"none": None},
}


def read_world(nodes: Mapping[str, Node], tick: Fraction | None, folder: Path, at: Node) -> World:
    """`at` is where to report a parameter that is missing."""
    values = {name: _read_parameter(name, node, tick, folder) for name, node in nodes.items()}
    if tick is None:
        return World(**values)
    for name in ("jobs", "delay", *["job_interval"] * (values.get("jobs", 1) > 1)):
        if name not in values:
            at.fail(f"a study with `tick` has no default for `{name}`; give it")
    return World(**(_TIMED_DEFAULTS | values))


def _read_parameter(name: str, node: Node, tick: Fraction | None, folder: Path) -> Any:
    if isinstance(node.value, str) and node.text() in _WORDS.get(name, ()):
        return _WORDS[name][node.text()]
    if name in CHANCES:
        return float(node.number(*RANGES[name]))
    if name in ("seed", "jobs", "budget"):
        return node.count(*RANGES[name])
    if name == "delay":
        return read_delay(node, tick, folder)
    if name == "retention":
        return read_retention(node, tick)
    if name.endswith("outage"):
        return _read_outage(node, tick)
    return read_ticks(node, tick, *RANGES[name])


def read_retention(node: Node, tick: Fraction | None) -> int:
    text = node.text()
    if text[0].isalpha():
        if node.choice([*KEY_WINDOWS, "forever"], "receiver") == "forever":
            return 0
        if tick is None:
            node.fail(f"{text}'s window is a time, but there is no `tick`; add `tick: 1ms`")
        return read_ticks(node.holding(f"{KEY_WINDOWS[text].seconds}s"), tick)
    if (parts := split_unit(text)) and parts[1] and not parts[0]:
        node.fail(f"{text} could mean two things; write `forever`, or give the policy `key: none`")
    return read_ticks(node, tick, *RANGES["retention"])


def _read_outage(node: Node, tick: Fraction | None) -> Outage:
    span = node.fields(("from", "to"), required=("from", "to"))
    outage = Outage(read_ticks(span["from"], tick), read_ticks(span["to"], tick))
    if outage.end < outage.start:
        node.fail("the outage ends before it starts; `to` must not be earlier than `from`")
    return outage
