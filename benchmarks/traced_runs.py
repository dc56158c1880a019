"""Simulated runs of a graph of services, written as OTLP JSON, for `learn` to be tried on.

It shares no code with the engine or with `learn`. Times are in seconds.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from random import Random
from typing import Any, NamedTuple

_EPOCH = 1_800_000_000
_ONE_WAY = 0.0005


class Retries(NamedTuple):
    """How a client calls. It retries every failure."""

    attempts: int = 1
    timeout: float = inf
    wait: float = 0


@dataclass
class Node:
    """A service, which works for a log-normal time and then makes each stage's calls at once."""

    name: str
    median: float
    sigma: float = 0.5
    error: float = 0  # the chance that it fails after its last stage
    method: str = "POST"
    stages: list[list[tuple["Node", Retries]]] = field(default_factory=list)
    is_traced: bool = True


class Simulator:
    """Runs jobs, and keeps their spans."""

    def __init__(self, root: Node, retries: Retries, seed: int) -> None:
        self._root, self._retries, self._random = root, retries, Random(seed)
        self._spans: list[tuple[str, dict[str, Any]]] = []
        self._trace_id = ""

    def lines(self, jobs: int, per_second: float = 50, jobs_per_line: int = 50) -> Iterator[str]:
        """Yield JSON lines, as a collector's file exporter writes them."""
        now, client = 0.0, Node("app", 0)
        for job in range(1, jobs + 1):
            now += self._random.expovariate(per_second)
            self._trace_id = self._random.randbytes(16).hex()
            self._call(client, "", self._root, self._retries, now)
            if job % jobs_per_line == 0 or job == jobs:
                yield otlp_line(self._spans)
                self._spans.clear()

    def _call(
        self, caller: Node, parent: str, callee: Node, retries: Retries, now: float
    ) -> tuple[float, bool]:
        """Return when the call ended, and whether it succeeded."""
        path = f"/{callee.name}/{self._random.randrange(10**9)}"
        for attempt in range(retries.attempts):
            now += retries.wait if attempt else 0
            span_id = self._random.randbytes(8).hex()
            served_at, status = self._serve(callee, span_id, path, now + _ONE_WAY)
            end = min(served_at + _ONE_WAY, now + retries.timeout)
            attributes: dict[str, Any] = {
                "http.request.method": callee.method,
                "url.full": f"http://{callee.name}:8080{path}?user=ann@example.com",
                "server.address": callee.name,
                "server.port": 8080,
                "network.protocol.version": "1.1",
            }
            if end < served_at + _ONE_WAY:
                status, attributes["error.type"] = 0, "ReadTimeout"
            self._add(caller, span_id, parent, 3, (now, end), status, attributes)
            now = end
            if status == 200:
                break
        return now, status == 200

    def _serve(self, node: Node, parent: str, path: str, start: float) -> tuple[float, int]:
        span_id, has_failed = self._random.randbytes(8).hex(), False
        now = start + node.median * self._random.lognormvariate(0, node.sigma)
        for stage in node.stages:
            calls = [self._call(node, span_id, *call, now) for call in stage]
            now = max(end for end, _ in calls)
            if has_failed := not all(succeeded for _, succeeded in calls):
                break
        status = 500 if has_failed or self._random.random() < node.error else 200
        attributes = {
            "http.request.method": node.method,
            "url.path": path,
            "url.scheme": "http",
            "client.address": "10.0.3.17",
            "user_agent.original": "python-urllib3/2.8",
        }
        if node.is_traced:
            self._add(node, span_id, parent, 2, (start, now), status, attributes)
        return now, status

    def _add(
        self,
        node: Node,
        span_id: str,
        parent: str,
        kind: int,
        times: tuple[float, float],
        status: int,
        attributes: dict[str, Any],
    ) -> None:
        if status:
            attributes["http.response.status_code"] = status
        span = otlp_span(self._trace_id, span_id, parent, kind, *times, attributes)
        span |= {"name": node.method, "status": {} if status == 200 else {"code": 2}}
        self._spans.append((node.name, span))


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in values.items()
    ]


def otlp_span(
    trace_id: str,
    span_id: str,
    parent: str,
    kind: int,
    start: float,
    end: float,
    attributes: dict[str, Any],
) -> dict[str, Any]:
    """Return a span in OTLP's JSON form."""
    return {
        "traceId": trace_id,
        "spanId": span_id,
        "parentSpanId": parent,
        "kind": kind,
        "startTimeUnixNano": str(_EPOCH * 10**9 + round(start * 1e9)),
        "endTimeUnixNano": str(_EPOCH * 10**9 + round(end * 1e9)),
        "attributes": _attributes(attributes),
    }


def otlp_line(spans: list[tuple[str, dict[str, Any]]]) -> str:
    """Return one line that holds these spans, each of which comes with its service's name."""
    resources = [
        {
            "resource": {"attributes": _attributes({"service.name": service})},
            "scopeSpans": [{"spans": [span for name, span in spans if name == service]}],
        }
        for service in dict.fromkeys(name for name, _ in spans)
    ]
    return json.dumps({"resourceSpans": resources}, separators=(",", ":")) + "\n"
