"""Running a client against the stand-in once for each fault, and judging what it sent."""

import os
import signal
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from itertools import pairwise
from tempfile import TemporaryFile
from threading import Event
from time import monotonic, sleep
from typing import IO, Literal, NamedTuple
from uuid import uuid4

from receipt_gap_commands.probe import wire
from receipt_gap_commands.probe.key_fields import changed_paths, is_named_like_a_key, possible_keys
from receipt_gap_commands.probe.placeholders import Placeholders
from receipt_gap_commands.probe.replies import Reply, error_reply
from receipt_gap_commands.probe.stand_in import EffectCall, StandIn, application_for, listening
from receipt_gap_commands.probe.verdicts import Verdict, Violation
from receipt_gap_commands.probe.wire import ProbeError
from receipt_gap_workflow import progress

MAX_SENDS = 50
RETRY_AFTER = 2
_AT_ONCE_SECONDS = 0.05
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


class KeyProblem(Enum):
    """Something about a run's key that shows only when the runs are compared."""

    SHARED = auto()  # Another run had it too, and may have been the same operation.
    REUSED = auto()  # Another run had it too, though each was given its own {operation}.
    ELSEWHERE = auto()  # There was none where the stand-in looked, but a field seems to be one.


class ClientRun(NamedTuple):
    """What a client did while every one of its sends met the same fault."""

    fault: ClientFault
    calls: list[EffectCall]
    was_stopped: bool  # The probe killed the client before it had finished.
    other_requests: set[str]
    key_problem: KeyProblem | None = None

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
    def changes_under_one_key(self) -> list[str]:
        """The parts of the request that changed between sends, if all of them had the same key."""
        if not self.kept_one_key:
            return []
        has_moved = len({call.route for call in self.calls}) > 1
        fields = changed_paths([call.fields for call in self.calls])
        return ["the path", *fields] if has_moved else fields

    @property
    def waits(self) -> list[float]:
        """The seconds from the end of each send to the next, or 0 where the two overlapped."""
        return [
            max(later.arrived_at - earlier.ended_at, 0) if earlier.ended_at else 0.0
            for earlier, later in pairwise(self.calls)
        ]

    @property
    def may_repeat_effect(self) -> bool:
        """Whether it sent again, after a fault that can follow an effect, without the same key."""
        return len(self.calls) > 1 and not self.kept_one_key and self.fault.may_follow_effect

    @property
    def violations(self) -> list[Violation]:
        """The violations that this run showed."""
        violations = []
        if self.may_repeat_effect and self.key_problem is not KeyProblem.ELSEWHERE:
            violations.append(Violation.DUPLICATE)
        if self.key_problem is KeyProblem.REUSED:
            violations.append(Violation.WRONG_REPLAY)
        if len(self.calls) >= MAX_SENDS:
            violations.append(Violation.ENDLESS)
        return violations

    @property
    def verdict(self) -> Verdict:
        """The run's verdict. It holds only if the client sent something and then ended itself."""
        if self.violations:
            return Verdict.VIOLATED
        is_whole = self.calls and not self.was_stopped
        is_in_doubt = self.key_problem or self.changes_under_one_key
        return Verdict.HOLDS if is_whole and not is_in_doubt else Verdict.INCONCLUSIVE


class ClientResult(NamedTuple):
    """All that a probe learned about a client."""

    runs: dict[str, ClientRun]
    stand_in: StandIn
    patience: float
    possible_keys: list[str]  # If it sent no key, these fields behaved as a key does.


class _Execution(NamedTuple):
    """One execution of the client's command."""

    calls: list[EffectCall]
    other_requests: set[str]
    exit_code: int | None  # It is None if the probe stopped the client.
    stderr_tail: str


def run_faults(command: Sequence[str], stand_in: StandIn, patience: float) -> ClientResult:
    """Run the command once with no fault, and then once for each fault.

    This raises ProbeError if the first run does not show which request is to be judged.
    """
    _require_one_request(_execute(command, stand_in, None, patience), stand_in)
    runs = {}
    for number, (name, fault) in enumerate(FAULTS.items()):
        progress.report(number, len(FAULTS))
        calls, other_requests, exit_code, _ = _execute(command, stand_in, fault, patience)
        runs[name] = ClientRun(fault, calls, exit_code is None, other_requests)

    runs["hang"] = _without_waits_before_closing(runs["hang"], runs["dropped"])

    runs_by_key: Counter[str] = Counter()  # This is how many runs had each key.
    for run in runs.values():
        runs_by_key.update({call.key for call in run.calls if call.key})
    sends_by_run = [[call.fields for call in run.calls] for run in runs.values()]
    paths = [] if runs_by_key else possible_keys(sends_by_run)
    names_operation = any("{operation}" in word for word in command)
    for name, run in runs.items():
        if any(runs_by_key[call.key] > 1 for call in run.calls if call.key):
            problem = KeyProblem.REUSED if names_operation else KeyProblem.SHARED
            runs[name] = run._replace(key_problem=problem)
        elif run.may_repeat_effect and any(map(is_named_like_a_key, paths)):
            runs[name] = run._replace(key_problem=KeyProblem.ELSEWHERE)
    return ClientResult(runs, stand_in, patience, paths)


