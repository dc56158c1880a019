"""The mutable state of a run, and the `Sim` that holds it with the rules and the measurements.

A job makes calls, one for each layer, and each attempt of the innermost call sends a request. Each
of these is a row of a pooled table, and they refer to each other by row. Times are in ticks.

The sizes of the fields are chosen so that a plain study's rows fill whole cache lines.
"""

from dataclasses import dataclass

from receipt_gap.service.engine.measurements import Measurements
from receipt_gap.service.engine.portable import (
    Int8,
    Int16,
    Int32,
    Row,
    part,
    portable,
    rows,
    zero_if_plain,
    zero_unless_full,
)
from receipt_gap.service.engine.rules import (
    MAX_ALL_LAYERS,
    MAX_GUARDS,
    LayerRules,
    LinkRules,
    Rules,
    ServiceRules,
)
from receipt_gap.service.graph import MAX_EFFECTS, MAX_SLOTS
from receipt_gap.service.mechanisms import MAX_WINDOW
from receipt_gap.service.spec import MAX_ENTITIES, MAX_JOBS, MAX_SERVICES

LAST_TICK = 2**60
MAX_CALLS = 1_000_000
MAX_REQUESTS = 2_000_000
MAX_RECORDS = 3_000_000
MAX_PAST_CAUSES = 1_000_000
JOBS_PER_BLOCK = 100
MAX_OPEN_SLOTS = 2**24
SECONDS_KEPT = 2**11
_SPARE = 64  # Rows past a pool's limit, for the step that overfills it.

# The states of a call.
WAITING = 0  # It waits for an attempt's answer.
SLEEPING = 1  # It waits for the time of its next attempt.
ENDED = 2
REJECTED = 3  # Its breaker has refused an attempt, which fails later in the same tick.
PLANNED = 4  # It has not begun. It is a second call, or its job waits for an earlier one.

BY_ENTITY = -1  # Stands for the owner of a key that all the jobs of an entity share.

# The stages of a request, which say what to do when its message lands or its timer fires.
ARRIVE = 0  # It reaches the service.
RESUME = 1  # It was held behind a claim, and looks at its record again.
STEP_DONE = 2  # Its handler's work or call has finished.
ANSWERED = 3  # Its answer reaches the caller.
RUNNING = 4  # Its handler's timer has fired; see interruptions.py.
PARKED = 5  # It is held behind a claim whose end cannot be foreseen.
QUEUED = 6  # It waits for a worker, and its timer is the service's `max_wait`.
BREAKING = 7  # It stands for the break of another request's connection; see network.py.

# The states of a key's record.
ABSENT, CLAIMED, COMPLETED = range(3)

# The states of a breaker.
CLOSED, OPEN, HALF_OPEN = range(3)

# The reasons for stopping a run early.
TOO_MANY_CALLS, TOO_MANY_REQUESTS, TOO_MANY_JOB_SENDS, TOO_MUCH_WORK = range(1, 5)
TOO_MANY_EVENTS, TOO_LATE, NEVER_ANSWERED, TOO_MUCH_SCHEDULED, TOO_MANY_CAUSES = range(5, 10)
TOO_MANY_RECORDS, TURN_NEVER_COMES = range(10, 12)


@dataclass(slots=True)
class HeapEntry:
    """A message or a timer in one of the agenda's heaps."""

    at: int = 0
    order: int = 0  # breaks ties in time, and has the owner's row in its low bits


@dataclass(slots=True)
class Timer:
    """A timer that belongs to a call or a request, and can be cancelled."""

    at: int = 0
    order: int = 0
    position: Int32 = 0  # 0 if unset, its index in the heap, or -1 - layer in a layer's list
    earlier: Row = 0  # the calls that are its neighbours in that list
    later: Row = 0


