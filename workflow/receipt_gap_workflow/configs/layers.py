"""A layer's `config`: from the file, or from the record that a results folder keeps of it."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from receipt_gap_workflow.configs import envoy, grpc, istio
from receipt_gap_workflow.configs.protos import Reading, every_message
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.context import Context
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.sources import hash_json

CONFIG_KEYS = ("config", "route", "method")
_READERS = {
    "envoy": (envoy.read, "route"),
    "istio": (istio.read, "route"),
    "grpc": (grpc.read, "method"),
}
_TEMPLATE = re.compile(rb"^[^#\n]*?(\{\{|\{%|\$\{|<%)", re.MULTILINE)
_MAX_BYTES = 5_000_000


def read_config(preset: str, fields: Mapping[str, Node], context: Context) -> Reading | None:
    given = {key: fields[key] for key in CONFIG_KEYS if key in fields}
    if not given:
        return None
    file = given.get("config") or next(iter(given.values())).fail(
        "chooses within a `config`; give that too"
    )
    if preset not in _READERS:
        file.fail(f"can be read only for the presets {', '.join(_READERS)}")
    read, chooser = _READERS[preset]
    for key in given.keys() - {"config", chooser}:
        given[key].fail(f"{preset} has no such thing; give `{chooser}`")
    request = hash_json([preset, {key: own.text() for key, own in given.items()}])
    if request not in context.configs:
        if not (stored := context.stored_configs.get(request)):
            path = context.folder / Path(file.text()).expanduser()
            found = read(list(every_message(_load(path))), given.get(chooser), Node("", str(path)))
            found.where = ", ".join(filter(None, (path.name, found.where)))
        context.configs[request] = stored or asdict(found)
    return Reading(**context.configs[request])


def _load(path: Path) -> Node:
    content = document.read_bytes(path, _MAX_BYTES)
    if found := _TEMPLATE.search(content):
        line = content.count(b"\n", 0, found.end()) + 1
        raise InputError(f"{path}:{line}: is a template; give the file that it renders to")
    return document.parse(content, path, has_several=True)
