"""Explicit schemas for JSON. Stored fields are named, so a new one in a class changes no file."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple


class Codec(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def plain(*kinds: type) -> Codec:
    def read(stored: Any) -> Any:
        if type(stored) not in kinds:
            raise ValueError(f"{stored!r:.40} has the wrong type")
        return stored

    return Codec(lambda value: value, read)


WHOLE, TEXT, FLAG, NUMBER = plain(int), plain(str), plain(bool), plain(int, float)
_WHOLE_OR_TEXT = plain(int, str)
EXACT = Codec(
    lambda value: int(value) if value.denominator == 1 else str(value),
    lambda stored: stored if type(stored) is int else Fraction(TEXT.read(stored)),
)
FRACTION = Codec(EXACT.write, lambda stored: Fraction(_WHOLE_OR_TEXT.read(stored)))


def optional(codec: Codec) -> Codec:
    return Codec(
        lambda value: None if value is None else codec.write(value),
        lambda stored: None if stored is None else codec.read(stored),
    )


def later(make: Callable[[], Codec]) -> Codec:
    """For a record that holds others of its own kind."""
    return Codec(lambda value: make().write(value), lambda stored: make().read(stored))


def many(codec: Codec, build: Callable[[Any], Any] = tuple) -> Codec:
    return Codec(
        lambda values: [codec.write(value) for value in values],
        lambda stored: build([codec.read(item) for item in plain(list).read(stored)]),
    )


def mapping(codec: Codec) -> Codec:
    return Codec(
        lambda values: {key: codec.write(value) for key, value in values.items()},
        lambda stored: {key: codec.read(item) for key, item in plain(dict).read(stored).items()},
    )


class Implied(NamedTuple):
    """In place of a field's codec, in a format from before the field."""

    value: Any


def record(build: Callable[..., Any], /, **fields: Codec | Implied) -> Codec:
    kept = {name: own for name, own in fields.items() if isinstance(own, Codec)}
    implied = {name: own.value for name, own in fields.items() if isinstance(own, Implied)}
    return Codec(
        lambda value: {name: own.write(getattr(value, name)) for name, own in kept.items()},
        lambda stored: build(**implied, **{n: own.read(stored[n]) for n, own in kept.items()}),
    )


class Table:
    """Values that stand once each in a file, and are referred to by position."""

    def __init__(self, codec: Codec, stored: Any = ()) -> None:
        self._codec, self._positions = codec, dict[Any, int]()
        self._values = [codec.read(row) for row in stored]
        self.reference = Codec(
            lambda value: self._positions.setdefault(value, len(self._positions)),
            lambda position: self._values[WHOLE.read(position)],
        )

    def rows(self) -> list[Any]:
        return [self._codec.write(value) for value in self._positions]
