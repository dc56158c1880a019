"""The commands `probe` and `probe-client`, which try faults on a service or on a client."""

import os
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from receipt_gap_commands.folders import write_starter
from receipt_gap_commands.main import option_name
from receipt_gap_commands.probe.checks.catalog import run_checks
from receipt_gap_commands.probe.client.report import ClientReport
from receipt_gap_commands.probe.client.runs import run_faults
from receipt_gap_commands.probe.dry_run import dry_run_lines
from receipt_gap_commands.probe.probe_file import (
    read_check_names,
    read_stand_in,
    read_target,
    read_wait,
)
from receipt_gap_commands.probe.report import ProbeReport
from receipt_gap_commands.probe.request_reader import RequestReader
from receipt_gap_commands.probe.stand_in import StandIn
from receipt_gap_commands.probe.target import Target
from receipt_gap_commands.probe.verdicts import JUnitCase, Verdict, junit_xml
from receipt_gap_commands.probe.wire import ProbeError
from receipt_gap_workflow.errors import InputError, inert
from receipt_gap_workflow.files import check_writable, write_atomically
from receipt_gap_workflow.reading import document
from receipt_gap_workflow.reading.document import Node, read_bytes
from receipt_gap_workflow.text import json_text


def probe(options: Namespace) -> int:
    """Run `receipt-gap probe`, and return its exit code."""
    if options.init:
        return write_starter(Path(__file__).with_name("starter.yaml"), options.file, "probe")
    if options.dry_run:
        print(*map(inert, dry_run_lines(_load_target(options))), sep="\n")
        return 0
    return _run_and_report(options, lambda: ProbeReport(run_checks(_load_target(options))))


def probe_client(options: Namespace) -> int:
    """Run `receipt-gap probe-client`, and return its exit code."""
    return _run_and_report(options, lambda: _try_client(options))


def _try_client(options: Namespace) -> ClientReport:
    given = {key: getattr(options, key) for key in StandIn._fields}
    fields = {key: Node(text, option_name(key)) for key, text in given.items() if text is not None}
    if "answer" in fields:
        fields["answer"] = document.parse(os.fsencode(options.answer), Path("--answer"))
    stand_in = read_stand_in(fields, RequestReader())
    patience = read_wait(Node(options.patience, "--patience"))
    command = options.after_dashes
    if not command:
        raise InputError("give the client's command after --, with {url} where it takes an address")
    if not (stand_in.port or any("{url}" in word for word in command)):
        raise InputError("put {url} in the command, or give the --port that it sends to")
    return ClientReport(run_faults(command, stand_in, patience))


def _load_target(options: Namespace) -> Target:
    target = read_target(document.load(options.file), options.file.parent, options.allow_host)
    if not options.checks:
        return target
    names = " ".join(options.checks).replace(",", " ").split()
    named_checks = read_check_names(Node("", "--checks").holding_plain(names))
    return replace(target, named_checks=named_checks)


def _run_and_report(options: Namespace, run: Callable[[], ProbeReport | ClientReport]) -> int:
    if options.junit:
        # This comes before any effect is caused, so that a bad path cannot lose the results.
        _check_junit_path(options.junit)
    try:
        report = run()
    except (ProbeError, InputError) as error:
        if options.junit:  # Otherwise CI would show the results of an earlier run.
            case = JUnitCase("start", Verdict.INCONCLUSIVE, str(error))
            write_atomically(options.junit, junit_xml([case]))
        raise InputError(str(error)) from None
    if options.json:
        print(json_text(report.as_json()), end="")
    else:
        print("\n".join(report.lines()))
    if options.junit:
        write_atomically(options.junit, report.junit())
    return report.exit_code


def _check_junit_path(path: Path) -> None:
    """Raise unless the path can be written without replacing a file of another kind."""
    check_writable(path.parent)
    content = read_bytes(path, 10**8).strip() if path.exists() else b""
    if content and b"<testsuite" not in content:
        raise InputError(f"--junit: {path} exists, and is not JUnit XML; name another file")