@dataclass(slots=True)
class Job:
    """One operation that the sender wants done exactly once."""

    ready: int = 0  # when it arrived
    latency: int = 0  # NEVER until it is confirmed
    number: Int32 = 0
    call: Row = 0  # its outermost call; in a free row, the next free row
    sends: Int32 = 0  # on all links
    keys: Int32 = 0  # how many idempotency keys its layers have made
    effects: Int32 = 0
    suppressed: Int32 = 0
    admissions: Int32 = 0  # how many times a handler has started for it
    cancellable: Row = zero_if_plain()  # heads the list of its requests that can be cancelled
    retried: Int8 = 0
    # These two are kept only if there is a disturbance to recover from; see recovery.py.
    has_ended: Int8 = 0
    early_result: Int8 = 0
    entity: Row = zero_unless_full()
    older: Row = zero_unless_full()  # its neighbours in its entity's list of jobs
    newer: Row = zero_unless_full()
    setback: Int32 = zero_unless_full()  # the cause of its latest retry or stall
    has_had_turn: Int8 = zero_unless_full()  # whether its outermost call has ended, if ordered
    is_stale: Int8 = zero_unless_full()
    met_shared_key: Int8 = zero_unless_full()  # whether a request has met another job's record


@dataclass(slots=True)
class EffectSlot:
    """How often one expected effect of one job has happened. See graph.py for slots."""

    count: Int32 = 0
    admission: Int32 = 0  # which admission last caused it
    gap: Int32 = 0  # why that request was admitted
    # The latest attempt to cause it. Once that call is freed, this is the attempt outside it.
    call: Row = 0
    attempt: Int32 = 0
    # Why it has not happened, was written stale, or was repeated if it can be undone; see blame.py.
    cause: Int32 = 0
    # If no caller retries that failure, the outermost layer whose failures can still be the cause.
    cause_layer: Row = 0
    newer_job: Int32 = zero_unless_full()  # the number of a newer job that has set this value, or 0
    is_stale: Int8 = zero_unless_full()
    is_undoable: Int8 = zero_unless_full()
    was_undone: Int8 = zero_unless_full()
    standing_gap: Int8 = zero_unless_full()  # why it would outlast its handler's failure, or 0


@dataclass(slots=True)
class PastCause:
    """Why some consecutive attempts of a call failed. A call lists these with the latest first."""

    cause: Int32 = 0
    last_attempt: Int32 = 0
    next: Row = 0


@dataclass(slots=True)
class Call:
    """One call of one layer, which makes attempts until it succeeds or gives up.

    The outermost call on a link is that link's origin, and counts the link's sends and waits.
    """

    timer: Timer = part(Timer)
    deadline: int = 0
    key: int = 0
    attempt_began: int = 0
    job: Row = 0
    parent: Row = 0  # the call whose attempt or request made it; in a free row, the next free row
    parent_attempt: Int32 = 0  # 0 in a second call, whose parent is the first
    attempts: Int32 = 0
    references: Int32 = 0  # its timer, inner calls and requests; it is freed when none is left
    key_owner: Row = 0  # the call that made its key
    records: Row = 0  # heads the list of records for the key that this call made
    origin: Row = 0
    inner: Row = 0  # the call or the request of its latest attempt, which may have been freed
    cause: Int32 = 0  # why its latest attempt is failing, or 0; see blame.py
    previous_cause: Int32 = 0  # why the attempt before that failed
    past_causes: Row = 0  # heads the list of causes of earlier attempts, where they differ
    layer: Int16 = 0
    state: Int16 = 0
    last_answer: Int16 = 0
    succeeded: Int16 = 0
    attempt_ends: int = zero_if_plain()  # the timeout, ignoring heartbeats and the deadline
    clock_stopped_at: int = zero_if_plain()  # 0 unless its open attempt waits for a worker
    retry_after: int = zero_if_plain()  # the wait that its last `throttled` answer asked for
    open_branches: Int32 = zero_if_plain()  # the hedged attempts that have not ended
    has_second: Int32 = zero_unless_full()
    # Only an origin uses the remaining fields.
    link_seed: int = 0
    sends: Int32 = 0
    waits: Int32 = 0
    first_slot: Int16 = zero_if_plain()
    end_slot: Int16 = zero_if_plain()
    waiter: Row = zero_if_plain()  # the request whose handler waits for it
    is_orphan: Int16 = zero_if_plain()  # whether that handler ended without its answer
    next_child: Row = zero_unless_full()  # the next of the parallel calls that the handler awaits
    second_draws: Int32 = zero_unless_full()  # how many calls on its link have drawn for a second
    undo_cause: Int32 = zero_unless_full()  # for an undo, why its handler threw


