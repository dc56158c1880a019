"""The sending side: calls, their attempts, and the answers that pass outward through the layers.

A sender knows only what it hears, so nothing here decides by an effect, a record or a queue.
"""

from receipt_gap.service.distributions import FRACTION_BITS
from receipt_gap.service.engine import (
    agenda,
    blame,
    causes,
    draws,
    entities,
    guards,
    kinds,
    recovery,
    timeouts,
)
from receipt_gap.service.engine.blame import is_in_second_call, is_second
from receipt_gap.service.engine.counting import timeline_step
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
from receipt_gap.service.engine.pools import free_request, new_child_call, release_call
from receipt_gap.service.engine.portable import NEVER, portable, portable_large
from receipt_gap.service.engine.rules import LayerRules
from receipt_gap.service.engine.state import (
    BY_ENTITY,
    ENDED,
    PLANNED,
    REJECTED,
    SLEEPING,
    STEP_DONE,
    WAITING,
    Call,
    Request,
    Sim,
    is_open,
    link_of,
)


@portable
def plan(call: Call, layer_row: int) -> None:
    """Initialise a call that begins when its timer fires."""
    call.layer, call.state = layer_row, PLANNED
    call.attempts = call.references = call.records = 0


@portable
def end_turn(sim: Sim, job: int) -> None:
    """If jobs are ordered, let the next job of this one's entity start later in this tick."""
    next_job = entities.end_turn(sim, job) if sim.rules.is_ordered else 0
    if next_job:
        timeouts.set_timer(sim, sim.state.jobs[next_job].call, sim.state.now)


@portable_large
def _draw_second_call(sim: Sim, first_row: int) -> None:
    """Draw whether a call that is starting has a second one, and if so plan it."""
    state, first = sim.state, sim.state.calls[first_row]
    layer, origin = sim.rules.layers[first.layer], state.calls[first.origin]
    seed, number = origin.link_seed, origin.second_draws
    origin.second_draws += 1
    first.has_second = draws.happens(seed, number, draws.SECOND_CALL, layer.second_call_below)
    if not first.has_second:
        return
    # As its parent, the first call outlives it, and so do the records of a key that they share.
    row = new_child_call(state, first_row, 0)
    plan(state.calls[row], first.layer)
    delay = draws.draw(sim.rules, layer.second_call_delay, seed, number, draws.SECOND_CALL_DELAY)
    timeouts.set_timer(sim, row, state.now + (delay >> FRACTION_BITS))


@portable
def open_call(sim: Sim, row: int, layer_row: int) -> None:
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
        call.open_branches = 0
    if layer.is_guarded or layer.guards_attempts:
        guards.before_call(sim, row)


@portable_large
def _reject_if_breaker_open(sim: Sim, row: int) -> bool:
    """Return whether the breaker refuses the attempt. If so, it fails in this tick."""
    if guards.allows_attempt(sim, row):
        return False
    call = sim.state.calls[row]
    call.state, call.cause = REJECTED, blame.at_callee(sim, call, causes.BREAKER)
    sim.state.work += 1
    timeouts.set_timer(sim, row, sim.state.now)
    return True


@portable
def _is_retriable(layer: LayerRules, answer: int) -> bool:
    return (layer.retry_on & (1 << answer)) != 0


@portable
def make_attempt(sim: Sim, row: int) -> None:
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
        call.attempt_ends = ends = state.now + layer.timeout
        call.clock_stopped_at = 0
        if layer.times_first_beat:
            ends = min(ends, state.now + layer.beat_timeout)
        timeouts.set_timer(sim, row, min(ends, call.deadline))
        if layer.is_innermost:
            send(sim, row)
            return
        if not layer.is_a_branch:
            log_call(sim, kinds.CALL, call)
        call.open_branches += layer.fans_out
        call.inner = new_child_call(state, row, call.attempts)
        open_call(sim, call.inner, call.layer + 1)
        row = call.inner


@portable
def _attempt_again(sim: Sim, row: int) -> None:
    if sim.rules.layers[sim.state.calls[row].layer].is_guarded:
        guards.after_wait(sim, row)
    make_attempt(sim, row)


