"""Estimates of a study's work. They choose an engine and shape jobs, and never reach a result."""

from receipt_gap_workflow.study.layout import MAX_LISTED_RUNS
from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.study import Study


def sends_per_seed(point: Point) -> int:
    return sum(point.model.sizes.likely_sends(point.world, policy) for policy in point.policies)


def total_sends(study: Study) -> int:
    return sum(map(sends_per_seed, study.points)) * len(study.seeds)


def is_compiled(study: Study) -> bool:
    return total_sends(study) > study.model.worth_compiling


def history_values_per_seed(point: Point) -> int:
    return sum(point.model.sizes.history_values(point.world, policy) for policy in point.policies)


def total_history_values(study: Study) -> int:
    seeds = sum(map(len, study.trajectories))
    return seeds and seeds * sum(map(history_values_per_seed, study.points))


def seconds_per_seed(point: Point, compiled: bool) -> float:
    """To compute, count and write a seed's outcomes."""
    send = point.model.sizes.seconds_a_send(point.world, compiled)
    return send * sends_per_seed(point) + 1.5e-7 * len(point.policies)


def history_seconds_per_seed(point: Point) -> float:
    return 2e-3 + 2.5e-7 * history_values_per_seed(point)


def disk_bytes(study: Study) -> int:
    """Results and cache together, from the sizes that the example studies come to."""
    summaries = (
        (12_000 if study.model.has_clock else 6000) * len(study.points) * len(study.policy_names)
    )
    listed = 500 * min(study.runs, MAX_LISTED_RUNS)
    return 12 * study.runs + total_history_values(study) // 2 + summaries + listed + 600_000
