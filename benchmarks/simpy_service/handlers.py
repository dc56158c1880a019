"""One request at a service: what its key's record decides, and the steps that its handler takes."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from math import inf
from typing import Any

import simpy

from receipt_gap.lab.designs import Design
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.receivers import Service
from simpy_service.draws import StepId
from simpy_service.senders import Attempt, Items, Process, Route, StepPath, Trip
from simpy_service.workers import HandlerStoppedError, Worker, is_in, time_for


@dataclass(eq=False)
class Action:
    """One step of a handler, with batches unrolled."""

    kind: str
    work: Distribution | None = None
    place: int = 0
    step_id: StepId = None
    throws: tuple[float, float] = (0, 0)  # the range of draws after which the handler throws
    dies: tuple[float, float] = (0, 0)  # the range after which it dies
    items: Items = ()
    effect: str | None = None
    overwrites: str = "no"
    calls: list["Action"] = field(default_factory=list)  # itself, or its parallel calls
    route: Route | None = None
    undo_route: Route | None = None
    ignores_failure: bool = False
    # its effects and outbox rows, including those of the services that it calls
    results: list[StepPath] = field(default_factory=list)
    expected_effects: int = 0


class Host:
    """The parts of a server that its requests use."""

    env: simpy.Environment
    service: Service
    design: Design | None
    actions: list[Action]
    first_work: Action | None
    free: float  # how many of its workers are idle
    results: list[StepPath]
    records: dict[Hashable, "Record"]
    provider_keys: set[Hashable]

    def send_back(self, attempt: Attempt, number: int, answer: str) -> Process:
        """Carry an answer over the network."""
        raise NotImplementedError


@dataclass
class Record:
    """A key's record. It is claimed if it has an `owner`, and completed if it has an `answer`."""

    owner: "Request | None" = None
    answer: str | None = None
    written: float = 0
    until: float = inf
    resumes_at: int = 0
    checkpoint_written: float = 0
    held: list[simpy.Event] = field(default_factory=list)

    def wake_held(self) -> None:
        """Make each request that is held behind this record look at it again."""
        for event in self.held:
            if not event.triggered:
                event.succeed()
        self.held = []

    def delete(self) -> None:
        """Remove the claim or the answer."""
        self.owner = self.answer = None
        self.wake_held()


