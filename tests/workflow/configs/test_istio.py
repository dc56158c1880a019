"""The Istio reader. The expected values come from reading Istio's source."""

import pytest
import yaml

from config_helpers import assumptions, layer, refusal

PAYMENTS = "payments.prod.svc.cluster.local"
RETRIES = {"attempts": 3, "retryOn": "5xx"}


def resource(kind, name="it", namespace="prod", created=None, **spec):
    metadata = {"name": name, "namespace": namespace, "creationTimestamp": created}
    return {
        "apiVersion": "networking.istio.io/v1",
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
    }


def service(destination=None, **route):
    destinations = [{"destination": {"host": "payments"} | (destination or {})}]
    return resource("VirtualService", hosts=["payments"], http=[{"route": destinations} | route])


def connects_in(seconds):
    return {"connectionPool": {"tcp": {"connectTimeout": f"{seconds}s"}}}


def rule(seconds, host=PAYMENTS, **more):
    return resource("DestinationRule", host=host, trafficPolicy=connects_in(seconds), **more)


def file_of(*resources):
    return yaml.safe_dump_all(resources)


@pytest.mark.parametrize(
    ("rules", "seconds"),
    [
        ([rule(1, "payments")], 1),
        ([rule(1, "payments", namespace="staging")], 10),
        ([rule(1, "payments.prod")], 10),
        ([rule(1, namespace="staging")], 10),
        ([rule(1, "*.local"), rule(2, "*.prod.svc.cluster.local")], 2),
        ([rule(3, "*.local"), rule(2)], 2),
        ([rule(3, namespace="istio-system"), rule(2, "*.local")], 2),
        ([rule(3, "*.local", namespace="istio-system")], 3),
        ([rule(3, namespace="istio-system", exportTo=["."])], 10),
        ([rule(3, created="2026-02-01T00:00:00Z"), rule(2, created="2026-01-01T00:00:00Z")], 2),
        ([rule(2), rule(3)], 3),
        ([resource("DestinationRule", host=PAYMENTS), rule(2)], 2),
        ([rule(2, workloadSelector={"matchLabels": {"app": "a"}})], 10),
    ],
)
def test_which_destination_rule_applies(rules, seconds):
    assert layer("istio", file_of(service(), *rules)).connect_timeout == 1000 * seconds


@pytest.mark.parametrize(
    ("destination", "seconds"),
    [
        ({"port": {"number": 80}}, 1),
        ({"port": {"number": 81}}, 4),
        ({}, 4),
        ({"subset": "v2", "port": {"number": 81}}, 2),
    ],
)
def test_a_subsets_or_a_ports_settings_replace_the_rules(destination, seconds):
    by_port = rule(1)
    by_port["spec"]["trafficPolicy"]["portLevelSettings"] = [
        {"port": {"number": 81}} | connects_in(4)
    ]
    subsets = [{"name": "v2", "trafficPolicy": connects_in(2)}]
    text = file_of(
        service(destination), by_port, resource("DestinationRule", host=PAYMENTS, subsets=subsets)
    )
    assert layer("istio", text).connect_timeout == 1000 * seconds


def delegating(**root):
    route = {"name": "pay", "match": [{"uri": {"prefix": "/pay"}}], "delegate": {"name": "child"}}
    children = [
        {
            "name": "refund",
            "match": [{"uri": {"prefix": "/pay/refund"}}],
            "retries": {"attempts": 1},
        },
        {"name": "charge"},
    ]
    return (
        resource("VirtualService", "root", hosts=["shop"], http=[route | root, {"name": "rest"}]),
        resource("VirtualService", "child", http=children),
    )


@pytest.mark.parametrize(
    ("route", "attempts", "deadline"),
    [
        ("charge", 4, 9000),
        ("pay-charge", 4, 9000),
        ("/pay/7", 4, 9000),
        ("shop/pay/refund", 2, 9000),
        ("/other", 3, None),
    ],
)
def test_a_delegate_inherits_what_it_does_not_set(route, attempts, deadline):
    read = layer("istio", file_of(*delegating(retries=RETRIES, timeout="9s")), f"route: {route}")
    assert (read.attempts, read.deadline) == (attempts, deadline)


def test_a_delegate_and_its_root_are_needed_together():
    root, child = delegating(mirror={"host": "copy"})
    assert "mirror sends copies" in refusal("istio", file_of(root, child), "route: charge")
    assert "is not in the file" in refusal("istio", file_of(root), "route: /pay")
    assert "from a root that is not in the file" in refusal(
        "istio", file_of(child), "route: charge"
    )


def test_one_message_names_every_setting_that_is_refused():
    changes = {"request": {"set": {"x-envoy-max-retries": "9"}}}
    route = service(
        {"host": "istio-egressgateway"},
        fault={"delay": {"fixedDelay": "5s"}},
        headers=changes,
        later=1,
    )
    text = file_of(route, resource("EnvoyFilter"), resource("WasmPlugin"))
    names = "EnvoyFilter, WasmPlugin, later, fault, x-envoy-max-retries, istio-egressgateway"
    assert f"ignore: [{names}]" in refusal("istio", text)
    assert layer("istio", text, f"ignore: [{names}]").attempts == 3


def test_a_header_that_one_destination_removes_takes_the_key_away():
    route = service()
    route["spec"]["http"][0]["route"][0]["headers"] = {"request": {"remove": ["Idempotency-Key"]}}
    assert layer("istio", file_of(route), "key: per-operation").key == "none"


def test_a_gateways_route_is_said_not_to_apply_inside_the_mesh():
    at_gateway = service()
    at_gateway["spec"]["gateways"] = ["public"]
    assert "through the gateway public" in assumptions("istio", file_of(at_gateway))


def test_an_abort_is_listed_as_an_assumption():
    text = file_of(service(fault={"abort": {"httpStatus": 503}}))
    assert "taken never to do so: abort" in assumptions("istio", text)


def test_ignoring_a_delay_does_not_hide_the_rest_of_the_fault():
    text = file_of(service(fault={"delay": {"fixedDelay": "1s"}, "repeat": 2}))
    assert "repeat is unknown here" in refusal("istio", text, "ignore: [delay]")


def test_the_meshs_own_defaults_apply_to_a_route_with_no_retries():
    mesh = yaml.safe_dump({"defaultHttpRetryPolicy": {"attempts": 6}, "connectTimeout": "2s"})
    config_map = {"kind": "ConfigMap", "data": {"mesh": mesh}}
    listing = {"kind": "List", "items": [service(), config_map]}
    assert (layer("istio", listing).attempts, layer("istio", listing).connect_timeout) == (7, 2000)
    assert layer("istio", file_of(service(retries=RETRIES), config_map)).attempts == 4


@pytest.mark.parametrize("retries", [None, {"attempts": 3, "retryOn": "503"}])
def test_a_broken_connection_is_retried_since_the_receiving_sidecar_reports_it(retries):
    read = layer("istio", file_of(service(retries=retries)))
    assert read.retry_on == ("unavailable",) and read.retries_broken
