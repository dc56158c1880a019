"""`lab check --study`, beside what `window` says of the same studies."""

import json

import pytest

from helpers import EXAMPLES, ROOT, SMALL, summaries, write


def cases(done):
    return {own["setting"]: own for own in json.loads(done.out)["cases"]}


def violations(case):
    return {own["effect"]: sorted(own["violations"]) for own in case["effects"]}


def test_the_lab_finds_the_event_that_is_lost_after_a_commit(cli):
    done = cli("lab", "check", "--study", EXAMPLES / "outbox.yaml", "--json")
    found = cases(done)
    assert done.code == 1 and found["outbox"]["verdict"] == "holds"
    assert violations(found["publish-after-commit"]) == {"order": [], "event": ["lost_work"]}
    assert cli("lab", "check", "--study", EXAMPLES / "outbox.yaml", "--setting", "outbox").code == 0


def test_lab_fix_points_a_study_to_the_command_that_fixes_one(cli):
    done = cli("lab", "fix", "--study", "my study.yaml", "--setting", "today")
    assert done.code == 2 and "receipt-gap fix 'my study.yaml' --setting today" in done.err


def test_each_effect_is_judged_under_the_key_that_reaches_it(cli):
    found = cases(
        cli("lab", "check", "--study", EXAMPLES / "orders.yaml", "--against=error", "--json")
    )
    assert "duplicate" in violations(found["today"])["charge"]
    assert violations(found["key-forwarded"])["charge"] == []
    done = cli("window", EXAMPLES / "orders.yaml", "--json")
    verdicts = [[e["safe"] for e in own["effects"]] for own in json.loads(done.out)["stacks"]]
    assert (done.code, verdicts) == (1, [[False, False, False], [True, False, False]])


def chain(key="per-operation", provider="", policy="attempts: 3"):
    return write(
        f"{SMALL}tick: 1ms\ndefaults:\n  jobs: 1\n  retention: 1h\n  receiver:\n"
        "    steps: [{call: bank, via: {attempts: 2, timeout: 1s, key: forwarded}}]\n"
        "  services:\n    bank: {processing: 1s, design: {like: unique-row, identity: key}, "
        f"{provider}}}\n"
        f"policies: [{{name: p, {policy}, timeout: 10s, {key and f'key: {key}'}}}]"
    )


@pytest.mark.parametrize(
    ("study", "window", "lab"),
    [
        ({}, 0, 0),
        ({"key": "none"}, 1, 1),  # there is nothing to forward
        ({"key": "per-attempt"}, 1, 1),
        ({"provider": "retention: 15s"}, 1, 1),  # only the outer retries outlive it
        ({"provider": "retention: 1h"}, 0, 0),
        ({"provider": "retention: 1h, workers: 2"}, 3, 3),
        ({"provider": "reset_at: 5s"}, 1, 1),
        ({"key": "", "policy": "preset: tenacity, attempts: 3"}, 3, 3),
    ],
)
def test_a_forwarded_key_is_only_as_good_as_its_source_and_its_keeper(cli, study, window, lab):
    assert cli("window", chain(**study)).code == window
    assert cli("lab", "check", "--study", chain(**study)).code == lab


def test_against_picks_the_threats_and_bad_options_are_named(cli):
    file = chain(provider="retention: 1h")
    assert cli("lab", "check", "--study", file, "--against", "expiry").code == 1
    assert cli("lab", "check", "--study", file, "--against", "new-key").code == 1
    for words, cause in (
        (["ledger", "--study", file], "leave out a design"),
        (["--study", file, "--setting", "nope"], "no setting"),
        ([], "give a design"),
    ):
        done = cli("lab", "check", *words)
        assert done.code == 2 and cause in done.err


def study(defaults, policy):
    return write(f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, {defaults}}}\npolicies: [{{{policy}}}]")


def harms_by_window(cli, file):
    [answer] = json.loads(cli("window", file, "--json").out)["stacks"]
    return sorted(answer.get("effects", [answer])[0]["violations"])


def harms_by_the_lab(cli, file):
    [case] = json.loads(cli("lab", "check", "--study", file, "--json").out)["cases"]
    return sorted(case["effects"][0]["violations"])


