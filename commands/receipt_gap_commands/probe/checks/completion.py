"""One round of `overlap`, in which copies arrive on a timer around the moment of completion.

A service that reads its cache, takes a lock and does not read again repeats the work only for a
copy that arrives as the first request completes. The timer does not wait for answers, since the
service may hold each copy until then.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf
from time import monotonic, sleep
from typing import NamedTuple

from receipt_gap_commands.probe.answers import Answer
from receipt_gap_commands.probe.provider import CALL_SECONDS
from receipt_gap_commands.probe.session import ProbeSession, send_in_background
from receipt_gap_commands.probe.trials import Trial
from receipt_gap_commands.probe.wire import Function, ProbeError

NEAR_SECONDS = 0.01
_PERIOD_SECONDS = 0.001
_OVERRUN_SECONDS = 0.02  # Copies go on this much longer, as a record may follow its answer.
_WORKER_OVERRUN_SECONDS = 0.06  # A worker has more to do once its provider has answered.
_MAX_UNANSWERED = 48  # Each may hold one of the service's threads and database connections.
_COPIES_PER_PING = 3
THREADS = 2 * _MAX_UNANSWERED + 1  # These are enough for the first request, its copies and pings.


class Race(NamedTuple):
    """What one round measured."""

    seconds: float  # The operation completed this long after it started.
    near_copies: int
    was_rate_limited: bool


class _Copy(NamedTuple):
    """A copy, and any OPTIONS request that followed it to see if the server had a worker free."""

    url: str
    answer: Future[Answer]
    ping: Future[Answer] | None


def race_completion(
    session: ProbeSession, executor: ThreadPoolExecutor, trial: Trial, expected: float, lead: float
) -> Race:
    """Send an operation, and then copies from `lead` seconds before it is expected to complete.

    It completes with its answer or, if a worker does it in the background, with its provider call.
    """
    pending = send_in_background(executor, trial)
    started_at = monotonic()
    call = None
    if session.is_asynchronous and trial.account:
        if not trial.account.was_called.wait(session.patience):
            raise ProbeError(f"the provider was not called: {trial.redact(pending.result())}")
        call = trial.account.calls[0]
        started_at, expected = call.arrived_at, CALL_SECONDS

    def ended_at() -> float:
        if call:
            return call.ended_at or inf
        return pending.result().ended_at if pending.done() else inf

    sleep(max(started_at + max(expected - lead, expected / 2) - monotonic(), 0))
    overrun = _WORKER_OVERRUN_SECONDS if call else _OVERRUN_SECONDS
    copies = _send_on_a_timer(executor, trial, lambda: ended_at() + overrun)

    first, answers = pending.result(), [copy.answer.result() for copy in copies]
    statuses = Counter(answer.status for answer in answers)
    summary = (f"{count:,} x {status or 'no answer'}" for status, count in sorted(statuses.items()))
    if answers:
        trial.note("copies on a timer", ", ".join(summary), answers[0].sent_at)
    if not any(answer.is_success or answer.status == 429 for answer in (first, *answers)):
        raise ProbeError(f"no copy succeeded: {trial.redact(first)}")
    completed_at = ended_at()
    if trial.identifiers and not call:
        # A replay that names the resource shows that its record was complete before the answer.
        replays = [answer for answer in answers if answer.is_success and answer.replays(first)]
        completed_at = min([completed_at, *(answer.ended_at for answer in replays)])
    is_direct_call = isinstance(trial.target.send_command, Function) and not call
    # If the first request failed, its end was no completion.
    near_copies = _count_near(copies, completed_at, is_direct_call) if first.is_success else 0
    return Race(completed_at - started_at, near_copies, 429 in (first.status, *statuses))


def _send_on_a_timer(
    executor: ThreadPoolExecutor, trial: Trial, stop_at: Callable[[], float]
) -> list[_Copy]:
    """Send a copy each period, each on its own connection, until the time from `stop_at`."""
    target = trial.target
    is_program = target.send_command and not isinstance(target.send_command, Function)
    most_unanswered = target.copies if is_program else _MAX_UNANSWERED
    copies: list[_Copy] = []
    unanswered: list[Future[Answer]] = []
    while (now := monotonic()) < stop_at():
        unanswered = [answer for answer in unanswered if not answer.done()]
        if len(unanswered) < most_unanswered:
            node = len(copies)
            url = target.urls[node % len(target.urls)] if target.urls else ""
            answer = executor.submit(trial.send, node=node, is_logged=False)
            needs_ping = url and len(unanswered) % _COPIES_PER_PING == _COPIES_PER_PING - 1
            ping = executor.submit(trial.ping, url) if needs_ping else None
            copies.append(_Copy(url, answer, ping))
            unanswered.append(answer)
        sleep(max(now + _PERIOD_SECONDS - monotonic(), 0))
    return copies


def _count_near(copies: Sequence[_Copy], completed_at: float, is_direct_call: bool) -> int:
    """Count the copies that are known to have been in the service just before completion.

    A copy that was answered then was there, and so was one that was told later that the work is in
    progress. One that was held may only have been waiting for a free worker. It is taken to have
    got in when the next ping was answered, since a server accepts connections in order.
    """

    def is_near(moment: float) -> bool:
        return completed_at - NEAR_SECONDS <= moment < completed_at

    answers = [copy.answer.result() for copy in copies]
    statuses_before = {answer.status for answer in answers if answer.ended_at < completed_at}
    statuses_after = {answer.status for answer in answers if answer.sent_at >= completed_at}
    in_progress_statuses = statuses_before - statuses_after if statuses_after else set()
    near_copies = 0
    next_pings: dict[str, Answer] = {}
    for copy in reversed(copies):
        answer = copy.answer.result()
        if copy.ping:
            next_pings[copy.url] = copy.ping.result()
        if not answer.status:
            continue
        if answer.ended_at < completed_at:
            near_copies += is_near(answer.ended_at)
        elif answer.status in in_progress_statuses and not answer.is_success:
            near_copies += 1
        elif is_direct_call:
            near_copies += is_near(answer.sent_at)
        elif (ping := next_pings.get(copy.url)) and ping.status:
            near_copies += is_near(ping.ended_at)
    return near_copies
