"""Changes that a proxy makes to a request's headers.

A header can turn on Envoy's retries, and a header usually carries the idempotency key. The config
does not say which header that is, so its name has to tell.
"""

import re

from receipt_gap_workflow.configs.reading import Reading, Unmodelled
from receipt_gap_workflow.reading.document import Node

# The prefix is `x-envoy` unless the bootstrap's `header_prefix` changes it.
_CONTROLS_RETRIES = re.compile(
    r".*-(retry-on|retry-grpc-on|max-retries|retriable-.*|hedge-on-.*|(upstream|expected)-rq-.*)"
    r"|grpc-timeout"
)
_IS_A_KEY = re.compile(r".*(idempot|dedup).*")
_MAY_BE_A_KEY = re.compile(r".*((request|message|operation|correlation|transaction).?id|nonce).*")
_IS_NOT_A_KEY = re.compile(
    r"(x-envoy|x-forwarded|x-b3|x-datadog|accept|content|proxy|sec|cache|if)(-.*)?"
    r"|authorization|baggage|connection|cookie|forwarded|host|origin|referer|server|te|via"
    r"|traceparent|tracestate|upgrade|user-agent|x-api-key|x-powered-by|x-real-ip"
)


def check_removed(name: str, at: Node, reading: Reading) -> None:
    """Account for a header that is removed from the request."""
    if _IS_A_KEY.fullmatch(name.lower()):
        reading.removed_keys.append(Unmodelled(name, at.origin, "is removed from the request"))
    elif not _IS_NOT_A_KEY.fullmatch(name.lower()):
        reading.cannot_model(name, at, "is removed from the request, and may hold the key")


def check_added(name: str, at: Node, reading: Reading) -> None:
    """Account for a header that is added to the request, or overwritten."""
    lower = name.lower()
    if _CONTROLS_RETRIES.fullmatch(lower):
        reading.cannot_model(name, at, "is a header that changes Envoy's retries or timeouts")
    elif _IS_A_KEY.fullmatch(lower) or _MAY_BE_A_KEY.fullmatch(lower):
        reading.cannot_model(name, at, "is set on the request, and may replace the key")
    elif not _IS_NOT_A_KEY.fullmatch(lower):
        reading.notes.append(f"The header {name} is set, and is taken not to hold the key.")
