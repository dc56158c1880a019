"""The commands that replay one run. They hold no path, so they survive a move of the results."""

import shlex

from receipt_gap.model import POLICIES, World
from receipt_gap_workflow.study.settings import PARAMETERS, Setting
from receipt_gap_workflow.study.stored import world_hash
from receipt_gap_workflow.study.study import Study


def replay_command(study: Study, point: Setting, policy: str, seed: int) -> str:
    options = {"study": study.name, "setting": point.label}
    if study.format_version > 1:
        options["world-hash"] = world_hash(study, point)
    if study.tick is None and POLICIES.get(policy) in point.policies:
        own = {name: getattr(point.world, name) for name in PARAMETERS}
        changed = {name: value for name, value in own.items() if value != getattr(World, name)}
        if all(isinstance(value, int | float) for value in changed.values()):
            options = {name.replace("_", "-"): str(value) for name, value in changed.items()}
    return _command("world", {"seed": str(seed), **options, "policy": policy})


def play_command(
    study: Study, point: Setting, policy: str, seed: int, job: int | None = None
) -> str:
    options = {"study": study.name, "setting": point.label, "world-hash": world_hash(study, point)}
    options |= {"seed": str(seed), "policy": policy} | ({} if job is None else {"job": str(job)})
    return _command("play", options)


def _command(name: str, options: dict[str, str]) -> str:
    words = ["receipt-gap", name]
    for option, value in options.items():
        words += [f"--{option}={value}"] if value.startswith("-") else [f"--{option}", value]
    return shlex.join(words)
