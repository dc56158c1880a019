"""The shared helpers for text."""

from receipt_gap_workflow.text import wrapped


def test_a_paragraph_hangs_under_its_own_indent_and_a_name_is_not_broken_at_its_hyphen():
    start = "x" * 90
    assert wrapped(f"  {start} redis-lock") == f"  {start}\n    redis-lock"
    assert wrapped(f"{start} redis-lock", "# ", later_indent="# ") == f"# {start}\n# redis-lock"
