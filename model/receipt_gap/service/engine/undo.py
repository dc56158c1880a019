"""Undoing the calls of a handler that throws.

A handler lists each call with an `undo` as it starts it. handlers.py works through that list.
"""

from receipt_gap.service.engine import blame, calls, causes, kinds
from receipt_gap.service.engine.counting import extras_of_slot, slot_of
from receipt_gap.service.engine.event_log import log_effect
from receipt_gap.service.engine.kinds import SUCCESS
from receipt_gap.service.engine.network import reply
from receipt_gap.service.engine.pools import pop_step, push_step
from receipt_gap.service.engine.portable import portable, portable_large, portable_rare
from receipt_gap.service.engine.rules import StepRules
from receipt_gap.service.engine.state import Sim


@portable_large
def plan(sim: Sim, row: int, step: StepRules) -> None:
    """List the call that a handler is starting, to be undone if the handler throws."""
    request, handler = sim.state.requests[row], sim.rare.handlers[row]
    handler.undos = push_step(sim, handler.undos, request.step)
    first = sim.state.handlers[row].first_slot
    for index in range(first + step.first_slot, first + step.end_slot):
        extras_of_slot(sim, request.job, index).is_undoable = 1


@portable
def _take_latest(sim: Sim, row: int) -> StepRules:
    """Remove a handler's latest planned undo, and return the step of the call that it is for."""
    handler = sim.rare.handlers[row]
    step = sim.rare.listed_steps[handler.undos].step
    handler.undos = pop_step(sim, handler.undos)
    return sim.rules.steps[step]


@portable_rare
def start_next(sim: Sim, row: int) -> None:
    """Start the undo of a handler's latest call that has not yet had one."""
    step = _take_latest(sim, row)
    calls.start_call(sim, row, step, sim.rules.links[step.link].undo_link)


@portable_large
def drop_the_rest(sim: Sim, row: int, has_failed: bool) -> None:
    """Forget the undos that a handler has not started by its end."""
    job, first = sim.state.requests[row].job, sim.state.handlers[row].first_slot
    while sim.rare.handlers[row].undos:
        step = _take_latest(sim, row)
        if has_failed:
            for index in range(first + step.first_slot, first + step.end_slot):
                extras_of_slot(sim, job, index).standing_gap = causes.NO_UNDO


@portable_rare
def serve(sim: Sim, row: int) -> None:
    """Reverse one occurrence of each of a service's effects, where one stands, and answer."""
    request = sim.state.requests[row]
    origin = sim.state.calls[request.call].origin
    extras = sim.state.call_extras[origin]
    for index in range(extras.first_slot, extras.end_slot):
        slot, kind = slot_of(sim, request.job, index), kinds.NOTHING_TO_UNDO
        if slot.count:
            slot.count -= 1
            sim.state.jobs[request.job].effects -= 1
            kind = kinds.DUPLICATE_UNDONE if slot.count else kinds.UNDONE
        blame.on_undo(sim, origin, index, kind == kinds.UNDONE)
        log_effect(sim, kind, row, index)
    reply(sim, row, SUCCESS)
