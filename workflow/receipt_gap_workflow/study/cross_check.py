"""Holding a compiled engine to an interpreted one, for every policy of a point."""

from collections import Counter
from dataclasses import replace

from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.outcomes import Block, Values, compute
from receipt_gap_workflow.study.study import (
    MEASURES,
    RECOVERY_VALUES,
    Point,
    ServicePoint,
    TickPoint,
)

_NAMES = (*MEASURES, *RECOVERY_VALUES)
_SEEDS_A_CHECK = 2**18  # model.py takes as long over one seed as the kernel over 2,000
_FEWEST_JOBS, _MOST_SENDS = 10, 3000


def check(point: Point, block: Block, is_first: bool) -> None:
    """A point's first block is always checked, and later ones at even intervals."""
    if isinstance(point, TickPoint):
        if is_first or block.seeds.start % _SEEDS_A_CHECK < len(block.seeds):
            _compare(point, block, len(block.seeds) // 2, "model.py")
        return
    _check_counts(point, block)
    if is_first:
        _compare_shortened(point, block)


def _compare(point: Point, block: Block, offset: int, source: str) -> None:
    seeds = block.seeds[offset : offset + 1]
    expected = compute(point, seeds, compiled=False).values
    require_equal(point, seeds, block.values[:, :, offset : offset + 1], expected, source)


def require_equal(point: Point, seeds: range, found: Values, expected: Values, source: str) -> None:
    for policy, measure, offset in zip(*(found != expected).nonzero(), strict=True):
        raise Failure(
            f"setting {point.label}, seed {seeds[offset]}, policy {point.policies[policy].name}, "
            f"{_NAMES[measure]}: found {found[policy, measure, offset]}, "
            f"but {source} gives {expected[policy, measure, offset]}"
        )


def _compare_shortened(point: ServicePoint, block: Block) -> None:
    """The interpreter is 200 times slower, so a long run is held to it on its first jobs."""
    jobs, sends = point.world.jobs, workload.sends_per_seed(point)
    affordable = min(sends * len(block.seeds) // 200, _MOST_SENDS)
    kept = max(jobs * affordable // sends, _FEWEST_JOBS)
    if kept < jobs:
        point = replace(point, world=replace(point.world, jobs=kept))
        block = compute(point, block.seeds[:1], compiled=True)
    _compare(point, block, 0, "the interpreter")


def _check_counts(point: ServicePoint, block: Block) -> None:
    """Every run's totals, against the counts that were kept job by job and step by step."""
    jobs = point.world.jobs * len(block.seeds)
    for stack, values, own in zip(point.policies, block.values, block.measured, strict=True):
        totals = dict(zip(MEASURES, values.sum(axis=1).tolist(), strict=False))
        ready, sends, confirmed, duplicates, _ = own.timeline.sum(axis=1).tolist()
        expected = [
            *((measure, _total(counts)) for measure, counts in own.jobs_by.items()),
            *(("attempts", sends), ("confirmed", confirmed), ("duplicates", duplicates)),
            ("credits", sends * stack.cost),
            ("duplicated_jobs", jobs - own.jobs_by["duplicates"][0]),
            ("missed", ready - totals["delivered"]),
        ]
        for measure, count in expected:
            if totals[measure] != count:
                raise Failure(
                    f"setting {point.label}, seeds from {block.seeds[0]}, policy {stack.name}, "
                    f"{measure}: found {totals[measure]}, but its jobs add up to {count}"
                )


def _total(counts: Counter[int]) -> int:
    return sum(value * times for value, times in counts.items())
