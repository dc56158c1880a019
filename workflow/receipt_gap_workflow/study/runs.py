"""What either model's runs give."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from receipt_gap.service.runs import Ints, Measured
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.study.model import Point


class Block(NamedTuple):
    seeds: range
    names: Sequence[str]
    values: Ints  # by policy, name and seed; they may have fewer than 64 bits
    measured: list[Measured]  # by policy, in a model that counts job by job


class Run(NamedTuple):
    """One run, looked at job by job."""

    totals: dict[str, int | None]
    jobs: dict[str, Ints]  # the columns of a ListedJob; empty if there are too many
    measured: Measured | None = None

    def worst_first(self) -> Ints:
        """The jobs' numbers: the most duplicated, then the missed, the unconfirmed and the rest."""
        jobs = self.jobs
        return np.lexsort(
            (jobs["number"], jobs["confirmed"], -jobs["missing"], -jobs["duplicates"])
        )

    def harmed_jobs(self) -> list[int]:
        order, jobs = self.worst_first(), self.jobs
        is_harmed = (jobs["duplicates"] + jobs["missing"] > 0) | (jobs["confirmed"] == 0)
        return list(map(int, order[is_harmed[order]]))


def compute(
    point: Point, seeds: range, compiled: bool, names: Sequence[str], steps: int = 1
) -> Block:
    return point.model.running.compute(point, seeds, compiled, names, steps)


def hold_to_interpreter(point: Point, block: Block, offset: int, source: str) -> None:
    expected = compute(point, block.seeds[offset : offset + 1], False, block.names)
    require_equal(point, block.values[:, :, offset : offset + 1], expected, source)


def require_equal(point: Point, found: Ints, expected: Block, source: str) -> None:
    for policy, name, offset in zip(*(found != expected.values).nonzero(), strict=True):
        raise Failure(
            f"setting {point.label}, seed {expected.seeds[offset]}, "
            f"policy {point.policies[policy].name}, {expected.names[name]}: "
            f"found {found[policy, name, offset]}, "
            f"but {source} gives {expected.values[policy, name, offset]}"
        )
