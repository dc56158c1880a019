"""Latency files that leave times open: a verdict needs both the worst case and the best."""

import json
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path
from random import Random

import pandas as pd
import pytest

from helpers import (
    ROOT,
    SMALL,
    contents,
    finish,
    receipt_gap,
    replace_in,
    run_jobs,
    study,
    summaries,
    write,
)
from receipt_gap.service import runs
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.results.reduction import reduce_setting
from receipt_gap_workflow.stats.simulation import block_seeds, method_of, outcome_blocks
from receipt_gap_workflow.stats.tally import TALLY
from receipt_gap_workflow.study.stored import to_json

LOG = "{csv: log.csv, max: 20s}"
FEW_DUPLICATES = "duplicated_jobs_per_job: {below: 2%}"
ANSWERED = "".join(f"{50 + n % 300}\n" for n in range(900))


@pytest.fixture(autouse=True)
def log(in_an_empty_folder):
    """One request in ten was cut off at 1.5 s."""
    write(f"latency_ms\n{ANSWERED}" + "1500\n" * 100, "log.csv")


def text(world=f"receiver: {{processing: {LOG}}}", timeout="3s", require=FEW_DUPLICATES, jobs=600):
    """A lost answer is given a chance, so that no limit is undecided for want of one."""
    world += "" if "ack_loss" in world else ", ack_loss: 1e-9"
    return (
        f"name: t\ntick: 1ms\nseeds: {{first: 9001, count: 1}}\ntrajectories: none\n"
        f"defaults: {{jobs: {jobs}, rate: 30/s, {world}}}\n"
        f"policies: [{{name: p, attempts: 2, timeout: {timeout}, key: none}}]\n"
        + (f"require: {{{require}}}\n" if require else "")
    )


def summary(*parts, **named):
    return summaries(text(*parts, **named))[0][0]


def verdict(*parts, **named):
    return summary(*parts, **named)["require"]["verdict"]


def processing(times, more=""):
    return f"receiver: {{processing: {times}, {more}}}"


@pytest.mark.parametrize(
    ("timeout", "expected"),
    [("1s", "fails"), ("1500ms", "fails"), ("1501ms", "undecided"), ("20s", "meets")],
)
def test_only_a_timeout_between_the_cut_off_and_the_max_is_undecided(timeout, expected):
    assert verdict(timeout=timeout) == expected


@pytest.mark.parametrize(
    "world",
    [
        f"delay: {LOG}",
        f"receiver: {{steps: [{{repeat: 2, steps: [{{work: {LOG}}}]}}, {{effect: charge}}]}}",
        f"receiver: {{steps: [{{call: bank}}]}}, services: {{bank: {{processing: {LOG}}}}}",
        f"receiver: {{steps: [{{call: bank}}]}}, services: {{bank: {{delay: {LOG}}}}}",
        processing("100ms", f"stalls: {{every: 100ms, for: {LOG}}}"),
    ],
)
def test_the_file_may_be_used_anywhere(world):
    judged = summary(world, "9s", jobs=400)["require"]
    assert (judged["verdict"], judged["seeds_to_decide"]) == ("undecided", None)
    assert judged["because"].startswith("log.csv does not show how long its 100 cut-off requests")


def test_limits_of_every_kind():
    expected = {
        "confirmed_per_job: {above: 99.9%}": "undecided",
        "latency_p95: {below: 2s}": "undecided",
        "latency_p99: {below: 1s}": "fails",
        "latency_p50: {below: 1s}": "meets",
        "effect.duplicated_jobs_per_million: {below: 20000}": "undecided",
        "duplicates_max: {below: 1}": "undecided",
        "duplicates_per_job: {above: 2%}": "undecided",  # which only the worst case meets
        "attempts_per_job: {above: 1.5}": "fails",
    }
    limits = summary(require=", ".join(expected), jobs=5000)["require"]["limits"]
    assert [limit["verdict"] for limit in limits] == list(expected.values())
    assert all(("because" in limit) == (limit["verdict"] == "undecided") for limit in limits)


