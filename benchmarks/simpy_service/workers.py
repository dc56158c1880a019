"""The passing of a worker's time: pauses, stalls, shutdowns, heartbeats and renewals."""

from math import inf
from typing import TYPE_CHECKING

import simpy

from receipt_gap.service.receivers import Span
from simpy_service.senders import Process

if TYPE_CHECKING:
    from simpy_service.handlers import Request


def is_in(span: Span | None, now: float) -> bool:
    return bool(span and span.start <= now < span.end)


class CutShortError(Exception):
    def __init__(self, has_died: bool) -> None:
        self.has_died = has_died


class Worker:
    def __init__(self, request: "Request") -> None:
        self.request, self.env, self.service = request, request.env, request.service
        service, now, beat = self.service, self.env.now, request.attempt.call.rules.layer.heartbeat
        self.is_plain = not (
            beat or service.renew or service.kills or service.stalls or service.cancels
        )
        if self.is_plain:
            return
        self.dice, self.stalls = request.trip.dice.of_worker(request.number), 0
        self.beats_every, self.renews_every = (
            int(beat.every) if beat else inf,
            int(service.renew or 0) or inf,
        )
        self.beats_at, self.renews_at = now + self.beats_every, now + self.renews_every
        self.dies_at, self.awake_at, self.is_frozen = inf, now, False
        if kills := service.kills:
            self.dies_at = now + self.dice.gap("kill", 0, int(kills.every)) + int(kills.grace)
        self.stalls_at, self.nudged = now + self._until_a_stall(), self.env.event()
        if beat:
            request.attempt.beat()
        if service.cancels:
            request.trip.job.watchers.append(self._nudge)

    def _until_a_stall(self) -> float:
        stalls = self.service.stalls
        return self.dice.gap("stall-gap", self.stalls, int(stalls.every)) if stalls else inf

    def _nudge(self) -> None:
        if not self.nudged.triggered:
            self.nudged.succeed()

    def leave(self) -> None:
        if self.service.cancels:
            self.request.trip.job.watchers.remove(self._nudge)
        self.request.trip.job.tell_watchers()

    def spend(self, work: float) -> Process:
        pause, now = self.service.pause, self.env.now
        if not self.is_plain:
            yield from self._live(work, None)
            return
        if pause and (is_in(pause, now) or now < pause.start < now + work):
            work += pause.end - max(pause.start, now)
        if work:
            yield self.env.timeout(work)

    def wait_for(self, answered: simpy.Event) -> Process:
        if self.is_plain:
            yield answered
        else:
            yield from self._live(inf, answered)

    def _freeze(self, until: float) -> None:
        self.stalls_at += until - self.env.now
        self.awake_at, self.is_frozen = until, True

    def _live(self, work: float, answered: simpy.Event | None) -> Process:
        env, pause, request = self.env, self.service.pause, self.request
        while not (answered and answered.triggered):
            now = env.now
            if now >= self.dies_at and (work or self.is_frozen):
                raise CutShortError(has_died=True)
            if now >= self.awake_at and pause and is_in(pause, now):
                self._freeze(pause.end)
            due = self.awake_at
            if now >= self.awake_at:
                wakes, self.is_frozen = self.is_frozen, False
                if not work and not wakes:
                    return
                self._show_life(wakes)
                if self.service.cancels and request.attempt.is_given_up:
                    raise CutShortError(has_died=False)
                if not work:
                    return
                if now >= self.stalls_at:
                    self._stall()
                    continue
                pauses_at = pause.start if pause and now < pause.start else inf
                due = min(now + work, self.beats_at, self.renews_at, self.stalls_at, pauses_at)
            self.nudged, due = env.event(), min(due, self.dies_at)
            timers = [env.timeout(due - now)] if due < inf else []
            yield env.any_of([self.nudged, *timers, *([answered] if answered else [])])
            if not self.is_frozen:
                work = max(work - (env.now - now), 0)

    def _show_life(self, wakes: bool) -> None:
        now = self.env.now
        if self.beats_every < inf and (wakes or now >= self.beats_at):
            self.request.attempt.beat()
            self.beats_at = now + self.beats_every
        if self.renews_every < inf and (wakes or now >= self.renews_at):
            self.request.renew()
            self.renews_at = now + self.renews_every

    def _stall(self) -> None:
        assert self.service.stalls
        length = self.dice.time("stall-length", self.stalls, self.service.stalls.length)
        self.stalls += 1
        self.stalls_at = self.env.now + self._until_a_stall()
        self._freeze(self.env.now + max(length, 1))
