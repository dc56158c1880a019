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
from itertools import chain
from math import ceil
from operator import add
from statistics import fmean, pvariance
from typing import Literal, NamedTuple

import numpy as np

from receipt_gap.model import RANGES
from receipt_gap.service.runs import Ints
from receipt_gap_workflow.harms import HARMS, MISSED
from receipt_gap_workflow.stats import intervals, significance
from receipt_gap_workflow.stats.estimator import Estimator, samples_past
from receipt_gap_workflow.stats.evaluation import (
    blocks_of_one_case,
    estimators_of,
    study_of_one_case,
    summarise_setting,
)
from receipt_gap_workflow.stats.intervals import Evidence, twelve_figures
from receipt_gap_workflow.stats.significance import Sample, sample_of
from receipt_gap_workflow.stats.summary import CaseSummary
from receipt_gap_workflow.stats.tally import JobTally
from receipt_gap_workflow.stats.verdicts import VERDICTS, LimitVerdict, Verdict
from receipt_gap_workflow.study import measures
from receipt_gap_workflow.study.analyses import possibilities
from receipt_gap_workflow.study.possible import LOST, EffectHarm, Possible
from receipt_gap_workflow.study.runs import Block
from receipt_gap_workflow.study.settings import Case
from receipt_gap_workflow.study.study import FORMAT_VERSION, Limit, Study

Trend = Literal["worse", "better", "unchanged", "may be noise", "too few seeds to tell"]

HARM_OF_MEASURE = {name: harm for harm in HARMS.values() for name in (harm.jobs, harm.measure)}
PARTIAL = "partial"
# A missed job is worse if it was confirmed, or left an effect standing. Only whole jobs have these.
KINDS_OF_MISSED = (LOST, PARTIAL)

_LATENCIES = ("latency_p50_seconds", "latency_p99_seconds")
_MOST_PAIRS = 4096  # with more seeds than this, several are added up to make each pair
_MOST_BATCHES = 256  # with more seeds than this, several are run in each batch
_MOST_RERUNS = 2
_TESTS_PER_FIGURE = 2 * (1 + _MOST_RERUNS)  # paired and unpaired, on each set of seeds
_SUSPICIOUS_SCORE = 2
_CONFIRMED = Limit("confirmed_per_job", "above", 0)
_UNANSWERED = Limit(_LATENCIES[0], "above", 10**30)  # only a job that never ends is past it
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
    is_tolerated: bool = False  # whether both sides' `tolerate` accepts this harm to this effect


class LimitChange(NamedTuple):
    """A limit whose verdict differs."""

    before: LimitVerdict
    after: LimitVerdict
    is_sure: bool  # whether the change is beyond what noise could do

    @property
    def is_worse(self) -> bool:
        """Whether the verdict has moved towards failing."""
        return VERDICTS.index(self.after.verdict) < VERDICTS.index(self.before.verdict)


class PossibilityChange(NamedTuple):
    """A harm of which the checker now says something else."""

    effect: str  # empty for a harm that leaves every effect right
    harm: str
    before: Possible
    after: Possible
    is_tolerated: bool = False  # by both sides

    @property
    def is_worse(self) -> bool:
        """Whether the harm has become possible, or now needs no fault beyond the stated ones."""
        if self.before is Possible.NO:
            return self.after is not Possible.UNKNOWN
        return self.before is Possible.IF_UNSTATED and self.after is Possible.YES

    @property
    def is_in_doubt(self) -> bool:
        """Whether it may have become possible, but the checker lacks a value on one side."""
        if self.before is Possible.UNKNOWN:
            return self.after is not Possible.NO
        return self.after is Possible.UNKNOWN and self.before is Possible.NO


