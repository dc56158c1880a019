"""What a results folder of format 2 or later should hold."""

import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from receipt_gap_workflow.audit.findings import Findings
from receipt_gap_workflow.audit.recomputation import Recomputing
from receipt_gap_workflow.audit.stored_table import StoredTable
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.present.overview import overview
from receipt_gap_workflow.present.report import page as report
from receipt_gap_workflow.results import documents, lab, tables
from receipt_gap_workflow.results.hashes import history_hash
from receipt_gap_workflow.results.reduced import Reduced, TableHash, read_reduced
from receipt_gap_workflow.results.reduction import reduce_point
from receipt_gap_workflow.sources import hash_source
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.stored import to_json
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.study.study_file import read_study
from receipt_gap_workflow.text import write_csv, write_json


def reduced(study: Study, point: Setting, recomputing: Recomputing) -> Reduced:
    hashes = defaultdict[str, list[TableHash]](list)
    for table, bare in recomputing.histories(point):
        hashes[table].append(history_hash(bare))
    found = reduce_point(study, point, (tally for _, tally in recomputing.outcomes(point)), hashes)
    if found.timelines:
        recomputing.expect("timeline", point, tables.timeline_rows(study, found.timelines))
    return found


def derive(
    folder: Path,
    study: Study,
    sources: dict[str, str],
    stored: Mapping[str, StoredTable],
    scratch: Path,
    findings: Findings,
) -> tuple[str, list[str]]:
    """Writes the text files to `scratch`. Returns the digest, and what else has been checked."""
    hashes_lines = not layout.is_large(study) or bool(study.expect_sha256)
    recomputing, lines = Recomputing(study, stored, hashes_lines), scratch / "reduced.jsonl"
    with lines.open("wb") as file:
        file.writelines(reduced(study, point, recomputing).line() for point in study.settings)
    findings.notes.append(recomputing.method())

    documents.aggregate(study, read_reduced([lines]), sources["model"], scratch)
    totals = documents.totals_of(study, read_reduced([lines]), recomputing.line_digest.hexdigest)
    results = (
        lab.write_lab(study.scenarios, sources["lab"], scratch, study.format_version)
        if study.scenarios
        else None
    )
    cases = results["cases"] if results else []
    findings.add(layout.STUDY, documents.unmet_declarations(study, totals.outcomes_sha256, cases))
    copy = _study_copy(folder, study, findings)
    record = documents.verification(study, totals, cases, sources, copy)
    write_json(scratch / layout.STUDY, to_json(study))
    write_json(scratch / layout.VERIFICATION, record)
    if (folder / layout.REPORT).exists():
        page = report.render(overview(study, read_reduced([lines])), record, results)
        write_atomically(scratch / layout.REPORT, page.encode())
    if study.scenarios and (folder / layout.DESIGNS).exists():
        write_csv(scratch / layout.DESIGNS, lab.design_rows(lab.design_space()))
    lines.unlink()
    return totals.outcomes_sha256, [copy[0]]


def _study_copy(folder: Path, study: Study, findings: Findings) -> tuple[str, str]:
    """Its name and hash, once it is seen to ask the question that study.json has."""
    there = [name for name in layout.STUDY_FILES if (folder / name).is_file()]
    record = folder / layout.VERIFICATION
    listed = record.read_bytes() if record.is_file() else b""  # the other name may be a user's own
    name = max(there, key=lambda name: name.encode() in listed, default=None)
    if name is None:
        findings.differences.append(f"{layout.STUDY_FILES[0]}: is missing")
        return layout.STUDY_FILES[0], ""
    same = False
    with suppress(InputError):
        again = read_study(folder / name)
        again = replace(
            again,
            is_frozen=study.is_frozen,
            scenarios=study.scenarios,
            format_version=study.format_version,
            stored_rules=study.rules,
        )
        same = json.dumps(to_json(again)) == json.dumps(to_json(study))
    if not same:
        findings.other_source.append(
            f"{name} does not resolve to {layout.STUDY} in this release, so it is not shown to be "
            "the study that was run."
        )
    return name, hash_source(folder / name)
