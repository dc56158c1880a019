"""Choosing the analysis for a case, and describing a setting or a study with it."""

from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.analysis import Analysis
from receipt_gap_workflow.study.published.analysis import PublishedAnalysis
from receipt_gap_workflow.study.sampling import SAMPLE_SIZE
from receipt_gap_workflow.study.service.analysis import ServiceAnalysis
from receipt_gap_workflow.study.settings import Case, ServiceCase, Setting, Tick
from receipt_gap_workflow.study.study import FORMAT_VERSION, Study


def analysis_of(case: Case) -> Analysis:
    """Return what can be said of this case without running it."""
    if isinstance(case, ServiceCase):
        return ServiceAnalysis(case)
    return PublishedAnalysis(case)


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
