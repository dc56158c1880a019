"""What a Snakemake user expects of any workflow."""

import shutil
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from helpers import EXAMPLES, ROOT, SMALL, contents, finish, receipt_gap, snakemake, start, write

pytestmark = pytest.mark.slow

OUT = Path("results/studies/small")
TWO = SMALL + "settings: {a: {jobs: 2}, b: {jobs: 3}}\n"
NOTHING = "Nothing to be done"


def run(*words, code=0):
    done = finish(snakemake(*words, "--cores", 2, "--config", "study=study.yaml"))
    assert done.code == code, done.err
    return done.out + done.err


@pytest.fixture
def finished():
    write(TWO)
    run("--no-hooks", OUT / "results.json")
    return contents(OUT)


def test_a_file_target_and_then_nothing_to_do(finished):
    assert "verification.json" in finished and NOTHING in run("-n") and NOTHING in run()
    rows = [line for line in run("--summary").splitlines() if line.startswith(str(OUT))]
    assert len(rows) == 12 and all(row.endswith("ok\tno update") for row in rows)


def test_every_way_to_force(finished):
    Path("profile").mkdir()
    write("forceall: true", "profile/config.yaml")
    for words in (["-R", "simulate"], ["-Fc2"], ["--profile", "profile"]):
        assert run(*words).count("rule simulate:") == 2, words
        assert contents(OUT) == finished


def test_delete_all_output(finished):
    run("--delete-all-output")
    assert contents(OUT) == {} and not any(Path(".receipt-gap/shards").rglob("*.parquet"))
    assert "rule simulate" in run() and contents(OUT) == finished


def test_results_that_are_old_edited_or_missing_are_made_again(finished):
    shutil.copytree(OUT, "old")
    write(TWO.replace("jobs: 3", "jobs: 4"))
    assert run().count("rule simulate:") == 1
    fresh = contents(OUT)
    for harm in (
        lambda: shutil.copytree("old", OUT, dirs_exist_ok=True, copy_function=shutil.copy),
        lambda: write("setting\n", OUT / "results.csv"),
        (OUT / "report.html").unlink,
    ):
        harm()
        assert "rule simulate" not in run() and contents(OUT) == fresh


def test_snakemakes_own_report_has_the_results(finished):
    run("--report", "report.zip")
    names = {Path(name).name for name in zipfile.ZipFile("report.zip").namelist()}
    assert {"results.csv", "verification.json"} <= names


def test_the_graph_tells_the_experiment():
    graph = finish(snakemake("--rulegraph", "mermaid-js")).out
    edges = sorted(line.strip() for line in graph.splitlines() if "-->" in line)
    names = dict(
        line.strip().rstrip("]").split("[") for line in graph.splitlines() if line.endswith("]")
    )
    named = {" --> ".join(names[end] for end in edge.split(" --> ")) for edge in edges}
    shown = (ROOT / "docs/workflow.md").read_text()
    assert named == {line.strip() for line in shown.splitlines() if " --> " in line}
    assert finish(snakemake("--dag")).out.count('label = "simulate') == 10


def test_a_rule_of_ones_own():
    write(TWO)
    words = (
        "--snakefile",
        EXAMPLES / "own-rule/Snakefile",
        "--config",
        "study=study.yaml",
        "out=results",
    )
    done = finish(start(sys.executable, "-m", "snakemake", "-c2", *words))
    assert done.code == 0, done.err
    assert pd.read_csv("fewest-missed.csv").values.tolist() == [[s, "keyed", 0, 0] for s in "ab"]


@pytest.mark.parametrize("method", ["apptainer", "env-modules"])
def test_jobs_keep_this_python_and_the_callers_path(monkeypatch, method):
    write(SMALL + "trajectories: none")
    Path("modules").mkdir()
    write("import sys\nopen('seen', 'a').write(f'{sys.orig_argv}\\n')", "modules/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(Path("modules").resolve()))
    if method == "apptainer":
        assert f"{sys.executable} -P" in run("-np", "--sdm", method)
    else:
        run("--sdm", method)
        assert any(
            sys.executable in line and "simulate" in line
            for line in Path("seen").read_text().splitlines()
        )


def test_the_kernel_runs_where_numba_has_nowhere_to_cache(monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_LOCATOR_CLASSES", "IPythonCacheLocator")  # which finds no place
    done = finish(receipt_gap("run", write("name: x\nseeds: 30000\npolicies: [retry]")))
    checked = Path("results/studies/x/verification.json").read_text()
    assert done.code == 0 and "The kernel computed every run" in checked


def test_the_command_keeps_the_log_for_a_failure():
    done = finish(receipt_gap("run", write(SMALL + "require: {credits: {below: 30}}"), "--check"))
    assert "rule " not in done.out + done.err
    assert done.code == 1 and "Check FAILED" in done.out
    done = finish(
        receipt_gap("run", write(SMALL + "require: {credits: {below: 90}}"), "--check", "--verbose")
    )
    assert done.code == 0 and "rule verify" in done.err
    done = finish(receipt_gap("run", write(SMALL + f"expect_sha256: {'a' * 64}")))
    assert done.code == 1 and "Error in rule verify" in done.err and "but expect_sha256" in done.err


OWN_RULE = "rule mine:\n    default_target: True\n    input: 'here/results.csv'\n"
INCLUDE = f"include: {str(ROOT / 'Snakefile')!r}\n"
MODULE = (
    f"module gap:\n    snakefile: {str(ROOT / 'Snakefile')!r}\n    config: %s\n"
    "use rule * from gap as gap_*\n"
)


@pytest.mark.parametrize(
    "parent",
    [
        MODULE % {"study": "study.yaml", "out": "here"},
        MODULE % {"name": "small", "seeds": {"first": 9001, "count": 4}, "out": "here"},
        "configfile: 'request.yaml'\n" + INCLUDE,
        "configfile: 'study.yaml'\nconfig['out'] = 'here'\n" + INCLUDE,
    ],
    ids=["module", "module-holding-a-study", "include", "include-of-a-study"],
)
def test_a_parent_workflows_config_is_honoured_and_its_own_keys_are_left_alone(parent):
    write(SMALL)
    write("study: study.yaml\nout: here\nsamples: [a, b]", "request.yaml")
    write(parent + OWN_RULE, "Snakefile")
    done = finish(start(sys.executable, "-m", "snakemake", "-c2", "--config", "colour=red"))
    assert done.code == 0, done.err
    assert len(pd.read_parquet("here/outcomes.parquet")) == 16 and not Path("results").exists()


def test_a_slip_in_a_modules_config_does_not_run_the_frozen_study():
    write(MODULE % {"studdy": "study.yaml"} + OWN_RULE, "Snakefile")
    done = finish(start(sys.executable, "-m", "snakemake", "-n"))
    assert done.code and "did you mean 'study'" in done.err


def test_a_name_with_angle_brackets():
    done = finish(receipt_gap("run", write(SMALL.replace("small", "'checkout <draft>'"))))
    assert done.code == 0 and Path("results/studies/checkout <draft>/results.csv").exists()
