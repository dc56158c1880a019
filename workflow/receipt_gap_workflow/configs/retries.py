"""Envoy's conditions, waits and limits for retries, in the model's terms. Istio uses them too."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from fractions import Fraction
from typing import NamedTuple

from receipt_gap_workflow.configs.draft import Draft, duration
from receipt_gap_workflow.configs.messages import Message
from receipt_gap_workflow.units import decimal_text

DEFAULT_BASE_INTERVAL = Fraction("0.025")
ISTIO_CONNECT_TIMEOUT = Fraction(10)
OUTLIER_NOTE = (
    "Outlier detection is taken to leave a host in service. With one host and no panic threshold "
    "it acts as a circuit breaker, which you can state as the layer's `breaker`."
)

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


class RetryLimit(NamedTuple):
    """The retries in flight may be this percentage of the active requests, or `least` if more."""

    percent: Fraction
    least: int


class Upstream(NamedTuple):
    """The limits that one cluster or destination puts on a request."""

    connect_timeout: Fraction
    retry_limit: RetryLimit | None
    breaker: dict[str, str] | None = None  # as a study file would write it


def split_conditions(text: str) -> list[str]:
    """Split a `retry_on` into its words, as Envoy and Istio both do."""
    return [word.strip() for word in text.split(",") if word.strip()]


def read_conditions(words: Sequence[str], statuses: Collection[int], draft: Draft) -> bool:
    """Set `retry_on` from the words of Envoy's `retry_on`. Return whether Envoy knows any."""
    answers: set[str] = set()
    for word in words:
        if word in _ANSWERS_BY_CONDITION:
            answers.update(_ANSWERS_BY_CONDITION[word])
        elif word == "cancelled" and "unavailable" in words:
            continue  # The model's `unavailable` already stands for work that a server gave up.
        elif word in _OTHER_CONDITIONS:
            draft.retry_other_answer(f"`{word}`")
        elif word != "retriable-status-codes":
            draft.notes.append(_ignored_word(word))
    if "retriable-status-codes" in words:
        for status in statuses:
            if status in _ANSWERS_BY_STATUS:
                answers.add(_ANSWERS_BY_STATUS[status])
            else:
                draft.retry_other_answer(f"the status {status}")
    elif statuses:
        draft.notes.append(
            "Envoy ignores retriable_status_codes unless retry_on has `retriable-status-codes`."
        )
    if any(word in _GRPC_CONDITIONS for word in words):
        draft.notes.append("Some conditions hold only for gRPC, which the route may carry.")
    if draft.retries_other_answers:
        answers.add("error")
    if answers & {"in_progress", "throttled"}:
        draft.notes.append("An answer such as 409 or 429 is taken to come before any work.")

    # This flag only narrows `unavailable`, so it stays true for a layer that does not retry that.
    draft.retries_broken = "broken" in answers or "unavailable" not in answers
    if "unavailable" in answers:
        answers -= {"refused", "broken"}  # The model's `unavailable` includes both.
    elif "refused" in answers:
        draft.notes.append("A service's refusal is taken for a connection that failed.")
    draft.keys["retry_on"] = sorted(answers)
    return any(word in _CONDITIONS for word in words)


def _ignored_word(word: str) -> str:
    note = f"Envoy ignores the word `{word}` in retry_on"
    if word.isdecimal():
        return f"{note}: only Istio takes a bare status there."
    similar = get_close_matches(word.lower(), _CONDITIONS, n=1)
    return f"{note}; did you mean `{similar[0]}`?" if similar else f"{note}."


def effective_try_timeout(per_try: Fraction, route_timeout: Fraction, draft: Draft) -> Fraction:
    """Return the timeout for each try that Envoy applies, where 0 is none."""
    if route_timeout and per_try >= route_timeout:
        draft.notes.append("The timeout for each try is ignored, as it is not below the route's.")
        return Fraction(0)
    return per_try


def set_backoff(base: Fraction, cap: Fraction, draft: Draft) -> None:
    """Set Envoy's exponential backoff with full jitter. Its intervals are at least 1 ms."""
    shortest = Fraction(1, 1000)
    draft.keys["backoff"] = {
        "base": duration(max(base, shortest)),
        "cap": duration(max(cap, shortest)),
        "jitter": "full",
    }


def read_budget(budget: Message, percent_name: str, draft: Draft) -> RetryLimit | None:
    """Read a retry budget, whose percentage Envoy and Istio keep in fields of different names."""
    if budget.seconds("budget_interval"):
        draft.limits.append("a retry budget with budget_interval")
        return None
    if percent_name in budget:
        percent = budget.scalar(percent_name).number(0, 100)
    else:
        draft.defaults.append(f"{percent_name} 20")
        percent = Fraction(20)
    return RetryLimit(percent, draft.count(budget, "min_retry_concurrency", 3))


def set_upstream(upstreams: Sequence[Upstream], draft: Draft) -> None:
    """Set the layer's keys from the upstreams that a request may go to.

    The model has one set of limits, so where they differ it takes those that allow the most.
    """
    if any(upstream != upstreams[0] for upstream in upstreams):
        draft.notes.append(
            "The request may meet upstream settings that differ, so the longest connect timeout "
            "and the loosest limit on retries are taken."
        )
    draft.keys["connect_timeout"] = duration(max(each.connect_timeout for each in upstreams))
    limits = [each.retry_limit for each in upstreams if each.retry_limit]
    if len(limits) == len(upstreams):
        draft.keys["retry_budget"] = {
            "share": f"{decimal_text(max(limit.percent for limit in limits))}%",
            "least": str(max(limit.least for limit in limits)),
        }
    else:
        draft.keys["retry_budget"] = "none"
    if len(upstreams) == 1 and upstreams[0].breaker:
        draft.keys["breaker"] = upstreams[0].breaker
    elif any(upstream.breaker for upstream in upstreams):
        draft.notes.append(OUTLIER_NOTE)
