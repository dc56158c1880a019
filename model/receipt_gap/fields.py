"""The declaration of a study's fields, each with its kind, limits, default and meaning.

A field is declared once, with `declared(...)` in a dataclass. Reading, sweeping, storing, hashing,
describing, the JSON Schema and the reference tables in the docs all follow from that.
"""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple, get_args

from receipt_gap.model import MAX_TICKS

MAX_COUNT = 10**15
REQUIRED: Any = MISSING
NO_LIMIT = ("unlimited", "none", "never")


@dataclass(frozen=True, kw_only=True)
class Kind:
    """The type of a declared field, with the limits on its values."""

    none: tuple[str, ...] = ()  # the words that a file may give for None


@dataclass(frozen=True)
class Count(Kind):
    """A whole number."""

    low: int = 0
    high: int = MAX_COUNT


@dataclass(frozen=True)
class Duration(Kind):
    """A time in ticks. It is an exact fraction, unless `is_whole`."""

    low: int = 0
    high: int = MAX_TICKS
    is_whole: bool = False


@dataclass(frozen=True)
class Number(Kind):
    """An exact fraction, such as a chance or a factor."""

    low: Fraction | int = 0
    high: int = 1


@dataclass(frozen=True)
class Flag(Kind):
    """A boolean, with the two words that a file gives for it."""

    yes: str = "yes"
    no: str = "no"


@dataclass(frozen=True)
class Text(Kind):
    """A string."""


@dataclass(frozen=True)
class Choice(Kind):
    """One of a fixed set of words. By default, they are those of the field's `Literal` type."""

    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Part(Kind):
    """A nested object of class `of`, whose fields are declared in turn."""

    of: Any


@dataclass(frozen=True)
class Itself(Kind):
    """A nested object of the class that has this field, which cannot yet be named."""


@dataclass(frozen=True)
class Many(Kind):
    """A list of values of one kind."""

    each: Kind


@dataclass(frozen=True)
class Times(Kind):
    """A distribution of times."""


@dataclass(frozen=True)
class Custom(Kind):
    """A value that has a special reader.

    `stored` is its kind once read, `written` says how a file gives it, and `parts` can be swept.
    """

    stored: Kind
    written: str
    parts: tuple[str, ...] = ()


CHANCE = Number(0, 1)


class Declared(NamedTuple):
    """Everything that is declared about one field. `about` is its sentence in the docs."""

    kind: Kind
    about: str
    key: str = ""  # its key in a file, if that differs from its name
    is_internal: bool = False  # whether it is only stored, and no file can give it
    absent: str = ""  # what leaving it out means, where the default does not say
    says: str = ""  # how a description puts it, with {} for the value
    is_shared: bool = False  # whether setting it makes jobs share state
    since: int = 1  # the first format of results that stores it
    before: Any = MISSING  # its value in earlier formats, if that differs from its default
    name: str = ""
    default: Any = None


def declared(kind: Kind, default: Any, about: str, **options: Any) -> Any:
    """Declare a dataclass field. `options` are the other fields of `Declared`."""
    return field(default=default, metadata={"declared": Declared(kind, about, **options)})


def key_only(key: str, kind: Kind, about: str, **options: Any) -> Declared:
    """Declare a key that a reader turns into other fields. A class lists these in ALSO_TAKES."""
    return Declared(kind, about, key=key, **options)


@cache
def declarations(of: Any) -> tuple[Declared, ...]:
    """Return the declarations of a class's fields, with their names and defaults filled in."""
    completed = []
    for member in fields(of):
        given = member.metadata["declared"]
        completed.append(
            given._replace(
                kind=Choice(get_args(member.type)) if given.kind == Choice() else given.kind,
                name=member.name,
                key=given.key or member.name,
                default=member.default,
                before=member.default if given.before is MISSING else given.before,
            )
        )
    return tuple(completed)


def values_of(instance: object, of: type) -> dict[str, Any]:
    """Return an instance's value for each field that class `of` declares, by name."""
    return {member.name: getattr(instance, member.name) for member in declarations(of)}


@cache
def keys_of(of: Any) -> dict[str, Declared]:
    """Return the declarations of the keys that a file may give for a class, by key."""
    members = (*declarations(of), *getattr(of, "ALSO_TAKES", ()))
    return {member.key: member for member in members if not member.is_internal}


def sweepable(keys: Mapping[str, Declared]) -> Iterator[str]:
    """Yield each path that a sweep may vary, such as `backoff` and `backoff.base`."""
    for key, member in keys.items():
        yield key
        if isinstance(member.kind, Custom):
            yield from (f"{key}.{part}" for part in member.kind.parts)
        elif isinstance(member.kind, Part):
            yield from (f"{key}.{part}" for part in sweepable(keys_of(member.kind.of)))


def shares_anything(value: Any) -> bool:
    """Return whether an object sets any field that makes jobs share state."""
    return any(
        getattr(value, member.name) is not None for member in _shared_fields(value.__class__)
    )


@cache
def _shared_fields(of: Any) -> list[Declared]:
    return [
        member
        for member in declarations(of)
        if member.is_shared
        or (isinstance(member.kind, Part) and getattr(member.kind.of, "IS_SHARED", False))
    ]


class Checked:
    """A base for dataclasses that checks each declared field when an instance is made.

    Compiled code checks no bounds, so no value that is out of range may reach it.
    """

    def __post_init__(self) -> None:
        of: Any = type(self)
        for member in declarations(of):
            value = getattr(self, member.name)
            if value is not member.default:
                _check(member.key, member.kind, value)


def _check(key: str, kind: Kind, value: Any) -> None:
    if value is None:
        return
    match kind:
        case Count(low, high) | Number(low, high):
            check_range(key, value, low, high)
        case Duration(low, high):
            # A time is rounded to the nearest tick, so half a tick less than `low` is enough.
            check_range(key, value, low - Fraction(1, 2) if low else 0, high)
        case Choice(values) if value not in values:
            raise ValueError(f"{key} must be one of {', '.join(values)}, not {value!r}")
        case Many(each):
            for item in value:
                _check(key, each, item)
        case Custom(stored):
            _check(key, stored, value)


def check_range(name: str, value: Fraction | int, low: Fraction | int, high: int) -> None:
    """Raise a ValueError that names the value, unless it is from `low` to `high`."""
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {float(low):g} to {high:,}, not {float(value):g}")


def optional_part(of: type, about: str) -> Any:
    """Declare a nested object that is None by default, and is stored since format 3."""
    return declared(Part(of, none=("none",)), None, about, since=3)
