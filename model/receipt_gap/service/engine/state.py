"""A run in progress, and the Sim that holds it with its rules and its measurements."""

from dataclasses import dataclass

from receipt_gap.service.engine.measurements import Measurements
from receipt_gap.service.engine.memory import Row, Small, Tiny, part, rows, seldom
from receipt_gap.service.engine.rules import MAX_ALL_LAYERS, MAX_GUARDS, Rules
from receipt_gap.service.graph import MAX_DUES, MAX_EFFECTS
from receipt_gap.service.mechanisms import rate_limit
from receipt_gap.service.mechanisms.guards import Guards, Marks
from receipt_gap.service.spec import MAX_JOBS, MAX_SERVICES

LAST_TICK = 2**60
MAX_CALLS = 1_000_000
MAX_REQUESTS = 2_000_000
JOBS_A_BLOCK = 100
MAX_OPEN_DUES = 2**24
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
class Entry:
    at: int = 0
    order: int = 0  # breaks ties, and says whose it is in its low bits


@dataclass(slots=True)
class Timer:
    at: int = 0
    order: int = 0
    place: Small = 0  # in the heap, or minus one more than its list; 0 if it is not set
    earlier: Row = 0  # the owners of its neighbours in a list
    later: Row = 0


@dataclass(slots=True)
class Job:
    ready: int = 0
    latency: int = 0  # NEVER until it is confirmed
    number: Small = 0
    call: Row = 0  # its outermost, or once free, the next free row
    sends: Small = 0  # on all links
    live: Small = 0  # of those, the ones that have not ended
    keys: Small = 0
    effects: Small = 0
    suppressed: Small = 0
    admissions: Small = 0
    risk_call: Row = seldom()
    cancellable: Row = seldom()  # the first of its running requests that would be
    first_fault: Tiny = 0
    risk: Tiny = 0  # the first fault that may have followed work, unless that proved harmless
    obstacle: Tiny = 0  # the gap that its retries last met
    retried: Tiny = 0


@dataclass(slots=True)
class JobTimes:
    """Kept only where there is a disturbance to recover from."""

    first_heard: int = 0  # when an attempt first failed
    ended: int = 0


@dataclass(slots=True)
class Due:
    """One effect of one job, or of one of its items."""

    count: Small = 0
    since: Small = 0  # the job's admissions when it first happened
    admission: Small = 0  # of the run that last caused it, and the gap that let that in
    gap: Small = 0


@dataclass(slots=True)
class Call:
    timer: Timer = part(Timer)
    deadline: int = 0
    key: int = 0
    job: Row = 0
    layer: Row = 0
    parent: Row = 0  # or, once free, the next free row
    parent_attempt: Small = 0
    attempts: Small = 0
    users: Small = 0  # its timer, inner calls and requests; with none left it is freed
    keeper: Row = 0  # the call that made its key, from which the records of that key hang
    records: Row = 0
    origin: Row = 0  # the outermost call on its link
    state: Tiny = 0
    last_answer: Tiny = 0
    succeeded: Tiny = 0
    did_no_work: Tiny = 0  # its open attempt was lost or refused
    # Only an origin has the rest.
    luck: int = 0
    sends: Small = 0
    waits: Small = 0


@dataclass(slots=True)
class CallRest:
    """The rest of a call, which a plain study does without, unless it has guards."""

    marks: Marks = part(Marks)
    attempt_ends: int = seldom()  # whatever its heartbeats and its deadline
    clock_stopped_at: int = seldom()  # while its open attempt waits for a worker, and otherwise 0
    retry_after: int = seldom()  # that came with its last answer
    open_branches: Small = seldom()
    first_due: Small = seldom()
    waiter: Row = seldom()  # the request whose handler waits for it
    is_orphan: Tiny = seldom()


@dataclass(slots=True)
class Request:
    luck: int = 0
    began: int = 0
    call: Row = 0
    job: Row = 0
    attempt: Small = 0
    number: Small = 0  # among its link's sends, which picks its luck
    key: Small = 0
    step: Row = 0
    record: Row = 0
    next: Row = 0  # in a queue, among those parked, the immediate messages or the free rows
    admission: Small = 0
    service: Tiny = seldom()
    stage: Tiny = 0
    answer: Tiny = 0
    store: Tiny = 0
    gap: Tiny = 0  # why its record let it in


