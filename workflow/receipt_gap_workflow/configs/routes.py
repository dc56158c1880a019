"""Choosing the route that a request takes, as Envoy does. Istio's proxies are Envoy too."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import groupby
from typing import Generic, Literal, NoReturn, TypeVar

from receipt_gap_workflow.configs.draft import Draft, agreed
from receipt_gap_workflow.reading.document import Node

Settings = TypeVar("Settings")
MatchKind = Literal["exact", "prefix", "segments", "regex", "unknown"]
_MOST_LISTED = 12
_GRPC_PATH = re.compile(r"/[\w.]+\.\w+/\w+")
# A listener may or may not rewrite these before it chooses a route.
_NOT_NORMALISED = re.compile(r"//|/\.\.?(/|$)|\\|%(2f|5c|2e)", re.IGNORECASE)


class Fit(Enum):
    """Whether a request passes a test, which its path alone may not decide."""

    NO = 0
    MAYBE = 1
    YES = 2


@dataclass(frozen=True)
class Match:
    """A route's test of a request. `segments` is a prefix that must end where a segment does."""

    kind: MatchKind
    pattern: str
    ignores_case: bool = False
    is_conditional: bool = False  # whether it also tests headers, or anything else but the path

    def fit(self, path: str) -> Fit:
        """Return whether a request for this path passes the test."""
        pattern = self.pattern
        if self.ignores_case and self.kind != "regex":
            path, pattern = path.lower(), pattern.lower()
        match self.kind:
            case "exact":
                passes = path == pattern
            case "prefix":
                passes = path.startswith(pattern)
            case "segments":
                passes = path == pattern or path.startswith(f"{pattern}/")
            case "regex" if "[:" not in pattern:  # Python reads RE2's named classes differently.
                try:
                    passes = bool(re.fullmatch(pattern, path, re.ASCII))
                except re.error:
                    return Fit.MAYBE
            case _:
                return Fit.MAYBE
        if not passes:
            return Fit.NO
        return Fit.MAYBE if self.is_conditional else Fit.YES


@dataclass(frozen=True, eq=False)
class VirtualHost:
    """A list of routes. A request goes to the host of its table whose domain fits best."""

    table: Hashable  # the same for all hosts of one route table
    domains: tuple[str, ...]
    ports: tuple[str, ...] = ()  # of the listeners that lead to it, where the file shows them
    ignores_port: bool = False
    transcodes: bool = False  # whether a filter gives REST requests a gRPC path, and routes again

    def rank(self, authority: str) -> tuple[int, int] | None:
        """Return how well its best domain fits: exact, then by suffix, by prefix, and `*`."""
        name = authority.partition(":")[0] if self.ignores_port else authority
        ranks = []
        for domain in map(str.lower, self.domains):
            if domain == name:
                ranks.append((3, 0))
            elif domain == "*":
                ranks.append((0, 0))
            elif len(name) < len(domain):
                continue  # A wildcard stands for at least one character.
            elif domain.startswith("*") and name.endswith(domain[1:]):
                ranks.append((2, len(domain)))
            elif domain.endswith("*") and name.startswith(domain[:-1]):
                ranks.append((1, len(domain)))
        return max(ranks, default=None)


@dataclass(frozen=True, eq=False)
class Route(Generic[Settings]):
    """A route, with the settings that its reader needs."""

    settings: Settings
    names: tuple[str, ...]
    host: VirtualHost
    matches: Sequence[Match]
    forwards: bool  # False if the proxy answers or redirects by itself


def read_chosen(
    routes: Sequence[Route[Settings]],
    wanted: Node | None,
    at: Node,
    read_route: Callable[[Settings], Iterator[Draft]],
) -> Draft:
    """Read the route that `wanted` gives as a name, a number from 1, a path or HOST/PATH.

    If the request may take several routes, they must all give the same layer.
    """
    numbers = {route: number for number, route in enumerate(routes, start=1)}
    at = wanted or at

    def label(route: Route[Settings]) -> str:
        name = route.names[0] if route.names else route.matches[0].pattern
        return f"{numbers[route]} {name}".strip()

    def label_with_host(route: Route[Settings]) -> str:
        domains = route.host.domains
        return label(route) if domains == ("*",) else f"{label(route)} (at {domains[0]})"

    def ask(problem: str, choices: Sequence[Route[Settings]]) -> NoReturn:
        labels = [label_with_host(route) for route in choices[:_MOST_LISTED]]
        if len(choices) > _MOST_LISTED:
            labels.append(f"and {len(choices) - _MOST_LISTED:,} more")
        at.fail(
            f"{problem}, so say which `route`; there are {', '.join(labels)}. "
            "Give its number or name, or the request's HOST/PATH if that tells them apart"
        )

    fitting = _fitting(routes, wanted) if wanted else routes
    if not fitting:
        ask("none fits", routes)
    forwarding = [route for route in fitting if route.forwards]
    if not forwarding:
        at.fail(f"route {label_with_host(fitting[0])} answers by itself, and forwards nothing")

    def drafts() -> Iterator[Draft]:
        for route in forwarding:
            for draft in read_route(route.settings):
                draft.where = f"route {label(route)}"
                yield draft

    if draft := agreed(drafts()):
        return draft
    if len(forwarding) == 1:
        at.fail("listeners with different settings share this route; keep one of them in the file")
    ask("several fit, and their settings differ", forwarding)


def _fitting(routes: Sequence[Route[Settings]], node: Node) -> Sequence[Route[Settings]]:
    wanted = node.text()
    if named := [route for route in routes if wanted in route.names]:
        return named
    if wanted.isdecimal():
        return routes[int(wanted) - 1 : int(wanted)]
    authority, slash, rest = re.sub("^https?://", "", wanted).partition("/")
    if not slash:
        return []
    path = slash + rest.partition("?")[0]
    if _NOT_NORMALISED.search(path):
        node.fail("the proxy may normalise this path; give it as the route would see it")
    if authority:
        routes = _at_authority(routes, authority.lower())
    fitting = []
    for _, routes_of_host in groupby(routes, key=lambda route: route.host):
        for route in routes_of_host:
            fits = {match.fit(path) for match in route.matches}
            if route.host.transcodes and not _GRPC_PATH.fullmatch(path):
                fits = {Fit.MAYBE}
            if fits != {Fit.NO}:
                fitting.append(route)
            if Fit.YES in fits:
                break  # The first route that fits is taken.
    return fitting


def _at_authority(routes: Sequence[Route[Settings]], authority: str) -> list[Route[Settings]]:
    """Keep the routes of the virtual host that fits best in each table."""
    port = authority.partition(":")[2]
    routes = [route for route in routes if port in route.host.ports] or routes
    hosts = {route.host for route in routes}
    ranks = {host: rank for host in hosts if (rank := host.rank(authority))}
    best: dict[Hashable, tuple[int, int]] = {}
    for host, rank in ranks.items():
        best[host.table] = max(rank, best.get(host.table, rank))
    chosen = {host for host, rank in ranks.items() if rank == best[host.table]}
    return [route for route in routes if route.host in chosen]
