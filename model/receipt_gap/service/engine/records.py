"""The lab's designs with a clock: the records of keys, and what they decide.

A request whose key no other can carry has no record.
"""

from receipt_gap.service.engine import agenda, causes, effects, kinds
from receipt_gap.service.engine.event_log import log_found, log_request, send_number
from receipt_gap.service.engine.kinds import IN_PROGRESS, NOTHING, SUCCESS
from receipt_gap.service.engine.network import reply
from receipt_gap.service.engine.pools import free_request, new_record
from receipt_gap.service.engine.portable import NEVER, portable, portable_large, portable_rare
from receipt_gap.service.engine.rules import DesignRules
from receipt_gap.service.engine.state import (
    ABSENT,
    CLAIMED,
    COMPLETED,
    PARKED,
    RESUME,
    KeyRecord,
    Sim,
)

UNFORESEEN = -1  # in place of the tick at which a claim's owner ends
_AT_PROVIDER = -1  # in place of a store


@portable
def _design(sim: Sim, row: int) -> DesignRules:
    return sim.rules.services[sim.state.requests[row].service].design


@portable
def _record(sim: Sim, row: int) -> KeyRecord:
    return sim.state.records[sim.state.requests[row].record]


@portable
def _keeper(sim: Sim, row: int) -> int:
    request = sim.state.requests[row]
    if _design(sim, row).keys_by_operation:
        return sim.state.jobs[request.job].call
    return sim.state.calls[request.call].key_owner


@portable
def _find(sim: Sim, row: int, owner_row: int, store: int) -> int:
    state = sim.state
    key_owner, service = state.calls[owner_row], state.requests[row].service
    first_slot, found, gap = state.handlers[row].first_slot, key_owner.records, causes.NEW_KEY
    while found:
        record = state.records[found]
        if record.first_slot == first_slot and record.service == service:
            if record.store == store:
                return found
            gap = causes.OTHER_STORE
        found = record.next
    found = new_record(state)
    record = state.records[found]
    record.state, record.store, record.next, record.gap = ABSENT, store, key_owner.records, gap
    record.service, record.first_slot, record.place = service, first_slot, 0
    key_owner.records = found
    return found


@portable_large
def provider_has_seen(sim: Sim, row: int) -> bool:
    record = sim.state.records[_find(sim, row, _keeper(sim, row), _AT_PROVIDER)]
    has_seen, record.state = record.state == COMPLETED, COMPLETED
    return has_seen


@portable
def forget_if_due(sim: Sim, row: int) -> None:
    record, design, now = _record(sim, row), _design(sim, row), sim.state.now
    if record.state != ABSENT and record.written < design.reset_at <= now:
        record.state, record.gap = ABSENT, causes.RESET
    elif record.state == COMPLETED and record.until <= now:
        record.state, record.gap = ABSENT, causes.EXPIRED
        log_found(sim, kinds.EXPIRED, row, record.owner, record.until)
    was_reset = record.checkpoint_written < design.reset_at <= now
    if record.place and (was_reset or record.checkpoint_written + design.retention <= now):
        record.place = 0


@portable
def turns_away(sim: Sim, row: int) -> bool:
    """Answers or holds a request that its record keeps from being admitted."""
    request = sim.state.requests[row]
    sim.state.handlers[row].skips_done_steps = 0
    if request.key == NOTHING or not _design(sim, row).keeps_keys:
        request.gap = causes.NO_KEY
        return False
    key_owner = _keeper(sim, row)
    if not key_owner:
        request.gap = causes.NEW_KEY
        return False
    request.record = _find(sim, row, key_owner, request.store)
    record = _record(sim, row)
    is_turned_away = (record.state != ABSENT or record.place != 0) and _meets_record(sim, row)
    if not is_turned_away:
        request.gap = causes.LAPSED if record.state == CLAIMED else record.gap
    return is_turned_away


@portable_rare
def _meets_record(sim: Sim, row: int) -> bool:
    forget_if_due(sim, row)
    record, design = _record(sim, row), _design(sim, row)
    job = sim.state.jobs[sim.state.requests[row].job]
    if record.state == ABSENT:
        return False
    if record.state == CLAIMED and record.until <= sim.state.now:
        if not (design.reconciles and effects.all_are_done(sim, row)):
            sim.state.handlers[row].skips_done_steps = design.reconciles
            return False
        log_found(sim, kinds.LAPSED, row, record.owner, record.until)
        complete(sim, row, SUCCESS)

    if record.state == COMPLETED:
        kind, answer = kinds.REPLAYED, record.answer
        job.obstacle = job.obstacle if answer == SUCCESS else causes.STORED_ERROR
    elif design.acknowledges:
        kind, answer = kinds.ACKNOWLEDGED, SUCCESS
    else:
        kind, answer, job.obstacle = kinds.BLOCKED, IN_PROGRESS, causes.BLOCKED
        if design.holds:
            _hold(sim, row)
            return True
    job.suppressed += 1
    log_request(sim, kind, row, answer, NOTHING)
    if kind == kinds.BLOCKED and design.releases_any:
        _delete(sim, row, kinds.RELEASED)
    reply(sim, row, answer)
    return True


