"""What can happen to a handler in mid-step: kills, stalls, cancellation, heartbeats and renewals.

Such a handler has one timer, which is set for the earliest of these or for the end of its step.
"""

from receipt_gap.service.distributions import FRACTION_BITS
from receipt_gap.service.engine import agenda, blame, calls, causes, draws, kinds, records, timeouts
from receipt_gap.service.engine.event_log import log_request
from receipt_gap.service.engine.kinds import NOTHING
from receipt_gap.service.engine.network import is_within
from receipt_gap.service.engine.portable import NEVER, portable, portable_large
from receipt_gap.service.engine.state import Request, Sim, sender_of, service_of

# What `on_timer` can find.
KEEPS_WAITING, STEP_IS_DONE, IS_KILLED, IS_CANCELLED = range(4)


@portable
def _draw(sim: Sim, row: int, table: int, stream: int) -> int:
    """Draw a time in ticks. The draws of one handler are numbered by its stalls so far."""
    request = sim.state.requests[row]
    handler_seed = draws.mix(request.link_seed, request.number)
    return draws.draw(sim.rules, table, handler_seed, request.stalls, stream) >> FRACTION_BITS


@portable_large
def begin(sim: Sim, row: int) -> None:
    """Plan the first heartbeat, renewal, kill and stall of a handler that is starting."""
    state = sim.state
    request, now = state.requests[row], state.now
    service = sim.rules.services[request.service]
    layer = sender_of(sim, row)
    request.stalls = request.frozen_until = 0
    request.beats_at = request.renews_at = request.stalls_at = request.dies_at = NEVER
    if layer.beats_every:
        timeouts.hear_beat(sim, request)
        request.beats_at = now + layer.beats_every
    if service.renews_every:
        request.renews_at = now + service.renews_every
    if service.kill_gaps:
        request.dies_at = now + _draw(sim, row, service.kill_gaps, draws.KILL) + service.grace
    if service.stall_gaps:
        request.stalls_at = now + _draw(sim, row, service.stall_gaps, draws.STALL_GAP)
    if service.cancels:
        job = state.jobs[request.job]
        request.next_cancellable, job.cancellable = job.cancellable, row


@portable_large
def end(sim: Sim, row: int) -> None:
    """Clean up after a handler that has ended, and abandon any call that it was waiting for."""
    state = sim.state
    request = state.requests[row]
    job = state.jobs[request.job]
    agenda.cancel_request_timer(state, row)
    if job.cancellable == row:
        job.cancellable = request.next_cancellable
    other = job.cancellable
    while other:
        if state.requests[other].next_cancellable == row:
            state.requests[other].next_cancellable = request.next_cancellable
        other = state.requests[other].next_cancellable
    abandon_calls(sim, row)


@portable
def abandon_calls(sim: Sim, row: int) -> None:
    """Stop the retries of any calls that a handler is waiting for. Requests already sent go on."""
    request = sim.state.requests[row]
    if not request.child:
        return
    while request.child:
        sim.state.calls[request.child].is_orphan = 1
        calls.stop_waiting_for(sim, request, request.child)
    cancel_abandoned(sim, request.job)


@portable_large
def start_step(sim: Sim, row: int, work: int) -> bool:
    """Start `work` ticks of work, or with NEVER a call. Return whether the handler must wait."""
    request, now = sim.state.requests[row], sim.state.now
    pause = service_of(sim, row).pause
    request.step_ends = min(max(now, request.frozen_until) + work, NEVER)
    if is_within(pause, now) and not request.frozen_until:
        _freeze(sim, request, pause.end)
    if request.step_ends > now or request.frozen_until:
        _set_timer(sim, row)
        return True
    return False


@portable
def _freeze(sim: Sim, request: Request, until: int) -> None:
    """Freeze a handler until a tick, which puts off its step's end and its next stall."""
    request.frozen_until = until
    request.step_ends = min(request.step_ends + until - sim.state.now, NEVER)
    request.stalls_at = min(request.stalls_at + until - sim.state.now, NEVER)


@portable
def _should_cancel(sim: Sim, row: int) -> bool:
    request = sim.state.requests[row]
    is_undoing = request.thrown_kind != 0
    return service_of(sim, row).cancels != 0 and not is_undoing and calls.is_given_up(sim, request)


@portable_large
def _set_timer(sim: Sim, row: int) -> None:
    """Set the handler's timer for the next thing that will happen to it."""
    state = sim.state
    request, pause = state.requests[row], service_of(sim, row).pause
    at = min(request.step_ends, request.beats_at, request.renews_at, request.stalls_at)
    if request.frozen_until:
        at = request.frozen_until
    elif _should_cancel(sim, row):
        at = state.now
    elif state.now < pause.start < pause.end:
        at = min(at, pause.start)
    at = min(at, request.dies_at)
    agenda.cancel_request_timer(state, row)
    if at < NEVER:
        agenda.set_timer(state, row, at, NOTHING)


@portable_large
def cancel_abandoned(sim: Sim, job: int) -> None:
    """Wake each of a job's running handlers whose attempt was given up, to cancel it."""
    row = sim.state.jobs[job].cancellable
    while row:
        if _should_cancel(sim, row):
            _set_timer(sim, row)
        row = sim.state.requests[row].next_cancellable


@portable
def _stall_may_matter(sim: Sim, row: int, until: int) -> bool:
    """Return whether a stall that starts now could be what makes its attempt time out."""
    request = sim.state.requests[row]
    call = sim.state.calls[request.call]
    if request.child:  # The call goes on meanwhile, so only a stall that outlasts the timer counts.
        return call.timer.position != 0 and until >= call.timer.at
    has_heartbeat = sim.rules.layers[call.layer].beats_every != 0
    return has_heartbeat or request.step_ends <= call.attempt_ends


@portable_large
def on_timer(sim: Sim, row: int) -> int:
    """Do whatever is due, and return the handler's fate. Work that ends in this tick is done."""
    state = sim.state
    request, now = state.requests[row], state.now
    service = sim.rules.services[request.service]
    state.work += 1
    is_waking = request.frozen_until == now
    if not request.frozen_until and request.step_ends <= now:
        return STEP_IS_DONE
    if request.dies_at <= now:
        return IS_KILLED
    request.frozen_until = 0
    if is_within(service.pause, now):
        _freeze(sim, request, service.pause.end)
        _set_timer(sim, row)
        return KEEPS_WAITING
    if request.beats_at <= now or (is_waking and request.beats_at < NEVER):
        timeouts.hear_beat(sim, request)
        request.beats_at = now + sender_of(sim, row).beats_every
    if request.renews_at <= now or (is_waking and request.renews_at < NEVER):
        records.renew(sim, row)
        request.renews_at = now + service.renews_every
    if _should_cancel(sim, row):
        return IS_CANCELLED
    if request.step_ends <= now:
        return STEP_IS_DONE
    if request.stalls_at <= now:
        until = now + max(_draw(sim, row, service.stall_lengths, draws.STALL_LENGTH), 1)
        request.stalls += 1
        request.stalls_at = now + _draw(sim, row, service.stall_gaps, draws.STALL_GAP)
        stall = blame.in_step(sim, request, causes.STALL)
        state.jobs[request.job].setback = stall
        if _stall_may_matter(sim, row, until):
            blame.note(sim, request, stall)
        _freeze(sim, request, until)
        log_request(sim, kinds.FROZEN, row, NOTHING, until)
    _set_timer(sim, row)
    return KEEPS_WAITING
