"""Auditing a lone results.json of the frozen study, such as the original experiment's."""

import json
from dataclasses import replace
from pathlib import Path

from receipt_gap_workflow.audit import derivation as deriving
from receipt_gap_workflow.audit import differences as compare
from receipt_gap_workflow.audit import format_1
from receipt_gap_workflow.audit.findings import Findings
from receipt_gap_workflow.audit.recomputation import Recomputing
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading.document import read_bytes
from receipt_gap_workflow.results import documents
from receipt_gap_workflow.sources import FROZEN_STUDY, source_hashes
from receipt_gap_workflow.study.measures import ORIGINAL_MEASURES
from receipt_gap_workflow.study.study import FORMAT_VERSION
from receipt_gap_workflow.study.study_file import read_study
from receipt_gap_workflow.text import Json

MAX_BYTES = 100_000_000


def audit_published(path: Path) -> Findings:
    findings, content = Findings(), read_bytes(path, MAX_BYTES)
    not_results = InputError(
        f"{path} is not a results.json; give that file or a results folder, "
        "and unpack an archive first"
    )
    if not content.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        raise not_results
    try:
        found = compare.parse_json(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        findings.differences.append(f"{path.name}: cannot be read: {error}")
        return findings
    study = replace(read_study(FROZEN_STUDY), trajectories=())
    if "batches" not in found:
        raise not_results
    if found.get("study", study.name) != study.name:
        raise InputError(f"{path} is not the frozen study's; give the folder that it came from")

    if found.get("format_version") in range(1, FORMAT_VERSION):
        study = replace(study, format_version=found["format_version"])
    recomputing = Recomputing(study, {}, hashes_lines=True)
    expected = documents.results_head(study, source_hashes(False, False)["model"])
    if study.format_version == 1:
        expected["batches"] = list(format_1.point_batches(study, recomputing))
    else:
        batches = [deriving.reduced(study, point, recomputing).batch for point in study.settings]
        expected |= {"rules": study.rules, "batches": batches}
    expected = json.loads(json.dumps(expected))
    if "format_version" not in found:
        expected = _original_fields(expected)
    recorded, own = found.pop("modelSha256", None), expected.pop("modelSha256")
    findings.notes.append(recomputing.method())
    findings.add(path.name, compare.json_differences(found, expected))
    if not findings.differences:
        digest = recomputing.line_digest.hexdigest()
        findings.notes.append(documents.digest_verdict(study.runs, digest, None))
        findings.notes.append("The file's outcomes, summaries and paired differences equal those.")
    if recorded != own:
        findings.other_source.append(
            f"Its modelSha256, {recorded}, names another implementation; model.py's is {own}."
        )
    return findings


def _original_fields(results: Json) -> Json:
    """Without the fields that this project adds."""
    measures = ORIGINAL_MEASURES

    def batch(own: Json) -> Json:
        return {
            **{key: own[key] for key in ("name", "controls", "keyedMinusRetry")},
            "runs": [
                run | {"arms": [{k: arm[k] for k in ("policy", *measures)} for arm in run["arms"]]}
                for run in own["runs"]
            ],
            "summary": [
                {"policy": summary["policy"]}
                | {m: {k: summary[m][k] for k in ("mean", "min", "max")} for m in measures}
                for summary in own["summary"]
            ],
        }

    kept = {k: v for k, v in results.items() if k not in ("format_version", "rules", "study")}
    return kept | {"batches": [batch(own) for own in results["batches"]]}
