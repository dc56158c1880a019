"""Steps, services and a worker's life, against answers that were worked out by hand."""

import re
import shlex
from math import exp

import pytest
from test_service_answers import event_log, per_job, summary, text, when

from helpers import EXAMPLES, SMALL, run_jobs, study, summaries
from receipt_gap_workflow import load_results
from receipt_gap_workflow.errors import InputError

MANY = "jobs: 50000, rate: 100/s"


def of_effects(result, figure="duplicates"):
    return {row["effect"]: row[f"{figure}_per_million"]["mean"] / 1e6 for row in result["effects"]}


def near(value):
    return pytest.approx(value, rel=0.06)


@pytest.mark.parametrize(
    ("design", "key", "charges", "orders"),
    [
        ("redis-lock", "per-call", 1, 1),
        ("redis-lock", "forwarded", 0, 1),
        ("unique-row", "per-call", 1, 0),
        ("unique-row", "forwarded", 0, 0),
    ],
)
def test_charge_then_write(design, key, charges, orders):
    result = summary(
        f"{MANY}, retention: 24h, receiver: {{design: {design}, lease: 30s, steps: ["
        f"{{work: 20ms}}, {{call: stripe, via: {{preset: stripe-python, key: {key}}}}}, "
        "{effect: order, error: 20%}]}, services: {stripe: "
        "{processing: 300ms, effect: charge, design: stored-errors, retention: stripe}}",
        "attempts: 4, timeout: 1min, key: per-operation",
    )
    s = 0.2 + 0.2**2 + 0.2**3
    assert of_effects(result) == {"charge": near(charges * s), "order": near(orders * s)}
    assert per_job(result, "duplicates") == near((charges + orders) * s)


def test_commit_then_publish_loses_events_and_an_outbox_does_not():
    [late], [outbox] = summaries(
        (EXAMPLES / "outbox.yaml")
        .read_text()
        .replace("seeds: 4", "seeds: {first: 9001, count: 20}")
    )
    assert of_effects(late, "missed") == {"order": 0, "event": near(0.01)}
    assert per_job(late, "lost") == per_job(late, "partial") == per_job(late, "missed")
    assert per_job(late, "confirmed") == 1 and per_job(outbox, "missed") == 0


@pytest.mark.parametrize(("checkpoint", "share"), [("", 1), (", checkpoint", 0)])
def test_a_batch(checkpoint, share):
    keeps = "design: redis-lock, lease: 1min, " if checkpoint else ""
    result = summary(
        f"{MANY}, horizon: 1d, retention: 1d, receiver: {{{keeps}steps: [{{repeat: 10, steps: "
        f"[{{work: 5ms, error: 1%}}, {{effect: item}}{checkpoint}]}}]}}",
        f"attempts: unlimited, timeout: 1min, key: {'per-operation' if checkpoint else 'none'}",
    )
    expected = sum(0.99**n for n in range(1, 11)) / 0.99**10 - 10
    assert (
        per_job(result, "duplicates") == near(share * expected) and per_job(result, "missed") == 0
    )


def test_retries_multiply_along_a_chain():
    calls = "steps: [{call: %s, via: {attempts: 3, timeout: 1h}}]"
    result = summary(
        f"jobs: 1, receiver: {{{calls % 'b'}}}, "
        f"services: {{b: {{{calls % 'c'}}}, c: {{unavailable: 100%}}}}",
        "attempts: 3, timeout: 1d",
    )
    assert [row["sends_per_job"]["mean"] for row in result["services"]] == [3, 9, 27]
    assert per_job(result, "attempts") == 3


def test_a_killed_worker():
    result = summary(
        f"{MANY}, receiver: {{processing: 1s, crash_before_effect: 1%}}", "attempts: 1"
    )
    assert (per_job(result, "missed"), per_job(result, "duplicates")) == (near(0.01), 0)
    assert [(row["fault"], row["gap"]) for row in result["causes"]] == [("crash", "gave-up")]


def test_deploys():
    result = summary(
        f"{MANY}, receiver: {{steps: [{{effect: e}}, {{work: 10min}}], "
        "kills: {every: 4h, grace: 30s}}",
        "attempts: 5, timeout: 1h",
    )
    assert per_job(result, "duplicated_jobs") == near(1 - exp(-570 / 14_400))


BEATS = "attempts: 5, timeout: 1h, heartbeat: {every: 10s, timeout: 30s}"


@pytest.mark.parametrize(
    ("end", "cancels", "effects"), [("65s", "no", 1), ("75s", "no", 2), ("75s", "yes", 1)]
)
def test_a_pause_that_outlasts_the_heartbeat(end, cancels, effects):
    receiver = f"processing: 100s, pause: {{from: 45s, to: {end}}}, cancels: {cancels}"
    events = event_log(f"receiver: {{{receiver}}}", BEATS)
    assert len(when(events, "delivered") + when(events, "duplicate")) == effects


def test_stalls():
    result = summary(
        f"{MANY}, receiver: {{processing: 100s, stalls: {{every: 1h, for: 1min}}}}", BEATS
    )
    assert per_job(result, "duplicated_jobs") == near(1 - exp(-100 / 3600))


@pytest.mark.parametrize(("renew", "effects"), [("none", 2), ("10s", 1)])
def test_a_renewed_lease_outlasts_its_work(renew, effects):
    events = event_log(
        "retention: 1h, "
        f"receiver: {{processing: 100s, design: redis-lock, lease: 30s, renew: {renew}}}",
        "attempts: 2, timeout: 50s, key: per-operation",
    )
    assert len(when(events, "delivered") + when(events, "duplicate")) == effects


