"""Hypothesis strategies for the worlds and policies of both models."""

from dataclasses import replace
from fractions import Fraction
from typing import get_args

from hypothesis import strategies as st

from receipt_gap.backoff import JITTERS, Backoff, Key
from receipt_gap.lab.designs import CHOICES, Design
from receipt_gap.model import HASH_RANGE, MAX_TICKS, POLICIES, Delays, Outage, Policy, World
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.mechanisms import Quota
from receipt_gap.service.receivers import Receiver, ScaledSpan, Span
from receipt_gap.service.senders import FAILURES, RETRIABLE, BackoffAfter, Heartbeat, Layer, Stack
from receipt_gap.service.spec import ServiceWorld

seeds = st.integers(0, HASH_RANGE - 1)
chances = st.sampled_from([0.0, 0.2, 0.5, 1.0]) | st.floats(0, 1)
frozen_policies = st.sampled_from(list(POLICIES.values()))


def optional(low, high):
    """Draw None, or an integer in a range."""
    return st.none() | st.integers(low, high)


def spans(high):
    """Draw ends integers up to `high`, in order."""
    return st.lists(st.integers(0, high), min_size=2, max_size=2).map(
        lambda ends: tuple(sorted(ends))
    )


_ORIGINAL = {
    "seed": seeds,
    "jobs": st.integers(1, 40),
    "horizon": st.integers(1, 200),
    "budget": st.integers(0, 200),
    "request_loss": chances,
    "ack_loss": chances,
    "delay": st.integers(1, 20),
    "timeout": st.integers(1, 40),
    "retention": st.integers(0, 20) | st.integers(0, 200),
    "reset_at": st.integers(0, 200),
}
original_worlds = st.builds(World, **_ORIGINAL)


@st.composite
def distributions(draw, longest):
    """Draw the published model's bands of delays."""
    ends = sorted(draw(st.sets(st.integers(1, HASH_RANGE - 1), max_size=4)) | {HASH_RANGE})
    bands = [draw(spans(longest - 1)) for _ in ends]
    return Delays(tuple(ends), *(tuple(band[side] + 1 for band in bands) for side in (0, 1)))


outages = st.none() | spans(120).map(lambda span: Outage(*span))
extended_worlds = st.builds(
    World,
    **_ORIGINAL
    | {
        "jobs": st.integers(1, 12),
        "budget": optional(0, 200),
        "delay": st.integers(1, 20) | distributions(20),
        "timeout": st.integers(1, 15),
        "job_interval": st.integers(0, 12),
        "request_outage": outages,
        "ack_outage": outages,
    },
)
vast_worlds = st.builds(
    World,
    **_ORIGINAL
    | {
        "horizon": optional(1, MAX_TICKS),
        "budget": st.integers(0, 600),
        "delay": st.integers(1, 70_000) | st.integers(1, 4 * 10**9) | distributions(4 * 10**9),
        "timeout": st.integers(1, 10**5) | st.integers(1, MAX_TICKS),
        "retention": st.integers(0, MAX_TICKS),
        "reset_at": st.integers(0, MAX_TICKS),
        "job_interval": st.just(0) | st.integers(0, 10**12),
    },
)


@st.composite
def policies(draw, longest_wait=12, one_wait=False):
    """Draw a policy of the published model. With `one_wait`, every wait is the same."""
    waits = tuple(draw(st.lists(spans(longest_wait), min_size=1, max_size=4)))
    if one_wait:
        waits = ((waits[0][0],) * 2,)
    return Policy(
        "drawn",
        attempts=draw(optional(1, 9)),
        waits=waits,
        loop=draw(st.integers(1, len(waits))),
        timeout=draw(optional(1, 15)),
        keyed=draw(st.booleans()),
        sends_per_key=None if one_wait else draw(optional(1, 3)),
        accepts_late_acks=draw(st.booleans()),
        picks_at_random=draw(st.booleans()),
        cost=draw(st.integers(1, 3)),
    )


