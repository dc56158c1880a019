"""The probe file's keys: for webhooks, GraphQL, logins, balances and queues, and with bad input."""

import hmac
import json
import ssl
import subprocess
import sys
from base64 import b64encode
from http.client import HTTPConnection
from uuid import uuid4

import pytest

from helpers import write
from servers import free_port
from shops import FILE, QUICK, Shop, only, problems

COUNTED = f'effects: "URL/count?{{operation}}"\n{QUICK}'


def keyed_by(shop, key_of):
    def service(request):
        if request.body:
            request.headers["Idempotency-Key"] = key_of(request)
        return shop(request)

    return service


@pytest.mark.slow
def test_a_webhook_gets_no_key_header(probe):
    text = f"url: URL\nkey_header: none\nchecks: [retry, near-keys]\n{COUNTED}"
    text += "body: {id: {number}, reference: {operation}}"
    by_header = keyed_by(Shop(), lambda request: request.headers["Idempotency-Key"] or str(uuid4()))
    assert problems(probe(by_header, text, "--json"))["retry"] == "duplicate"
    sound = keyed_by(Shop(), lambda request: f"{json.loads(request.body)['id']:d}")
    assert probe(sound, text).code == 0
    rounding = keyed_by(Shop(), lambda request: f"{json.loads(request.body)['id']:.6e}")
    assert "near-keys" in problems(probe(rounding, text, "--json"))


def is_stripes(request):
    import stripe

    header = request.headers["Stripe-Signature"]
    return stripe.WebhookSignature.verify_header(
        request.body.decode(), header, "whsec_c2VjcmV0", 60
    )


def digest(body, secret=b"whsec_c2VjcmV0"):
    return hmac.digest(secret, body, "sha256")


def is_standard(request):
    signed = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}.".encode()
    expected = b64encode(digest(signed + request.body, b"secret")).decode()
    return request.headers["webhook-signature"] == f"v1,{expected}"


def is_slacks(request):
    signed = f"v0:{request.headers['X-Slack-Request-Timestamp']}:".encode() + request.body
    return request.headers["X-Slack-Signature"] == f"v0={digest(signed).hex()}"


@pytest.mark.parametrize(
    ("sign", "is_valid"),
    [
        ("header: Stripe-Signature", is_stripes),
        ("header: webhook-signature", is_standard),
        ("header: X-Slack-Signature", is_slacks),
        ("header: X-S", lambda a: a.headers["X-S"] == digest(a.body).hex()),
        ("header: X-S, format: github", lambda a: a.headers["X-S"][7:] == digest(a.body).hex()),
        (
            "header: X-S, format: base64",
            lambda a: a.headers["X-S"] == b64encode(digest(a.body)).decode(),
        ),
    ],
)
def test_a_raw_body_is_signed_as_it_is_sent(probe, monkeypatch, sign, is_valid):
    monkeypatch.setenv("SECRET", "whsec_c2VjcmV0")
    shop, text = Shop(work=0), f'url: URL\nsign: {{{sign}, hmac_sha256: "${{SECRET}}"}}\n{COUNTED}'
    text = text.replace("400ms", "50ms") + "checks: retry\n"
    text += """raw_body: '{ "reference":"{operation}",  "é": "{other}" }'"""
    assert probe(lambda a: shop(a) if not a.body or is_valid(a) else (401, {}), text).code == 0
    assert shop.requests[0].body.endswith('",  "é": "{other}" }'.encode())
    assert "c2VjcmV0" not in probe(shop, text, "--dry-run").out


@pytest.mark.parametrize(
    ("quirks", "expected"), [((), {}), (("keeps",), {"error": "stuck"})], ids=["sound", "stuck"]
)
@pytest.mark.slow
def test_graphql_fails_with_200(probe, quirks, expected):
    shop = Shop(*quirks)

    def graphql(request):
        status, body = shop(request)
        charge = {"data": {"charge": body}} if status == 201 else {"data": None, "errors": [body]}
        return 200, charge if request.body else body

    text = only("retry", "overlap", "hangup", "error", "changed")
    text += "answers: {success: {has: data.charge}, refused: {has: errors}}"
    assert problems(probe(graphql, text, "--json")) == expected


def test_log_in_create_and_then_pay(probe):
    shop, orders = Shop("releases"), []

    def service(request):
        if request.path == "/login":
            return 200, {"token": "t0ps3cret"}, ("Set-Cookie", "session=cookie1; HttpOnly")
        if request.command != "GET" and request.headers["Authorization"] != "Bearer t0ps3cret":
            return 401, {}
        if request.path == "/orders":
            orders.append(str(uuid4()))
            return 201, {"id": orders[-1]}
        status, body = shop(request)
        return status, body | {"you": request.headers["Authorization"]} if request.body else body

    done = probe(
        service,
        f"{QUICK}checks: [retry, error]\nfail_after_effect: {{X-Fail: 1}}\n"
        'url: "URL/orders/{order}/pay"\nbody: {reference: {order}}\neffects: "URL/?{order}"\n'
        'headers: {Authorization: "Bearer {token}", Cookie: "{cookie}"}\nbefore:\n'
        "- {url: URL/login, form: {user: a}, save: {token: token, cookie: headers.set-cookie}}\n"
        "- {url: URL/orders, body: {item: 1}, save: {order: id}}",
        "--json",
    )
    assert problems(done) == {"error": "duplicate"} and set(shop.effects) == set(orders)
    assert "t0ps3cret" not in done.out and shop.requests[0].headers["Cookie"] == "session=cookie1"


