"""The report of `probe-client`, as text for a terminal, as JSON and as JUnit XML."""

from collections.abc import Iterator
from shlex import quote

import yaml

from receipt_gap_commands.main import option_name
from receipt_gap_commands.probe import verdicts
from receipt_gap_commands.probe.client.policy import infer_policy
from receipt_gap_commands.probe.client.runs import MAX_SENDS, ClientResult, ClientRun, KeyProblem
from receipt_gap_commands.probe.key_fields import setting_for
from receipt_gap_commands.probe.placeholders import Placeholders
from receipt_gap_commands.probe.verdicts import DISCLAIMER, JUnitCase, Violation, wrapped
from receipt_gap_workflow.text import Json, table
from receipt_gap_workflow.units import rough_duration

_MAX_WAITS_SHOWN = 5
_MAX_NAMES_SHOWN = 3
_FIXES = {
    Violation.DUPLICATE: (
        "make one key for the operation, outside every retry loop, and send it each time"
    ),
    Violation.WRONG_REPLAY: "make a new key for each operation",
    Violation.ENDLESS: "give it a limit on attempts, or a deadline",
}


class ClientReport:
    """A client's runs with the policy that they imply, ready to print."""

    def __init__(self, result: ClientResult) -> None:
        self._result = result
        self._runs = runs = result.runs
        self._policy = infer_policy(runs)
        routes = (call.route for run in runs.values() for call in run.calls)
        self._judged_routes = list(dict.fromkeys(routes))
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
        return {
            "checks": checks,
            "judged": self._judged_routes,
            "notes": list(self._notes()),
            "policy": self._policy,
            "scope": DISCLAIMER,
        }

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
        yield from map(wrapped, self._notes())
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
        notes = list(self._notes())
        cases = [
            JUnitCase(name, run.verdict, self._reason(run), "\n".join([_waits_text(run), *notes]))
            for name, run in self._runs.items()
        ]
        return verdicts.junit_xml(cases)

    def _notes(self) -> Iterator[str]:
        """Yield what was judged, and what the comparison of the runs showed about the key."""
        result, runs = self._result, self._runs.values()
        yield f"Judged: {_names_text(self._judged_routes)}."
        if others := sorted(set().union(*(run.other_requests for run in runs))):
            yield f"Not judged, and given no fault: {_names_text(others)}."
        if not any(map(_count_keys, runs)):
            yield f"No key came in {result.stand_in.key_place}."
        if result.possible_keys:
            setting, value = setting_for(Placeholders().redact(result.possible_keys[0]))
            yield (
                f"{_names_text(result.possible_keys)} stayed the same across retries, and was new "
                f"in each run. If the server takes {value} as the key, add "
                f"{option_name(setting)} {quote(value)}."
            )
        if changes := sorted({part for run in runs for part in run.changes_under_one_key}):
            yield (
                f"Retries kept their key, but changed {_names_text(changes)}. A server that "
                "compares requests would refuse them, or do the work again. Build the request "
                "once, outside every retry loop."
            )
        sharing = [run for run in runs if run.key_problem in (KeyProblem.SHARED, KeyProblem.REUSED)]
        if sharing:
            which = "every run" if len(sharing) == len(runs) else "more than one run"
            yield (
                f"The same key came in {which}. A server would take each later operation under it "
                "for a repeat of the first, and would replay or refuse it without doing it."
            )
            if sharing[0].key_problem is KeyProblem.SHARED:
                yield (
                    "If the key is made from an ID that the command is given, pass {operation} as "
                    "that ID, which is new in each run."
                )

    def _reason(self, run: ClientRun) -> str:
        if run.violations:
            details = {
                Violation.DUPLICATE: f"sent again with {'no' if None in run.keys else 'a new'} key",
                Violation.WRONG_REPLAY: "another operation's key",
                Violation.ENDLESS: f"stopped after {MAX_SENDS} sends",
            }
            return ", ".join(f"{violation} ({details[violation]})" for violation in run.violations)
        if not run.calls:
            return "it sent nothing"
        if run.was_stopped:
            activity = "retrying, so it is endless or slow" if run.waits else "waiting"
            patience = rough_duration(self._result.patience)
            return f"stopped after {patience}, still {activity}; raise --patience"
        if run.key_problem is KeyProblem.ELSEWHERE:
            return "its key may be elsewhere"
        if run.key_problem:
            return "other runs had the same key"
        if run.changes_under_one_key:
            return "the request changed"
        return "" if run.waits else "it did not retry"


def _names_text(names: list[str]) -> str:
    """List the first few of some names that came from the client, in a form safe to print."""
    more = " and others" if len(names) > _MAX_NAMES_SHOWN else ""
    return Placeholders().redact(", ".join(names[:_MAX_NAMES_SHOWN]) + more)


def _count_keys(run: ClientRun) -> int:
    return len(set(run.keys) - {None})


def _waits_text(run: ClientRun) -> str:
    shown = [rough_duration(round(wait, 3)) for wait in run.waits[:_MAX_WAITS_SHOWN]]
    if len(run.waits) > _MAX_WAITS_SHOWN:
        shown.append("...")
    return ", ".join(shown)
