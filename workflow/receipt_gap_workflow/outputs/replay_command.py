"""The command that replays one run. It holds no path, so it survives a move of the results."""

import shlex

from receipt_gap.model import POLICIES, World
from receipt_gap_workflow.study import Point, Study


def replay_command(study: Study, point: Point, policy: str, seed: int) -> str:
    changed = {k: v for k, v in vars(point.world).items() if v != getattr(World, k)}
    options = {"study": study.name, "setting": point.label}
    if (
        study.tick is None
        and POLICIES.get(policy) in point.policies
        and all(isinstance(value, int | float) for value in changed.values())
    ):
        options = {name.replace("_", "-"): str(value) for name, value in changed.items()}
    words = ["receipt-gap", "world"]
    for option, value in {"seed": str(seed), **options, "policy": policy}.items():
        words += [f"--{option}={value}"] if value.startswith("-") else [f"--{option}", value]
    return shlex.join(words)
