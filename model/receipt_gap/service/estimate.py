"""A rough estimate of a job's sends, which is used to size work and is never a result."""

from dataclasses import replace
from typing import NamedTuple

from receipt_gap.fields import shares_anything
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import Service
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst.bounds import WorstCase, limit


class _Cost(NamedTuple):
    """The chance that a request or a call fails, and the mean number of sends that it makes."""

    failure_chance: float
    sends: float


def sends_per_job(world: ServiceWorld, stack: Stack) -> float:
    """Estimate the mean sends per job from the chances of failure alone.

    Slow work, outages and queues would add to it.
    """
    graph = graph_of(world)
    request_costs: dict[str, _Cost] = {}
    for service in reversed(world.every_service):
        survives, sends = 1 - float(sum(service.endings)), 1.0
        for unrolled in graph.steps[service.name]:
            step = unrolled.step
            if step.via and step.callee:
                request = request_costs[step.callee]
                call = _call_cost(world, step.via, graph.services[step.callee], request)
                sends += survives * call.sends * request.sends
                if step.call and step.on_failure == "throw":
                    survives *= 1 - call.failure_chance
            survives *= 1 - float((step.error or 0) + (step.crash or 0))
        request_costs[service.name] = _Cost(1 - survives, sends)
    first = world.every_service[0]
    request = request_costs[first.name]
    affordable = limit(world.budget) / stack.cost / world.jobs
    return min(_call_cost(world, stack, first, request).sends, float(affordable)) * request.sends


def _call_cost(world: ServiceWorld, stack: Stack, service: Service, request: _Cost) -> _Cost:
    """Return the cost of a call through a stack, counting only the stack's own sends."""
    arrives = (1 - service.request_loss) * (1 - (service.unavailable or 0))
    fails = 1 - float(arrives * (1 - service.ack_loss)) * (1 - request.failure_chance)
    sends = 1.0
    if not fails:
        return _Cost(fails, sends)  # which spares a sweep the worst case of every setting
    if world.is_graph:
        world = replace(world, receiver=replace(world.receiver, steps=()))
    calls = WorstCase(world, stack).calls
    for layer, call in zip(stack.layers[::-1], calls[::-1], strict=True):
        cut_short = shares_anything(layer) or layer.stops_when_abandoned or layer.deadline
        retries_all = set(layer.retry_on) >= service.failures
        attempts = float(call.attempts) if retries_all and not cut_short else 1
        if world.horizon and call.longest_attempt:
            attempts = min(attempts, 1 + float(world.horizon / call.longest_attempt))
        sends *= attempts if fails == 1 else (1 - fails**attempts) / (1 - fails)
        fails **= attempts
    return _Cost(fails, sends)
