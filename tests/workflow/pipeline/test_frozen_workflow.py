"""The real Snakemake workflow on the frozen study."""

import re
import shutil
import sys
from hashlib import sha256
from pathlib import Path

import pandas as pd
import pytest

from helpers import (
    PUBLISHED_DIGEST,
    REFERENCE,
    ROOT,
    contents,
    copy_checkout,
    finish,
    load,
    needs_reference,
    replace_in,
    snakemake,
    start,
    write,
)
from receipt_gap import KEYED, World, frames, history

VERDICT = "2,560 of 2,560 outcomes match the published ones."


def test_the_run_ends_with_the_default_table_and_the_verdict(frozen_run):
    printed = (frozen_run / "printed.txt").read_text()
    assert printed.strip().endswith(VERDICT)
    table = re.search(r"default: means.*?\nkeyed .*?\n", printed, re.DOTALL)[0]
    assert table in (ROOT / "README.md").read_text()


def test_published_means(frozen_run):
    table = pd.read_csv(frozen_run / "results/results.csv").set_index(["setting", "policy"])
    means = table[[f"{m}_mean" for m in ("delivered", "duplicates", "confirmed", "credits")]].round(
        3
    )
    assert means.loc["default"].values.tolist() == [
        [14.016, 0, 8.375, 18],
        [18, 13.844, 17.844, 40.469],
        [18, 14.172, 17.844, 40.906],
        [17.328, 0, 13.797, 59.969],
    ]
    assert means.duplicates_mean["short-retention", "keyed"] == 5.281
    assert means.duplicates_mean["clean", "retry"] == 2.484
    assert means.delivered_mean["tight-budget"][["keyed", "retry"]].tolist() == [9.5, 15.984]


@needs_reference
def test_every_published_field_is_equal_in_ours(frozen_run):
    def assert_within(theirs, ours):
        if isinstance(theirs, dict):
            for key in theirs:
                assert_within(theirs[key], ours[key])
        elif isinstance(theirs, list):
            for pair in zip(theirs, ours, strict=True):
                assert_within(*pair)
        else:
            assert theirs == ours

    own_hash = sha256((ROOT / "model/receipt_gap/model.py").read_bytes()).hexdigest()
    published = load(REFERENCE / "published-results.json") | {"modelSha256": own_hash}
    assert_within(published, load(frozen_run / "results/results.json"))


def test_pandas_opens_each_table(frozen_run):
    results = frozen_run / "results"
    outcomes = pd.read_parquet(results / "outcomes.parquet")
    text = outcomes.iloc[:, :8].to_csv(index=False, lineterminator="\n")
    assert sha256(text.encode()).hexdigest() == PUBLISHED_DIGEST
    assert set(outcomes[outcomes.setting == "ledger-reset"].reset_at) == {40}

    paired = pd.read_csv(results / "paired.csv")
    by_policy = {name: own.duplicates.to_numpy() for name, own in outcomes.groupby("policy")}
    assert paired.duplicates.tolist() == (by_policy["keyed"] - by_policy["retry"]).tolist()

    world, run = (
        World(seed=7, reset_at=40),
        "setting == 'ledger-reset' and seed == 7 and policy == 'keyed'",
    )
    events, trajectories = (pd.read_parquet(results / name) for name in ("events", "trajectories"))
    assert len(trajectories) == 256 * (9 * 93 + 105)
    own = history(world, KEYED)
    assert events.query(run)[["tick", "type"]].values.tolist() == [list(event[:2]) for event in own]
    stored = trajectories.query(run)
    for row, frame in zip(stored.itertuples(), frames(world, KEYED, own), strict=True):
        assert (row.tick, row.credits, tuple(row.effects), tuple(row.acked)) == (
            frame.tick,
            frame.credits,
            frame.effects,
            frame.acked,
        )


def test_the_committed_results_are_what_a_run_writes(frozen_run):
    fresh = {
        k: v
        for k, v in contents(frozen_run / "results").items()
        if k.endswith((".json", ".csv", ".yaml"))
    }
    assert len(fresh) == 10
    for name, content in fresh.items():
        assert (ROOT / "results" / name).read_bytes() == content, (
            f"{name}: run `make run` and commit"
        )
        assert str(frozen_run).encode() not in content


@pytest.mark.slow
def test_one_core_gives_what_eight_do(frozen_run):
    assert finish(snakemake("--cores", 1, "all", "design_space")).code == 0
    assert contents("results") == contents(frozen_run / "results")


@pytest.mark.slow
def test_a_clone_whose_study_is_edited_has_no_stale_or_overclaimed_result(tmp_path):
    clone = copy_checkout(tmp_path / "clone")
    shutil.copytree(ROOT / "results", clone / "results", ignore=shutil.ignore_patterns("studies"))
    replace_in(clone / "config.yaml", "count: 64", "count: 2")
    failed = finish(snakemake("--cores", 2, root=clone, cwd=clone))
    digest = re.search(r"digest is (\w{64})", failed.err)[1]
    replace_in(clone / "config.yaml", PUBLISHED_DIGEST, digest)
    done = finish(snakemake("--cores", 2, root=clone, cwd=clone))
    assert "80 of 80 outcomes match expect_sha256." in (clone / "results/report.html").read_text()
    assert "published ones" not in done.out + (clone / "results/report.html").read_text()


@pytest.mark.slow
def test_one_setting_is_recomputed_though_cached_and_compared(frozen):
    before = contents(frozen)
    done = finish(snakemake("--cores", 2, "--config", "setting=short-retention"))
    assert done.code == 0 and "rule simulate" in done.err
    assert "Recomputed 256 runs: the setting equals the record" in done.out
    assert contents(frozen) == before

    replace_in(frozen / "results.json", '"delivered": 12', '"delivered": 13')
    done = finish(snakemake("--cores", 2, "--config", "setting=default"))
    assert done.code == 1 and "seed 1, policy once, delivered: found 13, expected 12" in done.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "said"),
    [("setting=short-retenton", "tight-budget, ample-budget"), ("seeds=3", "unknown key")],
)
def test_a_misspelt_request_is_refused(word, said):
    done = finish(snakemake("--cores", 2, "--config", word))
    assert done.code == 2 and said in done.err and "Traceback" not in done.err


@pytest.mark.slow
def test_the_cluster_generic_executor(frozen_run):
    submit = write(
        '#!/bin/sh\necho "$1" >> submitted\nsh "$1" >/dev/null 2>&1 &\necho $!\n', "submit"
    )
    submit.chmod(0o755)
    done = finish(
        snakemake(
            *("--executor", "cluster-generic", "--cluster-generic-submit-cmd", "./submit"),
            *("--jobs", 3, "--seconds-between-status-checks", 1),
        )
    )
    assert done.code == 0, done.err
    assert len(Path("submitted").read_text().splitlines()) >= 2
    expected = contents(frozen_run / "results")
    assert (
        contents("results") | {"boundary/designs.csv": expected["boundary/designs.csv"]} == expected
    )


def test_help_loads_nothing_heavy():
    script = "import sys, receipt_gap_commands.main as m; m.parser(); print(*sys.modules)"
    loaded = set(finish(start(sys.executable, "-c", script)).out.split())
    assert "argparse" in loaded and not loaded & {"numpy", "yaml", "snakemake", "flask"}
