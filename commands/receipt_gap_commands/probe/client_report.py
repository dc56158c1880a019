"""What probe-client found."""

from collections.abc import Iterator, Mapping

import yaml

from receipt_gap_commands.probe import verdicts
from receipt_gap_commands.probe.client import MOST_SENDS, Seen
from receipt_gap_commands.probe.client_policy import policy_of
from receipt_gap_workflow.text import Json, table
from receipt_gap_workflow.units import rough_duration

_MOST_WAITS_SHOWN = 5
_FIXES = {
    "duplicate": "make one key for the operation, outside every retry loop, and send it each time",
    "endless": "give it a limit on attempts, or a deadline",
}


class ClientReport:
    def __init__(self, seen: Mapping[str, Seen], patience: float) -> None:
        self._seen, self._patience, self._policy = seen, rough_duration(patience), policy_of(seen)

    @property
    def exit_code(self) -> int:
        return verdicts.exit_code(own.verdict for own in self._seen.values())

    def _reason(self, own: Seen) -> str:
        words = {
            "duplicate": f"sent again with {'no' if None in own.keys else 'a new'} key",
            "endless": f"stopped after {MOST_SENDS} sends",
        }
        if own.verdict != "inconclusive":
            return ", ".join(f"{name} ({words[name]})" for name in own.violations)
        if not own.calls:
            return "it sent nothing"
        doing = "retrying, so it is endless or slow" if own.waits else "waiting"
        return f"stopped after {self._patience}, still {doing}; raise --patience"

    def as_json(self) -> Json:
        checks = {
            name: {
                "verdict": own.verdict,
                "violations": own.violations,
                "reason": self._reason(own),
                "sends": len(own.calls),
                "keys": _distinct_keys(own),
                "key_of_each_send": own.keys,
                "waits": [round(wait, 3) for wait in own.waits],
                "stopped": own.was_stopped,
                "fixes": [_FIXES[violation] for violation in own.violations],
            }
            for name, own in self._seen.items()
        }
        return {"checks": checks, "policy": self._policy, "scope": verdicts.SCOPE}

    def lines(self) -> Iterator[str]:
        rows = [
            [
                own.fault.does,
                len(own.calls),
                _distinct_keys(own) or "none",
                _waits_text(own),
                ": ".join(filter(None, (own.verdict, self._reason(own)))),
            ]
            for own in self._seen.values()
        ]
        yield table(["the stand-in", "sends", "keys", "waits", "verdict"], rows, text_columns=5)
        yield ""
        found = {name: None for own in self._seen.values() for name in own.violations}
        yield from (f"Fix for {name}: {_FIXES[name]}." for name in found)
        yield "As a study's policy. Its waits are one sample, and show no jitter:"
        yield "policies:"
        flow = yaml.safe_dump(self._policy, default_flow_style=True, sort_keys=False, width=10**6)
        yield f"  - {flow.strip()}"
        if not any(call.was_left for call in self._seen["hang"].calls):
            yield "It was not seen to time out, so add its `timeout`."
        yield verdicts.SCOPE

    def junit(self) -> bytes:
        each = self._seen.items()
        return verdicts.junit({n: (o.verdict, self._reason(o), _waits_text(o)) for n, o in each})


def _distinct_keys(own: Seen) -> int:
    return len(set(own.keys) - {None})


def _waits_text(own: Seen) -> str:
    shown = [rough_duration(round(wait, 3)) for wait in own.waits[:_MOST_WAITS_SHOWN]]
    return ", ".join(shown + ["..."] * (len(own.waits) > _MOST_WAITS_SHOWN))
