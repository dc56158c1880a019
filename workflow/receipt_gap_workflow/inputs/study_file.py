"""Reading a study file into a Study."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product
from math import prod
from pathlib import Path

from receipt_gap.model import POLICIES, RANGES
from receipt_gap_workflow import sizing, sources
from receipt_gap_workflow.inputs import document, policies, sweeps, worlds
from receipt_gap_workflow.inputs.document import Node
from receipt_gap_workflow.inputs.durations import read_tick
from receipt_gap_workflow.study import MEASURES, SHARES, Limit, Point, Study

_KEYS = (
    *("name", "seeds", "tick", "defaults", "settings", "sweep", "policies"),
    *("compare", "require", "trajectories", "expect_sha256"),
)
_Stacks = dict[str, tuple[Node, dict[str, Node]]]  # by name: where a policy stands, and its fields


def is_frozen(path: Path) -> bool:
    return path.resolve() == sources.FROZEN_STUDY


def read_study(path: Path) -> Study:
    """A study that is fit to run."""
    root = document.load(path)
    study = _interpret(root, path.parent, to_run=True)
    chosen = root.entries().get("trajectories")
    study = replace(study, trajectories=_read_trajectories(chosen, study))
    if problem := sizing.study_problem(study):
        root.fail(problem)
    if is_frozen(path):
        study = replace(study, scenarios=document.load(sources.SCENARIOS).plain())
    return study


def read_stacks(path: Path) -> Study:
    """A study's worlds and policies, however long they would take to run."""
    return _interpret(document.load(path), path.parent, to_run=False)


def _interpret(root: Node, folder: Path, to_run: bool) -> Study:
    top = root.fields(_KEYS, required=("name", "seeds"))
    name, seeds = top["name"].name(), _read_seeds(top["seeds"])
    tick = read_tick(top["tick"]) if "tick" in top else None
    defaults = _read_parameters(top["defaults"]) if "defaults" in top else {}
    settings = _read_settings(top["settings"]) if "settings" in top else {}
    settings = settings or {"default": (top.get("defaults", root), {})}
    stacks = _read_stacks(top.get("policies", root.holding([root.holding(p) for p in POLICIES])))
    axes = sweeps.read_axes(top["sweep"]) if "sweep" in top else []
    if problem := sizing.count_problem(len(settings) * prod(map(len, axes)), len(stacks), seeds):
        root.fail(problem)

    points = []
    for (setting, (at, own)), choices in product(settings.items(), product(*axes)):
        for choice in choices:
            if choice.key in own:
                own[choice.key].fail("is also swept, so this value would go unused; remove one")
        point = _read_point(setting, at, defaults | own, stacks, choices, tick, folder)
        for policy in point.policies:
            if to_run:
                problem = sizing.run_problem(point.world, policy, tick)
            else:
                problem = sizing.timeout_problem(point.world, policy)
            if problem:
                stacks[policy.name][0].fail(f"in setting {point.label!r}, {problem}")
        points.append(point)
    return Study(
        name=name,
        tick=tick,
        seeds=seeds,
        points=tuple(points),
        compare=_read_pairs(top.get("compare"), list(stacks)),
        require=_read_limits(top["require"]) if "require" in top else (),
        expect_sha256=_read_digest(top["expect_sha256"]) if "expect_sha256" in top else None,
    )


def _read_point(
    setting: str,
    at: Node,
    parameters: Mapping[str, Node],
    stacks: _Stacks,
    choices: Sequence[sweeps.Choice],
    tick: Fraction | None,
    folder: Path,
) -> Point:
    fields = {name: own for name, (_, own) in stacks.items()}
    for key, node, _ in choices:
        path = key.split(".")
        if path[0] in worlds.PARAMETERS:
            parameters = sweeps.overlay(parameters, path, node)
        for name in fields:
            # `once` stays the baseline that never retries.
            exempt = name == "once" and path[0] in ("attempts", "wrapper", "preset")
            # The world's timeout already reaches a policy that has none of its own.
            exempt |= key == "timeout" and key not in fields[name]
            if path[0] in policies.FIELDS and not exempt:
                fields[name] = sweeps.overlay(fields[name], path, node)
    world = worlds.read_world(parameters, tick, folder, at)
    return Point(
        setting,
        {choice.key: choice.shown for choice in choices},
        world,
        tuple(policies.read_policy(n, fields[n], world, tick, stacks[n][0]) for n in stacks),
    )


