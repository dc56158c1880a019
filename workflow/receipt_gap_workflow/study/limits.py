"""The limits past which a study is refused, each with the words that say why."""

from collections.abc import Iterator

from receipt_gap.model import CHANCES, HASH_RANGE, NEVER, Policy, World, timeout_of
from receipt_gap.presets import PRESETS
from receipt_gap.published.schedule import Schedule, sends_per_run
from receipt_gap.service.engine.state import MAX_EVENTS, MAX_JOB_SENDS
from receipt_gap.service.spec import Receiver, Service, Stack, most_run_sends
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.study import Study, TickPoint

MAX_POINTS = 10_000
MAX_POLICIES = 16
MAX_SUMMARY_ROWS = 20_000
MAX_RUNS = 10**9
MAX_SENDS_A_RUN = 10**8
MAX_SENDS = 10**12
MAX_HISTORY_VALUES = 10**9
MAX_HISTORY_VALUES_A_RUN = 10**7
LEAST_CHANCE = 1e-7
_USE_TICK = "give the study a `tick`, whose model has 64-bit luck"


def count_problem(points: int, policies: int, seeds: range) -> str | None:
    for count, limit, what, fix in (
        (points, MAX_POINTS, "settings, counting the sweep", "sweep fewer values"),
        (policies, MAX_POLICIES, "policies", "sweep a policy field instead"),
        (points * policies, MAX_SUMMARY_ROWS, "pairs of setting and policy", "use fewer of either"),
        (points * policies * len(seeds), MAX_RUNS, "runs", "use fewer seeds"),
    ):
        if count > limit:
            return f"the study has {count:,} {what}, past the limit of {limit:,}; {fix}"
    return None


def timeout_problem(world: World | Service, policy: Policy | Stack) -> str | None:
    if isinstance(world, World):
        assert isinstance(policy, Policy)
        hangs = policy.attempts != 1 and timeout_of(world, policy) == NEVER
    else:
        assert isinstance(policy, Stack)
        hangs = _would_hang(world, policy)
    words = f"{policy.name} has no timeout, so it would wait for ever; give a `timeout`"
    return words if hangs else None


def _would_hang(world: Service, stack: Stack) -> bool:
    layers = stack.layers
    if any(not own.hears_failures and not own.timeout and own.attempts != 1 for own in layers):
        return True
    if any(own.timeout or own.deadline for own in layers) or all(x.attempts == 1 for x in layers):
        return False
    losses = (world.request_loss, world.ack_loss, world.request_outage, world.ack_outage)
    if any(losses) or (world.receiver.may_crash and world.receiver.crashes == "silent"):
        return True
    # With no receiver, silence is the only failure, so retries without a timeout mean nothing.
    meant = any(own.preset and PRESETS[own.preset].has_no_timeout for own in layers)
    return world.receiver == Receiver() and not meant


def run_problem(world: World | Service, policy: Policy | Stack) -> str | None:
    no_timeout = timeout_problem(world, policy)
    if _is_endless(world, policy):
        also = ", and a `timeout`" if no_timeout else ""
        return (
            f"{policy.name} has unlimited attempts and there is no horizon, so it might never "
            f"end; give `attempts` or a `horizon`{also}"
        )
    return no_timeout or next(_size_problems(world, policy), None)


def _is_endless(world: World | Service, policy: Policy | Stack) -> bool:
    if isinstance(policy, Policy):
        return policy.attempts is None and world.horizon is None
    unlimited = any(not own.attempts and not own.deadline for own in policy.layers)
    return unlimited and world.horizon is None and world.budget is None


def _size_problems(world: World | Service, policy: Policy | Stack) -> Iterator[str]:
    if isinstance(world, World):
        assert isinstance(policy, Policy)
        schedule, most = Schedule(world, policy), MAX_SENDS_A_RUN
        if not world.horizon and schedule.latest(max(schedule.attempts - 1, 0)) > NEVER // 2:
            yield f"{policy.name}'s last attempt could leave after 2^60 ticks; give a `horizon`"
        sends = sends_per_run(world, policy)
    else:
        sends, most = workload.sends(world, policy), most_run_sends(world)
        if sends > MAX_JOB_SENDS * world.jobs:
            yield (
                f"{policy.name} would pass the limit of {MAX_JOB_SENDS:,} sends for one job; "
                "give fewer attempts, or a wait between them"
            )
    if sends > most:
        yield (
            f"{policy.name} would make about {sends:,} sends in a run, past the limit of "
            f"{most:,}; lower the jobs, budget, horizon or attempts"
        )


def luck_problem(point: TickPoint, seeds: range) -> str | None:
    """The published model has 32 bits of luck, which repeat, and cannot draw a tiny chance."""
    if point.world.jobs * len(seeds) > HASH_RANGE:
        return (
            f"{point.world.jobs:,} jobs x {len(seeds):,} seeds is past the 2^32 that the published "
            f"model's luck can bear; use fewer, or {_USE_TICK}"
        )
    for name in CHANCES:
        chance = getattr(point.world, name)
        if 0 < min(chance, 1 - chance) < LEAST_CHANCE * 0.999:
            return f"{name} is too near 0 or 1 for the published model (10^-7); {_USE_TICK}"
    return None


def history_problem(world: World | Service, policy: Policy | Stack) -> str | None:
    if isinstance(world, Service):
        if workload.events(world, policy) > MAX_EVENTS:
            return f"one run's events would pass the limit of {MAX_EVENTS:,}; use fewer jobs"
    elif workload.history_values(world, policy) > MAX_HISTORY_VALUES_A_RUN:
        limit = MAX_HISTORY_VALUES_A_RUN
        return f"one run's frames would pass the limit of {limit:,} values; use fewer jobs"
    return None


def study_problem(study: Study) -> str | None:
    if (sends := workload.total_sends(study)) > MAX_SENDS:
        return (
            f"the study has about {sends:,} sends, past the limit of {MAX_SENDS:,}; use fewer seeds"
        )
    for point in study.points if study.trajectories else ():
        for policy in point.policies:
            if problem := history_problem(point.world, policy):
                return f"trajectories: {problem}, or see a run with `receipt-gap world --events`"
    if workload.total_history_values(study) > MAX_HISTORY_VALUES:
        limit = MAX_HISTORY_VALUES
        return f"trajectories: would pass the limit of {limit:,} values; pick fewer seeds"
    return None
