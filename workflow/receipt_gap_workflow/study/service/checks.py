"""Checks on the service model's compiled runs: against their own counts, and the interpreter.

The interpreter is 200 times slower, so it is given short runs. One has the setting's first jobs.
Those may end long before anything goes wrong, so a second run has every disturbance moved early.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace
from fractions import Fraction
from math import ceil
from typing import TypeVar

import numpy as np

from receipt_gap.fields import MAX_COUNT
from receipt_gap.model import MAX_TICKS
from receipt_gap.service import runs
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import Kills, Receiver, Span, Stalls
from receipt_gap.service.runs import Watch
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.harms import DUPLICATE, MISSED, STALE
from receipt_gap_workflow.study.measures import CAUSED
from receipt_gap_workflow.study.runs import Block
from receipt_gap_workflow.study.settings import ServiceCase, ServiceSetting

Part = TypeVar("Part", bound=ServiceWorld | Receiver)

_INTERPRETER_SLOWDOWN = 200
_FEWEST_SENDS, _MOST_SENDS = 200, 3000  # that a short run is sized for, over all the policies
_STOP_AFTER_SENDS = 30_000  # which bounds the cost of a storm that the estimate did not foresee
_FEWEST_JOBS = 10  # in a short run, and in each period between two of its moments
_TIMELINE_STEPS = 20
_MOMENT_FIELDS = ("reset_at", "horizon")  # the fixed times that are not the ends of a Span


def check_counts(setting: ServiceSetting, block: Block) -> None:
    """Fail unless the runs' totals equal the counts that were kept job by job and step by step."""
    jobs = setting.world.jobs * len(block.seeds)
    sums = block.values.sum(axis=2).tolist()
    for policy, values, measured in zip(setting.policies, sums, block.measured, strict=True):
        totals = dict(zip(block.names, values, strict=True))
        ready, sends, confirmed, duplicates, _ = measured.timeline.sum(axis=1).tolist()
        caused = dict.fromkeys(CAUSED.values(), 0)
        for why, seen in measured.causes.items():
            caused[CAUSED[why.harm]] += seen.times
        effects = measured.effects.values()
        # A job has a cause for each effect that it lacks or wrote stale, and counts only once.
        for name in (MISSED.jobs, STALE.jobs):
            totals[f"{name} by effect"] = sum(int(effect[name].sum()) for effect in effects)
            caused[f"{name} by effect"] = caused.pop(name)
        # The effects and the causes have every duplicate, and the totals only those not tolerated.
        tolerated = sum(
            int(measured.effects[effect]["duplicates"].sum())
            for effect, harm in setting.tolerated
            if harm == DUPLICATE.name
        )
        caused["duplicates"] -= tolerated
        expected = [
            *((measure, _total(counts)) for measure, counts in measured.jobs_by.items()),
            ("attempts", sends),
            ("confirmed", confirmed),
            ("duplicates", duplicates),
            ("credits", sends * policy.cost),
            ("duplicated_jobs", jobs - measured.jobs_by["duplicates"][0]),
            ("missed", ready - totals["delivered"]),
            ("duplicates", sum(int(effect["duplicates"].sum()) for effect in effects) - tolerated),
            *caused.items(),
        ]
        for measure, count in expected:
            if totals[measure] != count:
                raise Failure(
                    f"setting {setting.label}, seeds from {block.seeds[0]}, policy {policy.name}, "
                    f"{measure}: found {totals[measure]}, but its jobs add up to {count}"
                )


def _total(counts: Counter[int]) -> int:
    return sum(value * times for value, times in counts.items())


