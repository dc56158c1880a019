"""The limits past which a study is refused, each with the words that say why."""

from typing import Any

from receipt_gap_workflow.reading.sweeps import MAX_POINTS
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.measures import MEASURES
from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.study import Study

MAX_POLICIES = 16
MAX_SUMMARY_ROWS = 20_000
MAX_RUNS = 10**9
MAX_SENDS = 10**12
MAX_HISTORY_VALUES = 10**9


def count_problem(points: int, policies: int, seeds: range) -> str | None:
    for count, limit, what, fix in (
        (points, MAX_POINTS, "settings, counting the sweep", "sweep fewer values"),
        (policies, MAX_POLICIES, "policies", "sweep a policy field instead"),
        (points * policies, MAX_SUMMARY_ROWS, "pairs of setting and policy", "use fewer of either"),
        (points * policies * len(seeds), MAX_RUNS, "runs", "use fewer seeds"),
    ):
        if count > limit:
            return f"the study has {count:,} {what}, past the limit of {limit:,}; {fix}"
    return None


def timeout_problem(point: Point, policy: Any) -> str | None:
    if not (hanging := point.model.sizes.hanging(point.world, policy)):
        return None
    who, key = hanging
    return f"{who} has no {key}, so it would wait for ever; give a `{key}`"


def run_problem(point: Point, policy: Any) -> str | None:
    sizes = point.model.sizes
    if who := sizes.endless(point.world, policy):
        hanging = sizes.hanging(point.world, policy)
        also = f", and a `{hanging[1]}`" if hanging else ""
        return (
            f"{who} has unlimited attempts and there is no horizon, so it might never "
            f"end; give `attempts` or a `horizon`{also}"
        )
    return timeout_problem(point, policy) or sizes.size_problem(point.world, policy)


def too_many_sends(policy: str, sends: int, most: int) -> str | None:
    if sends <= most:
        return None
    return (
        f"{policy} would make about {sends:,} sends in a run, past the limit of "
        f"{most:,}; lower the jobs, budget, horizon or attempts"
    )


def ceilings_for(jobs: int, sends: int, cost: int, duplicates: int | None) -> dict[str, int]:
    """Where there can be no duplicate, which is None, an interval still allows for one."""
    most = {"attempts": sends, "credits": sends * cost, "suppressed": sends - 1}
    most |= (
        {"duplicates": 1, "duplicated_jobs": 1}
        if duplicates is None
        else {"duplicates": duplicates}
    )
    return {measure: max(most.get(measure, jobs), 1) for measure in MEASURES}


def study_problem(study: Study) -> str | None:
    if (sends := workload.total_sends(study)) > MAX_SENDS:
        return (
            f"the study has about {sends:,} sends, past the limit of {MAX_SENDS:,}; use fewer seeds"
        )
    for point in study.points if study.trajectories else ():
        for policy in point.policies:
            if problem := point.model.sizes.history_problem(point.world, policy):
                return f"trajectories: {problem}, or see a run with `receipt-gap world --events`"
    if workload.total_history_values(study) > MAX_HISTORY_VALUES:
        limit = MAX_HISTORY_VALUES
        return f"trajectories: would pass the limit of {limit:,} values; pick fewer seeds"
    return None
