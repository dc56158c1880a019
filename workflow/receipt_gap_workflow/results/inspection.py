"""Looking inside one run: its jobs, and one job's events."""

from dataclasses import replace

import numpy as np

from receipt_gap.model import Event, Outcome, simulate
from receipt_gap.service import RULES
from receipt_gap.service.runs import Ints, Watch
from receipt_gap.service.spec import Stack
from receipt_gap_workflow.results.stories import JobEvent, job_events
from receipt_gap_workflow.results.world_json import controls
from receipt_gap_workflow.study.outcomes import run_once
from receipt_gap_workflow.study.study import ServicePoint, TickPoint, named_values
from receipt_gap_workflow.text import Json


def events_of(point: ServicePoint, stack: Stack, seed: int, job: int) -> list[JobEvent]:
    return job_events(run_once(point, stack, seed, Watch(range(job, job + 1))).events)


def published_jobs(point: TickPoint, policy: int, seed: int) -> tuple[Outcome, dict[str, Ints]]:
    """A run of the published model, with its jobs listed as the service model lists them."""
    columns = {"send": "sends", "delivered": "effects", "duplicate": "effects", "ack": "confirmed"}
    jobs = {name: np.zeros(point.world.jobs, np.int64) for name in columns.values()}

    def count(event: Event) -> None:
        if event.type in columns:
            jobs[columns[event.type]][event.job] += 1

    outcome = simulate(replace(point.world, seed=seed), point.policies[policy], count)
    jobs |= {"number": np.arange(point.world.jobs), "confirmed": np.minimum(jobs["confirmed"], 1)}
    return outcome, jobs


def worst_first(jobs: dict[str, Ints]) -> Ints:
    """The jobs' numbers: the most duplicated, then the missed, the unconfirmed and the rest."""
    effects = jobs["effects"]
    return np.lexsort((jobs["number"], jobs["confirmed"], effects > 0, -np.maximum(effects, 1)))


def harmed_jobs(jobs: dict[str, Ints]) -> list[int]:
    order = worst_first(jobs)
    harmed: list[int] = order[
        (jobs["effects"][order] != 1) | (jobs["confirmed"][order] == 0)
    ].tolist()
    return harmed


def runs_json(point: ServicePoint, seed: int, jobs: range) -> Json:
    """Each policy's totals, and the events of these jobs."""
    config, runs = {"seed": seed} | controls(point.world, every=True), []
    for stack in point.policies:
        run = run_once(point, stack, seed, Watch(jobs))
        summary = named_values(run.totals[:, 0].tolist())
        events = [event._asdict() for event in job_events(run.events)]
        layers = [layer.name for layer in stack.layers]
        runs.append(
            {
                "policy": stack.name,
                "layers": layers,
                "config": config,
                "summary": summary,
                "events": events,
            }
        )
    return {"rules": RULES, "runs": runs}
