"""Whether, and when, jobs succeed again as they did before the disturbance, and go on doing so.

The backlog has cleared once no request is queued and every job from before the calm has ended.
Recovery is then, or after the last block of later jobs that did clearly worse than jobs did before.
"""

from receipt_gap.measures import Totals
from receipt_gap.service.engine.portable import NEVER, portable, portable_large, portable_rare
from receipt_gap.service.engine.state import JOBS_PER_BLOCK, JobBlock, Sim

NOT_RECOVERED = NOT_WATCHED = -1
_WORSE_BY = 20  # percentage points


@portable
def _empty(block: JobBlock) -> None:
    block.jobs = block.retried = block.failed = block.last_troubled = 0


@portable
def begin(sim: Sim) -> None:
    own = sim.state.recovery
    own.cleared_at = NEVER
    own.earlier_jobs = own.earlier_open = own.earlier_ended = own.late_queue = 0
    _empty(own.before)


@portable
def on_ready(sim: Sim, row: int) -> None:
    own, number, times = sim.state.recovery, sim.state.jobs[row].number, sim.state.job_times[row]
    times.first_heard = times.ended = NEVER
    if sim.state.now < sim.rules.disturbance_ends:
        own.earlier_jobs += 1
        own.earlier_open += 1
    elif 4 * (sim.rules.job_count - number) >= sim.rules.job_count - own.earlier_jobs:
        own.late_queue = sim.state.queued
    own.last_queue = sim.state.queued


@portable
def on_failure(sim: Sim, row: int) -> None:
    times = sim.state.job_times[row]
    if sim.state.now < sim.rules.disturbance_starts:
        times.first_heard = min(times.first_heard, sim.state.now)


@portable
def on_end(sim: Sim, row: int) -> None:
    own, job, times = sim.state.recovery, sim.state.jobs[row], sim.state.job_times[row]
    if times.ended == NEVER:
        times.ended = sim.state.now
        if job.ready < sim.rules.disturbance_ends:
            own.earlier_open -= 1
            own.earlier_ended = max(own.earlier_ended, sim.state.now)


@portable
def on_time_passing(sim: Sim, until: int) -> None:
    own = sim.state.recovery
    if (
        until > sim.rules.disturbance_ends
        and until > sim.state.now
        and not sim.state.queued
        and not own.earlier_open
    ):
        own.cleared_at = min(own.cleared_at, max(sim.state.now, sim.rules.disturbance_ends))


@portable_large
def on_settled(sim: Sim, row: int) -> None:
    own, job, times = sim.state.recovery, sim.state.jobs[row], sim.state.job_times[row]
    on_end(sim, row)
    if min(times.first_heard, times.ended) < sim.rules.disturbance_starts:
        block = own.before
        # A job that was still retrying when the disturbance began may have failed because of it.
        block.failed += job.latency == NEVER and times.ended < sim.rules.disturbance_starts
    elif job.ready >= sim.rules.disturbance_ends:
        block = own.blocks[min((job.number - own.earlier_jobs) // JOBS_PER_BLOCK, _last_block(sim))]
        block.failed += job.latency == NEVER
    else:
        return
    block.jobs += 1
    block.retried += job.retried
    if job.retried or job.latency == NEVER:
        block.last_troubled = max(block.last_troubled, job.ready)


@portable
def _last_block(sim: Sim) -> int:
    """It takes the jobs that are left over too, since a few alone would be too noisy."""
    own = sim.state.recovery
    return max((sim.rules.job_count - own.earlier_jobs) // JOBS_PER_BLOCK - 1, 0)


@portable
def _is_worse(count: int, jobs: int, usual_count: int, usual_jobs: int) -> bool:
    return 100 * (count * usual_jobs - usual_count * jobs) > _WORSE_BY * jobs * usual_jobs


@portable_rare
def judge(sim: Sim, totals: Totals) -> None:
    own = sim.state.recovery
    if not sim.rules.disturbance_ends:
        return
    totals.recovery, totals.watched = NOT_RECOVERED, NOT_WATCHED
    later_jobs = sim.rules.job_count - own.earlier_jobs
    if not later_jobs:
        return
    recovered_at = (
        own.cleared_at
        if sim.rules.jobs_share_state
        else max(sim.rules.disturbance_ends, own.earlier_ended)
    )
    usual_jobs, ends_badly = max(own.before.jobs, 1), False
    for index in range(_last_block(sim) + 1):
        block = own.blocks[index]
        ends_badly = _is_worse(
            block.retried, block.jobs, own.before.retried, usual_jobs
        ) or _is_worse(block.failed, block.jobs, own.before.failed, usual_jobs)
        if ends_badly:
            recovered_at = max(recovered_at, block.last_troubled)
        _empty(block)

    totals.watched = sim.state.last_ready - sim.rules.disturbance_ends
    if recovered_at <= sim.state.last_ready and not ends_badly:
        totals.recovery = recovered_at - sim.rules.disturbance_ends
        return
    # Over n arrivals a steady queue wanders by about the root of n.
    fall, wander_squared = own.late_queue - own.last_queue, later_jobs // 4
    is_short = own.last_queue * own.last_queue <= wander_squared
    is_shrinking = fall > 0 and fall * fall > wander_squared
    totals.draining = is_shrinking or (is_short and not ends_badly)
