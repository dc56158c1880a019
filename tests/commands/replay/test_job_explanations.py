"""What the replay of a study explains, and how its form and its links behave."""

import re
import threading

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from helpers import SERVICE, SMALL, study, write
from receipt_gap_commands.replay.command import create_app
from test_replay import press

TIMED = SMALL + "tick: 1ms\n"
BREAKER = TIMED + (
    "defaults: {jobs: 30, delay: 0, job_interval: 1s, request_outage: {from: 3s, to: 9s}}\n"
    "policies:\n  - name: sdk\n    attempts: 1\n    timeout: 300ms\n"
    "    breaker: {failures: 100%, of: 2, open: 2s, trials: 1}\n"
)


def one_job(receiver, policy="attempts: 1", more=""):
    defaults = f"defaults: {{jobs: 1, receiver: {{{receiver}}}{more}}}\n"
    return f"{TIMED}{defaults}policies: [{{name: app, {policy}}}]\n"


def saga(undo):
    calls = "{call: stock}, {call: bank, undo: {attempts: 1}}"
    services = (
        ", services: {stock: {processing: 50ms, error_before_effect: 100%},"
        f" bank: {{processing: 10ms, effect: charge{undo}}}}}"
    )
    return one_job(f"steps: [{{parallel: [{calls}]}}]", more=services)


# Each study's job 0, with what its explanation must say in this order, and how it must end.
EXPLAINED_JOBS = {
    "heartbeat": (
        one_job(
            "processing: 14h, pause: {from: 13h, to: 49251s}",
            "attempts: 1, timeout: 20h, heartbeat: {every: 10min, timeout: 30min}",
        ),
        ["no heartbeat has come for 30min", "times out", "it comes too late"],
        "not confirmed. No effect is duplicated or missed.",
    ),
    "queue": (
        one_job(
            "error_after_effect: 100%, design: stored-errors",
            "layers: [{name: queue, attempts: 2, timeout: 1s, failures: unheard},"
            " {name: sdk, attempts: 1, key: per-call}]",
            ", retention: 24h",
        ),
        ["sdk: returns error; queue hears no failures", "send 2, key 2; this key is new"],
        "Duplicated: effect.",
    ),
    "batch": (
        one_job("steps: [{repeat: 3, steps: [{effect: email, error: 100%}]}]", "attempts: 2"),
        ["email 1 of 3, by send 1", "duplicate email 1 of 3, by send 2"],
        "Duplicated: email 1 of 3. Missed: email (2 of its 3 items). Left standing: email 1 of 3.",
    ),
    "second sender": (
        one_job("processing: 1s", "attempts: 1, delivers_twice: {chance: 100%, after: 50ms}"),
        ["a second, independent call", "send 2, by the second call", "app (second call): returns"],
        "is confirmed. Duplicated: effect.",
    ),
    "broken connection": (
        one_job("processing: 1s, connection_breaks: 100%"),
        ["breaks, and its work goes on", "answer 1: unavailable", "effect, by send 1"],
        "not confirmed. No effect is duplicated or missed.",
    ),
    "undo": (
        saga(""),
        ["to stock, a parallel call", "send 4 to bank, to undo the call", "charge is undone"],
        "Missed: stock. Undone: charge.",
    ),
    "failed undo": (
        saga(", incident: {from: 20ms, to: 1s, unavailable: 100%}"),
        ["to undo the call", "returns unavailable, and gives the undo up"],
        "Missed: stock. Left standing: charge.",
    ),
    "stale write": (
        TIMED + "defaults:\n  jobs: 2\n  job_interval: 1s\n  entities: 1\n"
        "  request_outage: {from: 0s, to: 500ms}\n"
        "  receiver: {steps: [{effect: status, overwrites: yes}]}\n"
        "policies: [{name: app, attempts: 2, timeout: 5s}]\n",
        [
            "job 1, a newer update",
            "job 1 writes its status",
            "overwrites the newer status of job 1",
        ],
        "is confirmed. Written stale: status.",
    ),
}


@pytest.fixture
def serve():
    """Serve a study's replay from this process, which is quicker than `play`."""
    servers = []

    def start(text):
        servers.append(make_server("127.0.0.1", 0, create_app(study(text)), threaded=True))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{servers[-1].port}/"

    yield start
    for server in servers:
        server.shutdown()


