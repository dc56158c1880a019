"""A summary's figures under the flat names that limits and the columns of results.csv use."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from receipt_gap_workflow.harms import DUPLICATE, MISSED, STALE, UNCONFIRMED, Harm
from receipt_gap_workflow.stats.intervals import CACHE_SIZE
from receipt_gap_workflow.stats.summary import (
    CaseSummary,
    Comparison,
    Estimate,
    JobSummary,
    MeasureSummary,
    SeedShare,
    SettingSummary,
)
from receipt_gap_workflow.study.measures import (
    MEASURES,
    NOT_RECOVERED,
    OF_AN_EFFECT,
    PER_MILLION,
    QUANTILES,
)
from receipt_gap_workflow.study.study import Limit, Study

Figures = Mapping[str, float | None]


def mean_and_range(name: str, measure: MeasureSummary) -> Figures:
    """Name a measure's mean, minimum and maximum."""
    return {f"{name}_mean": measure.mean, f"{name}_min": measure.min, f"{name}_max": measure.max}


def interval_and_quantiles(name: str, measure: MeasureSummary) -> Figures:
    """Name the ends of a measure's interval, and its quantiles."""
    low, high = measure.ci95 or (None, None)
    quantiles = {f"{name}_p{q}": at for q, at in zip(QUANTILES, measure.quantiles, strict=True)}
    return {f"{name}_ci_low": low, f"{name}_ci_high": high, **quantiles}


@lru_cache(maxsize=CACHE_SIZE)
def _measure_figures(name: str, measure: MeasureSummary) -> Figures:
    return {**mean_and_range(name, measure), **interval_and_quantiles(name, measure)}


@lru_cache(maxsize=CACHE_SIZE)
def estimate_figures(name: str, estimate: Estimate | None) -> Figures:
    """Name a mean and the ends of its interval."""
    mean, (low, high) = estimate or (None, (None, None))
    return {name: mean, f"{name}_ci_low": low, f"{name}_ci_high": high}


@lru_cache(maxsize=CACHE_SIZE)
def _share_figures(name: str, share: SeedShare | None) -> Figures:
    count, fraction, (low, high) = share or (None, None, (None, None))
    parts = {"count": count, "share": fraction, "ci_low": low, "ci_high": high}
    return {f"{name}_{part}": value for part, value in parts.items()}


def seed_figures(case: CaseSummary) -> Figures:
    """Name the figures that describe whole runs, which every model has."""
    figures: dict[str, float | None] = {}
    for name, measure in case.measures.items():
        figures |= _measure_figures(name, measure)
    for name, share in case.shares.items():
        figures |= _share_figures(name, share)
    return figures


def job_figures(jobs: JobSummary) -> Figures:
    """Name the rates, latencies and recoveries, with the ones that users look for first."""

    def per_million(*harms: Harm) -> dict[str, float | None]:
        return {
            f"{harm.jobs}_per_million": float(f"{jobs.per_job[harm.jobs].mean * 1e6:.12g}")
            for harm in harms
            if harm.jobs in jobs.per_job  # An earlier format has no stale jobs.
        }

    figures = per_million(DUPLICATE, MISSED, UNCONFIRMED)
    figures["attempts_per_job"] = jobs.per_job["attempts"].mean
    figures |= per_million(STALE)
    figures |= jobs.latency.quantiles
    figures |= jobs.latency.of_confirmed
    figures["latency_max_seconds"] = jobs.latency.longest
    figures["jobs_unanswered"] = jobs.latency.jobs_unanswered
    figures |= jobs.recovery.quantiles
    figures |= _share_figures(NOT_RECOVERED, jobs.recovery.not_recovered)
    for measure, rate in jobs.per_job.items():
        figures |= estimate_figures(f"{measure}_per_job", rate)
    return figures


def unrecovered_figures(jobs: JobSummary) -> Figures:
    """Name the figures that say what the runs that had not recovered were doing."""
    recovery = jobs.recovery
    figures = {
        "worlds_still_draining": recovery.seeds_still_draining,
        "worlds_with_no_later_job": recovery.seeds_with_no_later_job,
        "watched_seconds": recovery.watched_seconds,
    }
    if recovery.seeds_failing_before is None:
        return figures
    return figures | {"worlds_failing_before": recovery.seeds_failing_before}


def limited_figure(case: CaseSummary, limit: Limit) -> float | None:
    """Return the value of the figure that a limit is on."""
    effect, _, name = limit.measure.rpartition(".")
    if name in case.measures:
        return case.measures[name].mean
    if name in case.shares:
        return case.shares[name].share
    if not case.jobs:
        return seed_figures(case)[name]
    if effect:
        return case.jobs.effects[effect][OF_AN_EFFECT[name]].mean
    if name in PER_MILLION:
        return 10**6 * case.jobs.per_job[PER_MILLION[name]].mean
    if name == NOT_RECOVERED:
        name += "_share"
    return {**job_figures(case.jobs), **unrecovered_figures(case.jobs), **seed_figures(case)}[name]


def most_seeds_needed(measures: Iterable[MeasureSummary]) -> int | None:
    """Return how many seeds would make all these intervals useful, or None if they already are."""
    return max([measure.seeds_needed or 0 for measure in measures]) or None


def differences_by_seed(
    study: Study, summary: SettingSummary, comparison: Comparison
) -> Iterator[dict[str, int]]:
    """For each listed seed, yield one policy's measures minus the other's."""
    first, second = map(study.policy_names.index, (comparison.policy, comparison.minus))
    positions = {name: study.values.index(name) for name in MEASURES if name in study.values}
    for seed, run in zip(study.seeds, summary.runs, strict=False):
        differences = {name: run[first][at] - run[second][at] for name, at in positions.items()}
        yield {"seed": seed, **differences}
