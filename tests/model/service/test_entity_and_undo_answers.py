"""Second senders, entities, parallel calls and undo, against answers worked out by hand."""

from collections import Counter
from math import exp

import pytest
from test_service_answers import event_log, text, when

from helpers import study
from receipt_gap.service import runs
from receipt_gap_workflow.study.service.events import events_of

STREAM = "jobs: 100000, rate: 100/s"
ENTITIES = f"{STREAM}, entities: 1000"
KEYED = "key: per-operation"


class Result:
    """The shares of jobs in one run, and its causes as (harm, fault, service, gap)."""

    def __init__(self, defaults, policy):
        [setting] = study(text(defaults, policy)).settings
        self.run = runs.run(setting.world, *setting.policies, range(9001, 9002), True)
        self.jobs = setting.world.jobs
        self.causes = Counter()
        for why, seen in self.run.causes.items():
            self.causes[why.harm, why.fault, why.service, why.gap] += seen.times / self.jobs

    def __getitem__(self, measure):
        return self.run.totals[measure][0] / self.jobs

    def causes_of(self, harm):
        return {cause[1:] for cause in self.causes if cause[0] == harm}

    def median_latency(self):
        return sorted(self.run.latencies.elements())[self.jobs // 2]


def near(share, jobs=100_000):
    """Within four standard errors."""
    return pytest.approx(share, abs=4 * (share * (1 - share) / jobs) ** 0.5)


def writing(overwrites, work="0"):
    return f"receiver: {{steps: [{{work: {work}}}, {{effect: row, overwrites: {overwrites}}}]}}"


def test_a_late_retry_overwrites():
    world, client = f"{ENTITIES}, request_loss: 10%", "attempts: 2, timeout: 5s"
    plain = Result(f"{world}, {writing('yes')}", client)
    assert plain["stale_jobs"] == near(0.1 * 0.9 * (1 - exp(-0.1 * 0.9 * 5)))
    assert plain.causes_of("stale") == {("lost-request", "receiver", "unordered")}
    checked = Result(f"{world}, {writing('if-newer')}", client)
    ordered = Result(f"{world}, {writing('yes')}", f"{client}, ordered: yes")
    assert checked["stale_jobs"] == ordered["stale_jobs"] == 0
    assert checked["missed"] == ordered["missed"] == plain["missed"] == near(0.01)


def test_order_is_not_enough():
    client = "attempts: 2, timeout: 5s, ordered: yes"
    plain = Result(f"{ENTITIES}, {writing('yes', '{mean: 2s}')}", client)
    assert plain["stale_jobs"] > 0.005 and plain["duplicates"] == 0
    assert plain.causes_of("stale") == {("timeout", "receiver", "outlived")}
    assert Result(f"{ENTITIES}, {writing('if-newer', '{mean: 2s}')}", client)["stale_jobs"] == 0


def test_work_that_varies_reorders_writes_with_no_fault():
    """On average, r(t - 1 + exp(-t)) newer jobs finish within t seconds of a job's arrival."""
    result = Result(f"{ENTITIES}, {writing('yes', '{mean: 1s}')}", "attempts: 1")
    times = [(n + 0.5) / 100 for n in range(3000)]
    share = sum(exp(-t) * (1 - exp(-0.1 * (t - 1 + exp(-t)))) for t in times) / 100
    assert result["stale_jobs"] == near(share)
    assert result.causes_of("stale") == {("overtaken", "receiver", "unordered")}


def test_ordered_jobs_wait_as_in_a_queue_with_one_server():
    """At half load, the median time in an M/M/1 queue is ln 2 over the spare rate."""
    result = Result(
        f"{STREAM}, entities: 100, receiver: {{processing: {{mean: 500ms}}}}",
        "attempts: 1, ordered: yes",
    )
    assert result.median_latency() == pytest.approx(693, rel=0.04)


def test_steps_that_name_one_effect_set_one_value_and_a_batch_sets_several():
    def stale_effects(steps):
        world = f"jobs: 2, job_interval: 1s, entities: 1, receiver: {{steps: [{steps}]}}"
        [setting] = study(text(world, "attempts: 1")).settings
        return [e.other_job for e in events_of(*setting.cases, 9001, 0) if e.type == "stale"]

    write = "{effect: row, overwrites: yes}, {work: 2s}"
    assert stale_effects(f"{write}, {write}") == [1]
    assert stale_effects(f"{{repeat: 2, steps: [{write}]}}") == []


def test_a_shared_key_swallows_work():
    result = Result(f"{ENTITIES}, delay: 0, retention: 5s", "attempts: 1, key: per-entity")
    assert result["lost"] == result["missed"] == near(1 / 3)
    assert result.causes_of("missed") == {("none", "receiver", "shared-key")}


def test_a_shared_key_is_forwarded():
    world = (
        f"{ENTITIES}, receiver: {{steps: [{{call: bank, via: {{attempts: 1, key: forwarded}}}}]}}, "
        "services: {bank: {design: unique-row, retention: 5s}}"
    )
    assert Result(world, "attempts: 1, key: per-entity")["lost"] == near(1 / 3)


@pytest.mark.parametrize(
    ("steps", "median"),
    [("{parallel: [{call: a}, {call: b}]}", 123), ("{call: a}, {call: b}", 168)],
)
def test_parallel_calls(steps, median):
    services = "services: {a: &work {processing: {mean: 100ms}}, b: *work}"
    result = Result(f"{STREAM}, receiver: {{steps: [{steps}]}}, {services}", "attempts: 1")
    assert result.median_latency() == pytest.approx(median, abs=2)


@pytest.mark.parametrize(("on_failure", "answer"), [("throw", "error"), ("continue", "success")])
def test_a_parallel_call_that_fails_is_waited_out(on_failure, answer):
    calls = f"[{{call: a, on_failure: {on_failure}}}, {{call: b}}]"
    events = event_log(
        f"receiver: {{steps: [{{parallel: {calls}}}]}}, "
        "services: {a: {unavailable: 100%}, b: {processing: 2s}}",
        "attempts: 1",
    )
    assert when(events, "return", layer=0, answer=answer) == [2]


def charging(bank="", via="{attempts: 1}", undo="{attempts: 1}", fault="error: 10%", jobs=STREAM):
    call = f"{{call: bank, via: {via}, undo: {undo}}}"
    return (
        f"{jobs}, receiver: {{steps: [{call}, {{work: 1ms, {fault}}}, {{effect: order}}]}}, "
        f"services: {{bank: {{effect: charge, {bank}}}}}"
    )


def test_charged_and_not_refunded():
    result = Result(charging("unavailable: 5%"), "attempts: 1")
    assert result["partial"] == near(0.95 * 0.1 * 0.05)
    assert result.causes["missed", "error", "receiver", "undo-failed"] == result["partial"]
    assert result["missed"] == near(1 - 0.95 * 0.9)
    assert Result(charging("unavailable: 5%", undo="{attempts: 9}"), "attempts: 1")["partial"] == 0


def test_refunded_and_still_shipped():
    def result(key):
        world = charging("design: unique-row", via=f"{{attempts: 1, key: {key}}}")
        return Result(world, f"attempts: 2, {KEYED}")

    forwarded, fresh = result("forwarded"), result("per-call")
    assert forwarded["lost"] == near(0.09)
    assert forwarded.causes["missed", "error", "receiver", "undone"] == forwarded["lost"]
    assert fresh["lost"] == fresh["duplicates"] == fresh["partial"] == 0


def test_a_duplicate_that_a_failed_undo_leaves_is_blamed_on_that_undo():
    result = Result(charging("unavailable: 20%"), "attempts: 2")
    # The second run's charge stands if that run succeeds, or if its undo fails as well.
    assert result["duplicates"] == near(0.8 * 0.1 * 0.2 * 0.8 * (0.9 + 0.1 * 0.2))
    assert result.causes_of("duplicate") == {("refused", "bank", "undo-failed")}


def test_a_crash_undoes_nothing():
    result = Result(charging(fault="crash: 10%"), "attempts: 1")
    assert result["partial"] == near(0.1)
    assert result.causes_of("missed") == {("crash", "receiver", "no-undo")}


def test_a_call_that_lands_after_its_undo_stands():
    world = charging("processing: 3s", via="{attempts: 1, timeout: 1s}", jobs="jobs: 1")
    result = Result(world, "attempts: 1")
    assert result["partial"] == 1
    assert result.causes_of("missed") == {("timeout", "bank", "after-undo")}


def test_a_takeover_does_not_see_an_undo_that_comes_after_it():
    """The first run charges at 3s and is cancelled at 4.5s, when the retry finds the charge.

    The refund lands at 5.5s, and the retry reaches that step at 6.5s.
    """
    result = Result(
        "jobs: 1, retention: 1h, receiver: {design: reconcile, lease: 1s, cancels: yes, steps: "
        "[{work: 2s}, {call: bank, undo: {attempts: 1}}, {work: 1s}, {effect: order}]}, "
        "services: {bank: {effect: charge, delay: {min: 1s, max: 1s}}}",
        f"attempts: 2, timeout: 4500ms, {KEYED}",
    )
    assert result["lost"] == 1
    assert result.causes_of("missed") == {("timeout", "receiver", "undone")}


def test_calls_are_undone_latest_first_and_one_at_a_time():
    calls = ", ".join(f"{{call: {name}, undo: {{attempts: 1}}}}" for name in "abc")
    events = event_log(
        f"receiver: {{steps: [{calls}]}}, "
        "services: {a: &far {delay: {min: 1s, max: 1s}}, b: {delay: {min: 1s, max: 1s}, "
        "error_after_effect: 100%}, c: *far}",
        "attempts: 1",
    )
    assert [(e.effect, e.tick - 1) for e in events if e.type == "undone"] == [
        ("b", 5000),
        ("a", 7000),
    ]
    assert when(events, "return", layer=0, answer="error") == [8]


def test_a_cancelled_handler_undoes_its_calls():
    events = event_log(
        "receiver: {cancels: yes, steps: [{call: a, undo: {attempts: 1}}, {work: 9s}]}, "
        "services: {a: {delay: {min: 1s, max: 1s}}}",
        "attempts: 1, timeout: 3s",
    )
    assert when(events, "undone") == [4] and when(events, "cancelled") == [5]


@pytest.mark.parametrize(
    ("design", "key", "share", "gap"),
    [
        ("cache", "per-operation", 0.01, "no-claim"),
        ("unique-row", "per-operation", 0, None),
        ("unique-row", "per-call", 0.01, "new-key"),
    ],
)
def test_a_double_click(design, key, share, gap):
    result = Result(
        f"{STREAM}, retention: 1h, receiver: {{processing: 200ms, design: {design}}}",
        f"attempts: 1, key: {key}, delivers_twice: {{chance: 1%, after: 50ms}}",
    )
    assert result["duplicated_jobs"] == near(share) and result["attempts"] - 1 == near(0.01)
    assert result["confirmed"] == 1
    assert result.causes_of("duplicate") == ({("second-call", "receiver", gap)} if gap else set())


def test_a_second_call_outlives_its_first_and_retries_by_itself():
    events = event_log(
        "request_loss: 100%, receiver: {processing: 1s}",
        "attempts: 2, timeout: 1s, deadline: 5s, delivers_twice: {chance: 100%, after: 10s}",
    )
    assert when(events, "send") == [0, 1, 10, 11]


@pytest.mark.parametrize(("design", "share"), [("cache", 0.02), ("unique-row", 0)])
def test_a_broken_connection(design, share):
    result = Result(
        f"{STREAM}, retention: 1h, "
        f"receiver: {{processing: 1s, connection_breaks: 2%, design: {design}}}",
        f"attempts: 2, timeout: 10s, {KEYED}",
    )
    assert result["duplicated_jobs"] == near(share) and result["missed"] == 0
    assert result.causes_of("duplicate") <= {("broken-connection", "receiver", "no-claim")}


def test_a_connection_breaks_evenly_through_the_work_of_all_the_steps():
    """A retry that waits 1s overlaps the 4s of work unless the break is in its last second."""
    result = Result(
        f"{STREAM}, retention: 1h, receiver: {{connection_breaks: 20%, design: cache, "
        "steps: [{work: 1s}, {work: 3s}, {effect: row}]}",
        f"attempts: 2, waits: [1s], {KEYED}",
    )
    assert result["duplicated_jobs"] == near(0.2 * 0.75)


@pytest.mark.parametrize(("retry_on", "sends"), [("broken", 2), ("refused", 1)])
def test_even_instant_work_can_lose_its_connection_which_is_no_lost_job(retry_on, sends):
    events = event_log(
        "receiver: {connection_breaks: 100%, crash: 0.001%}",
        f"attempts: 2, crashed_jobs: lost, retry_on: {retry_on}",
    )
    assert len(when(events, "ack", answer="unavailable")) == sends and when(events, "delivered")


def test_a_checkpoint_with_no_design_is_kept_for_the_job():
    def result(checkpoint):
        items = f"[{{work: 5ms, error: 5%}}, {{effect: item}}{checkpoint}]"
        world = f"jobs: 2000, rate: 100/s, receiver: {{steps: [{{repeat: 10, steps: {items}}}]}}"
        return Result(world, "attempts: 50")

    kept = result(", checkpoint")
    assert kept["duplicates"] == kept["missed"] == 0 and result("")["duplicates"] > 1
    assert kept["attempts"] == pytest.approx(1 + 10 * 0.05 / 0.95, rel=0.05)
