"""A point's outcomes as an array, from model.py or from the kernel."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from receipt_gap.model import simulate
from receipt_gap_workflow import sizing
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.study import MEASURES, Point, Study

Values = NDArray[np.int64]  # indexed by policy, measure and seed

SAMPLE_SENDS = 100_000  # shared out among a study's runs


def compute(point: Point, seeds: range, compiled: bool) -> Values:
    values = np.empty((len(point.policies), len(MEASURES), len(seeds)), np.int64)
    for index, policy in enumerate(point.policies):
        if compiled:
            from receipt_gap import kernel  # numba takes half a second to load

            values[index] = kernel.outcomes(point.world, policy, seeds)
        else:
            runs = [simulate(replace(point.world, seed=seed), policy) for seed in seeds]
            values[index] = np.array(runs).T
    return values


class Recomputer:
    """Holds blocks of outcomes to model.py: every run of a small study, else a sample of each."""

    def __init__(self, study: Study) -> None:
        work = sizing.work(study)
        self._share = SAMPLE_SENDS / work if sizing.kernel_pays(work) else 1
        self.runs = 0

    def check(self, point: Point, seeds: range, shard: pa.Table) -> None:
        policies = len(point.policies)
        runs = len(seeds) * policies
        cheap = point.work_per_seed < 1000
        count = max(round(runs * self._share), policies if cheap else 1)
        for step in range(count):
            # Seeds are evenly spaced, and the policies take turns from one block to the next.
            offset, index = (2 * step + 1) * len(seeds) // (2 * count), self.runs % policies
            self.runs += 1
            policy = point.policies[index]
            outcome = simulate(replace(point.world, seed=seeds[offset]), policy)
            for measure, true in outcome._asdict().items():
                if (found := shard[measure][offset * policies + index].as_py()) != true:
                    raise Failure(
                        f"setting {point.label}, seed {seeds[offset]}, policy {policy.name}, "
                        f"{measure}: found {found}, but model.py gives {true}"
                    )
