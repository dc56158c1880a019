"""Tracing each harm back to the fault without which it would not have happened.

A call holds the cause of its open attempt's failure, which passes outward as the failure does.
A duplicate comes from two attempts of some call, and its cause is what made the earlier one fail.
An effect that has not happened holds the cause that last kept it from happening.
A stale write's cause is what made it late. A second call counts as attempt 0 of the first.

Nothing here changes what a run does.
"""

from receipt_gap.service.engine import causes
from receipt_gap.service.engine.causes import cause_at, fault_of, gap_of, with_gap
from receipt_gap.service.engine.kinds import BROKEN, SUCCESS, UNAVAILABLE
from receipt_gap.service.engine.portable import portable, portable_large, portable_rare
from receipt_gap.service.engine.state import (
    ENDED,
    MAX_PAST_CAUSES,
    SLEEPING,
    WAITING,
    Call,
    EffectSlot,
    Request,
    Sim,
    is_open,
    link_of,
    slot_of,
)


@portable
def note(sim: Sim, request: Request, cause: int) -> None:
    """Record what has befallen a request, if its sender is still waiting for it."""
    call = sim.state.calls[request.call]
    if is_open(call, request.attempt):
        call.cause = cause


@portable
def note_at_service(sim: Sim, request: Request, fault: int) -> None:
    """Record a fault that struck a request outside any step of its handler."""
    note(sim, request, cause_at(fault, request.service))


@portable
def in_step(sim: Sim, request: Request, fault: int) -> int:
    """Return the cause for a fault in the step that a request's handler has reached."""
    place = sim.rules.steps[request.step].place
    return cause_at(fault, place if place else request.service)


@portable
def at_callee(sim: Sim, call: Call, fault: int) -> int:
    """Return the cause for a fault on a call's way to its service."""
    return cause_at(fault, link_of(sim, call).service)


@portable
def is_second(sim: Sim, call: Call) -> bool:
    """Return whether a call is the second of a layer that delivers twice."""
    return sim.rules.has_second_calls != 0 and call.parent != 0 and not call.parent_attempt


@portable_rare
def is_in_second_call(sim: Sim, call: Call) -> bool:
    """Return whether a call is a second one, or is inside one on the same link."""
    while not (sim.rules.layers[call.layer].is_outermost or is_second(sim, call)):
        call = sim.state.calls[call.parent]
    return is_second(sim, call)


@portable_large
def reason_for_repeat(sim: Sim, row: int) -> int:
    """Return the cause of the nearest retry or second call of this call or one outside it, or 0."""
    while row:
        call = sim.state.calls[row]
        if call.previous_cause:
            return call.previous_cause
        may_have_second = sim.rules.layers[call.layer].second_call_below != 0
        if may_have_second and (is_second(sim, call) or call.has_second):
            return at_callee(sim, call, causes.SECOND_CALL)
        row = call.parent
    return 0


@portable_rare
def reason_for_giving_up(sim: Sim, request: Request) -> int:
    """Return why the sender of a request that is being cancelled stopped waiting for it."""
    cause = _cause_of_failure(sim, request)
    return cause if cause else in_step(sim, request, causes.TIMEOUT)


@portable
def _cause_of_failure(sim: Sim, request: Request) -> int:
    """Return why a request's attempt, or else the nearest one outside it, has failed, or 0."""
    row, attempt = request.call, request.attempt
    while row:
        call = sim.state.calls[row]
        if attempt < call.attempts:
            return with_gap(_cause_of_attempt(sim, call, attempt), causes.GAVE_UP)
        if call.cause:
            return call.cause
        row, attempt = call.parent, call.parent_attempt
    return 0


