"""Reading `sweep`, and applying one of its values to a setting or a policy."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_rate, read_seconds, split_unit
from receipt_gap_workflow.units import SECONDS_IN, decimal_text

MAX_SETTINGS = 10_000
_RANGE = ("from", "to", "step")
_KEY_OF_A_BARE_WORD = {"design": "like", "via": "preset", "undo": "preset", "layers": "preset"}
_NAMING_KEYS = ("effect", "call", "outbox", "name", "preset")

Swept = int | float | str


class Choice(NamedTuple):
    """One value of one swept key. `shown` is the value as results give it."""

    key: str
    node: Node
    shown: Swept


def read_axes(node: Node, keys: Collection[str], aliases: Mapping[str, str]) -> list[list[Choice]]:
    """Return the values of each swept key. The study runs every combination of them."""
    entries = _flattened(node.entries())
    if not entries:
        node.fail("is empty; list values such as `retention: [4, 8]`, or remove it")
    axes = []
    for key, axis in node.holding(entries).fields(keys, aliases=aliases).items():
        if any(other.startswith(f"{key}.") for other in entries):
            axis.fail("is swept both whole and in part; keep one")
        values = _range_values(axis) if isinstance(axis.value, dict) else axis.items()
        if not values:
            axis.fail("is empty; list at least one value, or remove it")
        choices: dict[Swept, Choice] = {}
        for value in values:
            if (shown := _shown(value)) in choices:
                value.fail(f"{shown} is listed twice; keep one")
            choices[shown] = Choice(key, value, shown)
        axes.append(list(choices.values()))
    return axes


def _flattened(entries: Mapping[str, Node], prefix: str = "") -> dict[str, Node]:
    """Turn `wrapper: {attempts: [1, 2]}` into `wrapper.attempts: [1, 2]`."""
    flat: dict[str, Node] = {}
    for key, node in entries.items():
        is_nested = isinstance(node.value, dict) and node.value and not _is_range(node.value)
        axes = _flattened(node.entries(), f"{prefix}{key}.") if is_nested else {prefix + key: node}
        for name, axis in axes.items():
            if name in flat:
                axis.fail("is repeated; keep one")
            flat[name] = axis
    return flat


def _is_range(entries: Mapping[str, Node]) -> bool:
    """A span also has `from` and `to`, but a sweep of those gives each a list."""
    return any(isinstance(entries[end].value, str) for end in _RANGE if end in entries)


def spelt_out(key: str, node: Node) -> dict[str, Node]:
    """Return the fields of a value, or of an item of a list, even if it is written as one word."""
    if isinstance(node.value, dict):
        return node.value
    if isinstance(node.value, list):
        return {}
    if key == "steps":
        return {node.text(): node.holding("yes")}
    return {_KEY_OF_A_BARE_WORD[key]: node} if key in _KEY_OF_A_BARE_WORD else {}


def item_names(key: str, items: Sequence[Node]) -> list[set[str]]:
    """Return what a swept path may call each step or layer: its number, or what it names."""
    names = []
    for number, item in enumerate(items, start=1):
        fields = spelt_out(key, item)
        named = {fields[name].text() for name in _NAMING_KEYS if name in fields}
        kinds = {"commit", "checkpoint", "repeat", "parallel"} & fields.keys()
        names.append({str(number)} | named | kinds)
    return names


def overlay(fields: Mapping[str, Node], path: Sequence[str], value: Node) -> dict[str, Node]:
    """Return `fields` with the part at `path` replaced by `value`."""
    key, inner = path[0], fields.get(path[0])
    if path[1:] and key in ("steps", "parallel", "layers"):
        items = inner.items() if inner else []
        names = item_names(key, items)
        if not any(path[1] in names_of_item for names_of_item in names):
            value.fail(f"there is no {path[1]!r} among those {key} in every setting")
        changed = list(items)
        for index, item in enumerate(items):
            if path[1] in names[index]:
                fields_of_item = spelt_out(key, item)
                changed[index] = (
                    item.holding(overlay(fields_of_item, path[2:], value)) if path[2:] else value
                )
        value = (inner or value).holding(changed)
    elif path[1:]:
        kept = spelt_out(key, inner) if inner else {}
        value = (inner or value).holding(overlay(kept, path[1:], value))
    return {**fields, key: value}


def _range_values(node: Node) -> list[Node]:
    """List a range {from, to, step} in exact fractions, so that 0 to 0.3 by 0.1 ends at 0.3."""
    ends = node.fields(_RANGE, required=_RANGE)
    if all("/" in end.text() for end in ends.values()):
        bare = {key: end.holding(str(float(read_rate(end)))) for key, end in ends.items()}
        return [step.holding(f"{step.text()}/s") for step in _range_values(node.holding(bare))]
    units = [parts[1] for end in ends.values() if (parts := split_unit(end.text())) and parts[1]]
    unit = min(units, key=SECONDS_IN.__getitem__, default="")

    def value(key: str) -> Fraction:
        return read_seconds(ends[key]) / SECONDS_IN[unit] if unit else ends[key].number(0, 10**15)

    first, last, step = value("from"), value("to"), value("step")
    if not step:
        ends["step"].fail("must be more than 0")
    if last < first:
        node.fail("is empty, since `to` is below `from`; swap them")
    count = (last - first) // step + 1
    if count > MAX_SETTINGS:
        node.fail(f"has {count:,} values, past the limit of {MAX_SETTINGS:,}; use a larger step")
    return [node.holding(decimal_text(first + n * step) + unit) for n in range(count)]


def _shown(node: Node) -> Swept:
    if isinstance(node.value, dict):
        return "{" + ", ".join(f"{key}: {_shown(item)}" for key, item in node.value.items()) + "}"
    if isinstance(node.value, list):
        return "[" + ", ".join(str(_shown(item)) for item in node.value) + "]"
    text = node.text()
    parts = split_unit(text.removesuffix("%").strip())
    if parts is None or parts[1]:
        return text
    number = parts[0] / (100 if text.endswith("%") else 1)
    return int(number) if number.denominator == 1 else float(number)
