"""Effects, and what a design that reconciles can see of them."""

from receipt_gap.service.engine import causes, kinds
from receipt_gap.service.engine.counting import slot_of, timeline_step
from receipt_gap.service.engine.event_log import log_effect
from receipt_gap.service.engine.measurements import MAX_JOB_SENDS
from receipt_gap.service.engine.portable import portable, portable_large
from receipt_gap.service.engine.rules import ANSWER, CALL, EFFECT, OUTBOX, PLACEHOLDER, StepRules
from receipt_gap.service.engine.state import TOO_MANY_JOB_SENDS, EffectSlot, Sim


@portable
def has_result(step: StepRules) -> bool:
    return (step.kind == EFFECT) | (step.kind == CALL) | (step.kind == OUTBOX)


@portable
def mark(sim: Sim, row: int, step: StepRules) -> EffectSlot:
    request = sim.state.requests[row]
    due = slot_of(sim, request.job, sim.state.handlers[row].first_slot + step.first_slot)
    if not due.count:
        due.since = sim.state.jobs[request.job].admissions
    due.count += 1
    return due


@portable
def cause(sim: Sim, row: int, step: StepRules) -> None:
    request, due = sim.state.requests[row], mark(sim, row, step)
    job = sim.state.jobs[request.job]
    effect = sim.rules.slot_effects[sim.state.handlers[row].first_slot + step.first_slot]
    job.effects += 1
    if due.count == 1:
        log_effect(sim, kinds.FIRST_EFFECT, row, effect)
    else:
        # Of two runs, the one that was admitted later is the one that was let through.
        gap = due.gap if due.admission > request.admission else request.gap
        causes.count(sim, job, causes.DUPLICATE, effect, gap)
        timeline_step(sim).duplicates += 1
        log_effect(sim, kinds.DUPLICATE, row, effect)
        if job.effects > MAX_JOB_SENDS:
            sim.state.stop_reason = TOO_MANY_JOB_SENDS
    due.admission, due.gap = request.admission, request.gap


@portable_large
def was_done(sim: Sim, row: int, step: StepRules, before: int) -> bool:
    """Whether all that the step is for had happened before that admission."""
    first = sim.state.handlers[row].first_slot + step.first_slot
    count = step.end_slot - step.first_slot if step.kind == CALL else 1
    is_seen = False
    for place in range(first, first + count):
        if sim.rules.slot_effects[place] != PLACEHOLDER:
            due, is_seen = slot_of(sim, sim.state.requests[row].job, place), True
            if not due.count or due.since >= before:
                return False
    return is_seen


@portable_large
def all_are_done(sim: Sim, row: int) -> bool:
    request = sim.state.requests[row]
    index, now = (
        sim.rules.services[request.service].first_step,
        sim.state.jobs[request.job].admissions,
    )
    while sim.rules.steps[index].kind != ANSWER:
        step = sim.rules.steps[index]
        if has_result(step) and not was_done(sim, row, step, now + 1):
            return False
        index += 1
    return True
