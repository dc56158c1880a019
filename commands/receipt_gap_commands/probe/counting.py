"""Counting an operation's effects from outside the service."""

import json
from collections.abc import Callable
from typing import Any

from receipt_gap_commands.probe import wire
from receipt_gap_commands.probe.target import Target
from receipt_gap_commands.probe.wire import Request, Trouble


def count_effects(target: Target, fill: Callable[[str], str]) -> int:
    try:
        return _count_in(_fetch(target, fill), list(map(fill, target.effects.path)))
    except Trouble as trouble:
        cause = target.environment.shown(str(trouble))
        raise Trouble(f"effects could not be counted: {cause}") from None


def _fetch(target: Target, fill: Callable[[str], str]) -> bytes:
    url, command, headers, _ = target.effects
    if url is None:
        return wire.output_of(list(map(fill, command)), target.folder, target.timeout)
    request = Request("GET", fill(url), {name: fill(value) for name, value in headers.items()})
    if not (answer := wire.exchange(request, target.timeout)).is_success:
        redirect = "a redirect, which is not followed: " if answer.status // 100 == 3 else ""
        raise Trouble(f"its URL gave {redirect}{answer}")
    return answer.body


def _count_in(content: bytes, path: list[str]) -> int:
    text = content.decode(errors="replace")
    try:
        found: Any = json.loads(content)
        for step in path:
            found = found[int(step) if isinstance(found, list) else step]
    except (ValueError, LookupError, TypeError, RecursionError):
        wanted = f"JSON with {'.'.join(path)} in it" if path else "a number or a JSON list"
        raise Trouble(f"expected {wanted}, and got: {text}") from None
    if isinstance(found, list):
        return len(found)
    if not str(found).removesuffix(".0").isdecimal():
        raise Trouble(f"expected a whole number or a list, to which `path` can point: {text}")
    return int(float(found))
