"""From one policy's tally to its figures, their intervals and its verdict."""

from collections import Counter
from fractions import Fraction
from functools import partial
from typing import Any

from receipt_gap_workflow.results.spreadsheets import figure_columns
from receipt_gap_workflow.stats import intervals as statistics
from receipt_gap_workflow.stats import verdicts
from receipt_gap_workflow.stats.intervals import Interval, rounded
from receipt_gap_workflow.stats.tally import PolicyTally
from receipt_gap_workflow.stats.verdicts import Evidence
from receipt_gap_workflow.study.ceilings import ceilings
from receipt_gap_workflow.study.measures import SEED_QUANTILES, SHARES, as_seen, measures_in
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Limit, Study
from receipt_gap_workflow.text import Json


class Figures:
    """With each seed as one sample."""

    samples_jobs = False  # whether the job is the sample, and not the seed
    # Jobs that share something can tip into a storm in a rare seed, which a few seeds may not show.
    may_tip = False

    def __init__(self, study: Study, point: Setting, policy: Any, tally: PolicyTally) -> None:
        self.study, self.world, self.policy = study, point.world, policy
        self.seeds, self.by_seed = len(study.seeds), tally.histograms
        self.run_ceilings, self.job_ceilings = ceilings(point.case(policy.name))

    def evidence(self, measure: str) -> Evidence:
        """For a measure's mean in a run, from the finest samples that are independent."""
        if measure == "credits":
            sends = self.evidence("attempts")
            return sends._replace(scale=sends.scale * self.policy.cost)
        return Evidence(self.by_seed[measure], self.run_ceilings[measure])

    def interval(self, measure: str) -> Interval:
        return self.interval_from(self.evidence(measure))

    def interval_from(self, evidence: Evidence) -> Interval:
        counts = Counter(evidence.counts)
        if self.may_tip or evidence.ceiling == 1 or not statistics.shows_its_spread(counts):
            return evidence.interval()
        low, high = statistics.student_interval(counts)
        return rounded((max(low, 0), min(high, evidence.ceiling)), evidence.scale)

    def summary(self) -> Json:
        summary = {"policy": self.policy.name} | self.figures()
        if self.study.require:
            summary["require"] = verdicts.overall(
                self.judge(own, summary) for own in self.study.require
            )
        return summary

    def figures(self) -> Json:
        found = {
            name: statistics.describe(
                self.by_seed[name], 0, partial(self.interval, name), self.may_tip
            )
            for name in measures_in(self.study.values)
        }
        return found | {
            own: statistics.describe_share(self.worlds(own), self.seeds) for own in SHARES
        }

    def worlds(self, share: str) -> int:
        return self.seeds - self.by_seed[SHARES[share]][0]

    def judge(self, limit: Limit, summary: Json) -> Json:
        if limit.measure in as_seen(self.study.values):
            return verdicts.judge_as_seen(limit, figure_columns(summary)[limit.measure])
        evidence, share_bound = self.evidence_on(limit)
        return verdicts.judge(limit, evidence, self.seeds, share_bound)

    def evidence_on(self, limit: Limit) -> tuple[Evidence, float | None]:
        """For a quantile, that is which samples reach the limit, and the share of them that may."""
        name = limit.measure
        if name in SEED_QUANTILES:
            measure, share = SEED_QUANTILES[name]
            return reaching(self.by_seed[measure], 0, limit), float(1 - share)
        if name.startswith("worlds"):
            count = self.worlds(name)
            return Evidence({0: self.seeds - count, 1: count}, 1), None
        return self.evidence(name), None


def reaching(
    counts: Counter[int], endless: int, limit: Limit, unit: Fraction | int = 1
) -> Evidence:
    bound = Fraction(str(limit.bound)) / unit
    past = endless + sum(
        times
        for value, times in counts.items()
        if value > bound or (value == bound and limit.side == "below")
    )
    return Evidence({0: counts.total() + endless - past, 1: past}, 1)
