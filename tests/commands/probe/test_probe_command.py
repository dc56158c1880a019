"""The probe, against small services whose faults are known."""

import json
import socket
import sys
import time
from pathlib import Path
from uuid import UUID
from xml.etree import ElementTree

import pytest

from demo import HERE, running
from helpers import SMALL, finish, start, study, write
from receipt_gap_commands.probe.checks import failures, overlap
from servers import serving
from shops import FILE, Shop, only, problems

CRASH_ONLY = "checks: [crash]\nsettle: 100ms\npatience: 1s"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("quirks", "expected", "fits"),
    [
        ((), {}, "stored-errors"),
        (("holds",), {}, "stored-errors"),
        (("409",), {}, "stored-errors"),
        (("no claim",), dict.fromkeys(("overlap", "hangup", "error"), "duplicate"), "cache"),
        (("releases",), {"error": "duplicate"}, "redis-lock"),
        (("keeps",), {"error": "stuck"}, "ledger"),
        (("unchecked",), {"changed": "wrong_replay"}, "seen-set"),
        (("unchecked", "409"), {"changed": "wrong_replay"}, "seen-set"),
        (("global",), {"other": "wrong_replay"}, {"like": "stored-errors", "scope": "global"}),
        (("acknowledges", "cancels"), {"hangup": "lost_work"}, None),
        (("cancels",), {"hangup": "stuck"}, "stored-errors"),
    ],
    ids=str,
)
def test_each_fault_is_found_and_no_other(probe, quirks, expected, fits):
    done = probe(Shop(*quirks), FILE, "--json")
    assert (problems(done), done.code) == (expected, int(bool(expected)))
    answer = json.loads(done.out)
    assert fits is None or fits in answer["designs"]
    assert all(
        answer["checks"][name]["fixes"] and answer["checks"][name]["evidence"] for name in expected
    )
    for design in answer["designs"]:
        receiver = f"receiver: {{design: {json.dumps(design)}, lease: 1s}}"
        assert study(
            f"{SMALL}tick: 1ms\npolicies: [once]\ndefaults: {{jobs: 1, retention: 1h, {receiver}}}"
        )


def test_an_empty_refusal_is_not_taken_for_a_replay(probe):
    shop = Shop("keeps")
    done = probe(
        lambda request: (shop(request)[0], {}) if request.body else shop(request),
        only("error", "changed"),
        "--json",
    )
    assert problems(done) == {"error": "stuck"}


def test_an_error_that_left_no_effect_to_repeat_says_so(probe):
    shop = Shop()
    early = probe(
        lambda request: (500, {}) if request.headers["X-Fail"] else shop(request), only("error")
    )
    assert early.code == 0 and "the error left no effect" in early.out
    assert "left no effect" not in probe(Shop(), only("error")).out


@pytest.mark.slow
def test_refusing_a_finished_key_is_a_fault_unless_the_file_says_so(probe):
    text, unsure = only("retry", "hangup", "changed", "other"), {"changed": "inconclusive"}
    lost = dict.fromkeys(("retry", "hangup"), "no_replay")
    assert problems(probe(Shop("refuses"), text, "--json")) == lost | unsure
    unsure["other"] = "inconclusive"
    assert problems(probe(Shop("refuses", "global"), text + "repeats: refused", "--json")) == unsure


@pytest.mark.parametrize("name", ["pom.xml", "notes.txt"])
def test_junit_never_replaces_a_file_of_another_kind(probe, name):
    Path(name).write_text("<project/>")
    shop = Shop("releases")
    done = probe(shop, only("error"), "--junit", name)
    assert done.code == 2 and "is not JUnit XML" in done.err
    assert Path(name).read_text() == "<project/>" and not shop.requests


