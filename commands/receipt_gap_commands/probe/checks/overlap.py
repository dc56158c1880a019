"""The check that races copies of a request: at its start, and then at its completion."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import cycle
from threading import Barrier, BrokenBarrierError
from time import monotonic, sleep
from typing import NoReturn

from receipt_gap_commands.probe.answers import Answer
from receipt_gap_commands.probe.checks.completion import NEAR_SECONDS, THREADS, race_completion
from receipt_gap_commands.probe.provider import Provider
from receipt_gap_commands.probe.session import (
    MIN_WORK_SECONDS,
    SLOW_DOWN_HINT,
    ProbeSession,
    send_in_background,
)
from receipt_gap_commands.probe.target import Target
from receipt_gap_commands.probe.trials import Trial, fresh_ids
from receipt_gap_commands.probe.verdicts import Diagnosis, Violation
from receipt_gap_commands.probe.wire import ProbeError
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import rough_duration

_BURST_ROUNDS = 5
# The race at completion is narrow, so a verdict of "holds" needs this many copies near it.
MIN_NEAR_COPIES = 30
_TIMED_ROUNDS = 400  # A busy machine may land one copy in ten rounds.
_WANTED_NEAR_COPIES = 100
_LEAST_SECONDS = 6
_USUAL_MOST_SECONDS = 30
_MOST_SECONDS = 120
# A round starts its copies this long before completion is due. A service that holds copies soon has
# no worker free, so the next lead is tried after a poor round, and always where a queue hides that.
_LEAD_SECONDS = (0.03, 0.25, 0.01, 0.005, 0.002)
_GOOD_ROUND_COPIES = 3
_CONCURRENCY_TRIES = 3  # A busy machine may spoil one try.


def burst_rounds(target: Target) -> int:
    """Return how many operations are sent as a burst of copies."""
    return target.rounds or _BURST_ROUNDS


def most_timed_rounds(target: Target) -> int:
    """Return the most operations whose completion is raced."""
    return max(target.rounds or 0, _TIMED_ROUNDS)


def check_overlap(session: ProbeSession) -> None:
    """Race copies of a request in rounds, until one round has a duplicate or the rounds run out."""
    target = session.target
    was_refused_early = False  # A refusal ahead of the first success proves that copies overlapped.
    for _ in range(burst_rounds(target)):
        trial = session.new_trial()
        burst = _send_burst(trial)
        successes = [answer for answer in burst if answer.is_success]
        if not successes:
            if any(answer.status == 429 for answer in burst):
                _wait_out_rate_limit(target)
            raise ProbeError(f"no copy succeeded: {trial.redact(burst[0])}")
        if trial.count_effects() > 1:
            return
        first = min(successes, key=lambda answer: answer.ended_at)
        refusals = [answer for answer in burst if answer.is_refusal and not answer.replays(first)]
        was_refused_early |= any(answer.ended_at < first.ended_at for answer in refusals)

    if session.is_asynchronous and target.provider:
        _require_concurrent_workers(session, target.provider)
    elif not session.had_effect_when_answered:
        raise ProbeError(
            "the work follows the answer, and nothing shows when it ends or that two workers ran "
            "at once; a `provider` would"
        )
    elif target.send_command:
        _require_concurrent_sends(session)
    elif not was_refused_early:
        _require_concurrent_server(session)
    if Violation.DUPLICATE not in session.result.violations:
        with ThreadPoolExecutor(THREADS) as executor:  # Rounds share it, as threads start slowly.
            _race_completions(session, executor)


def _send_burst(trial: Trial) -> list[Answer]:
    """Connect many copies, release them at one instant, and return their answers."""
    copies = max(trial.target.copies, len(trial.target.urls))
    all_connected = Barrier(copies, timeout=1.5)

    def wait_for_all() -> None:
        with suppress(BrokenBarrierError):  # A server with few workers lets only some connect.
            all_connected.wait()

    def send(node: int) -> Answer:
        return trial.send(node=node, when_connected=wait_for_all)

    with ThreadPoolExecutor(copies) as executor:
        return list(executor.map(send, range(copies)))


def _race_completions(session: ProbeSession, executor: ThreadPoolExecutor) -> None:
    """Aim copies at the completion of one operation after another. Raise if too few land there."""
    target = session.target
    durations = [session.work_seconds]
    near_copies = rounds = 0
    leads = cycle(_LEAD_SECONDS)
    lead = next(leads)
    started_at = monotonic()
    while _needs_another_round(target, rounds, near_copies, monotonic() - started_at):
        trial = session.new_trial()
        # Copies slow the service down, and those that start too late are of no use, so aim early.
        lower_quartile = sorted(durations)[len(durations) // 4]
        race = race_completion(session, executor, trial, lower_quartile, lead)
        if trial.count_effects() > 1:
            session.result.diagnosis = Diagnosis.RACE_AT_COMPLETION
            return
        if race.was_rate_limited:
            _wait_out_rate_limit(target)
        durations.append(race.seconds)
        near_copies += race.near_copies
        rounds += 1
        if race.near_copies < _GOOD_ROUND_COPIES or session.is_asynchronous:
            lead = next(leads)

    landed, moment = "landed", "completion"
    if session.is_asynchronous and target.provider:
        # When a worker took each copy from its queue cannot be seen from outside.
        landed, moment = "were queued", "the provider answered the worker"
    elif session.is_asynchronous:
        moment = "the 202 (any work after it was not raced)"
    summary = (
        f"{counted(near_copies, 'copy', 'copies')} {landed} in the last "
        f"{rough_duration(NEAR_SECONDS)} before {moment}, over {counted(rounds, 'operation')}"
    )
    if near_copies < MIN_NEAR_COPIES:
        raise ProbeError(f"{summary}, and {MIN_NEAR_COPIES} are needed; {_hint(session)}")
    session.result.caveat = summary


def _needs_another_round(target: Target, rounds: int, near_copies: int, seconds: float) -> bool:
    """Return whether to go on with the timed rounds, given what they have come to so far."""
    if rounds >= most_timed_rounds(target):
        return False
    is_too_soon = rounds < target.rounds if target.rounds else seconds < _LEAST_SECONDS
    if is_too_soon:
        return True
    if seconds < _USUAL_MOST_SECONDS:
        return near_copies < (MIN_NEAR_COPIES if target.rounds else _WANTED_NEAR_COPIES)
    # A slow service or a busy machine gets longer, while it is on course to land enough.
    return MIN_NEAR_COPIES * seconds / _MOST_SECONDS <= near_copies < MIN_NEAR_COPIES


def _wait_out_rate_limit(target: Target) -> NoReturn:
    """Let a rate limit reset before the next check, and raise to end this one."""
    sleep(min(target.patience, 1))
    raise ProbeError("a rate limit stopped the copies before the first had ended; lift it")


def _hint(session: ProbeSession) -> str:
    """Say what may bring more copies near completion."""
    if session.target.send_command and session.work_seconds > NEAR_SECONDS:
        return "give a quicker `send`, such as a function from pytest"
    return f"give the service more workers and an idle machine, and {SLOW_DOWN_HINT}"


def _send_together(session: ProbeSession, operations: int) -> dict[Trial, Answer]:
    """Send several operations at once. None is judged, as their effects may be counted as one."""
    trials = [session.new_trial(is_judged=False)]
    trials += [Trial(session.target, fresh_ids()) for _ in range(operations - 1)]
    with ThreadPoolExecutor(operations) as executor:
        return dict(zip(trials, executor.map(Trial.send, trials), strict=True))


def _require_concurrent_sends(session: ProbeSession) -> None:
    """Raise unless `send` can do two operations at once, so that they end close together."""
    for _ in range(_CONCURRENCY_TRIES):
        answers = _send_together(session, operations=2).values()
        first, second = sorted(answers, key=lambda answer: answer.ended_at)
        are_close = second.ended_at - first.ended_at < first.service_seconds / 2
        if first.is_success and second.is_success and are_close:
            return
    raise ProbeError(
        "`send` did one operation at a time, so the copies never overlapped; see that its calls "
        f"share no lock or connection, and {SLOW_DOWN_HINT}"
    )


def _require_concurrent_workers(session: ProbeSession, provider: Provider) -> None:
    """Send four operations at once, and raise unless two of their provider calls overlap."""
    session.settle()
    provider.peak_concurrency = 0
    trials = list(_send_together(session, operations=4))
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
        # Several nodes work at once, and so does one that answered the ping well before the end.
        if len(set(urls)) > 1 or ping.ended_at < first.sent_at + 0.7 * session.work_seconds:
            return
    raise ProbeError(
        "the server takes one request at a time, so the copies never overlapped; "
        "run it with several workers"
    )
