"""About how many sends a job makes. It sizes work, and is never a result."""

from receipt_gap.service.spec import FAILURES, ServiceWorld, Stack
from receipt_gap.service.worst.bounds import WorstCase, limit


def sends_per_job(world: ServiceWorld, stack: Stack) -> float:
    """From the chances of failure alone. Slow work, outages and queues add to it."""
    receiver, worst = world.receiver, WorstCase(world, stack)
    faults = sum(receiver.endings)
    arrives = (1 - world.request_loss) * (1 - (receiver.unavailable or 0))
    fails, sends = float(1 - arrives * (1 - faults) * (1 - world.ack_loss)), 1.0
    for layer, call in zip(stack.layers[::-1], worst.calls[::-1], strict=True):
        cut_short = layer.quota or layer.stops_when_abandoned or layer.deadline
        attempts = 1 if cut_short or layer.retry_on != FAILURES else float(call.attempts)
        if world.horizon and call.longest_attempt:
            attempts = min(attempts, 1 + float(world.horizon / call.longest_attempt))
        sends *= attempts if fails == 1 else (1 - fails**attempts) / (1 - fails)
        fails **= attempts
    affordable = limit(world.budget) / stack.cost / world.jobs
    return min(sends, float(affordable))
