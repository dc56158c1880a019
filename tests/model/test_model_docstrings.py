"""The examples in the model's docstrings give the answers that they show."""

import doctest

import pytest

import receipt_gap
from receipt_gap.service import receivers


@pytest.mark.parametrize("module", [receipt_gap, receivers], ids=lambda module: module.__name__)
def test_the_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > 0 and failed == 0
