"""Admission to a service: refusals, the rate limit, the queue and the workers."""

from receipt_gap.service.engine import agenda, blame, causes, draws, handlers, kinds, records
from receipt_gap.service.engine.calls import is_given_up
from receipt_gap.service.engine.counting import service_totals, timeline_step
from receipt_gap.service.engine.event_log import log_request
from receipt_gap.service.engine.kinds import NOTHING, REFUSED, THROTTLED
from receipt_gap.service.engine.network import happens_to, is_within, reply
from receipt_gap.service.engine.pools import free_request
from receipt_gap.service.engine.portable import (
    invariant,
    portable,
    portable_large,
    portable_rare,
    prefetch,
)
from receipt_gap.service.engine.state import (
    ARRIVE,
    QUEUED,
    RUNNING,
    STEP_DONE,
    ServiceState,
    Sim,
    sender_of,
    service_of,
    slot_of,
)
from receipt_gap.service.engine.timeouts import restart_clock, stop_clock


@portable
def serve(sim: Sim, row: int, stage: int) -> None:
    """Move a request on from `stage`, and then start queued requests while a worker is free."""
    service = sim.state.requests[row].service
    has_begun = (stage == STEP_DONE) | (stage == RUNNING)
    if not has_begun and not _get_worker(sim, row, stage):
        return
    can_advance = True
    if sim.rules.services[service].is_interruptible and stage == RUNNING:
        can_advance = handlers.on_timer(sim, row)
    # One loop serves this request and the queued ones, so that the handler is inlined only once.
    while row and not sim.state.stop_reason:
        if can_advance and (has_begun or handlers.begin(sim, row)):
            handlers.advance(sim, row)
        row = _take_from_queue(sim, service)
        has_begun, can_advance = False, True


@portable
def _get_worker(sim: Sim, row: int, stage: int) -> bool:
    """Return True if a worker is free for the request. Otherwise, answer it or queue it."""
    request = sim.state.requests[row]
    rules = sim.rules.services[request.service]
    if stage != ARRIVE:
        sim.state.work += 1
    elif happens_to(request, draws.REFUSAL, rules.unavailable_below) or (
        happens_to(request, draws.INCIDENT_REFUSAL, rules.incident_refuses_below)
        and is_within(rules.incident, sim.state.now)
    ):
        _refuse(sim, row, kinds.TURNED_DOWN)
        return False
    elif rules.units_per_token and _throttle_if_limited(sim, row):
        return False
    if sim.state.services[request.service].busy < rules.workers:
        return True
    # A request that was held needs a worker only if the work has now fallen to it.
    if stage == ARRIVE or not records.try_to_turn_away(sim, row):
        _join_queue(sim, row, stage)
    return False


@portable_rare
def _refuse(sim: Sim, row: int, kind: int) -> None:
    log_request(sim, kind, row, REFUSED)
    blame.note_at_service(sim, sim.state.requests[row], causes.REFUSED)
    reply(sim, row, REFUSED)


@portable_large
def _throttle_if_limited(sim: Sim, row: int) -> bool:
    """Take a token from the rate limit's bucket. With none, answer `throttled` and return True."""
    request, rules, now = sim.state.requests[row], service_of(sim, row), sim.state.now
    bucket, second = sim.state.services[request.service], sim.rules.second
    # Counting no more ticks than would fill the bucket keeps the product from overflowing.
    ticks = min(now - bucket.refilled_at, rules.most_units // rules.units_per_tick + 1)
    bucket.units = min(bucket.units + ticks * rules.units_per_tick, rules.most_units)
    bucket.refilled_at = now
    if bucket.units >= rules.units_per_token:
        bucket.units -= rules.units_per_token
        return False
    # Retry-After is the time until the next token, rounded up to whole seconds.
    wait = (rules.units_per_token - bucket.units + rules.units_per_tick - 1) // rules.units_per_tick
    request.retry_after = (wait + second - 1) // second * second
    log_request(sim, kinds.RATE_LIMITED, row, THROTTLED)
    blame.note_at_service(sim, request, causes.THROTTLED)
    reply(sim, row, THROTTLED)
    return True


@portable_large
def shed(sim: Sim, row: int) -> None:
    """Refuse a request that has waited for `max_wait`. It is always the oldest in its queue."""
    load = sim.state.services[sim.state.requests[row].service]
    invariant(load.queue.first == row)
    load.queue.first = sim.state.requests[row].next
    _leave_queue(sim, load, row)
    _refuse(sim, row, kinds.SHED)


@portable
def _leave_queue(sim: Sim, load: ServiceState, row: int) -> None:
    if sender_of(sim, row).stops_clock_in_queue:
        restart_clock(sim, sim.state.requests[row])
    load.queued -= 1
    sim.state.queued -= 1
    timeline_step(sim).queue_change -= 1


@portable
def _join_queue(sim: Sim, row: int, stage: int) -> None:
    state = sim.state
    request = state.requests[row]
    load = state.services[request.service]
    rules = sim.rules.services[request.service]
    if load.queued >= rules.queue_limit:
        _refuse(sim, row, kinds.QUEUE_FULL)
        return
    log_request(sim, kinds.QUEUED, row)
    # A request that was held had already been taken by a worker, so its clock keeps running.
    if stage == ARRIVE and sender_of(sim, row).stops_clock_in_queue:
        stop_clock(sim, request)
    if load.queued:
        state.requests[load.queue.last].next = row
    else:
        load.queue.first = row
    request.ahead, load.queue.last = load.queue.last, row
    if rules.max_wait:
        request.stage = QUEUED
        agenda.set_timer(state, row, state.now + rules.max_wait, NOTHING)
    load.queued += 1
    state.queued += 1
    timeline_step(sim).queue_change += 1
    totals = service_totals(sim, request.service)
    totals.longest_queue = max(totals.longest_queue, load.queued)


@portable
def _take_from_queue(sim: Sim, service: int) -> int:
    """Return the next queued request for a free worker, or 0. Abandoned ones may be dropped."""
    state = sim.state
    load, rules = state.services[service], sim.rules.services[service]
    invariant(0 <= load.busy <= rules.workers)
    while load.queued and load.busy < rules.workers:
        row = load.queue.last if rules.is_lifo else load.queue.first
        request = state.requests[row]
        if rules.is_lifo:
            load.queue.last = request.ahead
        else:
            load.queue.first = request.next
        if rules.max_wait:
            agenda.cancel_request_timer(state, row)
            request.stage = ARRIVE
        prefetch(state.requests[request.next])
        prefetch(state.calls[request.call])
        prefetch(state.jobs[request.job])
        prefetch(slot_of(sim, request.job, 0))
        _leave_queue(sim, load, row)
        if not (rules.drops_abandoned and is_given_up(sim, request)):
            return row
        log_request(sim, kinds.DROPPED, row)
        free_request(sim, row)
    return 0
