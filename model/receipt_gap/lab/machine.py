"""The one transition system: a handler under an idempotency design, as a pure function.

A request sees its own progress and what is stored, and never another request's progress. A lab
design by itself is the handler `ONE_EFFECT`.
"""

from collections.abc import Sequence
from decimal import Decimal
from itertools import product
from typing import Literal, NamedTuple, TypeVar, get_args

from receipt_gap.lab.designs import Design

T = TypeVar("T")

# A design by itself can do the first four. The others need an `overwrites` effect or an `undo`.
CheckedHarm = Literal["duplicate", "wrong_replay", "stuck", "lost_work", "stale", "left_standing"]
CHECKED_HARMS: tuple[CheckedHarm, ...] = ("duplicate", "wrong_replay", "stuck", "lost_work")

# `complete` is a `commit` and an `answer` in one step, which fencing does not stop.
HandlerStep = Literal["effect", "call", "outbox", "checkpoint", "commit", "answer", "complete"]
# Whether a call succeeds and whether its effects have happened by then are separate questions.
# With `succeeds-undone`, the callee replays the success of a call that has since been undone.
CallEnding = Literal["succeeds", "succeeds-early", "succeeds-undone", "fails", "fails-after-effect"]
UndoEnding = Literal["undo-fails", "undoes"]
# `resume` is a claim by a request that reconciles, and finds this effect done but others not.
Arrival = Literal["read", "claim", "resume"]
RecordEvent = Literal["expire", "lapse", "forget", "reset"]
Event = Literal[
    Arrival, HandlerStep, CallEnding, UndoEnding, "late-undo", "lose", "fail", RecordEvent
]

Decision = Literal["admitted", "replayed", "blocked", "conflict", "acknowledged"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)
Result = Literal[
    Decision,
    "cleared",
    "acted",
    "uncommitted",
    "ignored",
    "skipped",
    "fenced",
    "returned",
    "checkpointed",
    "completed",
    "answered",
    "undoing",
    "undone",
    "lost",
    "failed",
    "released",
    "stored",
    "rolled back",
    "expired",
    "lapsed",
    "forgotten",
    "nothing",
]


class Request(NamedTuple):
    """What a caller sends."""

    name: str
    principal: str
    key: str
    operation: str
    destination: str
    amount: Decimal
    asset: str

    @property
    def fingerprint(self) -> tuple[str, str, Decimal, str]:
        """The payload, which a receiver may compare with that of an earlier request."""
        return self.operation, self.destination, self.amount, self.asset


class Gap(NamedTuple):
    """The faults that can strike between two steps."""

    throws: bool = False
    dies: bool = False


class Outline(NamedTuple):
    """A handler, cut down to the steps that bear on one effect, call or outbox.

    Its other steps matter only as places to fail, so a handler of any length comes to four steps.
    """

    steps: tuple[HandlerStep, ...]
    gaps: tuple[Gap, ...]  # one before each step
    has_other_effects: bool = False
    call_endings: tuple[CallEnding, ...] = ()
    continues_if_call_fails: bool = False
    undoes_call: bool = False  # whether it reverses its call before it throws
    undo_can_land_late: bool = False  # after the handler has stopped waiting for it
    keeps_record: bool = True  # without a record, only a checkpoint outlives a request

    @property
    def can_undo(self) -> bool:
        """Whether it has an undo, and can throw once it has started its call."""
        if not self.undoes_call:
            return False
        during, *after = self.gaps[self.steps.index("call") :]
        call_throws = during.throws or not self.continues_if_call_fails
        return any(gap.throws for gap in after) or ("fails" in self.call_endings and call_throws)


ONE_EFFECT = Outline(("effect", "complete"), (Gap(throws=True, dies=True),) * 2)


class Progress(NamedTuple):
    """How far one request has got. A `cleared` one has read that it may claim, and has not yet."""

    phase: Literal["new", "cleared", "working", "calling", "undoing", "ended"]
    position: int = 0  # of its next step
    has_uncommitted_effect: bool = False
    has_committed: bool = False
    skips_effect: bool = False
    owes_undo: bool = False  # whether it has started a call that it must reverse if it throws

    @property
    def is_running(self) -> bool:
        """Whether the request has arrived and has not ended."""
        return self.phase not in ("new", "ended")


