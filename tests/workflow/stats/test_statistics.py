from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from helpers import compute, load, run_jobs, study, summaries
from receipt_gap import ONCE, World, simulate
from receipt_gap.published import kernel
from receipt_gap_workflow import units
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.overview import Figure
from receipt_gap_workflow.stats import intervals, verdicts
from receipt_gap_workflow.stats.estimator import describe, seed_share, with_signs
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.stats.intervals import Evidence, histogram_of, zeros_and_ones
from receipt_gap_workflow.stats.tally import tally
from receipt_gap_workflow.study.measures import QUANTILES
from receipt_gap_workflow.study.runs import Block
from receipt_gap_workflow.study.study import Limit

TIMED = "name: t\ntick: 1ms\nseeds: {first: 9001, count: %d}\n"
RARE_AND_RUINOUS = TIMED % 1000 + (
    "defaults: {jobs: 1, delay: 50ms, request_loss: 0.05%, horizon: 1h,"
    " ack_outage: {from: 1s, to: 10min}}\n"
    "policies: [{name: p, timeout: 1s, cost: 1000}]\n"
    "require: {duplicates: {below: 0.01}, credits: {below: 1010}}"
)


def described(values):
    histogram = histogram_of(Counter(values.tolist()))
    assert intervals.varies_enough(histogram)
    return describe(histogram, intervals.student_interval(histogram))


def in_blocks_of_seeds(text, blocks):
    """The same study's summary, on one block of seeds after another."""
    asked = study(text)
    [case], size = asked.cases, len(asked.seeds)
    firsts = range(9001, 9001 + blocks * size, size)
    return [evaluate(case, range(first, first + size), asked) for first in firsts]


def coverage(estimates):
    """The share of intervals that cover the mean of all the estimates."""
    truth = np.mean([estimate.mean for estimate in estimates])
    return np.mean([estimate.ci95[0] <= truth <= estimate.ci95[1] for estimate in estimates])


def test_figures_equal_scipys_on_the_raw_values():
    values = np.random.default_rng(9001).integers(-5, 40, 501)
    summary, *signs = with_signs(described(values), histogram_of(Counter(values.tolist())))
    assert summary.mean == values.mean() and (summary.min, summary.max) == (-5, 39)
    assert summary.ci95 == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval(), rel=1e-6
    )
    quantiles = np.percentile(values, QUANTILES, method="inverted_cdf")
    assert list(summary.quantiles) == quantiles.tolist()
    assert signs == [sum(np.sign(values) == sign) for sign in (1, 0, -1)]


def test_pooled_samples_are_never_taken_for_independent_ones():
    """Intervals are cached by value, and these two differ only in being pooled."""
    independent = Evidence(zeros_and_ones(0, 4000), 1)
    assert independent.interval()[1] < 0.001
    assert independent._replace(pooled=1000).interval()[1] > 0.6


@pytest.mark.parametrize(
    ("count", "seeds"), [(0, 64), (5, 64), (64, 64), (3, 10**6), (10**8, 10**8)]
)
def test_shares_have_exact_intervals(count, seeds):
    low, high = intervals.exact_interval(count, seeds)
    assert (low, high) == pytest.approx(stats.binomtest(count, seeds).proportion_ci(), rel=1e-5)
    assert low < 1 and high > 0


def test_intervals_cover_the_binomial_answer_for_once():
    studies = kernel.outcomes(World(jobs=18), ONCE, range(10_000, 10_000 + 2000 * 64))[0].reshape(
        -1, 64
    )
    means = [described(own).ci95 for own in studies]
    shares = [seed_share(int(sum(own < 18)), 64).ci95 for own in studies]
    assert np.mean([low <= 18 * 0.8 <= high for low, high in means]) == pytest.approx(
        0.95, abs=0.015
    )
    assert np.mean([low <= 1 - 0.8**18 <= high for low, high in shares]) >= 0.95


def test_intervals_over_independent_jobs_cover_the_truth():
    text = TIMED % 8 + (
        "defaults: {jobs: 400, rate: 15/s, receiver: {processing: {mean: 100ms}}}\n"
        "policies: [{name: p, attempts: 2, timeout: 500ms}]"
    )
    blocks = in_blocks_of_seeds(text, 400)
    for measure in ("duplicated_jobs", "attempts"):
        assert 0.91 <= coverage([block.jobs.per_job[measure] for block in blocks]) < 0.99


