"""What is due when. Messages, and timers, that are due in one tick keep the order they were set in.

A message cannot be called off. A timer can, and belongs to a call or to a request. Two kinds come
already sorted, and so need a list and no heap: messages due at once, and the timeouts of one layer.
"""

from receipt_gap.service.engine.kinds import NOTHING
from receipt_gap.service.engine.portable import NEVER, invariant, portable, portable_large
from receipt_gap.service.engine.state import HeapEntry, RunState, Sim, Timer

# An order's low bits are its owner: a request's row, or a call's with CALLS added.
_OWNER_BITS = 22
_OWNER = (1 << _OWNER_BITS) - 1
CALLS = 1 << 21
_CALLS_LAST = 1 << 62  # within a tick, so that work that ends as its timeout does is in time


@portable
def timer_of(state: RunState, owner: int) -> Timer:
    return state.calls[owner - CALLS].timer if owner & CALLS else state.handlers[owner].timer


@portable
def _is_before(at: int, order: int, other_at: int, other_order: int) -> bool:
    # With no short cut there is no branch, and so none to mispredict.
    return (at < other_at) | ((at == other_at) & (order < other_order))


@portable
def _entry(state: RunState, is_timer: bool, position: int) -> HeapEntry:
    return state.timers[position] if is_timer else state.messages[position]


@portable
def _place(state: RunState, is_timer: bool, position: int, at: int, order: int) -> None:
    entry = _entry(state, is_timer, position)
    entry.at, entry.order = at, order
    if is_timer:
        timer_of(state, order & _OWNER).place = position


@portable
def _rise(state: RunState, is_timer: bool, position: int, at: int, order: int) -> None:
    while position > 1:
        above = _entry(state, is_timer, position >> 1)
        if not _is_before(at, order, above.at, above.order):
            break
        _place(state, is_timer, position, above.at, above.order)
        position >>= 1
    _place(state, is_timer, position, at, order)


@portable
def _close_gap(state: RunState, is_timer: bool, position: int, last: int) -> None:
    """Sinks the gap to the bottom, and fills it with the last entry, which seldom rises far."""
    while 2 * position < last:
        child = 2 * position
        left, right = _entry(state, is_timer, child), _entry(state, is_timer, child + 1)
        child += (child + 1 < last) & _is_before(right.at, right.order, left.at, left.order)
        lower = _entry(state, is_timer, child)
        _place(state, is_timer, position, lower.at, lower.order)
        position = child
    moved = _entry(state, is_timer, last)
    _rise(state, is_timer, position, moved.at, moved.order)


@portable_large
def _close_timer_gap(state: RunState, position: int) -> None:
    _close_gap(state, True, position, state.timer_count)


@portable
def post(state: RunState, request: int, stage: int, at: int) -> None:
    invariant(at >= state.now)
    state.requests[request].stage = stage
    if at > state.now:
        state.order += 1
        state.message_count += 1
        _rise(state, False, state.message_count, at, state.order << _OWNER_BITS | request)
        return
    state.requests[request].next = 0
    if state.immediate.first:
        state.requests[state.immediate.last].next = request
    else:
        state.immediate.first = request
    state.immediate.last = request


@portable
def next_message_at(state: RunState) -> int:
    if state.immediate.first:
        return state.now
    return state.messages[1].at if state.message_count else NEVER


@portable
def take_message(state: RunState) -> int:
    if state.message_count and state.messages[1].at == state.now:
        request = state.messages[1].order & _OWNER
        if state.message_count > 1:
            _close_gap(state, False, 1, state.message_count)
        state.message_count -= 1
    else:
        request = state.immediate.first
        state.immediate.first = state.requests[request].next
    return request


@portable
def set_timer(state: RunState, owner: int, at: int, layer: int) -> None:
    """`layer` is the list to keep it in, or NOTHING."""
    timer = timer_of(state, owner)
    invariant(not timer.place and state.now <= at < NEVER)
    state.order += 1
    timer.at, state.no_timer_before = at, min(at, state.no_timer_before)
    timer.order = state.order << _OWNER_BITS | owner | (_CALLS_LAST if owner & CALLS else 0)
    if layer == NOTHING:
        state.timer_count += 1
        _rise(state, True, state.timer_count, at, timer.order)
        return
    line = state.timeouts[layer]
    timer.place, timer.earlier, timer.later = -1 - layer, line.last, 0
    if line.last:
        state.calls[line.last].timer.later = owner - CALLS
    else:
        line.first = owner - CALLS
    line.last = owner - CALLS


@portable
def cancel_timer(state: RunState, timer: Timer) -> None:
    invariant(timer.place != 0)
    if timer.place > 0:
        if timer.place < state.timer_count:
            _close_timer_gap(state, timer.place)
        state.timer_count -= 1
    else:
        line = state.timeouts[-1 - timer.place]
        if timer.earlier:
            state.calls[timer.earlier].timer.later = timer.later
        else:
            line.first = timer.later
        if timer.later:
            state.calls[timer.later].timer.earlier = timer.earlier
        else:
            line.last = timer.earlier
    timer.place = 0


@portable
def next_timer(sim: Sim) -> int:
    """The owner of the timer that is first due, or 0. Its time is left in `no_timer_before`."""
    state, at, order = sim.state, NEVER, 0
    if state.timer_count:
        at, order = state.timers[1].at, state.timers[1].order
    for layer in range(sim.rules.listed_layers):
        row = state.timeouts[layer].first
        timer = state.calls[row].timer
        if row and _is_before(timer.at, timer.order, at, order):
            at, order = timer.at, timer.order
    state.no_timer_before = at
    return order & _OWNER
