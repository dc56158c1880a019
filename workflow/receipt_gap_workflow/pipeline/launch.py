"""The Snakefile's side of a run: reading the request, naming targets, and the start and end.

Each run's targets are empty markers in a folder of its own. Snakemake therefore never owns, and
never deletes, a result or a shard, and what a killed run leaves behind blocks nothing.
"""

import atexit
import os
import re
import shlex
import shutil
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from secrets import token_hex
from time import sleep
from typing import Any

from receipt_gap_workflow import sources
from receipt_gap_workflow.errors import InputError, reported, suggest
from receipt_gap_workflow.pipeline import cache, folder, registry
from receipt_gap_workflow.pipeline.files import locked
from receipt_gap_workflow.pipeline.progress import Progress
from receipt_gap_workflow.pipeline.request import prepare

_CONFIG_KEYS = ("study", "out", "setting")


class Launch:
    def __init__(self, workflow: Any) -> None:
        self.run = cache.RUNS / token_hex(8)
        roots = dict.fromkeys(str(path.parent) for path in (sources.MODEL, sources.PACKAGE))
        deployed = workflow.deployment_settings.deployment_method
        interpreter = "python" if deployed else sys.executable
        # Jobs import the source that this process did, and nothing from the working folder.
        python = ["env", f"PYTHONPATH={os.pathsep.join(roots)}", interpreter, "-P", "-m"]
        self.command = shlex.join([*python, "receipt_gap_workflow.pipeline.jobs"])
        self._locks = ExitStack()  # held for as long as Snakemake lives
        self.shard_markers: list[str] = []
        self.lab_markers: list[str] = []
        if workflow.is_main_process:  # a cluster job reads this file again, and must not plan again
            with reported():
                self._plan(workflow)

    def _plan(self, workflow: Any) -> None:
        # The raw words, since Snakemake would read a setting named 010 as a number.
        config = dict(word.partition("=")[::2] for word in workflow.config_settings.config_args)
        for key in config.keys() - _CONFIG_KEYS:
            raise InputError(f"--config {key}: unknown key; {suggest(key, _CONFIG_KEYS)}")
        files = [*workflow.overwrite_configfiles, *filter(None, [config.get("study")])]
        if len(files) > 1:
            raise InputError("study files are not merged; give one")
        resources = workflow.resource_settings
        self.plan = prepare(
            Path(files[0]) if files else sources.FROZEN_STUDY,
            Path(config["out"]) if "out" in config else None,
            config.get("setting"),
            cores=min(max(resources.cores or 1, resources.nodes or 1), 256),
            run=self.run,
            # Snakemake has not yet told the workflow of --forceall, so look for it.
            force=any(re.fullmatch("--forceall|-[a-z]*F[a-z]*", word) for word in sys.argv),
        )
        self.shard_markers = [self.marker(f"simulate-{n}") for n in range(len(self.plan.jobs))]
        self.lab_markers = [self.marker("boundary")] * self.plan.needs_lab
        if workflow.output_settings.dryrun:
            print(self.plan.describe())

    def marker(self, job: str) -> str:
        return str(self.run / f"{job}.done")

    def start(self, workflow: Any) -> None:
        plan = self.plan
        with reported():
            folder.check_writable(cache.STATE)
            self._locks.enter_context(locked(cache.STATE, shared=True))
            (cache.STATE / ".gitignore").write_text("*\n")
            if not plan.recheck:
                folder.check_writable(plan.out)
                busy = f"another run is writing to {plan.out}; wait for it to end"
                self._locks.enter_context(locked(plan.out, busy))
            for path in plan.discard:
                path.unlink(missing_ok=True)
            plan.save(self.run)
            if any(job.rule.name == "verify" for job in workflow.dag.jobs):
                self._announce()

    def _announce(self) -> None:
        print(self.plan.describe(), flush=True)
        if not self.plan.recheck:
            registry.record(self.plan, published=False)
        threading.Thread(target=self._show_progress, daemon=True).start()

    def _show_progress(self) -> None:
        jobs, seen = self.plan.jobs, [0] * len(self.plan.jobs)
        progress = Progress("Simulating", sum(task.seconds for job in jobs for task in job))
        while seen != [len(job) for job in jobs]:
            sleep(1)
            fresh = []
            for number, job in enumerate(jobs):
                with suppress(FileNotFoundError):
                    done = (self.run / f"{number}.tally").stat().st_size
                    fresh += job[seen[number] : done]
                    seen[number] = done
            progress.advance(sum(task.seconds for task in fresh))

    def finish(self) -> None:
        # Printed on exit, so that it comes after Snakemake's own last lines.
        for path in sorted(self.run.glob("*.txt"), reverse=True):
            atexit.register(print, "\n" + path.read_text(encoding="utf-8"))
        shutil.rmtree(self.run, ignore_errors=True)

    def show_errors(self) -> None:
        logs = (path.read_text("utf-8", "replace").strip() for path in self.run.glob("*.log"))
        for text in dict.fromkeys(filter(None, logs)):
            atexit.register(print, text, file=sys.stderr)
