"""How large a study is, and the limits past which it is refused."""

from fractions import Fraction
from math import floor, log10

from receipt_gap.model import NEVER, Policy, World, dense_ticks, timeout_of
from receipt_gap.schedule import Schedule, crowding, sends_per_run
from receipt_gap_workflow.study import MAX_POINTS, Point, Study
from receipt_gap_workflow.units import duration_text

MAX_POLICIES = 16
MAX_SUMMARY_ROWS = 20_000
MAX_RUNS = 10**9
MAX_SENDS_A_RUN = 10**8
MAX_SENDS = 10**12
MAX_BLOCK_RUNS = 2**17
MAX_LISTED_RUNS = 25_000  # past this, JSON and CSV have no per-seed lists
# Trajectories are measured in values: a frame has two for each job.
SMALL_TRAJECTORIES = 3 * 10**7
MAX_TRAJECTORIES = 10**9
MAX_TRAJECTORY_A_RUN = 10**7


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


def timeout_problem(world: World, policy: Policy) -> str | None:
    if policy.attempts != 1 and timeout_of(world, policy) == NEVER:
        return f"{policy.name} has no timeout, so it would wait for ever; give a `timeout`"
    return None


def run_problem(world: World, policy: Policy, tick: Fraction | None) -> str | None:
    if policy.attempts is None and world.horizon is None:
        return (
            f"{policy.name} has unlimited attempts and there is no horizon, so it might never "
            "end; give `attempts` or a `horizon`"
        ) + (", and a `timeout`" if timeout_problem(world, policy) else "")
    if problem := timeout_problem(world, policy):
        return problem
    schedule = Schedule(world, policy)
    if not world.horizon and schedule.latest(max(schedule.attempts - 1, 0)) > NEVER // 2:
        return f"{policy.name}'s last attempt could leave after 2^60 ticks; give a `horizon`"
    if tick and (load := crowding(world, policy)) > 1:
        finer = Fraction(10) ** floor(log10(tick / load))
        return (
            f"{policy.name} would want about {load:,.1f} sends in each tick of "
            f"{duration_text(tick)}, and only one can leave, so the tick would set the pace; "
            f"use `tick: {duration_text(finer)}`"
        )
    if (sends := sends_per_run(world, policy)) > MAX_SENDS_A_RUN:
        return (
            f"{policy.name} would make about {sends:,} sends in a run, past the limit of "
            f"{MAX_SENDS_A_RUN:,}; lower the jobs, budget, horizon or attempts"
        )
    return None


def study_problem(study: Study) -> str | None:
    if (sends := work(study)) > MAX_SENDS:
        return (
            f"the study has about {sends:,} sends, past the limit of {MAX_SENDS:,}; use fewer seeds"
        )
    if study.trajectories and _largest_trajectory(study) > MAX_TRAJECTORY_A_RUN:
        return (
            f"trajectories: one run's frames would pass the limit of {MAX_TRAJECTORY_A_RUN:,} "
            "values; use fewer jobs, or see a run with `receipt-gap world --events`"
        )
    if trajectory_values(study) > MAX_TRAJECTORIES:
        return (
            f"trajectories: would pass the limit of {MAX_TRAJECTORIES:,} values; pick fewer seeds"
        )
    return None


def work(study: Study) -> int:
    return sum(point.work_per_seed for point in study.points) * len(study.seeds)


def kernel_pays(sends: int) -> bool:
    """Below this, model.py has finished by about the time that the kernel has loaded."""
    return sends > 200_000


def seed_blocks(point: Point, table: str, seeds: range) -> list[range]:
    """Seeds in blocks that take little memory and a few seconds at most."""
    if table == "outcomes":
        size = min(MAX_BLOCK_RUNS // len(point.policies), 5 * 10**7 // point.work_per_seed)
    else:
        size = 10**6 // values_per_seed(point)
    size = max(size, 1)
    return [seeds[start : start + size] for start in range(0, len(seeds), size)]


def frame_values(world: World, policy: Policy) -> int:
    events = 3 * sends_per_run(world, policy)
    return len(dense_ticks(world) or range(events + 1)) * (2 * world.jobs + 10) + 6 * events


def values_per_seed(point: Point) -> int:
    return sum(frame_values(point.world, policy) for policy in point.policies)


def trajectory_values(study: Study) -> int:
    seeds = sum(map(len, study.trajectories))
    return seeds and seeds * sum(map(values_per_seed, study.points))


def _largest_trajectory(study: Study) -> int:
    return max(frame_values(p.world, policy) for p in study.points for policy in p.policies)


def trajectories_are_small(study: Study) -> bool:
    return (
        lists_seeds(study)
        and sum(map(values_per_seed, study.points)) * len(study.seeds) <= SMALL_TRAJECTORIES
        and _largest_trajectory(study) <= MAX_TRAJECTORY_A_RUN
    )


def lists_seeds(study: Study) -> bool:
    return study.runs <= MAX_LISTED_RUNS


def disk_bytes(study: Study) -> int:
    """Results and cache together, from the sizes that the example studies come to."""
    summaries = 6000 * len(study.points) * len(study.policy_names)
    listed = 500 * study.runs * lists_seeds(study)
    return 6 * study.runs + trajectory_values(study) // 2 + summaries + listed + 200_000
