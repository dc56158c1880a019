"""Comparing two cases: their harms, latency and load, what is possible, and their limits.

`receipt-gap diff` and `receipt-gap fix` both use this. `present/before_after.py` has the words.

Example:
    >>> from pathlib import Path
    >>> from receipt_gap_workflow.study.study_file import read_study
    >>> study = read_study(Path("examples/outbox.yaml"))
    >>> before, after, *_ = (observe(case, range(9001, 9003), study) for case in study.cases)
    >>> worse = [change for change in compare(before, after).figures if change.trend == "worse"]
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Literal, NamedTuple

import numpy as np

from receipt_gap.model import RANGES
from receipt_gap.service.runs import Ints
from receipt_gap_workflow.harms import EFFECT_HARMS, HARMS
from receipt_gap_workflow.stats import significance
from receipt_gap_workflow.stats.estimator import Estimator
from receipt_gap_workflow.stats.evaluation import (
    blocks_of_one_case,
    estimators_of,
    study_of_one_case,
    summarise_setting,
)
from receipt_gap_workflow.stats.intervals import Evidence, histogram_of, twelve_figures
from receipt_gap_workflow.stats.significance import Sample, sample_of
from receipt_gap_workflow.stats.summary import CaseSummary
from receipt_gap_workflow.stats.verdicts import VERDICTS, LimitVerdict
from receipt_gap_workflow.study import measures
from receipt_gap_workflow.study.runs import Block
from receipt_gap_workflow.study.settings import Case
from receipt_gap_workflow.study.study import FORMAT_VERSION, Limit, Study

Trend = Literal["worse", "better", "unchanged", "may be noise", "too few seeds to tell"]

_LATENCIES = ("latency_p50_seconds", "latency_p99_seconds")
_MOST_PAIRS = 4096  # with more seeds than this, several are added up to make each pair
_TESTS_PER_FIGURE = 4  # paired and unpaired, on the given seeds and on fresh ones
_SUSPICIOUS_SCORE = 2
_LONGER_THAN_ANY_RUN = 10**30  # seconds
_FRESH_SEEDS_IF_SHARED = 64  # enough to be sure of a rise that nearly every seed shows


class Figure(NamedTuple):
    """The name of a figure. A harm is per million jobs, load per job, and latency in seconds."""

    kind: Literal["harm", "latency", "load"]
    measure: str  # such as duplicated_jobs, duplicates, latency_p99_seconds or attempts
    of: str = ""  # an effect, or a service that the first one calls. If empty, the whole job


class FigureChange(NamedTuple):
    """One figure before and after. None is a latency that never ended."""

    figure: Figure
    before: float | None
    after: float | None
    trend: Trend
    may_be_worse: bool = False  # it rose by enough for more seeds to be worth running


class LimitChange(NamedTuple):
    """A limit whose verdict differs."""

    before: LimitVerdict
    after: LimitVerdict
    is_sure: bool  # whether the change is beyond what noise could do

    @property
    def is_worse(self) -> bool:
        """Whether the verdict has moved towards failing."""
        return VERDICTS.index(self.after.verdict) < VERDICTS.index(self.before.verdict)


class CaseChange(NamedTuple):
    """All that differs between two cases. `figures` also has those that are unchanged."""

    figures: tuple[FigureChange, ...]
    limits: tuple[LimitChange, ...]
    is_paired: bool
    fresh_seeds: int = 0  # how many more `confirm` ran

    @property
    def is_worse(self) -> bool:
        """Whether a harm is surely worse or newly possible, or a limit surely no longer met."""
        harms = (change for change in self.figures if change.figure.kind == "harm")
        return any(change.trend == "worse" for change in harms) or any(
            change.is_worse and change.is_sure for change in self.limits
        )

    @property
    def may_be_worse(self) -> bool:
        """Whether more seeds might show that a harm or a limit is worse."""
        harms = (change for change in self.figures if change.figure.kind == "harm")
        return any(change.may_be_worse for change in harms) or any(
            change.is_worse and not change.is_sure for change in self.limits
        )


class Observed(NamedTuple):
    """One simulated case, with all that a comparison needs."""

    case: Case
    study: Study  # of this case alone
    summary: CaseSummary  # as `evaluate` gives it
    estimator: Estimator
    by_seed: dict[Figure, Ints]  # the counts behind each harm and load


def observe(case: Case, seeds: range, study: Study | None = None) -> Observed:
    """Simulate a case as `evaluate` does, and keep each seed's counts so that they can be paired.

    A case from an older results folder is judged as it would be today, so both sides are alike.
    """
    study = replace(study_of_one_case(case, seeds, study), format_version=FORMAT_VERSION)
    setting, pairs = study.settings[0], min(len(seeds), _MOST_PAIRS)
    tallies, by_seed = [], dict[Figure, Ints]()
    for block, tally in blocks_of_one_case(study):
        tallies.append(tally)
        pair_of_seed = np.arange(block.seeds.start, block.seeds.stop) % pairs
        for figure, counts in _counts_by_seed(block):
            sums = np.bincount(pair_of_seed, counts, pairs).astype(np.int64)
            by_seed[figure] = by_seed.get(figure, 0) + sums
    tally = reduce(add, tallies)
    [estimator] = estimators_of(study, setting, tally)
    if tally.best_case:
        [summary] = summarise_setting(study, setting, tally).cases
    else:
        summary = estimator.summary()  # which spares a second set of stress runs
    return Observed(case, study, summary, estimator, by_seed)


def _counts_by_seed(block: Block) -> Iterator[tuple[Figure, Ints]]:
    totals = dict(zip(block.names, block.values[0], strict=True))
    for harm in HARMS.values():
        for measure in dict.fromkeys((harm.jobs, harm.measure)):
            if measure in totals:
                yield Figure("harm", measure), totals[measure]
    yield Figure("load", "attempts"), totals["attempts"]
    for measured in block.measured:
        for effect, counts in measured.effects.items():
            for harm in EFFECT_HARMS:
                for measure in dict.fromkeys((harm.jobs, harm.measure)):
                    yield Figure("harm", measure, effect), counts[measure]
        for service, counts in list(measured.services.items())[1:]:
            yield Figure("load", "attempts", service), counts["sends"]


def compare(before: Observed, after: Observed, cases: int = 1) -> CaseChange:
    """Compare two simulated cases, on the figures and limits that both have.

    `cases` is the number of such comparisons that are made together. Noise alone then makes any
    figure of any of them "worse" at most one time in a thousand.
    """
    figures = [figure for figure in after.by_seed if figure in before.by_seed]
    latencies = _LATENCIES if before.summary.jobs and after.summary.jobs else ()
    were, are = _verdicts(before), _verdicts(after)
    tests = cases * (len(figures) + len(latencies) + len(are)) * _TESTS_PER_FIGURE
    test = _Test(before, after, significance.sure_score(tests))
    return CaseChange(
        figures=(*map(test.count, figures), *map(test.latency, latencies)),
        limits=tuple(
            test.limit(were[limit], judged)
            for limit, judged in are.items()
            if limit in were and were[limit].verdict != judged.verdict
        ),
        is_paired=test.is_paired,
    )


def confirm(change: CaseChange, before: Observed, after: Observed, cases: int = 1) -> CaseChange:
    """Run both cases on fresh, common seeds, to decide what `compare` could not.

    The figures stay those of the first seeds. Only their trends, and what is sure, can change.
    """
    seeds = _fresh_seeds(before, after)
    again = [observe(side.case, seeds, side.study) for side in (before, after)]
    trends = {each.figure: each.trend for each in compare(again[0], again[1], cases).figures}
    tests = cases * (len(change.figures) + len(_verdicts(after))) * _TESTS_PER_FIGURE
    test = _Test(again[0], again[1], significance.sure_score(tests))

    def decided(each: FigureChange) -> FigureChange:
        if each.trend not in ("may be noise", "too few seeds to tell"):
            return each
        trend = "may be noise" if trends[each.figure] == "unchanged" else trends[each.figure]
        return each._replace(trend=trend, may_be_worse=False)

    return change._replace(
        figures=tuple(map(decided, change.figures)),
        limits=tuple(
            each if each.is_sure else test.limit(each.before, each.after) for each in change.limits
        ),
        fresh_seeds=len(seeds),
    )


def _fresh_seeds(*sides: Observed) -> range:
    """Return four times as many seeds as either side had, and none that either has used."""
    used = [side.study.seeds for side in sides]
    most = max(map(len, used))
    count = max(min(4 * most, _MOST_PAIRS), most)
    if not all(side.estimator.samples_jobs for side in sides):
        count = max(count, _FRESH_SEEDS_IF_SHARED)
    start = max(seeds.stop for seeds in used)
    if start + count > RANGES["seed"][1]:
        start = max(min(seeds.start for seeds in used) - count, 0)
    return range(start, start + count)


def _verdicts(side: Observed) -> dict[Limit, LimitVerdict]:
    judged = side.summary.require.limits if side.summary.require else ()
    return {each.limit: each for each in judged}


class _Test:
    """Decides which of the differences between two simulated cases are sure."""

    def __init__(self, before: Observed, after: Observed, sure_score: float) -> None:
        self._sides, self._sure_score = (before, after), sure_score
        self._has_equal_jobs = before.case.setting.world.jobs == after.case.setting.world.jobs
        self.is_paired = self._has_equal_jobs and before.study.seeds == after.study.seeds

    def count(self, figure: Figure) -> FigureChange:
        """Compare a harm or a load."""
        before, after = (_sample_of_count(side, figure) for side in self._sides)
        score = self._unpaired_score(before, after)
        if self.is_paired:
            paired = significance.paired_score(*(side.by_seed[figure] for side in self._sides))
            score = max(score, paired, key=abs)
        values = twelve_figures(before.mean), twelve_figures(after.mean)
        return self._change(figure, *values, score, significance.poisson_score(before, after))

    def latency(self, name: str) -> FigureChange:
        """Compare a quantile, by the share of jobs that are slower than the lower of its values."""
        summaries = (side.summary.jobs for side in self._sides)
        values = [jobs.latency.quantiles[name] for jobs in summaries if jobs]
        lower = min((value for value in values if value is not None), default=0)
        before, after = (
            _sample_of_limit(side, Limit(name, "above", lower)) for side in self._sides
        )
        scores = self._unpaired_score(before, after), significance.poisson_score(before, after)
        return self._change(Figure("latency", name), values[0], values[1], *scores)

    def limit(self, before: LimitVerdict, after: LimitVerdict) -> LimitChange:
        """Say whether the figure of a limit has surely moved the way that its verdict has."""
        change = LimitChange(before, after, is_sure=False)
        limit = after.limit
        rise = self._unpaired_score(*(_sample_of_limit(side, limit) for side in self._sides))
        has_risen = change.is_worse == (limit.side == "below")
        return change._replace(is_sure=(rise if has_risen else -rise) >= self._sure_score)

    def _unpaired_score(self, before: Sample, after: Sample) -> float:
        score = significance.unpaired_score(before, after)
        if self._has_equal_jobs or (before.is_of_jobs and after.is_of_jobs):
            return score
        # Every short run may lack a rare harm that every long run has.
        return min(score, significance.poisson_score(before, after), key=abs)

    def _change(
        self, figure: Figure, before: float | None, after: float | None, score: float, hint: float
    ) -> FigureChange:
        """`hint` is the score if events were independent, which may overstate the evidence."""
        if before == after:
            return FigureChange(figure, before, after, "unchanged")
        if abs(score) >= self._sure_score:
            return FigureChange(figure, before, after, "worse" if score > 0 else "better")
        trend: Trend = "too few seeds to tell" if abs(hint) >= self._sure_score else "may be noise"
        return FigureChange(figure, before, after, trend, max(score, hint) >= _SUSPICIOUS_SCORE)


def _sample(side: Observed, evidence: Evidence, unit: float = 1) -> Sample:
    observations = sum(times for _, times in evidence.histogram)
    is_of_jobs = observations > len(side.study.seeds) and not evidence.pooled
    return sample_of(evidence, is_of_jobs, unit)


def _sample_of_count(side: Observed, figure: Figure) -> Sample:
    estimator, jobs = side.estimator, side.case.setting.world.jobs
    if not figure.of:
        unit = 10**6 if figure.kind == "harm" else 1
        return _sample(side, estimator.evidence(figure.measure), unit / jobs)
    if figure.kind == "harm":
        return _sample_of_limit(side, Limit(f"{figure.of}.{figure.measure}_per_million", "", 0))
    assert estimator.tally.jobs
    most = estimator.ceilings.sends_by_service[figure.of]
    by_seed = histogram_of(estimator.tally.jobs.services[figure.of]["sends"])
    sample = _sample(side, Evidence(by_seed, most * jobs), 1 / jobs)
    return significance.as_jobs(sample, jobs, most) if estimator.samples_jobs else sample


def _sample_of_limit(side: Observed, limit: Limit) -> Sample:
    """A figure that describes these very seeds, such as a maximum, is tested on its measure."""
    name = limit.measure
    if name in measures.as_seen(side.study.values):
        if name == "latency_max_seconds":
            limit = limit._replace(measure=_LATENCIES[0])
        elif name == "jobs_unanswered":
            limit = Limit(_LATENCIES[0], "above", _LONGER_THAN_ANY_RUN)
        elif name in measures.UNRECOVERED:
            limit = limit._replace(measure=measures.NOT_RECOVERED)
        else:
            limit = limit._replace(measure=name.rpartition("_")[0].removesuffix("_ci"))
    return _sample(side, side.estimator.evidence_on(limit)[0])
