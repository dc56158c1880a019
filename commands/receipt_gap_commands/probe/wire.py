"""Sending one request, running one command, or calling one of the user's functions.

Requests and commands have limits of time and size. This uses http.client because it follows no
redirect, knows no proxy and never retries.
"""

import http.client
import inspect
import io
import os
import signal
import socket
import ssl
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from threading import Timer
from time import monotonic
from traceback import extract_tb
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from receipt_gap_commands.probe.answers import DROPPED, TIMED_OUT, UNREACHABLE, Answer

MAX_BYTES = 2 * 10**6
ASYNC_HINT = "give a plain function, which may call asyncio.run"


class ProbeError(Exception):
    """Something that the probe relies on has failed. Inside a check, this makes it inconclusive."""


class HttpRequest(NamedTuple):
    """A request that is ready to send. With no `tls`, HTTPS trusts the system's certificates."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes = b""
    tls: ssl.SSLContext | None = None


@dataclass(frozen=True)
class Function:
    """A function that a test gives in place of the command `effects`, `restart` or `send`."""

    call: Callable[..., object] = field(repr=False)
    placeholders: dict[str, str]  # This maps each parameter to its placeholder, such as {key}.

    def __call__(self, values: Mapping[str, Any]) -> object:
        """Call it with the values that it asks for. Raise ProbeError if it raises."""
        try:
            result = self.call(**{name: values[name] for name in self.placeholders})
        except Exception as error:
            frame = extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            raise ProbeError(f"{place} raised {error!r}") from error
        if inspect.iscoroutine(result):
            result.close()
            raise ProbeError(f"it returned a coroutine, which never ran; {ASYNC_HINT}")
        return result


class _WholeLineReader(io.BufferedReader):
    """A reader that raises if the stream ends before a line does."""

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        if not line.endswith(b"\n"):
            raise http.client.IncompleteRead(line)
        return line


class _FinalResponse(http.client.HTTPResponse):
    """A response that skips every 1xx status, and fails if it is cut off inside its headers.

    By itself, http.client skips only a 100, and takes the stream's end for the headers' end.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fp = _WholeLineReader(self.fp.detach())

    def _read_status(self) -> tuple[str, int, str]:
        version, status, reason = super()._read_status()  # type: ignore[misc]
        return version, http.client.CONTINUE if status < 200 else status, reason


@contextmanager
def _time_limit(seconds: float, stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` from another thread if the block is still running after this long."""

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


def _connection(request: HttpRequest, timeout: float) -> http.client.HTTPConnection:
    url = urlsplit(request.url)
    host = url.hostname or ""
    connection = (
        http.client.HTTPSConnection(host, url.port or 443, timeout=timeout, context=request.tls)
        if url.scheme == "https"
        else http.client.HTTPConnection(host, url.port or 80, timeout=timeout)
    )
    connection.response_class = _FinalResponse
    return connection


def exchange(
    request: HttpRequest,
    timeout: float,
    hang_up_after: float | None = None,
    when_connected: Callable[[], object] = lambda: None,
) -> Answer:
    """Send a request on a new connection. A network failure is returned as the answer's `problem`.

    `when_connected` is called between connecting and sending, so that copies can leave together.
    """
    url = urlsplit(request.url)
    limit = hang_up_after or timeout
    path = quote(url.path or "/", "/%:@!$&'()*+,;=")
    path += f"?{quote(url.query, '/?%:@!$&()*+,;=[]')}" if url.query else ""
    headers = {name: os.fsencode(value) for name, value in request.headers.items()}
    began_at, answer_headers = monotonic(), {}
    with closing(_connection(request, timeout)) as connection:
        try:
            connection.connect()
        except (OSError, UnicodeError) as error:
            return Answer(0, b"", f"{UNREACHABLE} ({error})", began_at, monotonic(), 0)
        round_trip = monotonic() - began_at
        sock = connection.sock
        when_connected()
        sent_at, status, body, problem = monotonic(), 0, b"", ""
        try:
            connection.request(request.method, path, request.body or None, headers)
            # A socket's own timeout starts again with each byte, so it cannot bound a trickle.
            # The timer starts after the send, which its thread could otherwise delay.
            time_left = sent_at + limit - monotonic()
            with (
                _time_limit(time_left, lambda: socket.socket.shutdown(sock, socket.SHUT_RDWR)),
                connection.getresponse() as response,
            ):
                status, body = response.status, response.read(MAX_BYTES + 1)
                problem = DROPPED if response.length else ""  # Some of the body is missing.
                answer_headers = {name.lower(): value for name, value in response.getheaders()}
        except (OSError, http.client.HTTPException):
            problem = DROPPED
    ended_at = monotonic()
    if len(body) > MAX_BYTES:
        problem = f"an answer past the limit of {MAX_BYTES:,} bytes"
    elif ended_at - sent_at >= limit:
        problem = TIMED_OUT
    if problem:
        status, body = 0, b""
    service_seconds = ended_at - sent_at - round_trip
    return Answer(status, body, problem, sent_at, ended_at, service_seconds, answer_headers)


def output_of(command: Sequence[str], folder: Path, timeout: float, stdin: bytes = b"") -> bytes:
    """Run a command and return its output. Raise ProbeError if it fails or passes a limit."""
    with TemporaryFile() as source, TemporaryFile() as stderr:
        source.write(stdin)
        source.seek(0)
        process = start(command, cwd=folder, stdin=source, stdout=subprocess.PIPE, stderr=stderr)
        with process, _time_limit(timeout, lambda: os.killpg(process.pid, signal.SIGKILL)):
            assert process.stdout
            output = process.stdout.read(MAX_BYTES + 1)
            if len(output) > MAX_BYTES:
                os.killpg(process.pid, signal.SIGKILL)
                raise ProbeError(f"it printed more than the limit of {MAX_BYTES:,} bytes")
            code = process.wait()
        stderr.seek(0)
        _check_exit(code, timeout, stderr.read(MAX_BYTES))
    return output


def run(command: Sequence[str], folder: Path, timeout: float) -> None:
    """Run a command with no pipes, since a service that it starts would keep them open."""
    with (
        start(command, cwd=folder) as process,
        _time_limit(timeout, lambda: os.killpg(process.pid, signal.SIGKILL)),
    ):
        _check_exit(process.wait(), timeout, b"")


def start(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a command in a new process group, so that its children can be killed with it."""
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | options
    try:
        return subprocess.Popen(command, start_new_session=True, **options)
    except (OSError, ValueError) as error:
        raise ProbeError(f"it cannot be started: {error}") from None


def _check_exit(code: int, timeout: float, stderr: bytes) -> None:
    if code == -signal.SIGKILL:
        raise ProbeError(f"it was killed, or did not end within {timeout:g}s")
    if code:
        raise ProbeError(f"it exited with {code}. {stderr.decode(errors='replace')}")
