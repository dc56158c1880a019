"""Following one request through Envoy's config, from its listener to its cluster."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from receipt_gap_workflow.configs import retries
from receipt_gap_workflow.configs.envoy import fields
from receipt_gap_workflow.configs.envoy.clusters import is_from_istio, read_clusters
from receipt_gap_workflow.configs.envoy.filters import check_filters, check_header_changes
from receipt_gap_workflow.configs.envoy.layout import Layout, RoutePath, listener_parts
from receipt_gap_workflow.configs.envoy.runtime import BASE_INTERVAL_KEY, Runtime, read_runtime
from receipt_gap_workflow.configs.messages import Message
from receipt_gap_workflow.configs.reading import Reading, duration
from receipt_gap_workflow.configs.routes import read_chosen
from receipt_gap_workflow.reading.document import Node

_DEFAULT_ROUTE_TIMEOUT = 15
_DEFAULT_STREAM_IDLE_TIMEOUT = 300


def read(documents: Sequence[Message], wanted: Node | None, at: Node) -> Reading:
    """Read the route that `wanted` names. `at` is the file, for messages about all of it."""
    layout = Layout(documents)
    routes = layout.routes()
    if not routes and layout.managers:
        at.fail("gets its routes from a server; give the JSON of the admin port's /config_dump")
    if not routes:
        at.fail("has no route and no retry policy of Envoy's; give the file that has them")

    def read_route(path: RoutePath) -> Iterator[Reading]:
        for manager in path.managers or [Message(at)]:
            yield _read_path(path, manager, layout)

    return read_chosen(routes, wanted, at, read_route)


def _read_path(path: RoutePath, manager: Message, layout: Layout) -> Reading:
    reading = Reading()
    if "route" not in path.route:
        path.route.node.fail(
            "this route has no `route` action; only Envoy's v2 and v3 APIs are read"
        )
    action = path.route.child("route")
    runtime = read_runtime(layout.bootstraps, reading)
    _check_listener(manager, reading)
    _check_route(path, manager, reading)
    if any(other not in path.managers for other in layout.managers_without_routes()):
        reading.notes.append(
            "Another listener gets its routes from a server. The request is taken not to use it."
        )

    def inherited(name: str) -> Message:
        """A route's policy replaces the whole of its virtual host's."""
        return (action if name in action else path.host).child(name)

    route_timeout = _read_deadline(action, manager, reading)
    _read_retry_policy(inherited("retry_policy"), runtime, reading)
    _read_try_timeouts(inherited("retry_policy"), inherited("hedge_policy"), route_timeout, reading)
    read_clusters(action, layout, runtime, reading)
    return reading


def _check_listener(manager: Message, reading: Reading) -> None:
    if not manager:
        reading.notes.append(
            "The file has no listener for this route, so no filter is taken to change, delay or "
            "repeat the request."
        )
        return
    chain, listener = listener_parts(manager)
    reading.account_for(listener, fields.LISTENER)
    reading.account_for(chain, fields.FILTER_CHAIN)
    reading.account_for(manager, fields.CONNECTION_MANAGER)
    others = [each for each in chain.children("filters") if not _holds(each, manager)]
    check_filters([*listener.children("listener_filters"), *others], [], reading)

    options = manager.child("common_http_protocol_options")
    reading.account_for(options, fields.DOWNSTREAM_HTTP_OPTIONS)
    if options.text("headers_with_underscores_action").upper() in ("DROP_HEADER", "2"):
        danger = "removes headers, one of which may hold the key"
        reading.cannot_model("headers_with_underscores_action", options.node, danger)
    for mapper in manager.child("local_reply_config").children("mappers"):
        if "status_code" in mapper:
            danger = "changes the status by which the caller decides to retry"
            reading.cannot_model("local_reply_config", mapper.node, danger)
    if manager.flag("use_remote_address") and not manager.flag("preserve_external_request_id"):
        reading.notes.append(
            "Envoy replaces an outside caller's x-request-id, which is taken not to be the key."
        )


def _holds(network_filter: Message, manager: Message) -> bool:
    return any(ancestor.node is network_filter.node for ancestor in manager.ancestors())


def _check_route(path: RoutePath, manager: Message, reading: Reading) -> None:
    action = path.route.child("route")
    reading.account_for(path.table, fields.ROUTE_CONFIGURATION)
    reading.account_for(path.host, fields.VIRTUAL_HOST)
    reading.account_for(path.route, fields.ROUTE)
    reading.account_for(action, fields.ROUTE_ACTION)
    weighted = action.child("weighted_clusters")
    reading.account_for(weighted, fields.WEIGHTED_CLUSTERS)
    for share in weighted.children("clusters") or [weighted.child("clusters")]:
        reading.account_for(share, fields.CLUSTER_WEIGHT)
        scopes = [share, path.route, path.host, path.table]
        check_filters(manager.children("http_filters"), scopes, reading)
        for scope in scopes:
            check_header_changes(scope, reading)


def _earliest(*timeouts: Fraction) -> Fraction:
    """Return the shortest of some timeouts, where 0 is none."""
    return min(filter(None, timeouts), default=Fraction(0))


def _read_deadline(action: Message, manager: Message, reading: Reading) -> Fraction:
    """Set the deadline from the first timer that ends the whole request.

    Return the route's timeout as Envoy applies it, where 0 is none.
    """
    stream_limits = action.child("max_stream_duration")
    reading.account_for(stream_limits, fields.MAX_STREAM_DURATION)
    if "max_stream_duration" in action:
        reading.notes.append("Envoy does not apply a route's timeout beside max_stream_duration.")
        route_timeout = Fraction(0)
    else:
        route_timeout = reading.seconds(action, "timeout", _DEFAULT_ROUTE_TIMEOUT)
        _check_grpc_timeout(action, "max_grpc_timeout", route_timeout, reading)

    if "max_stream_duration" in stream_limits:
        stream_duration = stream_limits.seconds("max_stream_duration")
    else:
        options = manager.child("common_http_protocol_options")
        stream_duration = options.seconds("max_stream_duration")
    _check_grpc_timeout(stream_limits, "grpc_timeout_header_max", stream_duration, reading)

    deadline = _earliest(route_timeout, stream_duration)
    idle_timeout = _idle_timeout(action, manager)
    if _earliest(deadline, idle_timeout) != deadline:
        deadline = idle_timeout
        reading.notes.append(
            "The stream's idle timeout ends the request first, since a retry does not restart it."
        )
        if not manager and "idle_timeout" not in action:
            reading.unstated.append("deadline")
    reading.keys["deadline"] = duration(deadline)
    return route_timeout


def _idle_timeout(action: Message, manager: Message) -> Fraction:
    if "idle_timeout" in action:
        return action.seconds("idle_timeout")
    if "stream_idle_timeout" in manager:
        return manager.seconds("stream_idle_timeout")
    if not manager and is_from_istio(action):
        return Fraction(0)  # Istio turns it off.
    return Fraction(_DEFAULT_STREAM_IDLE_TIMEOUT)


def _check_grpc_timeout(message: Message, name: str, replaced: Fraction, reading: Reading) -> None:
    """With this field, a gRPC caller's own deadline, up to the field's, replaces a timeout."""
    node = message.get(name)
    if node and _earliest(message.seconds(name), replaced) != message.seconds(name):
        reading.cannot_model(name, node, "lets a gRPC call run past the route's own time limit")


def _read_retry_policy(policy: Message, runtime: Runtime, reading: Reading) -> None:
    reading.account_for(policy, fields.RETRY_POLICY)
    words = retries.split_conditions(policy.text("retry_on"))
    statuses = [node.count(100, 599) for node in policy.items("retriable_status_codes")]
    if not retries.read_conditions(words, statuses, reading):
        reading.defaults.append("no condition in retry_on, and so no retries")
        reading.keys["attempts"] = "1"
        return
    reading.keys["attempts"] = str(1 + reading.count(policy, "num_retries", 1))

    backoff = policy.child("retry_back_off")
    reading.account_for(backoff, fields.RETRY_BACK_OFF)
    default_base = retries.DEFAULT_BASE_INTERVAL
    if BASE_INTERVAL_KEY in runtime:
        default_base = Fraction(runtime[BASE_INTERVAL_KEY].count(0, 2**32), 1000)
    base = reading.seconds(backoff, "base_interval", default_base)
    retries.set_backoff(base, reading.seconds(backoff, "max_interval", 10 * base), reading)


def _read_try_timeouts(
    policy: Message, hedging: Message, route_timeout: Fraction, reading: Reading
) -> None:
    reading.account_for(hedging, fields.HEDGE_POLICY)
    for name in ("initial_requests", "additional_request_chance"):
        if name in hedging:
            reading.notes.append(f"Envoy does nothing with `{name}`.")
    per_try = reading.seconds(policy, "per_try_timeout", 0)
    per_try = retries.effective_try_timeout(per_try, route_timeout, reading)
    # A try is idle until its answer starts, so this timer acts as a timeout for the try.
    per_try_idle = policy.seconds("per_try_idle_timeout")
    if hedging.flag("hedge_on_per_try_timeout"):
        reading.keys["hedge"] = duration(per_try)
        reading.keys["timeout"] = duration(per_try_idle)
    else:
        reading.keys["timeout"] = duration(_earliest(per_try, per_try_idle))
