"""What can happen to each effect of a study, and what a safe verdict would rest on."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from math import inf, prod
from typing import Literal, NamedTuple

from receipt_gap.lab.handlers import HANDLER_HARMS
from receipt_gap.lab.machine import CheckedHarm
from receipt_gap.lab.search import THREATS, Threat, Verdict
from receipt_gap.lab.systems import (
    Finding,
    System,
    SystemThreat,
    harms_in,
    judge,
    possible_harms,
    restricted_to,
)
from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst import unstated
from receipt_gap.service.worst.bounds import Bound, WorstCase, limit
from receipt_gap.service.worst.graphs import ANY_FAULT, STATED_FAULTS, Faults, WorstSystem

Cause = Literal[
    Threat,
    "no-key",
    "key-changes",
    "outlives-key",
    "may-queue",
    "receiver-resets",
    "separate-stores",
    "lost-work",
    "shared-key",
]


class Assessment(NamedTuple):
    """The worst case of one policy in one world, with each unknown at its best."""

    # With the times as written and, if that differs, as a run rounds them.
    versions: list[WorstSystem]
    findings: list[Finding]  # of either version
    unknowns: list[str]
    # For each effect and harm that only unknowns make possible, the keys that would state them.
    needs: dict[tuple[str, CheckedHarm], list[str]]
    deciding: Collection[CheckedHarm]  # the harms that count toward a verdict
    loses_jobs: list[str]  # the names of the layers that can lose a job with its worker

    def verdict(self, effect: str | None = None) -> Verdict:
        """Return the verdict on one effect, or else on all. No unknown excuses a possible harm."""
        findings = [finding for finding in self.findings if effect in (finding.effect, None)]
        if any(harm in self.deciding for _, harm in harms_in(findings)):
            return "violated"
        return "inconclusive" if self.keys_to_state(effect) else "holds"

    def keys_to_state(self, effect: str | None = None) -> list[str]:
        """Return the unknowns that keep one effect, or else any, from being called safe."""
        needed = set[str]()
        for (name, _), keys in self.needs.items():
            if effect in (name, None):
                needed.update(keys)
        return [key for key in self.unknowns if key in needed]

    def effects_with(self, harm: CheckedHarm) -> list[str]:
        """Return the effects that can suffer a harm, in the order of the findings."""
        possible = harms_in(self.findings)
        return [effect for effect in self.findings_by_effect() if (effect, harm) in possible]

    def findings_by_effect(self) -> dict[str, list[Finding]]:
        """Return each effect's findings, of which it has one for each way that leads to it."""
        by_effect: dict[str, list[Finding]] = {}
        for finding in self.findings:
            by_effect.setdefault(finding.effect, []).append(finding)
        return by_effect

    def is_violated_only_by_breaks(self) -> bool:
        """Return whether a violation would go if unstated `connection_breaks` were 0."""
        if self.verdict() != "violated":
            return False
        worst = self.versions[0]
        unbroken = assess(unstated.without_breaks(worst.world), worst.stack, worst.faults, ())
        return not any(map(unbroken.effects_with, self.deciding))


def assess(
    world: ServiceWorld,
    stack: Stack,
    faults: Faults = ANY_FAULT,
    deciding: Collection[CheckedHarm] = HANDLER_HARMS,
) -> Assessment:
    """Find every harm that is possible, and the `deciding` harms that unknowns could add."""
    world, stack = unstated.with_second_calls(world, stack)
    queued = [service for service in world.every_service[1:] if service.workers]
    queue_keys = [f"{service.name}.queue" for service in queued]
    # A queue with no limit is an unknown. A search against named threats takes it at its worst.
    has_queues = faults.against is not None and not faults.absent_may_happen
    has_queues = has_queues or all(service.bounds_waiting for service in queued)
    versions = _versions(world, stack, faults, has_queues)
    findings = judge(versions[0].judged)
    for version in versions[1:]:
        if version.system != versions[0].system:
            known = harms_in(findings)
            findings += [f for f in judge(version.judged) if not harms_in([f]) <= known]
    possible = harms_in(findings)

    def added_by(keys: list[str]) -> set[tuple[str, CheckedHarm]]:
        queues = has_queues or any(key in queue_keys for key in keys)
        harms = set[tuple[str, CheckedHarm]]()
        for version in _versions(*unstated.at_worst(world, stack, keys), faults, queues):
            harms |= possible_harms(version.judged)
        return {(effect, harm) for effect, harm in harms - possible if harm in deciding}

    unknowns = versions[0].unknowns() + ([] if has_queues else queue_keys)
    judged = {(f.effect, harm) for f in findings for harm in f.judged_harms if harm in deciding}
    is_settled = judged <= possible
    needs = {}
    if unknowns and not is_settled and (doubtful := added_by(unknowns)):
        alone = {key: added_by([key]) if len(unknowns) > 1 else doubtful for key in unknowns}
        for doubt in sorted(doubtful):
            needs[doubt] = [key for key in unknowns if doubt in alone[key]] or unknowns
    return Assessment(
        versions, findings, unknowns, needs, deciding, versions[0].layers_that_lose_jobs()
    )


def _versions(world: ServiceWorld, stack: Stack, faults: Faults, queues: bool) -> list[WorstSystem]:
    as_written, as_run = (world, stack), unstated.rounded(world, stack)
    versions = [as_written] if as_run == as_written else [as_written, as_run]
    return [WorstSystem(*version, faults, queues) for version in versions]


