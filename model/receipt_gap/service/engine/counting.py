"""Adding to the measurements as a run goes on."""

import numpy as np

from receipt_gap.measures import Totals
from receipt_gap.service.engine import causes, recovery
from receipt_gap.service.engine.measurements import (
    DUPLICATE_BUCKETS,
    EffectTotals,
    ServiceTotals,
    TimelineStep,
)
from receipt_gap.service.engine.portable import NEVER, portable, portable_rare
from receipt_gap.service.engine.state import SECONDS_KEPT, Sim, slot_of

_EXACT_UP_TO = 2000
_BUCKETS_PER_DECADE = 1800


@portable
def latency_bucket(ticks: int) -> int:
    """Return a latency's histogram bucket.

    The buckets round up by at most 0.5%. They are decimal, so that round numbers stay exact.
    """
    decades = 0
    while ticks > _EXACT_UP_TO:
        ticks = (ticks + 9) // 10
        decades += 1
    return decades * _BUCKETS_PER_DECADE + ticks


def bucket_tops(buckets: list[int]) -> list[int]:
    """Return the longest latency in each of these buckets."""
    numbers = np.array(buckets, np.int64)
    decades = np.maximum(numbers - _EXACT_UP_TO + _BUCKETS_PER_DECADE - 1, 0) // _BUCKETS_PER_DECADE
    tops: list[int] = ((numbers - decades * _BUCKETS_PER_DECADE) * 10**decades).tolist()
    return tops


@portable
def totals(sim: Sim) -> Totals:
    """Return the totals of the seed that is running."""
    return sim.measured.totals[sim.state.seed_index]


@portable
def timeline_step(sim: Sim) -> TimelineStep:
    """Return the timeline's step for this tick. Steps double in length until the run fits."""
    if sim.state.now >> sim.measured.step_shift >= sim.rules.timeline_steps:
        _lengthen_steps(sim)
    return sim.measured.timeline[sim.state.now >> sim.measured.step_shift]


@portable_rare
def _lengthen_steps(sim: Sim) -> None:
    measured = sim.measured
    while sim.state.now >> measured.step_shift >= sim.rules.timeline_steps:
        measured.step_shift += 1
        for index in range(1, sim.rules.timeline_steps):
            source, merged = measured.timeline[index], measured.timeline[index >> 1]
            merged.ready += source.ready
            merged.sends += source.sends
            merged.confirmed += source.confirmed
            merged.duplicates += source.duplicates
            merged.queue_change += source.queue_change
            source.ready = source.sends = source.confirmed = 0
            source.duplicates = source.queue_change = 0


@portable
def service_totals(sim: Sim, service: int) -> ServiceTotals:
    """Return a service's totals in the seed that is running."""
    return sim.measured.services[sim.state.seed_index * (1 + sim.rules.extra_services) + service]


@portable
def count_send(sim: Sim, service: int) -> None:
    """Count a send to a service, and update the service's peak per second."""
    state, length = sim.state, sim.rules.second
    if not 0 <= state.now - state.second * length < length:  # This spares most sends a division.
        state.second = state.now // length
    load, number = service_totals(sim, service), state.second
    second = sim.state.seconds[service * SECONDS_KEPT + (number & (SECONDS_KEPT - 1))]
    # A row that was left by another second starts again from 0. The product avoids a branch.
    second.sends *= (second.number == number) & (second.seed_index == sim.state.seed_index)
    second.number, second.seed_index = number, sim.state.seed_index
    second.sends += 1
    load.sends += 1
    load.peak_sends = max(load.peak_sends, second.sends)


@portable
def is_tolerated(sim: Sim, effect: int, harm: int) -> bool:
    """Return whether the study leaves this harm to this effect out of the job totals."""
    return sim.rules.tolerates != 0 and (sim.rules.tolerated[effect] >> harm) & 1 != 0


@portable_rare
def _count_tolerated(sim: Sim, row: int, harm: int) -> int:
    """Return how many of a job's duplicates, or of its missing effects, are tolerated."""
    tolerated = 0
    for index in range(1 + sim.rules.extra_slots):
        effect, count = sim.rules.slot_effects[index], slot_of(sim, row, index).count
        if effect >= 0 and is_tolerated(sim, effect, harm):
            tolerated += max(count - 1 if harm == causes.DUPLICATE else 1 - count, 0)
    return tolerated


@portable
def settle(sim: Sim, row: int) -> None:
    """Add a job to the measurements, once nothing more can happen to it."""
    job, seed_totals, measured = sim.state.jobs[row], totals(sim), sim.measured
    sends, is_confirmed = sim.state.calls[job.call].sends, job.latency != NEVER
    happened = 0
    for index in range(1 + sim.rules.extra_slots):
        happened += slot_of(sim, row, index).count > 0 and sim.rules.slot_effects[index] >= 0
    duplicates, missing = job.effects - happened, sim.rules.expected_effects - happened
    is_harmed = duplicates > 0 or missing > 0 or not is_confirmed
    if sim.rules.tolerates and is_harmed:
        duplicates -= _count_tolerated(sim, row, causes.DUPLICATE)
        missing -= _count_tolerated(sim, row, causes.MISSED)
    seed_totals.delivered += not missing
    seed_totals.confirmed += is_confirmed
    seed_totals.suppressed += job.suppressed
    if is_harmed:
        _count_harm(sim, row, duplicates, missing)
    is_stale = job.is_stale != 0 and _count_stale(sim, row)
    if sim.rules.disturbance_ends:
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
        listed.duplicates, listed.missing, listed.stale = duplicates, missing, is_stale


