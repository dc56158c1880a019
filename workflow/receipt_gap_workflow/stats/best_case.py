"""Combining the worst and best cases of a setting whose latency files leave some times open.

A setting takes such times at their slowest: a request that was cut off lasts until `max`, say. That
worst case cannot show that a limit is broken, so the same seeds are also run with those times at
their fastest. The figures are the worst case's. Intervals span both cases, and a verdict stands
only if both cases give it.

The best case is run even if the worst meets every limit, because slower is not always worse. Work
that is cancelled at its timeout has no effect, and so cannot be duplicated.
"""

from collections.abc import Mapping
from typing import TypeVar

from receipt_gap_workflow.stats import verdicts
from receipt_gap_workflow.stats.estimator import Estimator
from receipt_gap_workflow.stats.intervals import mean_of
from receipt_gap_workflow.stats.summary import (
    CaseSummary,
    Comparison,
    Estimate,
    JobSummary,
    MeasureSummary,
    SeedShare,
    ServiceSummary,
)
from receipt_gap_workflow.stats.verdicts import Doubt, LimitVerdict, Verdict
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study

HasInterval = TypeVar("HasInterval", Estimate, MeasureSummary, SeedShare, LimitVerdict)


def what_files_leave_open(study: Study, setting: Setting) -> str:
    """Join the notes, made when the setting's latency files were read, on what they cannot show."""
    gaps = (each.gap for each in study.readings if each.distribution in setting.distributions)
    return "; ".join(dict.fromkeys(filter(None, gaps)))


def lacks_best_case(study: Study, setting: Setting) -> bool:
    """Whether a study of today's format has a worst case alone, taken from an older folder."""
    return study.format_version >= 4 and any(
        reading.distribution.unseen == 0  # which only a `max` gives
        and not reading.distribution.best_case
        and reading.distribution in setting.distributions
        for reading in study.readings
    )


def summary_of_both(worst: Estimator, best: Estimator, left_open: str) -> CaseSummary:
    """Summarise one policy over both cases. `left_open` explains any disagreement between them."""
    at_worst, at_best = worst.summary(), best.summary()
    assert at_worst.jobs and at_best.jobs
    require = None
    if at_worst.require and at_best.require:
        limits = []
        for slow, fast in zip(at_worst.require.limits, at_best.require.limits, strict=True):
            if _leaning(worst, slow) == _leaning(best, fast):
                limits.append(_undecided_if_either_is(_spanning(slow, fast), fast))
            else:
                limits.append(_spanning(slow, fast).doubted(Doubt("cases-disagree", left_open)))
        require = verdicts.overall(limits)
    return at_worst._replace(
        measures=_each_spanning(at_worst.measures, at_best.measures),
        shares=_each_spanning(at_worst.shares, at_best.shares),
        jobs=_jobs_spanning(at_worst.jobs, at_best.jobs),
        require=require,
        best_case=at_best,
    )


def comparison_of_both(worst: Comparison, best: Comparison) -> Comparison:
    """Widen each paired difference's interval to cover the best case's too."""
    differences = {
        name: slow._replace(summary=_spanning(slow.summary, best.differences[name].summary))
        for name, slow in worst.differences.items()
    }
    return worst._replace(differences=differences)


def _spanning(worst: HasInterval, best: HasInterval) -> HasInterval:
    if not (worst.ci95 and best.ci95):
        return worst
    ends = worst.ci95 + best.ci95
    return worst._replace(ci95=(min(ends), max(ends)))


def _each_spanning(
    worst: Mapping[str, HasInterval], best: Mapping[str, HasInterval]
) -> dict[str, HasInterval]:
    return {name: _spanning(figure, best[name]) for name, figure in worst.items()}


def _jobs_spanning(worst: JobSummary, best: JobSummary) -> JobSummary:
    not_recovered = worst.recovery.not_recovered
    if not_recovered and best.recovery.not_recovered:
        not_recovered = _spanning(not_recovered, best.recovery.not_recovered)
    return worst._replace(
        near_collapse=worst.near_collapse or best.near_collapse,
        per_job=_each_spanning(worst.per_job, best.per_job),
        recovery=worst.recovery._replace(not_recovered=not_recovered),
        effects={
            name: _each_spanning(rates, best.effects[name]) for name, rates in worst.effects.items()
        },
        services={
            name: _service_spanning(load, best.services[name])
            for name, load in worst.services.items()
        },
    )


def _service_spanning(worst: ServiceSummary, best: ServiceSummary) -> ServiceSummary:
    def share(slow: Estimate | None, fast: Estimate | None) -> Estimate | None:
        return _spanning(slow, fast) if slow and fast else None

    return worst._replace(
        sends_per_job=_spanning(worst.sends_per_job, best.sends_per_job),
        busy_share=share(worst.busy_share, best.busy_share),
        wasted_share=share(worst.wasted_share, best.wasted_share),
    )


def _leaning(estimator: Estimator, judged: LimitVerdict) -> Verdict:
    """Return the verdict or, if it is undecided, the one that more seeds would likely give."""
    if judged.verdict != "undecided":
        return judged.verdict
    if judged.is_as_seen:
        return verdicts.judge_as_seen(judged.limit, judged.seen).verdict
    evidence, _ = estimator.evidence_on(judged.limit)
    mean = mean_of(evidence.histogram) * evidence.scale
    return judged.verdict_given((mean, mean))


def _undecided_if_either_is(worst: LimitVerdict, best: LimitVerdict) -> LimitVerdict:
    undecided = [judged for judged in (worst, best) if judged.verdict == "undecided"]
    if not undecided:
        return worst
    both = verdicts.overall(undecided)
    return worst._replace(
        verdict="undecided", seeds_to_decide=both.seeds_to_decide, doubt=both.doubt
    )