NEW, CLEARED, ENDED = Progress("new"), Progress("cleared"), Progress("ended")


class Record(NamedTuple):
    """What a store holds for one key or operation: a claim, or a completed answer."""

    owner: int  # the request that claimed or completed it
    completed: bool = False
    lapsed: bool = False
    is_early: bool = False  # whether it is a success whose effect is to come, or can be undone


class Shared(NamedTuple):
    """Everything that outlives a request. An operation is numbered with its principal."""

    records: tuple[Record | None, ...]  # by store, and then by what they are filed under
    bindings: tuple[int | None, ...]  # by store and key: the fingerprint that the key is bound to
    effects: tuple[int, ...]  # by operation: how often the effect was caused, or the call made
    happened: frozenset[int] = frozenset()  # the operations whose effect has really taken place
    promised: frozenset[int] = frozenset()  # the operations that a caller was told are done
    forwarded: frozenset[int] = frozenset()  # the identities that the provider has seen
    checkpoints: frozenset[int] = frozenset()  # the positions in `records` that have one
    wrong_replays: int = 0
    was_undone: bool = False
    has_undo_in_flight: bool = False
    is_left_standing: bool = False  # whether a request has failed, and not reversed its call


class Action(NamedTuple):
    """An event that befalls one request, or its record, at one store."""

    event: Event
    who: int
    store: int


class Transition(NamedTuple):
    """The state after an action. The result is `nothing` if the action did not apply."""

    shared: Shared
    progress: Progress
    result: Result


def put(items: tuple[T, ...], index: int, item: T) -> tuple[T, ...]:
    """Return the tuple with one item replaced."""
    return (*items[:index], item, *items[index + 1 :])


def _numbered(values: Sequence[object]) -> list[int]:
    """Give equal values equal numbers, so that states hold only small integers."""
    distinct = list(dict.fromkeys(values))
    return [distinct.index(value) for value in values]


def _is_claim_of(record: Record | None, who: int) -> bool:
    return record is not None and record.owner == who and not record.completed


