"""On generated graphs, each fix is applied as its JSON gives it, and run on yet other seeds."""

import json
from random import Random

import pytest
from fixing import Fixed

from helpers import write
from receipt_gap_workflow.present.before_after import figure_name
from receipt_gap_workflow.stats.before_after import compare, observe
from receipt_gap_workflow.study.changed_inputs import changed_inputs
from receipt_gap_workflow.study.study_file import read_study

DESIGNS = ["cache", "ledger", "fenced", "redis-lock", "seen-set", "stored-errors", "unique-row"]
FAULTS_AND_WORK = (
    *("error", "crash", "unavailable", "ack_loss", "request_loss"),
    *("work", "processing", "jobs", "rate", "on_failure"),
)


def drawn_layer(draw, key):
    layer = {"attempts": draw.randint(1, 3), "timeout": draw.choice(["100ms", "1s", "10s"])}
    extra = draw.choice(
        [{}, {}, {"retry_on": ["timeout"]}, {"waits": ["1s"]}, {"preset": "stripe-python"}]
    )
    return layer | extra | ({"key": key} if key else {})


def drawn_service(draw, name, callees):
    def faults():
        return {draw.choice(["error", "crash"]): draw.choice(["0", "0", "2%"])}

    steps = [{"work": {"p50": "20ms", "p99": "300ms", "max": "2s"}}, {"effect": name, **faults()}]
    for callee in callees:
        via = drawn_layer(draw, draw.choice(["forwarded", "per-call", "none"]))
        step = draw.choice(
            [{"call": callee}, {"call": callee, "on_failure": "continue"}, {"outbox": callee}]
        )
        steps.insert(draw.randint(1, len(steps)), {**step, "via": via, **faults()})
    if draw.random() < 0.2:
        steps[1:] = [{"repeat": 2, "steps": steps[1:]}]
    service = {"steps": steps, "unavailable": draw.choice(["0", "3%"])}
    if draw.random() < 0.8:
        service |= {"design": draw.choice(DESIGNS), "lease": draw.choice(["1s", "30s"])}
    return service


def drawn_study(seed):
    draw = Random(seed)
    names = ["second", "third"][: draw.randint(0, 2)]
    services = {}
    for position, name in enumerate(names):
        service = drawn_service(draw, name, names[position + 1 :])
        service |= {"ack_loss": draw.choice(["0", "2%"]), "ours": draw.choice(["yes", "no"])}
        services[name] = service | ({"retention": "1h"} if "design" in service else {})
    layers = [drawn_layer(draw, draw.choice(["per-operation", "per-attempt", "none"]))]
    layers += [drawn_layer(draw, None) for _ in range(draw.randint(0, 1))]
    limited = draw.sample(["duplicated_jobs_per_job", "missed_per_job"], draw.randint(0, 2))
    return {
        "name": "drawn",
        "tick": "1ms",
        "seeds": 1,
        "defaults": {
            "jobs": 2000,
            "rate": "10/s",
            "retention": "1h",
            "ack_loss": "1%",
            "receiver": drawn_service(draw, "first", names[:1]),
            **({"services": services} if services else {}),
        },
        "policies": [
            {"name": "p", "layers": [{"name": f"l{n}", **each} for n, each in enumerate(layers)]}
        ],
        **({"require": {name: {"below": "0.5%"} for name in limited}} if limited else {}),
    }


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 9))]
)
def test_a_fix_loads_meets_its_claim_and_hides_no_harm(seed):
    drawn = drawn_study(seed)
    fixed = Fixed(write(json.dumps(drawn), "drawn.json"), budget=8)
    assert fixed.fixes or fixed.code
    assert all(len(line) <= 100 for line in fixed.screen.splitlines())
    settings = {"today": {}} | {fix["setting"]: fix["changes"] for fix in fixed.fixes}
    study = read_study(write(json.dumps(drawn | {"settings": settings}), "applied.json"))
    today, *others = (observe(case, range(9001, 9021), study) for case in study.cases)
    not_ours = [n for n, s in drawn["defaults"].get("services", {}).items() if s["ours"] == "no"]
    paragraphs = fixed.screen.split("\n\n")[1:]

    for fix, after, paragraph in zip(fixed.fixes, others, paragraphs, strict=False):
        assert not any(path.partition(".")[0] in not_ours for path in fix["changes"])
        assert not any(path.rpartition(".")[2] in FAULTS_AND_WORK for path in fix["changes"])
        assert changed_inputs(today.case, after.case)
        if fix["verdict"] == "meets":
            assert after.summary.require.verdict == "meets"
        risen = [line for line in paragraph.splitlines() if "per million" in line]
        risen = [line for line in risen if not line.endswith(("better", "unchanged"))]
        for each in compare(today, after).figures:
            is_of_jobs = each.figure.measure in ("duplicated_jobs", "missed", "unconfirmed", "lost")
            if each.trend == "worse" and is_of_jobs:
                # A harm that only one effect has is printed once, for it or for whole jobs.
                assert any(figure_name(each.figure._replace(of="")) in line for line in risen)
