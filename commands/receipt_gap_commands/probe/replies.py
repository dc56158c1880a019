"""The stand-in's replies, and their encoding in the format that each request expects.

A client that cannot parse an error may give up, where it would have retried a real one.
"""

import re
from collections.abc import Mapping
from http import HTTPStatus
from types import MappingProxyType
from typing import Any, NamedTuple
from uuid import uuid4

from werkzeug import Request, Response

from receipt_gap_commands.probe.answers import as_text
from receipt_gap_commands.probe.placeholders import Placeholders

_ERROR_MESSAGE = "the stand-in fails on purpose"
_TOKEN_FIELDS = {
    "access_token": "stand-in",
    "token": "stand-in",
    "token_type": "Bearer",
    "expires_in": 3600,
}
# These AWS services answer in XML even when a request has no body, or a body of another kind.
_AWS_XML_SERVICES = ("s3", "route53", "cloudfront")
_EMPTY_CBOR_MAP = b"\xa0"


class Reply(NamedTuple):
    """What the stand-in sends back. The body is a JSON value, or text to send as it is."""

    status: int
    body: Any
    headers: Mapping[str, str] = MappingProxyType({})
    is_users_body: bool = False  # If so, it is never translated to another format.

    def with_fresh_id(self) -> "Reply":
        """Return the reply with a new ID in place of each {id} in its body."""
        return self._replace(body=Placeholders().fill_json(self.body, {"id": uuid4().hex}))

    def with_token(self) -> "Reply":
        """Return the reply with the fields that a client usually reads after logging in."""
        if not isinstance(self.body, dict):
            return self
        return self._replace(body=_TOKEN_FIELDS | self.body)


DEFAULT_REPLY = Reply(200, {"id": "{id}", "status": "succeeded"})


def error_reply(status: int) -> Reply:
    """Return a reply with this status, whose body says that the failure is deliberate."""
    return Reply(status, {"error": {"message": _ERROR_MESSAGE}})


def encode(reply: Reply, request: Request) -> Response:
    """Return a reply as JSON, or as XML or CBOR if the request expects that."""
    body: str | bytes
    headers = {}
    if reply.is_users_body:
        content_type, body = "application/json", as_text(reply.body)
    elif request.headers.get("Smithy-Protocol") == "rpc-v2-cbor":
        content_type, body = "application/cbor", _EMPTY_CBOR_MAP
        headers["Smithy-Protocol"] = "rpc-v2-cbor"
    elif _expects_xml(request):
        content_type, body = "text/xml", _xml_body(reply.status, request)
    else:
        content_type, body = "application/json", as_text(reply.body)
    return Response(body, reply.status, {"Content-Type": content_type, **headers, **reply.headers})


def _aws_service(request: Request) -> str:
    """Return the service that a request's AWS signature names, or an empty string."""
    match = re.search(r"/([\w-]+)/aws4_request", request.headers.get("Authorization", ""))
    return match[1] if match else ""


def _query_action(request: Request) -> str:
    """Return the action of a request in AWS's query protocol, or an empty string."""
    action = request.values.get("Action", "")
    return action if "Version" in request.values and action.isalnum() else ""


def _expects_xml(request: Request) -> bool:
    accepted = request.headers.get("Accept", "")
    if "json" in accepted:
        return False
    if _query_action(request) or _aws_service(request) in _AWS_XML_SERVICES:
        return True
    asks_for_xml = "xml" in accepted and "*/*" not in accepted
    return asks_for_xml or request.get_data().lstrip().startswith(b"<")


def _xml_body(status: int, request: Request) -> str:
    """Return a body in the layout that AWS uses for this service. Other readers need only XML."""
    if status < 400:
        action = _query_action(request)
        return f"<{action}Response><{action}Result/></{action}Response>"
    # AWS's clients recognise throttling by this code, and not by the status.
    code = "Throttling" if status == 429 else HTTPStatus(status).phrase.replace(" ", "")
    error = f"<Error><Code>{code}</Code><Message>{_ERROR_MESSAGE}</Message></Error>"
    match _aws_service(request):
        case "s3":
            return error
        case "ec2":
            return f"<Response><Errors>{error}</Errors></Response>"
        case _:
            return f"<ErrorResponse>{error}</ErrorResponse>"
