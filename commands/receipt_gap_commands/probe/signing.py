"""The common ways in which a webhook is signed with HMAC-SHA256."""

import hmac
import os
from base64 import b64decode, b64encode
from collections.abc import Mapping
from time import time
from types import MappingProxyType
from typing import NamedTuple


class _Format(NamedTuple):
    headers: tuple[str, ...]  # that are known to use it
    value: str
    before_body: str = ""  # what is signed in front of it
    others: Mapping[str, str] = MappingProxyType({})  # headers that go with it


FORMATS = {
    "hex": _Format((), "{hex}"),
    "base64": _Format(("X-Shopify-Hmac-Sha256",), "{base64}"),
    "github": _Format(("X-Hub-Signature-256",), "sha256={hex}"),
    "stripe": _Format(("Stripe-Signature",), "t={time},v1={hex}", "{time}."),
    "slack": _Format(
        ("X-Slack-Signature",), "v0={hex}", "v0:{time}:", {"X-Slack-Request-Timestamp": "{time}"}
    ),
    "standard": _Format(
        ("Webhook-Signature", "Svix-Signature"),
        "v1,{base64}",
        "{key}.{time}.",
        {"{maker}-Id": "{key}", "{maker}-Timestamp": "{time}"},
    ),
}


def usual_format(header: str) -> str:
    return next((name for name, own in FORMATS.items() if header in own.headers), "hex")


class Signature(NamedTuple):
    header: str
    secret: str  # a template
    format: str

    def headers(self, secret: str, body: bytes, key: str) -> dict[str, str]:
        """Raises ValueError if the format cannot use this secret."""
        form, parts = FORMATS[self.format], {"time": int(time()), "key": key}
        raw = os.fsencode(secret)
        if self.format == "standard":
            raw = b64decode(raw.removeprefix(b"whsec_") + b"==")
        digest = hmac.digest(raw, form.before_body.format(**parts).encode() + body, "sha256")
        parts |= {"hex": digest.hex(), "base64": b64encode(digest).decode()}
        parts["maker"] = self.header.rpartition("-")[0]
        others = {name.format(**parts): own.format(**parts) for name, own in form.others.items()}
        return {self.header: form.value.format(**parts), **others}
