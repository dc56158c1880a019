"""Deriving the files that a results folder of format 2 or later should hold."""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from receipt_gap_workflow.audit.differences import AuditFindings
from receipt_gap_workflow.audit.recomputation import Recomputation
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.present.overview import overview_of
from receipt_gap_workflow.present.report import page as report
from receipt_gap_workflow.results import documents, lab
from receipt_gap_workflow.results.hashes import ValueHash
from receipt_gap_workflow.results.reduction import (
    Reduced,
    read_reduced,
    reduce_setting,
    write_reduced,
)
from receipt_gap_workflow.sources import hash_source
from receipt_gap_workflow.stats.tally import TableHash
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.stored import to_json
from receipt_gap_workflow.study.study import Study, StudyCopy
from receipt_gap_workflow.study.study_file import read_study
from receipt_gap_workflow.text import write_csv, write_json


def recompute_setting(study: Study, setting: Setting, recomputation: Recomputation) -> Reduced:
    """Run one setting again, compare its stored rows, and summarise it as a run would."""
    hashes = defaultdict[str, list[TableHash]](list)
    for table, bare in recomputation.histories(setting):
        hashes[table].append(ValueHash().add(bare).result())
    tallies = (tally for _, tally in recomputation.outcomes(setting))
    reduced = reduce_setting(study, setting, tallies, hashes)
    recomputation.expect_timelines(setting, reduced.timelines)
    return reduced


def derive(
    folder: Path,
    study: Study,
    sources: dict[str, str],
    recomputation: Recomputation,
    scratch: Path,
    findings: AuditFindings,
) -> tuple[str, list[str]]:
    """Recompute the study, and write to `scratch` the text files that `folder` should have.

    Returns the outcomes' digest, and the names of any other files that have been checked.
    """
    totals, working_file = documents.StudyTotals(study), scratch / "reduced.pickle"
    recomputed = (recompute_setting(study, setting, recomputation) for setting in study.settings)
    write_reduced(working_file, totals.counting(recomputed))
    findings.notes.append(recomputation.description())

    summaries = (reduced.summary for reduced in read_reduced([working_file]))
    documents.write_summaries(study, summaries, sources["model"], scratch)
    lab_results = None
    if study.scenarios:
        lab_results = lab.write_lab(study.scenarios, sources["lab"], scratch, study.format_version)
        if (folder / layout.DESIGNS).exists():
            write_csv(scratch / layout.DESIGNS, lab.design_rows(lab.design_space()))
    cases = lab_results["cases"] if lab_results else []
    copy = _check_study_copy(folder, study, findings)
    record = totals.verification(recomputation.line_digest.hexdigest, cases, sources, copy)
    digest = record["outcomes_sha256"]
    findings.add(layout.STUDY, documents.unmet_declarations(study, digest, cases))
    write_json(scratch / layout.STUDY, to_json(study))
    write_json(scratch / layout.VERIFICATION, record)
    if (folder / layout.REPORT).exists():
        overview = overview_of(study, read_reduced([working_file]))
        content = (folder / copy.name).read_bytes() if copy.sha256 else b""
        page = report.render(overview, record, lab_results, copy.name, content)
        write_atomically(scratch / layout.REPORT, page.encode())
    working_file.unlink()
    return digest, [copy.name]


def _check_study_copy(folder: Path, study: Study, findings: AuditFindings) -> StudyCopy:
    """Check that the study file's copy resolves to study.json. A missing copy has an empty hash."""
    present = [name for name in layout.STUDY_FILES if (folder / name).is_file()]
    if not present:
        findings.differences.append(f"{layout.STUDY_FILES[0]}: is missing")
        return StudyCopy(layout.STUDY_FILES[0], "")
    # If both names are there, one may be the user's own file, so take the one that was recorded.
    record = folder / layout.VERIFICATION
    recorded = record.read_bytes() if record.is_file() else b""
    name = next((name for name in present if name.encode() in recorded), present[0])
    if not _resolves_to(folder / name, study):
        findings.other_source.append(
            f"{name} does not resolve to {layout.STUDY} in this release, so it is not shown to be "
            "the study that was run."
        )
    return StudyCopy(name, hash_source(folder / name))


def _resolves_to(study_file: Path, study: Study) -> bool:
    try:
        resolved = replace(
            read_study(study_file),
            is_frozen=study.is_frozen,
            scenarios=study.scenarios,
            format_version=study.format_version,
            stored_rules=study.rules,
        )
        return json.dumps(to_json(resolved)) == json.dumps(to_json(study))
    except InputError:
        return False
