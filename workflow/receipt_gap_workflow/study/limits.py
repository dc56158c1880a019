"""Why a study or a case cannot be run. Each `..._problem` returns the reason in words, or None."""

from receipt_gap_workflow.reading.sweeps import MAX_SETTINGS
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.analyses import analysis_of
from receipt_gap_workflow.study.settings import Case, Setting
from receipt_gap_workflow.study.study import Study

MAX_POLICIES = 16
MAX_CASES = 20_000
MAX_RUNS = 10**9
MAX_SENDS = 10**12
MAX_HISTORY_VALUES = 10**9


def count_problem(settings: int, policies: int, seeds: range) -> str | None:
    """Refuse too many settings, policies, cases or runs."""
    for count, limit, what, fix in (
        (settings, MAX_SETTINGS, "settings, counting the sweep", "sweep fewer values"),
        (policies, MAX_POLICIES, "policies", "sweep a policy field instead"),
        (settings * policies, MAX_CASES, "pairs of setting and policy", "use fewer of either"),
        (settings * policies * len(seeds), MAX_RUNS, "runs", "use fewer seeds"),
    ):
        if count > limit:
            return f"the study has {count:,} {what}, past the limit of {limit:,}; {fix}"
    return None


def study_problem(study: Study) -> str | None:
    """Refuse too many sends in all, or kept seeds that have too many events."""
    if (sends := workload.total_sends(study)) > MAX_SENDS:
        return (
            f"the study has about {sends:,} sends, past the limit of {MAX_SENDS:,}; use fewer seeds"
        )
    if not study.trajectories:
        return None
    for case in study.cases:
        if problem := analysis_of(case).history_problem():
            return f"trajectories: {problem}, or see a run with `receipt-gap world --events`"
    if workload.total_history_values(study) > MAX_HISTORY_VALUES:
        limit = MAX_HISTORY_VALUES
        return f"trajectories: would pass the limit of {limit:,} values; pick fewer seeds"
    return None


def seeds_problem(setting: Setting, seeds: range) -> str | None:
    """Refuse what the model's random draws would repeat, or could not draw."""
    return analysis_of(setting.cases[0]).seeds_problem(seeds)


def timeout_problem(case: Case) -> str | None:
    """Refuse a case in which a sender could wait for ever."""
    if wait := analysis_of(case).endless_wait():
        return f"{wait.sender} has no {wait.key}, so it would wait for ever; give a `{wait.key}`"
    return None


def run_problem(case: Case) -> str | None:
    """Refuse a case whose run might never end, or would be too large."""
    analysis = analysis_of(case)
    if case.setting.world.horizon is None and (sender := analysis.endless_retrier()):
        wait = analysis.endless_wait()
        also = f", and a `{wait.key}`" if wait else ""
        return (
            f"{sender} has unlimited attempts and there is no horizon, so it might never "
            f"end; give `attempts` or a `horizon`{also}"
        )
    return timeout_problem(case) or analysis.size_problem()
