"""The service to probe, as its probe file describes it, and the requests that it is sent."""

import hmac
import json
import os
import ssl
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from time import time
from types import MappingProxyType
from typing import Any, Final, Literal, NamedTuple
from urllib.parse import urlencode

from receipt_gap_commands.probe.answers import AnswerRules
from receipt_gap_commands.probe.placeholders import Ids, Placeholders, uses_any
from receipt_gap_commands.probe.provider import Provider
from receipt_gap_commands.probe.verdicts import CheckName
from receipt_gap_commands.probe.wire import Function, HttpRequest

Headers = dict[str, str]
Command = Sequence[str] | Function  # A sequence holds the templates of a program's arguments.
# The values of these two types are keys of the probe file. A `body` is sent as JSON.
BodyKind = Literal["body", "form", "raw_body"]
FailurePoint = Literal["fail_after_effect", "fail_before_effect"]
AFTER_EFFECT: Final = "fail_after_effect"
BEFORE_EFFECT: Final = "fail_before_effect"


class RequestTemplate(NamedTuple):
    """A request that still has its placeholders in it."""

    method: str
    url: str
    headers: Headers
    body: Any = None
    body_kind: BodyKind = "body"

    def fill(self, placeholders: Placeholders, ids: Ids, tls: ssl.SSLContext | None) -> HttpRequest:
        """Return the request for one operation, with its body encoded."""
        if self.body is None:
            text = ""
        elif self.body_kind == "raw_body":
            text = placeholders.fill(self.body, ids)
        elif self.body_kind == "form":
            text = urlencode(list(_form_fields(placeholders.fill_json(self.body, ids))))
        else:
            text = json.dumps(placeholders.fill_json(self.body, ids))
        url = placeholders.fill(self.url, ids)
        headers = {name: placeholders.fill(value, ids) for name, value in self.headers.items()}
        return HttpRequest(self.method, url, headers, text.encode(errors="surrogateescape"), tls)


class SetupRequest(NamedTuple):
    """A request from `before`, such as a login, which is made ahead of each operation."""

    template: RequestTemplate
    save: dict[str, str]  # This maps a placeholder's name to the path of its value in the answer.


class EffectCounter(NamedTuple):
    """The URL, command or function from `effects`, which says how many effects there have been."""

    url: str | None = None
    command: Command = ()
    headers: Mapping[str, str] = MappingProxyType({})
    path: str = ""
    step: Fraction | None = None  # One effect moves a balance by this much.
    counts_by_operation: bool = False  # If it counts all effects, operations run one at a time.


class SignatureFormat(NamedTuple):
    """A way to sign a webhook with HMAC-SHA256. `Signature.headers` fills in its texts."""

    known_headers: tuple[str, ...]  # These header names imply this format.
    header_value: str
    signed_prefix: str = ""  # This is signed in front of the body.
    extra_headers: Mapping[str, str] = MappingProxyType({})


SIGNATURE_FORMATS = {
    "hex": SignatureFormat((), "{hex}"),
    "base64": SignatureFormat(("X-Shopify-Hmac-Sha256",), "{base64}"),
    "github": SignatureFormat(("X-Hub-Signature-256",), "sha256={hex}"),
    "stripe": SignatureFormat(("Stripe-Signature",), "t={time},v1={hex}", "{time}."),
    "slack": SignatureFormat(
        ("X-Slack-Signature",), "v0={hex}", "v0:{time}:", {"X-Slack-Request-Timestamp": "{time}"}
    ),
    "standard": SignatureFormat(
        ("Webhook-Signature", "Svix-Signature"),
        "v1,{base64}",
        "{key}.{time}.",
        {"{vendor}-Id": "{key}", "{vendor}-Timestamp": "{time}"},
    ),
}


