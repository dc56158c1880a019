"""A connection that breaks while its worker goes on.

The break is a second row for the same send, which waits on a timer and then carries the failure
back. The handler keeps the first row, and its own answer has nowhere to go.
"""

from receipt_gap.service.engine import agenda, blame, causes, kinds
from receipt_gap.service.engine.event_log import log_request
from receipt_gap.service.engine.kinds import DISCONNECTED, NOTHING
from receipt_gap.service.engine.network import reply
from receipt_gap.service.engine.pools import free_request, new_request
from receipt_gap.service.engine.portable import portable_large, portable_rare
from receipt_gap.service.engine.state import BREAKING, Sim


@portable_rare
def plan_break(sim: Sim, row: int, at: int) -> None:
    """Make a request's connection break at a tick, unless its handler has ended before then."""
    state, break_row = sim.state, new_request(sim.state)
    request, copy = state.requests[row], state.requests[break_row]
    copy.call, copy.job, copy.service = request.call, request.job, request.service
    copy.attempt, copy.number, copy.link_seed = request.attempt, request.number, request.link_seed
    copy.key, copy.store, copy.stage = request.key, request.store, BREAKING
    copy.record = copy.admission = 0
    state.handlers[break_row].other_sends = state.handlers[row].other_sends
    state.calls[request.call].references += 1
    sim.rare.handlers[row].partner, sim.rare.handlers[break_row].partner = break_row, row
    agenda.set_timer(state, break_row, at, NOTHING)


@portable_rare
def on_break(sim: Sim, break_row: int) -> None:
    """Cut a handler off from its sender, and tell the sender."""
    handler = sim.rare.handlers[sim.rare.handlers[break_row].partner]
    handler.partner, handler.is_cut_off = 0, 1
    log_request(sim, kinds.DISCONNECT, break_row, NOTHING, NOTHING)
    blame.note_at_service(sim, sim.state.requests[break_row], causes.DISCONNECT)
    reply(sim, break_row, DISCONNECTED)


@portable_large
def is_cut_off_at_end(sim: Sim, row: int) -> bool:
    """Return whether a handler that is ending has lost its connection, and drop any later break."""
    break_row = sim.rare.handlers[row].partner
    if break_row:
        timer = sim.state.handlers[break_row].timer
        agenda.cancel_timer(sim.state, timer)
        if timer.at == sim.state.now:  # Even work that takes no time can lose its connection.
            on_break(sim, break_row)
        else:
            free_request(sim, break_row)
    return sim.rare.handlers[row].is_cut_off != 0
