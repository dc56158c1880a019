"""The receiver's queue and workers, and how the work ends."""

from receipt_gap.service.distributions import FINE
from receipt_gap.service.engine import events, luck, records
from receipt_gap.service.engine.agenda import post
from receipt_gap.service.engine.calls import is_given_up
from receipt_gap.service.engine.counting import step_now
from receipt_gap.service.engine.events import NOTHING, log_request
from receipt_gap.service.engine.network import is_within, reply
from receipt_gap.service.engine.pools import free_request
from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.state import (
    FINISH,
    IN_PROGRESS,
    REFUSED,
    SUCCESS,
    UNAVAILABLE,
    Request,
    Sim,
)


@portable
def on_arrival(sim: Sim, row: int) -> None:
    request = sim.requests[row]
    job = sim.jobs[sim.calls[request.call].job]
    if luck.happens(job.luck, request.number, luck.REFUSAL, sim.unavailable_below):
        log_request(sim, events.REFUSED, request, UNAVAILABLE, NOTHING)
        reply(sim, row, REFUSED)
    elif sim.busy < sim.workers:
        _take_up(sim, row)
    else:
        _join_queue(sim, row)


@portable_apart
def on_resume(sim: Sim, row: int) -> None:
    """A held request needs a worker only if the work has now fallen to it."""
    sim.work += 1
    if sim.busy < sim.workers:
        _take_up(sim, row)
    elif not records.turns_away(sim, row):
        _join_queue(sim, row)


@portable
def _join_queue(sim: Sim, row: int) -> None:
    request = sim.requests[row]
    if sim.queued >= sim.queue_room:
        log_request(sim, events.QUEUE_FULL, request, UNAVAILABLE, NOTHING)
        reply(sim, row, REFUSED)
        return
    log_request(sim, events.QUEUED, request, NOTHING, NOTHING)
    if sim.queued:
        sim.requests[sim.queue_tail].next = row
    else:
        sim.queue_head = row
    sim.queue_tail = row
    sim.queued += 1
    sim.timeline[step_now(sim)].queue_change += 1


@portable
def on_finish(sim: Sim, row: int) -> None:
    _finish(sim, row)
    sim.busy -= 1
    while sim.queued and sim.busy < sim.workers and not sim.trouble:
        row = sim.queue_head
        request = sim.requests[row]
        sim.queue_head = request.next
        sim.queued -= 1
        sim.timeline[step_now(sim)].queue_change -= 1
        if sim.drops_abandoned and is_given_up(sim, sim.calls[request.call], request.attempt):
            log_request(sim, events.DROPPED, request, NOTHING, NOTHING)
            free_request(sim, row)
        else:
            _take_up(sim, row)


@portable_apart
def _take_up(sim: Sim, row: int) -> None:
    if records.turns_away(sim, row):
        return
    request = sim.requests[row]
    ends = _work_ends(sim, request)
    log_request(sim, events.ADMITTED, request, NOTHING, ends)
    records.claim(sim, request, ends)
    if ends == sim.now:
        _finish(sim, row)  # at once, so that no other request can come between
    else:
        sim.busy += 1
        post(sim, row, FINISH, ends)


@portable
def _work_ends(sim: Sim, request: Request) -> int:
    job = sim.jobs[sim.calls[request.call].job]
    work = luck.draw(sim.processing, job.luck, request.number, luck.PROCESSING) >> FINE
    if is_within(sim.slowdown, sim.now):
        work = (work * sim.slowdown.thousandths + 500) // 1000
    if is_within(sim.pause, sim.now):
        return sim.pause.end + work
    if sim.now < sim.pause.start < sim.now + work:
        work += sim.pause.end - sim.pause.start
    return sim.now + work


@portable_apart
def _finish(sim: Sim, row: int) -> None:
    request = sim.requests[row]
    job = sim.jobs[sim.calls[request.call].job]
    fate = luck.roll(job.luck, request.number, luck.FAULT) if sim.early_crash_below else 0
    goes_wrong = fate < sim.early_crash_below
    fails_early = fate < sim.early_error_below or (goes_wrong and fate >= sim.crash_below)
    records.owner_returns(sim, request)
    if sim.design.fences and not fails_early and not records.owns_claim(sim, request):
        log_request(sim, events.FENCED, request, IN_PROGRESS, NOTHING)
        reply(sim, row, IN_PROGRESS)
        return
    if not fails_early and not (goes_wrong and sim.design.rolls_back_effect):
        _act(sim, request)
    if not goes_wrong:
        records.complete(sim, request, SUCCESS)
        reply(sim, row, SUCCESS)
    elif fate < sim.late_error_below:
        log_request(sim, events.FAILED, request, sim.error_answer, NOTHING)
        records.after_error(sim, request)
        reply(sim, row, sim.error_answer)
    else:
        log_request(sim, events.CRASHED, request, NOTHING, NOTHING)
        records.after_crash(sim, request)
        if sim.crashes_silently:
            free_request(sim, row)
        else:
            reply(sim, row, UNAVAILABLE)


@portable
def _act(sim: Sim, request: Request) -> None:
    call = sim.calls[request.call]
    job = sim.jobs[call.job]
    if sim.design.forwards_key and call.keeper:
        if sim.calls[call.keeper].forwarded:
            job.suppressed += 1
            log_request(sim, events.REPEAT_IGNORED, request, NOTHING, NOTHING)
            return
        sim.calls[call.keeper].forwarded = 1
    job.effects += 1
    if job.effects == 1:
        log_request(sim, events.FIRST_EFFECT, request, NOTHING, NOTHING)
    else:
        sim.timeline[step_now(sim)].duplicates += 1
        log_request(sim, events.DUPLICATE, request, NOTHING, NOTHING)
