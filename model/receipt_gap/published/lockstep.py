"""The kernel's fast path: many seeds stepped together, so that the compiler vectorises them.

It takes worlds in which every job is ready at once and every retry waits alike. Each inner loop
runs over LANES seeds with no branch. numba widens an operator's result to 64 bits, which would
halve the lanes of a vector, so the hash uses ufuncs, which keep 32, and other values are cast back.
A block's fields lie in one array at constant offsets, so the compiler sees that none overlap.
"""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from receipt_gap.jit import compile_cached
from receipt_gap.model import Policy, World, most_sends, timeout_of

Block = NDArray[np.int32]
i32: Any = np.int32
u32: Any = np.uint32
times, shift, xor = np.multiply, np.right_shift, np.bitwise_xor

# Not imported, since numba's cache would keep a constant that another file has changed.
HASH_RANGE = 2**32
REQUEST_LOSS, ACK_LOSS, REQUEST_TRAVEL, ACK_TRAVEL, CHOICE = 0, 1, 2, 3, 9

LANES = 128
FAR = 2**29  # stands for "never": past every tick, and twice it still fits
MAX_JOBS, MAX_HORIZON, MAX_DELAY = 4096, 2**28, 2**16 - 1
MAX_RANDOM_JOBS, MAX_RANDOM_TICKS = 32, 1024  # a job is a bit, and a tick is a row

# A block's fields. The first six are the rows that `counts` returns.
ATTEMPTS, EFFECTS, ARRIVALS, DELIVERED, DUPLICATED, CONFIRMED = range(0, 6 * LANES, LANES)
CLOCK, UNSENT, DUE, ACKED, JOB, BIT, ATTEMPT, ACK_AT, FIELDS = range(6 * LANES, 15 * LANES, LANES)
# The fields of one job, when jobs are retried in turn.
RETRY_AT, CONFIRMED_AT, KEY_GONE_AT, JOB_EFFECTS, JOB_FIELDS = range(0, 5 * LANES, LANES)


class _Rules(NamedTuple):
    jobs: int
    horizon: int
    most_sends: int
    attempts: int
    gap: int  # from a send to its retry
    longest_round_trip: int
    delay: int
    request_lost_below: int
    ack_lost_below: int
    keyed: bool
    retention: int
    reset_at: int


def _gap(world: World, policy: Policy) -> int:
    return timeout_of(world, policy) + policy.waits[0][0]


def suits(world: World, policy: Policy) -> bool:
    wait = policy.waits[0][0]
    if (
        not isinstance(world.delay, int)
        or world.horizon is None
        or any((world.job_interval, world.request_outage, world.ack_outage, policy.sends_per_key))
        or any(row != (wait, wait) for row in policy.waits)
    ):
        return False
    if policy.picks_at_random:
        ticks = world.horizon + 2 * world.delay
        return world.jobs <= MAX_RANDOM_JOBS and ticks <= MAX_RANDOM_TICKS and not policy.keyed
    # Keys are judged as requests leave, which is right unless one can overtake an earlier one.
    forgets = policy.keyed and (world.retention or world.reset_at)
    if forgets and world.delay - 1 > _gap(world, policy):
        return False
    return world.jobs <= MAX_JOBS and world.horizon <= MAX_HORIZON and world.delay <= MAX_DELAY


def counts(world: World, policy: Policy, seeds: range) -> NDArray[np.signedinteger[Any]]:
    """As kernel.counts, for a world and policy that `suits` accepts."""
    assert world.horizon and isinstance(world.delay, int)
    rules = _Rules(
        jobs=world.jobs,
        horizon=world.horizon,
        most_sends=min(most_sends(world, policy), FAR),
        attempts=min(policy.attempts or FAR, FAR),
        gap=min(_gap(world, policy), world.horizon),
        longest_round_trip=FAR if policy.accepts_late_acks else min(timeout_of(world, policy), FAR),
        delay=world.delay,
        request_lost_below=ceil(world.request_loss * HASH_RANGE),
        ack_lost_below=ceil(world.ack_loss * HASH_RANGE),
        keyed=policy.keyed,
        retention=min(world.retention or FAR, FAR),
        reset_at=min(world.reset_at, FAR),
    )
    out = np.empty((6, ceil(len(seeds) / LANES) * LANES), np.int32)
    (_retry_at_random if policy.picks_at_random else _retry_in_turn)(rules, seeds.start, out)
    return out[:, : len(seeds)]


@intrinsic
def _count_bits(_context: Any, _value: Any) -> Any:
    return types.uint32(types.uint32), lambda _, builder, __, args: builder.ctpop(args[0])


@njit(inline="always")
def _luck(seed: Any, a: Any, b: Any, stream: int) -> Any:
    x = xor(times(u32(a + 1), u32(0x9E3779B1)), times(u32(b + 1), u32(0x85EBCA6B)))
    x = xor(seed, xor(x, u32((stream + 1) * 0xC2B2AE35)))
    x = times(xor(x, shift(x, u32(16))), u32(0x7FEB352D))
    x = times(xor(x, shift(x, u32(15))), u32(0x846CA68B))
    return xor(x, shift(x, u32(16)))


