"""Running a handler, which is a sequence of steps that starts with work and ends with its answer.

A step of work, if only an instant long, also follows each call and each checkpoint. So a handler
that has waited always resumes from a step of work, a call or a join. One that throws with calls
to undo goes on to the two steps after its answer, and repeats those until none is left.
"""

from receipt_gap.service.distributions import FRACTION_BITS
from receipt_gap.service.engine import (
    blame,
    calls,
    causes,
    connections,
    draws,
    effects,
    interruptions,
    kinds,
    records,
    undo,
)
from receipt_gap.service.engine.agenda import post
from receipt_gap.service.engine.counting import service_totals
from receipt_gap.service.engine.event_log import log_request
from receipt_gap.service.engine.kinds import BROKEN, IN_PROGRESS, NOTHING, SUCCESS
from receipt_gap.service.engine.network import happens_to, is_within, reply
from receipt_gap.service.engine.pools import free_request, pop_step
from receipt_gap.service.engine.portable import NEVER, portable, portable_large, portable_rare
from receipt_gap.service.engine.rules import (
    ANSWER,
    CALL,
    CHECKPOINT,
    COMMIT,
    EFFECT,
    JOIN,
    OUTBOX,
    UNDO,
    WORK,
    ServiceRules,
    StepRules,
)
from receipt_gap.service.engine.state import LAST_TICK, STEP_DONE, Request, Sim


@portable
def begin(sim: Sim, row: int) -> bool:
    """Start a request's handler on a worker, unless its record turns it away.

    Return True if the first step took no time. The caller then advances the handler at once, so
    that no other request comes between.
    """
    state = sim.state
    request, handler = state.requests[row], state.handlers[row]
    service, job = sim.rules.services[request.service], state.jobs[request.job]
    if service.takes_undos and calls.link_of(sim, request.call).is_undo:
        undo.serve(sim, row)
        return False
    if records.try_to_turn_away(sim, row):
        return False
    job.admissions += 1
    request.admission, request.began = job.admissions, state.now
    record = records.checkpoint_record(sim, row)
    checkpoint = state.records[record].checkpoint if record else 0
    request.step, request.answer = service.first_step + checkpoint, SUCCESS
    handler.unsaved_from, handler.has_committed = checkpoint, 0
    if handler.skips_done_steps:
        effects.list_done_steps(sim, row)
    work = _draw_work(sim, service, request, sim.rules.steps[request.step])
    ends = _work_ends_at(sim, service, work)
    log_request(sim, kinds.ADMITTED, row, NOTHING, ends)
    owner_ends = records.UNFORESEEN if service.has_steps or service.is_interruptible else ends
    records.claim(sim, row, owner_ends)
    state.services[request.service].busy += 1
    if service.undoes_from:
        sim.rare.handlers[row].thrown_kind = 0
    if service.breaks_below:
        _draw_break(sim, row)
    if service.is_interruptible:
        interruptions.begin(sim, row)
    return not _start_work(sim, row, service, work)


@portable_large
def _draw_break(sim: Sim, row: int) -> None:
    """Draw whether a starting handler's connection breaks, and where in its work."""
    request = sim.state.requests[row]
    service = sim.rules.services[request.service]
    sim.rare.handlers[row].partner = sim.rare.handlers[row].is_cut_off = 0
    if not happens_to(request, draws.BREAK, service.breaks_below):
        return
    index, work = request.step, 0
    while sim.rules.steps[index].kind != ANSWER:
        if sim.rules.steps[index].kind == WORK:
            work = min(work + _draw_work(sim, service, request, sim.rules.steps[index]), LAST_TICK)
        index += 1
    rolled = draws.roll(request.link_seed, request.number, draws.BREAK_MOMENT)
    connections.plan_break(sim, row, _work_ends_at(sim, service, draws.pick(rolled, work)))


@portable
def _draw_work(sim: Sim, service: ServiceRules, request: Request, step: StepRules) -> int:
    """Draw the length of one of a request's steps of work, stretched by any slowdown."""
    step_seed = request.link_seed ^ step.salt
    work = draws.draw(sim.rules, step.table, step_seed, request.number, draws.PROCESSING)
    work >>= FRACTION_BITS
    if is_within(service.slowdown, sim.state.now):
        return (work * service.slowdown.thousandths + 500) // 1000
    return work


@portable
def _work_ends_at(sim: Sim, service: ServiceRules, work: int) -> int:
    """Return when work that starts now will end, allowing for the service's pause."""
    now, pause = sim.state.now, service.pause
    if is_within(pause, now):
        return pause.end + work
    if now < pause.start < now + work:
        return now + work + pause.end - pause.start
    return now + work


@portable
def _start_work(sim: Sim, row: int, service: ServiceRules, work: int) -> bool:
    """Schedule the end of some work, and return whether the handler has to wait for it."""
    if service.is_interruptible:
        return interruptions.start_step(sim, row, work)
    ends = _work_ends_at(sim, service, work)
    if ends > sim.state.now:
        post(sim.state, row, STEP_DONE, ends)
    return ends > sim.state.now


