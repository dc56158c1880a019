"""What a probe found, for a terminal, a program or CI."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from receipt_gap_commands.probe import verdicts
from receipt_gap_commands.probe.checks import CHECKS
from receipt_gap_commands.probe.environment import FRESH
from receipt_gap_commands.probe.fitting import fitting_designs, fixes
from receipt_gap_commands.probe.provider import KEY_WORDS, key_habit
from receipt_gap_commands.probe.session import QUOTES, Outcome, Session
from receipt_gap_commands.probe.trials import Trial
from receipt_gap_commands.probe.verdicts import SCOPE
from receipt_gap_workflow.text import Json, counted, listed, table
from receipt_gap_workflow.units import rough_duration

_MOST_NAMED = 12


class Report:
    def __init__(self, outcomes: Mapping[str, Outcome], session: Session) -> None:
        self.outcomes, self._session = outcomes, session
        judged = {n: o for n, o in outcomes.items() if o.verdict in ("holds", "violated")}
        seen = {name: outcome.violations for name, outcome in judged.items()}
        own_advice = {name: _own_advice(own) for name, own in judged.items() if own.violations}
        may_roll_back = not (session.has_effect_outlived_error or session.target.provider)
        is_of_the_lab = not any(own_advice.values())
        self.fits = fitting_designs(seen, may_roll_back)[:_MOST_NAMED] if is_of_the_lab else []
        self._forgets_keys = "duplicate" in seen.get("retry", ())
        self.fixes = {
            name: own or [*self._first_advice(name), *fixes(name, seen, self.fits)]
            for name, own in own_advice.items()
        }
        trials = (trial for own in outcomes.values() for trial in own.trials)
        accounts = [own.account for own in (session.lone, *trials) if own.is_one_request]
        self._provider_key = session.target.provider and key_habit([*filter(None, accounts)])

    def _first_advice(self, name: str) -> Iterator[str]:
        if "stuck" in self.outcomes[name].violations:
            yield (
                "give each claim a lease, or a shorter lease, so that it lapses within `patience` "
                f"({rough_duration(self._session.target.patience)}); to keep a longer one, raise "
                "`patience`, and see what a retry does once it has lapsed"
            )
        if name == "retry" and self._forgets_keys and self._session.target.may_want_quotes:
            yield QUOTES

    @property
    def exit_code(self) -> int:
        return verdicts.exit_code(outcome.verdict for outcome in self.outcomes.values())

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
            "provider_key": self._provider_key,
            "watched_seconds": round(self._session.watched_seconds, 3),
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
        target = self._session.target
        if target.provider and self._provider_key:
            yield KEY_WORDS[self._provider_key]
            if others := target.environment.shown(", ".join(sorted(target.provider.others))):
                yield f"It gave its usual answer to these too, and counted nothing: {others}."
        counts = "Every operation was" if self._session.counts_by_operation else "All effects were"
        watched = rough_duration(self._session.watched_seconds)
        yield f"{counts} counted again at the end; the last was watched for {watched}."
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
            yield f"  operation {trial.ids['operation']}, key {trial.ids['key']}"
            steps = sorted(trial.steps)
            for (action, result), alike in groupby(steps, key=lambda step: step[1:]):
                times = [step.at - steps[0].at for step in alike]
                again = f" ({len(times)} times, to {times[-1]:.2f}s)" if times[1:] else ""
                yield f"  {times[0]:6.2f}s  {action} -> {result}{again}"
        for number, fix in enumerate(self.fixes[name]):
            yield f"  {'Or' if number else 'Fix'}: {fix}."

    def junit(self) -> bytes:
        stories = {name: "\n".join(self._story(name)) for name in self.fixes}
        each = self.outcomes.items()
        return verdicts.junit({n: (o.verdict, _reason(o), stories.get(n, "")) for n, o in each})


def _own_advice(outcome: Outcome) -> list[str]:
    """For faults that no design of the lab's has."""
    if outcome.advice:
        return [outcome.advice]
    advice = []
    if "no_replay" in outcome.violations:
        advice.append(
            "answer a finished key with its first result, or the caller never learns that the "
            "work was done; if refusing is the contract, add `repeats: refused`"
        )
    for trial in _witnesses(outcome):
        if trial.renamed and trial.violations == ["wrong_replay"]:
            advice.append(
                f"replay the first result, whose {trial.renamed} was another; if that may differ, "
                "list the fields that may not in `same`"
            )
    return advice


def _reason(outcome: Outcome) -> str:
    return {
        "skipped": f"needs {outcome.needs}",
        "violated": ", ".join(outcome.violations) + (f" ({outcome.named})" * bool(outcome.named)),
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
        **{name: trial.ids[name] for name in FRESH},
        "violations": trial.violations,
        "effects": trial.effects,
        "steps": [
            {"seconds": round(at - steps[0].at, 3), "did": action, "got": result}
            for at, action, result in steps
        ],
    }
