"""study.json: a resolved study, in each format."""

import json
from functools import cache, lru_cache, partial
from pathlib import Path

from receipt_gap.model import RANGES
from receipt_gap_workflow.codec import (
    FLAG,
    FRACTION,
    NUMBER,
    TEXT,
    Codec,
    Implied,
    Table,
    many,
    mapping,
    optional,
    plain,
    record,
)
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading.context import Reading
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.study.model import PUBLISHED, SERVICE, Model, Point
from receipt_gap_workflow.study.requirements import limitable_in
from receipt_gap_workflow.study.study import FORMAT_VERSION, Limit, Study
from receipt_gap_workflow.text import Json

SEEDS = Codec(
    lambda seeds: {"first": seeds.start, "count": len(seeds)},
    lambda stored: range(stored["first"], stored["first"] + stored["count"]),
)


class _Schema:
    """Policies and distributions stand once each, and points refer to them by position."""

    def __init__(self, model: Model, version: int, stored: Json) -> None:
        own = model.storing
        self.distributions = Table(own.distribution_codec(version), stored.get("distributions", ()))
        times = self.distributions.reference
        self.policies = Table(own.policy_codec(times, version), stored.get("policies", ()))
        self.point = record(
            partial(Point, model),
            setting=TEXT,
            swept=mapping(plain(int, float, str)),
            world=own.world_codec(times, version),
            policies=many(self.policies.reference),
        )

    def fields(self, version: int) -> dict[str, Codec]:
        first = {
            "name": TEXT,
            "seeds": SEEDS,
            "points": many(self.point),
            "compare": many(many(TEXT)),
            "require": many(record(Limit, measure=TEXT, side=TEXT, bound=NUMBER)),
            "trajectories": many(SEEDS),
            "expect_sha256": optional(TEXT),
            "scenarios": optional(plain(dict)),
        }
        reading = record(
            Reading,
            request=TEXT,
            summary=TEXT,
            distribution=self.distributions.reference,
            gap=TEXT if version >= 4 else Implied(""),
        )
        second = {"is_frozen": FLAG, "readings": many(reading), "assumptions": mapping(TEXT)}
        third = {"configs": mapping(plain(dict))}
        return {k: own for added in (first, second, third)[:version] for k, own in added.items()}


def to_json(study: Study) -> Json:
    schema = _Schema(study.model, study.format_version, {})
    return {
        "format_version": study.format_version,
        "rules": study.rules,
        "tick_seconds": study.tick and str(study.tick),
        **record(Study, **schema.fields(study.format_version)).write(study),
        "policies": schema.policies.rows(),
        "distributions": schema.distributions.rows(),
    }


def from_json(stored: Json) -> Study:
    version = stored["format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"its format version is {version}, and this release reads up to {FORMAT_VERSION}; "
            "a later release may have written it"
        )
    rules = PUBLISHED.rules[0] if version == 1 else stored["rules"]
    model = next((own for own in (PUBLISHED, SERVICE) if rules in own.rules), None)
    if not model:
        raise ValueError(f"its rules, {rules!r}, are unknown; a later release may have them")
    schema = _Schema(model, version, stored)
    fields = record(dict, **schema.fields(version)).read(stored)
    fields.setdefault("is_frozen", fields["scenarios"] is not None)
    tick = optional(FRACTION).read(stored["tick_seconds"])
    study = Study(tick=tick, format_version=version, stored_rules=rules, **fields)
    _check_fits_together(study)
    return study


@cache
def _physics_codec(model: Model, version: int) -> Codec:
    own = model.storing
    write = own.distribution_codec(version).write
    hashed = Codec(lru_cache(maxsize=256)(lambda times: hash_json(write(times))), str)
    policy = own.policy_codec(hashed, version)
    return record(dict, world=own.world_codec(hashed, version), policies=many(policy))


def physics_json(point: Point, version: int = FORMAT_VERSION) -> Json:
    """All that a point's outcomes depend on, and none of its own or its policies' names."""
    stored: Json = _physics_codec(point.model, version).write(point)
    return stored | {"policies": [policy | {"name": ""} for policy in stored["policies"]]}


def world_hash(study: Study, point: Point) -> str:
    """Enough to tell a point from another study's of the same name."""
    return hash_json([physics_json(point, study.format_version), study.policy_names])[:12]


def _check_fits_together(study: Study) -> None:
    names, keys = study.policy_names, list(study.points[0].swept)
    for seeds in (study.seeds, *study.trajectories):
        if not seeds or seeds[0] < 0 or seeds[-1] > RANGES["seed"][1]:
            raise ValueError("its seeds are out of range")
    if any([p.name for p in x.policies] != names or list(x.swept) != keys for x in study.points):
        raise ValueError("its points differ in their policies or their swept keys")
    if not names or not all(
        len(set(pair) & set(names)) == len(pair) == 2 for pair in study.compare
    ):
        raise ValueError("it lacks a policy that it needs")
    if not {limit.measure for limit in study.require} <= set(limitable_in(study.points)):
        raise ValueError("it limits an unknown measure")
    if (study.model.has_clock and not study.tick) or (study.tick is not None and study.tick <= 0):
        raise ValueError("its tick has no length")


def is_stored(path: Path) -> bool:
    """A user's own study file may be called study.json too."""
    return path.is_file() and b'"format_version"' in path.read_bytes()


def read_stored(path: Path) -> Study:
    try:
        return from_json(json.loads(path.read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: cannot be read as a resolved study: {cause}") from None
