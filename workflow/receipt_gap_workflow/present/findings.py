"""A study's answer in a few sentences, for someone who reads nothing else."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from receipt_gap_workflow.harms import HARM_OF_FIGURE
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.case_account import CaseAccount
from receipt_gap_workflow.present.edges import Edge, JudgedCase, edges
from receipt_gap_workflow.present.overview import MEDIAN_RECOVERY, CaseRow, Overview
from receipt_gap_workflow.results.notes import doubt_text
from receipt_gap_workflow.results.replay_commands import option_words
from receipt_gap_workflow.stats.verdicts import VERDICTS, CaseVerdict, overall
from receipt_gap_workflow.study.measures import NOT_RECOVERED
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import counted, first_few, listed

_MOST_NAMED = 4


def undecided_reasons(overview: Overview, rows: Iterable[CaseRow]) -> list[str]:
    """Write a sentence for each reason that leaves a limit undecided in any of these cases."""
    cases_by_reason = defaultdict[tuple[str, bool], dict[CaseRow, CaseVerdict]](dict)
    for row in rows:
        # A case that fails one limit may be undecided on another.
        if limits := [each.judged for each in row.limits if each.judged.verdict == "undecided"]:
            undecided = overall(limits)
            doubt = doubt_text(undecided.doubt) if undecided.doubt else ""
            cases_by_reason[doubt, bool(undecided.seeds_to_decide)][row] = undecided
    sentences = []
    for cases in cases_by_reason.values():
        first, *others = cases
        reason = wording.to_decide(*cases.values())
        more = f" and {len(others):,} more" if others else ""
        sentences.append(f"Undecided, {overview.name(first)}{more}: {reason}.")
    return sentences


def fix_options(study: Study, row: CaseRow) -> list[str] | None:
    """Return the options of `receipt-gap fix` that choose a case, or None if it needs no fix."""
    needs_fix = row.verdict == "fails" if row.verdict else bool(row.causes)
    if not study.tick or not needs_fix:
        return None
    options = {"setting": row.setting.label} if len(study.settings) > 1 else {}
    if len(study.policy_names) > 1:
        options["policy"] = row.policy
    return option_words(options)


class StudyFindings:
    """Writes what a study found. The frozen study's findings are those of its default setting."""

    def __init__(self, overview: Overview) -> None:
        study, self._where = overview.study, ""
        if study.is_frozen and len(study.settings) > 1:  # its other settings are extremes
            default = replace(study, settings=study.settings[:1])
            overview = Overview(default, overview.rows[: len(study.policy_names)])
            self._where = " in the default setting"
        self.overview, self._rows = overview, overview.rows

    def answer(self) -> list[str]:
        """Give the verdict, or the recovery and the harms if the study has no limits."""
        study, groups = self.overview.study, self.overview.by_verdict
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
        """Give the recovery and the answer, and name the cases that meet the limits."""
        sentences = list(dict.fromkeys([*self._recovery_sentences(), *self.answer()]))
        meeting = self.overview.by_verdict["meets"]
        if 0 < len(meeting) < len(self._rows) and not (self.overview.edges or self.verdicts()):
            sentences.append(f"The limits are met by {self._names(meeting)}.")
        return sentences

    def verdicts(self) -> list[tuple[CaseRow, str]]:
        """If the cases are few, pair each with the figures that gave it its verdict."""
        if not self.overview.study.require or len(self._rows) > _MOST_NAMED or self.overview.edges:
            return []
        return [(row, _deciding_figures(row)) for row in self._rows]

    def where_each_holds(self) -> list[Edge]:
        """Follow each policy along a swept number: its verdict, or with no limits, its harms."""
        if self.overview.study.require:
            return self.overview.edges
        cases = (JudgedCase(row.setting, row.policy, self._outcome(row)) for row in self._rows)
        return edges(self.overview.study, cases)

    def close_to_collapse(self) -> str:
        """Name the cases that are close to collapse, if there are any."""
        rows = [row for row in self._rows if row.near_collapse]
        return f"Close to collapse, or past it: {self._names(rows)}." if rows else ""

    def _outcome(self, row: CaseRow) -> str:
        if self.overview.has_recovery and row.figures[NOT_RECOVERED].value:
            return "does not always recover"
        harms = self.overview.harms_of(row)
        if not harms:
            return "shows no harm"
        verb = "has" if all(_is_certain(row, harm) for harm in harms) else "may have"
        return f"{verb} {listed([HARM_OF_FIGURE[harm].adjective for harm in harms])} jobs"

    def _names(self, rows: Sequence[CaseRow], joiner: str = "and") -> str:
        names = first_few([self.overview.name(row) for row in rows], _MOST_NAMED)
        if len(names) > 1 and any("," in name for name in names):
            return f"{'; '.join(names[:-1])}; {joiner} {names[-1]}"
        return listed(names, joiner)

    def _recovery_sentences(self) -> list[str]:
        if not self.overview.has_recovery:
            return []
        rows = [row for row in self._rows if row.setting.disturbances]
        stuck = [row for row in rows if row.figures[NOT_RECOVERED].value]
        unknown = [row for row in rows if row.cannot_tell and not row.figures[NOT_RECOVERED].value]
        recovered = [
            row for row in rows if not (row.cannot_tell or row.figures[NOT_RECOVERED].value)
        ]
        parts = [] if stuck or unknown else ["every world recovered"]
        if stuck:
            parts.append(
                f"some worlds had not recovered by their last job, for {self._names(stuck)}"
            )
        if unknown:
            parts.append(f"the runs cannot tell whether {self._names(unknown)} would recover")
        if medians := [row.figures[MEDIAN_RECOVERY].value or 0 for row in recovered]:
            ends = (wording.amount(MEDIAN_RECOVERY, end) for end in (min(medians), max(medians)))
            where = "elsewhere " if stuck or unknown else ""
            parts.append(f"{where}the median recovery is {' to '.join(dict.fromkeys(ends))}")
        words = "; ".join(parts)
        names = (NOT_RECOVERED, MEDIAN_RECOVERY)
        if any(row.figures[name].bound for row in self._rows for name in names):
            words = f"with latencies at their slowest, {words}"
        return [f"{words[0].upper()}{words[1:]}."]

    def _harm_sentence(self) -> str:
        harms = self.overview.study.harm_figures
        kinds = listed([HARM_OF_FIGURE[name].adjective for name in harms], "or")
        if unharmed := [row for row in self._rows if not self.overview.harms_of(row)]:
            is_every_case = len(self._rows) > 1 and len(unharmed) == len(self._rows)
            which = "any case" if is_every_case else self._names(unharmed, "or")
            words = f"No {kinds} job was seen for {which}{self._where}"
            if most := max(row.figures[h].high or 0 for row in unharmed for h in harms):
                unit = self.overview.study.model.harm_unit
                amount = wording.amount(harms[0], most)
                words += f"; each 95% interval ends at or below {amount} {unit}"
            return f"{words}."
        if len(self._rows) == 1:
            [row] = self._rows
            return f"{row.policy} has {CaseAccount(self.overview, row).harms_seen}."
        all_certain = all(any(_is_certain(row, harm) for harm in harms) for row in self._rows)
        verb = "has" if all_certain else "may have"
        return f"Every case {verb} some {kinds} jobs{self._where}."


def _deciding_figures(row: CaseRow) -> str:
    return "; ".join(
        f"{wording.limited(shown.judged.limit)}: {wording.judged_figure(shown)}"
        for shown in row.limits
        if shown.judged.verdict == row.verdict
    )


def _is_certain(row: CaseRow, harm: str) -> bool:
    """Whether a harm was seen, and its figure is more than an upper bound."""
    return bool(row.figures[harm].value) and row.figures[harm].bound != "at most"
