"""The interface for what can be said of a case without running it, and its records."""

from typing import NamedTuple, Protocol, TypeAlias

from receipt_gap.lab.designs import Design
from receipt_gap_workflow.harms import Harm
from receipt_gap_workflow.study.measures import MEASURES
from receipt_gap_workflow.study.possible import EffectHarm, Possibility
from receipt_gap_workflow.study.settings import Tick


class Ceilings(NamedTuple):
    """The largest value of each measure in one run, and in one job if the model counts by job."""

    run: dict[str, int]
    job: dict[str, int]
    sends_by_service: dict[str, int]  # for one job
    duplicates_by_effect: dict[str, int]  # for one job, of each effect that can repeat


class EndlessWait(NamedTuple):
    """A sender that could wait for ever."""

    sender: str
    key: str  # that would end the wait


class DefaultText(str):
    """A value that a study need not write, and which is left out when a whole part is shown."""


class DesignText(str):
    """A design as it is shown whole, with its switches."""

    design: Design


# A case's inputs in the words of a study file, under the keys that it would use.
InputTree: TypeAlias = "str | dict[str, InputTree]"
InputKeys: TypeAlias = dict[str, InputTree]
ABSENT = DefaultText("none")
ORDER = ""  # the key under which a list of steps or layers has the order of its items


class Analysis(Protocol):
    """Bounds, checks and describes one case. `analyses.analysis_of` gives that of its model."""

    def ceilings(self, has_duplicated: bool) -> Ceilings:
        """Return the most that each measure could be, so an interval can allow for the unseen.

        `has_duplicated` says that a run has had a duplicate, which saves asking whether one can.
        """

    def seeds_problem(self, seeds: range) -> str | None:
        """Refuse what the model's random draws would repeat, or could not draw."""

    def size_problem(self) -> str | None:
        """Refuse a run that would be too large."""

    def history_problem(self) -> str | None:
        """Refuse to keep the events or frames of a run that has too many."""

    def may_outgrow_events(self) -> bool:
        """Return whether a retry storm could give a run more events than can be kept."""

    def endless_wait(self) -> EndlessWait | None:
        """Return a sender that could wait for ever, if there is one."""

    def endless_retrier(self) -> str | None:
        """Name a sender that could retry for ever if the run had no horizon."""

    def harms(self) -> list[EffectHarm]:
        """Return each harm that the model has, with each effect that could suffer it."""

    def possibility(self, outcome: EffectHarm) -> Possibility | None:
        """Return whether an outcome can happen, or None if the model does not have it."""

    def only_cause(self, harm: Harm) -> str | None:
        """Say how this harm comes about, if the model has just one way to do it."""

    def parameter_texts(self, tick: Tick) -> dict[str, str]:
        """Return the value of each parameter that applies to the setting."""

    def policy_text(self, tick: Tick) -> str:
        """Describe the policy's attempts, timeouts, waits and keys in one line."""

    def inputs(self, tick: Tick) -> tuple[InputKeys, InputKeys]:
        """Return every input of the setting, and every input of the policy."""

    def how_computed(self, is_compiled: bool, sample: str, version: int) -> str:
        """Say what computes the runs, and what checks that `sample` of them in that format."""


def by_measure(jobs: int, sends: int, cost: int, can_repeat: bool) -> dict[str, int]:
    """Return ceilings of at least 1, so that an interval allows for one of what cannot happen."""
    most = {"attempts": sends, "credits": sends * cost, "suppressed": sends - 1}
    if can_repeat:
        most["duplicates"] = sends - 1
    else:
        most["duplicates"] = most["duplicated_jobs"] = 1
    return {measure: max(most.get(measure, jobs), 1) for measure in MEASURES}


def sends_problem(policy_name: str, sends: int, most: int) -> str | None:
    """Refuse a run that would make more than `most` sends."""
    if sends <= most:
        return None
    return (
        f"{policy_name} would make about {sends:,} sends in a run, past the limit of "
        f"{most:,}; lower the jobs, budget, horizon or attempts"
    )
