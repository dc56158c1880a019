"""A service's door, its queue and its workers."""

from receipt_gap.service.engine import causes, handlers, kinds, luck, records
from receipt_gap.service.engine.calls import is_given_up
from receipt_gap.service.engine.counting import due_of, moment, service_totals
from receipt_gap.service.engine.events import log_request
from receipt_gap.service.engine.kinds import NOTHING, REFUSED
from receipt_gap.service.engine.network import note_no_work, reply
from receipt_gap.service.engine.pools import free_request
from receipt_gap.service.engine.portable import invariant, portable, portable_apart, prefetch
from receipt_gap.service.engine.state import ARRIVE, GO_ON, RUNNING, Sim


@portable
def serve(sim: Sim, row: int, stage: int) -> None:
    """Moves a request on, and then any that its worker is free to take up."""
    service = sim.state.requests[row].service
    has_begun = (stage == GO_ON) | (stage == RUNNING)
    if not has_begun and not _gets_a_worker(sim, row, stage):
        return
    is_due = not (sim.rules.services[service].has_life and stage == RUNNING) or handlers.lives_on(
        sim, row
    )
    while row and not sim.state.trouble:
        if is_due and (has_begun or handlers.begin(sim, row)):
            handlers.go_on(sim, row)
        row, has_begun, is_due = _next_in_line(sim, service), False, True


@portable
def _gets_a_worker(sim: Sim, row: int, stage: int) -> bool:
    request = sim.state.requests[row]
    rules = sim.rules.services[request.service]
    if stage != ARRIVE:
        sim.state.work += 1
    elif luck.happens(request.luck, request.number, luck.REFUSAL, rules.unavailable_below):
        _refuse(sim, row, kinds.TURNED_DOWN)
        return False
    if sim.state.services[request.service].busy < rules.workers:
        return True
    # A request that was held needs a worker only if the work has now fallen to it.
    if stage == ARRIVE or not records.turns_away(sim, row):
        _join_queue(sim, row)
    return False


@portable_apart
def _refuse(sim: Sim, row: int, kind: int) -> None:
    log_request(sim, kind, row, REFUSED, NOTHING)
    note_no_work(sim, sim.state.requests[row], causes.REFUSED)
    reply(sim, row, REFUSED)


@portable
def _join_queue(sim: Sim, row: int) -> None:
    state = sim.state
    request = state.requests[row]
    own = state.services[request.service]
    if own.queued >= sim.rules.services[request.service].queue_room:
        _refuse(sim, row, kinds.QUEUE_FULL)
        return
    log_request(sim, kinds.QUEUED, row, NOTHING, NOTHING)
    if own.queued:
        state.requests[own.queue.last].next = row
    else:
        own.queue.first = row
    own.queue.last = row
    own.queued += 1
    state.queued += 1
    moment(sim).queue_change += 1
    counted = service_totals(sim, request.service)
    counted.longest_queue = max(counted.longest_queue, own.queued)


@portable
def _next_in_line(sim: Sim, service: int) -> int:
    state = sim.state
    own, rules = state.services[service], sim.rules.services[service]
    invariant(0 <= own.busy <= rules.workers)
    while own.queued and own.busy < rules.workers:
        row = own.queue.first
        request = state.requests[row]
        own.queue.first = request.next
        prefetch(state.requests[request.next])
        prefetch(state.calls[request.call])
        prefetch(state.jobs[request.job])
        prefetch(due_of(sim, request.job, 0))
        own.queued -= 1
        state.queued -= 1
        moment(sim).queue_change -= 1
        if not (
            rules.drops_abandoned and is_given_up(sim, state.calls[request.call], request.attempt)
        ):
            return row
        log_request(sim, kinds.DROPPED, row, NOTHING, NOTHING)
        free_request(sim, row)
    return 0
