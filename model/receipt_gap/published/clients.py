"""The published model's policies as engineers describe them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

from receipt_gap.backoff import MAX_ROWS, Backoff, Wrapper, check_length
from receipt_gap.model import Policy


@dataclass(frozen=True)
class Client:
    """A policy of the published model, before it is made a table. Times are in ticks."""

    attempts: int | None = None  # sends of one job within one call
    timeout: int | None = None
    backoff: Backoff = Backoff()
    wrapper: Wrapper | None = None
    key: str = "none"
    accepts_late_acks: bool = True
    picks_at_random: bool = False
    cost: int = 1


@lru_cache(maxsize=4096)
def as_policy(name: str, client: Client) -> Policy:
    """The table runs on past the attempt limit, so that one can ask what more attempts would do."""
    policy = Policy(
        name,
        attempts=client.attempts,
        waits=tuple(islice(client.backoff.waits(), MAX_ROWS)),
        timeout=client.timeout,
        keyed=client.key != "none",
        sends_per_key=1 if client.key == "per-attempt" else None,
        accepts_late_acks=client.accepts_late_acks,
        picks_at_random=client.picks_at_random,
        cost=client.cost,
    )
    check_length(len(policy.waits) < MAX_ROWS, policy.attempts)
    if client.wrapper is None:
        return policy

    per_call = client.attempts
    if per_call is None:
        raise ValueError(
            "a client with no attempt limit never returns to its wrapper; give attempts"
        )
    check_length(False, per_call)
    attempts = client.wrapper.attempts and client.wrapper.attempts * per_call
    room = MAX_ROWS // per_call
    between_calls = list(islice(client.wrapper.backoff.waits(), room + 1))
    check_length(len(between_calls) <= room, attempts)
    call = [policy.wait_before(attempt) for attempt in range(1, per_call)]
    return replace(
        policy,
        attempts=attempts,
        waits=tuple(row for between in between_calls[:room] for row in (*call, between)),
        loop=per_call,
        sends_per_key=per_call if client.key == "per-call" else policy.sends_per_key,
    )
