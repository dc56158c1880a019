"""receipt-gap run: Snakemake in this process, with its log kept back unless it is wanted."""

import gc
import json
import logging
import os
import signal
import sys
import tempfile
import threading
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from time import time
from typing import IO

from receipt_gap_workflow import progress, sources
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.files import check_writable
from receipt_gap_workflow.pipeline import launch, request
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.study import layout, workload
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json, counted
from receipt_gap_workflow.units import size_text


def run(options: Namespace) -> int:
    """Run a study, and return the exit code."""
    cores = read_cores(options.cores)
    for word in options.after_dashes:
        if word.startswith(("--config", "-C")):
            raise InputError(f"{word} would replace the study; give the file, --out or --setting")
    # Refusals come from here, so that they are quick and are not buried in Snakemake's log.
    plan = request.accept(options.study or sources.FROZEN_STUDY, options.out, options.setting)
    if options.check and (plan.is_recheck or not plan.study.require):
        raise InputError(
            "--check judges a whole study's limits; give some under `require`, and no --setting"
        )
    print(_size_line(plan.study), flush=True)
    if options.dry_run:
        remarks = (*notes.assumptions(plan.study), *notes.omissions(plan.study))
        print(*remarks, f"Results go to {plan.out}", sep="\n")
        return 0
    check_writable(Path.cwd())
    if code := run_plan(plan, cores, options.verbose, options.after_dashes):
        return code
    if words := launch.closing_words(plan, options.verbose):
        if options.verbose and not plan.is_recheck:
            print(*notes.verdict_lines(_verification(plan)), sep="\n")
        print(f"\n{words}")
    return _check(plan) if options.check else 0


def read_cores(text: str) -> str:
    """Read `--cores`, as Snakemake takes it."""
    return text if text == "all" else str(Node(text, "--cores").count(1, 100_000))


def _size_line(study: Study) -> str:
    engine = "compiled" if workload.is_compiled(study) else "interpreted"
    return (
        f"{study.name}: {counted(study.runs, 'run')} ({counted(len(study.settings), 'setting')} x "
        f"{counted(len(study.seeds), 'seed')} x "
        f"{counted(len(study.policy_names), 'policy', 'policies')}), "
        f"about {size_text(workload.disk_bytes(study))} of disk, "
        f"{engine}."
    )


def run_plan(plan: Plan, cores: str, is_verbose: bool = False, extra: Sequence[str] = ()) -> int:
    """Have Snakemake carry out a plan, and return its exit code. `extra` is passed on to it."""
    arguments = request.snakemake_arguments(plan, cores)
    arguments += ["--no-hooks", *map(_shipped_profile, extra)]
    began, counter = time() - 1, _StepCounter()
    with request.substitute_variables() as variables, tempfile.TemporaryFile() as log:
        os.environ.update(variables)
        display = nullcontext() if is_verbose else _progress_in_place_of_log(log)
        with request.handing_over(plan), _noting_interrupts() as interrupted, display:
            code = _run_snakemake(arguments, counter)
        if code and interrupted.is_set():
            print(
                "Interrupted. The same command goes on from the finished shards.", file=sys.stderr
            )
            return 128 + signal.SIGINT
        # Options such as --dry-run or --summary are given for what Snakemake then prints.
        if code or (extra and not counter.steps):
            log.seek(0)
            sys.stderr.write(log.read().decode(errors="replace"))
    if code == 1:
        for error in launch.job_errors(plan, began):
            print(error, file=sys.stderr)
    if not (code or counter.steps or extra):
        print("Nothing has changed since these results were verified.")
    return code


def _run_snakemake(arguments: list[str], counter: logging.Filter) -> int:
    gc.disable()  # Snakemake loads a great many objects that are never garbage
    import snakemake.cli
    import snakemake.logging

    gc.freeze()
    gc.enable()

    code = 0
    snakemake.logging.logger.addFilter(counter)
    try:
        snakemake.cli.main(arguments)
    except SystemExit as stop:
        code = int(stop.code or 0)
    # Snakemake's scheduler leaves timers behind, and Python would wait for them before it exits.
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()
    gc.freeze()  # or Python sweeps all those objects once more as it exits
    return code


@contextmanager
def _noting_interrupts() -> Iterator[threading.Event]:
    """Yield an event that Ctrl-C sets. Snakemake catches it, and reports only that jobs failed."""
    interrupted = threading.Event()

    def note(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGINT, note)
    if previous == signal.SIG_IGN:  # as for a job in the background
        signal.signal(signal.SIGINT, previous)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)


class _StepCounter(logging.Filter):
    """A filter that passes every record, and reports Snakemake's count of steps as progress."""

    steps = 0

    def filter(self, record: logging.LogRecord) -> bool:
        """Report the record if it is a count of steps."""
        if getattr(record, "event", None) == "progress":
            self.steps, total = vars(record)["done"], vars(record)["total"]
            progress.report(self.steps, total, f"{self.steps} of {total} steps done")
        return True


@contextmanager
def _progress_in_place_of_log(log: IO[bytes]) -> Iterator[None]:
    """Show progress, and send standard error, that of child processes too, to `log`."""
    terminal = os.dup(2)
    os.dup2(log.fileno(), 2)
    try:
        with progress.shown("Running", sys.stdout):
            yield
    finally:
        sys.stderr.flush()
        os.dup2(terminal, 2)
        os.close(terminal)


def _shipped_profile(word: str) -> str:
    """Make `--profile profiles/slurm` work outside a checkout too."""
    shipped = word.startswith("profiles/") and not Path(word).exists()
    return str(sources.ROOT / word) if shipped else word


def _verification(plan: Plan) -> Json:
    return dict(json.loads((plan.out / layout.VERIFICATION).read_bytes()))


def _check(plan: Plan) -> int:
    """Print whether every case meets its limits, and return the exit code."""
    if not launch.is_current(plan):
        raise InputError("--check: the study has not been run, so there is nothing to judge")
    verdicts = _verification(plan)["requirements"]
    met, total = verdicts.get("meets", 0), sum(verdicts.values())
    passed = met == total
    print(f"Check {'passed' if passed else 'FAILED'}: {met:,} of {total:,} meet the limits.")
    return 0 if passed else 1
