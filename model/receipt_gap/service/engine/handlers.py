"""Running a handler, which is a sequence of steps that starts with work and ends with its answer.

A step of work, if only an instant long, also follows each call and each checkpoint. So a handler
that has waited always resumes from a step of work, a call or a join. One that throws with calls
to undo goes on to the two steps after its answer, and repeats those until none is left.
"""

from receipt_gap.service.distributions import FRACTION_BITS
from receipt_gap.service.engine import (
    agenda,
    blame,
    calls,
    causes,
    draws,
    effects,
    interruptions,
    kinds,
    network,
    records,
    starts,
)
from receipt_gap.service.engine.counting import service_totals
from receipt_gap.service.engine.event_log import log_request
from receipt_gap.service.engine.kinds import BROKEN, IN_PROGRESS, NOTHING, SUCCESS
from receipt_gap.service.engine.network import happens_to, is_within, reply
from receipt_gap.service.engine.pools import free_request, pop_step, push_step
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
from receipt_gap.service.engine.state import (
    ANSWERED,
    LAST_TICK,
    STEP_DONE,
    Request,
    Sim,
    link_of,
    sender_of,
    service_of,
    slot_of,
)


@portable
def begin(sim: Sim, row: int) -> bool:
    """Start a request's handler on a worker, unless its record turns it away.

    Return True if the first step took no time. The caller then advances the handler at once, so
    that no other request comes between.
    """
    state = sim.state
    request = state.requests[row]
    service, job = sim.rules.services[request.service], state.jobs[request.job]
    if service.takes_undos and link_of(sim, state.calls[request.call]).is_undo:
        effects.undo(sim, row)
        reply(sim, row, SUCCESS)
        return False
    if records.try_to_turn_away(sim, row):
        return False
    job.admissions += 1
    request.admission, request.began = job.admissions, state.now
    record = records.checkpoint_record(sim, row)
    checkpoint = state.records[record].checkpoint if record else 0
    request.step, request.answer = service.first_step + checkpoint, SUCCESS
    request.unsaved_from = checkpoint
    request.has_committed = request.thrown_kind = request.partner = request.is_cut_off = 0
    if request.skips_done_steps:
        effects.list_done_steps(sim, row)
    work = _draw_work(sim, service, request, sim.rules.steps[request.step])
    ends = _work_ends_at(sim, service, work)
    log_request(sim, kinds.ADMITTED, row, NOTHING, ends)
    owner_ends = records.UNFORESEEN if service.has_steps or service.is_interruptible else ends
    records.claim(sim, row, owner_ends)
    state.services[request.service].busy += 1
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
    if not happens_to(request, draws.BREAK, service.breaks_below):
        return
    index, work = request.step, 0
    while sim.rules.steps[index].kind != ANSWER:
        if sim.rules.steps[index].kind == WORK:
            work = min(work + _draw_work(sim, service, request, sim.rules.steps[index]), LAST_TICK)
        index += 1
    rolled = draws.roll(request.link_seed, request.number, draws.BREAK_MOMENT)
    network.plan_break(sim, row, _work_ends_at(sim, service, draws.pick(rolled, work)))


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
        agenda.post(sim.state, row, STEP_DONE, ends)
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
    request = sim.state.requests[row]
    service = sim.rules.services[request.service]
    design, step = service.design, sim.rules.steps[request.step]
    if request.record:
        records.forget_if_due(sim, row)
    while not (step.may_fail and _end_if_failed(sim, row, step)):
        request.step += 1
        step = sim.rules.steps[request.step]
        if request.skips_done_steps:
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
            if request.child:
                _wait_for_calls(sim, row)
                return
        elif service.undoes_from and step.kind == UNDO:
            if request.undos:
                _undo_next(sim, row)
            else:
                _fail(sim, row, request.thrown_kind)
            return
        elif design.fences and not request.has_committed and not records.owns_claim(sim, row):
            log_request(sim, kinds.FENCED, row, IN_PROGRESS)
            blame.on_fenced(sim, request)
            _end(sim, row, IN_PROGRESS)
            return
        elif service.has_steps and step.kind == CALL:
            link = sim.rules.links[step.link]
            if link.undo_link:
                _plan_undo(sim, row, step)
            starts.start_call(sim, row, step, step.link)
            if not link.is_parallel or sim.state.stop_reason:
                _wait_for_calls(sim, row)
                return
        elif step.kind == COMMIT:
            _apply_transaction(sim, row)
            request.has_committed = 1
            records.complete(sim, row, SUCCESS)
        elif service.has_steps and step.kind == CHECKPOINT:
            _apply_transaction(sim, row)
            records.checkpoint(sim, row, request.unsaved_from)
        elif request.has_committed or not design.rolls_back_effect:
            _apply(sim, row, step)


