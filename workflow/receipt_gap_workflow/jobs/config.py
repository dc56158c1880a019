"""Snakemake's `config` as a request: which study, into which folder, and perhaps one setting."""

import json
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.jobs.plan import Plan
from receipt_gap_workflow.jobs.request import accept
from receipt_gap_workflow.sources import FROZEN_STUDY
from receipt_gap_workflow.study.study_file import KEYS, StudyFile

_OWN_KEYS = ("study", "out", "setting")


def requested_plan(workflow: Any, config: Mapping[str, Any]) -> Plan:
    settings, is_alone = workflow.config_settings, len(workflow.included_stack) == 1
    typed = dict(word.partition("=")[::2] for word in settings.config_args)
    # A parent workflow has keys of its own, so there only a near miss is taken for a slip.
    for key in map(str, (typed if is_alone else config).keys() - {*_OWN_KEYS}):
        if is_alone or (key not in KEYS and get_close_matches(key, _OWN_KEYS, cutoff=0.85)):
            raise InputError(f"--config {key}: unknown key; {suggest(key, _OWN_KEYS)}")

    def text(key: str) -> str | None:
        # As it was typed, since Snakemake would read a setting named 010 as a number.
        if key in typed and config.get(key) == settings.overwrite_config[key]:
            return str(typed[key])
        return None if config.get(key) is None else str(config[key])

    rest = {key: value for key, value in config.items() if key not in (*_OWN_KEYS, *typed)}
    holds_a_study = bool(rest) if is_alone else not rest.keys().isdisjoint({*KEYS} - {"name"})
    named, out = text("study"), text("out")
    if is_alone and holds_a_study and (named or len(workflow.configfiles) > 1):
        raise InputError("study files are not merged; give one")
    file = StudyFile.at(Path(named or FROZEN_STUDY))
    if not named and (holds_a_study or (is_alone and workflow.configfiles and not config)):
        file = _file_of(rest, workflow.configfiles)
    return accept(file, None if out is None else Path(out), text("setting"))


def _file_of(study: dict[str, Any], paths: list[str]) -> StudyFile:
    """The file that it came from, which has its lines and its untyped text, or else itself."""
    for file in (StudyFile.at(Path(path)) for path in paths):
        load = json.loads if file.path.suffix.lower() == ".json" else yaml.safe_load
        if (load(file.content) or {}) == study:
            return file
    return StudyFile(Path("config.json"), json.dumps(study, indent=2, default=str).encode())
