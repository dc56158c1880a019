"""The Envoy reader against Envoy, with a backend that acts and then fails in each way."""

import json
import socket
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple

import pytest

import envoy_configs
from envoy_configs import KEY_HEADER, STATUSES
from helpers import compute, study, write
from receipt_gap_workflow.study.measures import MEASURES
from servers import free_port, serving

pytestmark = pytest.mark.real

CONFIGS, CONFIGS_IN_A_PROCESS = 300, 30
HANG_SECONDS = 2.5
SLACK_SECONDS = 1.2  # for a busy machine; it is well below HANG_SECONDS
GRPC_STATUSES = ("grpc-1", "grpc-4", "grpc-8", "grpc-13", "grpc-14")
FAULTS = (*map(str, STATUSES), *GRPC_STATUSES, "drop", "hang", "header", "redirect")
BEFORE_ANY_WORK = ("409", "429", "grpc-8")  # as `window` says that it assumes


class Seen(NamedTuple):
    keys: list  # the key of each send; one that arrives late is still added
    seconds: float


class Backend:
    def __init__(self):
        self.keys_by_job = defaultdict(list)

    def __call__(self, request):
        fault = request.headers["x-fault"]
        self.keys_by_job[request.headers["x-job"]].append(request.headers[KEY_HEADER])
        if fault == "drop":
            return request.connection.shutdown(socket.SHUT_RDWR)
        if fault == "hang":
            time.sleep(HANG_SECONDS)
            return 200, b""
        if fault == "header":
            return 200, b"", ("x-try-again", "yes")
        if fault == "redirect":
            return 302, b"", ("location", f"http://{request.headers['host']}{request.path}")
        if fault in GRPC_STATUSES:
            return 200, b"", ("grpc-status", fault.removeprefix("grpc-"))
        return int(fault), b""


def send(drawn, fault, backend, job=None):
    job, began = job or f"{drawn.port}-{fault}", time.monotonic()
    headers = {"host": drawn.host, "x-fault": fault, "x-job": job, KEY_HEADER: "the-key"}
    connection = HTTPConnection("127.0.0.1", drawn.port, timeout=30)
    try:
        connection.request("POST", drawn.path, headers=headers)
        connection.getresponse().read()
    except (HTTPException, ConnectionError):
        pass  # Envoy may end a request by resetting it.
    finally:
        connection.close()
    return Seen(backend.keys_by_job[job], time.monotonic() - began)


def admin_page(address, path):
    connection = HTTPConnection(address, timeout=30)
    try:
        connection.request("GET", path)
        return connection.getresponse().read()
    finally:
        connection.close()


@pytest.fixture
def running(start_server):
    """Starts a backend and one Envoy, with what `draw(port, backend_port)` gives for each seed."""

    @contextmanager
    def start(draws):
        backend, ports = Backend(), set()
        while len(ports) < len(draws):
            ports.add(free_port())
        with serving(backend) as url:
            backend_port = int(url.rpartition(":")[2])
            drawn = [draw(port, backend_port) for draw, port in zip(draws, ports, strict=True)]

            def command(admin_port):
                config = write(json.dumps(envoy_configs.bootstrap(drawn, admin_port)), "all.json")
                return envoy_configs.envoy_command(config)

            with start_server(command, avoiding=ports) as admin:
                while b"LIVE" not in admin_page(admin, "/ready"):
                    time.sleep(0.05)
                yield drawn, backend, admin

    return start


def window(cli, file, route, *options):
    """What `window` says, or None if it refuses the file."""
    done = cli(
        "window", "--client", "envoy", "--config", file, "--route", route, "--json", *options
    )
    assert done.code != 2 or "the model has no rule" in done.err or "several fit" in done.err
    return None if done.code == 2 else json.loads(done.out)


def misreadings(without_key, with_key, seen_by_fault):
    for fault, seen in seen_by_fault.items():
        is_repeated = len(seen.keys) > 1 and fault not in BEFORE_ANY_WORK
        if len(seen.keys) > without_key["most_sends"]:
            yield f"{fault}: {len(seen.keys)} sends, past {without_key['most_sends']}"
        if is_repeated and without_key["safe"] is not False:
            yield f"{fault}: repeated, and not UNSAFE without a key"
        if is_repeated and set(seen.keys) != {"the-key"} and with_key["safe"] is not False:
            yield f"{fault}: the key was lost, and it is not UNSAFE"
        longest = without_key["longest_job"]
        if longest is not None and seen.seconds > longest + SLACK_SECONDS:
            yield f"{fault}: took {seen.seconds:.1f}s, past {longest}s"


