"""The outcomes of model.py, compiled, for many seeds.

A suppressed request is acknowledged like any other, so the sender never depends on the receiver's
keys and an attempt's whole fate is known as it leaves. Only sends are therefore stepped through.
Small, regular worlds go to lockstep.py, which is faster still.
"""

from heapq import heappop, heappush
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from receipt_gap import lockstep
from receipt_gap.model import (
    ACK_LOSS,
    ACK_TRAVEL,
    CHOICE,
    HASH_RANGE,
    JITTER,
    NEVER,
    REQUEST_LOSS,
    REQUEST_TRAVEL,
    Outcome,
    Policy,
    World,
    most_sends,
    timeout_of,
)

Ints = NDArray[np.int64]


class _Leg(NamedTuple):
    lost_below: int
    outage_start: int
    outage_end: int
    loss_stream: int
    travel_stream: int


class _Rules(NamedTuple):
    """A world and a policy as plain integers, with NEVER for "no limit"."""

    jobs: int
    job_interval: int
    horizon: int
    most_sends: int
    attempts: int
    timeout: int
    longest_round_trip: int
    loop: int
    sends_per_key: int  # 1 if no request can ever meet its key
    retention: int
    reset_at: int
    at_random: bool
    request: _Leg
    ack: _Leg


def outcomes(world: World, policy: Policy, seeds: range) -> Ints:
    """A row for each field of Outcome, and a column for each of the consecutive `seeds`."""
    run = lockstep.counts if lockstep.suits(world, policy) else counts
    attempts, effects, arrivals, delivered, duplicated, confirmed = run(world, policy, seeds)
    measures = {
        "delivered": delivered,
        "duplicates": effects - delivered,
        "confirmed": confirmed,
        "credits": attempts.astype(np.int64) * policy.cost,
        "missed": world.jobs - delivered,
        "attempts": attempts,
        "suppressed": arrivals - effects,
        "unconfirmed": delivered - confirmed,
        "duplicated_jobs": duplicated,
    }
    return np.stack([measures[name] for name in Outcome._fields])


def counts(world: World, policy: Policy, seeds: range) -> NDArray[np.signedinteger[Any]]:
    """Rows of attempts, effects, arrivals, and delivered, duplicated and confirmed jobs."""
    timeout, delays = timeout_of(world, policy), world.delays
    request_outage, ack_outage = world.request_outage or (0, 0), world.ack_outage or (0, 0)
    rules = _Rules(
        jobs=world.jobs,
        job_interval=world.job_interval,
        horizon=world.horizon or NEVER - 1,
        most_sends=most_sends(world, policy),
        attempts=policy.attempts or NEVER,
        timeout=timeout,
        longest_round_trip=NEVER if policy.accepts_late_acks else timeout,
        loop=policy.loop,
        sends_per_key=(policy.sends_per_key or NEVER) if policy.keyed else 1,
        retention=world.retention or NEVER,
        reset_at=world.reset_at,
        at_random=policy.picks_at_random,
        request=_Leg(
            ceil(world.request_loss * HASH_RANGE), *request_outage, REQUEST_LOSS, REQUEST_TRAVEL
        ),
        ack=_Leg(ceil(world.ack_loss * HASH_RANGE), *ack_outage, ACK_LOSS, ACK_TRAVEL),
    )
    bands = np.array([delays.ends, delays.lows, delays.highs], np.int64)
    out = np.zeros((6, len(seeds)), np.int64)
    _run(rules, np.array(policy.waits, np.int64), bands, seeds.start, out)
    return out


@njit(inline="always")
def _luck(seed: int, a: int, b: int, stream: int) -> int:
    # Products wrap at 64 bits, which leaves their low 32 as they should be.
    x = seed ^ (a + 1) * 0x9E3779B1 ^ (b + 1) * 0x85EBCA6B ^ (stream + 1) * 0xC2B2AE35
    x &= 0xFFFFFFFF
    x = (x ^ x >> 16) * 0x7FEB352D & 0xFFFFFFFF
    x = (x ^ x >> 15) * 0x846CA68B & 0xFFFFFFFF
    return x ^ x >> 16


@njit(inline="always")
def _pick(roll: int, options: int) -> int:
    """roll * options >> 32, in two halves so that long waits do not overflow."""
    return roll * (options >> 16) + (roll * (options & 0xFFFF) >> 16) >> 16


