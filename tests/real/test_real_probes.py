"""The probe against real programs."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from redis import Redis

from demo import HERE, running
from designs import DESIGNS
from helpers import write
from receipt_gap.lab.designs import NAMED
from receipt_gap.lab.search import search, situation_of
from receipt_gap_commands.probe.checks import overlap
from shops import only, problems

pytestmark = pytest.mark.real

FILE = (HERE / "probe.yaml").read_text()
# The packages have no lease to wait for, and their races show in the bursts.
PACKAGE_FILE = FILE.partition("restart")[0] + "patience: 1s\nsettle: 300ms\nrounds: 5\n"
ALWAYS = ("retry", "overlap", "hangup", "error", "changed", "other", "near-keys")


@pytest.fixture(autouse=True)
def few_copies_suffice(monkeypatch):
    """A busy machine may not land the usual number."""
    monkeypatch.setattr(overlap, "MIN_NEAR_COPIES", 3)


def probed(cli, monkeypatch, variables, text):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    answer = json.loads(cli("probe", write(text, "probe.yaml"), "--json").out)
    ran = {name: own for name, own in answer["checks"].items() if own["verdict"] != "skipped"}
    assert [own["reason"] for own in ran.values() if own["verdict"] == "inconclusive"] == []
    return {name: own["violations"] for name, own in ran.items()}, answer["designs"]


@pytest.mark.parametrize("design", DESIGNS)
def test_the_probe_finds_what_the_lab_does(cli, monkeypatch, stores, postgresql, design):
    threats = ("overlap", "crash", "error", "changed", "other", "new-key")
    query = "select count(*) from charges where reference = '{operation}'"
    effects = f"effects: {{command: {json.dumps(['psql', '-XAtc', query, postgresql])}}}\n#"
    text = FILE.replace("effects:", effects) + f"checks: [retry, {', '.join(threats)}]"
    text += "\npatience: 3s\nsettle: 300ms\nrounds: 5"  # The lease of redis-lock is 2 s.
    with running(design, *stores, "--linger", "0.6") as variables:
        seen, fits = probed(cli, monkeypatch, variables, text)

    def in_the_lab(threat):
        # The probe lets requests overlap only in the check of that name.
        situation = situation_of([threat])._replace(overlap=threat == "overlap")
        return list(search(NAMED[design], situation).violations)

    assert seen == {threat: in_the_lab(threat) for threat in ("retry", *threats)}
    assert design in fits


def test_asgi_idempotency_header(cli, monkeypatch, start_server):
    uvicorn = [sys.executable, "-m", "uvicorn", "--app-dir", Path(__file__).parent, "asgi_shop:app"]
    with start_server(
        lambda port: [*uvicorn, "--port", port], stderr=subprocess.DEVNULL
    ) as address:
        seen, _ = probed(cli, monkeypatch, {"SERVICE": f"http://{address}"}, PACKAGE_FILE)
    faults = {"error": ["stuck"], "changed": ["wrong_replay"], "other": ["wrong_replay"]}
    assert seen == {name: faults.get(name, []) for name in ALWAYS}


def test_django_idempotency_key(cli, monkeypatch, start_server):
    """Its source agrees: its lock covers only the look-up, it stores a response only after a
    success, and it hashes the body and the caller into the key."""
    script = Path(__file__).with_name("django_shop.py")
    with start_server(
        lambda port: [sys.executable, script, port], stderr=subprocess.DEVNULL
    ) as address:
        seen, _ = probed(cli, monkeypatch, {"SERVICE": f"http://{address}"}, PACKAGE_FILE)
    holding = ("retry", "other", "near-keys")
    assert seen == {name: [] if name in holding else ["duplicate"] for name in ALWAYS}


@pytest.mark.parametrize("waiting", [409, 500, "held"])
@pytest.mark.parametrize("reads_again", [False, True])
def test_a_lock_in_redis_that_is_not_followed_by_a_second_read(probe, redis, reads_again, waiting):
    """Nothing widens the race: it lies between one round trip and the next."""
    store = Redis.from_url(redis)

    def service(asked):
        if asked.command != "POST":
            return 200, int(store.get(asked.path.partition("?")[2]) or 0)
        key = asked.headers["Idempotency-Key"]
        if store.get(key):
            return 201, {"id": key}
        if not store.set(f"lock {key}", 1, nx=True):
            while waiting == "held" and not store.get(key):
                time.sleep(0.02)
            return (201, {"id": key}) if waiting == "held" else (waiting, {})
        if not (reads_again and store.get(key)):
            time.sleep(0.1)
            store.incr(json.loads(asked.body)["reference"])
            store.set(key, 1)
        store.delete(f"lock {key}")
        return 201, {"id": key}

    text = only("overlap")
    if not reads_again:  # The race is narrow, so it gets the default effort, which ends on a find.
        text = text.replace("rounds: 2\ncopies: 4\n", "")
    assert problems(probe(service, text, "--json")) == (
        {} if reads_again else {"overlap": "duplicate"}
    )
