"""The checkout and storm studies as a SimPy user would write them: the yardstick for speed.

It shares no logic with the service model, and draws from Python's own generator, so the two agree
in distribution and not run by run. It has only the features that those studies use.
"""

import random
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import dataclass
from math import exp, log
from statistics import NormalDist
from typing import Any

import simpy

from receipt_gap.service import runs
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.spec import ServiceWorld, Stack

Process = Generator[simpy.Event, Any, str]
_NORMAL = NormalDist()


@dataclass
class Job:
    effects: int = 0
    confirmed: bool = False
    stored: str | None = None  # the answer that its key replays
    claim: simpy.Event | None = None  # fires when the work that holds the key ends


@dataclass
class Attempt:
    abandoned: bool = False


def _sampler(times: Distribution, dice: random.Random) -> Callable[[], float]:
    if times.kind == "exponential":
        rate = 1 / float(times.ticks[0])
        return lambda: dice.expovariate(rate)
    zs = [_NORMAL.inv_cdf(min(float(share), 0.99999)) for share in times.weights]
    logs = [log(ticks) for ticks in times.ticks]

    def draw() -> float:
        z = min(dice.gauss(), zs[-1])
        n = min(max(bisect(zs, z), 1), len(zs) - 1)
        return exp(logs[n - 1] + (logs[n] - logs[n - 1]) * (z - zs[n - 1]) / (zs[n] - zs[n - 1]))

    return draw


class Run:
    def __init__(self, world: ServiceWorld, stack: Stack, seed: int) -> None:
        self.env, self.dice = simpy.Environment(), random.Random(seed)
        self.world, self.receiver, self.layers = world, world.receiver, stack.layers
        self.work = _sampler(world.receiver.work, self.dice)
        self.refusals = float(world.receiver.unavailable or 0)
        self.errors = float(world.receiver.error_after_effect or 0)
        self.workers = world.receiver.workers and simpy.Resource(self.env, world.receiver.workers)
        self.tokens = [layer.quota.capacity if layer.quota else 0 for layer in stack.layers]
        self.timeouts = [float(layer.timeout or 0) for layer in stack.layers]
        self.waits = [[(float(a), float(b)) for a, b in x.wait_table[:20]] for x in stack.layers]
        self.jobs, self.sends = [Job() for _ in range(world.jobs)], 0

    def arrivals(self) -> Generator[simpy.Event, Any, None]:
        rate = 1 / float(self.world.job_interval)
        for job in self.jobs:
            yield self.env.timeout(self.dice.expovariate(rate))
            self.env.process(self.call(job, 0, Attempt()))

    def call(self, job: Job, depth: int, outer: Attempt) -> Process:
        layer, waits, answer = self.layers[depth], self.waits[depth], ""
        for number in range(layer.attempts or 0):
            if number:
                if layer.quota and self.tokens[depth] < layer.quota.cost:
                    break
                self.tokens[depth] -= layer.quota.cost if layer.quota else 0
                yield self.env.timeout(self.dice.uniform(*waits[min(number, len(waits)) - 1]))
                if layer.stops_when_abandoned and outer.abandoned:
                    break
            own, innermost = Attempt(), depth == len(self.layers) - 1
            inner = self.env.process(
                self.send(job, own) if innermost else self.call(job, depth + 1, own)
            )
            timer = self.env.timeout(self.timeouts[depth])
            answer = str(inner.value) if inner in (yield inner | timer) else "timeout"
            if answer == "success":
                if layer.quota:
                    self.tokens[depth] = min(
                        self.tokens[depth] + layer.quota.refund, layer.quota.capacity
                    )
                job.confirmed |= not depth
                break
            if not layer.hears_failures:
                yield timer
            own.abandoned = True
            if answer not in layer.retry_on:
                break
        return answer

    def send(self, job: Job, attempt: Attempt) -> Process:
        self.sends += 1
        if self.refusals and self.dice.random() < self.refusals:
            return "unavailable"
        if not self.workers:
            return (yield from self.handle(job))
        with self.workers.request() as turn:
            yield turn
            if self.receiver.drop_abandoned and attempt.abandoned:
                return "timeout"
            return (yield from self.handle(job))

    def handle(self, job: Job) -> Process:
        design, pause = self.receiver.design, self.receiver.pause
        while design and job.claim and design.busy == "wait":
            yield job.claim
        if job.stored or job.claim:
            return job.stored or "in_progress"
        if design and design.reserve == "yes":
            job.claim = self.env.event()
        work, now = self.work(), self.env.now
        if pause and now < pause.end and now + work > pause.start:
            work += pause.end - max(pause.start, now)
        yield self.env.timeout(work)
        fails = bool(self.errors) and self.dice.random() < self.errors
        answer = "error" if fails else "success"
        job.effects += not (fails and design and design.transaction == "record-and-effect")
        if design and (not fails or design.on_error == "store"):
            job.stored = answer
        if job.claim:
            job.claim.succeed()
            job.claim = None
        return answer


def simulate(world: ServiceWorld, stack: Stack, seed: int) -> Counter[str]:
    run = Run(world, stack, seed)
    run.env.process(run.arrivals())
    run.env.run()
    return Counter(
        attempts=run.sends,
        duplicates=sum(max(job.effects - 1, 0) for job in run.jobs),
        missed=sum(not job.effects for job in run.jobs),
        unconfirmed=sum(job.effects > 0 and not job.confirmed for job in run.jobs),
    )


def disagreements(world: ServiceWorld, stack: Stack, seed: int) -> list[str]:
    """Totals that are more than four standard deviations from the service model's mean."""
    ours = runs.run(world, stack, range(seed, seed + 50), compiled=True).totals
    return [
        f"{measure}: {ours[measure].mean():,.1f}, and SimPy has {count:,}"
        for measure, count in simulate(world, stack, seed).items()
        if abs(ours[measure].mean() - count) > 4 * ours[measure].std() + 1
    ]
