"""Auditing a results folder: everything is derived again from study.json, and nothing written."""

import csv
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from receipt_gap_workflow import sizing
from receipt_gap_workflow.audit import compare
from receipt_gap_workflow.audit.findings import Findings
from receipt_gap_workflow.audit.stored_table import StoredTable
from receipt_gap_workflow.engines import Recomputer
from receipt_gap_workflow.errors import Failure, InputError
from receipt_gap_workflow.outputs import lab, layout, tables, wording
from receipt_gap_workflow.outputs.derivation import Derivation
from receipt_gap_workflow.outputs.text import csv_text
from receipt_gap_workflow.pages import report
from receipt_gap_workflow.pipeline.progress import Progress
from receipt_gap_workflow.sources import source_hashes
from receipt_gap_workflow.study import Point, Study, read_stored

_SOURCE_FIELDS = ("modelSha256", "labSha256")


class FreshShards:
    """A Derivation's source that computes everything anew."""

    def __init__(self, study: Study) -> None:
        self._study, self.recomputer = study, Recomputer(study)
        self.compiled = sizing.kernel_pays(sizing.work(study))
        self._progress = Progress("Recomputing", study.runs, sys.stderr)

    def __call__(self, table: str, point: Point) -> Iterator[tuple[range, pa.Table]]:
        for span in layout.tables_of(self._study)[table]:
            for seeds in sizing.seed_blocks(point, table, span):
                shard = tables.compute_shard(table, point, seeds, self.compiled)
                if table == "outcomes":
                    self._progress.advance(len(shard))
                    if self.compiled:
                        self.recomputer.check(point, seeds, shard)
                yield seeds, shard

    def method(self) -> str:
        runs = wording.counted(self._study.runs, "run")
        if not self.compiled:
            return f"Recomputed all {runs} with model.py."
        sample = f"a sample of {self.recomputer.runs:,}"
        return f"Recomputed all {runs} with the kernel, and {sample} of them with model.py."


def audit_folder(folder: Path) -> Findings:
    if not any((folder / name).exists() for name in layout.EVERY_FILE):
        raise InputError(f"{folder} holds no results; give the folder that has {layout.STUDY}")
    findings = Findings()
    try:
        _audit(folder, _read_study(folder / layout.STUDY), findings)
    except Failure as error:
        findings.differences.append(str(error))
    except (TypeError, AttributeError) as error:
        findings.differences.append(f"{layout.STUDY}: has a value of the wrong type: {error}")
    return findings


def _read_study(path: Path) -> Study:
    if not path.exists():
        raise Failure(f"{path.name}: is missing, so there is nothing to recompute from")
    study = read_stored(path)
    problem = sizing.count_problem(len(study.points), len(study.policy_names), study.seeds)
    for point in study.points:
        for policy in point.policies:
            problem = problem or sizing.run_problem(point.world, policy, tick=None)
    if problem := problem or sizing.study_problem(study):
        raise Failure(f"{path.name}: no run could have written this: {problem}")
    return study


def _audit(folder: Path, study: Study, findings: Findings) -> None:
    absent = _absent_files(folder, study, findings)
    shards = FreshShards(study)
    derivation = Derivation(study, _recorded_sources(folder, study, findings), shards)
    for table in layout.tables_of(study):
        stored = StoredTable(layout.dataset_files(folder, table))
        for rows in derivation.rows(table):
            stored.expect(rows)
        findings.add(layout.dataset_path(folder, table).name, stored.differences())
    findings.notes.append(shards.method())
    findings.add(layout.STUDY, derivation.unmet_declarations())

    for name, expected in derivation.files():
        if name not in absent:
            _compare_file(folder, name, expected, findings)
    if study.scenarios and (folder / layout.DESIGNS).exists():
        _compare_file(folder, layout.DESIGNS, csv_text(lab.design_rows()), findings)
    for name in sorted(layout.EVERY_FILE - set(layout.files_of(study))):
        if (folder / name).exists():
            findings.differences.append(
                f"{name}: is no file of this study's, and cannot be checked"
            )
    if not findings.differences:
        digest = derivation.digest.hexdigest()
        findings.notes.append(wording.digest_verdict(study.runs, digest, study.expect_sha256))


def _absent_files(folder: Path, study: Study, findings: Findings) -> list[str]:
    absent = [name for name in layout.files_of(study) if not (folder / name).is_file()]
    uncommitted = layout.uncommitted_files(study)
    # A clone has none of these. Any one of them shows a folder that should have its tables.
    cloned = set(uncommitted) <= set(absent)
    spared = uncommitted if cloned else [layout.REPORT, layout.ENVIRONMENT]
    if noted := [name for name in absent if name in spared]:
        findings.notes.append(f"Not there{', as in a fresh clone' * cloned}: {', '.join(noted)}.")
    findings.differences += [f"{name}: is missing" for name in absent if name not in spared]
    return absent


def _recorded_sources(folder: Path, study: Study, findings: Findings) -> dict[str, str]:
    own = source_hashes(with_lab=bool(study.scenarios))
    recorded = own
    # A damaged verification.json is reported when it is compared.
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads((folder / layout.VERIFICATION).read_bytes())["source_sha256"]
        recorded = {name: str(stored[name]) for name in own}
    for name in own:
        if recorded[name] != own[name]:
            findings.other_source.append(
                f"The {name}'s source hash is {own[name]} here; the record has {recorded[name]}."
            )
    return recorded


def _compare_file(folder: Path, name: str, expected: str, findings: Findings) -> None:
    try:
        found = (folder / name).read_text(encoding="utf-8-sig")
        if found == expected:
            return
        if name.endswith(".csv"):
            findings.add(name, compare.csv_differences(found, expected))
        elif name.endswith(".json"):
            differences = compare.json_differences(compare.parse_json(found), json.loads(expected))
            findings.add(name, _apart_from_sources(name, differences, findings))
        else:
            _compare_report(found, expected, findings)
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        findings.differences.append(f"{name}: cannot be read: {error}")


def _compare_report(found: str, expected: str, findings: Findings) -> None:
    """Another release may word or draw the same figures differently."""
    mark = re.search(report.RENDERER_MARK, found)
    own, true = (re.sub(report.RENDERER_MARK, "", text) for text in (found, expected))
    if own != true and mark and mark[0] not in expected:
        findings.other_source.append(
            f"{layout.REPORT} was drawn by other source, and is unchecked."
        )
    else:
        findings.add(layout.REPORT, compare.text_differences(own, true))


def _apart_from_sources(
    name: str, differences: Iterator[compare.Difference], findings: Findings
) -> Iterator[compare.Difference]:
    for difference in differences:
        if difference.field in _SOURCE_FIELDS:
            findings.other_source.append(f"{name}: {difference}")
        else:
            yield difference
