"""An HTTP server that stands in for a provider, to a service under a probe or to a client."""

import re
import select
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from threading import Event, Thread
from time import monotonic
from typing import Any, NamedTuple
from wsgiref.types import WSGIApplication

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from receipt_gap_commands.probe.answers import as_text, json_field
from receipt_gap_commands.probe.key_fields import fields_of
from receipt_gap_commands.probe.replies import DEFAULT_REPLY, Reply, encode, error_reply
from receipt_gap_commands.probe.wire import MAX_BYTES, ProbeError

_READ_ONLY_METHODS = ("GET", "HEAD", "OPTIONS")
_LOGIN_PATH = re.compile(r"/((access.?)?token|log.?in|sign.?in|authenticate)/?$", re.IGNORECASE)


class StandIn(NamedTuple):
    """The stand-in's settings, from a probe file's `provider` or from probe-client's options."""

    host: str = "127.0.0.1"
    port: int = 0
    effect: str = ""  # This is a method and a path, in which * matches anything.
    key_header: str = "Idempotency-Key"
    key_path: str = ""
    answer: Reply = DEFAULT_REPLY

    def is_effect(self, request: Request) -> bool:
        """Return whether a request asks for the effect that is being counted."""
        if not self.effect:
            return request.method not in _READ_ONLY_METHODS and not _is_login(request)
        return fnmatchcase(f"{request.method} {request.path}", self.effect)

    def key_of(self, request: Request) -> str | None:
        """Return a request's idempotency key, from its header, its body or its query."""
        if not self.key_path:
            return request.headers.get(self.key_header) or None
        key = json_field(request.get_data(), self.key_path)
        if key is None:
            key = fields_of(request).get(self.key_path)
        return None if key in (None, "") else as_text(key)

    @property
    def key_place(self) -> str:
        """Where the stand-in looks for the key, in words."""
        return f"the field {self.key_path}" if self.key_path else f"the header {self.key_header}"


def _is_login(request: Request) -> bool:
    return bool(_LOGIN_PATH.search(request.path)) or "grant_type" in fields_of(request)


@dataclass
class EffectCall:
    """One request for the effect, as the stand-in received it."""

    route: str  # This is the method and the path.
    body: bytes
    fields: Mapping[str, str]  # These are the values that could be a key, by their paths.
    key: str | None
    text: str  # This has the path, headers and body, in which to look for an operation's ID.
    connection: socket.socket
    arrived_at: float = field(default_factory=monotonic)
    ended_at: float | None = None
    has_disconnected: bool = False

    def hold(self, until: Event) -> None:
        """Block until the event is set or the client disconnects."""
        while not (until.is_set() or self.has_disconnected):
            try:
                readable, _, _ = select.select([self.connection], [], [], 0.005)
                self.has_disconnected = bool(readable) and not self.connection.recv(MAX_BYTES)
            except OSError:
                self.has_disconnected = True


class _QuietHandler(WSGIRequestHandler):
    def log(self, *_: Any) -> None:
        """Log nothing, so that the probe's report is the only output."""


CallHandler = Callable[[EffectCall], Reply | None]


def application_for(
    stand_in: StandIn, handle: CallHandler, other_requests: set[str]
) -> WSGIApplication:
    """Return the stand-in as a WSGI application.

    Each request for the effect goes to `handle`, and is dropped if that returns None. Any other
    request gets the usual answer, and its method and path are added to `other_requests`.
    """

    @Request.application
    def application(request: Request) -> Response:
        request.max_content_length = MAX_BYTES
        body = request.get_data()  # This comes first, since reading a form would use the body up.
        route = f"{request.method} {request.path}"
        if not stand_in.is_effect(request):
            other_requests.add(route)
            usual = stand_in.answer.with_fresh_id()
            return encode(usual.with_token() if _is_login(request) else usual, request)
        call = EffectCall(
            route=route,
            body=body,
            fields=fields_of(request),
            key=stand_in.key_of(request),
            text=f"{request.full_path} {request.headers} {body.decode(errors='replace')}",
            connection=request.environ["werkzeug.socket"],
        )
        reply = handle(call)
        call.ended_at = monotonic()
        if reply is None:
            with suppress(OSError):
                call.connection.shutdown(socket.SHUT_RDWR)
        return encode(reply or error_reply(500), request)

    return application


@contextmanager
def listening(stand_in: StandIn, application: WSGIApplication) -> Iterator[str]:
    """Serve on the stand-in's address in a background thread, and yield the server's URL."""
    host, port = stand_in.host, stand_in.port
    is_ipv6 = ":" in host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    try:  # The socket is bound here, because werkzeug would exit if the port were taken.
        listener = socket.create_server((host, port), family=family, backlog=256)
    except OSError as error:
        raise ProbeError(f"the stand-in cannot listen on {host}:{port}: {error}") from None
    with listener:
        server = make_server(
            host, 0, application, threaded=True, request_handler=_QuietHandler, fd=listener.fileno()
        )
        serving = Thread(target=server.serve_forever, args=[0.01], daemon=True)
        serving.start()
        try:
            url_host = f"[{host}]" if is_ipv6 else host
            yield f"http://{url_host}:{listener.getsockname()[1]}"
        finally:
            server.shutdown()
            serving.join()  # That thread closes the socket, and the next run may need its port.
