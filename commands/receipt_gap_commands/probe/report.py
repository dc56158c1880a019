"""The report of a probe of a service, as text for a terminal, as JSON and as JUnit XML."""

from collections.abc import Iterator
from itertools import groupby

from receipt_gap_commands.probe import verdicts
from receipt_gap_commands.probe.advice import fixes_for
from receipt_gap_commands.probe.checks.catalog import CHECKS, REDELIVERY_HINT
from receipt_gap_commands.probe.key_fields import setting_for
from receipt_gap_commands.probe.lab_designs import fitting_designs
from receipt_gap_commands.probe.placeholders import GENERATED_NAMES
from receipt_gap_commands.probe.provider import ProviderKey, classify_keys, overlooked_key
from receipt_gap_commands.probe.session import CheckResult, ProbeSession
from receipt_gap_commands.probe.trials import LogEntry, Trial
from receipt_gap_commands.probe.verdicts import (
    DISCLAIMER,
    CheckName,
    Diagnosis,
    JUnitCase,
    Verdict,
    Violation,
    wrapped,
)
from receipt_gap_workflow.text import Json, counted, listed, table
from receipt_gap_workflow.units import rough_duration

_STEPS_AT_EACH_END = 4
_PROVIDER_KEY_SENTENCES = {
    ProviderKey.NONE: "The provider got no key in {place}.",
    ProviderKey.CHANGED: "The provider's key changed across retries.",
    ProviderKey.SAME: "The provider's key stayed the same across retries.",
    ProviderKey.UNREPEATED: (
        "The provider got a key, and no call came twice to show whether it changes."
    ),
}


