"""Reading `sweep`, and laying one of its values over a setting or a policy."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_rate, read_seconds, split_unit
from receipt_gap_workflow.units import SECONDS_IN, decimal_text

MAX_POINTS = 10_000
_RANGE = ("from", "to", "step")
_WORD_IS = {"design": "like", "via": "preset", "layers": "preset"}
_NAMING_KEYS = ("effect", "call", "outbox", "name", "preset")

Swept = int | float | str


class Choice(NamedTuple):
    key: str
    node: Node
    shown: Swept


def read_axes(node: Node, keys: Collection[str], aliases: Mapping[str, str]) -> list[list[Choice]]:
    entries = _flattened(node.entries())
    if not entries:
        node.fail("is empty; list values such as `retention: [4, 8]`, or remove it")
    axes = []
    for key, axis in node.holding(entries).fields(keys, aliases=aliases).items():
        if any(other.startswith(f"{key}.") for other in entries):
            axis.fail("is swept both whole and in part; keep one")
        values = _steps(axis) if isinstance(axis.value, dict) else axis.items()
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
    """`wrapper: {attempts: [1, 2]}` says the same as `wrapper.attempts: [1, 2]`."""
    flat: dict[str, Node] = {}
    for key, node in entries.items():
        nests = isinstance(node.value, dict) and not any(
            isinstance(node.value[end].value, str) for end in _RANGE if end in node.value
        )
        found = _flattened(node.entries(), f"{prefix}{key}.") if nests else {}
        for name, axis in (found or {prefix + key: node}).items():
            if name in flat:
                axis.fail("is repeated; keep one")
            flat[name] = axis
    return flat


def spelt_out(key: str, node: Node) -> dict[str, Node]:
    """The keys of a value, or of an item of a list, which may have been written as one word."""
    if isinstance(node.value, dict):
        return node.value
    if key == "steps" and isinstance(node.value, str):
        return {node.text(): node.holding("yes")}
    return {_WORD_IS[key]: node} if key in _WORD_IS and isinstance(node.value, str) else {}


def item_names(key: str, items: Sequence[Node]) -> list[set[str]]:
    """What a path may call each step or layer: its number, or what it names."""
    found = []
    for number, item in enumerate(items, start=1):
        own = spelt_out(key, item)
        named = {own[name].text() for name in _NAMING_KEYS if name in own}
        found.append({str(number), *named, *{"commit", "checkpoint", "repeat"} & {*own}})
    return found


def overlay(fields: Mapping[str, Node], path: Sequence[str], value: Node) -> dict[str, Node]:
    key, inner = path[0], fields.get(path[0])
    if path[2:] and key in ("steps", "layers"):
        items = inner.items() if inner else []
        names = item_names(key, items)
        if not any(path[1] in own for own in names):
            value.fail(f"there is no {path[1]!r} among those {key} in every setting")
        changed = [
            item.holding(overlay(spelt_out(key, item), path[2:], value)) if path[1] in own else item
            for item, own in zip(items, names, strict=True)
        ]
        value = (inner or value).holding(changed)
    elif path[1:]:
        kept = spelt_out(key, inner) if inner else {}
        value = (inner or value).holding(overlay(kept, path[1:], value))
    return {**fields, key: value}


def _steps(node: Node) -> list[Node]:
    """Exact fractions, so that 0 to 0.3 by 0.1 ends at 0.3."""
    ends = node.fields(_RANGE, required=_RANGE)
    if all("/" in end.text() for end in ends.values()):
        bare = {key: end.holding(str(float(read_rate(end)))) for key, end in ends.items()}
        return [step.holding(f"{step.text()}/s") for step in _steps(node.holding(bare))]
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
    if count > MAX_POINTS:
        node.fail(f"has {count:,} values, past the limit of {MAX_POINTS:,}; use a larger step")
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
