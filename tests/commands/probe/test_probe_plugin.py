"""The pytest plugin, which these tests get through its entry point as any user's do."""

import asyncio
import json
import sqlite3
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from decimal import Decimal
from pathlib import Path
from threading import Lock
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from helpers import finish, start
from servers import serving
from shops import Shop

QUICK = {"patience": "200ms", "settle": "20ms", "checks": ["retry"]}
BODY = {"amount": 10, "reference": "{operation}"}
Failed = pytest.fail.Exception


def test_loading_the_plugin_imports_nothing_else():
    script = (
        "import sys, pytest; from importlib.metadata import entry_points; "
        "[plugin] = entry_points(group='pytest11', name='receipt_gap'); "
        "before = set(sys.modules); plugin.load(); print(*sorted(set(sys.modules) - before))"
    )
    assert finish(start(sys.executable, "-c", script)).out.split() == [
        "receipt_gap_commands",
        "receipt_gap_commands.probe",
        "receipt_gap_commands.probe.pytest_plugin",
    ]


def test_a_sound_service_passes_and_a_faulty_one_fails_with_the_account(gap_probe):
    shop = Shop("releases", work=0)
    with serving(shop) as url:
        keys = {"url": url, "body": BODY, "effects": lambda operation: shop.effects[operation]}
        assert gap_probe(keys | QUICK)["checks"]["retry"]["verdict"] == "holds"
        with pytest.raises(Failed, match=r"^error is violated: duplicate\n") as failure:
            gap_probe(keys | QUICK | {"checks": "error", "fail_after_effect": {"X-Fail": 1}})
    assert "count effects -> 2" in str(failure.value) and "Fix: " in str(failure.value)
    assert "skipped" not in str(failure.value)


def test_a_send_that_takes_one_call_at_a_time_hides_a_race(gap_probe):
    effects = Counter()

    def keys_with(connection):
        def consume(operation):
            with connection:
                if not effects[operation]:
                    time.sleep(0.1)
                    effects[operation] += 1

        keys = {"send": consume, "effects": lambda operation: effects[operation], "rounds": 1}
        return QUICK | keys | {"checks": "overlap"}

    with pytest.raises(Failed, match=r"(?s)^overlap is inconclusive.*one operation at a time"):
        gap_probe(keys_with(Lock()))
    with pytest.raises(Failed, match=r"^overlap is violated: duplicate"):
        gap_probe(keys_with(nullcontext()))


def test_a_send_that_locks_each_operation_holds(gap_probe):
    effects, locks = Counter(), {}

    def consume(operation):
        with locks.setdefault(operation, Lock()):
            if not effects[operation]:
                time.sleep(0.05)
                effects[operation] += 1

    keys = QUICK | {"send": consume, "checks": "overlap", "rounds": 1}
    gap_probe(keys | {"effects": lambda operation: effects[operation]})


def test_a_consumer_that_fails_on_a_repeat_is_told_to_catch_the_error(gap_probe):
    rows = Counter()

    def insert(operation):
        if rows[operation]:
            raise LookupError("unique index")
        rows[operation] += 1

    def mended(operation):
        with suppress(LookupError):
            insert(operation)

    keys = QUICK | {"effects": lambda operation: rows[operation]}
    with pytest.raises(Failed, match=r"(?s)`send` -> failed: .*LookupError.*catch that\s+error"):
        gap_probe(keys | {"send": insert})
    gap_probe(keys | {"send": mended})


def test_a_service_on_the_tests_own_event_loop(gap_probe):
    rows = set()

    async def consume(operation):
        rows.add(operation)

    async def test():
        loop = asyncio.get_running_loop()

        def send(operation):
            return asyncio.run_coroutine_threadsafe(consume(operation), loop).result(5)

        keys = {"send": send, "effects": lambda operation: int(operation in rows)}
        return await asyncio.to_thread(gap_probe, QUICK | keys)

    assert asyncio.run(test())["checks"]["retry"]["verdict"] == "holds"


def test_functions_get_the_values_that_they_name(gap_probe):
    rows, seen, restarts = [], set(), []

    def consume(body, key, unrelated=None):
        if key not in seen:
            seen.add(key)
            rows.append(body)

    def restart():
        restarts.append(seen.clear())

    keys = QUICK | {
        "send": consume,
        "body": {"id": "{number}", "text": "10", "paid": True, "note": None, "file": Path("a")},
        "effects": lambda number: sum(row["id"] == number for row in rows),
        "restart": restart,
        "checks": ["retry", "crash"],
    }
    with pytest.raises(Failed, match=r"^crash is violated: duplicate\n"):
        gap_probe(keys)
    assert list(rows[0].values())[1:] == ["10", True, None, "a"] and len(restarts) == 1


def test_a_function_with_no_parameter_counts_all_effects(gap_probe):
    effects = Counter()
    keys = {"send": lambda operation: effects.update([operation]), "effects": effects.total}
    with pytest.raises(Failed, match="All effects were counted"):
        gap_probe(keys | QUICK)


