"""Faults that a quick look misses, and sound services that could be taken for broken."""

import json
import time
from concurrent.futures import Future
from contextlib import suppress
from threading import Lock, Timer
from uuid import uuid4

import pytest

from receipt_gap_commands.probe.answers import Answer
from receipt_gap_commands.probe.checks import completion, overlap
from shops import FILE, Shop, only, problems

UNTIL_FOUND = only("overlap").replace("rounds: 2\ncopies: 4\n", "")


def answer_of(probe, service, text):
    done = probe(service, text, "--json")
    answer = json.loads(done.out)
    fixes = " ".join(fix for check in answer["checks"].values() for fix in check["fixes"])
    return problems(done), fixes, answer


class Locking(Shop):
    """A cache of results and a lock, as with Redis."""

    def __call__(self, request):
        if request.command != "POST":
            return super().__call__(request)
        key = request.headers["Idempotency-Key"]
        if cached := self.records.get(key):
            return cached
        time.sleep(0.002)  # a round trip to the store
        if not (lock := self.records.setdefault((key, "lock"), Lock())).acquire(blocking=False):
            while "holds" in self.quirks and key not in self.records:
                time.sleep(0.01)
            return self.records.get(key) or (
                500 if "500" in self.quirks else 409,
                {"error": "busy"},
            )
        if "reads again" not in self.quirks or key not in self.records:
            time.sleep(self.work)
            self.effects[json.loads(request.body)["reference"]] += 1
            if "unlocks early" in self.quirks:
                lock.release()
                time.sleep(0.004)
            self.records.setdefault(key, (201, {"id": str(uuid4())}))
        with suppress(RuntimeError):
            lock.release()
        return self.records[key]


@pytest.mark.parametrize(
    "quirks", [(), ("holds",), ("500",), ("reads again", "unlocks early")], ids=str
)
def test_a_race_at_the_moment_of_completion(probe, monkeypatch, quirks):
    monkeypatch.setattr(overlap, "_LEAST_SECONDS", 60)  # so that a busy machine gets every round
    seen, fixes, _ = answer_of(probe, Locking(*quirks, work=0.04), UNTIL_FOUND)
    assert seen == {"overlap": "duplicate"} and "read it again" in fixes


@pytest.mark.slow
@pytest.mark.parametrize("waiting", ["409", "holds"])
def test_a_lock_that_is_read_again_holds_and_says_how_many_copies_came_near(probe, waiting):
    seen, _, answer = answer_of(probe, Locking("reads again", waiting), only("overlap"))
    count, _, words = answer["checks"]["overlap"]["reason"].partition(" ")
    assert seen == {} and int(count) >= 3 and words.startswith("copies landed in the last 10ms")


def test_too_few_copies_near_completion_are_inconclusive(probe, monkeypatch):
    monkeypatch.setattr(overlap, "MIN_NEAR_COPIES", 30)
    monkeypatch.setattr(overlap, "_TIMED_ROUNDS", 2)
    monkeypatch.setattr(completion, "_PERIOD_SECONDS", 0.01)
    seen, _, answer = answer_of(probe, Shop(), only("overlap"))
    assert seen == {"overlap": "inconclusive"}
    assert "over 2 operations, and 30 are needed" in answer["checks"]["overlap"]["reason"]


def test_a_held_copy_counts_only_if_the_server_had_a_worker_free():
    def done(sent_at, ended_at):
        future = Future()
        future.set_result(Answer(200, b"", "", sent_at, ended_at, 0))
        return future

    def near_copies(answer, ping=None):
        return completion._count_near([completion._Copy("url", answer, ping)], 1, False)

    assert near_copies(done(0.995, 0.997)) == 1
    assert near_copies(done(0.995, 1.1), ping=done(0.996, 0.998)) == 1
    assert near_copies(done(0.995, 1.1), ping=done(0.996, 1.1)) == 0
    assert near_copies(done(0.9, 1.1), ping=done(0.901, 0.903)) == 0
    assert near_copies(done(0.995, 1.1)) == near_copies(done(1.001, 1.002)) == 0


@pytest.mark.slow
def test_overlap_says_that_it_raced_only_the_answer_of_a_202(probe):
    shop = Shop()

    def accepting(request):
        status, body = shop(request)
        return 202 if status == 201 else status, body

    seen, _, answer = answer_of(probe, accepting, only("overlap"))
    assert seen == {} and "after it was not raced" in answer["checks"]["overlap"]["reason"]


def test_overlap_cannot_hold_for_work_that_follows_the_answer_unseen(probe):
    done = probe(Shop(lag=0.3), only("overlap"))
    assert done.code == 3 and "the work follows the answer" in done.out


def test_a_rate_limit_that_stops_the_copies_shows_nothing(probe):
    shop = Shop()
    done = probe(lambda a: (429, {}) if a.body and shop.requests[5:] else shop(a), UNTIL_FOUND)
    assert done.code == 3 and "a rate limit" in done.out


class Replaying(Shop):
    def __init__(self, replay):
        super().__init__()
        self.replay = replay

    def repeat(self, record, fields):
        answer = super().repeat(record, fields)
        return self.replay(answer[1]) if answer[0] == 201 else answer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replay", "more", "expected"),
    [
        (lambda _: (200, {"id": str(uuid4())}), "", "wrong_replay"),
        (lambda _: (200, {"id": str(uuid4())}), "same: []", None),
        (lambda _: (200, {"done": True}), "", None),
        (lambda _: (200, {"done": True}), "same: [id]", "wrong_replay"),
        (lambda first: (303, b"", ("Location", f"/charges/{first['id']}")), "", None),
        (lambda _: (409, {"error": "still in progress"}), "", "no_replay"),
    ],
)
def test_what_a_repeat_is_answered(probe, replay, more, expected):
    seen, fixes, answer = answer_of(probe, Replaying(replay), only("retry") + more)
    assert seen.get("retry") == expected
    assert bool(fixes) == (not answer["designs"]) == bool(expected)


