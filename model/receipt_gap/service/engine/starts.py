"""Starting the outermost call on a link, for a job or for a handler, and calls that begin later."""

from receipt_gap.service.engine import (
    agenda,
    blame,
    calls,
    causes,
    draws,
    entities,
    kinds,
    recovery,
)
from receipt_gap.service.engine.counting import timeline_step
from receipt_gap.service.engine.event_log import log_call, name_other_job
from receipt_gap.service.engine.kinds import NOTHING
from receipt_gap.service.engine.network import may_send
from receipt_gap.service.engine.pools import new_call, new_child_call, new_job, release_call
from receipt_gap.service.engine.portable import NEVER, portable, portable_large, portable_rare
from receipt_gap.service.engine.rules import FORWARDED, OUTBOX, PER_JOB, StepRules
from receipt_gap.service.engine.state import WAITING, Sim, slot_of


@portable
def start_job(sim: Sim, number: int) -> None:
    """Start a job that has just arrived, and make its first attempt if its turn has come."""
    state = sim.state
    job_row, row = new_job(sim), new_call(state)
    job, call = state.jobs[job_row], state.calls[row]
    job.number, job.ready, job.call, job.latency = number, state.now, row, NEVER
    job.sends = job.keys = job.effects = job.suppressed = job.admissions = job.retried = 0
    for index in range(1 + sim.rules.extra_slots):
        slot = slot_of(sim, job_row, index)
        slot.count = slot.call = slot.cause = slot.cause_layer = 0
        slot.newer_job = slot.is_stale = slot.is_undoable = slot.was_undone = slot.standing_gap = 0
    call.job, call.parent, call.key, call.key_owner = job_row, 0, NOTHING, 0
    call.first_slot = 0
    _open_link(sim, row, draws.mix(state.root_seed, number))
    timeline_step(sim).ready += 1
    if sim.rules.disturbance_ends:
        recovery.on_ready(sim, job)
    if sim.rules.entities:
        entities.join(sim, job_row)
    if sim.rules.is_ordered and entities.job_ahead(sim, job_row):
        _wait_for_turn(sim, row)
        return
    calls.open_call(sim, row, 0)
    log_call(sim, kinds.READY, call)
    _attempt_job(sim, row)
    release_call(sim, row)


@portable
def _attempt_job(sim: Sim, row: int) -> None:
    """Make a job's first attempt, if it may send. The caller must then release the call."""
    call = sim.state.calls[row]
    call.references = 1
    if may_send(sim, 0):
        calls.make_attempt(sim, row)
    else:
        call.state, call.cause = WAITING, blame.at_callee(sim, call, causes.UNSENT)
        calls.end_turn(sim, call.job)


@portable_large
def _wait_for_turn(sim: Sim, row: int) -> None:
    call = sim.state.calls[row]
    calls.plan(call, 0)
    log_call(sim, kinds.READY, call)
    log_call(sim, kinds.WAITS_TURN, call)
    name_other_job(sim, call.job, sim.state.jobs[entities.job_ahead(sim, call.job)].number)


@portable_rare
def begin_planned(sim: Sim, row: int) -> None:
    """Begin a job whose turn has come, or a second call, when its timer fires."""
    call = sim.state.calls[row]
    agenda.cancel_timer(sim.state, call.timer)  # Its reference is released at the end.
    layer, first = sim.rules.layers[call.layer], sim.state.calls[call.parent]
    if not call.parent:
        calls.open_call(sim, row, 0)
        _attempt_job(sim, row)
    elif may_send(sim, layer.link):
        calls.open_call(sim, row, call.layer)
        if layer.second_call_keeps_key:  # Opening it has made a new one.
            call.key, call.key_owner = first.key, first.key_owner
        call.references = 1
        log_call(sim, kinds.SECOND_CALL, call)
        calls.make_attempt(sim, row)
    release_call(sim, row)


@portable_large
def start_call(sim: Sim, request_row: int, step: StepRules, link_row: int) -> None:
    """Start a handler's call or its undo, or the call of an outbox, which nobody waits for."""
    state, request = sim.state, sim.state.requests[request_row]
    row = new_child_call(state, request.call, request.attempt)
    call, link = state.calls[row], sim.rules.links[link_row]
    # An outbox step's first slot is its own row, and the callee's slots follow that.
    call.first_slot = request.first_slot + step.first_slot + (step.kind == OUTBOX)
    call.end_slot = request.first_slot + step.end_slot
    if link.key_source == PER_JOB:
        call.key, call.key_owner = 0, state.jobs[request.job].call
    elif link.key_source == FORWARDED and request.key != NOTHING:
        call.key, call.key_owner = request.key, call.key_owner or row
    else:
        call.key, call.key_owner = NOTHING, 0
    link_seed = draws.mix(request.link_seed ^ step.salt, request.number)
    _open_link(sim, row, draws.mix(link_seed, 0) if link.is_undo else link_seed)
    calls.open_call(sim, row, link.first_layer)
    call.references = 1  # This one is released after the first attempt.
    if link.is_undo:
        call.undo_cause = request.thrown_cause
        log_call(sim, kinds.UNDO_CALL, call)
    if step.kind != OUTBOX:
        call.waiter, call.next_child, request.child = request_row, request.child, row
    calls.make_attempt(sim, row)
    release_call(sim, row)


@portable
def _open_link(sim: Sim, row: int, link_seed: int) -> None:
    """Make a call the origin of its link."""
    call = sim.state.calls[row]
    call.origin, call.link_seed = row, link_seed
    call.sends = call.waits = call.is_orphan = call.second_draws = 0
