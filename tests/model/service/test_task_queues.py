"""Queues of tasks: when an attempt's clock runs, and what becomes of a dead worker's job."""

from math import exp

import pandas as pd
import pytest

from graphs import BackloggedDrawer, drawn_graph
from helpers import SMALL, run_jobs, study, summaries
from receipt_gap.service import runs
from receipt_gap.service.engine.kinds import TYPES
from receipt_gap.service.worst.graphs import Faults, WorstSystem
from receipt_gap_workflow.errors import InputError

BACKLOG = "jobs: 20, job_interval: 0s, receiver: {workers: 1, processing: 5s}"
TAKEN = "attempts: 2, timeout: 10s, timeout_from: taken"


def text_of(world, *policies):
    return f"{SMALL}tick: 1s\ndefaults: {{{world}}}\npolicies: [{', '.join(policies)}]\n"


def seconds_of(kind, world, policy, job):
    """When each event of this kind happened to one job, which starts at 0."""
    [point] = study(text_of(world, f"{{name: p, {policy}}}")).settings
    watch = runs.Watch(range(job, job + 1))
    events = runs.run(point.world, *point.policies, range(1), False, watch=watch).events
    return (events["tick"][events["type"] == TYPES.index(kind)] - 1).tolist()


@pytest.mark.parametrize(
    "policy",
    [
        "preset: sqs-consumer",
        "preset: temporal, attempts: 5, timeout: 30s, key: none",
        "preset: celery-redis, timeout: 30s, waits: [1s]",
        "preset: bullmq, waits: [1s]",
        "preset: kafka-consumer",
    ],
)
def test_a_backlog_duplicates_nothing_unless_workers_prefetch(policy):
    prefetching = f"{{name: prefetching, {policy}, timeout_from: sent}}"
    [[taken, sent]] = summaries(text_of(BACKLOG, f"{{{policy}}}", prefetching))
    assert (taken["duplicates"]["max"], taken["confirmed"]["min"]) == (0, 20)
    assert sent["duplicates"]["min"] > 0


@pytest.mark.parametrize(
    ("world", "policy", "timeouts"),
    [
        ("receiver: {workers: 1, processing: 50s}", TAKEN, [60, 160]),
        ("receiver: {processing: 50s}", TAKEN, [10, 20]),
        ("request_loss: 100%, receiver: {workers: 1}", TAKEN, [10, 20]),
        ("receiver: {workers: 1, unavailable: 100%}", f"{TAKEN}, failures: unheard", [10, 20]),
        (
            "receiver: {workers: 1, processing: 99s, max_wait: 25s}",
            f"{TAKEN}, failures: unheard",
            [35, 70],
        ),
        (
            "request_loss: 100%, receiver: {workers: 1}",
            "attempts: 2, heartbeat: {every: 1s, timeout: 3s}, timeout_from: taken",
            [3, 6],
        ),
        (
            "receiver: {workers: 1, processing: 50s}",
            f"layers: [{{{TAKEN}}}, {{attempts: 1}}]",
            [10, 20],
        ),
    ],
    ids=["queued", "no limit on workers", "lost", "refused", "shed", "no beat", "an outer layer"],
)
def test_when_the_second_jobs_attempts_time_out(world, policy, timeouts):
    assert seconds_of("timeout", f"jobs: 2, job_interval: 0s, {world}", policy, job=1) == timeouts


def test_the_deadline_runs_while_a_request_waits():
    assert seconds_of("deadline", BACKLOG, f"{TAKEN}, deadline: 42s", job=19) == [42]


def test_no_send_or_answer_in_a_backlog_is_later_than_its_worst_case():
    for number in range(120):
        world, stack = drawn_graph(number, 15, BackloggedDrawer)
        system = WorstSystem(world, stack, Faults())
        worst = system.entry
        run = runs.run(world, stack, range(9001, 9002), True, watch=runs.Watch(range(15)))
        assert run.longest_latency <= worst.longest_job, number
        events = pd.DataFrame(run.events)
        sends = events[(events.type == TYPES.index("send")) & (events.service == 0)]
        ticks = sends.groupby("job").tick
        assert all(ticks.max() - ticks.min() <= worst.calls[0].last_send), number


