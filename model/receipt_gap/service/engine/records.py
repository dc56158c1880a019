"""The records of idempotency keys, and what a service's design decides from them.

These are the lab's designs, with a clock. Each function takes the row of a request, and acts on
that request's record. A request whose key no other request can carry has no record.
"""

from receipt_gap.service.engine import agenda, blame, causes, effects, entities, kinds
from receipt_gap.service.engine.event_log import (
    log_earlier,
    log_request,
    name_other_job,
    send_number,
)
from receipt_gap.service.engine.kinds import IN_PROGRESS, NOTHING, SUCCESS
from receipt_gap.service.engine.network import reply
from receipt_gap.service.engine.pools import free_request, new_record
from receipt_gap.service.engine.portable import NEVER, portable, portable_large, portable_rare
from receipt_gap.service.engine.rules import DesignRules
from receipt_gap.service.engine.state import (
    ABSENT,
    BY_ENTITY,
    CLAIMED,
    COMPLETED,
    PARKED,
    RESUME,
    KeyRecord,
    Sim,
    service_of,
)

UNFORESEEN = -1  # Stands for the tick at which a claim's owner ends, if that is not yet known.
_AT_PROVIDER = -1  # Stands for the store of a record that the downstream provider keeps.


@portable
def _design(sim: Sim, row: int) -> DesignRules:
    return service_of(sim, row).design


@portable
def _record(sim: Sim, row: int) -> KeyRecord:
    return sim.state.records[sim.state.requests[row].record]


@portable
def _key_owner(sim: Sim, row: int) -> int:
    """Return the call that holds the records of this request's key, BY_ENTITY, or 0 for none."""
    request = sim.state.requests[row]
    if _design(sim, row).keys_by_operation:
        return sim.state.jobs[request.job].call
    return sim.state.calls[request.call].key_owner


@portable
def _find_or_add(sim: Sim, row: int, owner_row: int, store: int) -> int:
    """Return the row of the request's record in a store, adding an absent record if need be."""
    state = sim.state
    request = state.requests[row]
    service, job = request.service, request.job
    is_shared = sim.rules.entities != 0 and owner_row == BY_ENTITY
    first = entities.entity_of(sim, job).records if is_shared else state.calls[owner_row].records
    first_slot = request.first_slot  # This tells apart the items of a batch.
    record_row, gap = first, causes.NEW_KEY
    while record_row:
        record = state.records[record_row]
        if record.first_slot == first_slot and record.service == service:
            if record.store == store:
                return record_row
            gap = causes.OTHER_STORE
        record_row = record.next
    record_row = new_record(state)
    record = state.records[record_row]
    record.state, record.gap, record.checkpoint, record.cause = ABSENT, gap, 0, 0
    record.service, record.store, record.first_slot = service, store, first_slot
    record.next, record.owner_job = first, state.jobs[job].number
    if is_shared:
        entities.entity_of(sim, job).records = record_row
        state.entity_records += 1
    else:
        state.calls[owner_row].records = record_row
    return record_row


@portable
def _is_of_another_job(sim: Sim, row: int, record: KeyRecord) -> bool:
    """Return whether another job wrote a record, as it can if an entity's jobs share a key."""
    job = sim.state.requests[row].job
    return sim.rules.entities != 0 and record.owner_job != sim.state.jobs[job].number


@portable
def _note_if_shared(sim: Sim, row: int, record: KeyRecord) -> None:
    if _is_of_another_job(sim, row, record):
        job = sim.state.requests[row].job
        sim.state.jobs[job].met_shared_key = 1
        log_request(sim, kinds.SHARED_KEY, row)
        name_other_job(sim, job, record.owner_job)


@portable
def _log_end(sim: Sim, kind: int, row: int) -> None:
    """Log that a request's record has lapsed or expired, unless it belongs to another job."""
    record = _record(sim, row)
    if not _is_of_another_job(sim, row, record):
        log_earlier(sim, kind, row, record.owner, record.until)


@portable
def _take_ownership(sim: Sim, row: int) -> None:
    record = _record(sim, row)
    record.owner = send_number(sim, row)
    record.owner_job = sim.state.jobs[sim.state.requests[row].job].number


@portable_large
def offer_key_to_provider(sim: Sim, row: int) -> bool:
    """Give the request's key to the provider, and return whether it had the key."""
    record = sim.state.records[_find_or_add(sim, row, _key_owner(sim, row), _AT_PROVIDER)]
    has_seen = record.state == COMPLETED
    record.state = COMPLETED
    _note_if_shared(sim, row, record)
    return has_seen


