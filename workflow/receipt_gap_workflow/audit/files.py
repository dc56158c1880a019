"""Holding one stored text file to what it should be."""

import csv
import filecmp
import json
import re
from pathlib import Path

from receipt_gap_workflow.audit import differences as compare
from receipt_gap_workflow.audit.editions import Edition
from receipt_gap_workflow.audit.findings import Findings
from receipt_gap_workflow.present.diagrams.charts import DRAWING
from receipt_gap_workflow.study import layout

_SOURCE_FIELDS = ("modelSha256", "labSha256")
_RENDERER, _CHARTS = (
    re.compile(f'<meta name="{name}" content="[^"]*">') for name in ("renderer", "charts")
)


def compare_file(
    folder: Path, name: str, true_file: Path, edition: Edition, findings: Findings
) -> None:
    try:
        if filecmp.cmp(folder / name, true_file, shallow=False):
            return
        found, expected = (path.read_text("utf-8-sig") for path in (folder / name, true_file))
        if name.endswith(".csv"):
            findings.add(name, compare.csv_differences(found, expected, edition))
        elif name.endswith(".json"):
            _compare_json(name, found, expected, edition, findings)
        else:
            _compare_report(found, expected, findings)
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        findings.differences.append(f"{name}: cannot be read: {error}")
    finally:
        filecmp.clear_cache()


def _compare_json(
    name: str, found: str, expected: str, edition: Edition, findings: Findings
) -> None:
    def apart_from_sources(difference: compare.Difference) -> bool:
        if difference.field in _SOURCE_FIELDS:
            findings.other_source.append(f"{name}: {difference}")
        return difference.field not in _SOURCE_FIELDS and difference.counts_in(edition)

    differences = compare.json_differences(compare.parse_json(found), json.loads(expected))
    findings.add(name, (own for own in differences if apart_from_sources(own)))


def _compare_report(found: str, expected: str, findings: Findings) -> None:
    """Another release may word the same figures differently, and another library draw them so."""

    def differs(mark: re.Pattern[str]) -> bool:
        return bool(mark.findall(found)) and mark.findall(found) != mark.findall(expected)

    own, true = (_CHARTS.sub("", _RENDERER.sub("", text)) for text in (found, expected))
    if own != true and differs(_CHARTS):
        own, true = DRAWING.sub("", own), DRAWING.sub("", true)
        findings.unchecked.append(f"the drawings in {layout.REPORT}, though their numbers were")
    if own != true and differs(_RENDERER):
        findings.other_source.append(
            f"{layout.REPORT} was drawn by other source, and is unchecked."
        )
    else:
        findings.add(layout.REPORT, compare.text_differences(own, true))
