"""A layer's `config`: read from the file, or from the record that a results folder keeps of it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

from receipt_gap_workflow.configs import grpc
from receipt_gap_workflow.configs.draft import ConfigLayer
from receipt_gap_workflow.configs.envoy import reader as envoy
from receipt_gap_workflow.configs.istio import reader as istio
from receipt_gap_workflow.configs.messages import TEMPLATE_MARK, Message
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.values import Context
from receipt_gap_workflow.sources import hash_json

_CONFIG_KEYS = ("config", "route", "method", "ignore")
# Each preset's reader, and the key that chooses within its file.
_READERS = {
    "envoy": (envoy.read, "route"),
    "istio": (istio.read, "route"),
    "grpc": (grpc.read, "method"),
}
_MAX_YAML_BYTES = 5_000_000
_MAX_JSON_BYTES = 25_000_000  # A mesh's /config_dump is large, and JSON is much quicker to parse.
_MAX_VALUES = 1_000_000
_TEMPLATE_LINE = re.compile(rf"^[^#\n]*?({TEMPLATE_MARK})".encode(), re.MULTILINE)
_CONFIG_ENTRY = re.compile(r"mesh|.*\.(ya?ml|json)", re.IGNORECASE)
_CONFIG_WORD = re.compile(r"static_?resources|virtual_?hosts|method_?config", re.IGNORECASE)


def read_config(preset: str, fields: Mapping[str, Node], context: Context) -> ConfigLayer | None:
    """Return what the file named in a layer's fields says, or None if they name no file."""
    given = {key: fields[key] for key in _CONFIG_KEYS if key in fields}
    if not given:
        return None
    if "config" not in given:
        next(iter(given.values())).fail("applies to a `config`; give that too")
    if preset not in _READERS:
        given["config"].fail(f"can be read only for the presets {', '.join(_READERS)}")
    read, chooser = _READERS[preset]
    for key in given.keys() - {"config", "ignore", chooser}:
        given[key].fail(f"{preset} has no such thing; give `{chooser}`")

    ignored = [name.text() for name in given.pop("ignore").as_list()] if "ignore" in given else []
    request = hash_json([preset, {key: node.text() for key, node in given.items()}, *ignored])
    if request in context.stored_configs:
        context.configs[request] = context.stored_configs[request]
    elif request not in context.configs:
        path = context.folder / Path(given["config"].text()).expanduser()
        draft = read(_load_documents(path), given.get(chooser), Node("", str(path)))
        context.configs[request] = asdict(draft.finish(path.name, ignored))
    return ConfigLayer(**context.configs[request])


def _load_documents(path: Path) -> list[Message]:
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