class CaseChange(NamedTuple):
    """All that differs between two cases. `figures` also has those that are unchanged."""

    figures: tuple[FigureChange, ...]
    possibilities: tuple[PossibilityChange, ...]
    limits: tuple[LimitChange, ...]
    is_paired: bool
    fresh_seeds: int = 0  # how many more `confirm` ran

    @property
    def harms(self) -> list[FigureChange]:
        """The figures of the harms that are not tolerated."""
        harms = (change for change in self.figures if change.figure.kind == "harm")
        return [change for change in harms if not change.is_tolerated]

    @property
    def is_worse(self) -> bool:
        """Whether a harm is surely worse or newly possible, or a limit surely no longer met."""
        return (
            any(change.trend == "worse" for change in self.harms)
            or any(change.is_worse and not change.is_tolerated for change in self.possibilities)
            or any(change.is_worse and change.is_sure for change in self.limits)
        )

    @property
    def may_be_worse(self) -> bool:
        """Whether more seeds might show that a harm or a limit is worse."""
        return any(change.may_be_worse for change in self.harms) or any(
            change.is_worse and not change.is_sure for change in self.limits
        )

    @property
    def is_in_doubt(self) -> bool:
        """Whether a limit that was met, or a harm that was impossible, is no longer known to be."""
        was_met = any(change.before.verdict == "meets" for change in self.limits)
        return was_met or any(
            change.is_in_doubt and not change.is_tolerated for change in self.possibilities
        )

    @property
    def has_too_few_seeds(self) -> bool:
        """Whether a figure has moved far, but on too few seeds to be sure."""
        return any(change.trend == "too few seeds to tell" for change in self.figures)


class Observed(NamedTuple):
    """One simulated case, with all that a comparison needs."""

    case: Case
    study: Study  # of this case alone
    summary: CaseSummary  # as `evaluate` gives it
    estimator: Estimator
    by_seed: dict[Figure, Ints]  # the counts behind each harm and load
    by_block: list[JobTally]  # for latencies, which a tally pools over its block of seeds

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on all its limits, if it has any."""
        return self.summary.require.verdict if self.summary.require else None

    @property
    def verdicts(self) -> dict[Limit, LimitVerdict]:
        """The verdict on each limit of its study."""
        judged = self.summary.require.limits if self.summary.require else ()
        return {each.limit: each for each in judged}


def observe(
    case: Case, seeds: range, study: Study | None = None, in_batches: bool = False
) -> Observed:
    """Simulate a case as `evaluate` does, and keep each seed's counts so that they can be paired.

    A case from an older results folder is judged as it would be today, so both sides are alike.
    `in_batches` is slower, but gives many samples of latency where jobs share state.
    """
    study = replace(study_of_one_case(case, seeds, study), format_version=FORMAT_VERSION)
    setting, pairs = study.settings[0], min(len(seeds), _MOST_PAIRS)
    tallies, by_seed = [], dict[Figure, Ints]()
    size = ceil(len(seeds) / _MOST_BATCHES) if in_batches and _shares_state(case) else len(seeds)
    batches = (replace(study, seeds=seeds[at : at + size]) for at in range(0, len(seeds), size))
    for block, tally in chain.from_iterable(map(blocks_of_one_case, batches)):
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
    by_block = [jobs for each in tallies if (jobs := each.policies[0].jobs)]
    return Observed(case, study, summary, estimator, by_seed, by_block)


def _shares_state(case: Case) -> bool:
    """Whether jobs affect each other's latency. The published model has no latency."""
    return bool(case.setting.services) and not case.has_independent_jobs


def _counts_by_seed(block: Block) -> Iterator[tuple[Figure, Ints]]:
    totals = dict(zip(block.names, block.values[0], strict=True))
    for measure in (*HARM_OF_MEASURE, *KINDS_OF_MISSED):
        if measure in totals:
            yield Figure("harm", measure), totals[measure]
    yield Figure("load", "attempts"), totals["attempts"]
    for measured in block.measured:
        for effect, counts in measured.effects.items():
            for measure, harm in HARM_OF_MEASURE.items():
                if harm.harms_an_effect:
                    yield Figure("harm", measure, effect), counts[measure]
        for service, counts in list(measured.services.items())[1:]:
            yield Figure("load", "attempts", service), counts["sends"]


def compare(before: Observed, after: Observed, cases: int = 1) -> CaseChange:
    """Compare two simulated cases, on the figures and limits that both have.

    `cases` is the number of such comparisons that are made together. Noise alone then makes any
    figure of any of them "worse" at most one time in a thousand.
    """
    test = _Test(before, after, cases)
    were = before.verdicts
    return CaseChange(
        figures=tuple(map(test.change_in, test.figures)),
        possibilities=tuple(_changed_possibilities(before.case, after.case)),
        limits=tuple(
            test.limit(were[limit], judged)
            for limit, judged in after.verdicts.items()
            if limit in were and were[limit].verdict != judged.verdict
        ),
        is_paired=test.is_paired,
    )


