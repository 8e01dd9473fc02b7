"""Fixtures for the tests that use the app in a real browser."""

import os
from urllib.parse import urljoin

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from benchmarks.serving import Server, chromium

expect.set_options(timeout=90_000)
MARKUP = '<img src=x onerror="window.ran=1"> **bold** $x$ :red[a] שלום'
FLAGS = (
    # Nothing gets out. Playwright's own way to block requests would turn the cache off.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost",
    "--disable-gpu-compositing",  # which emulates a GPU, at twice the cost
)


@pytest.fixture(scope="session")
def browser():
    """One profile for all tests, so that the app's scripts are fetched and compiled once."""
    with sync_playwright() as playwright:
        try:
            launched = chromium(playwright, *FLAGS)
        except Error:
            if os.environ.get("CI"):
                raise
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        yield launched.new_context(reduced_motion="reduce")
        launched.close()


@pytest.fixture(scope="session")
def server(browser, shared_home):
    started = Server(shared_home)
    yield started
    started.kill()


@pytest.fixture
def visit(browser):
    """Opens pages. The test fails if one shows an exception, or asks another host for anything."""
    pages, requests, errors = [], [], []

    def visit(server, width=1280, height=900):
        page = browser.new_page()
        page.set_viewport_size({"width": width, "height": height})
        goto = page.goto
        page.goto = lambda url: goto(urljoin(server.address, url))
        page.set_default_timeout(90_000)
        own = (server.address, "blob:", "data:")
        page.on("request", lambda sent: sent.url.startswith(own) or requests.append(sent.url))
        page.on("pageerror", lambda error: errors.append(error))
        pages.append(page)
        return page

    yield visit
    for page in (page for page in pages if not page.is_closed()):
        errors += page.get_by_test_id("stException").all_inner_texts()
        page.close()
    assert (requests, errors) == ([], [])


@pytest.fixture
def page(visit, server):
    return visit(server)


def settled(page):
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def give_export(page, name, content):
    """To the import form, once that is drawn: Playwright would not wait for a file input."""
    button = page.get_by_role("button", name="Import", exact=True)
    expect(button).to_be_disabled()
    settled(page)
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator(".st-key-export input[type=file]").set_input_files(file)
    expect(button).to_be_enabled()


def downloaded(page, name, within="body"):
    with page.expect_download() as download:
        page.locator(within).get_by_role("button", name=name).first.click()
    return download.value.path().read_text("utf-8-sig")


def choose(page, label, option):
    box = page.get_by_role("combobox", name=label)
    box.click()
    box.fill(option)
    page.get_by_role("option", name=option).first.click()


def say(page, message):
    """In the chat."""
    page.get_by_placeholder("Say something").fill(message)
    page.get_by_placeholder("Say something").press("Enter")
