"""A cause's share, in words."""

import pytest

from receipt_gap_workflow.harms import DUPLICATE
from receipt_gap_workflow.present.causes import SharedCause


@pytest.mark.parametrize(
    ("share", "words"), [(0.0003, "under 1%"), (0.005, "under 1%"), (0.006, "1%"), (0.62, "62%")]
)
def test_a_cause_that_did_harm_never_has_a_share_of_zero(share, words):
    assert SharedCause(DUPLICATE, (), {"charge": share}).share_words == words