def _read_seeds(node: Node) -> range:
    last = RANGES["seed"][1]
    fields = node.fields(("first", "count"), ["count"]) if isinstance(node.value, dict) else {}
    if isinstance(node.value, list):
        node.fail("seeds are consecutive; write {first: 1, count: 64}")
    first = fields["first"].count(0, last) if "first" in fields else 1
    count = fields.get("count", node).count(1, last + 1)
    if first + count - 1 > last:
        node.fail(f"the last seed would be past 2^32 - 1 = {last}; lower `first` or `count`")
    return range(first, first + count)


def _read_parameters(node: Node) -> dict[str, Node]:
    for key, value in node.entries().items():
        if key in policies.FIELDS and key not in worlds.PARAMETERS:
            value.fail("belongs to a policy; move it under `policies`, or sweep it")
    return node.fields(worlds.PARAMETERS, aliases=worlds.ALIASES)


def _read_settings(node: Node) -> dict[str, tuple[Node, dict[str, Node]]]:
    entries = node.entries() or node.fail("is empty; name a setting, or remove it")
    return {own.holding(name).name(): (own, _read_parameters(own)) for name, own in entries.items()}


def _read_stacks(node: Node) -> _Stacks:
    stacks: _Stacks = {}
    for item in node.items() or node.fail("is empty; list a policy, or remove it"):
        name, fields = policies.policy_fields(item)
        if name in stacks:
            item.fail(f"the name {name!r} is repeated; give each policy its own")
        stacks[name] = item, fields
    return stacks


def _read_pairs(node: Node | None, names: list[str]) -> tuple[tuple[str, str], ...]:
    if node is None:
        return (("keyed", "retry"),) if {"keyed", "retry"} <= set(names) else ()
    pairs: list[tuple[str, str]] = []
    for item in node.items():
        pair = (
            [n.choice(names, "policy") for n in item.value] if isinstance(item.value, list) else []
        )
        if len(pair) != 2 or pair[0] == pair[1]:
            item.fail("must be a pair of different policies, as in `compare: [[keyed, retry]]`")
        if (pair[0], pair[1]) in pairs:
            item.fail("is repeated; keep one")
        pairs.append((pair[0], pair[1]))
    if len(pairs) > sizing.MAX_POLICIES:
        node.fail(f"has {len(pairs)} pairs, past the limit of {sizing.MAX_POLICIES}; list fewer")
    return tuple(pairs)


def _read_limits(node: Node) -> tuple[Limit, ...]:
    limits = []
    for measure, bounds in node.fields((*SHARES, *MEASURES)).items():
        if not isinstance(bounds.value, dict) or not bounds.value:
            bounds.fail("say which side is allowed, as in {below: 1%} or {above: 17}")
        for side, bound in bounds.fields(("below", "above")).items():
            if measure in MEASURES and bound.text().endswith("%"):
                bound.fail(f"limits a mean count; for a share of worlds use {' or '.join(SHARES)}")
            value = bound.number(0, 1 if measure in SHARES else 10**15)
            if side == "below" and not value:
                bound.fail("no number of seeds can show that; give a small limit such as 0.001")
            limits.append(Limit(measure, side, float(value)))
    return tuple(limits)


def _read_digest(node: Node) -> str:
    if not re.fullmatch("[0-9a-fA-F]{64}", node.text()):
        node.fail("must be 64 hexadecimal digits; copy outcomes_sha256 from verification.json")
    return node.text().lower()


def _read_trajectories(node: Node | None, study: Study) -> tuple[range, ...]:
    if node is None:
        return (study.seeds,) if sizing.trajectories_are_small(study) else ()
    if isinstance(node.value, dict):
        chosen = [_read_seeds(node)]
    elif isinstance(node.value, list):
        seeds = sorted({item.count(*RANGES["seed"]) for item in node.value})
        chosen = [range(seed, seed + 1) for seed in seeds]
    elif node.text() in ("all", "none"):
        chosen = [study.seeds] * (node.text() == "all")
    else:
        node.fail("must be a list of seeds such as [1, 2], {first: 1, count: 10}, all or none")
    for span in chosen:
        if span[0] not in study.seeds or span[-1] not in study.seeds:
            node.fail(f"must pick from the study's seeds, {study.seeds[0]} to {study.seeds[-1]}")
    return tuple(chosen)
