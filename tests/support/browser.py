"""Headless Chromium from the PATH, driven by Playwright."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

# These flags disable Chromium's background network traffic.
_CHROMIUM_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
_TIMEOUT_MS = 60_000


@contextlib.contextmanager
def launch_chromium():
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    assert executable, "These tests need Chromium on the PATH: run `make chromium`."
    expect.set_options(timeout=_TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_CHROMIUM_FLAGS)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def open_page(browser, url, width=1280):
    """Yields a page in a new browser context. A script error or CSP violation fails the test."""
    page_errors = []

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            page_errors.append(message.text)

    with browser.new_context(base_url=url, viewport={"width": width, "height": 800}) as context:
        context.set_default_timeout(_TIMEOUT_MS)
        page = context.new_page()
        page.on("pageerror", page_errors.append)
        page.on("console", record_csp_violation)
        yield page
    assert not page_errors


def sign_in(page, key, name=""):
    page.goto("/console")
    page.get_by_label("Key").fill(key)
    page.get_by_label("Your name").fill(name)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
