"""Turning a request to run a study into a plan, and giving Snakemake what it needs to run it.

The request comes from a command, from `run_study`, or from Snakemake's `config`.
"""

import getpass
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.files import check_writable
from receipt_gap_workflow.pipeline import receipts, results_folder, workspace
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.reading.document import normalised
from receipt_gap_workflow.sources import FROZEN_STUDY, SNAKEFILE, code_hash
from receipt_gap_workflow.study.study import Study, StudyFile
from receipt_gap_workflow.study.study_file import KEYS, load_file, read_study

_REQUEST_KEYS = ("study", "out", "setting")

_handed_over: dict[Path, Plan] = {}  # by working folder


def accept(file: Path | StudyFile, out: Path | None, setting: str | None) -> Plan:
    """Plan a run. Everything that can be refused is refused here, before anything is written."""
    if isinstance(file, Path):
        file = load_file(file)
    study = read_study(file)
    goes_by_name = out is None and not study.is_frozen
    if out is None:
        out = Path("results", "studies", study.name) if goes_by_name else Path("results")
    out = _shortest_spelling(out)
    kept_file = file._replace(path=file.path.absolute())
    if setting is not None:
        settings = study.select(normalised(setting))
        chosen = replace(study, settings=settings, trajectories=(), scenarios=None)
        return Plan(
            chosen, kept_file, out, code_hash(), rechecked_setting=setting, salt=token_hex(8)
        )
    if goes_by_name:
        _check_name_is_free(file.path, study, out)
    plan = Plan(study, kept_file, out, code_hash())
    results_folder.check_free(plan)
    return plan


def _shortest_spelling(out: Path) -> Path:
    """Give a folder one spelling, since Snakemake knows a file by its path."""
    whole = out.resolve() if ".." in out.parts else out.absolute()
    return whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole


def _check_name_is_free(study_file: Path, study: Study, out: Path) -> None:
    """Refuse a copied study file that keeps its `name`, and so would replace another's results."""
    receipt = receipts.receipt_for(out)
    earlier = Path(receipt.study_file) if receipt else study_file
    if not out.exists() or not earlier.is_file() or earlier.resolve() == study_file.resolve():
        return
    try:
        other = read_study(earlier)
    except InputError:
        return
    is_the_results_copy = out.absolute() in (earlier.parent, study_file.absolute().parent)
    if other.name == study.name and other != study and not is_the_results_copy:
        raise InputError(
            f"{study_file}: name: {out} holds the results of {earlier}, which is also named "
            f"{study.name!r}; change `name`, or give that folder as --out to replace them"
        )


def snakemake_arguments(plan: Plan, cores: int | str) -> list[str]:
    """Return the arguments that ask Snakemake for this plan's run."""
    config = [f"study={plan.file.path}", f"out={plan.out}"]
    if plan.is_recheck:
        config.append(f"setting={plan.rechecked_setting}")
    return ["--config", *config, "--snakefile", str(SNAKEFILE), f"--cores={cores}"]


@contextmanager
def substitute_variables() -> Iterator[dict[str, str]]:
    """Yield the variables that Snakemake needs if the user has no name, or no writable home.

    Snakemake cannot start without its cache. The substitute is in the working folder, which a
    cluster's nodes share. It is private and lasts for one run, since it holds code that is run.
    """
    variables = {} if _has_user_name() else {"USER": str(os.getuid())}
    home = Path(os.path.expanduser("~"))  # noqa: PTH111, as Path.home() raises if there is none
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    if home.is_absolute() and _is_writable(cache / "snakemake"):
        yield variables
        return
    parent = workspace.ROOT.absolute() / "caches"
    check_writable(parent)
    with TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as substitute:
        # numba follows XDG_CACHE_HOME too, if it cannot write beside the installed source.
        variables |= {"XDG_CACHE_HOME": substitute, "MPLCONFIGDIR": substitute}
        yield variables if home.is_absolute() else variables | {"HOME": substitute}


def _has_user_name() -> bool:
    """A container may run as a number with no name, and Snakemake asks for one to log."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        return False
    return True


def _is_writable(path: Path) -> bool:
    if not path.is_absolute():  # the XDG specification says to ignore such a path
        return False
    try:
        check_writable(path)
    except InputError:
        return False
    return True


@contextmanager
def handing_over(plan: Plan) -> Iterator[None]:
    """Let a Snakefile that this process loads take this plan, and not read the study again."""
    _handed_over[Path.cwd()] = plan
    try:
        yield
    finally:
        _handed_over.clear()


def requested_plan(workflow: Any, config: Mapping[str, Any]) -> Plan:
    """Plan the run that Snakemake's `config` asks for. The config may name a study, or hold one."""
    if plan := _handed_over.get(Path.cwd()):
        return plan
    has_parent = len(workflow.included_stack) > 1
    options = workflow.config_settings
    typed = {key: text for key, _, text in (word.partition("=") for word in options.config_args)}
    _refuse_unknown_keys(config if has_parent else typed, has_parent)

    def text_of(key: str) -> str | None:
        # The text is taken as it was typed, since Snakemake would read a setting 010 as a number.
        if key in typed and config.get(key) == options.overwrite_config[key]:
            return str(typed[key])
        return None if config.get(key) is None else str(config[key])

    named, out = text_of("study"), text_of("out")
    rest = {key: value for key, value in config.items() if key not in (*_REQUEST_KEYS, *typed)}
    if has_parent:
        holds_a_study = any(key in KEYS and key != "name" for key in rest)
    else:
        if rest and (named or len(workflow.configfiles) > 1):
            raise InputError("study files are not merged; give one")
        is_an_empty_file = bool(workflow.configfiles) and not config
        holds_a_study = bool(rest) or is_an_empty_file
    if holds_a_study and not named:
        file = _file_holding(rest, workflow.configfiles)
    else:
        file = load_file(Path(named or FROZEN_STUDY))
    return accept(file, None if out is None else Path(out), text_of("setting"))


def _refuse_unknown_keys(given: Mapping[str, object], has_parent: bool) -> None:
    """A parent workflow has keys of its own, so there only a near miss is taken for a mistake."""
    for key in map(str, given.keys() - set(_REQUEST_KEYS)):
        is_near_miss = key not in KEYS and get_close_matches(key, _REQUEST_KEYS, cutoff=0.85)
        if is_near_miss or not has_parent:
            raise InputError(f"--config {key}: unknown key; {suggest(key, _REQUEST_KEYS)}")


def _file_holding(study: dict[str, Any], paths: list[str]) -> StudyFile:
    """Prefer the file that the study came from, which has its line numbers and untyped text."""
    for file in (load_file(Path(path)) for path in paths):
        parse = json.loads if file.path.suffix.lower() == ".json" else yaml.safe_load
        if (parse(file.content) or {}) == study:
            return file
    return StudyFile(Path("config.json"), json.dumps(study, indent=2, default=str).encode())
