"""receipt-gap probe: try the lab's threats on a running service."""

from argparse import Namespace
from pathlib import Path

from receipt_gap_commands.folders import write_starter
from receipt_gap_commands.probe import reporting, wire
from receipt_gap_commands.probe.checks import run_checks
from receipt_gap_commands.probe.probe_file import read_target
from receipt_gap_workflow.errors import InputError, inert
from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.jobs.folder import check_writable
from receipt_gap_workflow.reading.document import read_bytes
from receipt_gap_workflow.text import json_text


def probe(options: Namespace) -> int:
    if options.init:
        return write_starter(Path(__file__).with_name("starter.yaml"), options.file, "probe")
    if options.dry_run:
        print(
            *map(inert, reporting.plan_lines(read_target(options.file, options.allow_host))),
            sep="\n",
        )
        return 0
    if options.junit:
        _check_replaceable(options.junit)
    try:
        report = reporting.Report(run_checks(read_target(options.file, options.allow_host)))
    except (wire.Trouble, InputError) as trouble:
        if options.junit:  # or CI would show an earlier run's
            write_atomically(options.junit, reporting.junit({"start": ("error", str(trouble), "")}))
        raise InputError(str(trouble)) from None
    print(json_text(report.as_json()) if options.json else "\n".join([*report.lines(), ""]), end="")
    if options.junit:
        write_atomically(options.junit, report.junit())
    return report.exit_code


def _check_replaceable(path: Path) -> None:
    """Before any effect is caused, so that the findings are not then lost."""
    check_writable(path.parent)
    earlier = read_bytes(path, 10**8).strip() if path.exists() else b""
    if earlier and b"<testsuite" not in earlier and path.suffix != ".xml":
        raise InputError(f"--junit: {path} exists, and is not JUnit XML; name another file")
