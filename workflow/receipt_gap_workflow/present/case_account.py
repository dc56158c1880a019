"""What a user needs to know of one case in order to act, as the terminal and the report say it."""

from collections.abc import Iterator
from typing import NamedTuple

from receipt_gap_workflow.harms import HARM_OF_FIGURE, STALE, Harm
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.overview import (
    MEDIAN_RECOVERY,
    CaseRow,
    Figure,
    Overview,
    ShownLimit,
)
from receipt_gap_workflow.present.premises import premises
from receipt_gap_workflow.stats.verdicts import Verdict
from receipt_gap_workflow.study.analyses import possibilities
from receipt_gap_workflow.study.measures import CONFIRMED_LATENCIES, NOT_RECOVERED
from receipt_gap_workflow.study.possible import Possible
from receipt_gap_workflow.text import first_few, listed
from receipt_gap_workflow.units import rough_duration

ANY_EFFECT = "any"
_MOST_KEYS = 6
_POSSIBLE_WORDS = {
    Possible.YES: "yes",
    Possible.IF_UNSTATED: "by an unstated fault",
    Possible.UNKNOWN: "unknown",
    Possible.NO: "no",
}
_UNSTATED_WORDS = {
    Possible.IF_UNSTATED: "The study gives no chance to",
    Possible.UNKNOWN: "To settle what is unknown, state",
}


class HarmLine(NamedTuple):
    """One harm to one effect, or to the job as a whole, in words."""

    effect: str  # empty if the case has only one
    harm: str
    rate: str  # with its interval
    possible: str  # the checker's answer
    limit: str
    verdict: Verdict | None  # on the limit
    was_seen: bool


