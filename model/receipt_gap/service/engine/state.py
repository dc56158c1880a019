"""All that a run reads and writes, as records of whole numbers.

Interpreted, these are plain objects. Compiled, a Sim is one block of memory with the same fields,
of which only the pages in use are ever touched. Row 0 of a pool stands for "none".
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

from receipt_gap.clients import MAX_ROWS
from receipt_gap.service.distributions import MAX_BANDS
from receipt_gap.service.spec import MAX_JOBS, MAX_LAYERS

Small = Annotated[int, "fits in 32 bits"]
Row = Annotated[int, "is never negative"]  # so numba need not allow for an index from the end

NEVER = 2**61
LAST_TICK = 2**60
MAX_CALLS = 1_000_000
MAX_REQUESTS = 2_000_000
MAX_JOB_SENDS = 1_000_000
MAX_EVENTS = 3_000_000
MAX_LISTED_JOBS = 1_000_000
MAX_SEEDS = 2**15
MAX_STEPS = 1000
LATENCY_BUCKETS = 2**15
GUIDE_BITS = 12

# An attempt's answers. A failure's number is one more than its place in spec.RETRIABLE.
SUCCESS, TIMEOUT, UNAVAILABLE, ERROR, IN_PROGRESS, REFUSED = range(6)
# A call waits for an attempt's answer, sleeps until its next, or has ended.
WAITING, SLEEPING, ENDED = range(3)
# What a request does when its time comes.
ARRIVE, RESUME, FINISH, ANSWER = range(4)
ABSENT, CLAIMED, COMPLETED = range(3)
# Why a run was stopped.
TOO_MANY_CALLS, TOO_MANY_REQUESTS, TOO_MANY_JOB_SENDS, TOO_MUCH_WORK = range(1, 5)
TOO_MANY_EVENTS, TOO_LATE = range(5, 7)
# A run's totals: the nine measures, in the published model's order, and then its recovery.
DELIVERED, DUPLICATES, CONFIRMED, CREDITS, MISSED, ATTEMPTS, SUPPRESSED = range(7)
UNCONFIRMED, DUPLICATED_JOBS, RECOVERY, WATCHED, DRAINING, TOTALS = range(7, 13)
JOBS_A_BLOCK = 100


def rows(count: int, kind: type = int) -> Any:
    """A table of up to `count` rows, which start at zero."""
    return field(default_factory=partial(defaultdict, kind), metadata={"rows": (count, kind)})


@dataclass(slots=True)
class Table:
    """A distribution's bands. `guide` has the first band for each value of a roll's top bits."""

    is_constant: int = 0
    guide: Sequence[int] = rows(2**GUIDE_BITS + 1)
    ends: list[int] = rows(MAX_BANDS)
    lows: list[int] = rows(MAX_BANDS)
    widths: list[int] = rows(MAX_BANDS)


@dataclass(slots=True)
class Stretch:
    start: int = 0
    end: int = 0
    thousandths: int = 1000  # its factor


@dataclass(slots=True)
class LayerRules:
    attempts: int = 0
    timeout: int = 0
    deadline: int = 0
    retry_on: int = 0  # a bit for each answer
    hears_failures: int = 0
    accepts_late_acks: int = 0
    stops_when_abandoned: int = 0
    timeout_answer: int = 0
    succeeds_past_deadline: int = 0
    capacity: int = 0
    cost: int = 0
    refund: int = 0
    refund_after_retry: int = 0
    tokens: int = 0
    first_wait: int = 0  # its rows in the Sim's waits
    last_wait: int = 0
    first_timeout: Row = 0
    last_timeout: Row = 0


@dataclass(slots=True)
class DesignRules:
    reserves: int = 0
    reconciles: int = 0
    fences: int = 0
    releases_own: int = 0
    releases_any: int = 0
    stores_errors: int = 0
    rolls_back_claim: int = 0
    rolls_back_effect: int = 0
    holds: int = 0
    acknowledges: int = 0
    forwards_key: int = 0
    stores: int = 1
    lease: int = 0
    retention: int = 0
    reset_at: int = 0


@dataclass(slots=True)
class Job:
    luck: int = 0
    ready: int = 0
    latency: int = 0  # NEVER until it is confirmed
    first_heard: int = 0  # when it was confirmed, or an attempt first failed
    ended: int = 0
    retried: Small = 0
    number: Small = 0
    sends: Small = 0
    waits: Small = 0
    keys: Small = 0
    effects: Small = 0
    suppressed: Small = 0
    confirmed: Small = 0


@dataclass(slots=True)
class Block:
    """Some consecutive jobs, and how many of them had trouble."""

    jobs: int = 0
    retried: Small = 0
    failed: Small = 0
    last_troubled: int = 0  # when the last such job was ready


@dataclass(slots=True)
class Entry:
    at: int = 0
    order: int = 0  # breaks ties, and has the row that is due in its low bits


@dataclass(slots=True)
class Call:
    due_at: int = 0  # its timer, as an Entry has it
    due_order: int = 0
    deadline: int = 0
    job: Row = 0  # the row of the job's outermost call, which is also the job's own row
    layer: Row = 0
    parent: Row = 0  # or, once free, the next free row
    parent_attempt: Small = 0
    attempts: Small = 0
    state: Small = 0
    last_answer: Small = 0
    succeeded: Small = 0
    users: Small = 0  # its timer, inner calls and requests; with none left it is freed
    timer: Small = 0  # its timer's place, if it has one
    earlier: Row = 0  # its neighbours among its layer's timeouts
    later: Row = 0
    key: Small = 0
    keeper: Row = 0  # the call that the receiver's records of its key hang from
    records: Row = 0
    forwarded: Small = 0  # whether the provider has seen its key


@dataclass(slots=True)
class Request:
    call: Row = 0
    attempt: Small = 0
    number: Small = 0  # among its job's sends
    stage: Small = 0
    answer: Small = 0
    record: Row = 0
    store: Small = 0
    next: Row = 0  # in the queue, the immediate messages or the free rows


@dataclass(slots=True)
class Record:
    written: int = 0
    until: int = 0  # when a claim lapses, or a completed record goes
    owner_ends: int = 0
    state: Small = 0
    owner: Small = 0
    answer: Small = 0
    store: Small = 0
    next: Row = 0


@dataclass(slots=True)
class Pool:
    used: Row = 0
    free: Row = 0


@dataclass(slots=True)
class Step:
    ready: int = 0
    sends: int = 0
    confirmed: int = 0
    duplicates: int = 0
    queue_change: int = 0


@dataclass(slots=True)
class Event:
    tick: int = 0
    until: int = 0
    type: Small = 0
    job: Small = 0
    layer: Small = 0
    attempt: Small = 0
    answer: Small = 0
    key: Small = 0
    store: Small = 0


@dataclass(slots=True)
class Sim:
    # The world and the stack.
    job_count: int = 0
    job_interval: int = 0
    arrives_at_random: int = 0
    jobs_meet: int = 0
    horizon: int = 0
    affordable: int = 0
    cost: int = 0
    request_lost_below: int = 0
    ack_lost_below: int = 0
    least_delay: int = 0
    unavailable_below: int = 0
    early_error_below: int = 0
    late_error_below: int = 0
    crash_below: int = 0
    early_crash_below: int = 0
    crashes_silently: int = 0
    error_answer: int = 0
    workers: int = 0
    queue_room: int = 0
    drops_abandoned: int = 0
    disturbed_at: int = 0
    calm_at: int = 0  # when the last disturbance ends
    surge_length: int = 0  # on the clock that jobs arrive by
    innermost: int = 0
    key_depth: int = 0
    keeper_depth: int = 0
    surge: Stretch = field(default_factory=Stretch)
    slowdown: Stretch = field(default_factory=Stretch)
    pause: Stretch = field(default_factory=Stretch)
    request_outage: Stretch = field(default_factory=Stretch)
    ack_outage: Stretch = field(default_factory=Stretch)
    design: DesignRules = field(default_factory=DesignRules)
    layers: list[LayerRules] = rows(MAX_LAYERS, LayerRules)

    # What is asked for.
    first_seed: int = 0
    seed_count: int = 0
    step_count: int = 0
    work_limit: int = 0
    watches_from: int = 0  # the jobs whose events are recorded
    watches_to: int = 0
    lists_jobs: int = 0

    # A run in progress.
    seed_luck: int = 0
    now: int = 0
    order: int = 0
    work: int = 0
    trouble: int = 0
    started: int = 0
    next_ready: int = 0
    last_ready: int = 0
    arrival_clock: int = 0
    arrival_fraction: int = 0
    busy: int = 0
    queued: int = 0
    queue_head: Row = 0
    queue_tail: Row = 0
    cleared_at: int = 0
    earlier_jobs: int = 0  # that were ready before the calm
    earlier_open: int = 0
    earlier_ended: int = 0
    late_queue: int = 0  # its length when a quarter of the later jobs were still to come
    last_queue: int = 0
    before: Block = field(default_factory=Block)
    timer_count: Row = 0
    message_count: Row = 0
    first_immediate: Row = 0
    last_immediate: Row = 0
    call_pool: Pool = field(default_factory=Pool)
    request_pool: Pool = field(default_factory=Pool)
    record_pool: Pool = field(default_factory=Pool)
    totals: list[int] = rows(TOTALS)

    # What is measured, over all the seeds.
    step_shift: int = 0  # a step of the timeline is 2^this ticks
    most_job_sends: int = 0
    unanswered: int = 0
    longest_latency: int = 0
    event_count: int = 0
    timeline: list[Step] = rows(MAX_STEPS, Step)
    latencies: list[int] = rows(LATENCY_BUCKETS)
    outcomes: list[int] = rows(MAX_SEEDS * TOTALS)
    jobs_by_sends: list[int] = rows(MAX_JOB_SENDS + 2)
    jobs_by_duplicates: list[int] = rows(MAX_JOB_SENDS + 2)
    jobs_by_suppressed: list[int] = rows(MAX_JOB_SENDS + 2)
    events: list[Event] = rows(MAX_EVENTS, Event)
    listed: list[Job] = rows(MAX_LISTED_JOBS, Job)

    # The large tables. A pool has a few rows past its limit, for the step that overfills it.
    blocks: list[Block] = rows(MAX_JOBS // JOBS_A_BLOCK + 1, Block)
    gaps: Table = field(default_factory=Table)
    delay: Table = field(default_factory=Table)
    processing: Table = field(default_factory=Table)
    shortest_waits: list[int] = rows(MAX_LAYERS * MAX_ROWS)
    wait_options: list[int] = rows(MAX_LAYERS * MAX_ROWS)
    jobs: list[Job] = rows(MAX_CALLS + 2 * MAX_LAYERS, Job)
    calls: list[Call] = rows(MAX_CALLS + 2 * MAX_LAYERS, Call)
    timers: list[Entry] = rows(MAX_CALLS + 2 * MAX_LAYERS, Entry)
    requests: list[Request] = rows(MAX_REQUESTS + 3, Request)
    messages: list[Entry] = rows(MAX_REQUESTS + 3, Entry)
    records: list[Record] = rows(MAX_REQUESTS + MAX_CALLS + 3, Record)
