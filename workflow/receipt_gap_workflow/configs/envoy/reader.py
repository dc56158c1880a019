"""Following one request through Envoy's config, from its listener to its cluster."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction

from receipt_gap_workflow.configs import retries
from receipt_gap_workflow.configs.draft import Draft, duration
from receipt_gap_workflow.configs.envoy import fields
from receipt_gap_workflow.configs.envoy.clusters import Runtime, is_from_istio, read_clusters
from receipt_gap_workflow.configs.envoy.filters import check_filters, check_header_changes
from receipt_gap_workflow.configs.envoy.layout import Layout, RoutePath, listener_parts
from receipt_gap_workflow.configs.messages import MAX_COUNT, Message
from receipt_gap_workflow.configs.routes import read_chosen
from receipt_gap_workflow.reading.document import Node

_DEFAULT_ROUTE_TIMEOUT = 15
_DEFAULT_STREAM_IDLE_TIMEOUT = 300

# These are keys of Envoy's runtime.
_BASE_INTERVAL_KEY = "upstream.base_retry_backoff_ms"
_LIMITING_KEYS = re.compile(
    r"upstream\.(use_retry|maintenance_mode\..*|healthy_panic_threshold)"
    r"|outlier_detection\..*|fault\.http\.(.*\.)?abort\..*|overload\..*"
    r"|circuit_breakers\..*\.max_(connections|pending_requests|requests|connection_pools)"
)
_HARMLESS_KEYS = re.compile(
    r"upstream\.(zone_routing\..*|use_http[23]|weight_enabled|proxyprotocol\..*)"
)
# A key of the user's own invention acts only through a setting that names it, and each such
# setting is already taken at its worst.
_RETRY_KEYS = re.compile(r"(upstream|router|fault)\..*|envoy\..*(retr[yi]|timeout|hedg).*")


def read(documents: Sequence[Message], wanted: Node | None, at: Node) -> Draft:
    """Read the route that `wanted` names. `at` is the file, for messages about all of it."""
    layout = Layout(documents)
    routes = layout.routes()
    if not routes and layout.managers:
        at.fail("gets its routes from a server; give the JSON of the admin port's /config_dump")
    if not routes:
        at.fail("has no route and no retry policy of Envoy's; give the file that has them")

    def read_route(path: RoutePath) -> Iterator[Draft]:
        for manager in path.managers or [path.route.empty()]:
            yield _read_path(path, manager, layout)

    return read_chosen(routes, wanted, at, read_route)


def _read_path(path: RoutePath, manager: Message, layout: Layout) -> Draft:
    draft = Draft()
    if "route" not in path.route:
        path.route.node.fail(
            "this route has no `route` action; only Envoy's v2 and v3 APIs are read"
        )
    action = path.route.child("route")
    runtime = _read_runtime(layout.bootstraps, draft)
    _check_listener(manager, draft)
    _check_route(path, manager, draft)
    if any(other not in path.managers for other in layout.managers_without_routes()):
        draft.notes.append(
            "Another listener gets its routes from a server. The request is taken not to use it."
        )

    def inherited(name: str) -> Message:
        """A route's policy replaces the whole of its virtual host's."""
        return (action if name in action else path.host).child(name)

    route_timeout = _read_deadline(action, manager, draft)
    _read_retry_policy(inherited("retry_policy"), runtime, draft)
    _read_try_timeouts(inherited("retry_policy"), inherited("hedge_policy"), route_timeout, draft)
    read_clusters(action, layout, runtime, draft)
    return draft


def _read_runtime(bootstraps: Sequence[Message], draft: Draft) -> Runtime:
    """Return the static runtime keys, with later layers over earlier ones, and account for them."""
    runtime: Runtime = {}
    for bootstrap in bootstraps:
        draft.account_for(bootstrap, fields.BOOTSTRAP)
        draft.account_for(bootstrap.child("layered_runtime"), fields.RUNTIME)
        for layer in bootstrap.child("layered_runtime").children("layers"):
            draft.account_for(layer, fields.RUNTIME_LAYER)
            runtime.update(_flattened(layer.entries("static_layer")))
            if "admin_layer" in layer:
                draft.notes.append("No runtime key is taken to be set through the admin port.")
    for key, node in runtime.items():
        if key == _BASE_INTERVAL_KEY or _HARMLESS_KEYS.fullmatch(key):
            continue
        if _LIMITING_KEYS.fullmatch(key):
            draft.limits.append(key)
        elif _RETRY_KEYS.fullmatch(key):
            draft.cannot_model(key, node, "is a runtime key that may change retries or delays")
    return runtime


def _flattened(entries: dict[str, Node], prefix: str = "") -> Iterator[tuple[str, Node]]:
    """Envoy joins the keys of nested maps with dots, except within a fraction."""
    for key, node in entries.items():
        if isinstance(node.value, dict) and "numerator" not in node.value:
            yield from _flattened(node.value, f"{prefix}{key}.")
        else:
            yield prefix + key, node


def _check_listener(manager: Message, draft: Draft) -> None:
    if not manager:
        draft.notes.append(
            "The file has no listener for this route, so no filter is taken to change, delay or "
            "repeat the request."
        )
        return
    chain, listener = listener_parts(manager)
    draft.account_for(listener, fields.LISTENER)
    draft.account_for(chain, fields.FILTER_CHAIN)
    draft.account_for(manager, fields.CONNECTION_MANAGER)
    others = [each for each in chain.children("filters") if not _holds(each, manager)]
    check_filters([*listener.children("listener_filters"), *others], [], draft)

    options = manager.child("common_http_protocol_options")
    draft.account_for(options, fields.DOWNSTREAM_HTTP_OPTIONS)
    if options.text("headers_with_underscores_action").upper() in ("DROP_HEADER", "2"):
        danger = "removes headers, one of which may hold the key"
        draft.cannot_model("headers_with_underscores_action", options.node, danger)
    for mapper in manager.child("local_reply_config").children("mappers"):
        if "status_code" in mapper:
            danger = "changes the status by which the caller decides to retry"
            draft.cannot_model("local_reply_config", mapper.node, danger)
    if manager.flag("use_remote_address") and not manager.flag("preserve_external_request_id"):
        draft.notes.append(
            "Envoy replaces an outside caller's x-request-id, which is taken not to be the key."
        )


def _holds(network_filter: Message, manager: Message) -> bool:
    return any(ancestor.node is network_filter.node for ancestor in manager.ancestors())


def _check_route(path: RoutePath, manager: Message, draft: Draft) -> None:
    action = path.route.child("route")
    draft.account_for(path.table, fields.ROUTE_CONFIGURATION)
    draft.account_for(path.host, fields.VIRTUAL_HOST)
    draft.account_for(path.route, fields.ROUTE)
    draft.account_for(action, fields.ROUTE_ACTION)
    weighted = action.child("weighted_clusters")
    draft.account_for(weighted, fields.WEIGHTED_CLUSTERS)
    for share in weighted.children_or_empty("clusters"):
        draft.account_for(share, fields.CLUSTER_WEIGHT)
        scopes = [share, path.route, path.host, path.table]
        check_filters(manager.children("http_filters"), scopes, draft)
        for scope in scopes:
            check_header_changes(scope, draft)


def _earliest(*timeouts: Fraction) -> Fraction:
    """Return the shortest of some timeouts, where 0 is none."""
    return min(filter(None, timeouts), default=Fraction(0))


def _is_sooner(timeout: Fraction, other: Fraction) -> bool:
    return _earliest(timeout, other) != other


def _read_deadline(action: Message, manager: Message, draft: Draft) -> Fraction:
    """Set the deadline from the first timer that ends the whole request.

    Return the route's timeout as Envoy applies it, where 0 is none.
    """
    stream_limits = action.child("max_stream_duration")
    draft.account_for(stream_limits, fields.MAX_STREAM_DURATION)
    if "max_stream_duration" in action:
        draft.notes.append("Envoy does not apply a route's timeout beside max_stream_duration.")
        route_timeout = Fraction(0)
    else:
        route_timeout = draft.seconds(action, "timeout", _DEFAULT_ROUTE_TIMEOUT)
        _check_grpc_timeout(action, "max_grpc_timeout", route_timeout, draft)

    if "max_stream_duration" in stream_limits:
        stream_duration = stream_limits.seconds("max_stream_duration")
    else:
        options = manager.child("common_http_protocol_options")
        stream_duration = options.seconds("max_stream_duration")
    _check_grpc_timeout(stream_limits, "grpc_timeout_header_max", stream_duration, draft)

    deadline = _earliest(route_timeout, stream_duration)
    idle_timeout = _idle_timeout(action, manager)
    if _is_sooner(idle_timeout, deadline):
        deadline = idle_timeout
        draft.notes.append(
            "The stream's idle timeout ends the request first, since a retry does not restart it."
        )
        if not manager and "idle_timeout" not in action:
            draft.unstated.append("deadline")
    draft.keys["deadline"] = duration(deadline)
    return route_timeout


def _idle_timeout(action: Message, manager: Message) -> Fraction:
    if "idle_timeout" in action:
        return action.seconds("idle_timeout")
    if "stream_idle_timeout" in manager:
        return manager.seconds("stream_idle_timeout")
    if not manager and is_from_istio(action):
        return Fraction(0)  # Istio turns it off.
    return Fraction(_DEFAULT_STREAM_IDLE_TIMEOUT)


def _check_grpc_timeout(message: Message, name: str, replaced: Fraction, draft: Draft) -> None:
    """With this field, a gRPC caller's own deadline, up to the field's, replaces a timeout."""
    node = message.get(name)
    if node and _is_sooner(replaced, message.seconds(name)):
        draft.cannot_model(name, node, "lets a gRPC call run past the route's own time limit")


def _read_retry_policy(policy: Message, runtime: Runtime, draft: Draft) -> None:
    draft.account_for(policy, fields.RETRY_POLICY)
    words = retries.split_conditions(policy.text("retry_on"))
    statuses = [node.count(100, 599) for node in policy.items("retriable_status_codes")]
    if not retries.read_conditions(words, statuses, draft):
        draft.defaults.append("no condition in retry_on, and so no retries")
        draft.keys["attempts"] = "1"
        return
    draft.keys["attempts"] = str(1 + draft.count(policy, "num_retries", 1))

    backoff = policy.child("retry_back_off")
    draft.account_for(backoff, fields.RETRY_BACK_OFF)
    default_base = retries.DEFAULT_BASE_INTERVAL
    if _BASE_INTERVAL_KEY in runtime:
        default_base = Fraction(runtime[_BASE_INTERVAL_KEY].count(0, MAX_COUNT), 1000)
    base = draft.seconds(backoff, "base_interval", default_base)
    retries.set_backoff(base, draft.seconds(backoff, "max_interval", 10 * base), draft)


def _read_try_timeouts(
    policy: Message, hedging: Message, route_timeout: Fraction, draft: Draft
) -> None:
    draft.account_for(hedging, fields.HEDGE_POLICY)
    for name in ("initial_requests", "additional_request_chance"):
        if name in hedging:
            draft.notes.append(f"Envoy does nothing with `{name}`.")
    per_try = draft.seconds(policy, "per_try_timeout", 0)
    per_try = retries.effective_try_timeout(per_try, route_timeout, draft)
    # A try is idle until its answer starts, so this timer acts as a timeout for the try.
    per_try_idle = policy.seconds("per_try_idle_timeout")
    if hedging.flag("hedge_on_per_try_timeout"):
        draft.keys["hedge"] = duration(per_try)
        draft.keys["timeout"] = duration(per_try_idle)
    else:
        draft.keys["timeout"] = duration(_earliest(per_try, per_try_idle))
