"""gRPC's service config."""

from collections.abc import Sequence

from receipt_gap_workflow.configs.protos import Message, Reading, cannot_model, duration, the_only
from receipt_gap_workflow.reading.document import Node

_CODES = (
    *("OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND"),
    *(
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
    ),
    *("OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED"),
)
_ANSWERS = {"UNAVAILABLE": "unavailable", "INTERNAL": "error", "UNKNOWN": "error"}
_ANSWERS |= {"ABORTED": "in_progress", "RESOURCE_EXHAUSTED": "throttled"}
_ANSWERS |= {"DEADLINE_EXCEEDED": "timeout"}
_OF_A_METHOD = (
    *("name", "timeout", "retry_policy", "hedging_policy", "wait_for_ready"),
    *("max_request_message_bytes", "max_response_message_bytes"),
)
_WAITS = ("initial_backoff", "max_backoff", "backoff_multiplier")
_MOST_ATTEMPTS = 5


def read(messages: Sequence[Message], wanted: Node | None, at: Node) -> Reading:
    found, tops = Reading(), [own for own in messages if not own.parent]
    entries = [own for own in messages if own.key == "method_config"]
    entries = entries or [own for own in tops if own.has_any(*_OF_A_METHOD[1:4])]
    for key, codes in (
        ("retry_policy", "retryable_status_codes"),
        ("hedging_policy", "hedging_delay"),
    ):
        entries = entries or [
            Message(own.node.holding({key: own.node})) for own in tops if codes in own
        ]
    if not entries:
        at.fail("has no methodConfig and no policy of gRPC's; give the service config")
    method = _choose(entries, wanted, at, found)
    method.allow_only(_OF_A_METHOD)
    if method.flag("wait_for_ready"):
        cannot_model(method.fields["wait_for_ready"])
    found.keys |= {"timeout": "none", "deadline": duration(found.seconds(method, "timeout", 0))}
    if "retry_policy" in method and "hedging_policy" in method:
        method.node.fail("has both retryPolicy and hedgingPolicy, which gRPC refuses; keep one")
    if "retry_policy" in method:
        _read_retries(method.part("retry_policy"), found)
    elif "hedging_policy" in method:
        _read_hedging(method.part("hedging_policy"), found)
    else:
        found.defaults.append("no retryPolicy, and so no retries")
        found.keys["attempts"] = "1"
    if method.parent and "retry_throttling" in method.parent:
        own = method.parent.part("retry_throttling")
        own.allow_only(("max_tokens", "token_ratio"))
        tokens, ratio = own.value("max_tokens").text(), own.value("token_ratio").text()
        found.keys["throttling"] = {"tokens": tokens, "ratio": ratio}
    return found


def _choose(entries: list[Message], wanted: Node | None, at: Node, found: Reading) -> Message:
    """A method's own entry beats its service's, which beats the one with an empty name."""
    named = [
        (own.text("service"), own.text("method"), entry)
        for entry in entries
        for own in entry.parts("name") or [entry.part("name")]
    ]
    labels = [f"{service}/{method}".strip("/") or "the default" for service, method, _ in named]
    fitting = entries
    if wanted:
        service, _, method = wanted.text().strip("/").rpartition("/")

        def is_service(full: str, given: str) -> bool:
            return f".{full}".endswith(f".{given}")

        own = [e for s, m, e in named if m == method and (not service or is_service(s, service))]
        wide = [(s, e) for s, m, e in named if not m]
        of_service = [e for s, e in wide if s and is_service(s, service or method)]
        # With no service given, any service's entry might be the one.
        fitting = own or of_service or [e for s, e in wide if not (s and service)]
    entry: Message = the_only(list(dict.fromkeys(fitting)), labels, wanted or at, "method")
    own_labels = (label for label, (*_, own) in zip(labels, named, strict=True) if own is entry)
    found.where = f"the entry for {', '.join(own_labels)}"
    return entry


def _read_attempts(policy: Message, codes: str, found: Reading) -> None:
    attempts = policy.value("max_attempts").count(2, 2**32)
    if attempts > _MOST_ATTEMPTS:
        found.notes.append(f"gRPC makes {_MOST_ATTEMPTS} attempts at most.")
    answers = set()
    for node in policy.items(codes):
        is_number = node.text().isdecimal()
        code = (
            _CODES[node.count(0, 16)]
            if is_number
            else node.holding(node.text().upper()).choice(_CODES, "code")
        )
        answers |= {_ANSWERS[code]} if code in _ANSWERS else set()
        found.notes += [] if code in _ANSWERS else [f"No service of the model answers {code}."]
    found.keys |= {"attempts": str(min(attempts, _MOST_ATTEMPTS)), "retry_on": sorted(answers)}


def _read_retries(policy: Message, found: Reading) -> None:
    policy.refuse("per_attempt_recv_timeout")
    policy.allow_only(("max_attempts", "retryable_status_codes", *_WAITS))
    if not policy.items("retryable_status_codes"):
        policy.node.fail("has no retryableStatusCodes, which gRPC requires; add them")
    _read_attempts(policy, "retryable_status_codes", found)
    base, cap = (duration(policy.seconds(key)) for key in _WAITS[:2])
    found.keys["backoff"] = {"base": base, "cap": cap, "factor": policy.value(_WAITS[2]).text()}


def _read_hedging(policy: Message, found: Reading) -> None:
    policy.allow_only(("max_attempts", "hedging_delay", "non_fatal_status_codes"))
    _read_attempts(policy, "non_fatal_status_codes", found)
    delay = found.seconds(policy, "hedging_delay", 0)
    found.keys |= {"hedge": duration(delay) if delay else "0s", "backoff": "none"}
    found.notes.append("Go, C and Python do not hedge, and make one attempt under this policy.")
