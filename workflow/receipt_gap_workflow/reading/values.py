"""Reading any declared field from its node, by the kind that it is declared to have."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from math import floor
from pathlib import Path
from typing import Any, TypeVar

from receipt_gap import fields
from receipt_gap.fields import REQUIRED, Declared, Kind, keys_of
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import exact_ticks, read_ticks
from receipt_gap_workflow.readings import Reading
from receipt_gap_workflow.text import Json


@dataclass
class Context:
    """What a study's readers need to know, and what they collect on the way."""

    stated_tick: Fraction | None = None  # in seconds
    folder: Path = Path()
    # A results folder's copy of a study takes its measurements from the study.json beside it.
    stored: dict[str, Reading] = field(default_factory=dict)
    readings: dict[str, Reading] = field(default_factory=dict)
    stored_configs: dict[str, Json] = field(default_factory=dict)
    configs: dict[str, Json] = field(default_factory=dict)
    assumptions: dict[str, str] = field(default_factory=dict)
    # For the setting that is being read: the real receiver that each service is, by its name.
    real_receivers: dict[str, str] = field(default_factory=dict)

    @property
    def tick(self) -> Fraction:
        """The length of a tick in seconds, for readers that are used only where there is one."""
        assert self.stated_tick
        return self.stated_tick


# Each is given the node, the context, and the value that it overrides.
Reader = Callable[[Node, Context, Any], Any]
R = TypeVar("R", bound=Reader)

_CUSTOM: dict[str, Reader] = {}


def reads(key: str) -> Callable[[R], R]:
    """Register the decorated function as the reader of a field whose kind is Custom."""

    def mark(reader: R) -> R:
        _CUSTOM[key] = reader
        return reader

    return mark


def read_field(declared: Declared, node: Node, context: Context, over: Any = None) -> Any:
    """Read a declared field. `over` is the value that it overrides, if there is one."""
    if isinstance(declared.kind, fields.Custom):
        return _CUSTOM[declared.key](node, context, over)
    return read_value(declared.kind, node, context, over)


def read_value(kind: Kind, node: Node, context: Context, over: Any = None) -> Any:
    """Read a value of a declared kind."""
    if node.is_word(*kind.none):
        return None
    match kind:
        case fields.Count(low, high):
            return node.count(low, high)
        case fields.Duration(low, high, is_whole):
            return (read_ticks if is_whole else exact_ticks)(node, context.stated_tick, low, high)
        case fields.Number(low, high):
            if (number := node.number(floor(low), high)) < low:
                node.fail(f"must be from {float(low):g} to {high:,}")
            return number
        case fields.Flag("yes", "no"):
            return node.flag()
        case fields.Flag(yes, no):
            return node.choice((yes, no)) == yes
        case fields.Choice(values):
            return node.switch(values) if "yes" in values else node.choice(values)
        case fields.Many(fields.Choice(values)):
            words = (item.holding(item.text().replace("-", "_")) for item in node.as_list())
            named = {word.choice(values) for word in words}
            return tuple(value for value in values if value in named)
        case fields.Part(of):
            return read_part(of, node, context, over)
    return node.name()


def read_fields(
    of: type, nodes: Mapping[str, Node], context: Context, over: Any = None
) -> dict[str, Any]:
    """Read those of `nodes` that are fields of the class `of`, and return them by field name."""
    values = {}
    for key, node in nodes.items():
        declared = keys_of(of).get(key)
        if declared and (name := declared.name):
            values[name] = read_field(declared, node, context, getattr(over, name, None))
    return values


def is_required(declared: Declared) -> bool:
    """Return whether a file must give this field."""
    return declared.absent == "required" or (declared.default is REQUIRED and not declared.absent)


def read_part(of: type, node: Node, context: Context, over: Any = None) -> Any:
    """Read an instance of the class `of`. Over a preset's, the file need give only the changes."""
    keys = keys_of(of)
    required = [] if over else [key for key in keys if is_required(keys[key])]
    values = read_fields(of, node.fields(keys, required), context, over)
    return node.build(partial(replace, over) if over else of, **values)
