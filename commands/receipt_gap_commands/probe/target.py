"""The service to probe, and the requests that it is sent."""

import json
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from receipt_gap_commands.probe.answers import Meanings
from receipt_gap_commands.probe.environment import Environment, Ids
from receipt_gap_commands.probe.provider import Provider
from receipt_gap_commands.probe.signing import Signature
from receipt_gap_commands.probe.wire import Request

FORM = "application/x-www-form-urlencoded"
Headers = dict[str, str]


class Template(NamedTuple):
    """A request, with its placeholders still in it."""

    method: str
    url: str
    headers: Headers
    body: Any = None
    encoding: str = "body"  # or form, or raw_body

    def filled(self, environment: Environment, ids: Ids, trust: ssl.SSLContext | None) -> Request:
        if self.encoding == "raw_body":
            text = environment.filled(self.body, ids)
        else:
            body = environment.filled_json(self.body, ids)
            is_form = self.encoding == "form"
            text = urlencode(list(_form_fields(body))) if is_form else json.dumps(body)
        headers = {name: environment.filled(own, ids) for name, own in self.headers.items()}
        content = b"" if self.body is None else text.encode(errors="surrogateescape")
        return Request(self.method, environment.filled(self.url, ids), headers, content, trust)


class Before(NamedTuple):
    request: Template
    save: dict[str, str]  # by a placeholder's name, the path to its value


class Effects(NamedTuple):
    url: str | None
    command: list[str]
    headers: Headers
    path: str
    step: Fraction | None
    counts_by_operation: bool  # otherwise it counts all, so only one may be under way


class Variant(NamedTuple):
    """How a request differs from the plain one."""

    changed: bool = False
    principal: int = 0
    fails: str = ""  # the key of the file that has the headers
    new_key: bool = False

    def __str__(self) -> str:
        words = ("the changed body", "as the second caller", "made to fail", "under a new key")
        return ", ".join(word for word, applies in zip(words, self, strict=True) if applies)


PLAIN = Variant()
AFTER, BEFORE = "fail_after_effect", "fail_before_effect"


@dataclass(frozen=True)
class Target:
    """Its texts are templates. Times are in seconds."""

    environment: Environment
    folder: Path  # in which commands run
    urls: list[str]
    send: list[str]  # a command, in place of those
    plain: Template  # with the key's header, and no URL
    changed_body: Any
    principals: list[Headers]
    before: list[Before]
    signature: Signature | None
    trust: ssl.SSLContext | None
    meanings: Meanings
    refuses_repeats: bool
    may_want_quotes: bool
    effects: Effects | None
    provider: Provider | None
    failing: dict[str, Headers]  # by AFTER and BEFORE
    restart: list[str]
    retention: float | None
    named_checks: list[str] | None
    patience: float
    settle: float
    timeout: float
    copies: int
    rounds: int | None

    @property
    def sends_key(self) -> bool:
        """Otherwise the service has only {operation} or {number} to go by."""
        is_signed = self.signature is not None and self.signature.format == "standard"
        return is_signed or "{key}" in repr((self.plain, self.urls, self.send, self.principals))

    def template(self, variant: Variant, node: int) -> Template:
        headers = self.plain.headers | self.principals[variant.principal]
        return self.plain._replace(
            url=self.urls[node % len(self.urls)] if self.urls else "",
            headers=headers | self.failing.get(variant.fails, {}),
            body=self.changed_body if variant.changed else self.plain.body,
        )

    def request(self, variant: Variant, node: int, ids: Ids) -> Request:
        request = self.template(variant, node).filled(self.environment, ids, self.trust)
        if self.signature:
            secret = self.environment.filled(self.signature.secret, ids)
            request.headers.update(self.signature.headers(secret, request.body, ids["key"]))
        return request


def _form_fields(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Nested keys are written a[b], as Stripe, Rails and PHP read them."""
    if isinstance(value, dict | list):
        for key, own in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _form_fields(own, f"{name}[{key}]" if name else str(key))
    elif name:
        yield name, value
