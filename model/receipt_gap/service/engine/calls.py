"""The sender: calls, their attempts, and the answers that pass outward.

Nothing here reads an effect, a record or a queue.
"""

from receipt_gap.service.engine import agenda, causes, draws, kinds, recovery
from receipt_gap.service.engine.agenda import CALLS
from receipt_gap.service.engine.counting import slot_of, timeline_step
from receipt_gap.service.engine.event_log import log_call, log_request
from receipt_gap.service.engine.kinds import (
    BROKEN,
    NOTHING,
    REFUSED,
    SUCCESS,
    THROTTLED,
    TIMEOUT,
    UNAVAILABLE,
)
from receipt_gap.service.engine.network import may_send, send
from receipt_gap.service.engine.pools import free_request, leave_call, new_call, new_job
from receipt_gap.service.engine.portable import NEVER, portable, portable_large
from receipt_gap.service.engine.rules import FORWARDED, OUTBOX, PER_JOB, StepRules
from receipt_gap.service.engine.state import (
    ANSWERED,
    ENDED,
    GO_ON,
    REJECTED,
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
    job.first_fault, job.risky_fault, job.obstacle = (
        causes.NO_FAULT,
        causes.NO_FAULT,
        causes.GAVE_UP,
    )
    for place in range(1 + sim.rules.extra_slots):
        slot_of(sim, job_row, place).count = 0
    call.job, call.parent, call.key, call.key_owner = job_row, 0, NOTHING, 0
    state.call_extras[row].first_slot = 0
    _open_link(sim, row, 0, draws.mix(state.root_seed, number))
    timeline_step(sim).ready += 1
    if sim.rules.disturbance_ends:
        recovery.on_ready(sim, job_row)
    log_call(sim, kinds.READY, call, NOTHING, NOTHING)
    if may_send(sim, 0):
        _attempt(sim, row)
    else:
        causes.note_harmless(job, causes.UNSENT)
    leave_call(sim, row)


@portable_large
def start_call(sim: Sim, request_row: int, step: StepRules) -> None:
    """A handler's call, or one from its outbox, which nobody waits for."""
    state, row = sim.state, new_call(sim.state)
    request, handler, call = (
        state.requests[request_row],
        state.handlers[request_row],
        state.calls[row],
    )
    link, parent = sim.rules.links[step.link], state.calls[request.call]
    call.job, call.parent, call.key, call.key_owner = request.job, request.call, NOTHING, 0
    state.call_extras[row].first_slot = handler.first_slot + step.first_slot + (step.kind == OUTBOX)
    parent.references += 1
    job = state.jobs[request.job]
    if job.risky_call == row:
        job.risky_call = 0  # that call has gone, and this one only has its row
    if link.key_source == PER_JOB:
        call.key, call.key_owner = 0, job.call
    elif link.key_source == FORWARDED and request.key != NOTHING:
        call.key, call.key_owner = request.key, parent.key_owner if parent.key_owner else row
    _open_link(sim, row, link.first_layer, draws.mix(request.link_seed ^ step.salt, request.number))
    if step.kind != OUTBOX:
        state.call_extras[row].waiter, handler.child = request_row, row
    _attempt(sim, row)
    leave_call(sim, row)


@portable
def _open_link(sim: Sim, row: int, first_layer: int, link_seed: int) -> None:
    call = sim.state.calls[row]
    call.origin, call.link_seed = row, link_seed
    call.sends = call.waits = sim.state.call_extras[row].is_orphan = 0
    _open(sim, row, first_layer)
    call.references = 1  # until it has been sent


@portable
def disown(sim: Sim, handler: Handler) -> None:
    """Its handler has ended, so its retries stop. Requests already sent go on."""
    call = sim.state.call_extras[handler.child]
    call.waiter, call.is_orphan, handler.child = 0, 1, 0


@portable_large
def hear_beat(sim: Sim, request: Request) -> None:
    call = sim.state.calls[request.call]
    if _is_open(call, request.attempt):
        _reset_timeout(sim, request.call)


@portable_large
def stop_clock(sim: Sim, request: Request) -> None:
    """Its request waits for a worker, so only the deadline can end the attempt."""
    call = sim.state.calls[request.call]
    if _is_open(call, request.attempt):
        sim.state.call_extras[request.call].clock_stopped_at = sim.state.now
        _cancel_timer(sim, call)
        _set_timer(sim, request.call, call.deadline)


@portable_large
def restart_clock(sim: Sim, request: Request) -> None:
    """Its request has left the queue, whether a worker took it or it was shed or dropped."""
    rest = sim.state.call_extras[request.call]
    if rest.clock_stopped_at and _is_open(sim.state.calls[request.call], request.attempt):
        rest.attempt_ends += sim.state.now - rest.clock_stopped_at
        rest.clock_stopped_at = 0
        _reset_timeout(sim, request.call)


@portable
def _reset_timeout(sim: Sim, row: int) -> None:
    """Sets the open attempt's timer, with the heartbeat's clock started anew."""
    call = sim.state.calls[row]
    layer, ends = sim.rules.layers[call.layer], sim.state.call_extras[row].attempt_ends
    if layer.beat_timeout:
        ends = min(ends, sim.state.now + layer.beat_timeout)
    _cancel_timer(sim, call)
    _set_timer(sim, row, min(ends, call.deadline))


@portable_large
def lose_job(sim: Sim, request_row: int) -> None:
    """Its worker had the only copy. No message says so, and so none can be late or lost."""
    request = sim.state.requests[request_row]
    if _is_open(sim.state.calls[request.call], request.attempt):
        sim.state.jobs[request.job].obstacle = causes.LOST_WITH_WORKER
    request.answer = BROKEN
    agenda.post(sim.state, request_row, ANSWERED, sim.state.now)


@portable
def _open(sim: Sim, row: int, layer_row: int) -> None:
    call, layer = sim.state.calls[row], sim.rules.layers[layer_row]
    call.layer, call.deadline = layer_row, sim.state.now + layer.deadline
    call.attempts = call.succeeded = call.references = call.records = 0
    if layer.makes_key:
        job = sim.state.jobs[call.job]
        call.key, call.key_owner = job.keys, row
        job.keys += 1
    if layer.fans_out:
        sim.state.call_extras[row].open_branches = 0
    if layer.is_guarded or layer.guards_attempts:
        _meet_guards(sim, row)


@portable_large
def _meet_guards(sim: Sim, row: int) -> None:
    call, marks = sim.state.calls[row], sim.state.call_extras[row].marks
    layer = sim.rules.layers[call.layer]
    marks.guards, marks.is_in_attempt = layer.first_guards, 0
    if layer.extra_instances:
        job_seed = draws.mix(sim.state.root_seed, sim.state.jobs[call.job].number)
        rolled = draws.roll(job_seed, layer.number, draws.INSTANCE)
        marks.guards += draws.pick(rolled, 1 + layer.extra_instances)
    if layer.is_guarded:
        guards.before_call(sim.state.guards[marks.guards], marks)


@portable_large
def _is_rejected(sim: Sim, row: int) -> bool:
    call, marks = sim.state.calls[row], sim.state.call_extras[row].marks
    refusal = guards.before_attempt(sim.state.guards[marks.guards], marks, sim.state.now)
    if refusal != NOTHING:
        call.state = REJECTED
        sim.state.work += 1
        causes.note_harmless(sim.state.jobs[call.job], causes.BREAKER)
        log_call(sim, refusal, call, NOTHING, NOTHING)
        _set_timer(sim, row, sim.state.now)
    return refusal != NOTHING


@portable_large
def _tell_guards(sim: Sim, row: int, answer: int) -> None:
    """How an attempt ended. One that lost to a hedge has not failed."""
    call, marks = sim.state.calls[row], sim.state.call_extras[row].marks
    layer = sim.rules.layers[call.layer]
    lost = layer.is_a_branch != 0 and sim.state.calls[call.parent].succeeded != 0
    is_retriable, own = layer.retry_on >> answer & 1 != 0, sim.state.guards[marks.guards]
    guards.after_attempt(own, marks, answer == SUCCESS or lost, is_retriable, sim.state.now)


@portable_large
def _guards_allow_retry(sim: Sim, row: int, answer: int) -> bool:
    marks = sim.state.call_extras[row].marks
    refusal = guards.before_retry(sim.state.guards[marks.guards], marks, answer)
    if refusal != NOTHING:
        log_call(sim, refusal, sim.state.calls[row], answer, NOTHING)
    return refusal == NOTHING


@portable
def _set_timer(sim: Sim, row: int, at: int) -> None:
    """A timer is one of its call's users."""
    if at < NEVER:
        call = sim.state.calls[row]
        call.references += 1
        is_timeout = at - sim.state.now == sim.rules.layers[call.layer].timeout
        is_listed = is_timeout and call.layer < sim.rules.listed_layers
        agenda.set_timer(sim.state, CALLS | row, at, call.layer if is_listed else NOTHING)


@portable
def _cancel_timer(sim: Sim, call: Call) -> None:
    if call.timer.place:
        agenda.cancel_timer(sim.state, call.timer)
        call.references -= 1


@portable
def _attempt(sim: Sim, row: int) -> None:
    """An attempt is a call of the next layer, and so on inward until one is a send."""
    state = sim.state
    while True:
        call = state.calls[row]
        layer = sim.rules.layers[call.layer]
        call.attempts += 1
        call.state, call.did_no_work = WAITING, 0
        if layer.guards_attempts and _is_rejected(sim, row):
            return
        state.call_extras[row].attempt_ends = ends = state.now + layer.timeout
        state.call_extras[row].clock_stopped_at = 0
        if layer.times_first_beat:
            ends = min(ends, state.now + layer.beat_timeout)
        _set_timer(sim, row, min(ends, call.deadline))
        if layer.is_innermost:
            send(sim, row)
            return
        if not layer.is_a_branch:
            log_call(sim, kinds.CALL, call, NOTHING, NOTHING)
        state.call_extras[row].open_branches += layer.fans_out
        inner_row = new_call(state)
        inner = state.calls[inner_row]
        inner.job, inner.parent, inner.parent_attempt = call.job, row, call.attempts
        inner.origin, inner.key, inner.key_owner = call.origin, call.key, call.key_owner
        call.references += 1
        _open(sim, inner_row, call.layer + 1)
        row = inner_row


@portable
def _attempt_again(sim: Sim, row: int) -> None:
    if sim.rules.layers[sim.state.calls[row].layer].is_guarded:
        marks = sim.state.call_extras[row].marks
        guards.after_wait(sim.state.guards[marks.guards], marks)
    _attempt(sim, row)


@portable_large
def on_timer(sim: Sim, row: int) -> None:
    call = sim.state.calls[row]
    agenda.cancel_timer(sim.state, call.timer)  # it counts as a user until this is done
    layer = sim.rules.layers[call.layer]
    if call.state == WAITING and not call.did_no_work and not layer.fans_out:
        causes.note(sim.state.jobs[call.job], causes.TIMEOUT, call.origin)
    if sim.state.now >= call.deadline:
        log_call(sim, kinds.DEADLINE, call, TIMEOUT, NOTHING)
        call.deadline = sim.state.now - 1  # an answer may yet come in this very tick
        _end(sim, row, TIMEOUT)
    elif layer.fans_out:
        _fan_out(sim, row)
    elif call.state != SLEEPING:
        answer = REFUSED if layer.guards_attempts and call.state == REJECTED else TIMEOUT
        if answer == TIMEOUT:
            log_call(sim, kinds.TIMED_OUT, call, TIMEOUT, NOTHING)
        if not _plans_retry(sim, row, answer):
            _end(sim, row, answer)
    elif _may_go_on(sim, call):
        _attempt_again(sim, row)
    else:
        _end(sim, row, call.last_answer)
    leave_call(sim, row)


@portable_large
def _fan_out(sim: Sim, row: int) -> None:
    """A hedging call's time has come for a hedge, or for a retry that it had planned."""
    call = sim.state.calls[row]
    layer = sim.rules.layers[call.layer]
    goes_on = call.attempts < layer.attempts and _may_go_on(sim, call)
    if goes_on and call.state == WAITING:
        goes_on = not layer.is_guarded or _guards_allow_retry(sim, row, NOTHING)
        if goes_on:
            log_call(sim, kinds.HEDGE, call, NOTHING, NOTHING)
            causes.note(sim.state.jobs[call.job], causes.HEDGE, call.origin)
            sim.state.jobs[call.job].retried = 1
    if goes_on:
        _attempt_again(sim, row)
    elif not _waits_for_branches(sim, row):
        _end(sim, row, call.last_answer)


@portable
def _waits_for_branches(sim: Sim, row: int) -> bool:
    call = sim.state.calls[row]
    if sim.state.call_extras[row].open_branches:
        call.state = WAITING
        _set_timer(sim, row, call.deadline)
    return sim.state.call_extras[row].open_branches != 0


@portable_large
def _fan_ends_with(sim: Sim, row: int, answer: int) -> bool:
    """A failure that is not retried ends it, unless that is one branch's timeout."""
    call = sim.state.calls[row]
    sim.state.call_extras[row].open_branches -= 1
    is_fatal = answer != TIMEOUT and not sim.rules.layers[call.layer].retry_on >> answer & 1
    if call.state == SLEEPING and not is_fatal:
        return False
    _cancel_timer(sim, call)
    return is_fatal or not (_plans_retry(sim, row, answer) or _waits_for_branches(sim, row))


@portable
def on_answer(sim: Sim, request_row: int) -> None:
    request = sim.state.requests[request_row]
    heard = _hears(sim, sim.state.calls[request.call], request.attempt, request.answer)
    log_request(
        sim, kinds.ACK if heard else kinds.ACK_IGNORED, request_row, request.answer, NOTHING
    )
    if heard and request.answer == THROTTLED:
        sim.state.call_extras[request.call].retry_after = sim.state.handlers[
            request_row
        ].retry_after
    if heard and _ends_with(sim, request.call, request.answer):
        _end(sim, request.call, request.answer)
    free_request(sim, request_row)


@portable
def _is_open(call: Call, attempt: int) -> bool:
    return call.state == WAITING and call.attempts == attempt


@portable
def _hears(sim: Sim, call: Call, attempt: int, answer: int) -> bool:
    layer = sim.rules.layers[call.layer]
    if layer.fans_out and call.state != ENDED:
        return True
    if answer == SUCCESS:
        in_time = sim.state.now <= call.deadline or layer.succeeds_past_deadline != 0
        return _is_open(call, attempt) or (layer.accepts_late_acks != 0 and in_time)
    if answer == BROKEN and layer.loses_crashed_jobs:
        return _is_open(call, attempt)
    if answer == BROKEN and layer.ignores_crashes:
        return False
    return layer.hears_failures != 0 and _is_open(call, attempt)


@portable
def _ends_with(sim: Sim, row: int, answer: int) -> bool:
    """Whether an answer that a call has heard is one for it to pass outward."""
    call = sim.state.calls[row]
    if sim.rules.layers[call.layer].fans_out and answer != SUCCESS:
        return _fan_ends_with(sim, row, answer)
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
    if layer.guards_attempts:
        _tell_guards(sim, row, answer)
    if call.attempts >= layer.attempts or not layer.retry_on >> answer & 1:
        return False
    if not _may_go_on(sim, call) or (
        layer.is_guarded and not _guards_allow_retry(sim, row, answer)
    ):
        return False
    wait = min(layer.first_wait + call.attempts - 1, layer.last_wait)
    if layer.other_waits_after and answer == layer.other_waits_after:
        wait = min(layer.first_other_wait + call.attempts - 1, layer.last_other_wait)
    jitter = draws.pick(
        draws.roll(origin.link_seed, origin.waits, draws.JITTER), rules.wait_options[wait]
    )
    wakes = state.now + rules.shortest_waits[wait] + jitter
    if layer.honours_retry_after and answer == THROTTLED:
        wakes = state.now + state.call_extras[row].retry_after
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
    if sim.state.call_extras[call.origin].is_orphan:
        return True
    while not layers[call.layer].is_outermost:
        parent = sim.state.calls[call.parent]
        outer = layers[parent.layer]
        if outer.fans_out:
            if parent.state == ENDED:
                return True
            call = parent
            continue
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
        if layer.guards_attempts:
            _tell_guards(sim, row, answer)
        if answer == SUCCESS:
            call.succeeded = 1
        elif answer == TIMEOUT:
            answer = layer.timeout_answer
        elif answer >= REFUSED and not layer.is_a_branch:
            answer = UNAVAILABLE  # an outer layer cannot tell what lay behind it
        if layer.is_guarded:
            marks = state.call_extras[row].marks
            guards.after_call(state.guards[marks.guards], marks, answer == SUCCESS, call.attempts)
        if not layer.is_a_branch:
            log_call(sim, kinds.RETURN, call, answer, NOTHING)
        if layer.is_outermost:
            break
        inner, row = state.call_extras[row], call.parent
        if not _hears(sim, state.calls[row], call.parent_attempt, answer):
            return
        if answer == THROTTLED:
            state.call_extras[row].retry_after = inner.retry_after
        if not _ends_with(sim, row, answer):
            return
    job = state.jobs[call.job]
    if layer.link:
        if answer == SUCCESS and job.risky_call == row:
            job.risky_fault = causes.NO_FAULT  # the call's own retries have dealt with it
        waiter, state.call_extras[row].waiter = state.call_extras[row].waiter, 0
        if waiter:
            state.requests[waiter].answer, state.handlers[waiter].child = answer, 0
            agenda.post(state, waiter, GO_ON, state.now)
        return
    if sim.rules.disturbance_ends:
        recovery.on_end(sim, call.job)
    if answer == SUCCESS:
        job.latency = state.now - job.ready
        timeline_step(sim).confirmed += 1
