"""The frozen rules as a SimPy user would write them: the yardstick for speed."""

from collections.abc import Generator

import simpy

from receipt_gap import model
from receipt_gap.model import Outcome, Policy, World, happens, luck, pick

Process = Generator[simpy.Event, None, None]


def simulate(world: World, policy: Policy) -> Outcome:
    """Run one of the four frozen policies, with a receiver that never forgets a key."""
    seed, delay, timeout = world.seed, world.delay, world.timeout
    horizon, budget = world.horizon, world.budget
    assert isinstance(delay, int) and horizon and timeout and budget is not None
    env = simpy.Environment()
    sends = [0] * world.jobs
    last_sent = [0] * world.jobs
    effects = [0] * world.jobs
    confirmed: set[int] = set()
    arrivals = 0

    def exchange(tick: int, job: int, attempt: int) -> Process:
        nonlocal arrivals
        if happens(luck(seed, job, attempt, model.REQUEST_LOSS), world.request_loss):
            return
        arrival = tick + 1 + pick(luck(seed, job, attempt, model.REQUEST_TRAVEL), delay)
        yield env.timeout(arrival - env.now)
        arrivals += 1
        if not (policy.keyed and effects[job]):
            effects[job] += 1
        if not happens(luck(seed, job, attempt, model.ACK_LOSS), world.ack_loss):
            yield env.timeout(1 + pick(luck(seed, job, attempt, model.ACK_TRAVEL), delay))
            confirmed.add(job)

    def sender() -> Process:
        yield env.timeout(0.5)  # half a tick late, so that a tick's arrivals come first
        spent = 0
        for tick in range(1, horizon + 1):
            yield env.timeout(1)
            jobs = [job for job in range(world.jobs) if not sends[job]]
            if spent + policy.cost > budget or (not jobs and policy.attempts == 1):
                return
            jobs = jobs or [
                job
                for job in range(world.jobs)
                if job not in confirmed and tick - last_sent[job] >= timeout
            ]
            if not jobs:
                continue
            if policy.picks_at_random:
                job = jobs[pick(luck(seed, tick, 0, model.CHOICE), len(jobs))]
            else:
                job = min(jobs, key=last_sent.__getitem__)
            env.process(exchange(tick, job, sends[job]))
            sends[job] += 1
            last_sent[job] = tick
            spent += policy.cost

    env.process(sender())
    env.run()
    delivered = sum(map(bool, effects))
    return Outcome(
        delivered=delivered,
        duplicates=sum(effects) - delivered,
        confirmed=len(confirmed),
        credits=sum(sends) * policy.cost,
        missed=world.jobs - delivered,
        attempts=sum(sends),
        suppressed=arrivals - sum(effects),
        unconfirmed=delivered - len(confirmed),
        duplicated_jobs=sum(count > 1 for count in effects),
    )
