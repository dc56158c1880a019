"""The outcomes of model.py, compiled, for many seeds.

A suppressed request is acknowledged like any other, so the sender never depends on the receiver's
keys and an attempt's whole fate is known as it leaves. Only sends are therefore stepped through.
Small, regular worlds go to lockstep.py, which is faster still.
"""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from receipt_gap.jit import compile_cached
from receipt_gap.model import Outcome, Policy, World, most_sends, timeout_of
from receipt_gap.published import lockstep

Ints = NDArray[np.int64]

# Not imported, since numba's cache would keep a constant that another file has changed.
HASH_RANGE, NEVER = 2**32, 2**61
REQUEST_LOSS, ACK_LOSS, REQUEST_TRAVEL, ACK_TRAVEL, JITTER, CHOICE = 0, 1, 2, 3, 4, 9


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


class _Scratch(NamedTuple):
    """Working memory. A heap's rows are (tick, value), and row 0 holds its size."""

    sends: Ints
    last_send: Ints
    effects: Ints
    confirmed_at: Ints
    key_of: Ints  # by job: its present key's row in `keys`
    is_due: Ints
    unsent_tree: Ints
    due_tree: Ints
    waiting: Ints  # a heap of (due tick, job)
    oldest: Ints  # a heap of (last send, job), for jobs that are due
    acks: Ints  # a heap of (landing, job), to keep due_tree exact
    requests: Ints  # a heap of (landing, key)
    keys: Ints  # rows of (the tick from which it is gone, job)

    @classmethod
    def sized(cls, jobs: int, at_random: bool, room: int) -> "_Scratch":
        tree = 1 << jobs.bit_length() if at_random else 0
        shapes = [(jobs,)] * 6 + [(tree,)] * 2 + [(jobs + 1, 2)] * 2 + [(room + 1, 2)] * 3
        return cls(*(np.empty(shape, np.int64) for shape in shapes))


def outcomes(world: World, policy: Policy, seeds: range, out: Ints | None = None) -> Ints:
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
    return np.stack([measures[name] for name in Outcome._fields], out=out)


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
    waits, out = np.array(policy.waits, np.int64), np.empty((6, len(seeds)), np.int64)
    done, room = 0, world.jobs
    while done < len(seeds):  # a run that outgrows its room starts again with more
        room *= 2
        scratch = _Scratch.sized(world.jobs, policy.picks_at_random, room)
        done = _run_seeds(rules, waits, bands, scratch, seeds.start, done, out)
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
def _push(heap: Ints, tick: int, value: int) -> None:
    heap[0, 0] = row = heap[0, 0] + 1
    while row > 1 and heap[row >> 1, 0] > tick:
        heap[row, 0], heap[row, 1] = heap[row >> 1, 0], heap[row >> 1, 1]
        row >>= 1
    heap[row, 0], heap[row, 1] = tick, value


@njit(inline="always")
def _pop(heap: Ints) -> int:
    """The earliest row's value."""
    value: int = heap[1, 1]
    last, row = heap[0, 0], 1
    heap[0, 0] = last - 1
    while 2 * row < last:
        child = 2 * row + (heap[2 * row + 1, 0] < heap[2 * row, 0])
        if heap[child, 0] >= heap[last, 0]:
            break
        heap[row, 0], heap[row, 1] = heap[child, 0], heap[child, 1]
        row = child
    heap[row, 0], heap[row, 1] = heap[last, 0], heap[last, 1]
    return value


@njit(inline="always")
def _earliest(heap: Ints) -> int:
    tick: int = heap[1, 0] if heap[0, 0] else NEVER
    return tick


@njit(inline="always")
def _receive(rules: _Rules, requests: Ints, keys: Ints, effects: Ints, by: int) -> None:
    """Hand the receiver the keyed requests that have landed by a tick."""
    while _earliest(requests) <= by:
        tick = _earliest(requests)
        key = _pop(requests)
        if tick >= keys[key, 0]:
            effects[keys[key, 1]] += 1
            expiry = tick + rules.retention
            keys[key, 0] = min(expiry, rules.reset_at) if tick < rules.reset_at else expiry


