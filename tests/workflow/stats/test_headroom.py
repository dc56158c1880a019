"""Intervals for jobs that share state: ordinary ones with headroom, and wide ones without."""

from fractions import Fraction

import pytest
from scipy import stats

from graphs import drawn_graph
from helpers import load, run_jobs, study
from interval_coverage import LEAST_COVERAGE, MOST_WRONG_PASSES, STUDIES, coverage_of, study_named
from receipt_gap.service import runs
from receipt_gap.service.distributions import Distribution
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.stats import verdicts
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.stats.intervals import Allowance, cluster_interval
from receipt_gap_workflow.stats.verdicts import Doubt, LimitVerdict
from receipt_gap_workflow.study.service import stress
from receipt_gap_workflow.study.study import Limit

ENVOY_GATE = """name: envoy-gate
tick: 1ms
seeds: 44
defaults:
  jobs: 10000
  rate: 35/s
  receiver: {design: unique-row, processing: {p50: 100ms, p99: 1s, max: 4s}, unavailable: 0.1%}
policies: [{preset: envoy, timeout: 5s, key: per-operation}]
require: {missed_per_million: {below: 50}}
"""
HALF_LOADED = """name: half-loaded
tick: 1ms
seeds: 20
defaults:
  jobs: 5000
  rate: 100/s
  receiver: {processing: {p50: 120ms, p99: 1500ms, max: 8s}, unavailable: 0.1%}
settings: {envoy-only: {}, pool: {receiver.workers: 40}}
policies:
  - {name: envoy, preset: envoy, attempts: 3, timeout: 2s}
  - {name: plain, attempts: 3, timeout: 2s}
require: {duplicated_jobs_per_million: {below: 5000}, missed_per_million: {below: 100}}
"""


def pool(
    workers=7, timeout="550ms", jobs=2000, seeds=20, require="missed_per_million: {below: 500}"
):
    return (
        f"name: pool\ntick: 1ms\nseeds: {{first: 9001, count: {seeds}}}\ntrajectories: none\n"
        f"defaults: {{jobs: {jobs}, rate: 50/s, ack_loss: 1%, request_loss: 0.1%,\n"
        f"  receiver: {{processing: {{mean: 100ms}}, workers: {workers}}}}}\n"
        f"policies: [{{name: client, attempts: 5, timeout: {timeout}}}]\nrequire: {{{require}}}\n"
    )


def evaluated(text):
    asked = study(text)
    return [evaluate(case, asked.seeds, asked) for case in asked.cases]


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_intervals_cover_the_truth_and_seldom_pass_a_broken_limit(name):
    measured = coverage_of(name, samples=40)
    assert measured.covered >= LEAST_COVERAGE and measured.wrongly_passed <= MOST_WRONG_PASSES


@pytest.mark.parametrize("text", [ENVOY_GATE, HALF_LOADED], ids=["envoy-gate", "half-loaded"])
def test_a_healthy_service_meets_its_limits(text):
    for summary in evaluated(text):
        assert (summary.jobs.near_collapse, summary.require.verdict) == (None, "meets")


@pytest.mark.parametrize(
    ("changes", "sign", "reason"),
    [
        ({"timeout": "300ms"}, "collapsed", "some runs collapse"),
        ({}, "collapsed-under-stress", "it is close to collapse"),
        ({"workers": 4, "timeout": "60s", "jobs": 300}, "saturated", "longer runs may do worse"),
    ],
)
def test_a_system_close_to_collapse_keeps_the_wide_bound_and_says_why(changes, sign, reason):
    [summary] = evaluated(pool(**changes))
    assert summary.jobs.near_collapse == sign and summary.jobs.per_job["missed"].ci95[1] > 0.15
    advice = wording.to_decide(summary.require)
    assert (
        reason in advice
        and advice.endswith(" seeds would decide")
        and "every job" in wording.near_collapse(sign)
    )


def test_a_run_records_collapse_as_evaluate_does_and_passes_its_audit(cli):
    ran, [summary] = run_jobs(pool()), evaluated(pool())
    stored = ran.summary()
    assert stored["near_collapse"] == "collapsed-under-stress"
    assert "close to collapse" in stored["require"]["because"]
    assert stored["missed_per_job"]["ci95"] == list(summary.jobs.per_job["missed"].ci95)
    assert cli("verify", ran.out).code == 0


def test_interpreted_stress_runs_give_the_same_intervals_as_compiled_ones():
    text = pool(workers=10, jobs=100, seeds=4)
    stored, [summary] = run_jobs(text).summary(), evaluated(text)
    assert stored["near_collapse"] is None
    for measure, rate in summary.jobs.per_job.items():
        assert stored[f"{measure}_per_job"]["ci95"] == list(rate.ci95)


