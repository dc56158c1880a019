"""From a point to its rows and their counts. A run and an audit share this."""

from collections.abc import Iterator

import pyarrow as pa

from receipt_gap_workflow.results.method import Method, blocks
from receipt_gap_workflow.results.tables import outcome_rows
from receipt_gap_workflow.results.tally import Tally, tally
from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.runs import compute


def outcome_blocks(
    point: Point, seeds: range, method: Method, is_first: bool = True
) -> Iterator[tuple[pa.Table, Tally]]:
    """Each block's bare rows and its tally. `is_first` is whether these seeds start the point's."""
    for own in blocks(point, seeds):
        block = compute(point, own, method.compiled, method.values, method.steps)
        if method.compiled:
            point.model.running.cross_check(point, block, is_first and own.start == seeds.start)
        yield outcome_rows(block), tally(block, method.pairs, method.lists_runs)
