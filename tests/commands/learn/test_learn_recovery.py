"""The engine's runs of generated graphs become spans, and `learn` recovers the parameters."""

import json
from collections import Counter
from math import exp, sqrt
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import pytest

from helpers import replace_in, write
from receipt_gap_commands.learn.command import fit_files
from receipt_gap_commands.learn.services import fit_percentiles
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.study.service.events import events_of
from receipt_gap_workflow.study.study_file import read_study
from traced_runs import Node, Retries, Simulator, otlp_line, otlp_span

JOBS, TICKS_PER_SECOND = 600, 100_000
TIMED_OUT = {"error": "true", "error.type": "ReadTimeout"}


class Service(NamedTuple):
    """A generated service, with the retries of its one caller. Times are in milliseconds."""

    caller: str
    method: str
    median: int
    error: float
    clock_error: int
    attempts: int
    timeout: int | None
    wait: int
    stages: list[list[str]]


def generated_graph(seed):
    random, graph = Random(seed), {}

    def add(caller, depth):
        name = f"service-{chr(ord('a') + len(graph))}" if depth else "receiver"
        median = random.randint(20, 200)
        is_leaf = depth == 2 or (depth == 1 and random.random() < 0.7)
        graph[name] = service = Service(
            caller,
            method=random.choice(["POST", "POST", "GET"]) if depth else "POST",
            median=median,
            error=random.choice([0, 0.05, 0.1]),
            clock_error=random.randint(-5000, 5000),
            attempts=random.choice([1, 2, 3]),
            # About one attempt in six outlasts this.
            timeout=int(round(1.6 * median, -1)) if is_leaf and random.random() < 0.7 else None,
            wait=random.choice([0, 50, 200]),
            stages=[],
        )
        for _ in range(0 if is_leaf else random.randint(1, 2)):
            service.stages.append([add(name, depth + 1) for _ in range(random.choice([1, 1, 2]))])
        return name

    add("app", 0)
    return graph


def study_of(graph):
    def layer(service):
        timeout = {"timeout": f"{service.timeout}ms"} if service.timeout else {}
        return {"attempts": service.attempts, "waits": [f"{service.wait}ms"], **timeout}

    def handler(name, service):
        steps = [{"work": {"p50": f"{service.median}ms", "p99": f"{3.2 * service.median:.0f}ms"}}]
        steps += [{"effect": name}] if service.method == "POST" else []
        for stage in service.stages:
            calls = [{"call": callee, "via": layer(graph[callee])} for callee in stage]
            steps.append({"parallel": calls} if calls[1:] else calls[0])
        steps[-1]["error"] = f"{service.error:.0%}"
        return {"steps": steps}

    services = {name: handler(name, service) for name, service in graph.items()}
    world = {"jobs": JOBS, "rate": "20/s", "receiver": services.pop("receiver")}
    return {
        "name": "generated",
        "tick": "10us",
        "seeds": 2,
        "defaults": world | {"services": services, "delay": "1ms"},
        "policies": [{"name": "app", "layers": [{"name": "app", **layer(graph["receiver"])}]}],
    }


def spans_of(events, graph):
    """Only leaves time out, so a call's parent is the job's latest send to its caller."""
    latest, parents, began, spans = {}, {}, {}, []

    def close(event, send, is_server, status):
        service, span_id = graph[event.service], f"{'server' if is_server else 'client'}{send}"
        host = event.service if is_server else service.caller
        error = graph[host].clock_error / 1000 if host in graph else 0
        times = (
            tick / TICKS_PER_SECOND + error for tick in (began[event.job, span_id], event.tick)
        )
        attributes = {"http.method": service.method, "url.path": f"/{event.service}"}
        attributes |= {"http.status_code": status} if status else TIMED_OUT
        parent, kind = (f"client{send}", 2) if is_server else (parents[event.job, send], 3)
        spans.append((host, otlp_span(str(event.job), span_id, parent, kind, *times, attributes)))

    for event in events:
        job, send, status = event.job, event.attempt, 200 if event.answer == "success" else 500
        if event.type == "send":
            latest[job, event.service], began[job, f"client{send}"] = send, event.tick
            caller = graph[event.service].caller
            parents[job, send] = f"server{latest[job, caller]}" if caller in graph else ""
        elif event.type == "admitted":
            began[job, f"server{send}"] = event.tick
        elif event.type == "timeout":
            close(event, latest[job, event.service], False, None)
        elif event.type in ("ack", "ack-ignored"):
            close(event, send, True, status)
            if event.type == "ack":
                close(event, send, False, status)
    return spans


def jobs_with(events, times, is_counted):
    """Count, for each service, the jobs with at least so many such events."""
    counts = Counter((event.service, event.job) for event in events if is_counted(event))
    return Counter(service for (service, _), count in counts.items() if count >= times)


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]
)
def test_the_parameters_of_a_generated_graph_are_recovered(seed):
    graph = generated_graph(seed)
    [case] = read_study(write(json.dumps(study_of(graph)), "generated.json")).cases
    events = events_of(case, 9001 + seed, None)
    seen, system = fit_files([write(otlp_line(spans_of(events, graph)), "traces")], {}, None)

    assert seen.jobs == JOBS and seen.jobs_per_second == pytest.approx(20, rel=0.15)
    completed = Counter({each.service: len(r.completed) for each, r in seen.repeats.items()})
    assert completed == jobs_with(events, 2, lambda e: "ack" in e.type and e.answer == "success")
    possible = {
        each.service: len(r.possible) for each, r in seen.repeats.items() if not each.is_read
    }
    assert possible == jobs_with(events, 1, lambda event: event.type == "duplicate")
    assert {service.operation.service for service in system.services} == graph.keys()
    layers = {callee.service: layer for (_, callee), [layer] in system.layers.items()}
    for service in system.services:
        true = graph[service.operation.service]
        assert service.operation.is_read == (true.method == "GET")
        assert 1000 * service.work[50] == pytest.approx(true.median + 1, rel=0.12)
        stages = [{call.callee.service for call in stage.calls} for stage in service.stages[1:]]
        assert stages == list(map(set, true.stages))
        *earlier, (errors, runs) = (stage.errors for stage in service.stages)
        assert not any(share.times for share in earlier)
        assert errors / runs == pytest.approx(true.error, abs=4 * sqrt(true.error / runs))

        layer = layers[service.operation.service]
        assert layer.timeout == (true.timeout and f"{true.timeout}ms")
        assert set(layer.waits.get("waits", ())) <= {f"{true.wait}ms"}
        # Attempts are right if they are called measured, and otherwise never too few.
        if layer.attempts_basis == "measured":
            assert layer.attempts == true.attempts
        assert layer.attempts >= true.attempts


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
