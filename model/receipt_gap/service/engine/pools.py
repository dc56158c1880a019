"""Allocation of rows for jobs, calls, requests and records.

Freed rows are reused, so a run's memory grows with what is open at once, and not with its jobs.
"""

from receipt_gap.service.engine import blame, entities
from receipt_gap.service.engine.counting import settle
from receipt_gap.service.engine.portable import invariant, portable, prefetch
from receipt_gap.service.engine.state import (
    MAX_CALLS,
    MAX_RECORDS,
    MAX_REQUESTS,
    NEVER_ANSWERED,
    TOO_MANY_CALLS,
    TOO_MANY_RECORDS,
    TOO_MANY_REQUESTS,
    TURN_NEVER_COMES,
    Pool,
    RunState,
    Sim,
)


@portable
def _take(state: RunState, pool: Pool, next_free: int, limit: int, stop_reason: int) -> int:
    """Take the first free row, or else a new one. Past the limit, also stop the run."""
    row = pool.free
    if row:
        pool.free = next_free
        return row
    pool.used += 1
    if pool.used > limit:
        state.stop_reason = stop_reason
    return pool.used


@portable
def new_job(sim: Sim) -> int:
    """Return an unused job row, whose fields the caller must set."""
    state, pool = sim.state, sim.state.job_pool
    return _take(state, pool, state.jobs[pool.free].call, sim.rules.max_open_jobs, TOO_MANY_CALLS)


@portable
def new_call(state: RunState) -> int:
    """Return an unused call row, whose fields the caller must set."""
    pool = state.call_pool
    return _take(state, pool, state.calls[pool.free].parent, MAX_CALLS, TOO_MANY_CALLS)


@portable
def new_child_call(state: RunState, parent_row: int, parent_attempt: int) -> int:
    """Return a new call with its parent's job, origin and key. It keeps that parent alive."""
    row = new_call(state)
    call, parent = state.calls[row], state.calls[parent_row]
    call.job, call.parent, call.parent_attempt = parent.job, parent_row, parent_attempt
    call.origin, call.key, call.key_owner = parent.origin, parent.key, parent.key_owner
    parent.references += 1
    return row


@portable
def new_request(state: RunState) -> int:
    """Return an unused request row, whose fields the caller must set."""
    pool = state.request_pool
    row = _take(state, pool, state.requests[pool.free].next, MAX_REQUESTS, TOO_MANY_REQUESTS)
    if pool.free:
        prefetch(state.requests[pool.free])
    return row


@portable
def new_record(state: RunState) -> int:
    """Return an unused record row, whose fields the caller must set."""
    pool = state.record_pool
    return _take(state, pool, state.records[pool.free].next, MAX_RECORDS, TOO_MANY_RECORDS)


@portable
def push_step(sim: Sim, head: int, step: int) -> int:
    """Put a step at the front of the list that starts at `head`, and return the new head."""
    pool, listed = sim.state.listed_step_pool, sim.state.listed_steps
    row = _take(sim.state, pool, listed[pool.free].next, MAX_CALLS, TOO_MANY_CALLS)
    listed[row].step, listed[row].next = step, head
    return row


@portable
def pop_step(sim: Sim, head: int) -> int:
    """Free the front of a list of steps, and return the new head."""
    pool, first = sim.state.listed_step_pool, sim.state.listed_steps[head]
    rest, first.next, pool.free = first.next, pool.free, head
    return rest


@portable
def free_request(sim: Sim, row: int) -> None:
    """Free a request that has ended, and release its call."""
    state = sim.state
    request = state.requests[row]
    invariant(not state.request_timers[row].position)
    request.next, state.request_pool.free = state.request_pool.free, row
    release_call(sim, request.call)


@portable
def release_call(sim: Sim, row: int) -> None:
    """Drop one reference to a call, and free the call if that was the last."""
    call = sim.state.calls[row]
    invariant(call.references > 0)
    call.references -= 1
    if not call.references:
        _free_call(sim, row)


@portable
def _free_call(sim: Sim, row: int) -> None:
    """Free a call with its records, then each parent that only it kept alive, then the job.

    A call with no reference can do nothing more, and no request can come for its records.
    """
    state = sim.state
    while True:
        call = state.calls[row]
        invariant(not call.timer.position)
        while call.records:
            freed = call.records
            call.records = state.records[freed].next
            state.records[freed].next, state.record_pool.free = state.record_pool.free, freed
        if call.waiter:
            state.stop_reason = NEVER_ANSWERED
        blame.on_freed_call(sim, row)
        parent = call.parent
        call.parent, state.call_pool.free = state.call_pool.free, row
        if not parent:
            settle(sim, call.job)
            if sim.rules.is_ordered and not state.jobs[call.job].has_had_turn:
                state.stop_reason = TURN_NEVER_COMES
            if sim.rules.entities:
                entities.leave(sim, call.job)
            state.jobs[call.job].call, state.job_pool.free = state.job_pool.free, call.job
            return
        state.calls[parent].references -= 1
        if state.calls[parent].references:
            return
        row = parent


@portable
def reset(sim: Sim) -> None:
    """Empty the pools between seeds. Rows are then taken in order, which avoids cache misses."""
    state = sim.state
    state.entity_records = 0
    state.job_pool.used = state.job_pool.free = 0
    state.call_pool.used = state.call_pool.free = 0
    state.request_pool.used = state.request_pool.free = 0
    state.record_pool.used = state.record_pool.free = 0
    state.past_cause_pool.used = state.past_cause_pool.free = 0
