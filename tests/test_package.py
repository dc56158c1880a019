"""The source as a whole."""

import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions, version
from itertools import pairwise

import yaml
from packaging.requirements import Requirement

from helpers import ROOT
from receipt_gap_workflow.sources import imported_names

FOLDERS = ["reading", "latency", "configs", "study", "stats", "results", "present", "audit", "jobs"]


def test_imports_run_one_way():
    package, imports = ROOT / "workflow/receipt_gap_workflow", {}
    for path in package.rglob("*.py"):
        found = re.findall(r"from receipt_gap_workflow(?:\.| import )(\w+)", path.read_text())
        own = path.relative_to(package).parts[0].removesuffix(".py")
        imports.setdefault(own, set()).update(set(found) - {own})
    for earlier, later in pairwise(FOLDERS):
        imports[later].add(earlier)
    assert set(TopologicalSorter(imports).static_order()) >= {*FOLDERS}  # it raises on a cycle
    for lower, higher in (("model", "receipt_gap_workflow"), ("workflow", "receipt_gap_commands")):
        assert not any(higher in path.read_text() for path in (ROOT / lower).rglob("*.py"))


def test_one_version_everywhere(cli):
    own = version("receipt-gap")
    assert cli("--version").out == f"receipt-gap {own}\n"
    assert f"\nversion: {own}\n" in (ROOT / "CITATION.cff").read_text()
    assert re.search("^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == own


def declared_versions():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return {requirement.name: requirement.specifier for requirement in map(Requirement, listed)}


def test_every_imported_library_is_declared():
    paths = [
        path for top in ("model", "workflow", "commands") for path in (ROOT / top).rglob("*.py")
    ]
    names = {
        name.partition(".")[0] for path in paths for name in imported_names(path.read_text(), "")
    }
    providers = packages_distributions()
    imported = {providers[name][0].lower() for name in names & providers.keys()}
    # numba pins llvmlite, and only pytest itself loads the plugin that imports it.
    assert imported - {"receipt-gap", "llvmlite", "pytest"} == set(declared_versions())


def test_the_conda_environment_allows_the_same_versions():
    listed = yaml.safe_load((ROOT / "workflow/envs/jobs.yaml").read_text())["dependencies"]
    conda = {r.name.removesuffix("-base"): r.specifier for r in map(Requirement, listed)}
    del conda["python"]
    unused_by_jobs = {"flask", "msgspec", "pandas", "rich", "snakemake", "werkzeug"}
    declared = declared_versions()
    assert conda == {name: declared[name] for name in declared.keys() - unused_by_jobs}


def test_windows_gets_a_message(cli, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    done = cli("run")
    assert done.code == 2 and "WSL" in done.err


def test_the_architecture_names_every_folder_and_nothing_that_is_gone():
    text = (ROOT / "docs/architecture.md").read_text()
    tops = [
        top for name in ("model", "workflow", "commands") for top in ROOT.glob(f"{name}/receipt*")
    ]
    assert all(f"`{own.parent.name}/`" in text for top in tops for own in top.glob("*/__init__.py"))
    for name in re.findall(r"`([\w/]+(?:/|\.py))`", text):
        assert any((top / name).exists() or any(top.glob(f"*/{name}")) for top in (ROOT, *tops)), (
            name
        )
