"""The sender: calls, their attempts, and the answers that pass outward.

Nothing here reads an effect, a record or a queue.
"""

from receipt_gap.service.engine import agenda, causes, kinds, luck, recovery
from receipt_gap.service.engine.agenda import CALLS
from receipt_gap.service.engine.counting import due_of, moment
from receipt_gap.service.engine.events import log_call, log_request
from receipt_gap.service.engine.kinds import BROKEN, NOTHING, REFUSED, SUCCESS, TIMEOUT, UNAVAILABLE
from receipt_gap.service.engine.memory import NEVER
from receipt_gap.service.engine.network import may_send, send
from receipt_gap.service.engine.pools import free_request, leave_call, new_call, new_job
from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.rules import FORWARDED, OF_THE_JOB, OUTBOX, Step
from receipt_gap.service.engine.state import (
    ENDED,
    GO_ON,
    SLEEPING,
    WAITING,
    Call,
    Handler,
    Request,
    Sim,
)
from receipt_gap.service.mechanisms import guards


@portable
def start_job(sim: Sim, number: int) -> None:
    state = sim.state
    job_row, row = new_job(sim), new_call(state)
    job, call = state.jobs[job_row], state.calls[row]
    job.number, job.ready, job.call, job.latency = number, state.now, row, NEVER
    job.sends = job.keys = job.effects = job.suppressed = job.admissions = job.retried = 0
    job.first_fault, job.risk, job.obstacle = causes.NO_FAULT, causes.NO_FAULT, causes.GAVE_UP
    for place in range(1 + sim.rules.more_dues):
        due_of(sim, job_row, place).count = 0
    call.job, call.parent, call.key, call.keeper, call.first_due = job_row, 0, NOTHING, 0, 0
    _open_link(sim, row, 0, luck.mixed(state.seed_luck, number))
    moment(sim).ready += 1
    if sim.rules.calm_at:
        recovery.on_ready(sim, job_row)
    log_call(sim, kinds.READY, call, NOTHING, NOTHING)
    if may_send(sim, 0):
        _attempt(sim, row)
    else:
        causes.note_harmless(job, causes.UNSENT)
    leave_call(sim, row)


@portable_apart
def start_call(sim: Sim, request_row: int, step: Step) -> None:
    """A handler's call, or one from its outbox, which nobody waits for."""
    state, row = sim.state, new_call(sim.state)
    request, handler, call = (
        state.requests[request_row],
        state.handlers[request_row],
        state.calls[row],
    )
    link, parent = sim.rules.links[step.link], state.calls[request.call]
    call.job, call.parent, call.key, call.keeper = request.job, request.call, NOTHING, 0
    call.first_due = handler.first_due + step.first_due + (step.kind == OUTBOX)
    parent.users += 1
    if link.key_source == OF_THE_JOB:
        call.key, call.keeper = 0, state.jobs[request.job].call
    elif link.key_source == FORWARDED and request.key != NOTHING:
        call.key, call.keeper = request.key, parent.keeper if parent.keeper else row
    _open_link(sim, row, link.first_layer, luck.mixed(request.luck ^ step.salt, request.number))
    if step.kind != OUTBOX:
        call.waiter, handler.child = request_row, row
    _attempt(sim, row)
    leave_call(sim, row)


@portable
def _open_link(sim: Sim, row: int, first_layer: int, link_luck: int) -> None:
    call = sim.state.calls[row]
    call.origin, call.luck = row, link_luck
    call.sends = call.waits = call.is_orphan = 0
    _open(sim, row, first_layer)
    call.users = 1  # until it has been sent


@portable
def disown(sim: Sim, handler: Handler) -> None:
    """Its handler has ended, so its retries stop. Requests already sent go on."""
    call = sim.state.calls[handler.child]
    call.waiter, call.is_orphan, handler.child = 0, 1, 0


@portable_apart
def hear_beat(sim: Sim, request: Request) -> None:
    call = sim.state.calls[request.call]
    if _is_open(call, request.attempt):
        _cancel_timer(sim, call)
        at = sim.state.now + sim.rules.layers[call.layer].beat_timeout
        _set_timer(sim, request.call, min(at, call.attempt_ends))


