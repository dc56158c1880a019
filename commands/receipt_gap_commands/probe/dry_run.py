"""The text of `probe --dry-run`. It shows templates, so no environment variable's value appears."""

from collections.abc import Iterator
from urllib.parse import unquote

from receipt_gap_commands.probe.checks import crash, failures, overlap, repeats
from receipt_gap_commands.probe.checks.catalog import CHECKS, require_named_checks, unmet_need
from receipt_gap_commands.probe.placeholders import Placeholders
from receipt_gap_commands.probe.target import PLAIN, RequestTemplate, Target, Variant
from receipt_gap_commands.probe.verdicts import CheckName
from receipt_gap_workflow.text import table
from receipt_gap_workflow.units import rough_duration


def dry_run_lines(target: Target) -> Iterator[str]:
    """Yield the requests that a probe would send, and a table of how much each check would do."""
    require_named_checks(target)
    for template, _ in target.setup_requests:
        yield f"Before each operation: {template.method} {template.url}"
        yield from _content_lines(template)
    destination = str(target.send_command)
    if target.urls:
        destination = f"{target.plain_request.method} {', '.join(target.urls)}"
    yield f"The request: {destination}"
    yield from _content_lines(target.template(PLAIN, 0))
    variants: list[tuple[CheckName, Variant]] = [
        ("changed", Variant(changed_body=True)),
        ("other", Variant(second_caller=True)),
    ]
    variants += [("error", Variant(failure=point)) for point in target.failure_headers]
    for name, variant in variants:
        if not unmet_need(target, name):
            yield f"For {name}: {destination}"
            yield from _content_lines(target.template(variant, 0))

    if target.signature:
        yield f"Each is signed in {target.signature.header}, as `{target.signature.format}`."
    if counter := target.counter:
        source = f"GET {counter.url}" if counter.url else counter.command
        yield f"Effects are counted by: {source}"
    if target.provider:
        stand_in = target.provider.stand_in
        effect = stand_in.effect or "request that is no GET or login"
        yield f"A stand-in on {stand_in.host}:{stand_in.port} counts each {effect}."
    yield "{operation}, {key} and {number} are fresh for each operation.\n"

    rows = [["(first)", "sends a lone request", "1 operation"]]
    rows += [[name, check.description, _size(target, name)] for name, check in CHECKS.items()]
    yield table(["check", "does", "size"], rows, text_columns=3)
    yield "\nAn OPTIONS request shows whether the server is free. Nothing was sent or run."


def _content_lines(template: RequestTemplate) -> Iterator[str]:
    request = template.fill(Placeholders(), {}, None)  # With no values, every placeholder stays.
    for name, value in request.headers.items():
        yield f"  {name}: {value}"
    body = request.body.decode()
    yield f"  {unquote(body) if template.body_kind == 'form' else body}\n"


def _size(target: Target, name: CheckName) -> str:
    """Return how much a check would send, or why it would be skipped."""
    if need := unmet_need(target, name):
        return f"skipped: needs {need}"
    wait = rough_duration(repeats.expiry_wait(target.retention or 0))
    # Each failure header may need a control and a second try, besides its first trial.
    errors = 3 * len(target.failure_headers)
    hangups = len(failures.HANG_UP_AT)
    if target.provider:
        hangups += failures.IGNORED_ANSWERS
        errors += len(failures.PROVIDER_FAULTS)
    sizes = {
        "overlap": (
            f"{overlap.burst_rounds(target)} bursts of {target.copies}, then up to about "
            f"{overlap.most_timed_rounds(target)} single operations"
        ),
        "hangup": f"up to {2 * hangups} operations",
        "error": f"up to {errors} operations",
        # One more kill comes at rest, and another if the last one missed its request.
        "crash": f"up to {len(crash.KILL_AT) + 2} kills, with {target.restart_command}",
        "changed": "2 operations",
        "other": "2 operations",
        "near-keys": "up to 5 operations",
        "expiry": f"1 operation, and a wait of {wait}",
    }
    return sizes.get(name, "1 operation")
