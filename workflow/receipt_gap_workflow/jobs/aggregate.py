"""The `aggregate` rule writes results.json, the CSV files, and the tables that are one file."""

from pathlib import Path

from receipt_gap_workflow.pipeline import shards
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.results import documents
from receipt_gap_workflow.results.reduced import read_reduced


def run(
    plan_file: Path,
    reduced: list[Path],
    outcomes: list[Path],
    summaries: list[Path],
    tables: list[Path],
) -> None:
    """Write the `summaries`, which share a folder, and the `tables`."""
    plan = Plan.load(plan_file)
    folder = summaries[0].parent
    documents.aggregate(plan.study, read_reduced(reduced), plan.sources["model"], folder)
    for path in tables:
        _write_table(plan, reduced, outcomes, path)


def _write_table(plan: Plan, reduced: list[Path], outcomes: list[Path], path: Path) -> None:
    from receipt_gap_workflow.results import parquet, tables  # pyarrow is slow to load

    study = plan.study
    if path.stem == "outcomes":
        parquet.write(path, shards.read_outcomes(plan.packs_with("outcomes"), outcomes))
        return
    with parquet.writer(path) as add_rows:
        for setting, summed in zip(study.settings, read_reduced(reduced), strict=True):
            rows = tables.timeline_rows(study, summed.timelines)
            add_rows(tables.labelled(study.labelling, "timeline", setting, rows))