class CaseAccount:
    """Words one case's harms, limits, latency and load."""

    def __init__(self, overview: Overview, row: CaseRow) -> None:
        self._overview, self._row = overview, row
        self._other_limits = list(row.limits)
        answers = possibilities(row.case).items()
        self._possibilities = {
            key: each for key, each in answers if key not in row.setting.tolerated
        }
        self.harms = list(self._harm_lines())

    def _harm_lines(self) -> Iterator[HarmLine]:
        """Yield a line for each effect's harms, and one for the job's where that adds something."""
        row = self._row
        effects = row.effects if len(row.effects) > 1 else {}
        overwriting = {effect for service in row.setting.services for effect in service.overwrites}
        for effect, rates in effects.items():
            for measure, figure in rates.items():
                if measure == STALE.rate and effect not in overwriting:
                    continue
                if (effect, HARM_OF_FIGURE[measure].name) not in row.setting.tolerated:
                    yield self._harm_line(effect, measure, figure)
        for measure in self._overview.study.harm_figures:
            harm = HARM_OF_FIGURE[measure].name
            tolerated = sum(name == harm for _, name in row.setting.tolerated)
            if tolerated and tolerated == len(row.setting.effects):
                continue
            line = self._harm_line("", measure, row.figures[measure])
            if not effects:
                yield line
            elif line.limit or (line.was_seen and not HARM_OF_FIGURE[measure].harms_an_effect):
                yield line._replace(effect=ANY_EFFECT)

    def _harm_line(self, effect: str, measure: str, figure: Figure) -> HarmLine:
        harm = HARM_OF_FIGURE[measure]
        shown = self._take_limit(effect, measure, harm)
        limit = verdict = None
        if shown:
            rule, verdict = shown.judged.limit, shown.judged.verdict
            bound = rule.bound / 10**6 if rule.measure.endswith("_per_million") else rule.bound
            limit = f"{rule.side} {wording.amount(measure, bound)}: {wording.MARKS[verdict]}"
        rate = wording.in_full(measure, figure)
        possible = "yes" if figure.value else self._possible(effect, harm)
        was_seen = bool(figure.value or figure.bound)
        return HarmLine(effect, harm.name, rate, possible, limit or "", verdict, was_seen)

    def _take_limit(self, effect: str, measure: str, harm: Harm) -> ShownLimit | None:
        """Take the limit on this very figure out of the other limits, if there is one."""
        per_million = f"{harm.jobs}_per_million"
        names = [f"{effect}.{per_million}"] if effect else [measure, per_million]
        for shown in self._other_limits:
            if shown.judged.limit.measure in names:
                self._other_limits.remove(shown)
                return shown
        return None

    def _possible(self, effect: str, harm: Harm) -> str:
        """Give the checker's answer. For the whole job, that is the worst of its effects'."""
        answers = (
            possibility.possible
            for (subject, name), possibility in self._possibilities.items()
            if name == harm.name and effect in ("", subject)
        )
        return _POSSIBLE_WORDS[min(answers, key=list(Possible).index)]

    def unstated(self) -> list[str]:
        """Name what the study leaves unstated, where the checker's answers depend on it."""
        sentences = []
        for possible, start in _UNSTATED_WORDS.items():
            answers = (each for each in self._possibilities.values() if each.possible is possible)
            if keys := list(dict.fromkeys(key for each in answers for key in each.keys)):
                sentences.append(f"{start}: {listed(first_few(keys, _MOST_KEYS))}.")
        return sentences

    def assumptions(self) -> str:
        """Say what the result rests on, if the case meets its limits or, with none, is unharmed."""
        row = self._row
        is_good = row.verdict == "meets" if row.verdict else not self._overview.harms_of(row)
        clauses = premises(row.case, self._overview.study) if is_good else []
        return f"This assumes that {'; '.join(clauses)}." if clauses else ""

    def other_limits(self) -> list[str]:
        """Judge each limit that is not beside a harm, as in "p99 latency below 2s: FAILS, 3s"."""
        return [
            f"{wording.limit(shown.judged.limit)}: {wording.MARKS[shown.judged.verdict]} "
            f"({wording.judged_figure(shown)})"
            for shown in self._other_limits
        ]

    def performance(self) -> str:
        """Give the share of jobs that was confirmed, with their latency, the load and recovery."""
        figures = self._row.figures
        if not self._row.sample:  # the published model has no clock
            others = (m for m in self._overview.columns if m not in HARM_OF_FIGURE)
            parts = [f"{wording.title(name)} {self._estimate(name)}" for name in others]
            return f"Means: {', '.join(parts)}."
        sentence = f"Confirmed {self._estimate('confirmed_per_job')}"
        p50, p99 = CONFIRMED_LATENCIES
        if figures[p50].value is not None:
            sentence += f", with p50 {self._estimate(p50)} and p99 {self._estimate(p99)}"
        sentences = [
            f"{sentence}.",
            *self._kinds_of_missed(),
            f"Sends per job: {self._estimate('attempts_per_job')}.",
        ]
        if self._overview.has_credits:
            sentences.append(f"Credits per world: {self._estimate('credits')}.")
        loads = {name: wording.load(load) for name, load in self._row.loads.items()}
        if busy := [f"{name} {words}" for name, words in loads.items() if words]:
            sentences.append(f"Workers busy: {listed(busy)}.")
        if self._row.setting.disturbances:
            sentences.append(self.recovery())
        return " ".join(sentences)

    def _kinds_of_missed(self) -> Iterator[str]:
        """Point out the missed jobs that did not fail cleanly, which their rate alone hides."""
        if lost := self._row.lost:
            count = wording.per_million(lost)
            yield f"{count} jobs per million are lost: confirmed, though an effect is missing."
        if partial := self._row.partial:
            count = wording.per_million(partial)
            yield f"{count} per million are partial: they failed, and left an effect standing."

    def recovery(self) -> str:
        """Say how long the runs took to recover from the disturbance, and how many did not."""
        if self._row.figures[NOT_RECOVERED].is_inconclusive:
            return f"Recovery: {self._estimate(NOT_RECOVERED)}."
        median, stuck = self._estimate(MEDIAN_RECOVERY), self._estimate(NOT_RECOVERED)
        watched, when = self._row.watched_seconds, ""
        if watched is not None and self._row.figures[NOT_RECOVERED].value:
            when = f" by their last job, {rough_duration(watched)} or more after the disturbance"
        return f"Median recovery: {median}. Worlds not recovered{when}: {stuck}."

    def _estimate(self, measure: str) -> str:
        return wording.estimate(measure, self._row.figures[measure])
