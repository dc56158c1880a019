"""What `fix` concludes, once the finalists have run on seeds that no search has used."""

from collections.abc import Collection
from enum import Enum
from math import ceil
from typing import NamedTuple

from receipt_gap.service.worst.graphs import Faults, WorstSystem
from receipt_gap_commands.fix.advice import Advice, advise
from receipt_gap_commands.fix.case_file import CaseFile, flow_text
from receipt_gap_commands.fix.changes import NO_CHANGES, Changes, new_values
from receipt_gap_commands.fix.ranking import PossibleHarms
from receipt_gap_commands.fix.trials import Trial, Trials
from receipt_gap_workflow import progress
from receipt_gap_workflow.stats.before_after import CaseChange, Observed, compare, observe
from receipt_gap_workflow.stats.verdicts import VERDICTS
from receipt_gap_workflow.study.changed_inputs import InputChange, changed_inputs
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.text import Json

FIRST_FRESH_SEED = 1_000_001
_FEWEST_SEEDS_IF_SHARED = 5  # where jobs share state, each seed is only one sample
_MOST_SEEDS = 10**6


class Status(Enum):
    """How a search ended."""

    FIXED = "fixed"
    NO_CHANGE_NEEDED = "no-change-needed"
    NOT_ENOUGH = "not-enough"
    OUT_OF_BUDGET = "out-of-budget"
    UNCONFIRMED = "unconfirmed"  # the search met the limits, and fresh seeds did not show that

    @property
    def exit_code(self) -> int:
        """0 for a fix or no need of one, 1 if there is none, and 3 if that is not known."""
        if self in (Status.FIXED, Status.NO_CHANGE_NEEDED):
            return 0
        return 1 if self is Status.NOT_ENOUGH else 3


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
    possible: PossibleHarms
    worst_job: tuple[WorstJob, WorstJob]  # before and after


class Answer(NamedTuple):
    """All that the command reports."""

    advice: Advice
    today: Observed  # the case as it is
    possible_today: PossibleHarms
    fixes: list[Fix]  # those that are worth offering, with the recommendation first
    candidates: int

    @property
    def best(self) -> Observed:
        """The recommendation, or the case as it is if no change helps."""
        return self.fixes[0].observed if self.fixes else self.today

    @property
    def fixes_by_setting(self) -> dict[str, Fix]:
        """The fixes, by the names of their settings in the results folder."""
        return {f"alternative-{n}" if n else "recommended": fix for n, fix in enumerate(self.fixes)}

    @property
    def status(self) -> Status:
        """How the search ended. Only the confirming run can say that the limits are met."""
        verdict, searched = self.best.verdict, self.advice.best
        if verdict == "meets":
            return Status.FIXED if self.fixes else Status.NO_CHANGE_NEEDED
        if self.advice.is_cut_short and (verdict or not self.fixes or searched.seen):
            return Status.OUT_OF_BUDGET
        if verdict:
            is_surely_short = verdict == "fails" and not searched.meets_limits
            return Status.NOT_ENOUGH if is_surely_short else Status.UNCONFIRMED
        if self.fixes:
            return Status.FIXED
        return Status.NOT_ENOUGH if searched.seen else Status.NO_CHANGE_NEEDED


def find_answer(case_file: CaseFile, budget: int, keep: Collection[str] = ()) -> Answer:
    """Search with a budget of so many sends, and confirm the finalists. Nothing is written."""
    trials = Trials(case_file, budget, keep)
    advice = advise(trials)
    finalists = {"": advice.best, **advice.alternatives}
    count = max(_seeds_needed(trials, finalist) for finalist in finalists.values())
    seeds = range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + count)
    today = observe(trials.today, seeds, trials.study, in_batches=True)
    fixes = []
    for done, (distinction, finalist) in enumerate(finalists.items(), start=1):
        if finalist.changes:
            progress.report(done, len(finalists) + 1, "Confirming on fresh seeds.")
            fixes.append(_confirm(trials, finalist, distinction, today))
    if trials.study.require:
        # No fix is offered whose verdict is worse than another's, or than that of no change.
        verdicts = {today.verdict, *(fix.observed.verdict for fix in fixes)}
        best = next(verdict for verdict in reversed(VERDICTS) if verdict in verdicts)
        fixes = [fix for fix in fixes if fix.observed.verdict == best]
        fixes = fixes if best == "meets" else fixes[:1]
    return Answer(advice, today, trials.possible(NO_CHANGES), fixes, trials.candidates)


def _confirm(trials: Trials, finalist: Trial, distinction: str, today: Observed) -> Fix:
    """Run a finalist on the seeds that the unchanged case has had, and compare the two."""
    observed = observe(finalist.case, today.study.seeds, trials.study, in_batches=True)
    values = new_values(trials.case_file, finalist.changes)
    return Fix(
        changes=finalist.changes,
        values=values,
        inputs=_changed_inputs(trials.case_file, finalist.case, values),
        distinction=distinction,
        observed=observed,
        change=compare(today, observed),
        possible=trials.possible(finalist.changes),
        worst_job=(WorstJob.of(trials.today), WorstJob.of(finalist.case)),
    )


def _changed_inputs(today: CaseFile, case: ServiceCase, values: Json) -> list[InputChange]:
    """List the inputs that differ. A step that is rewritten is shown whole, as it is written."""
    inputs = changed_inputs(today.case, case)
    for path, step in values.items():
        if isinstance(step, dict) and "outbox" in step:
            inputs = [each for each in inputs if not each.path.startswith(f"{path}.")]
            inputs.append(InputChange(path, flow_text(today.plain_at(path)), flow_text(step)))
    return inputs


def _seeds_needed(trials: Trials, finalist: Trial) -> int:
    """Take the study's own number of seeds, or more if they would show too little."""
    world, sample, stated = finalist.case.setting.world, finalist.sample, len(trials.study.seeds)
    runs = sample.runs
    if finalist.meets_limits and (verdict := trials.verdict(finalist)):
        runs = max(runs, *(judged.seeds_to_decide or 0 for judged in verdict.limits))
    needed = ceil(max(runs * sample.jobs_per_run, trials.usual_sample.jobs) / world.jobs)
    if not finalist.case.has_independent_jobs:
        needed = max(needed, _FEWEST_SEEDS_IF_SHARED)
    # The estimate is rough, and fresh seeds may be less kind than those of the search.
    wanted = stated if stated >= needed else 2 * needed
    affordable = trials.budget / (max(finalist.cost.sends, 1) * world.jobs)
    return max(min(wanted, int(affordable), _MOST_SEEDS), 1)
