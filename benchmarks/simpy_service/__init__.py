"""The service model as a SimPy user would write it from the docs.

It is the yardstick for speed, and a second implementation: it takes a study's description, and no
rule, from the engine. It leaves out `surge`, and keeps no order among the events of one tick.
"""

from collections import Counter

from receipt_gap.service import runs
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from simpy_service.dice import Dice
from simpy_service.run import Run


def simulate(world: ServiceWorld, stack: Stack, seed: int) -> Counter[str]:
    run = Run(world, stack, Dice(seed))
    jobs = run.play()
    return Counter(
        attempts=sum(job.sends for job in jobs),
        duplicates=sum(job.duplicates for job in jobs),
        missed=sum(len(job.effects) < run.expected_effects for job in jobs),
        unconfirmed=sum(len(j.effects) == run.expected_effects and j.latency is None for j in jobs),
    )


def disagreements(world: ServiceWorld, stack: Stack, seed: int) -> list[str]:
    """Totals that are more than four standard deviations from the service model's mean."""
    ours = runs.run(world, stack, range(seed, seed + 50), compiled=True).totals
    return [
        f"{measure}: {ours[measure].mean():,.1f}, and SimPy has {count:,}"
        for measure, count in simulate(world, stack, seed).items()
        if abs(ours[measure].mean() - count) > 4 * ours[measure].std() + 1
    ]
