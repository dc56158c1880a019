"""A setting's entry in results.json, which the original's published file calls a batch."""

import json
from collections.abc import Iterator
from functools import lru_cache

from receipt_gap_workflow.results.notes import doubt_text
from receipt_gap_workflow.results.replay_commands import ReplayCommands
from receipt_gap_workflow.stats.figures import differences_by_seed, unrecovered_figures
from receipt_gap_workflow.stats.intervals import CACHE_SIZE
from receipt_gap_workflow.stats.summary import (
    CaseSummary,
    CauseSummary,
    Comparison,
    Estimate,
    JobSummary,
    MeasureSummary,
    PairedDifference,
    SeedShare,
    SettingSummary,
)
from receipt_gap_workflow.stats.verdicts import CaseVerdict, LimitVerdict
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.measures import NOT_RECOVERED, QUANTILES, named_values
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.stored import controls
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json, JsonLine, json_line, json_text

# The keys of a cause, here and in causes.csv.
CAUSE_KEYS = tuple("count" if name == "times" else name for name in CauseSummary._fields)
# In the record of an effect or a service, None stands for an estimate that does not apply.
ESTIMATE_OR_NONE = Estimate | None


def worst_run_commands(study: Study, setting: Setting, summary: SettingSummary) -> dict[str, str]:
    """For each policy that has a worst run, return the command that replays it."""
    commands = ReplayCommands(study, setting)
    return {
        case.policy: commands.in_terminal(case.policy, case.worst.seed)
        for case in summary.cases
        if case.worst
    }


def batch(study: Study, setting: Setting, summary: SettingSummary, replays: dict[str, str]) -> Json:
    """Return the entry, ready for `write_json`. `replays` is from `worst_run_commands`."""
    entry: Json = {
        "name": setting.label,
        "setting": setting.name,
        "swept": setting.swept,
        "controls": controls(study, setting),
    }
    if summary.runs:
        entry |= _listed_runs(study, summary)
    entry["summary"] = [_case(study, case, replays.get(case.policy)) for case in summary.cases]
    entry["comparisons"] = list(map(_comparison, summary.comparisons))
    entry["valuesSha256"] = summary.values_sha256
    return entry


def parsed_batch(study: Study, setting: Setting, summary: SettingSummary) -> Json:
    """Return the entry as a reader of results.json gets it."""
    replays = worst_run_commands(study, setting, summary)
    parsed: Json = json.loads(json_text(batch(study, setting, summary, replays)))
    return parsed


def _listed_runs(study: Study, summary: SettingSummary) -> Json:
    def arms(run: list[list[int]]) -> list[Json]:
        by_policy = zip(study.policy_names, run, strict=True)
        return [{"policy": name, **named_values(study.values, row)} for name, row in by_policy]

    by_seed = zip(study.seeds, summary.runs, strict=True)
    listed = {"runs": [{"seed": seed, "arms": arms(run)} for seed, run in by_seed]}
    for comparison in summary.comparisons:
        if (comparison.policy, comparison.minus) == ("keyed", "retry"):
            listed["keyedMinusRetry"] = [
                {key: row[key] for key in ("seed", "delivered", "duplicates")}
                for row in differences_by_seed(study, summary, comparison)
            ]
    return listed


def _case(study: Study, case: CaseSummary, replay: str | None) -> Json:
    entry = {"policy": case.policy} | _figures(study, case)
    if case.jobs and study.format_version >= layout.BREAKDOWNS_SINCE:
        entry["causes"] = list(cause_records(case.jobs))
    if case.best_case:
        entry["best_case"] = _figures(study, case.best_case)
    worst = {"seed": case.worst.seed, **case.worst.harms, "replay": replay} if case.worst else None
    return entry | {"worst": worst}


def _figures(study: Study, case: CaseSummary) -> Json:
    """Return the part of a case's entry that its best case has too."""
    entry: Json = {name: _measure_line(measure) for name, measure in case.measures.items()}
    entry |= {name: _share_line(share) for name, share in case.shares.items()}
    if case.jobs:
        entry |= _job_figures(case.jobs)
        if study.format_version >= layout.HEADROOM_SINCE:
            entry["near_collapse"] = case.jobs.near_collapse
    if case.require:
        limits = [_limit(study, judged) for judged in case.require.limits]
        why = _why_undecided(study, case.require)
        entry["require"] = {"verdict": case.require.verdict, **why, "limits": limits}
    if case.jobs and study.format_version >= layout.BREAKDOWNS_SINCE:
        entry["effects"] = list(map(_with_estimate_lines, effect_records(case.jobs)))
        entry["services"] = list(map(_with_estimate_lines, service_records(case.jobs)))
    return entry


