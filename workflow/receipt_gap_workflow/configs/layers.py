"""A layer's `config`: read from the file, or from the record that a results folder keeps of it."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from receipt_gap_workflow.configs import grpc
from receipt_gap_workflow.configs.envoy import reader as envoy
from receipt_gap_workflow.configs.files import load_documents
from receipt_gap_workflow.configs.istio import reader as istio
from receipt_gap_workflow.configs.reading import ConfigLayer
from receipt_gap_workflow.reading.context import Context
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.sources import hash_json

CONFIG_KEYS = ("config", "route", "method", "ignore")
# Each preset's reader, and the key that chooses within its file.
_READERS = {
    "envoy": (envoy.read, "route"),
    "istio": (istio.read, "route"),
    "grpc": (grpc.read, "method"),
}


def read_config(preset: str, fields: Mapping[str, Node], context: Context) -> ConfigLayer | None:
    """Return what the file named in a layer's fields says, or None if they name no file."""
    given = {key: fields[key] for key in CONFIG_KEYS if key in fields}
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
        reading = read(load_documents(path), given.get(chooser), Node("", str(path)))
        context.configs[request] = asdict(reading.finish(path.name, ignored))
    return ConfigLayer(**context.configs[request])
