"""Adding to the measurements as a run goes."""

import numpy as np
from numpy.typing import NDArray

from receipt_gap.measures import Totals
from receipt_gap.service.engine import recovery
from receipt_gap.service.engine.measurements import Moment
from receipt_gap.service.engine.memory import NEVER
from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.state import Sim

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


def bucket_tops(buckets: NDArray[np.int64]) -> NDArray[np.int64]:
    """The longest latency in each."""
    decades = np.maximum(buckets - _EXACT_UP_TO + _BUCKETS_A_DECADE - 1, 0) // _BUCKETS_A_DECADE
    tops: NDArray[np.int64] = (buckets - decades * _BUCKETS_A_DECADE) * 10**decades
    return tops


@portable
def totals(sim: Sim) -> Totals:
    return sim.measured.totals[sim.state.column]


@portable
def moment(sim: Sim) -> Moment:
    """The timeline's step for this tick. Steps double in length until the run fits."""
    if sim.state.now >> sim.measured.step_shift >= sim.rules.timeline_steps:
        _lengthen_steps(sim)
    return sim.measured.timeline[sim.state.now >> sim.measured.step_shift]


@portable_apart
def _lengthen_steps(sim: Sim) -> None:
    measured = sim.measured
    while sim.state.now >> measured.step_shift >= sim.rules.timeline_steps:
        measured.step_shift += 1
        for index in range(1, sim.rules.timeline_steps):
            old, new = measured.timeline[index], measured.timeline[index >> 1]
            new.ready += old.ready
            new.sends += old.sends
            new.confirmed += old.confirmed
            new.duplicates += old.duplicates
            new.queue_change += old.queue_change
            old.ready = old.sends = old.confirmed = old.duplicates = old.queue_change = 0


@portable
def settle(sim: Sim, row: int) -> None:
    """Count a job to which nothing more can happen."""
    job, own, measured = sim.state.jobs[row], totals(sim), sim.measured
    sends, is_confirmed = sim.state.calls[job.call].sends, job.latency != NEVER
    is_delivered, duplicates = job.effects > 0, max(job.effects - 1, 0)
    own.delivered += is_delivered
    own.missed += not is_delivered
    own.duplicates += duplicates
    own.duplicated_jobs += duplicates > 0
    own.confirmed += is_confirmed
    own.unconfirmed += is_delivered and not is_confirmed
    own.suppressed += job.suppressed
    if sim.rules.calm_at:
        recovery.on_settled(sim, job)
    measured.jobs_by_attempts[sends] += 1
    measured.jobs_by_duplicates[duplicates] += 1
    measured.jobs_by_suppressed[job.suppressed] += 1
    measured.most_in_a_job = max(measured.most_in_a_job, job.sends, duplicates)
    if is_confirmed:
        measured.latencies[latency_bucket(job.latency)] += 1
        measured.longest_latency = max(measured.longest_latency, job.latency)
    else:
        measured.unanswered += 1
    if sim.rules.lists_jobs:
        listed = measured.listed[job.number]
        listed.number, listed.ready, listed.latency = job.number, job.ready, job.latency
        listed.sends, listed.effects, listed.confirmed = sends, job.effects, is_confirmed