def test_a_collapse_that_needs_the_worst_case_is_undecided():
    world = processing(LOG, "workers: 20, pause: {from: 5s, to: 6s}")
    written = text(world, require="recovery_p50: {below: 10s}", jobs=900)
    ran = run_jobs(written.replace("count: 1", "count: 8"))
    assert ran.summary()["best_case"]["require"]["verdict"] == "meets"
    assert ran.summary()["require"]["because"].startswith("log.csv")
    said = ran.said_in_full
    assert "at worst never" in said and "Confirmed at least" in said and "at most 80" in said


def test_nothing_meets_a_limit_because_slow_work_is_cancelled():
    write("latency_ms\n" + "100\n" * 10 + "1500\n" * 990, "log.csv")
    ran = run_jobs(text(processing(LOG, "cancels: yes") + ", ack_loss: 10%"))
    judged = ran.summary()
    assert judged["duplicated_jobs_per_job"]["mean"] < 0.002
    assert judged["best_case"]["require"]["verdict"] == "fails"
    assert judged["require"]["verdict"] == "undecided"
    assert "duplicate at least 0" in ran.said_in_full


def test_more_seeds_are_advised_if_both_cases_lean_the_same_way():
    judged = summary(timeout="1s", require="duplicated_jobs_per_job: {below: 12%}", jobs=300)
    assert judged["require"]["seeds_to_decide"] > 1 and "because" not in judged["require"]


def test_the_one_unseen_request_fails_nothing_and_more_samples_decide():
    for rows, expected in ((9, "undecided"), (900, "meets")):
        write("latency_ms\n" + "".join(f"{50 + n}\n" for n in range(rows)), "log.csv")
        judged = summary()["require"]
        assert judged["verdict"] == expected
        assert ("too few samples" in judged.get("because", "")) == (rows == 9)


def test_a_table_of_percentiles():
    write("Value(ms) Percentile TotalCount\n10 0.0 0\n100 0.5 5\n300 1.0 9\n", "plot.txt")
    world = processing("{hdr: plot.txt, max: 20s}")
    assert [verdict(world, timeout) for timeout in ("50ms", "3s")] == ["fails", "undecided"]


def test_a_max_at_the_cut_off_does_not_hide_the_requests_that_timed_out():
    world = processing("{csv: log.csv, max: 1500ms}")
    assert [verdict(world, timeout) for timeout in ("1500ms", "1501ms")] == ["fails", "meets"]
    write("Value(ms) Percentile TotalCount\n10 0.0 0\n100 0.9 900\n300 1.0 1000\n", "plot.txt")
    world = processing("{hdr: plot.txt, cut_off_at: 300ms, max: 300ms}")
    assert verdict(world, "300ms") == "undecided"


def test_measuring_again_with_a_longer_timeout_decides():
    write(f"latency_ms\n{ANSWERED}" + "".join(f"{1500 + 9 * n}\n" for n in range(100)), "log.csv")
    assert verdict() == "meets"


@pytest.mark.parametrize(
    ("buckets", "options", "expected"),
    [
        ({"1": 900, "5": 1000}, "", "undecided"),
        ({"1": 900}, "max: 20s", "undecided"),
        ({"3": 900, "5": 1000}, "", "fails"),
        ({"3": 900}, "max: 20s", "fails"),
        ({"1": 900, "3": 1000, "5": 1000}, "", "meets"),
        ({"1": 900, "3": 1000, "5": 1000}, "max: 20s", "meets"),
    ],
)
def test_a_histogram_decides_only_with_a_bucket_near_the_timeout(buckets, options, expected):
    counts = buckets | {"+Inf": 1000}
    write("".join(f't_seconds_bucket{{le="{top}"}} {n}\n' for top, n in counts.items()), "scrape")
    judged = summary(processing(f"{{prometheus: scrape, {options}}}"))["require"]
    assert judged["verdict"] == expected
    assert ("add buckets" in judged.get("because", "")) == (expected == "undecided")


@pytest.mark.parametrize("options", ["", "max: 20s"])
def test_requests_that_hey_left_out_may_have_failed_at_once(options):
    write("response-time,DNS\n" + "0.1,0\n" * 899 + "2.0,0\n", "hey.csv")
    assert verdict(processing(f"{{hey: hey.csv, sent: 1000, {options}}}"), "1s") == "undecided"


