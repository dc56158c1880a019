"""The event log, which is kept only for the jobs that are watched.

Most runs watch no job, so each public function makes a quick check before the real work.
"""

from receipt_gap.service.engine.kinds import NOTHING
from receipt_gap.service.engine.measurements import MAX_EVENTS, Event
from receipt_gap.service.engine.portable import portable, portable_rare
from receipt_gap.service.engine.state import TOO_MANY_EVENTS, Call, Sim


@portable
def log_call(sim: Sim, kind: int, call: Call, answer: int, until: int) -> None:
    """Log an event of a call. `until` is when the thing that it starts will end, or NOTHING."""
    if sim.rules.watches_to:
        _log_call(sim, kind, call, answer, until)


@portable
def log_request(sim: Sim, kind: int, row: int, answer: int, until: int) -> None:
    """Log an event of a request. `until` is when the thing that it starts will end, or NOTHING."""
    if sim.rules.watches_to:
        _log_request(sim, kind, row, answer, until)


@portable_rare
def log_earlier(sim: Sim, kind: int, row: int, owner: int, tick: int) -> None:
    """Log that the record of send `owner` lapsed or expired at `tick`, as a request now finds."""
    request = sim.state.requests[row]
    if _is_watched(sim, request.job):
        _log_request(sim, kind, row, NOTHING, NOTHING)
        event = sim.measured.events[sim.measured.event_count - 1]
        event.tick, event.attempt = tick, owner
        layer = sim.rules.layers[sim.state.calls[request.call].layer]
        if sim.rules.links[layer.link].keys_each_send:
            event.key = owner


@portable
def log_effect(sim: Sim, kind: int, row: int, effect: int) -> None:
    """Log that a request has caused an effect."""
    if sim.rules.watches_to and _is_watched(sim, sim.state.requests[row].job):
        _log_request(sim, kind, row, NOTHING, NOTHING)
        sim.measured.events[sim.measured.event_count - 1].effect = effect


@portable
def name_other_job(sim: Sim, job: int, other_number: int) -> None:
    """Add another job's number to the event that has just been logged for the job in row `job`."""
    if _is_watched(sim, job):
        sim.measured.events[sim.measured.event_count - 1].other_job = other_number


@portable
def send_number(sim: Sim, row: int) -> int:
    """Return a request's index among all of its job's sends."""
    return sim.state.requests[row].number + sim.state.handlers[row].other_sends


@portable_rare
def _log_call(sim: Sim, kind: int, call: Call, answer: int, until: int) -> None:
    if _is_watched(sim, call.job):
        event = _new_event(sim, kind, call.job, answer, until)
        layer = sim.rules.layers[call.layer]
        event.layer, event.attempt, event.key = layer.number, call.attempts - 1, call.key
        if layer.is_a_branch:
            event.attempt = call.parent_attempt - 1
        event.store = NOTHING
        event.service = sim.rules.links[layer.link].service


@portable_rare
def _log_request(sim: Sim, kind: int, row: int, answer: int, until: int) -> None:
    request = sim.state.requests[row]
    if _is_watched(sim, request.job):
        event = _new_event(sim, kind, request.job, answer, until)
        event.layer, event.attempt, event.key = NOTHING, send_number(sim, row), request.key
        event.store, event.service = request.store, request.service


@portable
def _is_watched(sim: Sim, job: int) -> bool:
    return sim.rules.watches_from <= sim.state.jobs[job].number < sim.rules.watches_to


@portable
def _new_event(sim: Sim, kind: int, job: int, answer: int, until: int) -> Event:
    measured = sim.measured
    if measured.event_count == MAX_EVENTS:
        sim.state.stop_reason = TOO_MANY_EVENTS
    else:
        measured.event_count += 1
    event = measured.events[measured.event_count - 1]
    event.tick, event.type, event.job = sim.state.now, kind, sim.state.jobs[job].number
    event.answer, event.until, event.effect = answer, until, NOTHING
    event.other_job = NOTHING
    return event