def _job_figures(jobs: JobSummary) -> Json:
    return {
        "sample": jobs.sample,
        **{f"{name}_per_job": _estimate_line(rate) for name, rate in jobs.per_job.items()},
        **jobs.latency.quantiles,
        **jobs.latency.of_confirmed,
        **jobs.recovery.quantiles,
        "latency_max_seconds": jobs.latency.longest,
        "jobs_unanswered": jobs.latency.jobs_unanswered,
        NOT_RECOVERED: _share_line(jobs.recovery.not_recovered),
        **unrecovered_figures(jobs),
    }


def effect_records(jobs: JobSummary) -> Iterator[Json]:
    """Yield each effect's harms, under the keys that results.json and effects.csv share."""
    for effect, rates in jobs.effects.items():
        yield {"effect": effect} | {f"{name}_per_million": rate for name, rate in rates.items()}


def service_records(jobs: JobSummary) -> Iterator[Json]:
    """Yield each service's load, under the keys that results.json and services.csv share."""
    for service, load in jobs.services.items():
        yield {"service": service} | load._asdict()


def cause_records(jobs: JobSummary) -> Iterator[Json]:
    """Yield each cause, under the keys that results.json and causes.csv share."""
    for cause in jobs.causes:
        yield dict(zip(CAUSE_KEYS, cause, strict=True))


def _with_estimate_lines(record: Json) -> Json:
    return {
        key: _estimate_line(value) if isinstance(value, ESTIMATE_OR_NONE) else value
        for key, value in record.items()
    }


def _limit(study: Study, judged: LimitVerdict) -> Json:
    entry = judged.limit._asdict()
    entry |= {"seen": judged.seen} if judged.is_as_seen else {"ci95": judged.ci95}
    entry["verdict"] = judged.verdict
    if judged.share_bound is not None:
        entry["share_bound"] = judged.share_bound
    return entry | _why_undecided(study, judged)


def _why_undecided(study: Study, judged: CaseVerdict | LimitVerdict) -> Json:
    entry: Json = {}
    if judged.verdict == "undecided" and study.format_version > 1:
        entry["seeds_to_decide"] = judged.seeds_to_decide
    if judged.doubt:
        entry["because"] = doubt_text(judged.doubt)
    return entry


def _comparison(comparison: Comparison) -> Json:
    lines = {name: _difference_line(each) for name, each in comparison.differences.items()}
    return {"policy": comparison.policy, "minus": comparison.minus, **lines}


def _measure(measure: MeasureSummary) -> Json:
    entry: Json = {
        "mean": measure.mean,
        "min": measure.min,
        "max": measure.max,
        "ci95": measure.ci95,
        "quantiles": {f"p{q}": at for q, at in zip(QUANTILES, measure.quantiles, strict=True)},
    }
    if measure.seeds_needed:
        entry["seeds_needed"] = measure.seeds_needed
    return entry


# Most of a sweep's lines recur, so each distinct one is encoded once.


@lru_cache(maxsize=CACHE_SIZE)
def _measure_line(measure: MeasureSummary) -> JsonLine:
    return json_line(_measure(measure))


@lru_cache(maxsize=CACHE_SIZE)
def _difference_line(difference: PairedDifference) -> JsonLine:
    signs = {"wins": difference.wins, "ties": difference.ties, "losses": difference.losses}
    return json_line(_measure(difference.summary) | signs)


@lru_cache(maxsize=CACHE_SIZE)
def _share_line(share: SeedShare | None) -> JsonLine:
    count, fraction, ci95 = share or (None, None, None)
    return json_line({"count": count, "share": fraction, "ci95": ci95})


@lru_cache(maxsize=CACHE_SIZE)
def _estimate_line(estimate: Estimate | None) -> JsonLine:
    return json_line(estimate._asdict() if estimate else {"mean": None, "ci95": None})
