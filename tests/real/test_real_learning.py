"""`learn` on the traces and logs of real programs: it learns at one timeout, and predicts another.

The test decides how long each charge takes. Each such time is at least 0.5 s from each timeout, so
a busy machine does not change which attempts time out.
"""

import json
import re
import subprocess
import sys
import time
from base64 import b64decode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest
import urllib3
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from envoy_configs import EXTENSIONS, envoy_command
from helpers import write
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.study.study_file import read_study
from servers import serving
from test_real_proxies import NGINX, envoy_config, retries

pytestmark = pytest.mark.real

JOBS, PER_SECOND, SHORT, LONG = 200, 25, 1, 2.5
CHARGE_SECONDS = [0.05] * 14 + [1.6] * 4 + [3.2] * 2
ENVOY_FIELDS = "START_TIME DURATION RESPONSE_CODE RESPONSE_FLAGS UPSTREAM_REQUEST_ATTEMPT_COUNT"
NGINX_FIELDS = "msec request_id request status request_time upstream_status upstream_response_time"


def collect(request, lines):
    """Keep an export as a line of OTLP JSON, which is protobuf's JSON with its IDs in hex."""
    if "Transfer-Encoding" in request.headers:
        while size := int(request.rfile.readline(), 16):
            request.body += request.rfile.read(size + 2)[:-2]
        request.rfile.readline()
    export = ExportTraceServiceRequest.FromString(request.body)
    line = json.dumps(MessageToDict(export, use_integers_for_enums=True))
    ids = r'("(?:traceId|spanId|parentSpanId)": ")([^"]*)'
    lines.append(re.sub(ids, lambda match: match[1] + b64decode(match[2]).hex(), line) + "\n")
    return 200, b""


