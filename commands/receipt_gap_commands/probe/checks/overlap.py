"""The check that sends copies at one instant, and keeps them coming until the first has ended."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from threading import Barrier, BrokenBarrierError, Event
from time import monotonic, sleep

from receipt_gap_commands.probe.answers import Answer
from receipt_gap_commands.probe.session import (
    MIN_WORK_SECONDS,
    SLOW_DOWN_HINT,
    ProbeSession,
    send_in_background,
)
from receipt_gap_commands.probe.trials import Trial, fresh_ids
from receipt_gap_commands.probe.verdicts import Diagnosis
from receipt_gap_commands.probe.wire import ProbeError

# The race at completion is narrow, so unless the file sets `rounds`, they go on for a while.
MIN_ROUNDS = 5
MAX_ROUNDS = 60
_ROUNDS_SECONDS = 6
_OVERRUN_SECONDS = 0.02  # Copies go on this much longer, as a record may follow its answer.
_CONCURRENCY_TRIES = 3  # A busy machine may spoil one try.


class _Round:
    """One operation, sent as a burst of simultaneous copies and then as a stream of more."""

    def __init__(self, session: ProbeSession) -> None:
        self.trial = session.new_trial()
        self.burst: list[Answer] = []
        self.stream_statuses: Counter[int] = Counter()
        self._work_seconds = session.work_seconds
        self._copies = max(session.target.copies, len(session.target.urls))
        self._all_connected = Barrier(self._copies, timeout=1.5)
        self._burst_ended = Event()

    def run(self) -> None:
        """Send the copies from one thread each, and return when all have been answered."""
        with ThreadPoolExecutor(self._copies) as executor:
            for statuses in executor.map(self._send_copies, range(self._copies)):
                self.stream_statuses.update(statuses)
        if self.stream_statuses:
            counts = sorted(self.stream_statuses.items())
            summary = ", ".join(f"{count:,} x {status or 'no answer'}" for status, count in counts)
            self.trial.note("more copies, until the first had ended", summary)

    def _wait_for_all(self) -> None:
        with suppress(BrokenBarrierError):  # A server with few workers lets only some connect.
            self._all_connected.wait()

    def _send_copies(self, node: int) -> list[int]:
        """Send one copy in the burst, then more until it ends, and return the later statuses."""
        try:
            answer = self.trial.send(node=node, when_connected=self._wait_for_all)
        except BaseException:
            self._burst_ended.set()
            raise
        self.burst.append(answer)
        if len(self.burst) == self._copies:
            sleep(_OVERRUN_SECONDS)
            self._burst_ended.set()
        # The stream is densest around the time at which the first request is due to end.
        due_at = answer.sent_at + self._work_seconds
        pause = due_at - min(self._work_seconds / 4, 0.25) - monotonic()
        statuses = []
        while answer.status != 429 and self.trial.target.urls and not self._burst_ended.wait(pause):
            answer = self.trial.send(node=node, is_logged=False)
            statuses.append(answer.status)
            pause = (monotonic() - due_at) / 50
        return statuses


def check_overlap(session: ProbeSession) -> None:
    """Race copies of a request in rounds, until one round has a duplicate or the rounds run out."""
    target = session.target
    was_refused_early = False  # A refusal ahead of the first success proves that copies overlapped.
    were_in_flight_together = False
    deadline = monotonic() + _ROUNDS_SECONDS
    for number in range(target.rounds or MAX_ROUNDS):
        is_extra = not target.rounds and number >= MIN_ROUNDS
        if is_extra and (monotonic() > deadline or not was_refused_early):
            break
        race = _Round(session)
        race.run()
        answers = [answer for answer in race.burst if answer.status]
        successes = [answer for answer in answers if answer.is_success]
        if not successes:
            raise ProbeError(f"no copy succeeded: {race.trial.redact(race.burst[0])}")
        first = min(successes, key=lambda answer: answer.ended_at)
        refusals = [answer for answer in answers if answer.is_refusal and not answer.replays(first)]
        was_refused_early |= any(answer.ended_at < first.ended_at for answer in refusals)
        admitted = [answer for answer in answers if answer.status != 429]
        were_in_flight_together |= sum(answer.sent_at < first.ended_at for answer in admitted) > 1
        if race.trial.count_effects() > 1:
            if len(refusals) == len(answers) - 1:  # The claim held, so a later copy got past it.
                session.result.diagnosis = Diagnosis.RACE_AT_COMPLETION
            return
        if race.stream_statuses[429]:
            sleep(min(target.patience, 1))  # This lets the limit reset before the next check.
            raise ProbeError("a rate limit stopped the copies before the first had ended; lift it")
    if not were_in_flight_together:
        raise ProbeError("no two copies reached the handler together")
    if session.is_asynchronous and target.provider:
        _require_concurrent_workers(session)
    elif session.is_asynchronous and target.send_command:
        raise ProbeError("nothing shows that two consumers ran at once; a `provider` would")
    elif target.urls and not was_refused_early:
        _require_concurrent_server(session)


def _require_concurrent_workers(session: ProbeSession) -> None:
    """Send four operations at once, and raise unless two of their provider calls overlap."""
    provider = session.target.provider
    assert provider
    session.settle()
    provider.peak_concurrency = 0
    trials = [session.new_trial(is_judged=False)]
    trials += [Trial(session.target, fresh_ids()) for _ in range(3)]
    with ThreadPoolExecutor(len(trials)) as executor:
        list(executor.map(Trial.send, trials))
    deadline = monotonic() + session.patience
    while sum(trial.count_effects() for trial in trials) < len(trials) and monotonic() < deadline:
        sleep(0.05)
    if provider.peak_concurrency < 2:
        raise ProbeError(
            "one worker does one job at a time, so the copies never overlapped; run more"
        )


def _require_concurrent_server(session: ProbeSession) -> None:
    """Raise unless the server can answer one request while it works on another.

    When no copy was refused, the service may have held them, or may have taken them one by one.
    """
    urls = session.target.urls
    for _ in range(_CONCURRENCY_TRIES):
        trial = session.new_trial()
        with ThreadPoolExecutor(1) as executor:
            pending = send_in_background(executor, trial)
            wait([pending], session.work_seconds / 8)
            ping = trial.ping(urls[0])
        first = pending.result()
        session.record_work_time(first)
        if session.work_seconds < MIN_WORK_SECONDS:
            raise ProbeError(
                f"each copy was answered too soon for them to overlap; {SLOW_DOWN_HINT}"
            )
        if len(set(urls)) > 1 or ping.ended_at < first.sent_at + 0.7 * session.work_seconds:
            return
    raise ProbeError(
        "the server takes one request at a time, so the copies never overlapped; "
        "run it with several workers"
    )
