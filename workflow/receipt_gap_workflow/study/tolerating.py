"""Reading `tolerate`, which accepts some harms for one effect, such as a best-effort email."""

from collections.abc import Sequence
from dataclasses import replace

from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.harms import EFFECT_HARMS
from receipt_gap_workflow.reading.document import Node, normalised
from receipt_gap_workflow.study.settings import ServiceSetting, Setting


def with_tolerated(node: Node, settings: Sequence[Setting]) -> list[Setting]:
    """Return the settings, each with the tolerated harms of the effects that it has."""
    timed = [setting for setting in settings if isinstance(setting, ServiceSetting)]
    if not timed:
        node.fail("needs named effects, and so real time; add `tick: 1ms` to the study")
    # A sweep's settings share their worlds, and should go on doing so.
    examples = {id(setting.world): setting for setting in timed}
    effects = dict.fromkeys(effect for each in examples.values() for effect in each.effects)
    tolerated = _read_pairs(node, list(effects))
    worlds = {
        key: replace(each.world, tolerated=tuple(p for p in tolerated if p[0] in each.effects))
        for key, each in examples.items()
    }
    return [replace(setting, world=worlds[id(setting.world)]) for setting in timed]


def _read_pairs(node: Node, effects: list[str]) -> list[tuple[str, str]]:
    """Return each effect with each of its harms, sorted so that their order changes no hash."""
    names = [harm.name for harm in EFFECT_HARMS]
    if not isinstance(node.value, dict) and not node.is_word("", "null", "~"):
        node.fail("name each effect with its harms, as in `tolerate: {email: [duplicate, missed]}`")
    pairs = set()
    for written, harms in node.entries().items():
        if (effect := normalised(written)) not in effects:
            harms.fail(f"unknown effect {effect!r}; {suggest(effect, effects)}")
        pairs |= {(effect, harm.choice(names, "harm")) for harm in harms.as_list()}
    return sorted(pairs)
