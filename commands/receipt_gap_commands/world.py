"""receipt-gap world: one world, under each policy."""

import json
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from receipt_gap.model import POLICIES, RANGES, Policy, World, history, simulate
from receipt_gap.service.engine.state import MAX_LISTED_JOBS
from receipt_gap.service.runs import UNWATCHED, Watch
from receipt_gap_commands.finding import find_study, one_point
from receipt_gap_commands.main import WORLD_OPTIONS, option_name
from receipt_gap_workflow import sources
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.results import documents, inspection, stories, wording
from receipt_gap_workflow.results.descriptions import Tick, parameters
from receipt_gap_workflow.results.world_json import world_json
from receipt_gap_workflow.study import limits, workload
from receipt_gap_workflow.study.outcomes import run_once
from receipt_gap_workflow.study.published.worlds import read_world
from receipt_gap_workflow.study.study import MEASURES, ServicePoint, Study, TickPoint, named_values
from receipt_gap_workflow.study.study_file import read_stacks
from receipt_gap_workflow.text import table
from receipt_gap_workflow.units import time_text

MAX_LISTED_SENDS = 10**6
_HARMED_JOBS_NAMED = 8


def world(options: Namespace) -> int:
    study, seed = _chosen_study(options)
    point = one_point(study, options.setting)
    by_name = {policy.name: policy for policy in point.policies}
    wanted = (
        Node(name, "--policy").choice(by_name, "policy") for name in options.policy or by_name
    )
    chosen: Any = tuple(by_name[name] for name in dict.fromkeys(wanted))
    point = replace(point, policies=chosen)
    job = None if options.job is None else Node(options.job, "--job").count(0, point.world.jobs - 1)
    for policy in point.policies:
        if problem := limits.run_problem(point.world, policy):
            raise InputError(problem)
        keeps_all = job is None and (options.json or (options.events and study.is_service))
        if keeps_all and (problem := limits.history_problem(point.world, policy)):
            raise InputError(f"{problem}, or see one job with --job")
        if (
            options.events
            and job is None
            and workload.sends(point.world, policy) > MAX_LISTED_SENDS
        ):
            raise InputError(f"--events: a run would pass the limit of {MAX_LISTED_SENDS:,} sends")
    if options.json:
        print(json.dumps(_as_json(point, seed, job)))
        return 0

    described = (f"{name} {text}" for name, text in parameters(point.world, study.tick).items())
    print(f"seed {seed}: {', '.join(described)}\n")
    shows_events = options.events or job is not None
    if isinstance(point, TickPoint):
        print(*_published_lines(point, seed, study.tick, shows_events, job), sep="\n")
    else:
        print(
            *_service_lines(point, seed, study.tick, shows_events, job),
            *documents.notes(study),
            sep="\n",
        )
    return 0


def _chosen_study(options: Namespace) -> tuple[Study, int]:
    given = {
        k: _option_node(k, text) for k in WORLD_OPTIONS if (text := getattr(options, k)) is not None
    }
    if not (options.study or options.setting):
        own = read_world(given)
        point = TickPoint("", {}, own, tuple(POLICIES.values()))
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


def _as_json(point: TickPoint | ServicePoint, seed: int, job: int | None) -> object:
    if isinstance(point, ServicePoint):
        return inspection.runs_json(
            point, seed, range(point.world.jobs) if job is None else range(job, job + 1)
        )
    if job is not None:
        raise InputError("--job: the JSON of a world with no `tick` has every job; leave it out")
    return world_json(replace(point.world, seed=seed), point.policies)


def _measures_table(names: list[str], outcomes: list[list[int]], *more: list[str]) -> str:
    rows = [[name, *(f"{own[n]:,}" for own in outcomes)] for n, name in enumerate(MEASURES)]
    return table(["", *names], [*rows, *more])


def _published_lines(
    point: TickPoint, seed: int, tick: Tick, shows_events: bool, job: int | None
) -> Iterator[str]:
    own = replace(point.world, seed=seed)
    for policy in point.policies if shows_events else ():
        yield _published_events(own, policy, tick, job) + "\n"
    outcomes = [list(simulate(own, policy)) for policy in point.policies]
    yield _measures_table([policy.name for policy in point.policies], outcomes)


def _published_events(own: World, policy: Policy, tick: Tick, only: int | None) -> str:
    by_tick = defaultdict(list)
    for event in history(own, policy):
        if only is None or event.job in (only, None):
            job = "" if event.attempt is None else f" job {event.job} (attempt {event.attempt + 1})"
            by_tick[event.tick].append(event.type + job)
    unit = "" if tick else "tick "
    lines = (f"  {unit}{time_text(at, tick):>3}: {', '.join(some)}" for at, some in by_tick.items())
    return "\n".join([policy.name, *lines])


def _recovery_text(run: dict[str, int | None], tick: Tick) -> str:
    if run["recovery"] is not None:
        return time_text(run["recovery"], tick)
    watched = None if run["watched"] is None else float(run["watched"] * (tick or 1))
    return wording.no_recovery(watched, bool(run["draining"]))


def _service_lines(
    point: ServicePoint, seed: int, tick: Tick, shows_events: bool, job: int | None
) -> Iterator[str]:
    jobs = range(point.world.jobs) if job is None else range(job, job + 1)
    watch = Watch(jobs if shows_events else UNWATCHED.jobs, point.world.jobs <= MAX_LISTED_JOBS)
    outcomes, recoveries, harmed = [], [], []
    for stack in point.policies:
        run = run_once(point, stack, seed, watch)
        outcomes.append(run.totals[:, 0].tolist())
        recoveries.append(_recovery_text(named_values(outcomes[-1]), tick))
        if shows_events:
            yield stack.name if job is None else f"{stack.name}, job {job}"
            for event in stories.job_events(run.events):
                whose = f"job {event.job}: " if job is None and event.job is not None else ""
                words = stories.event_words(event, stack, tick)
                yield f"  {time_text(event.tick, tick):>10}  {event.type:<14} {whose}{words}"
            yield ""
        elif numbers := inspection.harmed_jobs(run.jobs)[:_HARMED_JOBS_NAMED]:
            harmed.append(
                f"Under {stack.name}, see the worst jobs with --job: {', '.join(map(str, numbers))}"
            )
    more = [["recovery", *recoveries]] if point.world.disturbances else []
    yield _measures_table([stack.name for stack in point.policies], outcomes, *more)
    yield from harmed
