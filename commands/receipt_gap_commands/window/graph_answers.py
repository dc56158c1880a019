"""What `window` says of services with steps: a verdict for each effect."""

from collections.abc import Iterator

from receipt_gap.lab.systems import Finding, harms_in
from receipt_gap.service.senders import Stack
from receipt_gap.service.worst.assessment import assess
from receipt_gap_commands.window.answers import (
    DECIDING_HARMS,
    VERDICT_WORDS,
    counterexample_lines,
    finite,
    finite_count,
    worst_of,
)
from receipt_gap_workflow import lab_wording
from receipt_gap_workflow.study.service.words import policy_text
from receipt_gap_workflow.study.settings import ServiceSetting, Tick
from receipt_gap_workflow.text import Json, listed
from receipt_gap_workflow.units import time_text


class GraphAnswer:
    """The worst case of one policy in one setting whose receiver has steps."""

    max_safe_attempts = None

    def __init__(self, setting: ServiceSetting, stack: Stack, tick: Tick) -> None:
        self._setting, self._stack, self._tick = setting, stack, tick
        assessment = assess(setting.world, stack, deciding=DECIDING_HARMS)
        self._worst = assessment.versions[0]
        self._findings: dict[str, list[Finding]] = {}
        for finding in assessment.findings:
            self._findings.setdefault(finding.effect, []).append(finding)
        self._verdicts = {
            effect: worst_of([assessment.is_free_of(effect, harm) for harm in DECIDING_HARMS])
            for effect in self._findings
        }
        self._possible = harms_in(assessment.findings)
        self._needs = {effect: assessment.needs_of(effect) for effect in self._findings}
        self.safe = worst_of(self._verdicts.values())

    def _keys(self, effect: str) -> list[str]:
        return list(dict.fromkeys(map(lab_wording.key_words, self._findings[effect])))

    def _what_can_go_wrong(self) -> str:
        phrases = []
        for harm, verb in (("duplicate", "repeat"), ("lost_work", "be confirmed without")):
            if effects := [name for name in self._findings if (name, harm) in self._possible]:
                phrases.append(f"{verb} {listed(effects)}")
        return ", or ".join(phrases)

    def as_json(self) -> Json:
        """Return this case as `--json` gives it."""
        services = {}
        for name, reach in self._worst.reaches.items():
            sends, span = finite_count(self._worst.most_sends[name]), finite(reach.span)
            seconds = None if span is None else float(span * (self._tick or 1))
            services[name] = {"most_sends": sends, "span": seconds}
        return {
            "setting": self._setting.label,
            "policy": self._stack.name,
            "safe": self.safe,
            "needs": sorted({key for keys in self._needs.values() for key in keys}),
            "loses_jobs": self._worst.layers_that_lose_jobs(),
            "unit": "seconds",
            "services": services,
            "effects": [
                {
                    "effect": effect,
                    "safe": safe,
                    "keys": self._keys(effect),
                    "needs": self._needs[effect],
                    "violations": lab_wording.counterexample_words(self._findings[effect]),
                }
                for effect, safe in self._verdicts.items()
            ],
        }

    def lines(self, in_full: bool) -> Iterator[str]:
        """Yield the lines to print. `in_full` adds the bounds for each service."""
        worst = listed([effect for effect, safe in self._verdicts.items() if safe is self.safe])
        yield {
            True: "SAFE: no job can have any effect twice, or be confirmed without one.",
            False: f"UNSAFE: a job can {self._what_can_go_wrong()}.",
            None: f"UNKNOWN: it is safe only at best for {worst}.",
        }[self.safe]
        described = policy_text(self._stack, self._tick)
        yield f"{self._setting.label}, {self._stack.name}: {described}"
        for effect, safe in self._verdicts.items():
            yield f"{effect}: {VERDICT_WORDS[safe]} (key: {listed(self._keys(effect), 'or')})"
            if safe is None:
                yield f"  Give {lab_wording.needs_words(self._needs[effect])}."
            counterexamples = lab_wording.counterexample_words(self._findings[effect])
            yield from (f"  {line}" for line in counterexample_lines(counterexamples))
        yield from lab_wording.lost_job_lines(self._worst.layers_that_lose_jobs())
        if not in_full:
            return
        for name, reach in self._worst.reaches.items():
            sends, span = finite_count(self._worst.most_sends[name]), finite(reach.span)
            most = "any number" if sends is None else f"at most {sends:,}"
            within = "any time" if span is None else time_text(span, self._tick)
            yield f"Sends to {name} for one job: {most}, within {within}"
