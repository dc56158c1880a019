"""The manual's links lead somewhere, and its commands print what it shows."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from helpers import EXAMPLES, ROOT, finish, receipt_gap, replace_in, start

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_readme_leads_to_every_page():
    text = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in text] == []


def printed_by(command):
    match shlex.split(command):
        case ["make", "demo", design]:
            demo = EXAMPLES / "service/demo.py"
            return finish(start(sys.executable, demo, design.removeprefix("DESIGN="))).out
        case ["receipt-gap", *words]:
            done = finish(receipt_gap(*words))
            assert done.code in (0, 1), done.err
            return done.out


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/start.md"])
def test_a_reader_who_follows_it_sees_what_it_shows(page):
    Path("examples").symlink_to(EXAMPLES)
    blocks = re.findall(r"(?s)```(console|diff)\n(.*?)```", (ROOT / page).read_text())
    assert len(blocks) >= 3
    for kind, block in blocks:
        if kind == "diff":
            for old, new in re.findall(r"(?m)^-(.*)\n\+(.*)", block):
                replace_in("study.yaml", old, new)
            continue
        for line in block.splitlines():
            if line.startswith("$ "):
                rest = iter(printed_by(line[2:]).splitlines())
            elif line != "...":
                assert line in rest  # which uses the lines up, so they must come in this order
