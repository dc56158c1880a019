"""The check that kills the service, or its worker, and then retries."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import monotonic, sleep
from typing import NamedTuple

from receipt_gap_commands.probe import wire
from receipt_gap_commands.probe.answers import DROPPED, Answer
from receipt_gap_commands.probe.checks.failures import retry_unanswered
from receipt_gap_commands.probe.checks.repeats import repeat
from receipt_gap_commands.probe.provider import Provider, ProviderFault
from receipt_gap_commands.probe.session import SLOW_DOWN_HINT, ProbeSession, send_in_background
from receipt_gap_commands.probe.trials import Trial
from receipt_gap_commands.probe.verdicts import Diagnosis, Violation
from receipt_gap_commands.probe.wire import Function, ProbeError
from receipt_gap_workflow.units import rough_duration

# These are fractions of the time that a request takes. None means as soon as its effect is seen.
KILL_AT = (0.2, 0.6, None)
_RESTART_TIMEOUT = 60


class _Kill(NamedTuple):
    """How one timed kill went. Times are in seconds."""

    cut_request: bool
    effect_after: float | None  # It runs from the send, and is None if the answer came first.
    lag: float  # It runs from the start of `restart` to the end of the request.


def check_crash(session: ProbeSession) -> None:
    """Restart the service at rest, and then mid-request, as precisely as the target allows."""
    if _loses_records_on_restart(session):
        session.result.diagnosis = Diagnosis.RECORDS_LOST_ON_RESTART
    elif provider := session.target.provider:
        for is_after_effect in (True, False):
            _kill_during_provider_call(session, provider, ProviderFault("hold", is_after_effect))
    elif session.is_asynchronous:
        _kill_background_worker(session)
    else:
        _kill_at_set_times(session)


def _loses_records_on_restart(session: ProbeSession) -> bool:
    """Return whether a repeat is harmless before a restart, and is a duplicate after it."""
    settle = session.target.settle
    trial, first = session.finished_trial()
    sleep(settle)  # This lets the service come to rest.
    repeat(trial, first)
    if trial.await_effects(2, settle if session.is_asynchronous else 0) > 1:
        return False
    _restart(trial)
    sleep(min(settle, 0.3))  # The command may return before the service has died.
    _await_service(session, trial)
    if _may_have_expired(session, first):
        return False
    repeat(trial, first)
    return trial.await_effects(2, settle) > 1


def _may_have_expired(session: ProbeSession, first: Answer) -> bool:
    retention = session.target.retention
    return retention is not None and monotonic() > first.sent_at + 0.9 * retention


def _kill_during_provider_call(
    session: ProbeSession, provider: Provider, hold: ProviderFault
) -> None:
    trial = session.new_trial()
    trial.note("the provider", str(hold))
    with ThreadPoolExecutor(1) as executor, provider.injecting(hold):
        pending = send_in_background(executor, trial)
        if not hold.has_struck.wait(session.patience):
            raise ProbeError("the provider was not called")
        held_call = hold.struck_calls[0]
        _restart(trial)
        deadline = monotonic() + session.target.patience
        while not held_call.has_disconnected and monotonic() < deadline:
            sleep(0.01)
    if not held_call.has_disconnected:
        raise ProbeError("its call to the provider outlived `restart`; see that it kills outright")
    _retry_after_restart(session, trial, pending.result())


def _kill_background_worker(session: ProbeSession) -> None:
    """Kill right after the answer, and then right after the effect.

    The answer comes before the work, so only the effect shows how far the worker has got.
    """
    for effects in (0, 1):
        trial = session.new_trial()
        first = trial.send()
        if trial.await_effects(effects, session.patience, pause=0.002) < effects:
            raise ProbeError("no effect came, so no kill could follow it")
        seen_at = monotonic()
        _restart(trial)
        lag = rough_duration(monotonic() - seen_at)
        _retry_after_restart(session, trial, first)
    session.result.caveat = (
        f"`restart` ended {lag} after the effect was seen, and the worker may have finished by "
        "then; a `provider` would hold it there"
    )


def _kill_at_set_times(session: ProbeSession) -> None:
    kills = []
    for fraction in KILL_AT:
        delay = None if fraction is None else fraction * session.work_seconds
        kills.append(_kill_once(session, delay))
        if {Violation.DUPLICATE, Violation.STUCK} & set(session.result.violations):
            return
    lags = [kill.lag for kill in kills if kill.cut_request]
    if not lags:
        raise ProbeError(
            "each request was answered before the service died; "
            f"see that `restart` kills it outright, and {SLOW_DOWN_HINT}"
        )
    last = kills[-1]
    if not last.effect_after:
        session.result.caveat = "no effect was seen before its answer, so no kill came between them"
    elif not last.cut_request:
        # The restart is too slow to start once the effect is seen, so start it early by its lag.
        between_effect_and_answer = (last.effect_after + session.work_seconds) / 2
        _kill_once(session, max(between_effect_and_answer - min(lags), 0))


def _kill_once(session: ProbeSession, delay: float | None) -> _Kill:
    """Restart the service this long into a request or, with no delay given, at its effect."""
    trial = session.new_trial()
    effect_after = None
    with ThreadPoolExecutor(1) as executor:
        pending = send_in_background(executor, trial)
        if delay is None:
            effect_after = _await_effect_before_answer(session, trial, pending)
        else:
            wait([pending], delay)
        restarted_at = monotonic()
        _restart(trial)
    first = pending.result()
    _retry_after_restart(session, trial, first)
    cut_request = first.problem == DROPPED or first.status in (502, 503)
    return _Kill(cut_request, effect_after, first.ended_at - restarted_at)


def _await_effect_before_answer(
    session: ProbeSession, trial: Trial, pending: Future[Answer]
) -> float | None:
    """Return the seconds until the effect is seen, or None if the answer comes first."""
    started_at = monotonic()
    while not pending.done():
        if trial.count_effects() and not pending.done():
            return monotonic() - started_at
        wait([pending], session.work_seconds / 50)
    return None


def _retry_after_restart(session: ProbeSession, trial: Trial, first: Answer) -> None:
    _await_service(session, trial)
    if not first.is_success:
        retry_unanswered(session, trial, may_have_finished=False)
    # A caller who heard of a success does not retry, so a repeat must not make up for lost work.
    elif trial.await_effects(1, session.patience) and not _may_have_expired(session, first):
        retry_unanswered(session, trial, may_have_finished=True)
    trial.count_effects()


def _restart(trial: Trial) -> None:
    trial.note("restart", "it is run")
    restart = trial.target.restart_command
    try:
        if isinstance(restart, Function):
            restart(trial.ids)
        else:
            wire.run([trial.fill(word) for word in restart], trial.target.folder, _RESTART_TIMEOUT)
    except ProbeError as error:
        raise ProbeError(f"`restart` failed: {trial.redact(error)}") from None
    trial.quiet_since = monotonic()


def _await_service(session: ProbeSession, trial: Trial) -> None:
    """Wait until every node and the counter answer, so that start-up does not use up `patience`."""
    target = session.target
    deadline = monotonic() + max(target.timeout, target.patience)
    for url in target.urls:
        while trial.ping(url).status in (0, 502, 503):
            if monotonic() > deadline:
                raise ProbeError("the service did not come back within `timeout` of its restart")
            sleep(0.05)
    while True:
        try:
            session.baseline.count_effects()
            break
        except ProbeError:
            if monotonic() > deadline:
                raise
            sleep(0.05)
    if session.baseline.count_fell:
        trial.count_fell = True
        raise ProbeError("the count of effects does not outlive a restart")
