"""The check that sends copies at one instant, and keeps them coming until the first has ended."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from threading import Barrier, BrokenBarrierError, Event
from time import monotonic, sleep

from receipt_gap_commands.probe.answers import Answer
from receipt_gap_commands.probe.session import LEAST_WORK, TOO_QUICK, Session, under_way
from receipt_gap_commands.probe.trials import Trial, fresh_ids
from receipt_gap_commands.probe.wire import Trouble

ROOM_TRIES = 3
# The race at the end is narrow, so unless the file says how many, rounds go on for a while.
FEWEST_ROUNDS, MOST_ROUNDS, ROUNDS_SECONDS = 5, 60, 6
_AFTER_THE_END = 0.02  # seconds, since a record may be written just after its answer


class _Round:
    def __init__(self, session: Session) -> None:
        target = session.target
        self.trial, self._pace = session.trial(), session.pace
        self.burst, self.later = list[Answer](), Counter[int]()  # the later ones, by status
        self._copies = max(target.copies, len(target.urls))
        self._line, self._ended = Barrier(self._copies, timeout=1.5), Event()
        with ThreadPoolExecutor(self._copies) as threads:
            for statuses in threads.map(self._send, range(self._copies)):
                self.later.update(statuses)
        if self.later:
            seen = (f"{n:,} x {status or 'no answer'}" for status, n in sorted(self.later.items()))
            self.trial.note("more copies, until the first had ended", ", ".join(seen))

    def _wait_for_all(self) -> None:
        with suppress(BrokenBarrierError):  # a server with few workers lets only some connect
            self._line.wait()

    def _send(self, node: int) -> list[int]:
        try:
            self.burst.append(own := self.trial.send(node=node, when_connected=self._wait_for_all))
        except BaseException:
            self._ended.set()
            raise
        if len(self.burst) == self._copies:
            sleep(_AFTER_THE_END)
            self._ended.set()
        due, statuses = own.sent + self._pace, [own.status]
        # They come thickest when the first is due to end.
        pause = due - min(self._pace / 4, 0.25) - monotonic()
        while statuses[-1] != 429 and self.trial.target.urls and not self._ended.wait(pause):
            statuses.append(self.trial.send(node=node, is_noted=False).status)
            pause = (monotonic() - due) / 50
        return statuses[1:]


def overlap(session: Session) -> None:
    was_refused = were_together = False
    stated, ends = session.target.rounds, monotonic() + ROUNDS_SECONDS
    for number in range(stated or MOST_ROUNDS):
        if not stated and number >= FEWEST_ROUNDS and (monotonic() > ends or not was_refused):
            break
        own = _Round(session)
        trial, heard = own.trial, [answer for answer in own.burst if answer.status]
        if not (successes := [answer for answer in heard if answer.is_success]):
            raise Trouble(f"no copy succeeded: {trial.shown(own.burst[0])}")
        first = min(successes, key=lambda answer: answer.ended)
        refused = [a for a in heard if a.is_refusal and not a.replays(first)]
        was_refused |= any(answer.ended < first.ended for answer in refused)
        were_together |= sum(a.sent < first.ended and a.status != 429 for a in heard) > 1
        if trial.count() > 1:
            if len(refused) == len(heard) - 1:  # the claim held, and a later copy got past it
                session.outcome.advice = (
                    "finish the record before the claim is released, read it again once a claim "
                    "is won, and let only a claim's owner release it"
                )
            return
        if own.later[429]:
            sleep(min(session.target.patience, 1))
            raise Trouble("a rate limit stopped the copies before the first had ended; lift it")
    if not were_together:
        raise Trouble("no two copies reached the handler together")
    if session.acts_later and session.target.provider:
        _see_two_workers(session)
    elif session.target.send and session.acts_later:
        raise Trouble("nothing shows that two consumers ran at once; a `provider` would")
    elif session.target.urls and not was_refused:
        _see_room_for_two(session)


def _see_two_workers(session: Session) -> None:
    provider = session.target.provider
    assert provider
    session.settle()
    provider.most_at_once, last = 0, session.trial(is_judged=False)
    trials = [last, *(Trial(session.target, fresh_ids()) for _ in range(3))]
    with ThreadPoolExecutor(len(trials)) as threads:
        list(threads.map(Trial.send, trials))
    ends = monotonic() + session.patience
    while sum(trial.count() for trial in trials) < len(trials) and monotonic() < ends:
        sleep(0.05)
    if provider.most_at_once < 2:
        raise Trouble("one worker does one job at a time, so the copies never overlapped; run more")


def _see_room_for_two(session: Session) -> None:
    """No copy was refused. They may have been held, or have come to the handler one by one."""
    urls = session.target.urls
    for _ in range(ROOM_TRIES):  # a busy machine may spoil one
        trial = session.trial()
        with ThreadPoolExecutor(1) as thread:
            call = under_way(thread, trial)
            wait([call], session.pace / 8)
            other = trial.knock(urls[0])
        first = session.time(call.result())
        if session.pace < LEAST_WORK:
            raise Trouble(f"each copy was answered too soon for them to overlap; {TOO_QUICK}")
        if len(set(urls)) > 1 or other.ended < first.sent + 0.7 * session.pace:
            return
    raise Trouble(
        "the server takes one request at a time, so the copies never overlapped; "
        "run it with several workers"
    )