@portable_large
def on_timer(sim: Sim, row: int) -> bool:
    """Handle the timer of an interruptible handler, and return whether its step is done."""
    fate = interruptions.on_timer(sim, row)
    if fate == interruptions.IS_KILLED:
        _die(sim, row, kinds.KILLED, causes.KILL)
    elif fate == interruptions.IS_CANCELLED:
        _throw(sim, row, kinds.CANCELLED, blame.reason_for_giving_up(sim, sim.state.requests[row]))
    return fate == interruptions.STEP_IS_DONE


@portable
def advance(sim: Sim, row: int) -> None:
    """Run a handler from the end of its current step, until it has to wait or has ended."""
    request, handler = sim.state.requests[row], sim.state.handlers[row]
    service = sim.rules.services[request.service]
    design, step = service.design, sim.rules.steps[request.step]
    if request.record:
        records.forget_if_due(sim, row)
    while not (step.may_fail and _end_if_failed(sim, row, step)):
        request.step += 1
        step = sim.rules.steps[request.step]
        if handler.skips_done_steps:
            step = _skip_done_steps(sim, row)
        if step.kind == ANSWER:
            _end(sim, row, SUCCESS)
            return
        # Testing `has_steps` first lets a plain study's code leave these branches out.
        if service.has_steps and step.kind == WORK:
            work = _draw_work(sim, service, request, step)
            if _start_work(sim, row, service, work) or sim.state.stop_reason:
                return
        elif service.has_joins and step.kind == JOIN:
            if handler.child:
                _wait_for_calls(sim, row)
                return
        elif service.undoes_from and step.kind == UNDO:
            _undo_next_or_fail(sim, row)
            return
        elif design.fences and not handler.has_committed and not records.owns_claim(sim, row):
            log_request(sim, kinds.FENCED, row, IN_PROGRESS, NOTHING)
            blame.on_fenced(sim, request)
            _end(sim, row, IN_PROGRESS)
            return
        elif service.has_steps and step.kind == CALL:
            link = sim.rules.links[step.link]
            if link.undo_link:
                undo.plan(sim, row, step)
            calls.start_call(sim, row, step, step.link)
            if not link.is_parallel or sim.state.stop_reason:
                _wait_for_calls(sim, row)
                return
        elif step.kind == COMMIT:
            _apply_transaction(sim, row)
            handler.has_committed = 1
            records.complete(sim, row, SUCCESS)
        elif service.has_steps and step.kind == CHECKPOINT:
            _apply_transaction(sim, row)
            records.checkpoint(sim, row, handler.unsaved_from)
        elif handler.has_committed or not design.rolls_back_effect:
            _apply(sim, row, step)


@portable
def _wait_for_calls(sim: Sim, row: int) -> None:
    """The last call to end resumes the handler. Until then, it can still be interrupted."""
    if sim.rules.services[sim.state.requests[row].service].is_interruptible:
        interruptions.start_step(sim, row, NEVER)


@portable_rare
def _skip_done_steps(sim: Sim, row: int) -> StepRules:
    """Skip the steps that an earlier handler has done, and return the first other step."""
    request, handler = sim.state.requests[row], sim.rare.handlers[row]
    while True:
        step = sim.rules.steps[request.step]
        if not handler.done_steps or sim.rare.listed_steps[handler.done_steps].step != request.step:
            return step
        handler.done_steps = pop_step(sim, handler.done_steps)
        log_request(sim, kinds.SKIPPED, row, NOTHING, NOTHING)
        has_work_after = step.kind == CALL and not sim.rules.links[step.link].is_parallel
        request.step += 2 if has_work_after else 1


@portable
def _apply_transaction(sim: Sim, row: int) -> None:
    """Apply the effects and outbox rows that an open transaction has held back."""
    request, handler = sim.state.requests[row], sim.state.handlers[row]
    service = sim.rules.services[request.service]
    if service.design.rolls_back_effect and not handler.has_committed:
        for index in range(service.first_step + handler.unsaved_from, request.step):
            step = sim.rules.steps[index]
            if (step.kind == EFFECT or step.kind == OUTBOX) and not sim.state.stop_reason:
                _apply(sim, row, step)
    handler.unsaved_from = request.step + 1 - service.first_step


@portable
def _apply(sim: Sim, row: int, step: StepRules) -> None:
    """Make an effect happen, or save an outbox row and start its call."""
    request = sim.state.requests[row]
    service = sim.rules.services[request.service]
    if sim.state.stop_reason:
        return  # The run is stopping, and a full pool has only a few spare rows.
    if service.has_steps and step.kind == OUTBOX:
        effects.count_slot(sim, row, step)
        log_request(sim, kinds.SAVED, row, NOTHING, NOTHING)
        calls.start_call(sim, row, step, step.link)
    elif step.overwrites:
        effects.overwrite(sim, row, step)
    elif service.design.forwards_key and request.record and records.offer_key_to_provider(sim, row):
        sim.state.jobs[request.job].suppressed += 1
        log_request(sim, kinds.REPEAT_IGNORED, row, NOTHING, NOTHING)
    else:
        effects.cause(sim, row, step)


