"""receipt-gap window: can retries outlive the key?"""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from receipt_gap.model import Policy, World
from receipt_gap.presets import PRESETS
from receipt_gap.schedule import Schedule
from receipt_gap.window import Window, assess
from receipt_gap_workflow import sizing
from receipt_gap_workflow.cli.main import WINDOW_OPTIONS, option_name
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.inputs.document import Node
from receipt_gap_workflow.inputs.durations import read_tick
from receipt_gap_workflow.inputs.policies import read_policy
from receipt_gap_workflow.inputs.study_file import read_stacks
from receipt_gap_workflow.inputs.worlds import read_world
from receipt_gap_workflow.outputs import wording
from receipt_gap_workflow.outputs.summary import table
from receipt_gap_workflow.outputs.text import json_text
from receipt_gap_workflow.study import Json
from receipt_gap_workflow.units import time_text

MAX_ATTEMPTS_LISTED = 20
_ASSUMES = [
    "Any acknowledgement may be lost, and every wait may be its longest.",
    "A key's life starts at the first arrival, and repeats do not extend it.",
    "The receiver records a key and causes its effect in one step.",
    "The client never pauses or restarts, and no server's Retry-After lengthens a wait.",
]


def window(options: Namespace) -> int:
    given = {
        key: Node(text, option_name(key))
        for key in WINDOW_OPTIONS
        if (text := getattr(options, key)) is not None
    }
    assumes = list(_ASSUMES)
    if options.study:
        for node in given.values():
            node.fail("a study file is judged as it is; put this in the file instead")
        study = read_stacks(options.study)
        tick = study.tick
        stacks = [(p.label, p.world, policy) for p in study.points for policy in p.policies]
    else:
        tick = read_tick(given.pop("tick", Node("1ms", "--tick")))
        stacks = [("", *_read_stack(given, tick))]
        assumes += [PRESETS[options.client].assumes] if options.client in PRESETS else []
        assumes += ["No --delay was given, so the network is all but instant."] * (
            not options.delay
        )

    answers = [assess(world, policy) for _, world, policy in stacks]
    safe = all(answer.safe for answer in answers)
    if options.json:
        each = [
            _as_json(*stack, answer, tick) for stack, answer in zip(stacks, answers, strict=True)
        ]
        limits = [a.max_safe_attempts for a in answers if a.max_safe_attempts is not None]
        whole = {"safe": safe, "max_safe_attempts": min(limits, default=None), "stacks": each}
        print(json_text((whole if options.study else each[0]) | {"assumes": assumes}), end="")
    else:
        for (label, world, policy), answer in zip(stacks, answers, strict=True):
            print(*_lines(label, world, policy, answer, tick, len(stacks) <= 4), "", sep="\n")
        print("This is a property of the model. It assumes:", *assumes, sep="\n  ")
        if len(stacks) > 1:
            print(f"\n{sum(answer.safe for answer in answers):,} of {len(stacks):,} are safe.")
    return 0 if safe else 1


def _read_stack(given: dict[str, Node], tick: Fraction) -> tuple[World, Policy]:
    at = Node("", "window")
    if "retention" not in given:
        raise InputError("give a study file, or --retention with --client or --timeout")
    if given["retention"].text() == "0":
        given["retention"].fail("0 could mean two things; write `forever`, or give --key none")
    parameters = {"jobs": at.holding("1"), "delay": at.holding(time_text(1, tick))}
    parameters |= {
        key: given.pop(key) for key in ("retention", "delay", "reset_at") if key in given
    }
    world = read_world(parameters, tick, Path(), at)
    if client := given.pop("client", None):
        given["preset"] = client
    elif "key" not in given:
        raise InputError("with no --client, say which --key the stack sends")
    if wrapper := given.get("wrapper"):
        given["wrapper"] = wrapper.holding({"attempts": wrapper})
    if (backoff := given.get("backoff")) and backoff.value != "none":
        pairs = (part.partition("=") for part in backoff.text().split(","))
        given["backoff"] = backoff.holding(
            {key.strip(): Node(text, backoff.origin, key) for key, _, text in pairs}
        )
    policy = read_policy(client.text() if client else "the client", given, world, tick, at)
    if problem := sizing.timeout_problem(world, policy):
        raise InputError(problem.replace("a `timeout`", "--timeout"))
    return world, policy