@njit(inline="always")
def _pick(roll: Any, options: Any) -> Any:
    """roll * options >> 32 without leaving 32 bits, for options below 2**16."""
    low = shift(times(u32(roll & 0xFFFF), u32(options)), u32(16))
    return i32(shift(np.add(times(shift(roll, u32(16)), u32(options)), low), u32(16)))


@njit(inline="always")
def _spared(roll: Any, lost_below: int) -> Any:
    return (roll >= u32(lost_below)) & (lost_below < HASH_RANGE)


@njit(inline="always")
def _fate(rules: _Rules, seed: Any, job: Any, attempt: Any) -> Any:
    """Whether an attempt arrives, after how long, whether it confirms, and after how long."""
    arrives = _spared(_luck(seed, job, attempt, REQUEST_LOSS), rules.request_lost_below)
    answered = _spared(_luck(seed, job, attempt, ACK_LOSS), rules.ack_lost_below)
    out = i32(1 + _pick(_luck(seed, job, attempt, REQUEST_TRAVEL), rules.delay))
    round_trip = i32(out + 1 + _pick(_luck(seed, job, attempt, ACK_TRAVEL), rules.delay))
    confirms = arrives & answered & (round_trip <= i32(rules.longest_round_trip))
    return arrives, out, confirms, round_trip


@njit(inline="always")
def _store(block: Block, out: Block, column: int) -> None:
    for row in range(6):
        target = out[row, column : column + LANES]
        for lane in range(LANES):
            target[lane] = block[row * LANES + lane]


@compile_cached(nogil=True, error_model="numpy")
def _retry_in_turn(rules: _Rules, first_seed: int, out: Block) -> None:
    """With one gap for all retries, "oldest first" goes round the jobs in order.

    So every seed is at the same job and attempt at each step, and only their clocks differ.
    """
    block = np.empty(FIELDS, np.int32)
    all_jobs = np.empty((rules.jobs, JOB_FIELDS), np.int32)
    open_jobs = np.empty(rules.jobs, np.int64)
    for column in range(0, out.shape[1], LANES):
        block[:] = 0
        for job in range(rules.jobs):
            fields = all_jobs[job]
            for lane in range(LANES):
                fields[RETRY_AT + lane] = fields[KEY_GONE_AT + lane] = 0
                fields[CONFIRMED_AT + lane], fields[JOB_EFFECTS + lane] = FAR, 0
            open_jobs[job] = job
        attempt, open_count = 0, rules.jobs
        while open_count and attempt < rules.attempts:
            this_round, open_count = open_count, 0
            for index in range(this_round):
                job = open_jobs[index]
                if _send_job(rules, first_seed + column, job, attempt, block, all_jobs[job]):
                    open_jobs[open_count] = job
                    open_count += 1
            attempt += 1
        for job in range(rules.jobs):
            fields = all_jobs[job]
            for lane in range(LANES):
                effects = fields[JOB_EFFECTS + lane]
                block[EFFECTS + lane] += effects
                block[DELIVERED + lane] += effects > 0
                block[DUPLICATED + lane] += effects > 1
                block[CONFIRMED + lane] += fields[CONFIRMED_AT + lane] < FAR
        _store(block, out, column)


@njit(error_model="numpy")
def _send_job(
    rules: _Rules, first_seed: int, job: int, attempt: int, block: Block, fields: Block
) -> bool:
    """Make one attempt at a job in each lane that wants to. True if any may want another."""
    horizon, affordable, reset_at = i32(rules.horizon), i32(rules.most_sends), i32(rules.reset_at)
    still_open = False
    for lane in range(LANES):
        arrives, out, confirms, round_trip = _fate(rules, u32(first_seed + lane), job, attempt)
        clock, attempts = block[CLOCK + lane], block[ATTEMPTS + lane]
        confirmed_at, gone_at = fields[CONFIRMED_AT + lane], fields[KEY_GONE_AT + lane]
        tick = max(i32(clock + 1), fields[RETRY_AT + lane])
        sends = (tick < confirmed_at) & (tick <= horizon) & (attempts < affordable)
        arrival, retry_at = i32(tick + out), i32(tick + rules.gap)
        acts = sends & arrives & (arrival >= gone_at)
        expiry = i32(arrival + rules.retention)
        expiry = min(expiry, reset_at if arrival < reset_at else expiry)
        confirmed_at = min(confirmed_at, i32(tick + round_trip) if sends & confirms else i32(FAR))
        block[CLOCK + lane] = max(clock, tick if sends else i32(0))
        block[ATTEMPTS + lane] = attempts + sends
        block[ARRIVALS + lane] += sends & arrives
        fields[RETRY_AT + lane] = retry_at if sends else i32(FAR)
        fields[CONFIRMED_AT + lane] = confirmed_at
        fields[KEY_GONE_AT + lane] = max(gone_at, expiry if acts & rules.keyed else i32(0))
        fields[JOB_EFFECTS + lane] += acts
        still_open |= sends & (retry_at < confirmed_at)
    return still_open