def cross_check(setting: ServiceSetting, seeds: range) -> None:
    """Fail unless short runs of the first of these seeds measure the same in both engines."""
    world, seed = setting.world, seeds[0]
    sends = sum(size.likely_sends for size in setting.sizes.values())
    affordable = sends * len(seeds) // _INTERPRETER_SLOWDOWN
    affordable = min(max(affordable, _FEWEST_SENDS), _MOST_SENDS)
    jobs = max(world.jobs * affordable // sends, _FEWEST_JOBS)
    short_runs = {"its first jobs": first_jobs(world, jobs)}
    if _moments(world) or any(service.kills or service.stalls for service in setting.services):
        short_runs["its disturbances brought forward"] = condensed(world, jobs)
    for description, short_world in short_runs.items():
        for case in setting.cases:
            _compare_engines(case, short_world, seed, description)


def _compare_engines(case: ServiceCase, world: ServiceWorld, seed: int, description: str) -> None:
    seeds, watch = range(seed, seed + 1), Watch(stop_after_sends=_STOP_AFTER_SENDS)
    compiled = runs.run(world, case.policy, seeds, True, _TIMELINE_STEPS, watch)
    interpreted = runs.run(world, case.policy, seeds, False, _TIMELINE_STEPS, watch)
    for name, value, expected in _differences("", compiled._asdict(), interpreted._asdict()):
        raise Failure(
            f"setting {case.setting.label}, seed {seed}, policy {case.policy.name}, {name}: "
            f"found {value}, but the interpreter gives {expected}, in a run of {description}"
        )


def _differences(name: str, value: object, other: object) -> Iterator[tuple[str, object, object]]:
    """Yield the path and both values of each leaf at which two measurements differ."""
    if isinstance(value, dict) and isinstance(other, dict):
        for key in value | other:
            path = f"{name}.{key}" if name else key
            yield from _differences(path, value.get(key), other.get(key))
    elif isinstance(value, np.ndarray) and isinstance(other, np.ndarray):
        if not np.array_equal(value, other):
            yield name, value.squeeze().tolist(), other.squeeze().tolist()
    elif value != other:
        yield name, value, other


def first_jobs(world: ServiceWorld, jobs: int) -> ServiceWorld:
    """Return the world with no more than so many jobs, and their share of any budget."""
    if jobs >= world.jobs:
        return world
    budget = None if world.budget is None else ceil(Fraction(world.budget * jobs, world.jobs))
    return replace(world, jobs=jobs, budget=budget)


def condensed(world: ServiceWorld, jobs: int) -> ServiceWorld:
    """Return a world of about so many jobs, in which they meet every disturbance of this one.

    The moments at which something starts or ends keep their order. They are moved so that the
    same number of jobs arrives before the first, between each two, and after the last. Kills and
    stalls become frequent enough to strike many requests.
    """
    moments, job_ticks = _moments(world), _typical_job_ticks(world)
    periods = len(moments) + 1
    jobs_per_period = max(jobs // periods, _FEWEST_JOBS)
    # A period must outlast a job, or no answer would leave during an outage.
    interval = max(world.job_interval, ceil(2 * job_ticks / jobs_per_period))
    interval = min(interval, MAX_TICKS // (periods * jobs_per_period), 10**12)
    moved, now = {}, 1
    for moment in moments:
        ticks = Fraction(jobs_per_period * interval)
        if world.surge and world.surge.start < moment <= world.surge.end:
            ticks /= world.surge.factor
        now = moved[moment] = now + min(ceil(ticks), MAX_TICKS // periods)

    def changed(part: Part) -> Part:
        changes = {}
        for field in fields(part):
            value = getattr(part, field.name)
            if isinstance(value, Span):
                start, end = moved.get(value.start, value.start), moved.get(value.end, value.end)
                value = replace(value, start=start, end=end)
            elif isinstance(value, Kills | Stalls):
                value = replace(value, every=min(value.every, 2 * job_ticks))
            elif field.name in _MOMENT_FIELDS:
                value = moved.get(value, value)
            changes[field.name] = value
        return replace(part, **changes)

    return replace(
        changed(world),
        jobs=periods * jobs_per_period,
        job_interval=interval,
        budget=None if world.budget is None else MAX_COUNT,  # so that it lasts to the end
        receiver=changed(world.receiver),
        services=tuple(map(changed, world.services)),
    )


def _moments(world: ServiceWorld) -> list[int]:
    """Return, in order, each tick after the first at which something starts or ends."""
    moments = set()
    parts: list[ServiceWorld | Receiver] = [world, world.receiver, *world.services]
    for part in parts:
        for field in fields(part):
            value = getattr(part, field.name)
            if isinstance(value, Span):
                moments |= {value.start, value.end}
            elif field.name in _MOMENT_FIELDS and value:
                moments.add(value)
    return sorted(moment for moment in moments if moment > 1)


def _typical_job_ticks(world: ServiceWorld) -> int:
    """Return about how long a job takes if nothing fails and nothing has to queue."""
    times = []
    for service in world.every_service:
        steps = (placed.step for placed in graph_of(world).steps[service.name])
        times += [service.delay, service.delay, service.work]
        times += [step.work for step in steps if step.work]
    ticks = sum(count * each.quantile(0.5) for each, count in Counter(times).items())
    return max(ceil(ticks), 1)