def _changed_possibilities(before: Case, after: Case) -> Iterator[PossibilityChange]:
    """Yield each harm that has become possible or impossible. Nothing is simulated.

    An effect that is new is held to the worst that this harm could do to any effect before.
    """
    were = _possible_harms(before)
    for key, now in _possible_harms(after).items():
        of_any_effect = (possible for (_, harm), possible in were.items() if harm == key.harm)
        was = were.get(key) or min(of_any_effect, key=list(Possible).index, default=None)
        if was and was is not now:
            both_tolerate = is_tolerated(before, *key) and is_tolerated(after, *key)
            change = PossibilityChange(*key, was, now, both_tolerate)
            if key in were or change.is_worse:
                yield change


def _possible_harms(case: Case) -> dict[EffectHarm, Possible]:
    lost = [EffectHarm(effect, LOST) for effect in case.setting.effects]
    answers = possibilities(case, also=lost)
    return {key: answer.possible for key, answer in answers.items()}


def is_tolerated(case: Case, effect: str, harm: str) -> bool:
    """Return whether `tolerate` accepts a harm. A lost or stuck job counts as a missed one."""
    return (effect, harm if harm in HARMS else MISSED.name) in case.setting.tolerated


def confirm(change: CaseChange, before: Observed, after: Observed, cases: int = 1) -> CaseChange:
    """Run both cases on fresh, common seeds, to decide what `compare` could not.

    The figures stay those of the first seeds. Only their trends, and what is sure, can change.
    """
    seeds_run, sides = 0, [before, after]
    for _ in range(_MOST_RERUNS):
        seeds = _fresh_seeds(*sides)
        sides = [observe(side.case, seeds, side.study, in_batches=True) for side in sides]
        test, seeds_run = _Test(sides[0], sides[1], cases), seeds_run + len(seeds)
        if not test.needs_more_seeds():
            break

    def decided(each: FigureChange) -> FigureChange:
        if each.trend in ("worse", "better"):
            return each
        trend = test.change_in(each.figure).trend
        if trend == "unchanged" or (each.trend == "unchanged" and trend not in ("worse", "better")):
            trend = "unchanged" if each.before == each.after else "may be noise"
        return each._replace(trend=trend, may_be_worse=False)

    return change._replace(
        figures=tuple(map(decided, change.figures)),
        limits=tuple(
            each if each.is_sure else test.limit(each.before, each.after) for each in change.limits
        ),
        fresh_seeds=seeds_run,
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


class _Test:
    """Decides which of the differences between two simulated cases are sure."""

    def __init__(self, before: Observed, after: Observed, cases: int) -> None:
        self._sides = before, after
        self._has_equal_jobs = before.case.setting.world.jobs == after.case.setting.world.jobs
        self.is_paired = self._has_equal_jobs and before.study.seeds == after.study.seeds
        shared = [figure for figure in after.by_seed if figure in before.by_seed]
        measures = [figure.measure for figure in shared]
        shown = {*before.study.worth_showing(measures), *after.study.worth_showing(measures)}
        self.figures = [figure for figure in shared if figure.measure in shown]
        if before.case.setting.tolerated != after.case.setting.tolerated:
            # The totals of whole jobs then count different things, while each effect's do not.
            self.figures = [each for each in self.figures if each.of or each.kind != "harm"]
        if before.summary.jobs and after.summary.jobs:
            self.figures += [Figure("latency", name) for name in _LATENCIES]
        tests = cases * (len(self.figures) + len(after.verdicts)) * _TESTS_PER_FIGURE
        self._sure_score = significance.sure_score(tests)

    def change_in(self, figure: Figure) -> FigureChange:
        """Compare one figure."""
        return self._latency(figure.measure) if figure.kind == "latency" else self._count(figure)

    def needs_more_seeds(self) -> bool:
        """Whether jobs share state and a harm is nearly sure to be worse, as rare storms are."""
        if all(side.estimator.samples_jobs for side in self._sides):
            return False
        harms = (figure for figure in self.figures if figure.kind == "harm")
        highest = max(map(self._score, harms), default=0)
        return _SUSPICIOUS_SCORE <= highest < self._sure_score

    def _score(self, figure: Figure) -> float:
        score = self._unpaired_score(*(_sample_of_count(side, figure) for side in self._sides))
        if not self.is_paired:
            return score
        paired = significance.paired_score(*(side.by_seed[figure] for side in self._sides))
        return max(score, paired, key=abs)

    def _count(self, figure: Figure) -> FigureChange:
        before, after = (_sample_of_count(side, figure) for side in self._sides)
        values = twelve_figures(before.mean), twelve_figures(after.mean)
        hint = significance.poisson_score(before, after)
        change = self._change(figure, *values, self._score(figure), hint)
        if figure.measure not in HARM_OF_MEASURE:
            return change
        harm = HARM_OF_MEASURE[figure.measure].name
        both_tolerate = all(is_tolerated(side.case, figure.of, harm) for side in self._sides)
        return change._replace(is_tolerated=both_tolerate)

    def _latency(self, name: str) -> FigureChange:
        """Compare a quantile, by the share of jobs that are slower than the lower of its values."""
        summaries = (side.summary.jobs for side in self._sides)
        values = [jobs.latency.quantiles[name] for jobs in summaries if jobs]
        lower = min((value for value in values if value is not None), default=0)
        before, after = (_share_past(side, Limit(name, "above", lower)) for side in self._sides)
        score = self._unpaired_score(before, after)
        hint = significance.poisson_score(before, after)
        if values.count(None) == 1:
            score = max(score, self._score_of_never(name), key=abs)
        return self._change(Figure("latency", name), values[0], values[1], score, hint)

    def _score_of_never(self, name: str) -> float:
        """Test whether just one side confirms too few jobs for a quantile ever to be reached.

        A long queue makes the share of slow jobs vary so much by seed that it can hide this.
        """
        enough = float(measures.LATENCIES[name])
        shares = (_sample_of_limit(side, _CONFIRMED) for side in self._sides)
        capped = (share._replace(mean=min(share.mean, enough)) for share in shares)
        return -self._unpaired_score(*capped)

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
    observations = intervals.size_of(evidence.histogram)
    is_of_jobs = observations > len(side.study.seeds) and not evidence.pooled
    return sample_of(evidence, is_of_jobs, unit)


def _sample_of_count(side: Observed, figure: Figure) -> Sample:
    estimator, jobs = side.estimator, side.case.setting.world.jobs
    if not figure.of:
        unit = 10**6 if figure.kind == "harm" else 1
        return _sample(side, estimator.evidence(figure.measure), unit / jobs)
    if figure.kind == "harm":
        return _sample_of_limit(
            side, Limit(f"{figure.of}.{figure.measure}_per_million", "below", 0)
        )
    assert estimator.tally.jobs
    most = estimator.ceilings.sends_by_service[figure.of]
    by_seed = intervals.histogram_of(estimator.tally.jobs.services[figure.of]["sends"])
    sample = _sample(side, Evidence(by_seed, most * jobs), 1 / jobs)
    return significance.as_jobs(sample, jobs, most) if estimator.samples_jobs else sample


def _sample_of_limit(side: Observed, limit: Limit) -> Sample:
    """Return the sample behind a limit. A figure such as a maximum is tested on its measure."""
    name = limit.measure
    if name in measures.as_seen(side.study.values):
        if name == "latency_max_seconds":
            limit = limit._replace(measure=_LATENCIES[0])
        elif name == "jobs_unanswered":
            limit = _UNANSWERED
        elif name in measures.UNRECOVERED:
            limit = limit._replace(measure=measures.NOT_RECOVERED)
        else:
            limit = limit._replace(measure=name.rpartition("_")[0].removesuffix("_ci"))
    if limit.measure in measures.LATENCIES:
        return _share_past(side, limit)
    return _sample(side, side.estimator.evidence_on(limit)[0])


def _share_past(side: Observed, limit: Limit) -> Sample:
    """Return the sample behind the share of jobs that are slower than a limit on latency."""
    seeds, tick = len(side.study.seeds), side.study.tick or 1
    has_enough_blocks = len(side.by_block) >= min(seeds, _MOST_BATCHES // 2)
    if side.estimator.samples_jobs or not has_enough_blocks:
        return _sample(side, side.estimator.evidence_on(limit)[0])
    blocks = (samples_past(limit, each.latencies, each.unanswered, tick) for each in side.by_block)
    shares = [intervals.mean_of(block.histogram) for block in blocks]
    one_job = 1 / (seeds * side.case.setting.world.jobs)
    return Sample(fmean(shares), pvariance(shares), len(shares), is_of_jobs=False, step=one_job)
