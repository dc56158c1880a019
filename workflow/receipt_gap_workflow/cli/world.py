"""receipt-gap world: one world, under each policy."""

import json
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from receipt_gap.model import POLICIES, RANGES, Policy, World, history, simulate
from receipt_gap.schedule import sends_per_run
from receipt_gap_workflow import sizing, sources
from receipt_gap_workflow.cli.main import WORLD_OPTIONS, option_name
from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.inputs.document import Node, normalised
from receipt_gap_workflow.inputs.study_file import read_stacks
from receipt_gap_workflow.inputs.worlds import read_world
from receipt_gap_workflow.outputs import layout, wording
from receipt_gap_workflow.outputs.summary import table
from receipt_gap_workflow.outputs.world_json import world_json
from receipt_gap_workflow.pipeline import registry
from receipt_gap_workflow.study import MEASURES, Study, read_stored
from receipt_gap_workflow.units import time_text

MAX_LISTED_SENDS = 10**6


def world(options: Namespace) -> int:
    given = {
        key: _option_node(key, text)
        for key in WORLD_OPTIONS
        if (text := getattr(options, key)) is not None
    }
    if options.study or options.setting:
        chosen, policies, tick = _from_study(options, given)
    else:
        chosen, tick = read_world(given, None, Path(), Node("", "world")), None
        policies = list(POLICIES.values())
    by_name = {policy.name: policy for policy in policies}
    wanted = [
        Node(name, "--policy").choice(by_name, "policy") for name in options.policy or by_name
    ]
    policies = [by_name[name] for name in dict.fromkeys(wanted)]
    for policy in policies:
        if problem := sizing.run_problem(chosen, policy, tick):
            raise InputError(problem)

    if options.json:
        if max(sizing.frame_values(chosen, p) for p in policies) > sizing.MAX_TRAJECTORY_A_RUN:
            raise InputError(
                f"--json: a run's frames would pass the limit of {sizing.MAX_TRAJECTORY_A_RUN:,} "
                "values; use fewer jobs, or --events"
            )
        print(json.dumps(world_json(chosen, policies)))
        return 0
    if options.events and max(sends_per_run(chosen, p) for p in policies) > MAX_LISTED_SENDS:
        raise InputError(f"--events: a run would pass the limit of {MAX_LISTED_SENDS:,} sends")
    parameters = (f"{name} {text}" for name, text in wording.parameters(chosen, tick).items())
    print(f"seed {chosen.seed}: {', '.join(parameters)}\n")
    if options.events:
        for policy in policies:
            print(_events_text(chosen, policy, tick), end="\n\n")
    outcomes = [simulate(chosen, policy) for policy in policies]
    rows = [[name, *(f"{getattr(own, name):,}" for own in outcomes)] for name in MEASURES]
    print(table(["", *(policy.name for policy in policies)], rows))
    return 0


def _option_node(key: str, text: str) -> Node:
    node = Node(text, option_name(key))
    if not key.endswith("outage"):
        return node
    start, comma, end = text.partition(",")
    if not comma:
        node.fail(f"must be two ticks, such as 10,30, not {text!r}")
    return node.holding({"from": node.holding(start), "to": node.holding(end)})


def _from_study(
    options: Namespace, given: dict[str, Node]
) -> tuple[World, Sequence[Policy], Fraction | None]:
    study = _find_study(options.study) if options.study else read_stacks(sources.FROZEN_STUDY)
    seed = given.pop("seed").count(*RANGES["seed"]) if "seed" in given else study.seeds[0]
    for node in given.values():
        node.fail("a study's world is replayed as it is; change the study file instead")
    points = study.select(normalised(options.setting)) if options.setting else study.points
    if len(points) > 1:
        labels = suggest("", (point.label for point in points))
        raise InputError(f"--setting: choose one of {len(points):,}; {labels}")
    return replace(points[0].world, seed=seed), points[0].policies, study.tick


def _find_study(wanted: str) -> Study:
    """A name is looked for among the results published from this folder, and in this folder."""
    path = Path(wanted)
    if path.is_file():
        return (
            read_stored(path)
            if path.name == layout.STUDY and _is_resolved(path)
            else read_stacks(path)
        )
    if (path / layout.STUDY).is_file():
        return read_stored(path / layout.STUDY)
    name = normalised(wanted)
    published = [Path(entry["out"]) for entry in registry.entries() if entry["name"] == name]
    for folder in (Path(), *published, Path("results", "studies", name), Path("results")):
        record = folder / layout.STUDY
        if (
            record.is_file()
            and _is_resolved(record)
            and (study := read_stored(record)).name == name
        ):
            return study
    raise InputError(
        f"--study: no file, results folder or study run from here is called {wanted!r}; "
        "give the study's file or its results folder"
    )


def _is_resolved(path: Path) -> bool:
    """A user's own study file may be called study.json too."""
    return b'"format_version"' in path.read_bytes()


def _events_text(chosen: World, policy: Policy, tick: Fraction | None) -> str:
    by_tick = defaultdict(list)
    for event in history(chosen, policy):
        job = "" if event.attempt is None else f" job {event.job} (attempt {event.attempt + 1})"
        by_tick[event.tick].append(event.type + job)
    unit = "" if tick else "tick "
    lines = (f"  {unit}{time_text(at, tick):>3}: {', '.join(own)}" for at, own in by_tick.items())
    return "\n".join([policy.name, *lines])
