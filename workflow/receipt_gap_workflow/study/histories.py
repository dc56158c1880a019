"""The frames and events of a kept seed, as tables."""

import numpy as np
import pyarrow as pa

from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.study import FORMAT_VERSION

FRAME_COUNTS = (
    *("tick", "delivered", "duplicates", "confirmed"),
    *("missed", "credits", "attempts", "suppressed"),
)
_COLUMNS_SINCE = {"service": 3, "effect": 3}
Columns = dict[str, pa.Array]


def histories(point: Point, seed: int, version: int = FORMAT_VERSION) -> dict[str, pa.Table]:
    """One seed's frames and events, by table. A policy is known by its position."""
    runs = [point.model.running.history(point, policy, seed) for policy in point.policies]
    tables = {}
    for table, parts in zip(("trajectories", "events"), zip(*runs, strict=True), strict=True):
        policies = np.arange(len(parts)).repeat([len(part["tick"]) for part in parts])
        names = (name for name in parts[0] if _COLUMNS_SINCE.get(name, 1) <= version)
        columns = {name: pa.concat_arrays([part[name] for part in parts]) for name in names}
        tables[table] = pa.table(
            {"seed": np.full_like(policies, seed), "policy": policies} | columns
        )
    return tables
