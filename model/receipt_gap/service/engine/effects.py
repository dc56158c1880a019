"""Counting effects as they happen or are undone, and what a design that reconciles sees of them."""

from receipt_gap.service.engine import blame, causes, entities, kinds
from receipt_gap.service.engine.counting import count_duplicate
from receipt_gap.service.engine.event_log import log_effect, name_other_job
from receipt_gap.service.engine.measurements import MAX_JOB_SENDS
from receipt_gap.service.engine.pools import push_step
from receipt_gap.service.engine.portable import portable, portable_large, portable_rare
from receipt_gap.service.engine.rules import (
    ANSWER,
    CALL,
    EFFECT,
    IF_NEWER,
    OUTBOX,
    PLACEHOLDER,
    StepRules,
)
from receipt_gap.service.engine.state import (
    TOO_MANY_JOB_SENDS,
    EffectSlot,
    Sim,
    service_of,
    slot_of,
)


@portable
def _has_result(step: StepRules) -> bool:
    """Return whether a step leaves something behind that a later handler could find."""
    return (step.kind == EFFECT) | (step.kind == CALL) | (step.kind == OUTBOX)


@portable
def count_slot(sim: Sim, row: int, step: StepRules) -> EffectSlot:
    """Count one more occurrence of the step's effect or outbox row, and return its slot."""
    request = sim.state.requests[row]
    slot = slot_of(sim, request.job, request.first_slot + step.first_slot)
    slot.count += 1
    return slot


@portable
def cause(sim: Sim, row: int, step: StepRules) -> None:
    """Make a step's effect happen. If it has happened before, record a duplicate and its cause."""
    request, slot = sim.state.requests[row], count_slot(sim, row, step)
    job = sim.state.jobs[request.job]
    index = request.first_slot + step.first_slot
    effect = sim.rules.slot_effects[index]
    job.effects += 1
    if slot.count == 1:
        slot.call, slot.attempt = request.call, request.attempt
        log_effect(sim, kinds.FIRST_EFFECT, row, index)
    else:
        # Of the two handlers, blame the gap that admitted the later one.
        gap = slot.gap if slot.admission > request.admission else request.gap
        why = causes.with_gap(blame.cause_of_duplicate(sim, slot, request), gap)
        if not slot.is_undoable:
            count_duplicate(sim, request.job, effect, why)
        elif causes.gap_of(slot.cause) != causes.UNDO_FAILED:  # A failed undo stays the cause.
            slot.cause = why  # The duplicate is counted only if it still stands at the end.
        log_effect(sim, kinds.DUPLICATE, row, index)
        if job.effects > MAX_JOB_SENDS:
            sim.state.stop_reason = TOO_MANY_JOB_SENDS
    slot.admission, slot.gap = request.admission, request.gap


@portable_large
def overwrite(sim: Sim, row: int, step: StepRules) -> None:
    """Set a value of the job's entity. Only a write after a newer job's does harm."""
    request = sim.state.requests[row]
    index = request.first_slot + step.first_slot
    slot, value_slot = slot_of(sim, request.job, index), sim.rules.value_slots[index]
    newer_job = slot_of(sim, request.job, value_slot).newer_job
    is_stale = newer_job != 0 and step.overwrites != IF_NEWER
    if not slot.count:
        slot.count = 1
        sim.state.jobs[request.job].effects += 1
        if newer_job and not is_stale:
            log_effect(sim, kinds.SUPERSEDED, row, index)
            name_other_job(sim, request.job, newer_job)
        else:
            log_effect(sim, kinds.FIRST_EFFECT, row, index)
    elif not is_stale:
        log_effect(sim, kinds.REWRITTEN, row, index)
    if is_stale:
        log_effect(sim, kinds.STALE, row, index)
        name_other_job(sim, request.job, newer_job)
        if not slot.is_stale:
            slot.is_stale = sim.state.jobs[request.job].is_stale = 1
            slot.cause = blame.cause_of_stale_write(sim, request)
    entities.supersede_older_jobs(sim, request.job, value_slot)


@portable_rare
def undo(sim: Sim, row: int) -> None:
    """Reverse one occurrence of each of the effects that an undo is for, where one stands."""
    request = sim.state.requests[row]
    origin = sim.state.calls[sim.state.calls[request.call].origin]
    for index in range(origin.first_slot, origin.end_slot):
        slot, kind = slot_of(sim, request.job, index), kinds.NOTHING_TO_UNDO
        if slot.count:
            slot.count -= 1
            sim.state.jobs[request.job].effects -= 1
            kind = kinds.DUPLICATE_UNDONE if slot.count else kinds.UNDONE
        if kind == kinds.UNDONE:
            slot.cause, slot.was_undone = origin.undo_cause, 1
        if kind == kinds.UNDONE or not slot.standing_gap:
            slot.standing_gap = causes.AFTER_UNDO
        log_effect(sim, kind, row, index)


@portable_large
def _is_done(sim: Sim, row: int, step: StepRules) -> bool:
    """Return whether the step has results, and all of them stand."""
    first = sim.state.requests[row].first_slot + step.first_slot
    count = step.end_slot - step.first_slot if step.kind == CALL else 1
    has_any_result = False
    for index in range(first, first + count):
        if sim.rules.slot_effects[index] != PLACEHOLDER:
            has_any_result = True
            if not slot_of(sim, sim.state.requests[row].job, index).count:
                return False
    return has_any_result


@portable_large
def all_are_done(sim: Sim, row: int) -> bool:
    """Return whether every result of the request's handler has already happened."""
    index = service_of(sim, row).first_step
    while sim.rules.steps[index].kind != ANSWER:
        step = sim.rules.steps[index]
        if _has_result(step) and not _is_done(sim, row, step):
            return False
        index += 1
    return True


@portable_rare
def list_done_steps(sim: Sim, row: int) -> None:
    """List the steps that a handler finds done as it takes over. It sees no later change."""
    request = sim.state.requests[row]
    index = request.step
    while sim.rules.steps[index].kind != ANSWER:
        index += 1
    while index > request.step and not sim.state.stop_reason:
        step = sim.rules.steps[index]
        if _has_result(step) and _is_done(sim, row, step):
            request.done_steps = push_step(sim, request.done_steps, index)
        index -= 1
