"""The hop between the innermost layer and the receiver."""

from receipt_gap.service.distributions import FINE
from receipt_gap.service.engine import luck
from receipt_gap.service.engine.agenda import post
from receipt_gap.service.engine.counting import step_now
from receipt_gap.service.engine.events import ACK_LOST, NOTHING, REQUEST_LOST, SEND, log_request
from receipt_gap.service.engine.pools import free_request, new_request
from receipt_gap.service.engine.portable import portable
from receipt_gap.service.engine.state import (
    ANSWER,
    ARRIVE,
    ATTEMPTS,
    MAX_JOB_SENDS,
    TOO_MANY_JOB_SENDS,
    Sim,
    Stretch,
)


@portable
def is_within(span: Stretch, tick: int) -> bool:
    return span.start <= tick < span.end


@portable
def may_send(sim: Sim) -> bool:
    return sim.now <= sim.horizon and sim.totals[ATTEMPTS] < sim.affordable


@portable
def send(sim: Sim, call_row: int) -> None:
    call, row = sim.calls[call_row], new_request(sim)
    job, request = sim.jobs[call.job], sim.requests[row]
    request.call, request.attempt, request.number = call_row, call.attempts, job.sends
    request.record = request.store = 0
    if sim.design.stores > 1:
        request.store = luck.pick(luck.roll(job.luck, job.sends, luck.STORE), sim.design.stores)
    call.users += 1
    job.sends += 1
    sim.work += 1
    sim.totals[ATTEMPTS] += 1
    sim.timeline[step_now(sim)].sends += 1
    if job.sends > MAX_JOB_SENDS:
        sim.trouble = TOO_MANY_JOB_SENDS
    log_request(sim, SEND, request, NOTHING, NOTHING)

    lost = luck.happens(job.luck, request.number, luck.REQUEST_LOSS, sim.request_lost_below)
    if lost or is_within(sim.request_outage, sim.now):
        log_request(sim, REQUEST_LOST, request, NOTHING, NOTHING)
        free_request(sim, row)
    else:
        travel = luck.draw(sim.delay, job.luck, request.number, luck.REQUEST_TRAVEL) >> FINE
        post(sim, row, ARRIVE, sim.now + max(travel, sim.least_delay))


@portable
def reply(sim: Sim, row: int, answer: int) -> None:
    request = sim.requests[row]
    job_luck = sim.jobs[sim.calls[request.call].job].luck
    lost = luck.happens(job_luck, request.number, luck.ACK_LOSS, sim.ack_lost_below)
    if lost or is_within(sim.ack_outage, sim.now):
        log_request(sim, ACK_LOST, request, answer, NOTHING)
        free_request(sim, row)
    else:
        request.answer = answer
        travel = luck.draw(sim.delay, job_luck, request.number, luck.ACK_TRAVEL) >> FINE
        post(sim, row, ANSWER, sim.now + max(travel, sim.least_delay))
