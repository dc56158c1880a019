"""Users' studies: what is computed, what is written, and what is left alone."""

from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import (
    EXAMPLES,
    SERVICE,
    SMALL,
    contents,
    finish,
    load,
    receipt_gap,
    run_jobs,
    snakemake,
    write,
)
from receipt_gap.published import kernel
from receipt_gap.service.engine import compiled
from receipt_gap_workflow.errors import Failure, InputError
from receipt_gap_workflow.jobs import draw_report
from receipt_gap_workflow.pipeline import packs, receipts, request
from receipt_gap_workflow.stats import simulation
from receipt_gap_workflow.study import layout

TWO = SMALL + "settings: {a: {jobs: 5}, b: {jobs: 6}}\n"
LARGE = "name: large\nseeds: {first: 9001, count: 7000}\nsweep: {retention: [0, 8]}\n"


@pytest.mark.slow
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
    assert done.code == 0 and "24 runs" in done.out and "rule " not in done.out + done.err
    assert [path.name for path in (folder / "results").iterdir()] == ["studies"]
    assert contents(folder / "results/studies/été 1") == contents(folder / "à=b c")
    assert [b["name"] for b in load(folder / "à=b c/results.json")["batches"]] == ["no", "010"]
    done = finish(receipt_gap("run", "my study.yaml", "--setting", "010", cwd=folder))
    assert "equals the record" in done.out


def test_only_what_changed_is_computed(cli):
    assert run_jobs(TWO).computed == {"a": 4, "b": 4}
    assert run_jobs(TWO).computed == {}
    assert run_jobs(TWO.replace("jobs: 6", "jobs: 7")).computed == {"b": 4}
    ran = run_jobs(TWO.replace("a: {", "renamed: {"))
    assert ran.computed == {}
    for name in ("outcomes.parquet", "trajectories", "events"):
        assert set(pd.read_parquet(ran.out / name).setting) == {"renamed", "b"}
    assert cli("verify", ran.out).code == 0


def test_cached_rows_follow_a_new_order_of_the_swept_keys(cli):
    run_jobs(SMALL + "sweep: {jobs: [5], attempts: [2]}")
    ran = run_jobs(SMALL + "sweep: {attempts: [2], jobs: [5]}")
    assert ran.computed == {}
    for name in ("outcomes.parquet", "events"):
        assert set(pd.read_parquet(ran.out / name).point) == {"default attempts=2 jobs=5"}
    assert cli("verify", ran.out).code == 0


@pytest.mark.parametrize("text", [SMALL + "sweep: {retention: [0, 8], attempts: [2, 9]}", SERVICE])
def test_packs_and_the_engine_change_nothing(monkeypatch, text):
    monkeypatch.setattr(simulation, "_JOBS_PER_BLOCK", 64)
    text = text.replace("count: 4", "count: 9")
    whole = run_jobs(text, out="whole")
    monkeypatch.setattr(packs, "_OUTCOME_PACK_SECONDS", 1e-9)
    monkeypatch.setattr(packs, "_HISTORY_PACK_SECONDS", 1e-9)
    monkeypatch.setattr(
        packs, "method_of", lambda s: simulation.method_of(s)._replace(compiled=True)
    )
    assert len(run_jobs(text, out="split").plan.packs) > 2 * len(whole.plan.packs)
    for name in layout.names_of(whole.plan.study):
        if name in layout.TABLES.values():
            assert pd.read_parquet(f"whole/{name}").equals(pd.read_parquet(f"split/{name}"))
        else:
            assert Path("whole", name).read_bytes() == Path("split", name).read_bytes(), name


def test_a_service_study_speaks_of_jobs_and_seconds():
    ran = run_jobs(SERVICE)
    table, outcomes = (
        pd.read_csv(ran.out / "results.csv"),
        pd.read_parquet(ran.out / "outcomes.parquet"),
    )
    assert list(table.columns[2:6]) == [
        *(f"{harm}_per_million" for harm in ("duplicated_jobs", "missed", "unconfirmed")),
        "attempts_per_job",
    ]
    [row] = table.itertuples()
    assert row.duplicates_per_job_ci_low < row.duplicates_per_job == outcomes.duplicates.mean() / 20
    assert (
        0 < row.latency_p50_seconds < row.latency_p90_seconds
        and pd.isna(row.worlds_not_recovered_share)  # there is no disturbance to recover from
    )
    timeline, events = (pd.read_parquet(ran.out / name) for name in ("timeline.parquet", "events"))
    assert timeline.sends.sum() == outcomes.attempts.mean() == sum(events.type == "send") / 4
    assert set(outcomes.tick_seconds) == set(events.tick_seconds) == {0.001}
    assert "per million" in ran.said and "p99" in ran.said


