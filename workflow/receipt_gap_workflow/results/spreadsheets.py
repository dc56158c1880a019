"""The CSV files, as flat views of one entry of results.json."""

from collections.abc import Iterable, Iterator

from receipt_gap.service.engine.measurements import Why
from receipt_gap_workflow.study.measures import (
    HARMS,
    LATENCIES,
    MEASURES,
    NOT_RECOVERED,
    PER_JOB,
    RECOVERIES,
    SHARES,
    UNRECOVERED,
    measures_in,
)
from receipt_gap_workflow.study.settings import ServiceSetting, Setting
from receipt_gap_workflow.study.study import Study, swept_column
from receipt_gap_workflow.text import Json

CAUSE_COLUMNS = (*Why._fields, "count", "per_million", "share", "seed", "job")
_BEST_CASE_COLUMNS = (
    *(f"{harm}_per_million" for harm in HARMS),
    *("confirmed_per_job", "attempts_per_job", *LATENCIES, *RECOVERIES, f"{NOT_RECOVERED}_share"),
)


def summary_rows(study: Study, point: Setting, batch: Json) -> Iterator[Json]:
    for index, summary in enumerate(batch["summary"]):
        row = {"setting": batch["setting"], "policy": summary["policy"], **batch["swept"]}
        if "require" in summary:
            row["require"] = summary["require"]["verdict"]
        row |= figure_columns(summary)
        if any(reading.distribution.best_case for reading in study.readings):
            # A point that uses no such file is its own best case.
            best = figure_columns(summary.get("best_case", summary))
            row |= {f"best_case_{name}": best[name] for name in _BEST_CASE_COLUMNS}
        worst = summary["worst"] or {}
        row |= {"worst_seed": worst.get("seed"), "replay": worst.get("replay")}
        if "require" in summary and study.format_version > 1:
            row["seeds_to_decide"] = summary["require"].get("seeds_to_decide")
        if isinstance(point, ServiceSetting):
            presets = dict.fromkeys(layer.preset for layer in point.policies[index].layers)
            row["assumes"] = " ".join(
                study.assumptions.get(name or "", "") for name in presets
            ).strip()
        yield row | {"point": batch["name"]}


def figure_columns(summary: Json) -> Json:
    own = _service_figures(summary) if "sample" in summary else {}
    return own | _figures(summary, (*measures_in(list(summary)), *SHARES))


def _service_figures(summary: Json) -> Json:
    row = {
        f"{m}_per_million": float(f"{summary[f'{m}_per_job']['mean'] * 1e6:.12g}") for m in HARMS
    }
    row["attempts_per_job"] = summary["attempts_per_job"]["mean"]
    times = (*LATENCIES, "latency_max_seconds", "jobs_unanswered", *RECOVERIES)
    row |= {name: summary[name] for name in times} | _figures(summary, [NOT_RECOVERED])
    for name in filter(summary.__contains__, PER_JOB):
        low, high = summary[name]["ci95"]
        row |= {name: summary[name]["mean"], f"{name}_ci_low": low, f"{name}_ci_high": high}
    return row | {name: summary[name] for name in ("sample", *UNRECOVERED)} | _seeds_needed(summary)


def _seeds_needed(entry: Json) -> Json:
    return {
        "seeds_needed": max(entry[m].get("seeds_needed", 0) for m in measures_in(list(entry)))
        or None
    }


def breakdown_rows(batch: Json, name: str) -> Iterator[Json]:
    for summary in batch["summary"]:
        for entry in summary[name]:
            row = {"setting": batch["setting"], "policy": summary["policy"], **batch["swept"]}
            for key, value in entry.items():
                if isinstance(value, dict):
                    low, high = value["ci95"] or (None, None)
                    row |= {key: value["mean"], f"{key}_ci_low": low, f"{key}_ci_high": high}
                else:
                    row[key] = value
            yield row | {"point": batch["name"]}


def comparison_rows(batch: Json) -> Iterator[Json]:
    for pair in batch["comparisons"]:
        names = {"setting": batch["setting"], "policy": pair["policy"], "minus": pair["minus"]}
        needed = _seeds_needed(pair) if "sample" in batch["summary"][0] else {}
        yield (
            names
            | batch["swept"]
            | _figures(pair, measures_in(list(pair)))
            | needed
            | {"point": batch["name"]}
        )


def paired_rows(batch: Json) -> Iterator[Json]:
    swept = {swept_column(key): value for key, value in batch["swept"].items()}
    for pair in batch["comparisons"]:
        names = {"policy": pair["policy"], "minus": pair["minus"], "point": batch["name"]}
        for row in differences(batch, pair["policy"], pair["minus"]):
            yield {"setting": batch["setting"], **swept, **row, **names}


def differences(batch: Json, first: str, second: str) -> Iterator[Json]:
    """One policy minus another, seed by seed."""
    for run in batch["runs"]:
        arms = {arm["policy"]: arm for arm in run["arms"]}
        gaps = {m: arms[first][m] - arms[second][m] for m in MEASURES if m in arms[first]}
        yield {"seed": run["seed"], **gaps}


def _figures(entry: Json, measures: Iterable[str]) -> Json:
    row: Json = {}
    for measure in measures:
        figures = dict(entry[measure])
        figures["ci_low"], figures["ci_high"] = figures.pop("ci95") or (None, None)
        figures |= figures.pop("quantiles", {})
        figures.pop("seeds_needed", None)
        row |= {f"{measure}_{name}": value for name, value in figures.items()}
    return row
