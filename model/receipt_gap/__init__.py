"""The models of Receipt Gap. Nothing in this package reads or writes a study or its results.

The names here run the published model, in which one sender retries jobs over a lossy network.
A `World` holds a seed and the network's parameters, with times in ticks. `simulate` runs a policy
in that world, and returns an `Outcome` of counts. The seed fixes every random draw.

>>> from receipt_gap import KEYED, Outage, Policy, World, frames, history, simulate
>>> world = World(seed=7, retention=8)
>>> simulate(world, "keyed").duplicates
4

`ONCE`, `RETRY`, `RANDOM` and `KEYED` are the published policies, and `POLICIES` has them by name.
A `Policy` describes another, and an `Outage` loses every message for a time.

>>> twice = Policy("twice", attempts=2)
>>> simulate(World(jobs=5, request_loss=0, ack_outage=Outage(0, 100)), twice).duplicates
5

`history` returns the events of a run, and `frames` turns them into the state after each tick.

>>> events = history(world, KEYED)
>>> events[0]
Event(tick=1, type='send', job=0, attempt=0)
>>> list(frames(world, KEYED, events))[-1].duplicates
4

`receipt_gap.model.Receiver` is the published receiver, which suppresses a key that it still has.

>>> from receipt_gap.model import Receiver
>>> receiver = Receiver(jobs=1, retention=8)
>>> [receiver.receive(tick, job=0, key=0) for tick in (1, 5, 9)]
['delivered', 'suppressed', 'duplicate']

The service model, for studies with a `tick`, is in `receipt_gap.service`. docs/outputs.md shows how
to run a whole study of either model from Python.
"""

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
