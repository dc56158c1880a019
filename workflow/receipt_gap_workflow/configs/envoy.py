"""Envoy: a bootstrap file, or any part of one down to a bare retry policy."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction

from receipt_gap_workflow.configs import routes
from receipt_gap_workflow.configs.protos import Message, Reading, cannot_model, duration
from receipt_gap_workflow.configs.routes import Match, Route
from receipt_gap_workflow.reading.document import Node

_READ = ("timeout", "idle_timeout", "retry_policy", "hedge_policy", "priority")
_CHOOSE_A_HOST = (
    *("cluster", "cluster_header", "weighted_clusters", "cluster_specifier_plugin", "hash_policy"),
    *("inline_cluster_specifier_plugin", "cluster_not_found_response_code", "metadata_match"),
)
_HARMLESS = (
    *("prefix_rewrite", "regex_rewrite", "path_rewrite", "path_rewrite_policy", "cors"),
    *("host_rewrite", "host_rewrite_literal", "host_rewrite_header", "host_rewrite_path_regex"),
    *("auto_host_rewrite", "append_x_forwarded_host", "upgrade_configs", "early_data_policy"),
    *("include_vh_rate_limits", "flush_timeout"),
)
_UNMODELLED = (
    *("request_mirror_policies", "rate_limits", "retry_policy_typed_config", "max_stream_duration"),
    *("internal_redirect_policy", "internal_redirect_action", "max_internal_redirects"),
    *("max_grpc_timeout", "grpc_timeout_offset"),
    *("per_request_buffer_limit_bytes", "request_body_buffer_limit"),
)
_OF_A_POLICY = (
    *("retry_on", "num_retries", "per_try_timeout", "retry_back_off", "retriable_status_codes"),
    *("retry_priority", "retry_host_predicate", "host_selection_retry_max_attempts"),
)
_UNMODELLED_IN_A_POLICY = (
    *("per_try_idle_timeout", "rate_limited_retry_back_off", "retry_options_predicates"),
    *("retriable_headers", "retriable_request_headers"),
)
_FILTERS = "fault|rate_?limit|adaptive_?concurrency|admission_?control"
_CLUSTER_LIMITS, _USUAL_LIMIT = ("max_connections", "max_pending_requests", "max_requests"), 1024


def _is_action(own: Message) -> bool:
    return own.has_any("retry_policy", "hedge_policy", "timeout", "weighted_clusters", "cluster")


def _routes(messages: Sequence[Message]) -> Iterator[Route]:
    for own in messages:
        if own.key == "routes" or (not own.parent and own.has_any("match", "route")):
            match, found = own.part("match"), []
            kinds = {"path": "exact", "prefix": "prefix", "path_separated_prefix": "prefix"}
            # Any other key is a condition, or changes how the path is compared.
            is_conditional = bool(match.fields.keys() - {"path", "prefix"})
            found += [
                Match(k, match.text(key), is_conditional)
                for key, k in kinds.items()
                if key in match
            ]
            yield Route(own, id(own.parent), found or [Match("regex", "")], "route" in own)


def read(messages: Sequence[Message], wanted: Node | None, at: Node) -> Reading:
    found, tops = Reading(), [own for own in messages if not (own.parent or _is_cluster(own))]
    if known := list(_routes(messages)):
        action = routes.choose(known, wanted, at, found).part("route")
    elif len(tops) == 1 and tops[0].has_any(*_OF_A_POLICY):
        action = Message(tops[0].node.holding({"retry_policy": tops[0].node}))
    elif len(tops) == 1 and _is_action(tops[0]):
        action = tops[0]
    else:
        at.fail("has no route and no retry policy of Envoy's; give the file that has them")
    scopes = [action, *action.ancestors()]
    action.allow_only((*_READ, *_CHOOSE_A_HOST, *_HARMLESS, *_UNMODELLED))
    for scope in scopes:
        _refuse_unmodelled(scope)

    def inherited(key: str) -> Message:
        return next((own for own in scopes if key in own), action).part(key)

    _read_policy(inherited("retry_policy"), found.seconds(action, "timeout", 15), found)
    _read_hedging(inherited("hedge_policy"), found)
    _refuse_idle_timeouts(action, scopes)
    _read_clusters(action, messages, found)
    return found


def _refuse_unmodelled(scope: Message) -> None:
    scope.refuse(*_UNMODELLED)
    scope.part("common_http_protocol_options").refuse("max_stream_duration")
    added = (own.part("header") for own in scope.parts("request_headers_to_add"))
    routes.refuse_retry_headers([own.value("key") for own in added])
    filters = {
        name: (own, own) for name, own in scope.part("typed_per_filter_config").fields.items()
    }
    filters |= {
        own.text("name"): (own.node, own.part("typed_config").node)
        for own in scope.parts("http_filters")
    }
    for name, (node, config) in filters.items():
        if re.search(_FILTERS, f"{name} {Message(config).text('@type')}", re.IGNORECASE):
            cannot_model(node, f"the filter {name}")


def _refuse_idle_timeouts(action: Message, scopes: Sequence[Message]) -> None:
    """One that is no shorter than the route's timeout never runs out."""
    whole = action.seconds("timeout") if "timeout" in action else 15
    for scope, key in ((action, "idle_timeout"), *((own, "stream_idle_timeout") for own in scopes)):
        if key in scope:
            if scope.seconds(key) and not 0 < whole <= scope.seconds(key):
                cannot_model(scope.fields[key])
            return


