"""The sending side: calls, their attempts, and the answers that pass outward through the layers.

A sender knows only what it hears, so nothing here decides by an effect, a record or a queue.
"""

from receipt_gap.service.distributions import FRACTION_BITS
from receipt_gap.service.engine import agenda, blame, causes, draws, entities, kinds, recovery
from receipt_gap.service.engine.agenda import CALLS
from receipt_gap.service.engine.blame import is_in_second_call, is_second
from receipt_gap.service.engine.counting import extras_of_slot, slot_of, timeline_step
from receipt_gap.service.engine.event_log import (
    log_breaker_change,
    log_breaker_decision,
    log_call,
    log_request,
    name_other_job,
)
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
from receipt_gap.service.engine.pools import free_request, new_call, new_job, release_call
from receipt_gap.service.engine.portable import NEVER, portable, portable_large, portable_rare
from receipt_gap.service.engine.rules import (
    FORWARDED,
    OUTBOX,
    PER_JOB,
    LayerRules,
    LinkRules,
    StepRules,
)
from receipt_gap.service.engine.state import (
    ANSWERED,
    BY_ENTITY,
    ENDED,
    PLANNED,
    REJECTED,
    SLEEPING,
    STEP_DONE,
    WAITING,
    Call,
    Handler,
    Request,
    Sim,
)
from receipt_gap.service.mechanisms import guards


@portable
def link_of(sim: Sim, row: int) -> LinkRules:
    """Return the link that a call is on."""
    return sim.rules.links[sim.rules.layers[sim.state.calls[row].layer].link]


@portable
def start_job(sim: Sim, number: int) -> None:
    """Start a job that has just arrived, and make its first attempt if its turn has come."""
    state = sim.state
    job_row, row = new_job(sim), new_call(state)
    job, call = state.jobs[job_row], state.calls[row]
    job.number, job.ready, job.call, job.latency = number, state.now, row, NEVER
    job.sends = job.keys = job.effects = job.suppressed = job.admissions = job.retried = 0
    for index in range(1 + sim.rules.extra_slots):
        slot = slot_of(sim, job_row, index)
        slot.count = slot.call = slot.cause = slot.cause_layer = 0
        if sim.rules.has_slot_extras:
            extras = extras_of_slot(sim, job_row, index)
            extras.newer_job = extras.is_stale = 0
            extras.is_undoable = extras.was_undone = extras.standing_gap = 0
    call.job, call.parent, call.key, call.key_owner = job_row, 0, NOTHING, 0
    state.call_extras[row].first_slot = 0
    _open_link(sim, row, draws.mix(state.root_seed, number))
    timeline_step(sim).ready += 1
    if sim.rules.disturbance_ends:
        recovery.on_ready(sim, job_row)
    if sim.rules.entities:
        entities.join(sim, job_row)
    if sim.rules.is_ordered and entities.job_ahead(sim, job_row):
        _wait_for_turn(sim, row)
        return
    _open(sim, row, 0)
    log_call(sim, kinds.READY, call, NOTHING, NOTHING)
    _attempt_job(sim, row)
    release_call(sim, row)


@portable
def _attempt_job(sim: Sim, row: int) -> None:
    """Make a job's first attempt, if it may send. The caller must then release the call."""
    call = sim.state.calls[row]
    call.references = 1
    if may_send(sim, 0):
        _attempt(sim, row)
    else:
        call.state, call.cause = WAITING, blame.at_callee(sim, call, causes.UNSENT)
        _end_turn(sim, call.job)


@portable
def _plan(call: Call, layer_row: int) -> None:
    """Initialise a call that begins when its timer fires."""
    call.layer, call.state = layer_row, PLANNED
    call.attempts = call.references = call.records = 0


@portable_large
def _wait_for_turn(sim: Sim, row: int) -> None:
    call = sim.state.calls[row]
    _plan(call, 0)
    log_call(sim, kinds.READY, call, NOTHING, NOTHING)
    log_call(sim, kinds.WAITS_TURN, call, NOTHING, NOTHING)
    name_other_job(sim, call.job, sim.state.jobs[entities.job_ahead(sim, call.job)].number)


@portable
def _end_turn(sim: Sim, job: int) -> None:
    """If jobs are ordered, let the next job of this one's entity start later in this tick."""
    next_job = entities.end_turn(sim, job) if sim.rules.is_ordered else 0
    if next_job:
        _set_timer(sim, sim.state.jobs[next_job].call, sim.state.now)