@portable
def forget_if_due(sim: Sim, row: int) -> None:
    """Apply any expiry or reset that has passed. Records have no timers, and so age lazily."""
    record, design, now = _record(sim, row), _design(sim, row), sim.state.now
    if record.state != ABSENT and record.written < design.reset_at <= now:
        record.state, record.gap = ABSENT, causes.RESET
    elif record.state == COMPLETED and record.until <= now:
        record.state, record.gap = ABSENT, causes.EXPIRED
        _log_end(sim, kinds.EXPIRED, row)
    _forget_checkpoint_if_due(record, design, now)


@portable
def _forget_checkpoint_if_due(record: KeyRecord, design: DesignRules, now: int) -> None:
    if record.checkpoint:
        was_reset = record.checkpoint_written < design.reset_at <= now
        if was_reset or record.checkpoint_written + design.retention <= now:
            record.checkpoint = 0


@portable
def try_to_turn_away(sim: Sim, row: int) -> bool:
    """Look up a request's record. If that answers or holds the request, return True.

    Otherwise the request may run, and its `gap` says why nothing stopped it.
    """
    request = sim.state.requests[row]
    request.skips_done_steps = 0
    if request.key == NOTHING or not _design(sim, row).keeps_keys:
        request.gap = causes.NO_KEY
        return False
    key_owner = _key_owner(sim, row)
    if not key_owner:
        request.gap = causes.NEW_KEY
        return False
    request.record = _find_or_add(sim, row, key_owner, request.store)
    record = _record(sim, row)
    is_written = record.state != ABSENT or record.checkpoint != 0
    if is_written and _turn_away_by_record(sim, row):
        return True
    request.gap = causes.LAPSED if record.state == CLAIMED else record.gap
    return False


@portable_rare
def _turn_away_by_record(sim: Sim, row: int) -> bool:
    """Answer or hold a request and return True, unless its record is gone or lapsed."""
    forget_if_due(sim, row)
    record, design = _record(sim, row), _design(sim, row)
    request = sim.state.requests[row]
    if record.state != ABSENT or record.checkpoint:
        _note_if_shared(sim, row, record)
    if record.state == ABSENT:
        return False
    if record.state == CLAIMED and record.until <= sim.state.now:
        if not (design.reconciles and effects.all_are_done(sim, row)):
            request.skips_done_steps = design.reconciles
            return False
        _log_end(sim, kinds.LAPSED, row)
        complete(sim, row, SUCCESS)

    if record.state == COMPLETED:
        kind, answer = kinds.REPLAYED, record.answer
        if answer != SUCCESS:
            blame.on_turned_away(sim, request, causes.STORED_ERROR)
    elif design.acknowledges:
        kind, answer = kinds.ACKNOWLEDGED, SUCCESS
    else:
        kind, answer = kinds.BLOCKED, IN_PROGRESS
        blame.on_turned_away(sim, request, causes.BLOCKED)
        if design.holds:
            _hold(sim, row)
            return True
    sim.state.jobs[request.job].suppressed += 1
    log_request(sim, kind, row, answer)
    if kind == kinds.BLOCKED and design.releases_any:
        _delete(sim, row, kinds.RELEASED)
    reply(sim, row, answer)
    return True


@portable
def _hold(sim: Sim, row: int) -> None:
    """Hold a request until the claim's owner ends, its lease runs out or the keys are reset.

    An earlier owner that is still running may complete the key, so its end wakes the request too.
    If no handler is running, and neither a lapse nor a reset is to come, it is held for good.
    """
    state, record, design = sim.state, _record(sim, row), _design(sim, row)
    request = state.requests[row]
    wakes_at = state.now if design.releases_any else record.until
    if state.now < design.reset_at:
        wakes_at = min(wakes_at, design.reset_at)
    is_owner_running = record.owner_ends != NEVER
    has_earlier_owner = record.handlers > (1 if is_owner_running else 0)
    if (record.owner_ends == UNFORESEEN or has_earlier_owner) and not design.releases_any:
        log_request(sim, kinds.WAITS, row)
        request.stage = PARKED
        request.next, record.parked = record.parked, row
        if wakes_at < NEVER:
            agenda.set_timer(state, row, wakes_at, NOTHING)
        return
    if not design.releases_any:
        wakes_at = min(wakes_at, record.owner_ends)
    log_request(sim, kinds.HELD, row, NOTHING, wakes_at)
    if design.releases_any:
        _delete(sim, row, kinds.RELEASED)
    if wakes_at < NEVER:
        agenda.post(state, row, RESUME, wakes_at)
    else:
        state.jobs[request.job].suppressed += 1
        free_request(sim, row)


@portable
def wake_parked(sim: Sim, row: int) -> None:
    """Wake every request that is parked on this request's record, oldest first."""
    if _record(sim, row).parked:
        _wake_all(sim, _record(sim, row))


