"""What a client was seen to do, as a policy of a study."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from statistics import median

from receipt_gap_commands.probe.client import RETRY_AFTER, Seen
from receipt_gap_workflow.text import Json


def _duration(seconds: float) -> str:
    """To two figures, and a whole number of milliseconds."""
    return f"{round(float(f'{1000 * seconds:.2g}'))}ms"


def _inner_attempts(runs: Sequence[Seen], most: int) -> int:
    """A wrapper shows in keys that change every few sends, or in faults that one loop retries."""
    counts = {len(own.calls) for own in runs if not own.was_stopped}
    under_one_key = max(len(list(alike)) for own in runs for _, alike in groupby(own.keys))
    if 1 < under_one_key < most:
        return under_one_key
    # A wrapper retries at least what the loop inside it does.
    outer = min(counts - {1}, default=most)
    return most // outer if 1 < outer < most and not most % outer else most


def _key(runs: Sequence[Seen], inner: int) -> str:
    """The worst that any fault brought out."""
    if any(None in own.keys for own in runs):
        return "none"
    loops = (own.keys[:inner] for own in runs if len(own.keys) == max(len(o.keys) for o in runs))
    if any(len(set(keys)) > 1 for keys in loops):
        return "per-attempt"
    return "per-call"


def _retry_on(runs: Sequence[Seen], is_innermost: bool) -> list[str]:
    """In a study `unavailable` takes in a broken connection, and an outer layer sees only that."""
    words = [own.fault.answer for own in runs]
    if "unavailable" in words or not is_innermost:
        words = ["unavailable" if word == "broken" else word for word in words]
    return list(dict.fromkeys(words))


def _honours_retry_after(seen: Mapping[str, Seen], usual: Sequence[float]) -> bool:
    def is_as_told(wait: float) -> bool:
        return 0.95 * RETRY_AFTER <= wait <= 1.6 * RETRY_AFTER

    waits = seen["429"].waits
    return bool(waits) and is_as_told(waits[0]) and not any(map(is_as_told, usual[:1]))


def policy_of(seen: Mapping[str, Seen]) -> Json:
    runs = [own for own in seen.values() if own.calls]
    most = max(len(own.calls) for own in runs)
    inner = _inner_attempts(runs, most)
    is_endless = any(own.was_stopped and own.waits for own in runs if own is not seen["hang"])
    others = [own for own in runs if own is not seen["429"]] or runs
    waits = max((own.waits for own in others), key=len)

    def retried(attempts: int, other: int) -> list[Seen]:
        """The faults that this one of two loops retries. If they are as long, both are taken to."""
        counts = ((own, len(own.calls)) for own in runs)
        return [own for own, n in counts if n > 1 and (n != other or other == attempts)]

    def layer(attempts: int | str, own: list[Seen], waits: Sequence[float], is_inner: bool) -> Json:
        if attempts == 1:
            return {"attempts": 1}
        found = {"attempts": attempts, "retry_on": _retry_on(own, is_inner)}
        return found | ({"waits": list(map(_duration, waits[:10]))} if waits else {})

    outer = -(-most // inner)
    attempts = "unlimited" if is_endless and outer == 1 else inner
    own = layer(attempts, retried(inner, outer), waits[: inner - 1], True)
    held = [call.ended - call.came for call in seen["hang"].calls if call.ended and call.was_left]
    own |= {"timeout": _duration(max(median(held), 0.001))} if held else {}
    own |= {"retry_after": "honoured"} if _honours_retry_after(seen, waits) else {}
    key = {"key": _key(runs, inner)}
    if outer == 1:
        return {"name": "seen", **own, **key}
    between = waits[inner - 1 :: inner]
    wrapper = layer("unlimited" if is_endless else outer, retried(outer, inner), between, False)
    if all(set(run.keys) == {1} for run in runs):
        return {"name": "seen", "layers": [wrapper | {"key": "per-operation"}, own]}
    return {"name": "seen", "layers": [wrapper, own | key]}