@portable_large
def _draw_second_call(sim: Sim, first_row: int) -> None:
    """Draw whether a call that is starting has a second one, and if so plan it."""
    state, first = sim.state, sim.state.calls[first_row]
    layer, link_seed = sim.rules.layers[first.layer], state.calls[first.origin].link_seed
    number = sim.rare.calls[first.origin].second_draws
    sim.rare.calls[first.origin].second_draws += 1
    has_second = draws.happens(link_seed, number, draws.SECOND_CALL, layer.second_call_below)
    sim.rare.calls[first_row].has_second = has_second
    if not has_second:
        return
    row = new_call(state)
    call = state.calls[row]
    # As its parent, the first call outlives it, and so do the records of a key that they share.
    call.job, call.parent, call.parent_attempt, call.origin = first.job, first_row, 0, first.origin
    first.references += 1
    _plan(call, first.layer)
    delay = draws.draw(
        sim.rules, layer.second_call_delay, link_seed, number, draws.SECOND_CALL_DELAY
    )
    _set_timer(sim, row, state.now + (delay >> FRACTION_BITS))


@portable_rare
def _begin_planned(sim: Sim, row: int) -> None:
    """Begin a job whose turn has come, or a second call. The timer's reference stays."""
    call = sim.state.calls[row]
    layer, first = sim.rules.layers[call.layer], sim.state.calls[call.parent]
    if not call.parent:
        _open(sim, row, 0)
        _attempt_job(sim, row)
    elif may_send(sim, layer.link):
        call.key, call.key_owner = first.key, first.key_owner
        _open(sim, row, call.layer)
        if layer.second_call_keeps_key:  # Opening it has made a new one.
            call.key, call.key_owner = first.key, first.key_owner
        call.references = 1
        log_call(sim, kinds.SECOND_CALL, call, NOTHING, NOTHING)
        _attempt(sim, row)


@portable_large
def start_call(sim: Sim, request_row: int, step: StepRules, link_row: int) -> None:
    """Start a handler's call or its undo, or the call of an outbox, which nobody waits for."""
    state, row = sim.state, new_call(sim.state)
    request, handler = state.requests[request_row], state.handlers[request_row]
    call, parent = state.calls[row], state.calls[request.call]
    link = sim.rules.links[link_row]
    call.job, call.parent, call.key, call.key_owner = request.job, request.call, NOTHING, 0
    # An outbox step's first slot is its own row, and the callee's slots follow that.
    state.call_extras[row].first_slot = handler.first_slot + step.first_slot + (step.kind == OUTBOX)
    state.call_extras[row].end_slot = handler.first_slot + step.end_slot
    call.parent_attempt = request.attempt
    parent.references += 1
    job = state.jobs[request.job]
    if link.key_source == PER_JOB:
        call.key, call.key_owner = 0, job.call
    elif link.key_source == FORWARDED and request.key != NOTHING:
        call.key = request.key
        call.key_owner = parent.key_owner if parent.key_owner else row
    link_seed = draws.mix(request.link_seed ^ step.salt, request.number)
    _open_link(sim, row, draws.mix(link_seed, 0) if link.is_undo else link_seed)
    _open(sim, row, link.first_layer)
    call.references = 1  # This one is released after the first attempt.
    if link.is_undo:
        sim.rare.calls[row].undo_cause = sim.rare.handlers[request_row].thrown_cause
        log_call(sim, kinds.UNDO_CALL, call, NOTHING, NOTHING)
    if link.is_parallel:
        sim.rare.calls[row].next_child = handler.child
    if step.kind != OUTBOX:
        state.call_extras[row].waiter, handler.child = request_row, row
    _attempt(sim, row)
    release_call(sim, row)


@portable
def _open_link(sim: Sim, row: int, link_seed: int) -> None:
    """Make a call the origin of its link."""
    call = sim.state.calls[row]
    call.origin, call.link_seed = row, link_seed
    call.sends = call.waits = sim.state.call_extras[row].is_orphan = 0
    if sim.rules.has_second_calls:
        sim.rare.calls[row].second_draws = 0


@portable
def disown(sim: Sim, handler: Handler) -> None:
    """Stop the retries of the calls that a handler was waiting for. Requests already sent go on."""
    while handler.child:
        sim.state.call_extras[handler.child].is_orphan = 1
        _stop_waiting_for(sim, handler, handler.child)


