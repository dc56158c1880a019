"""The engine packs several numbers into one key. No two things may get the same key."""

from dataclasses import fields

import pytest

from receipt_gap.service.engine import agenda, causes, kinds, luck
from receipt_gap.service.engine.measurements import Measurements
from receipt_gap.service.engine.state import State
from receipt_gap.service.graph import MAX_EFFECTS

# The first draws, those on each side of every power of two, and the last.
NUMBERS = sorted({*range(40), *(2**n - d for n in range(44) for d in (0, 1)), luck.MAX_DRAWS - 1})


def test_the_first_sixteen_streams_keep_their_draws():
    for kind in range(16):
        for number in NUMBERS:
            assert luck.roll(7, number, kind) == luck.mixed(7, number << 4 | kind) % 2**62


def test_no_two_streams_share_a_key():
    pairs = [(number, kind) for kind in range(luck.MAX_STREAMS) for number in NUMBERS]
    keys = {luck.draw_key(*pair) for pair in pairs}
    assert len(keys) == len(pairs) and min(keys) == 0 and max(keys) < 2**63


def test_a_new_stream_is_beyond_every_key_of_the_first_sixteen():
    highest = luck.draw_key(luck.MAX_DRAWS - 1, 15)
    assert all(luck.draw_key(0, kind) > highest for kind in range(16, luck.MAX_STREAMS))


def test_no_two_streams_share_a_roll():
    rolls = [luck.roll(7, number, kind) for kind in range(64) for number in range(200)]
    assert len(set(rolls)) == len(rolls)


@pytest.mark.parametrize(("number", "kind"), [(0, luck.MAX_STREAMS), (luck.MAX_DRAWS, 0), (-1, 0)])
def test_a_draw_past_the_limits_is_refused(number, kind):
    with pytest.raises(AssertionError):
        luck.roll(7, number, kind)


def test_a_stream_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(luck, "STREAMS", list(range(luck.MAX_STREAMS - 1)))
    assert list(luck._new_streams(1)) == [luck.MAX_STREAMS - 1]
    with pytest.raises(AssertionError, match="no room"):
        luck._new_streams(1)


def test_each_named_stream_has_its_own_number():
    names = [name for name in vars(luck) if name.isupper() and not name.startswith(("_", "MAX_"))]
    numbers = [getattr(luck, name) for name in names if name not in ("STREAMS", "GUIDE_BITS")]
    assert numbers == luck.STREAMS


def row_count(record, table):
    return next(field for field in fields(record) if field.name == table).metadata["rows"][0]


def test_the_other_packed_keys_have_room():
    assert max(row_count(State, "requests"), row_count(State, "calls")) <= agenda.CALLS
    assert row_count(Measurements, "causes") >= MAX_EFFECTS * causes.ROWS_AN_EFFECT
    assert len(kinds.ANSWERS) <= 31  # a layer's retry_on has a bit for each, in a signed 32
