"""Words that the descriptions of both models use."""

from typing import Any

from receipt_gap.service.distributions import Ticks
from receipt_gap.service.receivers import RECEIVER_CHANCES
from receipt_gap_workflow.study.settings import Setting, Tick
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import percent, time_text

MOST_WAITS = 8
_CHANCES = {"request_loss", "ack_loss", "error", "share", "failures", *RECEIVER_CHANCES}


def shown_value(key: str, value: object) -> str:
    """A zero that stands for something else says so, and a chance is a percentage."""
    if key.rpartition(".")[2] in _CHANCES and isinstance(value, int | float):
        return f"{value * 100:.10g}%"
    return {"retention": "forever", "reset_at": "never"}.get(key, "0") if value == 0 else str(value)


def shown_label(setting: Setting) -> str:
    return " ".join([setting.name, *(f"{k}={shown_value(k, v)}" for k, v in setting.swept.items())])


def short_label(study: Study, setting: Setting) -> str:
    """Without the setting's name, if that is the same for all the settings of a sweep."""
    one_setting = study.settings[0].name == study.settings[-1].name
    return shown_label(setting).removeprefix(f"{setting.name} " if one_setting else "")


def time_range(low: Ticks, high: Ticks, tick: Tick) -> str:
    return " to ".join(dict.fromkeys(time_text(ticks, tick) for ticks in (low, high)))


def common_parameters(world: Any, tick: Tick) -> dict[str, Any]:
    """Those that are said even where they are absent."""
    return {
        "jobs": f"{world.jobs:,}",
        "job_interval": world.job_interval and time_text(world.job_interval, tick),
        "horizon": time_text(world.horizon, tick) if world.horizon else "unlimited",
        "budget": "unlimited" if world.budget is None else f"{world.budget:,}",
        "request_loss": percent(float(world.request_loss)),
        "ack_loss": percent(float(world.ack_loss)),
        "retention": time_text(world.retention, tick) if world.retention else "forever",
    }


def attempts_text(attempts: int | None) -> str:
    return counted(attempts, "attempt") if attempts else "no attempt limit"


def waits_text(waits: list[tuple[Ticks, Ticks]], attempts: int | None, tick: Tick) -> list[str]:
    if not any(high for _, high in waits):
        return ["no wait"] if waits else []
    more = ["..."] if not attempts or attempts - 1 > len(waits) else []
    return ["waits " + ", ".join([*(time_range(*wait, tick) for wait in waits), *more])]


def listed_retries(attempts: int | None) -> range:
    return range(min((attempts or MOST_WAITS + 1) - 1, MOST_WAITS))


def case_words(study: Study, setting: Setting, policy: str) -> str:
    """A setting and policy for a sentence, in which a design goes by its name alone."""

    def swept(key: str, value: object) -> str:
        name = (
            key.removeprefix("receiver.").removesuffix("design").replace(".", " ").replace("_", " ")
        )
        return f"{name.strip()} {shown_value(key, value)}".strip()

    parts = [setting.name] if study.settings[0].name != study.settings[-1].name else []
    parts += [swept(*own) for own in setting.swept.items()] if study.settings[1:] else []
    where = ", ".join(parts)
    if not (where and study.policy_names[1:]):
        return where or policy
    return f"{policy} ({where})"
