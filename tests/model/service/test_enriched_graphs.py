"""What must be true of any run with entities, second calls, parallel calls, undo or breaks."""

import subprocess
import sys
from collections import Counter, defaultdict
from functools import cache

import numpy as np
import pytest

from graphs import CarefulDrawer, Drawer, enriched_graph
from helpers import SMALL, compute, write
from receipt_gap.service import runs
from receipt_gap.service.engine import draws, kinds, pools
from receipt_gap.service.graph import graph_of
from receipt_gap.service.spec import every_layer
from receipt_gap_workflow.present.narration import Narrator
from receipt_gap_workflow.study.service import checks
from receipt_gap_workflow.study.service.analysis import service_ceilings
from receipt_gap_workflow.study.service.engine import ServiceEngine
from receipt_gap_workflow.study.service.events import job_events
from receipt_gap_workflow.study.settings import ServiceSetting

SEED = 9001
QUICK, MORE = range(60), range(60, 300)
QUICK_AND_MORE = pytest.mark.parametrize(
    "numbers", [QUICK, pytest.param(MORE, marks=pytest.mark.slow)], ids=["quick", "more"]
)


@cache
def graph(number):
    """Every other one has coarse times, so that things happen in the same tick."""
    return enriched_graph(number, drawer=CarefulDrawer if number % 2 else Drawer)


def watched(number, compiled, seeds=1, explains=False):
    world, stack = graph(number)
    watch = runs.Watch(range(world.jobs), lists_jobs=True, explains=explains)
    return runs.run(world, stack, range(SEED, SEED + seeds), compiled, watch=watch)


@cache
def events_of(number):
    return job_events(watched(number, True).events, graph(number)[0])


def entity_of(world, job):
    return draws.roll(draws.mix(draws.mix(0, SEED), job), 0, draws.ENTITY) % world.entities


@QUICK_AND_MORE
def test_interpreted_equals_compiled(numbers):
    for number in numbers:
        interpreted, compiled = (
            tuple(watched(number, each, explains=True)) for each in (False, True)
        )
        np.testing.assert_equal(interpreted, compiled, f"graph {number}")


def test_explaining_a_run_only_adds_events():
    explaining, seen = set(kinds.TYPES[kinds.BEAT_MISSED :]), set()
    for number in range(150):
        events = job_events(watched(number, True, explains=True).events, graph(number)[0])
        assert [event for event in events if event.type not in explaining] == events_of(number)
        seen |= {event.type for event in events}
    assert seen >= explaining


def test_the_outcome_that_is_told_is_the_one_that_was_counted():
    for number in QUICK:
        narrator, jobs = Narrator(*graph(number), None), watched(number, True).jobs
        for job in jobs["number"][:5]:
            told = narrator.outcome(events_of(number), job)
            assert ("is confirmed" in told) == jobs["confirmed"][job]
            assert ("Duplicated" in told) == (jobs["duplicates"][job] > 0)
            assert ("Missed" in told or "Undone" in told) == (jobs["missing"][job] > 0)
            assert ("stale:" in told) == jobs["stale"][job]


def test_the_graphs_reach_every_new_event_and_each_has_words():
    seen = set()
    for number in range(150):
        narrator = Narrator(*graph(number), None)
        for event in {event.type: event for event in events_of(number)}.values():
            assert "None" not in narrator.words(event)
            seen.add(event.type)
    assert seen >= set(kinds.TYPES[kinds.SECOND_CALL : kinds.BEAT_MISSED])


@QUICK_AND_MORE
def test_a_seed_leaves_nothing_behind_for_the_next(numbers):
    for number in numbers:
        together = runs.run(*graph(number), range(SEED - 2, SEED + 1), True).totals
        for name, alone in watched(number, True).totals.items():
            assert together[name][-1] == alone[0], (number, name)


@pytest.mark.slow
def test_reusing_a_row_changes_nothing(monkeypatch):
    def new_row(_, pool, *limits):
        pool.used += 1
        return pool.used

    monkeypatch.setattr(pools, "_take", new_row)
    monkeypatch.setattr(runs, "_still_in_use", lambda _: [])
    for number in range(100):
        fresh, reusing = (tuple(watched(number, each, seeds=2)) for each in (False, True))
        np.testing.assert_equal(fresh, reusing, f"graph {number}")


