import json
import re
import socket

import pytest
from playwright.sync_api import expect

from helpers import brightness, playing
from receipt_gap import KEYED, POLICIES, World, frames, history, simulate
from receipt_gap_commands.replay.command import create_app

LINK = "?seed=7&budget=24&requestLoss=0.125&ackLoss=0.333&delay=5&timeout=7&retention=8&resetAt=30"
LINKED = World(7, 18, 80, 24, 0.125, 0.333, 5, 7, 8, 30)
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def address():
    with playing() as own:
        yield own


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


def test_a_link_to_a_job_opens_its_whole_diagram(page, address):
    page.goto(address + "?seed=7&retention=8#policy=keyed&job=14")
    expect(page.locator("#diagram").get_by_text("duplicate effect")).to_be_in_viewport()
    expect(page.locator("#diagram .future")).to_have_count(0)
    page.goto(address + "?seed=7#policy=once&job=7")
    missed = page.get_by_text("missed: no effect")
    expect(missed).to_be_visible()
    page.get_by_label("Time", exact=True).fill("91")
    expect(missed).to_be_hidden()


def test_controls_settings_and_tiles(replay):
    press(replay, "Show outcome")
    replay.get_by_label("Key retention").fill("8")
    shows_outcome_of(replay, World(retention=8))
    *_, last = frames(World(retention=8), KEYED, history(World(retention=8), KEYED))
    tiles = replay.locator("[data-policy=keyed] .tile")
    marks = [f"\u00d7{count}" for count in last.effects]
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
        ("?jobs=100000", "Jobs: must be a whole number from 1 to 40"),
        ("?delay=latency.csv", "One-way delay: must be a whole number"),
        ("?ackLoss=<b>2", "Receipt loss: must be a number from 0 to 1, not '<b>2'"),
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
    expect(page.locator("[data-count]").first).to_have_text("\u2013")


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
    keys(*["Tab"] * 7, "Control+a", "9", "Enter")
    expect(page.get_by_label("Seed")).to_have_value("9")


def test_the_address_follows_the_controls_and_back_stays_in_the_app(page, address):
    page.goto(address + "?seed=7")
    seed = page.get_by_label("Seed")
    for value in ("99", "5"):
        press(page, "Link this world")
        seed.fill(value)
        page.reload()
        expect(seed).to_have_value(value)
    page.go_back()
    expect(seed).to_have_value("99")
    press(page, "Show outcome")
    shows_outcome_of(page, World(seed=99))


@pytest.mark.parametrize(
    ("label", "value"), [("Jobs", "50"), ("Key retention", "5min"), ("Key retention", "sqs-fifo")]
)
def test_an_error_stands_beside_its_field_and_advises_nothing_impossible(replay, label, value):
    replay.set_viewport_size({"width": 1280, "height": 800})
    replay.locator(".tile").last.click()
    replay.get_by_label(label, exact=True).fill(value)
    problem = replay.locator(".control", has_text=label).locator(".problem:visible")
    expect(problem).to_be_in_viewport()
    expect(problem).not_to_contain_text(re.compile("tick:|1,000,000$"))
    expect(replay.locator("#panels")).to_be_visible()


@pytest.mark.parametrize("width", [390, 1280])
def test_playback_stays_with_the_diagram_whose_words_are_legible(replay, width):
    replay.set_viewport_size({"width": width, "height": 800})
    press(replay, "Show outcome")
    replay.locator(".tile").last.click()
    for part in (".diagram", "#play", "#step", "#time"):
        expect(replay.locator(part)).to_be_in_viewport()
    heights = "all => all.map(e => e.getBoundingClientRect().height)"
    assert min(replay.locator(".diagram text").evaluate_all(heights)) >= 11
    assert replay.evaluate("document.documentElement.scrollWidth") <= width


def test_typing_a_last_dispatch_keeps_the_tick(replay):
    replay.get_by_label("Time", exact=True).fill("40")
    replay.get_by_label("Last dispatch").fill("6")
    expect(replay.locator("#clock")).to_contain_text("of 18")
    replay.get_by_label("Last dispatch").fill("60")
    expect(replay.locator("#clock")).to_have_text("Tick 40 of 72")


