"""The network between a link's innermost layer and its service, which delays and loses messages.

A connection can also break while its worker goes on. The break is a second row for the same send,
which waits on a timer and then carries the failure back. The handler keeps the first row, and its
own answer has nowhere to go.
"""

from receipt_gap.service.distributions import FRACTION_BITS
from receipt_gap.service.engine import agenda, blame, causes, draws, kinds
from receipt_gap.service.engine.counting import count_send, timeline_step, totals
from receipt_gap.service.engine.event_log import log_request
from receipt_gap.service.engine.kinds import DISCONNECTED, NOTHING, SUCCESS
from receipt_gap.service.engine.measurements import MAX_JOB_SENDS
from receipt_gap.service.engine.pools import free_request, new_request
from receipt_gap.service.engine.portable import portable, portable_large, portable_rare
from receipt_gap.service.engine.rules import ServiceRules, SpanRules
from receipt_gap.service.engine.state import (
    ANSWERED,
    ARRIVE,
    BREAKING,
    TOO_MANY_JOB_SENDS,
    Request,
    Sim,
)


@portable
def is_within(span: SpanRules, tick: int) -> bool:
    """Return whether a tick falls in a span."""
    return span.start <= tick < span.end


@portable
def happens_to(request: Request, stream: int, below: int) -> bool:
    """Return whether this request's draw from a stream is below a chance's threshold."""
    return draws.happens(request.link_seed, request.number, stream, below)


@portable
def may_send(sim: Sim, link: int) -> bool:
    """Return whether the horizon and the budget allow a send. Only the first link costs credits."""
    is_affordable = link != 0 or totals(sim).attempts < sim.rules.affordable
    return sim.state.now <= sim.rules.horizon and is_affordable


@portable
def send(sim: Sim, call_row: int) -> None:
    """Send the request for a call's current attempt. It is lost, or scheduled to arrive."""
    state, row = sim.state, new_request(sim.state)
    call, request = state.calls[call_row], state.requests[row]
    origin, job = state.calls[call.origin], state.jobs[call.job]
    link_row = sim.rules.layers[call.layer].link
    link = sim.rules.links[link_row]
    service = sim.rules.services[link.service]
    request.call, request.job, request.service = call_row, call.job, link.service
    request.attempt, request.number = call.attempts, origin.sends
    request.link_seed = origin.link_seed
    request.key = job.sends if link.keys_each_send else call.key
    request.record = request.store = request.admission = 0
    request.other_sends = job.sends - origin.sends
    request.first_slot = origin.first_slot
    if service.design.stores > 1:
        rolled = draws.roll(request.link_seed, request.number, draws.STORE)
        request.store = draws.pick(rolled, service.design.stores)
    call.inner = row
    call.references += 1
    origin.sends += 1
    job.sends += 1
    state.work += 1
    count_send(sim, link.service)
    if not link_row:
        totals(sim).attempts += 1
        timeline_step(sim).sends += 1
    if job.sends > MAX_JOB_SENDS:
        state.stop_reason = TOO_MANY_JOB_SENDS
    log_request(sim, kinds.SEND, row)

    is_lost = happens_to(request, draws.REQUEST_LOSS, service.request_lost_below)
    if is_lost or is_within(service.request_outage, state.now):
        _lose(sim, row, kinds.REQUEST_LOST, NOTHING)
    else:
        agenda.post(state, row, ARRIVE, _lands_at(sim, service, request, draws.REQUEST_TRAVEL))


@portable
def reply(sim: Sim, row: int, answer: int) -> None:
    """Send a request's answer back. It is lost, or scheduled to arrive."""
    request = sim.state.requests[row]
    service = sim.rules.services[request.service]
    is_lost = happens_to(request, draws.ACK_LOSS, service.ack_lost_below)
    if is_lost or is_within(service.ack_outage, sim.state.now):
        _lose(sim, row, kinds.ACK_LOST, answer)
    else:
        request.answer = answer
        agenda.post(sim.state, row, ANSWERED, _lands_at(sim, service, request, draws.ACK_TRAVEL))


@portable
def _lands_at(sim: Sim, service: ServiceRules, request: Request, stream: int) -> int:
    if not service.has_delay:
        return sim.state.now
    travel = draws.draw(sim.rules, service.delay, request.link_seed, request.number, stream)
    return sim.state.now + max(travel >> FRACTION_BITS, 1)


@portable_rare
def _lose(sim: Sim, row: int, kind: int, answer: int) -> None:
    request = sim.state.requests[row]
    log_request(sim, kind, row, answer)
    if kind == kinds.REQUEST_LOST:
        blame.note_at_service(sim, request, causes.LOST_REQUEST)
    elif answer == SUCCESS:  # An attempt whose failure is lost has a cause already.
        blame.note_at_service(sim, request, causes.LOST_ANSWER)
    free_request(sim, row)


@portable_rare
def plan_break(sim: Sim, row: int, at: int) -> None:
    """Make a request's connection break at a tick, unless its handler has ended before then."""
    state, break_row = sim.state, new_request(sim.state)
    request, copy = state.requests[row], state.requests[break_row]
    copy.call, copy.job, copy.service = request.call, request.job, request.service
    copy.attempt, copy.number, copy.link_seed = request.attempt, request.number, request.link_seed
    copy.key, copy.store, copy.other_sends = request.key, request.store, request.other_sends
    copy.record = copy.admission = 0
    copy.stage = BREAKING
    state.calls[request.call].references += 1
    request.partner, copy.partner = break_row, row
    agenda.set_timer(state, break_row, at, NOTHING)


@portable_rare
def on_break(sim: Sim, break_row: int) -> None:
    """Cut a handler off from its sender, and tell the sender."""
    request = sim.state.requests[sim.state.requests[break_row].partner]
    request.partner, request.is_cut_off = 0, 1
    log_request(sim, kinds.DISCONNECT, break_row)
    blame.note_at_service(sim, sim.state.requests[break_row], causes.DISCONNECT)
    reply(sim, break_row, DISCONNECTED)


@portable_large
def drop_break(sim: Sim, break_row: int) -> None:
    """Drop the planned break of a handler that is ending, unless it is due in this tick."""
    agenda.cancel_request_timer(sim.state, break_row)
    # Even work that takes no time can lose its connection.
    if sim.state.request_timers[break_row].at == sim.state.now:
        on_break(sim, break_row)
    else:
        free_request(sim, break_row)
