"""The passing of a worker's time: pauses, stalls, shutdowns, heartbeats and renewals."""

from collections.abc import Callable
from math import inf

import simpy

from receipt_gap.service.receivers import Service, Span
from simpy_service.senders import Attempt, Process


def is_in(span: Span | None, now: float) -> bool:
    """Return whether there is a span, and the time falls in it."""
    return bool(span and span.start <= now < span.end)


def time_for(work: float, pause: Span | None, now: float) -> float:
    """Return how long work that starts now takes, if only a pause holds it up."""
    if pause and (is_in(pause, now) or now < pause.start < now + work):
        return work + pause.end - max(pause.start, now)
    return work


class HandlerStoppedError(Exception):
    """A handler has ended early, by throwing or by dying."""

    def __init__(self, has_died: bool) -> None:
        self.has_died = has_died


class Worker:
    """The clock of one running handler. A plain worker is one that only a pause can hold up."""

    def __init__(
        self, service: Service, attempt: Attempt, send: int, renew_lease: Callable[[], None]
    ) -> None:
        self.service, self.attempt, self.renew_lease = service, attempt, renew_lease
        self.env, self.job = attempt.call.env, attempt.call.trip.job
        now, beat = self.env.now, attempt.call.rules.layer.heartbeat
        self.is_plain = not (
            beat or service.renew or service.kills or service.stalls or service.cancels
        )
        self.is_undoing = False
        if self.is_plain:
            return
        self.draws, self.stalls = attempt.call.trip.draws.of_worker(send), 0
        self.beats_every = int(beat.every) if beat else inf
        self.renews_every = int(service.renew or 0) or inf
        self.beats_at, self.renews_at = now + self.beats_every, now + self.renews_every
        self.dies_at, self.awake_at, self.is_frozen = inf, now, False
        if kills := service.kills:
            self.dies_at = now + self.draws.gap("kill", 0, int(kills.every)) + int(kills.grace)
        self.stalls_at, self.nudged = now + self._until_a_stall(), self.env.event()
        if beat:
            self.attempt.beat()
        if service.cancels:
            self.job.watchers.append(self._nudge)

    def _until_a_stall(self) -> float:
        stalls = self.service.stalls
        return self.draws.gap("stall-gap", self.stalls, int(stalls.every)) if stalls else inf

    def _nudge(self) -> None:
        if not self.nudged.triggered:
            self.nudged.succeed()

    def leave(self) -> None:
        """Stop watching the job, once the handler has ended."""
        if self.service.cancels:
            self.job.watchers.remove(self._nudge)
        self.job.tell_watchers()

    def spend(self, work: float) -> Process:
        """Wait until this much work is done."""
        if not self.is_plain:
            yield from self._run_interruptibly(work, None)
        elif length := time_for(work, self.service.pause, self.env.now):
            yield self.env.timeout(length)

    def wait_for(self, answered: simpy.Event) -> Process:
        """Wait until a call is answered."""
        if self.is_plain:
            yield answered
        else:
            yield from self._run_interruptibly(inf, answered)

    def _freeze(self, until: float) -> None:
        self.stalls_at += until - self.env.now
        self.awake_at, self.is_frozen = until, True

    def _run_interruptibly(self, work: float, answered: simpy.Event | None) -> Process:
        env, pause = self.env, self.service.pause
        while not (answered and answered.triggered):
            now = env.now
            if now >= self.dies_at and (work or self.is_frozen):
                raise HandlerStoppedError(has_died=True)
            if now >= self.awake_at and pause and is_in(pause, now):
                self._freeze(pause.end)
            due = self.awake_at
            if now >= self.awake_at:
                is_waking, self.is_frozen = self.is_frozen, False
                if not work and not is_waking:
                    return
                self._beat_and_renew(is_waking)
                if self.service.cancels and not self.is_undoing and self.attempt.is_given_up:
                    raise HandlerStoppedError(has_died=False)
                if not work:
                    return
                if now >= self.stalls_at:
                    self._stall()
                    continue
                pauses_at = pause.start if pause and now < pause.start else inf
                due = min(now + work, self.beats_at, self.renews_at, self.stalls_at, pauses_at)
            self.nudged, due = env.event(), min(due, self.dies_at)
            events = [self.nudged]
            if due < inf:
                events.append(env.timeout(due - now))
            if answered:
                events.append(answered)
            yield env.any_of(events)
            if not self.is_frozen:
                work = max(work - (env.now - now), 0)

    def _beat_and_renew(self, is_waking: bool) -> None:
        now = self.env.now
        if self.beats_every < inf and (is_waking or now >= self.beats_at):
            self.attempt.beat()
            self.beats_at = now + self.beats_every
        if self.renews_every < inf and (is_waking or now >= self.renews_at):
            self.renew_lease()
            self.renews_at = now + self.renews_every

    def _stall(self) -> None:
        assert self.service.stalls
        length = self.draws.time("stall-length", self.stalls, self.service.stalls.length)
        self.stalls += 1
        self.stalls_at = self.env.now + self._until_a_stall()
        self._freeze(self.env.now + max(length, 1))
