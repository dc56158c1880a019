"""receipt-gap probe and probe-client: try faults on a running service, or on a client."""

import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from receipt_gap_commands.folders import write_starter
from receipt_gap_commands.main import option_name
from receipt_gap_commands.probe import verdicts, wire
from receipt_gap_commands.probe.checks import run_checks
from receipt_gap_commands.probe.client import run_faults
from receipt_gap_commands.probe.client_report import ClientReport
from receipt_gap_commands.probe.plan import plan_lines
from receipt_gap_commands.probe.probe_file import STAND_IN_KEYS, read_stand_in, read_target, seconds
from receipt_gap_commands.probe.reporting import Report
from receipt_gap_commands.probe.requests import Reader
from receipt_gap_workflow.errors import InputError, inert
from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.jobs.folder import check_writable
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.document import Node, read_bytes
from receipt_gap_workflow.text import json_text


def probe(options: Namespace) -> int:
    if options.init:
        return write_starter(Path(__file__).with_name("starter.yaml"), options.file, "probe")
    if options.dry_run:
        print(*map(inert, plan_lines(read_target(options.file, options.allow_host))), sep="\n")
        return 0
    return _report(
        options, lambda: Report(*run_checks(read_target(options.file, options.allow_host)))
    )


def probe_client(options: Namespace) -> int:
    given = ((key, getattr(options, key)) for key in STAND_IN_KEYS)
    nodes = {key: Node(text, option_name(key)) for key, text in given if text is not None}
    if "answer" in nodes:
        nodes["answer"] = document.parse(os.fsencode(options.answer), Path("--answer"))
    stand_in = read_stand_in(nodes, Reader(()))
    patience, command = seconds(Node(options.patience, "--patience")), options.after_dashes
    if not command:
        raise InputError("give the client's command after --, with {url} where it takes an address")
    if not (stand_in.port or any("{url}" in word for word in command)):
        raise InputError("put {url} in the command, or give the --port that it sends to")
    return _report(options, lambda: ClientReport(run_faults(command, stand_in, patience), patience))


def _report(options: Namespace, run: Callable[[], Report | ClientReport]) -> int:
    if options.junit:
        _check_replaceable(options.junit)
    try:
        report = run()
    except (wire.Trouble, InputError) as trouble:
        if options.junit:  # or CI would show an earlier run's
            cases = {"start": ("inconclusive", str(trouble), "")}
            write_atomically(options.junit, verdicts.junit(cases))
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