def test_with_no_max_slower_requests_may_overturn_any_kind_of_limit():
    expected = {
        "duplicated_jobs_per_job: {above: 2%}": "undecided",
        "duplicates_max: {below: 1}": "undecided",
        "missed_per_job: {above: 50%}": "fails",
        "latency_p99: {below: 1s}": "fails",
    }
    limits = summary(processing("log.csv"), require=", ".join(expected))["require"]["limits"]
    assert [limit["verdict"] for limit in limits] == list(expected.values())


@pytest.mark.parametrize(("times", "simulations"), [("log.csv", 1), ("1s", 1), (LOG, 2)])
def test_a_study_with_no_open_times_is_run_once(monkeypatch, times, simulations):
    calls, run = [], runs.run
    monkeypatch.setattr(runs, "run", lambda *given: calls.append(given) or run(*given))
    judged = summary(processing(times), jobs=20)
    assert (len(calls), "best_case" in judged) == (simulations, simulations == 2)


def test_sharding_changes_nothing():
    sharded = study(text(jobs=300_000).replace("count: 1", "count: 3"))
    [point], method = sharded.settings, method_of(sharded)
    assert block_seeds(point) == 2
    shards = [
        tally
        for seeds in (sharded.seeds[:2], sharded.seeds[2:])
        for _, tally in outcome_blocks(point, seeds, method, cross_check=False)
    ]
    stored = reduce(add, (TALLY.read(TALLY.write(tally)) for tally in shards))
    whole = (tally for _, tally in outcome_blocks(point, sharded.seeds, method))
    assert reduce_setting(sharded, point, [stored], {}) == reduce_setting(sharded, point, whole, {})
    assert stored.best_case.policies[0].histograms["duplicates"] == {0: 3}


@pytest.mark.slow
def test_every_output_says_what_is_only_a_bound(cli):
    written = text().replace("timeout: 3s, ", "") + "sweep: {timeout: [200ms, 3s, 10s]}\n"
    written += "settings: {measured: {}, guessed: {receiver: {processing: 100ms}}}\n"
    ran = run_jobs(written, out="first")
    table = pd.read_csv("first/results.csv")
    assert list(table.require) == ["fails", "undecided", "undecided", "meets", "meets", "meets"]
    worst, best = table.duplicated_jobs_per_million, table.best_case_duplicated_jobs_per_million
    assert best[0] == pytest.approx(worst[0], rel=0.02) and worst[1] > 80_000 and best[1] == 0
    assert table.duplicated_jobs_per_job_ci_low[1] == 0
    assert pd.read_csv("first/effects.csv").duplicated_jobs_per_million_ci_low[1] == 0
    for shown in (ran.said_in_full, Path("first/report.html").read_text()):
        assert f"at most {worst[1]:,.0f}" in shown and "measure again with a longer" in shown
        assert "fails up to 200ms, is undecided from 3s" in shown
    [failing] = (
        line
        for line in ran.said.splitlines()
        if "per million" not in line and ": FAILS" in line and "below" in line
    )
    assert "at most" not in failing

    Path("log.csv").unlink()
    copy = Path("first/study-file.yaml")
    run_jobs(copy.read_bytes(), out="second", name=copy)
    assert contents("second")["results.json"] == contents("first")["results.json"]
    assert cli("verify", "first").code == 0
    replace_in("first/results.csv", "undecided", "fails")
    assert cli("verify", "first").code == 1


def test_a_copy_in_an_older_folder_fails_nothing_on_its_worst_case_alone():
    write(json.dumps(to_json(replace(study(text()), format_version=3))), "study.json")
    Path("log.csv").unlink()
    judged = run_jobs(text(), out="again", name="study-file.yaml").summary()["require"]
    assert judged["verdict"] == "undecided" and "from its latency file" in judged["because"]


@pytest.mark.slow
def test_check_and_one_setting_through_the_workflow():
    write(text())
    done = finish(receipt_gap("run", "study.yaml", "--check"))
    assert done.code == 1 and "UNDECIDED (1 of 1 limit)" in done.out
    done = finish(receipt_gap("run", "study.yaml", "--setting", "default"))
    assert done.code == 0 and "equals the record" in done.out and "at most" in done.out


def reading_of(processing):
    text = f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, receiver: {{processing: {processing}}}}}\n"
    return study(text + "policies: [{name: p, attempts: 2, timeout: 3s}]").readings[0]