@pytest.mark.slow
def test_a_killed_sidekiq_worker_loses_its_job():
    ran = run_jobs(
        text_of(
            "jobs: 1000, rate: 1/s, receiver: {processing: 60s, kills: {every: 30min}}",
            "sidekiq",
            "{name: by-hand, preset: sidekiq, retry_on: [error]}",
            "celery-redis",
            "{name: reliable, preset: sidekiq, crashed_jobs: retried}",
            "{name: whole-worker, preset: celery-redis, crashed_jobs: retried}",
        )
    )
    killed = pytest.approx(1000 * (1 - exp(-60 / 1800)), abs=9)
    assert [ran.summary(n)["missed"]["mean"] for n in range(5)] == [killed] * 3 + [0, 0]
    assert {(row["fault"], row["gap"]) for row in ran.summary()["causes"]} == {
        ("kill", "lost-with-worker")
    }
    assert "more attempts" not in ran.said


def test_a_handler_hears_of_a_lost_job_even_if_crashes_are_silent():
    world = (
        "jobs: 1, receiver: {steps: [{call: task, via: {preset: sidekiq}}]}, "
        "services: {task: {crash_before_effect: 100%, crashes: silent}}"
    )
    assert seconds_of("return", world, "attempts: 1", job=0) == [0, 0]


@pytest.mark.parametrize(
    ("receiver", "policy", "stated", "limit"),
    [
        ("processing: 10min", "sqs-consumer", "attempts: 10", "missed_per_million: {below: 50000}"),
        ("processing: 1s", "kafka-consumer", "attempts: 10", "attempts_per_job: {below: 2}"),
        (
            "crash: 50%",
            "sidekiq",
            "crashed_jobs: lost",
            "duplicated_jobs_per_million: {below: 50000}",
        ),
        (
            "unavailable: 10%",
            "grpc, attempts: 5, deadline: 1min, backoff: none",
            "",
            "missed_per_million: {below: 50000}",
        ),
        ("processing: 1s", "kafka-consumer", "", "missed_per_million: {below: 50000}"),
        ("unavailable: 20%", "sqs-consumer", "attempts: 10", "missed_per_million: {below: 50000}"),
    ],
    ids=[
        "it is reached",
        "it caps the interval",
        "a crash",
        "all is stated",
        "it plays no part",
        "it may be lower",
    ],
)
def test_no_limit_is_met_by_a_presets_guess(receiver, policy, stated, limit):
    receiver += "" if "unavailable" in receiver else ", unavailable: 1e-9"  # so a job can be missed
    world = f"jobs: 100, job_interval: 1s, receiver: {{{receiver}}}"
    policies = f"{{preset: {policy}}}", f"{{name: stated, preset: {policy}, {stated}}}"
    [both] = summaries(f"{text_of(world, *policies)}require: {{{limit}}}")
    guessed, known = (summary["require"] for summary in both)
    assert (guessed["verdict"], known["verdict"]) == ("undecided" if stated else "meets", "meets")
    assert not stated or f"`{stated.partition(':')[0]}`" in guessed["because"]


def test_no_limit_fails_because_a_guessed_number_of_attempts_ran_out():
    world = "jobs: 100, job_interval: 1s, delay: 1s, request_outage: {from: 0s, to: 1h}"
    policies = "kafka-consumer", "{name: stated, preset: kafka-consumer, attempts: 10}"
    [both] = summaries(text_of(world, *policies) + "require: {missed_per_million: {below: 1000}}")
    assert [summary["require"]["verdict"] for summary in both] == ["undecided", "fails"]


def test_crashed_jobs_is_refused_where_it_would_do_nothing():
    layers = "[{preset: sidekiq, crashed_jobs: lost}, {attempts: 2, timeout: 1s}]"
    with pytest.raises(InputError, match="only to the innermost layer"):
        summaries(text_of("jobs: 1, delay: 1s", f"{{name: p, layers: {layers}}}"))


def test_a_request_is_held_no_longer_than_the_jobs_other_requests_work(cli):
    options = "--client sidekiq --key per-operation --retention 24h --attempts 5 --queue-wait 1min"
    assert cli("window", *options.split(), "--design", "unique-row", "--processing", "5s").code == 0


@pytest.mark.parametrize("preset", ["sqs-consumer", "celery-redis", "kafka-consumer", "nginx"])
def test_a_presets_note_asks_for_attempts_only_while_some_layer_leaves_them_out(preset):
    stated, guessed = f"{{name: stated, preset: {preset}, attempts: 3}}", preset

    def asks(*policies):
        notes = study(text_of("jobs: 1, delay: 1s", *policies)).assumptions
        return "give `attempts`" in notes[preset]

    assert not asks(stated)
    assert asks(guessed) and asks(guessed, stated) and asks(stated, guessed)