def test_collapse_is_not_blamed_for_an_exact_interval_over_seeds():
    [summary] = evaluated(pool(require="worlds_with_missed: {below: 1%}"))
    assert summary.jobs.near_collapse and not summary.require.doubt


@pytest.mark.parametrize("seeds", [1, 4])
def test_the_seeds_that_are_asked_for_do_decide(seeds):
    asked = {"workers": 12, "timeout": "2s", "require": "missed_per_million: {below: 100}"}
    [few] = evaluated(pool(seeds=seeds, **asked))
    assert not few.require.doubt and few.require.seeds_to_decide < 40
    [enough] = evaluated(pool(seeds=few.require.seeds_to_decide, **asked))
    assert enough.require.verdict == "meets"


@pytest.mark.parametrize(("bound", "verdict"), [("3s", "meets"), ("500ms", "fails")])
def test_a_limit_on_latency_is_decided_by_a_few_seeds(bound, verdict):
    limit = f"latency_p99_seconds: {{below: {bound}}}"
    [summary] = evaluated(pool(workers=12, timeout="2s", seeds=10, require=limit))
    assert summary.require.verdict == verdict


def test_jobs_that_update_the_same_entities_get_a_useful_interval():
    asked = study_named("late-retry-overwrites")
    jobs = evaluate(next(asked.cases), asked.seeds).jobs
    mean, (low, high) = jobs.per_job["stale_jobs"]
    assert jobs.sample == "seed" and 0.7 * mean < low < high < 1.4 * mean


def test_the_reason_given_is_one_that_more_seeds_would_not_remove():
    undecided = LimitVerdict(Limit("missed", "below", 1), "undecided")
    collapse = undecided._replace(seeds_to_decide=900, doubt=Doubt("near-collapse", "collapsed"))
    assert verdicts.overall([collapse, undecided.doubted(Doubt("unseen-times"))]).doubt.kind == (
        "unseen-times"
    )
    assert "too near the limit" in wording.to_decide(verdicts.overall([collapse, undecided]))


@pytest.mark.parametrize(
    ("workers", "timeout", "calls"),
    [("unlimited", "2s", 1), (100, "2s", 1), (7, "300ms", 1), (12, "2s", 2)],
)
def test_stress_runs_are_made_only_where_they_can_matter(monkeypatch, workers, timeout, calls):
    made, run = [], runs.run
    monkeypatch.setattr(runs, "run", lambda *given: made.append(given) or run(*given))
    evaluated(pool(workers, timeout, jobs=500, seeds=8))
    assert len(made) == calls


def test_a_cluster_in_one_policy_widens_its_difference_from_another():
    text = (
        "name: pair\ntick: 1ms\nseeds: {first: 9001, count: 10}\ntrajectories: none\n"
        "defaults: {jobs: 500, rate: 100/s, receiver: {processing: 10ms, unavailable: 5%}}\n"
        "policies:\n  - {name: plain, attempts: 9, timeout: 1s}\n"
        "  - {name: guarded, attempts: 9, timeout: 1s,\n"
        "     breaker: {failures: 70%, of: 10, open: 300ms, trials: 1}}\n"
        "compare: [[guarded, plain]]\n"
    )
    ran = run_jobs(text)
    [pair] = load(ran.out / "results.json")["batches"][0]["comparisons"]
    low, high = pair["missed"]["ci95"]
    assert pair["missed"]["max"] == 0 and -1 < low < 0 and 5 < high < 50


def test_with_nothing_seen_the_interval_allows_for_a_few_clusters():
    for size in (1, 40):
        _, high = cluster_interval(((0, 20),), 0, 1000, Allowance(above=size))
        assert high == pytest.approx(size * stats.chi2.ppf(0.975, 2) / 2 / 20, rel=1e-5)


def test_a_stress_run_keeps_the_usual_times_and_brings_the_far_tail_nearer():
    [case] = study_named("rare-slow-request").cases
    world, _ = stress.stressed(case.setting.world, case.policy, 10, {"receiver": 1})
    stated, harsher = case.setting.world.receiver.work, world.receiver.work
    assert [harsher.quantile(share) for share in (0.5, 0.9, 0.99)] == [
        stated.quantile(share) for share in (0.5, 0.9, 0.99)
    ]
    assert stated.quantile(0.9995) < 10_000 and harsher.quantile(0.9995) >= 60_000
    samples = Distribution("samples", (5, 9000), (10**6, 1))
    assert stress._with_tail_seen(samples, Fraction(1, 1000)).quantile(0.9995) == 9000


def test_any_system_has_a_stressed_copy_with_more_load():
    for seed in range(300):
        world, stack = drawn_graph(seed)
        harsher, _ = stress.stressed(
            world, stack, 8, {service.name: 1 for service in world.every_service}
        )
        assert harsher.jobs > world.jobs and harsher.job_interval < world.job_interval
