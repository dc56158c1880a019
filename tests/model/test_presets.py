"""Each preset against the real library, offline."""

import inspect
import json
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest

from helpers import SMALL, run_jobs, study, summaries
from receipt_gap.presets import KEY_WINDOWS, PRESETS
from receipt_gap.service import runs
from receipt_gap.service.senders import Heartbeat
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.study.study_file import read_study
from servers import serving

ANSWERS = {"unavailable": 503, "error": 500, "in_progress": 409, "throttled": 429}


def assert_waits(name, wait, after=None):
    """`wait(n, roll)` is the library's wait before retry n, when its dice give `roll`."""
    table = PRESETS[name].layer.first_waits(None, after)
    for retry in range(1, 16):
        low, high = map(float, table[min(retry, len(table)) - 1])
        real = sorted(wait(retry, roll) for roll in (0, 0.5, 1))
        assert real == pytest.approx([low, (low + high) / 2, high]), retry


@pytest.fixture
def rolling(monkeypatch):
    def fix(roll):
        monkeypatch.setattr(random, "uniform", lambda low, high: low + roll * (high - low))

    return fix


@pytest.mark.parametrize(
    ("name", "package"),
    [
        *((name, name.partition("-")[0]) for name in PRESETS if re.search("python|boto", name)),
        *(("tenacity", "tenacity"), ("temporal", "temporalio"), ("grpc", "grpcio")),
        ("urllib3", "urllib3"),
    ],
)
def test_the_recorded_version_is_the_one_tested(name, package):
    assert version(package).startswith(PRESETS[name].version + ".")


def test_stripe(rolling):
    import stripe
    from stripe._api_requestor import _APIRequestor

    http, client = stripe.RequestsClient(), PRESETS["stripe-python"].layer
    assert_waits("stripe-python", lambda n, roll: rolling(roll) or http._sleep_time_seconds(n))
    assert (client.attempts, client.timeout) == (stripe.max_network_retries + 1, http._timeout)
    requestor = _APIRequestor._global_instance()
    keys = {
        requestor.request_headers("post", "V1", {"api_key": "none"})["Idempotency-Key"]
        for _ in range(2)
    }
    assert len(keys) == 2 and client.key == "per-call"


def test_botocore():
    from botocore.config import Config
    from botocore.retries import standard

    def wait(retry, roll, is_throttled=False):
        context = standard.RetryContext(attempt_number=retry)
        detector = SimpleNamespace(is_throttling_error_from_context=lambda _: is_throttled)
        backoff = standard.ExponentialBackoff(random=lambda: roll, throttling_detector=detector)
        return backoff.delay_amount(context)

    assert_waits("botocore-standard", wait)
    assert_waits("botocore-standard", partial(wait, is_throttled=True), after="throttled")
    client = PRESETS["botocore-standard"].layer
    assert (client.attempts, client.timeout) == (
        standard.DEFAULT_MAX_ATTEMPTS,
        Config().read_timeout,
    )


def test_botocores_legacy_mode(monkeypatch):
    from botocore import retryhandler
    from botocore.loaders import Loader

    real = Loader().load_data("_retry")["retry"]["__default__"]

    def wait(retry, roll):
        monkeypatch.setattr(random, "random", lambda: roll or 1e-20)
        return retryhandler.delay_exponential(
            real["delay"]["base"], real["delay"]["growth_factor"], retry
        )

    assert_waits("botocore-legacy", wait)
    assert PRESETS["botocore-legacy"].layer.attempts == real["max_attempts"]


@pytest.mark.parametrize(("package", "kind"), [("openai", "OpenAI"), ("anthropic", "Anthropic")])
def test_openai_and_anthropic(monkeypatch, package, kind):
    library = import_module(package)
    real = getattr(library, kind)(api_key="none")
    options = library._models.FinalRequestOptions(method="post", url="/", max_retries=20)

    def wait(retry, roll):
        monkeypatch.setattr(library._base_client, "random", lambda: roll)
        return real._calculate_retry_timeout(21 - retry, options)

    assert_waits(f"{package}-python", wait)
    layer = PRESETS[f"{package}-python"].layer
    assert (layer.attempts, layer.timeout, layer.connect_timeout) == (
        real.max_retries + 1,
        real.timeout.read,
        real.timeout.connect,
    )


