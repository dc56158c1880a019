"""The report of a probe of a service, as text for a terminal, as JSON and as JUnit XML."""

from collections.abc import Iterator
from itertools import groupby

from receipt_gap_commands.probe import verdicts
from receipt_gap_commands.probe.advice import advise
from receipt_gap_commands.probe.checks.catalog import CHECKS
from receipt_gap_commands.probe.placeholders import GENERATED_NAMES
from receipt_gap_commands.probe.provider import ProviderKey
from receipt_gap_commands.probe.session import CheckResult, ProbeResult
from receipt_gap_commands.probe.trials import LogEntry, Trial
from receipt_gap_commands.probe.verdicts import DISCLAIMER, CheckName, Diagnosis, JUnitCase, Verdict
from receipt_gap_workflow.text import Json, counted, listed, table
from receipt_gap_workflow.units import rough_duration

_PROVIDER_KEY_SENTENCES = {
    ProviderKey.NONE: "The provider got no key.",
    ProviderKey.CHANGED: "The provider's key changed across retries.",
    ProviderKey.SAME: "The provider's key stayed the same across retries.",
    ProviderKey.UNREPEATED: (
        "The provider got a key, and no call came twice to show whether it changes."
    ),
}


class ProbeReport:
    """A probe's result with its advice, ready to print."""

    def __init__(self, result: ProbeResult) -> None:
        self._result = result
        self._advice = advise(result)
        self.exit_code = verdicts.exit_code(check.verdict for check in result.checks.values())

    def as_json(self) -> Json:
        """Return what `--json` prints."""
        checks = {
            name: {
                "verdict": check.verdict,
                "violations": check.violations,
                "reason": _reason(check),
                "needs": check.unmet_need or None,
                "operations": len(check.trials),
                "evidence": [_trial_json(trial) for trial in check.evidence],
                "fixes": self._advice.fixes.get(name, []),
            }
            for name, check in self._result.checks.items()
        }
        return {
            "checks": checks,
            "designs": [design.as_json() for design in self._advice.designs],
            "provider_key": self._result.provider_key,
            "watched_seconds": round(self._result.watched_seconds, 3),
            "scope": DISCLAIMER,
        }

    def lines(self) -> Iterator[str]:
        """Yield a table of the verdicts, the evidence for each violation, and a summary."""
        rows = [
            [name, CHECKS[name].description, verdicts.verdict_text(check.verdict, _reason(check))]
            for name, check in self._result.checks.items()
        ]
        yield table(["check", "does", "verdict"], rows, text_columns=3)
        for name in self._advice.fixes:
            yield ""
            yield from self._violation_lines(name)
        yield ""
        yield from self._summary_lines()

    def junit(self) -> bytes:
        """Return what `--junit` writes."""
        cases = [
            JUnitCase(name, check.verdict, _reason(check), "\n".join(self._violation_lines(name)))
            for name, check in self._result.checks.items()
        ]
        return verdicts.junit_xml(cases)

    def _violation_lines(self, name: CheckName) -> Iterator[str]:
        """Yield the event logs that show a check's violations, and then the fixes."""
        for trial in self._result.checks[name].evidence:
            yield f"{name}: {listed(trial.violations)}, with {counted(trial.effects, 'effect')}"
            yield f"  operation {trial.ids['operation']}, key {trial.ids['key']}"
            runs = groupby(_timeline(trial), key=lambda entry: (entry.action, entry.result))
            for (action, result), entries in runs:
                times = [entry.at for entry in entries]
                repeats = f" ({len(times)} times, to {times[-1]:.2f}s)" if len(times) > 1 else ""
                yield f"  {times[0]:6.2f}s  {action} -> {result}{repeats}"
        for number, fix in enumerate(self._advice.fixes.get(name, [])):
            yield f"  {'Or' if number else 'Fix'}: {fix}."

    def _summary_lines(self) -> Iterator[str]:
        result, target = self._result, self._result.target
        if target.provider and result.provider_key:
            yield _PROVIDER_KEY_SENTENCES[result.provider_key]
            others = target.placeholders.redact(", ".join(sorted(target.provider.other_requests)))
            if others:
                yield f"It gave its usual answer to these too, and counted nothing: {others}."
        subject = "Every operation was" if result.counts_by_operation else "All effects were"
        watched = rough_duration(result.watched_seconds)
        yield f"{subject} counted again at the end; the last was watched for {watched}."
        if self._advice.forgets_keys:
            yield "If it keeps no keys at all, use `key: none`. If each node keeps its own:"
        if designs := self._advice.designs:
            yield f"Lab designs that fit what was seen: {', '.join(map(str, designs))}."
            yield "They differ where no check looked, so sweep them all as `receiver.design`."
        else:
            yield "No design of the lab's is shown to fit what was seen."
        yield DISCLAIMER


def _reason(check: CheckResult) -> str:
    match check.verdict:
        case Verdict.SKIPPED:
            return f"needs {check.unmet_need}"
        case Verdict.INCONCLUSIVE:
            return check.doubt
        case Verdict.HOLDS:
            return check.caveat
        case Verdict.VIOLATED:
            reason = ", ".join(check.violations)
            if check.diagnosis is Diagnosis.RECORDS_LOST_ON_RESTART:
                reason += " (its records do not survive a restart)"
            return reason


def _timeline(trial: Trial) -> list[LogEntry]:
    """Return a trial's log in order, with times in seconds from its first entry."""
    entries = sorted(trial.log)
    return [entry._replace(at=entry.at - entries[0].at) for entry in entries]


def _trial_json(trial: Trial) -> Json:
    return {
        **{name: trial.ids[name] for name in GENERATED_NAMES},
        "violations": trial.violations,
        "effects": trial.effects,
        "steps": [
            {"seconds": round(entry.at, 3), "did": entry.action, "got": entry.result}
            for entry in _timeline(trial)
        ],
    }
