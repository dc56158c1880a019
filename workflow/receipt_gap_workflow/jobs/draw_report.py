"""The `draw_report` rule writes report.html, the record to verify, and the run's closing words."""

import json
from functools import partial
from pathlib import Path

from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.pipeline import shards
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.pipeline.receipts import ClosingWords
from receipt_gap_workflow.present import terminal
from receipt_gap_workflow.present.findings import fix_options
from receipt_gap_workflow.present.overview import Overview, overview_of
from receipt_gap_workflow.present.report.page import render
from receipt_gap_workflow.results import documents, notes
from receipt_gap_workflow.results.reduction import read_reduced
from receipt_gap_workflow.sources import PUBLISHED_DIGEST
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.text import Json, write_json


def run(
    plan_file: Path,
    reduced: list[Path],
    outcomes: list[Path],
    lab: list[Path],
    record: Path,
    words: Path,
    page: Path,
) -> None:
    """Write `record`, `words` and `page`. Only the frozen study has a file in `lab`."""
    plan = Plan.load(plan_file)
    study = plan.study
    lab_results = json.loads(lab[0].read_bytes()) if lab else None
    lab_cases = lab_results["cases"] if lab_results else []
    totals = documents.StudyTotals(study)
    overview = overview_of(study, totals.counting(read_reduced(reduced)))
    line_digest = partial(_line_digest, plan, outcomes)
    verification = totals.verification(line_digest, lab_cases, study.source_hashes, plan.copy)
    write_json(record, verification)
    html = render(overview, verification, lab_results, plan.copy.name, plan.file.content)
    write_atomically(page, html.encode())
    write_json(words, _closing_words(plan, overview, verification)._asdict())


def _line_digest(plan: Plan, outcomes: list[Path]) -> str:
    from receipt_gap_workflow.results.hashes import LineDigest  # a large study needs no pyarrow

    digest = LineDigest()
    for rows in shards.read_outcomes(plan.packs_with("outcomes"), outcomes):
        digest.add(rows)
    return digest.hexdigest()


def _closing_words(plan: Plan, overview: Overview, verification: Json) -> ClosingWords:
    last_lines = [f"Report: {plan.out / layout.REPORT}"]
    if verification["outcomes_sha256"] == PUBLISHED_DIGEST:
        last_lines += ["", *notes.verdict_lines(verification)[1:]]
    return ClosingWords(
        results=terminal.results_text(overview),
        verbose_results=terminal.results_text(overview, is_verbose=True),
        fix_options=fix_options(overview.study, overview.most_urgent(1)[0]),
        last_lines="\n".join(last_lines),
    )
