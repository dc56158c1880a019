"""Reading a method's retry or hedging policy from a gRPC service config."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from receipt_gap_workflow.configs.draft import Draft, Fields, agreed, duration
from receipt_gap_workflow.configs.messages import MAX_COUNT, Message, names, walk
from receipt_gap_workflow.reading.document import Node

_DEFAULT_ATTEMPT_CAP = 5
_MOST_LISTED = 12
# In the order of their numbers.
_CODES = """
    OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS
    PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED
    INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED
""".split()  # noqa: SIM905
_ANSWERS_BY_CODE = {
    "UNAVAILABLE": "unavailable",
    "INTERNAL": "error",
    "UNKNOWN": "error",
    "ABORTED": "in_progress",
    "RESOURCE_EXHAUSTED": "throttled",
}

_SERVICE_CONFIG = Fields(
    read="method_config retry_throttling",
    harmless="load_balancing_config load_balancing_policy health_check_config connection_scaling",
)
_METHOD_CONFIG = Fields(
    read="name timeout retry_policy hedging_policy wait_for_ready",
    limits="max_request_message_bytes max_response_message_bytes",
)
_RETRY_POLICY = Fields(
    read="max_attempts retryable_status_codes initial_backoff max_backoff backoff_multiplier",
    unmodelled={"per_attempt_recv_timeout": "is an experimental timeout that causes retries"},
)
_HEDGING_POLICY = Fields(read="max_attempts hedging_delay non_fatal_status_codes")
_THROTTLING = Fields(read="max_tokens token_ratio")
_NAME = Fields(read="service method")


class _Entry(NamedTuple):
    """A method config under one of its names. An empty service or method stands for any."""

    service: str
    method: str
    config: Message

    @property
    def label(self) -> str:
        return f"{self.service}/{self.method}".strip("/") or "the default"


def read(documents: Sequence[Message], wanted: Node | None, at: Node) -> Draft:
    """Read the entry for the method `wanted`, given as METHOD or SERVICE/METHOD."""
    entries = []
    for config in _method_configs(documents):
        for name in config.children_or_empty("name"):
            entries.append(_Entry(name.text("service"), name.text("method"), config))
    if not entries:
        at.fail("has no methodConfig and no policy of gRPC's; give the service config")
    fitting = _fitting(entries, wanted) if wanted else entries
    if draft := agreed(map(_read_entry, fitting)):
        if wanted and any(entry.method for entry in entries) and not fitting[0].method:
            draft.notes.append(f"No entry names {wanted.text()} itself; check its spelling.")
        return draft
    problem = "several fit, and their settings differ" if fitting else "none fits"
    labels = [entry.label for entry in fitting or entries][:_MOST_LISTED]
    (wanted or at).fail(
        f"{problem}, so say which `method` of which service, as SERVICE/METHOD; "
        f"there are {', '.join(labels)}"
    )


def _method_configs(documents: Sequence[Message]) -> Iterator[Message]:
    """Yield each method config. A document may also be one by itself, or a bare policy."""
    for document in documents:
        if "method_config" in document:
            yield from document.children("method_config")
        elif document.has_any("timeout", "retry_policy", "hedging_policy"):
            yield document
        elif "retryable_status_codes" in document:
            yield document.nested_in("retryPolicy")
        elif document.has_any("hedging_delay", "non_fatal_status_codes"):
            yield document.nested_in("hedgingPolicy")
        else:
            for message in walk(document, names("metadata")):
                yield from message.children("method_config")


def _fitting(entries: Sequence[_Entry], wanted: Node) -> list[_Entry]:
    """A method's entry comes before its service's, which comes before the default one."""
    known_services = list(dict.fromkeys(entry.service for entry in entries if entry.service))
    service, method = _split(wanted.text().strip("/"), known_services)
    services = _services_called(service, known_services) if service else known_services
    if service and not services:
        by_last_part = {_last_part(known): known for known in known_services}
        if similar := get_close_matches(_last_part(service), by_last_part, n=1, cutoff=0.65):
            wanted.fail(
                f"the file has no service {service}; did you mean {by_last_part[similar[0]]}? "
                "For the default entry, give `method` as default/METHOD"
            )

    fitting = []
    for name in services:
        of_service = [entry for entry in entries if entry.service == name]
        of_method = [entry for entry in of_service if entry.method == method or not method]
        for entry in of_service:
            if not of_method and entry.method.lower() == method.lower():
                wanted.fail(f"gRPC's names are case-sensitive; did you mean {entry.label}?")
        fitting += of_method or [entry for entry in of_service if not entry.method]
    # Unless the user or the file names the method's service, it may be one with no entry at all.
    if not fitting or not (service or any(entry.method for entry in fitting)):
        fitting += [entry for entry in entries if not entry.service]
    return fitting


def _split(wanted: str, services: Sequence[str]) -> tuple[str, str]:
    """Return the service and the method that the user means. Either may be empty."""
    if _services_called(wanted, services):
        return wanted, ""
    service, _, method = wanted.rpartition("/" if "/" in wanted else ".")
    return service, method


def _last_part(service: str) -> str:
    return service.rpartition(".")[2].lower()


def _services_called(name: str, services: Sequence[str]) -> list[str]:
    """The package may be left out of a service's name."""
    return [name] if name in services else [full for full in services if full.endswith(f".{name}")]


