"""A run in progress, and the Sim that holds it with its rules and its measurements."""

from dataclasses import dataclass

from receipt_gap.service.engine.measurements import Measurements
from receipt_gap.service.engine.portable import Int16, Int32, Row, part, rows, zero_if_plain
from receipt_gap.service.engine.rules import MAX_ALL_LAYERS, MAX_GUARDS, Rules
from receipt_gap.service.graph import MAX_EFFECTS, MAX_SLOTS
from receipt_gap.service.mechanisms import rate_limit
from receipt_gap.service.mechanisms.guards import GuardMarks, Guards
from receipt_gap.service.spec import MAX_JOBS, MAX_SERVICES

LAST_TICK = 2**60
MAX_CALLS = 1_000_000
MAX_REQUESTS = 2_000_000
JOBS_PER_BLOCK = 100
MAX_OPEN_SLOTS = 2**24
SECONDS_KEPT = 2**11
_SPARE = 64  # rows past a pool's limit, for the step that overfills it

# A call waits for an attempt's answer, sleeps until its next, or has ended.
# It is rejected for the moment between its breaker's refusing an attempt, and its acting on that.
WAITING, SLEEPING, ENDED, REJECTED = range(4)
# What a request does when its message lands, or its timer is due.
ARRIVE, RESUME, GO_ON, ANSWERED, RUNNING, PARKED, IN_LINE = range(7)
ABSENT, CLAIMED, COMPLETED = range(3)
# Why a run was stopped.
TOO_MANY_CALLS, TOO_MANY_REQUESTS, TOO_MANY_JOB_SENDS, TOO_MUCH_WORK = range(1, 5)
TOO_MANY_EVENTS, TOO_LATE, NEVER_ANSWERED = range(5, 8)


@dataclass(slots=True)
class HeapEntry:
    at: int = 0
    order: int = 0  # breaks ties, and says whose it is in its low bits


@dataclass(slots=True)
class Timer:
    at: int = 0
    order: int = 0
    place: Int32 = 0  # in the heap, or minus one more than its list; 0 if it is not set
    earlier: Row = 0  # the owners of its neighbours in a list
    later: Row = 0


@dataclass(slots=True)
class Job:
    ready: int = 0
    latency: int = 0  # NEVER until it is confirmed
    number: Int32 = 0
    call: Row = 0  # its outermost, or once free, the next free row
    sends: Int32 = 0  # on all links
    open_sends: Int32 = 0  # of those, the ones that have not ended
    keys: Int32 = 0
    effects: Int32 = 0
    suppressed: Int32 = 0
    admissions: Int32 = 0
    risky_call: Row = zero_if_plain()
    cancellable: Row = zero_if_plain()  # the first of its running requests that would be
    first_fault: Int16 = 0
    risky_fault: Int16 = (
        0  # the first fault that may have followed work, unless that proved harmless
    )
    obstacle: Int16 = 0  # the gap that its retries last met
    retried: Int16 = 0


@dataclass(slots=True)
class JobTimes:
    """Kept only where there is a disturbance to recover from."""

    first_heard: int = 0  # when an attempt first failed
    ended: int = 0


@dataclass(slots=True)
class EffectSlot:
    """One effect of one job, or of one of its items."""

    count: Int32 = 0
    since: Int32 = 0  # the job's admissions when it first happened
    admission: Int32 = 0  # of the run that last caused it, and the gap that let that in
    gap: Int32 = 0


@dataclass(slots=True)
class Call:
    timer: Timer = part(Timer)
    deadline: int = 0
    key: int = 0
    job: Row = 0
    layer: Row = 0
    parent: Row = 0  # or, once free, the next free row
    parent_attempt: Int32 = 0
    attempts: Int32 = 0
    references: Int32 = 0  # its timer, inner calls and requests; with none left it is freed
    key_owner: Row = 0  # the call that made its key, from which the records of that key hang
    records: Row = 0
    origin: Row = 0  # the outermost call on its link
    state: Int16 = 0
    last_answer: Int16 = 0
    succeeded: Int16 = 0
    did_no_work: Int16 = 0  # its open attempt was lost or refused
    # Only an origin has the rest.
    link_seed: int = 0
    sends: Int32 = 0
    waits: Int32 = 0


@dataclass(slots=True)
class CallExtras:
    """The rest of a call, which a plain study does without, unless it has guards."""

    marks: GuardMarks = part(GuardMarks)
    attempt_ends: int = zero_if_plain()  # whatever its heartbeats and its deadline
    clock_stopped_at: int = (
        zero_if_plain()
    )  # while its open attempt waits for a worker, and otherwise 0
    retry_after: int = zero_if_plain()  # that came with its last answer
    open_branches: Int32 = zero_if_plain()
    first_slot: Int32 = zero_if_plain()
    waiter: Row = zero_if_plain()  # the request whose handler waits for it
    is_orphan: Int16 = zero_if_plain()


@dataclass(slots=True)
class Request:
    link_seed: int = 0
    began: int = 0
    call: Row = 0
    job: Row = 0
    attempt: Int32 = 0
    number: Int32 = 0  # among its link's sends, which picks its luck
    key: Int32 = 0
    step: Row = 0
    record: Row = 0
    next: Row = 0  # in a queue, among those parked, the immediate messages or the free rows
    admission: Int32 = 0
    service: Int16 = zero_if_plain()
    stage: Int16 = 0
    answer: Int16 = 0
    store: Int16 = 0
    gap: Int16 = 0  # why its record let it in