@portable
def _open(sim: Sim, row: int, layer_row: int) -> None:
    call, layer = sim.state.calls[row], sim.rules.layers[layer_row]
    call.layer, call.deadline = layer_row, sim.state.now + layer.deadline
    call.attempts = call.succeeded = call.users = call.records = 0
    if layer.makes_key:
        job = sim.state.jobs[call.job]
        call.key, call.keeper = job.keys, row
        job.keys += 1


@portable
def _set_timer(sim: Sim, row: int, at: int) -> None:
    """A timer is one of its call's users."""
    if at < NEVER:
        call = sim.state.calls[row]
        call.users += 1
        is_timeout = at - sim.state.now == sim.rules.layers[call.layer].timeout
        is_listed = is_timeout and call.layer < sim.rules.listed_layers
        agenda.set_timer(sim.state, CALLS + row, at, call.layer if is_listed else NOTHING)


@portable
def _cancel_timer(sim: Sim, call: Call) -> None:
    if call.timer.place:
        agenda.cancel_timer(sim.state, call.timer)
        call.users -= 1


@portable
def _attempt(sim: Sim, row: int) -> None:
    """An attempt is a call of the next layer, and so on inward until one is a send."""
    state = sim.state
    while True:
        call = state.calls[row]
        layer = sim.rules.layers[call.layer]
        call.attempts += 1
        call.state, call.did_no_work = WAITING, 0
        call.attempt_ends = ends = min(state.now + layer.timeout, call.deadline)
        _set_timer(sim, row, ends)
        if layer.is_innermost:
            send(sim, row)
            return
        log_call(sim, kinds.CALL, call, NOTHING, NOTHING)
        inner_row = new_call(state)
        inner = state.calls[inner_row]
        inner.job, inner.parent, inner.parent_attempt = call.job, row, call.attempts
        inner.origin, inner.key, inner.keeper = call.origin, call.key, call.keeper
        call.users += 1
        _open(sim, inner_row, call.layer + 1)
        row = inner_row


@portable
def on_timer(sim: Sim, row: int) -> None:
    call = sim.state.calls[row]
    agenda.cancel_timer(sim.state, call.timer)  # it counts as a user until this is done
    if call.state == WAITING and not call.did_no_work:
        causes.note(sim.state.jobs[call.job], causes.TIMEOUT, call.origin)
    if sim.state.now >= call.deadline:
        log_call(sim, kinds.DEADLINE, call, TIMEOUT, NOTHING)
        call.deadline = sim.state.now - 1  # an answer may yet come in this very tick
        _end(sim, row, TIMEOUT)
    elif call.state == WAITING:
        log_call(sim, kinds.TIMED_OUT, call, TIMEOUT, NOTHING)
        if not _plans_retry(sim, row, TIMEOUT):
            _end(sim, row, TIMEOUT)
    elif _may_go_on(sim, call):
        _attempt(sim, row)
    else:
        _end(sim, row, call.last_answer)
    leave_call(sim, row)


@portable
def on_answer(sim: Sim, request_row: int) -> None:
    request = sim.state.requests[request_row]
    heard = _hears(sim, sim.state.calls[request.call], request.attempt, request.answer)
    log_request(
        sim, kinds.ACK if heard else kinds.ACK_IGNORED, request_row, request.answer, NOTHING
    )
    if heard and _ends_with(sim, request.call, request.answer):
        _end(sim, request.call, request.answer)
    free_request(sim, request_row)


@portable
def _is_open(call: Call, attempt: int) -> bool:
    return call.state == WAITING and call.attempts == attempt


@portable
def _hears(sim: Sim, call: Call, attempt: int, answer: int) -> bool:
    layer = sim.rules.layers[call.layer]
    if answer == SUCCESS:
        in_time = sim.state.now <= call.deadline or layer.succeeds_past_deadline != 0
        return _is_open(call, attempt) or (layer.accepts_late_acks != 0 and in_time)
    if answer == BROKEN and layer.ignores_crashes:
        return False
    return layer.hears_failures != 0 and _is_open(call, attempt)


