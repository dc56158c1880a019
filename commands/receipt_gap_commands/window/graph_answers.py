"""What `window` says of services with steps: a verdict for each effect."""

from collections.abc import Iterator

from receipt_gap.lab.machine import CheckedHarm
from receipt_gap.lab.systems import Finding, harms_in
from receipt_gap.service.worst.assessment import assess
from receipt_gap_commands.window.answers import (
    DECIDING_HARMS,
    VERDICT_WORDS,
    WORST_FIRST,
    break_lines,
    counterexample_lines,
    finite,
    finite_count,
    worst_of,
)
from receipt_gap_workflow import lab_wording
from receipt_gap_workflow.study.service.words import policy_text
from receipt_gap_workflow.study.settings import ServiceCase, Tick
from receipt_gap_workflow.text import Json, listed
from receipt_gap_workflow.units import time_text

_VERBS = {"duplicate": "repeat", "lost_work": "be confirmed without", "stale": "write a stale"}


class GraphAnswer:
    """The worst case of one policy in one setting whose receiver has steps."""

    max_safe_attempts = None

    def __init__(self, case: ServiceCase, tick: Tick) -> None:
        self.case, self._tick = case, tick
        self.description = policy_text(case.policy, tick)
        assessment = assess(case.setting.world, case.policy, deciding=DECIDING_HARMS)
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
        self._every_need = sorted({key for keys in self._needs.values() for key in keys})
        self.safe = worst_of(self._verdicts.values())

    def _keys(self, effect: str) -> list[str]:
        return list(dict.fromkeys(map(lab_wording.key_words, self._findings[effect])))

    def reason(self, with_times: bool = True) -> str:
        """Return the reason for the verdict, which names no times here."""
        if self.safe is None:
            return f"it is safe only at best. Give {lab_wording.needs_words(self._every_need)}"
        if not self.safe:
            harmed = ((harm, self._effects_with(harm)) for harm in DECIDING_HARMS)
            phrases = [f"{_VERBS[harm]} {effects}" for harm, effects in harmed if effects]
            return f"a job can {', or '.join(phrases)}"
        reason = "no job can have any effect twice, or be confirmed without one"
        if any(service.overwrites for service in self.case.setting.services):
            reason += ", or write over a newer value"
        if self.case.setting.tolerated:
            reason += ", apart from what is tolerated"
        if standing := self._effects_with("left_standing"):
            reason += f". A job that fails can still leave {standing} standing"
        return reason

    def _effects_with(self, harm: CheckedHarm) -> str:
        return listed([effect for effect in self._findings if (effect, harm) in self._possible])

    def as_json(self) -> Json:
        """Return this case as `--json` gives it."""
        services = {}
        for name, reach in self._worst.reaches.items():
            sends, span = finite_count(self._worst.most_sends[name]), finite(reach.span)
            seconds = None if span is None else float(span * (self._tick or 1))
            services[name] = {"most_sends": sends, "span": seconds}
        return {
            "setting": self.case.setting.label,
            "policy": self.case.policy.name,
            "safe": self.safe,
            "needs": self._every_need,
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

    def lines(self) -> Iterator[str]:
        """Yield what the user needs in order to act: each effect's verdict, the worst first."""
        if self.safe is False:
            yield from break_lines(self.case)
        for effect in sorted(self._verdicts, key=lambda e: WORST_FIRST.index(self._verdicts[e])):
            safe, keys = self._verdicts[effect], listed(self._keys(effect), "or")
            yield f"{effect}: {VERDICT_WORDS[safe].lower()} (key: {keys})"
            if safe is None and self.safe is False:  # or else the verdict has said it
                yield f"  Give {lab_wording.needs_words(self._needs[effect])}."
            counterexamples = lab_wording.counterexample_words(self._findings[effect])
            yield from (f"  {line}" for line in counterexample_lines(counterexamples))
        yield from lab_wording.lost_job_lines(self._worst.layers_that_lose_jobs())

    def details(self) -> Iterator[str]:
        """Yield what `--verbose` adds: the bounds for each service."""
        for name, reach in self._worst.reaches.items():
            sends, span = finite_count(self._worst.most_sends[name]), finite(reach.span)
            most = "any number" if sends is None else f"at most {sends:,}"
            within = "any time" if span is None else time_text(span, self._tick)
            yield f"Sends to {name} for one job: {most}, within {within}"
