"""A cause's share, in words."""

from types import SimpleNamespace

import pytest

from receipt_gap_workflow.harms import DUPLICATE
from receipt_gap_workflow.present.causes import SharedCause


def share_words(**shares):
    rows = [SimpleNamespace(effect=name, share=share) for name, share in shares.items() if share]
    return SharedCause(DUPLICATE, tuple(rows), shares).share_words


@pytest.mark.parametrize(
    ("share", "words"), [(0.0003, "under 1%"), (0.005, "under 1%"), (0.006, "1%"), (0.62, "62%")]
)
def test_a_cause_that_did_harm_never_has_a_share_of_zero(share, words):
    assert share_words(charge=share) == f"{words} of duplicates"


def test_shares_that_differ_between_effects_are_given_for_each():
    assert share_words(a=0.7, b=0.7) == "70% of duplicates"
    assert share_words(a=0.7, b=0) == "70% of duplicates for a"
    assert share_words(a=0.7, b=0.8, c=0.7) == "80% of duplicates for b, and 70% for a and c"
    many = share_words(a=0.1, b=0.2, c=0.3, d=0.4)
    assert many == "10% to 40% of duplicates, depending on the effect"
