"""The report of `probe-client`, as text for a terminal, as JSON and as JUnit XML."""

from collections.abc import Iterator, Mapping

import yaml

from receipt_gap_commands.probe import verdicts
from receipt_gap_commands.probe.client.policy import infer_policy
from receipt_gap_commands.probe.client.runs import MAX_SENDS, ClientRun
from receipt_gap_commands.probe.verdicts import DISCLAIMER, JUnitCase, Verdict, Violation
from receipt_gap_workflow.text import Json, table
from receipt_gap_workflow.units import rough_duration

_MAX_WAITS_SHOWN = 5
_FIXES = {
    Violation.DUPLICATE: (
        "make one key for the operation, outside every retry loop, and send it each time"
    ),
    Violation.ENDLESS: "give it a limit on attempts, or a deadline",
}


class ClientReport:
    """A client's runs with the policy that they imply, ready to print."""

    def __init__(self, runs: Mapping[str, ClientRun], patience: float) -> None:
        self._runs = runs
        self._patience = patience
        self._policy = infer_policy(runs)
        self.exit_code = verdicts.exit_code(run.verdict for run in runs.values())

    def as_json(self) -> Json:
        """Return what `--json` prints."""
        checks = {
            name: {
                "verdict": run.verdict,
                "violations": run.violations,
                "reason": self._reason(run),
                "sends": len(run.calls),
                "keys": _count_keys(run),
                "key_of_each_send": run.keys,
                "waits": [round(wait, 3) for wait in run.waits],
                "stopped": run.was_stopped,
                "fixes": [_FIXES[violation] for violation in run.violations],
            }
            for name, run in self._runs.items()
        }
        return {"checks": checks, "policy": self._policy, "scope": DISCLAIMER}

    def lines(self) -> Iterator[str]:
        """Yield a table of the runs, a fix for each kind of violation, and the policy."""
        rows = [
            [
                run.fault.description,
                len(run.calls),
                _count_keys(run) or "none",
                _waits_text(run),
                verdicts.verdict_text(run.verdict, self._reason(run)),
            ]
            for run in self._runs.values()
        ]
        yield table(["the stand-in", "sends", "keys", "waits", "verdict"], rows, text_columns=5)
        yield ""
        violations = [violation for run in self._runs.values() for violation in run.violations]
        for violation in dict.fromkeys(violations):
            yield f"Fix for {violation}: {_FIXES[violation]}."
        yield "As a study's policy. Its waits are one sample, and show no jitter:"
        yield "policies:"
        policy = yaml.safe_dump(self._policy, default_flow_style=True, sort_keys=False, width=10**6)
        yield f"  - {policy.strip()}"
        if not any(call.has_disconnected for call in self._runs["hang"].calls):
            yield "It was not seen to time out, so add its `timeout`."
        yield DISCLAIMER

    def junit(self) -> bytes:
        """Return what `--junit` writes."""
        cases = [
            JUnitCase(name, run.verdict, self._reason(run), _waits_text(run))
            for name, run in self._runs.items()
        ]
        return verdicts.junit_xml(cases)

    def _reason(self, run: ClientRun) -> str:
        if run.verdict is not Verdict.INCONCLUSIVE:
            details = {
                Violation.DUPLICATE: f"sent again with {'no' if None in run.keys else 'a new'} key",
                Violation.ENDLESS: f"stopped after {MAX_SENDS} sends",
            }
            return ", ".join(f"{violation} ({details[violation]})" for violation in run.violations)
        if not run.calls:
            return "it sent nothing"
        activity = "retrying, so it is endless or slow" if run.waits else "waiting"
        return f"stopped after {rough_duration(self._patience)}, still {activity}; raise --patience"


def _count_keys(run: ClientRun) -> int:
    return len(set(run.keys) - {None})


def _waits_text(run: ClientRun) -> str:
    shown = [rough_duration(round(wait, 3)) for wait in run.waits[:_MAX_WAITS_SHOWN]]
    if len(run.waits) > _MAX_WAITS_SHOWN:
        shown.append("...")
    return ", ".join(shown)
