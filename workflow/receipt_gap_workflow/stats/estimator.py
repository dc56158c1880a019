"""Estimating a case's figures and verdicts from its tally, with each seed as one sample."""

import math
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from receipt_gap_workflow.stats import intervals, verdicts
from receipt_gap_workflow.stats.figures import limited_figure
from receipt_gap_workflow.stats.intervals import (
    CACHE_SIZE,
    Allowance,
    Evidence,
    Histogram,
    Interval,
    histogram_of,
    rounded,
    tidy,
    zeros_and_ones,
)
from receipt_gap_workflow.stats.summary import (
    CaseSummary,
    JobSummary,
    MeasureSummary,
    PairedDifference,
    SeedShare,
    WorstRun,
)
from receipt_gap_workflow.stats.tally import PolicyTally
from receipt_gap_workflow.stats.verdicts import LimitVerdict
from receipt_gap_workflow.study.analyses import analysis_of
from receipt_gap_workflow.study.measures import (
    QUANTILES,
    SEED_QUANTILES,
    SHARES,
    WORST_BY,
    as_seen,
    measures_in,
)
from receipt_gap_workflow.study.settings import Case
from receipt_gap_workflow.study.study import Limit, Study

_QUANTILE_SHARES = [Fraction(percent, 100) for percent in QUANTILES]


class Estimator:
    """Turns one policy's tally into its summary."""

    # Whether jobs are independent, so that each job is a sample and not each seed.
    samples_jobs = False
    # Whether a rare seed may collapse into a storm, which a few seeds may not show. Only a
    # distribution-free interval is then wide enough.
    may_collapse = False

    def __init__(self, study: Study, case: Case, tally: PolicyTally) -> None:
        self.study, self.policy = study, case.policy
        self.seeds, self.tally = len(study.seeds), tally
        self.by_seed = {
            name: histogram_of(tally.histograms[name]) for name in measures_in(study.values)
        }
        has_duplicated = max(tally.histograms["duplicates"]) > 0
        self.ceilings = analysis_of(case).ceilings(has_duplicated)

    def summary(self) -> CaseSummary:
        """Estimate every figure, and judge the study's limits."""
        evidence = {measure: self.evidence(measure) for measure in self.by_seed}
        summary = CaseSummary(
            policy=self.policy.name,
            measures={
                measure: _summarise_measure(by_seed, evidence[measure], self.may_collapse)
                for measure, by_seed in self.by_seed.items()
            },
            shares={name: seed_share(self.seeds_with(name), self.seeds) for name in SHARES},
            jobs=self.job_summary(evidence),
            worst=worst_run(self.tally) if any(self.tally.worst[:-1]) else None,
        )
        if not self.study.require:
            return summary
        limits = (self.judge(limit, summary) for limit in self.study.require)
        return summary._replace(require=verdicts.overall(limits))

    def job_summary(self, evidence: Mapping[str, Evidence]) -> JobSummary | None:
        """Estimate the figures that need a tally of each job, given each measure's evidence."""
        return None

    def evidence(self, measure: str) -> Evidence:
        """Return the finest independent samples from which to estimate a measure's mean per run."""
        if measure == "credits":
            sends = self.evidence("attempts")
            return sends._replace(scale=sends.scale * self.policy.cost)
        return Evidence(self.by_seed[measure], self.ceilings.run[measure])

    def seeds_with(self, share: str) -> int:
        """Count the seeds that belong to a share such as `worlds_with_duplicate`."""
        return self.seeds - self.tally.histograms[SHARES[share]].get(0, 0)

    def judge(self, limit: Limit, summary: CaseSummary) -> LimitVerdict:
        """Judge one limit."""
        if limit.measure in _judged_as_seen(self.study.values):
            return verdicts.judge_as_seen(limit, limited_figure(summary, limit))
        evidence, share_bound = self.evidence_on(limit)
        return verdicts.judge(limit, evidence, self.seeds, share_bound)

    def evidence_on(self, limit: Limit) -> tuple[Evidence, float | None]:
        """Return a limit's evidence and, for a quantile, the share of samples that may pass it."""
        name = limit.measure
        if name in SEED_QUANTILES:
            measure, share = SEED_QUANTILES[name]
            return samples_past(limit, self.tally.histograms[measure]), float(1 - share)
        if name in self.by_seed:
            return self.evidence(name), None
        return Evidence(zeros_and_ones(self.seeds_with(name), self.seeds), 1), None


@lru_cache(maxsize=8)
def _judged_as_seen(values: tuple[str, ...]) -> frozenset[str]:
    return frozenset(as_seen(values))


@lru_cache(maxsize=CACHE_SIZE)
def mean_interval(evidence: Evidence, may_collapse: bool) -> Interval:
    """Return the interval to show with a mean, which is Student's where that can be trusted."""
    if evidence.allowance:
        if intervals.varies_enough(evidence.histogram):  # they then show what one job can add
            evidence = evidence._replace(allowance=evidence.allowance._replace(one_job=1))
        return evidence.interval()
    if may_collapse or evidence.ceiling == 1 or not intervals.varies_enough(evidence.histogram):
        return evidence.interval()
    low, high = intervals.student_interval(evidence.histogram)
    return rounded((max(low, 0), min(high, evidence.ceiling)), evidence.scale)


