"""The checks. Each runs its trials, and raises Trouble if they could not have shown a fault."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from threading import Barrier, BrokenBarrierError, Event
from time import monotonic, sleep
from typing import NamedTuple

from receipt_gap_commands.probe import wire
from receipt_gap_commands.probe.session import Outcome, Session
from receipt_gap_commands.probe.target import Target, Variant
from receipt_gap_commands.probe.trials import Trial
from receipt_gap_commands.probe.wire import Answer, Trouble
from receipt_gap_workflow.units import rough_duration

LEAST_WORK = 0.005  # seconds; nothing can be aimed at the middle of a quicker request
HANG_UP_AT = (0.5, 0.25, 0.75)  # of the way through a request
KILL_AT = (0.2, 0.6, None)  # None is as soon as the effect can be seen
ROOM_TRIES = 3
_LONGEST_UNASKED_WAIT, _RESTART_SECONDS = 600, 60
_TOO_QUICK = "make the test build's handler take 100 ms or so"


def _judge_last(trial: Trial, last: Answer) -> None:
    """For a retry that never succeeded."""
    if last.status == 429 or not (last.status or last.problem == wire.TIMED_OUT):
        raise Trouble(f"the last retry got {trial.shown(last)}")
    trial.is_stuck = True


def _repeat_finished(session: Session) -> Answer | None:
    """Returns the refusal, if that is how this service answers a finished key."""
    target, (trial, first) = session.target, session.finished()

    def is_done(answer: Answer) -> bool:
        return answer.is_success or answer.replays(first)

    # The record may be written just after the answer.
    last = trial.retry(is_done, min(target.patience, 1, (target.retention or 2) / 2))
    if not (is_done(last) or last.is_refusal) and not is_done(
        last := trial.retry(is_done, target.patience)
    ):
        _judge_last(trial, last)
    return None if is_done(last) or trial.is_stuck else last


def retry(session: Session) -> None:
    if _repeat_finished(session):
        session.outcome.remark = "a repeat is refused, and does not get the first answer"


def overlap(session: Session) -> None:
    target, was_refused, were_together = session.target, False, False
    copies = max(target.copies, len(target.urls))
    for _ in range(target.rounds):
        trial, line = session.trial(), Barrier(copies, timeout=1.5)
        send = partial(trial.send, when_connected=partial(_wait_for_all, line))
        with ThreadPoolExecutor(copies) as threads:
            calls = [threads.submit(send, node=node) for node in range(copies)]
        answers = [call.result() for call in calls if call.result().status]
        if not (successes := [answer for answer in answers if answer.is_success]):
            raise Trouble(f"no copy succeeded: {trial.shown(calls[0].result())}")
        first = min(successes, key=lambda answer: answer.ended)
        was_refused |= any(
            a.is_refusal and not a.replays(first) and a.ended < first.ended for a in answers
        )
        were_together |= sum(a.sent < first.ended and a.status != 429 for a in answers) > 1
        if trial.count() > 1:
            return
    if not were_together:
        raise Trouble("no two copies reached the handler together")
    if not was_refused:
        _see_room_for_two(session)


def _wait_for_all(line: Barrier) -> None:
    with suppress(BrokenBarrierError):  # a server with few workers lets only some connect
        line.wait()


def _see_room_for_two(session: Session) -> None:
    """No copy was refused. They may have been held, or have come to the handler one by one."""
    urls = session.target.urls
    for _ in range(ROOM_TRIES):  # a busy machine may spoil one
        trial = session.trial()
        with ThreadPoolExecutor(1) as thread:
            call = _under_way(thread, trial)
            wait([call], session.pace / 8)
            other = _knock(trial, urls[0])
        first = session.time(call.result())
        if session.pace < LEAST_WORK:
            raise Trouble(f"each copy was answered too soon for them to overlap; {_TOO_QUICK}")
        if len(set(urls)) > 1 or other.ended < first.sent + 0.7 * session.pace:
            return
    raise Trouble(
        "the server takes one request at a time, so the copies never overlapped; "
        "run it with several workers"
    )


def _knock(trial: Trial, url: str) -> Answer:
    """A request that has no effect, to see whether the server is free to answer."""
    return wire.exchange(wire.Request("OPTIONS", trial.fill(url), {}), trial.target.timeout)


def _under_way(thread: ThreadPoolExecutor, trial: Trial) -> Future[Answer]:
    leaving = Event()
    call = thread.submit(trial.send, when_connected=leaving.set)
    call.add_done_callback(lambda _: leaving.set())
    leaving.wait()
    return call


def _recover(session: Session, trial: Trial, refusal_may_end_it: bool) -> None:
    """Retry a request whose answer never came, as its client would."""

    def is_done(answer: Answer) -> bool:
        return answer.is_success or _is_a_result(answer, session.lone.answers[0])

    last = trial.retry(is_done, session.target.patience)
    if is_done(last):
        trial.promised = 1
    elif (
        refusal_may_end_it
        and last.is_refusal
        and trial.count()
        and _refuses_finished(session, last)
    ):
        session.outcome.remark = "the retry is refused, as any repeat of a finished request is"
    else:
        _judge_last(trial, last)


def _is_a_result(answer: Answer, usual: Answer) -> bool:
    """A replay may come as a 409, and the first answer is not there to compare it with."""
    return answer.status == 409 and answer.is_shaped_like(usual)


def _refuses_finished(session: Session, answer: Answer) -> bool:
    refusal = _repeat_finished(session)
    return bool(refusal and refusal.status == answer.status and refusal.is_shaped_like(answer))


def hangup(session: Session) -> None:
    was_cut = False
    for share in HANG_UP_AT:
        trial = session.trial()
        first = session.time(trial.send(hang_up_after=max(share * session.pace, LEAST_WORK)))
        if first.problem == wire.TIMED_OUT:
            was_cut = True
            _recover(session, trial, refusal_may_end_it=True)
        if trial.is_stuck or trial.count() > 1:
            return
    if not was_cut or session.pace < LEAST_WORK:
        raise Trouble(f"each request was answered before it could be cut; {_TOO_QUICK}")


def error(session: Session) -> None:
    trial = session.trial()
    first = trial.send(Variant(fails=True))
    has_failed = first.status >= 500 or first.problem == wire.DROPPED
    if not has_failed and not (first.status >= 400 and trial.await_effects(1, trial.target.settle)):
        raise Trouble(f"`fail_after_effect` did not make it fail: {trial.shown(first)}")
    if not trial.count():
        session.outcome.remark = "the error left no effect: it was rolled back, or had not come yet"

    def is_done(answer: Answer) -> bool:
        is_result = _is_a_result(answer, session.lone.answers[0])
        return answer.is_success or answer.replays(first) or is_result

    last = trial.retry(is_done, trial.target.patience)
    if last.replays(first):  # or it is a stock error page, while the first is being cleared up
        sleep(trial.target.settle)
        last = trial.retry(is_done, trial.target.patience)
    if last.replays(first):
        session.outcome.remark = "the error is replayed, so the caller never hears of the effect"
        if not trial.await_effects(1, trial.target.patience):
            raise Trouble("the request failed with no effect, so there was none to repeat")
    elif not is_done(last):
        if last.status and last.status == first.status:
            raise Trouble(f"retries get another error, which may be a replay: {trial.shown(last)}")
        _judge_last(trial, last)


class _Kill(NamedTuple):
    was_cut: bool
    effect_at: float | None  # in seconds from the send, if the effect was seen before the answer
    took: float  # from running `restart` until the request ended


def crash(session: Session) -> None:
    kills: list[_Kill] = []
    for share in KILL_AT:
        kills.append(_kill_once(session, share and share * session.pace))
        if "duplicate" in session.outcome.violations or "stuck" in session.outcome.violations:
            return
    if not (lags := [kill.took for kill in kills if kill.was_cut]):
        raise Trouble(
            "each request was answered before the service died; "
            f"see that `restart` kills it outright, and {_TOO_QUICK}"
        )
    was_cut, effect_at, _ = kills[-1]
    if effect_at and not was_cut:  # `restart` is too slow to wait for the effect, so aim ahead
        _kill_once(session, max((effect_at + session.pace) / 2 - min(lags), 0))
    elif not effect_at:
        session.outcome.remark = (
            "no effect was seen before its answer, so no kill came between them"
        )


def _kill_once(session: Session, after: float | None) -> _Kill:
    target, trial, effect_at = session.target, session.trial(), None
    with ThreadPoolExecutor(1) as thread:
        call, began = _under_way(thread, trial), monotonic()
        wait([call], after or 0)
        while after is None and not (effect_at or call.done()):
            effect_at = monotonic() - began if trial.count() and not call.done() else None
            wait([call], 0 if effect_at else session.pace / 50)
        restarted = monotonic()
        _restart(session, trial)
    first = call.result()
    _await_service(session, trial)
    may_have_expired = target.retention and monotonic() > first.sent + target.retention
    if not (first.is_success and may_have_expired):
        _recover(session, trial, refusal_may_end_it=first.is_success)
    trial.count()
    was_cut = first.problem == wire.DROPPED or first.status in (502, 503)
    return _Kill(was_cut, effect_at, first.ended - restarted)


def _restart(session: Session, trial: Trial) -> None:
    target = session.target
    trial.note("restart", "the command is run")
    try:
        wire.run(list(map(trial.fill, target.restart)), target.folder, _RESTART_SECONDS)
    except Trouble as trouble:
        raise Trouble(f"`restart` failed: {target.environment.shown(str(trouble))}") from None


def _await_service(session: Session, trial: Trial) -> None:
    """Patience is for a claim to clear, and not for the service to start."""
    target = session.target
    ends = monotonic() + max(target.timeout, target.patience)
    for url in target.urls:
        while _knock(trial, url).status in (0, 502, 503):
            if monotonic() > ends:
                raise Trouble("the service did not come back within `timeout` of its restart")
            sleep(0.05)
    while True:
        try:
            session.lone.count()
            break
        except Trouble:
            if monotonic() > ends:
                raise
            sleep(0.05)
    if session.lone.count_fell:
        trial.count_fell = True
        raise Trouble("the count of effects does not outlive a restart")


def _reuse_key(session: Session, variant: Variant) -> None:
    session.see_accepted(variant)
    trial, first = session.finished()
    trial.most_effects = 1 + variant.principal  # two callers' effects are not duplicates
    sleep(min(session.pace, 0.1))  # or an unfinished claim might be what refuses it
    second = trial.send(variant)
    if second.is_success or second.replays(first):
        trial.promised = 2
    elif not second.is_refusal:
        raise Trouble(f"it was neither done nor refused: {trial.shown(second)}")


def expiry_wait(retention: float) -> float:
    return retention - min(max(retention / 10, 0.2), retention / 2, 30)


def expiry(session: Session) -> None:
    retention = session.target.retention
    assert retention
    trial, first = session.finished()
    sleep(max(first.sent + expiry_wait(retention) - monotonic(), 0))
    if monotonic() >= first.sent + retention:
        raise Trouble("the window had ended before the retry could be sent")
    _repeat_once(trial, Variant())


def new_key(session: Session) -> None:
    _repeat_once(session.finished()[0], Variant(new_key=True))


def _repeat_once(trial: Trial, variant: Variant) -> None:
    answer = trial.send(variant)
    if not (answer.is_success or answer.is_refusal):
        raise Trouble(f"the repeat was neither done nor refused: {trial.shown(answer)}")


class Check(NamedTuple):
    does: str
    run: Callable[[Session], None]


CHECKS = {
    "retry": Check("repeats a finished request", retry),
    "overlap": Check("releases copies at one instant", overlap),
    "hangup": Check("hangs up, then retries", hangup),
    "error": Check("fails after the effect, then retries", error),
    "crash": Check("kills the service, then retries", crash),
    "changed": Check(
        "reuses the key with another body", partial(_reuse_key, variant=Variant(changed=True))
    ),
    "other": Check(
        "reuses the key as another caller", partial(_reuse_key, variant=Variant(principal=1))
    ),
    "expiry": Check("retries just inside the window", expiry),
    "new-key": Check("repeats it under a new key", new_key),
}


def unmet_need(target: Target, name: str) -> str:
    needs = {
        "error": (target.fail_after_effect, "`fail_after_effect`"),
        "crash": (target.restart, "a `restart` command"),
        "changed": (target.changed_body is not None, "`changed`"),
        "other": (target.principals[1:], "two `principals`"),
        "expiry": (target.retention, "`retention`"),
    }
    is_given, need = needs.get(name, (True, ""))
    if not is_given:
        return need
    if name in (target.named_checks or ()):
        return ""
    if target.named_checks or name == "new-key":
        return "being named in `checks`"
    if name == "expiry" and (wait := expiry_wait(target.retention or 0)) > _LONGEST_UNASKED_WAIT:
        return f"being named in `checks`, since it waits {rough_duration(wait)}"
    return ""


def run_checks(target: Target) -> dict[str, Outcome]:
    """Raises Trouble if a lone request does not have exactly one effect."""
    session = Session(target)
    session.see_one_effect()
    outcomes = {name: Outcome(needs=unmet_need(target, name)) for name in CHECKS}
    for name in sorted(CHECKS, key=lambda name: name == "crash"):
        if outcomes[name].needs:
            continue
        if name == "crash":
            session.settle()  # a restart could lose effects that are yet to land
        session.outcome = outcomes[name]
        try:
            CHECKS[name].run(session)
        except Trouble as trouble:
            session.outcome.doubt = str(trouble)
    session.settle()
    return outcomes
