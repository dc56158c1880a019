"""Users' studies: what is computed, what is written, and what is left alone."""

from hashlib import sha256
from pathlib import Path

import pandas as pd
import pytest

from helpers import (
    SMALL,
    contents,
    finish,
    load,
    receipt_gap,
    run_jobs,
    snakemake,
    write,
)
from receipt_gap import kernel
from receipt_gap_workflow import sizing
from receipt_gap_workflow.errors import Failure, InputError
from receipt_gap_workflow.pipeline import cache, progress, request

TWO = SMALL + "settings: {a: {jobs: 5}, b: {jobs: 6}}\n"
LARGE = "name: large\nseeds: {first: 9001, count: 7000}\nsweep: {retention: [0, 8]}\n"


def test_both_commands_run_a_study_alike_in_an_awkward_folder():
    folder = Path("mes études, 100% {à} 'moi'")
    folder.mkdir()
    text = "\ufeffname: été 1\r\nseeds: 3\r\nsettings: {no: {ack_loss: 1e-1}, 010: }\r\n"
    write(text, folder / "my study.yaml")
    first = snakemake("--cores", 2, "--configfile", "my study.yaml", cwd=folder)
    assert finish(first).code == 0
    done = finish(
        receipt_gap("run", "my study.yaml", "--out", "à=b c", "--", "--forceall", cwd=folder)
    )
    assert done.code == 0 and "24 runs to compute" in done.out
    assert [path.name for path in (folder / "results").iterdir()] == ["studies"]
    assert contents(folder / "results/studies/été 1") == contents(folder / "à=b c")
    assert [b["name"] for b in load(folder / "à=b c/results.json")["batches"]] == ["no", "010"]
    done = finish(receipt_gap("run", "my study.yaml", "--setting", "010", cwd=folder))
    assert "equals the record" in done.out


def test_only_what_changed_is_computed():
    assert run_jobs(TWO).computed == {"a": 4, "b": 4}
    assert run_jobs(TWO).computed == {}
    assert run_jobs(TWO.replace("jobs: 6", "jobs: 7")).computed == {"b": 4}
    assert run_jobs(TWO.replace("count: 4", "count: 10")).computed == {"a": 6, "b": 6}
    ran = run_jobs(SMALL.replace("9001", "9003") + "settings: {renamed: {jobs: 5}}")
    assert ran.computed == {}
    for name in ("outcomes.parquet", "trajectories", "events"):
        table = pd.read_parquet(ran.out / name)
        assert set(table.setting) == {"renamed"} and set(table.seed) == {9003, 9004, 9005, 9006}


def test_sharding_and_engine_change_nothing(monkeypatch, cli):
    text = SMALL.replace("count: 4", "count: 50") + "sweep: {retention: [0, 8], attempts: [2, 9]}"
    whole, _ = run_jobs(text, out="whole")
    monkeypatch.setattr(sizing, "MAX_BLOCK_RUNS", 28)
    plan = request.prepare(write(text), Path("split"), None, cores=8, force=True)
    plan.compiled = True
    monkeypatch.setattr(request, "prepare", lambda *_: plan)
    split, _ = run_jobs(text)
    assert not whole.compiled and sum(map(len, split.jobs)) > sum(map(len, whole.jobs))
    for name, content in contents("whole").items():
        if name.endswith(".parquet"):
            assert pd.read_parquet(f"whole/{name}").equals(pd.read_parquet(f"split/{name}"))
        else:
            assert content == Path("split", name).read_bytes(), name


