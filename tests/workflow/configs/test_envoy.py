"""The Envoy reader. tests/real/test_real_configs.py holds it to Envoy itself."""

import json
from fractions import Fraction
from textwrap import indent

import pytest

from config_helpers import assumptions, layer, refusal
from receipt_gap.service.mechanisms import RetryBudget

HTTP = "type.googleapis.com/envoy.extensions.filters.http"
PLACES = ("bootstrap", "listener", "chain", "manager", "table", "host", "route", "action")
PLACES += ("policy", "cluster", "thresholds")


def config(**extra):
    """A bootstrap file with one route. Each of PLACES takes further fields."""
    extra = {place: {} for place in PLACES} | extra
    policy = {"retry_on": "5xx", "num_retries": 2} | extra["policy"]
    action = {"cluster": "api", "retry_policy": policy} | extra["action"]
    route = {"match": {"prefix": "/"}, "route": action} | extra["route"]
    host = {"domains": ["*"], "routes": [route]} | extra["host"]
    manager = {"route_config": {"virtual_hosts": [host]} | extra["table"]} | extra["manager"]
    chain = {"filters": [{"name": "http", "typed_config": manager}]} | extra["chain"]
    address = {"socket_address": {"port_value": 8080}}
    listener = {"address": address, "filter_chains": [chain]} | extra["listener"]
    breakers = {"thresholds": [extra["thresholds"]]}
    cluster = {"name": "api", "circuit_breakers": breakers} | extra["cluster"]
    resources = {"listeners": [listener], "clusters": [cluster]}
    return {"static_resources": resources} | extra["bootstrap"]


def http_filter(kind, **fields):
    return {"name": f"my-{kind}", "typed_config": {"@type": f"{HTTP}.{kind}.v3.Config", **fields}}


def with_filter(*filters, **extra):
    return config(manager={"http_filters": list(filters)}, **extra)


def runtime(keys):
    return {"layered_runtime": {"layers": [{"static_layer": keys}]}}


def endpoints(address, port):
    socket = {"socket_address": {"address": address, "port_value": port}}
    return {
        "load_assignment": {"endpoints": [{"lb_endpoints": [{"endpoint": {"address": socket}}]}]}
    }


@pytest.mark.parametrize("place", PLACES)
def test_an_unknown_field_anywhere_on_the_path_is_refused_until_it_is_accepted(place):
    unknown = config(**{place: {"send_twice": True}})
    assert "send_twice is unknown here" in refusal("envoy", unknown)
    assert "send_twice is unknown here, but is ignored" in assumptions(
        "envoy", unknown, "ignore: [sendTwice]"
    )


