import numpy as np
import pytest

from helpers import study
from receipt_gap_workflow.present.before_after import figure_lines, findings, shown_figures
from receipt_gap_workflow.stats import significance
from receipt_gap_workflow.stats.before_after import (
    Figure,
    _sample_of_limit,
    compare,
    confirm,
    observe,
)
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.stats.intervals import Evidence, histogram_of
from receipt_gap_workflow.study.measures import limitable
from receipt_gap_workflow.study.study import Limit

DUPLICATED = Figure("harm", "duplicated_jobs")
P99 = Figure("latency", "latency_p99_seconds")
SEEDS = range(1001, 1005)


def service(ack_loss="1%", jobs=5000, receiver="", require="", work="20ms"):
    return study(f"""
name: s
tick: 1ms
seeds: 4
defaults:
  jobs: {jobs}
  rate: 100/s
  ack_loss: {ack_loss}
  receiver: {{processing: {{mean: {work}}}, {receiver}}}
policies: [{{name: p, attempts: 3, timeout: 1s}}]
{require and f"require: {{{require}}}"}
""")


def observed(loaded, seeds=SEEDS):
    return observe(next(loaded.cases), seeds, loaded)


def trend(change, figure=DUPLICATED):
    return next(each.trend for each in change.figures if each.figure == figure)


def test_the_figures_are_those_of_a_run_and_read_as_before_and_after():
    base, head = service(), service("3%")
    rates = [
        evaluate(next(each.cases), SEEDS).jobs.per_job["duplicated_jobs"].mean * 1e6
        for each in (base, head)
    ]
    change = compare(observed(base), observed(head))
    expected = f"duplicated jobs {rates[0]:,.0f} -> {rates[1]:,.0f} per million, worse"
    assert " ".join(figure_lines(shown_figures(change))[0].split()) == expected
    assert change.is_worse
    assert not compare(observed(head), observed(base)).is_worse


def test_paired_seeds_show_a_rise_that_other_seeds_cannot():
    base, head = service(jobs=500), service("1.2%", jobs=500)
    before = observed(base, range(1001, 1101))
    assert trend(compare(before, observed(head, range(1001, 1101)))) == "worse"
    assert trend(compare(before, observed(head, range(2001, 2101)))) == "may be noise"


def test_a_few_seeds_of_jobs_that_share_state_prove_nothing_until_more_are_run():
    sides = [observed(service(loss, 1000, "workers: 8")) for loss in ("1%", "5%")]
    change = compare(*sides)
    assert (trend(change), change.is_worse) == ("too few seeds to tell", False)
    assert change.may_be_worse
    confirmed = confirm(change, *sides)
    assert (trend(confirmed), confirmed.fresh_seeds) == ("worse", 64)
    assert [each[:3] for each in confirmed.figures] == [each[:3] for each in change.figures]


def one_worker(jobs, rate, receiver="", work="{mean: 10ms}"):
    return study(f"""
name: s
tick: 1ms
seeds: 4
defaults: {{jobs: {jobs}, rate: {rate}/s, receiver: {{processing: {work}, workers: 1, {receiver}}}}}
policies: [{{name: p, attempts: 1, timeout: 10s}}]
""")


def test_a_p99_that_becomes_never_is_worse_however_much_the_queue_varies():
    sides = [observed(one_worker(3000, 95, f"unavailable: {share}")) for share in ("0%", "2%")]
    for before, after, expected in ((*sides, "worse"), (*sides[::-1], "better")):
        change = compare(before, after)
        assert trend(change, P99) not in ("worse", "better")  # on four seeds
        assert trend(confirm(change, before, after), P99) == expected


def test_a_p99_that_is_never_only_by_chance_is_not_worse():
    seeds = range(1001, 1101)
    slow = observed(one_worker(500, 50, "unavailable: 0%"), seeds)
    fast = observed(one_worker(500, 50, "unavailable: 1.05%", work="1ms"), seeds)
    [p99] = [each for each in compare(slow, fast).figures if each.figure == P99]
    assert p99.after is None and p99.trend != "worse"


def test_many_seeds_show_a_slower_p99_as_a_few_do():
    seeds = range(1001, 1151)
    sides = [observed(one_worker(100, rate), seeds) for rate in (50, 60)]
    assert trend(confirm(compare(*sides), *sides), P99) == "worse"


def test_batches_do_not_change_the_summary():
    loaded, seeds = one_worker(50, 80), range(1001, 1302)
    case = next(loaded.cases)
    assert observe(case, seeds, loaded, in_batches=True).summary == evaluate(case, seeds, loaded)


def test_short_runs_that_miss_a_rare_harm_are_no_better_than_long_ones():
    short, long = (service("0.1%", jobs, "workers: 8") for jobs in (2, 10_000))
    seeds = range(1001, 1061)
    assert trend(compare(observed(short, seeds), observed(long, seeds))) == "may be noise"


def test_more_cases_need_more_evidence():
    sides = observed(service()), observed(service("1.7%"))
    assert trend(compare(*sides)) == "worse"
    assert trend(compare(*sides, cases=20_000)) != "worse"


def test_a_limit_that_is_no_longer_met_is_worse_though_no_harm_is():
    require = "latency_p99_seconds: {below: 200ms}"
    base = service("0%", require=require)
    head = service("0%", require=require, work="60ms")
    change = compare(observed(base), observed(head))
    assert change.is_worse
    assert next(findings(change)) == "no longer met: p99 latency below 200ms (meets -> fails)"


def test_every_figure_that_a_limit_may_name_can_be_tested():
    side = observed(service(jobs=100))
    for name in limitable(side.study.values):
        assert _sample_of_limit(side, Limit(name, "below", 1)).size >= len(SEEDS)


@pytest.mark.parametrize("sizes", [(4, 4), (20, 20), (20, 2000), (2000, 20), (200, 200)])
@pytest.mark.parametrize("storm_chance", [0.02, 0.3, 0.5])
def test_seeds_that_storm_by_chance_raise_no_false_alarm(sizes, storm_chance):
    random = np.random.default_rng(7)

    def sample(size):
        storms = int(random.binomial(size, storm_chance))
        counts = histogram_of({3: size - storms, 9000: storms})
        return significance.sample_of(Evidence(counts, 9000), is_of_jobs=False)

    scores = [significance.unpaired_score(*map(sample, sizes)) for _ in range(2000)]
    assert max(scores) < significance.sure_score(tests=24)
