"""Fixtures for the tests that use the app in a real browser."""

import os

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from benchmarks.serving import Server, chromium

expect.set_options(timeout=90_000)
MARKUP = '<img src=x onerror="window.ran=1"> **bold** $x$ :red[a] שלום'


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        try:
            launched = chromium(playwright)
        except Error:
            if os.environ.get("CI"):
                raise
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        yield launched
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

    def visit(server, width=1280, **options):
        viewport = {"width": width, "height": 900}
        page = browser.new_page(base_url=server.address, viewport=viewport, **options)
        page.set_default_timeout(90_000)
        page.route(
            lambda url: not url.startswith(server.address),
            lambda route: (requests.append(route.request.url), route.abort()),
        )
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


def choose(page, label, option):
    box = page.get_by_role("combobox", name=label)
    box.click()
    box.fill(option)
    page.get_by_role("option", name=option).first.click()
