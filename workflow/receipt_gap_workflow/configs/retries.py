"""Envoy's conditions, waits and timeouts for retries, in the model's terms. Istio uses them too."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from fractions import Fraction

from receipt_gap_workflow.configs.reading import Reading, duration

DEFAULT_BASE_INTERVAL = Fraction("0.025")

_NO_ANSWER = ("timeout", "broken", "refused")
_ANSWERS_BY_CONDITION: dict[str, tuple[str, ...]] = {
    "5xx": (*_NO_ANSWER, "unavailable", "error"),
    "gateway-error": (*_NO_ANSWER, "unavailable"),
    "reset": _NO_ANSWER,
    "reset-before-request": ("refused",),
    "connect-failure": ("refused",),
    "refused-stream": ("refused",),
    "http3-post-connect-failure": ("broken",),
    "retriable-4xx": ("in_progress",),
    "envoy-ratelimited": ("throttled",),
    "internal": ("error",),
    "resource-exhausted": ("throttled",),
    "unavailable": ("unavailable",),
}
_ANSWERS_BY_STATUS = {
    409: "in_progress",
    429: "throttled",
    500: "error",
    502: "unavailable",
    503: "unavailable",
    504: "unavailable",
}
_OTHER_CONDITIONS = ("cancelled", "deadline-exceeded", "retriable-headers")
_GRPC_CONDITIONS = (
    "cancelled",
    "deadline-exceeded",
    "internal",
    "resource-exhausted",
    "unavailable",
)
_CONDITIONS = (*_ANSWERS_BY_CONDITION, *_OTHER_CONDITIONS, "retriable-status-codes")


def split_conditions(text: str) -> list[str]:
    """Split a `retry_on` into its words, as Envoy and Istio both do."""
    return [word.strip() for word in text.split(",") if word.strip()]


def read_conditions(words: Sequence[str], statuses: Collection[int], reading: Reading) -> bool:
    """Set `retry_on` from the words of Envoy's `retry_on`. Return whether Envoy knows any."""
    answers: set[str] = set()
    for word in words:
        if word in _ANSWERS_BY_CONDITION:
            answers.update(_ANSWERS_BY_CONDITION[word])
        elif word == "cancelled" and "unavailable" in words:
            continue  # The model's `unavailable` already stands for work that a server gave up.
        elif word in _OTHER_CONDITIONS:
            reading.retry_other_answer(f"`{word}`")
        elif word != "retriable-status-codes":
            reading.notes.append(_ignored_word(word))
    if "retriable-status-codes" in words:
        for status in statuses:
            if status in _ANSWERS_BY_STATUS:
                answers.add(_ANSWERS_BY_STATUS[status])
            else:
                reading.retry_other_answer(f"the status {status}")
    elif statuses:
        reading.notes.append(
            "Envoy ignores retriable_status_codes unless retry_on has `retriable-status-codes`."
        )
    if any(word in _GRPC_CONDITIONS for word in words):
        reading.notes.append("Some conditions hold only for gRPC, which the route may carry.")
    if reading.retries_other_answers:
        answers.add("error")
    if answers & {"in_progress", "throttled"}:
        reading.notes.append("An answer such as 409 or 429 is taken to come before any work.")

    reading.retries_broken = "broken" in answers or "unavailable" not in answers
    if "unavailable" in answers:
        answers -= {"refused", "broken"}  # The model's `unavailable` includes both.
    elif "refused" in answers:
        reading.notes.append("A service's refusal is taken for a connection that failed.")
    reading.keys["retry_on"] = sorted(answers)
    return any(word in _CONDITIONS for word in words)


def _ignored_word(word: str) -> str:
    note = f"Envoy ignores the word `{word}` in retry_on"
    if word.isdecimal():
        return f"{note}: only Istio takes a bare status there."
    similar = get_close_matches(word.lower(), _CONDITIONS, n=1)
    return f"{note}; did you mean `{similar[0]}`?" if similar else f"{note}."


def effective_try_timeout(per_try: Fraction, route_timeout: Fraction, reading: Reading) -> Fraction:
    """Return the timeout for each try that Envoy applies, where 0 is none."""
    if route_timeout and per_try >= route_timeout:
        reading.notes.append("The timeout for each try is ignored, as it is not below the route's.")
        return Fraction(0)
    return per_try


def set_backoff(base: Fraction, cap: Fraction, reading: Reading) -> None:
    """Set Envoy's exponential backoff with full jitter. Its intervals are at least 1 ms."""
    shortest = Fraction(1, 1000)
    reading.keys["backoff"] = {
        "base": duration(max(base, shortest)),
        "cap": duration(max(cap, shortest)),
        "jitter": "full",
    }
