"""What a column's heading says. Where it could say two things, it says nothing."""

import re
from collections.abc import Sequence

from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.latency.measured import Unreadable
from receipt_gap_workflow.units import SECONDS_IN

_LATENCY = re.compile(r"latenc|delay|duration|elapsed|rtt|round.?trip|response.?time", re.I)
_PLAIN_HEADING = re.compile(r"times?|values?|samples?|responses?", re.I)
# A clock, or a wait of the client's own, is no latency to take on trust.
_SOMETHING_ELSE = re.compile(r"elapsed|stamp|retry|backoff|timeout|queue|connect|think", re.I)
STATISTIC = re.compile(
    r"(grand |sub)?totals?|sum(mary)?|average|avg|mean|median|min(imum)?|max(imum)?|std ?dev"
    r"|count|p\d[\d.]*|[\d.]+ ?(%|th)( percentile)?",
    re.I,
)
_TALLY = re.compile(
    r"(.*[ _-])?(counts?|cnt|freq|frequency|weights?|requests|reqs|hits|calls|samples|occurrences)"
    r"|n|num|total|share|percent|%",
    re.I,
)
RANK = re.compile(r"(percentiles?|quantiles?|pctl?|percentage served)( ?\(%\))?", re.I)


def plain(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.casefold()))


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading))


def unit_of(heading: str) -> str | None:
    """The unit in brackets, or else the last word. `min` may be a minimum, and `US` a place."""

    def units(words: list[str]) -> list[str]:
        return [w.lower() for w in words if w != "US" and SECONDS_IN.get(w.lower(), 60) <= 1]

    words = _words(heading)
    found = units(re.findall(r"[(\[]\s*(\w+)\s*[)\]]", heading)) or units(words[-1:])
    agreed = len({SECONDS_IN[unit] for unit in units(words)}) == 1
    return found[0] if found and agreed else None


def _is_about_time(heading: str) -> bool:
    return heading[:1].isalpha() and bool(_LATENCY.search(heading) or unit_of(heading))


def is_heading(cell: str) -> bool:
    """A word such as `timeout` may be a request that failed, so only these count."""
    is_remark = re.search(r"\d\s*[^\W\d]*$", cell) and not _LATENCY.search(cell)
    return bool(_PLAIN_HEADING.fullmatch(cell)) or (_is_about_time(cell) and not is_remark)


def is_statistic(heading: str) -> bool:
    return any(STATISTIC.fullmatch(word) and word.lower() != "total" for word in _words(heading))


def tallies(header: Sequence[str]) -> list[str]:
    return [heading for heading in header if _TALLY.fullmatch(heading)]


def find_column(header: Sequence[str], width: int, column: str) -> int:
    matches = [n for n, heading in enumerate(header) if plain(heading) == plain(column)]
    if len(matches) > 1:
        raise Unreadable(f"has {len(matches)} columns named {column!r}; choose by number")
    if matches:
        return matches[0]
    if column.isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    hint = suggest(column, header) if header else "it has no header, so choose by number"
    raise Unreadable(f"has no column {column!r}; {hint}")


def only_latency_column(header: Sequence[str], filled: Sequence[int]) -> int:
    if len(filled) == 1:
        return filled[0]
    timed = [
        n for n, own in enumerate(header) if _is_about_time(own) and "stamp" not in own.lower()
    ]
    if len(timed) == 1 and not _SOMETHING_ELSE.search(header[timed[0]]):
        return timed[0]
    if header:
        raise Unreadable(f"has several columns ({', '.join(header):.200}); choose with `column:`")
    raise Unreadable(
        "has several columns and no heading that speaks of latency; choose with `column:`, "
        "or add `decimal: comma` if its commas are decimal marks"
    )