@dataclass(slots=True)
class Handler:
    """The rest of a request, which a plain study does without. A time of 0 is never."""

    timer: Timer = part(Timer)
    other_sends: Small = seldom()  # its job's earlier ones, on other links
    first_due: Small = seldom()
    unsaved_from: Small = seldom()  # the first step in its open transaction, counted from the start
    has_committed: Small = seldom()
    has_looked: Small = seldom()  # for effects that had happened when it took over
    child: Row = seldom()  # the call that it waits for
    next_cancellable: Row = seldom()
    ahead: Row = seldom()  # of it, in a queue
    retry_after: int = seldom()
    stalls: Small = seldom()
    step_ends: int = seldom()
    frozen_until: int = seldom()
    beats_at: int = seldom()
    renews_at: int = seldom()
    stalls_at: int = seldom()
    dies_at: int = seldom()


@dataclass(slots=True)
class Record:
    written: int = 0
    until: int = 0  # when a claim lapses, or a completed record goes
    owner_ends: int = 0
    place_written: int = seldom()
    owner: Small = 0
    next: Row = 0
    first_due: Small = seldom()
    place: Row = seldom()  # the step from which a later run starts
    parked: Row = seldom()
    service: Tiny = seldom()
    store: Tiny = 0
    state: Tiny = 0
    answer: Tiny = 0
    gap: Tiny = 0  # why it is absent


@dataclass(slots=True)
class Second:
    """The sends in one. Jobs that never meet run one at a time, so the clock can go back."""

    number: int = 0
    column: Small = 0
    sends: Small = 0


@dataclass(slots=True)
class Pool:
    used: Row = 0
    free: Row = 0


@dataclass(slots=True)
class Line:
    first: Row = 0
    last: Row = 0


@dataclass(slots=True)
class ServiceState:
    busy: int = 0
    queued: int = 0
    queue: Line = part(Line)


@dataclass(slots=True)
class Block:
    """Some consecutive jobs, and how many of them had trouble."""

    jobs: int = 0
    retried: Small = 0
    failed: Small = 0
    last_troubled: int = 0  # when the last such job was ready


@dataclass(slots=True)
class Recovery:
    cleared_at: int = 0
    earlier_jobs: int = 0  # that were ready before the calm
    earlier_open: int = 0
    earlier_ended: int = 0
    late_queue: int = 0  # its length when a quarter of the later jobs were still to come
    last_queue: int = 0
    before: Block = part(Block)
    blocks: list[Block] = rows(MAX_JOBS // JOBS_A_BLOCK + 1, Block)


@dataclass(slots=True)
class State:
    column: int = 0  # the seed's place
    seed_luck: int = 0
    now: int = 0
    order: int = 0
    work: int = 0
    trouble: int = 0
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
    immediate: Line = part(Line)
    job_pool: Pool = part(Pool)
    call_pool: Pool = part(Pool)
    request_pool: Pool = part(Pool)
    record_pool: Pool = part(Pool)
    services: list[ServiceState] = rows(MAX_SERVICES, ServiceState)
    timeouts: list[Line] = rows(MAX_ALL_LAYERS, Line)
    guards: list[Guards] = rows(MAX_GUARDS, Guards)
    rate_limits: list[rate_limit.State] = rows(MAX_SERVICES, rate_limit.State)
    jobs: list[Job] = rows(MAX_CALLS + _SPARE, Job)
    job_times: list[JobTimes] = rows(MAX_CALLS + _SPARE, JobTimes)
    dues: list[Due] = rows(MAX_OPEN_DUES + 3 * MAX_DUES, Due)  # by job, and then place
    effect_duplicates: list[int] = rows(MAX_EFFECTS)  # of the job that is being settled
    effect_is_missing: list[int] = rows(MAX_EFFECTS)
    seconds: list[Second] = rows(MAX_SERVICES * SECONDS_KEPT, Second)
    calls: list[Call] = rows(MAX_CALLS + _SPARE, Call)
    rests: list[CallRest] = rows(MAX_CALLS + _SPARE, CallRest)
    requests: list[Request] = rows(MAX_REQUESTS + _SPARE, Request)
    handlers: list[Handler] = rows(MAX_REQUESTS + _SPARE, Handler)
    records: list[Record] = rows(MAX_REQUESTS + MAX_CALLS + _SPARE, Record)
    timers: list[Entry] = rows(MAX_REQUESTS + MAX_CALLS + _SPARE, Entry)
    messages: list[Entry] = rows(MAX_REQUESTS + _SPARE, Entry)
    recovery: Recovery = part(Recovery)


@dataclass(slots=True)
class Sim:
    rules: Rules = part(Rules)
    state: State = part(State)
    measured: Measurements = part(Measurements)
