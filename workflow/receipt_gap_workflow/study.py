"""A resolved study: whole ticks and tables, with nothing left to look up. Stored as study.json."""

import json
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from receipt_gap.model import RANGES, Delays, Outage, Outcome, Policy, World
from receipt_gap.schedule import sends_per_run
from receipt_gap_workflow.errors import InputError, suggest

FORMAT_VERSION = 1
MAX_POINTS = 10_000

MEASURES = Outcome._fields
ORIGINAL_MEASURES = MEASURES[:5]  # those that the original experiment published
# Shares of worlds, and the measure that must be above zero for a world to count.
SHARES = {"worlds_with_duplicate": "duplicates", "worlds_with_missed": "missed"}
ORIGINAL_NAMES = {"request_loss": "requestLoss", "ack_loss": "ackLoss", "reset_at": "resetAt"}

Swept = int | float | str
Json = dict[str, Any]


class Limit(NamedTuple):
    measure: str
    side: str  # "below" or "above"
    bound: float


@dataclass(frozen=True)
class Point:
    """One setting at one combination of swept values. Its world's seed is unused."""

    setting: str
    swept: dict[str, Swept]
    world: World
    policies: tuple[Policy, ...]

    @property
    def label(self) -> str:
        return " ".join([self.setting, *(f"{key}={value}" for key, value in self.swept.items())])

    @cached_property
    def work_per_seed(self) -> int:
        """An estimate, in sends. A job that is never sent still has to be counted."""
        return sum(max(sends_per_run(self.world, p), self.world.jobs) for p in self.policies)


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
    scenarios: Json | None = None  # the lab's file, which the frozen study alone has

    @cached_property
    def policy_names(self) -> list[str]:
        return [policy.name for policy in self.points[0].policies]

    @cached_property
    def swept_types(self) -> dict[str, type]:
        """For each swept key, the narrowest of int, float and str that holds all its values."""
        return {
            key: max({type(point.swept[key]) for point in self.points}, key=[int, float, str].index)
            for key in self.points[0].swept
        }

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


def to_json(study: Study) -> Json:
    """Policies and delay distributions stand once each, and points refer to them by position."""
    policies: dict[Policy, int] = {}
    delays: dict[Delays, int] = {}
    points = []
    for point in study.points:
        world = {key: value for key, value in vars(point.world).items() if key != "seed"}
        if isinstance(point.world.delay, Delays):
            world["delay"] = {"distribution": delays.setdefault(point.world.delay, len(delays))}
        positions = [policies.setdefault(policy, len(policies)) for policy in point.policies]
        points.append(
            {"setting": point.setting, "swept": point.swept, "world": world, "policies": positions}
        )
    return {
        "format_version": FORMAT_VERSION,
        "name": study.name,
        "tick_seconds": study.tick and str(study.tick),
        "seeds": _span_json(study.seeds),
        "points": points,
        "policies": [vars(policy) for policy in policies],
        "distributions": [vars(delay) for delay in delays],
        "compare": study.compare,
        "require": [limit._asdict() for limit in study.require],
        "trajectories": [_span_json(span) for span in study.trajectories],
        "expect_sha256": study.expect_sha256,
        "scenarios": study.scenarios,
    }


def from_json(stored: Json) -> Study:
    if stored["format_version"] != FORMAT_VERSION:
        raise ValueError(
            f"its format version is {stored['format_version']}, and this release reads "
            f"{FORMAT_VERSION}; a later release may have written it"
        )
    policies = [
        Policy(**{**row, "waits": tuple((low, high) for low, high in row["waits"])})
        for row in stored["policies"]
    ]
    delays = [Delays(**{k: tuple(v) for k, v in row.items()}) for row in stored["distributions"]]

    def point(row: Json) -> Point:
        world = dict(row["world"])
        if isinstance(world["delay"], dict):
            world["delay"] = delays[world["delay"]["distribution"]]
        for key in ("request_outage", "ack_outage"):
            world[key] = world[key] and Outage(*world[key])
        chosen = tuple(policies[position] for position in row["policies"])
        return Point(row["setting"], dict(row["swept"]), World(**world), chosen)

    study = Study(
        name=stored["name"],
        tick=stored["tick_seconds"] and Fraction(stored["tick_seconds"]),
        seeds=_span(stored["seeds"]),
        points=tuple(map(point, stored["points"])),
        compare=tuple((first, second) for first, second in stored["compare"]),
        require=tuple(Limit(**row) for row in stored["require"]),
        trajectories=tuple(map(_span, stored["trajectories"])),
        expect_sha256=stored["expect_sha256"],
        scenarios=stored["scenarios"],
    )
    _check_fits_together(study)
    return study


def _check_fits_together(study: Study) -> None:
    names, keys = study.policy_names, list(study.swept_types)
    for seeds in (study.seeds, *study.trajectories):
        if not seeds or seeds[0] < 0 or seeds[-1] > RANGES["seed"][1]:
            raise ValueError("its seeds are out of range")
    if any([p.name for p in x.policies] != names or list(x.swept) != keys for x in study.points):
        raise ValueError("its points differ in their policies or their swept keys")
    if not names or not {name for pair in study.compare for name in pair} <= set(names):
        raise ValueError("it lacks a policy that it needs")
    if not {limit.measure for limit in study.require} <= {*MEASURES, *SHARES}:
        raise ValueError("it limits an unknown measure")


def read_stored(path: Path) -> Study:
    try:
        return from_json(json.loads(path.read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: cannot be read as a resolved study: {cause}") from None


def _span_json(seeds: range) -> Json:
    return {"first": seeds.start, "count": len(seeds)}


def _span(stored: Json) -> range:
    return range(stored["first"], stored["first"] + stored["count"])