@pytest.mark.parametrize(
    ("read", "outcome"),
    [
        (lambda cursor: cursor.fetchall(), "expected a number, and got a value of type list"),
        (lambda cursor: cursor.fetchone() or (), "type tuple"),
        (lambda cursor: cursor.fetchone() or 0, "type tuple"),
        (lambda cursor: {count for (count,) in cursor}, "type set"),
        (lambda cursor: bool(cursor.fetchone()), "type bool"),
        (lambda cursor: cursor, "type Cursor"),
        (lambda cursor: sum(count for (count,) in cursor), "^retry is violated: duplicate"),
        (lambda cursor: Decimal(sum(count for (count,) in cursor)), "^retry is violated"),
    ],
)
def test_a_row_that_holds_the_count_cannot_hide_a_duplicate(gap_probe, read, outcome):
    query = "select count(*) from charges where reference = ? group by reference"
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table charges (reference)")
        keys = {
            "send": lambda operation: database.execute(
                "insert into charges values (?)", [operation]
            ),
            "effects": lambda operation: read(database.execute(query, [operation])),
        }
        with pytest.raises(Failed, match=outcome):
            gap_probe(QUICK | keys)


def test_the_provider_listens_before_a_probe_and_takes_each_probes_settings(
    gap_probe, gap_provider
):
    def charge(body, key):
        request = Request(gap_provider.url, json.dumps(body).encode(), {"Idempotency-Key": key})
        with build_opener(ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    assert charge({}, "early")["status"] == "succeeded"
    keys = QUICK | {"send": charge, "body": BODY}
    assert gap_probe(keys | {"provider": {"keys": True}})["provider_key"] == "same"
    with pytest.raises(Failed, match=r"^retry is violated: duplicate"):
        gap_probe(keys | {"provider": gap_provider})


def test_a_key_in_the_body_of_the_providers_calls_is_pointed_out(gap_probe, gap_provider):
    def charge(key):
        request = Request(gap_provider.url, f"ClientToken={key}".encode())
        build_opener(ProxyHandler({})).open(request).close()

    with pytest.raises(Failed, match=r"`key_path:\s+ClientToken`"):
        gap_probe(QUICK | {"send": charge, "provider": {"keys": True}})
    gap_probe(QUICK | {"send": charge, "provider": {"keys": True, "key_path": "ClientToken"}})


@pytest.mark.slow
def test_a_repeated_row_beside_a_deduplicated_call_is_not_blamed_on_the_call(
    gap_probe, gap_provider
):
    rows = Counter()

    def handle(operation):
        rows[operation] += 1
        request = Request(gap_provider.url, b"{}", {"Idempotency-Key": operation})
        build_opener(ProxyHandler({})).open(request).close()

    keys = {"send": handle, "effects": lambda operation: rows[operation], "checks": "error"}
    with pytest.raises(Failed, match="Fix: if the effect is a write to your own database"):
        gap_probe(QUICK | keys | {"provider": {"keys": True}})


@pytest.mark.slow
@pytest.mark.parametrize("reads_again", [False, True])
def test_a_workers_race_at_completion(gap_probe, gap_provider, reads_again):
    done, locks = set(), {}

    def work(operation):
        if operation in done:
            return
        time.sleep(0.003)  # a round trip to the store
        if not (lock := locks.setdefault(operation, Lock())).acquire(blocking=False):
            return
        if not (reads_again and operation in done):
            request = Request(gap_provider.url, operation.encode())
            build_opener(ProxyHandler({})).open(request).close()
            time.sleep(0.02)  # It saves the result.
            done.add(operation)
        lock.release()

    with ThreadPoolExecutor(8) as workers:
        keys = {"send": lambda operation: workers.submit(work, operation), "provider": {}}
        keys |= QUICK | {"checks": "overlap", "patience": "1s", "rounds": 2 if reads_again else 12}
        if reads_again:
            assert "were queued" in gap_probe(keys)["checks"]["overlap"]["reason"]
        else:
            with pytest.raises(Failed, match=r"^overlap is violated: duplicate"):
                gap_probe(keys)


async def coroutine(operation):
    return 0


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"efects": 1}, "did you mean 'effects'"),
        ({"effects": lambda reference: 0}, "effects: .* any of: operation, key, number"),
        ({"effects": lambda key: 0}, "count by {operation}"),
        ({"effects": coroutine}, "is async"),
        ({"effects": lambda: 1 / 0}, "could not be counted: test_probe_plugin.py:.* raised Zero"),
        ({"send": lambda operation: coroutine(operation)}, "failed: it returned a coroutine"),
        ({"checks": ["retry", "crash"]}, "`crash` needs a `restart`"),
        ({"effects": lambda: None}, "expected a number"),
        ({"body": {"a": object()}}, "type object cannot be used"),
        ({"send": lambda: None}, "nothing tells one operation from another"),
        ({"patience": 5}, "needs a unit"),
    ],
)
def test_bad_keys_fail_the_test_with_their_cause(gap_probe, keys, cause):
    with pytest.raises(Failed, match=cause):
        gap_probe({"send": lambda operation: None, "effects": lambda: 0} | keys)
