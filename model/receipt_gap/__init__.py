"""The science of Receipt Gap. Nothing in this package reads or writes a file."""

from receipt_gap.model import (
    KEYED,
    ONCE,
    POLICIES,
    RANDOM,
    RETRY,
    Outage,
    Outcome,
    Policy,
    World,
    frames,
    history,
    simulate,
)

__all__ = [
    "KEYED",
    "ONCE",
    "POLICIES",
    "RANDOM",
    "RETRY",
    "Outage",
    "Outcome",
    "Policy",
    "World",
    "frames",
    "history",
    "simulate",
]
