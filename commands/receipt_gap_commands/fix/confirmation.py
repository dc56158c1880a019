"""Running the finalists on seeds that no search has used, and keeping that as a results folder."""

import sys
from contextlib import redirect_stdout
from math import ceil
from pathlib import Path
from typing import NamedTuple

from receipt_gap.service.spec import jobs_are_independent
from receipt_gap.service.worst.graphs import Faults, WorstSystem
from receipt_gap_commands.fix.advice import Advice, Finalist
from receipt_gap_commands.fix.case_file import CaseFile, flow_text, require_same_case, study_text
from receipt_gap_commands.fix.changes import Changes, new_values
from receipt_gap_commands.fix.ranking import Outcome
from receipt_gap_commands.fix.search import Result
from receipt_gap_commands.fix.trials import Trials
from receipt_gap_commands.run import run_plan
from receipt_gap_workflow import progress
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.pipeline import request
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.reading.document import MAX_NAME_LENGTH
from receipt_gap_workflow.stats.before_after import CaseChange, Observed, compare, observe
from receipt_gap_workflow.stats.verdicts import VERDICTS, Verdict
from receipt_gap_workflow.study.changed_inputs import InputChange, changed_inputs
from receipt_gap_workflow.study.possible import Possible
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.study.study import StudyFile
from receipt_gap_workflow.text import Json

FIRST_FRESH_SEED = 1_000_001
_FEWEST_SEEDS_IF_SHARED = 5  # where jobs share state, each seed is only one sample
_MOST_SEEDS = 10**6


class WorstJob(NamedTuple):
    """The most seconds and sends that the policy allows one job. Either may be infinite."""

    seconds: float
    sends: float

    @classmethod
    def of(cls, case: ServiceCase) -> "WorstJob":
        """Take the bounds that `window` gives. They hold in an outage, which a run may not have."""
        world = case.setting.world
        bounds = WorstSystem(world, case.policy, Faults()).entry
        return cls(float(bounds.longest_job / world.ticks_a_second), float(bounds.sends))


class Fix(NamedTuple):
    """Some changes, and what they did on fresh seeds."""

    changes: Changes
    values: Json  # by path, as a setting would give them
    inputs: list[InputChange]
    distinction: str
    observed: Observed
    change: CaseChange  # from the case as it is
    possible: dict[Outcome, Possible]
    worst_job: tuple[WorstJob, WorstJob]  # before and after


class Confirmation(NamedTuple):
    """The case as it is, and the fixes that are worth offering, with the recommendation first."""

    today: Observed
    fixes: list[Fix]

    @property
    def best(self) -> Observed:
        """The recommendation, or the case as it is if no change helps."""
        return self.fixes[0].observed if self.fixes else self.today

    @property
    def names(self) -> list[str]:
        """The name of each fix's setting in the results folder."""
        return ["recommended", "alternative-1", "alternative-2"][: len(self.fixes)]


def verdict_on(observed: Observed) -> Verdict | None:
    """Return the verdict on a case's limits, if it has any."""
    return observed.summary.require.verdict if observed.summary.require else None


def confirm(trials: Trials, advice: Advice) -> Confirmation:
    """Run the case and the finalists on fresh seeds, and drop the finalists that fall short."""
    count = max(_seeds_needed(trials, finalist.result) for finalist in advice.finalists)
    seeds = range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + count)
    finalists = [finalist for finalist in advice.finalists if finalist.result.changes]
    today = observe(trials.today, seeds, trials.study)

    def confirmed(number: int, finalist: Finalist) -> Fix:
        progress.report(number, len(finalists) + 1, "Confirming on fresh seeds.")
        changes = finalist.result.changes
        case = trials.case(changes)
        assert case
        observed = observe(case, seeds, trials.study)
        return Fix(
            changes=changes,
            values=new_values(trials.case_file, changes),
            inputs=_changed_inputs(trials, changes, case),
            distinction=finalist.distinction,
            observed=observed,
            change=compare(today, observed),
            possible=trials.possible(changes),
            worst_job=(WorstJob.of(trials.today), WorstJob.of(case)),
        )

    fixes = [confirmed(*each) for each in enumerate(finalists, start=1)]
    if trials.study.require:
        # No fix is offered whose verdict is worse than another's, or than that of no change.
        verdicts = [verdict_on(side) for side in (today, *(fix.observed for fix in fixes))]
        best = next(verdict for verdict in reversed(VERDICTS) if verdict in verdicts)
        fixes = [fix for fix in fixes if verdict_on(fix.observed) == best]
        fixes = fixes if best == "meets" else fixes[:1]
    return Confirmation(today, fixes)


