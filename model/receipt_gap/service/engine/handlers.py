"""A handler is a sequence of steps, which starts with work and ends with its answer."""

from receipt_gap.service.distributions import FINE
from receipt_gap.service.engine import kinds, luck, records
from receipt_gap.service.engine.agenda import post
from receipt_gap.service.engine.counting import moment
from receipt_gap.service.engine.events import log_request
from receipt_gap.service.engine.kinds import IN_PROGRESS, NOTHING, SUCCESS, UNAVAILABLE
from receipt_gap.service.engine.network import is_within, reply
from receipt_gap.service.engine.pools import free_request
from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.rules import ANSWER, COMMIT, EFFECT, WORK, ServiceRules, Step
from receipt_gap.service.engine.state import GO_ON, Request, Sim


@portable
def begin(sim: Sim, row: int) -> bool:
    """Gives a request a worker, unless its record turns it away. True if no time need pass."""
    request = sim.state.requests[row]
    service = sim.rules.services[request.service]
    if service.design.keeps_keys and request.key != NOTHING and records.turns_away(sim, row):
        return False
    request.step = service.first_step
    ends = _work_ends(sim, service, request)
    log_request(sim, kinds.ADMITTED, request, NOTHING, ends)
    records.claim(sim, request, ends)
    sim.state.services[request.service].busy += 1
    if ends > sim.state.now:
        post(sim.state, row, GO_ON, ends)
    return ends == sim.state.now  # at once, so that no other request can come between


@portable
def _work_ends(sim: Sim, service: ServiceRules, request: Request) -> int:
    step, now, pause = sim.rules.steps[request.step], sim.state.now, service.pause
    own_luck = request.luck ^ step.salt
    work = luck.draw(sim.rules, step.table, own_luck, request.number, luck.PROCESSING) >> FINE
    if is_within(service.slowdown, now):
        work = (work * service.slowdown.thousandths + 500) // 1000
    if is_within(pause, now):
        return pause.end + work
    if now < pause.start < now + work:
        work += pause.end - pause.start
    return now + work


@portable
def go_on(sim: Sim, row: int) -> None:
    """From the end of a step of work, until the handler has to wait or has ended."""
    request = sim.state.requests[row]
    service = sim.rules.services[request.service]
    design, step = service.design, sim.rules.steps[request.step]
    if request.record:
        records.forget_if_due(sim, request)
    while not (step.may_fail and _fails(sim, row, step)):
        request.step += 1
        step = sim.rules.steps[request.step]
        if step.kind == ANSWER:
            _end(sim, row, SUCCESS)
            return
        if step.kind == WORK:
            ends = _work_ends(sim, service, request)
            if ends > sim.state.now:
                post(sim.state, row, GO_ON, ends)
                return
        elif design.fences and not records.owns_claim(sim, request):
            log_request(sim, kinds.FENCED, request, IN_PROGRESS, NOTHING)
            _end(sim, row, IN_PROGRESS)
            return
        elif step.kind == EFFECT and not design.rolls_back_effect:
            _act(sim, request)
        elif step.kind == COMMIT:
            if design.rolls_back_effect:
                _act(sim, request)
            records.complete(sim, request, SUCCESS)


@portable
def _fails(sim: Sim, row: int, step: Step) -> bool:
    request = sim.state.requests[row]
    fate = luck.roll(request.luck ^ step.salt, request.number, luck.FAULT)
    if step.error_from <= fate < step.error_to:
        _throw(sim, row)
    elif step.crash_from <= fate < step.crash_to:
        _die(sim, row)
    else:
        return False
    return True


@portable_apart
def _throw(sim: Sim, row: int) -> None:
    request = sim.state.requests[row]
    answer = sim.rules.services[request.service].error_answer
    log_request(sim, kinds.FAILED, request, answer, NOTHING)
    records.after_error(sim, request, answer)
    _end(sim, row, answer)


@portable_apart
def _die(sim: Sim, row: int) -> None:
    request = sim.state.requests[row]
    log_request(sim, kinds.CRASHED, request, NOTHING, NOTHING)
    records.after_crash(sim, request)
    _end(sim, row, NOTHING if sim.rules.services[request.service].crashes_silently else UNAVAILABLE)


@portable
def _end(sim: Sim, row: int, answer: int) -> None:
    sim.state.services[sim.state.requests[row].service].busy -= 1
    if answer == NOTHING:
        free_request(sim, row)
    else:
        reply(sim, row, answer)


@portable
def _act(sim: Sim, request: Request) -> None:
    job = sim.state.jobs[request.job]
    forwards_key = sim.rules.services[request.service].design.forwards_key
    if forwards_key and request.record and records.provider_has_seen(sim, request):
        job.suppressed += 1
        log_request(sim, kinds.REPEAT_IGNORED, request, NOTHING, NOTHING)
        return
    job.effects += 1
    if job.effects == 1:
        log_request(sim, kinds.FIRST_EFFECT, request, NOTHING, NOTHING)
    else:
        moment(sim).duplicates += 1
        log_request(sim, kinds.DUPLICATE, request, NOTHING, NOTHING)
