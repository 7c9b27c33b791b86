"""A real Chromium and a real Firefox, for the review page and the report."""

import shutil
from contextlib import contextmanager

import pytest

SCREENS = {"laptop": {"width": 1280, "height": 720}, "phone": {"width": 390, "height": 750}}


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


@contextmanager
def firefox_in(folder):
    """A Firefox that downloads to the folder, and reaches no other machine. Playwright cannot drive a stock one."""
    driver = pytest.importorskip("marionette_driver")
    proxy = {"type": 1, "socks": "127.0.0.1", "socks_port": 9, "failover_direct": False, "allow_bypass": False}
    prefs = {f"network.proxy.{name}": value for name, value in proxy.items()}
    prefs |= {"browser.download.folderList": 2, "browser.download.dir": str(folder)}
    options = {"bin": program("firefox-esr"), "prefs": prefs, "gecko_log": str(folder / "gecko.log")}
    firefox = driver.marionette.Marionette(port=0, headless=True, workspace=str(folder), **options)
    try:
        firefox.start_session()
        yield firefox
    finally:
        firefox.cleanup()