@QUICK_AND_MORE
def test_the_totals_agree_with_the_causes_the_timeline_and_the_events(numbers):
    for number in numbers:
        world, stack = graph(number)
        setting = ServiceSetting("", {}, world, (stack,))
        block = compute(setting, range(SEED, SEED + 1), True)
        checks.check_counts(setting, block)
        totals = dict(zip(block.names, block.values[0, :, 0], strict=True))
        if number % 4 < 2:  # This one is interpreted, and so is slower.
            frames = ServiceEngine(setting).history(stack.name, SEED).trajectories
            for name in frames.keys() - {"tick"}:
                assert frames[name][-1].as_py() == totals[name], (number, name)


@QUICK_AND_MORE
def test_a_write_is_stale_exactly_if_a_newer_job_has_written(numbers):
    """The events do not name a batch's item, so this leaves out effects that have several."""
    stale_writes = 0
    for number in numbers:
        world, _ = graph(number)
        values = Counter(v.effect for v in set(graph_of(world).values["receiver"].values()))
        newest, late, stale = defaultdict(int), set(), set()
        for event in (e for e in events_of(number) if values[e.effect] == 1):
            value, write = (entity_of(world, event.job), event.effect), (event.job, event.tick)
            if newest[value] > event.job and event.effect in world.unchecked_writes:
                late.add(write)
            if event.type == "stale":
                stale.add(write)
            if event.type in ("stale", "superseded"):
                assert entity_of(world, event.other_job) == value[0] and event.other_job > event.job
            newest[value] = max(newest[value], event.job)
        assert late == stale, number
        stale_writes += len(stale)
    assert stale_writes > 10


@QUICK_AND_MORE
def test_an_ordered_job_starts_in_the_tick_in_which_the_one_before_it_ends(numbers):
    waits = 0
    for number in numbers:
        world, stack = graph(number)
        if not stack.is_ordered or stack.layers[0].second_call or world.horizon or world.budget:
            continue
        first = {}
        for event in reversed(events_of(number)):
            if event.type in ("send", "call", "breaker-open"):
                first["start", event.job] = event.tick
            elif event.type == "ready" or (event.type == "return" and event.layer == 0):
                first[event.type, event.job] = event.tick
        free_at = defaultdict(int)
        for job in range(world.jobs):
            entity = entity_of(world, job)
            assert first["start", job] == max(first["ready", job], free_at[entity]), number
            waits += free_at[entity] > first["ready", job]
            free_at[entity] = first["return", job]
    assert waits > 10


@QUICK_AND_MORE
def test_no_job_passes_a_ceiling(numbers):
    for number in numbers:
        world, stack = graph(number)
        ceilings, run = service_ceilings(world, stack), runs.run(world, stack, range(99, 119), True)
        for measure, jobs in run.jobs_by.items():
            assert max(jobs) <= ceilings.job[measure], (number, measure)
        for effect, jobs in run.jobs_by_effect_duplicates.items():
            most = ceilings.duplicates_by_effect.get(effect, 0)
            assert max(jobs, default=0) <= most, (number, effect)
        sends = Counter((e.job, e.service) for e in events_of(number) if e.type == "send")
        for (_, service), count in sends.items():
            assert count <= ceilings.sends_by_service[service], (number, service)


@QUICK_AND_MORE
def test_every_harm_has_a_fault_unless_a_shared_key_did_it(numbers):
    for number in numbers:
        world, stack = graph(number)
        shares_a_key = any(layer.key == "per-entity" for layer in every_layer(world, stack))
        for why in runs.run(world, stack, range(99, 119), True).causes:
            assert why.fault != "none" or shares_a_key, (number, why)


@pytest.mark.slow
def test_a_million_entities_take_under_500_megabytes():
    text = SMALL + (
        "tick: 1ms\ndefaults:\n  jobs: 5000000\n  rate: 10000/s\n  entities: 1000000\n"
        "  receiver: {design: unique-row, steps: [{work: 1s}, {effect: row, overwrites: yes}]}\n"
        "  retention: 1min\npolicies: [{name: a, attempts: 1, key: per-entity, ordered: yes}]\n"
    )
    program = (
        "import pathlib; from receipt_gap.service import runs\n"
        "from receipt_gap_workflow.study.study_file import read_study\n"
        "[case] = read_study(pathlib.Path('study.yaml')).cases\n"
        "assert runs.run(case.setting.world, case.policy, range(1), True).totals['lost'][0]\n"
        "print(pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
    )
    write(text)
    watched(0, True)  # The compiler's own memory is not the run's.
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert int(done.stdout) < 500_000  # kilobytes