def test_the_field_that_changed_is_named_as_same_takes_it(probe):
    _, fixes, _ = answer_of(probe, Replaying(lambda _: (200, {"id": "other"})), only("retry"))
    assert "its `id` changed" in fixes


def test_same_must_name_a_field_of_the_answer(probe):
    assert "`same` names receipt" in probe(Shop(), FILE + "same: receipt").err


@pytest.mark.parametrize("check", ["changed", "other"])
def test_reusing_a_key_wipes_its_record(probe, check):
    shop, owners = Shop("global"), {}

    def wiping(request):
        key = request.headers["Idempotency-Key"]
        sent = request.headers["Authorization"], request.body
        if request.body and owners.setdefault(key, sent) != sent:
            del shop.records[None, key]
            return shop(request) if check == "other" else (422, {"error": "another payload"})
        if (
            request.body
            and check == "other"
            and shop.effects[json.loads(request.body)["reference"]] > 1
        ):
            del shop.records[None, key]  # it now belongs to the other caller
        return shop(request)

    seen, fixes, _ = answer_of(probe, wiping, only("retry", check))
    assert seen == {check: "duplicate"} and "leave the first request's record" in fixes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kept", "quirks", "expected"),
    [
        (slice(32), (), "stuck"),
        (slice(32), ("unchecked",), "wrong_replay"),
        (slice(4, None), ("unchecked",), "wrong_replay"),
    ],
)
def test_keys_that_are_cut(probe, kept, quirks, expected):
    shop = Shop(*quirks)

    def cutting(request):
        if request.body:
            request.headers.replace_header(
                "Idempotency-Key", request.headers["Idempotency-Key"][kept]
            )
        return shop(request)

    seen, fixes, _ = answer_of(probe, cutting, only("retry", "near-keys"))
    assert seen == {"near-keys": expected} and "the whole key" in fixes


class Marking(Shop):
    """It marks a key as seen, and then works."""

    def repeat(self, record, fields):
        return 200, {"duplicate": True}

    def charge(self, key, record, request):
        return (500, {}) if request.headers["X-Early"] else super().charge(key, record, request)


def test_a_retry_is_told_of_work_that_failed_before_its_effect(probe):
    early = only("error") + 'fail_before_effect: {X-Early: "1"}'
    assert answer_of(probe, Marking(), early)[0] == {"error": "lost_work"}
    done = probe(Marking(), only("error"))
    assert done.code == 3 and "give `fail_before_effect`" in done.out


@pytest.mark.parametrize(
    ("late", "settings"),
    [(0.45, only("retry")), pytest.param(5, None, marks=pytest.mark.slow)],
    ids=["soon", "5s"],
)
def test_a_late_duplicate(probe, late, settings):
    shop = Shop()

    def repeating(request):
        if request.body and any(request.body == earlier.body for earlier in shop.requests):
            Timer(late, shop.effects.update, [[json.loads(request.body)["reference"]]]).start()
        return shop(request)

    done = probe(repeating, settings or FILE.partition("patience")[0] + "checks: retry")
    assert "violated: duplicate" in done.out and "the last was watched for" in done.out


@pytest.mark.slow
def test_work_that_outlasts_patience_is_not_stuck(probe):
    assert probe(Shop(work=0.9), only("hangup").replace("400ms", "100ms")).code == 0


def test_early_hints_are_not_the_answer(probe):
    shop = Shop()

    def hinting(request):
        request.wfile.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" * 2)
        return shop(request)

    assert probe(hinting, only("retry")).code == 0


@pytest.mark.parametrize("length", [12, 17, 25, 36, 37, 38, 40])
def test_an_answer_that_is_cut_off_is_no_success(probe, length):
    def cutting(request):
        if not request.body:
            return 200, 0
        request.wfile.write(b"HTTP/1.1 200 OK\r\nX-A: 1\r\nConnection: a\r\n\r\n"[:length])

    assert "did not succeed: the connection was dropped" in probe(cutting).err


def test_a_service_that_wants_its_key_quoted(probe):
    shop = Shop()

    def strict(request):
        return (
            (400, {})
            if request.body and '"' not in request.headers["Idempotency-Key"]
            else shop(request)
        )

    hint = probe(strict, only("retry")).err.partition(", add ")[2]
    assert probe(strict, only("retry") + hint).code == 0


@pytest.mark.parametrize(
    ("quirks", "expected"), [((), {}), (("releases",), {"error": "duplicate"})]
)
def test_a_service_that_fingerprints_headers(probe, quirks, expected):
    shop = Shop(*quirks)

    def fingerprinting(request):
        if request.body:
            request.body = json.dumps(json.loads(request.body) | {"x": request.headers["X-Fail"]})
        return shop(request)

    assert answer_of(probe, fingerprinting, only("error"))[0] == expected


@pytest.mark.slow
def test_designs_fit_what_was_seen(probe):
    assert "unique-row" not in answer_of(probe, Shop("holds"), only("error"))[2]["designs"]
    _, _, answer = answer_of(probe, Shop("keeps"), only("error"))
    assert "ledger" in answer["designs"] and "fenced" not in answer["designs"]
