import ast
import csv
import json
import sys
from collections import Counter
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given, settings

from helpers import PUBLISHED_DIGEST, REFERENCE, ROOT, load, needs_reference
from receipt_gap import (
    KEYED,
    POLICIES,
    RETRY,
    Outage,
    Policy,
    World,
    frames,
    history,
    model,
    simulate,
)
from receipt_gap.model import luck
from receipt_gap_workflow.study.study_file import read_study
from strategies import extended_worlds, frozen_policies, original_worlds, policies


def test_hash_check_values():
    assert luck(0, 0, 0, 0) == 3722692480
    assert luck(1, 17, 3, 2) == 3270414741
    assert luck(4294967295, 39, 199, 3) == 4249504615


def test_frozen_outcomes_have_the_published_digest():
    lines = ["setting,seed,policy,delivered,duplicates,confirmed,credits,missed"]
    for point in read_study(ROOT / "config.yaml").settings:
        for seed in range(1, 65):
            for name, policy in POLICIES.items():
                outcome = simulate(replace(point.world, seed=seed), policy)
                lines.append(",".join(map(str, (point.name, seed, name, *outcome[:5]))))
    assert sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest() == PUBLISHED_DIGEST


@needs_reference
def test_other_worlds_of_the_original():
    rows = list(csv.DictReader((REFERENCE / "other-worlds.csv").read_text().splitlines()))
    assert len(rows) == 1200
    for row in rows:
        world = World(**{name: json.loads(row[name]) for name in list(row)[:10]})
        outcome = simulate(world, POLICIES[row["policy"]])
        assert list(outcome[:7]) == [int(row[name]) for name in outcome._fields[:7]], row


@needs_reference
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("run-default.json", "--seed 9001"),
        ("run-forgetful.json", "--seed 9002 --budget 100 --timeout 2 --retention 8 --reset-at 40"),
    ],
)
def test_every_frame_and_event_of_the_reference_runs(cli, name, options):
    assert json.loads(cli("world", "--json", *options.split()).out) == load(REFERENCE / name)


@given(original_worlds | extended_worlds, frozen_policies | policies())
@settings(max_examples=300)
def test_counts_add_up_and_nothing_stays_in_flight(world, policy):
    outcome, events = simulate(world, policy), history(world, policy)
    *_, last = frames(world, policy, events)
    seen = Counter(event.type for event in events)
    assert world.budget is None or outcome.credits <= world.budget
    assert outcome.confirmed <= outcome.delivered
    assert sum(last.effects) == outcome.delivered + outcome.duplicates
    assert all(getattr(last, name) == getattr(outcome, name) for name in outcome._fields[:7])
    arrivals = seen["delivered"] + seen["duplicate"] + seen["suppressed"]
    assert seen["send"] == seen["request-lost"] + arrivals
    assert arrivals == seen["ack-lost"] + seen["ack"] + seen["ack-ignored"]
    assert all(event.tick <= last.tick for event in events)


@given(original_worlds)
def test_keys_that_are_never_forgotten_mean_no_duplicate(world):
    assert simulate(replace(world, retention=0, reset_at=0), KEYED).duplicates == 0


@given(original_worlds)
def test_keyed_and_retry_send_alike_while_credits_do_not_bind(world):
    ample = replace(world, budget=2 * world.horizon)
    sends = [[e for e in history(ample, p) if e.type == "send"] for p in (KEYED, RETRY)]
    assert sends[0] == sends[1]


def sends_by_scanning(world, policy, events):
    """What the rules say the sender does, given its acknowledgements, with no queue or skipping."""
    sends, timeout = [], policy.timeout or world.timeout
    sent_at = {job: [] for job in range(world.jobs)}
    confirmed = set()

    def due(job):
        attempt = len(sent_at[job])
        low, high = policy.wait_before(attempt)
        return (
            sent_at[job][-1]
            + timeout
            + low
            + (luck(world.seed, job, attempt, 4) * (high - low + 1) >> 32)
        )

    for tick in range(1, world.horizon + 1):
        for event in events:
            if event.tick == tick and event.type in ("ack", "ack-ignored"):
                in_time = tick <= sent_at[event.job][event.attempt] + timeout
                confirmed |= {event.job} if in_time or policy.accepts_late_acks else set()
        jobs = [
            j for j, ticks in sent_at.items() if not ticks and 1 + j * world.job_interval <= tick
        ]
        jobs = jobs or [
            job
            for job, ticks in sent_at.items()
            if ticks and job not in confirmed and len(ticks) != policy.attempts and due(job) <= tick
        ]
        if jobs and (world.budget is None or (len(sends) + 1) * policy.cost <= world.budget):
            job = min(jobs, key=lambda job: sent_at[job][-1:])
            if policy.picks_at_random:
                job = jobs[luck(world.seed, tick, 0, 9) * len(jobs) >> 32]
            sent_at[job].append(tick)
            sends.append((tick, job))
    return sends


@given(extended_worlds, policies())
@settings(max_examples=200)
def test_skipping_ticks_changes_no_send(world, policy):
    events = history(world, policy)
    sends = [(event.tick, event.job) for event in events if event.type == "send"]
    assert sends == sends_by_scanning(world, policy, events)


def test_an_outage_loses_what_leaves_from_its_start_until_its_end():
    world = World(jobs=6, request_loss=0, request_outage=Outage(2, 5))
    lost = [e.tick for e in history(world, POLICIES["once"]) if e.type == "request-lost"]
    assert lost == [2, 3, 4]


@pytest.mark.parametrize(("timeout", "confirmed"), [(1, 0), (2, 1)])
def test_an_acknowledgement_is_late_only_after_the_timeout(timeout, confirmed):
    world = World(jobs=1, request_loss=0, ack_loss=0, delay=1, timeout=timeout)
    outcome = simulate(world, Policy("http", attempts=1, accepts_late_acks=False))
    assert (outcome.confirmed, outcome.unconfirmed) == (confirmed, 1 - confirmed)


def test_the_sender_is_handed_nothing_of_the_receiver_or_the_network(monkeypatch):
    senders = []
    send = model.Sender.send
    monkeypatch.setattr(model.Sender, "send", lambda s, tick: senders.append(s) or send(s, tick))
    simulate(World(seed=9001), KEYED)
    held = [*vars(senders[0]).values(), *senders[0].roll.args]
    assert not any(isinstance(x, model.Receiver | model.Network | World) for x in held)


def test_the_model_needs_only_the_standard_library():
    nodes = ast.walk(ast.parse(Path(model.__file__).read_text()))
    imports = [n for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
    modules = {getattr(n, "module", n.names[0].name).split(".")[0] for n in imports}
    assert modules and modules <= sys.stdlib_module_names


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="ack_loss must be from 0 to 1"):
        World(ack_loss=1.5)
    with pytest.raises(TypeError, match="jobs must be a whole number"):
        World(jobs=2.5)
    with pytest.raises(ValueError, match="needs a horizon"):
        simulate(World(horizon=None, budget=None), RETRY)
