"""What can happen to a handler in mid-step: kills, stalls, cancellation, heartbeats and renewals.

Such a handler has one timer, which is set for the earliest of these or for the end of its step.
"""

from receipt_gap.service.distributions import FRACTION_BITS
from receipt_gap.service.engine import agenda, blame, calls, causes, draws, kinds, records
from receipt_gap.service.engine.event_log import log_request
from receipt_gap.service.engine.kinds import NOTHING
from receipt_gap.service.engine.network import is_within
from receipt_gap.service.engine.portable import NEVER, portable, portable_large
from receipt_gap.service.engine.state import Handler, Sim

# What `on_timer` can find.
KEEPS_WAITING, STEP_IS_DONE, IS_KILLED, IS_CANCELLED = range(4)


@portable
def _draw(sim: Sim, row: int, table: int, stream: int) -> int:
    """Draw a time in ticks. The draws of one handler are numbered by its stalls so far."""
    request, handler = sim.state.requests[row], sim.state.handlers[row]
    handler_seed = draws.mix(request.link_seed, request.number)
    return draws.draw(sim.rules, table, handler_seed, handler.stalls, stream) >> FRACTION_BITS


@portable_large
def begin(sim: Sim, row: int) -> None:
    """Plan the first heartbeat, renewal, kill and stall of a handler that is starting."""
    state = sim.state
    request, handler, now = state.requests[row], state.handlers[row], state.now
    service = sim.rules.services[request.service]
    layer = sim.rules.layers[state.calls[request.call].layer]
    handler.stalls = handler.frozen_until = 0
    handler.beats_at = handler.renews_at = handler.stalls_at = handler.dies_at = NEVER
    if layer.beats_every:
        calls.hear_beat(sim, request)
        handler.beats_at = now + layer.beats_every
    if service.renews_every:
        handler.renews_at = now + service.renews_every
    if service.kill_gaps:
        handler.dies_at = now + _draw(sim, row, service.kill_gaps - 1, draws.KILL) + service.grace
    if service.stall_gaps:
        handler.stalls_at = now + _draw(sim, row, service.stall_gaps - 1, draws.STALL_GAP)
    if service.cancels:
        job = state.jobs[request.job]
        handler.next_cancellable, job.cancellable = job.cancellable, row


@portable_large
def end(sim: Sim, row: int) -> None:
    """Clean up after a handler that has ended, and abandon any call that it was waiting for."""
    state = sim.state
    handler, job = state.handlers[row], state.jobs[state.requests[row].job]
    if handler.timer.position:
        agenda.cancel_timer(state, handler.timer)
    if job.cancellable == row:
        job.cancellable = handler.next_cancellable
    other = job.cancellable
    while other:
        if state.handlers[other].next_cancellable == row:
            state.handlers[other].next_cancellable = handler.next_cancellable
        other = state.handlers[other].next_cancellable
    abandon_calls(sim, row)


@portable
def abandon_calls(sim: Sim, row: int) -> None:
    """Give up any calls that a handler is waiting for."""
    if sim.state.handlers[row].child:
        calls.disown(sim, sim.state.handlers[row])
        cancel_abandoned(sim, sim.state.requests[row].job)


@portable_large
def start_step(sim: Sim, row: int, work: int) -> bool:
    """Start `work` ticks of work, or with NEVER a call. Return whether the handler must wait."""
    handler, now = sim.state.handlers[row], sim.state.now
    pause = sim.rules.services[sim.state.requests[row].service].pause
    handler.step_ends = min(max(now, handler.frozen_until) + work, NEVER)
    if is_within(pause, now) and not handler.frozen_until:
        _freeze(sim, handler, pause.end)
    if handler.step_ends > now or handler.frozen_until:
        _set_timer(sim, row)
        return True
    return False


@portable
def _freeze(sim: Sim, handler: Handler, until: int) -> None:
    """Freeze a handler until a tick, which puts off its step's end and its next stall."""
    handler.frozen_until = until
    handler.step_ends = min(handler.step_ends + until - sim.state.now, NEVER)
    handler.stalls_at = min(handler.stalls_at + until - sim.state.now, NEVER)


