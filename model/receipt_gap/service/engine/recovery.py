"""Whether, and when, jobs succeed again as they did before the disturbance, and go on doing so.

The backlog has cleared once no request is queued and every job from before the calm has ended.
Recovery is then, or after the last block of later jobs that did clearly worse than jobs did before.
"""

from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.state import (
    DRAINING,
    JOBS_A_BLOCK,
    NEVER,
    RECOVERY,
    WATCHED,
    Block,
    Job,
    Sim,
)

NOT_RECOVERED = NOT_WATCHED = -1
_WORSE_BY = 20  # percentage points


@portable
def _empty(block: Block) -> None:
    block.jobs = block.retried = block.failed = block.last_troubled = 0


@portable
def begin(sim: Sim) -> None:
    sim.cleared_at = NEVER
    sim.earlier_jobs = sim.earlier_open = sim.earlier_ended = sim.late_queue = 0
    _empty(sim.before)


@portable
def on_ready(sim: Sim, number: int) -> None:
    if sim.now < sim.calm_at:
        sim.earlier_jobs += 1
        sim.earlier_open += 1
    elif 4 * (sim.job_count - number) >= sim.job_count - sim.earlier_jobs:
        sim.late_queue = sim.queued
    sim.last_queue = sim.queued


@portable
def on_end(sim: Sim, job: Job) -> None:
    if job.ended == NEVER:
        job.ended = sim.now
        if job.ready < sim.calm_at:
            sim.earlier_open -= 1
            sim.earlier_ended = max(sim.earlier_ended, sim.now)


@portable
def on_time_passing(sim: Sim, until: int) -> None:
    if until > sim.calm_at and until > sim.now and not sim.queued and not sim.earlier_open:
        sim.cleared_at = min(sim.cleared_at, max(sim.now, sim.calm_at))


@portable_apart
def on_settled(sim: Sim, job: Job) -> None:
    on_end(sim, job)
    if min(job.first_heard, job.ended) < sim.disturbed_at:
        block = sim.before
        # A job that was still retrying when the disturbance began may have failed because of it.
        block.failed += not job.confirmed and job.ended < sim.disturbed_at
    elif job.ready >= sim.calm_at:
        block = sim.blocks[min((job.number - sim.earlier_jobs) // JOBS_A_BLOCK, _last_block(sim))]
        block.failed += not job.confirmed
    else:
        return
    block.jobs += 1
    block.retried += job.retried
    if job.retried or not job.confirmed:
        block.last_troubled = max(block.last_troubled, job.ready)


@portable
def _last_block(sim: Sim) -> int:
    """It takes the jobs that are left over too, since a few alone would be too noisy."""
    return max((sim.job_count - sim.earlier_jobs) // JOBS_A_BLOCK - 1, 0)


@portable
def _is_worse(count: int, jobs: int, usual_count: int, usual_jobs: int) -> bool:
    return 100 * (count * usual_jobs - usual_count * jobs) > _WORSE_BY * jobs * usual_jobs


@portable_apart
def judge(sim: Sim) -> None:
    if not sim.calm_at:
        return
    sim.totals[RECOVERY], sim.totals[WATCHED] = NOT_RECOVERED, NOT_WATCHED
    later_jobs = sim.job_count - sim.earlier_jobs
    if not later_jobs:
        return
    recovered_at = sim.cleared_at if sim.jobs_meet else max(sim.calm_at, sim.earlier_ended)
    usual_jobs, ends_badly = max(sim.before.jobs, 1), False
    for index in range(_last_block(sim) + 1):
        block = sim.blocks[index]
        ends_badly = _is_worse(
            block.retried, block.jobs, sim.before.retried, usual_jobs
        ) or _is_worse(block.failed, block.jobs, sim.before.failed, usual_jobs)
        if ends_badly:
            recovered_at = max(recovered_at, block.last_troubled)
        _empty(block)

    sim.totals[WATCHED] = sim.last_ready - sim.calm_at
    if recovered_at <= sim.last_ready and not ends_badly:
        sim.totals[RECOVERY] = recovered_at - sim.calm_at
        return
    # Over n arrivals a steady queue wanders by about the root of n.
    fall, wander_squared = sim.late_queue - sim.last_queue, later_jobs // 4
    is_short = sim.last_queue * sim.last_queue <= wander_squared
    is_shrinking = fall > 0 and fall * fall > wander_squared
    sim.totals[DRAINING] = is_shrinking or (is_short and not ends_badly)
