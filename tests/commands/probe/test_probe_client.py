"""probe-client, on small clients whose retry policies are known."""

import json
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from helpers import SMALL, study, write
from servers import free_port
from shops import problems

CLIENT = """
import sys, os, json, uuid, time, urllib.request as web
url, outer, inner, key, *retried = sys.argv[1:]
once = str(uuid.uuid4())
for _ in range(int(outer)):
    keys = {"outside": once, "inside": str(uuid.uuid4())}
    for _ in range(int(inner)):
        body = json.dumps({"meta": {"token": once}}).encode()
        headers = {"Idempotency-Key": keys[key]} if key in keys else {}
        try:
            web.urlopen(web.Request(url, body, headers), timeout=0.1)
        except OSError as error:
            if retried and str(getattr(error, "code", "")) not in retried:
                sys.exit(1)
"""
RISKY = dict.fromkeys(("dropped", "hang", "500", "503", "409"), "duplicate")
EVERY = ["unavailable", "timeout", "error", "in_progress", "throttled"]


@pytest.fixture
def probe_client(cli, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")

    def run(words, *options):
        return cli("probe-client", *options, "--", sys.executable, "-Sc", CLIENT, *words.split())

    return run


def layers_of(policy):
    text = f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, delay: 1ms}}\n{policy}"
    return study(text).settings[0].policies[0].layers


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "expected", "counts", "layers"),
    [
        ("2 2 outside", {}, (4, 1), [(4, "per-call")]),
        ("2 3 inside", RISKY, (6, 2), [(2, "none"), (3, "per-call")]),
        ("2 1 inside", RISKY, (2, 2), [(2, "per-attempt")]),
        ("1 2 none", RISKY, (2, 0), [(2, "none")]),
        ("1 2 none 429", {}, (1, 0), [(2, "none")]),
    ],
)
def test_keys_across_retries(probe_client, words, expected, counts, layers):
    done = probe_client(f"{{url}} {words}", "--json")
    answer = json.loads(done.out)
    assert (problems(done), done.code) == (expected, int(bool(expected)))
    assert (answer["checks"]["500"]["sends"], answer["checks"]["500"]["keys"]) == counts
    inferred = layers_of(f"policies: [{json.dumps(answer['policy'])}]")
    assert [(layer.attempts, layer.key) for layer in inferred] == layers
    assert 90 <= inferred[-1].timeout < 200
    assert set(inferred[-1].retry_on) == ({"throttled"} if "429" in words else set(EVERY))


def test_a_fixed_port_a_key_in_the_body_and_the_printed_policy(probe_client):
    port = free_port()
    options = ("--port", port, "--key-path", "meta.token", "--junit", "c.xml")
    done = probe_client(f"http://127.0.0.1:{port}/ 1 2 none", *options)
    assert "policies:" in done.out, done
    [layer] = layers_of(done.out[done.out.index("policies:") :].rpartition("A probe")[0])
    assert (done.code, layer.attempts, layer.key) == (0, 2, "per-call")
    assert ElementTree.parse("c.xml").find("testsuite").get("tests") == "6"


STEPS = """
import sys, json, uuid, http.client as web
url, *steps = sys.argv[1:]
key = str(uuid.uuid4())
for step in steps:
    path, attempts, header, value, needed = step.replace("KEY", key).split(",")
    for _ in range(int(attempts)):
        try:
            connection = web.HTTPConnection(url[7:], timeout=0.1)
            connection.request("POST", path, step, {header: value})
            answer = connection.getresponse()
            if answer.status == 200:
                json.load(answer)[needed]
                break
        except OSError:
            pass
    else:
        sys.exit(1)
"""
CHARGE = "/charges,2,X,none,id"


@pytest.fixture
def probe_steps(cli):
    """Each step is a path, its attempts, a header, that header's value, and a field to read."""

    def run(*steps, options=()):
        done = cli("probe-client", *options, "--", sys.executable, "-Sc", STEPS, "{url}", *steps)
        return done._replace(out=" ".join(done.out.split()))

    return run


