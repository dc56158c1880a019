"""Counter-based random draws, each a hash of the seed, job, link, draw number and stream.

Each link counts its own sends, so a change to one service leaves the draws of the others alone.
"""

from hashlib import sha256

from receipt_gap.service.engine.portable import invariant, portable, wrap
from receipt_gap.service.engine.rules import GUIDE_BITS, Rules

MAX_STREAMS = 2**12
MAX_DRAWS = 2**44  # Per stream. The engine counts them in 32 bits, and so stays below this.

STREAMS: list[int] = []


def _new_streams(count: int) -> range:
    """Allot the next stream numbers. Each kind of draw has a separate stream."""
    numbers = range(len(STREAMS), len(STREAMS) + count)
    assert numbers.stop <= MAX_STREAMS, "a draw's key has no room for another stream"
    STREAMS.extend(numbers)
    return numbers


# Stored results depend on these numbers, so a new stream goes at the end.
REQUEST_LOSS, ACK_LOSS, REQUEST_TRAVEL, ACK_TRAVEL, JITTER = _new_streams(5)
REFUSAL, PROCESSING, FAULT, STORE, GAP = _new_streams(5)
STALL_GAP, STALL_LENGTH, KILL = _new_streams(3)
INCIDENT_REFUSAL, INCIDENT_ERROR, INSTANCE = _new_streams(3)
ENTITY, SECOND_CALL, SECOND_CALL_DELAY, BREAK, BREAK_MOMENT = _new_streams(5)

# SplitMix64's constants (Steele, Lea and Flood; Vigna's are public domain), as signed numbers.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST, _SECOND = 0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64
_LOW_30, _LOW_33, _LOW_34, _LOW_37, _LOW_62 = ((1 << bits) - 1 for bits in (30, 33, 34, 37, 62))


@portable
def mix(seed: int, number: int) -> int:
    """Derive a new 64-bit seed from a seed and a number, with SplitMix64's finaliser."""
    x = seed ^ wrap((number + 1) * _GOLDEN)
    # The values are signed, so a mask makes each shift a logical one.
    x = wrap((x ^ (x >> 30 & _LOW_34)) * _FIRST)
    x = wrap((x ^ (x >> 27 & _LOW_37)) * _SECOND)
    return x ^ (x >> 31 & _LOW_33)


@portable
def draw_key(number: int, stream: int) -> int:
    """Return a different number below 2^56 for each draw of each stream.

    The stream's low 4 bits go below the draw's number, and its other bits above. Stored results
    depend on the first 16 streams having the key `number << 4 | stream`.
    """
    invariant(0 <= stream < MAX_STREAMS and 0 <= number < MAX_DRAWS)
    return ((stream >> 4) * MAX_DRAWS + number) << 4 | stream & 15


@portable
def roll(seed: int, number: int, stream: int) -> int:
    """Return a uniform random integer from 0 to 2^62 - 1."""
    return mix(seed, draw_key(number, stream)) & _LOW_62


@portable
def happens(seed: int, number: int, stream: int, below: int) -> bool:
    """Return whether an event happens whose chance is `below` / 2^62."""
    return below > 0 and roll(seed, number, stream) < below


@portable
def pick(rolled: int, options: int) -> int:
    """Pick an integer below `options`, using the low 30 bits of a roll."""
    position = rolled & _LOW_30
    # The product is taken in two halves, so that it cannot overflow.
    return (options >> 30) * position + ((options & _LOW_30) * position >> 30)


@portable
def draw(rules: Rules, index: int, seed: int, number: int, stream: int) -> int:
    """Draw a time from table `index`, in fixed point with FRACTION_BITS bits after the point.

    The roll's high bits choose a band, and its low bits choose the position within the band.
    """
    table = rules.tables[index]
    if table.is_constant:
        return table.constant
    rolled = roll(seed, number, stream)
    top = rolled >> (62 - GUIDE_BITS)
    band = table.first_band + table.guide[top]
    # Most draws are in one of two bands, and this picks between them with no branch to mispredict.
    band += rolled >= rules.bands[3 * band]
    while rolled >= rules.bands[3 * band]:
        band += 1
    return rules.bands[3 * band + 1] + pick(rolled, rules.bands[3 * band + 2])


def salt(*names: str) -> int:
    """Hash some names into a number that gives a step or a link separate draws."""
    return int.from_bytes(sha256("\n".join(names).encode()).digest()[:8], signed=True)
