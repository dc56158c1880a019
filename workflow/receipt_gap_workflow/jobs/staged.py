"""What the last jobs read of one another's files."""

import json

from receipt_gap_workflow.jobs.plan import Plan
from receipt_gap_workflow.results import documents
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.text import Json

TOTALS, WORDS = "totals.json", "words.json"


def lab(plan: Plan) -> Json | None:
    return (
        json.loads((plan.stage / layout.LAB_RESULTS).read_bytes()) if plan.study.scenarios else None
    )


def lab_cases(plan: Plan) -> list[Json]:
    return results["cases"] if (results := lab(plan)) else []


def closing_words(plan: Plan) -> str:
    words: str = json.loads((plan.stage / WORDS).read_bytes())
    return words


def verification(plan: Plan) -> Json:
    totals = documents.TOTALS.read(json.loads((plan.stage / TOTALS).read_bytes()))
    return documents.verification(plan.study, totals, lab_cases(plan), plan.sources, plan.copy)
