"""Words that the descriptions of both models use."""

from collections.abc import Sequence
from fractions import Fraction

from receipt_gap.model import World
from receipt_gap.service.distributions import Ticks
from receipt_gap.service.receivers import RECEIVER_CHANCES
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.study.settings import Setting, Tick
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import decimal_text, percent, time_text

MOST_WAITS = 8
_CHANCES = {"request_loss", "ack_loss", "error", "share", "failures", *RECEIVER_CHANCES}
_CHANCES |= {"chance", "connection_breaks"}


def shown_value(key: str, value: object) -> str:
    """Show a swept value: a chance as a percentage, and a 0 as what it stands for."""
    if key.rpartition(".")[2] in _CHANCES and isinstance(value, int | float):
        return f"{value * 100:.10g}%"
    if value == 0:
        return {"retention": "forever", "reset_at": "never"}.get(key, "0")
    return str(value)


def shown_label(setting: Setting) -> str:
    """Return a setting's label, with its swept values as a reader is shown them."""
    values = (f"{key}={shown_value(key, value)}" for key, value in setting.swept.items())
    return " ".join([setting.name, *values])


def has_several_names(study: Study) -> bool:
    """Return whether the settings differ by name, and not only by their swept values."""
    return study.settings[0].name != study.settings[-1].name


def short_label(study: Study, setting: Setting) -> str:
    """Return the shown label, without the name if all the study's settings have the same one."""
    label = shown_label(setting)
    return label if has_several_names(study) else label.removeprefix(f"{setting.name} ")


def time_range(low: Ticks, high: Ticks, tick: Tick) -> str:
    """Show a range of times, or one time if both ends read the same."""
    return " to ".join(dict.fromkeys(time_text(ticks, tick) for ticks in (low, high)))


def common_parameters(world: World | ServiceWorld, tick: Tick) -> dict[str, str | None]:
    """Put into words the parameters that both models have, even where they are not given."""
    return {
        "jobs": f"{world.jobs:,}",
        "job_interval": time_text(world.job_interval, tick) if world.job_interval else None,
        "horizon": time_text(world.horizon, tick) if world.horizon else "unlimited",
        "budget": "unlimited" if world.budget is None else f"{world.budget:,}",
        "request_loss": percent(float(world.request_loss)),
        "ack_loss": percent(float(world.ack_loss)),
        "retention": time_text(world.retention, tick) if world.retention else "forever",
    }


def attempts_text(attempts: int | None) -> str:
    """Put a limit on attempts into words."""
    return counted(attempts, "attempt") if attempts else "no attempt limit"


def waits_text(waits: list[tuple[Ticks, Ticks]], attempts: int | None, tick: Tick) -> list[str]:
    """Return a phrase for the waits before the first retries, or no phrase if there is no retry."""
    if not any(high for _, high in waits):
        return ["no wait"] if waits else []
    more = ["..."] if not attempts or attempts - 1 > len(waits) else []
    return ["waits " + ", ".join([*(time_range(*wait, tick) for wait in waits), *more])]


def listed_retries(attempts: int | None) -> range:
    """Return the retries whose waits a description lists."""
    return range(min(attempts - 1, MOST_WAITS) if attempts else MOST_WAITS)


def case_words(study: Study, setting: Setting, policy: str) -> str:
    """Name a case in a sentence. A swept design goes by its name alone."""
    parts = [setting.name] if has_several_names(study) else []
    if len(study.settings) > 1:
        parts += [_swept_words(key, value) for key, value in setting.swept.items()]
    where = ", ".join(parts)
    if not where:
        return policy
    return f"{policy} ({where})" if len(study.policy_names) > 1 else where


def _swept_words(key: str, value: object) -> str:
    name = key.removeprefix("receiver.").removesuffix("design").replace(".", " ").replace("_", " ")
    return f"{name.strip()} {shown_value(key, value)}".strip()


def list_text(items: Sequence[str]) -> str:
    """Write a list as a study file would."""
    return f"[{', '.join(items)}]"


def chance_text(share: Fraction) -> str:
    """Write a chance as an exact percentage."""
    return f"{decimal_text(100 * share)}%"
