"""The check that kills the service, or its worker, and then retries."""

from concurrent.futures import ThreadPoolExecutor, wait
from time import monotonic, sleep
from typing import NamedTuple

from receipt_gap_commands.probe import repeating, wire
from receipt_gap_commands.probe.answers import DROPPED, Answer
from receipt_gap_commands.probe.failing import recover
from receipt_gap_commands.probe.provider import Fault
from receipt_gap_commands.probe.session import TOO_QUICK, Session, under_way
from receipt_gap_commands.probe.trials import Trial
from receipt_gap_commands.probe.wire import Trouble
from receipt_gap_workflow.units import rough_duration

KILL_AT = (0.2, 0.6, None)  # None is as soon as the effect can be seen
_RESTART_SECONDS = 60


class _Kill(NamedTuple):
    was_cut: bool
    effect_at: float | None  # in seconds from the send, if the effect was seen before the answer
    took: float  # from running `restart` until the request ended


def crash(session: Session) -> None:
    if _loses_records(session):
        session.outcome.named = "its records do not survive a restart"
        session.outcome.advice = "keep the records in a store that survives a restart"
    elif session.target.provider:
        for is_after_effect in (True, False):
            _kill_in_a_call(session, Fault("hold", is_after_effect))
    elif session.acts_later:
        _kill_worker(session)
    else:
        _kill_by_the_clock(session)


def _loses_records(session: Session) -> bool:
    trial, first = session.finished()
    sleep(session.target.settle)  # so that it is at rest
    repeating.repeat(session, trial, first, briefly=True)
    if trial.await_effects(2, session.target.settle * session.acts_later) > 1:
        return False
    _restart(session, trial)
    sleep(min(session.target.settle, 0.3))  # `restart` may end before the service does
    _await_service(session, trial)
    if _may_have_expired(session, first):
        return False
    repeating.repeat(session, trial, first, briefly=True)
    return trial.await_effects(2, session.target.settle) > 1


def _may_have_expired(session: Session, first: Answer) -> bool:
    retention = session.target.retention
    return bool(retention and monotonic() > first.sent + 0.9 * retention)


def _kill_in_a_call(session: Session, fault: Fault) -> None:
    provider, trial = session.target.provider, session.trial()
    assert provider
    trial.note("the provider", str(fault))
    with ThreadPoolExecutor(1) as thread, provider.armed(fault):
        call = under_way(thread, trial)
        if not fault.has_struck.wait(session.patience):
            raise Trouble("the provider was not called")
        _restart(session, trial)
        ends = monotonic() + session.target.patience
        while not fault.struck[0].was_left and monotonic() < ends:
            sleep(0.01)
    if not fault.struck[0].was_left:
        raise Trouble("its call to the provider outlived `restart`; see that it kills outright")
    _go_on(session, trial, call.result())


def _kill_worker(session: Session) -> None:
    """The answer comes before the work, so only the effect says where the worker is."""
    for effects in (0, 1):
        trial = session.trial()
        first = trial.send()
        if trial.await_effects(effects, session.patience, pause=0.002) < effects:
            raise Trouble("no effect came, so no kill could follow it")
        seen = monotonic()
        _restart(session, trial)
        lag = rough_duration(monotonic() - seen)
        _go_on(session, trial, first)
    session.outcome.remark = (
        f"`restart` ended {lag} after the effect was seen, and the worker may have finished by "
        "then; a `provider` would hold it there"
    )


def _kill_by_the_clock(session: Session) -> None:
    kills: list[_Kill] = []
    for share in KILL_AT:
        kills.append(_kill_once(session, share and share * session.pace))
        if {"duplicate", "stuck"} & set(session.outcome.violations):
            return
    if not (lags := [kill.took for kill in kills if kill.was_cut]):
        raise Trouble(
            "each request was answered before the service died; "
            f"see that `restart` kills it outright, and {TOO_QUICK}"
        )
    was_cut, effect_at, _ = kills[-1]
    if effect_at and not was_cut:  # `restart` is too slow to wait for the effect, so aim ahead
        _kill_once(session, max((effect_at + session.pace) / 2 - min(lags), 0))
    elif not effect_at:
        session.outcome.remark = (
            "no effect was seen before its answer, so no kill came between them"
        )


def _kill_once(session: Session, after: float | None) -> _Kill:
    trial, effect_at = session.trial(), None
    with ThreadPoolExecutor(1) as thread:
        call, began = under_way(thread, trial), monotonic()
        wait([call], after or 0)
        while after is None and not (effect_at or call.done()):
            effect_at = monotonic() - began if trial.count() and not call.done() else None
            wait([call], 0 if effect_at else session.pace / 50)
        restarted = monotonic()
        _restart(session, trial)
    _go_on(session, trial, first := call.result())
    was_cut = first.problem == DROPPED or first.status in (502, 503)
    return _Kill(was_cut, effect_at, first.ended - restarted)


def _go_on(session: Session, trial: Trial, first: Answer) -> None:
    _await_service(session, trial)
    # A caller who heard of a success does not retry, so a repeat must not make up for lost work.
    if not first.is_success or (
        trial.await_effects(1, session.patience) and not _may_have_expired(session, first)
    ):
        recover(session, trial, may_have_finished=first.is_success)
    trial.count()


def _restart(session: Session, trial: Trial) -> None:
    target = session.target
    trial.note("restart", "the command is run")
    try:
        wire.run(list(map(trial.fill, target.restart)), target.folder, _RESTART_SECONDS)
    except Trouble as trouble:
        cause = target.environment.shown(str(trouble), trial.ids)
        raise Trouble(f"`restart` failed: {cause}") from None


def _await_service(session: Session, trial: Trial) -> None:
    """Patience is for a claim to clear, and not for the service to start."""
    target = session.target
    ends = monotonic() + max(target.timeout, target.patience)
    for url in target.urls:
        while trial.knock(url).status in (0, 502, 503):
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
