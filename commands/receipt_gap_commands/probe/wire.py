"""One request or one command, within limits of time and size.

http.client follows no redirect, knows no proxy and never retries, which is why it is used.
"""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import Timer
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

MAX_BYTES = 2 * 10**6
TIMED_OUT, DROPPED, UNREACHABLE = "no answer in time", "the connection was dropped", "no connection"
_ERROR_FIELD = re.compile("err|detail|message|reason|title|code", re.IGNORECASE)


class Trouble(Exception):
    """Something that a check needs has failed, so that it can say nothing."""


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes = b""


class Answer(NamedTuple):
    status: int  # 0 if there was none, and then `problem` says why
    body: bytes
    problem: str
    sent: float
    ended: float
    seconds: float  # that the service took, without the network's round trip

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_refusal(self) -> bool:
        """A rate limit or a timeout says nothing about the key."""
        return 400 <= self.status < 500 and self.status not in (408, 429)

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
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(body), dict):
            return found
    return {}


@contextmanager
def _after(seconds: float, stop: Callable[[], None]) -> Iterator[None]:
    def stop_if_running() -> None:
        with suppress(OSError):
            stop()

    timer = Timer(seconds, stop_if_running)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def exchange(
    request: Request,
    timeout: float,
    hang_up_after: float | None = None,
    when_connected: Callable[[], object] = bool,
) -> Answer:
    url, limit = urlsplit(request.url), hang_up_after or timeout
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    path = quote(url.path or "/", "/%:@!$&'()*+,;=")
    path += f"?{quote(url.query, '/?%:@!$&()*+,;=[]')}" if url.query else ""
    headers = {name: os.fsencode(value) for name, value in request.headers.items()}
    port, began = url.port or kind.default_port, monotonic()
    with closing(kind(url.hostname or "", port, timeout=timeout)) as connection:
        try:
            connection.connect()
        except (OSError, UnicodeError) as error:
            return Answer(0, b"", f"{UNREACHABLE} ({error})", began, monotonic(), 0)
        round_trip, own = monotonic() - began, connection.sock
        when_connected()
        sent, status, body, problem = monotonic(), 0, b"", ""
        # A socket's own timeout starts again with each byte, so it cannot bound a trickle.
        with _after(limit, lambda: socket.socket.shutdown(own, socket.SHUT_RDWR)):
            try:
                connection.request(request.method, path, request.body or None, headers)
                with connection.getresponse() as response:
                    status, body = response.status, response.read(MAX_BYTES + 1)
                    problem = DROPPED if response.length else ""
            except (OSError, http.client.HTTPException):
                problem = DROPPED
    ended = monotonic()
    if len(body) > MAX_BYTES:
        problem = f"an answer past the limit of {MAX_BYTES:,} bytes"
    elif ended - sent >= limit:
        problem = TIMED_OUT
    status, body = (0, b"") if problem else (status, body)
    return Answer(status, body, problem, sent, ended, ended - sent - round_trip)


def output_of(command: Sequence[str], folder: Path, timeout: float) -> bytes:
    with TemporaryFile() as errors, _started(command, folder, subprocess.PIPE, errors) as process:
        assert process.stdout
        with _after(timeout, lambda: os.killpg(process.pid, signal.SIGKILL)):
            output = process.stdout.read(MAX_BYTES + 1)
            if len(output) > MAX_BYTES:
                os.killpg(process.pid, signal.SIGKILL)
                raise Trouble(f"it printed more than the limit of {MAX_BYTES:,} bytes")
            code = process.wait()
        errors.seek(0)
        _check_exit(code, timeout, errors.read(MAX_BYTES))
    return output


def run(command: Sequence[str], folder: Path, timeout: float) -> None:
    """It gets no pipe, since a service that it starts would keep one open."""
    with (
        _started(command, folder, subprocess.DEVNULL, subprocess.DEVNULL) as process,
        _after(timeout, lambda: os.killpg(process.pid, signal.SIGKILL)),
    ):
        _check_exit(process.wait(), timeout, b"")


def _started(command: Sequence[str], folder: Path, out: Any, err: Any) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise Trouble(f"it cannot be started: {error}") from None


def _check_exit(code: int, timeout: float, errors: bytes) -> None:
    if code == -signal.SIGKILL:
        raise Trouble(f"it was killed, or did not end within {timeout:g}s")
    if code:
        raise Trouble(f"it exited with {code}. {errors.decode(errors='replace')}")
