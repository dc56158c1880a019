"""YAML and JSON files as trees of text in which each value knows its file and line.

A scalar has no type until its reader asks for one, so `no` can be a name and `1e6` a count.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import yaml

from receipt_gap_workflow.errors import InputError, suggest

T = TypeVar("T")
MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_NAME_LENGTH = 64
NUMBER = r"[-+]?(?:\d{1,30}(?:_\d{3}){0,9}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,2})?"
_YES_NO = {"true": "yes", "false": "no", "on": "yes", "off": "no"}
_YAML_HINTS = {
    b"\t": "indent with spaces, not tabs",
    "\u00a0".encode(): "it has no-break spaces, so type plain ones in their place",
    b"```": "remove the ``` lines",
}


@dataclass(frozen=True)
class Node:
    """A value in a file or an option. Its methods read it as a type, or raise an InputError."""

    value: "str | list[Node] | dict[str, Node]"
    origin: str  # a file and line, or an option
    path: str = ""
    is_quoted: bool = False

    def fail(self, problem: str) -> NoReturn:
        """Raise an InputError that gives this value's place and then the problem."""
        raise InputError(": ".join(filter(None, (self.origin, self.path, problem))))

    def build(self, make: Callable[..., T], /, *values: Any, **named: Any) -> T:
        """Call `make`, and report any ValueError of its at this place in the file."""
        try:
            return make(*values, **named)
        except ValueError as error:
            self.fail(str(error))

    def holding(self, value: "str | list[Node] | dict[str, Node]") -> "Node":
        """Return a node with another value at the same place."""
        return Node(value, self.origin, self.path, self.is_quoted)

    def holding_plain(self, value: Any) -> "Node":
        """Return a node at the same place for plain dicts, lists and strings."""
        if isinstance(value, dict):
            return self.holding({key: self.holding_plain(item) for key, item in value.items()})
        if isinstance(value, list):
            return self.holding([self.holding_plain(item) for item in value])
        return self.holding(value)

    def plain(self) -> Any:
        """Return the value as plain dicts, lists and strings."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def entries(self) -> dict[str, "Node"]:
        """Read a mapping with any keys. A blank value is an empty mapping."""
        if self.value in ("", "null", "~"):
            return {}
        if not isinstance(self.value, dict):
            self.fail("expected keys with values, written as `key: value`")
        return self.value

    def fields(
        self,
        known: Collection[str],
        required: Collection[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> dict[str, "Node"]:
        """Read a mapping whose keys must be among `known`, or aliases of those."""
        by_key: dict[str, Node] = {}
        for spelling, node in self.entries().items():
            key = (aliases or {}).get(spelling, spelling)
            if key not in known:
                node.fail(f"unknown key; {suggest(key, known)}")
            if key in by_key:
                node.fail(f"{key} is given twice, in two spellings; keep one")
            by_key[key] = node
        for key in required:
            if key not in by_key:
                self.fail(f"`{key}` is missing; add it")
        return by_key

    def items(self) -> list["Node"]:
        """Read a list."""
        if not isinstance(self.value, list):
            self.fail("expected a list, written as [a, b]")
        return self.value

    def as_list(self) -> list["Node"]:
        """Read a list, or a lone value as a list of one."""
        return [self] if isinstance(self.value, str) else self.items()

    def text(self) -> str:
        """Read a single value that is not blank."""
        if not isinstance(self.value, str):
            self.fail("expected a single value, not a list or keys")
        if not self.value.strip():
            self.fail("has no value; give one, or remove it")
        return normalised(self.value)

    def choice(self, options: Collection[str], what: str = "value") -> str:
        """Read one of `options`. `what` is the noun for them in an error."""
        if self.text() not in options:
            self.fail(f"unknown {what} {self.text()!r}; {suggest(self.text(), options)}")
        return self.text()

    def is_word(self, *words: str) -> bool:
        """Return whether the value is exactly one of these words."""
        return isinstance(self.value, str) and self.value.strip() in words

    def flag(self) -> bool:
        """Read yes or no, in any of YAML's spellings."""
        return self.switch(("yes", "no")) == "yes"

    def switch(self, options: Collection[str]) -> str:
        """Read one of `options`, among which are yes and no in any of YAML's spellings."""
        spelt = _YES_NO.get(self.text().lower(), self.text().lower())
        return self.holding(spelt).choice(options)

    def label(self) -> str:
        """Read a short text that is safe to print."""
        text = self.text()
        if len(text) > MAX_NAME_LENGTH:
            self.fail(f"has {len(text)} characters; use at most {MAX_NAME_LENGTH}")
        if any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in text):
            self.fail(f"{text!r} has a control character; remove it")
        return text

    def name(self) -> str:
        """Read a label that is also safe as part of a path."""
        text = self.label()
        if "/" in text or "\\" in text or text.startswith("."):
            self.fail(f"{text!r} is not safe as a path; use no / or \\, and no leading dot")
        return text

    def number(self, low: int, high: int, whole: bool = False) -> Fraction:
        """Read an exact number, or a percentage, from `low` to `high`."""
        text = self.text()
        kind = "whole number" if whole else "number"
        wanted = f"must be a {kind} from {low:,} to {high:,}, not {text!r}"
        match = re.fullmatch(rf"({NUMBER})\s*(%?)", text)
        if not match or (whole and match[2]):
            self.fail(f"{wanted}; write it with no comma" if "," in text else wanted)
        value = Fraction(match[1]) / (100 if match[2] else 1)
        if not low <= value <= high or (whole and value.denominator != 1):
            self.fail(wanted)
        return value

    def count(self, low: int, high: int) -> int:
        """Read a whole number from `low` to `high`."""
        return int(self.number(low, high, whole=True))


