"""One run's events, as lines of text or as JSON, for `receipt-gap world` and the replay."""

from collections.abc import Iterator
from typing import Protocol

from receipt_gap_workflow.study.published.events import PublishedEventLog
from receipt_gap_workflow.study.service.narration import ServiceEventLog
from receipt_gap_workflow.study.settings import ServiceSetting, Setting, Tick
from receipt_gap_workflow.text import Json


class EventLog(Protocol):
    """Shows the events of one job of a setting's runs, or with a `job` of None of every job."""

    def lines(self, policy_name: str, seed: int, job: int | None, tick: Tick) -> Iterator[str]:
        """Yield a heading, and then the events under one policy."""

    def as_json(self, seed: int, job: int | None) -> Json:
        """Return each policy's totals and events."""


def event_log_of(setting: Setting) -> EventLog:
    """Return the event log of this setting's model."""
    if isinstance(setting, ServiceSetting):
        return ServiceEventLog(setting)
    return PublishedEventLog(setting)
