"""The few cases that the report describes in full, and what it says of each."""

import shlex
from typing import NamedTuple

from markupsafe import Markup

from receipt_gap_workflow.harms import HARM_OF_FIGURE, UNCONFIRMED
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.case_account import CaseAccount
from receipt_gap_workflow.present.causes import ExplainedCause, explained
from receipt_gap_workflow.present.diagrams.system_diagram import SENDER, system_diagram
from receipt_gap_workflow.present.findings import fix_options, harm_amounts, row_name
from receipt_gap_workflow.present.overview import CaseRow, Figure, Overview
from receipt_gap_workflow.study.analyses import analysis_of
from receipt_gap_workflow.study.service.words import design_words
from receipt_gap_workflow.study.settings import with_services

_MOST_DESCRIBED, _MOST_ALL_OPEN = 6, 3


class DescribedCase(NamedTuple):
    """One case, with all that the report says of it."""

    name: str
    row: CaseRow
    is_open: bool  # false if only its heading shows at first
    harms_seen: str
    design: str  # in words, if the described cases differ in it
    account: CaseAccount
    unstated: str  # what the study leaves unstated, where that matters
    causes: list[ExplainedCause]
    fix_command: str
    drawing: Markup | None


def described_cases(overview: Overview, study_file: str) -> list[DescribedCase]:
    """Describe the cases that most need attention, and last the one that needs it least.

    `study_file` is the path that the commands give for the study.
    """
    mildest = min(
        reversed(overview.rows),
        key=lambda row: (overview.urgency(row), row.figures[overview.cost].value),
    )
    urgent = [row for row in overview.most_urgent(_MOST_DESCRIBED) if row is not mildest]
    rows = [*urgent[: _MOST_DESCRIBED - 1], mildest]
    varies_design = len(set(map(_design, rows))) > 1
    accounts = {row: CaseAccount(overview, row) for row in rows}
    opens_all = len(rows) <= _MOST_ALL_OPEN or overview.study.is_frozen
    return [
        DescribedCase(
            name=row_name(overview, row),
            row=row,
            is_open=opens_all or row in (rows[0], mildest),
            harms_seen=harm_amounts(overview, row),
            design=_design(row) if varies_design else "",
            account=accounts[row],
            unstated=" ".join(accounts[row].unstated()),
            causes=_causes(overview, row),
            fix_command=_fix_command(overview, row, study_file),
            drawing=_drawing(overview, row),
        )
        for row in rows
    ]


def _design(row: CaseRow) -> str:
    design = row.setting.services[0].design if row.setting.services else None
    return design_words(design) if design else ""


def _causes(overview: Overview, row: CaseRow) -> list[ExplainedCause]:
    """Explain the causes that the runs recorded, or else the model's only cause of each harm."""
    causes = [explained(overview.study, row.case, each) for each in overview.causes_to_act_on(row)]
    for harm in (HARM_OF_FIGURE[name] for name in overview.harms_of(row)):
        if words := analysis_of(row.case).only_cause(harm):
            causes.append(ExplainedCause(harm, "100%", words, in_terminal="", in_browser=""))
    return causes


def _fix_command(overview: Overview, row: CaseRow, study_file: str) -> str:
    options = fix_options(overview.study, row)
    return "" if options is None else shlex.join(["receipt-gap", "fix", study_file, *options])


def _drawing(overview: Overview, row: CaseRow) -> Markup | None:
    if not row.effects:
        return None
    case = with_services(row.case)

    def harms_seen(effect: str, rates: dict[str, Figure]) -> list[str]:
        return [
            f"{wording.estimate(name, rate)} {wording.title(name)}"
            + (" (tolerated)" if (effect, HARM_OF_FIGURE[name].name) in tolerated else "")
            for name, rate in rates.items()
            if rate.value or rate.bound
        ]

    tolerated = row.setting.tolerated
    rates = row.effects | {SENDER: {UNCONFIRMED.rate: row.figures[UNCONFIRMED.rate]}}
    harms = {effect: harms_seen(effect, each) for effect, each in rates.items()}
    name = row_name(overview, row)
    return system_diagram(case.setting.world, case.policy, row.loads, harms, name)
