"""What a study found, for someone who reads nothing else."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.causes import HEADINGS, cause_words
from receipt_gap_workflow.present.overview import Overview, Row
from receipt_gap_workflow.present.premises import premises
from receipt_gap_workflow.study.measures import NOT_RECOVERED
from receipt_gap_workflow.study.phrases import case_words
from receipt_gap_workflow.study.service.words import design_words
from receipt_gap_workflow.study.settings import PublishedSetting
from receipt_gap_workflow.text import counted, listed

_MOST_NAMED, _MOST_TOLD, _MOST_WINNERS = 4, 6, 3
_HARM_OF = {"duplicated_jobs_per_job": "duplicate", "missed_per_job": "missed"}


class Told(NamedTuple):
    name: str
    design: str  # in words, if that is what sets it apart
    words: str


def row_name(overview: Overview, row: Row) -> str:
    return case_words(overview.study, row.point, row.policy)


def _names(
    overview: Overview, rows: Sequence[Row], joiner: str = "and", most: int = _MOST_NAMED
) -> str:
    names = [row_name(overview, row) for row in rows[:most]]
    names += [f"{len(rows) - len(names):,} more"] if rows[most:] else []
    if len(rows[:most]) > 1 and any("," in name for name in names):
        return f"{'; '.join(names[:-1])}; {joiner} {names[-1]}"
    return listed(names, joiner)


class Findings:
    def __init__(self, whole: Overview) -> None:
        study, self._overview, self._where = whole.study, whole, ""
        if study.is_frozen and len(study.settings) > 1:  # its other settings are extremes
            default = replace(study, settings=study.settings[:1])
            self._overview = Overview(default, whole.rows[: len(study.policy_names)])
            self._where = " in the default setting"
        rows = self._overview.rows
        self._clean = [row for row in rows if not self._overview.harms_of(row)]
        self._varies_design = study.model.has_clock and (
            len({row.point.services[0].design for row in rows}) > 1
        )

    def answer(self) -> list[str]:
        """In a sentence or two. A recovery alone would read as if no harm were done."""
        overview = self._overview
        if not overview.study.require:
            return [*self._recoveries(), self._harmless()]
        groups = overview.by_verdict()
        counts = wording.verdict_counts(*(len(groups[v]) for v in ("meets", "fails", "undecided")))
        met = f" Cheapest first: {_names(overview, groups['meets'])}." if groups["meets"] else ""
        return [
            f"Of {counted(len(overview.rows), 'case')}, {counts}.{met * (len(overview.rows) > 1)}"
        ]

    def _recoveries(self) -> list[str]:
        if not self._overview.has_recovery:
            return []
        words, names = self._recovery(), (NOT_RECOVERED, "recovery_p50_seconds")
        if any(row.figures[name].bound for row in self._overview.rows for name in names):
            return [f"With latencies at their slowest, {words[0].lower()}{words[1:]}"]
        return [words]

    def _harmless(self) -> str:
        overview, harms = self._overview, self._overview.study.model.harms
        kinds = listed(["duplicated", "missed", "unconfirmed"][: len(harms)], "or")
        if not self._clean:
            if not overview.rows[1:]:
                [row] = overview.rows
                return (
                    f"{row.policy} has {listed([_amount(row, m) for m in overview.harms_of(row)])}."
                )
            is_sure = all(
                any(row.figures[m].value and row.figures[m].bound != "at most" for m in harms)
                for row in overview.rows
            )
            return f"Every case {'has' if is_sure else 'may have'} some {kinds} jobs{self._where}."
        which = _names(overview, self._clean, "or")
        if len(self._clean) == len(overview.rows) > 1:
            which = "any case"
        most = max(row.figures[m].high or 0 for row in self._clean for m in harms)
        unit = "a million" if overview.study.model.has_clock else "a world"
        bound = f"; each 95% interval ends at or below {wording.amount(harms[0], most)} {unit}"
        return f"No {kinds} job was seen for {which}{self._where}{bound * bool(most)}."

    def _recovery(self) -> str:
        overview, median = self._overview, "recovery_p50_seconds"
        stuck = [row for row in overview.rows if row.figures[NOT_RECOVERED].value]
        words = "Every world recovered"
        if stuck:
            words = (
                f"Some worlds had not recovered by their last job, for {_names(overview, stuck)}"
            )
        if not (rest := [row for row in overview.rows if not row.figures[NOT_RECOVERED].value]):
            return f"{words}."
        times = (
            wording.amount(median, end(row.figures[median].value or 0 for row in rest))
            for end in (min, max)
        )
        span = " to ".join(dict.fromkeys(times))
        return f"{words}; {'elsewhere ' * bool(stuck)}the median recovery is {span}."

    def sentences(self) -> list[str]:
        is_told_below = not self._clean and len(self._overview.rows) == 1
        harmless = [] if is_told_below else [self._harmless()]
        return list(dict.fromkeys([*self.answer(), *self._recoveries(), *harmless]))

    def harmed(self) -> list[Told]:
        """Each case with its main causes or, if there are many, the cases of each cause."""
        overview = self._overview
        rows = [row for row in overview.rows if overview.harms_of(row)]
        if len(rows) <= _MOST_TOLD:
            return [
                Told(row_name(overview, row), self._design(row), " ".join(self._harms(row)))
                for row in rows
            ]
        groups = defaultdict[tuple[str, str], list[Row]](list)
        for row in rows:
            for harm in self._told_harms(row):
                groups[harm, self._causes(row, harm)[0][1]].append(row)
        ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
        found = [self._group(harm, cause, own) for (harm, cause), own in ranked[:_MOST_TOLD]]
        if rest := len(ranked) - len(found):
            found.append(Told("The rest", "", f"{counted(rest, 'rarer cause')}, in causes.csv."))
        return found

    def _group(self, harm: str, cause: str, rows: Sequence[Row]) -> Told:
        worst = max(rows, key=lambda row: row.figures[harm].value or 0)
        name, amount = row_name(self._overview, worst), _amount(worst, harm)
        if len(rows) == 1:
            return Told(name, self._design(worst), f"{amount}, mostly because {cause}.")
        up_to = "" if worst.figures[harm].bound else "up to "
        words = f"{up_to}{amount}, for {name}, mostly because {cause}."
        return Told(counted(len(rows), "case"), "", words)

    def _told_harms(self, row: Row) -> list[str]:
        return [harm for harm in self._overview.harms_of(row) if self._causes(row, harm)]

    def _harms(self, row: Row) -> Iterator[str]:
        for place, harm in enumerate(self._overview.harms_of(row)):
            causes, amount = self._causes(row, harm), _amount(row, harm)
            if place:  # it starts a sentence, and may start with "at most"
                amount = amount[0].upper() + amount[1:]
            if len(causes) == 1 and causes[0][0] > 0.995:
                yield f"{amount}, because {causes[0][1]}."
            else:
                yield f"{amount}."
                yield from (
                    f"In {share:.0%} of {HEADINGS[_HARM_OF.get(harm, 'unconfirmed')]}, {words}."
                    for share, words in causes
                )

    def _causes(self, row: Row, harm: str) -> list[tuple[float, str]]:
        if self._overview.study.model.has_clock:
            own = (c for c in row.causes if c["harm"] == _HARM_OF.get(harm, "unconfirmed"))
            return [(cause["share"], cause_words(cause)) for cause in own]
        # The published model has only these ways to do harm.
        if harm == "missed":
            return [(1, "no send got through before its attempts, credits or time ran out")]
        assert isinstance(row.point, PublishedSetting)
        is_keyed = row.point.case(row.policy).policy.keyed
        gap = "its key had gone or changed" if is_keyed else "no key was there to stop the repeat"
        return [(1, f"a receipt was lost or late, and {gap}")]

    def _design(self, row: Row) -> str:
        design = self._varies_design and row.point.services[0].design
        return design_words(design) if design else ""

    def assumed(self) -> list[Told]:
        """What the cases that meet the limits, or else those with no harm, rest on."""
        overview, groups = self._overview, defaultdict[tuple[str, str], list[Row]](list)
        for row in overview.by_verdict()["meets"] if overview.study.require else self._clean:
            policy = row.point.case(row.policy).policy
            own = premises(row.point, policy, overview.study.tick)
            groups[self._design(row), "; ".join(own)].append(row)
        found = [
            Told(
                _names(overview, rows, most=1),
                design,
                f"assume{'s' * (len(rows) == 1)} that {words}.",
            )
            for (design, words), rows in groups.items()
            if words
        ]
        if rest := len(found[_MOST_WINNERS:]):
            found[_MOST_WINNERS:] = [Told("The rest", "", f"{rest:,} more sets of assumptions.")]
        return found


def _amount(row: Row, harm: str) -> str:
    plain = {"duplicates": "duplicates a world", "missed": "missed jobs a world"}
    hit = [name for name, own in row.effects.items() if harm in own and own[harm].value]
    which = f" ({listed(hit[:_MOST_NAMED] + ['more'] * bool(hit[_MOST_NAMED:]))})"
    subject = plain.get(harm, wording.title(harm)) + which * (len(row.effects) > 1 and bool(hit))
    return f"{wording.estimate(harm, row.figures[harm])} {subject}"
