"""The `aggregate` rule writes results.json, the CSV files, and the tables that are one file."""

from pathlib import Path

from receipt_gap_workflow.pipeline import shards
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.results import documents
from receipt_gap_workflow.results.reduction import read_reduced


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
    settings = (setting.summary for setting in read_reduced(reduced))
    documents.write_summaries(plan.study, settings, plan.study.source_hashes["model"], folder)
    for path in tables:
        _write_table(plan, reduced, outcomes, path)


def _write_table(plan: Plan, reduced: list[Path], outcomes: list[Path], path: Path) -> None:
    # This loads pyarrow, which is slow, and a large study of the published model does without.
    from receipt_gap_workflow.results.tables import timeline_pieces, write_parquet

    if path.stem == "outcomes":
        write_parquet(path, shards.read_outcomes(plan.packs_with("outcomes"), outcomes))
    else:
        timelines = (setting.timelines for setting in read_reduced(reduced))
        by_setting = zip(plan.study.settings, timelines, strict=True)
        write_parquet(path, timeline_pieces(plan.study, by_setting))
