"""`window` prints one screen, whatever the study, and `--verbose` prints the rest."""

import pytest

from helpers import EXAMPLES, SMALL, write

STUDIES = [path for path in sorted(EXAMPLES.glob("*.yaml")) if "\nseeds:" in path.read_text()]
WIDE_SWEEP = f"""{SMALL}tick: 1ms
defaults: {{jobs: 1, delay: 1ms, retention: 1min}}
policies:
  - {{name: steady, attempts: 2, timeout: 10s, key: per-operation}}
  - {{preset: temporal, attempts: 2, timeout: 10s, key: per-operation}}
  - {{name: keyless, attempts: 2, timeout: 10s, key: none}}
sweep: {{attempts: [1, 2, 3, 4], retention: [11s, 12s, 15s, 16s, 25s, 26s]}}
"""


def fits_one_screen(text):
    lines = text.splitlines()
    return len(lines) <= 40 and max(map(len, lines)) <= 100


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_every_example_fits_and_gives_its_verdict_once(cli, path):
    done = cli("window", path)
    verdict = {0: "SAFE", 1: "UNSAFE", 3: "UNKNOWN"}[done.code]
    assert fits_one_screen(done.out) and done.out.startswith(f"{verdict}: ")
    assert done.out.count("SAFE") + done.out.count("UNKNOWN") == 1


def test_a_sweep_leads_with_where_each_policy_stops_being_safe(cli):
    text = cli("window", write(WIDE_SWEEP)).out
    assert fits_one_screen(text)
    assert text.splitlines()[2] == (
        "default retention=11s, steady, by attempts: safe at 1 and 2, unsafe at 3 and 4"
    )
    assert "It changes in 10 more combinations too." in text
    assert text.count(" unsafe: retries can outlive the key") == 1


def test_a_range_of_values_is_in_order_however_the_sweep_lists_them(cli):
    study = WIDE_SWEEP.partition("sweep:")[0] + "sweep: {retention: [24h, 1h, 1s, 12h, forever]}"
    assert "steady, by retention: unsafe at 1s, safe from 1h to " in cli("window", write(study)).out


def test_verbose_has_every_case(cli):
    text = cli("window", EXAMPLES / "key-window.yaml", "--verbose").out
    assert text.count("leaves at") == 5 and "Any request or answer may be lost" in text


@pytest.mark.parametrize(("design", "shown"), [("unique-row", "may be lost"), ("cache", "Twice")])
def test_a_handler_with_many_effects_fits(cli, design, shown):
    steps = ", ".join(f"{{effect: row_of_table_{number}}}" for number in range(60))
    write(
        f"{SMALL}tick: 1ms\npolicies: [stripe-python]\n"
        f"defaults: {{jobs: 1, retention: 1d, receiver: {{design: {design}, steps: [{steps}]}}}}"
    )
    text = cli("window", "study.yaml").out
    assert fits_one_screen(text) and "[...]" in text and shown in text
