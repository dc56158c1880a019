import gc
import os
import shutil
from contextlib import ExitStack

import pytest
from hypothesis import settings

from helpers import ROOT, Done, finish, playing, snakemake, write
from receipt_gap_commands.main import main
from receipt_gap_workflow.files import locked
from servers import serving
from shops import FILE

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker("pages")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """receipt-gap, in this process."""

    def call(*words):
        capsys.readouterr()
        if words[:1] in (("probe",), ("probe-client",)):
            gc.disable()  # a sweep of this process outlasts the timeouts that the tests use
        try:
            with pytest.raises(SystemExit) as stop:
                main([str(word) for word in words])
        finally:
            gc.enable()
        return Done(stop.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def probe(cli):
    with ExitStack() as servers:

        def run(service, text=FILE, *options, **how):
            url = servers.enter_context(serving(service, **how))
            return cli("probe", write(text.replace("URL", url), "probe.yaml"), *options)

        yield run


@pytest.fixture(scope="session")
def frozen_run(tmp_path_factory):
    """A folder in which the real workflow has run the frozen study, once for all workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "frozen"
    with locked(folder):
        if not (folder / "printed.txt").exists():
            done = finish(snakemake("--cores", "8", cwd=folder))
            assert done.code == 0, done.err
            # As a clone has it. A slow test searches the designs again, and compares.
            shutil.copy(ROOT / "results/boundary/designs.csv", folder / "results/boundary")
            (folder / "printed.txt").write_text(done.out)
    return folder


@pytest.fixture
def frozen(frozen_run, tmp_path):
    """A copy of that folder as the working folder. Returns its results."""
    for name in ("results", ".receipt-gap"):
        shutil.copytree(frozen_run / name, tmp_path / name)
    return tmp_path / "results"


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    found = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not found:
        pytest.skip("no chromium on PATH; install it to test the pages")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=["--disable-quic"])


@pytest.fixture
def play():
    """Name it before `page`, so that the server outlives a page that is still loading."""
    with ExitStack() as servers:
        yield lambda *words: servers.enter_context(playing(*words))


@pytest.fixture
def page(browser):
    """Fails its test on a console error, or a request that would leave this machine."""
    context = browser.new_context(viewport={"width": 1280, "height": 900})
    context.set_default_timeout(15_000)
    page, problems = context.new_page(), []
    local = ("http://127.0.0.1:", "file:", "blob:", "data:")
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda sent: sent.url.startswith(local) or problems.append(sent.url))
    yield page
    context.close()
    assert problems == []
