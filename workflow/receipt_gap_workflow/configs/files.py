"""Loading a config file as a list of documents, with Kubernetes' wrappers removed."""

import re
from collections.abc import Iterator
from pathlib import Path

from receipt_gap_workflow.configs.messages import TEMPLATE_MARK, Message
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.document import Node

_MAX_YAML_BYTES = 5_000_000
_MAX_JSON_BYTES = 25_000_000  # A mesh's /config_dump is large, and JSON is much quicker to parse.
_MAX_VALUES = 1_000_000
_TEMPLATE_LINE = re.compile(rf"^[^#\n]*?({TEMPLATE_MARK})".encode(), re.MULTILINE)
_CONFIG_ENTRY = re.compile(r"mesh|.*\.(ya?ml|json)", re.IGNORECASE)
_CONFIG_WORD = re.compile(r"static_?resources|virtual_?hosts|method_?config", re.IGNORECASE)


def load_documents(path: Path) -> list[Message]:
    """Return each document in a file, and each that a Kubernetes List or ConfigMap holds."""
    limit = _MAX_JSON_BYTES if path.suffix.lower() == ".json" else _MAX_YAML_BYTES
    return list(_unwrap(_parse(document.read_bytes(path, limit), path)))


def _parse(content: bytes, path: Path) -> Node:
    try:
        return document.parse(content, path, has_several=True, max_values=_MAX_VALUES)
    except InputError:
        template = _TEMPLATE_LINE.search(content)
        if not template:
            raise
        line = content.count(b"\n", 0, template.end()) + 1
        raise InputError(
            f"{path}:{line}: is a template; give the file that it renders to"
        ) from None


def _unwrap(node: Node, key: str = "") -> Iterator[Message]:
    if isinstance(node.value, list):
        for item in node.value:
            yield from _unwrap(item, key)
        return
    if isinstance(node.value, str):
        return
    message = Message(node, key=key)
    kind = message.text("kind")
    if kind.endswith("List"):
        for item in message.items("items"):
            yield from _unwrap(item)
    elif kind == "ConfigMap":
        for name, entry in message.entries("data").items():
            if _holds_config(name, entry):
                # Messages then give the entry's place in the file, and the line within the entry.
                place = Path(f"{entry.origin}: {name}")
                yield from _unwrap(_parse(str(entry.value).encode(), place), name)
    elif message:
        yield message


def _holds_config(name: str, entry: Node) -> bool:
    """A ConfigMap may also hold scripts and certificates, which would not parse."""
    if not isinstance(entry.value, str) or not entry.value.strip():
        return False
    return bool(_CONFIG_ENTRY.fullmatch(name) or _CONFIG_WORD.search(entry.value))