each_handler = pytest.mark.parametrize(
    "handler", ["processing: 10ms", "steps: [{work: 10ms}, {effect: order}]"]
)


@each_handler
@pytest.mark.parametrize(
    ("lease", "backoff", "harms"),
    [
        ("1h", "none", ["stuck"]),
        ("1.5s", "none", ["stuck"]),  # a timeout would outlast it, but a refusal comes at once
        ("1.5s", "{base: 1s}", []),
        ("2.5s", "{base: 1s}", ["stuck"]),  # if the second attempt's worker dies
    ],
)
def test_a_lease_that_outlasts_every_retry_leaves_a_job_stuck(cli, handler, lease, backoff, harms):
    file = study(
        f"receiver: {{design: fenced, lease: {lease}, {handler}}}",
        f"name: p, attempts: 3, timeout: 1s, backoff: {backoff}, key: per-operation",
    )
    assert harms_by_window(cli, file) == harms_by_the_lab(cli, file) == harms


def test_retries_that_catch_up_in_a_queue_can_all_meet_one_lease(cli):
    file = study(
        "receiver: {design: fenced, lease: 1.5s, processing: 5s, workers: 1}",
        "name: p, attempts: 3, timeout: 1s, backoff: {base: 1s}, key: per-operation",
    )
    assert harms_by_window(cli, file) == harms_by_the_lab(cli, file) == ["stuck"]


def test_a_retry_of_an_error_before_the_effect_can_be_told_that_it_is_done(cli):
    file = study(
        "retention: 1h, receiver: {design: seen-set, processing: 1ms, error_after_effect: 0}",
        "name: p, attempts: 2, timeout: 1s, retry_on: error, key: per-operation",
    )
    assert harms_by_window(cli, file) == ["lost_work"]


@each_handler
@pytest.mark.parametrize(("busy", "can_duplicate"), [("wait", True), ("refuse", False)])
def test_two_sends_duplicate_only_if_the_one_that_deletes_a_claim_is_held(
    cli, handler, busy, can_duplicate
):
    design = f"{{like: ledger, on_error: release-any, busy: {busy}}}"
    file = study(
        f"receiver: {{design: {design}, {handler}, error_after_effect: 0}}",
        "name: p, attempts: 2, timeout: 1s, key: per-operation",
    )
    assert ("duplicate" in harms_by_window(cli, file)) == can_duplicate


def called(via, service):
    return (
        f"receiver: {{steps: [{{call: bank, via: {{{via}}}}}]}}, services: {{bank: {{{service}}}}}"
    )


@pytest.mark.parametrize(
    ("service", "sends"),
    [
        ("", 6),
        ("unavailable: 0, error_before_effect: 0, error_after_effect: 0", 6),
        ("unavailable: 0, error_before_effect: 0, error_after_effect: 0, connection_breaks: 0", 2),
    ],
)
def test_a_called_service_with_no_design_may_fail_at_once(cli, service, sends):
    via = "attempts: 6, timeout: 3s, deadline: 5s"
    file = study(called(via, f"crashes: silent, {service}"), "name: p, attempts: 1, timeout: 9s")
    [answer] = json.loads(cli("window", file, "--json").out)["stacks"]
    assert answer["services"]["bank"]["most_sends"] == sends


def test_a_called_service_with_no_design_may_fail_at_the_last_moment(cli):
    file = study(called("attempts: 2, deadline: 15s", ""), "name: p, attempts: 1, timeout: 20s")
    [answer] = json.loads(cli("window", file, "--json").out)["stacks"]
    assert answer["services"]["bank"]["span"] == 15


def test_a_called_layer_that_retries_other_answers_can_duplicate(cli):
    config = ROOT / "tests/workflow/configs/files/envoy-status-520.yaml"
    file = study(
        called(f"preset: envoy, config: {config}", "processing: 1ms, error_after_effect: 0"),
        "name: p, attempts: 1, timeout: 1h",
    )
    assert harms_by_window(cli, file) == harms_by_the_lab(cli, file) == ["duplicate"]


EXPIRING = "retention: 1h, receiver: {design: {like: unique-row, expires: yes}, HANDLER}"


