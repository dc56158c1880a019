"""The source hashes cover all the code that Python loads, and no imports form a cycle."""

import ast
import shutil
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from helpers import ROOT, SERVICE, SMALL, finish, run_jobs, start, write
from receipt_gap_workflow import sources
from receipt_gap_workflow.pipeline import request
from receipt_gap_workflow.sources import imported_files, imported_names, modules_in

MODULES = modules_in(sources.MODEL, sources.PACKAGE)
PRINT_LOADED = """
import sys
for name, module in sys.modules.items():
    if name.partition(".")[0] == "receipt_gap":
        print(module.__file__)
"""


def parsed_imports(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def test_no_import_that_the_parser_finds_is_missed():
    for name, path in MODULES.items():
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        source = path.read_text()
        assert set(parsed_imports(source, package)) <= set(imported_names(source, package)), name


def test_each_form_of_import_is_followed():
    Path("top/inner").mkdir(parents=True)
    leaves = ["plain", "aliased", "listed", "last", "lazy", "relative", "by_package", "inner/deep"]
    for name in (*leaves, "unused", "__init__"):
        write("", f"top/{name}.py")
    write("from .. import by_package\nimport top.root\n", "top/inner/__init__.py")
    write(
        "import os, top.plain\r\nimport top.aliased as other\n"
        "from top import (  # a comment (with brackets)\n    listed as renamed,\n    last,\n)\n"
        "from .relative import VALUE\nfrom top.inner.deep import *\n# import top.unused\n"
        "def later():\n    from top import lazy  # slow, unused\n",
        "top/root.py",
    )
    files = imported_files(["top.root"], modules_in(Path("top")))
    expected = (*leaves, "root", "__init__", "inner/__init__")
    assert sorted(files) == sorted(Path(f"top/{name}.py") for name in expected)
    with pytest.raises(KeyError, match="misspelt"):
        imported_files(["top.misspelt"], modules_in(Path("top")))


def modules_of(package):
    return [name for name in MODULES if name.startswith(f"receipt_gap.{package}")]


@pytest.mark.parametrize(
    ("files", "modules"),
    [
        (sources.published_files()["kernel"], ["receipt_gap.published.kernel"]),
        (sources.package_files("lab"), modules_of("lab")),
        (sources.service_files()["model"], modules_of("service")),
    ],
    ids=["kernel", "lab", "service"],
)
def test_a_hash_covers_exactly_what_python_loads(files, modules):
    done = finish(start(sys.executable, "-c", f"import {', '.join(modules)}{PRINT_LOADED}"))
    loaded = {Path(line).resolve() for line in done.out.splitlines()}
    assert set(files) == loaded, done.err


def test_the_published_model_needs_no_file_but_its_own():
    [path] = sources.published_files()["model"]
    packages = {name.partition(".")[0] for name in parsed_imports(path.read_text(), "receipt_gap")}
    assert path.name == "model.py" and packages <= sys.stdlib_module_names


def test_an_edit_changes_only_the_hashes_that_cover_it(tmp_path, monkeypatch):
    def hashes():
        return sources.source_hashes(sources.published_files(), with_lab=True) | {
            "service": sources.source_hashes(sources.service_files())["model"]
        }

    before = hashes()
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(sources.MODEL, tmp_path / "receipt_gap", ignore=ignored)
    monkeypatch.setattr(sources, "MODEL", copy)
    for file, expected in {
        "backoff.py": {"service"},
        "jit.py": {"service", "kernel"},
        "fields.py": {"service", "lab"},
        "lab/designs.py": {"service", "lab"},
        "model.py": {"service", "lab", "kernel", "model"},
        "presets.py": set(),
    }.items():
        write((copy / file).read_text() + "# An edit.\n", copy / file)
        after = hashes()
        assert {name for name in after if after[name] != before[name]} == expected, file
        before = after


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count."""
    modules = modules_in(sources.MODEL, sources.PACKAGE, ROOT / "commands/receipt_gap_commands")
    imports = {}
    for name, path in modules.items():
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        names = set(parsed_imports(path.read_text(), package)) & modules.keys()
        # `from package import module` uses nothing of the package's own.
        parents = {other.rpartition(".")[0] for other in names}
        imports[name] = {other for other in names if other not in parents}
    TopologicalSorter(imports).prepare()  # a CycleError names the modules
    assert "receipt_gap_workflow.notebook" in imports["receipt_gap_workflow"]


# Runs each shard of a study as its job would, and then prints the project's files that were loaded.
RUN_SHARDS = """
import pickle, sys
from pathlib import Path
from receipt_gap_workflow.pipeline import entry
from receipt_gap_workflow.jobs import simulate, trace
for path in Path(".receipt-gap/packs").iterdir():
    pack = pickle.loads(path.read_bytes())
    job = simulate if pack.kind == "outcomes" else trace
    job.run(path, *map(pack.table_path, pack.tables), pack.record_path)
for name, module in sys.modules.items():
    if name.startswith("receipt_gap"):
        print(module.__file__)
"""


def test_a_shards_key_covers_all_that_its_job_loads():
    compiled_published = "name: many\nseeds: 9000\ntrajectories: [1]"
    compiled_service = SERVICE.replace("count: 4", "count: 4000") + "trajectories: [9001]"
    for text in (compiled_published, compiled_service):
        plan = request.accept(write(text), None, None)
        assert plan.packs[0].method.compiled
        plan.save()
    done = finish(start(sys.executable, "-c", RUN_SHARDS))
    loaded = {Path(line).resolve() for line in done.out.splitlines()}
    assert done.code == 0 and sources.MODEL / "service/engine/compiled.py" in loaded, done.err
    assert loaded <= set(sources.shard_files())


def test_a_shards_key_leaves_out_reading_wording_and_drawing():
    folders = {"reading", "configs", "latency", "present", "audit"}
    modules = {"words", "phrases", "analysis", "limits", "study_file", "presets", "verdicts"}
    for path in sources.shard_files():
        assert path.parent.name not in folders and path.stem not in modules, path


def test_only_an_edit_to_what_a_shard_runs_discards_it(tmp_path, monkeypatch):
    for name in ("MODEL", "PACKAGE"):
        source, ignored = getattr(sources, name), shutil.ignore_patterns("__pycache__")
        copy = shutil.copytree(source, tmp_path / "copy" / source.name, ignore=ignored)
        monkeypatch.setattr(sources, name, copy)

    def run_after_editing(package, pattern):
        [path] = package.rglob(pattern)
        write(path.read_text() + "\n", path)
        return run_jobs(SMALL)

    plans = {run_jobs(SMALL).plan.name}
    for pattern in ("report.css", "study/phrases.py", "reading/document.py"):
        ran = run_after_editing(sources.PACKAGE, pattern)
        assert ran.computed == {} and ran.plan.name not in plans, pattern
        plans.add(ran.plan.name)
    assert run_after_editing(sources.MODEL, "model.py").computed == {"default": 4}
    assert run_after_editing(sources.PACKAGE, "tally.py").computed == {"default": 4}
