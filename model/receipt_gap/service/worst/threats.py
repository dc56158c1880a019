"""Which of the lab's threats a link's times and faults make possible."""

from receipt_gap.service.worst.bounds import WorstCase


def layers_that_repeat_work(worst: WorstCase) -> list[int]:
    """Those that may retry once an effect may have happened."""
    receiver = worst.world.receiver
    risky = {"timeout"}
    if receiver.error_after_effect:
        risky.add(receiver.error_answer)
    if receiver.crashes != "silent":
        risky |= {"unavailable", "broken"}  # a connection can break after the effect
    found: list[int] = []
    for depth in reversed(range(len(worst.layers))):
        retries = set(worst.layers[depth].retry_on)
        # After an inner retry, any answer may follow an effect.
        repeats = worst.layers[depth].delivers_twice or retries & risky or (retries and found)
        always = worst.layers[depth].retries_other_answers or worst.layers[depth].hedge is not None
        if worst.calls[depth].attempts > 1 and (repeats or always):
            found.append(depth)
        risky.add(worst.layers[depth].timeout_answer)
    return found if worst.sends > 1 else []


def threats_in(worst: WorstCase, new_key: bool) -> list[str]:
    world, receiver = worst.world, worst.world.receiver
    errors = receiver.error_before_effect or receiver.error_after_effect or receiver.cancels
    errors = errors or receiver.throws_early
    # Requests held behind a dead claim are let go together.
    let_go = worst.holds and bool(errors or receiver.may_crash)
    overlap = worst.work > 0 and (worst.may_overlap or let_go)
    during_work = {
        "overlap": overlap,
        "crash": receiver.may_crash,
        "error": errors,
        "slow": overlap and worst.may_lapse,
    }
    # With no design, the key and the effect are one step, which nothing can come between.
    possible = (during_work if receiver.design else {}) | {
        "expiry": world.retention is not None and world.retention <= worst.span,
        "new-key": new_key,
    }
    return [threat for threat, can_happen in possible.items() if can_happen]
