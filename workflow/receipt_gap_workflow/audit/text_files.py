"""Comparing one stored CSV, JSON or HTML file with the one that was derived again."""

import csv
import filecmp
import json
import re
from pathlib import Path

from receipt_gap_workflow.audit.differences import (
    Difference,
    csv_differences,
    json_differences,
    parse_json,
    text_differences,
)
from receipt_gap_workflow.audit.editions import Edition
from receipt_gap_workflow.audit.findings import AuditFindings
from receipt_gap_workflow.present.diagrams.charts import DRAWING
from receipt_gap_workflow.study import layout

_SOURCE_FIELDS = ("modelSha256", "labSha256")
_RENDERER, _CHARTS = (
    re.compile(f'<meta name="{name}" content="[^"]*">') for name in ("renderer", "charts")
)


def compare_file(
    folder: Path, name: str, expected_file: Path, edition: Edition, findings: AuditFindings
) -> None:
    """Add to `findings` how the file `name` in `folder` differs from `expected_file`."""
    try:
        if filecmp.cmp(folder / name, expected_file, shallow=False):
            return
        stored, expected = (path.read_text("utf-8-sig") for path in (folder / name, expected_file))
        if name.endswith(".csv") and edition.is_unchecked(name):
            return
        if name.endswith(".csv"):
            findings.add(name, csv_differences(stored, expected, edition))
        elif name.endswith(".json"):
            _compare_json(name, stored, expected, edition, findings)
        else:
            _compare_report(stored, expected, findings)
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        findings.differences.append(f"{name}: cannot be read: {error}")
    finally:
        filecmp.clear_cache()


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
    """Another release may word the same figures differently, and another library draw them so."""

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
