"""Reading `require`."""

from receipt_gap_workflow.inputs.document import Node
from receipt_gap_workflow.inputs.durations import read_seconds, split_unit
from receipt_gap_workflow.studies.study import (
    LATENCIES,
    MEASURES,
    NOT_RECOVERED,
    RECOVERIES,
    SERVICE_FIGURES,
    SHARES,
    Limit,
)

_TIMES = (*LATENCIES, *RECOVERIES)
_ALIASES = {name.removesuffix("_seconds"): name for name in _TIMES}
_ALIASES |= dict.fromkeys(("recovery", "recovery_seconds"), "recovery_p95_seconds")


def read_limits(node: Node, is_service: bool) -> tuple[Limit, ...]:
    known = (*SHARES, *MEASURES, *(SERVICE_FIGURES if is_service else ()))
    for key, bounds in node.entries().items():
        if not is_service and _ALIASES.get(key, key) in SERVICE_FIGURES:
            bounds.fail("is measured only in a study with `tick`; add one, such as `tick: 1ms`")
    limits = []
    for measure, bounds in node.fields(known, aliases=_ALIASES).items():
        if not isinstance(bounds.value, dict) or not bounds.value:
            bounds.fail("say which side is allowed, as in {below: 1%} or {above: 17}")
        for side, bound in bounds.fields(("below", "above")).items():
            value = _read_bound(measure, bound)
            if side == "below" and not value:
                bound.fail("no number of seeds can show that; give a small limit such as 0.001")
            limits.append(Limit(measure, side, value))
    return tuple(limits)


def _read_bound(measure: str, bound: Node) -> float:
    if measure in (*MEASURES, *_TIMES) and bound.text().endswith("%"):
        shares = " or ".join(SHARES)
        bound.fail(f"limits a mean count or a time; for a share of worlds use {shares}")
    if measure in _TIMES and (parts := split_unit(bound.text())) and parts[1]:
        return float(read_seconds(bound))
    return float(bound.number(0, 1 if measure in (*SHARES, NOT_RECOVERED) else 10**15))
