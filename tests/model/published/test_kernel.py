import runpy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings

import simpy_model
from receipt_gap import KEYED, POLICIES, RANDOM, RETRY, Policy, World, jit, simulate
from receipt_gap.model import HASH_RANGE, MAX_TICKS, luck
from receipt_gap.published import kernel, lockstep
from strategies import extended_worlds, frozen_policies, original_worlds, policies, vast_worlds


def assert_equal_to_the_model(world, policy, count=3):
    seeds = range(world.seed, min(world.seed + count, HASH_RANGE))
    expected = [list(simulate(replace(world, seed=seed), policy)) for seed in seeds]
    assert kernel.outcomes(world, policy, seeds).T.tolist() == expected


@given(original_worlds, frozen_policies | policies(one_wait=True))
@settings(max_examples=400)
def test_the_originals_range(world, policy):
    assert_equal_to_the_model(world, policy)


@given(extended_worlds, policies())
@settings(max_examples=500)
def test_every_added_field(world, policy):
    assert_equal_to_the_model(world, policy)


@given(vast_worlds, frozen_policies | policies(longest_wait=MAX_TICKS))
@settings(max_examples=400)
def test_the_far_end_of_each_range(world, policy):
    assert_equal_to_the_model(world, policy)


@given(original_worlds, frozen_policies | policies(one_wait=True))
@settings(max_examples=200)
def test_lockstep_equals_the_general_path_across_blocks(world, policy):
    assume(lockstep.suits(world, policy))
    seeds = range(world.seed // 2, world.seed // 2 + 2 * lockstep.LANES + 5)
    assert np.array_equal(
        lockstep.counts(world, policy, seeds), kernel.counts(world, policy, seeds)
    )


@pytest.mark.parametrize(
    ("policy", "changes"),
    [
        (RANDOM, {"jobs": 32, "budget": 200}),
        (RANDOM, {"jobs": 33, "budget": 200}),
        (KEYED, {"delay": 9, "retention": 3}),
        (KEYED, {"delay": 10, "retention": 3}),
        (KEYED, {"horizon": 2**28, "timeout": 2**26, "delay": 2**16 - 1, "retention": 2**27}),
        (RETRY, {"horizon": 2**28, "timeout": MAX_TICKS}),
        (RETRY, {"seed": HASH_RANGE - 2}),
    ],
)
def test_the_edges_of_lockstep(policy, changes):
    assert_equal_to_the_model(World(**{"seed": 9001} | changes), policy, count=60)


@pytest.mark.parametrize("over", [0, 0.5, 1])
def test_a_chance_that_falls_on_a_roll(over):
    world = World(seed=9001, jobs=1, request_loss=(luck(9001, 0, 0, 0) + over) / HASH_RANGE)
    assert simulate(world, POLICIES["once"]).missed == (over > 0)
    for variant in (world, replace(world, job_interval=1)):
        assert_equal_to_the_model(variant, POLICIES["once"], count=1)


def test_large_counts_do_not_overflow():
    world = World(seed=9001, jobs=100_000, horizon=10**9, budget=10**15, ack_loss=0.1)
    dear = Policy("dear", keyed=True, cost=10**6)
    assert_equal_to_the_model(world, dear, count=1)
    assert kernel.outcomes(world, dear, range(1))[3, 0] > 2**36
    assert_equal_to_the_model(replace(world, jobs=4000, horizon=10**6), dear, count=1)


def test_the_benchmarks_simpy_version_agrees():
    for world in (World(seed=seed) for seed in range(9001, 9021)):
        for policy in POLICIES.values():
            assert simpy_model.simulate(world, policy) == simulate(world, policy)


def test_a_full_disk_or_a_damaged_cache_never_runs_old_code(tmp_path, monkeypatch):
    def compiled_answer(source_hash):
        monkeypatch.setattr(jit, "_source_hash", lambda: source_hash)
        scope = runpy.run_path(str(tmp_path / "own.py"), {"ANSWER": source_hash}, "builtins")
        return jit.compile_cached()(scope["answer"])()

    def disk_is_full(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / "own.py").write_text("def answer():\n    return ANSWER\n")
    assert compiled_answer(1) == 1
    with monkeypatch.context() as full:
        full.setattr(jit._SingleFileEntries, "_save_data", disk_is_full)
        assert compiled_answer(2) == 2
    assert compiled_answer(2) == 2
    [kept] = tmp_path.rglob("*.nbc")
    kept.write_bytes(b"")
    assert compiled_answer(2) == 2 and kept.stat().st_size
