"""Finding the DestinationRule for a route's destination, and reading its traffic policy."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from receipt_gap_workflow.configs import retries
from receipt_gap_workflow.configs.draft import Draft, Fields
from receipt_gap_workflow.configs.istio.resources import Resource, Resources, namespace_of
from receipt_gap_workflow.configs.messages import Message
from receipt_gap_workflow.configs.retries import RetryLimit, Upstream

_DESTINATION_RULE = Fields(read="host traffic_policy subsets export_to workload_selector")
_SUBSET = Fields(read="name traffic_policy", harmless="labels")
_TRAFFIC_POLICY = Fields(
    read="connection_pool retry_budget port_level_settings port outlier_detection",
    harmless="load_balancer tls proxy_protocol",
    unmodelled={"tunnel": "sends the request through another proxy"},
)
_CONNECTION_POOL = Fields(read="tcp http")
_TCP_SETTINGS = Fields(
    read="connect_timeout",
    harmless="tcp_keepalive max_connection_duration idle_timeout",
    limits="max_connections",
)
_HTTP_SETTINGS = Fields(
    read="max_retries",
    harmless="max_requests_per_connection idle_timeout h2_upgrade_policy use_client_protocol",
    limits="http1_max_pending_requests http2_max_requests max_concurrent_streams",
)
_RETRY_BUDGET = Fields(read="percent min_retry_concurrency budget_interval")


def read_destination(
    destination: Message, host: str, caller: str, resources: Resources, draft: Draft
) -> list[Upstream]:
    """Return the settings that may apply when a proxy in the namespace `caller` sends to `host`.

    There are several if the file does not show which rule or port is used.
    """
    chosen = _rules_for(host, caller, resources)
    for rule in resources.destination_rules:
        if rule.namespace != caller and not chosen and _specificity(rule, host):
            draft.notes.append(
                f"The caller is taken to be in the namespace {caller}, so the DestinationRule in "
                f"{rule.namespace} does not apply."
            )
    if not chosen:
        draft.notes.append(f"No DestinationRule in the file applies to {host or 'the route'}.")
    for rule in chosen:
        draft.account_for(rule.spec, _DESTINATION_RULE)

    no_policy = destination.empty()
    port = destination.child("port").text("number")
    subsets = [
        subset
        for rule in chosen
        for subset in rule.spec.children("subsets")
        if subset.text("name") == destination.text("subset")
    ]
    for subset in subsets:
        draft.account_for(subset, _SUBSET)
    subset_policies = [subset.child("traffic_policy") for subset in subsets] or [no_policy]
    return [
        _read_policies(narrow, wide, resources, draft)
        for rule_policy in _top_level_policies(chosen, no_policy)
        for wide in _at_port(rule_policy, port, draft)
        for subset_policy in subset_policies
        for narrow in _at_port(subset_policy, port, draft)
    ]


def _specificity(rule: Resource, host: str) -> float:
    """Return how closely a rule's host fits. It is 0 if it does not, and infinite if exact."""
    pattern = rule.resolve(rule.spec.text("host"))
    if pattern == host or not host:  # A fragment of a route names no host.
        return float("inf")
    return len(pattern) if pattern.startswith("*") and host.endswith(pattern[1:]) else 0


def _rules_for(host: str, caller: str, resources: Resources) -> list[Resource]:
    """Istio looks in the caller's namespace, then the service's, then the mesh's root namespace.

    In the first that has any rule for the host, it merges those whose host fits most closely.
    """
    mesh = resources.mesh_with("root_namespace")
    root_namespace = mesh.text("root_namespace") if mesh else "istio-system"
    for namespace in (caller, namespace_of(host), root_namespace):
        rules = [
            rule
            for rule in resources.destination_rules
            if rule.namespace == namespace and _specificity(rule, host) and _is_seen(rule, caller)
        ]
        if rules:
            closest = max(_specificity(rule, host) for rule in rules)
            return [rule for rule in rules if _specificity(rule, host) == closest]
    return []


def _is_seen(rule: Resource, caller: str) -> bool:
    exported_to = rule.spec.texts("export_to") or ["*"]
    if rule.namespace == caller:
        return True
    return "workload_selector" not in rule.spec and ("*" in exported_to or caller in exported_to)


def _top_level_policies(rules: Sequence[Resource], no_policy: Message) -> list[Message]:
    """Of the rules that are merged, the oldest that has a traffic policy supplies it."""

    def created(rule: Resource) -> str:
        return rule.document.child("metadata").text("creation_timestamp")

    with_policy = [rule for rule in rules if "traffic_policy" in rule.spec]
    for_some_callers = [rule for rule in with_policy if "workload_selector" in rule.spec]
    for_all_callers = [rule for rule in with_policy if "workload_selector" not in rule.spec]
    if all(map(created, for_all_callers)):
        for_all_callers = sorted(for_all_callers, key=lambda rule: (created(rule), rule.name))[:1]
    policies = [rule.spec.child("traffic_policy") for rule in for_all_callers] or [no_policy]
    return policies + [rule.spec.child("traffic_policy") for rule in for_some_callers]


def _at_port(policy: Message, port: str, draft: Draft) -> Iterator[Message]:
    """Yield the settings that may apply. A port's own settings replace the whole policy."""
    draft.account_for(policy, _TRAFFIC_POLICY)
    for settings in policy.children("port_level_settings"):
        if not port or settings.child("port").text("number") == port:
            draft.account_for(settings, _TRAFFIC_POLICY)
            yield settings
            if port:
                return
    yield policy


def _read_policies(narrow: Message, wide: Message, resources: Resources, draft: Draft) -> Upstream:
    """Read a subset's policy over its rule's. A field that it sets replaces the rule's."""

    def holder_of(name: str) -> Message:
        return narrow if name in narrow or narrow.is_under("port_level_settings") else wide

    if "outlier_detection" in holder_of("outlier_detection"):
        draft.notes.append(retries.OUTLIER_NOTE)
    pool = holder_of("connection_pool").child("connection_pool")
    draft.account_for(pool, _CONNECTION_POOL)
    draft.account_for(pool.child("tcp"), _TCP_SETTINGS)
    draft.account_for(pool.child("http"), _HTTP_SETTINGS)
    mesh = resources.mesh_with("connect_timeout")
    usual_timeout = mesh.seconds("connect_timeout") if mesh else retries.ISTIO_CONNECT_TIMEOUT
    connect_timeout = draft.seconds(pool.child("tcp"), "connect_timeout", usual_timeout)

    if "retry_budget" in holder_of("retry_budget"):
        budget = holder_of("retry_budget").child("retry_budget")
        draft.account_for(budget, _RETRY_BUDGET)
        return Upstream(connect_timeout, retries.read_budget(budget, "percent", draft))
    if max_retries := pool.child("http").count("max_retries"):
        return Upstream(connect_timeout, RetryLimit(Fraction(0), max_retries))
    draft.defaults.append("no limit on retries at once")
    return Upstream(connect_timeout, None)
