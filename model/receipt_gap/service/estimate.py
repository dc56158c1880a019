"""About how many sends a job makes. It sizes work, and is never a result."""

from dataclasses import replace

from receipt_gap.fields import shares_anything
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import Service
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst.bounds import WorstCase, limit


def sends_per_job(world: ServiceWorld, stack: Stack) -> float:
    """From the chances of failure alone. Slow work, outages and queues add to it."""
    graph, costs = graph_of(world), dict[str, tuple[float, float]]()
    for service in reversed(world.every_service):
        # For one request: the chance that its handler fails, and the sends that it leads to.
        lasts, sends = 1 - float(sum(service.endings)), 1.0
        for placed in graph.steps[service.name]:
            step = placed.step
            if step.via and step.callee:
                fails, attempts = _through(world, step.via, graph.services[step.callee], costs)
                sends += lasts * attempts * costs[step.callee][1]
                lasts *= 1 - fails if step.call and step.on_failure == "throw" else 1
            lasts *= 1 - float((step.error or 0) + (step.crash or 0))
        costs[service.name] = 1 - lasts, sends
    first = world.every_service[0]
    _, attempts = _through(world, stack, first, costs)
    affordable = limit(world.budget) / stack.cost / world.jobs
    return min(attempts, float(affordable)) * costs[first.name][1]


def _through(
    world: ServiceWorld,
    stack: Stack,
    service: Service,
    costs: dict[str, tuple[float, float]],
) -> tuple[float, float]:
    """The chance that a call through these layers fails, and its sends."""
    arrives = (1 - service.request_loss) * (1 - (service.unavailable or 0))
    fails, sends = 1 - float(arrives * (1 - service.ack_loss)) * (1 - costs[service.name][0]), 1.0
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
    return fails, sends