def locust_file(latencies_ms):
    """Locust's table for these requests, with its rounding to two figures."""
    ordered, percents = sorted(latencies_ms), (50, 66, 75, 80, 90, 95, 98, 99, 99.9, 99.99, 100)
    values = [ordered[min(int(len(ordered) * each / 100), len(ordered) - 1)] for each in percents]
    header = "Type,Name,Request Count,Min Response Time,Max Response Time,"
    header += ",".join(f"{percent}%" for percent in percents)
    row = f",Aggregated,{len(ordered)},{ordered[0]},{ordered[-1]},"
    row += ",".join(f"{float(f'{value:.2g}'):.0f}" for value in values)
    return write(f"{header}\n{row}\n", "locust_stats.csv")


@pytest.mark.parametrize("seed", range(9001, 9011))
@pytest.mark.parametrize("cut_at", [None, 500, 1000])
def test_percentiles_that_pile_up_at_a_timeout_are_cut_off(seed, cut_at):
    draw = Random(seed)
    true_ms = [round(draw.lognormvariate(5, 1)) + 1 for _ in range(4000)]
    locust_file([min(ms, cut_at + draw.randrange(15)) if cut_at else ms for ms in true_ms])
    read = reading_of("{locust: locust_stats.csv}")
    truly_cut_off = sum(ms > cut_at for ms in true_ms) if cut_at else 0
    assert ("cut off" in read.summary) == bool(cut_at)
    assert truly_cut_off / 4000 <= read.distribution.unseen <= 2.5 * truly_cut_off / 4000 + 0.001


def test_a_max_cannot_bound_an_unknown_number_of_failed_requests():
    with pytest.raises(InputError, match="`max` needs `sent`"):
        reading_of(f"{{hey: {ROOT}/tests/exports/hey.csv, max: 1min}}")


def at_most(ms, limit, draw, late_by=0):
    return min(ms, limit + draw.expovariate(1) * late_by)


@pytest.mark.parametrize("seed", range(9001, 9004))
@pytest.mark.parametrize(
    ("measured", "strays"),
    [
        (lambda ms, draw: ms, []),
        (lambda ms, draw: at_most(ms, 400, draw), [600]),
        (lambda ms, draw: at_most(ms, 1500, draw), [1600]),
        (lambda ms, draw: at_most(ms, 1500, draw, late_by=5), []),
        (lambda ms, draw: at_most(ms, 1000 if draw.random() < 0.9 else 2500, draw), []),
    ],
    ids=["not cut off", "a large pile", "one stray", "a late timer", "two timeouts"],
)
def test_a_pile_is_found_though_it_is_not_at_the_very_top(seed, measured, strays):
    draw = Random(seed)
    true_ms = [draw.lognormvariate(5, 1) for _ in range(10_000)]
    rows = [measured(ms, draw) for ms in true_ms]
    write("latency_ms\n" + "".join(f"{ms:.1f}\n" for ms in rows + strays), "latency.csv")
    cut_off = sum(row < ms for row, ms in zip(rows, true_ms, strict=True))
    unseen = reading_of("latency.csv").distribution.unseen
    assert unseen * 10_000 == pytest.approx(cut_off + 1, rel=0.1)


@pytest.mark.parametrize(
    ("file", "options", "cut_off"),
    [
        ("ms\n10\n20\n30\n35\n", "csv: file.txt, cut_off_at: 30ms", 2),
        (
            'a_seconds_bucket{le="1"} 7\na_seconds_bucket{le="5"} 10\n'
            'a_seconds_bucket{le="+Inf"} 10\n',
            "prometheus: file.txt, cut_off_at: 2s",
            3,
        ),
        ("elapsed,label,responseCode\n10,a,200\n20,a,504\n30,a,500\n", "jmeter: file.txt", 1),
        (
            "metric_name,metric_value,status\nhttp_req_duration,9,200\nhttp_req_duration,5,504\n",
            "k6: file.txt",
            1,
        ),
    ],
    ids=["csv", "prometheus", "jmeter", "k6"],
)
def test_a_stated_timeout_or_a_gateways_504_marks_requests_as_cut_off(file, options, cut_off):
    write(file, "file.txt")
    assert f"; {cut_off} sample" in reading_of(f"{{{options}}}").summary.rpartition("maximum")[2]
