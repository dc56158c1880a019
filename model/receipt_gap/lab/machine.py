"""A design as one pure transition function, which scenarios and the search share.

A request sees its own progress and what is stored, and never another request's progress.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from receipt_gap.lab.designs import Design
from receipt_gap.lab.requests import Request

T = TypeVar("T")

DECISIONS = ("admitted", "replayed", "blocked", "conflict", "acknowledged")
# Each fault, and the events that it allows.
FAULTS = {"lose": ("lose",), "fail": ("fail",), "expire": ("expire", "forget"), "lapse": ("lapse",)}

# A request's phases. CLEARED has read that it may go on, and has not yet written its claim.
NEW, CLEARED, ADMITTED, ACTED, ENDED = range(5)
RUNNING = frozenset((CLEARED, ADMITTED, ACTED))


class Record(NamedTuple):
    owner: int  # the request that claimed or completed it
    completed: bool = False
    lapsed: bool = False


class Shared(NamedTuple):
    """All that outlives a request."""

    records: tuple[Record | None, ...]  # by store, and then by what they are filed under
    bindings: tuple[int | None, ...]  # by store and key: the fingerprint that it is bound to
    effects: tuple[int, ...]  # by principal and operation
    forwarded: frozenset[int] = frozenset()  # the identities that the provider has seen
    promised: frozenset[int] = frozenset()  # the operations that a caller was told are done
    wrong_replays: int = 0


class Action(NamedTuple):
    event: str
    who: int
    store: int


class Moved(NamedTuple):
    shared: Shared
    phase: int
    result: str  # a word for what happened: "nothing" if the event does not apply


def _numbered(values: Sequence[object]) -> list[int]:
    """Equal values get equal numbers, so that states hold only small integers."""
    distinct = list(dict.fromkeys(values))
    return [distinct.index(value) for value in values]


def put(items: tuple[T, ...], index: int, item: T) -> tuple[T, ...]:
    edited = list(items)
    edited[index] = item
    return tuple(edited)


class Machine:
    """One design facing one set of requests, which are known by their position."""

    def __init__(self, design: Design, requests: Sequence[Request]) -> None:
        self.design, self.requests = design, requests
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
        return shared.records[store * self._identities + self._identity[who]]

    def effects_of(self, shared: Shared, who: int) -> int:
        return shared.effects[self._operation[who]]

    def actions(self, shared: Shared, phase: int, who: int, store: int) -> Iterator[Action]:
        """All that could happen next to a request that is at `store`, or to its record."""
        if phase == NEW:
            for any_store in range(self.design.stores):
                yield Action("claim", who, any_store)
                yield Action("read", who, any_store)
            return
        events = ["claim", "effect", "complete", "lose", "fail", "forget"]
        if (record := self.record_of(shared, who, store)) and record.owner == who:
            events += ["expire", "lapse"]
        yield from (Action(event, who, store) for event in events)

    def step(self, shared: Shared, phase: int, action: Action) -> Moved:
        event, who, store = action
        design, record = self.design, self.record_of(shared, who, store)
        match event:
            case "read" if phase == NEW and design.admission == "read-then-write":
                return self._decide(shared, action, record)
            case "claim" if phase == NEW:
                return self._decide(shared, action, record)
            case "claim" if phase == CLEARED:
                return Moved(self._write(shared, action, Record(who)), ADMITTED, "admitted")
            case "effect" if phase == ADMITTED:
                return self._effect(shared, who, record)
            case "complete" if phase == ACTED:
                if design.transaction == "record-and-effect":
                    shared, _ = self._act(shared, who)
                completed = Record(who, completed=True)
                return Moved(self._write(shared, action, completed), ENDED, "completed")
            case "lose" | "fail" if phase in (ADMITTED, ACTED):
                left, result = self._after_fault(event, who, record)
                return Moved(self._write(shared, action, left), ENDED, result)
            case "expire" if record and record.completed and design.expires == "yes":
                return Moved(self._write(shared, action, None), phase, "expired")
            case "lapse" if record and not (record.completed or record.lapsed):
                if design.recovery != "none":
                    lapsed = record._replace(lapsed=True)
                    return Moved(self._write(shared, action, lapsed), phase, "lapsed")
            case "forget" if design.provider_key == "expiring":
                if (identity := self._identity[who]) in shared.forwarded:
                    kept = shared.forwarded - {identity}
                    return Moved(shared._replace(forwarded=kept), phase, "forgotten")
        return Moved(shared, phase, "nothing")

    def _decide(self, shared: Shared, action: Action, record: Record | None) -> Moved:
        event, who, store = action
        design, fingerprint = self.design, self._fingerprint[who]
        if design.check_fingerprint == "yes":
            key = store * self._keys + self._key[who]
            differs = record and self._fingerprint[record.owner] != fingerprint
            if differs or shared.bindings[key] not in (None, fingerprint):
                return Moved(shared, ENDED, "conflict")
            if design.identity == "operation":
                shared = shared._replace(bindings=put(shared.bindings, key, fingerprint))

        reconciles = record and record.lapsed and design.recovery == "reconcile"
        if record and reconciles and self.effects_of(shared, record.owner):
            record = Record(record.owner, completed=True)
            shared = self._write(shared, action, record)
        if record and not record.lapsed:
            return self._turn_away(shared, action, record)
        if event == "read":
            return Moved(shared, CLEARED, "cleared")
        if design.reserve == "yes":
            shared = self._write(shared, action, Record(who))
        return Moved(shared, ADMITTED, "admitted")

    def _turn_away(self, shared: Shared, action: Action, record: Record) -> Moved:
        if not record.completed and self.design.busy != "acknowledge":
            if self.design.on_error == "release-any":
                shared = self._write(shared, action, None)
            return Moved(shared, ENDED, "blocked")
        request, answered = self.requests[action.who], self.requests[record.owner]
        if (request.principal, request.fingerprint) != (answered.principal, answered.fingerprint):
            shared = shared._replace(wrong_replays=shared.wrong_replays + 1)
        if record.completed:
            return Moved(shared, ENDED, "replayed")
        promised = shared.promised | {self._operation[action.who]}
        return Moved(shared._replace(promised=promised), ENDED, "acknowledged")

    def _effect(self, shared: Shared, who: int, record: Record | None) -> Moved:
        if self.design.fencing == "yes" and not _is_claim_of(record, who):
            return Moved(shared, ENDED, "fenced")
        if self.design.transaction == "record-and-effect":
            return Moved(shared, ACTED, "uncommitted")
        shared, result = self._act(shared, who)
        return Moved(shared, ACTED, result)

    def _act(self, shared: Shared, who: int) -> tuple[Shared, str]:
        if self.design.provider_key != "none":
            if self._identity[who] in shared.forwarded:
                return shared, "ignored"
            shared = shared._replace(forwarded=shared.forwarded | {self._identity[who]})
        effects = put(shared.effects, self._operation[who], self.effects_of(shared, who) + 1)
        return shared._replace(effects=effects), "acted"

    def _after_fault(
        self, event: str, who: int, record: Record | None
    ) -> tuple[Record | None, str]:
        """What a death or an error leaves of the record."""
        on_error, owns = self.design.on_error, _is_claim_of(record, who)
        if self.design.transaction != "none" and owns:
            return None, "rolled back"
        if event == "lose":
            return record, "lost"
        if on_error == "store" and self.design.transaction == "none":
            return Record(who, completed=True), "stored"
        unfinished = record and not record.completed
        if (on_error == "release" and owns) or (on_error == "release-any" and unfinished):
            return None, "released"
        return record, "failed"

    def _write(self, shared: Shared, action: Action, record: Record | None) -> Shared:
        slot = action.store * self._identities + self._identity[action.who]
        return shared._replace(records=put(shared.records, slot, record))


def counts(shared: Shared) -> dict[str, int]:
    return {
        "effects": sum(shared.effects),
        "duplicates": sum(count - 1 for count in shared.effects if count),
        "unresolved": sum(not record.completed for record in shared.records if record),
        "wrong_replays": shared.wrong_replays,
    }


def _is_claim_of(record: Record | None, who: int) -> bool:
    return record is not None and record.owner == who and not record.completed