def _read_policy(policy: Message, whole: Fraction, found: Reading) -> None:
    policy.refuse(*_UNMODELLED_IN_A_POLICY)
    policy.allow_only((*_OF_A_POLICY, *_UNMODELLED_IN_A_POLICY))
    routes.read_timeouts(whole, found.seconds(policy, "per_try_timeout", 0), found)
    if not policy.text("retry_on"):
        found.defaults.append("no retry_on, and so no retries")
        found.keys["attempts"] = "1"
        return
    found.keys["attempts"] = str(1 + found.count(policy, "num_retries", 1))
    routes.read_conditions(policy.value("retry_on"), policy.items("retriable_status_codes"), found)
    waits = policy.part("retry_back_off")
    waits.allow_only(("base_interval", "max_interval"))
    base = found.seconds(waits, "base_interval", Fraction("0.025"))
    routes.read_backoff(base, found.seconds(waits, "max_interval", 10 * base), found)


def _read_hedging(policy: Message, found: Reading) -> None:
    unimplemented = ("initial_requests", "additional_request_chance")
    policy.allow_only(("hedge_on_per_try_timeout", *unimplemented))
    found.notes += [f"Envoy does nothing with `{key}`." for key in unimplemented if key in policy]
    if policy.flag("hedge_on_per_try_timeout"):
        found.keys |= {"hedge": found.keys["timeout"], "timeout": "none"}


def _is_cluster(own: Message) -> bool:
    if own.parent and own.key in ("clusters", "cluster"):
        return own.parent.key != "weighted_clusters"
    is_bare = not own.parent and own.has_any(
        "circuit_breakers", "load_assignment", "connect_timeout"
    )
    return is_bare or own.text("@type").endswith(".Cluster")


def _read_clusters(action: Message, messages: Sequence[Message], found: Reading) -> None:
    clusters = {own.text("name"): own for own in messages if _is_cluster(own)}
    weighted = action.part("weighted_clusters").parts("clusters")
    names = [own.text("name") for own in weighted] or [action.text("cluster")]
    readings = []
    for name in names if any(names) else list(clusters) or [""]:
        readings.append(own := Reading())
        if name not in clusters:
            own.notes.append(
                f"The file has no cluster {name}".strip() + ", so it has Envoy's defaults."
            )
        _read_cluster(clusters.get(name, action.part("")), action.text("priority", "DEFAULT"), own)
    found.take_agreed(readings, action.node, "clusters")


def _read_cluster(cluster: Message, priority: str, found: Reading) -> None:
    found.keys["connect_timeout"] = duration(found.seconds(cluster, "connect_timeout", 5))
    options = cluster.part("typed_extension_protocol_options")
    for own in (cluster, *(options.part(name) for name in options.fields)):
        own.part("common_http_protocol_options").refuse("max_stream_duration")
        own.refuse("retry_policy", "request_mirror_policies")
    breakers = cluster.part("circuit_breakers")
    breakers.refuse("per_host_thresholds")
    breakers.allow_only(("thresholds", "per_host_thresholds"))

    def level(text: str) -> str:
        return {"0": "DEFAULT", "1": "HIGH"}.get(text, text.upper())

    fitting = (
        own
        for own in breakers.parts("thresholds")
        if level(own.text("priority", "0")) == level(priority)
    )
    limits = next(fitting, breakers.part(""))
    others = ("priority", "max_retries", "retry_budget", "track_remaining", "max_connection_pools")
    limits.allow_only((*_CLUSTER_LIMITS, *others))
    for key in _CLUSTER_LIMITS:
        if key in limits and limits.value(key).count(0, 2**32) < _USUAL_LIMIT:
            cannot_model(limits.fields[key])
    found.notes.append("Its limits on connections and requests are taken never to be reached.")
    if "retry_budget" not in limits:
        found.budget(0, found.count(limits, "max_retries", 3))
        return
    budget = limits.part("retry_budget")
    budget.allow_only(("budget_percent", "min_retry_concurrency"))
    routes.read_budget(budget, "budget_percent", found)