def envoy(port, service, collector, timeout, has_attempt_spans):
    many = {"circuit_breakers": {"thresholds": [{"max_retries": 1000}]}}
    config = json.loads(envoy_config(port, service, retries(2, f"{timeout}s"), many))
    resources = config["static_resources"]
    [cluster] = json.loads(envoy_config(port, collector, {}, {}))["static_resources"]["clusters"]
    resources["clusters"].append(cluster | {"name": "collector"})
    manager = resources["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]
    uri = {"uri": f"http://{collector}/v1/traces", "cluster": "collector", "timeout": "30s"}
    tracer = {"@type": "type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig"}
    tracer |= {"service_name": "gateway", "http_service": {"http_uri": uri}}
    provider = {"name": "otel", "typed_config": tracer}
    manager["tracing"] = {"provider": provider, "spawn_upstream_span": has_attempt_spans}
    flush = {"tracing.opentelemetry.flush_interval_ms": 200}
    config["layered_runtime"] = {"layers": [{"name": "static", "static_layer": flush}]}

    def log(path):
        fields = {name.lower(): f"%{name}%" for name in ENVOY_FIELDS.split()}
        fields |= {"request_id": "%REQ(X-REQUEST-ID)%", "method": "%REQ(:METHOD)%"}
        file = {"@type": f"{EXTENSIONS}.access_loggers.file.v3.FileAccessLog", "path": path}
        return [{"name": "file", "typed_config": file | {"log_format": {"json_format": fields}}}]

    manager["access_log"] = log(f"requests-{timeout}.log")
    manager["http_filters"][0]["typed_config"]["upstream_log"] = log(f"attempts-{timeout}.log")
    path = write(json.dumps(config), "envoy.json")
    return *envoy_command(path), "--file-flush-interval-msec", 100


def nginx(port, service, collector, timeout, has_attempt_spans):
    fields = json.dumps({name: f"${name}" for name in NGINX_FIELDS.split()})
    log = f"log_format j escape=json '{fields}'; access_log requests-{timeout}.log j;"
    config = NGINX.format(port=port, service=service).replace("access_log off;", log)
    retry = f"{1000 * timeout:.0f}ms; proxy_next_upstream timeout non_idempotent;"
    path = write(config.replace("1s;", retry), "nginx.conf")
    return "nginx", "-p", Path.cwd(), "-e", "/dev/null", "-c", path.resolve()


def orders():
    """Return orders in which each attempt, however many came before, has just the same chances."""
    random, made = Random(1), [{"id": f"order-{n:04}", "seconds": []} for n in range(JOBS)]
    for _ in range(3):
        made.sort(key=lambda order: order["seconds"])
        for start in range(0, JOBS, len(CHARGE_SECONDS)):
            dealt = random.sample(CHARGE_SECONDS, len(CHARGE_SECONDS))
            for order, seconds in zip(made[start:], dealt, strict=False):
                order["seconds"].append(seconds)
    random.shuffle(made)
    return made


def send(address, order):
    return urllib3.request(
        "POST", f"http://{address}/orders", json=order, retries=False, timeout=60
    )


def run(start_server, proxy, timeout, has_attempt_spans=True):
    """Send the orders, write the traces, and return how often each order was really charged."""
    lines, shop = [], Path(__file__).with_name("traced_shop.py")
    with (
        serving(lambda request: collect(request, lines)) as url,
        start_server(
            lambda port: [sys.executable, shop, port, url], stderr=subprocess.DEVNULL
        ) as service,
        start_server(
            lambda port: proxy(
                port, service, url.removeprefix("http://"), timeout, has_attempt_spans
            )
        ) as address,
        ThreadPoolExecutor(JOBS) as threads,
    ):
        sent = []
        for order in orders():
            sent.append(threads.submit(send, address, order))
            time.sleep(1 / PER_SECOND)
        assert {each.result().status for each in sent} == {200, 504} or timeout == LONG
        charges = urllib3.request("GET", f"http://{service}/charges", timeout=60).json()
        deadline = time.monotonic() + 30
        while Path(f"requests-{timeout}.log").read_text().count("\n") < JOBS or (
            proxy is envoy and "".join(lines).count('"ingress"') < JOBS
        ):
            assert time.monotonic() < deadline
            time.sleep(0.1)
    write("".join(lines), f"traces-{timeout}.jsonl")
    return Counter(charges)


def learn(cli, *files):
    Path("study.yaml").unlink(missing_ok=True)
    done = cli("learn", *files, "--json")
    assert done.code == 0, done.err
    return json.loads(done.out)


def predicted_at(timeout):
    """Return the sends and the jobs with a duplicate that the learned study gives at a timeout."""
    text, changes = re.subn(
        r"timeout: \d+ms", f"timeout: {timeout}s", Path("study.yaml").read_text()
    )
    assert changes == 1
    case = next(read_study(write(text, "changed.yaml")).cases)
    per_job = evaluate(case, range(9001, 9002)).jobs.per_job
    return JOBS * per_job["attempts"].mean, JOBS * per_job["duplicated_jobs"].mean


def counts(charges):
    return charges.total(), sum(count > 1 for count in charges.values())


def check(capsys, label, learned, timeout, charges):
    """Hold the study, with its timeout changed, to what the services really did at that timeout."""
    (sends, repeated), (real_sends, really_repeated) = predicted_at(timeout), counts(charges)
    with capsys.disabled():
        print(
            f"\n{label}, at {timeout} s: sends {sends:.0f} for {real_sends}, "
            f"jobs charged twice {repeated:.0f} for {really_repeated}"
        )
    assert not [row for row in learned["comparison"] if row["verdict"] == "disagrees"]
    assert sends - JOBS == pytest.approx(real_sends - JOBS, rel=0.2)
    assert repeated == pytest.approx(really_repeated, rel=0.2)


def check_logs(cli, capsys, label, logs, charges):
    # A log has no true duration of an attempt that timed out, so it can predict a shorter timeout.
    learned = learn(cli, *(f"{log}-{LONG}.log" for log in logs))
    [layer], [repeats] = learned["layers"], learned["repeats"]
    assert int(layer["timeout"].removesuffix("ms")) == pytest.approx(1000 * LONG, rel=0.1)
    assert (repeats["completed"], repeats["possible"]) == (None, counts(charges[LONG])[1])
    check(capsys, label, learned, SHORT, charges[SHORT])
    # Of a longer one, it must not promise that it helps.
    learn(cli, *(f"{log}-{SHORT}.log" for log in logs))
    assert predicted_at(LONG)[1] == pytest.approx(counts(charges[SHORT])[1], rel=0.1)


def test_the_sdk_behind_envoy(start_server, cli, capsys):
    charges = {SHORT: run(start_server, envoy, SHORT), LONG: run(start_server, envoy, LONG, False)}
    for source, other in ((SHORT, LONG), (LONG, SHORT)):
        learned = learn(cli, f"traces-{source}.jsonl")
        assert list(learned["services"]) == ["orders", "payments", "stock"]
        completed = {each["operation"]: each["completed"] for each in learned["repeats"]}
        assert completed["payments POST /charges"] == counts(charges[source])[1]
        assert not re.search(r"order-\d|example|127", Path("study.yaml").read_text())
        check(capsys, f"traces at {source} s", learned, other, charges[other])
    for logs in (["requests"], ["attempts"], ["requests", "attempts"]):
        check_logs(cli, capsys, f"Envoy's log of {' and '.join(logs)}", logs, charges)


def test_the_log_of_nginx(start_server, cli, capsys):
    charges = {timeout: run(start_server, nginx, timeout) for timeout in (SHORT, LONG)}
    check_logs(cli, capsys, "nginx's log", ["requests"], charges)