@njit(inline="always")
def _landing(leg: _Leg, bands: Ints, seed: int, job: int, attempt: int, tick: int) -> int:
    """When a message that leaves at `tick` lands, or NEVER."""
    landing = NEVER
    in_outage = leg.outage_start <= tick < leg.outage_end
    if not in_outage and _luck(seed, job, attempt, leg.loss_stream) >= leg.lost_below:
        roll = _luck(seed, job, attempt, leg.travel_stream)
        band, last = 0, bands.shape[1] - 1
        while band < last:
            middle = (band + last) >> 1
            band, last = (band, middle) if roll < bands[0, middle] else (middle + 1, last)
        start = bands[0, band - 1] if band else 0
        spread = np.uint64(roll - start) * np.uint64(bands[2, band] - bands[1, band] + 1)
        landing = tick + bands[1, band] + np.int64(spread // np.uint64(bands[0, band] - start))
    return landing


@njit(inline="always")
def _wait(rules: _Rules, waits: Ints, seed: int, job: int, attempt: int) -> int:
    row, loop_start = attempt - 1, len(waits) - rules.loop
    if row >= len(waits):
        row = loop_start + (row - loop_start) % rules.loop
    low, high = waits[row, 0], waits[row, 1]
    wait: int = low + _pick(_luck(seed, job, attempt, JITTER), high - low + 1)
    return wait


@njit(inline="always")
def _mark(tree: Ints, job: int, change: int) -> None:
    """Add a job to, or drop it from, a Fenwick tree of candidates."""
    node = job + 1
    while node < len(tree):
        tree[node] += change
        node += node & -node


@njit(inline="always")
def _take(tree: Ints, index: int) -> int:
    """Drop and return the tree's index-th lowest job. The tree's length is a power of two."""
    job, step = 0, len(tree) >> 1
    while step:
        if tree[job + step] <= index:
            job += step
            index -= tree[job]
        step >>= 1
    _mark(tree, job, -1)
    return job


@njit(inline="always")
def _receive(
    rules: _Rules, requests: list[tuple[int, int, int]], gone_at: list[int], effects: Ints, by: int
) -> None:
    """Hand the receiver the keyed requests that have landed by a tick."""
    while requests and requests[0][0] <= by:
        tick, job, key = heappop(requests)
        if tick >= gone_at[key]:
            effects[job] += 1
            expiry = tick + rules.retention
            gone_at[key] = min(expiry, rules.reset_at) if tick < rules.reset_at else expiry


@njit(cache=True, nogil=True, error_model="numpy")
def _run(rules: _Rules, waits: Ints, bands: Ints, first_seed: int, out: Ints) -> None:
    jobs, at_random = rules.jobs, rules.at_random
    sends, effects = np.empty(jobs, np.int64), np.empty(jobs, np.int64)
    confirmed_at, key_of = np.empty(jobs, np.int64), np.empty(jobs, np.int64)
    is_due = np.empty(jobs, np.bool_)
    tree_size = 1
    while at_random and tree_size <= jobs:
        tree_size *= 2
    unsent_tree, due_tree = np.empty(tree_size, np.int64), np.empty(tree_size, np.int64)
    # The first items tell numba the lists' types, and are cleared before use.
    waiting = [(0, 0, 0)]  # a heap of (due tick, last send, job)
    oldest = [(0, 0)]  # a heap of (last send, job), for jobs that are due
    acks = [(0, 0)]  # a heap of (tick, job), to keep due_tree exact
    requests = [(0, 0, 0)]  # a heap of (tick, job, key)
    gone_at = [0]  # by key

    for column in range(out.shape[1]):
        seed = first_seed + column
        sends[:] = effects[:] = unsent_tree[:] = due_tree[:] = 0
        confirmed_at[:] = NEVER
        is_due[:] = False
        waiting.clear()
        oldest.clear()
        acks.clear()
        requests.clear()
        gone_at.clear()
        ready = started = due = attempts = arrivals = 0
        tick = 1
        while tick <= rules.horizon and attempts < rules.most_sends:
            while ready < jobs and 1 + ready * rules.job_interval <= tick:
                if at_random:
                    _mark(unsent_tree, ready, 1)
                ready += 1
            while waiting and waiting[0][0] <= tick:
                _, last_send, job = heappop(waiting)
                if not at_random:
                    heappush(oldest, (last_send, job))
                elif confirmed_at[job] > tick:
                    _mark(due_tree, job, 1)
                    is_due[job] = True
                    due += 1
            while acks and acks[0][0] <= tick:
                _, job = heappop(acks)
                if is_due[job]:
                    _mark(due_tree, job, -1)
                    is_due[job] = False
                    due -= 1
            while oldest and confirmed_at[oldest[0][1]] <= tick:
                heappop(oldest)

            if started < ready:
                job = started
                if at_random:
                    job = _take(unsent_tree, _pick(_luck(seed, tick, 0, CHOICE), ready - started))
                started += 1
            elif oldest:
                _, job = heappop(oldest)
            elif due:
                job = _take(due_tree, _pick(_luck(seed, tick, 0, CHOICE), due))
                is_due[job] = False
                due -= 1
            else:
                next_ready = 1 + ready * rules.job_interval if ready < jobs else NEVER
                tick = min(next_ready, waiting[0][0] if waiting else NEVER)
                continue

            attempt = sends[job]
            sends[job] += 1
            attempts += 1
            if rules.sends_per_key > 1 and attempt % rules.sends_per_key == 0:
                key_of[job] = len(gone_at)
                gone_at.append(0)
            arrival = _landing(rules.request, bands, seed, job, attempt, tick)
            if arrival < NEVER:
                arrivals += 1
                if rules.sends_per_key > 1:
                    _receive(rules, requests, gone_at, effects, tick)
                    heappush(requests, (arrival, job, key_of[job]))
                else:
                    effects[job] += 1
                ack = _landing(rules.ack, bands, seed, job, attempt, arrival)
                if ack < confirmed_at[job] and ack - tick <= rules.longest_round_trip:
                    confirmed_at[job] = ack
                    if at_random:
                        heappush(acks, (ack, job))
            if attempt + 1 < rules.attempts:
                retry_at = tick + rules.timeout + _wait(rules, waits, seed, job, attempt + 1)
                if retry_at < confirmed_at[job]:
                    heappush(waiting, (retry_at, tick, job))
            tick += 1

        _receive(rules, requests, gone_at, effects, NEVER)
        out[0, column], out[2, column] = attempts, arrivals
        for job in range(jobs):
            out[1, column] += effects[job]
            out[3, column] += effects[job] > 0
            out[4, column] += effects[job] > 1
            out[5, column] += confirmed_at[job] < NEVER