@portable
def _stop_waiting_for(sim: Sim, handler: Handler, row: int) -> None:
    """Take a call off the list of those that a handler waits for."""
    sim.state.call_extras[row].waiter = 0
    if not link_of(sim, row).is_parallel:
        handler.child = 0
    elif handler.child == row:
        handler.child = sim.rare.calls[row].next_child
    else:
        before = sim.rare.calls[handler.child]
        while before.next_child != row:
            before = sim.rare.calls[before.next_child]
        before.next_child = sim.rare.calls[row].next_child


@portable_large
def hear_beat(sim: Sim, request: Request) -> None:
    """Restart the heartbeat's timeout, if the request's attempt is still open."""
    call = sim.state.calls[request.call]
    if _is_open(call, request.attempt):
        _reset_timeout(sim, request.call)


@portable_large
def stop_clock(sim: Sim, request: Request) -> None:
    """Stop an attempt's timeout while its request is queued. The deadline still applies."""
    call = sim.state.calls[request.call]
    if _is_open(call, request.attempt):
        sim.state.call_extras[request.call].clock_stopped_at = sim.state.now
        _cancel_timer(sim, call)
        _set_timer(sim, request.call, call.deadline)


@portable_large
def restart_clock(sim: Sim, request: Request) -> None:
    """Restart an attempt's timeout once its request is taken, shed or dropped from the queue."""
    extras = sim.state.call_extras[request.call]
    if extras.clock_stopped_at and _is_open(sim.state.calls[request.call], request.attempt):
        extras.attempt_ends += sim.state.now - extras.clock_stopped_at
        extras.clock_stopped_at = 0
        _reset_timeout(sim, request.call)


@portable
def _reset_timeout(sim: Sim, row: int) -> None:
    """Set the open attempt's timer again, with the heartbeat's timeout counted from now."""
    call = sim.state.calls[row]
    layer, ends = sim.rules.layers[call.layer], sim.state.call_extras[row].attempt_ends
    if layer.beat_timeout:
        ends = min(ends, sim.state.now + layer.beat_timeout)
    _cancel_timer(sim, call)
    _set_timer(sim, row, min(ends, call.deadline))


@portable_large
def lose_job(sim: Sim, request_row: int) -> None:
    """Fail an attempt whose worker died with the only copy of the job.

    No message crosses the network, so the failure can be neither late nor lost.
    """
    request = sim.state.requests[request_row]
    cause = sim.state.calls[request.call].cause
    blame.note(sim, request, causes.with_gap(cause, causes.LOST_WITH_WORKER))
    request.answer = BROKEN
    agenda.post(sim.state, request_row, ANSWERED, sim.state.now)


@portable
def _open(sim: Sim, row: int, layer_row: int) -> None:
    """Initialise a new call of a layer."""
    call, layer = sim.state.calls[row], sim.rules.layers[layer_row]
    call.layer, call.deadline = layer_row, sim.state.now + layer.deadline
    call.attempts = call.succeeded = call.references = call.records = 0
    call.cause = call.previous_cause = 0
    if layer.makes_key:
        job = sim.state.jobs[call.job]
        call.key, call.key_owner = job.keys, row
        job.keys += 1
    if layer.keys_by_entity:
        call.key, call.key_owner = 0, BY_ENTITY
    if layer.fans_out:
        sim.state.call_extras[row].open_branches = 0
    if layer.is_guarded or layer.guards_attempts:
        _join_guards(sim, row)


@portable_large
def _join_guards(sim: Sim, row: int) -> None:
    """Pick the instance of the layer that this job uses, and register the call with its guards."""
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
def _reject_if_breaker_open(sim: Sim, row: int) -> bool:
    """Return whether the breaker refuses the attempt. If so, it fails in this tick."""
    call, marks = sim.state.calls[row], sim.state.call_extras[row].marks
    instance = sim.state.guards[marks.guards]
    epoch = instance.breaker.epoch
    refusal = guards.before_attempt(instance, marks, sim.state.now)
    log_breaker_change(sim, row, epoch)
    log_breaker_decision(sim, row, refusal)
    if refusal != NOTHING:
        call.state = REJECTED
        sim.state.work += 1
        call.cause = blame.at_callee(sim, call, causes.BREAKER)
        _set_timer(sim, row, sim.state.now)
    return refusal != NOTHING


