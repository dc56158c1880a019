"""What a service answered, and what that means."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

TIMED_OUT, DROPPED, UNREACHABLE = "no answer in time", "the connection was dropped", "no connection"
_ERROR_FIELD = re.compile("err|detail|message|reason|title|code", re.IGNORECASE)


class Answer(NamedTuple):
    status: int  # 0 if there was none, and then `problem` says why
    body: bytes
    problem: str
    sent: float
    ended: float
    seconds: float  # that the service took, without the network's round trip
    headers: Mapping[str, str] = MappingProxyType({})  # in lower case
    is_success: bool = False
    is_refusal: bool = False

    @property
    def _says_something(self) -> bool:
        """Two empty bodies are alike, and that shows nothing."""
        return self.body.strip() not in (b"", b"{}", b"[]", b"null", b'""')

    def replays(self, first: "Answer") -> bool:
        """Whether it is that answer again, perhaps with a mark or as a 409."""
        if not self.status or self.status not in (first.status, 409):
            return False
        if self.body == first.body:
            return self._says_something or self.status == first.status
        return _has_fields_of(self.body, first.body, repr)

    def is_shaped_like(self, other: "Answer") -> bool:
        """Whether it could be the same answer for another operation."""
        if _parsed(other.body):
            return _has_fields_of(self.body, other.body, _shape)
        return self._says_something and _shape(self.body) == _shape(other.body)

    def __str__(self) -> str:
        return self.problem or f"{self.status} {self.body.decode(errors='replace')}"


class Rule(NamedTuple):
    """Every part that is given must fit."""

    statuses: Sequence[int] = ()
    has: str = ""
    value: str | None = None

    def fits(self, answer: Answer) -> bool:
        if self.statuses and answer.status not in self.statuses:
            return False
        found = field(answer.body, self.has) if self.has else True
        return bool(found) if self.value is None else as_text(found) == self.value


class Meanings(NamedTuple):
    success: Rule | None = None
    refused: Rule | None = None
    same: Sequence[str] | None = None  # the fields that name what was made

    def judged(self, answer: Answer) -> Answer:
        status = answer.status
        is_success = status // 100 == 2 or status == 303  # See Other: here is what was made
        is_refusal = bool(status and self.refused and self.refused.fits(answer))
        if self.success:
            is_success = (is_success or bool(self.success.statuses)) and self.success.fits(answer)
        elif is_refusal:
            is_success = False
        # A rate limit or a timeout says nothing about the key.
        is_refusal |= status // 100 == 4 and status not in (408, 429)
        return answer._replace(is_success=is_success, is_refusal=is_refusal and not is_success)

    def names(self, answer: Answer) -> dict[str, Any]:
        """What a success says was made. A field that the file did not ask for may be absent."""
        if self.same is not None:
            return {path: field(answer.body, path) for path in self.same}
        within = self.success.has if self.success else ""
        found = {path: field(answer.body, path) for path in ("id", "data.id", f"{within}.id")}
        if answer.status in (201, 303):
            found["Location"] = urlsplit(answer.headers.get("location", "")).path or None
        return {path: value for path, value in found.items() if value is not None}


def field(body: bytes | str, path: str) -> Any:
    """The value at a path into JSON, such as data.items[0].id. It is None if there is none."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        found = json.loads(body)
        for step in re.findall(r"[^./\[\]]+", path.lstrip("$")):
            found = found[int(step) if isinstance(found, list) else step]
        return found
    return None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _has_fields_of(body: bytes, other: bytes, view: Callable[[object], str]) -> bool:
    own, theirs = _parsed(body), _parsed(other)
    if not theirs or not own.keys() >= theirs.keys():
        return False
    adds_an_error = any(_ERROR_FIELD.search(name) for name in own.keys() - theirs.keys())
    return not adds_an_error and all(view(own[name]) == view(theirs[name]) for name in theirs)


def _shape(value: object) -> str:
    """Without IDs, counts and times: any word that has a digit, or letters of mixed case."""
    return re.sub(r"[\w-]*(\d|[a-z][A-Z])[\w-]*", "#", repr(value)[:2000])


def _parsed(body: bytes) -> dict[str, Any]:
    return found if isinstance(found := field(body, ""), dict) else {}
