"""Measuring whether, and when, jobs succeed again as they did before a disturbance.

The backlog has cleared once no request is queued and every job from before the disturbance's end
has ended. The system has recovered at that time, or after the last block of later jobs that did
clearly worse than jobs did before the disturbance.
"""

from receipt_gap.measures import Totals
from receipt_gap.service.engine.portable import NEVER, portable, portable_large, portable_rare
from receipt_gap.service.engine.state import JOBS_PER_BLOCK, Job, JobBlock, Sim

NOT_RECOVERED = NOT_WATCHED = -1
_WORSE_BY = 20  # percentage points
# A job's `early_result`, which is 0 if it had heard nothing when the disturbance began.
_HAD_FAILED, _HAD_ENDED = range(1, 3)


@portable
def _empty(block: JobBlock) -> None:
    block.jobs = block.retried = block.failed = block.last_troubled = 0


@portable
def begin(sim: Sim) -> None:
    """Reset what is tracked, for a new seed."""
    recovery = sim.state.recovery
    recovery.cleared_at = NEVER
    recovery.earlier_jobs = recovery.earlier_open = recovery.earlier_ended = recovery.late_queue = 0
    _empty(recovery.before)


@portable
def on_ready(sim: Sim, job: Job) -> None:
    """Track a job's arrival, and sample the queue's length."""
    recovery = sim.state.recovery
    jobs_to_come = sim.rules.job_count - job.number
    job.has_ended = job.early_result = 0
    if sim.state.now < sim.rules.disturbance_ends:
        recovery.earlier_jobs += 1
        recovery.earlier_open += 1
    elif 4 * jobs_to_come >= sim.rules.job_count - recovery.earlier_jobs:
        recovery.late_queue = sim.state.queued
    recovery.last_queue = sim.state.queued


@portable
def on_failure(sim: Sim, job: Job) -> None:
    """Note that one of a job's attempts has failed, if that is before the disturbance."""
    if sim.state.now < sim.rules.disturbance_starts and not job.has_ended:
        job.early_result = _HAD_FAILED


@portable
def on_end(sim: Sim, job: Job) -> None:
    """Note when a job's outermost call first ends."""
    recovery = sim.state.recovery
    if job.has_ended:
        return
    job.has_ended = 1
    if sim.state.now < sim.rules.disturbance_starts:
        job.early_result = _HAD_ENDED
    if job.ready < sim.rules.disturbance_ends:
        recovery.earlier_open -= 1
        recovery.earlier_ended = max(recovery.earlier_ended, sim.state.now)


@portable
def on_time_passing(sim: Sim, until: int) -> None:
    """Note that the backlog has cleared, if it has, before the clock moves to `until`."""
    recovery = sim.state.recovery
    if (
        until > sim.rules.disturbance_ends
        and until > sim.state.now
        and not sim.state.queued
        and not recovery.earlier_open
    ):
        clear_from = max(sim.state.now, sim.rules.disturbance_ends)
        recovery.cleared_at = min(recovery.cleared_at, clear_from)


@portable_large
def on_settled(sim: Sim, job: Job) -> None:
    """Add a finished job to the baseline, or to its block of later jobs."""
    recovery = sim.state.recovery
    on_end(sim, job)
    if job.early_result:
        block = recovery.before
        # A job that was still retrying when the disturbance began may have failed because of it.
        block.failed += job.latency == NEVER and job.early_result == _HAD_ENDED
    elif job.ready >= sim.rules.disturbance_ends:
        index = (job.number - recovery.earlier_jobs) // JOBS_PER_BLOCK
        block = recovery.blocks[min(index, _last_block(sim))]
        block.failed += job.latency == NEVER
    else:
        return
    block.jobs += 1
    block.retried += job.retried
    if job.retried or job.latency == NEVER:
        block.last_troubled = max(block.last_troubled, job.ready)


@portable
def _last_block(sim: Sim) -> int:
    """Return the last block's index. It takes the leftover jobs, which alone would be noisy."""
    recovery = sim.state.recovery
    return max((sim.rules.job_count - recovery.earlier_jobs) // JOBS_PER_BLOCK - 1, 0)


@portable
def _is_worse(count: int, jobs: int, usual_count: int, usual_jobs: int) -> bool:
    """Return whether count / jobs is more than _WORSE_BY points above the usual share."""
    return 100 * (count * usual_jobs - usual_count * jobs) > _WORSE_BY * jobs * usual_jobs


@portable_rare
def measure(sim: Sim, totals: Totals) -> None:
    """Fill in a finished seed's `recovery`, `watched`, `draining` and `failing_before`."""
    recovery = sim.state.recovery
    if not sim.rules.disturbance_ends:
        return
    totals.recovery, totals.watched = NOT_RECOVERED, NOT_WATCHED
    totals.failing_before = 100 * recovery.before.failed > _WORSE_BY * recovery.before.jobs
    later_jobs = sim.rules.job_count - recovery.earlier_jobs
    if not later_jobs:
        return
    if sim.rules.jobs_share_state:
        recovered_at = recovery.cleared_at
    else:
        recovered_at = max(sim.rules.disturbance_ends, recovery.earlier_ended)
    usual_jobs, ends_badly = max(recovery.before.jobs, 1), False
    for index in range(_last_block(sim) + 1):
        block = recovery.blocks[index]
        retries_more = _is_worse(block.retried, block.jobs, recovery.before.retried, usual_jobs)
        fails_more = _is_worse(block.failed, block.jobs, recovery.before.failed, usual_jobs)
        ends_badly = retries_more or fails_more
        if ends_badly:
            recovered_at = max(recovered_at, block.last_troubled)
        _empty(block)

    totals.watched = sim.state.last_ready - sim.rules.disturbance_ends
    if recovered_at <= sim.state.last_ready and not ends_badly:
        totals.recovery = recovered_at - sim.rules.disturbance_ends
        return
    # Over n arrivals, a steady queue's length wanders by about the square root of n.
    fall, wander_squared = recovery.late_queue - recovery.last_queue, later_jobs // 4
    is_short = recovery.last_queue * recovery.last_queue <= wander_squared
    is_shrinking = fall > 0 and fall * fall > wander_squared
    totals.draining = is_shrinking or (is_short and not ends_badly)
