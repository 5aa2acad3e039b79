"""Chromium, from the PATH."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.servers import require_program


@contextmanager
def chromium():
    program = require_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        # Playwright's own flags turn off the browser's background traffic.
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        try:
            yield browser
        finally:
            browser.close()