@dataclass(slots=True)
class GuardMarks:
    """What a layer's guards remember about one call."""

    epoch: int = 0  # the breaker's epoch when the current attempt began
    guards: Row = 0  # the instance of the layer that the call uses
    is_open: Int8 = 0
    is_in_attempt: Int8 = 0
    holds_budget: Int8 = 0  # whether it counts as a retry in flight
    is_waiting: Int8 = 0  # whether it is waiting to retry
    retry_cost: int = 0  # what its latest retry took from the quota


@dataclass(slots=True)
class BreakerState:
    """A breaker's state, and the attempts that it has seen since it entered that state."""

    state: int = 0
    epoch: int = 0  # how many times the state has changed
    until: int = 0  # when it goes from open to half-open
    let_through: int = 0
    seen: int = 0
    failed: int = 0
    outcomes: list[int] = rows(MAX_WINDOW, Int8)  # a ring of the latest attempts; 1 is a failure


@dataclass(slots=True)
class Guards:
    """The state of the quota, throttling, retry budget and breaker of one instance of a layer."""

    quota_spent: int = 0
    throttling_spent: int = 0
    open_calls: int = 0
    waiting_calls: int = 0  # the open calls that are waiting to retry
    retries: int = 0  # those in flight, including their waits
    breaker: BreakerState = part(BreakerState)


@dataclass(slots=True)
class Request:
    """One send, from when it leaves until its answer lands or is lost, and its handler."""

    link_seed: int = 0
    began: int = 0  # when its handler started
    call: Row = 0
    job: Row = 0
    attempt: Int32 = 0
    number: Int32 = 0  # its index among its link's sends, which selects its random draws
    key: Int32 = 0
    step: Row = 0
    record: Row = 0  # its key's record, or 0 if it has none
    next: Row = 0  # the next row of whichever queue, list or pool it is in
    admission: Int32 = 0  # its handler's number among its job's admissions, or 0 before it starts
    service: Int16 = zero_if_plain()
    stage: Int16 = 0
    answer: Int16 = 0
    store: Int16 = 0
    gap: Int16 = 0  # why its record did not turn it away
    other_sends: Int32 = zero_if_plain()  # its job's earlier sends on other links
    first_slot: Int32 = zero_if_plain()
    unsaved_from: Int32 = zero_if_plain()  # the offset of its open transaction's first step
    has_committed: Int16 = zero_if_plain()
    skips_done_steps: Int16 = zero_if_plain()  # set if it took over a claim under `reconcile`
    done_steps: Row = zero_if_plain()  # heads the list of the steps ahead that it then found done
    child: Row = zero_if_plain()  # the call that it waits for, or the first of a list of them
    call_cause: Int32 = zero_if_plain()  # why the call that makes it throw failed
    next_cancellable: Row = zero_if_plain()
    ahead: Row = zero_if_plain()  # the request before it in the queue
    stalls: Int32 = zero_if_plain()  # how many it has had
    retry_after: int = zero_if_plain()
    step_ends: int = zero_if_plain()
    frozen_until: int = zero_if_plain()  # 0 unless it is frozen
    beats_at: int = zero_if_plain()
    renews_at: int = zero_if_plain()
    stalls_at: int = zero_if_plain()
    dies_at: int = zero_if_plain()
    undos: Row = zero_unless_full()  # heads the list of its planned undos, latest first
    thrown_cause: Int32 = zero_unless_full()
    partner: Row = zero_unless_full()  # A request and the row for its break name each other.
    thrown_kind: Int8 = zero_unless_full()  # the event that will end it, if it is undoing its calls
    is_cut_off: Int8 = zero_unless_full()


