import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

# With these, Chromium connects to nothing but the page.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser, service_url):
    """A tab that fails the test if its page logs an error or asks anyone but the service for anything."""
    faults = []

    def guard(route):
        if route.request.url.startswith(f"{service_url}/"):
            route.continue_()
        else:
            faults.append(route.request.url)
            route.abort()

    tab = browser.new_page(viewport={"width": 1100, "height": 900})
    tab.route("http*://**", guard)
    tab.on("pageerror", lambda error: faults.append(error.message))
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    yield tab
    tab.close()
    assert faults == []


@pytest.fixture(scope="session")
def job(http):
    def run(path, **body):
        ended = http.post(path, json=body, headers={"Prefer": "wait=100"}).json()
        assert ended["status"] == "succeeded", ended
        return ended

    return run
