"""What a study found, in two or three sentences."""

from dataclasses import replace

from receipt_gap_workflow.outputs import wording
from receipt_gap_workflow.outputs.descriptions import short_label
from receipt_gap_workflow.outputs.overview import Overview, Row
from receipt_gap_workflow.studies.study import NOT_RECOVERED
from receipt_gap_workflow.text import counted, listed

_MOST_NAMED = 2


def row_name(overview: Overview, row: Row) -> str:
    study = overview.study
    if len(study.points) == 1:
        return row.policy
    label = short_label(study, row.point)
    return label if len(study.policy_names) == 1 else f"{row.policy} in {label}"


def lead_measures(overview: Overview) -> list[str]:
    return list(wording.PER_MILLION) if overview.study.is_service else ["duplicates", "missed"]


def sentences(overview: Overview) -> list[str]:
    study = overview.study
    if study.is_frozen and len(study.points) > 1:  # its other settings are extremes
        default = Overview(
            replace(study, points=study.points[:1]), overview.rows[: len(study.policy_names)]
        )
        first, *rest = sentences(default)
        return [f"In the default setting, {first[0].lower()}{first[1:]}", *rest]
    duplicated, *others = lead_measures(overview)
    # Of the other harms, the one that reaches furthest.
    other = max(others, key=lambda m: max(row.figures[m].value or 0 for row in overview.rows))
    found = [_range(overview, duplicated), _range(overview, other)]
    count = counted(len(overview.rows), "case")
    if overview.study.require:
        groups = overview.by_verdict()
        found.append(
            f"Of {count}, {len(groups['meets']):,} meet the requirements, {len(groups['fails']):,} "
            f"fail them and {len(groups['undecided']):,} are undecided."
        )
    elif overview.has_recovery:
        stuck = sum(bool(row.figures[NOT_RECOVERED].value) for row in overview.rows)
        found.append(
            f"In {stuck:,} of {count}, some world's queue had not emptied by its last job."
        )
    return found


def _range(overview: Overview, measure: str) -> str:
    rows = sorted(overview.rows, key=lambda row: row.figures[measure].value or 0)
    least, most = rows[0].figures[measure], rows[-1].figures[measure]
    plain = {"duplicates": "Duplicates a world", "missed": "Missed jobs a world"}
    subject = plain.get(measure, wording.title(measure).capitalize())
    if not most.value:
        bound = wording.amount(measure, max(row.figures[measure].high or 0 for row in rows))
        below = f"; each 95% interval ends at or below {bound}" if most.high else ""
        return f"{subject}: none seen{below}."
    if len(rows) == 1:
        return f"{subject}: {wording.in_full(measure, most)}."
    clean = [row_name(overview, row) for row in rows if not row.figures[measure].value]
    best = f"the fewest are {wording.estimate(measure, least)}, for {row_name(overview, rows[0])}"
    if len(clean) > _MOST_NAMED:
        best = f"none were seen in {len(clean):,} of the {len(rows):,} cases"
    elif clean:
        best = f"none were seen for {listed(clean, 'or')}"
    worst = f"{wording.estimate(measure, most)}, for {row_name(overview, rows[-1])}"
    return f"{subject} reach {worst}; {best}."
