"""The inputs in which two cases differ, under the paths that a setting or a sweep would write.

The cases are compared once they are resolved. So a change to a preset, a deployed config or a
latency file shows as the values that it changes, and a comment or another spelling does not show.
"""

from collections.abc import Iterator
from typing import NamedTuple

from receipt_gap.lab.designs import name_of
from receipt_gap_workflow.study.analyses import analysis_of
from receipt_gap_workflow.study.analysis import (
    ABSENT,
    DefaultText,
    DesignText,
    InputTree,
)
from receipt_gap_workflow.study.service.inputs import only_layer, tree_text
from receipt_gap_workflow.study.settings import Case, Tick


class InputChange(NamedTuple):
    """One input, with its old and new values in the words of a study file."""

    path: str
    old: str
    new: str


def changed_inputs(
    before: Case, after: Case, ticks: tuple[Tick, Tick] = (None, None)
) -> list[InputChange]:
    """List the inputs that differ. Cases from older results folders need their studies' `ticks`."""
    old_world, old_policy = analysis_of(before).inputs(ticks[0] or before.setting.tick)
    new_world, new_policy = analysis_of(after).inputs(ticks[1] or after.setting.tick)
    of_the_policy = (
        change._replace(path=change.path.removeprefix("layers."))  # a sweep names the layer alone
        for change in _differences("", old_policy, new_policy)
    )
    return [*_differences("", old_world, new_world), *of_the_policy]


def _differences(path: str, old: InputTree, new: InputTree) -> Iterator[InputChange]:
    if old == new:
        return
    if isinstance(old, DesignText) and isinstance(new, DesignText) and not name_of(new.design):
        # The named design that is nearest to the new one may not be the old one.
        old = {switch: str(value) for switch, value in old.design.switches().items()}
        new = {switch: str(value) for switch, value in new.design.switches().items()}
    if isinstance(old, str) or isinstance(new, str):
        yield InputChange(path, tree_text(old), tree_text(new))
        return
    old_layer, new_layer = only_layer(old), only_layer(new)
    if old_layer and new_layer:
        old, new = old_layer, new_layer
    for key in new | old:
        inner = ".".join(filter(None, (path, key)))
        was, now = old.get(key, ABSENT), new.get(key, ABSENT)
        if not (isinstance(was, DefaultText) and isinstance(now, DefaultText)):
            yield from _differences(inner, was, now)