def test_no_worst_world_is_named_when_nothing_went_wrong():
    ran = run_jobs(
        SMALL + "tick: 1ms\npolicies: [once]\ndefaults: {jobs: 500, rate: 1/s, delay: 1ms}"
    )
    assert (
        "none seen" in ran.said and "orst world" not in ran.said and ran.summary()["worst"] is None
    )
    assert len(pd.read_parquet(ran.out / "events").query("type == 'ready'")) == 2000


def test_forever_and_never_are_null():
    outcomes = pd.read_parquet(
        run_jobs(SMALL + "sweep: {retention: [0, 8]}").out / "outcomes.parquet"
    )
    assert outcomes.retention.isna().tolist() == [True] * 16 + [False] * 16
    assert outcomes.reset_at.isna().all()


def test_the_folders_copy_of_the_study_runs_again_without_its_latency_file():
    write("40ms\n900ms\n", "latency.csv")
    first = run_jobs(SERVICE.replace("{mean: 300ms}", "latency.csv"), out="first")
    Path("latency.csv").unlink()
    copy = first.out / "study-file.yaml"
    assert contents(run_jobs(copy.read_text(), out="again", name=copy).out) == contents("first")


def test_a_very_large_studys_outcomes_are_parts_and_a_line_digest_still_pins_it(cli, monkeypatch):
    pinned = load(run_jobs(TWO).out / "verification.json")["outcomes_sha256"]
    monkeypatch.setattr(layout, "MAX_RUNS_IN_ONE_FILE", 10)
    out = run_jobs(TWO + "# again").out
    record = load(out / "verification.json")
    assert record["outcomes_hashed_as"] == "blocks" and (out / "outcomes.parquet").is_dir()
    assert len(pd.read_parquet(out / "outcomes.parquet")) == 32 and cli("verify", out).code == 0
    for digest in (pinned, record["outcomes_sha256"]):
        run_jobs(TWO + f"expect_sha256: {digest}")
        assert load(out / "verification.json")["expect_sha256"] == digest
        assert cli("verify", out).code == 0


def test_a_large_study_uses_the_kernel_and_says_what_it_leaves_out():
    small = run_jobs(LARGE.replace("7000", "2"))
    assert (small.out / "paired.csv").exists() and (small.out / "events").exists()
    ran = run_jobs(LARGE)
    assert "Per-seed lists are" in ran.said_in_full and "Trajectories and" in ran.said_in_full
    assert "The kernel" in load(ran.out / "verification.json")["checked"]
    assert not (ran.out / "paired.csv").exists() and not (ran.out / "events").exists()
    assert "runs" not in load(ran.out / "results.json")["batches"][0]

    outcomes = pd.read_parquet(ran.out / "outcomes.parquet")
    outcomes["retention"] = outcomes.retention.fillna(0)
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


@pytest.mark.parametrize("wrong", [(0, "once"), (8, "retry"), (8, "keyed")])
def test_a_kernel_that_is_wrong_for_one_point_and_policy_is_caught(monkeypatch, wrong):
    true = kernel.outcomes
    monkeypatch.setattr(
        kernel,
        "outcomes",
        lambda w, p, s, out: np.add(true(w, p, s), (w.retention, p.name) == wrong, out),
    )
    with pytest.raises(
        Failure, match=rf"policy {wrong[1]}, delivered: found \d+, but model.py gives"
    ):
        run_jobs(LARGE)
    assert contents("results") == {}