@njit(inline="always")
def _halve(bits: Any, index: Any, position: Any, width: int) -> Any:
    """One step of a binary search for the index-th set bit."""
    below = _count_bits(np.bitwise_and(shift(bits, position), u32((1 << width) - 1)))
    above = index >= below
    index = np.subtract(index, below if above else u32(0))
    return index, xor(position, u32(width) if above else u32(0))


@compile_cached(nogil=True, error_model="numpy")
def _retry_at_random(rules: _Rules, first_seed: int, out: Block) -> None:
    """Every seed is at the same tick, and a set of jobs is the bits of a word."""
    block = np.empty(FIELDS, np.int32)
    sends = np.empty(MAX_RANDOM_JOBS * LANES, np.int32)
    retries = np.empty((rules.horizon + rules.gap + 1, LANES), np.int32)  # by tick
    acks = np.empty((rules.horizon + 2 * rules.delay + 1, LANES), np.int32)  # by tick
    for column in range(0, out.shape[1], LANES):
        seed = first_seed + column
        block[:] = 0
        block[UNSENT : UNSENT + LANES] = i32((1 << rules.jobs) - 1)
        sends.fill(0)
        retries.fill(0)
        acks.fill(0)
        for tick in range(1, rules.horizon + 1):
            if not _choose_job(rules, seed, tick, block, retries[tick], acks[tick]):
                break
            # Each lane has a job of its own, so these two short loops stay scalar.
            for lane in range(LANES):
                cell = u32(block[JOB + lane] * LANES + lane)
                block[ATTEMPT + lane] = attempt = sends[cell]
                sends[cell] = attempt + (block[BIT + lane] != 0)
            _send_chosen(rules, seed, tick, block, retries[tick + rules.gap])
            for lane in range(LANES):
                acks[u32(block[ACK_AT + lane]), lane] |= block[BIT + lane]
        for lane in range(LANES):
            block[EFFECTS + lane] = block[ARRIVALS + lane]
            block[DELIVERED + lane] = _count_bits(u32(block[DELIVERED + lane]))
            block[DUPLICATED + lane] = _count_bits(u32(block[DUPLICATED + lane]))
            block[CONFIRMED + lane] = _count_bits(u32(block[CONFIRMED + lane]))
        _store(block, out, column)


@njit(error_model="numpy")
def _choose_job(
    rules: _Rules, first_seed: int, tick: int, block: Block, retries: Block, acks: Block
) -> bool:
    """Set each lane's JOB, and its BIT, which is 0 if it sends nothing. False once all are done."""
    every_job, still_open = i32((1 << rules.jobs) - 1), False
    for lane in range(LANES):
        acked, unsent = i32(block[ACKED + lane] | acks[lane]), block[UNSENT + lane]
        due = i32((block[DUE + lane] | retries[lane]) & ~acked)
        affordable = block[ATTEMPTS + lane] < i32(rules.most_sends)
        candidates = u32(unsent if unsent else due)
        index = _pick(_luck(u32(first_seed + lane), tick, 0, CHOICE), _count_bits(candidates))
        index, job = _halve(candidates, u32(index), u32(0), 16)
        index, job = _halve(candidates, index, job, 8)
        index, job = _halve(candidates, index, job, 4)
        index, job = _halve(candidates, index, job, 2)
        index, job = _halve(candidates, index, job, 1)
        bit = i32(candidates & np.left_shift(u32(1), u32(job & 31))) if affordable else i32(0)
        block[JOB + lane], block[BIT + lane], block[ACKED + lane] = job, bit, acked
        block[UNSENT + lane], block[DUE + lane] = unsent & ~bit, due & ~bit
        still_open |= affordable & (acked != every_job)
    return still_open


@njit(error_model="numpy")
def _send_chosen(rules: _Rules, first_seed: int, tick: int, block: Block, retries: Block) -> None:
    """Send each lane's job. ACK_AT is tick 0, which nobody reads, if no answer comes."""
    for lane in range(LANES):
        job, bit, attempt = block[JOB + lane], block[BIT + lane], block[ATTEMPT + lane]
        arrives, _, confirms, round_trip = _fate(rules, u32(first_seed + lane), job, attempt)
        arrived = bit if arrives else i32(0)
        block[ATTEMPTS + lane] += bit != 0
        block[ARRIVALS + lane] += arrived != 0
        block[DUPLICATED + lane] |= block[DELIVERED + lane] & arrived
        block[DELIVERED + lane] |= arrived
        block[CONFIRMED + lane] |= bit if confirms else i32(0)
        block[ACK_AT + lane] = i32(tick + round_trip) if confirms else i32(0)
        retries[lane] = bit if i32(attempt + 1) < i32(rules.attempts) else i32(0)