def test_a_violation_shows_its_requests_counts_and_fix(probe):
    done = probe(Shop("releases"), only("error"), "--junit", "out/probe.xml")
    account = (
        "POST, made to fail -> 500",
        "POST -> 201",
        "count effects -> 2",
        "Fix: if the effect is",
    )
    assert all(
        words in done.out for words in (*account, "needs a `restart`", "never prove its absence")
    )
    suite = ElementTree.parse("out/probe.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["10", "1", "9"]
    assert account[0] in suite.find("testcase[@name='error']/failure").text


@pytest.mark.slow
def test_expiry_and_a_new_key(probe):
    text = only("expiry", "new-key") + "retention: 4s"
    assert problems(probe(Shop(), text, "--json")) == {"new-key": "duplicate"}
    assert problems(probe(Shop("forgets"), text, "--json")) == {
        "new-key": "duplicate",
        "expiry": "duplicate",
    }
    assert "since it waits 24h" in probe(Shop(), FILE + "retention: 24h", "--dry-run").out


def test_nodes_with_stores_of_their_own(probe):
    one, other = Shop(), Shop()
    other.effects = one.effects
    with serving(other) as url:
        done = probe(one, only("overlap").replace("URL/charges", f"[URL, {url}]"), "--json")
    assert problems(done) == {"overlap": "duplicate"}


@pytest.mark.slow
def test_effects_that_land_late_are_counted(probe):
    assert problems(
        probe(Shop("releases", lag=0.3), only("retry", "error", "other"), "--json")
    ) == {"error": "duplicate"}


def test_a_duplicate_that_lands_after_the_last_answer_is_counted(probe):
    assert problems(probe(Shop(lag=0.3), only("new-key"), "--json")) == {"new-key": "duplicate"}


def test_a_count_of_all_effects_will_do(probe):
    shop = Shop("releases")
    text = only("retry", "error", "other").replace("?{operation}", "")
    done = probe(
        lambda request: shop(request) if request.body else (200, 7 + shop.effects.total()),
        text,
        "--json",
    )
    assert problems(done) == {"error": "duplicate"}


@pytest.mark.parametrize(
    ("shop", "names", "how"),
    [
        (Shop("no claim"), ["overlap"], {"one_at_a_time": True}),
        (Shop("never fails"), ["error"], {}),
        (Shop("alice only"), ["changed", "other"], {}),
        (Shop(), ["crash"], {}),
    ],
)
def test_a_check_that_could_not_have_failed_is_inconclusive(probe, shop, names, how):
    done = probe(shop, only(*names) + "restart: ['true']", "--json", **how)
    assert (done.code, problems(done)) == (3, dict.fromkeys(names, "inconclusive"))


def test_requests_too_quick_to_overlap_or_cut(probe, monkeypatch):
    for module in (overlap, failures):  # so that a slow machine changes nothing
        monkeypatch.setattr(module, "MIN_WORK_SECONDS", 5)
    done = probe(Shop("holds", work=0), only("overlap", "hangup"), "--json")
    assert problems(done) == dict.fromkeys(("overlap", "hangup"), "inconclusive")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "expected"), [("orders", {"error": "duplicate"}), ("orders-key-forwarded", {})]
)
def test_the_orders_demo_charges_twice_unless_it_forwards_its_key(design, expected):
    # The test of the README runs the demo's `overlap`, which takes longer than all the rest.
    demo = start(sys.executable, HERE / "demo.py", design, "--json", "--checks=retry,hangup,error")
    assert problems(finish(demo)) == expected


@pytest.mark.slow
def test_a_real_crash(cli, monkeypatch):
    write((HERE / "probe.yaml").read_text() + CRASH_ONLY, "probe.yaml")
    for design, expected in (("cache", {"crash": "duplicate"}), ("unique-row", {})):
        with running(design) as variables:
            for name, value in variables.items():
                monkeypatch.setenv(name, value)
            assert problems(cli("probe", "--json")) == expected


@pytest.mark.slow
def test_a_slow_restart_is_aimed_ahead_of_the_effect(cli, monkeypatch):
    text = (HERE / "probe.yaml").read_text().replace("kill -USR1", "sleep 0.7; kill -USR1")
    write(text + CRASH_ONLY, "probe.yaml")
    with running("cache", "--work", "2.4", "--linger", "0.45") as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        assert problems(cli("probe", "--json")) == {"crash": "duplicate"}


def trickle(request):
    request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    while True:
        request.wfile.write(b" ")
        time.sleep(0.05)


def answering(post, count=lambda _: (200, 0)):
    return lambda request: (count if request.command == "GET" else post)(request)


@pytest.mark.parametrize(
    ("service", "cause"),
    [
        (answering(lambda _: (201, {})), "had 0 effects"),
        (answering(lambda _: (201, {}), lambda _: (200, 1)), "had 0 effects"),
        (answering(lambda _: (401, b"who\x1b[2J")), r"401 who\x1b[2J"),
        (answering(lambda _: (307, b"", ("Location", "/count"))), "redirects are not followed"),
        (answering(trickle), "no answer in time"),
        (answering(lambda _: (200, bytes(3 * 10**6))), "past the limit"),
        (answering(None, lambda _: (200, {"n": 1})), "`path`"),
        (answering(None, lambda _: (200, True)), "expected a whole number"),
        (answering(None, lambda _: (404, 0)), "its URL gave 404"),
    ],
)
def test_nothing_is_checked_unless_a_lone_request_has_one_effect(probe, service, cause):
    done = probe(service, FILE + "timeout: 500ms", "--junit", "probe.xml")
    assert (done.code, done.out) == (2, "") and cause in done.err
    assert cause in ElementTree.parse("probe.xml").find(".//error").get("message")


@pytest.mark.parametrize(
    ("rows_for", "code", "words"),
    [
        (lambda count: [{"reference": "a", "count": count}], 2, "a row has `count` in it"),
        (lambda count: [{"COUNT(*)": count}], 2, "a row has `COUNT(*)` in it"),
        (lambda count: [{"id": row, "count": 3} for row in range(count)], 1, "with 2 effects"),
    ],
)
def test_a_list_of_grouped_counts_cannot_hide_a_duplicate(probe, rows_for, code, words):
    shop = Shop(work=0)

    def grouping(request):
        shop.records.clear()
        status, body = shop(request)
        return (status, {}) if request.body else (200, rows_for(body) if body else [])

    done = probe(grouping, only("retry"))
    assert done.code == code and words in done.out + done.err


