"""The `lab` rule plays the lab's declared cases, and searches its named designs."""

from pathlib import Path

from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.results.lab import write_lab


def run(plan_file: Path, results: Path) -> None:
    """Write `results`, which is a boundary/results.json, and the CSV file beside it."""
    plan = Plan.load(plan_file)
    assert plan.study.scenarios
    write_lab(plan.study.scenarios, plan.study.source_hashes["lab"], results.parents[1])
