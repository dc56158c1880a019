"""The service to probe, and the requests that it is sent."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from receipt_gap_commands.probe.environment import Environment
from receipt_gap_commands.probe.wire import Request

FORM = "application/x-www-form-urlencoded"
Headers = dict[str, str]


class Effects(NamedTuple):
    url: str | None
    command: list[str]
    headers: Headers
    path: list[str]

    @property
    def counts_by_operation(self) -> bool:
        """Otherwise it counts all effects, so only one operation may be under way."""
        return "{operation}" in repr(self)


class Variant(NamedTuple):
    """How a request differs from the plain one."""

    changed: bool = False
    principal: int = 0
    fails: bool = False
    new_key: bool = False

    def __str__(self) -> str:
        words = ("the changed body", "as the second caller", "made to fail", "under a new key")
        return ", ".join(word for word, applies in zip(words, self, strict=True) if applies)


@dataclass(frozen=True)
class Target:
    """Its texts are templates. Times are in seconds."""

    environment: Environment
    folder: Path  # in which commands run
    urls: list[str]
    method: str
    headers: Headers  # with the key's own
    is_form: bool
    body: Any
    changed_body: Any
    principals: list[Headers]
    effects: Effects
    fail_after_effect: Headers
    restart: list[str]
    retention: float | None
    named_checks: list[str] | None
    patience: float
    settle: float
    timeout: float
    copies: int
    rounds: int

    def request(self, variant: Variant, node: int, fill: Callable[[str], str]) -> Request:
        body = _filled(self.changed_body if variant.changed else self.body, fill)
        headers = self.headers | self.principals[variant.principal]
        headers |= self.fail_after_effect if variant.fails else {}
        text = urlencode(list(_form_fields(body))) if self.is_form else json.dumps(body)
        return Request(
            self.method,
            fill(self.urls[node % len(self.urls)]),
            _filled(headers, fill),
            b"" if body is None else text.encode(),
        )


def _filled(value: Any, fill: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _filled(own, fill) for key, own in value.items()}
    if isinstance(value, list):
        return [_filled(own, fill) for own in value]
    return fill(value) if isinstance(value, str) else value


def _form_fields(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Nested keys are written a[b], as Stripe, Rails and PHP read them."""
    if isinstance(value, dict | list):
        for key, own in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _form_fields(own, f"{name}[{key}]" if name else str(key))
    elif name:
        yield name, value