def test_one_message_names_every_setting_that_is_refused():
    message = refusal(
        "envoy",
        with_filter(
            http_filter("ext_authz"),
            http_filter("fault", delay={"fixed_delay": "1s"}),
            host={"request_mirror_policies": [{"cluster": "api"}]},
            route={"request_headers_to_remove": ["x-order", "cookie"]},
            policy={"rate_limited_retry_back_off": {}},
        ),
    )
    names = "request_mirror_policies, my-ext_authz, my-fault, x-order, rate_limited_retry_back_off"
    assert f"`ignore: [{names}]`" in message


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (with_filter({"name": "envoy.filters.http.cors", "config_discovery": {}}), "cors"),
        (with_filter(http_filter("lua") | {"name": "envoy.filters.http.cors"}), "cors"),
        (with_filter(http_filter("router", upstream_http_filters=[http_filter("lua")])), "my-lua"),
        (with_filter(http_filter("router", respect_expected_rq_timeout=True)), "respect_expected"),
        (config(route={"typed_per_filter_config": {"x": {"@type": f"{HTTP}.lua.v3.L"}}}), "[x]"),
        (config(listener={"listener_filters": [{"name": "acme.sniffer"}]}), "acme.sniffer"),
        (config(action={"max_grpc_timeout": "0s"}), "max_grpc_timeout"),
        (config(action={"internal_redirect_policy": {}}), "internal_redirect_policy"),
        (config(table={"internal_only_headers": ["x-request-id"]}), "x-request-id"),
        (config(cluster={"cluster_type": {"name": "envoy.clusters.aggregate"}}), "aggregate"),
        (config(cluster=endpoints("127.0.0.1", 8080)), "another listener"),
        (config(bootstrap=runtime({"upstream": {"retry_more": 1}})), "upstream.retry_more"),
        (config(bootstrap={"layered_runtime": {"layers": [{"rtds_layer": {}}]}}), "rtds_layer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_could_add_a_send_or_lengthen_a_call_is_refused(given, name):
    assert name in refusal("envoy", given)


def test_a_filter_counts_only_where_it_is_enabled():
    lua, off = http_filter("lua"), {"my-lua": {"disabled": True}}
    assert layer("envoy", with_filter(lua | {"disabled": True})).attempts == 3
    assert layer("envoy", with_filter(lua, route={"typed_per_filter_config": off})).attempts == 3
    on = {"my-lua": {"@type": "type.googleapis.com/envoy.config.route.v3.FilterConfig"}}
    switched_on = with_filter(
        lua | {"disabled": True},
        host={"typed_per_filter_config": off},
        route={"typed_per_filter_config": on},
    )
    assert "my-lua" in refusal("envoy", switched_on)


def test_what_can_only_refuse_a_request_is_listed():
    given = with_filter(
        http_filter("ratelimit"),
        http_filter("fault", abort={"http_status": 503}),
        thresholds={"max_requests": 5, "retry_budget": {"budget_interval": "1s"}},
    )
    listed = "my-ratelimit, my-fault, max_requests and a retry budget with budget_interval."
    assert listed in assumptions("envoy", given)
    assert layer("envoy", given).retry_budget is None


@pytest.mark.parametrize(
    ("extra", "deadline"),
    [
        ({"action": {"timeout": "0s"}}, 300_000),
        ({"action": {"timeout": "0s"}, "manager": {"stream_idle_timeout": "0s"}}, None),
        ({"action": {"idle_timeout": "0s"}, "manager": {"stream_idle_timeout": "1s"}}, 15_000),
        ({"action": {"timeout": "1s", "max_stream_duration": {}}}, 300_000),
        ({"manager": {"common_http_protocol_options": {"max_stream_duration": "4s"}}}, 4000),
        ({"action": {"timeout": "9s", "max_grpc_timeout": "9s"}}, 9000),
    ],
)
def test_the_first_timer_that_ends_the_request_is_the_deadline(extra, deadline):
    assert layer("envoy", config(**extra)).deadline == deadline


def test_a_default_that_a_fragment_cannot_show_is_unstated():
    assert set(layer("envoy", "timeout: 0s").unstated) == {"deadline", "connect_timeout"}
    assert layer("envoy", config(action={"timeout": "0s"})).unstated == ()


def test_the_runtime_overrides_the_config():
    keys = {"circuit_breakers.api.default": {"retry_budget.budget_percent": 50}}
    read = layer("envoy", config(bootstrap=runtime(keys | {"upstream.base_retry_backoff_ms": 900})))
    assert read.retry_budget == RetryBudget(Fraction(1, 2), 3)
    assert (read.backoff.base, read.backoff.cap) == (900, 9000)


def test_weighted_clusters_give_the_loosest_of_their_limits():
    shares = {"clusters": [{"name": "api"}, {"name": "canary"}]}
    given = config(action={"weighted_clusters": shares}, cluster={"connect_timeout": "9s"})
    canary = {"name": "canary", "circuit_breakers": {"thresholds": [{"max_retries": 40}]}}
    given["static_resources"]["clusters"].append(canary)
    read = layer("envoy", given)
    assert (read.connect_timeout, read.retry_budget) == (9000, RetryBudget(0, 40))


def host_with(retries, *domains, match=None):
    action = {"retry_policy": {"retry_on": "5xx", "num_retries": retries}}
    return {"domains": domains, "routes": [{"match": match or {"prefix": "/"}, "route": action}]}


HOSTS = {
    "virtual_hosts": [
        host_with(1, "*"),
        host_with(2, "shop.*"),
        host_with(3, "*.com"),
        host_with(4, "*.example.com"),
        host_with(5, "shop.example.com", "shop:81"),
    ]
}


@pytest.mark.parametrize(
    ("route", "retries"),
    [
        ("other/pay", 1),
        ("shop.test/pay", 2),
        ("shop.com/pay", 3),
        ("pay.example.com/", 4),
        ("https://Shop.Example.com/pay", 5),
        ("shop:81/pay", 5),
    ],
)
def test_the_virtual_host_is_the_one_that_fits_best(route, retries):
    assert layer("envoy", HOSTS, f"route: '{route}'").attempts == retries + 1


def test_routes_that_a_request_may_take_must_agree():
    assert "5 / (at shop.example.com)" in refusal("envoy", HOSTS, "route: /pay")
    alike = {"virtual_hosts": [host_with(3, "a"), host_with(3, "b")]}
    assert layer("envoy", alike, "route: /pay").attempts == 4


@pytest.mark.parametrize(
    ("match", "attempts"),
    [
        ({"safe_regex": {"regex": r"/pay/\d+"}}, 4),
        ({"safe_regex": {"regex": "/pay"}}, 2),
        ({"path": "/pay/7"}, 4),
        ({"prefix": "/pay/7?id"}, 2),
        ({"safe_regex": {"regex": "/pay/[[:digit:]]"}}, None),
        ({"prefix": "/pay", "headers": [{"name": ":method"}]}, None),
        ({"path_match_policy": {"name": "template"}}, None),
    ],
)
def test_the_first_route_that_fits_is_taken_and_a_doubt_is_a_question(match, attempts):
    routes = host_with(3, match=match)["routes"] + host_with(1)["routes"]
    given = ("envoy", {"routes": routes}, "route: '/pay/7?id=1'")
    if attempts:
        assert layer(*given).attempts == attempts
    else:
        assert "several fit" in refusal(*given)


@pytest.mark.parametrize("path", ["/api//pay", "/api/./pay", "/x/../pay", "/api%2Fpay"])
def test_a_path_that_the_proxy_may_normalise_is_refused(path):
    assert "may normalise this path" in refusal("envoy", config(), f"route: '{path}'")


def test_a_transcoded_request_is_routed_again_by_its_grpc_path():
    routes = host_with(3, match={"prefix": "/shop.Orders/"})["routes"] + host_with(1)["routes"]
    transcoding = with_filter(http_filter("grpc_json_transcoder"), host={"routes": routes})
    assert "several fit" in refusal("envoy", transcoding, "route: /v1/orders")
    assert layer("envoy", transcoding, "route: /shop.Orders/Create").attempts == 4
    keeps_route = http_filter("grpc_json_transcoder", match_incoming_request_route=True)
    given = with_filter(keeps_route, host={"routes": routes})
    assert layer("envoy", given, "route: /v1/orders").attempts == 2


def test_a_config_inside_a_kubernetes_config_map():
    manifest = (
        "kind: Deployment\nspec: {args: ['${SHELL}']}\n---\nkind: ConfigMap\ndata:\n"
        "  start.sh: 'envoy: [ -c'\n  envoy.yaml: |\n"
    )
    lua = indent(json.dumps(with_filter(http_filter("lua")), indent=1), "    ")
    assert "config.yaml:7: envoy.yaml:" in refusal("envoy", manifest + lua)
    assert layer("envoy", manifest + lua, "ignore: lua").attempts == 3


def test_a_template_matters_only_where_it_is_read():
    assert layer("envoy", config(cluster=endpoints("${HOST}", "${PORT}"))).attempts == 3
    assert "is a template" in refusal("envoy", config(policy={"retry_on": "${RETRY_ON}"}))


def test_a_listener_that_istio_generates():
    typed_struct = {
        "@type": "type.googleapis.com/udpa.type.v1.TypedStruct",
        "type_url": "type.googleapis.com/io.istio.http.peer_metadata.Config",
    }
    filters = [
        {"name": "istio.metadata_exchange", "typed_config": typed_struct},
        http_filter("grpc_stats"),
        {"name": "istio.alpn", "typed_config": {"@type": "x/istio.envoy.config.filter.http.alpn"}},
        http_filter("fault"),
        {"name": "istio.stats", "typed_config": {"@type": "x/stats.PluginConfig"}},
        http_filter("router"),
    ]
    given = config(
        manager={"http_filters": filters, "stream_idle_timeout": "0s"},
        action={"timeout": "0s", "max_grpc_timeout": "0s"},
        thresholds={"max_retries": 4294967295, "track_remaining": True},
    )
    assert (layer("envoy", given).attempts, layer("envoy", given).deadline) == (3, None)