class Signature(NamedTuple):
    """The probe file's `sign`. The secret still has its placeholders."""

    header: str
    secret: str
    format: str

    def headers(self, secret: str, body: bytes, key: str) -> dict[str, str]:
        """Return the headers that sign a body. Raise ValueError if the secret does not suit."""
        layout = SIGNATURE_FORMATS[self.format]
        secret_bytes = os.fsencode(secret)
        if self.format == "standard":
            secret_bytes = b64decode(secret_bytes.removeprefix(b"whsec_") + b"==")
        parts = {"time": int(time()), "key": key, "vendor": self.header.rpartition("-")[0]}
        message = layout.signed_prefix.format(**parts).encode() + body
        digest = hmac.digest(secret_bytes, message, "sha256")
        parts |= {"hex": digest.hex(), "base64": b64encode(digest).decode()}
        headers = {self.header: layout.header_value.format(**parts)}
        for name, value in layout.extra_headers.items():
            headers[name.format(**parts)] = value.format(**parts)
        return headers


class Variant(NamedTuple):
    """The ways in which a request differs from the plain one."""

    changed_body: bool = False
    second_caller: bool = False
    failure: FailurePoint | None = None
    new_key: bool = False

    def __str__(self) -> str:
        differences = {
            "the changed body": self.changed_body,
            "as the second caller": self.second_caller,
            "made to fail": self.failure,
            "under a new key": self.new_key,
        }
        return ", ".join(words for words, applies in differences.items() if applies)


PLAIN = Variant()


@dataclass(frozen=True)
class Target:
    """The contents of a probe file. Texts still have their placeholders, and times are in seconds.

    docs/probe-reference.md describes the keys from which these fields are read.
    """

    placeholders: Placeholders
    folder: Path  # Commands run here.
    urls: list[str]
    send_command: Command  # A target has either this or URLs.
    plain_request: RequestTemplate  # It has the key's header, and no URL.
    changed_body: Any
    principals: list[Headers]
    setup_requests: list[SetupRequest]
    signature: Signature | None
    tls: ssl.SSLContext | None
    answer_rules: AnswerRules
    refuses_repeats: bool
    may_want_quoted_key: bool
    counter: EffectCounter | None
    provider: Provider | None
    failure_headers: dict[FailurePoint, Headers]
    restart_command: Command
    retention: float | None
    named_checks: list[CheckName]  # If it is empty, the default checks run.
    patience: float
    states_patience: bool  # Otherwise `patience` is the default, and says nothing of the service.
    settle: float
    timeout: float
    copies: int
    rounds: int | None

    @property
    def sends_key(self) -> bool:
        """Whether requests carry {key}. If not, the service must use {operation} or {number}."""
        if self.signature and self.signature.format == "standard":
            return True  # That format sends the key as the message's ID.
        return uses_any(["key"], self.plain_request, self.urls, self.send_command, self.principals)

    def template(self, variant: Variant, node: int) -> RequestTemplate:
        """Return a variant of the request, addressed to a node. Node numbers wrap around."""
        caller_headers = self.principals[1 if variant.second_caller else 0]
        headers = self.plain_request.headers | caller_headers
        if variant.failure:
            headers |= self.failure_headers[variant.failure]
        return self.plain_request._replace(
            url=self.urls[node % len(self.urls)] if self.urls else "",
            headers=headers,
            body=self.changed_body if variant.changed_body else self.plain_request.body,
        )

    def request(self, variant: Variant, node: int, ids: Ids) -> HttpRequest:
        """Return a variant of the request for one operation, filled in and signed."""
        request = self.template(variant, node).fill(self.placeholders, ids, self.tls)
        if self.signature:
            secret = self.placeholders.fill(self.signature.secret, ids)
            request.headers.update(self.signature.headers(secret, request.body, ids["key"]))
        return request


def _form_fields(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Flatten a body into fields. Nested keys become a[b], as Stripe, Rails and PHP read them."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            yield from _form_fields(item, f"{name}[{key}]" if name else str(key))
    elif name:
        yield name, value
