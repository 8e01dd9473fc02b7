"""Edits and notes that are made while the server has yet to answer stay where they belong."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from core import removal
from core.analysis import pins
from core.importing.sources import load_corpus, stored_corpora
from core.importing.store import write_corpus
from core.importing.synthetic import synthetic
from tests.app.pages import button, opened, words
from tests.browsing import choose, settled

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture
def slowly(page):
    """Within `with slowly():`, the server gets all that is done, but its answers wait."""
    held, holding = [], []

    def connect(browser):
        def answer(message):
            held.append((browser, message)) if holding else browser.send(message)

        browser.connect_to_server().on_message(answer)

    @contextmanager
    def slowly():
        holding.append(True)
        yield
        page.wait_for_timeout(300)
        while held:
            browser, message = held.pop(0)
            browser.send(message)
        holding.clear()

    page.route_web_socket(re.compile("stream"), connect)
    return slowly


def test_edits_belong_to_their_speaker_and_undo_takes_back_the_last(
    page, slowly, town, trained_run
):
    first, second = [s for s in town.newcomers if len(town.friends(s)) > 1][:2]
    real = {s: list(map(town.handle, town.friends(s))) for s in (first, second)}
    chips, undo = page.locator("[data-tag]"), page.get_by_role("button", name="Undo")
    history, support = page.locator(".st-key-undo"), page.get_by_role("textbox", name="Support set")

    def has(speaker, friends):
        expect(page.locator(".st-key-answer")).to_contain_text(re.compile(r"\w"))
        expect(page).to_have_url(re.compile(f"speaker={town.handle(speaker)}"))
        expect(chips).to_have_text(friends)
        settled(page)

    page.goto(f"/what_if?corpus=town&system=pcm-ta&speaker={town.handle(first)}")
    has(first, real[first])
    with slowly():
        chips.first.get_by_role("button").click()
        choose(page, "Speaker", town.handle(second))
        page.wait_for_timeout(1000)  # the server is now at the second speaker, and the page is not
        page.get_by_role("button", name="Resample").click()
    expect(page).to_have_url(re.compile("seed="))
    has(second, real[second])
    expect(undo).to_be_disabled()
    assert "friends" not in page.url

    choose(page, "Speaker", town.handle(first))
    has(first, real[first][1:])
    with slowly():
        page.get_by_role("button", name="None").click()
        support.fill("typed meanwhile")
        page.wait_for_timeout(500)
        support.blur()
    expect(history).to_contain_text("Undo takes back editing the support set")
    has(first, [])
    for edit in ("editing the support set", "dropping all friends", f"dropping {real[first][0]}"):
        undo.click()
        expect(history).to_contain_text(f"Took back {edit}.")
        settled(page)
    has(first, real[first])
    expect(support).not_to_have_value("typed meanwhile")
    page.get_by_role("button", name="Redo").click()
    has(first, real[first][1:])
    page.reload()
    has(first, real[first][1:])


def test_an_invented_newcomer_and_the_message_wait_for_their_speaker(town, trained_run):
    page = opened("what_if", corpus="town", support="hi => ahoy", query="hello")
    speaker = page.selectbox(key="speaker").value
    other = next(handle for s in town.newcomers if (handle := town.handle(s)) != speaker)
    page.selectbox(key="speaker").set_value(other).run()
    assert "ahoy" not in page.text_area[0].value and page.text_input[0].value == "hello"
    page.selectbox(key="speaker").set_value(speaker).run()
    assert page.text_area[0].value == "hi => ahoy"
    for _ in range(2):
        button(page, "Invent").click().run()
    assert page.text_area[0].value == ""
    button(page, "Undo").click().run()
    assert page.text_area[0].value == "hi => ahoy"

    long = "a long reply\n" * 2000
    page.text_area[0].set_value(long).run()
    assert page.text_area[0].value == long and "Shorten it" in words(page)


def test_a_note_outlasts_a_change_of_systems_and_its_pin_leads_back_to_it(page, slowly):
    load_corpus("chitchat")
    page.goto("/cases?corpus=chitchat&backbone=small&a=transformer-f&order=Random")
    note, case = (
        page.get_by_role("textbox", name="Note", exact=True),
        page.locator(".fs-case").first,
    )
    expect(note).to_be_visible()
    settled(page)
    with slowly():
        choose(page, "More systems", "Seq2Seq")
        page.keyboard.press("Escape")
        note.fill("typed meanwhile")
        note.press("Enter")
    expect(case).to_contain_text("Seq2Seq")
    settled(page)
    expect(note).to_have_value("typed meanwhile")
    page.get_by_role("button", name="Pin").click()
    expect(page.get_by_role("heading", name="Pinned (1)")).to_be_visible()
    (path,) = pins.pinned("chitchat")
    shown = case.inner_text()

    choose(page, "Backbone", "pretrained")
    lead = re.compile(r"^Transformer\+F \(pretrained\) .* than PAML \(pretrained\)")
    expect(page.locator(".fs-lead")).to_have_text(lead)
    page.get_by_role("radio", name="B leads most").click()
    expect(note).to_have_value("")
    page.get_by_role("button", name="Open the case").click()
    expect(case).to_have_text(shown, use_inner_text=True)
    expect(note).to_have_value("typed meanwhile")

    page.get_by_role("button", name="Edit its note").click()
    for edited in ("second thoughts", ""):
        page.get_by_role("textbox", name="Its note").fill(edited)
        page.get_by_role("button", name="Save").click()
        expect(note).to_have_value(edited)
        settled(page)
        assert pins.read(path).note == edited
    path.unlink()


def test_reopening_or_exporting_a_case_moves_no_widget():
    """Streamlit shows a widget twice, until the run ends, if it has moved since the last run."""

    def places(block, path=()):
        for number, child in block.children.items():
            if hasattr(child, "children"):
                yield from places(child, (*path, number))
            elif child.type in ("button", "text_input"):
                yield child.id, (*path, number)

    load_corpus("chitchat")
    page = opened("cases", corpus="chitchat", backbone="small")
    button(page, "Pin").click().run()
    (path,) = pins.pinned("chitchat")
    try:
        before = dict(places(page.main))
        for label, script in (("Open the case", "scrollIntoView"), ("HTML", "case.html")):
            button(page, label).click().run()
            assert any(script in each.proto.body for each in page.get("html"))
            assert dict(places(page.main)) == before
    finally:
        path.unlink()


def test_a_tab_that_was_left_open_pins_nothing_of_a_deleted_corpus(page, shared_home):
    write_corpus("fleeting", synthetic(24, 600), shots=2)
    page.goto("/compare?corpus=fleeting")
    pin = page.get_by_role("button", name="Pin")
    expect(pin).to_be_visible()
    settled(page)
    removal.delete("fleeting")
    pin.click()
    expect(page.get_by_text("fleeting has been deleted meanwhile")).to_be_visible()
    assert not (shared_home / "pins" / "fleeting").exists()


def test_a_deletion_that_is_pressed_twice_and_then_back_reaches_no_other_corpus(page, slowly, town):
    write_corpus("doomed", synthetic(24, 600), shots=2)
    page.goto("/data?corpus=doomed")
    page.get_by_text("Delete", exact=True).click()
    delete = page.get_by_role("button", name="Delete for good")
    expect(delete).to_be_visible()
    settled(page)
    page.get_by_label("Type the corpus's name").fill("doomed")
    others = set(stored_corpora()) - {"doomed"}
    with slowly():
        delete.click()
        delete.click()
    expect(page).not_to_have_url(re.compile("doomed"), timeout=30_000)
    settled(page)
    page.go_back()
    settled(page)
    expect(delete).to_have_count(0, timeout=30_000)
    assert set(stored_corpora()) >= others and "doomed" not in stored_corpora()
