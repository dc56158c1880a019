"""The checks in which a request is cut off or fails, and is then retried."""

from time import sleep

from receipt_gap_commands.probe.answers import DROPPED, TIMED_OUT, Answer
from receipt_gap_commands.probe.checks.repeats import judge_refused_repeat, repeat
from receipt_gap_commands.probe.provider import FaultAction, Provider, ProviderFault
from receipt_gap_commands.probe.session import MIN_WORK_SECONDS, SLOW_DOWN_HINT, ProbeSession
from receipt_gap_commands.probe.target import AFTER_EFFECT, BEFORE_EFFECT, PLAIN, Variant
from receipt_gap_commands.probe.trials import Trial
from receipt_gap_commands.probe.wire import ProbeError
from receipt_gap_workflow.text import counted

HANG_UP_AT = (0.5, 0.25, 0.75)  # These are fractions of the time that a request takes.
IGNORED_ANSWERS = 2  # Work in the background gets this many more trials, which are not cut.
# Each is what the provider does to a call, and whether it does so after the call's effect.
PROVIDER_FAULTS: tuple[tuple[FaultAction, bool], ...] = (
    ("fail", True),
    ("drop", True),
    ("fail", False),
    ("drop", False),
)


def retry_unanswered(session: ProbeSession, trial: Trial, may_have_finished: bool) -> None:
    """Retry a request whose answer never came, as its client would, and judge the last answer."""
    last = trial.retry_until(session.confirms_work, session.patience)
    if session.confirms_work(last):
        trial.promised_effects = 1
    elif (
        may_have_finished
        and last.is_refusal
        and trial.count_effects()
        and _is_how_repeats_are_refused(session, last)
    ):
        judge_refused_repeat(session, trial)
    else:
        trial.give_up(last)


def _is_how_repeats_are_refused(session: ProbeSession, refusal: Answer) -> bool:
    """Return whether an ordinary repeat of a finished request gets a refusal like this one."""
    control, first = session.finished_trial(is_judged=False)
    usual = repeat(control, first)
    return usual is not None and usual.status == refusal.status and usual.is_shaped_like(refusal)


def check_hangup(session: ProbeSession) -> None:
    """Close the connection at several points while the service works, and retry each time."""
    if session.is_asynchronous and session.target.provider:
        _hang_up_on_background_work(session)
        return
    was_cut = False
    for fraction in HANG_UP_AT:
        trial = session.new_trial()
        first = trial.send(hang_up_after=max(fraction * session.work_seconds, MIN_WORK_SECONDS))
        session.record_work_time(first)
        if first.problem == TIMED_OUT:
            was_cut = True
            retry_unanswered(session, trial, may_have_finished=True)
        if trial.flagged or trial.count_effects() > 1:
            return
    if not was_cut or session.work_seconds < MIN_WORK_SECONDS:
        hint = "a `provider` would show the work" if session.is_asynchronous else SLOW_DOWN_HINT
        raise ProbeError(f"each request was answered before it could be cut; {hint}")


def _hang_up_on_background_work(session: ProbeSession) -> None:
    """Lose the answer, by cutting the request or by ignoring it, and retry while the worker works.

    The answer may come too soon to be cut off, but the provider's call shows when the work runs.
    """
    retries_in_time = 0
    never_cut = (None,) * IGNORED_ANSWERS
    for fraction in HANG_UP_AT + never_cut:
        trial = session.new_trial()
        assert trial.account
        first = trial.send(hang_up_after=fraction * session.work_seconds if fraction else None)
        if first.status:
            trial.note("that answer", "is treated as lost")
        # A request that was cut may rightly have been abandoned, so it gets only a short wait.
        wait = session.patience if first.is_success else session.target.settle
        if trial.account.was_called.wait(wait):
            retry = trial.send()
            call_ended_at = trial.account.calls[0].ended_at
            if call_ended_at is None or retry.sent_at < call_ended_at:
                retries_in_time += 1
        retry_unanswered(session, trial, may_have_finished=True)
        if trial.flagged or trial.await_effects(1, session.patience) > 1:
            return
    if not retries_in_time:
        raise ProbeError("no retry could be sent while the worker was calling the provider")
    session.result.caveat = (
        f"{counted(retries_in_time, 'retry', 'retries')} came while the worker was calling the "
        "provider"
    )


