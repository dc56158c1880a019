"""A resolved study: ticks and tables, with nothing left to look up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from receipt_gap import model, service
from receipt_gap.model import Policy, World
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.spec import Service, Stack
from receipt_gap_workflow.errors import InputError, suggest

FORMAT_VERSION = 3

MEASURES = (
    *("delivered", "duplicates", "confirmed", "credits", "missed"),
    *("attempts", "suppressed", "unconfirmed", "duplicated_jobs"),
)
ORIGINAL_MEASURES = MEASURES[:5]  # those that the original experiment published
ORIGINAL_NAMES = {"request_loss": "requestLoss", "ack_loss": "ackLoss", "reset_at": "resetAt"}
# Shares of worlds, and the measure that must be above zero for a world to count.
SHARES = {"worlds_with_duplicate": "duplicates", "worlds_with_missed": "missed"}

WORST_BY = ("duplicates", "missed", "unconfirmed")  # what ranks runs, in this order
# What the service model adds.
PER_JOB = {f"{measure}_per_job": measure for measure in MEASURES}
NOT_RECOVERED = "worlds_not_recovered"
LATENCIES = {
    f"latency_p{name}_seconds": Fraction(f"0.{name}") for name in ("50", "90", "95", "99", "999")
}
RECOVERIES = {f"recovery_p{name}_seconds": Fraction(f"0.{name}") for name in ("50", "95")}
PER_MILLION = {f"{measure}_per_million": measure for measure in MEASURES}
SERVICE_FIGURES = (*PER_JOB, *PER_MILLION, NOT_RECOVERED, *LATENCIES, *RECOVERIES)
RECOVERY_VALUES = ("recovery", "watched", "draining")  # of a run, after its measures
UNRECOVERED = ("worlds_still_draining", "worlds_with_no_later_job", "watched_seconds")
TIMELINE_COUNTS = ("ready", "sends", "confirmed", "duplicates", "queue")

QUANTILES = (5, 25, 50, 75, 95, 99)  # of a measure, over the seeds
SEED_QUANTILES = {f"{m}_p{q}": (m, Fraction(q, 100)) for m in MEASURES for q in QUANTILES}


def as_seen(is_service: bool) -> list[str]:
    """Columns of results.csv that describe these very seeds, and so are judged as they stand."""
    shares = (*SHARES, NOT_RECOVERED) if is_service else SHARES
    with_intervals = (*MEASURES, *shares, *(PER_JOB if is_service else ()))
    return [
        *(f"{measure}_{end}" for measure in MEASURES for end in ("min", "max")),
        *(f"{share}_count" for share in shares),
        *(f"{name}_ci_{end}" for name in with_intervals for end in ("low", "high")),
        *(("latency_max_seconds", "jobs_unanswered", *UNRECOVERED) if is_service else ()),
    ]


def limitable(is_service: bool) -> list[str]:
    figures = SERVICE_FIGURES if is_service else ()
    return [*SHARES, *MEASURES, *figures, *SEED_QUANTILES, *as_seen(is_service)]


Swept = int | float | str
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


class Reading(NamedTuple):
    """What was taken from a file of latencies."""

    request: str  # a hash of the study's own words for it
    summary: str
    distribution: Distribution


@dataclass(frozen=True)
class _Labelled:
    setting: str
    swept: dict[str, Swept]

    @property
    def label(self) -> str:
        return " ".join([self.setting, *(f"{key}={value}" for key, value in self.swept.items())])


@dataclass(frozen=True)
class TickPoint(_Labelled):
    """For the published model. Its world's seed is unused."""

    world: World
    policies: tuple[Policy, ...]


@dataclass(frozen=True)
class ServicePoint(_Labelled):
    world: Service
    policies: tuple[Stack, ...]


Point = TickPoint | ServicePoint  # one setting at one combination of swept values


def policies_of(point: Point) -> Sequence[Policy | Stack]:
    return point.policies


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
    assumptions: dict[str, str] = field(default_factory=dict)  # by preset or key window
    format_version: int = FORMAT_VERSION

    @property
    def is_service(self) -> bool:
        return isinstance(self.points[0], ServicePoint)

    @property
    def rules(self) -> str:
        if not self.is_service:
            return model.RULES
        return service.RULES if self.format_version > 2 else service.EARLIER_RULES[0]

    @cached_property
    def policy_names(self) -> list[str]:
        return [policy.name for policy in self.points[0].policies]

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


def named_values(row: Sequence[int]) -> dict[str, int | None]:
    """A run's values. A time that never came is negative in the row."""
    named = zip((*MEASURES, *RECOVERY_VALUES), row, strict=False)
    return {name: value if value >= 0 else None for name, value in named}