@portable
def _end_if_failed(sim: Sim, row: int, step: StepRules) -> bool:
    """Draw whether the handler throws or dies after this step. If so, end it and return True."""
    request = sim.state.requests[row]
    rolled = draws.roll(request.link_seed ^ step.salt, request.number, draws.FAULT)
    if step.throws_if_call_failed and request.answer != SUCCESS:
        _throw(sim, row, kinds.FAILED, sim.state.handlers[row].call_cause)
        return True
    is_in_incident = step.incident_applies != 0 and _incident_strikes(sim, request)
    if is_in_incident or step.error_from <= rolled < step.error_to:
        _throw(sim, row, kinds.FAILED, blame.in_step(sim, request, causes.ERROR))
        return True
    if step.crash_from <= rolled < step.crash_to:
        _die(sim, row, kinds.CRASHED, causes.CRASH)
        return True
    return False


@portable_large
def _incident_strikes(sim: Sim, request: Request) -> bool:
    service = sim.rules.services[request.service]
    if not is_within(service.incident, sim.state.now):
        return False
    return happens_to(request, draws.INCIDENT_ERROR, service.incident_throws_below)


@portable_rare
def _throw(sim: Sim, row: int, kind: int, cause: int) -> None:
    blame.on_failed_handler(sim, row, cause)
    service, thrower = sim.rules.services[sim.state.requests[row].service], sim.rare.handlers[row]
    if service.undoes_from and thrower.undos:
        thrower.thrown_kind, thrower.thrown_cause = kind, cause
        log_request(sim, kinds.UNDOING, row, NOTHING, NOTHING)
        interruptions.abandon_calls(sim, row)
        _undo_next_or_fail(sim, row)
    else:
        _fail(sim, row, kind)


@portable_rare
def _undo_next_or_fail(sim: Sim, row: int) -> None:
    """Start a thrown handler's next undo and wait for it or, with none left, answer the error."""
    request = sim.state.requests[row]
    if sim.rare.handlers[row].undos:
        request.step = sim.rules.services[request.service].undoes_from
        undo.start_next(sim, row)
        _wait_for_calls(sim, row)
    else:
        _fail(sim, row, sim.rare.handlers[row].thrown_kind)


@portable_rare
def _fail(sim: Sim, row: int, kind: int) -> None:
    answer = sim.rules.services[sim.state.requests[row].service].error_answer
    log_request(sim, kind, row, answer, NOTHING)
    if not sim.state.handlers[row].has_committed:
        records.after_error(sim, row, answer)
    _end(sim, row, answer)


@portable_rare
def _die(sim: Sim, row: int, kind: int, fault: int) -> None:
    request = sim.state.requests[row]
    blame.on_failed_handler(sim, row, blame.in_step(sim, request, fault))
    log_request(sim, kind, row, NOTHING, NOTHING)
    records.after_crash(sim, row)
    _free_worker(sim, row, True)
    is_cut_off = _is_cut_off(sim, row)
    if sim.rules.layers[sim.state.calls[request.call].layer].loses_crashed_jobs:
        calls.lose_job(sim, row)
    elif is_cut_off or sim.rules.services[request.service].crashes_silently:
        free_request(sim, row)
    else:
        reply(sim, row, BROKEN)


@portable
def _end(sim: Sim, row: int, answer: int) -> None:
    _free_worker(sim, row, answer != SUCCESS)
    if _is_cut_off(sim, row):
        log_request(sim, kinds.ACK_LOST, row, answer, NOTHING)
        free_request(sim, row)
    else:
        reply(sim, row, answer)


@portable
def _is_cut_off(sim: Sim, row: int) -> bool:
    can_break = sim.rules.services[sim.state.requests[row].service].breaks_below != 0
    return can_break and connections.is_cut_off_at_end(sim, row)


@portable
def _free_worker(sim: Sim, row: int, has_failed: bool) -> None:
    state = sim.state
    request = state.requests[row]
    service = sim.rules.services[request.service]
    state.services[request.service].busy -= 1
    if service.is_interruptible:
        interruptions.end(sim, row)
    if service.undoes_from:
        undo.drop_the_rest(sim, row, has_failed)
    if state.handlers[row].skips_done_steps:
        effects.drop_done_steps(sim, row)
    if service.workers < NEVER:
        totals = service_totals(sim, request.service)
        ticks = min(state.now, state.loaded_until) - min(request.began, state.loaded_until)
        totals.busy += ticks
        if ticks and calls.is_given_up(sim, state.calls[request.call], request.attempt):
            totals.wasted += ticks
        state.last_busy = state.now