class Request:
    """One send that has reached its service."""

    turn: simpy.Event
    released: simpy.Event
    breaks_at = inf  # when its connection breaks, unless the handler has ended before that tick

    def __init__(self, server: Host, attempt: Attempt, number: int, key: Hashable) -> None:
        self.server, self.attempt, self.number, self.key = server, attempt, number, key
        self.trip, self.env, self.service = attempt.call.trip, server.env, server.service
        self.design: Any = server.design
        self.record: Record | None = None
        self.skipped: list[Action] = []  # the steps that it found done when it took over
        self.started: list[tuple[Action, Trip]] = []  # its calls
        self.has_committed = False
        self.retention = int(self.service.retention or 0) or inf
        self.ended = self.env.event()
        if not self.design or key is None:
            return
        # A key that no other request can carry is not recorded.
        if key is not attempt or self.design.identity != "key":
            stores = self.design.stores
            store = self.trip.draws.pick("store", number, stores) if stores > 1 else 0
            identity = self.trip.job if self.design.identity == "operation" else key
            self.record_key = (identity, self.trip.place)
            self.record = server.records[self.record_key, store]

    def _forget(self, record: Record) -> None:
        now, reset = self.env.now, self.service.reset_at or 0
        if record.written < reset <= now or (record.answer and record.until <= now):
            record.owner = record.answer = None
        if (
            record.checkpoint_written < reset <= now
            or record.checkpoint_written + self.retention <= now
        ):
            record.resumes_at = 0

    def _is_done(self, action: Action) -> bool:
        job = self.trip.job
        results = action.results if action.kind == "call" else [(action.place,)]
        paths = [self.trip.place + result for result in results]
        return bool(paths) and all(path in job.effects or path in job.saved for path in paths)

    def check_record(self, may_start: bool = True) -> str:
        """Return the record's answer, or else `hold`, `queue`, or `run` with a worker taken."""
        record, design, now = self.record, self.design, self.env.now
        self.skipped = []
        if record:
            self._forget(record)
            if record.owner and record.until > now:
                return self._answer_for_claim(record)
            if record.owner and design.recovery == "reconcile":
                steps = [
                    step for action in self.server.actions for step in action.calls or [action]
                ]
                with_results = [s for s in steps if s.kind in ("effect", "call", "outbox")]
                self.skipped = [step for step in with_results if self._is_done(step)]
                if self.skipped == with_results:
                    self._complete("success")
            if record.answer:
                return record.answer
        if not may_start:
            return "queue"
        self.server.free -= 1
        checkpoints = self._checkpoint_record()
        self.first_action = checkpoints.resumes_at if checkpoints else 0
        if record and design.reserve == "yes":
            record.owner, record.written, record.until = self, now, now + self._lease
        return "run"

    def _checkpoint_record(self) -> Record | None:
        """Return the key's record or, if the service has no design, one for the job."""
        if self.design:
            return self.record
        record = self.server.records[self.trip.job, self.trip.place]
        self._forget(record)
        return record

    @property
    def _lease(self) -> float:
        return inf if self.design.recovery == "none" else int(self.service.lease or 0)

    def _answer_for_claim(self, record: Record) -> str:
        if self.design.busy == "acknowledge":
            return "success"
        if self.design.busy == "wait":
            self.released, now, reset = self.env.event(), self.env.now, self.service.reset_at or 0
            record.held.append(self.released)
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
            record.wake_held()

    def renew(self) -> None:
        """Extend the lease, if this request still holds the claim."""
        if self.record and self.record.owner is self:
            self.record.until = self.env.now + self._lease

    def handle(self) -> Process:
        """Run the handler, and return its answer: None after a silent crash, or `lost`."""
        worker = Worker(self.service, self.attempt, self.number, self.renew)
        self._plan_break()
        try:
            return (yield from self._steps_or_undo(worker))
        except HandlerStoppedError as stop:
            if self.record:
                self._clean_up(self.record, stop.has_died)
            if stop.has_died and self.attempt.call.rules.layer.loses_crashed_jobs:
                return "lost"
            if stop.has_died:
                return None if self.service.crashes == "silent" else "broken"
            return self.service.error_answer
        finally:
            worker.leave()
            self.ended.succeed(self.env.now)

    def _plan_break(self) -> None:
        draws, chance = self.trip.draws, self.service.connection_breaks
        if not chance or draws.share("break", self.number) >= chance:
            return
        work = sum(map(self._draw_work, self.server.actions[self.first_action :]))
        moment = draws.pick("break-moment", self.number, int(work))
        after = time_for(moment, self.service.pause, self.env.now)
        self.breaks_at = self.env.now + after
        self.env.process(self._break(after))

    def _break(self, after: float) -> Process:
        yield self.env.timeout(after)
        if not self.ended.triggered or self.ended.value == self.env.now:
            yield from self.server.send_back(self.attempt, self.number, "disconnected")

    def _steps_or_undo(self, worker: Worker) -> Process:
        try:
            return (yield from self._steps(worker))
        except HandlerStoppedError as stop:
            if stop.has_died:
                raise
            worker.is_undoing = True
            for action, call in reversed(self.started):
                if action.undo_route:
                    draws = call.draws.of_undo()
                    undo = Trip(action.undo_route, call.job, draws, call.place, None)
                    yield from self._wait_for(worker, [undo])
            raise

    def _clean_up(self, record: Record, has_died: bool) -> None:
        design, owns = self.design, record.owner is self
        if self.has_committed:
            return
        if owns:
            record.wake_held()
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
        actions, design, draws = self.server.actions, self.design, self.trip.draws
        in_transaction = design and design.transaction == "record-and-effect"
        unsaved: list[Action] = []
        if self.first_action or not actions[0].work:
            yield from self._work(worker, 0)
            if not self.first_action and not self.server.first_work and self._incident_strikes():
                raise HandlerStoppedError(has_died=False)
        for index in range(self.first_action, len(actions)):
            action, has_failed = actions[index], False
            if action in self.skipped:
                continue
            if action.kind == "work":
                yield from self._work(worker, self._draw_work(action))
                has_failed = action is self.server.first_work and self._incident_strikes()
            elif self._is_fenced():
                return "in_progress"
            elif action.calls:
                has_failed = yield from self._call(worker, action.calls)
            elif action.kind in ("commit", "checkpoint"):
                while unsaved:
                    self._apply(unsaved.pop(0))
                self._write_record(action, index)
            elif in_transaction and not self.has_committed:
                unsaved.append(action)
            else:
                self._apply(action)
            rolled = draws.share("fault", self.number, action.step_id) if action.dies[1] else 1
            if has_failed or action.throws[0] <= rolled < action.throws[1]:
                raise HandlerStoppedError(has_died=False)
            if action.dies[0] <= rolled < action.dies[1]:
                raise HandlerStoppedError(has_died=True)
            if action.kind == "checkpoint":
                yield from self._work(worker, 0)
        return "success"

    def _draw_work(self, action: Action) -> float:
        if not action.work:
            return 0
        length = self.trip.draws.time("work", self.number, action.work, action.step_id)
        if (slowdown := self.service.slowdown) and is_in(slowdown, self.env.now):
            return (2 * length * slowdown.factor + 1) // 2
        return length

    def _work(self, worker: Worker, length: float) -> Process:
        yield from worker.spend(length)
        if self.record:
            self._forget(self.record)

    def _incident_strikes(self) -> bool:
        if not (incident := self.service.incident) or not is_in(incident, self.env.now):
            return False
        return self.trip.draws.share("incident-error", self.number) < incident.error

    def _is_fenced(self) -> bool:
        if not self.record or self.has_committed or self.design.fencing == "no":
            return False
        return self.record.owner is not self

    def _write_record(self, action: Action, index: int) -> None:
        if action.kind == "commit":
            self.has_committed = True
            self._complete("success")
        elif (
            (record := self._checkpoint_record())
            and not record.answer
            and index >= record.resumes_at
        ):
            record.resumes_at, record.checkpoint_written = index + 1, self.env.now

    def _trip(self, action: Action) -> Trip:
        assert action.route
        trip = self.trip
        draws = trip.draws.of_call(self.number, action.step_id)
        key = None if self.key is None else ("forwarded", self.key)
        place = (*trip.place, action.place)
        return Trip(action.route, trip.job, draws, place, key, items=trip.items + action.items)

    def _call(self, worker: Worker, calls: list[Action]) -> Process:
        """Make some calls together, and return whether the handler must throw for one of them."""
        trips = {call: self._trip(call) for call in calls if call not in self.skipped}
        self.started += trips.items()
        yield from self._wait_for(worker, list(trips.values()))
        return any(
            trip.ended.value != "success" and not call.ignores_failure
            for call, trip in trips.items()
        )

    def _wait_for(self, worker: Worker, trips: list[Trip]) -> Process:
        try:
            for trip in trips:
                yield from worker.wait_for(trip.ended)
        except HandlerStoppedError:
            for trip in trips:
                trip.is_orphan = not trip.ended.triggered
            raise
        yield from self._work(worker, 0)

    def _apply(self, action: Action) -> None:
        job, place = self.trip.job, (*self.trip.place, action.place)
        if action.kind == "outbox":
            job.saved.add(place)
            self._trip(action)
            return
        if self.record and self.design.provider_key == "lasting":
            if self.record_key in self.server.provider_keys:
                return
            self.server.provider_keys.add(self.record_key)
        if action.overwrites == "no":
            job.effects[place] += 1
        else:
            value = (action.effect, self.trip.items + action.items)
            job.overwrite(place, value, checks_version=action.overwrites == "if-newer")


class Undo(Request):
    """A request to reverse a call. It has no key, takes no time and cannot fail."""

    def handle(self) -> Process:
        """Reverse one occurrence of each of the call's effects that stands."""
        self.trip.job.effects -= Counter(self.trip.place + result for result in self.server.results)
        yield from ()
        return "success"
