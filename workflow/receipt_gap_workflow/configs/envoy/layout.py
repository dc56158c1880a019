"""Finding the routes, connection managers and clusters in any arrangement of Envoy's config."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from receipt_gap_workflow.configs.envoy.filters import transcodes_paths
from receipt_gap_workflow.configs.messages import Message, names, walk
from receipt_gap_workflow.configs.routes import Match, MatchKind, Route, VirtualHost

# Free-form data, and the parts of a /config_dump that take no new requests.
_NEVER_SEARCHED = "metadata node layered_runtime draining_state error_state"
_PATH_TESTS: dict[str, MatchKind] = {
    "path": "exact",
    "prefix": "prefix",
    "path_separated_prefix": "segments",
    "regex": "regex",
}
_POLICY_FIELDS = ("retry_on", "num_retries", "per_try_timeout", "retriable_status_codes")
_ACTION_FIELDS = ("retry_policy", "hedge_policy", "timeout", "weighted_clusters", "cluster")
_CLUSTER_FIELDS = ("circuit_breakers", "load_assignment", "connect_timeout", "eds_cluster_config")


class RoutePath(NamedTuple):
    """A route and the messages around it. One that the file lacks is empty."""

    route: Message
    host: Message
    table: Message
    managers: Sequence[Message]  # the HTTP connection managers that use its table


class Layout:
    """The parts of a config that a request can pass through."""

    def __init__(self, documents: Sequence[Message]) -> None:
        self._documents = documents
        self._messages = _live_messages(documents)
        self.bootstraps = [message for message in self._messages if _is_bootstrap(message)]
        self.managers = [message for message in self._messages if _is_manager(message)]
        self._clusters = [(each.text("name"), each) for each in self._messages if _is_cluster(each)]
        self.listener_ports = {_port_of(manager) for manager in self.managers} - {""}
        self._tables = [message for message in self._messages if "virtual_hosts" in message]

    def routes(self) -> list[Route[RoutePath]]:
        """Return every route, in the order of the file."""
        routes: list[Route[RoutePath]] = []
        for table in self._tables:
            for host in table.children("virtual_hosts"):
                routes += self._routes_of(host, table)
        if not self._tables:
            for host in self._bare_hosts():
                routes += self._routes_of(host, host.empty())
        return routes

    def clusters_named(self, wanted: str) -> list[Message]:
        """Return the clusters that a route may mean.

        A route names none if the request chooses the cluster, and a fragment may have no name.
        """
        return [cluster for name, cluster in self._clusters if not wanted or name in (wanted, "")]

    def managers_without_routes(self) -> list[Message]:
        """Return the connection managers that name no route table of this file."""
        table_names = {table.text("name") for table in self._tables}
        return [
            manager
            for manager in self.managers
            if "route_config" not in manager and _table_name(manager) not in table_names
        ]

    def _managers_of(self, table: Message) -> list[Message]:
        if table.parent in self.managers:
            return [table.parent]
        name = table.text("name")
        named = [manager for manager in self.managers if name and _table_name(manager) == name]
        return named or self.managers_without_routes()

    def _bare_hosts(self) -> list[Message]:
        """Return the virtual hosts of a fragment, or one that holds its bare routes."""
        if hosts := [message for message in self._messages if "routes" in message]:
            return hosts
        routes = []
        for document in self._documents:
            if document.has_any("match", "route"):
                routes.append(document.node)
            elif document.has_any(*_POLICY_FIELDS):
                routes.append(document.nested_in("route", "retry_policy").node)
            elif document.has_any(*_ACTION_FIELDS) and not _is_cluster(document):
                routes.append(document.nested_in("route").node)
        if not routes:
            return []
        return [Message(routes[0].holding({"routes": routes[0].holding(routes)}))]

    def _routes_of(self, host: Message, table: Message) -> Iterator[Route[RoutePath]]:
        managers = self._managers_of(table)
        strips_port = any(
            manager.flag("strip_any_host_port") or manager.flag("strip_matching_host_port")
            for manager in managers
        )
        virtual_host = VirtualHost(
            table=table,
            domains=tuple(host.texts("domains")) or ("*",),
            ports=tuple(filter(None, map(_port_of, managers))),
            ignores_port=strips_port or table.flag("ignore_port_in_host_matching"),
            transcodes=any(map(transcodes_paths, managers)),
        )
        routes = [(route, _match_of(route.child("match"))) for route in host.children("routes")]
        # A tree of matchers is not evaluated, so a request may take any route in it.
        for message in walk(host.child("matcher"), names(_NEVER_SEARCHED)):
            if "route" in message:
                routes.append((message, Match("unknown", "")))
        for route, match in routes:
            yield Route(
                RoutePath(route, host, table, managers),
                names=(route.text("name"),) if route.text("name") else (),
                host=virtual_host,
                matches=[match],
                forwards=not route.has_any("redirect", "direct_response"),
            )


def listener_parts(manager: Message) -> tuple[Message, Message]:
    """Return the filter chain and the listener around a connection manager, or empty messages."""
    chain = listener = manager.empty()
    for ancestor in manager.ancestors():
        if "filters" in ancestor:
            chain = ancestor
        elif ancestor.has_any("filter_chains", "default_filter_chain", "api_listener"):
            listener = ancestor
    return chain, listener


def _live_messages(documents: Sequence[Message]) -> list[Message]:
    """Return every message once. A /config_dump repeats its static parts in several sections."""
    sections = [section for document in documents for section in document.children("configs")]
    skipped = _NEVER_SEARCHED
    if any("static_listeners" in section for section in sections):
        skipped += " listeners static_route_configs"
    elif any(section.child("bootstrap", "static_resources") for section in sections):
        skipped += " static_route_configs"
    if any("static_clusters" in section for section in sections):
        skipped += " clusters"
    return [message for document in documents for message in walk(document, names(skipped))]


def _is_bootstrap(message: Message) -> bool:
    return message.has_any("static_resources", "layered_runtime", "dynamic_resources")


def _is_manager(message: Message) -> bool:
    if message.has_any("http_filters", "stream_idle_timeout"):
        # A cluster's protocol options have HTTP filters too.
        return not any(map(_is_cluster, message.ancestors()))
    is_a_filters_config = message.is_under("typed_config", "config", "api_listener")
    return is_a_filters_config and message.has_any("route_config", "rds", "scoped_routes")


def _is_cluster(message: Message) -> bool:
    if message.parent is None:
        return message.has_any(*_CLUSTER_FIELDS) or message.text("@type").endswith(".Cluster")
    if message.is_under("clusters", "cluster"):
        return not message.parent.is_under("weighted_clusters")
    return message.is_under("resources", "resource") and message.text("@type").endswith(".Cluster")


def _table_name(manager: Message) -> str | None:
    return manager.child("rds").text("route_config_name") or None


def _port_of(manager: Message) -> str:
    port = listener_parts(manager)[1].child("address", "socket_address").get("port_value")
    return str(port.value) if port else ""


def _match_of(match: Message) -> Match:
    ignores_case = not match.flag("case_sensitive", default=True)
    is_conditional = match.has_other_than(*_PATH_TESTS, "safe_regex", "case_sensitive")
    if "safe_regex" in match:
        return Match("regex", match.child("safe_regex").text("regex"), False, is_conditional)
    for name, kind in _PATH_TESTS.items():
        if name in match:
            return Match(kind, match.text(name), ignores_case, is_conditional)
    if "connect_matcher" in match:
        return Match("exact", "CONNECT")  # It has no path, so no path fits.
    return Match("unknown", match.child("path_match_policy", "typed_config").text("path_template"))