class Machine:
    """One handler and design, facing requests that are known by their position."""

    def __init__(
        self, design: Design, requests: Sequence[Request], outline: Outline = ONE_EFFECT
    ) -> None:
        self.design, self.requests, self.outline = design, requests, outline
        scoped = [(r.principal if design.scope == "principal" else None, r) for r in requests]
        self._identity = _numbered([(scope, getattr(r, design.identity)) for scope, r in scoped])
        self._key = _numbered([(scope, r.key) for scope, r in scoped])
        self._operation = _numbered([(r.principal, r.operation) for r in requests])
        self._fingerprint = _numbered([r.fingerprint for r in requests])
        self._identities, self._keys = max(self._identity) + 1, max(self._key) + 1
        self.empty = Shared(
            records=(None,) * (self._identities * design.stores),
            bindings=(None,) * (self._keys * design.stores),
            effects=(0,) * (max(self._operation) + 1),
        )

    def record_of(self, shared: Shared, who: int, store: int) -> Record | None:
        """Return the record that a request would meet at a store."""
        return shared.records[self._slot(who, store)]

    def effects_of(self, shared: Shared, who: int) -> int:
        """Return how many effects a request's operation has had."""
        return shared.effects[self._operation[who]]

    def next_steps(self, progress: Progress) -> tuple[Event, ...]:
        """Return the events by which a request can go on, if no fault strikes it."""
        match progress.phase:
            case "new":
                return "claim", "read", "resume"
            case "cleared":
                return ("claim",)
            case "working":
                return (self.outline.steps[progress.position],)
            case "calling":
                return self.outline.call_endings
            case "undoing":
                return get_args(UndoEnding)
        return ()

    def step(self, shared: Shared, progress: Progress, action: Action) -> Transition:
        """Apply an action to a request with this progress."""
        event, phase = action.event, progress.phase
        transition = None
        if event in ("expire", "lapse", "forget", "reset"):
            transition = self._pass_time(shared, progress, action)
        elif event in ("lose", "fail"):
            gap = self._gap_at(progress)
            if gap.dies if event == "lose" else gap.throws:
                transition = self._end_badly(shared, progress, action)
        elif event == "late-undo":
            if shared.has_undo_in_flight:
                after = self._undo(shared._replace(has_undo_in_flight=False), action.who)
                transition = Transition(after, progress, "undone")
        elif event in self.next_steps(progress):
            if phase == "new":
                transition = self._arrive(shared, action)
            elif phase == "cleared":
                transition = self._admit(shared, action)
            elif phase == "calling":
                transition = self._end_call(shared, progress, action)
            elif phase == "undoing":
                after = self._undo(shared, action.who) if event == "undoes" else shared
                transition = self._end_badly(after, progress, action)
            else:
                transition = self._work(shared, progress, action)
        return transition or Transition(shared, progress, "nothing")

    def violations(
        self, shared: Shared, is_quiet: bool, awaits_leases: bool = True
    ) -> list[CheckedHarm]:
        """Return the harms in a state. `is_quiet` says that no request is running.

        Each is judged by running the machine, and never by reading the design's switches. Unless
        `awaits_leases` is false, a claim that can still lapse does not leave a job stuck.
        """
        harms: list[CheckedHarm] = []
        if max(shared.effects) > 1:
            harms.append("duplicate")
        if shared.wrong_replays:
            harms.append("wrong_replay")
        if is_quiet and self._is_stuck(shared, awaits_leases):
            harms.append("stuck")
        if is_quiet and not shared.promised <= shared.happened:
            harms.append("lost_work")
        if shared.is_left_standing:
            harms.append("left_standing")
        return harms

    def _gap_at(self, progress: Progress) -> Gap:
        """Return the faults that can strike a request now."""
        gaps = self.outline.gaps
        if progress.phase == "undoing":  # it waits for the undo as it did for the call
            return Gap(dies=gaps[self.outline.steps.index("call")].dies)
        if progress.phase == "calling" and "fails" not in self.outline.call_endings:
            return Gap(dies=gaps[progress.position].dies)  # only a failed call could make it throw
        return gaps[progress.position] if progress.phase in ("working", "calling") else Gap()

    def _is_stuck(self, shared: Shared, awaits_leases: bool) -> bool:
        """Whether a fresh copy of some request is blocked twice running."""
        if all(record is None or record.completed for record in shared.records):
            return False
        places = list(product(range(len(self.requests)), range(self.design.stores)))
        lapses = (self.step(shared, NEW, Action("lapse", *place)) for place in places)
        if awaits_leases and any(lapse.result != "nothing" for lapse in lapses):
            return False
        for place in places:
            claim = Action("claim", *place)
            first = self.step(shared, NEW, claim)
            if (
                first.result == "blocked"
                and self.step(first.shared, NEW, claim).result == "blocked"
            ):
                return True
        return False

    def _arrive(self, shared: Shared, action: Action) -> Transition | None:
        event, who, store = action
        design, record = self.design, self.record_of(shared, who, store)
        finds_effect = (
            record is not None
            and record.lapsed
            and design.recovery == "reconcile"
            and self._operation[record.owner] in shared.happened
        )
        if event == "read" and design.admission == "atomic":
            return None
        if event == "resume":
            may_resume = finds_effect and self.outline.has_other_effects
            return self._admit(shared, action) if may_resume else None

        if design.check_fingerprint == "yes":
            key, fingerprint = store * self._keys + self._key[who], self._fingerprint[who]
            differs = record and self._fingerprint[record.owner] != fingerprint
            if differs or shared.bindings[key] not in (None, fingerprint):
                return Transition(shared, ENDED, "conflict")
            if design.identity == "operation" and shared.bindings[key] is None:
                shared = shared._replace(bindings=put(shared.bindings, key, fingerprint))

        if record and finds_effect:
            record = Record(record.owner, completed=True, is_early=self.outline.undoes_call)
            shared = self._write(shared, action, record)
        if record and not record.lapsed:
            if record.completed or design.busy == "acknowledge":
                return self._answer_from(record, shared, who)
            if design.on_error != "release-any":
                return Transition(shared, ENDED, "blocked")
            shared = self._write(shared, action, None)
            # A held request looks again, and finds that the claim that it deleted has gone.
            if design.busy != "wait":
                return Transition(shared, ENDED, "blocked")
        if event == "read":
            return Transition(shared, CLEARED, "cleared")
        return self._admit(shared, action)

    def _answer_from(self, record: Record, shared: Shared, who: int) -> Transition:
        request, answered = self.requests[who], self.requests[record.owner]
        if (request.principal, request.fingerprint) != (answered.principal, answered.fingerprint):
            shared = shared._replace(wrong_replays=shared.wrong_replays + 1)
        if record.is_early or not record.completed:
            shared = self._promise(shared, who)
        return Transition(shared, ENDED, "replayed" if record.completed else "acknowledged")

    def _admit(self, shared: Shared, action: Action) -> Transition:
        event, who, store = action
        if self.design.reserve == "yes":
            shared = self._write(shared, action, Record(who))
        start = 0
        if self._slot(who, store) in shared.checkpoints:
            start = self.outline.steps.index("checkpoint") + 1
        progress = Progress("working", start, skips_effect=event == "resume")
        return Transition(shared, progress, "admitted")

    def _work(self, shared: Shared, progress: Progress, action: Action) -> Transition:
        event, who, store = action
        design, record = self.design, self.record_of(shared, who, store)
        if event == "complete":
            return Transition(
                self._answer(self._commit(shared, progress, action), who), ENDED, "completed"
            )
        if event == "answer":
            return Transition(self._answer(shared, who), ENDED, "answered")
        if design.fencing == "yes" and not (progress.has_committed or _is_claim_of(record, who)):
            return Transition(self._abandon(shared, progress, who), ENDED, "fenced")

        onward = progress._replace(position=progress.position + 1, has_uncommitted_effect=False)
        if event == "commit":
            shared = self._commit(shared, progress, action)
            return Transition(shared, onward._replace(has_committed=True), "completed")
        if event == "checkpoint":
            shared = self._save(shared, progress, who)
            if not (record and record.completed):
                shared = shared._replace(checkpoints=shared.checkpoints | {self._slot(who, store)})
            return Transition(shared, onward, "checkpointed")
        if progress.skips_effect:
            return Transition(shared, onward, "skipped")
        if event == "call":
            calling = progress._replace(phase="calling", owes_undo=self.outline.undoes_call)
            return Transition(self._count(shared, who), calling, "acted")
        if design.transaction == "record-and-effect" and not progress.has_committed:
            return Transition(shared, onward._replace(has_uncommitted_effect=True), "uncommitted")
        shared, result = self._act(shared, who)
        return Transition(shared, onward, result)

    def _end_call(self, shared: Shared, progress: Progress, action: Action) -> Transition | None:
        if action.event == "succeeds-undone" and not shared.was_undone:
            return None
        if action.event in ("succeeds", "fails-after-effect"):
            shared = shared._replace(happened=shared.happened | {self._operation[action.who]})
        has_failed = action.event in ("fails", "fails-after-effect")
        if has_failed and not self.outline.continues_if_call_fails:
            return self._end_badly(shared, progress, action)
        onward = progress._replace(phase="working", position=progress.position + 1)
        return Transition(shared, onward, "returned")

    def _end_badly(self, shared: Shared, progress: Progress, action: Action) -> Transition:
        """End a request that dies (`lose`) or throws, and clean up as the design does."""
        event, who, store = action
        if progress.phase == "undoing":
            if self.outline.undo_can_land_late or event == "lose":
                shared = shared._replace(has_undo_in_flight=True)
        elif progress.owes_undo and event != "lose":
            return Transition(shared, progress._replace(phase="undoing"), "undoing")
        shared = self._abandon(shared, progress, who)
        design, record = self.design, self.record_of(shared, who, store)
        owns_claim = _is_claim_of(record, who)
        if design.transaction != "none" and owns_claim:
            return Transition(self._write(shared, action, None), ENDED, "rolled back")
        if event == "lose":
            return Transition(shared, ENDED, "lost")
        if progress.has_committed:
            return Transition(shared, ENDED, "failed")
        if design.on_error == "store" and design.transaction == "none":
            shared = self._write(shared, action, Record(who, completed=True))
            return Transition(self._drop_checkpoint(shared, action), ENDED, "stored")
        releases_any = design.on_error == "release-any" and record and not record.completed
        if releases_any or (design.on_error == "release" and owns_claim):
            return Transition(self._write(shared, action, None), ENDED, "released")
        return Transition(shared, ENDED, "failed")

    def _abandon(self, shared: Shared, progress: Progress, who: int) -> Shared:
        """Note whether a request that has failed leaves the effect of its call standing."""
        if progress.owes_undo and self._operation[who] in shared.happened:
            return shared._replace(is_left_standing=True)
        return shared

    def _undo(self, shared: Shared, who: int) -> Shared:
        """Reverse the operation's effect, whichever request's call caused it."""
        if self._operation[who] not in shared.happened:
            return shared
        return shared._replace(happened=shared.happened - {self._operation[who]}, was_undone=True)

    def _pass_time(self, shared: Shared, progress: Progress, action: Action) -> Transition | None:
        event, who, store = action
        design, record = self.design, self.record_of(shared, who, store)
        if event == "expire" and design.expires == "yes":
            after = self._drop_checkpoint(shared, action)
            if record and record.completed:
                after = self._write(after, action, None)
            return None if after is shared else Transition(after, progress, "expired")
        is_live_claim = record and not (record.completed or record.lapsed)
        if event == "lapse" and record and is_live_claim and design.recovery != "none":
            after = self._write(shared, action, record._replace(lapsed=True))
            return Transition(after, progress, "lapsed")
        is_forwarded = self._identity[who] in shared.forwarded
        if event == "forget" and is_forwarded and design.provider_key == "expiring":
            after = shared._replace(forwarded=shared.forwarded - {self._identity[who]})
            return Transition(after, progress, "forgotten")
        if event == "reset" and (any(shared.records) or shared.checkpoints):
            after = shared._replace(records=self.empty.records, checkpoints=frozenset())
            return Transition(after, progress, "forgotten")
        return None

    def _commit(self, shared: Shared, progress: Progress, action: Action) -> Shared:
        shared = self._save(shared, progress, action.who)
        if not self.outline.keeps_record:
            return shared
        is_early = not self._is_done_for_good(shared, action.who)
        shared = self._write(shared, action, Record(action.who, completed=True, is_early=is_early))
        return self._drop_checkpoint(shared, action)

    def _save(self, shared: Shared, progress: Progress, who: int) -> Shared:
        """Make the effect in an open transaction count."""
        return self._act(shared, who)[0] if progress.has_uncommitted_effect else shared

    def _act(self, shared: Shared, who: int) -> tuple[Shared, Result]:
        if self.design.provider_key != "none":
            if self._identity[who] in shared.forwarded:
                return shared, "ignored"
            shared = shared._replace(forwarded=shared.forwarded | {self._identity[who]})
        shared = shared._replace(happened=shared.happened | {self._operation[who]})
        return self._count(shared, who), "acted"

    def _count(self, shared: Shared, who: int) -> Shared:
        effects = put(shared.effects, self._operation[who], self.effects_of(shared, who) + 1)
        return shared._replace(effects=effects)

    def _answer(self, shared: Shared, who: int) -> Shared:
        """Answer success, which needs remembering only if it can turn out to be wrong."""
        return shared if self._is_done_for_good(shared, who) else self._promise(shared, who)

    def _is_done_for_good(self, shared: Shared, who: int) -> bool:
        return self._operation[who] in shared.happened and not self.outline.undoes_call

    def _promise(self, shared: Shared, who: int) -> Shared:
        return shared._replace(promised=shared.promised | {self._operation[who]})

    def _slot(self, who: int, store: int) -> int:
        return store * self._identities + self._identity[who]

    def _write(self, shared: Shared, action: Action, record: Record | None) -> Shared:
        records = put(shared.records, self._slot(action.who, action.store), record)
        return Shared(records, *shared[1:])

    def _drop_checkpoint(self, shared: Shared, action: Action) -> Shared:
        slot = self._slot(action.who, action.store)
        if slot not in shared.checkpoints:
            return shared
        return shared._replace(checkpoints=shared.checkpoints - {slot})
