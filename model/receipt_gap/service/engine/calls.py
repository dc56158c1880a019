"""The sender: calls, their attempts, and the answers that pass outward.

Nothing here reads an effect, a record or the queue.
"""

from receipt_gap.service.engine import events, luck, recovery
from receipt_gap.service.engine.agenda import cancel_timer, set_timer
from receipt_gap.service.engine.counting import step_now
from receipt_gap.service.engine.events import NOTHING, log_call, log_request
from receipt_gap.service.engine.network import may_send, send
from receipt_gap.service.engine.pools import free_request, leave_call, new_call
from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.state import (
    ENDED,
    NEVER,
    REFUSED,
    SLEEPING,
    SUCCESS,
    TIMEOUT,
    UNAVAILABLE,
    WAITING,
    Call,
    Sim,
)


@portable
def start_job(sim: Sim, number: int) -> None:
    row = new_call(sim)
    job = sim.jobs[row]
    job.number, job.luck = number, luck.mixed(sim.seed_luck, number)
    job.ready, job.retried = sim.now, 0
    job.latency = job.first_heard = job.ended = NEVER
    recovery.on_ready(sim, number)
    job.sends = job.waits = job.keys = job.effects = job.suppressed = job.confirmed = 0
    _open_call(sim, row, 0)
    sim.calls[row].users = 1
    sim.timeline[step_now(sim)].ready += 1
    log_call(sim, events.READY, sim.calls[row], NOTHING, NOTHING)
    if may_send(sim):
        _attempt(sim, row)
    leave_call(sim, row)


@portable
def _open_call(sim: Sim, row: int, parent_row: int) -> None:
    call = sim.calls[row]
    call.parent = parent_row
    call.attempts = call.succeeded = call.users = call.timer = call.records = call.forwarded = 0
    if parent_row:
        parent = sim.calls[parent_row]
        parent.users += 1
        call.job, call.layer, call.parent_attempt = parent.job, parent.layer + 1, parent.attempts
        call.key, call.keeper = parent.key, parent.keeper
    else:
        call.job, call.layer, call.key, call.keeper = row, 0, NOTHING, 0
    call.deadline = sim.now + sim.layers[call.layer].deadline
    if call.layer == sim.key_depth:
        call.key = sim.jobs[call.job].keys
        sim.jobs[call.job].keys += 1
    if call.layer == sim.keeper_depth:
        call.keeper = row


@portable
def _attempt(sim: Sim, row: int) -> None:
    """An attempt is a call of the next layer, and so on inward until one is a send."""
    while True:
        call = sim.calls[row]
        call.attempts += 1
        call.state = WAITING
        set_timer(sim, row, min(sim.now + sim.layers[call.layer].timeout, call.deadline))
        if call.layer == sim.innermost:
            send(sim, row)
            return
        log_call(sim, events.CALL, call, NOTHING, NOTHING)
        inner = new_call(sim)
        _open_call(sim, inner, row)
        row = inner


@portable_apart
def on_timer(sim: Sim, row: int) -> None:
    call = sim.calls[row]
    call.users += 1  # in its timer's place, until this is done
    cancel_timer(sim, row)
    if sim.now >= call.deadline:
        log_call(sim, events.DEADLINE, call, TIMEOUT, NOTHING)
        call.deadline = sim.now - 1  # an answer may yet come in this very tick
        _end_call(sim, row, TIMEOUT)
    elif call.state == WAITING:
        log_call(sim, events.TIMED_OUT, call, TIMEOUT, NOTHING)
        if not _plans_retry(sim, row, TIMEOUT):
            _end_call(sim, row, TIMEOUT)
    elif _may_go_on(sim, call):
        _attempt(sim, row)
    else:
        _end_call(sim, row, call.last_answer)
    leave_call(sim, row)


@portable
def on_answer(sim: Sim, request_row: int) -> None:
    request = sim.requests[request_row]
    heard = _hears(sim, sim.calls[request.call], request.attempt, request.answer)
    log_request(sim, events.ACK if heard else events.ACK_IGNORED, request, request.answer, NOTHING)
    if heard and _ends_with(sim, request.call, request.answer):
        _end_call(sim, request.call, request.answer)
    free_request(sim, request_row)


