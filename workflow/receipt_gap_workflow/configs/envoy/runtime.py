"""Envoy's runtime keys, some of which override the retry settings of a route or a cluster."""

import re
from collections.abc import Iterator, Sequence

from receipt_gap_workflow.configs.envoy import fields
from receipt_gap_workflow.configs.messages import Message
from receipt_gap_workflow.configs.reading import Reading
from receipt_gap_workflow.reading.document import Node

Runtime = dict[str, Node]
BASE_INTERVAL_KEY = "upstream.base_retry_backoff_ms"

_ONLY_REFUSES = re.compile(
    r"upstream\.(use_retry|maintenance_mode\..*|healthy_panic_threshold)"
    r"|outlier_detection\..*|fault\.http\.(.*\.)?abort\..*|overload\..*"
    r"|circuit_breakers\..*\.max_(connections|pending_requests|requests|connection_pools)"
)
_HARMLESS = re.compile(
    r"upstream\.(zone_routing\..*|use_http[23]|weight_enabled|proxyprotocol\..*)"
)
# A key of the user's own invention acts only through a setting that names it, and each such
# setting is already taken at its worst.
_MAY_BEAR_ON_RETRIES = re.compile(r"(upstream|router|fault)\..*|envoy\..*(retr[yi]|timeout|hedg).*")


def read_runtime(bootstraps: Sequence[Message], reading: Reading) -> Runtime:
    """Return the static runtime keys, with later layers over earlier ones, and account for them."""
    runtime: Runtime = {}
    for bootstrap in bootstraps:
        reading.account_for(bootstrap, fields.BOOTSTRAP)
        reading.account_for(bootstrap.child("layered_runtime"), fields.RUNTIME)
        for layer in bootstrap.child("layered_runtime").children("layers"):
            reading.account_for(layer, fields.RUNTIME_LAYER)
            runtime.update(_flattened(layer.entries("static_layer")))
            if "admin_layer" in layer:
                reading.notes.append("No runtime key is taken to be set through the admin port.")
    for key, node in runtime.items():
        if key == BASE_INTERVAL_KEY or _HARMLESS.fullmatch(key):
            continue
        if _ONLY_REFUSES.fullmatch(key):
            reading.limits.append(key)
        elif _MAY_BEAR_ON_RETRIES.fullmatch(key):
            reading.cannot_model(key, node, "is a runtime key that may change retries or delays")
    return runtime


def _flattened(entries: dict[str, Node], prefix: str = "") -> Iterator[tuple[str, Node]]:
    """Envoy joins the keys of nested maps with dots, except within a fraction."""
    for key, node in entries.items():
        if isinstance(node.value, dict) and "numerator" not in node.value:
            yield from _flattened(node.value, f"{prefix}{key}.")
        else:
            yield prefix + key, node
