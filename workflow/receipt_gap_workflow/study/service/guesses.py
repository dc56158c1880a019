"""Whether a run's verdict rests on something that a preset had to guess."""

from receipt_gap.presets import PRESETS
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, every_layer
from receipt_gap.service.worst import unstated
from receipt_gap_workflow.study.service.analysis import service_ceilings

# More attempts can only raise the figures whose names start with these.
_COSTS_OF_RETRYING = ("duplicate", "attempts", "credits", "suppressed")


def guess_behind_failure(policy: Stack, figure: str, most_sends: int) -> str | None:
    """Return a reason to doubt a failed limit if jobs used up a guessed number of attempts."""
    for layer in policy.layers:
        is_reached = "attempts" in layer.unstated and most_sends >= (layer.attempts or 0)
        if is_reached and not _is_a_cost_of_retrying(figure):
            return _rests_on(layer.name, "attempts")
    return None


def guess_behind_pass(
    world: ServiceWorld, policy: Stack, figure: str, most_sends: int
) -> str | None:
    """Return a reason to doubt a limit that is not failed, if that rests on a guess.

    `most_sends` is the most that any one job of the run sent to the first service.
    """
    has_breaker = any(layer.breaker for layer in policy.layers)
    may_crash = any(service.may_crash for service in world.every_service)
    for place, layer in enumerate(every_layer(world, policy)):
        # Sends do not show the attempts of a handler's call, or those that a breaker refuses.
        attempts_are_unseen = place >= len(policy.layers) or has_breaker
        needs_its_retries = most_sends > 1 and not _is_a_cost_of_retrying(figure)
        never_gives_up = layer.preset and PRESETS[layer.preset].never_gives_up
        if "attempts" in layer.unstated and (
            attempts_are_unseen
            or (needs_its_retries and not never_gives_up)
            or most_sends >= (layer.attempts or 0)
            or _caps_interval(world, policy, layer.name, figure)
        ):
            key = "attempts"
        elif "backoff" in layer.unstated and (attempts_are_unseen or most_sends > 1):
            key = "backoff"
        elif "crashed_jobs" in layer.unstated and may_crash:
            key = "crashed_jobs"
        else:
            continue
        return _rests_on(layer.name, key)
    return None


def _rests_on(layer_name: str, key: str) -> str:
    return f"it rests on a guess at {layer_name}'s `{key}`; state that"


def _is_a_cost_of_retrying(figure: str) -> bool:
    return figure.rpartition(".")[2].startswith(_COSTS_OF_RETRYING)


def _caps_interval(world: ServiceWorld, policy: Stack, layer_name: str, figure: str) -> bool:
    """An interval allows for the most that one job could do, which its attempts may limit."""
    guessed = service_ceilings(world, policy)
    unlimited = service_ceilings(*unstated.at_worst(world, policy, [f"{layer_name}.attempts"]))
    capped = [
        measure
        for with_guess, without in ((guessed.run, unlimited.run), (guessed.job, unlimited.job))
        for measure in with_guess
        if with_guess[measure] != without[measure]
    ]
    return figure.rpartition(".")[2].startswith(tuple(capped))
