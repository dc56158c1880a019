"""Refusing a tick that is too coarse to give the answer for the times as they were written."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from math import inf

from receipt_gap.service.distributions import Distribution, Ticks
from receipt_gap.service.receivers import FIRST_SERVICE, Service
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, every_layer
from receipt_gap_workflow.study.settings import ServiceSetting
from receipt_gap_workflow.units import duration_text

# As shares of the workers' time. Near full load, even the smaller error may decide a storm.
_MOST_ERROR, _LEAST_ERROR = 0.03, 0.002
_FINEST = Fraction(1, 10**9)


def rounding_problem(setting: ServiceSetting, tick: Fraction) -> str | None:
    """Say which of the setting's times the tick would distort, and give a tick that would not."""
    world = setting.world
    world_times, excess = _world_times(world), _excess_load_error(world)
    for stack in setting.policies:
        times = [*world_times, *_layer_times(world, stack)]
        for name, ticks in times:
            if ticks.denominator > 1:
                seconds = [exact * tick for _, exact in times]
                exact_ticks = (
                    finer for finer in _finer(tick) if all(s % finer == 0 for s in seconds)
                )
                return (
                    f"{name} is {duration_text(ticks * tick)}, which a tick of "
                    f"{duration_text(tick)} would round; "
                    f"use `tick: {duration_text(next(exact_ticks, _FINEST))}`"
                )
        if excess > 1:
            enough = next((finer for finer in _finer(tick) if finer * excess < tick), _FINEST)
            return (
                f"rounding the work to a tick of {duration_text(tick)} would change the workers' "
                f"load; use `tick: {duration_text(enough)}`"
            )
    return None


def _finer(tick: Fraction) -> list[Fraction]:
    """Return the powers of ten below this tick, from the coarsest down to a nanosecond."""
    powers = (Fraction(1, 10**digits) for digits in range(10))
    return [power for power in powers if power < tick]


@lru_cache(maxsize=256)
def _world_times(world: ServiceWorld) -> list[tuple[str, Ticks]]:
    """Return the name and the ticks of each fixed time in a world, apart from its layers'."""
    times = [("job_interval", 0 if world.arrives_at_random else world.job_interval)]
    for service in world.every_service:
        prefix = "" if service.name == FIRST_SERVICE else f"{service.name}."
        work = [("work" if service.steps else "processing", each) for each in service.times]
        for name, distribution in (*work, ("delay", service.delay)):
            if distribution.kind == "uniform":
                times += [(prefix + name, end) for end in distribution.ticks]
        for name in ("retention", "lease", "renew", "max_wait"):
            times.append((prefix + name, getattr(service, name) or 0))
        times.append((f"{prefix}kills.grace", service.kills.grace if service.kills else 0))
    return times


def _layer_times(world: ServiceWorld, stack: Stack) -> Iterator[tuple[str, Ticks]]:
    for layer in every_layer(world, stack):
        yield f"{layer.name}'s hedge", layer.hedge or 0
        yield f"{layer.name}'s breaker.open", layer.breaker.open if layer.breaker else 0
        if layer.second_call and layer.second_call.after.kind == "uniform":
            yield from ((f"{layer.name}'s `after`", end) for end in layer.second_call.after.ticks)
        if layer.heartbeat:
            yield f"{layer.name}'s heartbeat", layer.heartbeat.every
            yield f"{layer.name}'s heartbeat timeout", layer.heartbeat.timeout
        yield f"{layer.name}'s timeout", layer.timeout or 0
        yield f"{layer.name}'s deadline", layer.deadline or 0
        yield f"{layer.name}'s first wait", layer.waits[0][0] if layer.waits else layer.backoff.base


@lru_cache(maxsize=256)
def _mean(work: Distribution) -> float:
    return max(sum(work.quantile((n + 0.5) / 500) for n in range(500)) / 500, 0.5)


@lru_cache(maxsize=256)
def _excess_load_error(world: ServiceWorld) -> float:
    """Return the worst error that rounding puts in a service's load, over the most allowed."""
    return max(_service_load_error(world, service) for service in world.every_service)


def _service_load_error(world: ServiceWorld, service: Service) -> float:
    drawn = [work for work in service.times if work.kind != "uniform"]
    if not service.workers or not drawn:
        return 0
    mean = sum(map(_mean, service.times))
    # An exponential is rounded to the nearest tick, and the others upward.
    error = sum(1 / (24 * _mean(work)) if work.kind == "exponential" else 0.5 for work in drawn)
    load = float(mean / world.job_interval / service.workers) if world.job_interval else inf
    allowed = min(max(abs(1 - load), _LEAST_ERROR), _MOST_ERROR)
    return min(load, 1) * error / mean / allowed
