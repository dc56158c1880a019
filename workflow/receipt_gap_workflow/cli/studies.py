"""receipt-gap run, init, verify and clean."""

import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from receipt_gap_workflow import sources
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.inputs.document import Node
from receipt_gap_workflow.outputs import wording
from receipt_gap_workflow.outputs.summary import omissions
from receipt_gap_workflow.pipeline import folder, registry, request


def run(options: Namespace) -> int:
    study_file = options.study or sources.FROZEN_STUDY
    cores = options.cores
    if cores != "all":
        cores = str(Node(cores, "--cores").count(1, 100_000))
    for word in options.snakemake:
        if word.startswith(("--config", "-C")):
            raise InputError(f"{word} would replace the study; give the file, --out or --setting")
    if options.dry_run:
        plan = request.prepare(study_file, options.out, options.setting)
        print(plan.describe(), *omissions(plan.study), f"Results go to {plan.out}", sep="\n")
        return 0
    # Refusals come from here, so that they are not buried in Snakemake's output.
    _, out, recheck = request.accept(study_file, options.out, options.setting)
    folder.check_writable(Path.cwd())
    config = [f"study={study_file.absolute()}", f"out={out.resolve()}"]
    config += [f"setting={options.setting}"] * recheck
    snakemake = [sys.executable, "-P", "-m", "snakemake", "--config", *config, "--quiet", "all"]
    snakemake += ["--snakefile", str(sources.SNAKEFILE), "--cores", cores]
    # Becoming Snakemake leaves no process in between to miss a signal.
    os.execv(sys.executable, snakemake + [_shipped_profile(word) for word in options.snakemake])


def _shipped_profile(word: str) -> str:
    """`--profile profiles/slurm` works outside a checkout too."""
    shipped = word.startswith("profiles/") and not Path(word).exists()
    return str(sources.ROOT / word) if shipped else word


def init(options: Namespace) -> int:
    try:
        with options.file.open("x", encoding="utf-8") as file:
            file.write(Path(__file__).with_name("starter.yaml").read_text(encoding="utf-8"))
    except FileExistsError:
        raise InputError(f"{options.file} exists already; name another file") from None
    print(f"Wrote {options.file}. Edit it, then: receipt-gap run {shlex.quote(str(options.file))}")
    return 0


def verify(options: Namespace) -> int:
    from receipt_gap_workflow.audit.published import audit_published
    from receipt_gap_workflow.audit.results_folder import audit_folder

    if not options.path.exists():
        raise InputError(f"{options.path} does not exist; give a results folder or a results.json")
    findings = (audit_folder if options.path.is_dir() else audit_published)(options.path)
    print(findings)
    return findings.exit_code


def clean(options: Namespace) -> int:
    freed = registry.clean(everything=options.all)
    print(f"Cleared {wording.size(freed)} of cached work." if freed else "Nothing to clear.")
    return 0