def test_a_large_study_uses_the_kernel_and_says_what_it_leaves_out():
    small, _ = run_jobs(LARGE.replace("7000", "2"))
    assert (small.out / "paired.csv").exists() and (small.out / "events").exists()
    plan, said = run_jobs(LARGE)
    assert (
        plan.compiled
        and "Per-seed lists are left out" in said
        and "Trajectories and events are" in said
    )
    assert not (ran.out / "paired.csv").exists() and not (ran.out / "events").exists()
    assert "runs" not in load(ran.out / "results.json")["batches"][0]

    outcomes = pd.read_parquet(ran.out / "outcomes.parquet")
    assert len(outcomes.drop_duplicates(["retention", "seed", "policy"])) == len(outcomes) == 56_000
    summary = pd.read_csv(ran.out / "results.csv").set_index(["retention", "policy"]).sort_index()
    groups = outcomes.groupby(["retention", "policy"]).duplicates
    assert summary.duplicates_mean.tolist() == pytest.approx(groups.mean().tolist(), rel=1e-12)
    assert summary.duplicates_max.tolist() == groups.max().tolist()
    lines = (
        outcomes.assign(setting=outcomes.point).iloc[:, :8].to_csv(index=False, lineterminator="\n")
    )
    assert (
        load(ran.out / "verification.json")["outcomes_sha256"] == sha256(lines.encode()).hexdigest()
    )

    ran = run_jobs(LARGE + "trajectories: [9500, 9002]")
    assert ran.computed == {}
    assert set(pd.read_parquet(ran.out / "trajectories").seed) == {9002, 9500}


def test_the_digest_of_counts_too_wide_to_pack():
    text = (
        "defaults: {jobs: 4000, horizon: 1e5, budget: 1e12}\npolicies: [{preset: retry, cost: 1e6}]"
    )
    ran = run_jobs(SMALL.replace("count: 4", "count: 2") + text)
    lines = pd.read_parquet(ran.out / "outcomes.parquet").iloc[:, :8].to_csv(index=False)
    assert (
        load(ran.out / "verification.json")["outcomes_sha256"] == sha256(lines.encode()).hexdigest()
    )


def test_a_long_world_has_frames_only_where_something_happens():
    ran = run_jobs(SMALL + "defaults: {jobs: 2, horizon: 1e9, timeout: 1e8}\npolicies: [retry]")
    events, frames = (pd.read_parquet(ran.out / name) for name in ("events", "trajectories"))
    assert set(frames.tick) == {0, *events.tick} and frames.tick.max() > 10**8


def test_a_run_with_no_events():
    ran = run_jobs(SMALL + "defaults: {budget: 0}")
    assert len(pd.read_parquet(ran.out / "events")) == 0


def test_a_wrong_kernel_is_caught_by_the_sample(monkeypatch):
    true = kernel.outcomes
    monkeypatch.setattr(kernel, "outcomes", lambda *run: true(*run) + 1)
    with pytest.raises(
        Failure, match=r"seed \d+, policy \w+, delivered: found \d+, but model.py gives"
    ):
        run_jobs(LARGE)
    assert contents("results") == {}


def test_a_pinned_digest():
    ran = run_jobs(TWO)
    before, digest = contents(ran.out), load(ran.out / "verification.json")["outcomes_sha256"]
    with pytest.raises(Failure, match="but expect_sha256 is"):
        run_jobs(TWO.replace("jobs: 6", "jobs: 7") + f"expect_sha256: {digest}")
    assert contents(ran.out) == before
    assert run_jobs(TWO + f"expect_sha256: {digest}")[1].endswith(
        "32 of 32 outcomes match expect_sha256."
    )


def test_requirements_mark_each_setting_and_policy():
    plan, said = run_jobs(
        "name: r\nseeds: {first: 9001, count: 400}\ntrajectories: none\npolicies: [retry, keyed]\n"
        "defaults: {jobs: 2}\nsettings: {kept: , few: {budget: 4, request_loss: 0.005}}\n"
        "require: {worlds_with_duplicate: {below: 1%}, worlds_with_missed: {below: 1%}}"
    )
    assert pd.read_csv(ran.out / "results.csv").require.tolist() == [
        "fails",
        "meets",
        "fails",
        "undecided",
    ]
    assert "1 meet it, 2 fail it, and 1 are undecided at 400 seeds" in said