TIPS_OVER = (
    "defaults: {jobs: 2000, rate: 50/s, ack_loss: 1%, "
    "receiver: {processing: {mean: 100ms}, workers: 7}}\n"
    "policies: [{name: p, attempts: 5, timeout: 450ms}"
)


@pytest.mark.parametrize("seeds", [4, 30])
def test_intervals_cover_the_truth_where_a_rare_seed_tips_into_a_storm(seeds):
    blocks = in_blocks_of_seeds(TIMED % seeds + TIPS_OVER + "]", 600 // seeds)
    for measure in ("duplicated_jobs", "attempts"):
        assert coverage([block.jobs.per_job[measure] for block in blocks]) >= 0.95
    assert coverage([block.measures["duplicates"] for block in blocks]) >= 0.95


def test_too_few_seeds_says_what_was_seen_and_how_many_would_do():
    ran = run_jobs(TIMED % 4 + TIPS_OVER + ", once]\ncompare: [[p, once]]\ntrajectories: none")
    [pair] = load(ran.out / "results.json")["batches"][0]["comparisons"]
    assert "duplicates" in ran.said and "(too few seeds; saw" in ran.said
    assert pair["duplicates"]["ci95"][1] > 2000 and "seeds to narrow" in " ".join(ran.said.split())
    figure = ran.summary()["duplicated_jobs"]
    assert f"saw {figure['min'] * 500:,} to {figure['max'] * 500:,}" in ran.said
    [[calm]] = summaries(TIMED % 60 + TIPS_OVER.replace("7}", "70}") + "]")
    assert "seeds_needed" not in calm["duplicated_jobs"]


def test_none_seen_reads_as_a_bound_and_never_as_an_interval_of_no_width():
    [[own]] = summaries(
        TIMED % 1 + "defaults: {jobs: 1e6, rate: 1/s, delay: 1ms}\n"
        "policies: [{name: p, attempts: 2, timeout: 1s}]"
    )
    figure = Figure(0, *own["duplicated_jobs_per_job"]["ci95"])
    assert wording.in_full("duplicated_jobs_per_job", figure) == "none seen (below 3.69)"
    for [own] in summaries(
        "name: t\nseeds: 50\npolicies: [keyed]\ndefaults: {ack_loss: 1e-6, request_loss: 0}"
    ):
        assert own["duplicates"]["max"] == 0 < own["duplicates"]["ci95"][1]


def test_small_figures_do_not_read_as_none_or_all():
    assert [units.number(x) for x in (0.00002, 17.99996, 18)] == ["0.00002", "17.99996", "18"]
    assert [units.percent(x) for x in (0.999999, 1e-7, 0.5, 0.1)] == [
        "99.9999%",
        "0.00001%",
        "50%",
        "10%",
    ]


def test_huge_counts_lose_nothing():
    counts = Counter({10**14: 10**8, 10**14 + 2: 10**8})
    assert describe(histogram_of(counts), None).mean == 10**14 + 1


def test_a_rare_and_ruinous_world_is_allowed_for():
    blocks = in_blocks_of_seeds(RARE_AND_RUINOUS, 40)
    assert np.mean([block.measures["duplicates"].mean for block in blocks]) > 0.2
    assert sum(block.measures["duplicates"].max == 0 for block in blocks) > 15
    assert "meets" not in {limit.verdict for block in blocks for limit in block.require.limits}


@pytest.mark.parametrize("rare", [0.0002, 0.002, 0.02, 0.3])
@pytest.mark.parametrize("ceiling", [2, 1000])
def test_meets_is_seldom_wrong_whatever_the_tail(rare, ceiling):
    limit = Limit("duplicates", "below", rare * ceiling + 0.3)  # the true mean
    blocks = np.random.default_rng(9001).multinomial(1000, [0.7 - rare, 0.3, rare], size=200)
    counts = (tuple(zip((0, 1, ceiling), block, strict=True)) for block in blocks.tolist())
    found = [verdicts.verdict_of(*limit[1:], Evidence(own, ceiling).interval()) for own in counts]
    assert found.count("meets") <= 10 and found.count("fails") <= 10


@pytest.mark.parametrize(
    ("hits", "seeds", "side", "verdict"),
    [
        (0, 1000, "below", "undecided"),
        (0, 4000, "below", "meets"),
        (2, 1000, "below", "undecided"),
        (9, 1000, "below", "fails"),
        (9, 1000, "above", "meets"),
        (0, 4000, "above", "fails"),
    ],
)
def test_limits_are_judged_by_the_interval(hits, seeds, side, verdict):
    evidence = Evidence(zeros_and_ones(hits, seeds), 1)
    assert (
        verdicts.judge(Limit("worlds_with_duplicate", side, 0.001), evidence, seeds).verdict
        == verdict
    )


def test_undecided_says_about_how_many_seeds_would_decide():
    def judged(seeds):
        return verdicts.judge(
            Limit("duplicates", "below", 0.01), Evidence(((0, seeds),), 50), seeds
        )

    needed = judged(100).seeds_to_decide
    assert (judged(needed).verdict, judged(needed * 4 // 5).verdict) == ("meets", "undecided")


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [
        ("latency_p99_seconds: {below: 1.1s}", "meets"),
        ("latency_p99_seconds: {below: 0.9}", "fails"),
        ("latency_p50_seconds: {above: 400ms}", "meets"),
        ("duplicates_per_job: {below: 0.1%}", "meets"),
        ("missed_per_job: {below: 1e-6}", "undecided"),
        ("attempts_per_job: {above: 1.5}", "fails"),
        ("duplicated_jobs_per_million: {below: 100}", "meets"),
        ("duplicated_jobs_per_million: {below: 10}", "undecided"),
        ("attempts_mean: {below: 19999}", "fails"),
        ("latency_max_seconds: {below: 0.9}", "fails"),
        ("duplicates_max: {below: 1}", "meets"),
        ("duplicates_p95: {below: 1}", "undecided"),
        ("worlds_with_duplicate_share: {below: 60%}", "meets"),
    ],
)
def test_limits_on_jobs_and_seconds(limit, verdict):
    world = "defaults: {jobs: 20000, rate: 9/s, receiver: {processing: {min: 0s, max: 1s}}}"
    [[own]] = summaries(TIMED % 5 + f"{world}\npolicies: [once]\nrequire: {{{limit}}}")
    assert own["require"]["verdict"] == verdict


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("jobs", "budget"), [(20, 127), (20, 128), (127, 3), (128, 3), (1, 2**15), (1, "unlimited")]
)
def test_a_tally_is_right_when_values_reach_the_end_of_their_width(jobs, budget, compiled):
    [point] = study(
        f"name: t\nseeds: 1\ndefaults: {{jobs: {jobs}, budget: {budget}, horizon: 300, "
        "ack_loss: 97%}\npolicies: [once, retry, {name: dear, cost: 128}]"
    ).settings
    seeds = range(9001, 9301)
    counted = tally(compute(point, seeds, compiled), [(0, 1), (2, 1)], lists_runs=False)
    runs = [[simulate(replace(point.world, seed=n), p) for n in seeds] for p in point.policies]
    for place, name in enumerate(runs[0][0]._fields):
        once, retry, dear = ([run[place] for run in own] for own in runs)
        assert [own.histograms[name] for own in counted.policies] == [
            *map(Counter, (once, retry, dear))
        ]
        assert [pair[name] for pair in counted.pairs] == [
            Counter(a - b for a, b in zip(own, retry, strict=True)) for own in (once, dear)
        ]


@pytest.mark.parametrize("seeds", [2**15, 2**15 - 1, 2**17])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (3, 24), (100, 127), (0, 127)])
def test_a_tally_of_many_small_values(low, high, seeds):
    values = np.random.default_rng(high).integers(low, high + 1, (2, 2, seeds)).astype(np.int8)
    counted = tally(Block(range(seeds), ("duplicates", "missed"), values, []), [(0, 1)], False)
    first, second = values[:, 1].astype(int)
    assert counted.policies[0].histograms["missed"] == Counter(first.tolist())
    assert counted.pairs[0]["missed"] == Counter((first - second).tolist())
