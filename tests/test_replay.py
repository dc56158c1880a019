import json
import re
import socket

import pytest
from playwright.sync_api import expect

from helpers import receipt_gap
from receipt_gap import KEYED, POLICIES, World, frames, history, simulate
from receipt_gap_workflow.pages.server import create_app

LINK = "?seed=7&budget=24&requestLoss=0.125&ackLoss=0.333&delay=5&timeout=7&retention=8&resetAt=30"
LINKED = World(7, 18, 80, 24, 0.125, 0.333, 5, 7, 8, 30)
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def address():
    server = receipt_gap("play", "--no-browser")
    yield re.search(r"http://127.0.0.1:\d+/", server.stdout.readline())[0]
    server.terminate()
    server.communicate()


@pytest.fixture
def replay(page, address):
    page.goto(address)
    expect(page.locator("#clock")).to_have_text("Tick 0 of 92")
    return page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def shows_outcome_of(page, world):
    counts = [str(count) for policy in POLICIES.values() for count in simulate(world, policy)[:4]]
    expect(page.locator("[data-count]")).to_have_text(counts)


def test_playback(replay):
    clock = replay.locator("#clock")
    replay.wait_for_timeout(400)
    expect(clock).to_have_text("Tick 0 of 92")
    press(replay, "Step")
    expect(clock).to_have_text("Tick 1 of 92")
    press(replay, "Play")
    expect(clock).not_to_have_text("Tick 1 of 92")
    press(replay, "Pause")
    paused = clock.inner_text()
    replay.wait_for_timeout(400)
    expect(clock).to_have_text(paused)
    replay.get_by_label("Time", exact=True).fill("85")
    expect(clock).to_contain_text("draining")
    press(replay, "Show outcome")
    shows_outcome_of(replay, World())
    press(replay, "Replay")
    expect(clock).to_have_text(re.compile(r"Tick [1-7]?\d of 92"))
    expect(replay.get_by_role("button", name="Pause")).to_be_visible()


def test_controls_settings_and_tiles(replay):
    press(replay, "Show outcome")
    replay.get_by_label("Key retention").fill("8")
    shows_outcome_of(replay, World(retention=8))
    *_, last = frames(World(retention=8), KEYED, history(World(retention=8), KEYED))
    tiles = replay.locator("[data-policy=keyed] .tile")
    marks = [f"\u00d7{count}" if count else "" for count in last.effects]
    expect(tiles.locator("small")).to_have_text(marks)
    underlined = "all => all.map(e => getComputedStyle(e).textDecorationLine == 'underline')"
    assert tuple(tiles.locator("b").evaluate_all(underlined)) == last.acked
    press(replay, "Next seed")
    shows_outcome_of(replay, World(seed=2, retention=8))
    assert replay.locator("[data-setting]").count() == 10
    press(replay, "long-delay")
    shows_outcome_of(replay, World(seed=2, delay=12))
    press(replay, "Defaults")
    shows_outcome_of(replay, World())


def test_a_link_round_trips_and_the_download_equals_the_command(page, address, cli):
    page.goto(address + LINK.replace("seed=7", "seed=6"))
    expect(page.get_by_label("Request loss")).to_have_value("0.125")
    press(page, "Next seed")
    press(page, "Link this world")
    expect(page).to_have_url(address + LINK)
    page.reload()
    press(page, "Show outcome")
    shows_outcome_of(page, LINKED)
    with page.expect_download() as download:
        press(page, "Download run")
    options = "--seed 7 --budget 24 --request-loss 0.125 --ack-loss 0.333 --delay 5 --timeout 7"
    printed = cli("world", "--json", *options.split(), "--retention", 8, "--reset-at", 30).out
    assert download.value.path().read_text() == printed and len(json.loads(printed)["runs"]) == 4


def test_bad_values_are_shown_and_never_replaced(page, address):
    for query, said in (
        ("?ackLos=0.1", "did you mean 'ackLoss'"),
        ("?seed=1&seed=2", "twice"),
        ("?jobs=100000", "limit is 40 jobs and 240 ticks"),
        ("?delay=latency.csv", "One-way delay (delay): must be a whole number"),
        ("?ackLoss=<b>2", "Receipt loss (ackLoss): must be a number from 0 to 1, not '<b>2'"),
    ):
        page.goto(address + query)
        expect(page.get_by_role("alert")).to_contain_text(said)
    field = page.get_by_label("Receipt loss")
    expect(field).to_have_value("<b>2")
    expect(page.get_by_role("button", name="Download run")).to_be_disabled()
    field.fill("0.5")
    expect(page.get_by_role("alert")).to_be_hidden()
    field.fill("")
    expect(field).to_have_attribute("aria-invalid", "true")
    expect(page.locator("#panels")).to_be_hidden()


def test_by_keyboard_alone_to_a_diagram_and_the_senders_view(page, address):
    page.goto(address + "?seed=7&retention=8")
    expect(page.locator("#clock")).to_have_text("Tick 0 of 92")
    world = World(seed=7, retention=8)
    job = next(event.job for event in history(world, KEYED) if event.type == "duplicate")

    def keys(*names):
        for name in names:
            page.keyboard.press(name)

    keys("Tab", "Tab", "Enter", "Space")
    expect(page.locator("#clock")).to_have_text("Tick 2 of 92")
    keys(*["Tab"] * 4, "End", *["Tab"] * 4, *["ArrowRight"] * job, "Enter")
    diagram = page.get_by_role("img", name=f"Messages of job {job} under keyed")
    for words in ("attempt 2", "key expires", "duplicate effect"):
        expect(diagram.get_by_text(words).first).to_be_visible()
    keys(*["Shift+Tab"] * 5, "Space")
    expect(diagram).not_to_contain_text(re.compile("effect|lost|key"))
    expect(page.locator("[data-count=duplicates]")).to_have_text(["?"] * 4)
    assert page.locator(".tile.once, .tile.twice, .tile[aria-label*=effect]").count() == 0
    keys(*["Tab"] * 6, "Control+a", "9", "Enter")
    expect(page.get_by_label("Seed")).to_have_value("9")


def test_a_phone_and_labels(replay):
    replay.set_viewport_size({"width": 340, "height": 700})
    replay.locator(".tile").first.click()
    expect(replay.locator(".diagram")).to_be_visible()
    assert replay.evaluate("document.documentElement.scrollWidth") <= 340
    unnamed = (
        "all => all.filter(e => !(e.labels.length || e.ariaLabel || e.textContent.trim())).length"
    )
    assert replay.locator("input, button").evaluate_all(unnamed) == 0


def test_only_loopback_names_are_answered():
    client = create_app().test_client()
    assert client.get("/run", headers={"Host": "127.0.0.1:9"}).status_code == 200
    assert client.get("/run", headers={"Host": "elsewhere.example"}).status_code == 400


def test_a_port_in_use(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("play", "--no-browser", "--port", taken.getsockname()[1])
    assert done.code == 2 and "--port" in done.err
