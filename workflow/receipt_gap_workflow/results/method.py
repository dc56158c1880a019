"""How a study's outcomes are computed and counted. A run and an audit share this."""

from collections.abc import Iterator
from typing import NamedTuple

from receipt_gap.service.engine.measurements import MAX_SEEDS, MAX_STEPS, most_seeds
from receipt_gap_workflow.codec import FLAG, TEXT, WHOLE, many, record
from receipt_gap_workflow.study import layout, workload
from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.study import Study

_JOBS_A_BLOCK = 2**20


class Method(NamedTuple):
    """What a tally depends on, of the study beyond its own point."""

    compiled: bool
    values: tuple[str, ...]
    pairs: tuple[tuple[int, int], ...]
    lists_runs: bool
    steps: int  # of the timeline


METHOD = record(
    Method, compiled=FLAG, values=many(TEXT), pairs=many(many(WHOLE)), lists_runs=FLAG, steps=WHOLE
)


def method_of(study: Study) -> Method:
    place, rows = study.policy_names.index, len(study.points) * len(study.policy_names)
    return Method(
        compiled=workload.is_compiled(study),
        values=study.values,
        pairs=tuple((place(first), place(second)) for first, second in study.compare),
        lists_runs=layout.lists_seeds(study),
        steps=MAX_STEPS if rows <= 200 else 100 if rows <= 2000 else 20,
    )


def block_seeds(point: Point) -> int:
    """How many seeds are computed and hashed together. It is part of the format."""
    most = most_seeds(point.world) if point.model.has_clock else MAX_SEEDS
    return min(1 << max(_JOBS_A_BLOCK // point.world.jobs, 1).bit_length() - 1, most)


def blocks(point: Point, seeds: range) -> Iterator[range]:
    size = block_seeds(point)
    return (seeds[start : start + size] for start in range(0, len(seeds), size))
