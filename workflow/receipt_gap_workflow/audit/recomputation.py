"""Computing a stored study's rows again, and holding its tables to them."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from receipt_gap_workflow import progress
from receipt_gap_workflow.audit.stored_table import StoredTable
from receipt_gap_workflow.results import tables
from receipt_gap_workflow.results.hashes import LineDigest
from receipt_gap_workflow.stats.simulation import method_of, outcome_blocks
from receipt_gap_workflow.stats.tally import Tally
from receipt_gap_workflow.study.descriptions import how_computed
from receipt_gap_workflow.study.engines import engine_for, histories
from receipt_gap_workflow.study.runs import require_equal
from receipt_gap_workflow.study.sampling import cross_checked
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import counted


class Recomputing:
    """Take each point's outcomes, and then its histories, in the study's order."""

    def __init__(self, study: Study, stored: Mapping[str, StoredTable], hashes_lines: bool) -> None:
        self._study, self._stored, self._method = study, stored, method_of(study)
        self._hashes_lines, self.line_digest = hashes_lines, LineDigest()
        self._twice = (
            not self._method.compiled and not study.model.has_clock
        )  # the kernel is a second
        self._sample = cross_checked(study) if self._method.compiled else set()
        self._done = 0

    def outcomes(self, point: Setting) -> Iterator[tuple[pa.Table, Tally]]:
        for block, tally in outcome_blocks(
            point, self._study.seeds, self._method, point.label in self._sample
        ):
            bare = tables.outcome_rows(block)
            if self._twice:
                self._hold_to_kernel(point, bare)
            rows = self.expect("outcomes", point, bare)
            if self._hashes_lines:
                self.line_digest.add(rows)
            self._count(len(bare))
            yield bare, tally

    def _hold_to_kernel(self, point: Setting, bare: pa.Table) -> None:
        seeds = range(bare["seed"][0].as_py(), bare["seed"][-1].as_py() + 1)
        theirs = engine_for(point).run(seeds, True, self._study.values)
        ours = theirs.values.astype(np.int64)
        for index, name in enumerate(theirs.names):
            ours[:, index] = bare[name].to_numpy().reshape(len(seeds), -1).T
        require_equal(point, theirs.values, theirs._replace(values=ours), "model.py")

    def histories(self, point: Setting) -> Iterator[tuple[str, pa.Table]]:
        for seed in (seed for span in self._study.trajectories for seed in span):
            for table, bare in histories(point, seed, self._study.format_version).items():
                self.expect(table, point, bare)
                yield table, bare

    def expect(self, table: str, point: Setting, bare: pa.Table) -> pa.Table:
        rows = tables.labelled(self._study.labelling, table, point, bare)
        if table in self._stored:
            self._stored[table].expect(rows)
        return rows

    def _count(self, runs: int) -> None:
        self._done += runs
        total = self._study.runs
        progress.report(self._done, total, f"Recomputing: {self._done / total:.0%}")

    def method(self) -> str:
        runs = f"Recomputed all {counted(self._study.runs, 'run')}"
        if self._twice:
            return f"{runs} with model.py, and again with the kernel, a second implementation."
        return f"{runs}. {how_computed(self._study)}"