def test_names_stay_text_in_a_spreadsheet():
    ran = run_jobs(SMALL + "settings: {'=1+1': , '@é, \"x\"': }")
    for name in ("results.csv", "paired.csv", "comparisons.csv"):
        assert set(pd.read_csv(ran.out / name).setting) == {"'=1+1", '\'@é, "x"'}
    assert pd.read_csv(ran.out / "paired.csv").duplicates.max() < 0


def test_users_own_files_are_never_deleted_or_replaced():
    Path("out/events").mkdir(parents=True)
    mine = [write("mine", f"out/{name}") for name in ("notes.txt", "x.parquet", "events/.keep")]
    run_jobs(SMALL, out="out")
    run_jobs(SMALL + "trajectories: none\ncompare: []", out="out")
    assert not Path("out/trajectories").exists()
    for name in ("paired.csv", "events/mine.parquet"):
        path = write("mine", f"out/{name}")
        with pytest.raises(InputError, match="did not write it"):
            run_jobs(SMALL, out="out")
        assert path.read_text() == "mine"
        path.unlink()
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_another_studys_results_are_never_replaced():
    run_jobs(SMALL, out="out")
    with pytest.raises(InputError, match="another study, 'small'"):
        run_jobs(SMALL.replace("small", "other"), out="out")
    run_jobs(SMALL)
    with pytest.raises(InputError, match="also named 'small'"):
        request.prepare(write(TWO, "copy.yaml"), None, None)


def test_a_study_that_takes_the_frozen_name_cannot_replace_it(frozen):
    with pytest.raises(InputError, match="another study, 'frozen'"):
        run_jobs(SMALL.replace("small", "frozen"), out=frozen)


def test_a_damaged_record_is_written_again():
    ran = run_jobs(SMALL)
    before = contents(ran.out)
    write("{", ran.out / "study.json")
    (ran.out / "results.csv").unlink()
    run_jobs(SMALL)
    assert contents(ran.out) == before


@pytest.mark.parametrize("damage", ["truncated", "one bit", "swapped"])
def test_a_damaged_shard_is_recomputed(damage):
    ran = run_jobs(TWO)
    before = contents(ran.out)
    [own], [other] = (cache.stored(folder, "outcomes") for folder in plan.folders.values())
    content = own.path.read_bytes()
    if damage == "swapped":
        own.path.unlink()
        write(other.path.read_bytes(), own.path.with_name(other.path.name))
    else:
        write(
            content[:-9]
            if damage == "truncated"
            else content[:99] + bytes([content[99] ^ 1]) + content[100:],
            own.path,
        )
    assert run_jobs(TWO).computed == {"a": 4}
    assert contents(ran.out) == before


def test_clean_drops_only_stale_work(cli):
    run_jobs(TWO)
    edited = TWO.replace("jobs: 6", "jobs: 7")
    before = contents(run_jobs(edited).out)
    assert cli("clean").code == 0
    assert planned_runs(request.prepare(write(edited), None, None)) == {}
    assert planned_runs(request.prepare(write(TWO), None, None)) == {"b": 4}
    cli("clean", "--all")
    plan = request.prepare(write(edited), None, None)
    assert ran.computed == {"a": 4, "b": 4} and contents(ran.out) == before


def test_small_settings_share_jobs():
    sweep = "{budget: {from: 1, to: 40, step: 1}, timeout: {from: 1, to: 25, step: 1}}"
    plan = request.prepare(write(f"name: x\nseeds: 64\nsweep: {sweep}"), None, None, cores=2)
    assert len(plan.jobs) <= 4 and len(ran.computed) == 1000


def test_progress_gives_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress, "monotonic", iter([0, 1, 60]).__next__)
    shown = progress.Progress("Simulating", total=100)
    shown.advance(1)
    shown.advance(24)
    assert capsys.readouterr().out == "Simulating: 25%, about 3 min left\n"