@portable
def _hold(sim: Sim, row: int) -> None:
    """It looks again when the claim's owner ends, its lease runs out or the keys are reset.

    If the owner is dead and neither of the others is to come, it is held for good.
    """
    state, record, design = sim.state, _record(sim, row), _design(sim, row)
    request = state.requests[row]
    wakes = state.now if design.releases_any else record.until
    if state.now < design.reset_at:
        wakes = min(wakes, design.reset_at)
    if record.owner_ends == UNFORESEEN and not design.releases_any:
        log_request(sim, kinds.WAITS, row, NOTHING, NOTHING)
        request.stage, request.next, record.parked = PARKED, record.parked, row
        if wakes < NEVER:
            agenda.set_timer(state, row, wakes, NOTHING)
        return
    wakes = wakes if design.releases_any else min(wakes, record.owner_ends)
    log_request(sim, kinds.HELD, row, NOTHING, wakes)
    if design.releases_any:
        _delete(sim, row, kinds.RELEASED)
    if wakes < NEVER:
        agenda.post(state, row, RESUME, wakes)
    else:
        state.jobs[request.job].suppressed += 1
        free_request(sim, row)


@portable
def wake_parked(sim: Sim, row: int) -> None:
    """All that wait on this request's record look again, in the order in which they came."""
    if _record(sim, row).parked:
        _wake_all(sim, _record(sim, row))


@portable_rare
def _wake_all(sim: Sim, record: KeyRecord) -> None:
    state, oldest = sim.state, 0
    while record.parked:
        row = record.parked
        record.parked, state.requests[row].next, oldest = state.requests[row].next, oldest, row
    while oldest:
        row, oldest = oldest, state.requests[oldest].next
        if state.handlers[row].timer.place:
            agenda.cancel_timer(state, state.handlers[row].timer)
        agenda.post(state, row, RESUME, state.now)


@portable
def claim(sim: Sim, row: int, owner_ends: int) -> None:
    record, design = _record(sim, row), _design(sim, row)
    if not sim.state.requests[row].record:
        return
    if not design.reserves:
        record.gap = causes.NO_CLAIM
        return
    if record.state == CLAIMED:
        log_found(sim, kinds.LAPSED, row, record.owner, record.until)
    record.state, record.owner, record.owner_ends = CLAIMED, send_number(sim, row), owner_ends
    record.written, record.until = sim.state.now, sim.state.now + design.lease
    log_request(sim, kinds.CLAIM, row, NOTHING, record.until)


@portable
def owns_claim(sim: Sim, row: int) -> bool:
    record, is_unrecorded = _record(sim, row), not sim.state.requests[row].record
    return is_unrecorded or (record.state == CLAIMED and record.owner == send_number(sim, row))


@portable
def renew(sim: Sim, row: int) -> None:
    if sim.state.requests[row].record and owns_claim(sim, row):
        _record(sim, row).until = sim.state.now + _design(sim, row).lease


@portable_large
def checkpoint(sim: Sim, row: int, place: int) -> None:
    record = _record(sim, row)
    if sim.state.requests[row].record and record.state != COMPLETED and place > record.place:
        record.place, record.checkpoint_written = place, sim.state.now
        log_request(sim, kinds.CHECKPOINTED, row, NOTHING, NOTHING)


@portable
def complete(sim: Sim, row: int, answer: int) -> None:
    if sim.state.requests[row].record:
        record, now = _record(sim, row), sim.state.now
        record.state, record.owner, record.answer = COMPLETED, send_number(sim, row), answer
        record.written, record.until, record.place = now, now + _design(sim, row).retention, 0
        log_request(sim, kinds.COMPLETE, row, answer, record.until)
        wake_parked(sim, row)


@portable_rare
def _delete(sim: Sim, row: int, kind: int) -> None:
    record = _record(sim, row)
    record.state = ABSENT
    record.gap = causes.RELEASED if kind == kinds.RELEASED else causes.ROLLED_BACK
    log_request(sim, kind, row, NOTHING, NOTHING)
    wake_parked(sim, row)


@portable
def after_crash(sim: Sim, row: int) -> None:
    if sim.state.requests[row].record and owns_claim(sim, row):
        _record(sim, row).owner_ends = NEVER
        if _design(sim, row).rolls_back_claim:
            _delete(sim, row, kinds.ROLLED_BACK)
        wake_parked(sim, row)


@portable
def after_error(sim: Sim, row: int, answer: int) -> None:
    if not sim.state.requests[row].record:
        return
    design, owns = _design(sim, row), owns_claim(sim, row)
    after_crash(sim, row)  # the same is rolled back, and then the handler cleans up
    is_unfinished = _record(sim, row).state == CLAIMED
    if design.stores_errors and not design.rolls_back_claim:
        complete(sim, row, answer)
    elif is_unfinished and (design.releases_any or (design.releases_own and owns)):
        _delete(sim, row, kinds.RELEASED)
