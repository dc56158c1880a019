"""What is counted as a run goes. Every count adds across seeds and shards."""

from receipt_gap.service.engine import recovery
from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.state import (
    CONFIRMED,
    DELIVERED,
    DUPLICATED_JOBS,
    DUPLICATES,
    MISSED,
    NEVER,
    SUPPRESSED,
    UNCONFIRMED,
    Job,
    Sim,
)

_EXACT_UP_TO = 2000
_BUCKETS_A_DECADE = 1800


@portable
def latency_bucket(ticks: int) -> int:
    """Latencies are rounded up by at most 0.5%, in decimals, so that round numbers stay exact."""
    decades = 0
    while ticks > _EXACT_UP_TO:
        ticks = (ticks + 9) // 10
        decades += 1
    return decades * _BUCKETS_A_DECADE + ticks


def bucket_top(bucket: int) -> int:
    """The longest latency in a bucket."""
    decades = max(bucket - _EXACT_UP_TO + _BUCKETS_A_DECADE - 1, 0) // _BUCKETS_A_DECADE
    return int((bucket - decades * _BUCKETS_A_DECADE) * 10**decades)


@portable
def step_now(sim: Sim) -> int:
    """The timeline's step for this tick. Steps double in length until the run fits."""
    while sim.now >> sim.step_shift >= sim.step_count:
        _double_steps(sim)
    return sim.now >> sim.step_shift


@portable_apart
def _double_steps(sim: Sim) -> None:
    sim.step_shift += 1
    for index in range(1, sim.step_count):
        old, new = sim.timeline[index], sim.timeline[index >> 1]
        new.ready += old.ready
        new.sends += old.sends
        new.confirmed += old.confirmed
        new.duplicates += old.duplicates
        new.queue_change += old.queue_change
        old.ready = old.sends = old.confirmed = old.duplicates = old.queue_change = 0


@portable_apart
def settle(sim: Sim, job: Job) -> None:
    """Count a job to which nothing more can happen."""
    duplicates = max(job.effects - 1, 0)
    sim.totals[DELIVERED if job.effects else MISSED] += 1
    sim.totals[DUPLICATES] += duplicates
    sim.totals[DUPLICATED_JOBS] += duplicates > 0
    sim.totals[CONFIRMED] += job.confirmed
    sim.totals[UNCONFIRMED] += job.effects > 0 and not job.confirmed
    sim.totals[SUPPRESSED] += job.suppressed
    if sim.calm_at:
        recovery.on_settled(sim, job)
    sim.jobs_by_sends[job.sends] += 1
    sim.jobs_by_duplicates[duplicates] += 1
    sim.jobs_by_suppressed[job.suppressed] += 1
    sim.most_job_sends = max(sim.most_job_sends, job.sends)
    if job.latency == NEVER:
        sim.unanswered += 1
    else:
        sim.latencies[latency_bucket(job.latency)] += 1
        sim.longest_latency = max(sim.longest_latency, job.latency)
    if sim.lists_jobs:
        row = sim.listed[job.number]
        row.number, row.ready, row.latency = job.number, job.ready, job.latency
        row.sends, row.effects, row.confirmed = job.sends, job.effects, job.confirmed
