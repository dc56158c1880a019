"""The entities that jobs update: which job is newer, whose turn it is, and whose value stands.

An entity lists its jobs until they are settled, oldest first. Only those can still write, so no
version is kept for an entity that has none.
"""

from receipt_gap.service.engine import draws
from receipt_gap.service.engine.portable import portable, portable_large
from receipt_gap.service.engine.state import Entity, Sim, slot_of


@portable
def entity_of(sim: Sim, row: int) -> Entity:
    """Return the entity that the job in this row updates."""
    return sim.state.entities[sim.state.jobs[row].entity]


@portable_large
def join(sim: Sim, row: int) -> None:
    """Draw the entity of a job that has just arrived, and list the job as its newest."""
    job = sim.state.jobs[row]
    job_seed = draws.mix(sim.state.root_seed, job.number)
    job.entity = draws.roll(job_seed, 0, draws.ENTITY) % sim.rules.entities
    job.setback = job.has_had_turn = job.is_stale = job.met_shared_key = 0
    entity = entity_of(sim, row)
    if entity.used_by_seed != sim.state.seed_index + 1:  # This spares clearing them between seeds.
        entity.used_by_seed, entity.records = sim.state.seed_index + 1, 0
    job.older, job.newer, entity.newest_job = entity.newest_job, 0, row
    if job.older:
        sim.state.jobs[job.older].newer = row


@portable_large
def leave(sim: Sim, row: int) -> None:
    """Take a job that has been settled off its entity's list."""
    job = sim.state.jobs[row]
    if job.older:
        sim.state.jobs[job.older].newer = job.newer
    if job.newer:
        sim.state.jobs[job.newer].older = job.older
    else:
        entity_of(sim, row).newest_job = job.older


@portable
def job_ahead(sim: Sim, row: int) -> int:
    """Return the row of the job that this one must wait for, or 0. Ordered jobs end in turn."""
    older = sim.state.jobs[row].older
    return older if older and not sim.state.jobs[older].has_had_turn else 0


@portable
def end_turn(sim: Sim, row: int) -> int:
    """Note that an ordered job has ended, and return the row of any job whose turn has now come."""
    job = sim.state.jobs[row]
    had_ended, job.has_had_turn = job.has_had_turn, 1
    return 0 if had_ended else job.newer


@portable
def supersede_older_jobs(sim: Sim, row: int, value_slot: int) -> None:
    """Tell the entity's older jobs that this job has set one of its values."""
    older = sim.state.jobs[row].older
    # Once a job has been told, so have all that are older still.
    while older and not slot_of(sim, older, value_slot).newer_job:
        slot_of(sim, older, value_slot).newer_job = sim.state.jobs[row].number
        older = sim.state.jobs[older].older