@portable_large
def _report_attempt(sim: Sim, row: int, answer: int) -> None:
    """Tell the guards how an attempt ended. An attempt that lost to a hedge has not failed."""
    call, marks = sim.state.calls[row], sim.state.call_extras[row].marks
    layer = sim.rules.layers[call.layer]
    lost_to_hedge = layer.is_a_branch != 0 and sim.state.calls[call.parent].succeeded != 0
    succeeded = answer == SUCCESS or lost_to_hedge
    is_retriable = _is_retriable(layer, answer)
    instance = sim.state.guards[marks.guards]
    epoch = instance.breaker.epoch
    guards.after_attempt(instance, marks, succeeded, is_retriable, sim.state.now)
    log_breaker_change(sim, row, epoch)


@portable
def _is_retriable(layer: LayerRules, answer: int) -> bool:
    return (layer.retry_on & (1 << answer)) != 0


@portable_large
def _guards_allow_retry(sim: Sim, row: int, answer: int) -> bool:
    marks = sim.state.call_extras[row].marks
    refusal = guards.before_retry(sim.state.guards[marks.guards], marks, answer)
    if refusal != NOTHING:
        log_call(sim, refusal, sim.state.calls[row], answer, NOTHING)
    return refusal == NOTHING


@portable
def _set_timer(sim: Sim, row: int, at: int) -> None:
    """Set a call's timer, unless `at` is NEVER. The timer holds a reference to the call."""
    if at < NEVER:
        call = sim.state.calls[row]
        call.references += 1
        is_timeout = at - sim.state.now == sim.rules.layers[call.layer].timeout
        is_listed = is_timeout and call.layer < sim.rules.listed_layers
        agenda.set_timer(sim.state, CALLS | row, at, call.layer if is_listed else NOTHING)


@portable
def _cancel_timer(sim: Sim, call: Call) -> None:
    if call.timer.position:
        agenda.cancel_timer(sim.state, call.timer)
        call.references -= 1


@portable
def _attempt(sim: Sim, row: int) -> None:
    """Make an attempt, which calls the next layer, and so on inward until one layer sends."""
    state = sim.state
    while True:
        call = state.calls[row]
        layer = sim.rules.layers[call.layer]
        blame.begin_attempt(sim, call)
        call.attempts += 1
        call.state = WAITING
        if layer.second_call_below and call.attempts == 1 and not is_second(sim, call):
            _draw_second_call(sim, row)
        if layer.guards_attempts and _reject_if_breaker_open(sim, row):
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
        call.inner = inner_row = new_call(state)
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
    """Handle a call's timer: its deadline, a hedge, an attempt's timeout or the end of a wait."""
    call = sim.state.calls[row]
    agenda.cancel_timer(sim.state, call.timer)  # Its reference is released at the end.
    layer = sim.rules.layers[call.layer]
    if call.state == WAITING:
        is_hedge = layer.fans_out != 0 and sim.state.now < call.deadline
        blame.on_time_up(sim, row, causes.HEDGE if is_hedge else causes.TIMEOUT)
    if (sim.rules.is_ordered or sim.rules.has_second_calls) and call.state == PLANNED:
        _begin_planned(sim, row)
    elif sim.state.now >= call.deadline:
        log_call(sim, kinds.DEADLINE, call, TIMEOUT, NOTHING)
        call.deadline = sim.state.now - 1  # So an answer later in this tick is too late.
        _end(sim, row, TIMEOUT)
    elif layer.fans_out:
        _fan_out(sim, row)
    elif call.state != SLEEPING:
        answer = REFUSED if layer.guards_attempts and call.state == REJECTED else TIMEOUT
        if answer == TIMEOUT:
            if sim.rules.explains and _has_missed_beat(sim, row):
                log_call(sim, kinds.BEAT_MISSED, call, NOTHING, NOTHING)
            log_call(sim, kinds.TIMED_OUT, call, TIMEOUT, NOTHING)
        if not _try_to_plan_retry(sim, row, answer):
            _end(sim, row, answer)
    elif _may_continue(sim, call):
        _attempt_again(sim, row)
    else:
        _end(sim, row, call.last_answer)
    release_call(sim, row)


