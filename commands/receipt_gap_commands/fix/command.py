"""The `fix` command: its options, and the order in which it searches, confirms and saves."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path

from receipt_gap_commands.finding import one_setting
from receipt_gap_commands.fix import wording
from receipt_gap_commands.fix.answer import Answer, find_answer
from receipt_gap_commands.fix.case_file import CaseFile, require_same_case, study_text
from receipt_gap_commands.fix.changes import applied
from receipt_gap_commands.run import read_cores, run_plan
from receipt_gap_workflow import progress
from receipt_gap_workflow.errors import Failure, InputError, inert, suggest
from receipt_gap_workflow.files import check_new, check_writable, write_new
from receipt_gap_workflow.pipeline import request
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.present.before_after import input_text
from receipt_gap_workflow.reading.document import MAX_NAME_LENGTH, Node, normalised
from receipt_gap_workflow.study.settings import ServiceCase, with_services
from receipt_gap_workflow.study.study import Study, StudyFile
from receipt_gap_workflow.study.study_file import load_file, read_study
from receipt_gap_workflow.text import Json, json_text


def fix_study(options: Namespace) -> int:
    """Search for a fix of one case, print it, and return the exit code."""
    budget = Node(options.budget, "--budget").count(1, 10**6) * 10**6
    cores, file = read_cores(options.cores), load_file(options.study)
    study = read_study(file)
    case = _chosen_case(study, options.setting, options.policy)
    case_file = CaseFile.of(file, case)
    # Whatever can be refused is refused before the search.
    check_writable(Path.cwd())
    _plan_results(case_file, {}, study.seeds, options.out)
    if options.write:
        _check_can_write(options.write, case_file)
    keep = [normalised(name) for names in options.keep for name in names.split(",")]

    with progress.shown("Searching", sys.stderr):
        answer = find_answer(case_file, budget, keep)
    results = _publish(case_file, answer, options.out, cores)
    if options.json:
        print(json_text(wording.answer_json(answer, results)), end="")
    else:
        print(inert(wording.answer_text(answer, _title(study, case), results)))
    if options.write:
        _save(options.write, case_file, answer)
        print(inert(f"Saved: {options.write}"), file=sys.stderr if options.json else sys.stdout)
    return answer.status.exit_code


def _chosen_case(study: Study, setting_name: str | None, policy_name: str | None) -> ServiceCase:
    refusal = "`fix` needs a study in real time; add a `tick`, such as `tick: 1ms`"
    with_services(next(study.cases), refusal)  # before asking the user to choose a case in vain
    setting, names = one_setting(study, setting_name), study.policy_names
    if not policy_name and len(names) > 1:
        raise InputError(f"--policy: choose one of {len(names)}; {suggest('', names)}")
    chosen = Node(policy_name, "--policy").choice(names, "policy") if policy_name else names[0]
    return with_services(setting.case(chosen))


def _title(study: Study, case: ServiceCase) -> str:
    parts = [study.name]
    if len(study.settings) > 1:
        parts.append(case.setting.label)
    if len(study.policy_names) > 1:
        parts.append(case.policy.name)
    return ", ".join(parts)


def _derived_name(case_file: CaseFile, suffix: str) -> str:
    """Name a study that is made from this one."""
    return case_file.root.entries()["name"].name()[: MAX_NAME_LENGTH - len(suffix)] + suffix


def _plan_results(case_file: CaseFile, settings: Json, seeds: range, out: Path | None) -> Plan:
    """Plan a study that has the case as it is, and these settings. Nothing is written yet."""
    study = case_file.plain(_derived_name(case_file, "-fix"), seeds)
    study |= {"settings": {"today": {}, **settings}, "trajectories": "none"}
    # No such file is made. It stands beside the study so that relative paths mean the same.
    path = case_file.path.with_name(f"{case_file.path.stem} (fix).yaml")
    return request.accept(StudyFile(path, study_text(study, path, []).encode()), out, None)


def _publish(case_file: CaseFile, answer: Answer, out: Path | None, cores: str) -> Path:
    """Run the confirmed cases as an ordinary study, and return its results folder."""
    settings = {name: fix.values for name, fix in answer.fixes_by_setting.items()}
    plan = _plan_results(case_file, settings, answer.today.study.seeds, out)
    confirmed = [answer.today, *(fix.observed for fix in answer.fixes)]
    for case, observed in zip(plan.study.cases, confirmed, strict=True):
        require_same_case(case, observed.case)
    with redirect_stdout(sys.stderr):
        if code := run_plan(plan, cores):
            raise KeyboardInterrupt if code > 128 else Failure("the confirming run failed")
    return plan.out


def _check_can_write(path: Path, case_file: CaseFile) -> None:
    check_new(path, "--write")
    check_writable(path.parent)
    _study_to_save(path, case_file, range(1, 2), [])


def _study_to_save(path: Path, case_file: CaseFile, seeds: range, notes: list[str]) -> StudyFile:
    """Return the text to save, having read it as a run from there would."""
    study = case_file.plain(_derived_name(case_file, "-fixed"), seeds, path.parent)
    file = StudyFile(path, study_text(study, path, notes).encode())
    require_same_case(next(read_study(file).cases), case_file.case)
    return file


def _save(path: Path, case_file: CaseFile, answer: Answer) -> None:
    notes = [inert(f"From `receipt-gap fix {case_file.path.name}`: {wording.headline(answer)}")]
    for fix in answer.fixes[:1]:
        notes += [*wording.instructions(fix.changes), *map(input_text, fix.inputs)]
        notes += wording.caveats(fix.changes)
        case_file = applied(case_file, fix.changes)
    file = _study_to_save(path, case_file, answer.today.study.seeds, notes)
    write_new(path, file.content, "--write")
