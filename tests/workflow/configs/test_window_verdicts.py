"""Configs for which `window` once gave a wrong answer, each with the right one."""

import json
from pathlib import Path

import pytest

FILES = Path(__file__).parent / "files"
WITH_A_KEY = "--key per-operation --retention"


@pytest.fixture
def window(cli):
    def run(name, options=""):
        [file] = FILES.glob(f"{name}.*")
        client = name.partition("-")[0]
        return cli("window", "--client", client, "--config", file, "--json", *options.split())

    return run


@pytest.mark.parametrize(
    ("name", "options", "safe", "sends", "said"),
    [
        ("envoy-grpc-deadline", "", False, 4, "no word for `deadline-exceeded`"),
        ("envoy-status-520", "", False, 4, "no word for the status 520"),
        ("envoy-status-520", "--against none", False, 4, ""),
        ("envoy-ignores-case", "--route /pay", False, 4, "route 1 /Pay"),
        ("envoy-strips-key", f"{WITH_A_KEY} 24h", False, 4, "no key gets past"),
        ("envoy-strips-key", f"{WITH_A_KEY} 24h --ignore Idempotency-Key", True, 4, "as you asked"),
        ("envoy-lua", "--ignore envoy.filters.http.lua", True, 1, "as you asked"),
        ("envoy-runtime", "", False, 3, "1,000"),
        ("envoy-rds", "", False, 2, "deadline 2s"),
        ("envoy-bare-503", "", True, 1, "Envoy ignores the word `503`"),
        ("envoy-separated-prefix", "--route /pay", False, 4, "route 1 /pay"),
        ("envoy-separated-prefix", "--route /payments", True, 1, "route 2 /"),
        ("envoy-from-istio", "", False, 3, "Istio's defaults"),
        ("envoy-production", "--route orders", False, 3, "local_ratelimit"),
        ("envoy-production", f"--route orders {WITH_A_KEY} 1h", True, 3, "max_connections"),
        ("istio-production", "", False, 3, "maxConnections"),
        ("istio-delegate", f"--route charge {WITH_A_KEY} 300s", False, 6, "timeout 100s"),
        ("istio-other-namespace", "", False, 4, "no limit on retries at once"),
        ("istio-wildcard-rule", "", False, 4, "60s more to connect"),
        ("grpc-production", "--method Create", False, 4, "waitForReady"),
        ("grpc-two-services", "--method Orders/Create", True, 1, ""),
        ("grpc-two-services", "--method Payments/Create", False, 4, ""),
    ],
)
def test_a_config_that_is_read(window, name, options, safe, sends, said):
    answer = json.loads(window(name, options).out)
    assert (answer["safe"], answer["most_sends"]) == (safe, sends)
    assert said in " ".join(answer["assumes"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("envoy-retry-header", "", "--ignore x-envoy-retry-on --ignore x-envoy-max-retries"),
        ("envoy-retry-header", "--ignore x-envoy-retry-on", "ignore: [x-envoy-max-retries]"),
        ("envoy-lua", "", "envoy-lua.yaml:21: envoy.filters.http.lua"),
        ("grpc-two-services", "--method Create", "a.Orders/Create, a.Payments"),
    ],
)
def test_a_config_that_is_refused(window, name, options, message):
    done = window(name, options)
    assert done.code == 2 and message in done.err


@pytest.mark.parametrize("options", ["", f"{WITH_A_KEY} 24h"])
def test_a_config_with_no_client_is_asked_for_one(cli, options):
    [file] = FILES.glob("envoy-status-520.*")
    done = cli("window", "--config", file, *options.split())
    assert done.code == 2 and "give --client" in done.err
