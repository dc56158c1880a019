"""The checks that send a finished request again, either as it was or with something changed."""

from math import inf
from time import monotonic, sleep

from receipt_gap_commands.probe.answers import Answer
from receipt_gap_commands.probe.session import ProbeSession
from receipt_gap_commands.probe.target import PLAIN, Variant
from receipt_gap_commands.probe.trials import Trial, fresh_ids
from receipt_gap_commands.probe.verdicts import Diagnosis, Violation
from receipt_gap_commands.probe.wire import ProbeError


def repeat(trial: Trial, first: Answer, outwait_refusal: bool = False) -> Answer | None:
    """Repeat a finished request until it is replayed. Return the refusal, if it ends in one.

    A refusal is accepted after a second, unless `outwait_refusal` asks for all of `patience`.
    """

    def is_replayed(answer: Answer) -> bool:
        return answer.is_success or answer.replays(first)

    # The record may be written just after the answer, so wait for it, but not until it expires.
    longest = min(trial.target.patience, (trial.target.retention or inf) / 2)
    last = trial.retry_until(is_replayed, min(longest, 1))
    if not is_replayed(last) and longest > 1 and (outwait_refusal or not last.is_refusal):
        last = trial.retry_until(is_replayed, longest - 1)
    if is_replayed(last):
        return None
    if last.is_refusal:
        return last
    trial.give_up(last)
    return None


def judge_refused_repeat(session: ProbeSession, trial: Trial) -> None:
    """Flag the refusal of finished work as a violation, unless the probe file allows it."""
    if session.target.refuses_repeats:
        session.result.caveat = "a repeat is refused, and does not get the first answer"
    else:
        trial.flagged.add(Violation.NO_REPLAY)


def check_retry(session: ProbeSession) -> None:
    """Repeat a finished request, which should get the first answer and have no second effect."""
    trial, first = session.finished_trial()
    if repeat(trial, first, outwait_refusal=not session.target.refuses_repeats):
        judge_refused_repeat(session, trial)


def check_reused_key(session: ProbeSession, variant: Variant) -> None:
    """Send a different request under a finished key, and then repeat the first request."""
    # A variant that is refused even under a fresh key, or is not counted, could break nothing.
    control, _ = session.finished_trial(variant, is_judged=False)
    if not control.effects:
        raise ProbeError(f"`effects` does not count a lone request ({variant})")
    trial, first = session.finished_trial()
    sleep(min(session.work_seconds, 0.1))  # Otherwise an unfinished claim might cause the refusal.
    second = trial.send(variant)
    if second.is_success or second.replays(first):
        trial.promised_effects = 2
        trial.allowed_effects = 2 if variant.second_caller else 1
        effects = trial.await_effects(2, session.patience)
        if variant.changed_body or effects != trial.allowed_effects:
            return  # The counts already show a violation.
    elif not second.is_refusal:
        raise ProbeError(f"it was neither done nor refused: {trial.redact(second)}")
    refusal = repeat(trial, first)
    if refusal and second.is_refusal:
        raise ProbeError("a true repeat is refused too, so this refusal shows nothing")
    if trial.count_effects() > trial.allowed_effects or trial.changed_identifier:
        session.result.diagnosis = Diagnosis.RECORD_OVERWRITTEN


def check_near_keys(session: ProbeSession) -> None:
    """Send pairs of operations whose keys differ only in their last or their first character."""
    target = session.target
    name = "key" if target.sends_key else "operation"
    for position in (-1, 0):
        trial, first = session.finished_trial()
        ids = fresh_ids() | {name: _with_one_change(trial.ids[name], position)}
        if position == -1:
            ids["number"] = trial.ids["number"] ^ 1  # It too differs only in its last digit.
        twin = session.new_trial(ids)
        twin.note("an earlier operation", f"{name} {trial.ids[name]}")
        answer = twin.retry_until(session.confirms_work, min(target.patience, 1))
        if not session.confirms_work(answer):
            if not answer.is_refusal:
                raise ProbeError(f"it was neither done nor refused: {twin.redact(answer)}")
            session.finished_trial()  # This raises if the service now refuses everything.
            twin.flagged.add(Violation.STUCK)
        elif not twin.await_effects(1, session.patience + target.settle):
            twin.flagged.add(Violation.WRONG_REPLAY)
        elif session.counts_by_operation:
            repeat(trial, first)
        if twin.flagged:
            session.result.diagnosis = Diagnosis.KEY_TRUNCATED
            return


def _with_one_change(uuid: str, position: int) -> str:
    """Change one character of a UUID. The result is still a UUID, as some services demand."""
    characters = list(uuid)
    characters[position] = "1" if characters[position] == "0" else "0"
    return "".join(characters)


def expiry_wait(retention: float) -> float:
    """Return how many seconds to wait, so that a retry arrives just inside the retention."""
    margin = min(max(retention / 10, 0.2), retention / 2, 30)
    return retention - margin


def check_expiry(session: ProbeSession) -> None:
    """Repeat a request just before the service's promised retention ends."""
    retention = session.target.retention
    assert retention
    trial, first = session.finished_trial()
    sleep(max(first.sent_at + expiry_wait(retention) - monotonic(), 0))
    if monotonic() >= first.sent_at + retention:
        raise ProbeError("the window had ended before the retry could be sent")
    _repeat_once(trial, PLAIN)


def check_new_key(session: ProbeSession) -> None:
    """Repeat a finished operation under a new key."""
    trial, _ = session.finished_trial()
    _repeat_once(trial, Variant(new_key=True))


def _repeat_once(trial: Trial, variant: Variant) -> None:
    answer = trial.send(variant)
    if not (answer.is_success or answer.is_refusal):
        raise ProbeError(f"the repeat was neither done nor refused: {trial.redact(answer)}")
