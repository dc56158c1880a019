"""receipt-gap world: one world, under each policy."""

import json
from argparse import Namespace
from dataclasses import replace

from receipt_gap.model import POLICIES, RANGES
from receipt_gap_commands.finding import find_study, one_point
from receipt_gap_commands.main import WORLD_OPTIONS, option_name
from receipt_gap_workflow import sources
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.results import documents
from receipt_gap_workflow.study import limits
from receipt_gap_workflow.study.measures import measures_in
from receipt_gap_workflow.study.model import PUBLISHED, Point
from receipt_gap_workflow.study.published.worlds import read_world
from receipt_gap_workflow.study.runs import Run
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.study.study_file import read_stacks
from receipt_gap_workflow.text import table

MAX_LISTED_SENDS = 10**6
_HARMED_JOBS_NAMED = 8


def world(options: Namespace) -> int:
    study, seed = _chosen_study(options)
    point = one_point(study, options.setting)
    by_name = {policy.name: policy for policy in point.policies}
    wanted = (
        Node(name, "--policy").choice(by_name, "policy") for name in options.policy or by_name
    )
    chosen = tuple(by_name[name] for name in dict.fromkeys(wanted))
    point = replace(point, policies=chosen)
    job = None if options.job is None else Node(options.job, "--job").count(0, point.world.jobs - 1)
    model = point.model
    for policy in point.policies:
        if problem := limits.run_problem(point, policy):
            raise InputError(problem)
        keeps_all = job is None and (options.json or (options.events and model.has_clock))
        if keeps_all and (problem := model.sizes.history_problem(point.world, policy)):
            raise InputError(f"{problem}, or see one job with --job")
        is_long = model.sizes.sends(point.world, policy) > MAX_LISTED_SENDS
        if options.events and job is None and is_long:
            raise InputError(f"--events: a run would pass the limit of {MAX_LISTED_SENDS:,} sends")
    if options.json:
        print(json.dumps(model.running.as_json(point, seed, job)))
        return 0

    words = model.words.parameters(point.world, study.tick)
    print(f"seed {seed}: {', '.join(f'{name} {text}' for name, text in words.items())}\n")
    shows_events = options.events or job is not None
    for policy in point.policies if shows_events else ():
        print(*model.running.story(point, policy, seed, job, study.tick), "", sep="\n")
    runs = {policy.name: model.running.inspect(point, policy, seed) for policy in point.policies}
    print(_totals_table(study, point, runs))
    for name, run in runs.items() if model.has_clock and not shows_events else ():
        if numbers := run.harmed_jobs()[:_HARMED_JOBS_NAMED]:
            print(f"Under {name}, see the worst jobs with --job: {', '.join(map(str, numbers))}")
    for note in documents.notes(study):
        print(note)
    return 0


def _chosen_study(options: Namespace) -> tuple[Study, int]:
    given = {
        k: _option_node(k, text) for k in WORLD_OPTIONS if (text := getattr(options, k)) is not None
    }
    if not (options.study or options.setting):
        own = read_world(given)
        point = Point(PUBLISHED, "", {}, own, tuple(POLICIES.values()))
        return Study("", None, range(1), (point,)), own.seed
    if options.study:
        study = find_study(options.study, options.setting, options.world_hash)
    else:
        study = read_stacks(sources.FROZEN_STUDY)
    seed = given.pop("seed").count(*RANGES["seed"]) if "seed" in given else study.seeds[0]
    for node in given.values():
        node.fail("a study's world is replayed as it is; change the study file instead")
    return study, seed


def _option_node(key: str, text: str) -> Node:
    node = Node(text, option_name(key))
    if not key.endswith("outage"):
        return node
    start, comma, end = text.partition(",")
    if not comma:
        node.fail(f"must be two ticks, such as 10,30, not {text!r}")
    return node.holding({"from": node.holding(start), "to": node.holding(end)})


def _totals_table(study: Study, point: Point, runs: dict[str, Run]) -> str:
    totals = [run.totals for run in runs.values()]
    rows = [[name, *(f"{own[name]:,}" for own in totals)] for name in measures_in(study.values)]
    if point.model.has_clock and point.world.disturbances:
        rows.append(["recovery", *(wording.recovery_of_a_run(own, study.tick) for own in totals)])
    return table(["", *runs], rows)
