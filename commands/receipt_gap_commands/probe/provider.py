"""The stand-in as a service's provider: it counts the effects, and fails when it is told to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event, Lock
from time import sleep

from receipt_gap_commands.probe.stand_in import Call, Reply, StandIn, failure

_WORK = 0.06  # seconds before each effect, and again after it, so that any handler is slow
_MOST_STRUCK = 5  # calls in a row, which outlasts an SDK's own retries


@dataclass
class Fault:
    does: str  # hold, fail or drop
    is_after_effect: bool
    struck: list[Call] = field(default_factory=list)
    has_struck: Event = field(default_factory=Event)
    is_over: Event = field(default_factory=Event)

    def __str__(self) -> str:
        return f"{self.does}s a call {'after' if self.is_after_effect else 'before'} its effect"


@dataclass
class Account:
    """What the provider was asked for one operation."""

    marks: Sequence[str]
    calls: list[Call] = field(default_factory=list)
    effects: int = 0

    def is_named_by(self, call: Call) -> bool:
        return any(mark in call.text for mark in self.marks)


class Provider:
    def __init__(self, stand_in: StandIn, keeps_keys: bool) -> None:
        self.stand_in, self.keeps_keys = stand_in, keeps_keys
        self.others, self.most_at_once = set[str](), 0
        self._accounts, self._replies = [Account(())], dict[str, Reply]()
        self._lock, self._at_once = Lock(), 0
        self._fault: Fault | None = None

    def open_account(self, marks: Sequence[str]) -> Account:
        self._accounts.append(account := Account(marks))
        return account

    @contextmanager
    def armed(self, fault: Fault) -> Iterator[None]:
        self._fault = fault
        try:
            yield
        finally:
            self._fault = None
            fault.is_over.set()

    def handle(self, call: Call) -> Reply | None:
        """A call that names no operation is the latest one's."""
        with self._lock:
            named = (own for own in reversed(self._accounts) if own.is_named_by(call))
            account, fault = next(named, self._accounts[-1]), self._fault
            account.calls.append(call)
            if account is not self._accounts[-1] or (fault and len(fault.struck) >= _MOST_STRUCK):
                fault = None
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            sleep(_WORK)
            if fault and not fault.is_after_effect:
                return _strike(fault, call)
            reply = self._act(account, call.key)
            if fault:
                return _strike(fault, call)
            sleep(_WORK)
            return reply
        finally:
            with self._lock:
                self._at_once -= 1

    def _act(self, account: Account, key: str | None) -> Reply:
        with self._lock:
            if key in self._replies:
                return self._replies[key]
            account.effects += 1
            reply = self.stand_in.answer.fresh()
            if key and self.keeps_keys:
                self._replies[key] = reply
            return reply


def _strike(fault: Fault, call: Call) -> Reply | None:
    fault.struck.append(call)
    fault.has_struck.set()
    if fault.does == "hold":
        call.hold(fault.is_over)
    return failure(500) if fault.does == "fail" else None


KEY_WORDS = {
    "none": "The provider got no key.",
    "changed": "The provider's key changed across retries.",
    "same": "The provider's key stayed the same across retries.",
    "unrepeated": "The provider got a key, and no call came twice to show whether it changes.",
}


def key_habit(accounts: Sequence[Account]) -> str:
    keys = [[call.key for call in own.calls] for own in accounts]
    if not any(map(any, keys)):
        return "none"
    if any(own[1:] and (len(set(own)) > 1 or None in own) for own in keys):
        return "changed"
    return "same" if any(own[1:] for own in keys) else "unrepeated"
