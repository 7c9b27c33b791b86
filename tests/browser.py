"""A real Chromium, for the review page and the report."""

import shutil

import pytest


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@pytest.fixture(scope="module")
def chromium():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def browser(chromium):
    """A page with nothing stored, and the list of its requests, errors and console messages."""
    with chromium.new_context(has_touch=True) as context:
        page = context.new_page()
        events = []
        for kind in ("console", "pageerror", "request"):
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page, events