def _leaves(world: World, policy: Policy, answer: Window) -> Iterator[tuple[int, int, int]]:
    """The first attempts and the last: each one's number, and its earliest and latest start."""
    schedule = Schedule(world, replace(policy, attempts=answer.attempts or MAX_ATTEMPTS_LISTED))
    listed = [*range(min(schedule.attempts, MAX_ATTEMPTS_LISTED))]
    listed += [schedule.attempts - 1] * ((answer.attempts or 0) > MAX_ATTEMPTS_LISTED)
    for attempt in listed:
        yield attempt + 1, schedule.earliest(attempt), schedule.latest(attempt)


def _reasons(world: World, answer: Window, tick: Fraction | None) -> list[str]:
    window = time_text(world.retention, tick)
    words = {
        "no-key": "it sends no key, so every retry that arrives acts again, at any retention",
        "key-changes": "its key changes, so a later attempt looks new, at any retention",
        "receiver-resets": "the receiver resets and forgets its keys, at any retention",
        "outlives-key": f"retries can outlive the key, which is kept for {window}",
        "may-queue": f"one job's retries fit in {window}, but may not if they queue behind other "
        "jobs for the one send a tick (a finer tick narrows this bound)",
    }
    return [words[cause] for cause in answer.causes]


def _lines(
    label: str, world: World, policy: Policy, answer: Window, tick: Fraction | None, in_full: bool
) -> Iterator[str]:
    def length(ticks: int) -> str:
        return time_text(ticks, tick) + " ticks" * (tick is None)

    yield ", ".join(filter(None, (label, policy.name))) + f": {wording.policy_text(policy, tick)}"
    if in_full:
        rows = [
            [n, wording.time_range(low, high, tick)]
            for n, low, high in _leaves(world, policy, answer)
        ]
        yield f"\n{table(['attempt', 'leaves at'], rows, text_columns=0)}\n"
    span = "unbounded" if answer.span is None else length(answer.span)
    queueing = f" and up to {length(answer.queueing)} of queueing" * bool(answer.queueing)
    yield (
        f"Longest span from first arrival to last: {span}, "
        f"with one-way delays up to {length(max(world.delays.highs))}{queueing}"
    )
    yield f"Key retention: {length(world.retention) if world.retention else 'forever'}"
    most, shortest = answer.max_safe_attempts, answer.shortest_retention
    yield f"Most attempts that are safe, in all: {'any number' if most is None else f'{most:,}'}"
    yield f"Shortest retention that is safe: {length(shortest) if shortest else 'no finite one'}"
    if answer.safe:
        yield "SAFE: no retry can arrive to find its key gone."
    else:
        yield f"UNSAFE: {'; and '.join(_reasons(world, answer, tick))}."


def _as_json(
    label: str, world: World, policy: Policy, answer: Window, tick: Fraction | None
) -> Json:
    def length(ticks: int | None) -> float | None:
        return float(ticks * tick) if ticks and tick else ticks

    return {
        **({"setting": label} if label else {}),
        "policy": policy.name,
        "safe": answer.safe,
        "causes": answer.causes,
        "reasons": _reasons(world, answer, tick),
        "attempts": answer.attempts,
        "max_safe_attempts": answer.max_safe_attempts,
        "unit": "seconds" if tick else "ticks",
        "span": length(answer.span),
        "queueing": length(answer.queueing),
        "retention": length(world.retention or None),
        "shortest_safe_retention": length(answer.shortest_retention),
        "leaves": [
            {"attempt": number, "earliest": length(earliest), "latest": length(latest)}
            for number, earliest, latest in _leaves(world, policy, answer)
        ],
    }
