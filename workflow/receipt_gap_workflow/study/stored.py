"""study.json: the schema of a resolved study, in each format."""

import json
from functools import cache, lru_cache
from pathlib import Path

from receipt_gap import model, service
from receipt_gap.clients import Backoff
from receipt_gap.lab.designs import Design
from receipt_gap.model import RANGES, Delays, Outage, Policy, World
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.spec import Layer, Quota, Receiver, Service, Span, Stack
from receipt_gap_workflow.codec import (
    EXACT,
    FLAG,
    FRACTION,
    NUMBER,
    TEXT,
    WHOLE,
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
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.study.study import (
    FORMAT_VERSION,
    Limit,
    Point,
    Reading,
    ServicePoint,
    Study,
    TickPoint,
    limitable,
)
from receipt_gap_workflow.text import Json

SEEDS = Codec(
    lambda seeds: {"first": seeds.start, "count": len(seeds)},
    lambda stored: range(stored["first"], stored["first"] + stored["count"]),
)
_COUNT, _TICKS = optional(WHOLE), optional(EXACT)

DELAYS = record(Delays, ends=many(WHOLE), lows=many(WHOLE), highs=many(WHOLE))
_OUTAGE = optional(many(WHOLE, lambda ends: Outage(*ends)))
_POLICY = record(
    Policy,
    name=TEXT,
    attempts=_COUNT,
    waits=many(many(WHOLE)),
    loop=WHOLE,
    timeout=_COUNT,
    keyed=FLAG,
    sends_per_key=_COUNT,
    accepts_late_acks=FLAG,
    picks_at_random=FLAG,
    cost=WHOLE,
)


def world_codec(delays: Codec) -> Codec:
    delay = Codec(
        lambda value: value if isinstance(value, int) else {"distribution": delays.write(value)},
        lambda stored: stored if isinstance(stored, int) else delays.read(stored["distribution"]),
    )
    return record(
        World,
        jobs=WHOLE,
        horizon=_COUNT,
        budget=_COUNT,
        request_loss=NUMBER,
        ack_loss=NUMBER,
        delay=delay,
        timeout=_COUNT,
        retention=WHOLE,
        reset_at=WHOLE,
        job_interval=WHOLE,
        request_outage=_OUTAGE,
        ack_outage=_OUTAGE,
    )


def _since_3(version: int, codec: Codec, before: object) -> Codec | Implied:
    return codec if version >= 3 else Implied(before)


def distribution_codec(version: int) -> Codec:
    unseen = _since_3(version, optional(FRACTION), None)
    return record(Distribution, kind=TEXT, ticks=many(EXACT), weights=many(EXACT), unseen=unseen)


_SPAN = optional(record(Span, start=WHOLE, end=WHOLE, factor=FRACTION))
_DESIGN = record(
    Design,
    **dict.fromkeys(("identity", "scope", "reserve", "check_fingerprint", "expires"), TEXT),
    **dict.fromkeys(("recovery", "fencing", "admission", "on_error", "transaction"), TEXT),
    busy=TEXT,
    provider_key=TEXT,
    stores=WHOLE,
)


def _stack_codec(version: int) -> Codec:
    layer = record(
        Layer,
        name=TEXT,
        preset=optional(TEXT),
        attempts=_COUNT,
        timeout=_TICKS,
        connect_timeout=_TICKS,
        deadline=_TICKS,
        backoff=record(
            Backoff,
            base=FRACTION,
            factor=FRACTION,
            cap=optional(FRACTION),
            jitter=many(FRACTION),
            jitters_first=FLAG,
        ),
        waits=many(many(EXACT)),
        retry_on=many(TEXT),
        hears_failures=FLAG,
        accepts_late_acks=FLAG,
        stops_when_abandoned=FLAG,
        quota=optional(record(Quota, capacity=WHOLE, cost=WHOLE, refund=WHOLE, refunds_retry=FLAG)),
        key=TEXT,
        timeout_answer=_since_3(version, TEXT, "timeout"),
        queue_wait=_since_3(version, _TICKS, None),
        delivers_twice=_since_3(version, FLAG, False),
        unstated=_since_3(version, many(TEXT), ()),
        succeeds_past_deadline=_since_3(version, FLAG, True),
    )
    return record(Stack, name=TEXT, layers=many(layer), cost=WHOLE)


def service_codec(distributions: Codec, version: int) -> Codec:
    receiver = record(
        Receiver,
        processing=optional(distributions),
        unavailable=optional(FRACTION),
        error_before_effect=optional(FRACTION),
        error_after_effect=optional(FRACTION),
        crash=optional(FRACTION),
        crash_before_effect=_since_3(version, optional(FRACTION), None),
        crashes=_since_3(version, TEXT, "silent"),
        error_answer=_since_3(version, TEXT, "error"),
        workers=_COUNT,
        queue=_COUNT,
        drop_abandoned=FLAG,
        slowdown=_SPAN,
        pause=_SPAN,
        design=optional(_DESIGN),
        lease=_TICKS,
    )
    return record(
        Service,
        jobs=WHOLE,
        job_interval=EXACT,
        arrives_at_random=FLAG,
        surge=_SPAN,
        horizon=_COUNT,
        budget=_COUNT,
        request_loss=FRACTION,
        ack_loss=FRACTION,
        delay=distributions,
        request_outage=_SPAN,
        ack_outage=_SPAN,
        retention=_TICKS,
        reset_at=_COUNT,
        receiver=receiver,
    )


class _Schema:
    """Policies and distributions stand once each, and points refer to them by position."""

    def __init__(self, rules: str, version: int, stored: Json) -> None:
        if rules not in (model.RULES, service.RULES, *service.EARLIER_RULES):
            raise ValueError(f"its rules, {rules!r}, are unknown; a later release may have them")
        timed = rules != model.RULES
        self.policies = Table(
            _stack_codec(version) if timed else _POLICY, stored.get("policies", ())
        )
        self.distributions = Table(
            distribution_codec(version) if timed else DELAYS, stored.get("distributions", ())
        )
        self.point = record(
            ServicePoint if timed else TickPoint,
            setting=TEXT,
            swept=mapping(plain(int, float, str)),
            world=service_codec(self.distributions.reference, version)
            if timed
            else world_codec(self.distributions.reference),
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
            Reading, request=TEXT, summary=TEXT, distribution=self.distributions.reference
        )
        second = {"is_frozen": FLAG, "readings": many(reading), "assumptions": mapping(TEXT)}
        return first if version == 1 else first | second


def to_json(study: Study) -> Json:
    schema = _Schema(study.rules, study.format_version, {})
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
    schema = _Schema(model.RULES if version == 1 else stored["rules"], version, stored)
    fields = record(dict, **schema.fields(version)).read(stored)
    fields.setdefault("is_frozen", fields["scenarios"] is not None)
    tick = optional(FRACTION).read(stored["tick_seconds"])
    study = Study(tick=tick, format_version=version, **fields)
    _check_fits_together(study)
    return study


@lru_cache(maxsize=256)
def distribution_hash(distribution: Distribution | Delays, version: int = FORMAT_VERSION) -> str:
    codec = DELAYS if isinstance(distribution, Delays) else distribution_codec(version)
    return hash_json(codec.write(distribution))


@cache
def _physics_codec(timed: bool, version: int) -> Codec:
    hashed = Codec(lambda distribution: distribution_hash(distribution, version), str)
    if not timed:
        return record(dict, world=world_codec(hashed), policies=many(_POLICY))
    return record(dict, world=service_codec(hashed, version), policies=many(_stack_codec(version)))


def physics_json(point: Point, version: int = FORMAT_VERSION) -> Json:
    """All that a point's outcomes depend on, and none of its own or its policies' names."""
    stored: Json = _physics_codec(isinstance(point, ServicePoint), version).write(point)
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
    if not {limit.measure for limit in study.require} <= set(limitable(study.is_service)):
        raise ValueError("it limits an unknown measure")
    if (study.is_service and not study.tick) or (study.tick is not None and study.tick <= 0):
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
