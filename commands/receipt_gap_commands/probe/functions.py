"""Python functions that a test gives in place of the commands `effects`, `restart` and `send`."""

import inspect
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from numbers import Number
from pathlib import PurePath
from traceback import extract_tb
from typing import Any

from receipt_gap_commands.probe.wire import ProbeError
from receipt_gap_workflow.reading.document import Node

_ASYNC_HINT = "give a plain function, which may call asyncio.run"


@dataclass(frozen=True)
class Function:
    """A function whose parameters are named after the operation's values, such as `operation`."""

    call: Callable[..., object] = field(repr=False)
    placeholders: dict[str, str]  # This maps each parameter to its placeholder, such as {key}.

    def __call__(self, values: Mapping[str, Any]) -> object:
        """Call it with the values that it asks for. Raise ProbeError if it raises."""
        try:
            result = self.call(**{name: values[name] for name in self.placeholders})
        except Exception as error:
            frame = extract_tb(error.__traceback__)[-1]
            place = f"{PurePath(frame.filename).name}:{frame.lineno}"
            raise ProbeError(f"{place} raised {error!r}") from error
        if inspect.iscoroutine(result):
            result.close()
            raise ProbeError(f"it returned a coroutine, which never ran; {_ASYNC_HINT}")
        return result


def read_function(node: Node, call: Callable[..., object], names: Collection[str]) -> Function:
    """Return a function that is given those of `names` that it has as parameters."""
    if inspect.iscoroutinefunction(call):
        node.fail(f"is async; {_ASYNC_HINT}")
    try:
        signature = inspect.signature(call)
        wanted = [name for name in signature.parameters if name in names]
        signature.bind(**dict.fromkeys(wanted))
    except (TypeError, ValueError):
        node.fail(f"its arguments are passed by name, so call them any of: {', '.join(names)}")
    return Function(call, {name: "{" + name + "}" for name in wanted})


def as_output(value: object) -> bytes:
    """Return a function's result as a command would have printed it."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    return json.dumps(value, default=str).encode()


def as_count(value: object) -> bytes:
    """Return the result of an `effects` function as output, or raise if it is not a count.

    A collection is refused, because its length is not the count if a row holds that. A bool is
    refused, because it cannot count a second effect.
    """
    if isinstance(value, bool) or not isinstance(value, Number | str | bytes):
        raise ProbeError(
            f"expected a number, and got a value of type {type(value).__name__}; return len(rows) "
            "if there is a row for each effect, or take the count out of its row"
        )
    return as_output(value)
