"""Writing a resolved study as study.json, and reading one of any format."""

import json
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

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
    remembering,
)
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.readings import Reading
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.study.published import storing as published
from receipt_gap_workflow.study.requirements import limitable_in
from receipt_gap_workflow.study.service import storing as service
from receipt_gap_workflow.study.settings import (
    PUBLISHED,
    SERVICE,
    Model,
    PublishedSetting,
    ServiceSetting,
    Setting,
)
from receipt_gap_workflow.study.study import FORMAT_VERSION, Limit, Study
from receipt_gap_workflow.text import Json

_SEEDS = Codec(
    lambda seeds: {"first": seeds.start, "count": len(seeds)},
    lambda stored: range(stored["first"], stored["first"] + stored["count"]),
)
_SWEPT = mapping(plain(int, float, str))


class _Storage(NamedTuple):
    """How one model's settings are stored. Each codec is made for a format of results."""

    setting: Callable[..., Setting]
    distribution: Callable[[int], Codec]
    world: Callable[[Codec, int], Codec]  # given the codec of its distributions
    policy: Callable[[Codec, int], Codec]
    controls: Callable[[Any, Study], Json]  # of a world
    needs_tick: bool


_STORAGE = {
    PUBLISHED: _Storage(
        PublishedSetting,
        lambda _: published.DELAYS,
        lambda distributions, _: published.world_codec(distributions),
        lambda _, __: published.POLICY,
        lambda world, study: published.controls(world, every=study.tick is not None),
        needs_tick=False,
    ),
    SERVICE: _Storage(
        ServiceSetting,
        service.distribution_codec,
        service.world_codec,
        service.policy_codec,
        lambda world, study: service.controls(world, study.format_version),
        needs_tick=True,
    ),
}


class _Schema:
    """The codecs of one file, in which settings refer to policies and distributions by position."""

    def __init__(self, model: Model, version: int, stored: Json) -> None:
        storage = _STORAGE[model]
        self._version, self._make_setting = version, storage.setting
        self.distributions = Table(storage.distribution(version), stored.get("distributions", ()))
        times = self.distributions.reference
        self.policies = Table(storage.policy(times, version), stored.get("policies", ()))
        self._world = remembering(storage.world(times, version))
        self._policies = many(self.policies.reference)

    def _write_setting(self, setting: Setting) -> Json:
        return {
            "setting": setting.name,
            "swept": setting.swept,
            "world": self._world.write(setting.world),
            "policies": self._policies.write(setting.policies),
        }

    def _read_setting(self, stored: Json) -> Setting:
        return self._make_setting(
            TEXT.read(stored["setting"]),
            _SWEPT.read(stored["swept"]),
            self._world.read(stored["world"]),
            self._policies.read(stored["policies"]),
        )

    def fields(self) -> dict[str, Codec]:
        """Return the codec of each field that this format has, under its name in the file."""
        fields = {
            "name": TEXT,
            "seeds": _SEEDS,
            "points": many(Codec(self._write_setting, self._read_setting)),
            "compare": many(many(TEXT)),
            "require": many(record(Limit, measure=TEXT, side=TEXT, bound=NUMBER)),
            "trajectories": many(_SEEDS),
            "expect_sha256": optional(TEXT),
            "scenarios": optional(plain(dict)),
        }
        if self._version >= 2:
            reading = record(
                Reading,
                request=TEXT,
                summary=TEXT,
                distribution=self.distributions.reference,
                gap=TEXT if self._version >= 4 else Implied(""),
            )
            fields |= {"is_frozen": FLAG, "readings": many(reading), "assumptions": mapping(TEXT)}
        if self._version >= 3:
            fields["configs"] = mapping(plain(dict))
        return fields


def to_json(study: Study) -> Json:
    """Return the content of the study's study.json, in the study's own format."""
    schema = _Schema(study.model, study.format_version, {})
    values = vars(study) | {"points": study.settings}
    return {
        "format_version": study.format_version,
        "rules": study.rules,
        "tick_seconds": str(study.tick) if study.tick else None,
        **{name: codec.write(values[name]) for name, codec in schema.fields().items()},
        "policies": schema.policies.rows(),
        "distributions": schema.distributions.rows(),
    }