class ProbeReport:
    """A probe's result with its advice, ready to print."""

    def __init__(self, session: ProbeSession) -> None:
        self._session = session
        self._provider_key = (
            classify_keys(session.provider_accounts) if session.target.provider else None
        )
        self._fixes = {
            name: fixes_for(session, name)
            for name, check in session.checks.items()
            if check.violations
        }
        self.exit_code = verdicts.exit_code(check.verdict for check in session.checks.values())

    def as_json(self) -> Json:
        """Return what `--json` prints."""
        checks = {
            name: {
                "verdict": check.verdict,
                "violations": check.violations,
                "reason": self._reason(check),
                "needs": check.unmet_need or None,
                "operations": len(check.trials),
                "evidence": [_trial_json(trial) for trial in check.evidence],
                "fixes": self._fixes.get(name, []),
            }
            for name, check in self._session.checks.items()
        }
        return {
            "checks": checks,
            "designs": fitting_designs(self._session),
            "provider_key": self._provider_key,
            "watched_seconds": round(self._session.watched_seconds, 3),
            "scope": DISCLAIMER,
        }

    def headline(self) -> str:
        """Return one line that names the checks which did not hold."""
        failures = [
            f"{name} is {_verdict_cell(check)}"
            for name, check in self._session.checks.items()
            if check.verdict in (Verdict.VIOLATED, Verdict.INCONCLUSIVE)
        ]
        return "; ".join(failures)

    def lines(self, lists_skipped: bool = True) -> Iterator[str]:
        """Yield a table of the verdicts, their reasons, each violation's evidence and a summary."""
        checks = self._session.checks
        rows = [
            [name, CHECKS[name].description, _verdict_cell(check)]
            for name, check in checks.items()
            if lists_skipped or check.verdict is not Verdict.SKIPPED
        ]
        yield table(["check", "does", "verdict"], rows, text_columns=3)
        notes = [
            f"{name}: {note}." for name, check in checks.items() if (note := self._note(check))
        ]
        if notes:
            yield ""
            yield from map(wrapped, notes)
        for name in self._fixes:
            yield ""
            yield from self._violation_lines(name)
        yield ""
        yield from map(wrapped, self._summary_lines())

    def junit(self) -> bytes:
        """Return what `--junit` writes."""
        cases = [
            JUnitCase(
                name, check.verdict, self._reason(check), "\n".join(self._violation_lines(name))
            )
            for name, check in self._session.checks.items()
        ]
        return verdicts.junit_xml(cases)

    def _violation_lines(self, name: CheckName) -> Iterator[str]:
        """Yield the event logs that show a check's violations, and then the fixes."""
        for trial in self._session.checks[name].evidence:
            yield f"{name}: {listed(trial.violations)}, with {counted(trial.effects, 'effect')}"
            yield f"  operation {trial.ids['operation']}, key {trial.ids['key']}"
            yield from _timeline_lines(trial)
        for number, fix in enumerate(self._fixes.get(name, [])):
            yield wrapped(f"{'Or' if number else 'Fix'}: {fix}.", indent="  ")

    def _summary_lines(self) -> Iterator[str]:
        session, target = self._session, self._session.target
        if target.provider and self._provider_key:
            yield _PROVIDER_KEY_SENTENCES[self._provider_key].format(
                place=target.provider.stand_in.key_place
            )
            path = overlooked_key(session.provider_accounts)
            if path and self._provider_key is ProviderKey.NONE:
                setting, value = setting_for(target.placeholders.redact(path))
                yield (
                    f"{value} stayed the same across retries. If that is the key, add "
                    f"`{setting}: {value}` to `provider`."
                )
            others = target.placeholders.redact(", ".join(sorted(target.provider.other_requests)))
            if others:
                yield f"It gave its usual answer to these too, and counted nothing: {others}."
        subject = "Every operation was" if session.counts_by_operation else "All effects were"
        watched = rough_duration(session.watched_seconds)
        yield f"{subject} counted again at the end; the last was watched for {watched}."
        yield DISCLAIMER

    def _reason(self, check: CheckResult) -> str:
        """Return all that there is to say about a verdict, as one text."""
        summary, note = _violations_or_need(check), self._note(check)
        return f"{summary} ({note})" if summary and note else summary or note

    def _note(self, check: CheckResult) -> str:
        """Return what a verdict rests on, where that is too long for the table."""
        if check.verdict is Verdict.INCONCLUSIVE:
            return check.doubt
        if check.verdict is Verdict.HOLDS:
            return check.caveat
        if check.diagnosis is Diagnosis.RECORDS_LOST_ON_RESTART:
            return "its records do not survive a restart"
        patience = rough_duration(self._session.target.patience)
        notes = []
        if Violation.STUCK in check.violations and not check.diagnosis:
            notes.append(f"retries got nowhere for {patience}; `patience` must exceed any lease")
        if trial := check.witnesses.get(Violation.LOST_WORK):
            waited = rough_duration(trial.watched_seconds)
            notes.append(f"no effect came in the {waited} that the probe waited")
            if self._session.is_asynchronous:
                notes.append(REDELIVERY_HINT)
        return "; ".join(notes)


def _violations_or_need(check: CheckResult) -> str:
    """Return a check's violations, or what it needs in order to run."""
    return f"needs {check.unmet_need}" if check.unmet_need else ", ".join(check.violations)


def _verdict_cell(check: CheckResult) -> str:
    return verdicts.verdict_text(check.verdict, _violations_or_need(check))


def _timeline(trial: Trial) -> list[LogEntry]:
    """Return a trial's log in order, with times in seconds from its first entry."""
    entries = sorted(trial.log)
    return [entry._replace(at=entry.at - entries[0].at) for entry in entries]


def _timeline_lines(trial: Trial) -> list[str]:
    """Return a line for each run of equal steps in a trial. A long log loses its middle."""
    lines = []
    runs = groupby(_timeline(trial), key=lambda entry: (entry.action, entry.result))
    for (action, result), entries in runs:
        times = [entry.at for entry in entries]
        repeats = f" ({len(times)} times, to {times[-1]:.2f}s)" if len(times) > 1 else ""
        lines.append(f"  {times[0]:6.2f}s  {action} -> {result}{repeats}")
    if len(middle := lines[_STEPS_AT_EACH_END:-_STEPS_AT_EACH_END]) > 1:
        lines[_STEPS_AT_EACH_END:-_STEPS_AT_EACH_END] = [f"      ...  {len(middle)} more steps"]
    return lines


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