@portable
def _is_open(call: Call, attempt: int) -> bool:
    return call.state == WAITING and call.attempts == attempt


@portable
def _hears(sim: Sim, call: Call, attempt: int, answer: int) -> bool:
    layer = sim.layers[call.layer]
    if answer == SUCCESS:
        in_time = sim.now <= call.deadline or layer.succeeds_past_deadline != 0
        return (layer.accepts_late_acks != 0 and in_time) or _is_open(call, attempt)
    return layer.hears_failures != 0 and _is_open(call, attempt)


@portable
def _ends_with(sim: Sim, row: int, answer: int) -> bool:
    """Whether an answer that a call has heard is one for it to pass outward."""
    cancel_timer(sim, row)
    if answer == SUCCESS:
        return not sim.calls[row].succeeded
    return not _plans_retry(sim, row, answer)


@portable_apart
def _plans_retry(sim: Sim, row: int, answer: int) -> bool:
    call = sim.calls[row]
    job, layer = sim.jobs[call.job], sim.layers[call.layer]
    job.first_heard = min(job.first_heard, sim.now)
    if call.attempts >= layer.attempts or not layer.retry_on >> answer & 1:
        return False
    if not _may_go_on(sim, call):
        return False
    if layer.tokens < layer.cost:
        log_call(sim, events.QUOTA_EMPTY, call, answer, NOTHING)
        return False
    layer.tokens -= layer.cost
    wait_row = min(layer.first_wait + call.attempts - 1, layer.last_wait)
    jitter = luck.pick(luck.roll(job.luck, job.waits, luck.JITTER), sim.wait_options[wait_row])
    wakes = sim.now + sim.shortest_waits[wait_row] + jitter
    job.waits += 1
    job.retried = 1
    call.state, call.last_answer = SLEEPING, answer
    set_timer(sim, row, min(wakes, call.deadline))
    log_call(sim, events.RETRY, call, answer, wakes)
    return True


@portable
def _may_go_on(sim: Sim, call: Call) -> bool:
    if may_send(sim) and not _is_stopped(sim, call):
        return True
    log_call(sim, events.STOPPED, call, NOTHING, NOTHING)
    return False


@portable_apart
def _is_stopped(sim: Sim, call: Call) -> bool:
    while call.layer:
        parent = sim.calls[call.parent]
        outer = sim.layers[parent.layer]
        # A layer with no timeout is a loop around its inner call, which ends when it does.
        if parent.succeeded and outer.timeout == NEVER:
            return True
        if outer.accepts_late_acks or not sim.layers[call.layer].stops_when_abandoned:
            return False
        if not _is_open(parent, call.parent_attempt):
            return True
        call = parent
    return False


@portable
def is_given_up(sim: Sim, call: Call, attempt: int) -> bool:
    return not _is_open(call, attempt) or _is_stopped(sim, call)


@portable
def _end_call(sim: Sim, row: int, answer: int) -> None:
    """The answer passes outward, for as long as it ends each call that hears it."""
    while True:
        call = sim.calls[row]
        layer = sim.layers[call.layer]
        call.state = ENDED
        if answer == TIMEOUT:
            answer = layer.timeout_answer
        elif answer == REFUSED:
            answer = UNAVAILABLE  # an outer layer cannot tell that no work was done
        elif answer == SUCCESS:
            call.succeeded = 1
            refund = layer.refund_after_retry if call.attempts > 1 else layer.refund
            layer.tokens = min(layer.tokens + refund, layer.capacity)
        log_call(sim, events.RETURN, call, answer, NOTHING)
        if not call.layer:
            break
        row = call.parent
        if not _hears(sim, sim.calls[row], call.parent_attempt, answer):
            return
        if not _ends_with(sim, row, answer):
            return
    job = sim.jobs[row]
    recovery.on_end(sim, job)
    if answer == SUCCESS:
        job.confirmed, job.latency = 1, sim.now - job.ready
        sim.timeline[step_now(sim)].confirmed += 1
