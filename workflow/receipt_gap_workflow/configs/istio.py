"""Istio: a VirtualService, with any DestinationRule that stands in the same file."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction

from receipt_gap_workflow.configs import routes
from receipt_gap_workflow.configs.protos import Message, Reading, cannot_model, duration
from receipt_gap_workflow.configs.routes import Match, Route
from receipt_gap_workflow.reading.document import Node

_USUAL_CONDITIONS = "connect-failure,refused-stream,unavailable,cancelled"
_UNMODELLED = ("fault", "mirror", "mirrors", "delegate")
_OF_A_ROUTE = (
    *("name", "match", "route", "redirect", "direct_response", "rewrite", "timeout", "retries"),
    *("cors_policy", "headers", "mirror_percent", "mirror_percentage", *_UNMODELLED),
)
_OF_RETRIES = (
    *("attempts", "per_try_timeout", "retry_on", "backoff"),
    *("retry_remote_localities", "retry_ignore_previous_hosts"),
)


def _routes(messages: Sequence[Message]) -> Iterator[Route]:
    for own in messages:
        is_listed = own.key == "http" and own.parent and own.parent.key != "connection_pool"
        if is_listed or (not own.parent and own.has_any("route", "retries", "match", "timeout")):
            matches = []
            for match in own.parts("match") or [own.part("match")]:
                uri, is_conditional = match.part("uri"), bool(match.fields.keys() - {"uri", "name"})
                kind = next(iter(uri.fields), "prefix")
                matches.append(Match(kind, uri.text(kind, "/"), is_conditional))
            yield Route(
                own, id(own.parent), matches, not own.has_any("redirect", "direct_response")
            )


def read(messages: Sequence[Message], wanted: Node | None, at: Node) -> Reading:
    found, tops = Reading(), [own for own in messages if not own.parent]
    if known := list(_routes(messages)):
        route = routes.choose(known, wanted, at, found)
    elif len(tops) == 1 and tops[0].has_any(*_OF_RETRIES):
        route = Message(tops[0].node.holding({"retries": tops[0].node}))
    else:
        at.fail("has no HTTP route of a VirtualService; give the file that has one")
    for own in messages:
        if not own.key.startswith(("annotations", "labels")) and own.fields.get("kind", at).is_word(
            "EnvoyFilter"
        ):
            cannot_model(own.node, "an EnvoyFilter, which may change anything,")
        for key, node in own.fields.items() if "retries" not in route else ():
            if key == "default_http_retry_policy" or (
                key == "mesh" and "defaultHttpRetryPolicy" in str(node.value)
            ):
                cannot_model(node, "defaultHttpRetryPolicy")
    route.refuse(*_UNMODELLED)
    route.allow_only(_OF_A_ROUTE)
    for change in ("set", "add"):
        added = route.part("headers", "request", change).node
        routes.refuse_retry_headers([own.holding(name) for name, own in added.entries().items()])
    _read_retries(route, found)
    _read_destinations(route, messages, found)
    return found


def _read_retries(route: Message, found: Reading) -> None:
    retries = route.part("retries")
    retries.allow_only(_OF_RETRIES)
    count = found.count(retries, "attempts", 0 if "retries" in route else 2)
    each = found.seconds(retries, "per_try_timeout", 0) if count else Fraction(0)
    routes.read_timeouts(found.seconds(route, "timeout", 0), each, found)
    found.keys["attempts"] = str(1 + count)
    if not count:
        return
    if not retries.text("retry_on"):
        found.defaults.append(f"retry_on {_USUAL_CONDITIONS}")
    at = retries.fields.get("retry_on", route.node)
    routes.read_conditions(at.holding(retries.text("retry_on", _USUAL_CONDITIONS)), [], found)
    base = found.seconds(retries, "backoff", Fraction("0.025"))
    routes.read_backoff(base, 10 * base, found)


def _is_same_host(rule: str, host: str) -> bool:
    """A short name stands for the full one."""
    return (
        fnmatchcase(host, rule) or f"{rule}.".startswith(f"{host}.") or host.startswith(f"{rule}.")
    )


def _read_destinations(route: Message, messages: Sequence[Message], found: Reading) -> None:
    rules = [own for own in messages if "host" in own and own.has_any("traffic_policy", "subsets")]
    readings = []
    for place in (own.part("destination") for own in route.parts("route") or [route.part("route")]):
        policies = []  # the narrowest first
        fitting = (own for own in rules if _is_same_host(own.text("host"), place.text("host")))
        for rule in sorted(fitting, key=lambda own: "*" in own.text("host"))[:1]:
            subsets = [s for s in rule.parts("subsets") if s.text("name") == place.text("subset")]
            policies += [own.part("traffic_policy") for own in (*subsets, rule)]
        readings.append(_read_policies(policies or [route.part("")]))
    found.take_agreed(readings, route.node, "destinations")


def _read_policies(policies: Sequence[Message]) -> Reading:
    found = Reading()
    for port in (own for policy in policies for own in policy.parts("port_level_settings")):
        port.refuse("connection_pool")
    pool, budget = (
        next((own for own in policies if key in own), policies[0])
        for key in ("connection_pool", "retry_budget")
    )
    http, tcp = pool.part("connection_pool", "http"), pool.part("connection_pool", "tcp")
    http.refuse("http1_max_pending_requests", "http2_max_requests")
    tcp.refuse("max_connections", "max_connection_duration")
    found.keys["connect_timeout"] = duration(found.seconds(tcp, "connect_timeout", 10))
    if "retry_budget" in budget:
        budget.part("retry_budget").allow_only(("percent", "min_retry_concurrency"))
        routes.read_budget(budget.part("retry_budget"), "percent", found)
    elif "max_retries" in http and (most := http.value("max_retries").count(0, 2**32)):
        found.budget(0, most)
    else:
        found.defaults.append("no limit on retries at once")
    return found
