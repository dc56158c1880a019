"""Auditing a results folder. Everything is derived again from its study.json."""

import json
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from receipt_gap_workflow.audit import derivation, format_1
from receipt_gap_workflow.audit.differences import AuditFindings
from receipt_gap_workflow.audit.editions import edition_of
from receipt_gap_workflow.audit.recomputation import Recomputation
from receipt_gap_workflow.audit.stored_table import StoredTable
from receipt_gap_workflow.audit.text_files import compare_file
from receipt_gap_workflow.errors import Failure, InputError
from receipt_gap_workflow.files import files_under
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.study import layout, limits
from receipt_gap_workflow.study.stored import read_stored
from receipt_gap_workflow.study.study import Study


def audit_folder(folder: Path) -> AuditFindings:
    """Compare every file in a results folder with what it should be. The folder is not changed."""
    if not any((folder / name).exists() for name in layout.EVERY_NAME):
        raise InputError(f"{folder} holds no results; give the folder that has {layout.STUDY}")
    findings = AuditFindings()
    try:
        with TemporaryDirectory() as scratch:
            _audit(folder, _read_study(folder / layout.STUDY), Path(scratch), findings)
    except Failure as error:
        findings.differences.append(str(error))
    return findings


def _read_study(path: Path) -> Study:
    if not path.exists():
        raise Failure(f"{path.name}: is missing, so there is nothing to recompute from")
    study = read_stored(path)
    problem = limits.count_problem(len(study.settings), len(study.policy_names), study.seeds)
    for case in study.cases:
        problem = problem or limits.run_problem(case)
    if problem := problem or limits.study_problem(study):
        raise Failure(f"{path.name}: no run could have written this: {problem}")
    return study


def _audit(folder: Path, study: Study, scratch: Path, findings: AuditFindings) -> None:
    edition = edition_of(study)
    findings.unchecked += [f"{figures} (since corrected)" for figures in edition.corrected]
    absent = _absent_names(folder, study, findings)
    tables = {
        table: StoredTable(folder / layout.TABLES[table], edition)
        for table in layout.tables_of(study)
    }
    sources = _recorded_sources(folder, study, findings)
    recomputation = Recomputation(study, tables)
    derive = format_1.derive if study.format_version == 1 else derivation.derive
    digest, also_checked = derive(folder, study, sources, recomputation, scratch, findings)
    for table, stored in tables.items():
        findings.add(layout.TABLES[table], stored.differences())

    expected = [file.relative_to(scratch).as_posix() for file in files_under(scratch)]
    for name in expected:
        if name not in absent:
            compare_file(folder, name, scratch / name, edition, findings)
    allowed = {*layout.names_of(study), *layout.STUDY_FILES}
    for name in sorted(layout.EVERY_NAME - allowed):
        if (folder / name).exists():
            findings.differences.append(
                f"{name}: is no file of this study's, and cannot be checked"
            )
    checked = {folder / name for name in (*expected, *also_checked)}
    checked |= {file for stored in tables.values() for file in stored.files}
    findings.unchecked += _other_files(folder, checked)
    if not findings.differences:
        findings.notes.append(notes.digest_verdict(study.runs, digest, study.expect_sha256))


def _other_files(folder: Path, checked: set[Path]) -> list[str]:
    """Name the files that were not checked. A wholly unchecked subfolder is named once."""
    names = []
    for path in sorted(folder.iterdir()):
        if not any(file.is_relative_to(path) for file in checked):
            names.append(f"{path.name}/" if path.is_dir() else path.name)
        elif path.is_dir():
            for file in files_under(path):
                if file not in checked and file.name != layout.SNAKEMAKE_MARK:
                    names.append(file.relative_to(folder).as_posix())
    return [name for name in names if name.removesuffix("/") not in layout.HISTORIES]


def _absent_names(folder: Path, study: Study, findings: AuditFindings) -> list[str]:
    """Return the study's files that are not there, and report those that have to be."""
    absent = [name for name in layout.names_of(study) if not layout.dataset_files(folder / name)]
    uncommitted = layout.uncommitted_names(study)
    # A fresh clone has none of these. A folder that has any of them must have all its tables.
    cloned = set(uncommitted) <= set(absent)
    optional = uncommitted if cloned else [layout.REPORT, layout.ENVIRONMENT]
    if noted := [name for name in absent if name in optional]:
        why = ", as in a fresh clone" if cloned else ""
        findings.notes.append(f"Not there{why}: {', '.join(noted)}.")
    findings.differences += [f"{name}: is missing" for name in absent if name not in optional]
    return absent


def _recorded_sources(folder: Path, study: Study, findings: AuditFindings) -> dict[str, str]:
    """Return the source hashes in verification.json, and report any that are not this source's."""
    current = recorded = study.source_hashes
    # A damaged verification.json is reported when it is compared.
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads((folder / layout.VERIFICATION).read_bytes())["source_sha256"]
        recorded = {name: str(stored[name]) for name in current}
    findings.other_source += [
        f"The {name}'s source hash is {current[name]} here; the record has {recorded[name]}."
        for name in current
        if recorded[name] != current[name]
    ]
    return recorded
