"""Messages of protobuf, as YAML or JSON spell them, and the layer that is read from them."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NoReturn

from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_seconds
from receipt_gap_workflow.units import decimal_text

_NULLS = ("", "null", "~", "None")


class Message:
    """A field may be asked for by its name in the .proto file, however it was spelt."""

    def __init__(self, node: Node, parent: "Message | None" = None, key: str = "") -> None:
        self.node, self.parent, self.key, self.fields = node, parent, key, dict[str, Node]()
        for spelt, own in node.entries().items():
            name = re.sub("(?<=[a-z0-9])([A-Z])", r"_\1", spelt).lower()
            if name in self.fields:
                own.fail("is given twice, in two spellings; keep one")
            if own.is_quoted or not own.is_word(*_NULLS):
                self.fields[name] = own

    def __contains__(self, key: str) -> bool:
        return key in self.fields

    def has_any(self, *keys: str) -> bool:
        return not self.fields.keys().isdisjoint(keys)

    def part(self, *keys: str) -> "Message":
        """It is empty if it is not there."""
        own = Message(self.fields.get(keys[0], self.node.holding({})), self, keys[0])
        return own.part(*keys[1:]) if keys[1:] else own

    def items(self, key: str) -> list[Node]:
        own = self.fields.get(key)
        return [] if own is None else own.value if isinstance(own.value, list) else [own]

    def parts(self, key: str) -> list["Message"]:
        return [Message(item, self, key) for item in self.items(key)]

    def value(self, key: str) -> Node:
        """A wrapper may be written bare, or as {value: X}."""
        own = self.fields.get(key) or self.node.fail(f"`{key}` is missing; add it")
        return own.entries().get("value", own.holding("0")) if isinstance(own.value, dict) else own

    def text(self, key: str, default: str = "") -> str:
        return self.value(key).text() if key in self and self.fields[key].value else default

    def flag(self, key: str) -> bool:
        return key in self and self.value(key).flag()

    def seconds(self, key: str) -> Fraction:
        node = self.fields.get(key) or self.value(key)
        if isinstance(node.value, dict):
            parts = node.fields(("seconds", "nanos"))
            units = {"seconds": Fraction(1), "nanos": Fraction(1, 10**9)}
            return Fraction(sum(own.count(0, 10**12) * units[k] for k, own in parts.items()))
        if re.fullmatch(r"([\d.]+(h|m|s|ms|us))+", node.text()):  # as Go writes them: 1m30s
            pieces = re.findall(r"([\d.]+)([a-z]+)", node.text())
            each = (node.holding(n + {"m": "min"}.get(unit, unit)) for n, unit in pieces)
            return Fraction(sum(map(read_seconds, each)))
        return read_seconds(node)

    def refuse(self, *keys: str) -> None:
        for key in filter(self.__contains__, keys):
            if self.fields[key].value:
                cannot_model(self.fields[key])

    def allow_only(self, known: Collection[str]) -> None:
        for key in self.fields.keys() - set(known):
            self.fields[key].fail(
                f"is unknown here, and may bear on retries, so it is not skipped; "
                f"{suggest(key, known)}"
            )

    def ancestors(self) -> Iterator["Message"]:
        if self.parent:
            yield from (self.parent, *self.parent.ancestors())


def cannot_model(node: Node, what: str = "") -> NoReturn:
    node.fail(
        f"{what} bears on retries, and the model has no such rule; write the layer's keys in the "
        "study instead".strip()
    )


def every_message(node: Node, parent: Message | None = None, key: str = "") -> Iterator[Message]:
    if isinstance(node.value, list):
        for item in node.value:
            yield from every_message(item, parent, key)
    elif isinstance(node.value, dict):
        yield (own := Message(node, parent, key))
        for name, child in own.fields.items():
            yield from every_message(child, own, name)


def duration(seconds: Fraction | None) -> str:
    return f"{decimal_text(seconds)}s" if seconds else "none"


@dataclass
class Reading:
    """A layer's keys, as a study would write them."""

    where: str = ""
    keys: dict[str, Any] = field(default_factory=dict)
    defaults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    retries_broken: bool = True

    def count(self, message: Message, key: str, default: int) -> int:
        if key not in message:
            self.defaults.append(f"{key} {default:,}")
        return message.value(key).count(0, 2**32) if key in message else default

    def seconds(self, message: Message, key: str, default: Fraction | int) -> Fraction:
        if key not in message:
            self.defaults.append(f"{key} {duration(Fraction(default))}")
        return message.seconds(key) if key in message else Fraction(default)

    def take_agreed(self, each: Sequence["Reading"], at: Node, what: str) -> None:
        """A request may go to any of them, and the model has one set of limits."""
        if any(own.keys != each[0].keys for own in each):
            cannot_model(at, f"a choice among {what} whose limits differ")
        self.keys |= each[0].keys
        self.defaults += each[0].defaults
        self.notes += each[0].notes

    def budget(self, percent: Fraction | int, least: int) -> None:
        self.keys["retry_budget"] = {
            "share": f"{decimal_text(Fraction(percent))}%",
            "least": str(least),
        }


def the_only(found: Sequence[Any], names: Sequence[str], at: Node, what: str) -> Any:
    if len(found) != 1:
        known = f"; there are {', '.join(names[:12])}" if names else ""
        at.fail(f"{'several fit' if found else 'none fits'}, so say which `{what}`{known}")
    return found[0]