def diagram(page):
    return page.get_by_role("img", name="Messages of job")


def in_order(phrases):
    return re.compile(".*".join(map(re.escape, phrases)), re.DOTALL)


@pytest.mark.parametrize("name", EXPLAINED_JOBS)
def test_the_page_and_the_terminal_tell_a_jobs_story(serve, page, cli, name):
    text, phrases, ending = EXPLAINED_JOBS[name]
    page.goto(serve(text) + "?job=0")
    expect(diagram(page)).to_contain_text(in_order(phrases))
    assert page.inner_text("#job .outcome").endswith(ending)
    printed = cli("world", "--study", write(text), "--job", 0).out
    assert in_order([*phrases, ending]).search(printed)
    page.set_viewport_size({"width": 390, "height": 700})
    rights = "all => Math.max(...all.map(e => e.getBoundingClientRect().right))"
    assert page.locator("#job text, #jobs td").evaluate_all(rights) <= 390


def test_a_timeout_is_not_blamed_on_a_heartbeat_that_came(cli):
    text = one_job(
        "processing: 9s", "attempts: 1, timeout: 5s, heartbeat: {every: 1s, timeout: 2s}"
    )
    printed = cli("world", "--study", write(text), "--job", 0).out
    assert "times out" in printed and "no heartbeat" not in printed


def test_work_is_drawn_on_after_its_connection_breaks(serve, page):
    page.goto(serve(EXPLAINED_JOBS["broken connection"][0]))
    work, effect = (diagram(page).locator(part) for part in ("rect.work", "circle.delivered"))
    bottom = int(work.get_attribute("y")) + int(work.get_attribute("height"))
    assert bottom == int(effect.get_attribute("cy"))


def test_a_stale_write_has_the_newer_jobs_lane_and_is_counted(serve, page):
    page.goto(serve(EXPLAINED_JOBS["stale write"][0]))
    expect(diagram(page).locator("text.middle.strong:not(.lost)")).to_have_text(
        ["app", "Receiver", "job 1"]
    )
    expect(diagram(page)).not_to_contain_text("status, by send")
    expect(page.locator("#effects td")).to_have_text(["0", "0", "0", "1"])
    expect(page.locator("#jobs td.bad")).to_have_text(["1, stale"])


def test_a_breakers_opening_trials_and_closing(serve, page):
    address = serve(BREAKER)
    page.goto(address + "?job=7")
    page.get_by_text("Each change").click()
    changes = ["4.301s: open", "7.001s: half", "7.301s: open", "10.001s: half", "10.001s: closed"]
    expect(page.locator("#breakers li")).to_contain_text(changes)
    closed, opened = (page.locator(".states i").nth(n).bounding_box()["width"] for n in (0, 1))
    assert closed / opened == pytest.approx(4.3 / 2.7, rel=0.02)
    phrases = ["\u22122.7s", "opens for 2s", "starts its trials", "as a trial", "opens for 2s"]
    expect(diagram(page)).to_contain_text(in_order(phrases))
    page.locator("#breakers li a").last.click()
    expect(diagram(page)).to_contain_text(in_order(["as a trial", "the breaker closes"]))
    page.goto(address + "?job=20")
    expect(diagram(page)).not_to_contain_text("breaker")


def test_it_opens_with_no_wall_of_parameters_and_writes_long_times_in_hours(serve, page):
    page.goto(serve(one_job("processing: 49251s")))
    expect(page.get_by_text("request_loss")).to_be_hidden()
    expect(page.locator("#breakers")).to_have_count(0)
    expect(page.locator("#jobs td").last).to_have_text("13h 40min 51s")
    expect(diagram(page)).to_contain_text("13h 40min 51s")
    page.get_by_text("The parameters").click()
    expect(page.get_by_text("request_loss")).to_be_visible()


def test_the_sender_sees_no_inner_sends_and_no_outage(serve, page):
    address = serve(SERVICE.replace("  rate:", "  ack_outage: {from: 1s, to: 2s}\n  rate:"))
    hidden = page.locator(".legend span, #jobs th").filter(has_text=re.compile("sends|disturbance"))
    shade = page.locator(".chart [style*='#e3c35b']")
    page.goto(address)
    assert hidden.count() == 3 and shade.count()
    page.goto(address + "?sender=1")
    assert hidden.count() == shade.count() == 0
    expect(page.locator("#totals td")).to_have_text([re.compile(r"\d"), "not known", "not known"])


