"""Debian's Chromium under Playwright, with the network off."""

import shutil
from contextlib import contextmanager


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium")
    assert program, "chromium is not on PATH: `apt install chromium`"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        yield browser
        browser.close()


@contextmanager
def offline_page(browser, **options):
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 800}, **options) as context:
        context.set_default_timeout(60_000)
        yield context.new_page()