@dataclass(slots=True)
class Handler:
    """The rest of a request, which a plain study does without. A time of 0 is never."""

    timer: Timer = part(Timer)
    other_sends: Int32 = zero_if_plain()  # its job's earlier ones, on other links
    first_slot: Int32 = zero_if_plain()
    unsaved_from: Int32 = (
        zero_if_plain()
    )  # the first step in its open transaction, counted from the start
    has_committed: Int32 = zero_if_plain()
    skips_done_steps: Int32 = zero_if_plain()  # for effects that had happened when it took over
    child: Row = zero_if_plain()  # the call that it waits for
    next_cancellable: Row = zero_if_plain()
    ahead: Row = zero_if_plain()  # of it, in a queue
    retry_after: int = zero_if_plain()
    stalls: Int32 = zero_if_plain()
    step_ends: int = zero_if_plain()
    frozen_until: int = zero_if_plain()
    beats_at: int = zero_if_plain()
    renews_at: int = zero_if_plain()
    stalls_at: int = zero_if_plain()
    dies_at: int = zero_if_plain()


@dataclass(slots=True)
class KeyRecord:
    written: int = 0
    until: int = 0  # when a claim lapses, or a completed record goes
    owner_ends: int = 0
    checkpoint_written: int = zero_if_plain()
    owner: Int32 = 0
    next: Row = 0
    first_slot: Int32 = zero_if_plain()
    place: Row = zero_if_plain()  # the step from which a later run starts
    parked: Row = zero_if_plain()
    service: Int16 = zero_if_plain()
    store: Int16 = 0
    state: Int16 = 0
    answer: Int16 = 0
    gap: Int16 = 0  # why it is absent


@dataclass(slots=True)
class SendsInSecond:
    """The sends in one. Jobs that never meet run one at a time, so the clock can go back."""

    number: int = 0
    seed_index: Int32 = 0
    sends: Int32 = 0


@dataclass(slots=True)
class Pool:
    used: Row = 0
    free: Row = 0


@dataclass(slots=True)
class RowList:
    first: Row = 0
    last: Row = 0


@dataclass(slots=True)
class ServiceState:
    busy: int = 0
    queued: int = 0
    queue: RowList = part(RowList)


@dataclass(slots=True)
class JobBlock:
    """Some consecutive jobs, and how many of them had stop_reason."""

    jobs: int = 0
    retried: Int32 = 0
    failed: Int32 = 0
    last_troubled: int = 0  # when the last such job was ready


@dataclass(slots=True)
class Recovery:
    cleared_at: int = 0
    earlier_jobs: int = 0  # that were ready before the calm
    earlier_open: int = 0
    earlier_ended: int = 0
    late_queue: int = 0  # its length when a quarter of the later jobs were still to come
    last_queue: int = 0
    before: JobBlock = part(JobBlock)
    blocks: list[JobBlock] = rows(MAX_JOBS // JOBS_PER_BLOCK + 1, JobBlock)


@dataclass(slots=True)
class RunState:
    seed_index: int = 0  # the seed's place
    root_seed: int = 0
    now: int = 0
    order: int = 0
    work: int = 0
    stop_reason: int = 0
    started: int = 0
    next_ready: int = 0
    last_ready: int = 0
    loaded_until: int = 0  # the last job's arrival, once that is known
    last_busy: int = 0
    arrival_clock: int = 0
    arrival_fraction: int = 0
    queued: int = 0  # at all the services
    timer_count: int = 0
    no_timer_before: int = 0  # which spares most steps a look at the timers
    message_count: int = 0
    immediate: RowList = part(RowList)
    job_pool: Pool = part(Pool)
    call_pool: Pool = part(Pool)
    request_pool: Pool = part(Pool)
    record_pool: Pool = part(Pool)
    services: list[ServiceState] = rows(MAX_SERVICES, ServiceState)
    timeouts: list[RowList] = rows(MAX_ALL_LAYERS, RowList)
    guards: list[Guards] = rows(MAX_GUARDS, Guards)
    rate_limits: list[rate_limit.RateLimitState] = rows(MAX_SERVICES, rate_limit.RateLimitState)
    jobs: list[Job] = rows(MAX_CALLS + _SPARE, Job)
    job_times: list[JobTimes] = rows(MAX_CALLS + _SPARE, JobTimes)
    slots: list[EffectSlot] = rows(
        MAX_OPEN_SLOTS + 3 * MAX_SLOTS, EffectSlot
    )  # by job, and then place
    effect_duplicates: list[int] = rows(MAX_EFFECTS)  # of the job that is being settled
    effect_is_missing: list[int] = rows(MAX_EFFECTS)
    seconds: list[SendsInSecond] = rows(MAX_SERVICES * SECONDS_KEPT, SendsInSecond)
    calls: list[Call] = rows(MAX_CALLS + _SPARE, Call)
    call_extras: list[CallExtras] = rows(MAX_CALLS + _SPARE, CallExtras)
    requests: list[Request] = rows(MAX_REQUESTS + _SPARE, Request)
    handlers: list[Handler] = rows(MAX_REQUESTS + _SPARE, Handler)
    records: list[KeyRecord] = rows(MAX_REQUESTS + MAX_CALLS + _SPARE, KeyRecord)
    timers: list[HeapEntry] = rows(MAX_REQUESTS + MAX_CALLS + _SPARE, HeapEntry)
    messages: list[HeapEntry] = rows(MAX_REQUESTS + _SPARE, HeapEntry)
    recovery: Recovery = part(Recovery)


@dataclass(slots=True)
class Sim:
    rules: Rules = part(Rules)
    state: RunState = part(RunState)
    measured: Measurements = part(Measurements)
