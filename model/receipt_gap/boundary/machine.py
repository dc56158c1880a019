"""A design as one pure transition function, which scenarios and the search share."""

from collections.abc import Sequence
from decimal import Decimal
from enum import IntEnum
from typing import NamedTuple, TypeVar

from receipt_gap.boundary.designs import Design

T = TypeVar("T")

DECISIONS = ("admitted", "replayed", "blocked", "conflict")
FAULTS = ("lose", "expire", "lapse")


class Request(NamedTuple):
    name: str
    principal: str
    key: str
    operation: str
    destination: str
    amount: Decimal
    asset: str

    @property
    def fingerprint(self) -> tuple[str, str, Decimal, str]:
        return self.operation, self.destination, self.amount, self.asset


class Step(NamedTuple):
    event: str
    request: str

    def __str__(self) -> str:
        return f"{self.event} {self.request}"


class Phase(IntEnum):
    NEW = 0
    ADMITTED = 1
    ACTED = 2
    ENDED = 3


class Record(NamedTuple):
    owner: int  # the request that claimed or completed it
    completed: bool = False
    lapsed: bool = False


class State(NamedTuple):
    phases: tuple[Phase, ...]  # by request
    records: tuple[Record | None, ...]  # by what they are filed under
    bindings: tuple[int | None, ...]  # by key: the fingerprint that it is bound to
    effects: tuple[int, ...]  # by principal and operation
    wrong_replays: int


def _numbered(values: Sequence[object]) -> list[int]:
    """Equal values get equal numbers, so that states hold only small integers."""
    return [values.index(value) for value in values]


def _put(items: tuple[T, ...], index: int, item: T) -> tuple[T, ...]:
    changed = list(items)
    changed[index] = item
    return tuple(changed)


class Machine:
    """One design facing one set of requests, which are known by their position."""

    def __init__(self, design: Design, requests: Sequence[Request]) -> None:
        self.design, self.requests = design, requests
        scopes = [r.principal if design.scope == "principal" else None for r in requests]
        scoped = list(zip(scopes, requests, strict=True))
        self._slot = _numbered([(scope, getattr(r, design.identity)) for scope, r in scoped])
        self._key = _numbered([(scope, r.key) for scope, r in scoped])
        self._operation = _numbered([(r.principal, r.operation) for r in requests])
        self._fingerprint = _numbered([r.fingerprint for r in requests])
        count = len(requests)
        self.start = State((Phase.NEW,) * count, (None,) * count, (None,) * count, (0,) * count, 0)
        # With no recovery, nothing but its owner can release or finish a claim.
        self.can_stick = design.reserve == "yes" and design.recovery == "none"

    def independent_groups(self) -> list[list[Request]]:
        """The requests, split so that no two groups share a record, a key or an operation."""
        group = list(range(len(self.requests)))
        for first_sharers in (self._slot, self._key, self._operation):
            for who, other in enumerate(first_sharers):
                group = [group[other] if number == group[who] else number for number in group]
        return [
            [request for request, own in zip(self.requests, group, strict=True) if own == number]
            for number in dict.fromkeys(group)
        ]

    def record_of(self, state: State, who: int) -> Record | None:
        return state.records[self._slot[who]]

    def effects_of(self, state: State, who: int) -> int:
        return state.effects[self._operation[who]]

    def step(self, state: State, event: str, who: int) -> tuple[State, str]:
        """The next state, and a word for what happened: "nothing" if the event does not apply."""
        phase, record = state.phases[who], self.record_of(state, who)
        match event:
            case "claim" if phase == Phase.NEW:
                return self._claim(state, who, record)
            case "effect" if phase == Phase.ADMITTED:
                owns_claim = record and record.owner == who and not record.completed
                if self.design.fencing == "yes" and not owns_claim:
                    return self._move(state, who, Phase.ENDED, record), "fenced"
                effects = _put(state.effects, self._operation[who], self.effects_of(state, who) + 1)
                return self._move(
                    state._replace(effects=effects), who, Phase.ACTED, record
                ), "acted"
            case "complete" if phase == Phase.ACTED:
                return self._move(state, who, Phase.ENDED, Record(who, completed=True)), "completed"
            case "lose" if phase in (Phase.ADMITTED, Phase.ACTED):
                return self._move(state, who, Phase.ENDED, record), "lost"
            case "expire" if record and record.completed and self.design.expires == "yes":
                return self._move(state, who, phase, None), "expired"
            case "lapse" if record and not record.completed and not record.lapsed:
                if self.design.recovery != "none":
                    return self._move(state, who, phase, record._replace(lapsed=True)), "lapsed"
        return state, "nothing"

    def _claim(self, state: State, who: int, record: Record | None) -> tuple[State, str]:
        design, fingerprint = self.design, self._fingerprint[who]
        differs = record is not None and self._fingerprint[record.owner] != fingerprint
        if design.check_fingerprint == "yes":
            if differs or state.bindings[self._key[who]] not in (None, fingerprint):
                return self._move(state, who, Phase.ENDED, record), "conflict"
            if design.identity == "operation":
                state = state._replace(bindings=_put(state.bindings, self._key[who], fingerprint))

        reconciles = record and record.lapsed and design.recovery == "reconcile"
        if record and reconciles and self.effects_of(state, record.owner):
            record = Record(record.owner, completed=True)
        if record and record.completed:
            if differs or self.requests[record.owner].principal != self.requests[who].principal:
                state = state._replace(wrong_replays=state.wrong_replays + 1)
            return self._move(state, who, Phase.ENDED, record), "replayed"
        if record and not record.lapsed:
            return self._move(state, who, Phase.ENDED, record), "blocked"
        claim = Record(who) if design.reserve == "yes" else None
        return self._move(state, who, Phase.ADMITTED, claim), "admitted"

    def _move(self, state: State, who: int, phase: Phase, record: Record | None) -> State:
        records, slot = state.records, self._slot[who]
        if record is not records[slot]:
            records = _put(records, slot, record)
        return State(
            _put(state.phases, who, phase),
            records,
            state.bindings,
            state.effects,
            state.wrong_replays,
        )

    def counts(self, state: State) -> dict[str, int]:
        return {
            "effects": sum(state.effects),
            "duplicates": sum(count - 1 for count in state.effects if count),
            "unresolved": sum(not record.completed for record in state.records if record),
            "wrong_replays": state.wrong_replays,
        }

    def violations(self, state: State) -> list[str]:
        found = []
        if max(state.effects) > 1:
            found.append("duplicate")
        if state.wrong_replays:
            found.append("wrong_replay")
        if self.can_stick and any(
            record and not record.completed and state.phases[record.owner] == Phase.ENDED
            for record in state.records
        ):
            found.append("stuck")
        return found