@portable_large
def on_timer(sim: Sim, row: int) -> None:
    """Handle a call's timer: its deadline, a hedge, an attempt's timeout or the end of a wait."""
    call = sim.state.calls[row]
    agenda.cancel_timer(sim.state, call.timer)  # Its reference is released at the end.
    layer = sim.rules.layers[call.layer]
    if call.state == WAITING:
        is_hedge = layer.fans_out != 0 and sim.state.now < call.deadline
        blame.on_time_up(sim, row, causes.HEDGE if is_hedge else causes.TIMEOUT)
    if sim.state.now >= call.deadline:
        log_call(sim, kinds.DEADLINE, call, TIMEOUT)
        call.deadline = sim.state.now - 1  # So an answer later in this tick is too late.
        _end(sim, row, TIMEOUT)
    elif layer.fans_out:
        _fan_out(sim, row)
    elif call.state != SLEEPING:
        answer = REFUSED if layer.guards_attempts and call.state == REJECTED else TIMEOUT
        if answer == TIMEOUT:
            has_missed_beat = layer.beat_timeout != 0 and sim.state.now < call.attempt_ends
            if sim.rules.explains and has_missed_beat:
                log_call(sim, kinds.BEAT_MISSED, call)
            log_call(sim, kinds.TIMED_OUT, call, TIMEOUT)
        if not _try_to_plan_retry(sim, row, answer):
            _end(sim, row, answer)
    elif _may_continue(sim, call):
        _attempt_again(sim, row)
    else:
        _end(sim, row, call.last_answer)
    release_call(sim, row)


@portable_large
def _fan_out(sim: Sim, row: int) -> None:
    """Start the hedge or the planned retry of a hedging call, if it may make another attempt."""
    call = sim.state.calls[row]
    layer = sim.rules.layers[call.layer]
    may_attempt = call.attempts < layer.attempts and _may_continue(sim, call)
    if may_attempt and call.state == WAITING:
        may_attempt = not layer.is_guarded or guards.pay_for_retry(sim, row, NOTHING)
        if may_attempt:
            log_call(sim, kinds.HEDGE, call)
            sim.state.jobs[call.job].retried = 1
    if may_attempt:
        _attempt_again(sim, row)
    elif not _wait_for_branches(sim, row):
        _end(sim, row, call.last_answer)


@portable
def _wait_for_branches(sim: Sim, row: int) -> bool:
    """Return whether a hedging call has open branches. If so, it goes back to waiting."""
    call = sim.state.calls[row]
    if call.open_branches:
        call.state = WAITING
        timeouts.set_timer(sim, row, call.deadline)
    return call.open_branches != 0


@portable_large
def _take_branch_failure(sim: Sim, row: int, answer: int) -> bool:
    """Handle the failure of one branch of a hedging call, and return whether the call ends.

    A failure that the layer does not retry ends the call at once, unless it is a timeout.
    """
    call = sim.state.calls[row]
    call.open_branches -= 1
    is_fatal = answer != TIMEOUT and not _is_retriable(sim.rules.layers[call.layer], answer)
    if call.state == SLEEPING and not is_fatal:
        return False
    timeouts.cancel_timer(sim, call)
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
    log_request(sim, kind, request_row, request.answer)
    if is_heard and request.answer == THROTTLED:
        state.calls[request.call].retry_after = request.retry_after
    if is_heard and _take_answer(sim, request.call, request.answer):
        _end(sim, request.call, request.answer)
    free_request(sim, request_row)


@portable
def _hears(sim: Sim, call: Call, attempt: int, answer: int) -> bool:
    """Return whether a call acts on this answer to one of its attempts, or ignores it."""
    layer = sim.rules.layers[call.layer]
    if layer.fans_out and call.state != ENDED:
        return True
    if answer == SUCCESS:
        in_time = sim.state.now <= call.deadline or layer.succeeds_past_deadline != 0
        return is_open(call, attempt) or (layer.accepts_late_acks != 0 and in_time)
    if answer == BROKEN and layer.loses_crashed_jobs:
        return is_open(call, attempt)
    if answer >= BROKEN and layer.ignores_crashes:
        return False
    return layer.hears_failures != 0 and is_open(call, attempt)


@portable
def _take_answer(sim: Sim, row: int, answer: int) -> bool:
    """Act on an answer that a call has heard, and return whether the call ends with it."""
    call = sim.state.calls[row]
    if sim.rules.layers[call.layer].fans_out and answer != SUCCESS:
        return _take_branch_failure(sim, row, answer)
    timeouts.cancel_timer(sim, call)
    if answer == SUCCESS:
        return not call.succeeded
    return not _try_to_plan_retry(sim, row, answer)


