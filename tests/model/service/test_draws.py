"""The engine packs several numbers into one key. No two things may get the same key."""

from dataclasses import fields

import pytest

from receipt_gap.service.engine import agenda, draws, kinds
from receipt_gap.service.engine.state import RunState

# The first draws, those on each side of every power of two, and the last.
NUMBERS = sorted({*range(40), *(2**n - d for n in range(44) for d in (0, 1)), draws.MAX_DRAWS - 1})


def test_the_first_sixteen_streams_keep_their_draws():
    for kind in range(16):
        for number in NUMBERS:
            assert draws.roll(7, number, kind) == draws.mix(7, number << 4 | kind) % 2**62


def test_no_two_streams_share_a_key():
    pairs = [(number, kind) for kind in range(draws.MAX_STREAMS) for number in NUMBERS]
    keys = {draws.draw_key(*pair) for pair in pairs}
    assert len(keys) == len(pairs) and min(keys) == 0 and max(keys) < 2**63


def test_a_new_stream_is_beyond_every_key_of_the_first_sixteen():
    highest = draws.draw_key(draws.MAX_DRAWS - 1, 15)
    assert all(draws.draw_key(0, kind) > highest for kind in range(16, draws.MAX_STREAMS))


def test_no_two_streams_share_a_roll():
    rolls = [draws.roll(7, number, kind) for kind in range(64) for number in range(200)]
    assert len(set(rolls)) == len(rolls)


@pytest.mark.parametrize(
    ("number", "kind"), [(0, draws.MAX_STREAMS), (draws.MAX_DRAWS, 0), (-1, 0)]
)
def test_a_draw_past_the_limits_is_refused(number, kind):
    with pytest.raises(AssertionError):
        draws.roll(7, number, kind)


def test_a_stream_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(draws, "STREAMS", list(range(draws.MAX_STREAMS - 1)))
    assert list(draws._new_streams(1)) == [draws.MAX_STREAMS - 1]
    with pytest.raises(AssertionError, match="no room"):
        draws._new_streams(1)


def test_each_named_stream_has_its_own_number():
    names = [name for name in vars(draws) if name.isupper() and not name.startswith(("_", "MAX_"))]
    numbers = [getattr(draws, name) for name in names if name not in ("STREAMS", "GUIDE_BITS")]
    assert numbers == draws.STREAMS


def row_count(record, table):
    return next(field for field in fields(record) if field.name == table).metadata["rows"][0]


def test_the_limit_on_scheduled_events_is_the_last_count_below_the_bit_for_calls():
    state = RunState(order=agenda.MAX_SCHEDULED - 1)
    for request in (1, 2):
        agenda.set_timer(state, request, 5, kinds.NOTHING)
    assert state.request_timers[1].order < agenda._CALLS_LAST <= state.request_timers[2].order


def test_the_other_packed_keys_have_room():
    assert max(row_count(RunState, "requests"), row_count(RunState, "calls")) <= agenda.CALLS
    assert len(kinds.ANSWERS) <= 31  # a layer's retry_on has a bit for each, in a signed 32