@pytest.mark.parametrize(("step", "code"), [("10.05", 1), ("-10.05", 1), ("20.1", 2), ("5", 2)])
def test_a_balance(probe, step, code):
    shop, text = (
        Shop("releases"),
        only("retry", "error").replace('?{operation}"', f'", step: {step}'),
    )

    def bank(request):
        return shop(request) if request.body else (200, f"{20 - 10.05 * shop.effects.total():.2f}")

    done = probe(bank, text, "--json")
    assert done.code == code and (code == 2 or problems(done) == {"error": "duplicate"})


def test_a_private_certificate(probe):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop "
    make += "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    subprocess.run(make.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("ca.pem", "key.pem")
    assert "CERTIFICATE_VERIFY_FAILED" in probe(Shop(), only("retry"), tls=tls).err
    assert probe(Shop(), only("retry") + "ca_file: ca.pem", tls=tls).code == 0


@pytest.mark.parametrize(("mode", "expected"), [("w", {}), ("a", {"retry": "duplicate"})])
def test_a_consumer_is_sent_messages_by_a_command(cli, mode, expected):
    consume = f"import sys, json; open(json.load(sys.stdin)['id'], '{mode}').write('x')"
    text = f"send: {{command: {json.dumps([sys.executable, '-Sc', consume])}}}\n{QUICK}"
    text += 'body: {id: "{operation}"}\nchecks: retry\n'
    text += """effects: {command: [sh, -c, 'cat "$0" | wc -c', "{operation}"]}"""
    assert problems(cli("probe", write(text), "--json")) == expected


@pytest.mark.parametrize(
    ("given", "status", "body"),
    [("{status: paid}", 200, {"status": "paid"}), ("{status: 201, body: [1]}", 201, [1])],
)
def test_the_providers_answer_can_be_given(probe, given, status, body):
    port, heard = free_port(), []

    def service(request):
        provider = HTTPConnection("127.0.0.1", port)
        provider.request("POST", "/", iter([request.body]))  # in chunks
        answer = provider.getresponse()
        heard.append((answer.status, json.load(answer)))
        return 200, {}

    text = f"url: URL\nbody: {{a: 1}}\nchecks: retry\nprovider: {{port: {port}, answer: {given}}}\n"
    assert '"provider_key": "none"' in probe(service, text + QUICK, "--json").out
    assert heard[0] == (status, body)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("URL/charges", '"http://127.0.0.{number}/"', "placeholder in its host"),
        ("rounds: 2", "before: [{url: 'http://shop.invalid/'}]", "--allow-host"),
        ("rounds: 2", "before: [{url: 'URL/{a}', save: {a: id}}]", "before it has been saved"),
        ("rounds: 2", "before: [{url: URL, save: {key: id}}]", "is taken"),
        ("rounds: 2", "raw_body: x", "takes the place of `body`"),
        ("rounds: 2", "send: [cat]", "is for HTTP"),
        ("rounds: 2", "ca_file: absent.pem", "cannot be read"),
        ("rounds: 2", "answers: {success: {is: ok}}", "`is` needs `has`"),
        ("rounds: 2", "provider: {port: 1, effect: charges}", "a method and a path"),
        (', reference: "{operation}"}', "}\nkey_header: none", "nothing tells one operation"),
    ],
)
def test_a_bad_shape_is_refused_with_its_line(probe, old, new, cause):
    done = probe(Shop(), FILE.replace(old, new), "--dry-run")
    assert done.code == 2 and done.err.startswith("error: probe.yaml:") and cause in done.err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("URL/charges", "http://shop.invalid/", "add --allow-host shop.invalid"),
        ("URL/charges", "[URL, 'http://127.0.0.1.invalid/']", "is not loopback"),
        ("URL/count", "http://localhost.invalid/", "is not loopback"),
        ("URL/charges", "http://127.0.0.1@shop.invalid/", "Authorization header"),
        ("URL/charges", "127.0.0.1:8000/charges", "whole address"),
        ("alice", '"${NOT_SET_HERE}"', "NOT_SET_HERE is not set"),
        ("bob", "alice", "the same headers"),
        ("amount: 11", "amount: 10", "changes nothing"),
        ("X-Fail", "idempotency-key", "makes Idempotency-Key itself"),
        ('"1"', '"1\\r\\nHost: x"', "line break"),
        ("rounds: 2", "restart: kill -9 1", "list of arguments"),
        ("rounds: 2", "checks: [overlapp]", "did you mean 'overlap'"),
        ("rounds: 2", "retention: 30", "needs a unit"),
        ("copies: 4", "copies: 1e6", "from 2 to 200"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(probe, old, new, cause):
    done = probe(Shop(), FILE.replace(old, new), "--dry-run")
    assert done.code == 2 and done.err.startswith("error: probe.yaml:") and cause in done.err


def test_allow_host_allows_that_host_alone(probe):
    text = FILE.replace("URL", "https://Shop.invalid:8443")
    codes = [
        probe(Shop(), text, "--dry-run", "--allow-host", host).code
        for host in ("shop.invalid", "invalid")
    ]
    assert codes == [0, 2]
