"""The record of what happened, kept only for the jobs that are watched."""

from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.state import MAX_EVENTS, TOO_MANY_EVENTS, Call, Request, Sim

TYPES = (
    *("ready", "call", "timeout", "deadline", "retry", "quota-empty", "stopped", "return"),
    *("send", "request-lost", "ack-lost", "ack", "ack-ignored"),
    *("unavailable", "queued", "queue-full", "dropped"),
    *("admitted", "suppressed", "in-progress", "held", "acknowledged"),
    *("claimed", "lapsed", "completed", "expired", "released", "rolled-back"),
    *("delivered", "duplicate", "repeat-ignored", "fenced", "error", "crash"),
    "ledger-reset",
)
READY, CALL, TIMED_OUT, DEADLINE, RETRY, QUOTA_EMPTY, STOPPED, RETURN = range(8)
SEND, REQUEST_LOST, ACK_LOST, ACK, ACK_IGNORED = range(8, 13)
REFUSED, QUEUED, QUEUE_FULL, DROPPED = range(13, 17)
ADMITTED, REPLAYED, BLOCKED, HELD, ACKNOWLEDGED = range(17, 22)
CLAIM, LAPSED, COMPLETE, EXPIRED, RELEASED, ROLLED_BACK = range(22, 28)
FIRST_EFFECT, DUPLICATE, REPEAT_IGNORED, FENCED, FAILED, CRASHED = range(28, 34)
NOTHING = -1


@portable
def log_call(sim: Sim, kind: int, call: Call, answer: int, until: int) -> None:
    """`attempt` is the layer's own count, within this call."""
    if sim.watches_to:
        _log(sim, sim.now, kind, call, call.layer, call.attempts - 1, answer, until, NOTHING)


@portable
def log_request(sim: Sim, kind: int, request: Request, answer: int, until: int) -> None:
    """`attempt` is the request's number among its job's sends."""
    if sim.watches_to:
        call = sim.calls[request.call]
        _log(sim, sim.now, kind, call, NOTHING, request.number, answer, until, request.store)


@portable
def log_found(sim: Sim, kind: int, request: Request, owner: int, tick: int) -> None:
    """What had happened to a record by the time that a request came to it."""
    if sim.watches_to:
        call = sim.calls[request.call]
        _log(sim, tick, kind, call, NOTHING, owner, NOTHING, NOTHING, request.store)


@portable_apart
def _log(
    sim: Sim,
    tick: int,
    kind: int,
    call: Call,
    layer: int,
    attempt: int,
    answer: int,
    until: int,
    store: int,
) -> None:
    job = sim.jobs[call.job].number
    if not sim.watches_from <= job < sim.watches_to:
        return
    if sim.event_count == MAX_EVENTS:
        sim.trouble = TOO_MANY_EVENTS
        return
    event = sim.events[sim.event_count]
    sim.event_count += 1
    event.tick, event.type, event.job, event.layer = tick, kind, job, layer
    event.attempt, event.answer, event.until, event.store = attempt, answer, until, store
    each_send_has_a_key = sim.key_depth > sim.innermost and layer == NOTHING
    event.key = attempt if each_send_has_a_key else call.key
