"""The replay of a study."""

import json
import re
import shlex

import pandas as pd
import pytest
from playwright.sync_api import expect

from helpers import EXAMPLES, SERVICE, SMALL, run_jobs, study, write
from receipt_gap_commands.replay.command import create_app
from test_replay import press


@pytest.mark.slow
def test_a_service_world_of_100_000_jobs(play, page, cli):
    study, setting = EXAMPLES / "checkout.yaml", "default receiver.design=redis-lock"
    address = play("--study", study, "--setting", setting, "--seed", 3)
    page.goto(address, timeout=120_000)
    expect(page.get_by_role("img", name="Each second")).to_be_visible()
    effects = [
        int(text.split(",")[0]) for text in page.locator("#jobs td:nth-child(3)").all_inner_texts()
    ]
    assert effects == sorted(effects, reverse=True) and effects[-1] > 1
    job = page.locator("#jobs th a").nth(1).inner_text()
    page.locator("#jobs th a").nth(1).click()
    page.wait_for_url(re.compile(f"job={job}"))
    diagram = page.get_by_role("img", name=f"Messages of job {job} ")
    assert diagram.locator(".lifeline").count() == 4
    assert all(diagram.locator(f"rect.{bar}").count() for bar in ("work", "claim", "key"))
    printed = cli("world", "--study", study, "--setting", setting, "--seed", 3, "--job", job).out
    assert all(
        words in printed for words in diagram.locator("g > text:last-child").all_text_contents()
    )
    page.get_by_label("Only what the sender knows").check()
    page.wait_for_url(re.compile("sender=1"))
    expect(page.locator("#job h2")).to_have_text(f"Job {job}")
    expect(page.locator("#inside, #totals")).not_to_contain_text(
        [re.compile("effect|claim|duplicate")] * 2
    )


@pytest.mark.slow
@pytest.mark.parametrize("text", [SERVICE, SMALL + "policies: [retry]"], ids=["service", "ticks"])
def test_a_results_folder_replays_its_own_runs(play, page, text):
    out = run_jobs(text).out
    row = pd.read_parquet(out / "outcomes.parquet").iloc[2]
    write("name: edited")
    address = play("--study", out)
    page.goto(address)
    page.get_by_label("Seed").fill("x")
    expect(page.locator("main")).to_be_hidden()
    press(page, "Show")
    expect(page.get_by_role("alert")).to_contain_text("whole number")
    page.get_by_label("Seed").fill(str(row.seed))
    press(page, "Show")
    measures = row.iloc[3 : 14 if text == SERVICE else 12]
    expect(page.locator("#totals td")).to_have_text([str(count) for count in measures])


def served(text, query=""):
    client = create_app(study(text)).test_client()
    return client.get(f"/{query}", headers={"Host": "localhost"}).text


def diagram_of(text, query=""):
    return re.search(r'aria-label="Messages of job.*?</svg>', served(text, query), re.DOTALL)[0]


@pytest.mark.parametrize(
    "layers", ["{attempts: 2, timeout: 1s}", "{attempts: 2, timeout: 1s}, {attempts: 1}"]
)
def test_the_sender_sees_no_success_that_it_never_heard(layers):
    text = f"{SMALL}tick: 1ms\ndefaults: {{jobs: 1, receiver: {{processing: 3s}}}}\n"
    text += f"policies: [{{name: p, layers: [{layers}]}}]"
    assert "success" in diagram_of(text) and "success" not in diagram_of(text, "?sender=1")


def test_a_run_prints_the_command_that_opens_it(play, page):
    text = (EXAMPLES / "orders.yaml").read_text().replace("1000000", "200").replace("0.1%", "10%")
    ran = run_jobs(
        text.replace("below: 1}", "below: 50000}") + "sweep: {receiver.lease: [30s, 60s]}"
    )
    words = shlex.split(re.search("In the browser: receipt-gap play (.*)", ran.said)[1])
    page.goto(play(*words, "--job", 7))
    expect(page.locator("#job h2")).to_have_text("Job 7")
    expect(page.locator("#edges")).to_contain_text("fails from 30s to 60s")
    expect(page.get_by_role("img", name="The services in")).to_contain_text("duplicated jobs")
    expect(page.locator("#effects th[scope=row]")).to_have_text(["charge", "order", "email"])
    page.locator("#causes li", has_text="under a new key").first.get_by_role("link").click()
    diagram = page.get_by_role("img", name="Messages of job")
    expect(diagram).to_contain_text(re.compile(r"It began at \d.*duplicate charge"))
    bars = "all => new Set(all.map(e => e.getAttribute('x'))).size"
    assert diagram.locator("rect.key").evaluate_all(bars) == 3
    assert diagram.locator(".lifeline").count() == 5

    page.set_viewport_size({"width": 390, "height": 700})
    rights = "all => Math.max(...all.map(e => e.getBoundingClientRect().right))"
    assert diagram.locator("text").evaluate_all(rights) <= 390
    seed = page.get_by_label("Seed")
    seed.focus()
    before = seed.bounding_box(), page.evaluate("document.body.scrollHeight")
    seed.fill("2")
    assert (seed.bounding_box(), page.evaluate("document.body.scrollHeight")) == before


def test_ticking_the_senders_view_keeps_the_worst_job(play, page):
    page.goto(play("--study", write(SERVICE)))
    worst = page.inner_text("#job h2")
    page.get_by_label("Only what the sender knows").check()
    page.wait_for_url(re.compile("sender=1"))
    assert page.inner_text("#job h2") == worst != "Job 0"


def test_each_store_has_its_own_bar_and_is_named():
    drawn = diagram_of(SERVICE.replace("redis-lock", "{like: stored-errors, stores: 2}"))
    assert "kept at store 1" in drawn and "kept at store 2" in drawn
    assert len(set(re.findall(r'<rect class="key" x="(\d+)"', drawn))) == 2


def test_with_no_tick_a_long_story_reaches_its_duplicate_and_can_be_downloaded():
    text = f"{SMALL}policies: [keyed]\ndefaults: {{jobs: 1, horizon: 900, budget: 9999, "
    text += "request_loss: 0, ack_loss: 1, timeout: 2, delay: 1, retention: 600}"
    assert all(words in diagram_of(text) for words in ("events left out", ">duplicate effect<"))
    link = re.search(r'href="/(run.*?)" download', served(text))[1].replace("&amp;", "&")
    [run] = json.loads(served(text, link))["runs"]
    assert sum(event["type"] == "duplicate" for event in run["events"]) == 1
