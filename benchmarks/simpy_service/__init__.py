"""The service model, as a SimPy user would write it from the docs.

It is both the yardstick for speed and an independent second implementation. It shares a study's
description with the engine, and none of its rules. It leaves out `surge`, and keeps no order among
the events of one tick.
"""

from collections import Counter, defaultdict
from functools import partial

import simpy

from receipt_gap.service import runs
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from simpy_service.draws import Draws
from simpy_service.senders import Entity, Job, Process, Route, Trip
from simpy_service.servers import Server


class Run:
    """The run of one seed, with its services and the route by which jobs call the first one."""

    def __init__(self, world: ServiceWorld, stack: Stack, draws: Draws) -> None:
        self.env, self.world, self.draws = simpy.Environment(1), world, draws
        servers: dict[str, Server] = {}
        for service in reversed(world.every_service):
            servers[service.name] = Server(self.env, service, world, servers)
        first = servers["receiver"]
        self.route = Route(self.env, stack, first.receive, world.horizon, world.budget)
        self.is_ordered = stack.is_ordered
        self.expected_effects = first.expected_effects
        layers = list(self.route.layers)
        callers = [servers[service.name] for service in world.every_service]
        for routes in [s.routes for s in callers] + [s.undo_routes for s in callers]:
            for route in routes.values():
                layers += route.layers
        for number, layer in enumerate(layers):
            layer.number = number

    def play(self) -> list[Job]:
        """Run until nothing more can happen, and return the jobs."""
        jobs, entities = [], defaultdict[int, Entity](Entity)
        for number in range(self.world.jobs):
            draws = self.draws.of_job(number)
            entity = draws.entity(self.world.entities) if self.world.entities else 0
            jobs.append(Job(number, draws, entities[entity]))
        self.env.process(self._arrivals(jobs))
        self.env.run()
        return jobs

    def _arrivals(self, jobs: list[Job]) -> Process:
        interval = float(self.world.job_interval)
        for number, job in enumerate(jobs):
            if self.world.arrives_at_random:
                yield self.env.timeout(self.draws.gap("arrival", number, interval))
            elif number:
                yield self.env.timeout(int(interval))
            if self.is_ordered:
                in_turn = self._start_in_turn(job, job.entity.last_job_ended)
                job.entity.last_job_ended = self.env.process(in_turn)
            else:
                self._start(job, self.env.now)

    def _start_in_turn(self, job: Job, earlier_job_ended: simpy.Event | None) -> Process:
        ready = self.env.now
        if earlier_job_ended:
            yield earlier_job_ended
        if trip := self._start(job, ready):
            yield trip.ended

    def _start(self, job: Job, ready: float) -> Trip | None:
        if not self.route.may_send():
            return None
        return Trip(self.route, job, job.draws, (), None, partial(self._confirm, job, ready))

    def _confirm(self, job: Job, ready: float) -> None:
        if job.latency is None:
            job.latency = self.env.now - ready


def simulate(world: ServiceWorld, stack: Stack, seed: int) -> Counter[str]:
    """Run one seed, and return four of its totals under the engine's names for them."""
    run = Run(world, stack, Draws(seed))
    jobs = run.play()
    delivered = [job for job in jobs if len(job.effects) == run.expected_effects]
    return Counter(
        attempts=sum(job.sends for job in jobs),
        duplicates=sum(job.duplicates for job in jobs),
        missed=len(jobs) - len(delivered),
        unconfirmed=sum(job.latency is None for job in delivered),
    )


def disagreements(world: ServiceWorld, stack: Stack, seed: int) -> list[str]:
    """Describe each total that is over four standard deviations from the engine's mean."""
    engine = runs.run(world, stack, range(seed, seed + 50), compiled=True).totals
    return [
        f"{measure}: {engine[measure].mean():,.1f}, and SimPy has {count:,}"
        for measure, count in simulate(world, stack, seed).items()
        if abs(engine[measure].mean() - count) > 4 * engine[measure].std() + 1
    ]