@portable_rare
def cause_of_stale_write(sim: Sim, request: Request) -> int:
    """Return what made a write so late that a newer job's came first."""
    cause, row, attempt = sim.state.jobs[request.job].setback, request.call, request.attempt
    while row:  # Without the outermost retry, this request would never have been sent.
        call = sim.state.calls[row]
        if attempt != 1:
            cause = _cause_of_attempt(sim, call, min(attempt, 1))
        row, attempt = call.parent, call.parent_attempt
    # The next ordered job could start only because this one did not wait for its own request.
    if sim.rules.is_ordered and _cause_of_failure(sim, request):
        cause = _cause_of_failure(sim, request)
    cause = cause if cause else cause_at(causes.OVERTAKEN, request.service)
    return with_gap(cause, causes.OUTLIVED if sim.rules.is_ordered else causes.UNORDERED)


@portable
def begin_attempt(sim: Sim, call: Call) -> None:
    """File the cause of the attempt that has failed, if any, before the next one is counted."""
    if call.cause != call.previous_cause:
        if call.attempts > 1:
            _keep_previous_cause(sim, call)
        call.previous_cause = call.cause
    call.cause, call.attempt_began = 0, sim.state.now


@portable_rare
def _keep_previous_cause(sim: Sim, call: Call) -> None:
    """Add the cause that a run of attempts has shared to the call's list of past causes."""
    state, pool = sim.state, sim.state.past_cause_pool
    row = pool.free
    if row:
        pool.free = state.past_causes[row].next
    elif pool.used < MAX_PAST_CAUSES:
        pool.used += 1
        row = pool.used
    else:
        return  # Those attempts take the next one's cause, which is better than stopping the run.
    past = state.past_causes[row]
    past.cause, past.last_attempt = call.previous_cause, call.attempts - 1
    past.next, call.past_causes = call.past_causes, row


@portable
def _cause_of_attempt(sim: Sim, call: Call, attempt: int) -> int:
    """Return why an attempt failed. It must not be the call's latest."""
    if not attempt:
        return at_callee(sim, call, causes.SECOND_CALL)
    cause, row = call.previous_cause, call.past_causes
    while row and sim.state.past_causes[row].last_attempt >= attempt:
        cause, row = sim.state.past_causes[row].cause, sim.state.past_causes[row].next
    return cause


@portable
def on_time_up(sim: Sim, row: int, fault: int) -> None:
    """Settle why an open attempt has had no answer. `fault` is the cause if it is only slow."""
    call = sim.state.calls[row]
    if sim.state.now >= call.deadline and _lost_most_time_to_retries(sim, call):
        call.cause = call.previous_cause
    elif not call.cause:
        if sim.rules.layers[call.layer].is_innermost and not _is_in_steps(sim, row):
            call.cause = at_callee(sim, call, fault)
        else:
            call.cause = _cause_of_delay(sim, row, fault)


@portable
def _lost_most_time_to_retries(sim: Sim, call: Call) -> bool:
    began = call.deadline - sim.rules.layers[call.layer].deadline
    return call.attempt_began - began > sim.state.now - call.attempt_began


@portable
def _is_in_steps(sim: Sim, row: int) -> bool:
    """Return whether the open attempt of an innermost call has reached a handler with steps."""
    call = sim.state.calls[row]
    if not sim.rules.services[link_of(sim, call).service].has_steps:
        return False
    request = sim.state.requests[call.inner]
    return request.call == row and request.attempt == call.attempts and request.admission != 0


@portable_large
def _cause_of_delay(sim: Sim, row: int, fault: int) -> int:
    """Follow an open attempt inward, through layers and handlers, to what is holding it up."""
    state = sim.state
    while True:
        call = state.calls[row]
        if not sim.rules.layers[call.layer].is_innermost:
            inner_row = call.inner
        elif not _is_in_steps(sim, row):
            return at_callee(sim, call, fault)
        elif state.requests[call.inner].child:
            inner_row = state.requests[call.inner].child
        else:
            return in_step(sim, state.requests[call.inner], fault)
        inner = state.calls[inner_row]
        if inner.parent != row:  # That call has been freed.
            return at_callee(sim, call, fault)
        if inner.cause:
            return inner.cause
        if _lost_most_time_to_retries(sim, inner):
            return inner.previous_cause
        row = inner_row


