"""A setting, a policy and the checks on a study's runs, in words, for either model."""

from receipt_gap.model import Policy
from receipt_gap.service.senders import Stack
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.published import words as published_words
from receipt_gap_workflow.study.sampling import SAMPLE_SIZE
from receipt_gap_workflow.study.service import words as service_words
from receipt_gap_workflow.study.settings import ServiceSetting, Setting, Tick
from receipt_gap_workflow.study.study import FORMAT_VERSION, Study


def parameter_texts(setting: Setting, tick: Tick) -> dict[str, str]:
    """Return the value of each parameter that applies to the setting."""
    if isinstance(setting, ServiceSetting):
        return service_words.parameters(setting.world, tick)
    return published_words.parameters(setting.world, tick)


def policy_text(policy: Policy | Stack, tick: Tick) -> str:
    """Describe a policy's attempts, timeouts, waits and keys in one line."""
    if isinstance(policy, Stack):
        return service_words.policy_text(policy, tick)
    return published_words.policy_text(policy, tick)


def how_computed(study: Study, version: int = FORMAT_VERSION) -> str:
    """Say which engine runs the study and what checks it, in a release that writes that format."""
    is_service = study.model.has_clock
    if not workload.is_compiled(study):
        if is_service:
            return "The service model ran interpreted. No second implementation checked these runs."
        return (
            "model.py computed every run. "
            "`receipt-gap verify` holds them to a second implementation."
        )
    sample = "every setting and policy"
    if len(study.settings) > SAMPLE_SIZE and version >= 4:
        sample = (
            f"every policy in {SAMPLE_SIZE} evenly spaced settings, and in the first setting to "
            "use each combination of features"
        )
    if not is_service:
        return f"The kernel computed every run. model.py agreed on a sample of {sample}."
    counted = (
        "The service model ran compiled. In every setting and policy its totals equal its "
        "counts by job"
    )
    if version < 4:
        return f"{counted}, and the same source, interpreted, agreed on one seed's first jobs."
    return (
        f"{counted}. The same source, interpreted, agreed on one seed's first jobs, and on a short "
        f"run with any disturbances brought forward, for {sample}."
    )
