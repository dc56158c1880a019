"""The aggregate job: results.json, the CSV files, and the tables that are one file."""

from receipt_gap_workflow.jobs import plan as plans
from receipt_gap_workflow.jobs import shards
from receipt_gap_workflow.jobs.plan import Plan
from receipt_gap_workflow.results import documents
from receipt_gap_workflow.results.reduced import read_reduced
from receipt_gap_workflow.study import layout


def aggregate(name: str) -> None:
    plan = plans.load(name)
    plans.check_code(plan.code)
    documents.aggregate(plan.study, read_reduced(plan.reduced), plan.sources["model"], plan.stage)
    if layout.whole_tables(plan.study):
        _join_tables(plan)


def _join_tables(plan: Plan) -> None:
    from receipt_gap_workflow.results import parquet, tables  # pyarrow is slow to load

    study = plan.study
    pieces = {
        "outcomes": (
            rows
            for pack in plan.packs_with("outcomes")
            for rows in shards.read_rows(pack, "outcomes")
        ),
        "timeline": (
            tables.labelled(
                study.labelling, "timeline", point, tables.timeline_rows(study, own.timelines)
            )
            for point, own in zip(study.points, read_reduced(plan.reduced), strict=True)
        ),
    }
    for table in layout.whole_tables(study):
        parquet.write(plan.stage / layout.TABLES[table], pieces[table])
