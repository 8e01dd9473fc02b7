"""Importing on the Data page, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from core.importing.sources import load_corpus
from tests.browsing import give_export, say, settled
from tests.importing.exports import INPUTS, archive, group_chat
from tests.support import train

pytestmark = pytest.mark.xdist_group("browser")


def upload(page, name, file, content):
    page.goto("/data?section=Import+your+own")
    give_export(page, file, content)
    for label, value in [("Name of the corpus", name), ("Shots", "1")]:
        page.get_by_label(label).first.fill(value)
        page.get_by_label(label).first.press("Enter")
    page.get_by_role("button", name="Import", exact=True).click()


def test_from_a_whatsapp_archive_to_a_reply_by_one_of_its_members(page):
    chat = (INPUTS / "whatsapp.txt").read_bytes()
    export = archive({"WhatsApp Chat with Allotment.txt": chat, "IMG-20240315-WA0001.jpg": b"\xff"})
    upload(page, "allotment", "WhatsApp Chat with Allotment.zip", export)
    expect(page.locator(".st-key-account")).to_contain_text("as whatsapp, and kept 48")
    settled(page)

    corpus = load_corpus("allotment")
    names = ["Ada", "Bruno", "Cleo", "Dev", "Edda", "Femi", "Gil", "Hana"]
    member = next(name for name in names if corpus.role(name) == "test")
    train(corpus, "friend-memory")
    page.goto(f"/chat?corpus=allotment&speaker={corpus.handle(member)}&system=friend-memory")
    say(page, "How are you?")
    expect(page.locator(".st-key-chat .fs-response")).to_have_text(re.compile(r"\S"))
    assert member in page.get_by_role("combobox", name="Speaker").evaluate(
        "e => e.value || e.closest('[data-testid]').innerText"
    )


def test_a_chat_of_two_who_agreed_is_imported_and_shown_by_their_names(page):
    page.goto("/data?section=Import+your+own")
    give_export(page, "chat.txt", group_chat(["Ivo Brandt", "Uma Sethi", "Remy Vale"]).encode())
    page.get_by_label("Name of the corpus").fill("two")
    page.get_by_text("Who has agreed").click()
    page.get_by_label("Or leave out these people").fill("remy vale")
    page.get_by_label("Or leave out these people").blur()
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.locator(".st-key-account")).to_contain_text("who is left out: 20.")
    settled(page)
    expect(page.get_by_role("heading", name="Imported two")).to_be_visible()
    expect(page.get_by_text("two has no split")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)  # a small chat is nothing to warn of
    expect(page.get_by_test_id("stMain")).not_to_contain_text("--")  # nor any command's flag
    page.goto("/?corpus=two")
    expect(page.get_by_role("heading", name="Ask Uma Sethi anything")).to_be_visible()
    assert "Uma" not in page.url


def test_a_column_that_looks_like_links_is_asked_about_in_the_form(page):
    table = (INPUTS / "reply-column.csv").read_bytes().replace(b"in_response_to_post_id", b"Bezug")
    upload(page, "threads", "threads.csv", table)
    expect(page.get_by_text("Use it with “bezug” for reply_to below")).to_be_visible()
    expect(page.get_by_text("Nothing was imported.")).to_be_visible()
    page.get_by_role("combobox", name="reply_to", exact=True).click()
    page.get_by_role("option", name="Bezug").click()
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.locator(".st-key-account")).to_contain_text("reply_to from “Bezug”")
