"""The simulator against reality: a real SDK, through HAProxy, into the example service."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import pytest
import stripe

from demo import HERE, running
from helpers import compute, write
from receipt_gap_workflow.study.measures import MEASURES
from receipt_gap_workflow.study.study_file import read_study
from receipt_gap_workflow.text import table
from stores import Database

pytestmark = pytest.mark.real

STUDY = read_study(HERE / "prediction.yaml")
FAULTS = (
    "--work 0.02 --linger 0 --slow 0.1 --slow-work 3 --unavailable 0.1 --error-after-effect 0.3"
)
PROXY = """
defaults
  mode http
  timeout connect 10s
  timeout client 60s
  timeout server 2s
  option http-buffer-request
  retries 1
  retry-on response-timeout 503
listen shop
  bind 127.0.0.1:{port}
  server only {service}
"""
SHOWN = ("attempts", "duplicates", "unconfirmed", "missed")


def predicted(point):
    """Every seed's count, or four standard deviations if that is wider."""
    values = compute(point, STUDY.seeds, compiled=True).values[0]
    return {
        measure: (
            own.mean(),
            min(own.min(), max(round(own.mean() - 4 * own.std()), 0)),
            max(own.max(), round(own.mean() + 4 * own.std())),
        )
        for measure, own in zip(MEASURES, values, strict=False)
        if measure in SHOWN
    }


def outside(observed, prediction):
    return [
        name for name, (_, low, high) in prediction.items() if not low <= observed[name] <= high
    ]


def is_confirmed(reference):
    try:
        stripe.Charge.create(api_key="none", amount=10, reference=reference)
    except stripe.APIError:
        return False
    return True


@pytest.mark.parametrize("point", STUDY.settings, ids=lambda point: point.label)
def test_what_is_observed_is_what_was_predicted(
    point, stores, postgresql, start_server, monkeypatch, capsys
):
    design, jobs = point.swept["receiver.design"], [str(uuid4()) for _ in range(point.world.jobs)]
    monkeypatch.setenv("no_proxy", "*")
    with (
        Path("log").open("ab") as log,
        running(design, *stores, *FAULTS.split(), "--verbose", log=log) as own,
    ):
        service = own["SERVICE"].removeprefix("http://")

        def haproxy(port):
            return [
                "haproxy",
                "-db",
                "-f",
                write(PROXY.format(port=port, service=service), "proxy.cfg"),
            ]

        with start_server(haproxy) as address, ThreadPoolExecutor(60) as threads:
            monkeypatch.setattr(stripe, "api_base", f"http://{address}")
            confirmed = dict(zip(jobs, threads.map(is_confirmed, jobs), strict=True))
            time.sleep(7)  # for work whose caller has left
    effects = dict(Database(postgresql).run("SELECT reference, count(*) FROM charges GROUP BY 1"))
    observed = {
        "attempts": Path("log").read_text().count("a charge was asked for"),
        "duplicates": sum(effects.get(job, 1) - 1 for job in jobs),
        "unconfirmed": sum(job in effects and not confirmed[job] for job in jobs),
        "missed": sum(job not in effects for job in jobs),
    }
    prediction = predicted(point)
    with capsys.disabled():
        rows = [
            [
                m,
                f"{prediction[m][0]:,.1f} ({prediction[m][1]:,} to {prediction[m][2]:,})",
                f"{observed[m]:,}",
            ]
            for m in SHOWN
        ]
        print("\n" + table([design, "predicted", "observed"], rows))
    assert outside(observed, prediction) == []

    # The prediction is narrow enough to tell this stack from one whose proxy never retries.
    [stack] = point.policies
    client, proxy = stack.layers
    other = replace(stack, layers=(client, replace(proxy, attempts=1)))
    assert outside(observed, predicted(replace(point, policies=(other,))))
