"""A resolved study, in which every time is in ticks and nothing is left to look up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from receipt_gap_workflow import sources
from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.harms import STALE
from receipt_gap_workflow.readings import Reading
from receipt_gap_workflow.study.settings import Case, Model, Setting
from receipt_gap_workflow.text import Json

FORMAT_VERSION = 4

Side = Literal["below", "above"]  # of its bound, on which a limit allows a figure to be

_SWEPT_KINDS = ["int", "float", "str"]  # from the narrowest to the widest


class StudyFile(NamedTuple):
    """A study file, read once so that what is run and the copy that is kept cannot differ."""

    path: Path
    content: bytes


class StudyCopy(NamedTuple):
    """The copy of the study file that is kept with the results."""

    name: str
    sha256: str


class Limit(NamedTuple):
    """One entry of a study's `require`."""

    measure: str
    side: Side
    bound: float


class Labelling(NamedTuple):
    """What a table's rows need to know of their study, besides their own setting."""

    policy_names: list[str]
    swept_kinds: dict[str, str]  # by key: the narrowest of int, float and str for all its values
    tick: Fraction | None
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Study:
    """Settings that are each run under the same policies, on the same seeds."""

    name: str
    tick: Fraction | None  # in seconds
    seeds: range
    settings: tuple[Setting, ...]
    compare: tuple[tuple[str, str], ...] = ()
    require: tuple[Limit, ...] = ()
    trajectories: tuple[range, ...] = ()  # the seeds whose frames and events are kept
    expect_sha256: str | None = None
    is_frozen: bool = False  # whether it is config.yaml, whose results go to results/
    scenarios: dict[str, object] | None = None  # a file of the lab's, to run with it
    readings: tuple[Reading, ...] = ()
    configs: dict[str, Json] = field(default_factory=dict)  # what was read from each, by request
    assumptions: dict[str, str] = field(default_factory=dict)  # by preset or key window
    format_version: int = FORMAT_VERSION
    stored_rules: str | None = field(default=None, compare=False)
    # A search that only needs means turns these off. Shared state then gets the widest intervals.
    makes_stress_runs: bool = field(default=True, compare=False)

    @property
    def model(self) -> Model:
        """The model that all of its settings belong to."""
        return self.settings[0].model

    @property
    def rules(self) -> str:
        """The name of the rules that it was stored under, or else of today's."""
        return self.stored_rules or self.model.rules[-1]

    @cached_property
    def values(self) -> tuple[str, ...]:
        """The names of what each run counts."""
        return self.model.values(self.format_version)

    @cached_property
    def _overwrites(self) -> bool:
        return any(service.overwrites for each in self.settings for service in each.services)

    def worth_showing(self, figures: Iterable[str]) -> list[str]:
        """Return these figures, without those of stale jobs if no effect overwrites."""
        return [name for name in figures if self._overwrites or not name.startswith(STALE.jobs)]

    @cached_property
    def harm_figures(self) -> list[str]:
        """The figure of each harm that the terminal and the report show."""
        return self.worth_showing(self.model.harms)

    @cached_property
    def policy_names(self) -> list[str]:
        """The names of the policies, which are the same in every setting."""
        return [policy.name for policy in self.settings[0].policies]

    @property
    def cases(self) -> Iterator[Case]:
        """Every case, by setting and then by policy."""
        for setting in self.settings:
            yield from setting.cases

    @cached_property
    def labelling(self) -> Labelling:
        """The names and types that the rows of its tables are labelled with."""
        kinds = {}
        for key in self.settings[0].swept:
            used = {type(setting.swept[key]).__name__ for setting in self.settings}
            kinds[key] = max(used, key=_SWEPT_KINDS.index)
        return Labelling(self.policy_names, kinds, self.tick, self.format_version)

    @property
    def runs(self) -> int:
        """The number of runs, each of which is one case on one seed."""
        return len(self.settings) * len(self.seeds) * len(self.policy_names)

    @property
    def source_hashes(self) -> dict[str, str]:
        """Hashes of today's source for its model, and for the lab if it has the lab's cases."""
        return sources.source_hashes(self.model.source_files(), with_lab=bool(self.scenarios))

    def select(self, name: str) -> tuple[Setting, ...]:
        """Return all the settings that have this name, or the one that has it as its label."""
        chosen = tuple(
            setting for setting in self.settings if name in (setting.name, setting.label)
        )
        if not chosen:
            names = [setting.name for setting in self.settings]
            known = dict.fromkeys(names + [setting.label for setting in self.settings])
            raise InputError(f"{self.name} has no setting {name!r}; {suggest(name, known)}")
        return chosen


def swept_column(key: str) -> str:
    """Return the column of a swept key. `attempts` is also a measure, so it gets another name."""
    return "policy_attempts" if key == "attempts" else key.replace(".", "_")
