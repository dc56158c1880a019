"""What can befall a worker in mid-step: shutdowns, freezes and cancelling; and its signs of life.

Such a request has one timer, which is set for whichever of these is next.
"""

from receipt_gap.service.distributions import FRACTION_BITS
from receipt_gap.service.engine import agenda, calls, causes, draws, kinds, records
from receipt_gap.service.engine.event_log import log_request
from receipt_gap.service.engine.kinds import NOTHING
from receipt_gap.service.engine.network import is_within, note_fault
from receipt_gap.service.engine.portable import NEVER, portable, portable_large
from receipt_gap.service.engine.state import Handler, Sim

WAITS, STEP_IS_DONE, IS_KILLED, IS_CANCELLED = range(4)


@portable
def _draw(sim: Sim, row: int, table: int, kind: int) -> int:
    request = sim.state.requests[row]
    step_seed = draws.mix(request.link_seed, request.number)
    return (
        draws.draw(sim.rules, table, step_seed, sim.state.handlers[row].stalls, kind)
        >> FRACTION_BITS
    )


@portable_large
def begin(sim: Sim, row: int) -> None:
    state = sim.state
    request, own, now = state.requests[row], state.handlers[row], state.now
    service, layer = (
        sim.rules.services[request.service],
        sim.rules.layers[state.calls[request.call].layer],
    )
    own.stalls = own.frozen_until = 0
    own.beats_at = own.renews_at = own.stalls_at = own.dies_at = NEVER
    if layer.beats_every:
        calls.hear_beat(sim, request)
        own.beats_at = now + layer.beats_every
    if service.renews_every:
        own.renews_at = now + service.renews_every
    if service.kill_gaps:
        own.dies_at = now + _draw(sim, row, service.kill_gaps - 1, draws.KILL) + service.grace
    if service.stall_gaps:
        own.stalls_at = now + _draw(sim, row, service.stall_gaps - 1, draws.STALL_GAP)
    if service.cancels:
        job = state.jobs[request.job]
        own.next_cancellable, job.cancellable = job.cancellable, row


@portable_large
def end(sim: Sim, row: int) -> None:
    state = sim.state
    own, job = state.handlers[row], state.jobs[state.requests[row].job]
    if own.timer.place:
        agenda.cancel_timer(state, own.timer)
    if job.cancellable == row:
        job.cancellable = own.next_cancellable
    other = job.cancellable
    while other:
        if state.handlers[other].next_cancellable == row:
            state.handlers[other].next_cancellable = own.next_cancellable
        other = state.handlers[other].next_cancellable
    if own.child:
        calls.disown(sim, own)
        look_for_given_up(sim, state.requests[row].job)


@portable_large
def waits_for(sim: Sim, row: int, work: int) -> bool:
    """Starts a step of so many ticks, or with NEVER a call. False if it is done at once."""
    own, now = sim.state.handlers[row], sim.state.now
    pause = sim.rules.services[sim.state.requests[row].service].pause
    own.step_ends = min(max(now, own.frozen_until) + work, NEVER)
    if is_within(pause, now) and not own.frozen_until:
        _freeze(sim, own, pause.end)
    if own.step_ends > now or own.frozen_until:
        _set_timer(sim, row)
        return True
    return False


@portable
def _freeze(sim: Sim, own: Handler, until: int) -> None:
    own.frozen_until = until
    own.step_ends = min(own.step_ends + until - sim.state.now, NEVER)
    own.stalls_at = min(own.stalls_at + until - sim.state.now, NEVER)


@portable
def _is_unwanted(sim: Sim, row: int) -> bool:
    request = sim.state.requests[row]
    cancels = sim.rules.services[request.service].cancels != 0
    return cancels and calls.is_given_up(sim, sim.state.calls[request.call], request.attempt)


@portable_large
def _set_timer(sim: Sim, row: int) -> None:
    state = sim.state
    own, pause = state.handlers[row], sim.rules.services[state.requests[row].service].pause
    at = min(own.step_ends, own.beats_at, own.renews_at, own.stalls_at)
    if own.frozen_until:
        at = own.frozen_until
    elif _is_unwanted(sim, row):
        at = state.now
    elif state.now < pause.start < pause.end:
        at = min(at, pause.start)
    at = min(at, own.dies_at)
    if own.timer.place:
        agenda.cancel_timer(state, own.timer)
    if at < NEVER:
        agenda.set_timer(state, row, at, NOTHING)


@portable_large
def look_for_given_up(sim: Sim, job: int) -> None:
    row = sim.state.jobs[job].cancellable
    while row:
        if _is_unwanted(sim, row):
            _set_timer(sim, row)
        row = sim.state.handlers[row].next_cancellable


@portable_large
def on_timer(sim: Sim, row: int) -> int:
    """What the handler is to do now. Work that ends in this very tick is done in time."""
    state = sim.state
    request, own, now = state.requests[row], state.handlers[row], state.now
    service = sim.rules.services[request.service]
    state.work += 1
    wakes = own.frozen_until == now
    if not own.frozen_until and own.step_ends <= now:
        return STEP_IS_DONE
    if own.dies_at <= now:
        return IS_KILLED
    own.frozen_until = 0
    if is_within(service.pause, now):
        _freeze(sim, own, service.pause.end)
        _set_timer(sim, row)
        return WAITS
    if own.beats_at <= now or (wakes and own.beats_at < NEVER):
        calls.hear_beat(sim, request)
        own.beats_at = now + sim.rules.layers[state.calls[request.call].layer].beats_every
    if own.renews_at <= now or (wakes and own.renews_at < NEVER):
        records.renew(sim, row)
        own.renews_at = now + service.renews_every
    if _is_unwanted(sim, row):
        return IS_CANCELLED
    if own.step_ends <= now:
        return STEP_IS_DONE
    if own.stalls_at <= now:
        until = now + max(_draw(sim, row, service.stall_lengths, draws.STALL_LENGTH), 1)
        own.stalls += 1
        own.stalls_at = now + _draw(sim, row, service.stall_gaps - 1, draws.STALL_GAP)
        _freeze(sim, own, until)
        note_fault(sim, request, causes.STALL)
        log_request(sim, kinds.FROZEN, row, NOTHING, until)
    _set_timer(sim, row)
    return WAITS
