"""Auditing a lone results.json of the frozen study, such as the original experiment's."""

from codecs import BOM_UTF8
from dataclasses import replace
from pathlib import Path

from receipt_gap_workflow.audit import derivation, format_1
from receipt_gap_workflow.audit.differences import AuditFindings, json_differences, parse_json
from receipt_gap_workflow.audit.recomputation import Recomputation
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading.document import read_bytes
from receipt_gap_workflow.results import batches, documents, notes
from receipt_gap_workflow.sources import FROZEN_STUDY, published_files, source_hashes
from receipt_gap_workflow.study.measures import ORIGINAL_MEASURES
from receipt_gap_workflow.study.study import FORMAT_VERSION
from receipt_gap_workflow.study.study_file import read_study
from receipt_gap_workflow.text import Json

MAX_BYTES = 100_000_000


def audit_published(path: Path) -> AuditFindings:
    """Run the frozen study again, and compare a results.json of any format with it."""
    findings, content = AuditFindings(), read_bytes(path, MAX_BYTES)
    not_results = InputError(
        f"{path} is not a results.json; give that file or a results folder, "
        "and unpack an archive first"
    )
    if not content.removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
        raise not_results
    try:
        stored = parse_json(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        findings.differences.append(f"{path.name}: cannot be read: {error}")
        return findings
    study = replace(read_study(FROZEN_STUDY), trajectories=())
    if "batches" not in stored:
        raise not_results
    if stored.get("study", study.name) != study.name:
        raise InputError(f"{path} is not the frozen study's; give the folder that it came from")

    if stored.get("format_version") in range(1, FORMAT_VERSION):
        study = replace(study, format_version=stored["format_version"])
    recomputation = Recomputation(study, stored={})
    expected = documents.results_head(study, source_hashes(published_files())["model"])
    expected["batches"] = []
    for setting in study.settings:
        if study.format_version == 1:
            summary, _ = format_1.recompute_setting(study, setting, recomputation)
        else:
            summary = derivation.recompute_setting(study, setting, recomputation).summary
        expected["batches"].append(batches.parsed_batch(study, setting, summary))
    if "format_version" not in stored:
        expected = _original_fields(expected)
    recorded, current = stored.pop("modelSha256", None), expected.pop("modelSha256")
    findings.notes.append(recomputation.description())
    findings.add(path.name, json_differences(stored, expected))
    if not findings.differences:
        digest = recomputation.line_digest.hexdigest()
        findings.notes.append(notes.digest_verdict(study.runs, digest, None))
        findings.notes.append("The file's outcomes, summaries and paired differences equal those.")
    if recorded != current:
        findings.other_source.append(
            f"Its modelSha256, {recorded}, names another implementation; model.py's is {current}."
        )
    return findings


def _original_fields(results: Json) -> Json:
    """Leave out the fields that this project adds to the original's file."""

    def only(record: Json, *keys: str) -> Json:
        return {key: record[key] for key in keys}

    def run(entry: Json) -> Json:
        return entry | {"arms": [only(arm, "policy", *ORIGINAL_MEASURES) for arm in entry["arms"]]}

    def summary(entry: Json) -> Json:
        measures = {name: only(entry[name], "mean", "min", "max") for name in ORIGINAL_MEASURES}
        return only(entry, "policy") | measures

    def batch(entry: Json) -> Json:
        return only(entry, "name", "controls", "keyedMinusRetry") | {
            "runs": list(map(run, entry["runs"])),
            "summary": list(map(summary, entry["summary"])),
        }

    kept = [key for key in results if key not in ("format_version", "rules", "study")]
    return only(results, *kept) | {"batches": list(map(batch, results["batches"]))}
