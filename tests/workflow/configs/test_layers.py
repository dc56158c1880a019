"""Reading the deployed config of Envoy, Istio and gRPC."""

import json
import re
from fractions import Fraction
from pathlib import Path

import pytest
import yaml

from config_helpers import layer, study_of
from helpers import ROOT, SMALL, run_jobs, study, write
from receipt_gap.service.mechanisms import RetryBudget
from receipt_gap_workflow.errors import InputError

ENVOY = """
static_resources:
  listeners:
    - filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                route_config:
                  virtual_hosts:
                    - name: shop
                      retry_policy: {retry_on: reset, num_retries: 7}
                      routes:
                        - name: payments
                          match: {prefix: /pay}
                          route:
                            cluster: api
                            timeout: 10s
                            retry_policy: {retry_on: 5xx, num_retries: 2, per_try_timeout: 1s}
                        - match: {prefix: /}
                          route: {cluster: api}
  clusters:
    - name: api
      connect_timeout: 0.25s
      circuit_breakers: {thresholds: [{max_retries: 9}]}
"""
ISTIO = """
kind: VirtualService
spec:
  http:
    - name: payments
      timeout: 1m30s
      retries: {attempts: 2, perTryTimeout: 2s, retryOn: "gateway-error,409"}
      route: [{destination: {host: pay}}]
---
kind: DestinationRule
spec:
  host: pay.shop.svc.cluster.local
  trafficPolicy: {retryBudget: {percent: 30}}
"""
RETRIES = {"maxAttempts": 9, "initialBackoff": "0.2s", "maxBackoff": "1s", "backoffMultiplier": 2}
GRPC = {
    "methodConfig": [
        {"name": [{"service": "a.Topic"}], "timeout": "3s"},
        {
            "name": [{"service": "a.Topic", "method": "Publish"}],
            "retryPolicy": RETRIES | {"retryableStatusCodes": ["unavailable", 13]},
        },
        {
            "name": [{"service": "a.Topic", "method": "Get"}],
            "hedgingPolicy": {"maxAttempts": 3, "hedgingDelay": "0.5s"},
        },
    ],
    "retryThrottling": {"maxTokens": 10, "tokenRatio": 0.1},
}


def camel(text):
    return re.sub(r"(?<=[ {])[a-z_]+(?=:)", lambda key: _camel_word(key[0]), text)


def _camel_word(word):
    return re.sub("_(.)", lambda match: match[1].upper(), word)


@pytest.mark.parametrize("route", ["payments", "/pay/7", "1"])
@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("e.yaml", ENVOY),
        ("e.yaml", camel(ENVOY)),
        ("e.yaml", b"\xef\xbb\xbf" + ENVOY.replace("\n", "\r\n").encode()),
        ("e.json", json.dumps(yaml.safe_load(camel(ENVOY)), indent="\t")),
    ],
    ids=["snake", "camel", "windows", "json"],
)
def test_envoys_route_timeout_is_a_deadline(name, config, route):
    read = layer("envoy", config, f"route: {route}", name)
    assert (read.attempts, read.timeout, read.deadline, read.connect_timeout) == (
        3,
        1000,
        10_000,
        250,
    )
    assert read.retry_budget == RetryBudget(0, 9)
    assert set(read.retry_on) == {"timeout", "unavailable", "error"}


def test_a_route_takes_its_hosts_policy_only_if_it_has_none():
    read = layer("envoy", ENVOY, "route: /other")
    assert (read.attempts, read.timeout, read.deadline) == (8, None, 15_000)
    assert set(read.retry_on) == {"timeout", "broken", "refused"}


@pytest.mark.parametrize(
    ("fragment", "expected"),
    [
        ("retry_on: 5xx", {"attempts": 2, "retry_budget": RetryBudget(0, 3)}),
        ("retry_policy: {num_retries: 5}", {"attempts": 1}),
        ("{timeout: 1s, retry_policy: {retry_on: 5xx, per_try_timeout: 1s}}", {"timeout": None}),
        ("{timeout: 0s, retry_policy: {retry_on: 5xx, num_retries: {value: 3}}}", {"attempts": 4}),
        (
            "retry_policy: {retry_on: 5xx, per_try_timeout: {nanos: 5000000}}\n"
            "hedge_policy: {hedge_on_per_try_timeout: true}",
            {"hedge": 5, "timeout": None},
        ),
        (
            "retry_on: 5xx\n---\ncircuit_breakers: {thresholds: [{retry_budget: {}}]}",
            {"retry_budget": RetryBudget(Fraction(1, 5), 3)},
        ),
        (
            "{retry_on: retriable-status-codes, retriable_status_codes: [429], "
            "host_selection_retry_max_attempts: 3}",
            {"retry_on": ("throttled",)},
        ),
    ],
)
def test_fragments_and_defaults_of_envoy(fragment, expected):
    read = layer("envoy", fragment)
    assert {key: getattr(read, key) for key in expected} == expected


