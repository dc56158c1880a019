"""What a probe would send. It is from the templates, so nothing from the environment is in it."""

from collections.abc import Iterator
from urllib.parse import unquote

from receipt_gap_commands.probe import checks, crashing, failing, racing, repeating
from receipt_gap_commands.probe.environment import Environment
from receipt_gap_commands.probe.target import PLAIN, Target, Template, Variant
from receipt_gap_workflow.text import table
from receipt_gap_workflow.units import rough_duration


def _request_lines(title: str, template: Template, place: str) -> Iterator[str]:
    _, _, headers, body, _ = template.filled(Environment(), {}, None)
    yield f"{title}: {place}"
    yield from (f"  {name}: {value}" for name, value in headers.items())
    yield f"  {unquote(body.decode()) if template.encoding == 'form' else body.decode()}\n"


def plan_lines(target: Target) -> Iterator[str]:
    for own, _ in target.before:
        yield from _request_lines("Before each operation", own, f"{own.method} {own.url}")
    variants = [("", PLAIN), ("changed", Variant(changed=True)), ("other", Variant(principal=1))]
    place = f"{target.plain.method} {', '.join(target.urls)}" if target.urls else str(target.send)
    for check, variant in (*variants, *(("error", Variant(fails=key)) for key in target.failing)):
        if not checks.unmet_need(target, check) or not check:
            title = f"For {check}" if check else "The request"
            yield from _request_lines(title, target.template(variant, 0), place)
    if target.signature:
        yield f"Each is signed in {target.signature.header}, as `{target.signature.format}`."
    if effects := target.effects:
        yield f"Effects are counted by: {f'GET {effects.url}' if effects.url else effects.command}"
    if target.provider:
        host, port, effect, *_ = target.provider.stand_in
        yield f"A stand-in on {host}:{port} counts each {effect or 'request that is no GET'}."
    yield "{operation}, {key} and {number} are fresh for each operation.\n"
    rounds = target.rounds or f"{racing.FEWEST_ROUNDS} to {racing.MOST_ROUNDS}"
    waits = rough_duration(repeating.expiry_wait(target.retention or 0))
    errors = len(target.failing) + len(failing.PROVIDERS_FAULTS) * bool(target.provider)
    sizes = {
        "overlap": f"{rounds} operations from {target.copies} connections, and a few more",
        "hangup": f"up to {2 * len(failing.HANG_UP_AT)} operations",
        "error": f"up to {errors + 2 * len(target.failing)} operations",
        "crash": f"up to {len(crashing.KILL_AT) + 2} kills, with {target.restart}",
        "changed": "2 operations",
        "other": "2 operations",
        "near-keys": "up to 5 operations",
        "expiry": f"1 operation, and a wait of {waits}",
    }
    rows = [["(first)", "sends a lone request", "1 operation"]]
    for name, check_of in checks.CHECKS.items():
        need = checks.unmet_need(target, name)
        size = f"skipped: needs {need}" if need else sizes.get(name, "1 operation")
        rows.append([name, check_of.does, size])
    yield table(["check", "does", "size"], rows, text_columns=3)
    yield "\nAn OPTIONS request shows whether the server is free. Nothing was sent or run."
