"""What is due when. Messages, and timers, that are due in one tick keep the order they were set in.

Two kinds come already sorted, and so need a list and no heap: messages due at once, and the
timeouts of one layer, which all have the same length.
"""

from receipt_gap.service.engine.portable import portable, portable_apart
from receipt_gap.service.engine.state import NEVER, Call, Sim

_ROW_BITS = 22
_ROW = (1 << _ROW_BITS) - 1
_LISTED = -1  # in place of a timer's position in the heap


@portable
def _is_before(at: int, order: int, other_at: int, other_order: int) -> bool:
    # With no short cut there is no branch, and so none to mispredict.
    return (at < other_at) | ((at == other_at) & (order < other_order))


@portable
def _place(sim: Sim, is_timer: bool, position: int, at: int, order: int) -> None:
    entry = sim.timers[position] if is_timer else sim.messages[position]
    entry.at, entry.order = at, order
    if is_timer:
        sim.calls[order & _ROW].timer = position


@portable
def _rise(sim: Sim, is_timer: bool, position: int, at: int, order: int) -> None:
    while position > 1:
        above = sim.timers[position >> 1] if is_timer else sim.messages[position >> 1]
        if not _is_before(at, order, above.at, above.order):
            break
        _place(sim, is_timer, position, above.at, above.order)
        position >>= 1
    _place(sim, is_timer, position, at, order)


@portable_apart
def _close_gap(sim: Sim, is_timer: bool, position: int, last: int) -> None:
    """Sinks the gap to the bottom, and fills it with the last entry, which seldom rises far."""
    if position == last:
        return
    while 2 * position < last:
        child = 2 * position
        left = sim.timers[child] if is_timer else sim.messages[child]
        right = sim.timers[child + 1] if is_timer else sim.messages[child + 1]
        child += (child + 1 < last) & _is_before(right.at, right.order, left.at, left.order)
        lower = sim.timers[child] if is_timer else sim.messages[child]
        _place(sim, is_timer, position, lower.at, lower.order)
        position = child
    moved = sim.timers[last] if is_timer else sim.messages[last]
    _rise(sim, is_timer, position, moved.at, moved.order)


@portable
def post(sim: Sim, request: int, stage: int, at: int) -> None:
    sim.requests[request].stage = stage
    if at > sim.now:
        sim.order += 1
        sim.message_count += 1
        _rise(sim, False, sim.message_count, at, sim.order << _ROW_BITS | request)
        return
    sim.requests[request].next = 0
    if sim.first_immediate:
        sim.requests[sim.last_immediate].next = request
    else:
        sim.first_immediate = request
    sim.last_immediate = request


@portable
def next_message_at(sim: Sim) -> int:
    if sim.first_immediate:
        return sim.now
    return sim.messages[1].at if sim.message_count else NEVER


@portable
def take_message(sim: Sim) -> int:
    if sim.message_count and sim.messages[1].at == sim.now:
        request = sim.messages[1].order & _ROW
        _close_gap(sim, False, 1, sim.message_count)
        sim.message_count -= 1
    else:
        request = sim.first_immediate
        sim.first_immediate = sim.requests[request].next
    return request


@portable
def set_timer(sim: Sim, row: int, at: int) -> None:
    """For a call that has none. A timer is one of its call's users."""
    if at >= NEVER:
        return
    call = sim.calls[row]
    layer = sim.layers[call.layer]
    call.users += 1
    sim.order += 1
    call.due_at, call.due_order = at, sim.order << _ROW_BITS | row
    if at - sim.now != layer.timeout:
        sim.timer_count += 1
        _rise(sim, True, sim.timer_count, at, call.due_order)
        return
    call.timer, call.earlier, call.later = _LISTED, layer.last_timeout, 0
    if layer.last_timeout:
        sim.calls[layer.last_timeout].later = row
    else:
        layer.first_timeout = row
    layer.last_timeout = row


@portable
def cancel_timer(sim: Sim, row: int) -> None:
    call = sim.calls[row]
    if not call.timer:
        return
    if call.timer == _LISTED:
        _unlist(sim, call)
    else:
        _close_gap(sim, True, call.timer, sim.timer_count)
        sim.timer_count -= 1
    call.timer = 0
    call.users -= 1


@portable
def _unlist(sim: Sim, call: Call) -> None:
    layer = sim.layers[call.layer]
    if call.earlier:
        sim.calls[call.earlier].later = call.later
    else:
        layer.first_timeout = call.later
    if call.later:
        sim.calls[call.later].earlier = call.earlier
    else:
        layer.last_timeout = call.earlier


@portable
def next_timer(sim: Sim) -> tuple[int, int]:
    """When the first timer is due, and whose it is."""
    at, order = NEVER, 0
    if sim.timer_count:
        at, order = sim.timers[1].at, sim.timers[1].order
    for index in range(sim.innermost + 1):
        row = sim.layers[index].first_timeout
        call = sim.calls[row]
        if row and _is_before(call.due_at, call.due_order, at, order):
            at = call.due_at
            order = call.due_order
    return at, order & _ROW
