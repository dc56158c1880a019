"""The checks in which a request is cut off or fails, and is then retried."""

from time import sleep

from receipt_gap_commands.probe import repeating
from receipt_gap_commands.probe.answers import DROPPED, TIMED_OUT, Answer
from receipt_gap_commands.probe.provider import Fault
from receipt_gap_commands.probe.session import LEAST_WORK, TOO_QUICK, Session
from receipt_gap_commands.probe.target import AFTER, BEFORE, PLAIN, Variant
from receipt_gap_commands.probe.trials import Trial
from receipt_gap_commands.probe.wire import Trouble

HANG_UP_AT = (0.5, 0.25, 0.75)  # of the way through a request
PROVIDERS_FAULTS = (("fail", True), ("drop", True), ("fail", False), ("drop", False))


def recover(session: Session, trial: Trial, may_have_finished: bool) -> None:
    """Retry a request whose answer never came, as its client would."""
    last = trial.retry(session.is_a_result, session.patience)
    if session.is_a_result(last):
        trial.promised = 1
    elif may_have_finished and last.is_refusal and trial.count() and _is_usual(session, last):
        repeating.judge_refusal(session, trial)
    else:
        trial.gives_up(last)


def _is_usual(session: Session, refusal: Answer) -> bool:
    """Whether any repeat of a finished request is refused like that."""
    usual = repeating.repeat(session, *session.finished(is_judged=False), briefly=True)
    return bool(usual and usual.status == refusal.status and usual.is_shaped_like(refusal))


def hangup(session: Session) -> None:
    was_cut = False
    for share in HANG_UP_AT:
        trial = session.trial()
        first = session.time(trial.send(hang_up_after=max(share * session.pace, LEAST_WORK)))
        if first.problem == TIMED_OUT:
            was_cut = True
            recover(session, trial, may_have_finished=True)
        if trial.found or trial.count() > 1:
            return
    if not was_cut or session.pace < LEAST_WORK:
        raise Trouble(f"each request was answered before it could be cut; {TOO_QUICK}")


def error(session: Session) -> None:
    target = session.target
    if not target.provider and len(target.failing) == 1:
        [missing] = {AFTER, BEFORE} - target.failing.keys()
        session.outcome.remark = f"with no `{missing}`, that side was not tried"
    for does, is_after_effect in PROVIDERS_FAULTS if target.provider else ():
        _fail_provider(session, Fault(does, is_after_effect))
    for key in target.failing:
        trial = _fail_by_header(session, Variant(fails=key), PLAIN)
        if (trial.found or trial.count() > 1) and _tells_headers_apart(session, key):
            session.outcome.trials.remove(trial)
            _fail_by_header(session, Variant(fails=key), Variant(fails=key))
            session.outcome.remark = f"`{key}` makes it another request, so retries had it too"


def _fail_provider(session: Session, fault: Fault) -> None:
    provider, trial = session.target.provider, session.trial()
    assert provider
    trial.note("the provider", str(fault))
    with provider.armed(fault):
        first = trial.send()
        if not fault.has_struck.wait(session.patience):
            raise Trouble(f"the provider was not called: {trial.shown(first)}")
    # After a success nobody retries, and the counts show whether it was true.
    if not first.is_success:
        _retry_failure(session, trial, first, PLAIN)


def _fail_by_header(session: Session, failing: Variant, retried: Variant) -> Trial:
    target, trial = session.target, session.trial()
    first, is_after = trial.send(failing), failing.fails == AFTER
    has_failed = first.status >= 500 or first.problem == DROPPED
    if first.status and not (has_failed or first.is_success):
        has_failed = not is_after or trial.await_effects(1, target.settle) > 0
    if not has_failed:
        raise Trouble(f"`{failing.fails}` did not make it fail: {trial.shown(first)}")
    had_effect = trial.count()
    if had_effect and not is_after:
        raise Trouble(f"`{BEFORE}` made it fail only after its effect")
    if is_after and not had_effect:
        session.outcome.remark = "the error left no effect: it was rolled back, or had not come yet"
    last = _retry_failure(session, trial, first, retried)
    is_stored = is_after and retried == PLAIN and last.replays(first)
    if is_stored and not trial.await_effects(1, session.patience):
        raise Trouble("the request failed with no effect, so there was none to repeat")
    # An answer that names what was made shows that the service went and looked.
    is_only_told = last.is_success and had_effect and trial.count() == 1 and not trial.names
    if is_only_told and not (target.provider or BEFORE in target.failing):
        raise Trouble(
            "after an error, the retry is told that the work is done, and might be even if it "
            f"were not; give `{BEFORE}` or a `provider` to find out"
        )
    return trial


def _retry_failure(session: Session, trial: Trial, first: Answer, variant: Variant) -> Answer:
    def is_done(answer: Answer) -> bool:
        return session.is_a_result(answer) or answer.replays(first)

    session.has_effect_outlived_error |= trial.count() > 0
    last = trial.retry(is_done, session.patience, variant)
    if last.replays(first):  # or it is a stock error page, while the first is being cleared up
        sleep(session.target.settle)
        last = trial.retry(is_done, session.patience, variant)
    if last.replays(first):
        if trial.count():
            session.outcome.remark = (
                "the error is replayed, so the caller never hears of the effect"
            )
    elif is_done(last):
        trial.promised = 1
    elif last.status == first.status > 0 and (not last.is_refusal or last.is_shaped_like(first)):
        raise Trouble(f"retries get another error, which may be a replay: {trial.shown(last)}")
    else:
        trial.gives_up(last)
    return last


def _tells_headers_apart(session: Session, key: str) -> bool:
    """Whether a finished request is replayed, but not if it comes with those headers."""
    trial, first = session.finished(is_judged=False)
    if repeating.repeat(session, trial, first, briefly=True) or trial.count() > 1:
        return False
    answer = trial.send(Variant(fails=key))
    return (answer.is_refusal and not answer.replays(first)) or trial.count() > 1
