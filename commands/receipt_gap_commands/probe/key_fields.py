"""Finding an idempotency key that was sent somewhere other than where the stand-in looked."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from werkzeug import Request

from receipt_gap_commands.probe.answers import as_text, json_field

_HEADER_PREFIX = "headers."
_KEY_NAME = re.compile(r"idempoten|dedup|client.?(request.?)?token|caller.?reference", re.I)
# Most headers that last for one operation are for tracing or signing, so only these are read.
_KEY_HEADER = re.compile(r"idempoten|dedup|key|token|request-?id", re.I)
_XML_LEAF = re.compile(r"<(\w+)>([^<]+)</")
_MAX_DEPTH = 8


def fields_of(request: Request) -> dict[str, str]:
    """Return the values in a request that could be a key, by their paths."""
    headers = {
        f"{_HEADER_PREFIX}{name}": value
        for name, value in request.headers
        if _KEY_HEADER.search(name)
    }
    body = request.get_data(as_text=True)
    xml = dict(_XML_LEAF.findall(body)) if body.lstrip().startswith("<") else {}
    body_fields = xml | dict(_json_leaves(json_field(body, "")))
    # curl and urllib label any body as a form, and a field's name would then hold its values.
    parameters = request.args if body_fields else request.values
    return headers | parameters.to_dict() | body_fields


def _json_leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list) and len(path) < _MAX_DEPTH:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for name, item in items:
            yield from _json_leaves(item, (*path, str(name)))
    elif path and value is not None:
        yield ".".join(path), as_text(value)


def is_named_like_a_key(path: str) -> bool:
    """Return whether a field has a name that APIs give to their idempotency keys."""
    return bool(_KEY_NAME.search(path))


def possible_keys(operations: Sequence[Sequence[Mapping[str, str]]]) -> list[str]:
    """Return the paths that behave as a key does, given the fields of each operation's sends.

    Such a field keeps its value across retries, and has a new one for each operation. Those that
    are named like a key come first.
    """
    operations = [sends for sends in operations if sends]
    if len(operations) < 2 or all(len(sends) == 1 for sends in operations):
        return []
    paths = []
    for path in operations[0][0]:
        is_kept = all(
            path in send and send[path] == sends[0][path] for sends in operations for send in sends
        )
        if is_kept and len({sends[0][path] for sends in operations}) == len(operations):
            paths.append(path)
    return sorted(paths, key=is_named_like_a_key, reverse=True)


def changed_paths(sends: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the fields of the body and the query that were not the same in all of these sends.

    A field that comes and goes is not named, since it may be an opaque body read as a form.
    """
    paths = {path for send in sends for path in send if not path.startswith(_HEADER_PREFIX)}
    changed = [path for path in paths if len({send.get(path) for send in sends}) > 1]
    return sorted({path if all(path in send for send in sends) else "the body" for path in changed})


def setting_for(path: str) -> tuple[str, str]:
    """Return the stand-in's setting, and its value, with which it reads the key from this path."""
    if path.startswith(_HEADER_PREFIX):
        return "key_header", path.removeprefix(_HEADER_PREFIX)
    return "key_path", path