@lru_cache(maxsize=256)
def duplicable(world: ServiceWorld, stack: Stack) -> frozenset[str]:
    """Return the effects that a run could repeat, or could with slower work than was sampled."""
    world, stack = unstated.at_worst(world, stack, unstated.open_tails(world))
    if not (world.is_graph and stack.layers[0].keeps_earlier_worst_case):
        world, stack = unstated.rounded(world, stack)
    harms = possible_harms(WorstSystem(world, stack, STATED_FAULTS).system)
    return frozenset(effect for effect, harm in harms if harm == "duplicate")


class RetryWindow(NamedTuple):
    """Why a lone receiver can duplicate or lose a job, and what sends and retention are safe."""

    bounds: WorstCase
    threats: list[Threat]  # those that can happen here
    causes: list[Cause]
    max_safe_sends: Bound
    shortest_retention: Bound


def retry_window(assessment: Assessment) -> RetryWindow:
    """Explain the assessment of a world with one service, and find the limits of its safety."""
    versions = assessment.versions
    worst = max(versions, key=lambda version: (_duplicates(version.judged), version.entry.span))
    all_but_expiry: set[SystemThreat] = {"reset", *(t for t in THREATS if t != "expiry")}
    keeps_keys = [restricted_to(version.judged, all_but_expiry) for version in versions]
    longest_span = max(version.entry.span for version in versions)
    threats = _threats(worst)
    window = RetryWindow(
        bounds=worst.entry,
        threats=threats,
        causes=_causes(worst, threats),
        max_safe_sends=min(map(_most_safe_sends, versions)),
        shortest_retention=inf if any(map(_duplicates, keeps_keys)) else longest_span + 1,
    )
    if not assessment.effects_with("lost_work"):
        return window
    design = worst.world.receiver.design
    if worst.stack.key == "per-entity" and not (design and design.identity == "operation"):
        causes: list[Cause] = [*window.causes, "shared-key"]
        return window._replace(causes=causes, max_safe_sends=0, shortest_retention=inf)
    # One repeat is enough to be told that unfinished work is done, however long keys are kept.
    sends_twice_unasked = any(layer.delivers_twice for layer in worst.entry.layers)
    return window._replace(
        causes=[*window.causes, "lost-work"],
        max_safe_sends=min(window.max_safe_sends, 0 if sends_twice_unasked else 1),
        shortest_retention=inf,
    )


def _duplicates(system: System) -> bool:
    return any(harm == "duplicate" for _, harm in possible_harms(system))


def _threats(worst: WorstSystem) -> list[Threat]:
    entry = worst.system.entry
    if not entry.repeats or entry.key == "none":
        return []
    possible = set(worst.system.handlers[FIRST_SERVICE].threats)
    if not worst.world.receiver.design:
        possible &= {"expiry"}  # nothing can come between the key and the effect
    if "new" in entry.repeats:
        possible.add("new-key")
    return [threat for threat in THREATS if threat in possible]


def _causes(worst: WorstSystem, threats: list[Threat]) -> list[Cause]:
    """Return the threats that give a duplicate alone or, failing that, all of them together."""

    def duplicates_under(*allowed: SystemThreat) -> bool:
        return _duplicates(restricted_to(worst.judged, allowed))

    if not _duplicates(worst.judged):
        return []
    if worst.stack.key == "none":
        return ["no-key"]
    causes: list[Cause] = []
    if duplicates_under():
        causes.append("separate-stores")
    elif duplicates_under(*threats):
        alone = [threat for threat in threats if duplicates_under(threat)]
        if not alone and "slow" in threats and duplicates_under("overlap", "slow"):
            alone = ["slow"]
        names: dict[Threat, Cause] = {
            "new-key": "key-changes",
            "expiry": "may-queue" if _outlives_key_only_in_queue(worst.entry) else "outlives-key",
        }
        causes += [names.get(threat, threat) for threat in alone or threats]
    if duplicates_under("reset") and worst.world.reset_at:
        causes.append("receiver-resets")
    return causes


def _outlives_key_only_in_queue(bounds: WorstCase) -> bool:
    if not bounds.queueing:
        return False
    world = replace(bounds.world, receiver=replace(bounds.world.receiver, workers=None))
    attempts = [call.attempts for call in bounds.calls]
    return limit(world.retention) > WorstCase(world, Stack("", bounds.layers), attempts).span


def _most_safe_sends(worst: WorstSystem) -> Bound:
    """Vary the outermost layer's attempts or, if even one is too many, those of the next layer."""
    # The entry's world has every fault filled in already.
    world, stack = worst.entry.world, worst.stack
    stated = [limit(layer.attempts) for layer in stack.layers]

    def is_unsafe(depth: int, count: Bound) -> bool:
        attempts: Sequence[Bound] = [*[1] * depth, count, *stated[depth + 1 :]]
        return _duplicates(WorstSystem(world, stack, STATED_FAULTS, attempts=attempts).judged)

    depth = next((depth for depth in range(len(stated)) if not is_unsafe(depth, 1)), None)
    if depth is None:
        return 0  # a layer delivers twice by itself
    if not is_unsafe(depth, inf):
        return inf
    enough = 8
    while enough < 2**60 and not is_unsafe(depth, enough):
        enough *= 8
    most = bisect_left(range(1, enough + 1), True, key=lambda count: is_unsafe(depth, count))
    return most * prod(stated[depth + 1 :]) * worst.entry.copies
