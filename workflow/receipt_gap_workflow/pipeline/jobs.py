"""What each rule runs: python -m receipt_gap_workflow.pipeline.jobs JOB RUN_FOLDER [NUMBER]

Imports wait until a job needs them, since pyarrow and scipy cost more than many jobs do.
"""

import json
import sys
from pathlib import Path

from receipt_gap_workflow.errors import reported
from receipt_gap_workflow.outputs import lab, layout
from receipt_gap_workflow.outputs.summary import summary_text
from receipt_gap_workflow.outputs.text import csv_text, json_text
from receipt_gap_workflow.pipeline import cache, registry
from receipt_gap_workflow.pipeline.files import write_atomically
from receipt_gap_workflow.pipeline.plan import Plan


def simulate(plan: Plan, number: int, tally: Path) -> None:
    """`tally` grows by a byte for each finished task, for the progress lines."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from receipt_gap_workflow.outputs.tables import compute_shard, write_options

    for task in plan.jobs[number]:
        point, sink = plan.study.points[task.point], pa.BufferOutputStream()
        shard = compute_shard(task.table, point, task.seeds, plan.compiled)
        pq.write_table(shard, sink, **write_options(shard.schema))
        plan.check_sources()
        cache.store(plan.folders[point.label], task.table, task.seeds, sink.getvalue().to_pybytes())
        with tally.open("ab") as file:
            file.write(b".")


def boundary(plan: Plan) -> None:
    assert plan.study.scenarios
    results = lab.lab_results(plan.study.scenarios, plan.sources["lab"])
    plan.check_sources()
    cache.store(plan.lab_folder, "boundary", cache.LAB_SEEDS, json_text(results).encode())


def verify(plan: Plan) -> str:
    if plan.recheck or not registry.is_current(plan):
        from receipt_gap_workflow.pipeline.publish import publish, recheck

        return recheck(plan) if plan.recheck else publish(plan)
    results, verification = (
        json.loads((plan.out / name).read_bytes()) for name in (layout.RESULTS, layout.VERIFICATION)
    )
    summary = summary_text(plan.study, results["batches"], verification, plan.out)
    return f"Nothing has changed since these results were verified.\n\n{summary}"


def check_designs(plan: Plan) -> str:
    rows = list(lab.design_rows())
    plan.check_sources()
    write_atomically(plan.out / layout.DESIGNS, csv_text(rows).encode())
    sound = [row for row in rows if not {"violated", "inconclusive"} & set(row.values())]
    names = ", ".join(row["name"] or "(unnamed)" for row in sound)
    return (
        f"{len(sound)} of {len(rows)} designs violate nothing within the default requests: {names}."
        f"\nWritten to {plan.out / layout.DESIGNS}"
    )


def main(job: str, run: str, number: str = "0") -> None:
    plan = Plan.load(Path(run))
    plan.check_sources()
    if job == "simulate":
        simulate(plan, int(number), Path(run, f"{number}.tally"))
    elif job == "boundary":
        boundary(plan)
    else:
        closing_words = {"verify": verify, "check_designs": check_designs}[job](plan)
        write_atomically(Path(run, f"{job}.txt"), closing_words.encode())


if __name__ == "__main__":
    with reported():
        main(*sys.argv[1:])
