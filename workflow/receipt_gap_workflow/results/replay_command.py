"""The command that replays one run. It holds no path, so it survives a move of the results."""

import shlex

from receipt_gap.model import POLICIES, World
from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.published.worlds import PARAMETERS
from receipt_gap_workflow.study.stored import world_hash
from receipt_gap_workflow.study.study import Study


def replay_command(study: Study, point: Point, policy: str, seed: int) -> str:
    options = {"study": study.name, "setting": point.label}
    if study.format_version > 1:
        options["world-hash"] = world_hash(study, point)
    if study.tick is None and POLICIES.get(policy) in point.policies:
        own = {name: getattr(point.world, name) for name in PARAMETERS}
        changed = {name: value for name, value in own.items() if value != getattr(World, name)}
        if all(isinstance(value, int | float) for value in changed.values()):
            options = {name.replace("_", "-"): str(value) for name, value in changed.items()}
    words = ["receipt-gap", "world"]
    for option, value in {"seed": str(seed), **options, "policy": policy}.items():
        words += [f"--{option}={value}"] if value.startswith("-") else [f"--{option}", value]
    return shlex.join(words)
