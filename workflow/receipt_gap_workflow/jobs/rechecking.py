"""The recheck job: one setting, computed afresh, against the record."""

import json

from receipt_gap_workflow.audit.differences import json_differences
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.jobs import plan as plans
from receipt_gap_workflow.jobs.launch import recheck_path
from receipt_gap_workflow.jobs.plan import Plan
from receipt_gap_workflow.present import terminal
from receipt_gap_workflow.present.overview import overview
from receipt_gap_workflow.results.reduced import read_reduced
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.study import FORMAT_VERSION
from receipt_gap_workflow.text import counted


def recheck(name: str) -> None:
    """Compare freshly computed points with the record, and leave the record as it is."""
    plan = plans.load(name)
    path, runs = plan.out / layout.RESULTS, counted(plan.study.runs, "run")
    verdict = f"Recomputed {runs}. There is no record in {plan.out} to compare with."
    if path.exists():
        _compare_with_record(plan)
        verdict = f"Recomputed {runs}: the setting equals the record in {path}."
    shown = terminal.figures_text(overview(plan.study, read_reduced(plan.reduced)))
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
