"""Protobuf messages, as they are written in YAML or JSON."""

import re
from collections.abc import Collection, Iterator
from fractions import Fraction
from functools import lru_cache

from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_seconds

TEMPLATE_MARK = r"\{\{|\{%|\$\{|\$\(|<%"
_NULLS = ("", "null", "~", "None")
MAX_COUNT = 2**32  # protobuf's counts are uint32


@lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    """Return the form that protobuf's two spellings, `retry_on` and `retryOn`, have in common."""
    return name.replace("_", "").lower()


@lru_cache(maxsize=256)
def names(text: str) -> frozenset[str]:
    """Return the canonical forms of field names that are separated by white space."""
    return frozenset(map(canonical, text.split()))


class Message:
    """A message whose fields are looked up by their names in the .proto file.

    A field that is null counts as absent. `key` is the canonical name of the field of `parent`
    that holds this message.
    """

    def __init__(self, node: Node, parent: "Message | None" = None, key: str = "") -> None:
        self.node = node
        self.parent = parent
        self.key = canonical(key)
        self._fields: dict[str, tuple[str, Node]] = {}
        _refuse_template(node)
        for spelling, child in node.entries().items():
            if canonical(spelling) in self._fields:
                child.fail("is given twice, in two spellings; keep one")
            if child.is_quoted or not child.is_word(*_NULLS):
                self._fields[canonical(spelling)] = (spelling, child)

    def __contains__(self, name: str) -> bool:
        return canonical(name) in self._fields

    def __bool__(self) -> bool:
        return bool(self._fields)

    def has_any(self, *field_names: str) -> bool:
        return any(name in self for name in field_names)

    def has_other_than(self, *field_names: str) -> bool:
        """Return whether it has any field besides these."""
        return not self._fields.keys() <= set(map(canonical, field_names))

    def empty(self) -> "Message":
        """Return a message with no fields, which stands for one that the file lacks."""
        return Message(self.node.holding({}))

    def with_field(self, name: str, value: Node) -> "Message":
        """Return a copy in which this field has that value."""
        others = {key: node for key, node in self.fields() if canonical(key) != canonical(name)}
        return Message(self.node.holding(others | {name: value}))

    def nested_in(self, *path: str) -> "Message":
        """Complete a fragment: return a message that holds this one at that path of fields."""
        node = self.node
        for name in reversed(path):
            node = node.holding({name: node})
        return Message(node)

    def is_under(self, *field_names: str) -> bool:
        """Return whether its parent holds it in one of these fields."""
        return self.key in map(canonical, field_names)

    def fields(self) -> Iterator[tuple[str, Node]]:
        """Yield each field's name, as the file spells it, and its value."""
        return iter(self._fields.values())

    def get(self, name: str) -> Node | None:
        return self._fields[canonical(name)][1] if name in self else None

    def child(self, *path: str) -> "Message":
        """Return the message at this path of fields, which is empty if it is absent."""
        message = self
        for name in path:
            message = Message(message.get(name) or message.node.holding({}), message, name)
        return message

    def items(self, name: str) -> list[Node]:
        """Return a repeated field's values. A lone value stands for a list of one."""
        node = self.get(name)
        if node is None:
            return []
        return node.value if isinstance(node.value, list) else [node]

    def children(self, name: str) -> list["Message"]:
        return [Message(item, self, name) for item in self.items(name)]

    def children_or_empty(self, name: str) -> list["Message"]:
        """Return a repeated field's messages, or one empty message if it has none."""
        return self.children(name) or [self.child(name)]

    def texts(self, name: str) -> list[str]:
        return [_refuse_template(item).text() for item in self.items(name)]

    def entries(self, name: str) -> dict[str, Node]:
        """Return a map field's entries. Its keys are data, so they keep their spelling."""
        node = self.get(name)
        return node.entries() if node else {}

    def scalar(self, name: str) -> Node:
        """Return a required single value. A wrapper type may be written bare or as {value: X}."""
        node = self.get(name) or self.node.fail(f"`{name}` is missing; add it")
        if isinstance(node.value, dict):
            node = node.fields(["value"]).get("value", node.holding("0"))
        return _refuse_template(node)

    def text(self, name: str, default: str = "") -> str:
        node = self.get(name)
        if node is None or node.is_word(""):
            return default
        return self.scalar(name).text()

    def flag(self, name: str, default: bool = False) -> bool:
        return self.scalar(name).flag() if name in self else default

    def count(self, name: str, default: int = 0) -> int:
        return self.scalar(name).count(0, MAX_COUNT) if name in self else default

    def seconds(self, name: str) -> Fraction:
        """Return a duration, which is 0 if it is absent."""
        node = self.get(name)
        if node is None:
            return Fraction(0)
        if isinstance(node.value, dict):
            units = {"seconds": Fraction(1), "nanos": Fraction(1, 10**9)}
            parts = node.fields(units).items()
            return Fraction(sum(part.count(0, 10**12) * units[unit] for unit, part in parts))
        text = _refuse_template(node).text()
        if not re.fullmatch(r"([\d.]+(h|m|s|ms|us))+", text):
            return read_seconds(node)
        total = Fraction(0)  # Istio takes Go's form, such as 1m30s.
        for number, unit in re.findall(r"([\d.]+)([a-z]+)", text):
            total += read_seconds(node.holding(number + ("min" if unit == "m" else unit)))
        return total

    def ancestors(self) -> Iterator["Message"]:
        if self.parent is not None:
            yield self.parent
            yield from self.parent.ancestors()


def _refuse_template(node: Node) -> Node:
    if isinstance(node.value, str) and re.search(TEMPLATE_MARK, node.value):
        node.fail("is a template; give the file that it renders to")
    return node


def walk(message: Message, skipping: Collection[str]) -> Iterator[Message]:
    """Yield a message and all those within it, in the order of the file.

    The fields whose canonical names are in `skipping` are not entered.
    """
    yield message
    for name, _ in message.fields():
        if canonical(name) in skipping:
            continue
        for item in message.items(name):
            if isinstance(item.value, dict):
                yield from walk(Message(item, message, name), skipping)
