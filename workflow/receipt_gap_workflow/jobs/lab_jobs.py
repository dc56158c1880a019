"""The lab's jobs."""

import json

from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.jobs import plan as plans
from receipt_gap_workflow.jobs import work
from receipt_gap_workflow.results import lab as results
from receipt_gap_workflow.sources import source_hashes
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.text import write_csv, write_json


def lab(name: str) -> None:
    plan = plans.load(name)
    plans.check_code(plan.code)
    assert plan.study.scenarios
    results.write_lab(plan.study.scenarios, source_hashes(False, with_lab=True)["lab"], plan.stage)


def check_designs(code: str, part: str) -> None:
    plans.check_code(code)
    designs = results.design_space()[int(part) :: work.DESIGN_PARTS]
    write_json(work.design_parts(code)[int(part)], list(map(results.design_row, designs)))


def design_table(name: str) -> None:
    plan = plans.load(name)
    made = work.design_table(plan.code)
    parts = [json.loads(path.read_bytes()) for path in work.design_parts(plan.code)]
    rows = [parts[n % len(parts)][n // len(parts)] for n in range(sum(map(len, parts)))]
    write_csv(made, rows)
    write_atomically(plan.out / layout.DESIGNS, made.read_bytes())
    print(f"{len(rows)} designs were searched; {plan.out / layout.DESIGNS} has their verdicts.")
    print(
        "`receipt-gap lab designs` shows which threats break which, and `lab fix` what to change."
    )
