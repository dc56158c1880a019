"""The service model's worlds and stacks in JSON, as their declarations say."""

from functools import lru_cache
from typing import Any

from receipt_gap import fields
from receipt_gap.fields import Kind, declarations
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow import codec
from receipt_gap_workflow.codec import Codec, Implied
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.study.measures import ORIGINAL_NAMES
from receipt_gap_workflow.text import Json

_MOST_VALUES_SHOWN = 16


@lru_cache(maxsize=256)
def _record(of: Any, distributions: Codec, version: int) -> Codec:
    """A field that a format did not have is not written, and is read as what it then was."""
    parts: dict[str, Codec | Implied] = {}
    for field in declarations(of):
        if field.since > version:
            parts[field.name] = Implied(field.before)
            continue
        of_value = _codec(field.kind, of, distributions, version)
        may_be_none = field.default is None or field.kind.none
        parts[field.name] = codec.optional(of_value) if may_be_none else of_value
    return codec.record(of, **parts)


def _codec(kind: Kind, within: Any, distributions: Codec, version: int) -> Codec:
    match kind:
        case fields.Custom(stored):
            return _codec(stored, within, distributions, version)
        case fields.Count() | fields.Duration(is_whole=True):
            return codec.WHOLE
        case fields.Duration():
            return codec.EXACT
        case fields.Number():
            return codec.FRACTION
        case fields.Flag():
            return codec.FLAG
        case fields.Times():
            return distributions
        case fields.Many(each):
            return codec.many(_codec(each, within, distributions, version))
        case fields.Part(of):
            return _record(of, distributions, version)
        case fields.Itself():
            return codec.later(lambda: _record(within, distributions, version))
    return codec.TEXT


def distribution_codec(version: int) -> Codec:
    """Return the codec of a distribution, in results of that format."""
    return _record(Distribution, codec.TEXT, version)


def world_codec(distributions: Codec, version: int) -> Codec:
    """Return the codec of a world, which stores its times with the codec `distributions`."""
    return _record(ServiceWorld, distributions, version)


def policy_codec(distributions: Codec, version: int) -> Codec:
    """Return the codec of a policy, which stores its times with the codec `distributions`."""
    return _record(Stack, distributions, version)


@lru_cache(maxsize=8)
def _in_brief(version: int) -> Codec:
    @lru_cache(maxsize=256)
    def brief(distribution: Distribution) -> Json:
        whole: Json = distribution_codec(version).write(distribution)
        if len(distribution.ticks) <= _MOST_VALUES_SHOWN:
            return whole
        return {"kind": distribution.kind, "sha256": hash_json(whole)}

    return Codec(brief, str)


def controls(world: ServiceWorld, version: int) -> Json:
    """Return every parameter under the original's names, with a hash for a long distribution."""
    values = world_codec(_in_brief(version), version).write(world)
    values |= {name: float(getattr(world, name)) for name in ("request_loss", "ack_loss")}
    return {ORIGINAL_NAMES.get(name, name): value for name, value in values.items()}
