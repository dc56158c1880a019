"""Computing a stored study's rows again, and comparing its Parquet tables with them."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from receipt_gap_workflow import progress
from receipt_gap_workflow.audit.stored_table import StoredTable
from receipt_gap_workflow.results import tables
from receipt_gap_workflow.results.hashes import LineDigest
from receipt_gap_workflow.stats.simulation import method_of, outcome_blocks
from receipt_gap_workflow.stats.tally import Tally, TimelineSums
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.analyses import how_computed
from receipt_gap_workflow.study.engines import engine_for, histories
from receipt_gap_workflow.study.runs import require_equal
from receipt_gap_workflow.study.sampling import cross_checked
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import counted


class Recomputation:
    """Runs a study again. Ask for each setting's outcomes and then its histories, in order."""

    def __init__(self, study: Study, stored: Mapping[str, StoredTable]) -> None:
        self._study, self._stored, self._method = study, stored, method_of(study)
        self.line_digest = LineDigest()
        self._needs_line_digest = (
            study.format_version == 1 or not layout.is_large(study) or bool(study.expect_sha256)
        )
        # The published model's kernel is a second implementation, so it checks model.py's runs.
        self._also_runs_kernel = not self._method.compiled and study.model.has_second_implementation
        self._cross_checked = cross_checked(study) if self._method.compiled else set()
        self._done = 0

    def outcomes(self, setting: Setting) -> Iterator[tuple[pa.Table, Tally]]:
        """Yield each block's bare rows and its tally."""
        seeds, cross_check = self._study.seeds, setting.label in self._cross_checked
        for block, tally in outcome_blocks(setting, seeds, self._method, cross_check):
            bare = tables.outcome_rows(block)
            if self._also_runs_kernel:
                by_kernel = engine_for(setting).run(block.seeds, True, self._study.values)
                require_equal(setting, by_kernel.values, block, "model.py")
            rows = self._expect("outcomes", setting, bare)
            if self._needs_line_digest:
                self.line_digest.add(rows)
            self._done += len(bare)
            total = self._study.runs
            progress.report(self._done, total, f"Recomputing: {self._done / total:.0%}")
            yield bare, tally

    def histories(self, setting: Setting) -> Iterator[tuple[str, pa.Table]]:
        """Yield each kept seed's bare trajectories and events, after the name of their table."""
        for seed in (seed for span in self._study.trajectories for seed in span):
            for table, bare in histories(setting, seed, self._study.format_version).items():
                self._expect(table, setting, bare)
                yield table, bare

    def expect_timelines(self, setting: Setting, timelines: list[TimelineSums]) -> None:
        """Compare timeline.parquet's next rows with a setting's timelines."""
        if timelines and "timeline" in self._stored:
            [rows] = tables.timeline_pieces(self._study, [(setting, timelines)])
            self._stored["timeline"].expect(rows)

    def _expect(self, table: str, setting: Setting, bare: pa.Table) -> pa.Table:
        rows = tables.labelled(self._study.labelling, table, [setting], bare)
        if table in self._stored:
            self._stored[table].expect(rows)
        return rows

    def description(self) -> str:
        """Say what was recomputed, and how."""
        runs = f"Recomputed all {counted(self._study.runs, 'run')}"
        if self._also_runs_kernel:
            return f"{runs} with model.py, and again with the kernel, a second implementation."
        return f"{runs}. {how_computed(self._study)}"