def from_json(stored: Json) -> Study:
    """Read the content of a study.json. `read_stored` turns its exceptions into messages."""
    version = stored["format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"its format version is {version}, and this release reads up to {FORMAT_VERSION}; "
            "a later release may have written it"
        )
    rules = PUBLISHED.rules[0] if version == 1 else stored["rules"]
    model = next((model for model in _STORAGE if rules in model.rules), None)
    if not model:
        raise ValueError(f"its rules, {rules!r}, are unknown; a later release may have them")
    fields = record(dict, **_Schema(model, version, stored).fields()).read(stored)
    fields["settings"] = fields.pop("points")
    fields.setdefault("is_frozen", fields["scenarios"] is not None)
    tick = optional(FRACTION).read(stored["tick_seconds"])
    study = Study(tick=tick, format_version=version, stored_rules=rules, **fields)
    _check_fits_together(study)
    return study


def _check_fits_together(study: Study) -> None:
    names, keys = study.policy_names, list(study.settings[0].swept)
    for seeds in (study.seeds, *study.trajectories):
        if not seeds or seeds[0] < 0 or seeds[-1] > RANGES["seed"][1]:
            raise ValueError("its seeds are out of range")
    for setting in study.settings:
        if [policy.name for policy in setting.policies] != names or list(setting.swept) != keys:
            raise ValueError("its settings differ in their policies or their swept keys")
    pairs_exist = all(len(pair) == 2 and len(set(pair) & set(names)) == 2 for pair in study.compare)
    if not names or not pairs_exist:
        raise ValueError("it lacks a policy that it needs")
    if len(set(names)) < len(names):
        raise ValueError("two of its policies have the same name")
    if not {limit.measure for limit in study.require} <= set(limitable_in(study.settings)):
        raise ValueError("it limits an unknown measure")
    lacks_tick = study.tick is None and _STORAGE[study.model].needs_tick
    if lacks_tick or (study.tick is not None and study.tick <= 0):
        raise ValueError("its tick has no length")


def is_stored(path: Path) -> bool:
    """Return whether this is a run's study.json. A user's study file may have that name too."""
    return path.is_file() and b'"format_version"' in path.read_bytes()


def read_stored(path: Path) -> Study:
    """Read a study.json, or refuse it with the reason."""
    try:
        return from_json(json.loads(path.read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: cannot be read as a resolved study: {cause}") from None


def controls(study: Study, setting: Setting) -> Json:
    """Return a setting's parameters as results.json lists them."""
    return _STORAGE[study.model].controls(setting.world, study)


@cache
def _unnamed_codecs(model: Model, version: int) -> tuple[Codec, Codec]:
    """Return codecs that write a world, and a policy without its name, to be hashed."""
    storage = _STORAGE[model]
    write_times = storage.distribution(version).write
    times = Codec(lru_cache(maxsize=256)(lambda each: hash_json(write_times(each))), str)
    write_policy = storage.policy(times, version).write
    return storage.world(times, version), Codec(lambda each: write_policy(each) | {"name": ""}, str)


def world_hash(study: Study, setting: Setting) -> str:
    """Return a short hash that tells a setting from another study's of the same name."""
    world, policy = _unnamed_codecs(study.model, study.format_version)
    policies = [policy.write(each) for each in setting.policies]
    parameters = {"world": world.write(setting.world), "policies": policies}
    return hash_json([parameters, study.policy_names])[:12]


def parameter_hashes(study: Study) -> list[list[str]]:
    """Return, for each setting, hashes of all that its outcomes depend on. No name is in them."""
    world, policy = _unnamed_codecs(study.model, FORMAT_VERSION)
    hash_world = remembering(Codec(lambda each: hash_json(world.write(each)), str)).write
    hash_policy = remembering(Codec(lambda each: hash_json(policy.write(each)), str)).write
    return [
        [hash_world(setting.world), *map(hash_policy, setting.policies)]
        for setting in study.settings
    ]
