"""Choosing the analysis for a case, and the questions that are put to it."""

from collections.abc import Sequence

from receipt_gap.service.worst.variants import Assumption
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.analysis import Analysis
from receipt_gap_workflow.study.possible import EffectHarm, Possibility, outcomes_limited_by
from receipt_gap_workflow.study.published.analysis import PublishedAnalysis
from receipt_gap_workflow.study.sampling import SAMPLE_SIZE
from receipt_gap_workflow.study.service.analysis import ServiceAnalysis
from receipt_gap_workflow.study.settings import Case, ServiceCase, Setting, Tick
from receipt_gap_workflow.study.study import FORMAT_VERSION, Limit, Study


def analysis_of(case: Case) -> Analysis:
    """Return what can be said of this case without running it."""
    if isinstance(case, ServiceCase):
        return ServiceAnalysis(case)
    return PublishedAnalysis(case)


def possibilities(case: Case, also: Sequence[EffectHarm] = ()) -> dict[EffectHarm, Possibility]:
    """Return whether each harm can happen to each effect of a case, in the order of the harms.

    `also` has any further outcomes to ask about, which are left out if the model lacks them.

    Example:
        >>> from pathlib import Path
        >>> from receipt_gap_workflow.study.study_file import read_study
        >>> case = next(read_study(Path("examples/outbox.yaml")).cases)
        >>> answers = possibilities(case)
        >>> answers["event", "missed"].possible, answers["order", "duplicate"].possible
        (<Possible.YES: 'yes'>, <Possible.NO: 'no'>)
    """
    analysis = analysis_of(case)
    return _answers(analysis, [*analysis.harms(), *also])


def _answers(analysis: Analysis, outcomes: Sequence[EffectHarm]) -> dict[EffectHarm, Possibility]:
    return {outcome: answer for outcome in outcomes if (answer := analysis.possibility(outcome))}


def assumptions_behind(case: Case, limits: Sequence[Limit]) -> list[Assumption]:
    """Return what the limited harms rest on. With no limits, that is each harm to an effect."""
    analysis = analysis_of(case)
    outcomes = [outcome for limit in limits for outcome in outcomes_limited_by(limit, case)]
    if not limits:
        of_effects = (outcome for outcome in analysis.harms() if outcome.effect)
        outcomes = [outcome for outcome in of_effects if outcome not in case.setting.tolerated]
    answers = _answers(analysis, outcomes).values()
    return list(dict.fromkeys(each for answer in answers for each in answer.assumptions))


def parameter_texts(setting: Setting, tick: Tick) -> dict[str, str]:
    """Return the value of each parameter that applies to the setting."""
    return analysis_of(setting.cases[0]).parameter_texts(tick)


def how_computed(study: Study, version: int = FORMAT_VERSION) -> str:
    """Say which engine runs the study and what checks it, in a release that writes that format."""
    sample = "every setting and policy"
    if len(study.settings) > SAMPLE_SIZE and version >= 4:
        sample = (
            f"every policy in {SAMPLE_SIZE} evenly spaced settings, and in the first setting to "
            "use each combination of features"
        )
    return analysis_of(next(study.cases)).how_computed(workload.is_compiled(study), sample, version)
