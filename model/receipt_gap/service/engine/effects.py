"""Counting effects as they happen, and what a design that reconciles can see of them."""

from receipt_gap.service.engine import blame, causes, entities, kinds
from receipt_gap.service.engine.counting import count_duplicate, extras_of_slot, slot_of
from receipt_gap.service.engine.event_log import log_effect, name_other_job
from receipt_gap.service.engine.measurements import MAX_JOB_SENDS
from receipt_gap.service.engine.pools import pop_step, push_step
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
from receipt_gap.service.engine.state import TOO_MANY_JOB_SENDS, EffectSlot, Sim


@portable
def _has_result(step: StepRules) -> bool:
    """Return whether a step leaves something behind that a later handler could find."""
    return (step.kind == EFFECT) | (step.kind == CALL) | (step.kind == OUTBOX)


@portable
def count_slot(sim: Sim, row: int, step: StepRules) -> EffectSlot:
    """Count one more occurrence of the step's effect or outbox row, and return its slot."""
    request = sim.state.requests[row]
    slot = slot_of(sim, request.job, sim.state.handlers[row].first_slot + step.first_slot)
    slot.count += 1
    return slot


@portable
def cause(sim: Sim, row: int, step: StepRules) -> None:
    """Make a step's effect happen. If it has happened before, record a duplicate and its cause."""
    request, slot = sim.state.requests[row], count_slot(sim, row, step)
    job = sim.state.jobs[request.job]
    index = sim.state.handlers[row].first_slot + step.first_slot
    effect = sim.rules.slot_effects[index]
    job.effects += 1
    if slot.count == 1:
        blame.on_first_effect(slot, request)
        log_effect(sim, kinds.FIRST_EFFECT, row, index)
    else:
        # Of the two handlers, blame the gap that admitted the later one.
        gap = slot.gap if slot.admission > request.admission else request.gap
        why = causes.with_gap(blame.cause_of_duplicate(sim, slot, request), gap)
        if sim.rules.has_slot_extras and extras_of_slot(sim, request.job, index).is_undoable:
            blame.on_undoable_duplicate(slot, why)  # It counts only if it stands at the end.
        else:
            count_duplicate(sim, request.job, effect, why)
        log_effect(sim, kinds.DUPLICATE, row, index)
        if job.effects > MAX_JOB_SENDS:
            sim.state.stop_reason = TOO_MANY_JOB_SENDS
    slot.admission, slot.gap = request.admission, request.gap


@portable_large
def overwrite(sim: Sim, row: int, step: StepRules) -> None:
    """Set a value of the job's entity. Only a write after a newer job's does harm."""
    request, index = sim.state.requests[row], sim.state.handlers[row].first_slot + step.first_slot
    value_slot = sim.rules.value_slots[index]
    newer_job = extras_of_slot(sim, request.job, value_slot).newer_job
    is_stale = newer_job != 0 and step.overwrites != IF_NEWER
    if not slot_of(sim, request.job, index).count:
        count_slot(sim, row, step)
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
        extras = extras_of_slot(sim, request.job, index)
        if not extras.is_stale:
            extras.is_stale = sim.rare.jobs[request.job].is_stale = 1
            slot_of(sim, request.job, index).cause = blame.cause_of_stale_write(sim, request)
    entities.supersede_older_jobs(sim, request.job, value_slot)


@portable_large
def _is_done(sim: Sim, row: int, step: StepRules) -> bool:
    """Return whether the step has results, and all of them stand."""
    first = sim.state.handlers[row].first_slot + step.first_slot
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
    request = sim.state.requests[row]
    index = sim.rules.services[request.service].first_step
    while sim.rules.steps[index].kind != ANSWER:
        step = sim.rules.steps[index]
        if _has_result(step) and not _is_done(sim, row, step):
            return False
        index += 1
    return True


@portable_rare
def list_done_steps(sim: Sim, row: int) -> None:
    """List the steps that a handler finds done as it takes over. It sees no later change."""
    handler, start = sim.rare.handlers[row], sim.state.requests[row].step
    index = start
    while sim.rules.steps[index].kind != ANSWER:
        index += 1
    while index > start and not sim.state.stop_reason:
        step = sim.rules.steps[index]
        if _has_result(step) and _is_done(sim, row, step):
            handler.done_steps = push_step(sim, handler.done_steps, index)
        index -= 1


@portable_rare
def drop_done_steps(sim: Sim, row: int) -> None:
    """Forget the listed steps that a handler has not reached by its end."""
    handler = sim.rare.handlers[row]
    while handler.done_steps:
        handler.done_steps = pop_step(sim, handler.done_steps)
