"""The HTTP routes of Istio's VirtualServices, with each delegate merged into its root."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from receipt_gap_workflow.configs.istio.resources import Resource, short_names
from receipt_gap_workflow.configs.messages import Message
from receipt_gap_workflow.configs.routes import Match, MatchKind, Route, VirtualHost

_URI_TESTS: tuple[MatchKind, ...] = ("exact", "prefix", "regex")
_ANY_PATH = "/"


class HttpRoute(NamedTuple):
    """A route, and the route of another VirtualService that delegates to it, if there is one."""

    message: Message
    service: Resource
    root: "HttpRoute | None" = None

    def holder_of(self, name: str) -> Message:
        """Return the route whose field applies. A delegate inherits what it does not set."""
        return self.root.message if self.root and name not in self.message else self.message

    def names(self) -> tuple[str, ...]:
        """Return what a user may call it. Istio joins a root's name and its delegate's."""
        name = self.message.text("name")
        root_name = self.root.message.text("name") if self.root else ""
        joined = f"{root_name}-{name}" if root_name and name else ""
        return tuple(filter(None, (name, root_name, joined)))

    def matches(self) -> list[Match]:
        """Return its tests, within those of its root. A request needs to pass only one."""
        matches = list(map(_match_of, self.message.children_or_empty("match")))
        if not self.root:
            return matches
        return [_within(outer, inner) for outer in self.root.matches() for inner in matches]


def http_routes(services: Sequence[Resource]) -> list[Route[HttpRoute]]:
    """Return every route that a request can take, in the order in which Istio tries them."""
    delegated = [
        _delegate_of(HttpRoute(route, service), services)
        for service in services
        for route in service.spec.children("http")
    ]
    routes: list[Route[HttpRoute]] = []
    for service in services:
        if service in delegated:
            continue
        domains = [
            name
            for host in service.spec.texts("hosts")
            for name in short_names(service.resolve(host))
        ]
        # Gateways and sidecars are separate proxies, so each has a table of its own.
        table = tuple(sorted(service.spec.texts("gateways") or ["mesh"]))
        host = VirtualHost(table, tuple(domains) or ("*",), ignores_port=True)
        for message in service.spec.children("http"):
            for route in _expanded(HttpRoute(message, service), services):
                forwards = not route.message.has_any("redirect", "direct_response")
                routes.append(Route(route, route.names(), host, route.matches(), forwards))
    return routes


def _delegate_of(route: HttpRoute, services: Sequence[Resource]) -> Resource | None:
    if "delegate" not in route.message:
        return None
    delegate = route.message.child("delegate")
    wanted = (delegate.text("name"), delegate.text("namespace", route.service.namespace))
    return next((each for each in services if (each.name, each.namespace) == wanted), None)


def _expanded(route: HttpRoute, services: Sequence[Resource]) -> list[HttpRoute]:
    """Return the routes of this route's delegate, or the route itself if the file has none."""
    delegate = _delegate_of(route, services)
    if delegate is None:
        return [route]
    return [HttpRoute(message, delegate, route) for message in delegate.spec.children("http")]


def _match_of(match: Message) -> Match:
    uri = match.child("uri")
    is_conditional = match.has_other_than("uri", "name", "ignore_uri_case", "stat_prefix")
    for kind in _URI_TESTS:
        if kind in uri:
            return Match(kind, uri.text(kind), match.flag("ignore_uri_case"), is_conditional)
    return Match("unknown" if uri else "prefix", _ANY_PATH, is_conditional=is_conditional)


def _within(outer: Match, inner: Match) -> Match:
    """Return a delegate's test as it applies under its root's."""
    is_conditional = outer.is_conditional or inner.is_conditional
    if (inner.kind, inner.pattern) == ("prefix", _ANY_PATH):
        return replace(outer, is_conditional=is_conditional)
    # Istio drops a delegate's route that conflicts with the root's, so a later one may be taken.
    is_narrower = outer.kind == "prefix" and inner.pattern.startswith(outer.pattern)
    is_kept = inner.kind != "regex" and is_narrower and inner.ignores_case == outer.ignores_case
    return replace(inner, is_conditional=is_conditional or not is_kept)
