"""Overload and its mitigations, against answers that come from outside the model."""

from math import exp

import pytest
from test_service_answers import HEAD, event_log, per_job, summary, text, when

from helpers import run_jobs
from receipt_gap_commands.finding import stored_cases
from receipt_gap_workflow.errors import InputError

AT_ONCE = "job_interval: 0s"
STALL = "receiver: {workers: 40, processing: {mean: 100ms}, pause: {from: 5s, to: 25s}}"


def total(row, measure):
    return row[measure]["mean"]


@pytest.mark.parametrize(
    ("budget", "sends"),
    [
        ("{share: 0%, least: 3}", 106),
        ("{share: 100%, least: 0}", 151),  # a call that waits to retry makes no place
        ("{share: 0%, least: 3}, instances: 4", 124),
    ],
)
def test_a_retry_budget(budget, sends):
    row = summary(
        f"jobs: 100, {AT_ONCE}, receiver: {{processing: 5s}}",
        f"attempts: 3, timeout: 1s, retry_budget: {budget}",
    )
    assert total(row, "attempts") == sends


def test_a_breaker():
    row = summary(
        "duration: 60s, job_interval: 10ms, delay: 1ms, request_loss: 100%",
        "attempts: 1, timeout: 1s, breaker: {failures: 100%, of: 5, open: 10s, trials: 1}",
    )
    assert total(row, "attempts") == pytest.approx(105 + 5, abs=1)


@pytest.mark.parametrize(("word", "expected"), [("ignored", (10, 70)), ("honoured", (30, 60))])
def test_retry_after(word, expected):
    row = summary(
        f"jobs: 30, {AT_ONCE}, receiver: {{rate_limit: {{rate: 10/s, burst: 10}}}}",
        f"attempts: 3, timeout: 1min, retry_after: {word}",
    )
    assert (total(row, "confirmed"), total(row, "attempts")) == expected


def test_hedging_duplicates_what_outlasts_it_unless_the_service_cancels():
    world = "jobs: 50000, rate: 100/s, receiver: {processing: {mean: 100ms}%s}"
    hedged = "attempts: 2, timeout: 1min, hedge: 300ms"
    assert per_job(summary(world % "", hedged), "duplicated_jobs") == pytest.approx(exp(-3), 0.03)
    assert per_job(summary(world % ", cancels: yes", hedged), "duplicated_jobs") < exp(-3) / 50


def test_a_hedge_leaves_the_first_attempt_open():
    events = event_log("receiver: {processing: 1s}", "attempts: 3, timeout: 1min, hedge: 300ms")
    assert when(events, "send") == [0, 0.3, 0.6] and when(events, "return") == [1]


@pytest.mark.parametrize(
    ("client", "confirmed", "sends"),
    [
        ("attempts: 1", 0.89, 1),
        ("attempts: 3", 0.2, 2.6),
        ("attempts: 3, quota: {capacity: 3000, cost: 100, refund: 10}", 0.9, 1.003),
    ],
)
def test_the_table_from_yandexs_simulator(client, confirmed, sends):
    row = summary(
        "duration: 10s, rate: 1000/s, delay: {min: 2ms, max: 3ms}, receiver: {workers: 22, "
        "processing: {p50: 10ms, p99: 17.9ms}, incident: {from: 2s, to: 3s, error: 100%}}",
        f"{client}, timeout: 100ms",
    )
    assert per_job(row, "confirmed") == pytest.approx(confirmed, abs=0.012)
    assert per_job(row, "attempts") == pytest.approx(sends, rel=0.005)


def test_lifo_serves_the_newest_and_a_longest_wait_refuses_the_rest():
    world = "jobs: 4, job_interval: 100ms, receiver: {workers: 1, processing: 1s, %s}"

    def confirmed(rule):
        return total(summary(world % rule, "attempts: 1, timeout: 1.75s"), "confirmed")

    # The second to be served ends at 2 s, which is in time only for the job of 300 ms.
    assert [confirmed("order: fifo"), confirmed("order: lifo")] == [1, 2]
    row = summary(world % "max_wait: 850ms", "attempts: 1, timeout: 1min")
    assert total(row, "delivered") == 2


