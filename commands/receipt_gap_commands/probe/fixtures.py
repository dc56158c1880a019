"""What the pytest plugin's fixtures do. This is imported only when a test asks for one."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from receipt_gap_commands.probe.checks.catalog import Listener, run_checks
from receipt_gap_commands.probe.probe_file import read_target
from receipt_gap_commands.probe.provider import Provider
from receipt_gap_commands.probe.report import ProbeReport
from receipt_gap_commands.probe.stand_in import StandIn, listening
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading.document import from_json

_FUNCTION_KEYS = ("effects", "restart", "send")


class RunningProvider:
    """A stand-in that listens before a probe starts, so that a service can be given its `url`."""

    def __init__(self) -> None:
        self.url = ""
        self._application = Provider(StandIn(), deduplicates=False).application

    @property
    def port(self) -> int | None:
        """The loopback port on which it listens."""
        return urlsplit(self.url).port

    @contextmanager
    def running(self) -> Iterator["RunningProvider"]:
        """Listen on a free port until the block ends."""
        with listening(StandIn(), self._serve) as self.url:
            yield self

    @contextmanager
    def listen(self, stand_in: StandIn, application: WSGIApplication) -> Iterator[None]:
        """Answer as a probe's provider until the block ends, unless that has another address."""
        if stand_in.port != self.port:
            with listening(stand_in, application):
                yield
            return
        idle_application, self._application = self._application, application
        try:
            yield
        finally:
            self._application = idle_application

    def _serve(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return self._application(environ, start_response)


def probe_with_keys(
    keys: Mapping[str, Any],
    allowed_hosts: Collection[str],
    get_provider: Callable[[], RunningProvider],
) -> ProbeReport:
    """Probe the service that a probe file's keys describe. Raise InputError or ProbeError.

    The running provider plays `provider`, unless that names another port.
    """
    if not isinstance(keys, Mapping):
        raise InputError("gap_probe: give the keys of a probe file, as a dict")
    functions = {key: keys[key] for key in _FUNCTION_KEYS if callable(keys.get(key))}
    values = {**keys, **dict.fromkeys(functions, "a function")}
    listen: Listener = listening
    if "provider" in keys:
        provider = get_provider()
        listen = provider.listen
        settings = {} if keys["provider"] is provider else keys["provider"]
        if isinstance(settings, Mapping):
            values["provider"] = {"port": provider.port, **settings}
    root = from_json(json.dumps(values, default=_path_text), "gap_probe")
    target = read_target(root, Path.cwd(), allowed_hosts, functions)
    return ProbeReport(run_checks(target, listen))


def _path_text(value: object) -> str:
    """Return a path as text, and refuse any other value that JSON does not have."""
    if isinstance(value, os.PathLike):
        return str(value)
    raise InputError(
        f"gap_probe: a value of type {type(value).__name__} cannot be used; give text, numbers, "
        f"lists and dicts, or a function as the whole of one of {', '.join(_FUNCTION_KEYS)}"
    )