@portable
def _try_to_plan_retry(sim: Sim, row: int, answer: int) -> bool:
    """Record a failed attempt. If it may be retried, start the wait and return True."""
    state, rules = sim.state, sim.rules
    call = state.calls[row]
    job, layer, origin = state.jobs[call.job], rules.layers[call.layer], state.calls[call.origin]
    recovery.on_failure(sim, job)
    if layer.guards_attempts:
        guards.after_attempt(sim, row, answer, _is_retriable(layer, answer))
    if call.attempts >= layer.attempts or not _is_retriable(layer, answer):
        return False
    if not _may_continue(sim, call):
        return False
    if layer.is_guarded and not guards.pay_for_retry(sim, row, answer):
        return False
    wait = min(layer.first_wait + call.attempts - 1, layer.last_wait)
    # A study's `broken` covers DISCONNECTED too, which is the one answer after it.
    if layer.other_waits_after and min(answer, BROKEN) == layer.other_waits_after:
        wait = min(layer.first_other_wait + call.attempts - 1, layer.last_other_wait)
    rolled = draws.roll(origin.link_seed, origin.waits, draws.JITTER)
    wakes_at = state.now + rules.shortest_waits[wait] + draws.pick(rolled, rules.wait_options[wait])
    if layer.honours_retry_after and answer == THROTTLED:
        wakes_at = state.now + call.retry_after
    origin.waits += 1
    job.retried, job.setback = 1, call.cause
    call.state, call.last_answer = SLEEPING, answer
    timeouts.set_timer(sim, row, min(wakes_at, call.deadline))
    log_call(sim, kinds.RETRY, call, answer, wakes_at)
    return True


@portable
def _may_continue(sim: Sim, call: Call) -> bool:
    """Return whether the horizon, the budget and the outer layers allow another attempt."""
    if may_send(sim, sim.rules.layers[call.layer].link) and not _is_stopped(sim, call):
        return True
    log_call(sim, kinds.STOPPED, call)
    return False


@portable
def _is_stopped(sim: Sim, call: Call) -> bool:
    """Return whether the call must stop because its handler or an outer layer has moved on."""
    layers = sim.rules.layers
    if sim.state.calls[call.origin].is_orphan and not is_in_second_call(sim, call):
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
        if not is_open(parent, call.parent_attempt):
            return True
        call = parent
    return False


@portable
def is_given_up(sim: Sim, request: Request) -> bool:
    """Return whether the sender has stopped waiting for a request's answer."""
    call = sim.state.calls[request.call]
    return not is_open(call, request.attempt) or _is_stopped(sim, call)


@portable
def _end(sim: Sim, row: int, answer: int) -> None:
    """End a call, and pass its answer outward for as long as it ends each call that hears it."""
    state = sim.state
    while True:
        call = state.calls[row]
        layer = sim.rules.layers[call.layer]
        if answer != SUCCESS:
            blame.on_failed_call(sim, call, answer)
        call.state = ENDED
        if layer.guards_attempts:
            guards.after_attempt(sim, row, answer, _is_retriable(layer, answer))
        if answer == SUCCESS:
            call.succeeded = 1
        elif answer == TIMEOUT:
            answer = layer.timeout_answer
        elif answer >= REFUSED and not layer.is_a_branch:
            answer = UNAVAILABLE  # An outer layer cannot tell a refusal from a broken connection.
        if layer.is_guarded:
            guards.after_call(sim, row, answer == SUCCESS)
        if not layer.is_a_branch:
            log_call(sim, kinds.RETURN, call, answer)
        if layer.is_outermost:
            break
        if is_second(sim, call):
            return
        row = call.parent
        if not _hears(sim, state.calls[row], call.parent_attempt, answer):
            return
        if answer == THROTTLED:
            state.calls[row].retry_after = call.retry_after
        if not _take_answer(sim, row, answer):
            return
    job = state.jobs[call.job]
    if layer.link:  # A handler made this call. Link 0 is the job's own.
        if call.waiter:
            _tell_waiter(sim, row, answer)
        return
    if not is_second(sim, call):
        end_turn(sim, call.job)
        if sim.rules.disturbance_ends:
            recovery.on_end(sim, job)
    if answer == SUCCESS and job.latency == NEVER:  # The first of two calls to succeed confirms it.
        job.latency = state.now - job.ready
        timeline_step(sim).confirmed += 1


@portable
def _tell_waiter(sim: Sim, row: int, answer: int) -> None:
    """Give a call's answer to its handler, which resumes unless it waits for other calls too."""
    call = sim.state.calls[row]
    waiter_row, waiter = call.waiter, sim.state.requests[call.waiter]
    stop_waiting_for(sim, waiter, row)
    if answer != SUCCESS and link_of(sim, call).must_succeed:
        waiter.answer = answer
    if not waiter.child:
        agenda.post(sim.state, waiter_row, STEP_DONE, sim.state.now)


@portable
def stop_waiting_for(sim: Sim, waiter: Request, row: int) -> None:
    """Take a call off the list of those that a request's handler waits for."""
    call = sim.state.calls[row]
    call.waiter = 0
    if waiter.child == row:
        waiter.child = call.next_child
        return
    before = sim.state.calls[waiter.child]
    while before.next_child != row:
        before = sim.state.calls[before.next_child]
    before.next_child = call.next_child
