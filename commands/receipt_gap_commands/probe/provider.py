"""The stand-in as a service's provider. It counts the effects, and fails calls on request."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum, auto
from threading import Event, Lock
from time import sleep
from typing import Literal

from receipt_gap_commands.probe.key_fields import is_named_like_a_key, possible_keys
from receipt_gap_commands.probe.replies import Reply, error_reply
from receipt_gap_commands.probe.stand_in import EffectCall, StandIn, application_for

CALL_SECONDS = 0.12  # Each call takes this long, to slow any handler. Its effect comes halfway.
_MAX_STRUCK_CALLS = 5  # A fault strikes this many calls in a row, to outlast an SDK's retries.

FaultAction = Literal["hold", "fail", "drop"]


@dataclass
class ProviderFault:
    """A fault that the provider injects into the latest operation's calls."""

    action: FaultAction
    is_after_effect: bool
    struck_calls: list[EffectCall] = field(default_factory=list)
    has_struck: Event = field(default_factory=Event)
    is_over: Event = field(default_factory=Event)

    def strike(self, call: EffectCall) -> Reply | None:
        """Apply the fault to a call. Return its reply, or None if it is to be dropped."""
        self.struck_calls.append(call)
        self.has_struck.set()
        if self.action == "hold":
            call.hold(self.is_over)
        return error_reply(500) if self.action == "fail" else None

    def __str__(self) -> str:
        return f"{self.action}s a call {'after' if self.is_after_effect else 'before'} its effect"


@dataclass
class OperationAccount:
    """The calls that the provider received for one operation, and the effects that they had."""

    markers: Sequence[str]
    calls: list[EffectCall] = field(default_factory=list)
    was_called: Event = field(default_factory=Event)
    effects: int = 0

    def is_named_by(self, call: EffectCall) -> bool:
        """Return whether a call contains one of this operation's IDs."""
        return any(marker in call.text for marker in self.markers)


class Provider:
    """The state behind the stand-in during one probe. Its calls come from many threads."""

    def __init__(self, stand_in: StandIn, deduplicates: bool) -> None:
        self.stand_in = stand_in
        self.other_requests: set[str] = set()
        self.peak_concurrency = 0
        self.deduplicates = deduplicates
        self.application = application_for(stand_in, self._handle, self.other_requests)
        self._accounts = [OperationAccount(())]  # This one takes calls that precede any trial.
        self._replies_by_key: dict[str, Reply] = {}
        self._calls_in_flight = 0
        self._fault: ProviderFault | None = None
        self._lock = Lock()

    def open_account(self, markers: Sequence[str]) -> OperationAccount:
        """Start counting for a new operation, whose calls contain one of these markers."""
        account = OperationAccount(markers)
        self._accounts.append(account)
        return account

    @contextmanager
    def injecting(self, fault: ProviderFault) -> Iterator[None]:
        """Inject a fault until the block ends, and then release any call that it holds."""
        self._fault = fault
        try:
            yield
        finally:
            self._fault = None
            fault.is_over.set()

    def _handle(self, call: EffectCall) -> Reply | None:
        """Answer a call. One that names no operation is counted for the latest operation."""
        with self._lock:
            latest = self._accounts[-1]
            named = (account for account in reversed(self._accounts) if account.is_named_by(call))
            account = next(named, latest)
            account.calls.append(call)
            account.was_called.set()
            fault = self._fault if account is latest else None
            if fault and len(fault.struck_calls) >= _MAX_STRUCK_CALLS:
                fault = None
            self._calls_in_flight += 1
            self.peak_concurrency = max(self.peak_concurrency, self._calls_in_flight)
        try:
            if not fault and call.key in self._replies_by_key:
                return self._replies_by_key[call.key]  # A slow replay would back a queue up.
            sleep(CALL_SECONDS / 2)
            if fault and not fault.is_after_effect:
                return fault.strike(call)
            reply = self._apply_effect(account, call.key)
            if fault:
                return fault.strike(call)
            sleep(CALL_SECONDS / 2)
            return reply
        finally:
            with self._lock:
                self._calls_in_flight -= 1

    def _apply_effect(self, account: OperationAccount, key: str | None) -> Reply:
        with self._lock:
            if key in self._replies_by_key:
                return self._replies_by_key[key]
            account.effects += 1
            reply = self.stand_in.answer.with_fresh_id()
            if key and self.deduplicates:
                self._replies_by_key[key] = reply
            return reply


class ProviderKey(StrEnum):
    """What happened across retries to the idempotency key that the service sent its provider."""

    NONE = auto()
    CHANGED = auto()
    SAME = auto()
    UNREPEATED = auto()  # There was a key, but no operation called twice.


def classify_keys(accounts: Sequence[OperationAccount]) -> ProviderKey:
    """Return whether the calls of each operation all came under one key."""
    keys_by_operation = [[call.key for call in account.calls] for account in accounts]
    if not any(any(keys) for keys in keys_by_operation):
        return ProviderKey.NONE
    repeated = [set(keys) for keys in keys_by_operation if len(keys) > 1]
    if any(len(keys) > 1 or None in keys for keys in repeated):
        return ProviderKey.CHANGED
    return ProviderKey.SAME if repeated else ProviderKey.UNREPEATED


def overlooked_key(accounts: Sequence[OperationAccount]) -> str | None:
    """Return the path of a field that is named like a key and behaves as one, if there is any."""
    paths = possible_keys([[call.fields for call in account.calls] for account in accounts])
    return next(filter(is_named_like_a_key, paths), None)
