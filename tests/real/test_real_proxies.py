"""Each proxy's preset against the program. Envoy and the study read the same file."""

import json
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread

import pytest

from envoy_configs import envoy_command
from helpers import compute, study, write
from receipt_gap_workflow.study.measures import MEASURES
from servers import serving

pytestmark = pytest.mark.real

TYPES = "type.googleapis.com/envoy.extensions.filters"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log /dev/null;
events {{}}
http {{
  access_log off; client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream two {{ server {service} max_fails=0; server {service} max_fails=0; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass http://two; proxy_read_timeout 1s; }}
  }}
}}
"""
HAPROXY = """
defaults
  mode http
  timeout connect 1s
  timeout client 60s
  timeout server 1s
  retry-on all-retryable-errors
listen shop
  bind 127.0.0.1:{port}
  server only {service}
"""
# How the real service fails, and the same as a study's receiver.
FAULTS = {
    "slow": "processing: 5s",
    500: "error_before_effect: 100%",
    503: "incident: {from: 0s, to: 1h, unavailable: 100%}",
    "drop": "crash: 100%",
}


def envoy_config(port, service, route, cluster):
    def address(number):
        return {"socket_address": {"address": "127.0.0.1", "port_value": int(number)}}

    routes = [{"match": {"prefix": "/"}, "route": {"cluster": "api", **route}}]
    manager = {
        "@type": f"{TYPES}.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "shop",
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": routes}]},
        "http_filters": [
            {"name": "router", "typed_config": {"@type": f"{TYPES}.http.router.v3.Router"}}
        ],
    }
    chains = [{"filters": [{"name": "http", "typed_config": manager}]}]
    hosts = [{"lb_endpoints": [{"endpoint": {"address": address(service.split(":")[1])}}]}]
    api = {"name": "api", "load_assignment": {"cluster_name": "api", "endpoints": hosts}}
    listeners = [{"address": address(port), "filter_chains": chains}]
    return json.dumps({"static_resources": {"listeners": listeners, "clusters": [api | cluster]}})


def envoy(route, cluster=None):
    def command(port, service):
        config = write(envoy_config(port, service, route, cluster or {}), "envoy.json")
        return envoy_command(config)

    return command, "preset: envoy, config: envoy.json"


def nginx(port, service):
    config = write(NGINX.format(port=port, service=service), "nginx.conf")
    return "nginx", "-p", Path.cwd(), "-e", "/dev/null", "-c", config.resolve()


def haproxy(port, service):
    return "haproxy", "-db", "-f", write(HAPROXY.format(port=port, service=service), "proxy.cfg")


def retries(count, each="1s", on="5xx"):
    return {"retry_policy": {"retry_on": on, "num_retries": count, "per_try_timeout": each}}


def is_confirmed(address, job, patience=30):
    connection = HTTPConnection(address, timeout=patience)
    try:
        connection.request("PUT", f"/{job}")
        return connection.getresponse().status == 200
    except TimeoutError:
        return False
    finally:
        connection.close()


@pytest.fixture
def through(start_server):
    @contextmanager
    def start(proxy, answer):
        with (
            serving(answer) as url,
            start_server(lambda port: proxy(port, url.removeprefix("http://"))) as address,
        ):
            yield address

    return start


def failing(fault, sends):
    def answer(request):
        sends[request.path] += 1
        if fault == "drop":
            return request.connection.shutdown(socket.SHUT_RDWR)
        time.sleep(5 * (fault == "slow"))
        return (200 if fault == "slow" else fault), {}, ("Retry-After", 1)

    return answer


def predicted(world, layers, seeds=1):
    found = study(
        f"name: t\ntick: 1ms\nseeds: {{first: 9001, count: {seeds}}}\ndefaults: {{{world}}}\n"
        f"policies: [{{name: p, layers: [{layers}]}}]"
    )
    return dict(
        zip(MEASURES, compute(found.settings[0], found.seeds, True).values[0], strict=False)
    )


@pytest.mark.parametrize(
    ("route", "jobs", "patience", "expected"),
    [
        (retries(2), 100, 30, 106),
        (retries(2), 1, 0.5, 1),
        (retries(9, "4s"), 1, 30, 4),
        (retries(2) | {"timeout": "1s"}, 1, 30, 1),
        (retries(2) | {"hedge_policy": {"hedge_on_per_try_timeout": True}}, 1, 30, 3),
    ],
    ids=["three at once", "the caller leaves", "the route's 15s", "no room to retry", "hedging"],
)
def test_envoy_with_a_slow_service(through, route, jobs, patience, expected):
    (proxy, layer), sends = envoy(route), Counter()
    with through(proxy, failing("slow", sends)) as address, ThreadPoolExecutor(jobs) as threads:
        confirmed = sum(threads.map(lambda job: is_confirmed(address, job, patience), range(jobs)))
        time.sleep(1.5 * (patience < 1))
    own = predicted(
        f"jobs: {jobs}, job_interval: 0s, receiver: {{processing: 5s}}",
        f"{{attempts: 1, timeout: {patience}s}}, {{{layer}}}",
    )
    assert sends.total() == own["attempts"][0] == expected
    assert (sends.total() - jobs, confirmed) == (own["duplicates"][0], own["confirmed"][0])


PROXIES = {
    "envoy": (envoy(retries(1))[0], "preset: envoy, timeout: 1s"),
    **{f"envoy on {on}": envoy(retries(2, on=on)) for on in ("reset", "gateway-error")},
    "nginx": (nginx, "preset: nginx, timeout: 1s"),
    "haproxy": (haproxy, "preset: haproxy, timeout: 1s"),
}


@pytest.mark.parametrize("name", PROXIES)
def test_what_each_proxy_retries(through, name):
    (proxy, layer), seen, expected = PROXIES[name], {}, {}
    for fault in (*FAULTS, 409, 429):
        with through(proxy, failing(fault, sends := Counter())) as address:
            is_confirmed(address, 0)
        seen[fault] = sends.total()
        own = predicted(
            f"jobs: 1, receiver: {{{FAULTS.get(fault, '')}}}, delay: 1ms", f"{{{layer}}}"
        )
        expected[fault] = own["attempts"][0]
    retry_on = study(Path("study.yaml").read_text()).settings[0].policies[0].layers[0].retry_on
    assert not {"in_progress", "throttled"} & set(retry_on)
    if "refused" in retry_on:  # the model cannot tell a 503 from a connection that failed
        assert seen.pop(503) == 1 < expected.pop(503)
    assert seen == expected


@contextmanager
def workers(count, work, pause, effects):
    """A service whose workers take requests in order, and stop for a span of time."""
    waiting, began = SimpleQueue(), time.monotonic()

    def serve():
        while item := waiting.get():
            time.sleep(work)
            if pause[0] <= (now := time.monotonic() - began) < pause[1]:
                time.sleep(pause[1] - now)
            effects[item[0]] += 1
            item[1].set()

    def answer(request):
        waiting.put((request.path, done := Event()))
        done.wait()
        return 200, {}

    threads = [Thread(target=serve, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    yield answer
    for _ in threads:
        waiting.put(None)
    for thread in threads:
        thread.join()


@pytest.mark.parametrize("most", [3, 10_000], ids=["a budget", "no budget"])
def test_a_real_storm(through, capsys, most):
    proxy, layer = envoy(retries(2), {"circuit_breakers": {"thresholds": [{"max_retries": most}]}})
    effects, served = Counter(), []
    with (
        through(proxy, lambda request: served[0](request)) as address,
        workers(8, 0.1, (2, 6), effects) as answer,  # its clock starts once the proxy is up
        ThreadPoolExecutor(200) as threads,
    ):
        served.append(answer)
        began, asked = time.monotonic(), []
        for job in range(600):
            time.sleep(max(began + job / 40 - time.monotonic(), 0))
            asked.append(threads.submit(is_confirmed, address, job))
    seen = {
        "attempts": effects.total(),
        "duplicates": effects.total() - len(effects),
        "confirmed": sum(own.result() for own in asked),
    }
    own = predicted(
        "jobs: 600, job_interval: 25ms, "
        "receiver: {workers: 8, processing: 100ms, pause: {from: 2s, to: 6s}}",
        f"{{{layer}}}",
        seeds=20,
    )
    with capsys.disabled():
        print(f"\nEnvoy, {most} retries at once:", {m: (int(own[m].mean()), seen[m]) for m in seen})
    assert seen == {m: pytest.approx(own[m].mean(), rel=0.05, abs=15) for m in seen}
