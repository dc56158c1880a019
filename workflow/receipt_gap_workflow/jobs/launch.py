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
from receipt_gap_workflow.files import locked, remove, write_atomically
from receipt_gap_workflow.jobs import folder, receipts, shards, work
from receipt_gap_workflow.jobs import plan as plans
from receipt_gap_workflow.jobs.config import requested_plan
from receipt_gap_workflow.jobs.plan import Plan
from receipt_gap_workflow.study import layout


def job_command(workflow: Any) -> str:
    """Jobs use this Python, unless they are to have conda environments of their own."""
    methods = {str(method) for method in workflow.deployment_settings.deployment_method}
    python = "python" if "conda" in methods else sys.executable
    return shlex.join([python, "-P", str(sources.PACKAGE / "jobs" / "entry.py")])


def reduce_inputs(wildcards: Any) -> list[str]:
    """Looked up by the name in the output's path, so a cluster job needs no study file."""
    packs = plans.load(wildcards.study).packs_in(int(wildcards.part))
    return [str(shards.record_path(pack)) for pack in packs]


def collect_inputs(wildcards: Any) -> list[str]:
    parts = plans.load(wildcards.study).table_parts_in(int(wildcards.part))
    return [str(shards.table_path(pack, table)) for pack, table in parts.values()]


def is_current(plan: Plan) -> bool:
    receipt = receipts.receipt_for(plan.out)
    if not receipt or receipt.plan != plan.name or (plan.out / layout.STAGING).exists():
        return False
    return receipt.file_hashes == receipts.hash_files(plan.out, plan.names, known={})


def recheck_path(plan: Plan) -> Path:
    labels = [point.label for point in plan.study.points]
    return work.about(plan.out) / f"recheck-{work.name_for(labels)}.txt"


def closing_words(plan: Plan) -> str | None:
    """What the latest run found, if it is a run of this plan."""
    if plan.is_recheck:
        return recheck_path(plan).read_text("utf-8") if recheck_path(plan).exists() else None
    receipt = receipts.receipt_for(plan.out)
    return receipt.closing_words if receipt and receipt.plan == plan.name else None


def job_errors(plan: Plan, since: float) -> list[str]:
    own = {plan.name, plan.code, *(pack.name for pack in plan.packs)}
    logs = (path for path in sorted(work.LOGS.glob("*.log")) if path.name.split(".")[0] in own)
    texts = (path.read_text("utf-8", "replace") for path in logs if path.stat().st_mtime >= since)
    return list(dict.fromkeys(filter(None, map(str.strip, texts))))


class Launch:
    """Made once, by Snakemake's main process."""

    def __init__(self, plan: Plan, only_looks: bool = False) -> None:
        self.plan, self._began = plan, time() - 1
        self.locks = ExitStack()  # held for as long as Snakemake lives
        folder.check_writable(work.STATE)
        self.locks.enter_context(locked(work.STATE, shared=True))
        (work.STATE / ".gitignore").write_text("*\n")
        self.out = self._visible_out()
        self.stamp, self.design_stamp = (
            work.about(plan.out) / n for n in ("stamp", "design-stamp")
        )
        if plan.is_recheck:
            recheck_path(plan).unlink(missing_ok=True)
        elif self._lock_results(only_looks):
            with folder.publishing(plan.out):
                self._prepare_results()
        plan.save()

    @classmethod
    def of(cls, workflow: Any, config: dict[str, Any]) -> "Launch":
        with reported():
            check_system()
            return cls(requested_plan(workflow, config), only_looks=workflow.output_settings.dryrun)

    def _visible_out(self) -> Path:
        """Snakemake takes {this} and <this> for variables, so a link stands in for them."""
        if not set("{}<>") & set(str(self.plan.out)):
            return self.plan.out
        link = work.about(self.plan.out) / "link"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(self.plan.out.resolve())
        return link

    def _lock_results(self, only_looks: bool) -> bool:
        busy = f"another run is writing to {self.plan.out}; wait for it to end"
        try:
            self.locks.enter_context(locked(self.plan.out, busy))
        except InputError:
            if only_looks:
                return False
            raise
        return True

    def _prepare_results(self) -> None:
        plan, current = self.plan, is_current(self.plan)
        for pack in plan.packs:
            shards.discard_if_damaged(pack)
        remove(plan.stage)
        # Snakemake's backup of a folder outlives a kill, and would then fail the next run.
        for table in layout.TABLES.values():
            remove(
                Path(".snakemake", "backups", *(self.out / table).parts[self.out.is_absolute() :])
            )
        if not current:
            folder.check_writable(plan.out)
        _set_stamp(self.stamp, current, [plan.out / name for name in plan.names])
        made, shown = work.design_table(plan.code), plan.out / layout.DESIGNS
        same = made.is_file() and shown.is_file() and made.read_bytes() == shown.read_bytes()
        _set_stamp(self.design_stamp, same, [shown])

    @property
    def design_parts(self) -> list[Path]:
        return work.design_parts(self.plan.code)

    def result(self, name: str) -> str:
        return str(self.out / name)

    def staged(self, *names: str) -> list[str]:
        return [str(self.plan.stage / name) for name in names]

    @property
    def outcome_shards(self) -> list[Path]:
        return [shards.table_path(pack, "outcomes") for pack in self.plan.packs_with("outcomes")]

    def finish(self) -> None:
        if words := closing_words(self.plan):
            atexit.register(print, f"\n{words}")  # so that it comes after Snakemake's last lines

    def show_errors(self) -> None:
        for error in job_errors(self.plan, self._began):
            atexit.register(print, error, file=sys.stderr)


def _set_stamp(stamp: Path, is_current: bool, outputs: list[Path]) -> None:
    if not is_current:
        for path in outputs:
            if path.exists() and path.stat().st_mtime > time() - 1:
                os.utime(path, (time() - 2,) * 2)  # or the stamp might not be the newer
    if not is_current or not stamp.exists():
        write_atomically(stamp, token_hex(16).encode())
    if is_current:
        os.utime(stamp, (0, 0))
