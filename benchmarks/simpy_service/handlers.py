"""One request at a service: the record that it meets, and the steps that it then takes."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Any

import simpy

from receipt_gap.service.distributions import Distribution
from simpy_service.dice import Where
from simpy_service.senders import Attempt, Place, Process, Route, Trip
from simpy_service.workers import CutShortError, Worker, is_in

if TYPE_CHECKING:
    from simpy_service.servers import Server


@dataclass
class Act:
    kind: str
    work: Distribution | None = None
    place: int = 0
    where: Where = None
    throws: tuple[float, float] = (0, 0)  # the draws that do so
    dies: tuple[float, float] = (0, 0)
    route: Route | None = None
    goes_on: bool = False
    results: list[Place] = field(default_factory=list)  # its effects and outbox rows, near and far
    expected_effects: int = 0


@dataclass
class Record:
    owner: "Request | None" = None
    answer: str | None = None
    written: float = 0
    until: float = inf
    resumes_at: int = 0
    noted: float = 0
    held: list[simpy.Event] = field(default_factory=list)

    def let_go(self) -> None:
        for event in self.held:
            if not event.triggered:
                event.succeed()
        self.held = []

    def delete(self) -> None:
        self.owner = self.answer = None
        self.let_go()


class Request:
    turn: simpy.Event
    released: simpy.Event
    may_end_early = True  # if not, those that its claim holds wait for it, whatever the record does

    def __init__(self, server: "Server", attempt: Attempt, number: int, key: Hashable) -> None:
        self.server, self.attempt, self.number, self.key = server, attempt, number, key
        self.trip, self.env, self.service = attempt.call.trip, server.env, server.service
        self.design: Any = server.design
        self.record: Record | None = None
        self.looked_at, self.has_committed = -inf, False
        self.retention = int(self.service.retention or 0) or inf
        self.ended = self.env.event()
        # A key that no other request can carry is not recorded.
        if (
            self.design
            and key is not None
            and (key is not attempt or self.design.identity != "key")
        ):
            stores = self.design.stores
            store = self.trip.dice.pick("store", number, stores) if stores > 1 else 0
            self.filed = (
                "operation" if self.design.identity == "operation" else key,
                self.trip.place,
            )
            self.record = self.trip.job.records.setdefault((self.filed, store), Record())

    def _forget(self, record: Record) -> None:
        now, reset = self.env.now, self.service.reset_at or 0
        if record.written < reset <= now or (record.answer and record.until <= now):
            record.owner = record.answer = None
        if record.noted < reset <= now or record.noted + self.retention <= now:
            record.resumes_at = 0

    def _has_happened(self, places: list[Place], by: float) -> bool:
        job, whole = self.trip.job, (self.trip.place + own for own in places)
        times = [
            job.effects[own][0] if own in job.effects else job.saved.get(own, inf) for own in whole
        ]
        return bool(times) and max(times) <= by

    def _is_done(self, act: Act, by: float) -> bool:
        return self._has_happened(act.results if act.kind == "call" else [(act.place,)], by)

    def meet_record(self, may_start: bool = True) -> str:
        """An answer, or `hold`, or `run` with a worker taken; or `queue` if it may not start."""
        record, design, now = self.record, self.design, self.env.now
        self.looked_at = -inf
        if record:
            self._forget(record)
            if record.owner and record.until > now:
                return self._meet_claim(record)
            if record.owner and design.recovery == "reconcile":
                self.looked_at = now
                with_results = (
                    a for a in self.server.acts if a.kind in ("effect", "call", "outbox")
                )
                if all(self._is_done(act, now) for act in with_results):
                    self._complete("success")
            if record.answer:
                return record.answer
        if not may_start:
            return "queue"
        self.server.free -= 1
        self.first = record.resumes_at if record else 0
        if record and design.reserve == "yes":
            record.owner, record.written, record.until = self, now, now + self._lease
        return "run"

    @property
    def _lease(self) -> float:
        return inf if self.design.recovery == "none" else int(self.service.lease or 0)

    def _meet_claim(self, record: Record) -> str:
        if self.design.busy == "acknowledge":
            return "success"
        if self.design.busy == "wait":
            self.released, now, reset = self.env.event(), self.env.now, self.service.reset_at or 0
            record.held.append(self.released)
            assert record.owner
            if not record.owner.may_end_early and self.design.on_error != "release-any":
                self.released = (
                    self.env.event() if record.owner.ended.triggered else record.owner.ended
                )
            wakes = min(record.until, reset if now < reset else inf)
            if wakes < inf:
                self.released = self.released | self.env.timeout(wakes - now)
        if self.design.on_error == "release-any":
            record.delete()
        return "hold" if self.design.busy == "wait" else "in_progress"

    def _complete(self, answer: str) -> None:
        if record := self.record:
            record.owner, record.answer, record.resumes_at = None, answer, 0
            record.written, record.until = self.env.now, self.env.now + self.retention
            record.let_go()

    def renew(self) -> None:
        if self.record and self.record.owner is self:
            self.record.until = self.env.now + self._lease

    def handle(self) -> Process:
        worker = Worker(self)
        self.may_end_early = bool(self.service.steps) or not worker.is_plain
        try:
            return (yield from self._steps(worker))
        except CutShortError as stop:
            if self.record:
                self._clean_up(self.record, stop.has_died)
            if stop.has_died and self.attempt.call.rules.layer.loses_crashed_jobs:
                return "lost"
            if stop.has_died:
                return None if self.service.crashes == "silent" else "broken"
            return self.service.error_answer
        finally:
            worker.leave()
            self.ended.succeed()

    def _clean_up(self, record: Record, has_died: bool) -> None:
        design, owns = self.design, record.owner is self
        if self.has_committed:
            return
        if owns:
            record.let_go()
        if owns and design.transaction != "none":
            record.delete()
        if has_died:
            return
        if design.on_error == "store" and design.transaction == "none":
            self._complete(self.service.error_answer)
        elif (record.owner and design.on_error == "release-any") or (
            owns and design.on_error == "release"
        ):
            record.delete()

    def _steps(self, worker: Worker) -> Process:
        acts, design, dice = self.server.acts, self.design, self.trip.dice
        in_transaction = design and design.transaction == "record-and-effect"
        unsaved: list[Act] = []
        if self.first or not acts[0].work:
            yield from self._work(worker, 0)
            if not self.first and not self.server.first_work and self._meets_incident():
                raise CutShortError(has_died=False)
        for index in range(self.first, len(acts)):
            act, has_failed = acts[index], False
            if act.results and self.looked_at > -inf and self._is_done(act, self.looked_at):
                continue
            if act.kind == "work":
                length = dice.time("work", self.number, act.work, act.where) if act.work else 0
                yield from self._work(worker, length)
                has_failed = act is self.server.first_work and self._meets_incident()
            elif self._is_fenced():
                return "in_progress"
            elif act.kind == "call":
                has_failed = (yield from self._call(worker, act)) != "success" and not act.goes_on
            elif act.kind in ("commit", "checkpoint"):
                while unsaved:
                    self._make_count(unsaved.pop(0))
                self._note(act, index)
            elif in_transaction and not self.has_committed:
                unsaved.append(act)
            else:
                self._make_count(act)
            fate = dice.share("fault", self.number, act.where) if act.dies[1] else 1
            if has_failed or act.throws[0] <= fate < act.throws[1]:
                raise CutShortError(has_died=False)
            if act.dies[0] <= fate < act.dies[1]:
                raise CutShortError(has_died=True)
            if act.kind == "checkpoint":
                yield from self._work(worker, 0)
        return "success"

    def _work(self, worker: Worker, length: float) -> Process:
        if (slowdown := self.service.slowdown) and is_in(slowdown, self.env.now):
            length = (2 * length * slowdown.factor + 1) // 2
        yield from worker.spend(length)
        if self.record:
            self._forget(self.record)

    def _meets_incident(self) -> bool:
        if not (incident := self.service.incident) or not is_in(incident, self.env.now):
            return False
        return self.trip.dice.share("incident-error", self.number) < incident.error

    def _is_fenced(self) -> bool:
        if not self.record or self.has_committed or self.design.fencing == "no":
            return False
        return self.record.owner is not self

    def _note(self, act: Act, index: int) -> None:
        if act.kind == "commit":
            self.has_committed = True
            self._complete("success")
        elif (record := self.record) and not record.answer and index >= record.resumes_at:
            record.resumes_at, record.noted = index + 1, self.env.now

    def _trip(self, act: Act, answered: simpy.Event) -> Trip:
        def on_answer(answer: str) -> None:
            if not answered.triggered:
                answered.succeed(answer)

        assert act.route
        dice = self.trip.dice.of_call(self.number, act.where)
        key = None if self.key is None else ("forwarded", self.key)
        return Trip(act.route, self.trip.job, dice, (*self.trip.place, act.place), key, on_answer)

    def _call(self, worker: Worker, act: Act) -> Process:
        answered = self.env.event()
        trip = self._trip(act, answered)
        try:
            yield from worker.wait_for(answered)
        except CutShortError:
            trip.is_orphan = not answered.triggered
            raise
        yield from self._work(worker, 0)
        return answered.value

    def _make_count(self, act: Act) -> None:
        job, place = self.trip.job, (*self.trip.place, act.place)
        if act.kind == "outbox":
            job.saved.setdefault(place, self.env.now)
            self._trip(act, self.env.event())
            return
        if self.record and self.design.provider_key == "lasting":
            if (self.filed, "provider") in job.records:
                return
            job.records[self.filed, "provider"] = True
        job.effects.setdefault(place, []).append(self.env.now)
