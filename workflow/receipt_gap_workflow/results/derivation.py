"""From a point to its rows and their counts. A run and an audit share this."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from receipt_gap_workflow.results.best_case import best_case_of, has_best_case
from receipt_gap_workflow.results.method import Method, blocks
from receipt_gap_workflow.results.tables import outcome_rows
from receipt_gap_workflow.results.tally import Tally, tally
from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.runs import Block, compute


def outcome_blocks(
    point: Point, seeds: range, method: Method, is_first: bool = True
) -> Iterator[tuple[pa.Table, Tally]]:
    """Each block's bare rows and its tally. `is_first` is whether these seeds start the point's."""
    best_point = best_case_of(point) if has_best_case(point) else None
    for block_seeds in blocks(point, seeds):
        starts_point = is_first and block_seeds.start == seeds.start
        block = _checked_block(point, block_seeds, method, starts_point)
        counted = tally(block, method.pairs, method.lists_runs)
        if best_point:
            best = _checked_block(best_point, block_seeds, method._replace(steps=1), starts_point)
            counted = replace(counted, best_case=tally(best, method.pairs, lists_runs=False))
        yield outcome_rows(block), counted


def _checked_block(point: Point, seeds: range, method: Method, is_first: bool) -> Block:
    block = compute(point, seeds, method.compiled, method.values, method.steps)
    if method.compiled:
        point.model.running.cross_check(point, block, is_first)
    return block
