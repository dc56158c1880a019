"""A point's entry in results.json, in the shape of the original's published file."""

from collections import Counter

from receipt_gap_workflow.results.replay_command import replay_command
from receipt_gap_workflow.results.spreadsheets import differences
from receipt_gap_workflow.stats import best_case
from receipt_gap_workflow.stats import intervals as statistics
from receipt_gap_workflow.stats.estimator import Figures
from receipt_gap_workflow.stats.intervals import Interval
from receipt_gap_workflow.stats.service_estimator import figures_of
from receipt_gap_workflow.stats.tally import Tally
from receipt_gap_workflow.study.measures import WORST_BY, named_values
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.stored import controls
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json


def batch(study: Study, point: Setting, tally: Tally) -> Json:
    figures = _figures_by_policy(study, point, tally)
    comparisons = _comparisons(study, tally, figures)
    if tally.best_case and point.best_case:
        best = _figures_by_policy(study, point.best_case, tally.best_case)
        gap = best_case.what_files_leave_open(study, point)
        summaries = [best_case.summary_of_both(figures[name], best[name], gap) for name in figures]
        comparisons = best_case.spanning(comparisons, _comparisons(study, tally.best_case, best))
    else:
        summaries = [policy_figures.summary() for policy_figures in figures.values()]
    entry = heading(study, point, tally)
    entry["summary"] = [
        summary | {"worst": _worst(study, point, summary["policy"], counted.worst)}
        for summary, counted in zip(summaries, tally.policies, strict=True)
    ]
    return entry | {"comparisons": comparisons, "valuesSha256": tally.values_sha256}


def _figures_by_policy(study: Study, point: Setting, tally: Tally) -> dict[str, Figures]:
    return {
        name: figures_of(study, point, point.case(name).policy, counted)
        for name, counted in zip(study.policy_names, tally.policies, strict=True)
    }


def _comparisons(study: Study, tally: Tally, figures: dict[str, Figures]) -> list[Json]:
    return [
        {"policy": first, "minus": second}
        | {
            measure: _difference(counts, measure, figures[first], figures[second])
            for measure, counts in histograms.items()
        }
        for (first, second), histograms in zip(study.compare, tally.pairs, strict=True)
    ]


def heading(study: Study, point: Setting, tally: Tally) -> Json:
    """The point's names and parameters, and its runs if they are listed."""
    entry: Json = {
        "name": point.label,
        "setting": point.name,
        "swept": point.swept,
        "controls": controls(study, point),
    }
    if tally.runs:
        entry["runs"] = [
            {
                "seed": seed,
                "arms": [
                    {"policy": name, **named_values(study.values, row)}
                    for name, row in zip(study.policy_names, rows, strict=True)
                ],
            }
            for seed, rows in zip(study.seeds, tally.runs, strict=True)
        ]
    if tally.runs and ("keyed", "retry") in study.compare:
        rows, kept = differences(entry, "keyed", "retry"), ("seed", "delivered", "duplicates")
        entry["keyedMinusRetry"] = [{key: row[key] for key in kept} for row in rows]
    return entry


def _worst(study: Study, point: Setting, policy: str, worst: tuple[int, ...]) -> Json | None:
    *harms, seed = worst
    if not any(harms):
        return None
    named = dict(zip(WORST_BY, harms, strict=False))
    return {"seed": -seed, **named, "replay": replay_command(study, point, policy, -seed)}


def _difference(counts: Counter[int], measure: str, first: Figures, second: Figures) -> Json:
    floor = -second.run_ceilings[measure]

    def sure() -> Interval:
        if not (first.samples_jobs and second.samples_jobs):
            return statistics.sure_interval(counts, floor, first.run_ceilings[measure])
        (low, high), (other_low, other_high) = first.interval(measure), second.interval(measure)
        return low - other_high, high - other_low

    may_tip = first.may_tip or second.may_tip
    figure = statistics.describe(counts, min(floor, *counts), sure, may_tip)
    if may_tip and (needed := statistics.seeds_needed(counts, floor, first.run_ceilings[measure])):
        figure["seeds_needed"] = needed
    return figure | statistics.signs(counts)
