"""receipt-gap world: one seed of one setting, under each policy."""

import json
from argparse import Namespace

from receipt_gap.model import POLICIES, RANGES
from receipt_gap_commands.finding import find_study, one_setting
from receipt_gap_commands.main import WORLD_OPTIONS, option_name
from receipt_gap_workflow import sources
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.job_views import job_view_of
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.study import limits
from receipt_gap_workflow.study.analyses import analysis_of, parameter_texts
from receipt_gap_workflow.study.engines import engine_for
from receipt_gap_workflow.study.measures import measures_in
from receipt_gap_workflow.study.published.reading import read_world
from receipt_gap_workflow.study.runs import Run
from receipt_gap_workflow.study.settings import Case, PublishedSetting, Setting
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.study.study_file import read_stacks
from receipt_gap_workflow.text import table, wrapped

MAX_LISTED_SENDS = 10**6
_HARMED_JOBS_NAMED = 8


def world(options: Namespace) -> int:
    """Run one seed of one setting, and print each policy's totals, events or JSON."""
    study, seed = _chosen_study(options)
    setting = one_setting(study, options.setting)
    if options.policy:
        names = (
            Node(name, "--policy").choice(study.policy_names, "policy") for name in options.policy
        )
        setting = setting.with_policies(*dict.fromkeys(names))
    job = None
    if options.job is not None:
        job = Node(options.job, "--job").count(0, setting.world.jobs - 1)
    for case in setting.cases:
        _check_size(case, options)
    if options.json:
        print(json.dumps(job_view_of(setting).as_json(seed, job)))
        return 0

    parameters = parameter_texts(setting, study.tick)
    described = ", ".join(f"{name} {text}" for name, text in parameters.items())
    print(wrapped(f"seed {seed}: {described}"), end="\n\n")
    shows_events = options.events or job is not None
    if shows_events:
        for policy in setting.policies:
            print(*job_view_of(setting).lines(policy.name, seed, job, study.tick), "", sep="\n")
    runs = {
        policy.name: engine_for(setting).inspect(policy.name, seed) for policy in setting.policies
    }
    print(_totals_table(study, setting, runs))
    if not shows_events:
        for name, run in runs.items():
            if run.measured and (numbers := run.harmed_jobs()[:_HARMED_JOBS_NAMED]):
                print(
                    f"Under {name}, see the worst jobs with --job: {', '.join(map(str, numbers))}"
                )
    for note in notes.assumptions(study):
        print(wrapped(note))
    return 0


def _check_size(case: Case, options: Namespace) -> None:
    """Refuse a run that is too large, or that has too many events to show them all."""
    if problem := limits.run_problem(case):
        raise InputError(problem)
    if options.job is not None:
        return
    keeps_every_event = options.json or (
        options.events and case.setting.model.lists_events_from_history
    )
    if keeps_every_event and (problem := analysis_of(case).history_problem()):
        raise InputError(f"{problem}, or see one job with --job")
    if options.events and case.size.sends > MAX_LISTED_SENDS:
        raise InputError(f"--events: a run would pass the limit of {MAX_LISTED_SENDS:,} sends")


def _chosen_study(options: Namespace) -> tuple[Study, int]:
    """Return the study that the options name or describe, and the seed to run."""
    texts = {key: getattr(options, key) for key in WORLD_OPTIONS}
    given = {key: _option_node(key, text) for key, text in texts.items() if text is not None}
    if options.world_hash and not options.study:
        raise InputError("--world-hash belongs to a --study; give that too")
    if not (options.study or options.setting):
        described = read_world(given)
        setting = PublishedSetting("", {}, described, tuple(POLICIES.values()))
        return Study("", None, range(1), (setting,)), described.seed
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


def _totals_table(study: Study, setting: Setting, runs: dict[str, Run]) -> str:
    totals = [run.totals for run in runs.values()]
    measures = study.worth_showing(measures_in(study.values))
    rows = [[name, *(f"{of_run[name]:,}" for of_run in totals)] for name in measures]
    if setting.disturbances:
        rows.append(
            ["recovery", *(wording.recovery_of_a_run(of_run, study.tick) for of_run in totals)]
        )
    return table(["", *runs], rows)
