import pytest

from receipt_gap_commands.probe.checks import overlap


@pytest.fixture(autouse=True)
def few_copies_suffice(monkeypatch):
    """The services here share this process with the probe, so the usual number can take seconds."""
    monkeypatch.setattr(overlap, "MIN_NEAR_COPIES", 3)