def caller(name, url):
    """One call of the real library, to a server of the test's own."""
    if name == "stripe-python":
        import stripe

        stripe.api_base = url
        return lambda: stripe.Charge.create(api_key="none", amount=1)
    if name == "urllib3":
        import urllib3

        return lambda: urllib3.PoolManager().request("PUT", url)
    if name.startswith("botocore"):
        from botocore.config import Config
        from botocore.session import Session

        config = Config(retries={"mode": name.partition("-")[2]}, proxies={})
        client = Session().create_client(
            "lambda", "x", None, False, None, url, "id", "secret", config=config
        )
        return lambda: client.invoke(FunctionName="f")
    package = import_module(name.partition("-")[0])
    client = (getattr(package, "OpenAI", None) or package.Anthropic)(api_key="none", base_url=url)
    return lambda: client.post("/", cast_to=object, body={})


@pytest.fixture
def sent_by(monkeypatch):
    """The headers of each send, when every answer has this status."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(time, "sleep", (slept := []).append)
    monkeypatch.setattr("stripe.api_base", "")

    def sends(name, status, calls=1):
        seen = []
        answer = (status, {"error": {}}, *[("Retry-After", 77)] * (status in (429, 503)))
        answer += (("x-amzn-ErrorType", "TooManyRequestsException"),) * (status == 429)
        with serving(lambda asked: seen.append(asked.headers) or answer) as url:
            call = caller(name, url)
            for _ in range(calls):
                with suppress(Exception):
                    call()
        return seen

    sends.slept = slept
    return sends


@pytest.mark.parametrize("name", [name for name in PRESETS if re.search("python|boto|url", name)])
def test_what_each_library_retries_and_whether_it_sends_a_key(sent_by, name):
    layer = PRESETS[name].layer
    for answer, status in ANSWERS.items():
        seen = sent_by(name, status)
        assert len(seen) == (layer.attempts if answer in layer.retry_on else 1), answer
        assert {"Idempotency-Key" in headers for headers in seen} == {layer.key != "none"}
    assert (77 in sent_by.slept) == layer.honours_retry_after


def test_botocores_quota(sent_by):
    [[row]] = summaries(
        f"{SMALL}tick: 1ms\n"
        f"defaults: {{jobs: 100, job_interval: 1min, receiver: {{unavailable: 1}}}}\n"
        "policies: [{preset: botocore-standard, key: none}]"
    )
    assert row["attempts"]["mean"] == len(sent_by("botocore-standard", 503, calls=100)) < 300


def test_botocores_quota_pays_less_for_throttling(sent_by):
    """One job takes the rate limit's only token, and the other 200 are throttled."""
    [[row]] = summaries(
        f"{SMALL}tick: 1ms\npolicies: [{{preset: botocore-standard, key: none}}]\n"
        "defaults: {jobs: 201, job_interval: 1min, receiver: {rate_limit: {rate: 1/d, burst: 1}}}"
    )
    assert row["attempts"]["mean"] - 1 == len(sent_by("botocore-standard", 429, calls=200)) == 300


