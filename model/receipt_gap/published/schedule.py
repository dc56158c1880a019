"""Arithmetic on a policy's table: when attempts leave, and roughly how many there will be."""

from bisect import bisect_right
from itertools import accumulate

from receipt_gap.model import HASH_RANGE, NEVER, Policy, World, most_sends, timeout_of


class Schedule:
    """When an unanswered job's attempts leave, in ticks after its first, if none has to queue."""

    def __init__(self, world: World, policy: Policy) -> None:
        timeout = timeout_of(world, policy)
        self._loop = policy.loop
        self._earliest = [0, *accumulate(timeout + low for low, _ in policy.waits)]
        self._latest = [0, *accumulate(timeout + high for _, high in policy.waits)]
        # The most sends of one job that the policy, the budget and the horizon allow.
        self.attempts = min(policy.attempts or NEVER, most_sends(world, policy))
        if world.horizon:
            self.attempts = self.attempts_within(world.horizon - 1)

    def earliest(self, attempt: int) -> int:
        return self._offset(self._earliest, attempt)

    def latest(self, attempt: int) -> int:
        return self._offset(self._latest, attempt)

    def attempts_within(self, ticks: int) -> int:
        return bisect_right(range(min(self.attempts, ticks + 1)), ticks, key=self.earliest)

    def _offset(self, offsets: list[int], attempt: int) -> int:
        loop_start = len(offsets) - 1 - self._loop
        if attempt <= loop_start:
            return offsets[attempt]
        laps, row = divmod(attempt - loop_start, self._loop)
        return offsets[loop_start + row] + laps * (offsets[-1] - offsets[loop_start])


def sends_per_job(world: World, policy: Policy) -> float:
    """An estimate for sizing work, never a result: for a job that meets any outage in full."""
    schedule, delays = Schedule(world, policy), world.delays
    travels = [
        delays.travel(roll) for roll in range(HASH_RANGE // 32, HASH_RANGE, HASH_RANGE // 16)
    ]
    silence = sum(o.end - o.start for o in (world.request_outage, world.ack_outage) if o)
    success = (1 - world.request_loss) * (1 - world.ack_loss)
    if policy.accepts_late_acks:
        silence += 2 * sum(travels) // len(travels) - 1
    else:
        timeout = timeout_of(world, policy)
        in_time = sum(bisect_right(travels, timeout - out) for out in travels)
        success *= in_time / len(travels) ** 2
    if not success:
        return schedule.attempts
    return min(schedule.attempts, schedule.attempts_within(silence) - 1 + 1 / success)


def sends_per_run(world: World, policy: Policy) -> int:
    wanted = round(world.jobs * sends_per_job(world, policy))
    return min(wanted, most_sends(world, policy), world.horizon or NEVER)
