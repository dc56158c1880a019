"""A resolved study: ticks and tables, with nothing left to look up."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.reading.context import Reading
from receipt_gap_workflow.study.model import Model, Point
from receipt_gap_workflow.text import Json

FORMAT_VERSION = 4

_SWEPT_KINDS = ["int", "float", "str"]


class Limit(NamedTuple):
    measure: str
    side: str  # "below" or "above"
    bound: float


class Labelling(NamedTuple):
    """What a table's rows need of their study, beyond their own point."""

    policy_names: list[str]
    swept_kinds: dict[str, str]  # by key: the narrowest of int, float and str for all its values
    tick: Fraction | None
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Study:
    name: str
    tick: Fraction | None  # in seconds
    seeds: range
    points: tuple[Point, ...]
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

    @property
    def model(self) -> Model:
        return self.points[0].model

    @property
    def rules(self) -> str:
        return self.stored_rules or self.model.rules[-1]

    @cached_property
    def values(self) -> tuple[str, ...]:
        return self.model.values(self.format_version)

    @cached_property
    def policy_names(self) -> list[str]:
        return [policy.name for policy in self.points[0].policies]

    def policy_at(self, point: Point, name: str) -> Any:
        return point.policies[self.policy_names.index(name)]

    @cached_property
    def labelling(self) -> Labelling:
        kinds = {
            key: max({type(p.swept[key]).__name__ for p in self.points}, key=_SWEPT_KINDS.index)
            for key in self.points[0].swept
        }
        return Labelling(self.policy_names, kinds, self.tick, self.format_version)

    @property
    def runs(self) -> int:
        return len(self.points) * len(self.seeds) * len(self.policy_names)

    def select(self, name: str) -> tuple[Point, ...]:
        """A setting's points, or the one point that has this label."""
        found = tuple(point for point in self.points if name in (point.setting, point.label))
        if not found:
            settings = dict.fromkeys(point.setting for point in self.points)
            known = settings | dict.fromkeys(point.label for point in self.points)
            raise InputError(f"{self.name} has no setting {name!r}; {suggest(name, known)}")
        return found


def swept_column(key: str) -> str:
    """`attempts` is also a measure, so the policy's field takes another name beside it."""
    return "policy_attempts" if key == "attempts" else key.replace(".", "_")
