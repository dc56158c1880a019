"""receipt-gap init, verify and clean."""

import shlex
from argparse import Namespace
from pathlib import Path

from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.files import write_new
from receipt_gap_workflow.pipeline import receipts
from receipt_gap_workflow.units import size_text


def write_starter(starter: Path, file: Path, command: str) -> int:
    """Copy a starter file to a new file, and say which command to run on it."""
    write_new(file, starter.read_bytes())
    print(f"Wrote {file}. Edit it, then: receipt-gap {command} {shlex.quote(str(file))}")
    return 0


def init(options: Namespace) -> int:
    """Write a study for the user to edit."""
    return write_starter(Path(__file__).with_name("starter.yaml"), options.file, "run")


def verify(options: Namespace) -> int:
    """Audit a results folder or a results.json, and return the audit's exit code."""
    from receipt_gap_workflow.audit.folder import audit_folder
    from receipt_gap_workflow.audit.published import audit_published

    if not options.path.exists():
        raise InputError(f"{options.path} does not exist; give a results folder or a results.json")
    findings = (audit_folder if options.path.is_dir() else audit_published)(options.path)
    print(findings)
    return findings.exit_code


def clean(options: Namespace) -> int:
    """Clear cached work, and say how much that freed."""
    freed = receipts.clean(everything=options.all)
    print(f"Cleared {size_text(freed)} of cached work." if freed else "Nothing to clear.")
    return 0
