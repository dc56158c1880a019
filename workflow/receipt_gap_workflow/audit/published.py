"""Auditing a lone results.json of the frozen study, such as the original experiment's."""

import json
from dataclasses import replace
from pathlib import Path

from receipt_gap_workflow.audit import compare
from receipt_gap_workflow.audit.findings import Findings
from receipt_gap_workflow.audit.results_folder import FreshShards
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.inputs.document import read_bytes
from receipt_gap_workflow.inputs.study_file import read_study
from receipt_gap_workflow.outputs.derivation import Derivation
from receipt_gap_workflow.outputs.text import json_text
from receipt_gap_workflow.sources import FROZEN_STUDY, source_hashes
from receipt_gap_workflow.study import ORIGINAL_MEASURES, Json

MAX_BYTES = 100_000_000


def audit_published(path: Path) -> Findings:
    findings = Findings()
    try:
        found = compare.parse_json(read_bytes(path, MAX_BYTES).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        findings.differences.append(f"{path.name}: cannot be read: {error}")
        return findings
    study = replace(read_study(FROZEN_STUDY), scenarios=None)
    if not isinstance(found, dict) or "batches" not in found:
        raise InputError(f"{path} is not a results.json; give that file, or a results folder")
    if found.get("study", study.name) != study.name:
        raise InputError(f"{path} is not the frozen study's; give the folder that it came from")

    shards = FreshShards(study)
    derivation = Derivation(study, source_hashes(), shards)
    runs = sum(map(len, derivation.rows("outcomes")))
    expected = json.loads(json_text(derivation.results()))
    if "format_version" not in found:
        expected = _original_fields(expected)
    recorded, own = found.pop("modelSha256", None), expected.pop("modelSha256")
    findings.notes.append(shards.method())
    findings.add(path.name, compare.json_differences(found, expected))
    if not findings.differences:
        findings.notes.append(
            f"{runs:,} of {runs:,} outcomes match, as do the summaries and paired differences."
        )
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

    kept = {key: value for key, value in results.items() if key not in ("format_version", "study")}
    return kept | {"batches": [batch(own) for own in results["batches"]]}
