"""The documented Python API, which runs a study and reads its results as pandas tables."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from receipt_gap_workflow.errors import Failure, InputError, check_system
from receipt_gap_workflow.pipeline import request
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.stored import is_stored, read_stored
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import original_cell

Place = str | os.PathLike[str]
_NAME_COLUMNS = ("setting", "policy", "minus", "point", "effect", "service")


@dataclass
class Results:
    """A results folder, as `run_study` and `load_results` return it.

    Each table is a pandas DataFrame. It is read when it is first used, and is empty if the study
    has no such table. docs/outputs.md describes the columns.
    """

    folder: Path
    study: Study

    def __repr__(self) -> str:
        return f"<Results of {self.study.name!r} in {self.folder}>"

    def _path(self, name: str) -> Path:
        if not (path := self.folder / name).exists():
            raise InputError(f"{path} is not there, as in a fresh clone; run the study again")
        return path

    def _table(self, table: str) -> pd.DataFrame:
        if table not in layout.tables_of(self.study):
            return pd.DataFrame()
        return pd.read_parquet(self._path(layout.TABLES[table]))

    def _sheet(self, name: str) -> pd.DataFrame:
        if name not in layout.summaries_of(self.study):
            return pd.DataFrame()
        path = self._path(name)
        swept = [key for key, kind in self.study.labelling.swept_kinds.items() if kind == "str"]
        sheet = pd.read_csv(path, low_memory=False)
        # Left to guess, pandas takes the name "None" for a missing value, and "007" for a number.
        # The parser of pandas 2 also gets some last digits wrong. So both are taken from the text.
        text = pd.read_csv(path, dtype=str, keep_default_na=False)
        for column in sheet.columns:
            if column in (*_NAME_COLUMNS, *swept):
                sheet[column] = text[column].map(original_cell)
            elif sheet[column].dtype == float:
                sheet[column] = text[column].replace("", "nan").astype(float)
        return sheet.copy()  # in one block, or pandas warns when a column is added

    @cached_property
    def outcomes(self) -> pd.DataFrame:
        """A row for each run, which is one seed of one policy in one setting."""
        table = self._table("outcomes")
        if self.study.format_version == 1:  # which stored "for ever" and "never" as 0
            for name in ("retention", "reset_at"):
                table[name] = table[name].where(table[name] > 0)
        return table

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each setting and policy, with its figures, intervals and verdict."""
        return self._sheet(layout.RESULTS_CSV)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """A row for each setting and compared pair of policies, with their paired differences."""
        return self._sheet(layout.COMPARISONS_CSV)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """A row for each setting, policy and effect, with its harms per million jobs."""
        return self._sheet(layout.BREAKDOWNS["effects"])

    @cached_property
    def services(self) -> pd.DataFrame:
        """A row for each setting, policy and service, with its load."""
        return self._sheet(layout.BREAKDOWNS["services"])

    @cached_property
    def causes(self) -> pd.DataFrame:
        """A row for each cause of harm in each setting and policy, with a job that shows it."""
        return self._sheet(layout.BREAKDOWNS["causes"])

    @cached_property
    def events(self) -> pd.DataFrame:
        """A row for each event of the seeds that `trajectories` keeps."""
        return self._table("events")

    @cached_property
    def timeline(self) -> pd.DataFrame:
        """A row for each setting, policy and step of time, with means over the seeds."""
        return self._table("timeline")


def load_results(folder: Place = "results") -> Results:
    """Open a results folder that this release or an earlier one wrote.

    The files are read as they are. To check them, run `receipt-gap verify`.

    Args:
        folder: The folder that has study.json. The default is the frozen study's.

    Raises:
        InputError: The folder holds no results.

    Example:
        >>> results = load_results("results/studies/mine")
        >>> most_duplicates = results.outcomes.groupby("policy")["duplicates"].max()
    """
    record = Path(folder, layout.STUDY)
    if not is_stored(record):
        raise InputError(f"{folder} holds no results; give the folder that has {layout.STUDY}")
    return Results(Path(folder).absolute(), read_stored(record))


def run_study(
    study: Place | Mapping[str, Any], out: Place | None = None, cores: int | None = None
) -> Results:
    """Run a study with Snakemake, as `receipt-gap run` does, and return its results.

    Work that an earlier run has cached is not done again. A limit that is not met raises nothing;
    the verdicts are in the `require` column of `summary`.

    Args:
        study: The path of a study file, or a dict with the same keys.
        out: The folder for the results. The default is results/studies/NAME.
        cores: How many cores to use. The default is all of them.

    Raises:
        InputError: The study is not valid. The message names the key at fault.
        Failure: The run did not finish, or its outcomes do not match `expect_sha256`.

    Example:
        >>> results = run_study({"name": "mine", "seeds": 100, "sweep": {"retention": [4, 8, 16]}})
        >>> table = results.summary[["retention", "policy", "duplicates_mean"]]
    """
    check_system()
    if not isinstance(study, Mapping):
        return _run(Path(study), out, cores)
    # In the working folder, since that is what any latency file's path is then relative to.
    with NamedTemporaryFile(
        "w", encoding="utf-8", dir=".", prefix=".study-", suffix=".json"
    ) as file:
        json.dump(study, file, indent=2, default=_as_json)
        file.flush()
        try:
            return _run(Path(file.name), out, cores)
        except InputError as error:
            raise InputError(str(error).replace(file.name, "the study")) from None


def _as_json(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, range) else str(value)


def _run(study_file: Path, out: Place | None, cores: int | None) -> Results:
    plan = request.accept(study_file, None if out is None else Path(out), None)
    command = [sys.executable, "-P", "-m", "snakemake"]
    command += request.snakemake_arguments(plan, cores or "all")
    with request.substitute_variables() as variables:
        environment = os.environ | variables
        done = subprocess.run(
            command, env=environment, capture_output=True, encoding="utf-8", errors="replace"
        )
    if done.returncode:
        cause = done.stderr.rpartition("\nerror: ")[2].removeprefix("error: ")
        raise Failure(cause.strip())
    return load_results(plan.out)
