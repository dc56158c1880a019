from random import Random

import pytest

from receipt_gap_commands.retry_fitting import fit_timeout, fit_waits


def test_a_timeout_is_not_moved_by_one_late_timer():
    assert fit_timeout([0.498, 0.501, 0.502, 0.9]) == "500ms"


def test_steady_waits_are_listed():
    assert fit_waits([[0.1, 0.101] * 20, [0.4]]) == {"waits": ["100ms", "400ms"]}


@pytest.mark.parametrize(("jitter", "lowest"), [("full", 0), ("equal", 0.5)])
def test_jittered_waits_become_a_backoff(jitter, lowest):
    random = Random(1)
    waits = [[top * random.uniform(lowest, 1) for _ in range(2000)] for top in (0.2, 0.6)]
    assert fit_waits(waits) == {"backoff": {"base": "200ms", "jitter": jitter, "factor": 3}}
