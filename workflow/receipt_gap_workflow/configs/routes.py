"""What Envoy and Istio share: choosing a route, and Envoy's conditions for a retry."""

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple

from receipt_gap_workflow.configs.protos import Message, Reading, cannot_model, duration, the_only
from receipt_gap_workflow.reading.document import Node

_NO_ANSWER = ("timeout", "broken", "refused")
_OF_GRPC = {
    "cancelled": (),
    "deadline-exceeded": (),
    "internal": ("error",),
    "resource-exhausted": ("throttled",),
    "unavailable": ("unavailable",),
}
_CONDITIONS: dict[str, tuple[str, ...]] = {
    "5xx": (*_NO_ANSWER, "unavailable", "error"),
    "gateway-error": (*_NO_ANSWER, "unavailable"),
    "reset": _NO_ANSWER,
    **dict.fromkeys(("reset-before-request", "connect-failure", "refused-stream"), ("refused",)),
    "http3-post-connect-failure": ("broken",),
    "retriable-4xx": ("in_progress",),
    "envoy-ratelimited": ("throttled",),
    "retriable-status-codes": (),
    **_OF_GRPC,
}
_STATUSES = {409: "in_progress", 429: "throttled", 500: "error"}
_STATUSES |= dict.fromkeys((502, 503, 504), "unavailable")
_RETRY_HEADERS = "x-envoy-(retr|max-retries|upstream-rq-|hedge)"


class Match(NamedTuple):
    kind: str  # exact, prefix or regex
    path: str
    is_conditional: bool = False  # on more than the path

    def fits(self, path: str, at: Node) -> bool:
        if self.kind == "regex":
            at.fail("a route before it matches by a pattern; give its name or number instead")
        return path == self.path or (self.kind == "prefix" and path.startswith(self.path))


class Route(NamedTuple):
    message: Message
    table: int  # of those in one table, the first that matches is taken
    matches: Sequence[Match]
    forwards: bool

    @property
    def name(self) -> str:
        return self.message.text("name") or next((own.path for own in self.matches), "")


def choose(routes: Sequence[Route], wanted: Node | None, at: Node, read: Reading) -> Message:
    """By name, by number from 1, or as the proxy would for that path."""
    found, text = [own for own in routes if own.forwards], wanted.text() if wanted else ""
    if wanted and not (found := [own for own in routes if own.message.text("name") == text]):
        if text.isdecimal():
            found = list(routes[int(text) - 1 : int(text)])
        for _, table in groupby(routes if text.startswith("/") else (), key=lambda own: own.table):
            for own in table:
                fitting = [match for match in own.matches if match.fits(text, wanted)]
                found += [own] if fitting else []
                if not all(match.is_conditional for match in fitting):
                    break
    names = [f"{number} {own.name}".strip() for number, own in enumerate(routes, start=1)]
    route: Route = the_only(found, names, wanted or at, "route")
    if not route.forwards:
        route.message.node.fail("this route answers by itself, and forwards nothing")
    read.where = f"route {names[routes.index(route)]}"
    return route.message


def read_conditions(conditions: Node, statuses: Sequence[Node], read: Reading) -> None:
    """A status that stands among the conditions is Istio's."""
    answers, codes = set[str](), list[Node]()
    for word in filter(None, map(str.strip, conditions.text().split(","))):
        if word == "retriable-headers":
            cannot_model(conditions, word)
        if word.isdecimal():
            codes.append(conditions.holding(word))
            continue
        answers |= {*_CONDITIONS[conditions.holding(word).choice(_CONDITIONS, "condition")]}
        codes += statuses if word == "retriable-status-codes" else ()
        if _OF_GRPC.get(word):
            read.notes.append(f"`{word}` holds only for gRPC, which the route is taken to carry.")
    for code in (own.count(100, 599) for own in codes):
        answers |= {_STATUSES[code]} if code in _STATUSES else set()
        if code not in _STATUSES:
            read.notes.append(f"No service of the model answers {code}.")
    read.retries_broken = "broken" in answers or "unavailable" not in answers
    if "unavailable" in answers:
        answers -= {"refused", "broken"}
    elif "refused" in answers:
        read.notes.append("A service's refusal is taken for a connection that failed.")
    read.keys["retry_on"] = sorted(answers)


def read_timeouts(whole: Fraction, each: Fraction, read: Reading) -> None:
    if whole and each >= whole:
        read.notes.append("The timeout for each try is ignored, as it is not below the route's.")
        each = Fraction(0)
    read.keys |= {"deadline": duration(whole), "timeout": duration(each)}


def read_backoff(base: Fraction, cap: Fraction, read: Reading) -> None:
    base, cap = (max(own, Fraction(1, 1000)) for own in (base, cap))
    read.keys["backoff"] = {"base": duration(base), "cap": duration(cap), "jitter": "full"}


def refuse_retry_headers(names: Sequence[Node]) -> None:
    for name in names:
        if re.match(_RETRY_HEADERS, name.text().lower()):
            cannot_model(name, name.text())


def read_budget(budget: Message, percent: str, read: Reading) -> None:
    if percent not in budget:
        read.defaults.append(f"{percent} 20")
    share = budget.value(percent).number(0, 100) if percent in budget else 20
    read.budget(share, read.count(budget, "min_retry_concurrency", 3))