@pytest.mark.parametrize("keeps_counts_in_step", [False, True])
def test_a_compiled_service_model_that_is_wrong_for_one_policy_is_caught(
    monkeypatch, keeps_counts_in_step
):
    true = compiled.run

    def wrong(sim):
        is_second = sim.rules.layers[0].makes_key
        if is_second and keeps_counts_in_step:
            sim.rules.services[0].ack_lost_below = 2**61
        ended = true(sim)
        ended.measured.totals[0].duplicates += 1000 * (is_second and not keeps_counts_in_step)
        return ended

    monkeypatch.setattr(compiled, "run", wrong)
    with pytest.raises(Failure, match="policy per-operation"):
        run_jobs((EXAMPLES / "wrapper-in-an-outage.yaml").read_text())
    assert contents("results") == {}


def test_a_pinned_digest():
    ran = run_jobs(TWO)
    before, digest = contents(ran.out), load(ran.out / "verification.json")["outcomes_sha256"]
    with pytest.raises(Failure, match="but expect_sha256 is"):
        run_jobs(TWO.replace("jobs: 6", "jobs: 7") + f"expect_sha256: {digest}")
    assert contents(ran.out) == before
    report = run_jobs(TWO + f"expect_sha256: {digest}").out / "report.html"
    assert "32 of 32 outcomes match expect_sha256." in report.read_text()


def test_requirements_mark_each_setting_and_policy():
    ran = run_jobs(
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
    assert (
        "1 meets the limits, 2 fail and 1 is undecided" in ran.said
        and "seeds would decide" in ran.said
    )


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
        run_jobs(TWO, name="copy.yaml")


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


@pytest.mark.slow
@pytest.mark.parametrize("name", ["outcomes.parquet", "tally.json"])
@pytest.mark.parametrize("damage", ["truncated", "one bit", "swapped", "{}"])
def test_a_damaged_shard_is_recomputed(name, damage):
    ran = run_jobs(TWO)
    before = contents(ran.out)
    own, other = (pack.record_path.with_name(name) for pack in ran.plan.packs[:2])
    content = own.read_bytes()
    damaged = {
        "truncated": content[:-9],
        "one bit": content[:199] + bytes([content[199] ^ 1]) + content[200:],
        "swapped": other.read_bytes(),
    }
    write(damaged.get(damage, damage), own)
    assert run_jobs(TWO).computed == {"a": 4}
    assert contents(ran.out) == before


def test_a_damaged_receipt_is_as_good_as_none(cli):
    out = run_jobs(SMALL).out
    write("{}", next(Path(".receipt-gap").rglob("receipt.json")))
    assert receipts.receipt_for(out) is None and cli("clean").code == 0
    assert cli("verify", run_jobs(SMALL).out).code == 0


def test_clean_drops_only_stale_work(cli):
    run_jobs(TWO)
    edited = TWO.replace("jobs: 6", "jobs: 7")
    run_jobs(edited)
    assert cli("clean").code == 0
    assert run_jobs(edited).computed == {}
    ran = run_jobs(TWO)
    before = contents(ran.out)
    assert ran.computed == {"b": 4} and cli("clean", "--all").code == 0
    assert contents(ran.out) == before and run_jobs(TWO).computed == {"a": 4, "b": 4}


def test_small_settings_share_jobs():
    sweep = "{budget: {from: 1, to: 40, step: 1}, timeout: {from: 1, to: 25, step: 1}}"
    plan = request.accept(write(f"name: x\nseeds: 64\nsweep: {sweep}"), None, None)
    assert len(plan.packs) <= 4 and sum(len(pack.slices) for pack in plan.packs) == 1000


def test_a_users_own_study_file_of_the_other_kind_is_kept(cli):
    out = run_jobs(SMALL).out
    write("{}", out / "study-file.json")
    run_jobs(SMALL + "policies: [once]")
    assert (out / "study-file.json").read_text() == "{}" and cli("verify", out).code == 0


def test_an_edit_to_the_copy_in_mid_run_is_kept(monkeypatch):
    copy, draw = run_jobs(SMALL).out / "study-file.yaml", draw_report.run
    monkeypatch.setattr(draw_report, "run", lambda *paths: write("# mine", copy) and draw(*paths))
    with pytest.raises(InputError, match="has been edited"):
        run_jobs(SMALL + "policies: [once]", name=copy)
    assert copy.read_text() == "# mine"
