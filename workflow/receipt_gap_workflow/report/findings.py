"""What a study found, in two or three sentences."""

from dataclasses import replace

from receipt_gap_workflow.results import wording
from receipt_gap_workflow.results.overview import Overview, Row
from receipt_gap_workflow.study.measures import NOT_RECOVERED
from receipt_gap_workflow.study.phrases import short_label
from receipt_gap_workflow.text import counted, listed

_MOST_NAMED = 2


def row_name(overview: Overview, row: Row) -> str:
    study = overview.study
    if len(study.points) == 1:
        return row.policy
    label = short_label(study, row.point)
    return label if len(study.policy_names) == 1 else f"{row.policy} in {label}"


def sentences(overview: Overview) -> list[str]:
    study = overview.study
    if study.is_frozen and len(study.points) > 1:  # its other settings are extremes
        default = Overview(
            replace(study, points=study.points[:1]), overview.rows[: len(study.policy_names)]
        )
        first, *rest = sentences(default)
        return [f"In the default setting, {first[0].lower()}{first[1:]}", *rest]
    duplicated, *others = study.model.harms
    # A case may have few duplicates because it loses work, so every harm that was seen is named.
    seen = [m for m in others if any(row.figures[m].value for row in overview.rows)] or others[:1]
    found = [_range(overview, duplicated)]
    if len(seen) == 1:
        found.append(_range(overview, seen[0]))
    else:
        found.append(_capitalised(f"{'; '.join(_highest(overview, m) for m in seen)}."))
    count = counted(len(overview.rows), "case")
    if overview.study.require:
        groups = overview.by_verdict()
        found.append(
            f"Of {count}, {len(groups['meets']):,} meet the requirements, {len(groups['fails']):,} "
            f"fail them and {len(groups['undecided']):,} are undecided."
        )
    elif overview.has_recovery:
        stuck = sum(bool(row.figures[NOT_RECOVERED].value) for row in overview.rows)
        found.append(f"In {stuck:,} of {count}, some world had not recovered by its last job.")
    return found


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def _subject(measure: str) -> str:
    plain = {"duplicates": "duplicates a world", "missed": "missed jobs a world"}
    return plain.get(measure, wording.title(measure))


def _highest(overview: Overview, measure: str) -> str:
    row = max(overview.rows, key=lambda row: row.figures[measure].value or 0)
    if len(overview.rows) == 1:
        return f"{_subject(measure)}: {wording.in_full(measure, row.figures[measure])}"
    most = wording.estimate(measure, row.figures[measure])
    return f"{_subject(measure)} reach {most}, for {row_name(overview, row)}"


def _range(overview: Overview, measure: str) -> str:
    rows = sorted(overview.rows, key=lambda row: row.figures[measure].value or 0)
    least, most = rows[0].figures[measure], rows[-1].figures[measure]
    if not most.value:
        bound = wording.amount(measure, max(row.figures[measure].high or 0 for row in rows))
        below = f"; each 95% interval ends at or below {bound}" if most.high else ""
        return _capitalised(f"{_subject(measure)}: none seen{below}.")
    highest = _capitalised(_highest(overview, measure))
    if len(rows) == 1:
        return f"{highest}."
    if least.value == most.value:
        each = wording.estimate(measure, most)
        return _capitalised(f"{_subject(measure)}: {each} in every case.")
    clean = [row_name(overview, row) for row in rows if not row.figures[measure].value]
    best = f"the fewest are {wording.estimate(measure, least)}, for {row_name(overview, rows[0])}"
    if len(clean) > _MOST_NAMED:
        best = f"none were seen in {len(clean):,} of the {len(rows):,} cases"
    elif clean:
        best = f"none were seen for {listed(clean, 'or')}"
    return f"{highest}; {best}."