@portable
def _wait_for_calls(sim: Sim, row: int) -> None:
    """The last call to end resumes the handler. Until then, it can still be interrupted."""
    if service_of(sim, row).is_interruptible:
        interruptions.start_step(sim, row, NEVER)


@portable_rare
def _skip_done_steps(sim: Sim, row: int) -> StepRules:
    """Skip the steps that an earlier handler has done, and return the first other step."""
    request = sim.state.requests[row]
    while True:
        step = sim.rules.steps[request.step]
        if (
            not request.done_steps
            or sim.state.listed_steps[request.done_steps].step != request.step
        ):
            return step
        request.done_steps = pop_step(sim, request.done_steps)
        log_request(sim, kinds.SKIPPED, row)
        has_work_after = step.kind == CALL and not sim.rules.links[step.link].is_parallel
        request.step += 2 if has_work_after else 1


@portable
def _apply_transaction(sim: Sim, row: int) -> None:
    """Apply the effects and outbox rows that an open transaction has held back."""
    request = sim.state.requests[row]
    service = sim.rules.services[request.service]
    if service.design.rolls_back_effect and not request.has_committed:
        for index in range(service.first_step + request.unsaved_from, request.step):
            step = sim.rules.steps[index]
            if (step.kind == EFFECT or step.kind == OUTBOX) and not sim.state.stop_reason:
                _apply(sim, row, step)
    request.unsaved_from = request.step + 1 - service.first_step


@portable
def _apply(sim: Sim, row: int, step: StepRules) -> None:
    """Make an effect happen, or save an outbox row and start its call."""
    request = sim.state.requests[row]
    service = sim.rules.services[request.service]
    if sim.state.stop_reason:
        return  # The run is stopping, and a full pool has only a few spare rows.
    if service.has_steps and step.kind == OUTBOX:
        effects.count_slot(sim, row, step)
        log_request(sim, kinds.SAVED, row)
        starts.start_call(sim, row, step, step.link)
    elif step.overwrites:
        effects.overwrite(sim, row, step)
    elif service.design.forwards_key and request.record and records.offer_key_to_provider(sim, row):
        sim.state.jobs[request.job].suppressed += 1
        log_request(sim, kinds.REPEAT_IGNORED, row)
    else:
        effects.cause(sim, row, step)


@portable
def _end_if_failed(sim: Sim, row: int, step: StepRules) -> bool:
    """Draw whether the handler throws or dies after this step. If so, end it and return True."""
    request = sim.state.requests[row]
    rolled = draws.roll(request.link_seed ^ step.salt, request.number, draws.FAULT)
    if step.throws_if_call_failed and request.answer != SUCCESS:
        _throw(sim, row, kinds.FAILED, request.call_cause)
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
    request = sim.state.requests[row]
    blame.on_failed_handler(sim, row, cause)
    request.thrown_kind, request.thrown_cause = kind, cause
    if request.undos:
        log_request(sim, kinds.UNDOING, row)
        interruptions.abandon_calls(sim, row)
        _undo_next(sim, row)
    else:
        _fail(sim, row, kind)


