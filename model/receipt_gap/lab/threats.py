"""The threats that engineers ask about, each as a situation to search."""

from collections.abc import Collection
from typing import NamedTuple

from receipt_gap.lab.designs import Design
from receipt_gap.lab.machine import FAULTS
from receipt_gap.lab.requests import USUAL
from receipt_gap.lab.search import MAX_STATES, Findings, Situation, search


class Threat(NamedTuple):
    meaning: str
    fault: str | None = None
    request: str | None = None


THREATS = {
    "overlap": Threat("a retry arrives while the first still runs"),
    "crash": Threat("a worker dies", fault="lose"),
    "error": Threat("the handler throws", fault="fail"),
    "slow": Threat("a worker outlasts its lease", fault="lapse"),
    "expiry": Threat("a retry arrives after the record has gone", fault="expire"),
    "new-key": Threat("the operation comes again under a new key", request="new_key"),
    "changed": Threat("the key comes again with another payload", request="changed"),
    "other": Threat("another caller uses the same key", request="other"),
}
# What a design faces when no threat is named: every fault, and a request of each kind.
EVERYTHING = Situation(
    tuple(USUAL[name] for name in ("first", "retry", "new_key", "changed", "other"))
)


def situation_of(threats: Collection[str]) -> Situation:
    """A request and two retries of it, with what each of these threats adds."""
    chosen = [threat for name, threat in THREATS.items() if name in threats]
    names = ["first", "retry", "third", *(threat.request for threat in chosen if threat.request)]
    faults = {threat.fault for threat in chosen}
    return Situation(tuple(USUAL[name] for name in names), tuple(f for f in FAULTS if f in faults))


def search_each_threat(design: Design, max_states: int = MAX_STATES) -> dict[str, Findings]:
    return {threat: search(design, situation_of([threat]), max_states) for threat in THREATS}


def situations_of(threats: Collection[str] | None) -> list[Situation]:
    """What must be searched to judge these threats, or with None all, alone and together.

    A search has every ordering of a smaller one, since no request has to arrive and no fault to
    strike. All eight in one search would take long, so the third copy meets the others in turn.
    """
    if threats is not None:
        return [situation_of(threats)]
    faults = [name for name, threat in THREATS.items() if threat.fault]
    requests = [name for name, threat in THREATS.items() if threat.request]
    return [EVERYTHING, situation_of(faults), *(situation_of([name]) for name in requests)]