def test_a_login_takes_no_fault(probe_steps):
    done = probe_steps("/oauth/token,1,X,none,access_token", CHARGE)
    assert done.code == 1 and "Judged: POST /charges. Not judged" in done.out


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (["/sessions,1,X,none,id", CHARGE], "sent POST /sessions, POST /charges; name the one"),
        (["/sessions,1,X,none,cookie", CHARGE], "failed after POST /sessions"),
        (["/login,1,X,none,cookie", CHARGE], "only POST /login; if that has the effect"),
        (["/charges,1,X,login,id", CHARGE], "2 different requests as POST /charges"),
    ],
)
def test_no_verdict_unless_the_request_that_matters_is_known(probe_steps, steps, cause):
    done = probe_steps(*steps)
    assert done.code == 2 and cause in done.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "code", "words"),
    [
        ("Idempotency-Key,fixed", 3, "The same key came in every run. A server would"),
        ("Idempotency-Key,{operation}", 0, "Judged: POST /charges."),
        ("X-Idempotency-Key,KEY", 3, "add --key-header X-Idempotency-Key"),
        ("X-Request-Id,KEY", 1, "No key came in the header Idempotency-Key. headers.X-Request-Id"),
    ],
)
def test_keys_are_compared_across_runs(probe_steps, key, code, words):
    done = probe_steps(f"/charges,2,{key},id")
    assert done.code == code and words in done.out


@pytest.mark.slow
def test_one_key_for_different_operations_is_a_violation(probe_steps):
    done = probe_steps("/orders/{operation},2,Idempotency-Key,fixed,id")
    assert done.code == 1 and "violated: wrong_replay" in done.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ('{"meta"', '{"at": time.time(), "meta"', "at"),
        ("url, body,", 'url, f"secret {time.time()}".encode(),', "the body"),
        ("Request(url", 'Request(f"{url}/{time.time()}"', "the path"),
    ],
)
def test_a_request_that_changes_under_its_key_does_not_pass(cli, old, new, part):
    script = CLIENT.replace(old, new).replace("timeout=0.1)", "timeout=0.1); break")
    client = [sys.executable, "-Sc", script, "{url}", "1", "2", "outside"]
    done = cli("probe-client", "--", *client)
    assert done.code == 3 and f"kept their key, but changed {part}." in done.out
    assert "secret" not in done.out


def test_an_endless_client_is_stopped_and_named(probe_client):
    done = probe_client("{url} 1000000 1 outside", "--json", "--patience", "1s")
    assert problems(done) == {**dict.fromkeys((*RISKY, "429"), "endless"), "hang": "inconclusive"}
    assert json.loads(done.out)["policy"]["attempts"] == "unlimited"


@pytest.mark.slow
def test_a_client_that_is_stopped_leaves_nothing_running(cli):
    write(CLIENT, "client.py")
    script = f"(sleep 0.6; touch late) & {sys.executable} -S client.py $0 1 1 none; sleep 60"
    done = cli("probe-client", "--patience", "300ms", "--", "sh", "-c", script, "{url}")
    time.sleep(0.6)
    assert done.code == 3 and "still waiting" in done.out and not Path("late").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "after --"),
        (["--", "true"], "{url}"),
        (["--", "absent-program", "{url}"], "cannot be started"),
        (["--", "sh", "-c", "echo oops >&2", "{url}"], "nothing. It ended with: oops"),
        (["--port", "x", "--", "true"], "--port"),
    ],
)
def test_no_verdict_without_a_send(cli, words, cause):
    write("<testsuites/>", "earlier.xml")
    done = cli("probe-client", "--junit", "earlier.xml", *words)
    assert (done.code, done.out) == (2, "") and cause in done.err
    assert cause in ElementTree.parse("earlier.xml").find(".//error").get("message")