@portable
def _should_cancel(sim: Sim, row: int) -> bool:
    request = sim.state.requests[row]
    service = sim.rules.services[request.service]
    is_undoing = service.undoes_from != 0 and sim.rare.handlers[row].thrown_kind != 0
    cancels = service.cancels != 0 and not is_undoing
    return cancels and calls.is_given_up(sim, sim.state.calls[request.call], request.attempt)


@portable_large
def _set_timer(sim: Sim, row: int) -> None:
    """Set the handler's timer for the next thing that will happen to it."""
    state = sim.state
    handler, pause = state.handlers[row], sim.rules.services[state.requests[row].service].pause
    at = min(handler.step_ends, handler.beats_at, handler.renews_at, handler.stalls_at)
    if handler.frozen_until:
        at = handler.frozen_until
    elif _should_cancel(sim, row):
        at = state.now
    elif state.now < pause.start < pause.end:
        at = min(at, pause.start)
    at = min(at, handler.dies_at)
    if handler.timer.position:
        agenda.cancel_timer(state, handler.timer)
    if at < NEVER:
        agenda.set_timer(state, row, at, NOTHING)


@portable_large
def cancel_abandoned(sim: Sim, job: int) -> None:
    """Wake each of a job's running handlers whose attempt was given up, to cancel it."""
    row = sim.state.jobs[job].cancellable
    while row:
        if _should_cancel(sim, row):
            _set_timer(sim, row)
        row = sim.state.handlers[row].next_cancellable


@portable
def _stall_may_matter(sim: Sim, row: int, until: int) -> bool:
    """Return whether a stall that starts now could be what makes its attempt time out."""
    request, handler = sim.state.requests[row], sim.state.handlers[row]
    call = sim.state.calls[request.call]
    if handler.child:  # The call goes on meanwhile, so only a stall that outlasts the timer counts.
        return call.timer.position != 0 and until >= call.timer.at
    has_heartbeat = sim.rules.layers[call.layer].beats_every != 0
    return has_heartbeat or handler.step_ends <= sim.state.call_extras[request.call].attempt_ends


@portable_large
def on_timer(sim: Sim, row: int) -> int:
    """Do whatever is due, and return the handler's fate. Work that ends in this tick is done."""
    state = sim.state
    request, handler, now = state.requests[row], state.handlers[row], state.now
    service = sim.rules.services[request.service]
    state.work += 1
    is_waking = handler.frozen_until == now
    if not handler.frozen_until and handler.step_ends <= now:
        return STEP_IS_DONE
    if handler.dies_at <= now:
        return IS_KILLED
    handler.frozen_until = 0
    if is_within(service.pause, now):
        _freeze(sim, handler, service.pause.end)
        _set_timer(sim, row)
        return KEEPS_WAITING
    if handler.beats_at <= now or (is_waking and handler.beats_at < NEVER):
        calls.hear_beat(sim, request)
        handler.beats_at = now + sim.rules.layers[state.calls[request.call].layer].beats_every
    if handler.renews_at <= now or (is_waking and handler.renews_at < NEVER):
        records.renew(sim, row)
        handler.renews_at = now + service.renews_every
    if _should_cancel(sim, row):
        return IS_CANCELLED
    if handler.step_ends <= now:
        return STEP_IS_DONE
    if handler.stalls_at <= now:
        until = now + max(_draw(sim, row, service.stall_lengths, draws.STALL_LENGTH), 1)
        handler.stalls += 1
        handler.stalls_at = now + _draw(sim, row, service.stall_gaps - 1, draws.STALL_GAP)
        stall = blame.in_step(sim, request, causes.STALL)
        blame.note_setback(sim, request.job, stall)
        if _stall_may_matter(sim, row, until):
            blame.note(sim, request, stall)
        _freeze(sim, handler, until)
        log_request(sim, kinds.FROZEN, row, NOTHING, until)
    _set_timer(sim, row)
    return KEEPS_WAITING
