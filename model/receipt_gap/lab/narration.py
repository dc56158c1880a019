"""What one step did, in words."""

from collections.abc import Collection

from receipt_gap.lab.machine import CLEARED, DECISIONS, Action, Machine, Moved, Shared

_CONSEQUENCES = {
    "stuck": " A claim stays, and nothing in this design can release it.",
    "lost_work": " A caller has been told that the work is done, and it never will be.",
}


def consequences(newly_violated: Collection[str]) -> str:
    return "".join(text for name, text in _CONSEQUENCES.items() if name in newly_violated)


def describe(machine: Machine, before: Shared, phase: int, action: Action, moved: Moved) -> str:
    if moved.result in (*DECISIONS, "cleared"):
        words = _arrival(machine, before, phase, action, moved)
    else:
        words = _progress(machine, before, action, moved.result)
    request, effects = machine.requests[action.who], machine.effects_of(moved.shared, action.who)
    if effects > max(machine.effects_of(before, action.who), 1):
        words += f" {request.operation} has now happened {effects} times."
    return words


def _arrival(machine: Machine, before: Shared, phase: int, action: Action, moved: Moved) -> str:
    (_, who, store), (after, _, result) = action, moved
    request, record = machine.requests[who], machine.record_of(before, who, store)
    owner = machine.requests[record.owner].name if record else ""
    if phase == CLEARED:
        over = f", over the record that {owner} has written since" if record else ""
        return f"{request.name} writes its claim without looking again{over}."
    place = f" at store {store + 1}" if machine.design.stores > 1 else ""
    wrong = after.wrong_replays > before.wrong_replays
    match result:
        case "cleared":
            what = "reads that it may go on, but writes nothing yet"
        case "admitted" if record:
            what = f"takes over the lapsed claim of {owner}"
        case "admitted" if machine.design.reserve == "yes":
            what = "is admitted; it claims the record"
        case "admitted":
            what = "is admitted: it finds no record, and reserves none"
        case "replayed" if wrong:
            what = f"is wrongly handed the answer to {owner}, a different request"
        case "replayed" if record and record.lapsed:
            what = f"is handed the answer to {owner}, whose effect is found to have happened"
        case "replayed":
            what = f"is handed the answer to {owner}"
        case "acknowledged" if wrong:
            what = f"is wrongly told that it is done, by the claim of {owner}, a different request"
        case "acknowledged":
            what = f"is told that the work is done, since {owner} has claimed it"
        case "blocked" if machine.record_of(after, who, store) is None:
            what = f"is blocked by the claim of {owner}, which its clean-up then deletes"
        case "blocked" if machine.design.busy == "wait":
            what = f"is held behind the claim of {owner}"
        case "blocked":
            what = f"is blocked by the claim of {owner}"
        case _:
            what = "is refused: its key or record belongs to another payload"
    sender = f"{request.name} ({request.principal}, key {request.key}, {request.operation})"
    return f"{sender} arrives{place} and {what}."


def _progress(machine: Machine, before: Shared, action: Action, result: str) -> str:
    event, who, store = action
    request, record = machine.requests[who], machine.record_of(before, who, store)
    name, owner = request.name, machine.requests[record.owner].name if record else ""
    sends = f"{name} sends {request.amount} {request.asset} to {request.destination}"
    with_effect = machine.design.transaction == "record-and-effect"
    ends = f"{name} dies" if event == "lose" else f"{name} throws an error"
    match result:
        case "acted":
            return f"{sends}."
        case "uncommitted":
            return f"{sends}, in a transaction that is still open."
        case "ignored":
            return f"{sends}, and the provider ignores it as a repeat."
        case "fenced":
            return f"{name} no longer owns the claim, so it ends with no effect."
        case "completed" if with_effect:
            return f"{name} commits its record and its effect together."
        case "completed":
            return f"{name} writes the completed record."
        case "lost":
            return f"{ends} without writing anything."
        case "failed":
            return f"{ends}, and leaves the records as they are."
        case "released":
            return f"{ends}, and its clean-up deletes the claim of {owner}."
        case "stored":
            return f"{ends}, which is stored as the answer."
        case "rolled back" if with_effect:
            return f"{ends}; its claim and any effect are rolled back."
        case "rolled back":
            return f"{ends}; its claim is rolled back, but an outside effect cannot be."
        case "expired":
            return f"The completed record of {owner} is deleted."
        case "lapsed":
            return f"The lease on the claim of {owner} runs out."
        case "forgotten":
            return f"The provider forgets the key of {name}."
    if event == "read":
        return "Nothing happens: this design checks and claims in one step."
    if event in ("expire", "lapse", "forget"):
        return f"Nothing happens: this design has nothing here that can {event}."
    return f"Nothing happens: {name} was turned away."
