"""Placeholders, and the values from the environment that fill some of them and are never shown."""

import html
import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from receipt_gap_commands.probe.answers import as_text
from receipt_gap_workflow.errors import inert
from receipt_gap_workflow.reading.document import Node

_VARIABLE = r"\$\{([A-Za-z_]\w*)\}"
_PLACEHOLDER = re.compile(rf"{_VARIABLE}|\{{(\w+)\}}")
_MOST_SHOWN, _SHORTEST_SECRET = 200, 6
FRESH = ("operation", "key", "number")

Ids = Mapping[str, Any]  # an operation's, by their placeholders' names


class Environment:
    def __init__(self) -> None:
        self.names = list(FRESH)  # and those that `before` saves
        self._values: dict[str, str] = {}

    def is_bare_placeholder(self, node: Node) -> bool:
        """YAML reads an unquoted {operation} as keys."""
        return any(node.plain() == {name: ""} for name in self.names)

    def template(self, node: Node) -> str:
        """A value's text, once every variable in it is known to be set."""
        if self.is_bare_placeholder(node):
            return "{" + next(iter(node.entries())) + "}"
        text = node.value if isinstance(node.value, str) else node.text()
        for name in re.findall(_VARIABLE, text):
            self._values[name] = os.environ.get(name, "").strip()
            if not self._values[name]:
                node.fail(f"the environment variable {name} is not set, or is empty; export it")
        return text

    def filled(self, template: str, ids: Ids) -> str:
        """Braces around any other word are text."""

        def value(found: re.Match[str]) -> str:
            values = self._values if found[1] else ids
            return as_text(values.get(found[1] or found[2], found[0]))

        return _PLACEHOLDER.sub(value, template)

    def filled_json(self, value: Any, ids: Ids) -> Any:
        """A placeholder that stands alone keeps its type, so that {number} is a number."""
        if isinstance(value, Mapping):
            return {key: self.filled_json(own, ids) for key, own in value.items()}
        if isinstance(value, list):
            return [self.filled_json(own, ids) for own in value]
        if not isinstance(value, str):
            return value
        found = _PLACEHOLDER.fullmatch(value)
        return ids[found[2]] if found and found[2] in ids else self.filled(value, ids)

    def shown(self, text: str, ids: Ids | None = None) -> str:
        """Text from outside, which may echo what it was sent, made fit to print on one line."""
        secrets = {f"${{{name}}}": value for name, value in self._values.items()}
        for name, value in (ids or {}).items():  # what `before` saved may be a token
            if name not in FRESH and len(as_text(value)) >= _SHORTEST_SECRET:
                secrets[f"{{{name}}}"] = as_text(value)
        names = {own.lower(): name for name, value in secrets.items() for own in _spellings(value)}
        if names:
            longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
            text = re.sub(longest_first, lambda m: names.get(m[0].lower(), ""), text, flags=re.I)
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
