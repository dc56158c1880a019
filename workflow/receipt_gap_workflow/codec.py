"""Explicit schemas for JSON. Stored fields are named, so a new one in a class changes no file."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple


class Codec(NamedTuple):
    """A pair of functions: from a value to JSON, and from JSON back to the value."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def plain(*kinds: type) -> Codec:
    """Return a codec for values that JSON already has, which refuses any other type."""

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
    """Return a codec that also allows None."""
    return Codec(
        lambda value: None if value is None else codec.write(value),
        lambda stored: None if stored is None else codec.read(stored),
    )


def later(make: Callable[[], Codec]) -> Codec:
    """Return a codec that is made when it is used, for a record that holds others of its kind."""
    return Codec(lambda value: make().write(value), lambda stored: make().read(stored))


def many(codec: Codec, build: Callable[[Any], Any] = tuple) -> Codec:
    """Return a codec for a sequence, which is read back with `build`."""
    return Codec(
        lambda values: [codec.write(value) for value in values],
        lambda stored: build([codec.read(item) for item in plain(list).read(stored)]),
    )


def mapping(codec: Codec) -> Codec:
    """Return a codec for a dictionary whose keys are text."""
    return Codec(
        lambda values: {key: codec.write(value) for key, value in values.items()},
        lambda stored: {key: codec.read(item) for key, item in plain(dict).read(stored).items()},
    )


def remembering(codec: Codec) -> Codec:
    """Return a codec that writes each object once, since a sweep's settings share their parts."""
    written: dict[int, tuple[Any, Any]] = {}

    def write(value: Any) -> Any:
        if id(value) not in written:
            written[id(value)] = value, codec.write(value)  # keeping it alive keeps its id unique
        return written[id(value)][1]

    return Codec(write, codec.read)


class Implied(NamedTuple):
    """The value of a field in a format that did not store it yet."""

    value: Any


def record(build: Callable[..., Any], /, **fields: Codec | Implied) -> Codec:
    """Return a codec for an object with these fields, which is read back with `build`."""
    stored_fields = {name: field for name, field in fields.items() if isinstance(field, Codec)}
    implied = {name: field.value for name, field in fields.items() if isinstance(field, Implied)}

    def write(value: Any) -> dict[str, Any]:
        return {name: codec.write(getattr(value, name)) for name, codec in stored_fields.items()}

    def read(stored: dict[str, Any]) -> Any:
        values = {name: codec.read(stored[name]) for name, codec in stored_fields.items()}
        return build(**implied, **values)

    return Codec(write, read)


class Table:
    """Values that stand once each in a file, and are referred to by position."""

    def __init__(self, codec: Codec, stored: Any = ()) -> None:
        self._codec, self._positions = codec, dict[Any, int]()
        self._values = [codec.read(row) for row in stored]
        reference = Codec(
            lambda value: self._positions.setdefault(value, len(self._positions)),
            lambda position: self._values[WHOLE.read(position)],
        )
        self.reference = remembering(reference)

    def rows(self) -> list[Any]:
        """Return the JSON of each value that has been referred to, in order of position."""
        return [self._codec.write(value) for value in self._positions]
