"""Declaring a field once: its kind, limits, default and meaning.

Reading, sweeping, storing, hashing, describing, the JSON Schema and the reference tables in the
docs all follow from the declaration.
"""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

from receipt_gap.model import MAX_TICKS

MAX_COUNT = 10**15
REQUIRED: Any = MISSING
NO_LIMIT = ("unlimited", "none", "never")


@dataclass(frozen=True, kw_only=True)
class Kind:
    none: tuple[str, ...] = ()  # the words that a file may give for None


@dataclass(frozen=True)
class Count(Kind):
    low: int = 0
    high: int = MAX_COUNT


@dataclass(frozen=True)
class Duration(Kind):
    """In ticks, which are exact unless `is_whole`."""

    low: int = 0
    high: int = MAX_TICKS
    is_whole: bool = False


@dataclass(frozen=True)
class Number(Kind):
    low: Fraction | int = 0
    high: int = 1


@dataclass(frozen=True)
class Flag(Kind):
    yes: str = "yes"
    no: str = "no"


@dataclass(frozen=True)
class Text(Kind):
    pass


@dataclass(frozen=True)
class Choice(Kind):
    values: tuple[str, ...]


@dataclass(frozen=True)
class Part(Kind):
    """A class whose own fields are declared."""

    of: Any


@dataclass(frozen=True)
class Itself(Kind):
    """The class that has this field, which cannot yet be named."""


@dataclass(frozen=True)
class Many(Kind):
    each: Kind


@dataclass(frozen=True)
class Times(Kind):
    """A distribution."""


@dataclass(frozen=True)
class Custom(Kind):
    """Has a reader of its own. `written` says how a file gives it, and `parts` can be swept."""

    stored: Kind
    written: str
    parts: tuple[str, ...] = ()


CHANCE = Number(0, 1)


class Declared(NamedTuple):
    kind: Kind
    about: str
    key: str = ""  # in a file, where that is not its name
    is_internal: bool = False  # it is stored, but no file gives it
    absent: str = ""  # what leaving it out means, where the default does not say
    says: str = ""  # how a description puts it, with {} for the value
    is_shared: bool = False  # whether giving it lets one job change what happens to another
    since: int = 1  # the first format of results that stores it
    before: Any = MISSING  # its value in earlier formats, where that is not its default
    name: str = ""
    default: Any = None


def declared(kind: Kind, default: Any, about: str, **more: Any) -> Any:
    return field(default=default, metadata={"declared": Declared(kind, about, **more)})


def key_only(key: str, kind: Kind, about: str, **more: Any) -> Declared:
    """A key of a file that is turned into other fields. A class lists these as ALSO_TAKES."""
    return Declared(kind, about, key=key, **more)


@cache
def declarations(of: Any) -> tuple[Declared, ...]:
    found = []
    for own in fields(of):
        given = own.metadata["declared"]
        before = own.default if given.before is MISSING else given.before
        key = given.key or own.name
        found.append(given._replace(name=own.name, key=key, default=own.default, before=before))
    return tuple(found)


@cache
def keys_of(of: Any) -> dict[str, Declared]:
    every = (*declarations(of), *getattr(of, "ALSO_TAKES", ()))
    return {own.key: own for own in every if not own.is_internal}


def sweepable(keys: Mapping[str, Declared]) -> Iterator[str]:
    for key, own in keys.items():
        yield key
        parts = own.kind.parts if isinstance(own.kind, Custom) else ()
        inner = sweepable(keys_of(own.kind.of)) if isinstance(own.kind, Part) else parts
        yield from (f"{key}.{part}" for part in inner)


def shares_anything(value: Any) -> bool:
    return any(getattr(value, own.name) is not None for own in _shared(value.__class__))


@cache
def _shared(of: Any) -> list[Declared]:
    return [
        own
        for own in declarations(of)
        if own.is_shared
        or (isinstance(own.kind, Part) and getattr(own.kind.of, "IS_SHARED", False))
    ]


class Checked:
    """Compiled code checks no bounds, so nothing out of range may reach it."""

    def __post_init__(self) -> None:
        of: Any = type(self)
        for own in declarations(of):
            value = getattr(self, own.name)
            if value is not own.default:
                _check(own.key, own.kind, value)


def _check(key: str, kind: Kind, value: Any) -> None:
    if value is None:
        return
    match kind:
        case Count(low, high) | Number(low, high):
            check_range(key, value, low, high)
        case Duration(low, high):
            check_range(key, value, low - Fraction(1, 2) if low else 0, high)
        case Choice(values) if value not in values:
            raise ValueError(f"{key} must be one of {', '.join(values)}, not {value!r}")
        case Many(each):
            for item in value:
                _check(key, each, item)
        case Custom(stored):
            _check(key, stored, value)


def check_range(name: str, value: Fraction | int, low: Fraction | int, high: int) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {float(low):g} to {high:,}, not {float(value):g}")


def optional_part(of: type, about: str) -> Any:
    return declared(Part(of, none=("none",)), None, about, since=3)
