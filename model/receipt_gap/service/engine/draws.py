"""Luck: a 64-bit hash of the seed, the job, the link, the draw's number and its kind.

Each link counts its own sends, so a change to one service leaves the luck of the others alone.
"""

from hashlib import sha256

from receipt_gap.service.engine.portable import invariant, portable, wrap
from receipt_gap.service.engine.rules import GUIDE_BITS, Rules

MAX_STREAMS = 2**12
MAX_DRAWS = 2**44  # of one stream. The engine counts them in 32 bits

STREAMS: list[int] = []


def _new_streams(count: int) -> range:
    """Numbers the next kinds of draw, each of which has a random stream of its own."""
    numbers = range(len(STREAMS), len(STREAMS) + count)
    assert numbers.stop <= MAX_STREAMS, "a draw's key has no room for another stream"
    STREAMS.extend(numbers)
    return numbers


# Stored results depend on these numbers, so a new stream goes at the end.
REQUEST_LOSS, ACK_LOSS, REQUEST_TRAVEL, ACK_TRAVEL, JITTER = _new_streams(5)
REFUSAL, PROCESSING, FAULT, STORE, GAP = _new_streams(5)
STALL_GAP, STALL_LENGTH, KILL = _new_streams(3)
INCIDENT_REFUSAL, INCIDENT_ERROR, INSTANCE = _new_streams(3)

# SplitMix64's constants (Steele, Lea and Flood; Vigna's are public domain), as signed numbers.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST, _SECOND = 0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64
_LOW_30, _LOW_33, _LOW_34, _LOW_37, _LOW_62 = ((1 << bits) - 1 for bits in (30, 33, 34, 37, 62))


@portable
def mix(luck: int, number: int) -> int:
    """New luck from old luck and a number. The masks make each shift a logical one."""
    x = luck ^ wrap((number + 1) * _GOLDEN)
    x = wrap((x ^ (x >> 30 & _LOW_34)) * _FIRST)
    x = wrap((x ^ (x >> 27 & _LOW_37)) * _SECOND)
    return x ^ (x >> 31 & _LOW_33)


@portable
def draw_key(number: int, kind: int) -> int:
    """A different number below 2^56 for each draw of each stream.

    The kind's low 4 bits go below the draw's number, and its others above. Stored results depend on
    the first 16 streams having the key `number << 4 | kind`.
    """
    invariant(0 <= kind < MAX_STREAMS and 0 <= number < MAX_DRAWS)
    return ((kind >> 4) * MAX_DRAWS + number) << 4 | kind & 15


@portable
def roll(link_seed: int, number: int, kind: int) -> int:
    """From 0 to 2^62 - 1."""
    return mix(link_seed, draw_key(number, kind)) & _LOW_62


@portable
def happens(link_seed: int, number: int, kind: int, below: int) -> bool:
    return below > 0 and roll(link_seed, number, kind) < below


@portable
def pick(rolled: int, options: int) -> int:
    """By the roll's low 30 bits, in two halves so that nothing overflows."""
    position = rolled & _LOW_30
    return (options >> 30) * position + ((options & _LOW_30) * position >> 30)


@portable
def draw(rules: Rules, index: int, link_seed: int, number: int, kind: int) -> int:
    """In fractions of a tick. A roll's high bits choose the band, and its low ones the place."""
    table = rules.tables[index]
    if table.is_constant:
        return table.constant
    rolled = roll(link_seed, number, kind)
    top = rolled >> (62 - GUIDE_BITS)
    band = table.first_band + table.guide[top]
    # Most draws are in one of two bands, and this picks between them with no branch to mispredict.
    band += rolled >= rules.bands[3 * band]
    while rolled >= rules.bands[3 * band]:
        band += 1
    return rules.bands[3 * band + 1] + pick(rolled, rules.bands[3 * band + 2])


def salt(*names: str) -> int:
    """Mixed in to give a named step or link luck of its own."""
    return int.from_bytes(sha256("\n".join(names).encode()).digest()[:8], signed=True)
