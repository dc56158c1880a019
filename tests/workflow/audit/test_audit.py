import json
import re
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from helpers import (
    REFERENCE,
    ROOT,
    SERVICE,
    SMALL,
    contents,
    copy_checkout,
    finish,
    load,
    needs_reference,
    replace_in,
    run_jobs,
    start,
    write,
)
from receipt_gap.published import kernel
from receipt_gap_workflow.study.published.engine import PublishedEngine

STUDY = SMALL + "settings: {a: {jobs: 4}, b: {jobs: 5}}\nrequire: {credits: {below: 9}}"
LARGE = "name: large\nseeds: {first: 9001, count: 5000}"
TABLES = ("outcomes.parquet", "trajectories/part-0.parquet", "events/part-0.parquet")


@pytest.fixture
def out():
    return run_jobs(STUDY, out="out").out


def rewrite(path, change):
    change(pd.read_parquet(path)).to_parquet(path, index=False)


def test_the_frozen_results_verify_and_nothing_is_written(cli, frozen, tmp_path):
    (frozen / "boundary/designs.csv").unlink()  # slow to search, and a slow test has it
    before = contents(tmp_path)
    done = cli("verify")
    assert done.code == 0 and "with model.py, and again with the kernel" in done.out
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_one_changed_number_in_any_text_file(cli, out):
    files = sorted(p for p in out.iterdir() if p.is_file() and p.suffix != ".parquet")
    files.remove(out / "environment.json")
    assert len(files) == 8
    for path in files:
        text = path.read_text()
        numbers = list(re.finditer(r"(?<=[ ,>])(?<!matplotlib )\d+(?=[,.\n }])", text))
        for found in numbers[:: len(numbers) // 3]:
            write(text[: found.start()] + str(int(found[0]) + 1) + text[found.end() :], path)
            assert cli("verify", out).code == 1, (path.name, text[found.start() - 30 : found.end()])
        write(text, path)
    assert cli("verify", out).code == 0


def test_a_difference_is_named_with_both_values(cli, out):
    results = load(out / "results.json")
    arm = results["batches"][1]["runs"][2]["arms"][3]
    true, arm["credits"] = arm["credits"], 999
    write(json.dumps(results), out / "results.json")
    said = f"results.json: setting b, seed 9003, policy keyed, credits: found 999, expected {true}"
    assert said in cli("verify", out).out


def test_a_cell_may_spell_its_number_another_way_but_true_is_no_number(cli):
    out = run_jobs(SMALL + "defaults: {jobs: 1}\nsweep: {attempts: [1]}").out
    replace_in(out / "results.csv", "default,once,1,", "default,once,1.0,")
    assert cli("verify", out).code == 0
    replace_in(out / "results.csv", "default,once,1.0,", "default,once,true,")
    assert "attempts: found true, expected 1" in cli("verify", out).out


def test_a_changed_outcome_with_every_hash_and_figure_made_to_match(cli, monkeypatch):
    true = PublishedEngine.run

    def forged(*arguments):
        block = true(*arguments)
        block.values[1, 1, 2] += 1
        return block

    with monkeypatch.context() as patch:
        patch.setattr(PublishedEngine, "run", forged)
        run_jobs(STUDY, out="out")
    done = cli("verify", "out")
    assert done.code == 1
    assert re.search(
        r"outcomes.parquet: row 9, setting a, seed 9003, policy retry, duplicates: found \d",
        done.out,
    )


def test_a_small_study_is_held_to_a_second_implementation(cli, out, monkeypatch):
    true = kernel.outcomes
    monkeypatch.setattr(
        kernel, "outcomes", lambda *run, out: np.add(true(*run), run[1].name == "keyed", out)
    )
    done = cli("verify", out)
    assert done.code == 1 and "policy keyed" in done.out


def test_a_service_studys_figures_tables_and_charts(cli):
    out = run_jobs(SERVICE).out
    assert cli("verify", out).code == 0
    for name, column in (
        ("timeline.parquet", "sends"),
        ("outcomes.parquet", "recovery"),
        (TABLES[2], "tick"),
    ):
        content = (out / name).read_bytes()
        rewrite(out / name, lambda t, c=column: t.assign(**{c: t[c] + (t.index == 2)}))
        assert f"{column}: found" in cli("verify", out).out
        write(content, out / name)
    replace_in(out / "report.html", 'content="matplotlib', 'content="another matplotlib')
    replace_in(out / "report.html", "<!--drawing--><svg", "<!--drawing--><svg class=other")
    done = cli("verify", out)
    assert done.code == 0 and "the drawings in report.html, though their numbers were" in done.out
    replace_in(out / "report.html", "seconds&#34;: [", "seconds&#34;: [1")
    assert cli("verify", out).code == 1


def test_whatever_pandas_would_read_is_checked_and_the_rest_is_listed(cli, out):
    (out / TABLES[2]).rename(out / "events/renamed.parquet")
    write("mine", out / "notes.txt")
    done = cli("verify", out)
    assert done.code == 0 and "Not checked: environment.json, notes.txt." in done.out
    shutil.copytree(out / "events", "elsewhere")
    (out / "events/link").symlink_to(Path("elsewhere").resolve())
    assert len(pd.read_parquet(out / "events")) == 2 * len(pd.read_parquet("elsewhere"))
    assert cli("verify", out).code == 1


def test_an_archive_is_no_results_folder(cli, out):
    with tarfile.open("out.tar.gz", "w:gz") as archive:
        archive.add(out)
    done = cli("verify", "out.tar.gz")
    assert done.code == 2 and "unpack an archive" in done.err


CHANGES = {
    "dropped": lambda t: t.drop(index=5),
    "last dropped": lambda t: t[:-1],
    "repeated": lambda t: pd.concat([t[:6], t[5:]]),
    "last repeated": lambda t: pd.concat([t, t[-1:]]),
    "wrong seed": lambda t: t.assign(seed=t.seed.replace({9001: 9002, 9002: 9001})),
    "one number": lambda t: t.assign(**{t.columns[3]: t.iloc[:, 3] + (t.index == 7)}),
    "a fraction": lambda t: t.assign(seed=t.seed + 0.5),
    "no column": lambda t: t.drop(columns="seed"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_changed_rows_and_damaged_files(cli, out, name):
    path, other = out / name, run_jobs(SMALL, out="other").out / name
    content = path.read_bytes()
    harms = {label: lambda c=change: rewrite(path, c) for label, change in CHANGES.items()}
    harms["truncated"] = lambda: write(content[: len(content) // 2], path)
    harms["missing"] = path.unlink
    harms["another study's"] = lambda: shutil.copy(other, path)
    if path.parent != out:
        harms["an extra shard"] = lambda: shutil.copy(other, path.with_name("part-1.parquet"))
    for label, harm in harms.items():
        harm()
        done = cli("verify", out)
        assert done.code == 1 and name.split("/")[0] in done.out, label
        write(content, path)


def test_one_jobs_count_in_one_frame(cli, out):
    table = pd.read_parquet(out / TABLES[1])
    table.at[30, "effects"] = table.effects[30] + [0, 0, 1, 0]
    table.to_parquet(out / TABLES[1])
    assert "seed 9001, policy once, tick 30, effects[2]: found" in cli("verify", out).out


@pytest.mark.parametrize(
    "name", ["results.json", "results.csv", "study.json", "verification.json", "report.html"]
)
def test_a_missing_or_cut_file(cli, out, name):
    write((out / name).read_bytes()[:300], out / name)
    assert cli("verify", out).code == 1
    (out / name).unlink()
    done = cli("verify", out)
    assert name in done.out and done.code == (name != "report.html")


def test_a_stored_study_that_no_run_wrote(cli, out):
    text = (out / "study.json").read_text()
    for old, new, cause in (
        ('"cost": 1', '"cost": null', "wrong type"),
        ('"count": 4', '"count": 4000000000', "past the limit"),
        ('"format_version": 4', '"format_version": 5', "a later release"),
        ('"published-1"', '"published-2"', "a later release"),
    ):
        write(text.replace(old, new, 1), out / "study.json")
        done = cli("verify", out)
        assert done.code == 1 and cause in done.out


def test_a_report_by_another_release_is_checked_if_it_can_be(cli, out):
    report = out / "report.html"
    write(re.sub('content="[0-9a-f]{64}"', f'content="{"0" * 64}"', report.read_text()), report)
    assert cli("verify", out).code == 0
    replace_in(report, "What was simulated", "The question")
    assert cli("verify", out).code == 3


@pytest.mark.slow
def test_the_labs_files(cli, frozen):
    replace_in(frozen / "boundary/results.json", '"effects": 2', '"effects": 1')
    replace_in(frozen / "boundary/results.csv", "admitted,2", "admitted,1")
    replace_in(frozen / "boundary/designs.csv", "violated", "holds")
    out = cli("verify").out
    assert (
        "boundary/results.json: scenario overlapping-retry, design cache, actual.effects: found 1"
        in out
    )
    assert "boundary/results.csv: line 4" in out and "boundary/designs.csv: line 2" in out


def test_no_false_alarm_after_a_rewrite_a_move_or_windows_line_ends(cli, out):
    rewrite(out / TABLES[0], lambda table: table.astype({"policy": "category", "seed": "int32"}))
    rewrite(out / TABLES[2], lambda table: table)
    frames = pq.read_table(out / TABLES[1])
    pq.write_table(
        frames[:100], out / TABLES[1], row_group_size=7, compression="gzip", version="1.0"
    )
    pq.write_table(
        frames[100:], out / "trajectories/part-1.parquet", use_compliant_nested_type=False
    )
    for path in out.glob("*.*"):
        if path.suffix != ".parquet":
            write(path.read_bytes().replace(b"\n", b"\r\n"), path)
    write("", out / "trajectories/.DS_Store")
    done = cli("verify", out.rename("déplacé ici"))
    assert done.code == 0, done.out


@pytest.mark.slow
def test_a_fresh_clone_says_what_was_not_there(cli):
    uncommitted = shutil.ignore_patterns(
        "*.parquet", "*.html", "environment.json", "studies", "events", "trajectories"
    )
    shutil.copytree(ROOT / "results", "results", ignore=uncommitted)
    Path("results/boundary/designs.csv").unlink()
    done = cli("verify")
    assert done.code == 0 and "Not there, as in a fresh clone: outcomes.parquet" in done.out


@pytest.mark.slow
def test_edited_source(out, tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    model, large = checkout / "model/receipt_gap/model.py", run_jobs(LARGE, out="large").out
    path = "PYTHONPATH=" + ":".join(
        str(checkout / own) for own in ("model", "workflow", "commands")
    )

    def verify(folder):
        script = "from receipt_gap_commands.main import main; main()"
        return finish(start("env", path, sys.executable, "-B", "-c", script, "verify", folder))

    for source in checkout.rglob("*.py"):
        write(source.read_bytes().replace(b"\n", b"\r\n"), source)
    assert verify(out).code == 0
    replace_in(model, "# Luck", "# Chance")
    assert verify(out).code == 3
    replace_in(model, "tick + self.timeout + low", "tick + self.timeout + 1 + low")
    assert verify(out).code == 1
    done = verify(large)
    assert done.code == 1 and "but model.py gives" in done.out


@pytest.mark.slow
def test_a_large_study_says_which_engine_did_what(cli):
    out = run_jobs(LARGE, out="large").out
    done = cli("verify", out)
    assert (
        done.code == 0 and "The kernel computed every run. model.py agreed on a sample" in done.out
    )
    rewrite(out / TABLES[0], lambda table: table.assign(jobs=table.jobs + (table.index == 19_998)))
    assert (
        "row 19998, setting default, seed 14000, policy random, jobs: found 19"
        in cli("verify", out).out
    )
    (out / TABLES[0]).unlink()
    assert "outcomes.parquet: is missing" in cli("verify", out).out


@needs_reference
def test_the_originals_published_file(cli):
    done = cli("verify", REFERENCE / "published-results.json")
    assert done.code == 3 and "2,560 of 2,560" in done.out and "another implementation" in done.out
    published = load(REFERENCE / "published-results.json")
    published["batches"][8]["keyedMinusRetry"][4]["duplicates"] += 1
    del published["batches"][2]["summary"][0]["missed"]
    done = cli("verify", write(json.dumps(published), "results.json"))
    assert done.code == 1 and "setting short-retention, seed 5, duplicates" in done.out
    assert "setting requests-lost, policy once, missed: found nothing" in done.out


def test_our_own_results_file_alone(cli):
    assert cli("verify", ROOT / "results/results.json").code == 0


def test_what_is_no_results_folder(cli):
    Path("empty").mkdir()
    assert cli("verify", "empty").code == cli("verify", "nowhere").code == 2
