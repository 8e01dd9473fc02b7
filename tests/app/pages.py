"""Runs a page in this process, for the tests that need no browser."""

import re
from html import unescape

from streamlit.testing.v1 import AppTest

from tests.support import ROOT


def opened(name, **view):
    """The page, as a link to this view opens it. The test fails if it shows an exception."""
    page = AppTest.from_file(ROOT / "app" / "main.py", default_timeout=120)
    page.switch_page(f"views/{name}.py").query_params.update(view)
    assert not [(error.message, *error.stack_trace) for error in page.run().exception]
    return page


def button(page, label):
    return next(found for found in page.button if found.label.startswith(label))


def html(page):
    return "".join(element.proto.body for element in page.get("html"))


def words(page):
    """All the text on the page, without its markup."""
    parts = [found.proto.body for found in (*page.get("html"), *page.caption)]
    html = re.sub(r'<span class="fs-term"[^>]*>([^<]*)</span>', r"\1", " ".join(parts))
    return " ".join(unescape(re.sub("(?s)<(script|style)>.*?</\\1>|<[^>]*>", " ", html)).split())
