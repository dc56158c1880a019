"""Running a client against the stand-in, once for each fault."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from tempfile import TemporaryFile
from threading import Event
from time import monotonic, sleep
from typing import NamedTuple

from receipt_gap_commands.probe import wire
from receipt_gap_commands.probe.environment import Environment
from receipt_gap_commands.probe.stand_in import Call, Reply, StandIn, failure, listening
from receipt_gap_commands.probe.wire import Trouble
from receipt_gap_workflow import progress

MOST_SENDS, RETRY_AFTER = 50, 2
_NO_PROXY = ("no_proxy", "NO_PROXY")


class Fault(NamedTuple):
    does: str
    answer: str  # as a study's `retry_on` names it
    reply: Reply | None = None
    may_have_worked: bool = True


FAULTS = {
    "dropped": Fault("drops the answer after the effect", "broken"),
    "hang": Fault("never answers", "timeout"),
    "500": Fault("answers 500", "error", failure(500)),
    "503": Fault("answers 503", "unavailable", failure(503)),
    "409": Fault("answers 409", "in_progress", failure(409)),
    "429": Fault(
        f"answers 429, with Retry-After: {RETRY_AFTER}",
        "throttled",
        failure(429)._replace(headers={"Retry-After": str(RETRY_AFTER)}),
        may_have_worked=False,
    ),
}


class Seen(NamedTuple):
    """What a client did while every send met one fault."""

    fault: Fault
    calls: list[Call]
    was_stopped: bool

    @property
    def keys(self) -> list[int | None]:
        """Each send's, by its number from 1, since a key may be a secret."""
        known = list(dict.fromkeys(call.key for call in self.calls if call.key))
        return [known.index(call.key) + 1 if call.key else None for call in self.calls]

    @property
    def waits(self) -> list[float]:
        pairs = pairwise(self.calls)
        return [max(later.came - (call.ended or later.came), 0) for call, later in pairs]

    @property
    def violations(self) -> list[str]:
        is_unkeyed = len(self.calls) > 1 and set(self.keys) != {1}
        seen = {
            "duplicate": is_unkeyed and self.fault.may_have_worked,
            "endless": len(self.calls) >= MOST_SENDS,
        }
        return [name for name, is_seen in seen.items() if is_seen]

    @property
    def verdict(self) -> str:
        is_whole = self.calls and not self.was_stopped
        return "violated" if self.violations else "holds" if is_whole else "inconclusive"


def run_faults(command: Sequence[str], stand_in: StandIn, patience: float) -> dict[str, Seen]:
    """Raises Trouble if the first run sends nothing."""
    found: dict[str, Seen] = {}
    for name, fault in FAULTS.items():
        others = set[str]()
        progress.report(len(found), len(FAULTS))
        with TemporaryFile() as errors:
            found[name] = seen = _run(command, stand_in, fault, patience, others, errors.fileno())
            errors.seek(max(errors.seek(0, os.SEEK_END) - 180, 0))
            last_words = errors.read().decode(errors="replace")
        if len(found) == 1 and not seen.calls:
            asked = f"only {', '.join(sorted(others))}; if that has an effect, give --effect"
            shown = Environment().shown
            raise Trouble(
                f"the command sent the stand-in {shown(asked) if others else 'nothing'}"
                + (f". It ended with: {shown(last_words)}" if last_words else "")
            )
    return found


def _run(
    command: Sequence[str],
    stand_in: StandIn,
    fault: Fault,
    patience: float,
    others: set[str],
    errors: int,
) -> Seen:
    calls, is_over, began = list[Call](), Event(), monotonic()

    def handle(call: Call) -> Reply | None:
        calls.append(call)
        if fault.answer == "timeout" or len(calls) >= MOST_SENDS:
            call.hold(is_over)
        return fault.reply

    direct = {name: f"{stand_in.host},localhost,{os.getenv(name, '')}" for name in _NO_PROXY}
    with listening(stand_in, handle, others) as url:
        words = [word.replace("{url}", url) for word in command]
        with wire.started(words, stderr=errors, env=os.environ | direct) as process:
            try:
                while process.poll() is None and len(calls) < MOST_SENDS:
                    if monotonic() > (calls[0].came if calls else began) + patience:
                        break
                    sleep(0.01)
                if not (was_stopped := process.poll() is None):
                    sleep(0.1)  # for its last send, and its hanging up, to be seen
                return Seen(fault, [replace(call) for call in calls[:MOST_SENDS]], was_stopped)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                is_over.set()
