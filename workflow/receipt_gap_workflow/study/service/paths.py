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

_RIVALS = (("rate", "job_interval"), ("jobs", "duration"))
_OF_THE_WORLD = list(sweepable(keys_of(ServiceWorld)))
_OF_A_STEP = [*sweepable(keys_of(Step)), *(f"via.{key}" for key in sweepable(POLICY_KEYS))]


def _entries(nodes: Nodes, key: str) -> dict[str, Node]:
    return {} if key not in nodes or nodes[key].is_word("none") else nodes[key].entries()


def world_paths(nodes: Nodes) -> Iterator[str]:
    yield from _OF_THE_WORLD
    handlers = [("receiver", Receiver, _entries(nodes, "receiver"))]
    handlers += [(n, Service, own.entries()) for n, own in _entries(nodes, "services").items()]
    for name, kind, own in handlers:
        yield from (f"{name}.{key}" for key in (*sweepable(keys_of(kind)), *_within("steps", own)))


def _within(key: str, nodes: Nodes) -> Iterator[str]:
    items = nodes[key].items() if key in nodes else []
    for item, names in zip(items, item_names(key, items), strict=True):
        own = spelt_out(key, item)
        via = spelt_out("via", own["via"]) if "via" in own else {}
        inner = [*_within("steps", own), *(f"via.{path}" for path in _within("layers", via))]
        paths = [*_OF_A_STEP, *inner] if key == "steps" else list(sweepable(LAYER_KEYS))
        yield from (f"{key}.{name}.{path}" for name in sorted(names) for path in paths)


def is_of_the_world(nodes: Nodes, path: str) -> bool:
    first, _, rest = path.partition(".")
    is_service = first == "receiver" or first in _entries(nodes, "services")
    return path in _OF_THE_WORLD or (is_service and rest.partition(".")[0] in keys_of(Service))


def changed(nodes: Nodes, path: str, value: Node) -> dict[str, Node]:
    keys = path.split(".")
    if keys[0] in _entries(nodes, "services"):
        keys.insert(0, "services")
    return merged(nodes, {keys[0]: overlay(nodes, keys, value)[keys[0]]})


def merged(defaults: Nodes, own: Nodes) -> dict[str, Node]:
    """A setting lists what it changes, so each service keeps the keys that it does not give."""
    both = {**defaults, **{key: node for key, node in own.items() if "." not in key}}
    if _entries(defaults, "receiver") and "receiver" in own and not own["receiver"].is_word("none"):
        both["receiver"] = _over(defaults["receiver"], own["receiver"])
    if "services" in own and not own["services"].is_word("none"):
        services = dict(_entries(defaults, "services"))
        for name, node in own["services"].entries().items():
            services[name] = _over(services[name], node) if name in services else node
        both["services"] = own["services"].holding(services)
    for key, rival in (*_RIVALS, *(pair[::-1] for pair in _RIVALS)):
        if key in own and rival not in own:
            both.pop(rival, None)
    for path, node in own.items():
        if "." in path:
            if path not in (known := list(world_paths(both))):
                node.fail(f"unknown key; {suggest(path, known)}")
            both = changed(both, path, node)
    return both


def _over(below: Node, above: Node) -> Node:
    return above.holding(below.entries() | above.entries())
