"""Laying a setting over the defaults, and the dotted paths by which it or a sweep names a key."""

from collections.abc import Iterator, Mapping

from receipt_gap.fields import keys_of, sweepable
from receipt_gap.service.receivers import Receiver, Service, Step
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.sweeps import item_names, overlay, spelt_out
from receipt_gap_workflow.study.service.stacks import LAYER_KEYS, POLICY_KEYS

Nodes = Mapping[str, Node]

# A setting that gives one of these keys drops the default of its alternative.
_REPLACES = {"rate": "job_interval", "job_interval": "rate", "jobs": "duration", "duration": "jobs"}
_WORLD_PATHS = list(sweepable(keys_of(ServiceWorld)))
_STEP_PATHS = list(sweepable(keys_of(Step)))
_STACK_PATHS = list(sweepable(POLICY_KEYS))


def _entries(nodes: Nodes, key: str) -> dict[str, Node]:
    return nodes[key].entries() if _is_given(nodes, key) else {}


def _is_given(nodes: Nodes, key: str) -> bool:
    return key in nodes and not nodes[key].is_word("none")


def world_paths(nodes: Nodes) -> Iterator[str]:
    """Yield every path that names a key of the world that these nodes describe."""
    yield from _WORLD_PATHS
    yield from _handler_paths("receiver", Receiver, _entries(nodes, "receiver"))
    for name, service in _entries(nodes, "services").items():
        yield from _handler_paths(name, Service, service.entries())


def _handler_paths(name: str, declared_by: type, nodes: Nodes) -> Iterator[str]:
    for path in (*sweepable(keys_of(declared_by)), *_item_paths("steps", nodes)):
        yield f"{name}.{path}"


def _item_paths(key: str, nodes: Nodes) -> Iterator[str]:
    """Yield the paths into each item of a list, where `key` is "steps", "parallel" or "layers"."""
    items = nodes[key].items() if key in nodes else []
    for item, names in zip(items, item_names(key, items), strict=True):
        paths = list(sweepable(LAYER_KEYS) if key == "layers" else _step_paths(item))
        yield from (f"{key}.{name}.{path}" for name in sorted(names) for path in paths)
        yield from (f"{key}.{name}" for name in sorted(names))


def _step_paths(item: Node) -> Iterator[str]:
    step = spelt_out("steps", item)
    yield from (*_STEP_PATHS, *_item_paths("steps", step), *_item_paths("parallel", step))
    for key in ("via", "undo"):
        stack = spelt_out(key, step[key]) if key in step else {}
        yield from (f"{key}.{path}" for path in (*_STACK_PATHS, *_item_paths("layers", stack)))


def is_of_the_world(nodes: Nodes, path: str) -> bool:
    """Return whether the path leads into the world, and not into a policy."""
    first, _, rest = path.partition(".")
    is_service = first == "receiver" or first in _entries(nodes, "services")
    return path in _WORLD_PATHS or (is_service and rest.partition(".")[0] in keys_of(Service))


def changed(nodes: Nodes, path: str, value: Node) -> dict[str, Node]:
    """Return the world's nodes with a new value at this path."""
    keys = path.split(".")
    if keys[0] in _entries(nodes, "services"):
        keys.insert(0, "services")
    return merged(nodes, {keys[0]: overlay(nodes, keys, value)[keys[0]]})


def merged(defaults: Nodes, changes: Nodes) -> dict[str, Node]:
    """Lay a setting's changes over the defaults. A service keeps each key that is not changed."""
    nodes = {**defaults, **{key: node for key, node in changes.items() if "." not in key}}
    if _entries(defaults, "receiver") and _is_given(changes, "receiver"):
        nodes["receiver"] = _merged_node(defaults["receiver"], changes["receiver"])
    if _is_given(changes, "services"):
        services = dict(_entries(defaults, "services"))
        for name, node in changes["services"].entries().items():
            services[name] = _merged_node(services[name], node) if name in services else node
        nodes["services"] = changes["services"].holding(services)
    for key, replaced in _REPLACES.items():
        if key in changes and replaced not in changes:
            nodes.pop(replaced, None)
    for path, node in changes.items():
        if "." in path:
            if path not in (known := list(world_paths(nodes))):
                node.fail(f"unknown key; {suggest(path, known)}")
            nodes = changed(nodes, path, node)
    return nodes


def _merged_node(default: Node, changes: Node) -> Node:
    return changes.holding(default.entries() | changes.entries())