def test_the_checkout_examples_causes():
    checkout = (
        (EXAMPLES / "checkout.yaml")
        .read_text()
        .replace("seeds: 10", "seeds: {first: 9001, count: 2}")
    )
    cache, lock = (result["causes"][0] for [result] in summaries(checkout)[:2])
    assert (cache["fault"], cache["gap"]) == ("timeout", "no-claim") and cache["share"] > 0.5
    assert (lock["fault"], lock["gap"]) == ("error", "released") and lock["share"] > 0.9


def test_sixteen_services_and_a_thousand_effects():
    chain = ", ".join(f"s{n}: {{steps: [{{effect: e{n}}}, {{call: s{n + 1}}}]}}" for n in range(15))
    batch = "s15: {steps: [{repeat: 1000, steps: [{effect: item}], error: 50%}]}"
    result = summary(
        f"jobs: 10, job_interval: 1s, receiver: {{steps: [{{call: s0}}]}}, "
        f"services: {{{chain}, {batch}}}",
        "attempts: 2",
    )
    repeats = of_effects(result)
    assert len(result["services"]) == 17 and repeats["item"] == 1000 * repeats["e0"] > 0


ORDERS = (
    (EXAMPLES / "orders.yaml")
    .read_text()
    .replace("jobs: 1000000", "jobs: 200")
    .replace("0.1%", "10%")
    .replace("seeds: 4", "seeds: {first: 9001, count: 2}")
)


@pytest.mark.slow
def test_a_study_of_services_is_explained_replayed_loaded_and_audited(cli):
    ran = run_jobs(ORDERS)
    assert (
        "100% of duplicates: receiver threw after step 3 (effect order), and the repeat came under "
        "a new key (charge); its claim was released (order)"
    ) in ran.said_in_full
    shown = cli(*shlex.split(re.search("See one: receipt-gap (.*)", ran.said)[1]))
    assert "duplicate charge" in shown.out and "send 2 to stripe" in shown.out

    results = load_results(ran.out)
    assert list(results.services.service[:3]) == ["receiver", "stripe", "mailer"]
    assert list(results.summary.require) == ["fails", "undecided"]
    duplicates = results.causes[results.causes.harm == "duplicate"]["count"].sum()
    assert duplicates == results.outcomes.duplicates.sum() > 0
    assert set(results.events.effect.dropna()) == {"charge", "order", "email"}
    assert cli("verify", ran.out).code == 0
    for name, old in (("effects", "charge"), ("services", "mailer"), ("causes", "released")):
        before = (path := ran.out / f"{name}.csv").read_text()
        path.write_text(before.replace(old, "other", 1))
        assert f"{name}.csv" in (done := cli("verify", ran.out)).out and done.code == 1
        path.write_text(before)


def test_a_design_that_files_by_operation_is_pointed_out_and_no_causes_still_load():
    ran = run_jobs(
        text("jobs: 1, receiver: {design: ledger}", "attempts: 2, timeout: 1s, key: per-attempt")
    )
    assert "files by operation" in ran.said and "gap" in load_results(ran.out).causes.columns


@pytest.mark.parametrize(
    ("path", "values", "read"),
    [
        ("stripe.design", "[cache, ledger]", lambda w: w.services[0].design.reserve),
        ("receiver.steps.order.error", "[1%, 2%]", lambda w: w.receiver.steps[2].error),
        ("receiver.steps.1.work", "[1ms, 2ms]", lambda w: w.receiver.steps[0].work),
        ("receiver.steps.mailer.via.timeout", "[1s, 3s]", lambda w: w.receiver.steps[3].via),
        ("stripe.processing.p50", "[1s, 2s]", lambda w: w.services[0].processing),
    ],
)
def test_any_part_can_be_swept(path, values, read):
    points = study(f"{ORDERS}sweep: {{{path}: {values}}}").settings
    assert read(points[0].world) != read(points[1].world) == read(points[3].world)


@pytest.mark.parametrize(
    ("old", "new", "at", "cause"),
    [
        ("call: mailer", "call: mailr", "call: mailr", "unknown service 'mailr'; did you mean"),
        ("processing: 50ms, effect: email", "steps: [{call: receiver}]", "mailer: {", "loop"),
        ("{preset: stripe-python, key: per-call}", "{attempts: 2}", "call: stripe", "which key"),
        (
            "processing: 50ms, effect: email",
            "steps: [{effect: e}, commit]",
            "mailer: {",
            "`design`",
        ),
        ("- work: 20ms", "- {work: 20ms, effect: x}", "effect: x", "work and effect"),
        ("- work: 20ms", "- comit", "comit", "did you mean"),
        ("key: per-operation", "key: forwarded", "name: queue", "only a handler's"),
        ("stripe.via.key", "strip.via.key", "strip.via", "did you mean"),
        ("charge.dupl", "charg.dupl", "charg.dupl", "did you mean"),
        ("effect: email", "effect: email, retention: 1h", "mailer: {", "no keys are kept"),
        (
            "- work: 20ms",
            "- {repeat: 10000, steps: [{repeat: 99, steps: [{effect: x}]}]}",
            "  receiver:",
            "limit",
        ),
    ],
)
def test_what_cannot_be_run_is_refused_with_its_line(old, new, at, cause):
    changed = ORDERS.replace(old, new, 1)
    line = changed[: changed.index(at)].count("\n") + 1
    with pytest.raises(InputError, match=f"study.yaml:{line}: .*{cause}"):
        study(changed)


def test_a_handlers_call_that_could_hang_is_refused():
    with pytest.raises(InputError, match="receiver's call of b has no timeout"):
        study(
            f"{SMALL}tick: 1ms\npolicies: [{{name: p, attempts: 1}}]\n"
            "defaults: {jobs: 1, receiver: {steps: [{call: b}]}, services: {b: {ack_loss: 1%}}}"
        )
