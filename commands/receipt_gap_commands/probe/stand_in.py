"""A server that stands in for a provider, to a service under a probe or to a client."""

import json
import select
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from threading import Event, Thread
from time import monotonic
from types import MappingProxyType
from typing import Any, NamedTuple
from uuid import uuid4

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from receipt_gap_commands.probe import answers
from receipt_gap_commands.probe.environment import Environment
from receipt_gap_commands.probe.wire import MAX_BYTES, Trouble

_READ_ONLY = ("GET", "HEAD", "OPTIONS")


class Reply(NamedTuple):
    status: int
    body: Any  # JSON, in which {id} is fresh each time
    headers: Mapping[str, str] = MappingProxyType({})

    def fresh(self) -> "Reply":
        return self._replace(body=Environment().filled_json(self.body, {"id": uuid4().hex}))


def failure(status: int) -> Reply:
    return Reply(status, {"error": {"message": "the stand-in fails on purpose"}})


class StandIn(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 0
    effect: str = ""  # a method and a path, in which * is anything
    key_header: str = "Idempotency-Key"
    key_path: str = ""
    answer: Reply = Reply(200, {"id": "{id}", "status": "succeeded"})

    def is_effect(self, asked: Request) -> bool:
        if not self.effect:
            return asked.method not in _READ_ONLY
        return fnmatchcase(f"{asked.method} {asked.path}", self.effect)

    def key_of(self, asked: Request) -> str | None:
        if not self.key_path:
            return asked.headers.get(self.key_header) or None
        found = answers.field(asked.get_data(), self.key_path)
        found = asked.values.get(self.key_path) if found is None else found
        return None if found in (None, "") else answers.as_text(found)


@dataclass
class Call:
    """A request for the effect."""

    key: str | None
    text: str
    connection: socket.socket
    came: float = field(default_factory=monotonic)
    ended: float | None = None
    was_left: bool = False

    def hold(self, until: Event) -> None:
        """Or until its sender hangs up."""
        while not (until.is_set() or self.was_left):
            try:
                is_ready = select.select([self.connection], [], [], 0.005)[0]
                self.was_left = bool(is_ready) and not self.connection.recv(MAX_BYTES)
            except OSError:
                self.was_left = True


class _Quiet(WSGIRequestHandler):
    def log(self, *_: Any) -> None:
        """Only the probe speaks."""


@contextmanager
def listening(
    own: StandIn, handle: Callable[[Call], Reply | None], others: set[str]
) -> Iterator[str]:
    """Gives its URL. With no reply, a call is dropped. `others` gathers what else was asked."""

    @Request.application
    def application(asked: Request) -> Response:
        asked.max_content_length = MAX_BYTES
        text = f"{asked.full_path} {asked.headers} {asked.get_data(as_text=True)}"
        connection = asked.environ["werkzeug.socket"]
        if not own.is_effect(asked):
            others.add(f"{asked.method} {asked.path}")
            return _response(own.answer.fresh())
        reply = handle(call := Call(own.key_of(asked), text, connection))
        call.ended = monotonic()
        if reply is None:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        return _response(reply or failure(500))

    family = socket.AF_INET6 if ":" in own.host else socket.AF_INET
    try:  # werkzeug would exit if the port were taken
        held = socket.create_server((own.host, own.port), family=family, backlog=256)
    except OSError as error:
        raise Trouble(f"the stand-in cannot listen on {own.host}:{own.port}: {error}") from None
    with held:
        server = make_server(
            own.host, 0, application, threaded=True, request_handler=_Quiet, fd=held.fileno()
        )
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            host = f"[{own.host}]" if ":" in own.host else own.host
            yield f"http://{host}:{held.getsockname()[1]}"
        finally:
            server.shutdown()
            server.server_close()


def _response(reply: Reply) -> Response:
    text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
    return Response(text, reply.status, {"Content-Type": "application/json", **reply.headers})