@each_handler
@pytest.mark.parametrize(
    ("policy", "unknown"),
    [
        ("preset: sidekiq, attempts: 2, timeout: 5s, key: per-operation", "sidekiq.queue_wait"),
        ("preset: tenacity, attempts: 2, timeout: 5s", "tenacity.key"),
        ("preset: nginx, key: per-operation", "nginx.attempts"),
        ("preset: grpc, attempts: 2, timeout: 1s, key: per-operation", "grpc.backoff"),
        ("preset: haproxy, timeout: 1s, key: per-operation", "haproxy.connect_timeout"),
    ],
)
def test_what_window_cannot_know_keeps_the_lab_from_passing(cli, handler, policy, unknown):
    file = study(EXPIRING.replace("HANDLER", handler), policy)
    done = cli("lab", "check", "--study", file, "--json")
    [case] = json.loads(done.out)["cases"]
    assert (cli("window", file).code, done.code, case["needs"]) == (3, 3, [unknown])
    assert case["effects"][0]["inconclusive"] == ["duplicate"]
    assert f"`{unknown.partition('.')[2]}`" in cli("lab", "check", "--study", file).out


ROUTE = """
virtual_hosts:
  - domains: ["*"]
    routes:
      - match: {prefix: /}
        route: {cluster: api, timeout: 0s, retry_policy: {retry_on: 5xx, num_retries: 1}}
"""


@pytest.mark.parametrize(
    ("receiver", "policy", "unknown"),
    [
        ("", "preset: istio, attempts: 2", "receiver.processing"),
        (
            "receiver: {design: unique-row}",
            "preset: envoy, config: routes.yaml, connect_timeout: 1s",
            "envoy.deadline",
        ),
        (
            "receiver: {design: {like: unique-row, busy: refuse}, processing: {file: times.csv}}",
            "name: p, attempts: 2, deadline: 2h",
            "processing.max",
        ),
    ],
)
def test_nor_does_the_lab_pass_on_a_time_that_is_not_known(cli, receiver, policy, unknown):
    write(ROUTE, "routes.yaml")
    write("latency_ms\n40\n900\n", "times.csv")
    file = study(f"delay: 1ms, retention: 1h, {receiver}", f"{policy}, key: per-operation")
    done = cli("lab", "check", "--study", file, "--json")
    assert (cli("window", file).code, done.code) == (3, 3), done.err
    assert json.loads(done.out)["cases"][0]["needs"] == [unknown]


def test_the_lab_warns_of_a_job_that_is_lost_with_its_worker(cli):
    file = study("receiver: {steps: [{effect: row}]}", "preset: sidekiq")
    assert "a job can be lost: sidekiq" in cli("lab", "check", "--study", file).out


HELD_PAST_A_CHECKPOINT = """
name: held
tick: 10ms
seeds: {first: 9001, count: 1}
defaults:
  jobs: 200
  rate: 1/s
  retention: RETENTION
  receiver: {design: unique-row, steps: [{effect: row}, checkpoint, {work: 1s, error: 50%}]}
policies: [{name: c, attempts: 3, timeout: 500ms, key: per-operation}]
"""


@pytest.mark.parametrize(("retention", "duplicates"), [("2s", True), ("1h", False)])
def test_a_held_request_can_outlast_a_checkpoint(cli, retention, duplicates):
    text = HELD_PAST_A_CHECKPOINT.replace("RETENTION", retention)
    [[summary]] = summaries(text)
    assert (summary["duplicates"]["mean"] > 0) == duplicates
    assert cli("window", write(text)).code == duplicates
    assert cli("lab", "check", "--study", "study.yaml").code == duplicates


def test_a_called_services_unbounded_queue_is_asked_for(cli):
    write(
        "name: queued\ntick: 10ms\nseeds: 1\ndefaults:\n  jobs: 40\n  rate: 1/s\n"
        "  receiver:\n    design: unique-row\n"
        "    steps: [{call: b, via: {attempts: 2, timeout: 1s, key: forwarded}}]\n"
        "  services: {b: {design: unique-row, retention: 1h, processing: 100ms, workers: 1}}\n"
        "policies: [{name: p, attempts: 3, timeout: 2s, key: per-operation}]"
    )
    for command in (["window"], ["lab", "check", "--study"]):
        done = cli(*command, "study.yaml")
        assert done.code == 3 and "`max_wait`" in done.out
