"""The future event list, which holds the messages and the timers that are still to come.

A message moves a request on to its next stage, and cannot be cancelled. A timer belongs to a call
or a request, and can be. Each kind has a binary heap, in which ties keep the order of scheduling.
Messages that are due at once, and the timeouts of one layer, come already sorted, and so are kept
in linked lists.
"""

from receipt_gap.service.engine.kinds import NOTHING
from receipt_gap.service.engine.portable import NEVER, invariant, portable, portable_large
from receipt_gap.service.engine.state import HeapEntry, RunState, Sim, Timer

# An entry's `order` has its owner in the low bits, and `state.order` above them. The owner is a
# request's row, or a call's row with CALLS added.
_OWNER_BITS = 22
_OWNER = (1 << _OWNER_BITS) - 1
CALLS = 1 << 21
# This bit makes calls' timers fire last in a tick, so work that ends at its timeout is in time.
_CALLS_LAST = 1 << 62
# Past this, `state.order` would reach that bit and reorder a tick, so the loop stops the run.
MAX_SCHEDULED = (_CALLS_LAST >> _OWNER_BITS) - 1


@portable
def timer_of(state: RunState, owner: int) -> Timer:
    """Return the timer of a request or a call."""
    return state.calls[owner - CALLS].timer if owner & CALLS else state.request_timers[owner]


@portable
def _is_before(at: int, order: int, other_at: int, other_order: int) -> bool:
    # Bitwise operators do not short-circuit, so there is no branch to mispredict.
    return (at < other_at) | ((at == other_at) & (order < other_order))


@portable
def _entry(state: RunState, is_timer: bool, position: int) -> HeapEntry:
    return state.timers[position] if is_timer else state.messages[position]


@portable
def _put(state: RunState, is_timer: bool, position: int, at: int, order: int) -> None:
    entry = _entry(state, is_timer, position)
    entry.at, entry.order = at, order
    if is_timer:
        timer_of(state, order & _OWNER).position = position


@portable
def _sift_up(state: RunState, is_timer: bool, position: int, at: int, order: int) -> None:
    """Put an entry in the heap at `position`, or as far above it as the entry belongs."""
    while position > 1:
        above = _entry(state, is_timer, position >> 1)
        if not _is_before(at, order, above.at, above.order):
            break
        _put(state, is_timer, position, above.at, above.order)
        position >>= 1
    _put(state, is_timer, position, at, order)


@portable
def _close_gap(state: RunState, is_timer: bool, position: int, last: int) -> None:
    """Sink a gap to the bottom of the heap, and fill it with the last entry."""
    while 2 * position < last:
        child = 2 * position
        left, right = _entry(state, is_timer, child), _entry(state, is_timer, child + 1)
        child += (child + 1 < last) & _is_before(right.at, right.order, left.at, left.order)
        lower = _entry(state, is_timer, child)
        _put(state, is_timer, position, lower.at, lower.order)
        position = child
    moved = _entry(state, is_timer, last)
    _sift_up(state, is_timer, position, moved.at, moved.order)


@portable_large
def _close_timer_gap(state: RunState, position: int) -> None:
    _close_gap(state, True, position, state.timer_count)


@portable
def post(state: RunState, request: int, stage: int, at: int) -> None:
    """Schedule a message that moves a request on to `stage` at tick `at`."""
    invariant(at >= state.now)
    state.requests[request].stage = stage
    if at > state.now:
        state.order += 1
        state.message_count += 1
        _sift_up(state, False, state.message_count, at, state.order << _OWNER_BITS | request)
        return
    state.requests[request].next = 0
    if state.immediate.first:
        state.requests[state.immediate.last].next = request
    else:
        state.immediate.first = request
    state.immediate.last = request


@portable
def next_message_at(state: RunState) -> int:
    """Return the tick of the next message, or NEVER if there is none."""
    if state.immediate.first:
        return state.now
    return state.messages[1].at if state.message_count else NEVER


@portable
def take_message(state: RunState) -> int:
    """Remove the next message that is due now, and return its request's row."""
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
    """Set a timer, in the list of `layer` or, if that is NOTHING, in the heap."""
    timer = timer_of(state, owner)
    invariant(not timer.position and state.now <= at < NEVER)
    state.order += 1
    state.no_timer_before = min(at, state.no_timer_before)
    timer.at = at
    timer.order = state.order << _OWNER_BITS | owner | (_CALLS_LAST if owner & CALLS else 0)
    if layer == NOTHING:
        state.timer_count += 1
        _sift_up(state, True, state.timer_count, at, timer.order)
        return
    timeouts = state.timeouts[layer]
    timer.position, timer.earlier, timer.later = -1 - layer, timeouts.last, 0
    if timeouts.last:
        state.calls[timeouts.last].timer.later = owner - CALLS
    else:
        timeouts.first = owner - CALLS
    timeouts.last = owner - CALLS


@portable
def cancel_timer(state: RunState, timer: Timer) -> None:
    """Remove a timer that is set from its heap or its list."""
    invariant(timer.position != 0)
    if timer.position > 0:
        if timer.position < state.timer_count:
            _close_timer_gap(state, timer.position)
        state.timer_count -= 1
    else:
        timeouts = state.timeouts[-1 - timer.position]
        if timer.earlier:
            state.calls[timer.earlier].timer.later = timer.later
        else:
            timeouts.first = timer.later
        if timer.later:
            state.calls[timer.later].timer.earlier = timer.earlier
        else:
            timeouts.last = timer.earlier
    timer.position = 0


@portable
def cancel_request_timer(state: RunState, row: int) -> None:
    """Cancel the timer of the request in this row, if it is set."""
    if state.request_timers[row].position:
        cancel_timer(state, state.request_timers[row])


@portable
def next_timer(sim: Sim) -> int:
    """Return the owner of the earliest timer, or 0, and leave its tick in `no_timer_before`."""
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