def edge_of(text):
    return [line.strip() for line in run_jobs(text).said.splitlines() if ", by " in line]


@pytest.mark.slow
def test_nine_sends_a_job_recover_only_below_a_ninth_of_the_load():
    [edge] = edge_of(
        f"name: t\ntick: 1ms\nseeds: {{first: 9001, count: 6}}\ntrajectories: none\n"
        f"defaults: {{duration: 15min, {STALL}}}\nsweep: {{rate: [32/s, 48/s]}}\n"
        "policies: [{name: p, layers: [{attempts: 3, timeout: 1h}, {attempts: 3, timeout: 1s}]}]\n"
        "require: {worlds_not_recovered: {below: 50%}}"
    )
    assert edge == "p, by rate: meets up to 32/s, fails from 48/s"  # a ninth is 44.4/s


@pytest.mark.parametrize(
    ("sweep", "limit", "expected"),
    [
        ("ack_loss: [90%, 0%, 1%]", "above: 50%", "meets up to 1%, fails from 90%"),
        (
            "ack_loss: [0%, 50%, 90%]",
            "above: 50%",
            "meets up to 0%, is undecided at 50%, fails from 90%",
        ),
        ("ack_loss: [0%, 1%]", "above: 50%", "meets from 0% to 1%"),
    ],
)
def test_the_edge(sweep, limit, expected):
    [edge] = edge_of(
        text("jobs: 50, rate: 1/s, delay: 1ms, request_loss: 1e-9", "attempts: 1, timeout: 1s")
        + f"\nsweep: {{{sweep}}}\nrequire: {{confirmed_per_job: {{{limit}}}}}"
    )
    assert edge == f"p, by ack_loss: {expected}"


def test_the_replay_gives_each_case_its_own_verdict_after_a_spreadsheet_has_sorted_them():
    ran = run_jobs(
        text("jobs: 50, rate: 1/s, delay: 1ms, request_loss: 1e-9", "attempts: 1, timeout: 1s")
        + "\nsweep: {ack_loss: [0%, 90%]}\nrequire: {confirmed_per_job: {above: 50%}}"
    )
    head, meeting, failing = (sheet := ran.out / "results.csv").read_text().splitlines()
    for rows, expected in (([failing, meeting], ["meets", "fails"]), ([failing], [])):
        sheet.write_text("\r\n".join([head, *rows]), "utf-8-sig")
        for wanted in (str(ran.out), "study.yaml"):
            assert [case.verdict for case in stored_cases(wanted, ran.plan.study)] == expected


@pytest.mark.slow
def test_an_edge_that_changes_twice():
    ran = run_jobs(
        f"{HEAD}defaults: {{jobs: 200, rate: 1/s, request_loss: 30%, "
        "receiver: {processing: 1s}}\npolicies: [{name: p, attempts: 9}]\n"
        "sweep: {timeout: [500ms, 2s, 1min]}\nrequire: {latency_p90_seconds: {below: 30s}}"
    )
    words = "fails up to 500ms, meets at 2s, fails from 1min"
    assert words in ran.said and words in (ran.out / "report.html").read_text()


@pytest.mark.slow
def test_the_figures_fit_the_question():
    world = f"duration: 1min, rate: 20/s, {STALL}"
    said = run_jobs(text(world, "attempts: 1, timeout: 1s")).said
    assert "Workers busy: receiver" in said and "recovery" in said and "Credits" not in said
    assert "Credits" in run_jobs(text(world, "attempts: 1, timeout: 1s, cost: 3")).said


@pytest.mark.parametrize(
    ("world", "layer", "message"),
    [
        ("jobs: 5, duration: 1s", "attempts: 1", "duration"),
        ("jobs: 1, delay: 1ms", "attempts: 2, breaker: {failures: 50%}", "`of`"),
        ("jobs: 1, receiver: {order: random}", "attempts: 1", "lifo"),
    ],
)
def test_what_is_refused(world, layer, message):
    with pytest.raises(InputError, match=message):
        summary(world, f"timeout: 1s, {layer}")
