"""Rows for calls, requests and records. They are reused, so memory follows what is in flight."""

from receipt_gap.service.engine.counting import settle
from receipt_gap.service.engine.portable import portable
from receipt_gap.service.engine.state import (
    MAX_CALLS,
    MAX_REQUESTS,
    TOO_MANY_CALLS,
    TOO_MANY_REQUESTS,
    Pool,
    Sim,
)


@portable
def _fresh_row(sim: Sim, pool: Pool, limit: int, trouble: int) -> int:
    pool.used += 1
    if pool.used > limit:
        sim.trouble = trouble
    return pool.used


@portable
def new_call(sim: Sim) -> int:
    row = sim.call_pool.free
    if not row:
        return _fresh_row(sim, sim.call_pool, MAX_CALLS, TOO_MANY_CALLS)
    sim.call_pool.free = sim.calls[row].parent
    return row


@portable
def new_request(sim: Sim) -> int:
    row = sim.request_pool.free
    if not row:
        return _fresh_row(sim, sim.request_pool, MAX_REQUESTS, TOO_MANY_REQUESTS)
    sim.request_pool.free = sim.requests[row].next
    return row


@portable
def new_record(sim: Sim) -> int:
    row = sim.record_pool.free
    if not row:
        return _fresh_row(sim, sim.record_pool, MAX_CALLS, TOO_MANY_CALLS)
    sim.record_pool.free = sim.records[row].next
    return row


@portable
def free_request(sim: Sim, row: int) -> None:
    request = sim.requests[row]
    request.next, sim.request_pool.free = sim.request_pool.free, row
    leave_call(sim, request.call)


@portable
def leave_call(sim: Sim, row: int) -> None:
    """A call with no user left can do nothing more, and no request can come for its records."""
    while row:
        call = sim.calls[row]
        call.users -= 1
        if call.users:
            return
        while call.records:
            freed = call.records
            call.records = sim.records[freed].next
            sim.records[freed].next, sim.record_pool.free = sim.record_pool.free, freed
        if call.layer == 0:
            settle(sim, sim.jobs[row])
        parent = call.parent
        call.parent, sim.call_pool.free = sim.call_pool.free, row
        row = parent
