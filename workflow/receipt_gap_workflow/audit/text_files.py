"""Comparing one stored CSV, JSON or HTML file with the one that was derived again."""

import csv
import filecmp
import json
import re
from pathlib import Path

from receipt_gap_workflow.audit.differences import (
    AuditFindings,
    Difference,
    csv_differences,
    json_differences,
    parse_json,
    text_differences,
)
from receipt_gap_workflow.audit.editions import Edition
from receipt_gap_workflow.present.diagrams.charts import DRAWING
from receipt_gap_workflow.study import layout

_SOURCE_FIELDS = ("modelSha256", "labSha256")
# The marks in a report of the source that worded it, and of the library that drew its charts.
_RENDERER = re.compile('<meta name="renderer" content="[^"]*">')
_CHARTS = re.compile('<meta name="charts" content="[^"]*">')


def compare_file(
    folder: Path, name: str, expected_file: Path, edition: Edition, findings: AuditFindings
) -> None:
    """Add to `findings` how the file `name` in `folder` differs from `expected_file`."""
    try:
        if filecmp.cmp(folder / name, expected_file, shallow=False):
            return
        stored, expected = (path.read_text("utf-8-sig") for path in (folder / name, expected_file))
        if name.endswith(".csv"):
            if not edition.is_unchecked(name):
                findings.add(name, csv_differences(stored, expected, edition))
        elif name.endswith(".json"):
            _compare_json(name, stored, expected, edition, findings)
        else:
            _compare_report(stored, expected, findings)
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        findings.differences.append(f"{name}: cannot be read: {error}")


def _compare_json(
    name: str, stored: str, expected: str, edition: Edition, findings: AuditFindings
) -> None:
    def is_a_fault(difference: Difference) -> bool:
        if difference.field in _SOURCE_FIELDS:
            findings.other_source.append(f"{name}: {difference}")
            return False
        return difference.counts_in(edition)

    differences = json_differences(parse_json(stored), json.loads(expected))
    findings.add(name, (each for each in differences if is_a_fault(each)))


def _compare_report(stored: str, expected: str, findings: AuditFindings) -> None:
    """Compare two reports, allowing for another release's wording or another library's drawing."""

    def differs(mark: re.Pattern[str]) -> bool:
        return bool(mark.findall(stored)) and mark.findall(stored) != mark.findall(expected)

    page, expected_page = (_CHARTS.sub("", _RENDERER.sub("", text)) for text in (stored, expected))
    if page != expected_page and differs(_CHARTS):
        page, expected_page = DRAWING.sub("", page), DRAWING.sub("", expected_page)
        findings.unchecked.append(f"the drawings in {layout.REPORT}, though their numbers were")
    if page != expected_page and differs(_RENDERER):
        findings.other_source.append(
            f"{layout.REPORT} was drawn by other source, and is unchecked."
        )
    else:
        findings.add(layout.REPORT, text_differences(page, expected_page))