def test_a_stalled_server_leaves_nothing_stale_and_can_be_tried_again(replay):
    press(replay, "Show outcome")
    replay.locator("[data-policy=retry] .tile").first.click()
    expect(replay.locator(".diagram")).to_contain_text("effect")
    stalled = []
    replay.route(re.compile("/run|/diagram"), lambda route: stalled.append(route))
    replay.get_by_label("Only what the sender knows").check()
    expect(replay.locator(".diagram, .tile.once, .tile.twice")).to_have_count(0)
    replay.get_by_label("Seed").fill("9")
    expect(replay.locator("[data-count]")).to_have_text(["\u2013"] * 16)
    expect(replay.get_by_role("button", name="Download run")).to_be_disabled()
    stalled[-1].fulfill(body="")
    replay.unroute_all()
    replay.get_by_label("Only what the sender knows").uncheck()
    press(replay, "Try again")
    shows_outcome_of(replay, World(seed=9))


def test_back_never_shows_the_effects_legend_under_a_ticked_box(replay, address):
    replay.get_by_label("Only what the sender knows").check()
    replay.goto(address + "?seed=2")
    replay.go_back()
    expect(replay.locator("#clock")).to_have_text("Tick 0 of 92")
    assert (
        replay.get_by_label("Only what the sender knows").is_checked()
        != replay.get_by_text("duplicated").is_visible()
    )


def test_costs_the_missed_keys_and_arrow_down(page, address):
    page.goto(address + "?resetAt=9&jobs=40")
    expect(page.locator("[data-policy=keyed]")).to_contain_text("an attempt costs 2")
    expect(page.locator("#key")).to_contain_text("missed")
    for policy, count in (("keyed", 1), ("retry", 0)):
        page.locator(f"[data-policy={policy}] .tile").first.click()
        expect(
            page.get_by_role("img", name=f"under {policy}").get_by_text("all keys forgotten")
        ).to_have_count(count)
    above = page.locator(":focus").bounding_box()
    page.keyboard.press("ArrowDown")
    below = page.locator(":focus").bounding_box()
    assert below["x"] == above["x"] and below["y"] > above["y"]


def test_dark_mode_and_labels(replay):
    replay.emulate_media(color_scheme="dark")
    assert brightness(replay, "backgroundColor") < 60 and brightness(replay, "color") > 190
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


def test_a_reload_keeps_the_senders_view_and_the_job(play, page):
    page.goto(play("--policy", "keyed", "--job", 3, "--seed", 7))
    expect(page.locator("#job-title")).to_have_text("Job 3 under Retry + key")
    page.get_by_label("Only what the sender knows").check()
    page.get_by_label("Seed").fill("8")
    page.reload()
    expect(page.locator("[data-count=duplicates]")).to_have_text(["?"] * 4)
    expect(page.locator("#job-title")).to_have_text("Job 3 under Retry + key")


def test_on_a_narrow_screen_nothing_is_cut_hidden_or_moved(replay):
    replay.set_viewport_size({"width": 390, "height": 700})
    press(replay, "Show outcome")
    events = history(World(), KEYED)
    job = next(event.job for event in events if event.type == "suppressed")
    replay.locator("[data-policy=keyed] .tile").nth(job).click()
    words, drawing = replay.get_by_text("repeat suppressed").first, replay.locator(".diagram")
    assert sum(map(words.bounding_box().get, ("x", "width"))) <= sum(
        map(drawing.bounding_box().get, ("x", "width"))
    )
    for _ in range(3):
        replay.keyboard.press("Shift+Tab")
        bar = replay.locator("#transport").bounding_box()
        assert replay.locator(":focus").bounding_box()["y"] >= bar["y"] + bar["height"]
    field = replay.get_by_label("Jobs", exact=True)
    field.focus()
    before = field.bounding_box()["y"]
    for value in ("", "4", "40"):
        field.fill(value)
        replay.wait_for_timeout(300)
        assert field.bounding_box()["y"] == pytest.approx(before, abs=2)