def describe(
    by_seed: Histogram, ci95: Interval | None, seeds_needed: int | None = None
) -> MeasureSummary:
    """Summarise a histogram over the seeds, given the interval of its mean."""
    quantiles = intervals.quantiles(dict(by_seed), _QUANTILE_SHARES)
    return MeasureSummary(
        mean=tidy(intervals.mean_of(by_seed)),
        min=by_seed[0][0],
        max=by_seed[-1][0],
        ci95=ci95,
        quantiles=tuple([value for value in quantiles if value is not None]),
        seeds_needed=seeds_needed,
    )


@lru_cache(maxsize=CACHE_SIZE)
def _summarise_measure(
    by_seed: Histogram, evidence: Evidence, may_collapse: bool
) -> MeasureSummary:
    ci95 = needed = None
    if intervals.size_of(by_seed) > 1:
        if intervals.varies_enough(by_seed) and not (may_collapse or evidence.allowance):
            low, high = intervals.student_interval(by_seed)
        else:
            low, high = mean_interval(evidence, may_collapse)
        ci95 = rounded((max(low, 0), high))
    if may_collapse:
        needed = intervals.seeds_needed(evidence.histogram, 0, evidence.ceiling)
    return describe(by_seed, ci95, needed)


def paired_difference(
    measure: str, differences: Histogram, first: Estimator, second: Estimator
) -> PairedDifference:
    """Summarise the first policy's measure minus the second's, from each seed's difference."""
    evidence = first.evidence(measure), second.evidence(measure)
    by_jobs = evidence if first.samples_jobs and second.samples_jobs else None
    floor, ceiling = -second.ceilings.run[measure], first.ceilings.run[measure]
    may_collapse = first.may_collapse or second.may_collapse
    allowance = None if may_collapse else _allowance_of_difference(*evidence)
    return _summarise_difference(differences, floor, ceiling, may_collapse, by_jobs, allowance)


def _allowance_of_difference(first: Evidence, second: Evidence) -> Allowance | None:
    """A cluster in the first policy raises the difference, and one in the second lowers it."""
    if not (first.allowance or second.allowance):
        return None

    def fall_and_rise(evidence: Evidence) -> Interval:
        below, above, one_job, _ = evidence.allowance or Allowance(one_job=evidence.ceiling)
        if not intervals.varies_enough(evidence.histogram):
            above = max(above, one_job)
        scale = evidence.scale if evidence.allowance else 1
        return below * scale, above * scale

    first_fall, first_rise = fall_and_rise(first)
    second_fall, second_rise = fall_and_rise(second)
    return Allowance(max(first_fall, second_rise), max(first_rise, second_fall))


@lru_cache(maxsize=CACHE_SIZE)
def _summarise_difference(
    differences: Histogram,
    floor: int,
    ceiling: int,
    may_collapse: bool,
    by_jobs: tuple[Evidence, Evidence] | None,
    allowance: Allowance | None,
) -> PairedDifference:
    """`by_jobs` is each policy's evidence if jobs are independent, which gives narrower bounds."""
    ci95 = None
    if intervals.size_of(differences) > 1:
        if allowance:
            low, high = intervals.cluster_interval(differences, floor, ceiling, allowance)
        elif intervals.varies_enough(differences) and not may_collapse:
            low, high = intervals.student_interval(differences)
        elif by_jobs:
            first_low, first_high = mean_interval(by_jobs[0], may_collapse)
            second_low, second_high = mean_interval(by_jobs[1], may_collapse)
            low, high = first_low - second_high, first_high - second_low
        else:
            low, high = intervals.distribution_free_interval(differences, floor, ceiling)
        least_possible = min(floor, differences[0][0])
        ci95 = rounded((max(low, least_possible), high))
    needed = intervals.seeds_needed(differences, floor, ceiling) if may_collapse else None
    return with_signs(describe(differences, ci95, needed), differences)


def with_signs(summary: MeasureSummary, differences: Histogram) -> PairedDifference:
    """Add the numbers of seeds in which the difference is positive, zero and negative."""
    wins = sum(times for value, times in differences if value > 0)
    losses = sum(times for value, times in differences if value < 0)
    return PairedDifference(summary, wins, intervals.size_of(differences) - wins - losses, losses)


@lru_cache(maxsize=CACHE_SIZE)
def seed_share(count: int, seeds: int) -> SeedShare:
    """Describe `count` seeds out of `seeds`."""
    return SeedShare(count, tidy(count / seeds), intervals.exact_interval(count, seeds))


def worst_run(tally: PolicyTally) -> WorstRun:
    """Name the parts of a tally's worst run."""
    *harms, minus_seed = tally.worst
    names = (name for name in WORST_BY if name in tally.histograms)
    return WorstRun(-minus_seed, dict(zip(names, harms, strict=False)))


def samples_past(
    limit: Limit, counts: Mapping[int, int], infinite: int = 0, unit: Fraction | int = 1
) -> Evidence:
    """Return the evidence on a quantile: each sample is 1 if it is past the limit, or else 0.

    A value in `counts` is in multiples of `unit`, and `infinite` more samples exceed them all.
    """
    bound = Fraction(str(limit.bound)) / unit
    first_past = math.ceil(bound) if limit.side == "below" else math.floor(bound) + 1
    past = infinite + sum([times for value, times in counts.items() if value >= first_past])
    return Evidence(zeros_and_ones(past, sum(counts.values()) + infinite), 1)
