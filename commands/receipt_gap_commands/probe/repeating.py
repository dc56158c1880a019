"""The checks that send a finished request again: as it was, or with something changed."""

from math import inf
from time import monotonic, sleep

from receipt_gap_commands.probe.answers import Answer
from receipt_gap_commands.probe.session import Session
from receipt_gap_commands.probe.target import PLAIN, Variant
from receipt_gap_commands.probe.trials import Trial, fresh_ids
from receipt_gap_commands.probe.wire import Trouble


def repeat(session: Session, trial: Trial, first: Answer, briefly: bool = False) -> Answer | None:
    """Returns the refusal, if that is how this service answers a finished key."""

    def is_done(answer: Answer) -> bool:
        return answer.is_success or answer.replays(first)

    # The record may be written just after the answer, and must not be waited for until it expires.
    longest = min(session.target.patience, (session.target.retention or inf) / 2)
    last = trial.retry(is_done, min(longest, 1))
    if not is_done(last) and not (briefly and last.is_refusal) and longest > 1:
        last = trial.retry(is_done, longest - 1)
    if not (is_done(last) or last.is_refusal):
        trial.gives_up(last)
    return last if last.is_refusal and not is_done(last) else None


def judge_refusal(session: Session, trial: Trial) -> None:
    """Of work that was done."""
    if session.target.refuses_repeats:
        session.outcome.remark = "a repeat is refused, and does not get the first answer"
    else:
        trial.found.add("no_replay")


def retry(session: Session) -> None:
    trial, first = session.finished()
    if repeat(session, trial, first, briefly=session.target.refuses_repeats):
        judge_refusal(session, trial)


def reuse_key(session: Session, variant: Variant) -> None:
    # A request that is refused even alone, or is not counted, could break nothing.
    if not session.finished(variant, is_judged=False)[0].effects:
        raise Trouble(f"`effects` does not count a lone request ({variant})")
    trial, first = session.finished()
    sleep(min(session.pace, 0.1))  # or an unfinished claim might be what refuses it
    second = trial.send(variant)
    if second.is_success or second.replays(first):
        trial.promised, trial.most_effects = 2, 1 + variant.principal
        if trial.await_effects(2, session.patience) != trial.most_effects or variant.changed:
            return
    elif not second.is_refusal:
        raise Trouble(f"it was neither done nor refused: {trial.shown(second)}")
    is_refused = repeat(session, trial, first, briefly=True)
    if is_refused and second.is_refusal:
        raise Trouble("a true repeat is refused too, so this refusal shows nothing")
    if trial.count() > trial.most_effects or trial.renamed:
        session.outcome.advice = "leave the first request's record as it is when its key is reused"


def _near(text: str, place: int) -> str:
    letters = list(text)
    letters[place] = "1" if letters[place] == "0" else "0"
    return "".join(letters)


def near_keys(session: Session) -> None:
    """Still UUIDs, since some services demand that."""
    name = "key" if session.target.sends_key else "operation"
    for place in (-1, 0):
        trial, first = session.finished()
        ids = fresh_ids() | {name: _near(trial.ids[name], place)}
        twin = session.trial(ids | ({"number": trial.ids["number"] ^ 1} if place else {}))
        twin.note("an earlier operation", f"{name} {trial.ids[name]}")
        answer = twin.retry(session.is_a_result, min(session.target.patience, 1))
        if not session.is_a_result(answer):
            if not answer.is_refusal:
                raise Trouble(f"it was neither done nor refused: {twin.shown(answer)}")
            session.finished()  # or it may be refusing everything by now
            twin.found.add("stuck")
        elif not twin.await_effects(1, session.patience + session.target.settle):
            twin.found.add("wrong_replay")
        elif session.counts_by_operation:
            repeat(session, trial, first, briefly=True)
        if twin.found:
            session.outcome.advice = "store and compare the whole key, however long it is"
            return


def expiry_wait(retention: float) -> float:
    return retention - min(max(retention / 10, 0.2), retention / 2, 30)


def expiry(session: Session) -> None:
    retention = session.target.retention
    assert retention
    trial, first = session.finished()
    sleep(max(first.sent + expiry_wait(retention) - monotonic(), 0))
    if monotonic() >= first.sent + retention:
        raise Trouble("the window had ended before the retry could be sent")
    _repeat_once(trial, PLAIN)


def new_key(session: Session) -> None:
    _repeat_once(session.finished()[0], Variant(new_key=True))


def _repeat_once(trial: Trial, variant: Variant) -> None:
    answer = trial.send(variant)
    if not (answer.is_success or answer.is_refusal):
        raise Trouble(f"the repeat was neither done nor refused: {trial.shown(answer)}")
