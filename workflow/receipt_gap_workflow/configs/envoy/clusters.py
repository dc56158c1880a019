"""Reading an Envoy cluster: its connect timeout, its limit on retries and its outlier detection."""

from fractions import Fraction

from receipt_gap.service.mechanisms.breaker import MAX_WINDOW
from receipt_gap_workflow.configs.envoy import fields
from receipt_gap_workflow.configs.envoy.filters import check_filters
from receipt_gap_workflow.configs.envoy.layout import Layout
from receipt_gap_workflow.configs.envoy.runtime import Runtime
from receipt_gap_workflow.configs.messages import Message
from receipt_gap_workflow.configs.reading import Reading, duration
from receipt_gap_workflow.configs.upstreams import (
    ISTIO_CONNECT_TIMEOUT,
    OUTLIER_NOTE,
    RetryLimit,
    Upstream,
    set_upstream,
)

# These only find hosts. Others, such as an aggregate, pass the request on to further clusters.
_PLAIN_CLUSTER_TYPES = ("dns", "strict_dns", "logical_dns", "dynamic_forward_proxy", "original_dst")
_OWN_ADDRESSES = ("127.0.0.1", "localhost", "0.0.0.0", "::1", "::")


def is_from_istio(action: Message) -> bool:
    """Return whether a route sends to a cluster that is named as Istio names them."""
    return any(name.startswith(("outbound|", "inbound|")) for name in _cluster_names(action))


def read_clusters(action: Message, layout: Layout, runtime: Runtime, reading: Reading) -> None:
    """Set the layer's keys from every cluster to which a route may send."""
    priority = _priority_of(action)
    upstreams = []
    for name in _cluster_names(action):
        # A name is empty where the request chooses the cluster, and a fragment may give none.
        clusters = [
            cluster for cluster in layout.clusters if not name or cluster.text("name") in (name, "")
        ]
        for cluster in clusters:
            _check_cluster(cluster, layout, reading)
            upstreams.append(_read_cluster(cluster, name, priority, runtime, reading))
        if clusters:
            continue
        reading.unstated.append("connect_timeout")
        absent = f"The file has no cluster {name}".strip()
        if is_from_istio(action):
            reading.notes.append(f"{absent}, so it has Istio's defaults.")
            upstreams.append(Upstream(ISTIO_CONNECT_TIMEOUT, None))
        else:
            reading.notes.append(f"{absent}, so it has Envoy's defaults.")
            upstreams.append(_read_cluster(action.empty(), name, priority, runtime, reading))
    set_upstream(upstreams, reading)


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


def _check_cluster(cluster: Message, layout: Layout, reading: Reading) -> None:
    reading.account_for(cluster, fields.CLUSTER)
    reading.account_for(cluster.child("circuit_breakers"), fields.CIRCUIT_BREAKERS)
    reading.account_for(cluster.child("common_http_protocol_options"), fields.UPSTREAM_HTTP_OPTIONS)
    check_filters(cluster.children("filters"), [], reading)
    for node in cluster.entries("typed_extension_protocol_options").values():
        options = Message(node)
        reading.account_for(options, fields.CLUSTER_HTTP_OPTIONS)
        common = options.child("common_http_protocol_options")
        reading.account_for(common, fields.UPSTREAM_HTTP_OPTIONS)
        check_filters(options.children("http_filters"), [], reading)

    cluster_type = cluster.child("cluster_type")
    if cluster_type and cluster_type.text("name").rpartition(".")[2] not in _PLAIN_CLUSTER_TYPES:
        danger = "is a type of cluster that may pass the request on to others"
        reading.cannot_model(cluster_type.text("name"), cluster_type.node, danger, "cluster_type")
    for address in _endpoints(cluster):
        if _leads_back(address, layout):
            danger = "is a cluster that leads to another listener here, which may retry too"
            reading.cannot_model(cluster.text("name"), address.node, danger)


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
    cluster: Message, name: str, priority: str, runtime: Runtime, reading: Reading
) -> Upstream:
    thresholds = cluster.empty()
    for candidate in cluster.child("circuit_breakers").children("thresholds"):
        if _priority_of(candidate) == priority:
            thresholds = candidate
            break  # Envoy takes the first for each priority.
    reading.account_for(thresholds, fields.THRESHOLDS)
    prefix = f"circuit_breakers.{cluster.text('name', name)}.{priority}."
    overrides = {
        key.removeprefix(prefix): runtime[key] for key in runtime if key.startswith(prefix)
    }
    return Upstream(
        connect_timeout=reading.seconds(cluster, "connect_timeout", 5),
        retry_limit=_retry_limit(thresholds, overrides, reading),
        breaker=_breaker(cluster, reading),
    )


def _retry_limit(thresholds: Message, overrides: Runtime, reading: Reading) -> RetryLimit | None:
    """`overrides` are the runtime's keys for these thresholds, which replace the config's."""

    def count(message: Message, name: str, key: str) -> int:
        if key not in overrides:
            return reading.count(message, name, 3)
        reading.notes.append(f"The runtime sets the cluster's {name}.")
        return overrides[key].count(0, 2**32)

    has_budget = any(key.startswith("retry_budget.") for key in overrides)
    if not has_budget and "retry_budget" not in thresholds:
        return RetryLimit(Fraction(0), count(thresholds, "max_retries", "max_retries"))

    budget = thresholds.child("retry_budget")
    reading.account_for(budget, fields.RETRY_BUDGET)
    if budget.seconds("budget_interval"):
        reading.limits.append("a retry budget with budget_interval")
        return None
    if "retry_budget.budget_percent" in overrides:
        percent = overrides["retry_budget.budget_percent"].number(0, 100)
    elif "budget_percent" in budget:
        percent = budget.scalar("budget_percent").number(0, 100)
    else:
        reading.defaults.append("budget_percent 20")
        percent = Fraction(20)
    least = count(budget, "min_retry_concurrency", "retry_budget.min_retry_concurrency")
    return RetryLimit(percent, least)


def _breaker(cluster: Message, reading: Reading) -> dict[str, str] | None:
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
    may_eject_it = detection.count("max_ejection_percent", 10) == 100 or detection.flag(
        "always_eject_one_host"
    )
    is_enforced = detection.count("enforcing_consecutive_5xx", 100) == 100
    if not (
        has_one_host
        and never_panics
        and may_eject_it
        and is_enforced
        and 0 < failures <= MAX_WINDOW
    ):
        reading.notes.append(OUTLIER_NOTE)
        return None
    reading.notes.append(
        "Outlier detection can eject the only host, so it is modelled as a breaker. Envoy keeps a "
        "host out for longer than that: until its next sweep, and longer with each ejection."
    )
    return {
        "failures": "100%",
        "of": str(failures),
        "open": duration(reading.seconds(detection, "base_ejection_time", 30)),
        "trials": str(failures),
    }