def test_no_service(cli):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        done = cli(
            "probe", write(FILE.replace("URL", f"http://127.0.0.1:{unheard.getsockname()[1]}"))
        )
    assert done.code == 2 and "no connection" in done.err


@pytest.mark.slow
def test_a_form_a_list_in_json_and_a_command_with_no_shell(probe):
    shop, text = Shop(), only("retry").replace("body: {", "form: {meta: {a: [1.50]}, ")

    def listing(request):
        answer = shop(request)
        return answer if request.body else (200, {"data": [{"rows": [{}] * answer[1]}]})

    assert probe(listing, text.replace('}"}\nfail', '}", path: "$.data[0].rows"}\nfail')).code == 0
    assert shop.requests[0].body.startswith(b"meta%5Ba%5D%5B0%5D=1.50&amount=10&reference=")
    script = (
        "import sys, http.client as h; c = h.HTTPConnection(sys.argv[1][7:]); c.request('GET', "
        "'/?' + sys.argv[2]); print(int(c.getresponse().read()))"
    )
    command = json.dumps([sys.executable, "-c", script, "URL", "{operation}", "; touch made"])
    assert (
        probe(shop, text.replace('{url: "URL/count?{operation}"}', f"{{command: {command}}}")).code
        == 0
    )
    assert not Path("made").exists()


def test_the_body_keeps_its_types_and_each_operation_is_fresh(probe):
    shop, fields = Shop(), 'a: "10", b: 1.5, c: true, d: no, e: 010, f: , g: {operation}, '
    probe(shop, only("retry").replace("body: {", "body: {" + fields))
    lone, first, again = ((json.loads(a.body), a.headers["Idempotency-Key"]) for a in shop.requests)
    assert list(lone[0].values())[:7] == ["10", 1.5, True, "no", "010", None, lone[0]["reference"]]
    assert (
        first == again
        and len({*(UUID(sent[0]["g"]) for sent in (lone, first)), UUID(lone[1]), UUID(first[1])})
        == 4
    )


def test_nothing_from_the_environment_is_shown_and_no_proxy_is_used(probe, monkeypatch):
    shop, through_proxy = Shop("no claim"), []
    monkeypatch.setenv("TOKEN", 'Bearer s3cret"/é+token')

    def echoing(request):
        status, body = shop(request)
        seen = request.headers["Authorization"] or ""
        return status, {"token": seen[7:], "pad": "x" * 150, "you": seen} if request.body else body

    text = only("overlap").replace("alice", '"${TOKEN}"')
    with serving(through_proxy.append) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, proxy)
        monkeypatch.setenv("no_proxy", "")
        runs = [
            probe(echoing, text, *options)
            for options in ([], ["--json", "--junit", "p.xml"], ["--dry-run"])
        ]
    runs.append(probe(answering(lambda request: (401, request.headers["Authorization"])), text))
    failing = '{command: [sh, -c, "echo $0 >&2; exit 1", "${TOKEN}"]}'
    runs.append(probe(shop, text.replace('{url: "URL/count?{operation}"}', failing)))
    for shown in (*(done.out + done.err for done in runs), Path("p.xml").read_text()):
        assert "${TOKEN}" in shown and "s3c" not in shown
    assert not through_proxy and shop.requests[0].headers["Authorization"].startswith(
        "Bearer s3cret"
    )


def test_a_dry_run_sends_and_runs_nothing(probe):
    requests = []
    done = probe(requests.append, FILE + "restart: [touch, made]", "--dry-run")
    assert done.code == 0 and '{"amount": 11, "reference": "{operation}"}' in done.out
    assert not requests and not Path("made").exists()


def test_checks_on_the_command_line_replace_the_files(probe):
    done = probe(Shop(), only("error"), "--json", "--checks", "retry, new_key")
    checks = json.loads(done.out)["checks"]
    assert [name for name in checks if checks[name]["operations"]] == ["retry", "new-key"]
    assert "--checks: unknown check 'retyr'" in probe(None, FILE, "--checks", "retyr").err
    assert "--checks: is empty" in probe(None, FILE, "--checks", "").err


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_named_check_that_cannot_run_is_refused_before_anything_is_sent(probe, options):
    requests = []
    done = probe(requests.append, FILE, "--checks", "retry,crash", *options)
    assert (done.code, requests) == (2, []) and "`crash` needs a `restart`" in done.err


def test_a_long_log_loses_its_middle(probe):
    done = probe(Shop("no claim"), only("overlap").replace("copies: 4", "copies: 40"))
    assert "more steps" in done.out and "count effects ->" in done.out
    assert len(done.out.splitlines()) <= 40


def test_the_starter_is_a_whole_file_and_replaces_nothing(cli):
    assert (
        cli("probe", "--init").code,
        cli("probe", "--dry-run").code,
        cli("probe", "--init").code,
    ) == (0, 0, 2)
