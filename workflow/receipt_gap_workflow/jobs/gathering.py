"""The jobs that see the whole study: its summaries, its report, and the check of one setting.

Imports wait until a job needs them, since pyarrow and matplotlib cost more than these jobs do.
"""

import json

from receipt_gap_workflow.audit.compare import json_differences
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.jobs import plan as plans
from receipt_gap_workflow.jobs import shards
from receipt_gap_workflow.jobs.launch import recheck_path
from receipt_gap_workflow.jobs.plan import Plan
from receipt_gap_workflow.results import documents, summary
from receipt_gap_workflow.results.findings import Findings
from receipt_gap_workflow.results.overview import overview
from receipt_gap_workflow.results.reduced import read_reduced
from receipt_gap_workflow.sources import source_hashes
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.study import FORMAT_VERSION
from receipt_gap_workflow.text import Json, counted, write_json

TOTALS, SUMMARY = "totals.json", "summary.json"


def aggregate(name: str) -> None:
    plan = plans.load(name)
    plans.check_code(plan.code)
    study, model = plan.study, _sources(plan)["model"]
    totals = documents.aggregate(
        study, read_reduced(plan.reduced), model, lambda: _line_digest(plan), plan.stage
    )
    if layout.whole_tables(study):
        _join_tables(plan)
    write_json(plan.stage / TOTALS, documents.TOTALS.write(totals))
    found = overview(study, read_reduced(plan.reduced))
    words = {"results": summary.results_text(found), "answer": Findings(found).answer()}
    write_json(plan.stage / SUMMARY, words)


def _sources(plan: Plan) -> dict[str, str]:
    return source_hashes(plan.study.model.has_clock, with_lab=bool(plan.study.scenarios))


def _line_digest(plan: Plan) -> str:
    from receipt_gap_workflow.results.hashes import LineDigest

    digest = LineDigest()
    for pack in plan.packs_with("outcomes"):
        for rows in shards.read_rows(pack, "outcomes"):
            digest.add(rows)
    return digest.hexdigest()


def _join_tables(plan: Plan) -> None:
    from receipt_gap_workflow.results import parquet, tables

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


def staged_lab(plan: Plan) -> Json | None:
    return (
        json.loads((plan.stage / layout.LAB_RESULTS).read_bytes()) if plan.study.scenarios else None
    )


def verification(plan: Plan) -> Json:
    totals = documents.TOTALS.read(json.loads((plan.stage / TOTALS).read_bytes()))
    cases = (staged_lab(plan) or {}).get("cases", [])
    return documents.verification(plan.study, totals, cases, _sources(plan), plan.copy)


def report(name: str) -> None:
    from receipt_gap_workflow.report.page import render

    plan = plans.load(name)
    plans.check_code(plan.code)
    page = render(
        overview(plan.study, read_reduced(plan.reduced)), verification(plan), staged_lab(plan)
    )
    write_atomically(plan.stage / layout.REPORT, page.encode())


def recheck(name: str) -> None:
    """Compare freshly computed points with the record, and leave the record as it is."""
    plan = plans.load(name)
    path, runs = plan.out / layout.RESULTS, counted(plan.study.runs, "run")
    verdict = f"Recomputed {runs}. There is no record in {plan.out} to compare with."
    if path.exists():
        _compare_with_record(plan)
        verdict = f"Recomputed {runs}: the setting equals the record in {path}."
    shown = summary.figures_text(overview(plan.study, read_reduced(plan.reduced)))
    write_atomically(recheck_path(plan), f"{shown}\n\n{verdict}".encode())


def _compare_with_record(plan: Plan) -> None:
    path = plan.out / layout.RESULTS
    try:
        results = json.loads(path.read_bytes())
        recorded = {batch["name"]: batch for batch in results["batches"]}
    except (ValueError, LookupError, TypeError):
        raise Failure(f"{path} is damaged; run the whole study to write it again") from None
    if results.get("format_version") != FORMAT_VERSION:
        raise Failure(f"{path} is of an earlier format; `receipt-gap verify` recomputes all of it")
    for batch, *_ in read_reduced(plan.reduced):
        if batch["name"] not in recorded:
            raise Failure(f"{path} has no record of {batch['name']}; run the whole study")
        record = recorded[batch["name"]]
        # One setting alone may be small enough for per-seed lists that the whole study lacks.
        batch = {key: value for key, value in batch.items() if key in record or "runs" in record}
        for difference in json_differences(record, batch, (f"setting {batch['name']}",)):
            raise Failure(f"the recomputed setting differs from the record: {path}: {difference}")
