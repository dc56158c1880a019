"""Refusing a tick that is too coarse to give the answer for the times as they were written."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import count
from math import inf

from receipt_gap.service.distributions import Distribution, Ticks
from receipt_gap.service.receivers import FIRST_SERVICE, Service
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, every_layer
from receipt_gap_workflow.units import duration_text

# As shares of the workers' time. Near full load, even the smaller error may decide a storm.
_MOST_ERROR, _LEAST_ERROR = 0.03, 0.002
_FINEST = Fraction(1, 10**9)


def rounding_problem(world: ServiceWorld, stack: Stack, tick: Fraction) -> str | None:
    times = list(_exact_times(world, stack))
    for name, ticks in times:
        if ticks % 1:
            finer = (own for own in _finer(tick) if not any(t * tick % own for _, t in times))
            return (
                f"{name} is {duration_text(ticks * tick)}, which a tick of {duration_text(tick)} "
                f"would round; use `tick: {duration_text(next(finer, _FINEST))}`"
            )
    if (excess := max(_excess_load_error(world, own) for own in world.every_service)) > 1:
        enough = next((own for own in _finer(tick) if own * excess < tick), _FINEST)
        return (
            f"rounding the work to a tick of {duration_text(tick)} would change the workers' load; "
            f"use `tick: {duration_text(enough)}`"
        )
    return None


def _finer(tick: Fraction) -> Iterator[Fraction]:
    for power in count():
        if (own := Fraction(1, 10**power)) < _FINEST:
            return
        if own < tick:
            yield own


def _exact_times(world: ServiceWorld, stack: Stack) -> Iterator[tuple[str, Ticks]]:
    yield "job_interval", 0 if world.arrives_at_random else world.job_interval
    for service in world.every_service:
        of = "" if service.name == FIRST_SERVICE else f"{service.name}."
        work = (("work" if service.steps else "processing", own) for own in service.times)
        for name, own in (*work, ("delay", service.delay)):
            if own.kind == "uniform":
                yield from ((of + name, end) for end in own.ticks)
        for name in ("retention", "lease", "renew", "max_wait"):
            yield of + name, getattr(service, name) or 0
        yield f"{of}kills.grace", service.kills.grace if service.kills else 0
    for layer in every_layer(world, stack):
        yield f"{layer.name}'s hedge", layer.hedge or 0
        yield f"{layer.name}'s breaker.open", layer.breaker.open if layer.breaker else 0
        if layer.heartbeat:
            yield f"{layer.name}'s heartbeat", layer.heartbeat.every
            yield f"{layer.name}'s heartbeat timeout", layer.heartbeat.timeout
        yield f"{layer.name}'s timeout", layer.timeout or 0
        yield f"{layer.name}'s deadline", layer.deadline or 0
        yield f"{layer.name}'s first wait", layer.waits[0][0] if layer.waits else layer.backoff.base


@lru_cache(maxsize=256)
def _mean(work: Distribution) -> float:
    return max(sum(work.quantile((n + 0.5) / 500) for n in range(500)) / 500, 0.5)


def _excess_load_error(world: ServiceWorld, service: Service) -> float:
    """The error that rounding puts in the load, over the most that is allowed."""
    # An exponential is rounded to the nearest tick, and the others upward.
    drawn, workers = [own for own in service.times if own.kind != "uniform"], service.workers
    if not workers or not drawn:
        return 0
    mean = sum(map(_mean, service.times))
    error = sum(1 / (24 * _mean(own)) if own.kind == "exponential" else 0.5 for own in drawn)
    load = float(mean / world.job_interval / workers) if world.job_interval else inf
    allowed = min(max(abs(1 - load), _LEAST_ERROR), _MOST_ERROR)
    return min(load, 1) * error / mean / allowed