def test_the_senders_numbers_do_not_give_away_a_handlers_calls(serve, page):
    services = ", services: {bank: {error_before_effect: 100%}}"
    page.goto(serve(one_job("steps: [{call: bank}]", "attempts: 2", services)) + "?sender=1")
    expect(diagram(page).get_by_text(re.compile("^send"))).to_have_text(["send 1", "send 2"])
    expect(page.locator("#job .outcome")).to_have_text("In the end, the job is not confirmed.")


def test_the_services_drawing_counts_unconfirmed_jobs(serve, page):
    page.goto(serve(one_job("processing: 1ms", "attempts: 1, timeout: 1s", ", ack_loss: 100%")))
    expect(page.locator("#services svg")).to_contain_text("1 unconfirmed job")


def test_the_causes_add_up_to_the_duplicates_of_all_effects(serve, page):
    steps, policy = "steps: [{effect: seat}, {effect: charge}]", "attempts: 3, timeout: 1s"
    page.goto(serve(one_job(steps, policy, ", ack_loss: 100%")))
    counts = page.locator("#causes b", has_text="of the duplicates").all_inner_texts()
    assert sum(int(words.split()[0]) for words in counts) == 4


def test_show_after_a_job_has_been_opened(serve, page):
    page.goto(serve(SERVICE))
    page.locator("#jobs th a").nth(2).click()
    expect(page.locator("#job h2")).to_be_in_viewport()
    job, seed = page.inner_text("#job h2"), page.get_by_label("Seed")
    seed.fill("5")
    expect(page.locator("main")).to_be_hidden()
    seed.fill("9001")
    press(page, "Show")
    expect(page.locator("#job h2")).to_have_text(job)
    expect(page.locator("#job h2")).to_be_in_viewport()

    seed.fill("5")
    with page.expect_navigation():
        press(page, "Show")
    assert "seed=5" in page.url and page.evaluate("scrollY") == 0
    page.get_by_label("Job", exact=True).fill("3")
    with page.expect_navigation():
        press(page, "Show")
    expect(page.get_by_role("heading", name="Job 3")).to_be_in_viewport()


@pytest.mark.parametrize("control", ["button", "#jobs th a"])
def test_the_page_says_that_it_is_working(serve, page, control):
    page.goto(serve(SERVICE))
    working = page.get_by_text("Running this world")
    expect(working).to_be_hidden()
    # An answer of 204 leaves the old page standing, as a slow one does.
    page.route(re.compile("seed="), lambda route: route.fulfill(status=204))
    if control == "button":
        page.get_by_label("Seed").fill("5")
    page.locator(control).last.click()
    expect(working).to_be_in_viewport()


def test_an_old_link_warns_of_a_changed_study(serve, page):
    settings = "settings: {usual: , lossy: {ack_loss: 50%}}\n"
    before, after = serve(SERVICE + settings), serve(SERVICE.replace("20%", "21%") + settings)
    page.goto(before)
    page.get_by_label("Setting").select_option("lossy")
    with page.expect_navigation():
        press(page, "Show")
    expect(page).to_have_url(re.compile("lossy.*world-hash"))
    page.reload()
    expect(page.get_by_role("alert")).to_have_count(0)
    page.goto(page.url.replace(before, after))
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("The study has changed")


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("sede=5", "'sede'.*seed"),
        ("seed=5&seed=6", "twice"),
        ("sender=x", "0"),
        ("page=9", "page: "),
    ],
)
def test_a_wrong_link_is_refused_and_show_goes_on_from_it(serve, page, query, words):
    page.goto(f"{serve(SERVICE)}?{query}")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(words))
    expect(page.locator("main")).to_have_count(0)
    press(page, "Show")
    expect(page.locator("#totals")).to_be_visible()


def test_with_no_tick_a_diagram_says_that_a_key_is_new(serve, page):
    policy = "policies: [{name: app, preset: keyed, key: per-attempt}]\n"
    page.goto(serve(f"{SMALL}defaults: {{jobs: 1, request_loss: 1}}\n{policy}"))
    expect(diagram(page)).to_contain_text(in_order(["attempt 2, new key", "missed: no effect"]))
