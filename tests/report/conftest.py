"""A real browser, for the pages."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not (chromium or os.environ.get("CI")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's page, which must log no error and ask for nothing else."""
    page, path, trouble = browser.new_page(has_touch=True), tmp_path / "report.html", []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on(
        "request",
        lambda request: request.url.startswith(path.as_uri()) or trouble.append(request.url),
    )

    def opened(result):
        path.write_text(result.to_html(), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert trouble == []