def test_istios_two_attempts_are_three():
    read = layer("istio", ISTIO)
    assert (read.attempts, read.timeout, read.deadline) == (3, 2000, 90_000)
    assert set(read.retry_on) == {"timeout", "unavailable", "in_progress"}
    assert read.retry_budget == RetryBudget(Fraction(3, 10), 3)


@pytest.mark.parametrize(("retries", "attempts"), [("", 3), ("retries: {retryOn: 5xx}", 1)])
def test_istios_defaults(retries, attempts):
    read = layer("istio", f"http: [{{route: [{{destination: {{host: a}}}}], {retries}}}]")
    assert (read.attempts, read.deadline, read.retry_budget) == (attempts, None, None)


def test_grpc():
    publish, get, other = (
        layer("grpc", GRPC, f"method: {method}", "g.json")
        for method in ("Publish", "/a.Topic/Get", "Topic/Other")
    )
    assert (publish.attempts, set(publish.retry_on)) == (5, {"unavailable", "error"})
    assert publish.wait_table[0] == (160, 240) and publish.throttling.tokens == 10
    assert (get.attempts, get.hedge) == (3, 500)
    assert (other.attempts, other.deadline) == (1, 3000)


def test_the_studys_own_keys_go_over_the_files():
    assert layer("istio", ISTIO, "attempts: 6").attempts == 6


@pytest.mark.parametrize(
    ("preset", "config", "more", "message"),
    [
        ("envoy", ENVOY, "", "say which `route`; there are 1 payments, 2 /"),
        ("envoy", ENVOY, "route: refunds", "none fits"),
        ("envoy", ENVOY, "method: Pay", "give `route`"),
        ("envoy", "retry_on: 5xx\nnum_retrys: 1", "", "num_retries"),
        ("envoy", "retry_on: 5xx\nnum_retries: 1\nnumRetries: 2", "", "two spellings"),
        ("envoy", "retry_on: 5xx\nnum_retries: {{ .Values.n }}", "", ":2: is a template"),
        ("envoy", "retry_on: 5xx\nnum_retries: ${N}", "", "is a template"),
        ("envoy", ISTIO, "", "no route and no retry policy"),
        ("istio", f"{ISTIO}---\nkind: EnvoyFilter", "", "EnvoyFilter"),
        ("grpc", GRPC, "", "say which `method`"),
        ("grpc", {"retryPolicy": RETRIES}, "", "retryableStatusCodes"),
        ("nginx", ENVOY, "", "envoy, istio, grpc"),
    ],
)
def test_what_cannot_be_modelled_is_refused_by_name(preset, config, more, message):
    with pytest.raises(InputError, match=re.escape(message)):
        layer(preset, config, more)


def test_a_run_shows_what_was_read_and_needs_the_file_no_more(cli):
    ran = run_jobs(study_of("envoy", ENVOY, "route: payments"))
    for text in (ran.said, (ran.out / "report.html").read_text()):
        assert "Read config.yaml, route 1 payments: preset envoy; 3 attempts" in text
        assert "Defaults taken: base_interval 0.025s" in text
    assert ran.summary()["duplicates"]["mean"] == 10
    Path("config.yaml").unlink()
    assert cli("verify", ran.out).code == 0
    assert cli("world", "--study", ran.out / "study-file.yaml", "--seed", 9001).code == 0


def test_files_of_the_same_name_each_keep_their_assumptions():
    for folder, field in (("old", "rate_limits: [{}]"), ("new", "timeout: 7s")):
        Path(folder).mkdir()
        write(f"{{{field}, retry_policy: {{retry_on: 5xx}}}}", f"{folder}/envoy.yaml")
    both = study(
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, delay: 1ms}}\npolicies: [envoy]\n"
        "sweep: {config: [old/envoy.yaml, new/envoy.yaml]}"
    )
    said = " ".join(both.assumptions.values())
    assert "deadline 15s" in said and "deadline 7s" in said and "rate_limits" in said


def test_a_gate_follows_the_file(cli):
    text = study_of("istio", ISTIO.replace("2s", "1s"))
    assert run_jobs(text).summary()["duplicates"]["mean"] == 10
    write(ISTIO, "config.yaml")
    assert run_jobs(text).summary()["duplicates"]["mean"] == 0


def test_the_manuals_examples(cli):
    page = (ROOT / "docs/configs.md").read_text()
    config, study_text = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    write(config, "envoy.yaml")
    without_key, with_key = re.findall(r"\$ receipt-gap (.*)\n(.*)", page)
    for command, first_line in (without_key, with_key):
        assert cli(*command.split()).out.splitlines()[0] == first_line
    assert study(study_text).settings[0].policies[0].layers[0].attempts == 3


def test_window_reads_a_config(cli):
    write(ENVOY, "envoy.yaml")
    done = cli("window", "--client", "envoy", "--config", "envoy.yaml", "--route", "/pay", "--json")
    assert done.code == 1 and json.loads(done.out)["most_sends"] == 3