def test_grpc_caps_its_attempts_and_retries_only_the_codes_listed():
    import grpc

    codes, layer = [], PRESETS["grpc"].layer

    def refuse(request, context):
        codes.append(request.decode())
        context.abort(grpc.StatusCode[codes[-1]], "")

    method = {"Pay": grpc.unary_unary_rpc_method_handler(refuse)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("s", method)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    policy = {"maxAttempts": 99, "initialBackoff": "0.05s", "maxBackoff": "0.05s"}
    policy |= {"backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]}
    config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": policy}]})
    options = [("grpc.service_config", config), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"ipv4:127.0.0.1:{port}", options) as channel:
        for code in (b"UNAVAILABLE", b"INTERNAL"):
            with pytest.raises(grpc.RpcError):
                channel.unary_unary("/s/Pay")(code, timeout=5)
    server.stop(0)
    assert codes == ["UNAVAILABLE"] * layer.attempts + ["INTERNAL"]


def test_sqs_consumer():
    from botocore.session import Session

    shape = Session().get_service_model("sqs").operation_model("CreateQueue").input_shape
    text, layer = shape.members["Attributes"].documentation, PRESETS["sqs-consumer"].layer
    defaults = [
        re.search(rf"{name}</code> .*?Default: (\d+)", text)[1]
        for name in ("maxReceiveCount", "VisibilityTimeout")
    ]
    assert defaults == [str(layer.attempts), str(layer.timeout)]


def test_sidekiq_outlives_a_key_of_a_day(cli):
    done = cli(
        "window",
        "--client",
        "sidekiq",
        "--key",
        "per-operation",
        "--timeout",
        "1s",
        "--retention",
        "24h",
        "--json",
    )
    assert done.code == 1 and json.loads(done.out)["span"] / 86400 == pytest.approx(20.5, abs=0.1)


@pytest.mark.parametrize(
    ("policy", "world", "key"),
    [
        ("preset: botocore-standard", "retention: dynamodb", None),
        ("preset: botocore-legacy", "", None),
        ("preset: temporal, attempts: 2", "", None),
        ("preset: tenacity, attempts: 2", "retention: 1h", "per-operation"),
        ("preset: temporal, attempts: 2", "receiver: {design: ledger}", "per-operation"),
        *(
            (f"preset: {name}", "retention: 1h", "none")
            for name in ("sqs-consumer", "envoy", "haproxy")
        ),
    ],
)
def test_no_preset_assumes_a_key_that_its_library_does_not_send(policy, world, key):
    text = (
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, delay: 1ms, timeout: 1s, {world}}}\n"
        f"policies: [{{{policy}}}]"
    )
    if key:
        assert study(text).settings[0].policies[0].layers[0].key == key
    else:
        with pytest.raises(InputError, match="`key: none`"):
            study(text)


@pytest.mark.parametrize(
    ("preset", "retention", "attempts", "first_wait"),
    [
        ("botocore-legacy", "dynamodb", 10, (50, 50)),
        ("botocore-standard", "dynamodb", 4, (0, 25)),
        ("botocore-legacy", "10min", 5, (0, 1000)),
    ],
)
def test_every_caller_of_dynamodb_takes_its_defaults(preset, retention, attempts, first_wait):
    client = f"preset: {preset}, key: none, backoff: {{cap: 9s}}"
    [setting] = study(
        f"{SMALL}tick: 1ms\npolicies: [{{{client}}}]\ndefaults:\n  jobs: 1\n"
        f"  retention: {retention}\n  receiver:\n    design: unique-row\n"
        f"    steps: [{{call: table, via: {{{client}}}, undo: {{{client}}}}}]\n"
        f"  services: {{table: {{retention: {retention}, design: unique-row}}}}"
    ).settings
    [call] = setting.world.receiver.steps
    for stack in (setting.policies[0], call.via, call.undo):
        assert (stack.layers[0].attempts, stack.layers[0].wait_table[0]) == (attempts, first_wait)


def test_a_presets_version_and_assumptions_stand_with_its_results(cli):
    ran = run_jobs(
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, delay: 1ms}}\npolicies: [stripe-python]"
    )
    files = [
        (ran.out / name).read_text() for name in ("results.csv", "results.json", "report.html")
    ]
    by_window = " ".join(cli("window", "study.yaml").out.split())
    for text in (ran.said_in_full, by_window, *files):
        assert "stripe-python (17.2)" in text and "StripeClient sends once" in text


def test_tenacity(rolling):
    import tenacity

    wait = tenacity.wait_random_exponential()
    assert_waits(
        "tenacity", lambda n, roll: rolling(roll) or wait(SimpleNamespace(attempt_number=n))
    )
    assert tenacity.Retrying().stop is tenacity.stop_never
    assert PRESETS["tenacity"].layer.attempts is None


def test_temporal():
    from temporalio.common import RetryPolicy

    real = RetryPolicy()
    first = real.initial_interval.total_seconds()
    # The server applies the cap, so the library only documents it.
    cap = first * int(re.search(r"Default (\d+)x", inspect.getsource(RetryPolicy))[1])
    assert_waits("temporal", lambda n, _: min(first * real.backoff_coefficient ** (n - 1), cap))
    assert (real.maximum_attempts, PRESETS["temporal"].layer.attempts) == (0, None)


