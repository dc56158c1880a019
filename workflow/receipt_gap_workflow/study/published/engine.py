"""The engine of the published model, which runs model.py or its compiled kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa

from receipt_gap import model
from receipt_gap.model import NEVER, Event, Frame
from receipt_gap_workflow.study.runs import (
    FRAME_COUNTS,
    Block,
    Columns,
    History,
    Run,
    require_equal,
)
from receipt_gap_workflow.study.settings import PublishedSetting

_SEEDS_PER_CHECK = 2**18  # model.py takes as long over one seed as the kernel over 2,000
_COLUMN_OF_EVENT = {
    "send": "sends",
    "delivered": "effects",
    "duplicate": "effects",
    "ack": "confirmed",
}


@dataclass(frozen=True)
class PublishedEngine:
    """The `Engine` for a setting of the published model."""

    setting: PublishedSetting

    def run(self, seeds: range, compiled: bool, names: Sequence[str], steps: int = 1) -> Block:
        """Run the kernel, or else model.py. This model has no timeline, so `steps` is unused."""
        world, policies = self.setting.world, self.setting.policies
        # No measure can pass both the jobs and the budget. Small values stay in the CPU's cache.
        most = NEVER if world.budget is None else max(world.jobs, world.budget)
        values = np.empty((len(policies), len(names), len(seeds)), np.min_scalar_type(-most - 1))
        for position, policy in enumerate(policies):
            if compiled:
                from receipt_gap.published import kernel  # numba takes half a second to load

                kernel.outcomes(world, policy, seeds, out=values[position])
            else:
                outcomes = [model.simulate(replace(world, seed=seed), policy) for seed in seeds]
                values[position] = list(zip(*outcomes, strict=True))
        return Block(seeds, names, values, [])

    def check(self, block: Block, cross_check: bool) -> None:
        """Compare the middle seed with model.py, if asked to or once in every 2^18 seeds."""
        seed_before = max(block.seeds[0] - 1, 0)
        is_due = block.seeds[-1] // _SEEDS_PER_CHECK > seed_before // _SEEDS_PER_CHECK
        if cross_check or is_due:
            middle = slice(len(block.seeds) // 2, len(block.seeds) // 2 + 1)
            expected = self.run(block.seeds[middle], False, block.names)
            require_equal(self.setting, block.values[:, :, middle], expected, "model.py")

    def inspect(self, policy_name: str, seed: int) -> Run:
        """Run model.py on one seed, and count each job's events."""
        world = replace(self.setting.world, seed=seed)
        jobs = {column: np.zeros(world.jobs, np.int64) for column in _COLUMN_OF_EVENT.values()}

        def count(event: Event) -> None:
            if event.type in _COLUMN_OF_EVENT:
                jobs[_COLUMN_OF_EVENT[event.type]][event.job] += 1

        outcome = model.simulate(world, self.setting.case(policy_name).policy, count)
        jobs["number"] = np.arange(world.jobs)
        jobs["confirmed"] = np.minimum(jobs["confirmed"], 1)
        jobs["duplicates"] = np.maximum(jobs["effects"] - 1, 0)
        jobs["stale"] = np.zeros_like(jobs["effects"])
        jobs["missing"] = (jobs["effects"] == 0).astype(np.int64)
        return Run(outcome._asdict(), jobs)

    def history(self, policy_name: str, seed: int) -> History:
        """Run model.py on one seed, and keep its frames and events."""
        world = replace(self.setting.world, seed=seed)
        policy = self.setting.case(policy_name).policy
        events = model.history(world, policy)
        frames = list(model.frames(world, policy, events))
        return History(_frame_columns(frames, world.jobs), _event_columns(events))


def _event_columns(events: list[Event]) -> Columns:
    types = {"tick": pa.int64(), "type": pa.string(), "job": pa.int64(), "attempt": pa.int64()}
    return {
        name: pa.array([getattr(event, name) for event in events], column_type)
        for name, column_type in types.items()
    }


def _frame_columns(frames: list[Frame], jobs: int) -> Columns:
    columns = {
        name: pa.array([getattr(frame, name) for frame in frames], pa.int64())
        for name in FRAME_COUNTS
    }
    offsets = np.arange(len(frames) + 1, dtype=np.int32) * jobs
    for name, item_type in (("effects", np.int64), ("acked", np.bool_)):
        per_job = chain.from_iterable(getattr(frame, name) for frame in frames)
        columns[name] = pa.ListArray.from_arrays(offsets, np.fromiter(per_job, item_type))
    return columns
