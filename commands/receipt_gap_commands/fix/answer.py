"""What `fix` concludes, as data."""

from collections.abc import Collection
from enum import Enum
from typing import NamedTuple

from receipt_gap_commands.fix.advice import Elsewhere, advise
from receipt_gap_commands.fix.case_file import CaseFile
from receipt_gap_commands.fix.changes import NO_CHANGES
from receipt_gap_commands.fix.confirmation import Confirmation, confirm, verdict_on
from receipt_gap_commands.fix.ranking import Outcome
from receipt_gap_commands.fix.trials import Trials
from receipt_gap_workflow.study.possible import Possible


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


class Answer(NamedTuple):
    """All that the command reports."""

    confirmation: Confirmation
    possible_today: dict[Outcome, Possible]
    elsewhere: Elsewhere | None
    search_met_limits: bool
    search_saw_harm: bool  # in its best candidate, and more than once or twice
    is_cut_short: bool
    candidates: int

    @property
    def status(self) -> Status:
        """How the search ended. Only the confirming run can say that the limits are met."""
        best, has_fix = self.confirmation.best, bool(self.confirmation.fixes)
        verdict = verdict_on(best)
        if verdict == "meets":
            return Status.FIXED if has_fix else Status.NO_CHANGE_NEEDED
        if self.is_cut_short and (verdict or not has_fix or self.search_saw_harm):
            return Status.OUT_OF_BUDGET
        if verdict:
            is_surely_short = verdict == "fails" and not self.search_met_limits
            return Status.NOT_ENOUGH if is_surely_short else Status.UNCONFIRMED
        if has_fix:
            return Status.FIXED
        return Status.NOT_ENOUGH if self.search_saw_harm else Status.NO_CHANGE_NEEDED


def find_answer(case_file: CaseFile, budget: int, keep: Collection[str] = ()) -> Answer:
    """Search with a budget of so many sends, and confirm the finalists. Nothing is written."""
    trials = Trials(case_file, budget, keep)
    advice = advise(trials)
    best = advice.finalists[0].result
    return Answer(
        confirmation=confirm(trials, advice),
        possible_today=trials.possible(NO_CHANGES),
        elsewhere=advice.elsewhere,
        search_met_limits=best.meets_limits,
        search_saw_harm=bool(best.trial.seen),
        is_cut_short=best.is_cut_short,
        candidates=trials.candidates,
    )
