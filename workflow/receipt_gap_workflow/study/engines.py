"""Choosing the engine for a setting."""

import numpy as np
import pyarrow as pa

from receipt_gap_workflow.study.published.engine import PublishedEngine
from receipt_gap_workflow.study.runs import Engine, History
from receipt_gap_workflow.study.service.engine import ServiceEngine
from receipt_gap_workflow.study.settings import ServiceSetting, Setting
from receipt_gap_workflow.study.study import FORMAT_VERSION

_COLUMNS_SINCE = {"service": 3, "effect": 3}  # the first format of results that has each


def engine_for(setting: Setting) -> Engine:
    """Return the engine that runs this setting."""
    if isinstance(setting, ServiceSetting):
        return ServiceEngine(setting)
    return PublishedEngine(setting)


def histories(setting: Setting, seed: int, version: int = FORMAT_VERSION) -> dict[str, pa.Table]:
    """Return one seed's trajectories and events, in which a policy is known by its position."""
    engine = engine_for(setting)
    by_policy = [engine.history(policy.name, seed) for policy in setting.policies]
    tables = {}
    for table in History._fields:
        parts = [getattr(history, table) for history in by_policy]
        policies = np.arange(len(parts)).repeat([len(part["tick"]) for part in parts])
        columns = {"seed": np.full_like(policies, seed), "policy": policies}
        for name in parts[0]:
            if _COLUMNS_SINCE.get(name, 1) <= version:
                columns[name] = pa.concat_arrays([part[name] for part in parts])
        tables[table] = pa.table(columns)
    return tables
