"""Backoff, and the published model's policies as engineers describe them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from math import ceil, floor

from receipt_gap.model import MAX_TICKS, Policy

KEYS = ("none", "per-operation", "per-call", "per-attempt")
JITTERS = {
    "none": (Fraction(1), Fraction(1)),
    "full": (Fraction(0), Fraction(1)),
    "equal": (Fraction(1, 2), Fraction(1)),
}
MAX_ROWS = 10_000
_FINEST = 2**256  # parts of a tick; far too fine to change the tick that a wait rounds to


def nearest_tick(ticks: Fraction) -> int:
    return floor(ticks + Fraction(1, 2))


@dataclass(frozen=True)
class Backoff:
    """The wait before retry n is min(base * factor^(n-1), cap), times a pick from `jitter`."""

    base: Fraction = Fraction(0)
    factor: Fraction = Fraction(2)
    cap: Fraction | None = None
    jitter: tuple[Fraction, Fraction] = JITTERS["none"]
    jitters_first: bool = True

    def exact_waits(self) -> Iterator[tuple[Fraction, Fraction]]:
        """The range of each wait in ticks, up to the one that then repeats."""
        ceiling = Fraction(MAX_TICKS if self.cap is None else self.cap)
        wait = min(self.base, ceiling)
        jitter = self.jitter if self.jitters_first else JITTERS["none"]
        while True:
            low, high = (min(wait * share, Fraction(MAX_TICKS)) for share in jitter)
            yield low, high
            following = min(wait * self.factor, ceiling)
            if following.denominator > _FINEST:  # or a factor of 1.001 adds ten bits each time
                following = min(Fraction(ceil(following * _FINEST), _FINEST), ceiling)
            if (following, jitter) == (wait, self.jitter):
                return
            wait, jitter = following, self.jitter

    def waits(self) -> Iterator[tuple[int, int]]:
        return ((nearest_tick(low), nearest_tick(high)) for low, high in self.exact_waits())


@dataclass(frozen=True)
class Wrapper:
    """An outer loop that calls the client again once it gives up."""

    attempts: int | None
    backoff: Backoff = Backoff()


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


def check_length(levels_off: bool, attempts: int | None) -> None:
    if not levels_off and (attempts is None or attempts > MAX_ROWS):
        raise ValueError(
            f"the waits still change after {MAX_ROWS:,} attempts; "
            "give fewer attempts, or a backoff that reaches its cap sooner"
        )
