"""A service's door, its queue and its workers."""

from receipt_gap.service.engine import agenda, causes, draws, handlers, kinds, records
from receipt_gap.service.engine.calls import is_given_up, restart_clock, stop_clock
from receipt_gap.service.engine.counting import service_totals, slot_of, timeline_step
from receipt_gap.service.engine.event_log import log_request
from receipt_gap.service.engine.kinds import NOTHING, REFUSED, THROTTLED
from receipt_gap.service.engine.network import is_within, note_no_work, reply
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
    GO_ON,
    IN_LINE,
    RUNNING,
    Request,
    ServiceState,
    Sim,
)
from receipt_gap.service.mechanisms import rate_limit


@portable
def serve(sim: Sim, row: int, stage: int) -> None:
    """Moves a request on, and then any that its worker is free to take up."""
    service = sim.state.requests[row].service
    has_begun = (stage == GO_ON) | (stage == RUNNING)
    if not has_begun and not _gets_a_worker(sim, row, stage):
        return
    is_due = not (
        sim.rules.services[service].is_interruptible and stage == RUNNING
    ) or handlers.lives_on(sim, row)
    while row and not sim.state.stop_reason:
        if is_due and (has_begun or handlers.begin(sim, row)):
            handlers.go_on(sim, row)
        row, has_begun, is_due = _next_in_line(sim, service), False, True


@portable
def _gets_a_worker(sim: Sim, row: int, stage: int) -> bool:
    request = sim.state.requests[row]
    rules = sim.rules.services[request.service]
    if stage != ARRIVE:
        sim.state.work += 1
    elif draws.happens(
        request.link_seed, request.number, draws.REFUSAL, rules.unavailable_below
    ) or (
        draws.happens(
            request.link_seed, request.number, draws.INCIDENT_REFUSAL, rules.incident_refuses_below
        )
        and is_within(rules.incident, sim.state.now)
    ):
        _refuse(sim, row, kinds.TURNED_DOWN)
        return False
    elif rules.has_rate_limit and _is_throttled(sim, row):
        return False
    if sim.state.services[request.service].busy < rules.workers:
        return True
    # A request that was held needs a worker only if the work has now fallen to it.
    if stage == ARRIVE or not records.turns_away(sim, row):
        _join_queue(sim, row, stage)
    return False


@portable_rare
def _refuse(sim: Sim, row: int, kind: int) -> None:
    log_request(sim, kind, row, REFUSED, NOTHING)
    note_no_work(sim, sim.state.requests[row], causes.REFUSED)
    reply(sim, row, REFUSED)


@portable_large
def _is_throttled(sim: Sim, row: int) -> bool:
    request, second = sim.state.requests[row], sim.rules.second
    wait = rate_limit.take(sim.state.rate_limits[request.service], sim.state.now)
    if wait:
        sim.state.handlers[row].retry_after = (wait + second - 1) // second * second
        log_request(sim, kinds.RATE_LIMITED, row, THROTTLED, NOTHING)
        note_no_work(sim, request, causes.THROTTLED)
        reply(sim, row, THROTTLED)
    return wait != 0


@portable_large
def shed(sim: Sim, row: int) -> None:
    """It has waited too long, and so is the oldest in its queue."""
    own = sim.state.services[sim.state.requests[row].service]
    invariant(own.queue.first == row)
    own.queue.first = sim.state.requests[row].next
    _leave_queue(sim, own, row)
    _refuse(sim, row, kinds.SHED)


@portable
def _stops_clock(sim: Sim, request: Request) -> bool:
    return sim.rules.layers[sim.state.calls[request.call].layer].stops_clock_in_queue != 0


@portable
def _leave_queue(sim: Sim, own: ServiceState, row: int) -> None:
    if _stops_clock(sim, sim.state.requests[row]):
        restart_clock(sim, sim.state.requests[row])
    own.queued -= 1
    sim.state.queued -= 1
    timeline_step(sim).queue_change -= 1


@portable
def _join_queue(sim: Sim, row: int, stage: int) -> None:
    state = sim.state
    request = state.requests[row]
    own = state.services[request.service]
    rules = sim.rules.services[request.service]
    if own.queued >= rules.queue_limit:
        _refuse(sim, row, kinds.QUEUE_FULL)
        return
    log_request(sim, kinds.QUEUED, row, NOTHING, NOTHING)
    if stage == ARRIVE and _stops_clock(sim, request):  # one that was held has been taken already
        stop_clock(sim, request)
    if own.queued:
        state.requests[own.queue.last].next = row
    else:
        own.queue.first = row
    state.handlers[row].ahead, own.queue.last = own.queue.last, row
    if rules.max_wait:
        request.stage = IN_LINE
        agenda.set_timer(state, row, state.now + rules.max_wait, NOTHING)
    own.queued += 1
    state.queued += 1
    timeline_step(sim).queue_change += 1
    counted = service_totals(sim, request.service)
    counted.longest_queue = max(counted.longest_queue, own.queued)


@portable
def _next_in_line(sim: Sim, service: int) -> int:
    state = sim.state
    own, rules = state.services[service], sim.rules.services[service]
    invariant(0 <= own.busy <= rules.workers)
    while own.queued and own.busy < rules.workers:
        row = own.queue.last if rules.is_lifo else own.queue.first
        request = state.requests[row]
        if rules.is_lifo:
            own.queue.last = state.handlers[row].ahead
        else:
            own.queue.first = request.next
        if rules.max_wait:
            agenda.cancel_timer(state, state.handlers[row].timer)
            request.stage = ARRIVE
        prefetch(state.requests[request.next])
        prefetch(state.calls[request.call])
        prefetch(state.jobs[request.job])
        prefetch(slot_of(sim, request.job, 0))
        _leave_queue(sim, own, row)
        if not (
            rules.drops_abandoned and is_given_up(sim, state.calls[request.call], request.attempt)
        ):
            return row
        log_request(sim, kinds.DROPPED, row, NOTHING, NOTHING)
        free_request(sim, row)
    return 0