def normalised(text: str) -> str:
    """Return text in one Unicode form, however the keyboard composed its accents."""
    return unicodedata.normalize("NFC", text.strip())


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a whole file, or refuse one that is larger than `limit`."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(content) > limit:
        raise InputError(f"{path}: is larger than the limit of {limit:,} bytes")
    return content


def load(path: Path) -> Node:
    """Read a YAML file, or a JSON file if its name ends in .json."""
    return parse(read_bytes(path, MAX_BYTES), path)


def parse(
    content: bytes, path: Path, has_several: bool = False, max_values: int = MAX_VALUES
) -> Node:
    """Parse a file's content. With `has_several`, YAML's documents are returned as a list."""
    allowance = _allowance(str(path), max_values)
    try:
        if path.suffix.lower() == ".json":
            return from_json(content, str(path), max_values)
        if has_several:
            trees = yaml.compose_all(content, yaml.BaseLoader)
            return Node([_convert(tree, str(path), "", allowance) for tree in trees], str(path))
        return _convert(yaml.compose(content, yaml.BaseLoader), str(path), "", allowance)
    except yaml.MarkedYAMLError as error:
        raise InputError(_yaml_problem(error, content, path)) from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: not valid JSON ({error.msg}); "
            "check for a comment, or a stray or missing comma"
        ) from None
    except (yaml.YAMLError, UnicodeDecodeError):
        raise InputError(f"{path}: is not text in UTF-8; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply, or contains itself") from None


def _yaml_problem(error: yaml.MarkedYAMLError, content: bytes, path: Path) -> str:
    place = f"{path}:{error.problem_mark.line + 1}" if error.problem_mark else str(path)
    problem = str(error.problem)
    if error.context_mark:
        problem += f" {error.context} from line {error.context_mark.line + 1}"
    hints = [hint for mistake, hint in _YAML_HINTS.items() if mistake in content]
    return f"{place}: not valid YAML ({problem}); {hints[0] if hints else 'check the layout'}"


class _Digits(str):
    """A JSON number, as it was written."""


def from_json(content: str | bytes, origin: str, max_values: int = MAX_VALUES) -> Node:
    """Parse JSON. Its values have no line numbers, so messages give their paths alone."""
    tree = json.loads(content, object_pairs_hook=tuple, parse_int=_Digits, parse_float=_Digits)
    return _convert(_as_yaml(tree), origin, "", _allowance(origin, max_values))


def _as_yaml(tree: Any) -> yaml.Node:
    if isinstance(tree, tuple):
        return yaml.MappingNode("", [(_as_yaml(key), _as_yaml(value)) for key, value in tree])
    if isinstance(tree, list):
        return yaml.SequenceNode("", [_as_yaml(item) for item in tree])
    style = '"' if type(tree) is str else None
    return yaml.ScalarNode("", "" if tree is None else str(tree), style=style)


def _allowance(file: str, max_values: int) -> Iterator[int]:
    """Yield once for each value that may be read. Aliases can make a short file enormous."""
    yield from range(max_values)
    raise InputError(f"{file}: holds more than the limit of {max_values:,} values")


def _convert(
    tree: yaml.Node | None, file: str, path: str, allowance: Iterator[int], key_mark: Any = None
) -> Node:
    """Convert YAML's tree. A value that has a key is said to be on the key's line."""
    if tree is None:
        raise InputError(f"{file}: is empty")
    next(allowance)
    mark = key_mark or tree.start_mark
    origin = f"{file}:{mark.line + 1}" if mark else file
    if isinstance(tree, yaml.ScalarNode):
        return Node(tree.value, origin, path, is_quoted=bool(tree.style))
    node = Node("", origin, path)
    if isinstance(tree, yaml.SequenceNode):
        _refuse_split_number(node, tree.value)
        items = enumerate(tree.value, start=1)
        return node.holding([_convert(item, file, f"{path}[{n}]", allowance) for n, item in items])
    _refuse_split_number(node, [part for pair in tree.value for part in pair])
    entries: dict[str, Node] = {}
    for key_tree, value in tree.value:
        key = _convert(key_tree, file, path, allowance).text()
        child = _convert(
            value, file, f"{path}.{key}" if path else key, allowance, key_tree.start_mark
        )
        if key_tree.value.startswith("\u00a0"):
            child.fail("is indented with no-break spaces; type plain ones in their place")
        if key in entries:
            child.fail("is repeated; keep one")
        entries[key] = child
    if merged := entries.pop("<<", None):  # YAML's merge key
        for source in merged.value if isinstance(merged.value, list) else [merged]:
            entries = source.entries() | entries
    return node.holding(entries)


def _refuse_split_number(node: Node, parts: list[yaml.Node]) -> None:
    """Refuse [500, 1,000], in which YAML sees three numbers, and [0,5, 1,5], with four."""
    gaps = [
        (left, right, right.start_mark.index - left.end_mark.index > 1)
        for left, right in pairwise(parts)
        if isinstance(left, yaml.ScalarNode) and isinstance(right, yaml.ScalarNode)
        if left.end_mark and not left.style and not right.style
    ]
    some_spaced = any(spaced for *_, spaced in gaps)
    for left, right, spaced in gaps:
        joins = re.fullmatch(r"[-+]?\d{1,3}", left.value) and re.match(r"\d", right.value)
        if joins and not spaced and (some_spaced or re.match(r"0\d", right.value)):
            node.fail(
                f"{left.value},{right.value} is read as two values; write a number with no comma, "
                "or put a space after each comma of a list"
            )
