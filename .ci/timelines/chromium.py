"""Headless Chromium that can reach one place only."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Page, Route, sync_playwright


@contextmanager
def open_page(allowed: str, width: int = 1400, height: int = 900) -> Iterator[Page]:
    """A new page. Every request whose URL does not start with `allowed` is refused."""

    def guard(route: Route) -> None:
        if route.request.url.startswith(allowed):
            route.continue_()
        else:
            route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")),
            args=["--disable-gpu", "--disable-quic", "--disable-background-networking"],
        )
        context = browser.new_context(
            viewport={"width": width, "height": height},
            service_workers="block",
            locale="en-US",
        )
        context.set_default_timeout(120_000)
        context.route("**/*", guard)
        try:
            yield context.new_page()
        finally:
            browser.close()
