"""What a user needs to know of one case in order to act, as the terminal and the report say it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap.service.worst.variants import Assumption, AssumptionKind
from receipt_gap_workflow.harms import HARM_OF_FIGURE, MISSED, STALE, Harm
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.causes import SharedCause, cause_words
from receipt_gap_workflow.present.overview import MEDIAN_RECOVERY, CaseRow, Overview, ShownLimit
from receipt_gap_workflow.results.replay_commands import ReplayCommands
from receipt_gap_workflow.stats.verdicts import Verdict
from receipt_gap_workflow.study.analyses import assumptions_behind, possibilities
from receipt_gap_workflow.study.measures import (
    CONFIRMED_LATENCIES,
    NOT_RECOVERED,
    harm_behind,
    measure_behind,
)
from receipt_gap_workflow.study.possible import EffectHarm, Possibility, Possible
from receipt_gap_workflow.study.settings import Case
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import first_few, listed
from receipt_gap_workflow.units import rough_duration, time_text

_MOST_KEYS, _MOST_EFFECTS_NAMED = 6, 4
_COUNTS_PER_WORLD = {"duplicates": "duplicates a world", "missed": "missed jobs a world"}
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
# What a real system must provide, by the switch of its design that asks for it.
_DESIGN_NEEDS = {
    "transaction": "writes its effect, such as the charge, in the same transaction as the key, "
    "which a call to another system cannot be",
    "provider_key": "has a provider that ignores a repeated key for good",
    "identity": "gets the same ID for an operation every time",
    "recovery": "can look up whether an effect has happened",
    "fencing": "has effects that are refused once their worker has lost its claim",
}
# These clauses are said once, with all the services that they are about.
_NO_FAULT = {
    "request_loss": "no request to {} is lost",
    "ack_loss": "no answer from {} is lost",
    "unavailable": "no request is refused by {}",
    "error_before_effect": "no handler of {} throws",
    "error_after_effect": "no handler of {} throws",
    "crash": "no worker of {} dies",
    "crash_before_effect": "no worker of {} dies",
    "connection_breaks": "no connection to {} breaks",
}
_NEVER = {
    AssumptionKind.NO_REDELIVERY: "nothing but the stated layers repeats a request to {}",
    AssumptionKind.WORK_TIME: "no work of {} takes longer than stated",
}


class HarmLine(NamedTuple):
    """One harm to one effect, or to the job as a whole, in words."""

    effect: str  # empty if the case has only one
    harm: str
    rate: str  # with its interval
    possible: str  # the checker's answer
    was_seen: bool
    limit: str = ""
    verdict: Verdict | None = None  # on the limit
    shown_limit: ShownLimit | None = None


class ExplainedCause(NamedTuple):
    """A cause in words, with the commands that show a job that it harmed."""

    heading: str
    words: str
    in_terminal: str = ""
    in_browser: str = ""


class CaseAccount:
    """Words one case's harms, causes, limits, latency and load. Each part is worded only once."""

    def __init__(self, overview: Overview, row: CaseRow) -> None:
        self._overview, self.row, self.name = overview, row, overview.name(row)

    @cached_property
    def _possibilities(self) -> dict[EffectHarm, Possibility]:
        answers = possibilities(self.row.case).items()
        return {key: each for key, each in answers if key not in self.row.setting.tolerated}

    def _effects_counted(self, measure: str) -> list[str]:
        """If the case has several effects, name those in which this harm is possible and counts."""
        setting, harm = self.row.setting, HARM_OF_FIGURE[measure]
        if len(self.row.effects) < 2 or not harm.harms_an_effect:
            return []
        overwriting = {effect for service in setting.services for effect in service.overwrites}
        return [
            effect
            for effect in self.row.effects
            if (effect, harm.name) not in setting.tolerated
            if harm is not STALE or effect in overwriting
        ]

    @cached_property
    def harms_seen(self) -> str:
        """How much of each harm was seen, and in which effects. It is empty if none was."""
        row, amounts = self.row, []
        for measure in self._overview.harms_of(row):
            subject = _COUNTS_PER_WORLD.get(measure, wording.title(measure))
            counted = self._effects_counted(measure)
            if effects := [effect for effect in counted if row.effects[effect][measure].value]:
                subject += f" ({listed(first_few(effects, _MOST_EFFECTS_NAMED))})"
            amounts.append(f"{self._estimate(measure)} {subject}")
        return listed(amounts)

    @cached_property
    def harms(self) -> list[HarmLine]:
        """A line for each effect's harms, and one for the job's where that adds something."""
        row, measures = self.row, self._overview.study.harm_figures
        counted = {measure: self._effects_counted(measure) for measure in measures}
        lines = [
            self._harm_line(effect, measure)
            for effect in row.effects
            for measure in measures
            if effect in counted[measure]
        ]
        for measure in measures:
            harm = HARM_OF_FIGURE[measure]
            tolerated = sum(name == harm.name for _, name in row.setting.tolerated)
            is_tolerated = tolerated and tolerated == len(row.setting.effects)
            if is_tolerated or len(counted[measure]) == 1:  # One effect's line says it all.
                continue
            line = self._harm_line("", measure)
            if len(row.effects) < 2:
                lines.append(line)
            elif line.limit or (line.was_seen and not harm.harms_an_effect):
                lines.append(line._replace(effect="any"))
        return lines

    def _harm_line(self, effect: str, measure: str) -> HarmLine:
        """Word one harm to an effect or, if `effect` is empty, to the whole job."""
        harm = HARM_OF_FIGURE[measure]
        figure = (self.row.effects[effect] if effect else self.row.figures)[measure]
        possible = "yes" if figure.value else self._possible(effect, harm)
        line = HarmLine(
            effect, harm.name, wording.in_full(measure, figure), possible, figure.is_seen
        )
        per_million = f"{harm.jobs}_per_million"
        names = [f"{effect}.{per_million}"] if effect else []
        if not effect or self._effects_counted(measure) == [effect]:  # It is the job's figure too.
            names += [measure, per_million]
        for shown in self.row.limits:
            rule, verdict = shown.judged.limit, shown.judged.verdict
            if rule.measure in names:
                bound = rule.bound / 10**6 if rule.measure.endswith("_per_million") else rule.bound
                limit = f"{rule.side} {wording.amount(measure, bound)}: {wording.MARKS[verdict]}"
                return line._replace(limit=limit, verdict=verdict, shown_limit=shown)
        return line

    def _possible(self, effect: str, harm: Harm) -> str:
        """Give the checker's answer. For the whole job, that is the worst of its effects'."""
        answers = (
            possibility.possible
            for (subject, name), possibility in self._possibilities.items()
            if name == harm.name and effect in ("", subject)
        )
        return _POSSIBLE_WORDS[min(answers, key=list(Possible).index)]

    @cached_property
    def unstated(self) -> list[str]:
        """Sentences on what the study leaves unstated, where the checker's answers depend on it."""
        sentences = []
        for possible, start in _UNSTATED_WORDS.items():
            answers = (each for each in self._possibilities.values() if each.possible is possible)
            if keys := list(dict.fromkeys(key for each in answers for key in each.keys)):
                sentences.append(f"{start}: {listed(first_few(keys, _MOST_KEYS))}.")
        return sentences

    @cached_property
    def assumptions(self) -> str:
        """What the result rests on, if the case meets its limits or, with none, is unharmed."""
        row = self.row
        is_good = row.verdict == "meets" if row.verdict else not self._overview.harms_of(row)
        clauses = premises(row.case, self._overview.study) if is_good else []
        return f"This assumes that {'; '.join(clauses)}." if clauses else ""

    @cached_property
    def other_limits(self) -> list[str]:
        """Each limit that is not beside a harm, as in "p99 latency below 2s: FAILS (3s)"."""
        beside_a_harm = [line.shown_limit for line in self.harms]
        return [
            f"{wording.limit(shown.judged.limit)}: {wording.MARKS[shown.judged.verdict]} "
            f"({wording.judged_figure(shown)})"
            for shown in self.row.limits
            if shown not in beside_a_harm
        ]

    @cached_property
    def causes(self) -> list[ExplainedCause]:
        """The main causes, commonest first, but led by those of any limit that is not met."""
        row, commands = self.row, ReplayCommands(self._overview.study, self.row.setting)
        unmet = [each.judged.limit.measure for each in row.limits if each.judged.verdict != "meets"]
        unmet_harms, unmet_measures = set(map(harm_behind, unmet)), set(map(measure_behind, unmet))

        def is_limited_undo(cause: SharedCause) -> bool:
            """A limit on lost or partial jobs is broken by a bad undo, however small its share."""
            return (
                cause.harm is MISSED and bool(cause.bad_undo) and cause.bad_undo in unmet_measures
            )

        def explained(cause: SharedCause) -> ExplainedCause:
            seed, job = cause.rows[0].seed, cause.rows[0].job
            also = f"{cause.bad_undo} jobs, and of " if is_limited_undo(cause) else ""
            return ExplainedCause(
                heading=f"Cause of {also}{cause.share_words}",
                words=cause_words(*cause.rows),
                in_terminal=f"{commands.in_terminal(row.policy, seed)} --job {job}",
                in_browser=commands.in_browser(row.policy, seed, job),
            )

        def urgency(cause: SharedCause) -> tuple[bool, bool]:
            return is_limited_undo(cause), cause.harm in unmet_harms

        return [explained(cause) for cause in sorted(row.causes, key=urgency, reverse=True)]

    @cached_property
    def performance(self) -> str:
        """The share of jobs that was confirmed, with their latency, the load and recovery."""
        figures = self.row.figures
        if not self.row.setting.services:  # The published model has no clock.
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
        loads = {name: wording.load(load) for name, load in self.row.loads.items()}
        if busy := [f"{name} {words}" for name, words in loads.items() if words]:
            sentences.append(f"Workers busy: {listed(busy)}.")
        if self.row.setting.disturbances:
            sentences.append(self.recovery())
        return " ".join(sentences)

    def _kinds_of_missed(self) -> Iterator[str]:
        """Point out the missed jobs that did not end cleanly, which their rate alone hides."""
        if lost := self.row.lost:
            count = wording.per_million(lost)
            yield f"{count} jobs per million are lost: confirmed, though an effect is missing."
        if partial := self.row.partial:
            count = wording.per_million(partial)
            yield f"{count} per million are partial: they have some effects, and miss others."

    def recovery(self) -> str:
        """Say how long the runs took to recover from the disturbance, and how many did not."""
        if self.row.figures[NOT_RECOVERED].is_inconclusive:
            return f"Recovery: {self._estimate(NOT_RECOVERED)}."
        median, stuck = self._estimate(MEDIAN_RECOVERY), self._estimate(NOT_RECOVERED)
        watched, when = self.row.watched_seconds, ""
        if watched is not None and self.row.figures[NOT_RECOVERED].value:
            when = f" by their last job, {rough_duration(watched)} or more after the disturbance"
        return f"Median recovery: {median}. Worlds not recovered{when}: {stuck}."

    def _estimate(self, measure: str) -> str:
        return wording.estimate(measure, self.row.figures[measure])