@dataclass(slots=True)
class KeyRecord:
    """What one store of one service knows about one idempotency key."""

    written: int = 0
    until: int = 0  # when a claim lapses, or a completed record expires
    owner_ends: int = 0  # when the claim's handler will end, if that can be foreseen
    checkpoint_written: int = zero_if_plain()
    owner: Int32 = 0  # the number of the send that wrote it
    owner_job: Int32 = zero_unless_full()  # the number of that send's job
    next: Row = 0  # the key owner's next record; in a free row, the next free row
    cause: Int32 = 0  # why a handler that held it threw or died, or 0
    checkpoint: Row = zero_if_plain()  # the offset of the step at which a later handler starts
    parked: Row = zero_if_plain()  # heads the list of parked requests, newest first
    handlers: Int32 = zero_if_plain()  # how many are running under it, if its service counts them
    first_slot: Int16 = zero_if_plain()
    store: Int16 = 0
    service: Int8 = zero_if_plain()
    state: Int8 = 0
    answer: Int8 = 0
    gap: Int8 = 0  # why it is absent


@dataclass(slots=True)
class Entity:
    """One thing that jobs update."""

    used_by_seed: Int32 = 0  # 1 + the index of the seed that last used it
    newest_job: Row = 0  # ends the list of its jobs that have not been settled
    records: Row = 0  # heads the list of records for the key that its jobs share


@dataclass(slots=True)
class ListedStep:
    """One entry in a handler's list of the calls to undo, or of the steps to skip."""

    step: Row = 0
    next: Row = 0


@dataclass(slots=True)
class SendsInSecond:
    """The count of sends to one service in one second.

    Many seconds are kept, since the clock goes back between jobs that are run one at a time.
    """

    number: int = 0
    seed_index: Int32 = 0
    sends: Int32 = 0


@dataclass(slots=True)
class Pool:
    """The allocator of one table: how many rows were ever used, and the first free one."""

    used: Row = 0
    free: Row = 0


@dataclass(slots=True)
class RowList:
    """The two ends of a linked list of rows."""

    first: Row = 0
    last: Row = 0


@dataclass(slots=True)
class ServiceState:
    """A service's busy workers, its queue, and the bucket of its rate limit."""

    busy: int = 0
    queued: int = 0
    queue: RowList = part(RowList)
    units: int = zero_if_plain()
    refilled_at: int = zero_if_plain()


@dataclass(slots=True)
class JobBlock:
    """Some consecutive jobs, and how many of them retried or failed."""

    jobs: int = 0
    retried: Int32 = 0
    failed: Int32 = 0
    last_troubled: int = 0  # when the last job that retried or failed was ready