@portable
def _has_missed_beat(sim: Sim, row: int) -> bool:
    """Return whether it is the heartbeat that ends an attempt, ahead of its own timeout."""
    has_heartbeat = sim.rules.layers[sim.state.calls[row].layer].beat_timeout != 0
    return has_heartbeat and sim.state.now < sim.state.call_extras[row].attempt_ends


@portable_large
def _fan_out(sim: Sim, row: int) -> None:
    """Start the hedge or the planned retry of a hedging call, if it may make another attempt."""
    call = sim.state.calls[row]
    layer = sim.rules.layers[call.layer]
    may_attempt = call.attempts < layer.attempts and _may_continue(sim, call)
    if may_attempt and call.state == WAITING:
        may_attempt = not layer.is_guarded or _guards_allow_retry(sim, row, NOTHING)
        if may_attempt:
            log_call(sim, kinds.HEDGE, call, NOTHING, NOTHING)
            sim.state.jobs[call.job].retried = 1
    if may_attempt:
        _attempt_again(sim, row)
    elif not _wait_for_branches(sim, row):
        _end(sim, row, call.last_answer)


@portable
def _wait_for_branches(sim: Sim, row: int) -> bool:
    """Return whether a hedging call has open branches. If so, it goes back to waiting."""
    call = sim.state.calls[row]
    if sim.state.call_extras[row].open_branches:
        call.state = WAITING
        _set_timer(sim, row, call.deadline)
    return sim.state.call_extras[row].open_branches != 0


@portable_large
def _take_branch_failure(sim: Sim, row: int, answer: int) -> bool:
    """Handle the failure of one branch of a hedging call, and return whether the call ends.

    A failure that the layer does not retry ends the call at once, unless it is a timeout.
    """
    call = sim.state.calls[row]
    sim.state.call_extras[row].open_branches -= 1
    is_fatal = answer != TIMEOUT and not _is_retriable(sim.rules.layers[call.layer], answer)
    if call.state == SLEEPING and not is_fatal:
        return False
    _cancel_timer(sim, call)
    if is_fatal:
        return True
    return not (_try_to_plan_retry(sim, row, answer) or _wait_for_branches(sim, row))


@portable
def on_answer(sim: Sim, request_row: int) -> None:
    """Deliver a request's answer to its call, and free the request."""
    state = sim.state
    request = state.requests[request_row]
    is_heard = _hears(sim, state.calls[request.call], request.attempt, request.answer)
    kind = kinds.ACK if is_heard else kinds.ACK_IGNORED
    log_request(sim, kind, request_row, request.answer, NOTHING)
    if is_heard and request.answer == THROTTLED:
        state.call_extras[request.call].retry_after = state.handlers[request_row].retry_after
    if is_heard and _take_answer(sim, request.call, request.answer):
        _end(sim, request.call, request.answer)
    free_request(sim, request_row)


@portable
def _is_open(call: Call, attempt: int) -> bool:
    """Return whether the call is still waiting for this attempt's answer."""
    return call.state == WAITING and call.attempts == attempt


@portable
def _hears(sim: Sim, call: Call, attempt: int, answer: int) -> bool:
    """Return whether a call acts on this answer to one of its attempts, or ignores it."""
    layer = sim.rules.layers[call.layer]
    if layer.fans_out and call.state != ENDED:
        return True
    if answer == SUCCESS:
        in_time = sim.state.now <= call.deadline or layer.succeeds_past_deadline != 0
        return _is_open(call, attempt) or (layer.accepts_late_acks != 0 and in_time)
    if answer == BROKEN and layer.loses_crashed_jobs:
        return _is_open(call, attempt)
    if answer >= BROKEN and layer.ignores_crashes:
        return False
    return layer.hears_failures != 0 and _is_open(call, attempt)


@portable
def _take_answer(sim: Sim, row: int, answer: int) -> bool:
    """Act on an answer that a call has heard, and return whether the call ends with it."""
    call = sim.state.calls[row]
    if sim.rules.layers[call.layer].fans_out and answer != SUCCESS:
        return _take_branch_failure(sim, row, answer)
    _cancel_timer(sim, call)
    if answer == SUCCESS:
        return not call.succeeded
    return not _try_to_plan_retry(sim, row, answer)


