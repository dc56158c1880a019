"""The lab's designs with a clock: the records of keys, and what they decide.

A request whose key no other can carry has no record.
"""

from receipt_gap.service.engine import events
from receipt_gap.service.engine.agenda import post
from receipt_gap.service.engine.events import NOTHING, log_found, log_request
from receipt_gap.service.engine.network import reply
from receipt_gap.service.engine.pools import free_request, new_record
from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.state import (
    ABSENT,
    CLAIMED,
    COMPLETED,
    IN_PROGRESS,
    NEVER,
    RESUME,
    SUCCESS,
    Request,
    Sim,
)


@portable
def _find(sim: Sim, request: Request) -> None:
    keeper = sim.calls[sim.calls[request.call].keeper]
    row = keeper.records
    while row and sim.records[row].store != request.store:
        row = sim.records[row].next
    if not row:
        row = new_record(sim)
        record = sim.records[row]
        record.state, record.store, record.next = ABSENT, request.store, keeper.records
        keeper.records = row
    request.record = row


@portable
def _forget_if_due(sim: Sim, request: Request) -> None:
    record = sim.records[request.record]
    if record.state != ABSENT and record.written < sim.design.reset_at <= sim.now:
        record.state = ABSENT
    elif record.state == COMPLETED and record.until <= sim.now:
        record.state = ABSENT
        log_found(sim, events.EXPIRED, request, record.owner, record.until)


@portable
def turns_away(sim: Sim, row: int) -> bool:
    """Answers or holds a request that its record keeps from being admitted."""
    request = sim.requests[row]
    call = sim.calls[request.call]
    if not call.keeper:
        return False
    _find(sim, request)
    _forget_if_due(sim, request)
    record, job = sim.records[request.record], sim.jobs[call.job]
    if record.state == ABSENT:
        return False
    if record.state == CLAIMED and record.until <= sim.now:
        if not (sim.design.reconciles and job.effects):
            return False
        log_found(sim, events.LAPSED, request, record.owner, record.until)
        complete(sim, request, SUCCESS)

    if record.state == COMPLETED:
        kind, answer = events.REPLAYED, record.answer
    elif sim.design.acknowledges:
        kind, answer = events.ACKNOWLEDGED, SUCCESS
    elif sim.design.holds:
        _hold(sim, row)
        return True
    else:
        kind, answer = events.BLOCKED, IN_PROGRESS
    job.suppressed += 1
    log_request(sim, kind, request, answer, NOTHING)
    if kind == events.BLOCKED and sim.design.releases_any:
        _delete(sim, request, events.RELEASED)
    reply(sim, row, answer)
    return True


@portable_apart
def _hold(sim: Sim, row: int) -> None:
    """Until the claim next may have ended, which for a dead owner's may be never."""
    request = sim.requests[row]
    record = sim.records[request.record]
    wakes = min(record.owner_ends, record.until)
    if sim.now < sim.design.reset_at:
        wakes = min(wakes, sim.design.reset_at)
    if sim.design.releases_any:
        wakes = sim.now
    log_request(sim, events.HELD, request, NOTHING, wakes)
    if sim.design.releases_any:
        _delete(sim, request, events.RELEASED)
    if wakes < NEVER:
        post(sim, row, RESUME, wakes)
    else:
        sim.jobs[sim.calls[request.call].job].suppressed += 1
        free_request(sim, row)


@portable
def claim(sim: Sim, request: Request, owner_ends: int) -> None:
    if request.record and sim.design.reserves:
        record = sim.records[request.record]
        if record.state == CLAIMED:
            log_found(sim, events.LAPSED, request, record.owner, record.until)
        record.state, record.owner, record.owner_ends = CLAIMED, request.number, owner_ends
        record.written, record.until = sim.now, sim.now + sim.design.lease
        log_request(sim, events.CLAIM, request, NOTHING, record.until)


@portable
def owns_claim(sim: Sim, request: Request) -> bool:
    record = sim.records[request.record]
    return not request.record or (record.state == CLAIMED and record.owner == request.number)


@portable
def owner_returns(sim: Sim, request: Request) -> None:
    """An admitted request comes back to its record, at the end of its work."""
    if request.record:
        _forget_if_due(sim, request)
        if owns_claim(sim, request):
            sim.records[request.record].owner_ends = NEVER


@portable
def complete(sim: Sim, request: Request, answer: int) -> None:
    if request.record:
        record = sim.records[request.record]
        record.state, record.owner, record.answer = COMPLETED, request.number, answer
        record.written, record.until = sim.now, sim.now + sim.design.retention
        log_request(sim, events.COMPLETE, request, answer, record.until)


@portable
def _delete(sim: Sim, request: Request, kind: int) -> None:
    if request.record:
        sim.records[request.record].state = ABSENT
        log_request(sim, kind, request, NOTHING, NOTHING)


@portable_apart
def after_crash(sim: Sim, request: Request) -> None:
    if sim.design.rolls_back_claim and owns_claim(sim, request):
        _delete(sim, request, events.ROLLED_BACK)


@portable_apart
def after_error(sim: Sim, request: Request) -> None:
    design, owns = sim.design, owns_claim(sim, request)
    unfinished = sim.records[request.record].state == CLAIMED
    if design.rolls_back_claim and owns:
        _delete(sim, request, events.ROLLED_BACK)
    elif design.stores_errors and not design.rolls_back_claim:
        complete(sim, request, sim.error_answer)
    elif (design.releases_own and owns) or (design.releases_any and unfinished):
        _delete(sim, request, events.RELEASED)
