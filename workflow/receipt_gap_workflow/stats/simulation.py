"""Simulating a setting's seeds in blocks, and tallying each block.

A run, an audit and `evaluate` all get their tallies here.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from receipt_gap.service.engine.measurements import MAX_STEPS
from receipt_gap_workflow.stats.tally import Tally, tally
from receipt_gap_workflow.study import layout, workload
from receipt_gap_workflow.study.engines import engine_for
from receipt_gap_workflow.study.runs import Block
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study

_JOBS_PER_BLOCK = 2**20


class Method(NamedTuple):
    """Everything in a study, apart from the setting itself, that a setting's tally depends on."""

    compiled: bool
    values: tuple[str, ...]  # the names of what each run counts
    pairs: tuple[tuple[int, int], ...]  # the positions of the policies that are compared
    lists_runs: bool  # whether the tally keeps every run's values
    steps: int  # the most steps that a timeline may have


def method_of(study: Study) -> Method:
    """Choose how the study's settings are simulated and tallied."""
    position = study.policy_names.index
    return Method(
        compiled=workload.is_compiled(study),
        values=study.values,
        pairs=tuple((position(first), position(second)) for first, second in study.compare),
        lists_runs=layout.lists_seeds(study),
        steps=_timeline_steps(cases=len(study.settings) * len(study.policy_names)),
    )


def _timeline_steps(cases: int) -> int:
    if cases <= 200:
        return MAX_STEPS
    return 100 if cases <= 2000 else 20


def block_seeds(setting: Setting) -> int:
    """Return how many seeds are simulated and hashed together. Stored hashes depend on it."""
    seeds_that_fit = max(_JOBS_PER_BLOCK // setting.world.jobs, 1)
    power_of_two: int = 2 ** (seeds_that_fit.bit_length() - 1)
    return min(power_of_two, setting.most_seeds)


def outcome_blocks(
    setting: Setting, seeds: range, method: Method, cross_check: bool = True
) -> Iterator[tuple[Block, Tally]]:
    """Simulate the seeds, and yield each block of outcomes with its tally.

    With `cross_check`, the first block of a compiled run is compared with the interpreter.
    """
    best_case = setting.best_case
    size = block_seeds(setting)
    for start in range(0, len(seeds), size):
        seeds_of_block, is_checked = seeds[start : start + size], cross_check and start == 0
        block = _checked_block(setting, seeds_of_block, method, is_checked)
        counts = tally(block, method.pairs, method.lists_runs)
        if best_case:
            no_timeline = method._replace(steps=1)
            best_block = _checked_block(best_case, seeds_of_block, no_timeline, is_checked)
            counts = replace(counts, best_case=tally(best_block, method.pairs, lists_runs=False))
        yield block, counts


def _checked_block(setting: Setting, seeds: range, method: Method, cross_check: bool) -> Block:
    engine = engine_for(setting)
    block = engine.run(seeds, method.compiled, method.values, method.steps)
    if method.compiled:
        engine.check(block, cross_check)
    return block
