"""A study's answer in a few sentences, for someone who reads nothing else."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from receipt_gap.lab.designs import Design
from receipt_gap_workflow.harms import HARM_OF_FIGURE
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.causes import cause_words
from receipt_gap_workflow.present.overview import MEDIAN_RECOVERY, CaseRow, Overview
from receipt_gap_workflow.present.premises import premises
from receipt_gap_workflow.stats.verdicts import VERDICTS
from receipt_gap_workflow.study.analyses import analysis_of
from receipt_gap_workflow.study.measures import NOT_RECOVERED
from receipt_gap_workflow.study.phrases import case_words
from receipt_gap_workflow.study.service.words import design_words
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.text import counted, listed

_MOST_NAMED, _MOST_HARM_ITEMS, _MOST_ASSUMPTION_ITEMS = 4, 6, 3
_MOST_CASES_SEARCHED = 40  # for their assumptions, which takes many searches for each
_COUNTS_PER_WORLD = {"duplicates": "duplicates a world", "missed": "missed jobs a world"}


class FindingItem(NamedTuple):
    """One item in a list of findings, about a case or a group of cases."""

    name: str
    design: str  # in words, if the study's cases differ in it
    words: str


def row_name(overview: Overview, row: CaseRow) -> str:
    """Name a case as a sentence would."""
    return case_words(overview.study, row.setting, row.policy)


class StudyFindings:
    """Writes what a study found. The frozen study's findings are those of its default setting."""

    def __init__(self, overview: Overview) -> None:
        study, self._where = overview.study, ""
        if study.is_frozen and len(study.settings) > 1:  # its other settings are extremes
            default = replace(study, settings=study.settings[:1])
            overview = Overview(default, overview.rows[: len(study.policy_names)])
            self._where = " in the default setting"
        self._overview, self._rows = overview, overview.rows
        harmed = set(overview.harmed_rows)
        self._unharmed = [row for row in self._rows if row not in harmed]
        self._varies_design = len(set(map(_receiver_design, overview.study.settings))) > 1

    def answer(self) -> list[str]:
        """Give the verdict, or the recovery and the harms if the study has no limits."""
        study, groups = self._overview.study, self._overview.by_verdict
        if not study.require:
            return [*self._recovery_sentences(), self._harm_sentence()]
        verdict = next(verdict for verdict in VERDICTS if groups[verdict])
        mark = wording.MARKS[verdict].upper()
        if len(self._rows) > 1:
            counts = wording.verdict_counts({name: len(rows) for name, rows in groups.items()})
            return [f"{mark}. Of {len(self._rows):,} cases, {counts}."]
        [row] = self._rows
        alike = sum(shown.judged.verdict == verdict for shown in row.limits)
        jobs = counted(row.setting.world.jobs * len(study.seeds), "job")
        return [f"{mark} ({alike} of {counted(len(row.limits), 'limit')}), in {jobs}."]

    def sentences(self) -> list[str]:
        """Give the answer, and whatever it does not say of recovery and harm."""
        sentences = [*self.answer(), *self._recovery_sentences()]
        if self._unharmed or len(self._rows) > 1:  # `harmed` describes a lone harmed case
            sentences.append(self._harm_sentence())
        return list(dict.fromkeys(sentences))

    def harmed(self) -> list[FindingItem]:
        """List each harmed case with its main causes or, if there are many, each cause's cases."""
        rows = self._overview.harmed_rows
        if len(rows) <= _MOST_HARM_ITEMS:
            return [
                FindingItem(self._name(row), self._design(row), " ".join(self._harms(row)))
                for row in rows
            ]
        groups = defaultdict[tuple[str, str], list[CaseRow]](list)
        for row in rows:
            for harm in self._overview.harms_of(row):
                if causes := self._causes(row, harm):
                    _, commonest = causes[0]
                    groups[harm, commonest].append(row)
        largest = sorted(groups, key=lambda group: -len(groups[group]))[:_MOST_HARM_ITEMS]
        items = [self._group_item(harm, cause, groups[harm, cause]) for harm, cause in largest]
        if rest := len(groups) - len(items):
            words = f"{counted(rest, 'rarer cause')}, in causes.csv."
            items.append(FindingItem("The rest", "", words))
        return items

    def assumed(self) -> list[FindingItem]:
        """List the assumptions of the cases that meet the limits, or else of the unharmed ones."""
        overview, groups = self._overview, defaultdict[tuple[str, str], list[CaseRow]](list)
        good = overview.by_verdict["meets"] if overview.study.require else self._unharmed
        for row in good[:_MOST_CASES_SEARCHED]:
            if clauses := premises(row.case, overview.study):
                groups[self._design(row), "; ".join(clauses)].append(row)
        items = []
        for (design, words), rows in list(groups.items())[:_MOST_ASSUMPTION_ITEMS]:
            verb = "assumes" if len(rows) == 1 else "assume"
            items.append(FindingItem(self._names(rows, most=1), design, f"{verb} that {words}."))
        if rest := len(groups) - len(items):
            items.append(FindingItem("The rest", "", f"{rest:,} more sets of assumptions."))
        if rest := len(good[_MOST_CASES_SEARCHED:]):
            words = "may assume more; run one with --setting to see."
            items.append(FindingItem(counted(rest, "other case"), "", words))
        return items

    def _name(self, row: CaseRow) -> str:
        return row_name(self._overview, row)

    def _names(self, rows: Sequence[CaseRow], joiner: str = "and", most: int = _MOST_NAMED) -> str:
        names = [self._name(row) for row in rows[:most]]
        has_several_names = len(names) > 1
        if len(rows) > most:
            names.append(f"{len(rows) - most:,} more")
        if has_several_names and any("," in name for name in names):
            return f"{'; '.join(names[:-1])}; {joiner} {names[-1]}"
        return listed(names, joiner)

    def _design(self, row: CaseRow) -> str:
        design = _receiver_design(row.setting) if self._varies_design else None
        return design_words(design) if design else ""

    def _recovery_sentences(self) -> list[str]:
        if not self._overview.has_recovery:
            return []
        rows = [row for row in self._rows if row.setting.disturbances]
        stuck = [row for row in rows if row.figures[NOT_RECOVERED].value]
        unsure = [row for row in rows if row.cannot_tell and not row.figures[NOT_RECOVERED].value]
        recovered = [
            row for row in rows if not (row.cannot_tell or row.figures[NOT_RECOVERED].value)
        ]
        parts = [] if stuck or unsure else ["every world recovered"]
        if stuck:
            parts.append(
                f"some worlds had not recovered by their last job, for {self._names(stuck)}"
            )
        if unsure:
            parts.append(f"the runs cannot tell whether {self._names(unsure)} would recover")
        if medians := [row.figures[MEDIAN_RECOVERY].value or 0 for row in recovered]:
            ends = (wording.amount(MEDIAN_RECOVERY, end) for end in (min(medians), max(medians)))
            where = "elsewhere " if stuck or unsure else ""
            parts.append(f"{where}the median recovery is {' to '.join(dict.fromkeys(ends))}")
        words = "; ".join(parts)
        names = (NOT_RECOVERED, MEDIAN_RECOVERY)
        if any(row.figures[name].bound for row in self._rows for name in names):
            words = f"with latencies at their slowest, {words}"
        return [f"{_capitalised(words)}."]

    def _harm_sentence(self) -> str:
        harms = self._overview.study.harm_figures
        kinds = listed([HARM_OF_FIGURE[name].adjective for name in harms], "or")
        if self._unharmed:
            is_every_case = len(self._rows) > 1 and not self._overview.harmed_rows
            which = "any case" if is_every_case else self._names(self._unharmed, "or")
            words = f"No {kinds} job was seen for {which}{self._where}"
            if most := max(row.figures[h].high or 0 for row in self._unharmed for h in harms):
                unit = self._overview.study.model.harm_unit
                amount = wording.amount(harms[0], most)
                words += f"; each 95% interval ends at or below {amount} {unit}"
            return f"{words}."
        if len(self._rows) == 1:
            [row] = self._rows
            amounts = [_amount(row, harm) for harm in self._overview.harms_of(row)]
            return f"{row.policy} has {listed(amounts)}."

        def is_surely_harmed(row: CaseRow) -> bool:
            return any(row.figures[h].value and row.figures[h].bound != "at most" for h in harms)

        verb = "has" if all(map(is_surely_harmed, self._rows)) else "may have"
        return f"Every case {verb} some {kinds} jobs{self._where}."

    def _group_item(self, harm: str, cause: str, rows: Sequence[CaseRow]) -> FindingItem:
        worst = max(rows, key=lambda row: row.figures[harm].value or 0)
        name, amount = self._name(worst), _amount(worst, harm)
        if len(rows) == 1:
            return FindingItem(name, self._design(worst), f"{amount}, mostly because {cause}.")
        up_to = "" if worst.figures[harm].bound else "up to "
        words = f"{up_to}{amount}, for {name}, mostly because {cause}."
        return FindingItem(counted(len(rows), "case"), "", words)

    def _harms(self, row: CaseRow) -> Iterator[str]:
        for position, harm in enumerate(self._overview.harms_of(row)):
            causes, amount = self._causes(row, harm), _amount(row, harm)
            if position:  # it starts a sentence, and may start with "at most"
                amount = _capitalised(amount)
            if len(causes) == 1 and causes[0][0] == "100%":
                yield f"{amount}, because {causes[0][1]}."
                continue
            yield f"{amount}."
            for share, words in causes:
                yield f"In {share} of {HARM_OF_FIGURE[harm].plural}, {words}."

    def _causes(self, row: CaseRow, figure: str) -> list[tuple[str, str]]:
        """Return the share and the words of each main cause of the harm that a figure counts."""
        harm = HARM_OF_FIGURE[figure]
        if words := analysis_of(row.case).only_cause(harm):
            return [("100%", words)]
        causes = (cause for cause in row.causes if cause.harm is harm)
        return [(c.share_words, cause_words(*c.rows).replace("`", "")) for c in causes]


def _receiver_design(setting: Setting) -> Design | None:
    return setting.services[0].design if setting.services else None


def _capitalised(words: str) -> str:
    return words[0].upper() + words[1:]


def _amount(row: CaseRow, harm: str) -> str:
    """Say how much of a harm a case has, and in which effects if it has several."""
    subject = _COUNTS_PER_WORLD.get(harm, wording.title(harm))
    effects = [name for name, rates in row.effects.items() if harm in rates and rates[harm].value]
    if effects and len(row.effects) > 1:
        if len(effects) > _MOST_NAMED:
            effects[_MOST_NAMED:] = ["more"]
        subject += f" ({listed(effects)})"
    return f"{wording.estimate(harm, row.figures[harm])} {subject}"