def _without_waits_before_closing(hung: ClientRun, dropped: ClientRun) -> ClientRun:
    """Return the unanswered run, with each send ending when the client gave up on it.

    urllib3 waits before it closes a socket that has timed out, so that its wait looks like part of
    its timeout. That shows as a next send at once, where a dropped send was followed by a wait.
    """
    calls = list(hung.calls)
    for number, (gap, usual_wait) in enumerate(zip(hung.waits, dropped.waits, strict=False)):
        call, last = calls[number], calls[-1]
        if call.ended_at is None or gap > _AT_ONCE_SECONDS or usual_wait <= _AT_ONCE_SECONDS:
            continue
        if last.ended_at and not hung.was_stopped:
            # No wait follows the last send, so it shows the timeout even if waits have jitter.
            gave_up_at = call.arrived_at + last.ended_at - last.arrived_at
        else:
            gave_up_at = max(call.ended_at - usual_wait, call.arrived_at)
        calls[number] = replace(call, ended_at=min(gave_up_at, call.ended_at))
    return hung._replace(calls=calls)


def _require_one_request(execution: _Execution, stand_in: StandIn) -> None:
    """Raise unless a run with no fault shows that the faults will strike the request that matters.

    Otherwise an earlier request would take each fault, and the one that matters would go untried.
    """
    redact = Placeholders().redact
    requests = dict.fromkeys((call.route, call.body) for call in execution.calls)
    routes = list(dict.fromkeys(route for route, _ in requests))
    listed = redact(", ".join(routes or sorted(execution.other_requests)))
    if not routes:
        sent = f"only {listed}; if that has the effect, give --effect" if listed else "nothing"
        problem = f"the command sent the stand-in {sent}"
    elif len(routes) > 1:
        problem = f"the command sent {listed}; name the one that has the effect with --effect"
    elif len(requests) > 1:
        problem = (
            f"the command sent {len(requests)} different requests as {listed}; have it send one"
        )
    elif execution.exit_code and not stand_in.effect:
        problem = (
            f"the command failed after {listed}, though that succeeded; if it has the effect, name "
            "it with --effect, and if not, give the --answer that the client needs to go on"
        )
    else:
        return
    tail = redact(execution.stderr_tail)
    raise ProbeError(f"{problem}. It ended with: {tail}" if tail else problem)


def _execute(
    command: Sequence[str], stand_in: StandIn, fault: ClientFault | None, patience: float
) -> _Execution:
    """Run the command until it ends, sends too often, or outlasts `patience` once it has sent."""
    calls: list[EffectCall] = []
    other_requests: set[str] = set()
    is_over = Event()
    started_at = monotonic()

    def handle(call: EffectCall) -> Reply | None:
        calls.append(call)
        if len(calls) >= MAX_SENDS or (fault and fault.retry_on == "timeout"):
            call.hold(is_over)
        return fault.reply if fault else stand_in.answer.with_fresh_id()

    environment = dict(os.environ)
    for name in ("no_proxy", "NO_PROXY"):
        environment[name] = f"{stand_in.host},localhost,{os.getenv(name, '')}"
    application = application_for(stand_in, handle, other_requests)
    with listening(stand_in, application) as url, TemporaryFile() as stderr:
        values = {"url": url, "operation": str(uuid4())}
        arguments = [Placeholders().fill(word, values) for word in command]
        with wire.start(arguments, stderr=stderr, env=environment) as process:
            try:
                while process.poll() is None and len(calls) < MAX_SENDS:
                    if monotonic() > (calls[0].arrived_at if calls else started_at) + patience:
                        break
                    sleep(0.01)
                exit_code = process.poll()
                if exit_code is not None:
                    sleep(0.1)  # This lets the stand-in see the last send and its disconnection.
                # The calls are copied, so that the kill is not mistaken for the client's timeout.
                snapshot = [replace(call) for call in calls[:MAX_SENDS]]
                return _Execution(snapshot, other_requests, exit_code, _tail_of(stderr))
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                is_over.set()


def _tail_of(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES, 0))
    return file.read().decode(errors="replace")
