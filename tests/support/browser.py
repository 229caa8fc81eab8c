"""Headless Chromium, for the report's tests, its benchmark and the pictures."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
_FLAGS = ["gpu", "quic", "background-networking", "component-update", "sync"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[f"--disable-{flag}" for flag in _FLAGS])
        yield browser
        browser.close()
