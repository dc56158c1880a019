"""The event log, which is kept only for the jobs that are watched.

Most runs watch no job, so each public function makes a quick check before the real work.
"""

from receipt_gap.service.engine import kinds
from receipt_gap.service.engine.blame import is_in_second_call
from receipt_gap.service.engine.kinds import NOTHING
from receipt_gap.service.engine.measurements import MAX_EVENTS, Event
from receipt_gap.service.engine.portable import portable, portable_rare
from receipt_gap.service.engine.state import TOO_MANY_EVENTS, Call, Sim, link_of


@portable
def log_call(sim: Sim, kind: int, call: Call, answer: int = NOTHING, until: int = NOTHING) -> None:
    """Log an event of a call. `until` is when the thing that it starts will end."""
    if sim.rules.watches_to:
        _log_call(sim, kind, call, answer, until)


@portable
def log_request(sim: Sim, kind: int, row: int, answer: int = NOTHING, until: int = NOTHING) -> None:
    """Log an event of a request. `until` is when the thing that it starts will end."""
    if sim.rules.watches_to:
        _log_request(sim, kind, row, answer, until)


@portable_rare
def log_earlier(sim: Sim, kind: int, row: int, owner: int, tick: int) -> None:
    """Log that the record of send `owner` lapsed or expired at `tick`, as a request now finds."""
    request = sim.state.requests[row]
    if is_watched(sim, request.job):
        _log_request(sim, kind, row, NOTHING, NOTHING)
        event = sim.measured.events[sim.measured.event_count - 1]
        event.tick, event.attempt = tick, owner
        event.sender = event.in_second_call = NOTHING  # They would be this request's.
        if link_of(sim, sim.state.calls[request.call]).keys_each_send:
            event.key = owner


@portable
def log_effect(sim: Sim, kind: int, row: int, slot: int) -> None:
    """Log what a request has done to the effect in one of its job's slots."""
    if sim.rules.watches_to and is_watched(sim, sim.state.requests[row].job):
        _log_request(sim, kind, row, NOTHING, NOTHING)
        event = sim.measured.events[sim.measured.event_count - 1]
        event.slot, event.effect = slot, sim.rules.slot_effects[slot]


@portable
def name_other_job(sim: Sim, job: int, other_number: int) -> None:
    """Add another job's number to the event that has just been logged for the job in row `job`."""
    if is_watched(sim, job):
        sim.measured.events[sim.measured.event_count - 1].other_job = other_number


@portable
def send_number(sim: Sim, row: int) -> int:
    """Return a request's index among all of its job's sends."""
    request = sim.state.requests[row]
    return request.number + request.other_sends


@portable_rare
def _log_call(sim: Sim, kind: int, call: Call, answer: int, until: int) -> None:
    if is_watched(sim, call.job):
        _new_call_event(sim, kind, call, answer, until)


@portable_rare
def log_breaker(sim: Sim, kind: int, row: int, until: int = NOTHING) -> None:
    """Log what a call's breaker has done, whether or not the call's job is watched."""
    call = sim.state.calls[row]
    event = _new_call_event(sim, kind, call, NOTHING, until)
    first_instance = sim.rules.layers[call.layer].first_guards
    event.instance = sim.state.guard_marks[row].guards - first_instance


@portable
def _new_call_event(sim: Sim, kind: int, call: Call, answer: int, until: int) -> Event:
    event = _new_event(sim, kind, call.job, answer, until)
    layer = sim.rules.layers[call.layer]
    event.layer, event.attempt, event.key = layer.number, call.attempts - 1, call.key
    if layer.is_a_branch:
        event.attempt = call.parent_attempt - 1
    event.store, event.in_second_call = NOTHING, is_in_second_call(sim, call)
    event.service = sim.rules.links[layer.link].service
    return event


@portable_rare
def _log_request(sim: Sim, kind: int, row: int, answer: int, until: int) -> None:
    request = sim.state.requests[row]
    if is_watched(sim, request.job):
        event = _new_event(sim, kind, request.job, answer, until)
        event.layer, event.attempt, event.key = NOTHING, send_number(sim, row), request.key
        event.store, event.service = request.store, request.service
        call = sim.state.calls[request.call]
        event.sender = sim.rules.layers[call.layer].number
        event.in_second_call = is_in_second_call(sim, call)
        if kind == kinds.SEND:
            event.slot = request.first_slot


@portable
def is_watched(sim: Sim, job: int) -> bool:
    """Return whether the events of the job in this row are logged."""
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
    event.other_job = event.slot = event.sender = event.instance = NOTHING
    return event
