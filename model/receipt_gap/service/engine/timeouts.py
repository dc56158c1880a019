"""The one timer of each call, and how heartbeats and queues move an attempt's timeout."""

from receipt_gap.service.engine import agenda
from receipt_gap.service.engine.agenda import CALLS
from receipt_gap.service.engine.kinds import NOTHING
from receipt_gap.service.engine.portable import NEVER, portable, portable_large
from receipt_gap.service.engine.state import Call, Request, Sim, is_open


@portable
def set_timer(sim: Sim, row: int, at: int) -> None:
    """Set a call's timer, unless `at` is NEVER. The timer holds a reference to the call."""
    if at < NEVER:
        call = sim.state.calls[row]
        call.references += 1
        is_timeout = at - sim.state.now == sim.rules.layers[call.layer].timeout
        is_listed = is_timeout and call.layer < sim.rules.listed_layers
        agenda.set_timer(sim.state, CALLS | row, at, call.layer if is_listed else NOTHING)


@portable
def cancel_timer(sim: Sim, call: Call) -> None:
    """Cancel a call's timer, if it is set."""
    if call.timer.position:
        agenda.cancel_timer(sim.state, call.timer)
        call.references -= 1


@portable_large
def hear_beat(sim: Sim, request: Request) -> None:
    """Restart the heartbeat's timeout, if the request's attempt is still open."""
    if is_open(sim.state.calls[request.call], request.attempt):
        _reset_timeout(sim, request.call)


@portable_large
def stop_clock(sim: Sim, request: Request) -> None:
    """Stop an attempt's timeout while its request is queued. The deadline still applies."""
    call = sim.state.calls[request.call]
    if is_open(call, request.attempt):
        call.clock_stopped_at = sim.state.now
        cancel_timer(sim, call)
        set_timer(sim, request.call, call.deadline)


@portable_large
def restart_clock(sim: Sim, request: Request) -> None:
    """Restart an attempt's timeout once its request is taken, shed or dropped from the queue."""
    call = sim.state.calls[request.call]
    if call.clock_stopped_at and is_open(call, request.attempt):
        call.attempt_ends += sim.state.now - call.clock_stopped_at
        call.clock_stopped_at = 0
        _reset_timeout(sim, request.call)


@portable
def _reset_timeout(sim: Sim, row: int) -> None:
    """Set the open attempt's timer again, with the heartbeat's timeout counted from now."""
    call = sim.state.calls[row]
    layer, ends = sim.rules.layers[call.layer], call.attempt_ends
    if layer.beat_timeout:
        ends = min(ends, sim.state.now + layer.beat_timeout)
    cancel_timer(sim, call)
    set_timer(sim, row, min(ends, call.deadline))
