"""The common ways in which a webhook is signed with HMAC-SHA256."""

import hmac
import os
from base64 import b64decode, b64encode
from collections.abc import Mapping
from time import time
from types import MappingProxyType
from typing import NamedTuple


class SignatureFormat(NamedTuple):
    """One sender's way to sign. Its texts are format strings that `Signature.headers` fills."""

    known_headers: tuple[str, ...]  # These header names imply this format.
    header_value: str
    signed_prefix: str = ""  # This is signed in front of the body.
    extra_headers: Mapping[str, str] = MappingProxyType({})


FORMATS = {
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


def default_format(header: str) -> str:
    """Return the name of the format that a well-known header implies, and otherwise `hex`."""
    return next((name for name, known in FORMATS.items() if header in known.known_headers), "hex")


class Signature(NamedTuple):
    """The probe file's `sign`. The secret still has its placeholders."""

    header: str
    secret: str
    format: str

    def headers(self, secret: str, body: bytes, key: str) -> dict[str, str]:
        """Return the headers that sign a body. Raise ValueError if the secret does not suit."""
        layout = FORMATS[self.format]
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
