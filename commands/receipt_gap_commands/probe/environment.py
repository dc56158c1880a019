"""Placeholders, and the values from the environment that fill some of them and are never shown."""

import html
import json
import os
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

from receipt_gap_workflow.errors import inert
from receipt_gap_workflow.reading.document import Node

_VARIABLE = r"\$\{([A-Za-z_]\w*)\}"
_PLACEHOLDER = re.compile(rf"{_VARIABLE}|\{{(operation|key)\}}")
_MOST_SHOWN = 200


def is_bare_placeholder(node: Node) -> bool:
    """YAML reads an unquoted {operation} as keys."""
    return node.plain() in ({"operation": ""}, {"key": ""})


class Environment:
    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def template(self, node: Node) -> str:
        """A value's text, once every variable in it is known to be set."""
        if is_bare_placeholder(node):
            return "{" + next(iter(node.entries())) + "}"
        text = node.value if isinstance(node.value, str) else node.text()
        for name in re.findall(_VARIABLE, text):
            self._values[name] = os.environ.get(name, "").strip()
            if not self._values[name]:
                node.fail(f"the environment variable {name} is not set, or is empty; export it")
        return text

    def filled(self, template: str, ids: Mapping[str, str]) -> str:
        return _PLACEHOLDER.sub(lambda m: self._values[m[1]] if m[1] else ids[m[2]], template)

    def shown(self, text: str) -> str:
        """Text from outside, which may echo what it was sent, made fit to print on one line."""
        names = {
            spelling.lower(): name
            for name, value in self._values.items()
            for spelling in _spellings(value)
        }
        if names:
            longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
            text = re.sub(
                longest_first, lambda m: f"${{{names.get(m[0].lower(), '')}}}", text, flags=re.I
            )
        line = inert(" ".join(text.split()))
        return line if len(line) <= _MOST_SHOWN else f"{line[:_MOST_SHOWN]}..."


def _spellings(value: str) -> set[str]:
    """With its longer parts, since a service may echo the token of "Bearer token" alone."""
    found = set()
    for part in (value, *re.findall(r"[\w.+=~-]{6,}", value)):
        escaped = json.dumps(part)[1:-1]
        found |= {part, escaped, escaped.replace("/", r"\/"), repr(part)[1:-1]}
        found |= {json.dumps(part, ensure_ascii=False)[1:-1], html.escape(part)}
        sent = os.fsencode(part)
        found |= {quote(sent), quote(sent, safe=""), quote_plus(sent), sent.decode("latin-1")}
        found.add(json.dumps(sent.decode("latin-1"))[1:-1])
    return found
