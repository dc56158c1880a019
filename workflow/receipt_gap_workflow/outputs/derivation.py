"""From a study's shards to every file of its results folder."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import pyarrow as pa

from receipt_gap.model import VERSION
from receipt_gap_workflow import sizing
from receipt_gap_workflow.outputs import lab, layout, spreadsheets, tables
from receipt_gap_workflow.outputs.hashes import OutcomeDigest, ValueHash
from receipt_gap_workflow.outputs.tally import Tally
from receipt_gap_workflow.outputs.text import csv_text, json_text
from receipt_gap_workflow.pages import report
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.study import FORMAT_VERSION, Json, Point, Study, to_json

# Given a table and a point, its shards in seed order, each with the seeds that it holds.
ShardSource = Callable[[str, Point], Iterable[tuple[range, pa.Table]]]


class Derivation:
    """Draw `rows` to their end for each table, and then ask for `files`."""

    def __init__(self, study: Study, sources: dict[str, str], shards: ShardSource) -> None:
        self.study, self.sources, self._shards = study, sources, shards
        self.digest = OutcomeDigest()
        self.batches: list[Json] = []
        self.lab = study.scenarios and lab.lab_results(study.scenarios, sources["lab"])
        self._helpers = ThreadPoolExecutor(2)
        self._tables: Json = {}
        self._pictured: list[Tally] = []

    def rows(self, table: str) -> Iterator[pa.Table]:
        hashes, count = [], 0
        pictured = report.pictured_points(self.study)
        for position, point in enumerate(self.study.points):
            values, tally = ValueHash(), Tally(self.study, point)
            for seeds, shard in self._shards(table, point):
                count += len(shard)
                hashing = [self._helpers.submit(values.add, shard)]
                if table == "outcomes":
                    hashing.append(self._helpers.submit(self.digest.add, point, seeds, shard))
                    tally.add(seeds, tables.values_of(shard, point))
                yield tables.labelled(self.study, table, point, shard)
                for task in hashing:  # hashes take their shards in order
                    task.result()
            hashes.append(values.hexdigest())
            if table == "outcomes":
                self.batches.append(tally.batch(values.hexdigest()))
                self._pictured += [tally] * (position in pictured)
        self._tables[table] = {"rows": count, "values_sha256": hash_json(hashes)}

    def files(self) -> Iterator[tuple[str, str]]:
        """The name and text of each file but the tables and environment.json."""
        verification = self.verification
        writers: dict[str, Callable[[], str]] = {
            layout.STUDY: lambda: json_text(to_json(self.study)),
            layout.RESULTS: lambda: json_text(self.results()),
            layout.RESULTS_CSV: lambda: csv_text(spreadsheets.summary_rows(self.batches)),
            layout.COMPARISONS_CSV: lambda: csv_text(spreadsheets.comparison_rows(self.batches)),
            layout.PAIRED_CSV: lambda: csv_text(spreadsheets.paired_rows(self.batches)),
            layout.LAB_RESULTS: lambda: json_text(self.lab),
            layout.LAB_CSV: lambda: csv_text(lab.case_rows(self.cases)),
            layout.VERIFICATION: lambda: json_text(verification),
        }
        for name in layout.committed_files(self.study):
            yield name, writers[name]()
        page = report.render(self.study, self.batches, self._pictured, verification, self.lab)
        yield layout.REPORT, page

    @property
    def cases(self) -> list[Json]:
        return list(self.lab["cases"]) if self.lab else []

    def results(self) -> Json:
        study = self.study
        return {
            "version": VERSION,
            "format_version": FORMAT_VERSION,
            "study": study.name,
            "modelSha256": self.sources["model"],
            "seedRange": [study.seeds[0], study.seeds[-1]],
            "settings": len(study.points),
            "worlds": len(study.points) * len(study.seeds),
            "armOutcomes": study.runs,
            "batches": self.batches,
        }

    def unmet_declarations(self) -> list[str]:
        found, pinned = self.digest.hexdigest(), self.study.expect_sha256
        unmet = lab.unmet_expectations(self.cases)
        if pinned and found != pinned:
            unmet.append(f"the outcomes' digest is {found}, but expect_sha256 is {pinned}")
        return unmet

    @cached_property
    def verification(self) -> Json:
        study = self.study
        sampled = sizing.kernel_pays(sizing.work(study))
        return {
            "format_version": FORMAT_VERSION,
            "study": study.name,
            "verified": not self.unmet_declarations(),
            "runs": study.runs,
            "recomputed_by_model": "a sample of every shard" if sampled else "every run",
            "outcomes_sha256": self.digest.hexdigest(),
            "expect_sha256": study.expect_sha256,
            "lab_cases": len(self.cases),
            "study_sha256": hash_json(to_json(study)),
            "source_sha256": {k: v for k, v in self.sources.items() if k != "lab" or self.lab},
            "tables": self._tables,
            "files": layout.files_of(study),
        }
