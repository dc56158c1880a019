"""A point's outcomes for a block of seeds."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from receipt_gap.model import simulate
from receipt_gap.service import runs
from receipt_gap.service.spec import Stack
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.study import MEASURES, Point, ServicePoint, TickPoint

Values = NDArray[np.int64]

_QUICK_TO_INTERPRET = 20_000  # sends


class Block(NamedTuple):
    seeds: range
    # By policy, measure and seed. The service model has recovery after the nine measures.
    values: Values
    measured: list[runs.Measured]  # by policy, for the service model


def compute(point: Point, seeds: range, compiled: bool, steps: int = 1) -> Block:
    if isinstance(point, TickPoint):
        return Block(seeds, _published(point, seeds, compiled), [])
    measured = [_run_stack(point, stack, seeds, compiled, steps) for stack in point.policies]
    return Block(seeds, np.stack([own.totals for own in measured]), measured)


def _published(point: TickPoint, seeds: range, compiled: bool) -> Values:
    values = np.empty((len(point.policies), len(MEASURES), len(seeds)), np.int64)
    for index, policy in enumerate(point.policies):
        if compiled:
            from receipt_gap.published import kernel  # numba takes half a second to load

            values[index] = kernel.outcomes(point.world, policy, seeds)
        else:
            outcomes = [simulate(replace(point.world, seed=seed), policy) for seed in seeds]
            values[index] = np.array(outcomes).T
    return values


def _run_stack(
    point: ServicePoint,
    stack: Stack,
    seeds: range,
    compiled: bool,
    steps: int = 1,
    watch: runs.Watch = runs.UNWATCHED,
) -> runs.Measured:
    try:
        return runs.run(point.world, stack, seeds, compiled, steps, watch)
    except runs.RunStopped as error:
        raise InputError(f"setting {point.label!r}, policy {stack.name}: {error}") from None


def run_once(
    point: ServicePoint, stack: Stack, seed: int, watch: runs.Watch, steps: int = 1
) -> runs.Measured:
    compiled = workload.likely_sends(point.world, stack) > _QUICK_TO_INTERPRET
    return _run_stack(point, stack, range(seed, seed + 1), compiled, steps, watch)
