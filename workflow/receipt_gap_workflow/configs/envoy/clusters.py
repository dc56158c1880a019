"""Reading an Envoy cluster: its connect timeout, its limit on retries and its outlier detection."""

from fractions import Fraction

from receipt_gap.service.mechanisms import MAX_WINDOW
from receipt_gap_workflow.configs import retries
from receipt_gap_workflow.configs.draft import Draft, duration
from receipt_gap_workflow.configs.envoy import fields
from receipt_gap_workflow.configs.envoy.filters import check_filters
from receipt_gap_workflow.configs.envoy.layout import Layout
from receipt_gap_workflow.configs.messages import Message
from receipt_gap_workflow.configs.retries import RetryLimit, Upstream
from receipt_gap_workflow.reading.document import Node

Runtime = dict[str, Node]  # Envoy's runtime keys, some of which override the config

# These only find hosts. Others, such as an aggregate, pass the request on to further clusters.
_PLAIN_CLUSTER_TYPES = ("dns", "strict_dns", "logical_dns", "dynamic_forward_proxy", "original_dst")
_OWN_ADDRESSES = ("127.0.0.1", "localhost", "0.0.0.0", "::1", "::")


def is_from_istio(action: Message) -> bool:
    """Return whether a route sends to a cluster that is named as Istio names them."""
    return any(name.startswith(("outbound|", "inbound|")) for name in _cluster_names(action))


def read_clusters(action: Message, layout: Layout, runtime: Runtime, draft: Draft) -> None:
    """Set the layer's keys from every cluster to which a route may send."""
    priority = _priority_of(action)
    upstreams = []
    for name in _cluster_names(action):
        clusters = layout.clusters_named(name)
        for cluster in clusters:
            _check_cluster(cluster, layout, draft)
            upstreams.append(_read_cluster(cluster, name, priority, runtime, draft))
        if clusters:
            continue
        draft.unstated.append("connect_timeout")
        absent = f"The file has no cluster {name}".strip()
        if is_from_istio(action):
            draft.notes.append(f"{absent}, so it has Istio's defaults.")
            upstreams.append(Upstream(retries.ISTIO_CONNECT_TIMEOUT, None))
        else:
            draft.notes.append(f"{absent}, so it has Envoy's defaults.")
            upstreams.append(_read_cluster(action.empty(), name, priority, runtime, draft))
    retries.set_upstream(upstreams, draft)


def _cluster_names(action: Message) -> list[str]:
    weighted = action.child("weighted_clusters").children("clusters")
    return [share.text("name") for share in weighted] or [action.text("cluster")]


def _priority_of(message: Message) -> str:
    return "high" if message.text("priority").upper() in ("1", "HIGH") else "default"


def _endpoints(cluster: Message) -> list[Message]:
    return [
        host.child("endpoint", "address")
        for locality in cluster.child("load_assignment").children("endpoints")
        for host in locality.children("lb_endpoints")
    ]


def _check_cluster(cluster: Message, layout: Layout, draft: Draft) -> None:
    draft.account_for(cluster, fields.CLUSTER)
    draft.account_for(cluster.child("circuit_breakers"), fields.CIRCUIT_BREAKERS)
    draft.account_for(cluster.child("common_http_protocol_options"), fields.UPSTREAM_HTTP_OPTIONS)
    check_filters(cluster.children("filters"), [], draft)
    for node in cluster.entries("typed_extension_protocol_options").values():
        options = Message(node)
        draft.account_for(options, fields.CLUSTER_HTTP_OPTIONS)
        common = options.child("common_http_protocol_options")
        draft.account_for(common, fields.UPSTREAM_HTTP_OPTIONS)
        check_filters(options.children("http_filters"), [], draft)

    cluster_type = cluster.child("cluster_type")
    if cluster_type and cluster_type.text("name").rpartition(".")[2] not in _PLAIN_CLUSTER_TYPES:
        danger = "is a type of cluster that may pass the request on to others"
        draft.cannot_model(cluster_type.text("name"), cluster_type.node, danger, "cluster_type")
    for address in _endpoints(cluster):
        if _leads_back(address, layout):
            danger = "is a cluster that leads to another listener here, which may retry too"
            draft.cannot_model(cluster.text("name"), address.node, danger)