@portable
def _effect_totals(sim: Sim, effect: int) -> EffectTotals:
    return sim.measured.effects[sim.state.seed_index * (1 + sim.rules.extra_effects) + effect]


@portable_rare
def _count_stale(sim: Sim, row: int) -> bool:
    """Count each effect that a job wrote stale. Return True unless they are all tolerated."""
    state, rules, is_stale = sim.state, sim.rules, False
    for index in range(1 + rules.extra_slots):
        effect, slot = rules.slot_effects[index], slot_of(sim, row, index)
        if slot.is_stale and not state.effect_is_counted[effect]:
            state.effect_is_counted[effect] = 1
            is_stale = is_stale or not is_tolerated(sim, effect, causes.STALE)
            _effect_totals(sim, effect).stale_jobs += 1
            causes.count(sim, state.jobs[row], causes.STALE, effect, slot.cause)
    for effect in range(1 + rules.extra_effects):
        state.effect_is_counted[effect] = 0
    totals(sim).stale_jobs += is_stale
    return is_stale


@portable
def _cause_of_miss(sim: Sim, row: int, index: int, standing_gap: int) -> int:
    """Return why a finished job lacks an effect. Its slot has the fault, but not always the gap."""
    slot, is_confirmed = slot_of(sim, row, index), sim.state.jobs[row].latency != NEVER
    has_fault = causes.fault_of(slot.cause) != causes.NO_FAULT
    if is_confirmed and slot.was_undone:
        return causes.with_gap(slot.cause, causes.UNDONE)
    if is_confirmed and causes.gap_of(slot.cause) == causes.NOT_RETRIED and slot.cause_layer:
        return slot.cause
    if sim.state.jobs[row].met_shared_key and (is_confirmed or not has_fault):
        return causes.with_gap(slot.cause, causes.SHARED_KEY)
    if is_confirmed:
        return causes.with_gap(slot.cause, causes.TOLD_DONE)
    return causes.with_gap(slot.cause, standing_gap) if standing_gap else slot.cause


@portable
def _settle_undoable(sim: Sim, row: int) -> int:
    """Count the duplicates that no undo has reversed, and return why any such effect stands."""
    standing_gap = 0
    for index in range(1 + sim.rules.extra_slots):
        slot = slot_of(sim, row, index)
        if slot.is_undoable and slot.count:
            standing_gap = standing_gap if standing_gap else slot.standing_gap
            effect = sim.rules.slot_effects[index]
            for _ in range(slot.count - 1):
                count_duplicate(sim, row, effect, slot.cause)
    return standing_gap


@portable
def count_duplicate(sim: Sim, row: int, effect: int, cause: int) -> None:
    """Add a duplicate of the job in this row to the causes and the timeline."""
    causes.count(sim, sim.state.jobs[row], causes.DUPLICATE, effect, cause)
    timeline_step(sim).duplicates += not is_tolerated(sim, effect, causes.DUPLICATE)


@portable_rare
def _count_harm(sim: Sim, row: int, duplicates: int, missing: int) -> None:
    """Count a job's harms in the totals and for each effect, and attribute any miss."""
    state, rules, seed_totals = sim.state, sim.rules, totals(sim)
    job = state.jobs[row]
    is_confirmed = job.latency != NEVER
    seed_totals.duplicates += duplicates
    seed_totals.duplicated_jobs += duplicates > 0
    seed_totals.missed += missing > 0
    seed_totals.partial += missing > 0 and job.effects > 0
    seed_totals.lost += missing > 0 and is_confirmed
    # A job with no effect at all is rightly unconfirmed, even if missing them all is tolerated.
    is_unconfirmed = not missing and not is_confirmed and job.effects > 0
    seed_totals.unconfirmed += is_unconfirmed

    standing_gap = _settle_undoable(sim, row)
    for index in range(1 + rules.extra_slots):
        effect, count = rules.slot_effects[index], slot_of(sim, row, index).count
        if effect >= 0 and count:
            state.effect_duplicates[effect] += count - 1
        elif effect >= 0 and not state.effect_is_counted[effect]:
            state.effect_is_counted[effect] = 1
            cause = _cause_of_miss(sim, row, index, standing_gap)
            causes.count(sim, job, causes.MISSED, effect, cause)
    for effect in range(1 + rules.extra_effects):
        effect_totals, repeats = _effect_totals(sim, effect), state.effect_duplicates[effect]
        effect_totals.duplicates += repeats
        effect_totals.duplicated_jobs += repeats > 0
        effect_totals.missed += state.effect_is_counted[effect]
        bucket = effect * DUPLICATE_BUCKETS + min(repeats, DUPLICATE_BUCKETS - 1)
        sim.measured.jobs_by_effect_duplicates[bucket] += repeats > 0
        state.effect_duplicates[effect] = state.effect_is_counted[effect] = 0

    if is_unconfirmed:
        causes.count(sim, job, causes.UNCONFIRMED, 0, state.calls[job.call].cause)