@portable
def on_failed_call(sim: Sim, call: Call, answer: int) -> None:
    """Settle the cause of a call that ends with this failure, and pass the cause outward."""
    layer = sim.rules.layers[call.layer]
    cause, gap = call.cause, gap_of(call.cause)
    # A broken connection has no word of its own in `retry_on`.
    listed_as = UNAVAILABLE if answer >= BROKEN else answer
    is_unlisted = call.attempts < layer.attempts and not layer.retry_on & (1 << listed_as)
    is_cut_short = call.state == SLEEPING or sim.state.now >= call.deadline
    earlier = _last_to_get_through(sim, call) if _never_met_the_record(cause) else 0
    if gap == causes.LOST_WITH_WORKER or gap == causes.STORED_ERROR:
        pass  # These gaps already say why the call failed.
    elif is_unlisted and not is_cut_short:
        cause = causes.not_retried(cause, listed_as)
    elif _met_a_record(earlier):
        cause = earlier  # The later attempts would have fared no better.
    elif earlier and _left_a_claim(sim, call, earlier):
        cause = with_gap(earlier, causes.GAVE_UP)  # That claim might have blocked the later ones.
    elif gap == causes.NOT_RETRIED and call.attempts > 1:
        cause = with_gap(cause, causes.GAVE_UP)  # An inner layer did not retry, but this one did.
    call.cause = cause
    _pass_outward(sim, call)


@portable_large
def _last_to_get_through(sim: Sim, call: Call) -> int:
    """Return the cause of the latest earlier attempt that got as far as the service's record."""
    cause, row = call.previous_cause, call.past_causes
    while row and _never_met_the_record(cause):
        cause, row = sim.state.past_causes[row].cause, sim.state.past_causes[row].next
    return cause


@portable_large
def _left_a_claim(sim: Sim, call: Call, cause: int) -> bool:
    """Return whether an attempt that failed by this cause leaves a record that blocks retries."""
    design = sim.rules.services[link_of(sim, call).service].design
    if not design.reserves or design.rolls_back_claim:
        return False
    if fault_of(cause) == causes.ERROR:
        return not design.releases_own and not design.releases_any
    return fault_of(cause) == causes.CRASH or fault_of(cause) == causes.KILL


@portable
def _met_a_record(cause: int) -> bool:
    return gap_of(cause) == causes.BLOCKED or gap_of(cause) == causes.STORED_ERROR


@portable
def _never_met_the_record(cause: int) -> bool:
    return causes.LOST_REQUEST <= fault_of(cause) <= causes.BREAKER and not _met_a_record(cause)


@portable
def _pass_outward(sim: Sim, call: Call) -> None:
    """Give a failed call's cause to the layer outside it, or else to the effects that it lacks."""
    state = sim.state
    if is_second(sim, call):
        return  # Nobody waits for it.
    if not sim.rules.layers[call.layer].is_outermost:
        parent = state.calls[call.parent]
        if is_open(parent, call.parent_attempt) or sim.rules.layers[parent.layer].fans_out:
            parent.cause = call.cause
        return
    link = link_of(sim, call)
    if link.is_undo:
        _on_failed_undo(sim, call)
        return
    # Nobody retries because an outbox's call has failed, or one that its handler goes on without.
    is_final = not call.is_orphan
    if call.waiter:
        is_final, waiter = not link.must_succeed, state.requests[call.waiter]
        if waiter.answer == SUCCESS:  # No parallel call has failed yet.
            waiter.call_cause = call.cause
    for index in range(call.first_slot, _end_slot(sim, call)):
        slot = slot_of(sim, call.job, index)
        if not slot.count and call.layer >= slot.cause_layer:
            if slot.cause and not _stops_work(call.cause):
                slot.cause = causes.with_gap_of(slot.cause, call.cause)
            else:
                slot.cause = call.cause
            if is_final:
                slot.cause_layer = call.layer


@portable_rare
def _on_failed_undo(sim: Sim, call: Call) -> None:
    """Blame an undo that has given up for the effects that stand, and for any repeat of them."""
    for index in range(call.first_slot, call.end_slot):
        slot = slot_of(sim, call.job, index)
        if slot.count:
            slot.cause = with_gap(call.cause, causes.UNDO_FAILED)
            slot.standing_gap = causes.UNDO_FAILED


