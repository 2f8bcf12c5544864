"""Pages in headless Chromium. A test file imports both fixtures: `from browser import chromium, open_page`."""

import os
import shutil
from pathlib import Path

import pytest

# Markup that would show, run or fetch if it were not escaped. Windows forbids such a file name.
HOSTILE = "<img src=x onerror=alert(1)><b id=hostile>'\"&amp; {{7*7}}"


@pytest.fixture(scope="session")
def chromium():
    """Without a browser the tests skip, but in CI they fail."""
    names = ("chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    # One driver at a time may run in a thread, and each file that imports this fixture gets a copy of it.
    if not _running:
        driver = sync_playwright().start()
        _running.append(driver.chromium.launch(executable_path=executable))
        yield _running[0]
        _running.pop().close()
        driver.stop()
    else:
        yield _running[0]


_running = []


@pytest.fixture
def open_page(chromium):
    """Open a file as a Playwright page. The test fails on any console error, dialog, request or injected element."""
    context = chromium.new_context(viewport={"width": 1040, "height": 900}, offline=True)
    context.set_default_timeout(180_000)  # a busy machine is no fault of the page
    faults = []

    def open_page(path):
        page, address = context.new_page(), Path(path).resolve().as_uri()

        def on_request(request):
            if not request.url.startswith("data:") and not request.is_navigation_request():
                faults.append(f"request for {request.url}")

        page.on("request", on_request)
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(f"dialog {dialog.message}"), dialog.dismiss()))
        page.goto(address)
        if page.locator("#hostile, script, iframe, [onerror]").count():
            faults.append("a name became markup")
        return page

    yield open_page
    context.close()
    assert not faults
