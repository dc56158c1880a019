from collections import Counter

import numpy as np
import pytest
from receipt_gap_workflow.study import Limit
from scipy import stats

from receipt_gap import ONCE, World, kernel
from receipt_gap_workflow.outputs import statistics, wording


def test_figures_equal_scipys_on_the_raw_values():
    values = np.random.default_rng(9001).integers(-5, 40, 501)
    found = statistics.describe_difference(Counter(values.tolist()))
    assert found["mean"] == values.mean() and (found["min"], found["max"]) == (-5, 39)
    assert found["ci95"] == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval(), rel=1e-6
    )
    quantiles = np.percentile(values, statistics.QUANTILES, method="inverted_cdf")
    assert list(found["quantiles"].values()) == quantiles.tolist()
    assert [found[key] for key in ("wins", "ties", "losses")] == [
        sum(np.sign(values) == s) for s in (1, 0, -1)
    ]


@pytest.mark.parametrize(
    ("count", "seeds"), [(0, 64), (5, 64), (64, 64), (3, 10**6), (10**8, 10**8)]
)
def test_shares_have_exact_intervals(count, seeds):
    low, high = statistics.exact_interval(count, seeds)
    assert (low, high) == pytest.approx(stats.binomtest(count, seeds).proportion_ci(), rel=1e-5)
    assert low < 1 and high > 0


def test_intervals_cover_the_binomial_answer_for_once():
    studies = kernel.outcomes(World(jobs=18), ONCE, range(10_000, 10_000 + 2000 * 64))[0].reshape(
        -1, 64
    )
    means = [statistics.describe(Counter(own.tolist()))["ci95"] for own in studies]
    shares = [statistics.describe_share(Counter((18 - own).tolist()))["ci95"] for own in studies]
    assert np.mean([low <= 18 * 0.8 <= high for low, high in means]) == pytest.approx(
        0.95, abs=0.015
    )
    assert np.mean([low <= 1 - 0.8**18 <= high for low, high in shares]) >= 0.95


def test_none_seen_reads_as_a_bound():
    assert (
        wording.share(statistics.describe_share(Counter({0: 100_000})), 100_000)
        == "below 3.7 in 100,000"
    )


def test_small_figures_do_not_read_as_none_or_all():
    assert [wording.number(x) for x in (0.00002, 17.99996, 18)] == ["0.00002", "17.99996", "18"]
    assert [wording.percent(x) for x in (0.999999, 1e-7, 0.5, 0.1)] == [
        "99.9999%",
        "0.00001%",
        "50%",
        "10%",
    ]


def test_one_sighting_does_not_narrow_a_judged_mean():
    figure = statistics.describe(Counter({0: 999, 1: 1}))
    assert figure["ci95"][1] < 0.004
    assert statistics.judge(Limit("missed", "below", 0.004), figure, 1000)["verdict"] == "undecided"


def test_huge_counts_lose_nothing():
    found = statistics.describe(Counter({10**14: 10**8, 10**14 + 2: 10**8}))
    assert found["mean"] == 10**14 + 1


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
    figure = statistics.describe_share(Counter({0: seeds - hits, 1: hits}))
    assert (
        statistics.judge(Limit("worlds_with_duplicate", side, 0.001), figure, seeds)["verdict"]
        == verdict
    )


@pytest.mark.parametrize(
    ("seeds", "verdict"), [(1, "undecided"), (64, "undecided"), (10**4, "meets")]
)
def test_a_few_seeds_that_agree_prove_no_small_mean(seeds, verdict):
    figure = statistics.describe(Counter({0: seeds}))
    assert (
        statistics.judge(Limit("duplicates", "below", 0.001), figure, seeds)["verdict"] == verdict
    )
