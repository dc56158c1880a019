"""The Snakefile's side of a run: reading the request, and naming the files that the rules pass on.

Snakemake goes by file times, which a clone or an old copy can get wrong. So the last rule also
depends on a stamp, which is written anew here unless the results are exactly those last verified.
"""

import atexit
import os
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex
from time import time
from typing import Any

from receipt_gap_workflow import sources
from receipt_gap_workflow.errors import InputError, check_system, reported
from receipt_gap_workflow.files import check_writable, locked, remove, write_atomically
from receipt_gap_workflow.pipeline import receipts, results_folder, shards, workspace
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.pipeline.request import requested_plan
from receipt_gap_workflow.study import layout


def job_command(workflow: Any) -> str:
    """Return the command that starts a job, with this Python unless conda is to provide one."""
    methods = {str(method) for method in workflow.deployment_settings.deployment_method}
    python = "python" if "conda" in methods else sys.executable
    return shlex.join([python, "-P", str(sources.PACKAGE / "pipeline" / "entry.py")])


def is_current(plan: Plan) -> bool:
    """Return whether the results folder holds exactly what this plan last published."""
    receipt = receipts.receipt_for(plan.out)
    if not receipt or receipt.plan != plan.name or (plan.out / layout.STAGING).exists():
        return False
    return receipt.file_hashes == receipts.hash_files(plan.out, plan.names, known={})


def recheck_path(plan: Plan) -> Path:
    """Return the file in which a recheck leaves its closing words."""
    labels = [setting.label for setting in plan.study.settings]
    return workspace.notes_on(plan.out) / f"recheck-{workspace.name_for(labels)}.txt"


def closing_words(plan: Plan, is_verbose: bool = False) -> str | None:
    """Return what the latest run printed at its end, if that was a run of this plan."""
    if plan.is_recheck:
        return recheck_path(plan).read_text("utf-8") if recheck_path(plan).exists() else None
    receipt = receipts.receipt_for(plan.out)
    if not receipt or receipt.plan != plan.name:
        return None
    words = receipt.closing_words
    lines = [words.verbose_results if is_verbose else words.results]
    if words.fix_options is not None:
        path = plan.file.path.absolute()
        if path.is_relative_to(Path.cwd()):
            path = path.relative_to(Path.cwd())
        command = ["receipt-gap", "fix", str(path), *words.fix_options]
        lines.append(f"Find a fix: {shlex.join(command)}")
    return "\n".join([*lines, words.last_lines])


def job_errors(plan: Plan, since: float) -> list[str]:
    """Return each distinct message that the plan's jobs have logged since that time."""
    names = {plan.name, plan.code, *(pack.name for pack in plan.packs)}
    errors = []
    for log in sorted(workspace.LOGS.glob("*.log")):
        if log.name.partition(".")[0] in names and log.stat().st_mtime >= since:
            errors.append(log.read_text("utf-8", "replace").strip())
    return [error for error in dict.fromkeys(errors) if error]


class Launch:
    """A run as Snakemake's main process sees it. Making one takes locks and saves the plan."""

    def __init__(self, plan: Plan, is_dry_run: bool = False) -> None:
        self.plan, self._began = plan, time() - 1
        self.locks = ExitStack()  # held for as long as Snakemake lives
        check_writable(workspace.ROOT)
        self.locks.enter_context(locked(workspace.ROOT, shared=True))
        (workspace.ROOT / ".gitignore").write_text("*\n")
        self.out = self._visible_out()
        self.stamp = workspace.notes_on(plan.out) / "stamp"
        self.design_stamp = workspace.notes_on(plan.out) / "design-stamp"
        if plan.is_recheck:
            recheck_path(plan).unlink(missing_ok=True)
        elif self._lock_results(is_dry_run):
            with results_folder.publishing(plan.out):
                self._prepare_results()
        plan.save()

    @classmethod
    def of(cls, workflow: Any, config: dict[str, Any]) -> "Launch":
        """Launch what `config` asks for, or exit with the reason for refusing it."""
        with reported():
            check_system()
            return cls(requested_plan(workflow, config), is_dry_run=workflow.output_settings.dryrun)

    def _visible_out(self) -> Path:
        """Return `plan.out`, or a link to it if Snakemake would take its {} or <> as syntax."""
        if not set("{}<>") & set(str(self.plan.out)):
            return self.plan.out
        link = workspace.notes_on(self.plan.out) / "link"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(self.plan.out.resolve())
        return link

    def _lock_results(self, is_dry_run: bool) -> bool:
        """Lock the results folder. A dry run may go on without the lock, and gets False."""
        busy = f"another run is writing to {self.plan.out}; wait for it to end"
        try:
            self.locks.enter_context(locked(self.plan.out, busy))
        except InputError:
            if is_dry_run:
                return False
            raise
        return True

    def _prepare_results(self) -> None:
        """Clear away what an earlier run left broken, and set the stamps."""
        plan, current = self.plan, is_current(self.plan)
        for pack in plan.packs:
            shards.discard_if_damaged(pack)
        remove(plan.stage)
        # Snakemake's backup of a folder outlives a kill, and would then fail the next run.
        backups = Path(".snakemake", "backups", self.out.relative_to(self.out.anchor))
        for table in layout.TABLES.values():
            remove(backups / table)
        if not current:
            check_writable(plan.out)
        _set_stamp(self.stamp, current, [plan.out / name for name in plan.names])
        made = workspace.DESIGNS / plan.code / workspace.DESIGN_TABLE
        published = plan.out / layout.DESIGNS
        exist = made.is_file() and published.is_file()
        are_same = exist and made.read_bytes() == published.read_bytes()
        _set_stamp(self.design_stamp, are_same, [published])

    @property
    def design_parts(self) -> list[Path]:
        """The output of each `check_designs` job."""
        folder = workspace.DESIGNS / self.plan.code
        return [folder / f"part-{part}.json" for part in range(workspace.DESIGN_PARTS)]

    def result(self, name: str) -> str:
        """Return the path of a published file, as the rules know it."""
        return str(self.out / name)

    def staged(self, *names: str) -> list[str]:
        """Return the paths that these files have until they are published."""
        return [str(self.plan.stage / name) for name in names]

    def finish(self) -> None:
        """Print the run's closing words as the process ends."""
        if words := closing_words(self.plan):
            atexit.register(print, f"\n{words}")  # so that it comes after Snakemake's last lines

    def show_errors(self) -> None:
        """Print the failed jobs' messages as the process ends."""
        for error in job_errors(self.plan, self._began):
            atexit.register(print, error, file=sys.stderr)


def _set_stamp(stamp: Path, is_current: bool, outputs: list[Path]) -> None:
    """Make the stamp older than the outputs if they are current, and otherwise newer."""
    if not is_current:
        for path in outputs:
            if path.exists() and path.stat().st_mtime > time() - 1:
                os.utime(path, (time() - 2, time() - 2))  # so that the stamp is surely newer
    if not is_current or not stamp.exists():
        write_atomically(stamp, token_hex(16).encode())
    if is_current:
        os.utime(stamp, (0, 0))