def _leads_back(address: Message, layout: Layout) -> bool:
    if "envoy_internal_address" in address:
        return True
    # These are compared as written, since an address is often left for a template to fill in.
    socket = address.child("socket_address")
    host, port = socket.get("address"), socket.get("port_value")
    if host is None or port is None:
        return False
    return host.is_word(*_OWN_ADDRESSES) and port.is_word(*layout.listener_ports)


def _read_cluster(
    cluster: Message, name: str, priority: str, runtime: Runtime, draft: Draft
) -> Upstream:
    thresholds = cluster.empty()
    for candidate in cluster.child("circuit_breakers").children("thresholds"):
        if _priority_of(candidate) == priority:
            thresholds = candidate
            break  # Envoy takes the first for each priority.
    draft.account_for(thresholds, fields.THRESHOLDS)
    prefix = f"circuit_breakers.{cluster.text('name', name)}.{priority}."
    return Upstream(
        connect_timeout=draft.seconds(cluster, "connect_timeout", 5),
        retry_limit=_retry_limit(thresholds, runtime, prefix, draft),
        breaker=_breaker(cluster, draft),
    )


def _retry_limit(
    thresholds: Message, runtime: Runtime, prefix: str, draft: Draft
) -> RetryLimit | None:
    """The runtime's keys that start with `prefix` replace the fields of these thresholds."""

    def overridden(message: Message, key_prefix: str, *field_names: str) -> Message:
        for name in field_names:
            if key_prefix + name in runtime:
                draft.notes.append(f"The runtime sets the cluster's {name}.")
                message = message.with_field(name, runtime[key_prefix + name])
        return message

    budget_prefix = f"{prefix}retry_budget."
    if "retry_budget" in thresholds or any(key.startswith(budget_prefix) for key in runtime):
        budget = thresholds.child("retry_budget")
        draft.account_for(budget, fields.RETRY_BUDGET)
        budget = overridden(budget, budget_prefix, "budget_percent", "min_retry_concurrency")
        return retries.read_budget(budget, "budget_percent", draft)
    thresholds = overridden(thresholds, prefix, "max_retries")
    return RetryLimit(Fraction(0), draft.count(thresholds, "max_retries", 3))


def _breaker(cluster: Message, draft: Draft) -> dict[str, str] | None:
    """Return the breaker that outlier detection amounts to if it can eject the only host."""
    if "outlier_detection" not in cluster:
        return None
    detection, balancing = cluster.child("outlier_detection"), cluster.child("common_lb_config")
    failures = detection.count("consecutive_5xx", 5)
    has_one_host = len(_endpoints(cluster)) == 1 and cluster.text("type", "STATIC") == "STATIC"
    never_panics = (
        "healthy_panic_threshold" in balancing
        and balancing.scalar("healthy_panic_threshold").number(0, 100) == 0
    )
    may_eject_all = detection.count("max_ejection_percent", 10) == 100
    may_eject_it = may_eject_all or detection.flag("always_eject_one_host")
    is_enforced = detection.count("enforcing_consecutive_5xx", 100) == 100
    acts_as_breaker = has_one_host and never_panics and may_eject_it and is_enforced
    if not acts_as_breaker or not 0 < failures <= MAX_WINDOW:
        draft.notes.append(retries.OUTLIER_NOTE)
        return None
    draft.notes.append(
        "Outlier detection can eject the only host, so it is modelled as a breaker. Envoy keeps a "
        "host out for longer than that: until its next sweep, and longer with each ejection."
    )
    return {
        "failures": "100%",
        "of": str(failures),
        "open": duration(draft.seconds(detection, "base_ejection_time", 30)),
        "trials": str(failures),
    }
