"""The proxies' presets against the programs: budgets, idle calls, sidecars and waits."""

import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import count
from threading import Barrier

import pytest

from envoy_configs import envoy_command
from helpers import compute, study, write
from receipt_gap.service import runs
from servers import serving

pytestmark = pytest.mark.real

ENVOY = """
static_resources:
  listeners:
    - address: {{socket_address: {{address: 127.0.0.1, port_value: {port}}}}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": {types}.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: shop
                stream_idle_timeout: {idle}
                http_filters:
                  - {{name: router, typed_config: {{"@type": {types}.http.router.v3.Router}}}}
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes: [{{match: {{prefix: /}}, route: {{cluster: api, {route}}}}}]
  clusters:
    - name: api
      circuit_breakers: {{thresholds: [{{{limits}}}]}}
      load_assignment:
        cluster_name: api
        endpoints:
          - lb_endpoints:
              - endpoint: {{address: {{socket_address: {{address: 127.0.0.1, port_value: {to}}}}}}}
"""
HAPROXY = """
defaults
  mode http
  timeout connect {connect}
  timeout client 60s
  timeout server 1s
listen shop
  bind 127.0.0.1:{port}
  server only 127.0.0.1:{to}
"""


@pytest.fixture
def envoy(start_server):
    def start(to, route="", limits="", idle="300s"):
        def command(port):
            parts = {"route": route, "limits": limits, "idle": idle, "to": to.rpartition(":")[2]}
            text = ENVOY.format(
                port=port, types="type.googleapis.com/envoy.extensions.filters", **parts
            )
            config = write(text, f"{port}.yaml")
            return envoy_command(config)

        return start_server(command)

    return start


def post(address, headers=()):
    """The seconds until the answer."""
    connection, began = HTTPConnection(address, timeout=30), time.monotonic()
    connection.request("POST", "/pay", headers=dict(headers))
    connection.getresponse()
    connection.close()
    return time.monotonic() - began


def predicted(world, layer):
    """The run of one seed."""
    found = study(
        "name: t\ntick: 1ms\nseeds: {first: 9001, count: 1}\n"
        f"defaults: {{{world}}}\npolicies: [{{{layer}}}]"
    )
    return compute(found.settings[0], found.seeds, compiled=False).measured[0]


def test_envoys_budget_leaves_out_the_calls_that_wait_to_retry(envoy, capsys):
    """100 open calls fail 10 ms apart, and then wait for 2 s or more, as Retry-After asks.

    They are spaced because Envoy goes on counting requests whose answers it reads in one batch.
    """
    sends, together = count(), Barrier(100)

    def answer(request):
        if next(sends) < 100:
            time.sleep(together.wait(20) / 100)
        return 503, {}, ("Retry-After", 2)

    waits = "rate_limited_retry_back_off: {reset_headers: [{name: Retry-After, format: SECONDS}]}"
    route = f"retry_policy: {{retry_on: 5xx, num_retries: 1, {waits}}}"
    limits = "retry_budget: {budget_percent: {value: 50}, min_retry_concurrency: 3}"
    with (
        serving(answer) as url,
        envoy(url, route, limits) as address,
        ThreadPoolExecutor(100) as threads,
    ):
        list(threads.map(post, [address] * 100))
    run = predicted(
        "jobs: 100, job_interval: 10ms, receiver: {processing: 2s, error_before_effect: 100%}",
        "preset: envoy, waits: [2s], retry_budget: {share: 50%, least: 3}",
    )
    retries = run.totals["attempts"][0] - 100, next(sends) - 100
    with capsys.disabled():
        print("\nEnvoy's retries under a budget of 50%: predicted {}, observed {}".format(*retries))
    assert retries[0] == pytest.approx(retries[1], abs=3)


def test_envoys_idle_timeout_ends_a_call_whatever_its_retries(envoy):
    """The idle timeout is shortened here, so the study gives it as the deadline."""
    sends = count()

    def answer_too_late(request):
        next(sends)
        time.sleep(1)

    route = "timeout: 0s, retry_policy: {retry_on: 5xx, num_retries: 20, per_try_timeout: 0.8s}"
    with (
        serving(answer_too_late) as url,
        envoy(url, route, idle="2s") as address,
    ):
        seconds = post(address)
    run = predicted(
        "jobs: 1, receiver: {processing: 1s}",
        "preset: envoy, attempts: 21, timeout: 800ms, deadline: 2s",
    )
    assert (next(sends), seconds) == (run.totals["attempts"][0], pytest.approx(2, abs=0.4))


def test_a_receiving_sidecar_makes_a_broken_connection_retriable(envoy):
    sends = Counter()

    def drop(request):
        sends[request.path] += 1
        request.connection.shutdown(socket.SHUT_RDWR)

    usual = "connect-failure,refused-stream,unavailable,cancelled"
    route = f"retry_policy: {{retry_on: '{usual}', num_retries: 2}}"
    with serving(drop) as url, envoy(url) as receiving, envoy(receiving, route) as sending:
        post(sending, {"Content-Type": "application/grpc"})
    run = predicted("jobs: 1, receiver: {crash: 100%}", "preset: istio")
    assert sends.total() == run.totals["attempts"][0] == 3


@pytest.mark.parametrize("connect", ["300ms", "5s"])
def test_haproxy_waits_after_a_refused_connection(start_server, connect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # it never listens, so each connection is refused

        def command(port):
            text = HAPROXY.format(port=port, to=closed.getsockname()[1], connect=connect)
            return "haproxy", "-db", "-f", write(text, "proxy.cfg")

        with start_server(command) as address:
            seconds = post(address)
    [point] = study(
        "name: t\ntick: 1ms\nseeds: 1\ndefaults: {jobs: 1, receiver: {unavailable: 100%}}\n"
        f"policies: [{{preset: haproxy, timeout: 1s, connect_timeout: {connect}}}]"
    ).settings
    run = runs.run(point.world, *point.policies, range(1), False, watch=runs.Watch(range(1)))
    assert seconds == pytest.approx(run.events["tick"].max() / 1000, abs=0.25)