def workable(design):
    """Return the design without the switches that its other switches rule out."""
    if design.reserve == "no":
        design = replace(design, recovery="none", admission="atomic", transaction="none")
    if design.recovery == "none":
        return replace(design, fencing="no")
    return replace(design, transaction="none")


designs = st.builds(
    Design,
    **{switch: st.sampled_from(values) for switch, values in CHOICES.items()},
    stores=st.sampled_from([1, 1, 2]),
).map(workable)

timed_designs = designs.map(
    lambda design: replace(
        design, admission="atomic", provider_key=design.provider_key.replace("expiring", "none")
    )
)
shares = st.sampled_from([Fraction(0), Fraction(0), Fraction(1, 10), Fraction(3, 10)])


def times(longest):
    """Draw a uniform distribution of times."""
    return spans(longest).map(lambda ends: Distribution("uniform", ends))


def optional_spans(factors=(1,)):
    """Draw None, or a span that has one of these factors."""
    some = st.builds(
        lambda ends, factor: Span(*ends) if factor == 1 else ScaledSpan(*ends, Fraction(factor)),
        spans(90),
        st.sampled_from(factors),
    )
    return st.none() | st.none() | some


layers = st.builds(
    Layer,
    name=st.just("layer"),
    attempts=st.integers(1, 3),
    timeout=st.integers(1, 30) | st.integers(1, 8) | st.none(),
    timeout_from=st.sampled_from(["sent", "taken"]),
    loses_crashed_jobs=st.sampled_from([False, False, True]),
    backoff_after=st.none() | st.just(BackoffAfter("refused", Backoff(Fraction(5)))),
    deadline=st.none() | optional(1, 60),
    backoff=st.builds(
        Backoff, st.integers(0, 8).map(Fraction), jitter=st.sampled_from(list(JITTERS.values()))
    ),
    retry_on=st.just(FAILURES) | st.sets(st.sampled_from(RETRIABLE)).map(sorted).map(tuple),
    hears_failures=st.sampled_from([True, True, False]),
    accepts_late_acks=st.booleans(),
    stops_when_abandoned=st.booleans(),
    quota=st.none() | st.none() | st.builds(Quota, *[st.integers(0, n) for n in (9, 3, 2)]),
    queue_wait=st.none() | st.none() | st.integers(0, 9),
    delivers_twice=st.sampled_from([False, False, False, True]),
    timeout_answer=st.sampled_from(["timeout", "timeout", "unavailable"]),
    key=st.sampled_from([*get_args(Key), "per-operation"]),
)
heartbeats = st.builds(Heartbeat, st.integers(1, 4), st.integers(1, 12))
stacks = st.builds(Stack, st.just("drawn"), st.lists(layers, min_size=1, max_size=3).map(tuple))
receivers = st.builds(
    Receiver,
    processing=times(25) | st.integers(1, 9).map(lambda mean: Distribution("exponential", (mean,))),
    **dict.fromkeys(("unavailable", "error_before_effect", "error_after_effect"), shares),
    crash=shares | st.none(),
    crash_before_effect=st.sampled_from([None, Fraction(0), Fraction(1, 10)]),
    crashes=st.sampled_from(["heard", "silent"]),
    error_answer=st.sampled_from(["error", "error", "unavailable"]),
    workers=optional(1, 3),
    queue=optional(0, 4),
    drop_abandoned=st.booleans(),
    slowdown=optional_spans((3, "1/2")),
    pause=optional_spans(),
    design=timed_designs,
    lease=st.integers(1, 60),
)
services = st.builds(
    ServiceWorld,
    jobs=st.integers(1, 10),
    job_interval=st.integers(1, 30),
    arrives_at_random=st.booleans(),
    surge=optional_spans((4, "1/2")),
    horizon=st.none() | optional(1, 200),
    budget=st.none() | optional(0, 30),
    request_loss=shares,
    ack_loss=shares,
    delay=times(5),
    request_outage=optional_spans(),
    ack_outage=optional_spans(),
    retention=optional(1, 80),
    reset_at=st.none() | optional(1, 80),
    receiver=st.just(Receiver()) | receivers | receivers,
)