def test_envoy_never_sends_more_than_window_allows(cli, running, capsys):
    counts, wrong = Counter(), []
    for first in range(9001, 9001 + CONFIGS, CONFIGS_IN_A_PROCESS):
        seeds = range(first, first + CONFIGS_IN_A_PROCESS)
        draws = [partial(envoy_configs.draw, seed) for seed in seeds]
        with running(draws) as (drawn, backend, _), ThreadPoolExecutor(len(seeds)) as threads:

            def try_each_fault(config, backend=backend):
                return {fault: send(config, fault, backend) for fault in FAULTS}

            seen = list(threads.map(try_each_fault, drawn))
        for seed, config, seen_by_fault in zip(seeds, drawn, seen, strict=True):
            assert any(each.keys for each in seen_by_fault.values()), seed
            file = write(json.dumps(envoy_configs.bootstrap([config])), "one.json")
            route = config.host + config.path
            without_key = window(cli, file, route)
            if without_key is None:
                counts["refused"] += 1
                continue
            with_key = window(cli, file, route, "--key", "per-operation", "--retention", "forever")
            wrong += [(seed, each) for each in misreadings(without_key, with_key, seen_by_fault)]
            most_seen = max(len(each.keys) for each in seen_by_fault.values())
            counts["read"] += 1
            counts["retried"] += most_seen > 1
            counts["exact"] += most_seen == without_key["most_sends"]
    with capsys.disabled():
        print(f"\nGenerated Envoy configs: {dict(counts)}")
    assert not wrong, "\n".join(map(str, wrong))
    # A reader that refused everything, or allowed any number of sends, would pass without these.
    assert counts["read"] > 0.6 * CONFIGS and counts["retried"] > 0.3 * CONFIGS
    assert counts["exact"] > 0.6 * counts["read"]


@pytest.mark.parametrize("seed", range(9401, 9413))
def test_a_config_dump_reads_as_its_bootstrap_file_does(cli, running, seed):
    with running([partial(envoy_configs.draw, seed)]) as ([config], _, admin):
        write(admin_page(admin, "/config_dump"), "dump.json")
    for route in (config.host + config.path, "1"):
        answers = [window(cli, file, route) for file in ("all.json", "dump.json")]
        expected, actual = (answer and answer | {"assumes": None} for answer in answers)
        assert actual == expected


def plain(route, cluster, runtime=None):
    """Draws one listener with one route."""

    def draw(port, backend_port):
        drawer = envoy_configs.Drawer(0)
        drawer.random = lambda: 0.999  # It then sets nothing that is optional.
        listener = drawer.listener(port)
        table = listener["filter_chains"][0]["filters"][0]["typed_config"]["route_config"]
        routes = [{"match": {"prefix": "/"}, "route": {"cluster": "api", **route}}]
        table["virtual_hosts"] = [{"name": "all", "domains": ["*"], "routes": routes}]
        clusters = [drawer.cluster("api", backend_port) | cluster]
        return envoy_configs.Drawn(listener, clusters, runtime or {}, port, "shop", "/pay")

    return draw


def predicted_sends(world):
    found = study(
        f"name: t\ntick: 1ms\nseeds: {{first: 9001, count: 1}}\ndefaults: {{{world}}}\n"
        "policies: [{preset: envoy, config: all.json}]"
    )
    values = compute(found.settings[0], found.seeds, False).values[0]
    return values[MEASURES.index("attempts")][0]


def test_a_runtime_key_lifts_the_limit_on_retries_at_once(running):
    policy = {"retry_on": "5xx", "num_retries": 2, "per_try_timeout": "1s"}
    runtime = {"circuit_breakers": {"api": {"default.max_retries": 1000}}}
    with (
        running([plain({"retry_policy": policy}, {}, runtime)]) as ([config], backend, _),
        ThreadPoolExecutor(50) as threads,
    ):
        seen = list(threads.map(lambda job: send(config, "hang", backend, str(job)), range(50)))
    world = "jobs: 50, job_interval: 0s, receiver: {processing: 2500ms}"
    assert sum(len(each.keys) for each in seen) == predicted_sends(world) == 150


@pytest.mark.parametrize(("panic_threshold", "expected"), [(0, 4), (50, 20)])
def test_outlier_detection_with_one_host_is_a_breaker(running, panic_threshold, expected):
    cluster = {
        "outlier_detection": {"consecutive_5xx": 4, "max_ejection_percent": 100},
        "common_lb_config": {"healthy_panic_threshold": {"value": panic_threshold}},
    }
    sends = 0
    with running([plain({}, cluster)]) as ([config], backend, _):
        for job in range(20):
            sends += len(send(config, "500", backend, str(job)).keys)
            time.sleep(0.1)  # Envoy ejects a host from another thread.
    world = "jobs: 20, job_interval: 100ms, receiver: {error_after_effect: 100%}"
    assert sends == predicted_sends(world) == expected
