"""The draw_report job: the study's totals, its report, and the words that the run ends with."""

from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.jobs import plan as plans
from receipt_gap_workflow.jobs import shards, staged
from receipt_gap_workflow.jobs.plan import Plan
from receipt_gap_workflow.present import terminal
from receipt_gap_workflow.present.findings import Findings
from receipt_gap_workflow.present.overview import Overview, overview
from receipt_gap_workflow.present.report.page import render
from receipt_gap_workflow.results import documents
from receipt_gap_workflow.results.reduced import read_reduced
from receipt_gap_workflow.sources import PUBLISHED_DIGEST
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.text import Json, counted, write_json


def report(name: str) -> None:
    plan = plans.load(name)
    plans.check_code(plan.code)
    totals = documents.totals_of(plan.study, read_reduced(plan.reduced), lambda: _line_digest(plan))
    write_json(plan.stage / staged.TOTALS, documents.TOTALS.write(totals))
    found, record = overview(plan.study, read_reduced(plan.reduced)), staged.verification(plan)
    write_atomically(plan.stage / layout.REPORT, render(found, record, staged.lab(plan)).encode())
    write_json(plan.stage / staged.WORDS, _closing_words(plan, found, record))


def _line_digest(plan: Plan) -> str:
    from receipt_gap_workflow.results.hashes import LineDigest  # a large study needs no pyarrow

    digest = LineDigest()
    for pack in plan.packs_with("outcomes"):
        for rows in shards.read_rows(pack, "outcomes"):
            digest.add(rows)
    return digest.hexdigest()


def _closing_words(plan: Plan, found: Overview, record: Json) -> str:
    report = f"{counted(len(plan.study.points), 'setting')} in full: {plan.out / layout.REPORT}"
    is_published = record["outcomes_sha256"] == PUBLISHED_DIGEST
    answer = documents.verdict_lines(record)[1:] if is_published else Findings(found).answer()
    return "\n".join([terminal.results_text(found), report, "", *answer])
