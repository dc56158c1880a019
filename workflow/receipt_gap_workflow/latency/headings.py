"""What a column's heading says about it. A heading that could mean two things says nothing."""

import re
from collections.abc import Sequence

from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.latency.measurements import Unreadable
from receipt_gap_workflow.units import SECONDS_IN

_LATENCY = re.compile(r"latenc|delay|duration|elapsed|rtt|round.?trip|response.?time", re.I)
_GENERIC_HEADING = re.compile(r"times?|values?|samples?|responses?", re.I)
# These may be a clock or the client's own wait, so such a column is read only if it is named.
_SOMETHING_ELSE = re.compile(r"elapsed|stamp|retry|backoff|timeout|queue|connect|think", re.I)
STATISTIC = re.compile(
    r"(grand |sub)?totals?|sum(mary)?|average|avg|mean|median|min(imum)?|max(imum)?|std ?dev"
    r"|count|p\d[\d.]*|[\d.]+ ?(%|th)( percentile)?",
    re.I,
)
_COUNT_HEADING = re.compile(
    r"(.*[ _-])?(counts?|cnt|freq|frequency|weights?|requests|reqs|hits|calls|samples|occurrences)"
    r"|n|num|total|share|percent|%",
    re.I,
)
RANK = re.compile(r"(percentiles?|quantiles?|pctl?|percentage served)( ?\(%\))?", re.I)


def comparable(heading: str) -> str:
    """Return a heading without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, heading.casefold()))


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading))


def unit_of(heading: str) -> str | None:
    """Return the unit of time that a heading has in brackets, or else as its last word."""
    words = _words(heading)
    in_brackets = re.findall(r"[(\[]\s*(\w+)\s*[)\]]", heading)
    candidates = _units_among(in_brackets) or _units_among(words[-1:])
    all_agree = len({SECONDS_IN[unit] for unit in _units_among(words)}) == 1
    return candidates[0] if candidates and all_agree else None


def is_latency_unit(word: str) -> bool:
    """Return whether a word is a unit of a second or less. `min` may as well mean a minimum."""
    return word in SECONDS_IN and SECONDS_IN[word] <= 1


def _units_among(words: Sequence[str]) -> list[str]:
    """Return the words that are units. `US` in capitals is a place, and not microseconds."""
    return [word.lower() for word in words if word != "US" and is_latency_unit(word.lower())]


def _is_about_time(heading: str) -> bool:
    return heading[:1].isalpha() and bool(_LATENCY.search(heading) or unit_of(heading))


def is_heading(cell: str) -> bool:
    """Return whether a cell is surely a heading. `timeout`, say, may be a failed request."""
    is_remark = re.search(r"\d\s*[^\W\d]*$", cell) and not _LATENCY.search(cell)
    return bool(_GENERIC_HEADING.fullmatch(cell)) or (_is_about_time(cell) and not is_remark)


def is_statistic(heading: str) -> bool:
    """Return whether a heading names a figure over many requests, such as a mean or a p99."""
    return any(STATISTIC.fullmatch(word) and word.lower() != "total" for word in _words(heading))


def count_headings(header: Sequence[str]) -> list[str]:
    """Return the headings that sound like a number of requests."""
    return [heading for heading in header if _COUNT_HEADING.fullmatch(heading)]


def find_column(header: Sequence[str], width: int, column: str) -> int:
    """Return the index of the column that the user gave as a heading, or as a number from 1."""
    matches = [
        index for index, heading in enumerate(header) if comparable(heading) == comparable(column)
    ]
    if len(matches) > 1:
        raise Unreadable(f"has {len(matches)} columns named {column!r}; choose by number")
    if matches:
        return matches[0]
    if column.isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    hint = suggest(column, header) if header else "it has no header, so choose by number"
    raise Unreadable(f"has no column {column!r}; {hint}")


def only_latency_column(header: Sequence[str], filled: Sequence[int]) -> int:
    """Return the index of the one column, among those in `filled`, that can hold latencies."""
    if len(filled) == 1:
        return filled[0]
    timed = [
        index
        for index, heading in enumerate(header)
        if _is_about_time(heading) and "stamp" not in heading.lower()
    ]
    if len(timed) == 1 and not _SOMETHING_ELSE.search(header[timed[0]]):
        return timed[0]
    if header:
        raise Unreadable(f"has several columns ({', '.join(header):.200}); choose with `column:`")
    raise Unreadable(
        "has several columns and no heading that speaks of latency; choose with `column:`, "
        "or add `decimal: comma` if its commas are decimal marks"
    )