def _read_entry(entry: _Entry) -> Draft:
    config, draft = entry.config, Draft(where=f"the entry for {entry.label}")
    draft.account_for(config, _METHOD_CONFIG)
    for name in config.children("name"):
        draft.account_for(name, _NAME)
    draft.keys["timeout"] = "none"
    draft.keys["deadline"] = duration(draft.seconds(config, "timeout", 0))
    if config.flag("wait_for_ready"):
        _wait_for_ready(config, draft)

    if "retry_policy" in config and "hedging_policy" in config:
        config.node.fail("has both retryPolicy and hedgingPolicy, which gRPC refuses; keep one")
    if "retry_policy" in config:
        _read_retry_policy(config.child("retry_policy"), draft)
    elif "hedging_policy" in config:
        _read_hedging_policy(config.child("hedging_policy"), draft)
    else:
        draft.defaults.append("no retryPolicy, and so no retries")
        draft.keys["attempts"] = "1"
    if config.parent is not None:
        _read_service_config(config.parent, draft)
    return draft


def _wait_for_ready(config: Message, draft: Draft) -> None:
    draft.notes.append(
        "With waitForReady, an attempt waits for a connection instead of failing. `window` allows "
        "for that wait, and a run takes the connection to be ready."
    )
    if config.seconds("timeout"):
        draft.keys["connect_timeout"] = draft.keys["deadline"]
    else:
        draft.unstated.append("connect_timeout")


def _read_service_config(service_config: Message, draft: Draft) -> None:
    draft.account_for(service_config, _SERVICE_CONFIG)
    if "retry_throttling" in service_config:
        throttling = service_config.child("retry_throttling")
        draft.account_for(throttling, _THROTTLING)
        draft.keys["throttling"] = {
            "tokens": throttling.scalar("max_tokens").text(),
            "ratio": throttling.scalar("token_ratio").text(),
        }


def _read_retry_policy(policy: Message, draft: Draft) -> None:
    draft.account_for(policy, _RETRY_POLICY)
    if not policy.items("retryable_status_codes"):
        policy.node.fail("has no retryableStatusCodes, which gRPC requires; add them")
    _read_codes(policy.items("retryable_status_codes"), draft)
    for name in ("initial_backoff", "max_backoff"):
        if not policy.seconds(name):
            policy.node.fail(f"needs {name} to be above 0, as gRPC requires")
    draft.keys["backoff"] = {
        "base": duration(policy.seconds("initial_backoff")),
        "cap": duration(policy.seconds("max_backoff")),
        "factor": policy.scalar("backoff_multiplier").text(),
    }
    if "max_attempts" in policy:
        _read_attempts(policy, draft)
        return
    draft.keys["attempts"] = "unlimited"
    draft.keys["backoff"]["jitter"] = "full"
    draft.notes.append(
        "The policy has no maxAttempts, which gRPC itself requires. It is read as Google's client "
        "libraries use it: they retry until the timeout, with full jitter."
    )


def _read_hedging_policy(policy: Message, draft: Draft) -> None:
    draft.account_for(policy, _HEDGING_POLICY)
    _read_attempts(policy, draft)
    _read_codes(policy.items("non_fatal_status_codes"), draft)
    delay = draft.seconds(policy, "hedging_delay", 0)
    draft.keys["hedge"] = duration(delay) if delay else "0s"
    draft.keys["backoff"] = "none"
    draft.notes.append("Go, C and Python do not hedge, and make one attempt under this policy.")


def _read_attempts(policy: Message, draft: Draft) -> None:
    attempts = policy.scalar("max_attempts").count(2, MAX_COUNT)
    if attempts > _DEFAULT_ATTEMPT_CAP:
        draft.unstated.append("attempts")
        draft.notes.append(
            f"gRPC makes {_DEFAULT_ATTEMPT_CAP} of those {attempts:,} attempts, unless the client "
            "lifts that cap; if yours does, give `attempts`."
        )
    draft.keys["attempts"] = str(min(attempts, _DEFAULT_ATTEMPT_CAP))


def _read_codes(nodes: Sequence[Node], draft: Draft) -> None:
    answers = set()
    for node in nodes:
        if node.text().isdecimal():
            code = _CODES[node.count(0, len(_CODES) - 1)]
        else:
            code = node.holding(node.text().upper()).choice(_CODES, "code")
        if code not in _ANSWERS_BY_CODE:
            draft.retry_other_answer(code)
        answers.add(_ANSWERS_BY_CODE.get(code, "error"))
    if answers & {"in_progress", "throttled"}:
        draft.notes.append("ABORTED or RESOURCE_EXHAUSTED is taken to come before any work.")
    draft.keys["retry_on"] = sorted(answers)