@pytest.mark.parametrize(
    ("name", "service", "operation", "member"),
    [
        ("sqs-fifo", "sqs", "SendMessage", "MessageDeduplicationId"),
        ("dynamodb", "dynamodb", "TransactWriteItems", "ClientRequestToken"),
    ],
)
def test_windows_in_botocores_service_models(name, service, operation, member):
    from botocore.session import Session

    shape = Session().get_service_model(service).operation_model(operation).input_shape
    minutes = set(re.findall(r"(\d+)[- ]minute", shape.members[member].documentation))
    assert minutes == {str(KEY_WINDOWS[name].seconds // 60)}


def test_presets_are_listed_with_their_schedules(cli):
    out = cli("presets").out
    assert all(name in out for name in (*PRESETS, *KEY_WINDOWS))
    assert "3 attempts; timeout 80s; 80s more to connect; waits 500ms, 500ms to 1s;" in out


def layer_of(policy):
    world = "{jobs: 1, receiver: {processing: 1s}}"
    text = f"{SMALL}tick: 1ms\ndefaults: {world}\npolicies: [{policy}]"
    return study(text).settings[0].policies[0].layers[0]


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ("", 3),
        (", connect_timeout: 200ms", 0.6),
        (", connect_timeout: 9s", 3),
        (", backoff: none", 0),
    ],
)
def test_haproxy_waits_only_after_a_refusal(settings, seconds):
    def last_send(fault):
        [point] = study(
            f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, receiver: {{{fault}: 100%}}}}\n"
            f"policies: [{{preset: haproxy, timeout: 1s{settings}}}]"
        ).settings
        run = runs.run(point.world, *point.policies, range(1), False, watch=runs.Watch(range(1)))
        return (run.events["tick"].max() - 1) / 1000

    assert (last_send("unavailable"), last_send("crash")) == (seconds, 0)


@pytest.mark.parametrize(
    ("policy", "note"),
    [
        ("envoy", "one proxy"),
        ("{preset: istio, retry_budget: {share: 20%, least: 3}, instances: 50}", "50 proxies"),
        ("istio", None),
    ],
)
def test_a_proxys_limit_on_retries_is_said_to_be_for_each_proxy(policy, note):
    layer_of(policy)
    notes = [
        line for line in read_study(Path("study.yaml")).assumptions.values() if "each proxy" in line
    ]
    assert [note in line for line in notes] == ([True] if note else [])


def test_celery_on_redis():
    from kombu.transport.redis import Channel

    layer = layer_of("celery-redis")
    assert layer.timeout == 1000 * Channel.visibility_timeout
    between_scans = Channel.unacked_restore_interval * Channel.unacked_restore_throttle
    assert layer.waits == ((0, 1000 * between_scans),)
    assert version("kombu").startswith(PRESETS["celery-redis"].version)


def test_bullmq():
    from bullmq import Worker

    options, layer = Worker("unused", None, {"autorun": False}).opts, layer_of("bullmq")
    assert layer.heartbeat == Heartbeat(options["lockRenewTime"], options["lockDuration"])
    assert layer.attempts == 1 + options["maxStalledCount"]
    assert layer.waits == ((0, 2 * options["stalledInterval"]),)


def test_a_kafka_batch_that_outlasts_its_poll_interval_is_never_committed():
    steps = "[{repeat: 500, steps: [{work: 1s}, {effect: record}]}]"
    [[row]] = summaries(
        f"{SMALL}tick: 1s\npolicies: [kafka-consumer]\n"
        f"defaults: {{jobs: 1, receiver: {{steps: {steps}}}}}"
    )
    assert (row["duplicates"]["mean"], row["confirmed"]["mean"]) == (9 * 500, 0)


@pytest.mark.parametrize(("timeout", "every"), [("10s", 8000), ("10min", 60_000)])
def test_temporal_holds_heartbeats_back(timeout, every):
    from temporalio.worker import Worker

    longest = inspect.signature(Worker).parameters["max_heartbeat_throttle_interval"].default
    beats = f"heartbeat: {{every: 1s, timeout: {timeout}}}"
    layer = layer_of(f"{{preset: temporal, attempts: 2, key: none, {beats}}}")
    assert layer.heartbeat.every == every <= 1000 * longest.total_seconds()
