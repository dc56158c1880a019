"""A run in progress, and the Sim that holds it with its rules and its measurements."""

from dataclasses import dataclass

from receipt_gap.service.engine.measurements import Measurements
from receipt_gap.service.engine.memory import Row, Small, Tiny, part, rows, seldom
from receipt_gap.service.engine.rules import MAX_ALL_LAYERS, MAX_SERVICES, Rules
from receipt_gap.service.mechanisms.guards import Guards
from receipt_gap.service.spec import MAX_JOBS

LAST_TICK = 2**60
MAX_CALLS = 1_000_000
MAX_REQUESTS = 2_000_000
JOBS_A_BLOCK = 100
_SPARE = 64  # rows past a pool's limit, for the step that overfills it

# A call waits for an attempt's answer, sleeps until its next, or has ended.
WAITING, SLEEPING, ENDED = range(3)
# What a request does when its time comes.
ARRIVE, RESUME, GO_ON, ANSWERED = range(4)
ABSENT, CLAIMED, COMPLETED = range(3)
# Why a run was stopped.
TOO_MANY_CALLS, TOO_MANY_REQUESTS, TOO_MANY_JOB_SENDS, TOO_MUCH_WORK = range(1, 5)
TOO_MANY_EVENTS, TOO_LATE = range(5, 7)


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
    first_heard: int = 0  # when an attempt first failed
    ended: int = 0
    number: Small = 0
    call: Row = 0  # its outermost, or once free, the next free row
    sends: Small = 0
    keys: Small = 0
    effects: Small = 0
    suppressed: Small = 0
    retried: Small = 0


@dataclass(slots=True)
class Call:
    timer: Timer = part(Timer)
    deadline: int = 0
    job: Row = 0
    layer: Row = 0
    parent: Row = 0  # or, once free, the next free row
    parent_attempt: Small = 0
    attempts: Small = 0
    state: Small = 0
    last_answer: Small = 0
    succeeded: Small = 0
    users: Small = 0  # its timer, inner calls and requests; with none left it is freed
    key: int = 0
    keeper: Row = 0  # the call that made its key, from which the records of that key hang
    records: Row = 0
    origin: Row = 0  # the outermost call on its link, which has the next three
    luck: int = 0
    sends: Small = 0
    waits: Small = 0


@dataclass(slots=True)
class Request:
    luck: int = 0
    call: Row = 0
    job: Row = 0
    service: Tiny = seldom()
    attempt: Small = 0
    number: Small = 0  # among its link's sends, which picks its luck
    key: Small = 0
    stage: Tiny = 0
    answer: Tiny = 0
    store: Tiny = 0
    step: Row = 0
    record: Row = 0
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
    arrival_clock: int = 0
    arrival_fraction: int = 0
    queued: int = 0  # at all the services
    timer_count: int = 0
    message_count: int = 0
    immediate: Line = part(Line)
    job_pool: Pool = part(Pool)
    call_pool: Pool = part(Pool)
    request_pool: Pool = part(Pool)
    record_pool: Pool = part(Pool)
    services: list[ServiceState] = rows(MAX_SERVICES, ServiceState)
    timeouts: list[Line] = rows(MAX_ALL_LAYERS, Line)
    guards: list[Guards] = rows(MAX_ALL_LAYERS, Guards)
    jobs: list[Job] = rows(MAX_CALLS + _SPARE, Job)
    calls: list[Call] = rows(MAX_CALLS + _SPARE, Call)
    requests: list[Request] = rows(MAX_REQUESTS + _SPARE, Request)
    request_timers: list[Timer] = rows(MAX_REQUESTS + _SPARE, Timer)
    records: list[Record] = rows(MAX_REQUESTS + MAX_CALLS + _SPARE, Record)
    timers: list[Entry] = rows(MAX_REQUESTS + MAX_CALLS + _SPARE, Entry)
    messages: list[Entry] = rows(MAX_REQUESTS + _SPARE, Entry)
    recovery: Recovery = part(Recovery)


@dataclass(slots=True)
class Sim:
    rules: Rules = part(Rules)
    state: State = part(State)
    measured: Measurements = part(Measurements)