@portable
def _stops_work(cause: int) -> bool:
    """Return whether a cause ends or prevents work. The others only keep the sender waiting."""
    return causes.ERROR <= fault_of(cause) <= causes.BREAKER


@portable
def _end_slot(sim: Sim, call: Call) -> int:
    """Return the slot after the last one that a call can fill."""
    if not sim.rules.layers[call.layer].link:
        return 1 + sim.rules.extra_slots
    return sim.state.calls[call.origin].end_slot


@portable_rare
def on_failed_handler(sim: Sim, row: int, cause: int) -> None:
    """Record why a handler threw or died, for its sender, its record and the effects it lacks."""
    state = sim.state
    request = state.requests[row]
    call = state.calls[request.call]
    note(sim, request, cause)
    if request.record:
        state.records[request.record].cause = cause
    has_sender_stopped = state.calls[call.origin].state == ENDED
    for index in range(request.first_slot, _end_slot(sim, call)):
        slot = slot_of(sim, request.job, index)
        if not slot.count and call.layer >= slot.cause_layer:
            keeps_gap = has_sender_stopped and slot.cause != 0
            slot.cause = causes.with_gap_of(cause, slot.cause) if keeps_gap else cause
            if request.has_committed and request.record:  # A retry would only be replayed.
                slot.cause, slot.cause_layer = with_gap(cause, causes.COMMITTED), call.layer + 1


@portable_rare
def on_turned_away(sim: Sim, request: Request, gap: int) -> None:
    """Blame a claim or a stored error on its owner's fault, or else on what caused the repeat."""
    cause = sim.state.records[request.record].cause
    note(sim, request, with_gap(cause if cause else reason_for_repeat(sim, request.call), gap))


@portable_rare
def on_fenced(sim: Sim, request: Request) -> None:
    """Blame the loss of a claim on what caused a repeat. If there was none, it was a reset."""
    cause = reason_for_repeat(sim, request.call)
    note(sim, request, cause if cause else cause_at(causes.FENCED, request.service))


@portable
def _depth(sim: Sim, call: Call) -> int:
    return 2 * call.layer + is_second(sim, call)


@portable
def cause_of_duplicate(sim: Sim, slot: EffectSlot, request: Request) -> int:
    """Return why a request has repeated an effect, and remember the later of the two attempts.

    Both descend from different attempts of one call. Layers are numbered from the outside in, so
    stepping outward from the deeper of the two finds that call. A second call is inside its first.
    """
    calls = sim.state.calls
    row, attempt, other_row, other_attempt = request.call, request.attempt, slot.call, slot.attempt
    while row != other_row:
        if _depth(sim, calls[row]) >= _depth(sim, calls[other_row]):
            row, attempt = calls[row].parent, calls[row].parent_attempt
        else:
            other_row, other_attempt = calls[other_row].parent, calls[other_row].parent_attempt
    if attempt > other_attempt:
        slot.call, slot.attempt = request.call, request.attempt
    return _cause_of_attempt(sim, calls[row], min(attempt, other_attempt))


@portable_rare
def _on_never_answered(sim: Sim, call: Call) -> None:
    """Pass on the cause of a call that has no timeout, and whose answer will never come."""
    _pass_outward(sim, call)


@portable
def on_freed_call(sim: Sim, row: int) -> None:
    """Hand what a call knows to its parent, before its row is reused."""
    state, call = sim.state, sim.state.calls[row]
    if call.state == WAITING:
        _on_never_answered(sim, call)
    if call.parent:
        for index in range(state.calls[call.origin].first_slot, _end_slot(sim, call)):
            slot = slot_of(sim, call.job, index)
            if slot.call == row:
                slot.call, slot.attempt = call.parent, call.parent_attempt
    while call.past_causes:
        freed = call.past_causes
        call.past_causes = state.past_causes[freed].next
        state.past_causes[freed].next = state.past_cause_pool.free
        state.past_cause_pool.free = freed