@portable_large
def _plan_undo(sim: Sim, row: int, step: StepRules) -> None:
    """List the call that a handler is starting, to be undone if the handler throws."""
    request = sim.state.requests[row]
    request.undos = push_step(sim, request.undos, request.step)
    for index in range(step.first_slot, step.end_slot):
        slot_of(sim, request.job, request.first_slot + index).is_undoable = 1


@portable
def _take_undo(sim: Sim, request: Request) -> StepRules:
    """Remove a handler's latest planned undo, and return the step of the call that it is for."""
    step = sim.state.listed_steps[request.undos].step
    request.undos = pop_step(sim, request.undos)
    return sim.rules.steps[step]


@portable_rare
def _undo_next(sim: Sim, row: int) -> None:
    """Start the undo of a thrown handler's latest call that has not had one, and wait for it."""
    request = sim.state.requests[row]
    request.step = service_of(sim, row).undoes_from
    step = _take_undo(sim, request)
    starts.start_call(sim, row, step, sim.rules.links[step.link].undo_link)
    _wait_for_calls(sim, row)


@portable_large
def _drop_undos(sim: Sim, request: Request, has_failed: bool) -> None:
    """Forget the undos that a handler has not started by its end."""
    while request.undos:
        step = _take_undo(sim, request)
        if has_failed:
            for index in range(step.first_slot, step.end_slot):
                slot_of(sim, request.job, request.first_slot + index).standing_gap = causes.NO_UNDO


@portable_rare
def _fail(sim: Sim, row: int, kind: int) -> None:
    answer = service_of(sim, row).error_answer
    log_request(sim, kind, row, answer)
    if not sim.state.requests[row].has_committed:
        records.after_error(sim, row, answer)
    _end(sim, row, answer)


@portable_rare
def _die(sim: Sim, row: int, kind: int, fault: int) -> None:
    request = sim.state.requests[row]
    blame.on_failed_handler(sim, row, blame.in_step(sim, request, fault))
    log_request(sim, kind, row)
    records.after_crash(sim, row)
    _free_worker(sim, row, True)
    if sender_of(sim, row).loses_crashed_jobs:
        cause = sim.state.calls[request.call].cause
        # No message crosses the network, so this failure can be neither late nor lost.
        blame.note(sim, request, causes.with_gap(cause, causes.LOST_WITH_WORKER))
        request.answer = BROKEN
        agenda.post(sim.state, row, ANSWERED, sim.state.now)
    elif request.is_cut_off or sim.rules.services[request.service].crashes_silently:
        free_request(sim, row)
    else:
        reply(sim, row, BROKEN)


@portable
def _end(sim: Sim, row: int, answer: int) -> None:
    _free_worker(sim, row, answer != SUCCESS)
    if sim.state.requests[row].is_cut_off:
        log_request(sim, kinds.ACK_LOST, row, answer)
        free_request(sim, row)
    else:
        reply(sim, row, answer)


@portable
def _free_worker(sim: Sim, row: int, has_failed: bool) -> None:
    """Free the worker of a handler that has ended, and drop whatever was planned for it."""
    state = sim.state
    request = state.requests[row]
    service = sim.rules.services[request.service]
    state.services[request.service].busy -= 1
    if service.is_interruptible:
        interruptions.end(sim, row)
    if service.counts_handlers and request.record:
        records.on_handler_end(sim, row)
    if request.undos:
        _drop_undos(sim, request, has_failed)
    while request.done_steps:
        request.done_steps = pop_step(sim, request.done_steps)
    if service.workers < NEVER:
        totals = service_totals(sim, request.service)
        ticks = min(state.now, state.loaded_until) - min(request.began, state.loaded_until)
        totals.busy += ticks
        if ticks and calls.is_given_up(sim, request):
            totals.wasted += ticks
        state.last_busy = state.now
    if request.partner:
        network.drop_break(sim, request.partner)