@portable
def _try_to_plan_retry(sim: Sim, row: int, answer: int) -> bool:
    """Record a failed attempt. If it may be retried, start the wait and return True."""
    state, rules = sim.state, sim.rules
    call = state.calls[row]
    job, layer, origin = state.jobs[call.job], rules.layers[call.layer], state.calls[call.origin]
    recovery.on_failure(sim, call.job)
    if layer.guards_attempts:
        _report_attempt(sim, row, answer)
    if call.attempts >= layer.attempts or not _is_retriable(layer, answer):
        return False
    if not _may_continue(sim, call):
        return False
    if layer.is_guarded and not _guards_allow_retry(sim, row, answer):
        return False
    wait = min(layer.first_wait + call.attempts - 1, layer.last_wait)
    if layer.other_waits_after and min(answer, BROKEN) == layer.other_waits_after:
        wait = min(layer.first_other_wait + call.attempts - 1, layer.last_other_wait)
    rolled = draws.roll(origin.link_seed, origin.waits, draws.JITTER)
    wakes_at = state.now + rules.shortest_waits[wait] + draws.pick(rolled, rules.wait_options[wait])
    if layer.honours_retry_after and answer == THROTTLED:
        wakes_at = state.now + state.call_extras[row].retry_after
    origin.waits += 1
    job.retried = 1
    blame.note_setback(sim, call.job, call.cause)
    call.state, call.last_answer = SLEEPING, answer
    _set_timer(sim, row, min(wakes_at, call.deadline))
    log_call(sim, kinds.RETRY, call, answer, wakes_at)
    return True


@portable
def _may_continue(sim: Sim, call: Call) -> bool:
    """Return whether the horizon, the budget and the outer layers allow another attempt."""
    if may_send(sim, sim.rules.layers[call.layer].link) and not _is_stopped(sim, call):
        return True
    log_call(sim, kinds.STOPPED, call, NOTHING, NOTHING)
    return False


@portable
def _is_stopped(sim: Sim, call: Call) -> bool:
    """Return whether the call must stop because its handler or an outer layer has moved on."""
    layers = sim.rules.layers
    if sim.state.call_extras[call.origin].is_orphan and not is_in_second_call(sim, call):
        return True
    while not (layers[call.layer].is_outermost or is_second(sim, call)):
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
    """Return whether the sender has stopped waiting for this attempt."""
    return not _is_open(call, attempt) or _is_stopped(sim, call)


@portable
def _end(sim: Sim, row: int, answer: int) -> None:
    """End a call, and pass its answer outward for as long as it ends each call that hears it."""
    state = sim.state
    while True:
        call = state.calls[row]
        layer = sim.rules.layers[call.layer]
        if answer != SUCCESS:
            blame.on_failed_call(sim, row, answer)
        call.state = ENDED
        if layer.guards_attempts:
            _report_attempt(sim, row, answer)
        if answer == SUCCESS:
            call.succeeded = 1
        elif answer == TIMEOUT:
            answer = layer.timeout_answer
        elif answer >= REFUSED and not layer.is_a_branch:
            answer = UNAVAILABLE  # An outer layer cannot tell a refusal from a broken connection.
        if layer.is_guarded:
            marks = state.call_extras[row].marks
            guards.after_call(state.guards[marks.guards], marks, answer == SUCCESS, call.attempts)
        if not layer.is_a_branch:
            log_call(sim, kinds.RETURN, call, answer, NOTHING)
        if layer.is_outermost:
            break
        if is_second(sim, call):
            return
        inner_extras, row = state.call_extras[row], call.parent
        if not _hears(sim, state.calls[row], call.parent_attempt, answer):
            return
        if answer == THROTTLED:
            state.call_extras[row].retry_after = inner_extras.retry_after
        if not _take_answer(sim, row, answer):
            return
    job = state.jobs[call.job]
    if layer.link:  # A handler made this call. Link 0 is the job's own.
        waiter = state.call_extras[row].waiter
        if waiter:
            _stop_waiting_for(sim, state.handlers[waiter], row)
            if answer != SUCCESS and sim.rules.links[layer.link].must_succeed:
                state.requests[waiter].answer = answer
            if not state.handlers[waiter].child:
                agenda.post(state, waiter, STEP_DONE, state.now)
        return
    if not is_second(sim, call):
        _end_turn(sim, call.job)
        if sim.rules.disturbance_ends:
            recovery.on_end(sim, call.job)
    if answer == SUCCESS and job.latency == NEVER:  # The first of two calls to succeed confirms it.
        job.latency = state.now - job.ready
        timeline_step(sim).confirmed += 1