@dataclass(slots=True)
class Recovery:
    """What recovery.py tracks. Earlier jobs are those that arrive before the disturbance ends."""

    cleared_at: int = 0  # when the backlog cleared
    earlier_jobs: int = 0
    earlier_open: int = 0
    earlier_ended: int = 0  # when the last of the earlier jobs ended
    late_queue: int = 0  # the queue's length when a quarter of the later jobs were still to come
    last_queue: int = 0  # its length when the last job arrived
    before: JobBlock = part(JobBlock)  # the jobs that had their result before the disturbance
    blocks: list[JobBlock] = rows(MAX_JOBS // JOBS_PER_BLOCK + 1, JobBlock)


@dataclass(slots=True)
class RunState:
    """Everything that changes during the run of one seed."""

    seed_index: int = 0  # which of the Sim's seeds is running
    root_seed: int = 0  # the hash of that seed, from which every random draw is derived
    now: int = 0
    second: int = 0  # the whole seconds on the clock at the latest send
    order: int = 0  # how many messages and timers have been scheduled
    work: int = 0  # sends and wake-ups, which are held to the rules' `work_limit`
    stop_reason: int = 0
    started: int = 0  # how many jobs have arrived
    next_ready: int = 0
    last_ready: int = 0
    loaded_until: int = 0  # the last job's arrival, once that is known
    last_busy: int = 0
    arrival_clock: int = 0
    arrival_fraction: int = 0
    queued: int = 0  # at all the services
    timer_count: int = 0
    no_timer_before: int = 0  # a lower bound, which spares most steps a look at the timers
    message_count: int = 0
    immediate: RowList = part(RowList)  # the messages that are due in this tick
    job_pool: Pool = part(Pool)
    call_pool: Pool = part(Pool)
    request_pool: Pool = part(Pool)
    record_pool: Pool = part(Pool)
    past_cause_pool: Pool = part(Pool)
    listed_step_pool: Pool = part(Pool)
    entity_records: int = 0  # how many records the entities hold, which last until the seed ends
    services: list[ServiceState] = rows(MAX_SERVICES, ServiceState)
    timeouts: list[RowList] = rows(MAX_ALL_LAYERS, RowList)  # each layer's timers, in order of time
    guards: list[Guards] = rows(MAX_GUARDS, Guards)
    jobs: list[Job] = rows(MAX_CALLS + _SPARE, Job)
    # by job, and then by slot
    slots: list[EffectSlot] = rows(MAX_OPEN_SLOTS + 3 * MAX_SLOTS, EffectSlot)
    # scratch space for the job that is being settled
    effect_duplicates: list[int] = rows(MAX_EFFECTS)
    effect_is_counted: list[int] = rows(MAX_EFFECTS)
    seconds: list[SendsInSecond] = rows(MAX_SERVICES * SECONDS_KEPT, SendsInSecond)
    calls: list[Call] = rows(MAX_CALLS + _SPARE, Call)
    guard_marks: list[GuardMarks] = rows(MAX_CALLS + _SPARE, GuardMarks)  # by the row of the call
    requests: list[Request] = rows(MAX_REQUESTS + _SPARE, Request)
    request_timers: list[Timer] = rows(MAX_REQUESTS + _SPARE, Timer)  # by the row of the request
    records: list[KeyRecord] = rows(MAX_RECORDS + _SPARE, KeyRecord)
    past_causes: list[PastCause] = rows(1 + MAX_PAST_CAUSES, PastCause)
    listed_steps: list[ListedStep] = rows(MAX_CALLS + _SPARE, ListedStep)
    entities: list[Entity] = rows(MAX_ENTITIES, Entity)
    timers: list[HeapEntry] = rows(MAX_REQUESTS + MAX_CALLS + _SPARE, HeapEntry)
    messages: list[HeapEntry] = rows(MAX_REQUESTS + _SPARE, HeapEntry)
    recovery: Recovery = part(Recovery)


@dataclass(slots=True)
class Sim:
    """One case with its seeds: the rules to read, the state to change and the tables to fill."""

    rules: Rules = part(Rules)
    state: RunState = part(RunState)
    measured: Measurements = part(Measurements)


@portable
def service_of(sim: Sim, row: int) -> ServiceRules:
    """Return the service to which the request in this row was sent."""
    return sim.rules.services[sim.state.requests[row].service]


@portable
def sender_of(sim: Sim, row: int) -> LayerRules:
    """Return the layer that sent the request in this row."""
    return sim.rules.layers[sim.state.calls[sim.state.requests[row].call].layer]


@portable
def link_of(sim: Sim, call: Call) -> LinkRules:
    """Return the link that a call is on."""
    return sim.rules.links[sim.rules.layers[call.layer].link]


@portable
def slot_of(sim: Sim, job: int, index: int) -> EffectSlot:
    """Return one of the slots of the job in row `job`."""
    return sim.state.slots[job * (1 + sim.rules.extra_slots) + index]


@portable
def is_open(call: Call, attempt: int) -> bool:
    """Return whether a call is still waiting for the answer to this attempt."""
    return call.state == WAITING and call.attempts == attempt
