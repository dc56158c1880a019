"""The lab's designs with a clock: the records of keys, and what they decide.

A request whose key no other can carry has no record.
"""

from receipt_gap.service.engine import kinds
from receipt_gap.service.engine.agenda import post
from receipt_gap.service.engine.events import log_found, log_request
from receipt_gap.service.engine.kinds import IN_PROGRESS, NOTHING, SUCCESS
from receipt_gap.service.engine.memory import NEVER
from receipt_gap.service.engine.network import reply
from receipt_gap.service.engine.pools import free_request, new_record
from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.rules import DesignRules
from receipt_gap.service.engine.state import ABSENT, CLAIMED, COMPLETED, RESUME, Request, Sim

_AT_PROVIDER = -1  # in place of a store


@portable
def _design(sim: Sim, request: Request) -> DesignRules:
    return sim.rules.services[request.service].design


@portable
def _keeper(sim: Sim, request: Request) -> int:
    design = _design(sim, request)
    if not design.keeps_keys or request.key == NOTHING:
        return 0
    if design.files_by_operation:
        return sim.state.jobs[request.job].call
    return sim.state.calls[request.call].keeper


@portable
def _find(sim: Sim, keeper_row: int, store: int) -> int:
    state = sim.state
    keeper = state.calls[keeper_row]
    row = keeper.records
    while row and state.records[row].store != store:
        row = state.records[row].next
    if not row:
        row = new_record(state)
        record = state.records[row]
        record.state, record.store, record.next = ABSENT, store, keeper.records
        keeper.records = row
    return row


@portable_apart
def provider_has_seen(sim: Sim, request: Request) -> bool:
    record = sim.state.records[_find(sim, _keeper(sim, request), _AT_PROVIDER)]
    has_seen, record.state = record.state == COMPLETED, COMPLETED
    return has_seen


@portable
def forget_if_due(sim: Sim, request: Request) -> None:
    record, now = sim.state.records[request.record], sim.state.now
    if record.state != ABSENT and record.written < _design(sim, request).reset_at <= now:
        record.state = ABSENT
    elif record.state == COMPLETED and record.until <= now:
        record.state = ABSENT
        log_found(sim, kinds.EXPIRED, request, record.owner, record.until)


@portable
def turns_away(sim: Sim, row: int) -> bool:
    """Answers or holds a request that its record keeps from being admitted."""
    request = sim.state.requests[row]
    keeper = _keeper(sim, request)
    if not keeper:
        return False
    request.record = _find(sim, keeper, request.store)
    return sim.state.records[request.record].state != ABSENT and _meets_record(sim, row)


@portable_apart
def _meets_record(sim: Sim, row: int) -> bool:
    request = sim.state.requests[row]
    forget_if_due(sim, request)
    record, job = sim.state.records[request.record], sim.state.jobs[request.job]
    design = _design(sim, request)
    if record.state == ABSENT:
        return False
    if record.state == CLAIMED and record.until <= sim.state.now:
        if not (design.reconciles and job.effects):
            return False
        log_found(sim, kinds.LAPSED, request, record.owner, record.until)
        complete(sim, request, SUCCESS)

    if record.state == COMPLETED:
        kind, answer = kinds.REPLAYED, record.answer
    elif design.acknowledges:
        kind, answer = kinds.ACKNOWLEDGED, SUCCESS
    elif design.holds:
        _hold(sim, row)
        return True
    else:
        kind, answer = kinds.BLOCKED, IN_PROGRESS
    job.suppressed += 1
    log_request(sim, kind, request, answer, NOTHING)
    if kind == kinds.BLOCKED and design.releases_any:
        _delete(sim, request, kinds.RELEASED)
    reply(sim, row, answer)
    return True


@portable
def _hold(sim: Sim, row: int) -> None:
    """It looks again when the claim's owner ends, its lease runs out or the keys are reset.

    If the owner is dead and neither of the others is to come, it is held for good.
    """
    request, now = sim.state.requests[row], sim.state.now
    record, design = sim.state.records[request.record], _design(sim, request)
    wakes = now if design.releases_any else min(record.owner_ends, record.until)
    if now < design.reset_at:
        wakes = min(wakes, design.reset_at)
    log_request(sim, kinds.HELD, request, NOTHING, wakes)
    if design.releases_any:
        _delete(sim, request, kinds.RELEASED)
    if wakes < NEVER:
        post(sim.state, row, RESUME, wakes)
    else:
        sim.state.jobs[request.job].suppressed += 1
        free_request(sim, row)


@portable
def claim(sim: Sim, request: Request, owner_ends: int) -> None:
    design = _design(sim, request)
    if request.record and design.reserves:
        record = sim.state.records[request.record]
        if record.state == CLAIMED:
            log_found(sim, kinds.LAPSED, request, record.owner, record.until)
        record.state, record.owner, record.owner_ends = CLAIMED, request.number, owner_ends
        record.written, record.until = sim.state.now, sim.state.now + design.lease
        log_request(sim, kinds.CLAIM, request, NOTHING, record.until)


@portable
def owns_claim(sim: Sim, request: Request) -> bool:
    record = sim.state.records[request.record]
    return not request.record or (record.state == CLAIMED and record.owner == request.number)


@portable
def complete(sim: Sim, request: Request, answer: int) -> None:
    if request.record:
        record, now = sim.state.records[request.record], sim.state.now
        record.state, record.owner, record.answer = COMPLETED, request.number, answer
        record.written, record.until = now, now + _design(sim, request).retention
        log_request(sim, kinds.COMPLETE, request, answer, record.until)


@portable_apart
def _delete(sim: Sim, request: Request, kind: int) -> None:
    sim.state.records[request.record].state = ABSENT
    log_request(sim, kind, request, NOTHING, NOTHING)


@portable
def after_crash(sim: Sim, request: Request) -> None:
    if request.record and owns_claim(sim, request):
        sim.state.records[request.record].owner_ends = NEVER
        if _design(sim, request).rolls_back_claim:
            _delete(sim, request, kinds.ROLLED_BACK)


@portable
def after_error(sim: Sim, request: Request, answer: int) -> None:
    if not request.record:
        return
    design, owns = _design(sim, request), owns_claim(sim, request)
    after_crash(sim, request)  # the same is rolled back, and then the handler cleans up
    is_unfinished = sim.state.records[request.record].state == CLAIMED
    if design.stores_errors and not design.rolls_back_claim:
        complete(sim, request, answer)
    elif is_unfinished and (design.releases_any or (design.releases_own and owns)):
        _delete(sim, request, kinds.RELEASED)
