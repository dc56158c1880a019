"""The few cases that the report describes in full, and what it says of each."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from markupsafe import Markup

from receipt_gap_workflow.harms import HARM_OF_FIGURE, UNCONFIRMED
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.case_account import CaseAccount, ExplainedCause
from receipt_gap_workflow.present.diagrams.system_diagram import SENDER, system_diagram
from receipt_gap_workflow.present.findings import fix_options
from receipt_gap_workflow.present.overview import CaseRow, Figure, Overview
from receipt_gap_workflow.study.analyses import analysis_of
from receipt_gap_workflow.study.service.words import design_words
from receipt_gap_workflow.study.settings import with_services

_MOST_DESCRIBED, _MOST_ALL_OPEN = 6, 3


class DescribedCase(NamedTuple):
    """One case's account, with what only the report says of it."""

    account: CaseAccount
    is_open: bool  # false if only its heading shows at first
    design: str  # in words, if the described cases differ in it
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
    opens_all = len(rows) <= _MOST_ALL_OPEN or overview.study.is_frozen
    cases = []
    for row in rows:
        account, options = CaseAccount(overview, row), fix_options(overview.study, row)
        fix = "" if options is None else shlex.join(["receipt-gap", "fix", study_file, *options])
        is_open = opens_all or row in (rows[0], mildest)
        design = _design(row) if varies_design else ""
        causes = [*account.causes, *_only_causes(overview, row)]
        cases.append(DescribedCase(account, is_open, design, causes, fix, _drawing(account)))
    return cases


def _design(row: CaseRow) -> str:
    design = row.setting.services[0].design if row.setting.services else None
    return design_words(design) if design else ""


def _only_causes(overview: Overview, row: CaseRow) -> Iterator[ExplainedCause]:
    """The published model's runs record no causes, since each of its harms has only one."""
    for harm in (HARM_OF_FIGURE[name] for name in overview.harms_of(row)):
        if words := analysis_of(row.case).only_cause(harm):
            yield ExplainedCause(f"Cause of 100% of {harm.plural}", words)


def _drawing(account: CaseAccount) -> Markup | None:
    row = account.row
    if not row.effects:
        return None

    def harms_seen(effect: str, rates: dict[str, Figure]) -> list[str]:
        return [
            f"{wording.estimate(name, rate)} {wording.title(name)}"
            + (" (tolerated)" if (effect, HARM_OF_FIGURE[name].name) in tolerated else "")
            for name, rate in rates.items()
            if rate.is_seen
        ]

    tolerated = row.setting.tolerated
    rates = row.effects | {SENDER: {UNCONFIRMED.rate: row.figures[UNCONFIRMED.rate]}}
    harms = {effect: harms_seen(effect, each) for effect, each in rates.items()}
    return system_diagram(with_services(row.case), row.loads, harms, account.name)
