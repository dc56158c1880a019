"""probe-client on real libraries, and each one's preset against what it sees."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import EXAMPLES, finish, receipt_gap
from receipt_gap.presets import PRESETS
from receipt_gap_commands.probe.client.runs import FAULTS
from shops import problems

pytestmark = pytest.mark.real

BOTOCORE = (
    "from botocore.session import Session; from botocore.config import Config; "
    "config = Config(read_timeout=0.5, retries={'mode': '%s'}); Session().create_client("
    "'lambda', 'x', None, False, None, url, 'id', 'secret', config=config).invoke(FunctionName='f')"
)
STAINLESS = "(api_key='none', base_url=url, timeout=0.5).post('/', cast_to=object, body={})"
CALLS = {
    "stripe-python": "import stripe; stripe.api_base = url; stripe.default_http_client = "
    "stripe.RequestsClient(timeout=0.5); stripe.Charge.create(api_key='none', amount=1)",
    "openai-python": f"import openai; openai.OpenAI{STAINLESS}",
    "anthropic-python": f"import anthropic; anthropic.Anthropic{STAINLESS}",
    "botocore-standard": BOTOCORE % "standard",
    "botocore-legacy": BOTOCORE % "legacy",
    "urllib3": "import urllib3; urllib3.PoolManager(timeout=0.5).request('PUT', url)",
}


AWS_CALLS = {
    "ec2": "run_instances(ImageId='a', MinCount=1, MaxCount=1)",
    "sns": "publish(TopicArn='a', Message='m')",
    "s3": "put_object(Bucket='bucket', Key='k', Body=b'x')",
    "route53": "delete_hosted_zone(Id='a')",
    "cloudwatch": "put_metric_data(Namespace='n')",
}


@pytest.fixture(autouse=True, scope="module")
def no_instance_metadata():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


def probed(*command, options=()):
    return finish(receipt_gap("probe-client", "--json", *options, "--", sys.executable, *command))


@pytest.fixture(scope="module")
def seen():
    """Side by side, since they mostly wait."""

    def run(call):
        return json.loads(probed("-c", f"import sys; url = sys.argv[1]; {call}", "{url}").out)

    with ThreadPoolExecutor(3) as threads:
        return dict(zip(CALLS, threads.map(run, CALLS.values()), strict=True))


@pytest.mark.parametrize("name", CALLS)
def test_each_preset_is_what_its_library_does(seen, name):
    layer, checks, policy = PRESETS[name].layer, seen[name]["checks"], seen[name]["policy"]
    retried = {*layer.retry_on, *["broken"] * ("unavailable" in layer.retry_on)}
    if name == "urllib3":
        retried.remove(
            "unavailable"
        )  # the preset's 503 has Retry-After, and the stand-in's has not
    assert {fault: own["sends"] for fault, own in checks.items()} == {
        name: layer.attempts if fault.retry_on in retried else 1 for name, fault in FAULTS.items()
    }
    assert (policy["key"], "retry_after" in policy) == (layer.key, layer.honours_retry_after)
    waits = zip(checks["dropped"]["waits"], layer.first_waits(layer.attempts), strict=False)
    assert all(low - 0.01 <= wait <= high + 0.3 for wait, (low, high) in waits)


def test_urllib3s_wait_is_not_added_to_its_timeout():
    script = (
        "import sys, urllib3; retries = urllib3.Retry(3, backoff_factor=0.5, "
        "respect_retry_after_header=False); "
        "urllib3.PoolManager(timeout=1, retries=retries).request('PUT', sys.argv[1])"
    )
    answer = json.loads(probed("-c", script, "{url}").out)
    assert 900 <= int(answer["policy"]["timeout"].removesuffix("ms")) <= 1100
    assert answer["checks"]["hang"]["waits"] == pytest.approx([0, 1, 2], abs=0.2)


def probed_aws(service, *options):
    client = (BOTOCORE % "standard").replace("lambda", service).partition(".invoke")[0]
    script = f"import sys; url = sys.argv[1]; {client}.{AWS_CALLS[service]}"
    return probed("-c", script, "{url}", options=options)


@pytest.mark.parametrize("service", ["sns", "s3", "route53", "cloudwatch"])
def test_botocore_retries_errors_in_xml_and_cbor(service):
    checks = json.loads(probed_aws(service).out)["checks"]
    assert [checks[fault]["sends"] for fault in ("500", "503", "409", "429")] == [3, 3, 1, 3]
    assert checks["500"]["violations"] == ["duplicate"]


def test_ec2s_client_token_is_pointed_out():
    done = probed_aws("ec2")
    assert done.code == 3 and "add --key-path ClientToken." in done.out
    done = probed_aws("ec2", "--key-path", "ClientToken")
    assert done.code == 0 and json.loads(done.out)["checks"]["500"]["sends"] == 3


def test_stripe_inside_tenacity():
    script = EXAMPLES / "client/charge.py"
    with ThreadPoolExecutor() as threads:
        inside, outside = threads.map(
            lambda own: probed(script, "{url}", *own), ([], ["--one-key"])
        )
    assert problems(inside) == dict.fromkeys(list(FAULTS)[:5], "duplicate")
    assert (problems(outside), outside.code) == ({}, 0)
    for done, keys in ((inside, [None, "per-call"]), (outside, ["per-operation", None])):
        layers = json.loads(done.out)["policy"]["layers"]
        assert [own.get("key") for own in layers] == keys
        assert [own["attempts"] for own in layers] == [2, 3]
