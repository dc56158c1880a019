"""The `recheck` rule compares one setting, computed afresh, with the recorded results."""

import json
from pathlib import Path

from receipt_gap_workflow.audit.differences import json_differences
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.present import terminal
from receipt_gap_workflow.present.overview import overview_of
from receipt_gap_workflow.results.batches import parsed_batch
from receipt_gap_workflow.results.reduction import read_reduced
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.study import FORMAT_VERSION, Study
from receipt_gap_workflow.text import counted


def run(plan_file: Path, reduced: list[Path], words: Path) -> None:
    """Write the setting's figures and the verdict to `words`. The record is left as it is."""
    plan = Plan.load(plan_file)
    record, runs = plan.out / layout.RESULTS, counted(plan.study.runs, "run")
    if record.exists():
        _compare(plan.study, record, reduced)
        verdict = f"Recomputed {runs}: the setting equals the record in {record}."
    else:
        verdict = f"Recomputed {runs}. There is no record in {plan.out} to compare with."
    figures = terminal.figures_text(overview_of(plan.study, read_reduced(reduced)))
    write_atomically(words, f"{figures}\n\n{verdict}".encode())


def _compare(study: Study, path: Path, reduced: list[Path]) -> None:
    try:
        results = json.loads(path.read_bytes())
        recorded = {batch["name"]: batch for batch in results["batches"]}
    except (ValueError, LookupError, TypeError):
        raise Failure(f"{path} is damaged; run the whole study to write it again") from None
    if results.get("format_version") != FORMAT_VERSION:
        raise Failure(f"{path} is of an earlier format; `receipt-gap verify` recomputes all of it")
    for setting, (summary, _, _) in zip(study.settings, read_reduced(reduced), strict=True):
        batch = parsed_batch(study, setting, summary)
        if batch["name"] not in recorded:
            raise Failure(f"{path} has no record of {batch['name']}; run the whole study")
        record = recorded[batch["name"]]
        # One setting alone may be small enough for per-seed lists that the whole study lacks.
        batch = {key: value for key, value in batch.items() if key in record or "runs" in record}
        for difference in json_differences(record, batch, (f"setting {batch['name']}",)):
            raise Failure(f"the recomputed setting differs from the record: {path}: {difference}")
