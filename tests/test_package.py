"""The source as a whole."""

import re
import sys
from graphlib import TopologicalSorter
from importlib.metadata import version

from helpers import ROOT


def test_imports_run_one_way():
    package, imports = ROOT / "workflow/receipt_gap_workflow", {}
    for path in package.rglob("*.py"):
        found = re.findall(r"from receipt_gap_workflow(?:\.| import )(\w+)", path.read_text())
        own = path.relative_to(package).parts[0].removesuffix(".py")
        imports.setdefault(own, set()).update(set(found) - {own})
    order = list(TopologicalSorter(imports).static_order())  # which raises on a cycle
    assert (
        order.index("outputs")
        < order.index("pages")
        < order.index("audit")
        < order.index("pipeline")
    )
    assert not any(
        "receipt_gap_workflow" in path.read_text() for path in (ROOT / "model").rglob("*.py")
    )


def test_one_version_everywhere(cli):
    own = version("receipt-gap")
    assert cli("--version").out == f"receipt-gap {own}\n"
    assert f"\nversion: {own}\n" in (ROOT / "CITATION.cff").read_text()
    assert re.search("^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == own


def test_windows_gets_a_message(cli, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    done = cli("run")
    assert done.code == 2 and "WSL" in done.err
