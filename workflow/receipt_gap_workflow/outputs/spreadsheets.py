"""The CSV files, as flat views of results.json."""

from collections.abc import Iterable, Iterator

from receipt_gap_workflow.outputs.tables import swept_column
from receipt_gap_workflow.outputs.tally import differences
from receipt_gap_workflow.study import MEASURES, SHARES, Json


def summary_rows(batches: list[Json]) -> Iterator[Json]:
    for batch in batches:
        for summary in batch["summary"]:
            row = {"setting": batch["setting"], "policy": summary["policy"], **batch["swept"]}
            if "require" in summary:
                row["require"] = summary["require"]["verdict"]
            row |= _figures(summary, (*MEASURES, *SHARES))
            worst = summary["worst"]
            yield row | {
                "worst_seed": worst["seed"],
                "replay": worst["replay"],
                "point": batch["name"],
            }


def comparison_rows(batches: list[Json]) -> Iterator[Json]:
    for batch in batches:
        for pair in batch["comparisons"]:
            names = {"setting": batch["setting"], "policy": pair["policy"], "minus": pair["minus"]}
            yield names | batch["swept"] | _figures(pair, MEASURES) | {"point": batch["name"]}


def paired_rows(batches: list[Json]) -> Iterator[Json]:
    for batch in batches:
        swept = {swept_column(key): value for key, value in batch["swept"].items()}
        for pair in batch["comparisons"]:
            names = {"policy": pair["policy"], "minus": pair["minus"], "point": batch["name"]}
            for row in differences(batch, pair["policy"], pair["minus"]):
                yield {"setting": batch["setting"], **swept, **row, **names}


def _figures(entry: Json, measures: Iterable[str]) -> Json:
    row: Json = {}
    for measure in measures:
        figures = dict(entry[measure])
        figures["ci_low"], figures["ci_high"] = figures.pop("ci95") or (None, None)
        figures |= figures.pop("quantiles", {})
        row |= {f"{measure}_{name}": value for name, value in figures.items()}
    return row
