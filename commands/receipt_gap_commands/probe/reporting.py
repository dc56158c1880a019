"""What a probe found, for a terminal, a program or CI; and what it would send."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from urllib.parse import unquote
from xml.etree import ElementTree

from receipt_gap_commands.probe import checks
from receipt_gap_commands.probe.checks import CHECKS
from receipt_gap_commands.probe.fitting import fitting_designs, fixes
from receipt_gap_commands.probe.session import Outcome
from receipt_gap_commands.probe.target import Target, Variant
from receipt_gap_commands.probe.trials import Trial
from receipt_gap_workflow.errors import inert
from receipt_gap_workflow.text import Json, counted, listed, table
from receipt_gap_workflow.units import rough_duration

SCOPE = "A probe can find a fault, and can never prove its absence."
_MOST_NAMED = 12


class Report:
    def __init__(self, outcomes: Mapping[str, Outcome]) -> None:
        self.outcomes = outcomes
        judged = {n: o for n, o in outcomes.items() if o.verdict in ("holds", "violated")}
        seen = {name: outcome.violations for name, outcome in judged.items()}
        self.fits = fitting_designs(seen)[:_MOST_NAMED]
        self.fixes = {name: fixes(name, seen, self.fits) for name in seen if seen[name]}
        self._forgets_keys = "duplicate" in seen.get("retry", ())

    @property
    def exit_code(self) -> int:
        verdicts = {outcome.verdict for outcome in self.outcomes.values()} - {"skipped"}
        return 1 if "violated" in verdicts else 0 if verdicts == {"holds"} else 3

    def as_json(self) -> Json:
        return {
            "checks": {
                name: {
                    "verdict": own.verdict,
                    "violations": own.violations,
                    "reason": _reason(own),
                    "needs": own.needs or None,
                    "operations": len(own.trials),
                    "evidence": [_trial_json(trial) for trial in _witnesses(own)],
                    "fixes": self.fixes.get(name, []),
                }
                for name, own in self.outcomes.items()
            },
            "designs": [fit.written for fit in self.fits],
            "scope": SCOPE,
        }

    def lines(self) -> Iterator[str]:
        rows = [
            [name, CHECKS[name].does, ": ".join(filter(None, (own.verdict, _reason(own))))]
            for name, own in self.outcomes.items()
        ]
        yield table(["check", "does", "verdict"], rows, text_columns=3)
        for name in self.fixes:
            yield from ("", *self._story(name))
        yield ""
        if self._forgets_keys:
            yield "If it keeps no keys at all, use `key: none`. If each node keeps its own:"
        if self.fits:
            yield f"Lab designs that fit what was seen: {', '.join(map(str, self.fits))}."
            yield "They differ where no check looked, so sweep them all as `receiver.design`."
        else:
            yield "No design of the lab's is shown to fit what was seen."
        yield SCOPE

    def _story(self, name: str) -> Iterator[str]:
        for trial in _witnesses(self.outcomes[name]):
            yield f"{name}: {listed(trial.violations)}, with {counted(trial.effects, 'effect')}"
            yield f"  operation {trial.operation}, key {trial.key}"
            steps = sorted(trial.steps)
            for (action, result), alike in groupby(steps, key=lambda step: step[1:]):
                times = [step.at - steps[0].at for step in alike]
                again = f" ({len(times)} times, to {times[-1]:.2f}s)" if times[1:] else ""
                yield f"  {times[0]:6.2f}s  {action} -> {result}{again}"
        for number, fix in enumerate(self.fixes[name]):
            yield f"  {'Or' if number else 'Fix'}: {fix}."

    def junit(self) -> bytes:
        kinds = {"violated": "failure", "inconclusive": "error", "skipped": "skipped"}
        return junit(
            {
                name: (
                    kinds.get(own.verdict),
                    _reason(own),
                    "\n".join(self._story(name)) if name in self.fixes else "",
                )
                for name, own in self.outcomes.items()
            }
        )


def junit(cases: Mapping[str, tuple[str | None, str, str]]) -> bytes:
    """Each case has the kind of its problem, if any, a message and the details."""
    kinds = [kind for kind, _, _ in cases.values()]
    counts = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {name: str(kinds.count(kind)) for name, kind in counts.items()}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", totals, name="probe", tests=str(len(cases)))
    for name, (kind, message, details) in cases.items():
        case = ElementTree.SubElement(suite, "testcase", classname="probe", name=name)
        if kind:
            ElementTree.SubElement(case, kind, message=inert(message)).text = details
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _reason(outcome: Outcome) -> str:
    return {
        "skipped": f"needs {outcome.needs}",
        "violated": ", ".join(outcome.violations),
        "inconclusive": outcome.doubt,
        "holds": outcome.remark,
    }[outcome.verdict]


def _witnesses(outcome: Outcome) -> list[Trial]:
    """The first trial to show each violation."""
    firsts = (
        next(t for t in outcome.trials if name in t.violations) for name in outcome.violations
    )
    return list(dict.fromkeys(firsts))


def _trial_json(trial: Trial) -> Json:
    steps = sorted(trial.steps)
    return {
        "operation": trial.operation,
        "key": trial.key,
        "violations": trial.violations,
        "effects": trial.effects,
        "steps": [
            {"seconds": round(at - steps[0].at, 3), "did": action, "got": result}
            for at, action, result in steps
        ],
    }


def plan_lines(target: Target) -> Iterator[str]:
    """From the templates, so that nothing from the environment is in it."""
    variants = {
        "": Variant(),
        "changed": Variant(changed=True),
        "other": Variant(principal=1),
        "error": Variant(fails=True),
    }
    for check, variant in variants.items():
        if not checks.unmet_need(target, check) or not check:
            method, _, headers, body = target.request(variant, 0, str)
            yield f"{f'For {check}' if check else 'The request'}: {method} {', '.join(target.urls)}"
            yield from (f"  {name}: {value}" for name, value in headers.items())
            yield f"  {unquote(body.decode()) if target.is_form else body.decode()}\n"
    url, command, *_ = target.effects
    yield f"Effects are counted by: {f'GET {url}' if url else command}"
    yield "{operation} and {key} are fresh UUIDs for each operation.\n"
    waits = rough_duration(checks.expiry_wait(target.retention or 0))
    sizes = {
        "overlap": f"{target.rounds} operations of {target.copies} copies, "
        f"and up to {checks.ROOM_TRIES} more",
        "hangup": f"up to {len(checks.HANG_UP_AT) + 1} operations",
        "crash": f"up to {len(checks.KILL_AT) + 1} kills, with {target.restart}",
        "changed": "2 operations",
        "other": "2 operations",
        "expiry": f"1 operation, and a wait of {waits}",
    }
    rows = [["(first)", "sends a lone request", "1 operation"]]
    for name, check_of in CHECKS.items():
        need = checks.unmet_need(target, name)
        size = f"skipped: needs {need}" if need else sizes.get(name, "1 operation")
        rows.append([name, check_of.does, size])
    yield table(["check", "does", "size"], rows, text_columns=3)
    yield "\nAn OPTIONS request shows whether the server is free. Nothing was sent or run."