@portable
def _ends_with(sim: Sim, row: int, answer: int) -> bool:
    """Whether an answer that a call has heard is one for it to pass outward."""
    call = sim.state.calls[row]
    _cancel_timer(sim, call)
    if answer == SUCCESS:
        return not call.succeeded
    return not _plans_retry(sim, row, answer)


@portable
def _plans_retry(sim: Sim, row: int, answer: int) -> bool:
    state, rules = sim.state, sim.rules
    call = state.calls[row]
    job, layer, origin = state.jobs[call.job], rules.layers[call.layer], state.calls[call.origin]
    recovery.on_failure(sim, call.job)
    if call.attempts >= layer.attempts or not layer.retry_on >> answer & 1:
        return False
    if not _may_go_on(sim, call):
        return False
    if layer.is_guarded:
        refusal = guards.before_retry(state.guards[call.layer])
        if refusal != NOTHING:
            log_call(sim, refusal, call, answer, NOTHING)
            return False
    wait = min(layer.first_wait + call.attempts - 1, layer.last_wait)
    jitter = luck.pick(luck.roll(origin.luck, origin.waits, luck.JITTER), rules.wait_options[wait])
    wakes = state.now + rules.shortest_waits[wait] + jitter
    origin.waits += 1
    job.retried = 1
    call.state, call.last_answer = SLEEPING, answer
    _set_timer(sim, row, min(wakes, call.deadline))
    log_call(sim, kinds.RETRY, call, answer, wakes)
    return True


@portable
def _may_go_on(sim: Sim, call: Call) -> bool:
    if may_send(sim, sim.rules.layers[call.layer].link) and not _is_stopped(sim, call):
        return True
    log_call(sim, kinds.STOPPED, call, NOTHING, NOTHING)
    return False


@portable
def _is_stopped(sim: Sim, call: Call) -> bool:
    layers = sim.rules.layers
    if sim.state.calls[call.origin].is_orphan:
        return True
    while not layers[call.layer].is_outermost:
        parent = sim.state.calls[call.parent]
        outer = layers[parent.layer]
        # A layer with no timeout is a loop around its inner call, which ends when it does.
        if parent.succeeded and outer.timeout == NEVER:
            return True
        if outer.accepts_late_acks or not layers[call.layer].stops_when_abandoned:
            return False
        if not _is_open(parent, call.parent_attempt):
            return True
        call = parent
    return False


@portable
def is_given_up(sim: Sim, call: Call, attempt: int) -> bool:
    return not _is_open(call, attempt) or _is_stopped(sim, call)


@portable
def _end(sim: Sim, row: int, answer: int) -> None:
    """The answer passes outward, for as long as it ends each call that hears it."""
    state = sim.state
    while True:
        call = state.calls[row]
        layer = sim.rules.layers[call.layer]
        call.state = ENDED
        if answer == SUCCESS:
            call.succeeded = 1
        elif answer == TIMEOUT:
            answer = layer.timeout_answer
        elif answer >= REFUSED:
            answer = UNAVAILABLE  # an outer layer cannot tell what lay behind it
        if layer.is_guarded:
            guards.after_call(state.guards[call.layer], answer == SUCCESS, call.attempts)
        log_call(sim, kinds.RETURN, call, answer, NOTHING)
        if layer.is_outermost:
            break
        row = call.parent
        if not _hears(sim, state.calls[row], call.parent_attempt, answer):
            return
        if not _ends_with(sim, row, answer):
            return
    job = state.jobs[call.job]
    if layer.link:
        if answer == SUCCESS and job.risk_call == row:
            job.risk = causes.NO_FAULT  # the call's own retries have dealt with it
        if call.waiter:
            state.requests[call.waiter].answer, state.handlers[call.waiter].child = answer, 0
            agenda.post(state, call.waiter, GO_ON, state.now)
            call.waiter = 0
        return
    if sim.rules.calm_at:
        recovery.on_end(sim, call.job)
    if answer == SUCCESS:
        job.latency = state.now - job.ready
        moment(sim).confirmed += 1