def _changed_inputs(trials: Trials, changes: Changes, case: ServiceCase) -> list[InputChange]:
    """List the inputs that differ. A step that is rewritten is shown whole, as it is written."""
    inputs, values = changed_inputs(trials.today, case), new_values(trials.case_file, changes)
    for path, step in values.items():
        if isinstance(step, dict) and "outbox" in step:
            inputs = [each for each in inputs if not each.path.startswith(f"{path}.")]
            inputs.append(
                InputChange(path, flow_text(trials.case_file.plain_at(path)), flow_text(step))
            )
    return inputs


def _seeds_needed(trials: Trials, result: Result) -> int:
    """Take the study's own number of seeds, or more if they would show too little."""
    case, sample = trials.case(result.changes), result.sample
    assert case
    world, stated = case.setting.world, len(trials.study.seeds)
    verdict = trials.verdict(result.changes, sample) if result.meets_limits else None
    runs = [
        sample.runs,
        *(each.seeds_to_decide or 0 for each in (verdict.limits if verdict else ())),
    ]
    jobs = max(max(runs) * sample.jobs_per_run, trials.usual_sample.jobs)
    jobs_per_run = world.jobs
    needed = ceil(jobs / jobs_per_run)
    if not jobs_are_independent(world, case.policy):
        needed = max(needed, _FEWEST_SEEDS_IF_SHARED)
    # The estimate is rough, and fresh seeds may be less kind than those of the search.
    wanted = stated if stated >= needed else 2 * needed
    affordable = trials.budget / (max(result.trial.cost.sends, 1) * jobs_per_run)
    return max(min(wanted, int(affordable), _MOST_SEEDS), 1)


def derived_name(case_file: CaseFile, suffix: str) -> str:
    """Name a study that is made from this one."""
    return case_file.root.entries()["name"].name()[: MAX_NAME_LENGTH - len(suffix)] + suffix


def plan_results(case_file: CaseFile, settings: Json, seeds: range, out: Path | None) -> Plan:
    """Plan a study that has the case as it is, and these settings. Nothing is written yet."""
    study = case_file.plain(derived_name(case_file, "-fix"), seeds)
    study |= {"settings": {"today": {}, **settings}, "trajectories": "none"}
    # No such file is made. It stands beside the study so that relative paths mean the same.
    path = case_file.path.with_name(f"{case_file.path.stem} (fix).yaml")
    return request.accept(StudyFile(path, study_text(study, path, []).encode()), out, None)


def publish(case_file: CaseFile, confirmation: Confirmation, out: Path | None, cores: str) -> Path:
    """Run the confirmed cases as an ordinary study, and return its results folder."""
    fixes = confirmation.fixes
    settings = {name: fix.values for name, fix in zip(confirmation.names, fixes, strict=True)}
    plan = plan_results(case_file, settings, confirmation.today.study.seeds, out)
    confirmed = [confirmation.today, *(fix.observed for fix in fixes)]
    for case, observed in zip(plan.study.cases, confirmed, strict=True):
        require_same_case(case, observed.case)
    with redirect_stdout(sys.stderr):
        if code := run_plan(plan, cores):
            raise KeyboardInterrupt if code > 128 else Failure("the confirming run failed")
    return plan.out
