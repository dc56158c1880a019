"""Running a client against the stand-in once for each fault, and judging what it sent."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from tempfile import TemporaryFile
from threading import Event
from time import monotonic, sleep
from typing import IO, Literal, NamedTuple

from receipt_gap_commands.probe import wire
from receipt_gap_commands.probe.placeholders import Placeholders
from receipt_gap_commands.probe.stand_in import EffectCall, Reply, StandIn, error_reply, listening
from receipt_gap_commands.probe.verdicts import Verdict, Violation
from receipt_gap_commands.probe.wire import ProbeError
from receipt_gap_workflow import progress

MAX_SENDS = 50
RETRY_AFTER = 2
_STDERR_TAIL_BYTES = 180


class ClientFault(NamedTuple):
    """What the stand-in does to every send of one run. With no reply, it drops the connection."""

    description: str
    retry_on: Literal["broken", "timeout", "error", "unavailable", "in_progress", "throttled"]
    reply: Reply | None = None
    may_follow_effect: bool = True


FAULTS = {
    "dropped": ClientFault("drops the answer after the effect", "broken"),
    "hang": ClientFault("never answers", "timeout"),
    "500": ClientFault("answers 500", "error", error_reply(500)),
    "503": ClientFault("answers 503", "unavailable", error_reply(503)),
    "409": ClientFault("answers 409", "in_progress", error_reply(409)),
    "429": ClientFault(
        f"answers 429, with Retry-After: {RETRY_AFTER}",
        "throttled",
        error_reply(429)._replace(headers={"Retry-After": str(RETRY_AFTER)}),
        may_follow_effect=False,
    ),
}


class ClientRun(NamedTuple):
    """What a client did while every one of its sends met the same fault."""

    fault: ClientFault
    calls: list[EffectCall]
    was_stopped: bool  # The probe killed the client before it had finished.
    other_requests: set[str]

    @property
    def keys(self) -> list[int | None]:
        """The key of each send, if it had one. Keys may be secret, so they are numbered from 1."""
        distinct = list(dict.fromkeys(call.key for call in self.calls if call.key))
        return [distinct.index(call.key) + 1 if call.key else None for call in self.calls]

    @property
    def kept_one_key(self) -> bool:
        """Whether every send had a key, and it was always the same one."""
        return set(self.keys) == {1}

    @property
    def waits(self) -> list[float]:
        """The seconds from the end of each send to the next, or 0 where the two overlapped."""
        return [
            max(later.arrived_at - earlier.ended_at, 0) if earlier.ended_at else 0.0
            for earlier, later in pairwise(self.calls)
        ]

    @property
    def violations(self) -> list[Violation]:
        """The violations that this run showed."""
        violations = []
        if len(self.calls) > 1 and not self.kept_one_key and self.fault.may_follow_effect:
            violations.append(Violation.DUPLICATE)
        if len(self.calls) >= MAX_SENDS:
            violations.append(Violation.ENDLESS)
        return violations

    @property
    def verdict(self) -> Verdict:
        """The run's verdict. It holds only if the client sent something and then ended itself."""
        if self.violations:
            return Verdict.VIOLATED
        return Verdict.HOLDS if self.calls and not self.was_stopped else Verdict.INCONCLUSIVE


def run_faults(command: Sequence[str], stand_in: StandIn, patience: float) -> dict[str, ClientRun]:
    """Run the command once for each fault. Raise ProbeError if the first run sends nothing."""
    runs = {}
    for number, (name, fault) in enumerate(FAULTS.items()):
        progress.report(number, len(FAULTS))
        with TemporaryFile() as stderr:
            runs[name] = _run_client(command, stand_in, fault, patience, stderr)
            if number == 0 and not runs[name].calls:
                raise ProbeError(_explain_silence(runs[name], stderr))
    return runs


def _explain_silence(run: ClientRun, stderr: IO[bytes]) -> str:
    redact = Placeholders().redact
    sent = "nothing"
    if run.other_requests:
        others = ", ".join(sorted(run.other_requests))
        sent = redact(f"only {others}; if that has an effect, give --effect")
    message = f"the command sent the stand-in {sent}"
    size = stderr.seek(0, os.SEEK_END)
    stderr.seek(max(size - _STDERR_TAIL_BYTES, 0))
    if tail := stderr.read().decode(errors="replace"):
        message += f". It ended with: {redact(tail)}"
    return message


def _run_client(
    command: Sequence[str],
    stand_in: StandIn,
    fault: ClientFault,
    patience: float,
    stderr: IO[bytes],
) -> ClientRun:
    """Run the command until it ends, sends too often, or outlasts `patience` once it has sent."""
    calls: list[EffectCall] = []
    other_requests: set[str] = set()
    is_over = Event()
    started_at = monotonic()

    def handle(call: EffectCall) -> Reply | None:
        calls.append(call)
        if fault.retry_on == "timeout" or len(calls) >= MAX_SENDS:
            call.hold(is_over)
        return fault.reply

    environment = dict(os.environ)
    for name in ("no_proxy", "NO_PROXY"):
        environment[name] = f"{stand_in.host},localhost,{os.getenv(name, '')}"
    with listening(stand_in, handle, other_requests) as url:
        arguments = [word.replace("{url}", url) for word in command]
        with wire.start(arguments, stderr=stderr, env=environment) as process:
            try:
                while process.poll() is None and len(calls) < MAX_SENDS:
                    if monotonic() > (calls[0].arrived_at if calls else started_at) + patience:
                        break
                    sleep(0.01)
                was_stopped = process.poll() is None
                if not was_stopped:
                    sleep(0.1)  # This lets the stand-in see the last send and its disconnection.
                # The calls are copied, so that the kill is not mistaken for the client's timeout.
                snapshot = [replace(call) for call in calls[:MAX_SENDS]]
                return ClientRun(fault, snapshot, was_stopped, other_requests)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                is_over.set()