def premises(case: Case, study: Study) -> list[str]:
    """List the clauses that complete "This assumes that", with those on keys and designs first."""
    clauses, services_by_clause = list[str](), defaultdict[str, list[str]](list)
    for assumption in assumptions_behind(case, study.require):
        kind, service, name = assumption
        who = "the receiver" if service == FIRST_SERVICE else service
        if kind is AssumptionKind.NO_FAULT:
            services_by_clause[_NO_FAULT[name]].append(who)
        elif kind in _NEVER:
            services_by_clause[_NEVER[kind]].append(who)
        else:
            clauses.append(_premise_on_keys(assumption, who, case, study))
    for clause, services in services_by_clause.items():
        clauses.append(clause.format(listed(list(dict.fromkeys(services)), "or")))
    return clauses


def _premise_on_keys(assumption: Assumption, who: str, case: Case, study: Study) -> str:
    kind, service, switch = assumption
    if kind is AssumptionKind.DESIGN:
        return f"{who} {_DESIGN_NEEDS[switch]}"
    if kind is AssumptionKind.ONE_STEP:
        return f"{who} records a key and acts in one step, which nothing can come between"
    if kind is AssumptionKind.KEY:
        return f"each retry reaches {who} with the key that the study gives it"
    retentions = {each.name: each.retention for each in case.setting.services}
    ticks = retentions.get(service, case.setting.world.retention)
    return f"{who} keeps each key for {time_text(ticks, study.tick) if ticks else 'ever'}"