@portable_rare
def _wake_all(sim: Sim, record: KeyRecord) -> None:
    state, oldest = sim.state, 0
    while record.parked:  # The list has the newest first, so reverse it.
        row = record.parked
        record.parked = state.requests[row].next
        state.requests[row].next = oldest
        oldest = row
    while oldest:
        row = oldest
        oldest = state.requests[row].next
        agenda.cancel_request_timer(state, row)
        agenda.post(state, row, RESUME, state.now)


@portable
def claim(sim: Sim, row: int, owner_ends: int) -> None:
    """Claim the key for a request that is starting, if the design reserves keys."""
    record, design = _record(sim, row), _design(sim, row)
    if not sim.state.requests[row].record:
        return
    if not design.reserves:
        record.gap = causes.NO_CLAIM
        return
    if record.state == CLAIMED:
        _log_end(sim, kinds.LAPSED, row)
    _take_ownership(sim, row)
    record.handlers += service_of(sim, row).counts_handlers
    record.state, record.owner_ends = CLAIMED, owner_ends
    record.written, record.until, record.cause = sim.state.now, sim.state.now + design.lease, 0
    log_request(sim, kinds.CLAIM, row, NOTHING, record.until)


@portable
def owns_claim(sim: Sim, row: int) -> bool:
    """Return whether the request still holds its claim. One with no record always does."""
    record, is_unrecorded = _record(sim, row), not sim.state.requests[row].record
    is_claimed = record.state == CLAIMED and record.owner == send_number(sim, row)
    return is_unrecorded or (is_claimed and not _is_of_another_job(sim, row, record))


@portable
def renew(sim: Sim, row: int) -> None:
    """Extend the lease of a request that still holds its claim."""
    if sim.state.requests[row].record and owns_claim(sim, row):
        _record(sim, row).until = sim.state.now + _design(sim, row).lease


@portable
def checkpoint_record(sim: Sim, row: int) -> int:
    """Return the row of the record that holds a request's checkpoints, or 0 if none does."""
    request = sim.state.requests[row]
    if sim.rules.services[request.service].checkpoints_by_job:
        return _record_of_job(sim, row)
    return request.record


@portable_large
def _record_of_job(sim: Sim, row: int) -> int:
    """A service with no design keeps no keys, so its checkpoints are kept for the job."""
    record_row = _find_or_add(sim, row, sim.state.jobs[sim.state.requests[row].job].call, 0)
    _forget_checkpoint_if_due(sim.state.records[record_row], _design(sim, row), sim.state.now)
    return record_row


@portable_large
def checkpoint(sim: Sim, row: int, step: int) -> None:
    """Record the step at which a later handler starts, unless the record is already past it."""
    record_row = checkpoint_record(sim, row)
    record = sim.state.records[record_row]
    if record_row and record.state != COMPLETED and step > record.checkpoint:
        record.checkpoint, record.checkpoint_written = step, sim.state.now
        log_request(sim, kinds.CHECKPOINTED, row)


@portable
def complete(sim: Sim, row: int, answer: int) -> None:
    """Store the answer that repeats of this key will be given, and wake those that wait."""
    if sim.state.requests[row].record:
        record, now = _record(sim, row), sim.state.now
        _take_ownership(sim, row)
        record.state, record.answer = COMPLETED, answer
        record.written, record.until = now, now + _design(sim, row).retention
        record.checkpoint = 0
        log_request(sim, kinds.COMPLETE, row, answer, record.until)
        wake_parked(sim, row)


@portable_rare
def _delete(sim: Sim, row: int, kind: int) -> None:
    record = _record(sim, row)
    record.state = ABSENT
    record.gap = causes.RELEASED if kind == kinds.RELEASED else causes.ROLLED_BACK
    log_request(sim, kind, row)
    wake_parked(sim, row)


@portable
def on_handler_end(sim: Sim, row: int) -> None:
    """Stop counting a handler that has ended, and let the parked requests look again."""
    _record(sim, row).handlers -= 1
    wake_parked(sim, row)


@portable
def after_crash(sim: Sim, row: int) -> None:
    """Leave the claim of a dead handler in place, unless its transaction rolls it back."""
    if sim.state.requests[row].record and owns_claim(sim, row):
        _record(sim, row).owner_ends = NEVER
        if _design(sim, row).rolls_back_claim:
            _delete(sim, row, kinds.ROLLED_BACK)
        wake_parked(sim, row)


@portable
def after_error(sim: Sim, row: int, answer: int) -> None:
    """Do what the design says with the claim of a handler that has thrown."""
    if not sim.state.requests[row].record:
        return
    design, owns = _design(sim, row), owns_claim(sim, row)
    after_crash(sim, row)  # The rollback is the same, but then the handler can clean up.
    is_unfinished = _record(sim, row).state == CLAIMED
    if design.stores_errors and not design.rolls_back_claim:
        complete(sim, row, answer)
    elif is_unfinished and (design.releases_any or (design.releases_own and owns)):
        _delete(sim, row, kinds.RELEASED)