# Nothing is allocated in here, so numba's reference counting is switched off.
@compile_cached(nogil=True, error_model="numpy", _nrt=False)
def _run_seeds(
    rules: _Rules, waits: Ints, bands: Ints, scratch: _Scratch, first: int, done: int, out: Ints
) -> int:
    """Fills `out` from column `done`, and returns how far it got before room ran out."""
    sends, last_send, effects, confirmed_at, key_of, is_due = scratch[:6]
    unsent_tree, due_tree, waiting, oldest, acks, requests, keys = scratch[6:]
    jobs, at_random, room = rules.jobs, rules.at_random, len(keys) - 1
    for column in range(done, out.shape[1]):
        seed = first + column
        sends[:] = effects[:] = is_due[:] = unsent_tree[:] = due_tree[:] = 0
        confirmed_at[:] = NEVER
        waiting[0, 0] = oldest[0, 0] = acks[0, 0] = requests[0, 0] = 0
        ready = started = due = attempts = arrivals = key_count = 0
        tick = 1
        while tick <= rules.horizon and attempts < rules.most_sends:
            while ready < jobs and 1 + ready * rules.job_interval <= tick:
                if at_random:
                    _mark(unsent_tree, ready, 1)
                ready += 1
            while _earliest(waiting) <= tick:
                job = _pop(waiting)
                if not at_random:
                    _push(oldest, last_send[job], job)
                elif confirmed_at[job] > tick:
                    _mark(due_tree, job, 1)
                    is_due[job] = 1
                    due += 1
            while _earliest(acks) <= tick:
                job = _pop(acks)
                if is_due[job]:
                    _mark(due_tree, job, -1)
                    is_due[job] = 0
                    due -= 1
            while oldest[0, 0] and confirmed_at[oldest[1, 1]] <= tick:
                _pop(oldest)

            if started < ready:
                job = started
                if at_random:
                    job = _take(unsent_tree, _pick(_luck(seed, tick, 0, CHOICE), ready - started))
                started += 1
            elif oldest[0, 0]:
                job = _pop(oldest)
            elif due:
                job = _take(due_tree, _pick(_luck(seed, tick, 0, CHOICE), due))
                is_due[job] = 0
                due -= 1
            else:
                next_ready = 1 + ready * rules.job_interval if ready < jobs else NEVER
                tick = min(next_ready, _earliest(waiting))
                continue

            if max(key_count, acks[0, 0], requests[0, 0]) == room:
                return column
            attempt = sends[job]
            sends[job], last_send[job] = attempt + 1, tick
            attempts += 1
            if rules.sends_per_key > 1 and attempt % rules.sends_per_key == 0:
                key_of[job], keys[key_count, 0], keys[key_count, 1] = key_count, 0, job
                key_count += 1
            arrival = _landing(rules.request, bands, seed, job, attempt, tick)
            if arrival < NEVER:
                arrivals += 1
                if rules.sends_per_key > 1:
                    _receive(rules, requests, keys, effects, tick)
                    _push(requests, arrival, key_of[job])
                else:
                    effects[job] += 1
                ack = _landing(rules.ack, bands, seed, job, attempt, arrival)
                if ack < confirmed_at[job] and ack - tick <= rules.longest_round_trip:
                    confirmed_at[job] = ack
                    if at_random:
                        _push(acks, ack, job)
            if attempt + 1 < rules.attempts:
                retry_at = tick + rules.timeout + _wait(rules, waits, seed, job, attempt + 1)
                if retry_at < confirmed_at[job]:
                    _push(waiting, retry_at, job)
            tick += 1

        _receive(rules, requests, keys, effects, NEVER - 1)
        out[:, column] = 0
        out[0, column], out[2, column] = attempts, arrivals
        for job in range(jobs):
            out[1, column] += effects[job]
            out[3, column] += effects[job] > 0
            out[4, column] += effects[job] > 1
            out[5, column] += confirmed_at[job] < NEVER
    return len(out[0])
