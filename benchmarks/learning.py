"""The speed and memory of `receipt-gap learn`."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measuring import COMMAND, FIRST_SEED, Figure, cost, fastest
from traced_runs import Node, Retries, Simulator

_SPANS_PER_JOB = 6  # without retries


def learn(spans: int = 10**6) -> Iterator[Figure]:
    """Time the whole command on traces in JSON lines, against only parsing them with `json`."""
    stock, payments = Node("stock", 0.01, method="GET"), Node("payments", 0.1, error=0.01)
    orders = Node(
        "orders", 0.02, stages=[[(stock, Retries())], [(payments, Retries(3, 0.3, 0.05))]]
    )
    simulator = Simulator(orders, Retries(2, 1), FIRST_SEED)
    with tempfile.TemporaryDirectory() as folder:
        traces = Path(folder, "traces.jsonl")
        with traces.open("w") as file:
            file.writelines(simulator.lines(spans // _SPANS_PER_JOB))

        def parse() -> None:
            with traces.open() as file:
                for line in file:
                    json.loads(line)

        parsing = fastest(parse, rounds=2)
        # The first run may have to compile the engine.
        run = min(cost([*COMMAND, "learn", traces.name, "--out", out], folder) for out in "ab")
    yield Figure(f"learn, {spans:,} spans: seconds", run.seconds)
    yield Figure(
        "learn: over the time that `json` takes to parse them", run.seconds / parsing, at_most=3
    )
    yield Figure("learn: largest process, MB", run.megabytes, at_most=1000)
