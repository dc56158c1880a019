"""Reading command-line options with the readers that files use."""

from collections.abc import Collection, Sequence
from typing import TypeVar, cast

from receipt_gap_workflow.reading.document import Node

Name = TypeVar("Name", bound=str)


def chosen(texts: Sequence[str], option: str, known: Collection[Name], what: str) -> list[Name]:
    """Read names among `known`, from an option that may be repeated or hold a list with commas."""
    names = (name for text in texts for name in ([text] if text in known else text.split(",")))
    return list(dict.fromkeys(cast(Name, Node(name, option).choice(known, what)) for name in names))


def assignments(texts: Sequence[str], option: str, example: str) -> dict[str, Node]:
    """Read NAME=VALUE pairs, from an option that may be repeated or hold a list with commas."""
    values = {}
    for part in (part for text in texts for part in text.split(",")):
        name, equals, value = part.partition("=")
        if not equals:
            Node(part, option).fail(f"write NAME=VALUE, such as {example}, not {part!r}")
        values[name.strip().replace("-", "_")] = Node(value, option, name.strip())
    return values
