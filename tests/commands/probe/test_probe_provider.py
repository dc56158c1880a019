"""The probe as a service's provider, and real kills of a worker."""

import json
import socket
import subprocess
import sys

import pytest

from helpers import ROOT, write
from servers import free_port
from shops import QUICK, problems


@pytest.fixture
def probe_worker(cli):
    def run(quirks, checks, provider="", body='{reference: "{operation}"}'):
        port, provider_port = free_port(), free_port()
        script = ROOT / "tests/worker.py"
        command = [
            sys.executable,
            script,
            str(port),
            "none" if provider is None else str(provider_port),
        ]
        text = f"url: http://127.0.0.1:{port}/\nbody: {body}\nchecks: [{checks}]\n{QUICK}" + (
            f'effects: "http://127.0.0.1:{port}/?{{operation}}"'
            if provider is None
            else f'provider: {{port: {provider_port}, effect: "POST /v1/charges", {provider}}}'
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*command, *quirks], **pipes) as worker:
            try:
                worker.stdout.readline()
                text += f"\nrestart: [sh, -c, kill -USR1 {worker.pid}]"
                return cli("probe", write(text.replace("400ms", "1s")), "--json")
            finally:
                worker.terminate()

    return run


TWICE = dict.fromkeys(("error", "crash"), "duplicate")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quirks", "provider", "expected", "key"),
    [
        (["forwards"], "keys: yes", {}, "same"),
        (["forwards"], "", TWICE, "same"),
        ([], "keys: yes", TWICE, "changed"),
        (["marks first"], "", dict.fromkeys(("error", "crash"), "lost_work"), "unrepeated"),
        (["queues", "forwards"], "keys: yes", {}, "same"),
        (["queues"], "keys: yes", TWICE, "changed"),
    ],
    ids=str,
)
def test_the_provider_counts_fails_and_holds(probe_worker, quirks, provider, expected, key):
    done = probe_worker(quirks, "retry, overlap, error, crash, near-keys", provider)
    assert (problems(done), json.loads(done.out)["provider_key"]) == (expected, key)
    assert "unique-row" not in json.loads(done.out)["designs"]


@pytest.mark.slow
def test_calls_that_name_no_operation_are_counted_one_operation_at_a_time(probe_worker):
    done = probe_worker([], "retry, error", "keys: yes", "{amount: 10}")
    assert problems(done) == {"error": "duplicate"}


@pytest.mark.slow
def test_a_worker_behind_a_202_is_killed_after_its_effect(probe_worker):
    assert problems(probe_worker(["queues"], "retry, crash", None)) == {"crash": "duplicate"}


@pytest.mark.slow
@pytest.mark.parametrize(("quirks", "expected"), [([], {}), (["no lock"], {"hangup": "duplicate"})])
def test_a_quick_202_is_retried_while_its_worker_calls_the_provider(probe_worker, quirks, expected):
    done = probe_worker(["queues", *quirks], "hangup")
    assert problems(done) == expected
    assert expected or "came while the worker was calling" in done.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "advice"),
    [("keys: yes", ["make the call's"]), ("", ["if the real provider", "if it does not"])],
)
def test_advice_for_a_worker_that_calls_a_provider(probe_worker, provider, advice):
    done = probe_worker(["queues"], "error", provider)
    fixes = json.loads(done.out)["checks"]["error"]["fixes"]
    for fix, start in zip(fixes, advice, strict=True):
        assert fix.startswith(start) and "delivered again" in fix and "transaction" not in fix


@pytest.mark.slow
def test_records_that_do_not_survive_a_restart(probe_worker):
    crash = json.loads(probe_worker(["forgets"], "crash").out)["checks"]["crash"]
    assert crash["reason"] == "duplicate (its records do not survive a restart)"


def test_a_provider_that_is_never_called_or_cannot_listen(probe):
    text = f"url: URL/\n{QUICK}provider: {{port: PORT}}"
    done = probe(lambda _: (200, {}), text.replace("PORT", str(free_port())))
    assert done.code == 2 and "it was asked for nothing" in done.err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = probe(None, text.replace("PORT", str(taken.getsockname()[1])))
    assert done.code == 2 and "cannot listen on 127.0.0.1" in done.err
