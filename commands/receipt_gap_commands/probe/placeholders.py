"""Filling in the placeholders of a probe file, and keeping their secret values out of the output.

`${NAME}` is an environment variable, and `{name}` is a value that belongs to one operation.
"""

import html
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from receipt_gap_commands.probe.answers import as_text
from receipt_gap_workflow.errors import inert
from receipt_gap_workflow.reading.document import Node

_VARIABLE = r"\$\{(?P<variable>[A-Za-z_]\w*)\}"
_PLACEHOLDER = re.compile(rf"{_VARIABLE}|\{{(?P<name>\w+)\}}")
_LONGEST_LINE = 200
_SHORTEST_SECRET = 6
GENERATED_NAMES = ("operation", "key", "number")

# One operation's values by placeholder name: the generated ones, and those that `before` saved.
Ids = Mapping[str, Any]


class Placeholders:
    """The placeholder names and the environment variables that one probe file uses."""

    def __init__(self) -> None:
        self.names = list(GENERATED_NAMES)  # The names that `before` saves are added to these.
        self._variables: dict[str, str] = {}

    def is_unquoted_placeholder(self, node: Node) -> bool:
        """Return whether a node is a bare `{operation}` or the like, which YAML reads as a map."""
        return any(node.plain() == {name: ""} for name in self.names)

    def read_template(self, node: Node) -> str:
        """Return a node's text, unfilled. Fail if an environment variable in it is not set."""
        if self.is_unquoted_placeholder(node):
            [name] = node.entries()
            return "{" + name + "}"
        text = node.value if isinstance(node.value, str) else node.text()
        for name in re.findall(_VARIABLE, text):
            self._variables[name] = os.environ.get(name, "").strip()
            if not self._variables[name]:
                node.fail(f"the environment variable {name} is not set, or is empty; export it")
        return text

    def fill(self, template: str, ids: Ids) -> str:
        """Replace each known placeholder with its value. Braces around any other word stay."""

        def replacement(match: re.Match[str]) -> str:
            if match["variable"]:
                return self._variables.get(match["variable"], match[0])
            return as_text(ids.get(match["name"], match[0]))

        return _PLACEHOLDER.sub(replacement, template)

    def fill_json(self, value: Any, ids: Ids) -> Any:
        """Fill each string in a JSON value. A placeholder alone, like {number}, keeps its type."""
        if isinstance(value, Mapping):
            return {key: self.fill_json(item, ids) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill_json(item, ids) for item in value]
        if not isinstance(value, str):
            return value
        match = _PLACEHOLDER.fullmatch(value)
        if match and match["name"] in ids:
            return ids[match["name"]]
        return self.fill(value, ids)

    def redact(self, text: str, ids: Ids | None = None) -> str:
        """Return untrusted text as one short line, with each secret replaced by its placeholder."""
        secrets = {"${" + name + "}": value for name, value in self._variables.items()}
        for name, value in (ids or {}).items():  # A value that `before` saved may be a token.
            if name not in GENERATED_NAMES and len(as_text(value)) >= _SHORTEST_SECRET:
                secrets["{" + name + "}"] = as_text(value)
        masks: dict[str, str] = {}
        for placeholder, secret in secrets.items():
            masks |= {spelling.lower(): placeholder for spelling in _spellings(secret)}
        if masks:
            longest_first = "|".join(map(re.escape, sorted(masks, key=len, reverse=True)))
            pattern = re.compile(longest_first, re.IGNORECASE)
            text = pattern.sub(lambda match: masks.get(match[0].lower(), ""), text)
        line = inert(" ".join(text.split()))
        return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."


def uses_any(names: Iterable[str], *templates: object) -> bool:
    """Return whether any of these placeholders appears anywhere in the nested templates."""
    return any("{" + name + "}" in repr(templates) for name in names)


def _spellings(secret: str) -> set[str]:
    """Return the escaped and encoded forms in which a service might echo a secret.

    Its longer words count too, since a service may echo only the token of "Bearer token".
    """
    spellings = set()
    for part in (secret, *re.findall(r"[\w.+=~-]{6,}", secret)):
        escaped = json.dumps(part)[1:-1]
        spellings |= {part, escaped, escaped.replace("/", r"\/"), repr(part)[1:-1]}
        spellings |= {json.dumps(part, ensure_ascii=False)[1:-1], html.escape(part)}
        sent = os.fsencode(part)
        spellings |= {quote(sent), quote(sent, safe=""), quote_plus(sent)}
        as_latin1 = sent.decode("latin-1")
        spellings |= {as_latin1, json.dumps(as_latin1)[1:-1]}
    return spellings
