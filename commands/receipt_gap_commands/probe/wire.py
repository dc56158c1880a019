"""One request or one command, within limits of time and size.

http.client follows no redirect, knows no proxy and never retries, which is why it is used.
"""

import http.client
import os
import signal
import socket
import ssl
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import Timer
from time import monotonic
from typing import IO, Any, NamedTuple
from urllib.parse import quote, urlsplit

from receipt_gap_commands.probe.answers import DROPPED, TIMED_OUT, UNREACHABLE, Answer

MAX_BYTES = 2 * 10**6


class Trouble(Exception):
    """Something that a check needs has failed, so that it can say nothing."""


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes = b""
    trust: ssl.SSLContext | None = None


class _FinalResponse(http.client.HTTPResponse):
    """http.client passes over a 100, and would take any other 1xx as the answer."""

    def _read_status(self) -> tuple[str, int, str]:
        version, status, reason = super()._read_status()  # type: ignore[misc]
        return version, http.client.CONTINUE if status < 200 else status, reason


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


def _connection(request: Request, timeout: float) -> http.client.HTTPConnection:
    url = urlsplit(request.url)
    host = url.hostname or ""
    connection = (
        http.client.HTTPSConnection(host, url.port or 443, timeout=timeout, context=request.trust)
        if url.scheme == "https"
        else http.client.HTTPConnection(host, url.port or 80, timeout=timeout)
    )
    connection.response_class = _FinalResponse
    return connection


def exchange(
    request: Request,
    timeout: float,
    hang_up_after: float | None = None,
    when_connected: Callable[[], object] = bool,
) -> Answer:
    url, limit = urlsplit(request.url), hang_up_after or timeout
    path = quote(url.path or "/", "/%:@!$&'()*+,;=")
    path += f"?{quote(url.query, '/?%:@!$&()*+,;=[]')}" if url.query else ""
    headers = {name: os.fsencode(value) for name, value in request.headers.items()}
    began, heard = monotonic(), {}
    with closing(_connection(request, timeout)) as connection:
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
                    heard = {name.lower(): value for name, value in response.getheaders()}
            except (OSError, http.client.HTTPException):
                problem = DROPPED
    ended = monotonic()
    if len(body) > MAX_BYTES:
        problem = f"an answer past the limit of {MAX_BYTES:,} bytes"
    elif ended - sent >= limit:
        problem = TIMED_OUT
    status, body = (0, b"") if problem else (status, body)
    return Answer(status, body, problem, sent, ended, ended - sent - round_trip, heard)


def output_of(command: Sequence[str], folder: Path, timeout: float, given: bytes = b"") -> bytes:
    with (
        TemporaryFile() as errors,
        _holding(given) as source,
        started(
            command, cwd=folder, stdin=source, stdout=subprocess.PIPE, stderr=errors
        ) as process,
    ):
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
        started(command, cwd=folder) as process,
        _after(timeout, lambda: os.killpg(process.pid, signal.SIGKILL)),
    ):
        _check_exit(process.wait(), timeout, b"")


@contextmanager
def _holding(content: bytes) -> Iterator[IO[bytes]]:
    with TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file


def started(command: Sequence[str], **how: Any) -> "subprocess.Popen[bytes]":
    """In a group of its own, so that all of it can be stopped."""
    how = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | how
    try:
        return subprocess.Popen(command, start_new_session=True, **how)
    except (OSError, ValueError) as error:
        raise Trouble(f"it cannot be started: {error}") from None


def _check_exit(code: int, timeout: float, errors: bytes) -> None:
    if code == -signal.SIGKILL:
        raise Trouble(f"it was killed, or did not end within {timeout:g}s")
    if code:
        raise Trouble(f"it exited with {code}. {errors.decode(errors='replace')}")
