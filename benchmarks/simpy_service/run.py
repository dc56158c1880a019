"""One run: its jobs, its services and the routes to them."""

from collections.abc import Generator
from functools import partial
from typing import Any

import simpy

from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from simpy_service.dice import Dice
from simpy_service.senders import Job, Route, Trip
from simpy_service.servers import Server


class Run:
    def __init__(self, world: ServiceWorld, stack: Stack, dice: Dice) -> None:
        self.env, self.world, self.dice = simpy.Environment(1), world, dice
        self.servers: dict[str, Server] = {}
        for service in reversed(world.every_service):
            self.servers[service.name] = Server(self.env, service, world, self.servers)
        first = self.servers["receiver"]
        self.route = Route(self.env, stack, first.receive, world.horizon, world.budget)
        self.expected_effects = first.expected_effects
        inner = (own for s in world.every_service for own in self.servers[s.name].routes.values())
        for number, rules in enumerate(
            own for route in (self.route, *inner) for own in route.layers
        ):
            rules.number = number

    def play(self) -> list[Job]:
        jobs = [Job(self.dice.of_job(number)) for number in range(self.world.jobs)]
        self.env.process(self._arrivals(jobs))
        self.env.run()
        return jobs

    def _arrivals(self, jobs: list[Job]) -> Generator[simpy.Event, Any, None]:
        interval = float(self.world.job_interval)
        for number, job in enumerate(jobs):
            if self.world.arrives_at_random:
                yield self.env.timeout(self.dice.gap("arrival", number, interval))
            elif number:
                yield self.env.timeout(int(interval))
            if self.route.may_send():
                confirm = partial(self._on_answer, job, self.env.now)
                Trip(self.route, job, job.dice, (), None, confirm)

    def _on_answer(self, job: Job, ready: float, answer: str) -> None:
        if answer == "success":
            job.latency = self.env.now - ready
