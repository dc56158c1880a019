"""Simulated runs of generated graphs become spans, from which `learn` recovers the parameters."""

import json
from math import exp, inf, sqrt
from pathlib import Path
from random import Random

import numpy as np
import pytest

from helpers import replace_in, write
from receipt_gap_commands.learn.command import fit_files
from receipt_gap_commands.learn.percentiles import fit_percentiles
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.study.study_file import read_study
from traced_runs import Node, Retries, Simulator


def generated_graph(seed):
    """Return the root, and each node by name with the retries of its caller."""
    random, nodes = Random(seed), {}

    def node(depth):
        name, median = (
            f"service-{'abcdefghijklmnopqrstuvwxyz'[len(nodes)]}",
            random.uniform(0.02, 0.2),
        )
        made = Node(name, median, error=random.choice([0, 0.05, 0.1]))
        made.method, made.clock_error = (
            random.choice(["POST", "POST", "GET"]),
            random.uniform(-5, 5),
        )
        is_leaf = depth == 2 or (depth == 1 and random.random() < 0.7)
        # About one attempt in six outlasts this.
        timeout = round(1.6 * median, 2) if is_leaf and random.random() < 0.7 else inf
        retries = Retries(random.choice([1, 2, 3]), timeout, random.choice([0, 0.05, 0.2]))
        nodes[name] = made, retries
        for _ in range(0 if is_leaf else random.randint(1, 2)):
            made.stages.append([node(depth + 1) for _ in range(random.choice([1, 1, 2]))])
        return made, retries

    return node(0), nodes


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))]
)
def test_the_parameters_of_a_generated_graph_are_recovered(seed):
    (root, retries), nodes = generated_graph(seed)
    simulator = Simulator(root, retries, seed)
    path = write("".join(simulator.lines(600, per_second=20)), "traces.jsonl")
    seen, system = fit_files([path], {}, None)

    assert seen.jobs == 600 and seen.jobs_per_second == pytest.approx(20, rel=0.15)
    completed = {each.service: len(repeats.completed) for each, repeats in seen.repeats.items()}
    assert {name: n for name, n in completed.items() if n} == +simulator.completed_twice
    assert {service.operation.service for service in system.services} == nodes.keys()
    layers = {callee.service: layer for (_, callee), [layer] in system.layers.items()}
    for service in system.services:
        node, retries = nodes[service.operation.service]
        assert service.operation.is_read == (node.method == "GET")
        assert service.work[50] == pytest.approx(node.median + 0.001, rel=0.12)
        stages = [{call.callee.service for call in stage.calls} for stage in service.stages[1:]]
        assert stages == [{callee.name for callee, _ in stage} for stage in node.stages]
        *earlier, (errors, runs) = (stage.errors for stage in service.stages)
        assert not any(share.times for share in earlier)
        assert errors / runs == pytest.approx(node.error, abs=4 * sqrt(node.error / runs))

        layer = layers[node.name]
        assert layer.timeout == (
            None if retries.timeout == inf else f"{1000 * retries.timeout:.0f}ms"
        )
        assert set(layer.waits.get("waits", ())) <= {f"{1000 * retries.wait:.0f}ms"}
        # Attempts are right if they are called measured, and otherwise never too few.
        if layer.attempts_basis == "measured":
            assert layer.attempts == retries.attempts
        assert layer.attempts >= retries.attempts


def shop(timeout, is_traced=True):
    payments = Node("payments", 0.1, is_traced=is_traced)
    stock = Node("stock", 0.05, method="GET")
    stage = [(stock, Retries()), (payments, Retries(3, timeout, 0.05))]
    return Simulator(Node("orders", 0.02, stages=[stage]), Retries(), 1)


def duplicated_at(timeout):
    replace_in("study.yaml", "timeout: 150ms", f"timeout: {timeout}")
    case = next(read_study(Path("study.yaml")).cases)
    return evaluate(case, range(9001, 9002)).jobs.per_job["duplicated_jobs"].mean


@pytest.mark.slow
def test_a_study_learned_at_one_timeout_predicts_another(cli):
    done = cli("learn", write("".join(shop(0.15).lines(2000)), "t.jsonl"), "--json")
    assert {row["verdict"] for row in json.loads(done.out)["comparison"]} == {"agrees"}
    # A log-normal time with a median of 100 ms and a sigma of 0.5 passes 199 ms with this chance.
    assert duplicated_at("200ms") == pytest.approx(0.0844, rel=0.2)


def test_without_the_servers_spans_a_longer_timeout_is_not_said_to_help(cli):
    cli("learn", write("".join(shop(0.15, is_traced=False).lines(1000)), "t.jsonl"))
    assert "timed out with no true duration" in Path("study.yaml").read_text()
    assert duplicated_at("400ms") == pytest.approx(0.2126, rel=0.2)  # as at 150 ms


def test_few_percentiles_follow_two_humps():
    random = Random(1)
    seconds = [exp(random.gauss(-3 if n % 10 else 0, 0.1)) for n in range(5000)]
    fitted = fit_percentiles(seconds)
    assert len(fitted) <= 9
    assert np.interp(0.4, list(fitted.values()), list(fitted)) == pytest.approx(90, abs=0.3)
