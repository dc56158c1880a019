"""Can a stack do a job twice? Arithmetic finds the possible threats, and the lab judges them."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from math import inf, prod
from typing import NamedTuple

from receipt_gap.lab.designs import Design
from receipt_gap.lab.requests import USUAL, Step
from receipt_gap.lab.search import Situation, search
from receipt_gap.lab.threats import THREATS
from receipt_gap.service.distributions import whole_ticks
from receipt_gap.service.engine.setup import ONE_STEP
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap.service.worst import unstated
from receipt_gap.service.worst.bounds import Bound, WorstCase, limit, waits_after_any_answer
from receipt_gap.service.worst.threats import layers_that_repeat_work, threats_in

_COPIES = (*(USUAL[n] for n in ("first", "retry", "third")), USUAL["first"]._replace(name="fourth"))
_CAUSES = {"new-key": "key-changes", "expiry": "outlives-key"}


class Judgement(NamedTuple):
    causes: list[str]  # of a possible duplicate
    threats: list[str]  # those of the lab's that can happen here
    stories: dict[str, list[Step]]  # the lab's, for each property that those threats can break
    worst: WorstCase


class Window(NamedTuple):
    judgement: Judgement
    max_safe_attempts: Bound
    shortest_retention: Bound
    unknowns: list[str]  # the figures above take these at their best
    needs: list[str]  # those of them on which a verdict of safe would rest


def can_duplicate(world: ServiceWorld, stack: Stack) -> bool:
    """In a run, which has only the faults that are stated, or with slower work than was sampled."""
    return bool(_judge(*_rounded(*unstated.with_any_tail(world, stack))).causes)


def assess(world: ServiceWorld, stack: Stack) -> Window:
    """Safe only if it is so both for the times as written and as a run rounds them."""
    has_times = world.receiver.processing or world.receiver.design
    world, unknowns = unstated.with_every_fault(world, stack), unstated.unknowns(world, stack)
    slowest = unstated.at_worst(world, stack, [unstated.ANSWER_TIME])
    if not has_times and WorstCase(*slowest).span > WorstCase(world, stack).span:
        unknowns.append(unstated.ANSWER_TIME)
    versions = list(dict.fromkeys([(world, stack), _rounded(world, stack)]))
    each = [_judge(*version) for version in versions]
    judgement = max(each, key=lambda own: (bool(own.causes), own.worst.span))
    for_ever = any(_judge(replace(w, retention=None), s).causes for w, s in versions)
    return Window(
        judgement,
        max_safe_attempts=min(_most_safe_sends(*version) for version in versions),
        shortest_retention=inf if for_ever else max(own.worst.span for own in each) + 1,
        unknowns=unknowns,
        needs=[] if judgement.causes else _needs(world, stack, unknowns),
    )


def _needs(world: ServiceWorld, stack: Stack, unknowns: list[str]) -> list[str]:
    def is_unsafe(names: list[str]) -> bool:
        own, layers = unstated.at_worst(world, stack, names)
        worst = unstated.with_every_fault(own, layers), layers
        return any(_judge(*version).causes for version in (worst, _rounded(*worst)))

    if not unknowns or not is_unsafe(unknowns):
        return []
    return [name for name in unknowns if is_unsafe([name])] or unknowns


def _rounded(world: ServiceWorld, stack: Stack) -> tuple[ServiceWorld, Stack]:
    layers = []
    for layer in stack.layers:
        waits = tuple(
            (whole_ticks(low) or 0, whole_ticks(high) or 0)
            for low, high in waits_after_any_answer(layer)
        )
        times = {key: whole_ticks(getattr(layer, key)) for key in ("timeout", "deadline", "hedge")}
        layers.append(replace(layer, waits=waits, backoff_after=None, queue_wait=None, **times))  # type: ignore[arg-type]
    receiver = replace(world.receiver, lease=whole_ticks(world.receiver.lease))
    world = replace(world, retention=whole_ticks(world.retention), receiver=receiver)
    return world, replace(stack, layers=tuple(layers))


def _most_safe_sends(world: ServiceWorld, stack: Stack) -> Bound:
    """With the outermost layer's attempts varied, or if even one is too many, the next layer's."""
    attempts = [limit(layer.attempts) for layer in stack.layers]

    def unsafe(depth: int, count: Bound) -> bool:
        return bool(_judge(world, stack, [*[1] * depth, count, *attempts[depth + 1 :]]).causes)

    depth = next((depth for depth in range(len(attempts)) if not unsafe(depth, 1)), None)
    if depth is None:
        return 0  # a layer delivers twice by itself
    if not unsafe(depth, inf):
        return inf
    enough = 8
    while enough < 2**60 and not unsafe(depth, enough):
        enough *= 8
    most = bisect_left(range(1, enough + 1), True, key=lambda count: unsafe(depth, count))
    return most * prod(attempts[depth + 1 :])


def _judge(world: ServiceWorld, stack: Stack, attempts: Sequence[Bound] = ()) -> Judgement:
    worst = WorstCase(world, stack, attempts)
    repeating = layers_that_repeat_work(worst)
    if not repeating:
        return Judgement([], [], {}, worst)
    if stack.key_depth is None:
        return Judgement(["no-key"], [], {}, worst)

    threats = threats_in(worst, new_key=min(repeating) < stack.key_depth)
    stories = _stories(worst, threats)
    causes = []
    if "duplicate" in stories:
        causes = _blame(worst, threats)
    design = world.receiver.design or ONE_STEP
    # A reset drops claims too, which the lab's expiry does not. Only the provider outlasts it.
    if world.reset_at and design.provider_key != "lasting":
        causes.append("receiver-resets")
    return Judgement(causes, threats, stories, worst)


def _stories(worst: WorstCase, threats: Collection[str]) -> dict[str, list[Step]]:
    receiver = worst.world.receiver
    design = replace(receiver.design or ONE_STEP, expires="yes")
    if limit(receiver.lease) > worst.span and not worst.holds:
        design = replace(design, recovery="none", fencing="no")  # no retry sees a claim lapse
    # A held request that releases the claim it met then looks again, as a further send would.
    looks_again = worst.holds and design.on_error == "release-any"
    sends = worst.sends + (looks_again and not worst.layers[0].keeps_earlier_worst_case)
    requests = list(_COPIES[: int(min(sends, len(_COPIES)))])
    if "new-key" in threats:
        requests[1] = USUAL["new_key"]
    faults = tuple(filter(None, (THREATS[threat].fault for threat in threats)))
    late = {"fail": receiver.error_after_effect, "lose": receiver.crash}
    early_only = tuple(fault for fault, chance in late.items() if not chance)
    return _violations(design, Situation(tuple(requests), faults, "overlap" in threats, early_only))


@cache
def _violations(design: Design, situation: Situation) -> dict[str, list[Step]]:
    found = search(design, situation)
    assert not found.hit_limit
    return found.violations


def _blame(worst: WorstCase, threats: list[str]) -> list[str]:
    """The threats that give a duplicate alone or, failing that, all of them together."""
    if "duplicate" in _stories(worst, []):
        return ["separate-stores"]
    alone = [threat for threat in threats if "duplicate" in _stories(worst, [threat])]
    if "slow" in threats and not alone and "duplicate" in _stories(worst, ["overlap", "slow"]):
        alone = ["slow"]
    only_queueing = worst.queueing and limit(worst.world.retention) > _unqueued_span(worst)
    causes = _CAUSES | ({"expiry": "may-queue"} if only_queueing else {})
    return [causes.get(threat, threat) for threat in alone or threats]


def _unqueued_span(worst: WorstCase) -> Bound:
    world = replace(worst.world, receiver=replace(worst.world.receiver, workers=None))
    return WorstCase(world, Stack("", worst.layers), [c.attempts for c in worst.calls]).span
