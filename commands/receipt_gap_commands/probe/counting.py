"""Counting an operation's effects from outside the service."""

import re
from fractions import Fraction

from receipt_gap_commands.probe import answers, wire
from receipt_gap_commands.probe.environment import Ids
from receipt_gap_commands.probe.target import Effects, Target, Template
from receipt_gap_commands.probe.wire import Trouble
from receipt_gap_workflow.reading.document import NUMBER


def read_count(target: Target, ids: Ids) -> Fraction:
    """In effects, which for a balance is in steps."""
    if not target.effects:
        return Fraction(0)
    try:
        return _count_in(_fetch(target, target.effects, ids), target.effects, target, ids)
    except Trouble as trouble:
        cause = target.environment.shown(str(trouble), ids)
        raise Trouble(f"effects could not be counted: {cause}") from None


def _fetch(target: Target, effects: Effects, ids: Ids) -> bytes:
    if effects.url is None:
        command = [target.environment.filled(word, ids) for word in effects.command]
        return wire.output_of(command, target.folder, target.timeout)
    template = Template("GET", effects.url, effects.headers)
    answer = wire.exchange(template.filled(target.environment, ids, target.trust), target.timeout)
    if answer.status // 100 != 2:
        redirect = "a redirect, which is not followed: " if answer.status // 100 == 3 else ""
        raise Trouble(f"its URL gave {redirect}{answer}")
    return answer.body


def _count_in(content: bytes, effects: Effects, target: Target, ids: Ids) -> Fraction:
    text, path = content.decode(errors="replace"), target.environment.filled(effects.path, ids)
    if (found := answers.field(content, path)) is None:
        wanted = f"JSON with {path} in it" if path else "a number or a JSON list"
        raise Trouble(f"expected {wanted}, and got: {text}")
    if isinstance(found, list):
        return len(found) / (effects.step or Fraction(1))
    if effects.step and re.fullmatch(NUMBER, str(found)):
        return Fraction(str(found)) / effects.step
    if not str(found).removesuffix(".0").isdecimal():
        raise Trouble(
            "expected a whole number or a list, to which `path` can point, or with `step` a "
            f"balance: {text}"
        )
    return Fraction(str(found))