def check_error(session: ProbeSession) -> None:
    """Make requests fail, through the provider and through the failure headers, and retry them."""
    target = session.target
    if target.provider:
        for action, is_after_effect in PROVIDER_FAULTS:
            _fail_at_provider(session, target.provider, ProviderFault(action, is_after_effect))
    elif len(target.failure_headers) == 1:
        missing = BEFORE_EFFECT if AFTER_EFFECT in target.failure_headers else AFTER_EFFECT
        session.result.caveat = f"with no `{missing}`, that side was not tried"
    for point in target.failure_headers:
        failing = Variant(failure=point)
        trial = _fail_by_header(session, failing, retry_variant=PLAIN)
        looks_broken = trial.flagged or trial.count_effects() > 1
        if looks_broken and _fingerprints_headers(session, failing):
            # To this service the plain retry was another request, so that trial was unfair.
            session.result.trials.remove(trial)
            _fail_by_header(session, failing, retry_variant=failing)
            session.result.caveat = f"`{point}` makes it another request, so retries had it too"


def _fail_at_provider(session: ProbeSession, provider: Provider, fault: ProviderFault) -> None:
    trial = session.new_trial()
    trial.note("the provider", str(fault))
    with provider.injecting(fault):
        first = trial.send()
        if not fault.has_struck.wait(session.patience):
            raise ProbeError(f"the provider was not called: {trial.redact(first)}")
    # Nobody retries after a success, and the counts show whether the success was true.
    if not first.is_success:
        _retry_error(session, trial, first, PLAIN)


def _fail_by_header(session: ProbeSession, failing: Variant, retry_variant: Variant) -> Trial:
    """Send a request with failure headers, confirm that it failed where it should, and retry."""
    target = session.target
    is_after_effect = failing.failure == AFTER_EFFECT
    trial = session.new_trial()
    first = trial.send(failing)
    has_failed = first.status >= 500 or first.problem == DROPPED
    if first.status and not has_failed and not first.is_success:
        # A status such as 400 may be the failure, or may be a rejection of the headers.
        has_failed = not is_after_effect or trial.await_effects(1, target.settle) > 0
    if not has_failed:
        raise ProbeError(f"`{failing.failure}` did not make it fail: {trial.redact(first)}")
    had_effect = trial.count_effects() > 0
    if had_effect and not is_after_effect:
        raise ProbeError(f"`{BEFORE_EFFECT}` made it fail only after its effect")
    if is_after_effect and not had_effect:
        session.result.caveat = "the error left no effect: it was rolled back, or had not come yet"

    last = _retry_error(session, trial, first, retry_variant)
    is_error_stored = is_after_effect and retry_variant == PLAIN and last.replays(first)
    if is_error_stored and not trial.await_effects(1, session.patience):
        raise ProbeError("the request failed with no effect, so there was none to repeat")
    is_told_done = last.is_success and had_effect and trial.count_effects() == 1
    can_fail_before_effect = target.provider or BEFORE_EFFECT in target.failure_headers
    # An answer that identifies the resource shows that the service really looked for it.
    if is_told_done and not trial.identifiers and not can_fail_before_effect:
        raise ProbeError(
            "after an error, the retry is told that the work is done, and might be even if it "
            f"were not; give `{BEFORE_EFFECT}` or a `provider` to find out"
        )
    return trial


def _retry_error(session: ProbeSession, trial: Trial, first: Answer, variant: Variant) -> Answer:
    """Retry a failed request until it succeeds or its error is replayed. Return the last answer."""

    def is_final(answer: Answer) -> bool:
        return session.confirms_work(answer) or answer.replays(first)

    session.effect_outlived_error |= trial.count_effects() > 0
    last = trial.retry_until(is_final, session.patience, variant)
    if last.replays(first):
        # It may only be a stock error page, served while the first request is cleaned up.
        sleep(session.target.settle)
        last = trial.retry_until(is_final, session.patience, variant)
    has_same_status = last.status != 0 and last.status == first.status
    if last.replays(first):
        if trial.count_effects():
            session.result.caveat = "the error is replayed, so the caller never hears of the effect"
    elif session.confirms_work(last):
        trial.promised_effects = 1
    elif has_same_status and (not last.is_refusal or last.is_shaped_like(first)):
        raise ProbeError(f"retries get another error, which may be a replay: {trial.redact(last)}")
    else:
        trial.give_up(last)
    return last


def _fingerprints_headers(session: ProbeSession, failing: Variant) -> bool:
    """Return whether a finished request is replayed, except when it has the failure headers."""
    trial, first = session.finished_trial(is_judged=False)
    if repeat(trial, first) or trial.count_effects() > 1:
        return False
    answer = trial.send(failing)
    return (answer.is_refusal and not answer.replays(first)) or trial.count_effects() > 1
