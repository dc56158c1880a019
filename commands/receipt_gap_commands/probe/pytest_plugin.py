"""The pytest plugin, with the fixtures `gap_probe` and `gap_provider`.

pytest loads this wherever Receipt Gap is installed, so the probe is imported only inside them.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from receipt_gap_commands.probe.fixtures import RunningProvider


@pytest.fixture(scope="session")
def gap_provider() -> Iterator["RunningProvider"]:
    """A stand-in for the service's provider, which listens on loopback at `.url` and `.port`."""
    from receipt_gap_commands.probe.fixtures import RunningProvider

    with RunningProvider().running() as provider:
        yield provider


@pytest.fixture
def gap_probe(request: pytest.FixtureRequest) -> Callable[..., dict[str, Any]]:
    """A function that takes a probe file's keys as a dict, and fails unless every check holds.

    `effects`, `restart` and `send` may be functions. It returns what `--json` prints.
    """
    from receipt_gap_commands.probe.fixtures import probe_with_keys
    from receipt_gap_commands.probe.wire import ProbeError
    from receipt_gap_workflow.errors import InputError

    def probe(keys: Mapping[str, Any], allow_hosts: Collection[str] = ()) -> dict[str, Any]:
        try:
            report = probe_with_keys(
                keys, allow_hosts, lambda: request.getfixturevalue("gap_provider")
            )
        except (InputError, ProbeError) as error:
            message = str(error).replace("add --allow-host", "pass `allow_hosts` a list with")
        else:
            if report.exit_code == 0:
                return report.as_json()
            message = "\n".join([report.headline(), "", *report.lines(lists_skipped=False)])
        pytest.fail(message, pytrace=False)

    return probe
