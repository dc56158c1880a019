"""The smallest changes that make a design safe."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, product

from receipt_gap.boundary.designs import CHOICES, Design, changed
from receipt_gap.boundary.machine import Action
from receipt_gap.boundary.properties import PROPERTIES
from receipt_gap.boundary.scenario import action_of
from receipt_gap.boundary.search import Situation, breaks, search

Repair = dict[str, str | int]
Options = Mapping[str, Sequence[str | int]]  # the values that each switch may take

_WHAT_TO_BUILD: dict[tuple[str, str | int], str] = {
    ("identity", "key"): "file each record under the caller's key",
    ("identity", "operation"): "file each record under the business operation's own ID",
    ("scope", "principal"): "keep each caller's records apart",
    ("scope", "global"): "share one set of records among all callers",
    ("reserve", "yes"): "claim the record atomically before the effect",
    ("reserve", "no"): "write no claim, only the finished record",
    ("check_fingerprint", "yes"): "refuse a key that comes again with another payload",
    ("check_fingerprint", "no"): "stop comparing payloads",
    ("expires", "yes"): "let finished records expire",
    ("expires", "no"): "keep finished records for good",
    ("recovery", "none"): "never hand a claim on",
    ("recovery", "takeover"): "give each claim a lease, and let a retry take over a lapsed one",
    (
        "recovery",
        "reconcile",
    ): "when a claim's lease lapses, look for its effect before taking over",
    ("fencing", "yes"): "let only the claim's present owner cause the effect",
    ("fencing", "no"): "drop the fencing check",
    ("admission", "atomic"): "check and claim in one atomic step, as a unique index does",
    ("admission", "read-then-write"): "check and claim in two steps",
    ("on_error", "keep"): "leave the claim in place when the handler throws",
    ("on_error", "release"): "on an error, delete the claim only if this request still owns it",
    ("on_error", "release-any"): "delete any unfinished claim on an error or a refusal",
    ("on_error", "store"): "store an error as the result, and replay it",
    ("transaction", "none"): "commit the claim by itself, before the effect",
    ("transaction", "record"): "write the claim in a transaction that a failure rolls back",
    ("transaction", "record-and-effect"): "commit the record and the effect in one transaction",
    ("busy", "refuse"): "answer 'in progress' while the first request runs",
    ("busy", "wait"): "hold a repeat until the first request has ended",
    ("busy", "acknowledge"): "acknowledge a repeat while the first request runs",
    ("provider_key", "none"): "send the provider no key",
    ("provider_key", "lasting"): "pass the key on to the provider, which must keep it for good",
    ("provider_key", "expiring"): "pass the key on to the provider, even if it keeps it for a time",
    ("stores", 1): "give every node the same store of records",
}


def repair_words(repair: Repair) -> list[str]:
    return [_WHAT_TO_BUILD[change] for change in repair.items()]


def smallest_repairs(
    design: Design, situations: Sequence[Situation], keep: Collection[str] = ()
) -> list[Repair]:
    """Every set of the fewest changes that leaves no violation: [{}] if the design has none."""
    every: Options = {**CHOICES, "stores": [1]}
    options = {switch: values for switch, values in every.items() if switch not in keep}
    tester = _Tester(situations)
    for size in range(len(options) + 1):
        repairs = changes_of(design, options, size)
        found = [r for r in repairs if tester.is_safe(changed(design, r))]
        if found:
            return found
    return []


def changes_of(design: Design, options: Options, size: int) -> Iterator[Repair]:
    """Each way to give so many switches one of their other values."""
    others = {
        switch: [value for value in values if value != getattr(design, switch)]
        for switch, values in options.items()
    }
    for switches in combinations(others, size):
        for values in product(*(others[switch] for switch in switches)):
            yield dict(zip(switches, values, strict=True))


class _Tester:
    """Most designs fall to an ordering that broke an earlier one, and so need no search."""

    def __init__(self, situations: Sequence[Situation]) -> None:
        self._situations = situations
        self._stories: list[tuple[Situation, list[Action]]] = []

    def is_safe(self, design: Design) -> bool:
        if design.unmet_need():
            return False
        for position, story in enumerate(self._stories):
            if breaks(design, *story):
                self._stories.insert(0, self._stories.pop(position))
                return False
        for situation in self._situations:
            found = search(design, situation, stop_at=PROPERTIES)
            for steps in found.violations.values():
                names = [request.name for request in situation.requests]
                self._stories.append((situation, [action_of(step, names) for step in steps]))
            if found.violations or found.hit_limit:
                return False
        return True
