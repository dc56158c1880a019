"""A service's answers, and the rules that classify each as a success, a refusal or a replay."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

TIMED_OUT = "no answer in time"
DROPPED = "the connection was dropped"
UNREACHABLE = "no connection"
_ERROR_FIELD = re.compile("err|detail|message|reason|title|code", re.IGNORECASE)


class Answer(NamedTuple):
    """The result of one request. If no answer came, the status is 0 and `problem` says why."""

    status: int
    body: bytes
    problem: str
    sent_at: float
    ended_at: float
    service_seconds: float  # This leaves out the network's round trip.
    headers: Mapping[str, str] = MappingProxyType({})  # The names are in lower case.
    is_success: bool = False
    is_refusal: bool = False
    is_from_command: bool = False  # If so, no server gave the status, and it is not shown.

    @property
    def _has_content(self) -> bool:
        """Whether the body is worth comparing. Two empty bodies match, which proves nothing."""
        return self.body.strip() not in (b"", b"{}", b"[]", b"null", b'""')

    def replays(self, first: "Answer") -> bool:
        """Return whether this repeats the first answer, perhaps with extra fields or as a 409."""
        if not self.status or self.status not in (first.status, 409):
            return False
        if self.body == first.body:
            return self._has_content or self.status == first.status
        return _has_fields_of(self.body, first.body, repr)

    def is_shaped_like(self, other: "Answer") -> bool:
        """Return whether the two bodies match, apart from their IDs, counts and times."""
        if _json_object(other.body):
            return _has_fields_of(self.body, other.body, _shape)
        return self._has_content and _shape(self.body) == _shape(other.body)

    def __str__(self) -> str:
        text = self.body.decode(errors="replace")
        if self.is_from_command:
            return f"{'done' if self.status == 200 else 'failed:'} {text}"
        return self.problem or f"{self.status} {text}"


class AnswerPattern(NamedTuple):
    """A condition from the probe file's `answers`, on the status and on one field of the body."""

    statuses: Sequence[int] = ()
    path: str = ""
    value: str | None = None

    def matches(self, answer: Answer) -> bool:
        """Return whether the answer meets every part of the condition that was given."""
        if self.statuses and answer.status not in self.statuses:
            return False
        actual = json_field(answer.body, self.path) if self.path else True
        return bool(actual) if self.value is None else as_text(actual) == self.value


class AnswerRules(NamedTuple):
    """How to interpret a service's answers. With no patterns, the status alone decides."""

    success: AnswerPattern | None = None
    refused: AnswerPattern | None = None
    identifier_paths: Sequence[str] | None = None  # This is the probe file's `same`.

    def classify(self, answer: Answer) -> Answer:
        """Return the answer with `is_success` and `is_refusal` set. At most one is true."""
        status = answer.status
        is_success = status // 100 == 2 or status == 303  # A 303 points to what was created.
        is_refusal = bool(status and self.refused and self.refused.matches(answer))
        if self.success:
            is_success = is_success or bool(self.success.statuses)
            is_success = is_success and self.success.matches(answer)
        elif is_refusal:
            is_success = False
        # A rate limit or a timeout says nothing about the key.
        is_refusal |= status // 100 == 4 and status not in (408, 429)
        return answer._replace(is_success=is_success, is_refusal=is_refusal and not is_success)

    def identifiers(self, answer: Answer) -> dict[str, object]:
        """Return the fields that identify the resource which a success created, by their paths.

        A missing field is None if the probe file asked for it, and is otherwise left out.
        """
        if self.identifier_paths is not None:
            return {path: json_field(answer.body, path) for path in self.identifier_paths}
        usual_paths = ["id", "data.id"]
        if self.success and self.success.path:
            usual_paths.append(f"{self.success.path}.id")
        values = {path: json_field(answer.body, path) for path in usual_paths}
        if answer.status in (201, 303):
            values["Location"] = urlsplit(answer.headers.get("location", "")).path or None
        return {path: value for path, value in values.items() if value is not None}


def json_field(body: bytes | str, path: str) -> Any:
    """Return the value at a path into JSON, such as data.items[0].id, or None if it has none."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        value = json.loads(body)
        for step in re.findall(r"[^./\[\]]+", path.lstrip("$")):
            value = value[int(step) if isinstance(value, list) else step]
        return value
    return None


def as_text(value: object) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value)


def _has_fields_of(body: bytes, original: bytes, view: Callable[[object], str]) -> bool:
    """Return whether a body has all the original's fields, equal under `view`, and no new error."""
    fields, expected = _json_object(body), _json_object(original)
    if not expected or expected.keys() - fields.keys():
        return False
    if any(_ERROR_FIELD.search(name) for name in fields.keys() - expected.keys()):
        return False
    return all(view(fields[name]) == view(expected[name]) for name in expected)


def _shape(value: object) -> str:
    """Mask the IDs, counts and times in a value: each word with a digit, or with mixed case."""
    return re.sub(r"[\w-]*(\d|[a-z][A-Z])[\w-]*", "#", repr(value)[:2000])


def _json_object(body: bytes) -> dict[str, object]:
    parsed = json_field(body, "")
    return parsed if isinstance(parsed, dict) else {}
