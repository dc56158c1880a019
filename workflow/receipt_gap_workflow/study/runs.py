"""The interface of an engine, and the records that both engines return."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from receipt_gap.service.runs import Ints, Measured
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.study.settings import Setting

FRAME_COUNTS = (
    *("tick", "delivered", "duplicates", "confirmed"),
    *("missed", "credits", "attempts", "suppressed"),
)
Columns = dict[str, pa.Array]


class Block(NamedTuple):
    """The outcomes of some consecutive seeds of one setting, under each of its policies."""

    seeds: range
    names: Sequence[str]  # of what each run counts
    values: Ints  # by policy, name and seed; they may have fewer than 64 bits
    measured: list[Measured]  # by policy, in a model that counts job by job


class Run(NamedTuple):
    """One run, looked at job by job."""

    totals: dict[str, int | None]
    jobs: dict[str, Ints]  # the columns of a ListedJob; empty if there are too many
    measured: Measured | None = None

    def worst_first(self) -> Ints:
        """Return the jobs' numbers: duplicated, partial, missed, stale, unconfirmed, the rest."""
        jobs = self.jobs
        is_partial = (jobs["missing"] > 0) & (jobs["effects"] > 0)
        return np.lexsort(
            (
                jobs["number"],
                jobs["confirmed"],
                -jobs["stale"],
                -jobs["missing"],
                ~is_partial,
                -jobs["duplicates"],
            )
        )

    def harmed_jobs(self) -> list[int]:
        """Return the numbers of the jobs that came to any harm, worst first."""
        order, jobs = self.worst_first(), self.jobs
        is_harmed = (jobs["duplicates"] + jobs["missing"] + jobs["stale"] > 0) | (
            jobs["confirmed"] == 0
        )
        return list(map(int, order[is_harmed[order]]))


class History(NamedTuple):
    """One run's running counts, and its events."""

    trajectories: Columns
    events: Columns


class Engine(Protocol):
    """Runs one setting. `engines.engine_for` gives the engine of the setting's model."""

    def run(self, seeds: range, compiled: bool, names: Sequence[str], steps: int = 1) -> Block:
        """Run every policy on these seeds, with a timeline of up to `steps` steps."""

    def check(self, block: Block, cross_check: bool) -> None:
        """Fail if a compiled block is wrong. With `cross_check`, also run the interpreter."""

    def inspect(self, policy_name: str, seed: int) -> Run:
        """Run one case on one seed, and keep what happened to each job."""

    def history(self, policy_name: str, seed: int) -> History:
        """Run one case on one seed, and keep every event."""


def require_equal(setting: Setting, values: Ints, expected: Block, source: str) -> None:
    """Fail at the first of these values that differs from the block that `source` gave."""
    for policy, name, offset in zip(*(values != expected.values).nonzero(), strict=True):
        raise Failure(
            f"setting {setting.label}, seed {expected.seeds[offset]}, "
            f"policy {setting.policies[policy].name}, {expected.names[name]}: "
            f"found {values[policy, name, offset]}, "
            f"but {source} gives {expected.values[policy, name, offset]}"
        )
