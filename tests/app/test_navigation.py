"""One action makes one entry in the history, and a link, a reload or Back restores a view."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from tests.app.pages import opened
from tests.browsing import choose, settled

pytestmark = pytest.mark.xdist_group("browser")
ADAPTED = "How PCM+TA, the paper's method, adapted"


def view(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def follow(page, name, heading):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("heading", name=heading, exact=True)).to_be_visible()
    settled(page)


def test_back_undoes_one_action_and_a_slice_opens_as_it_says(page):
    page.goto("/cases?search=movie")
    expect(page.get_by_role("heading", name="The case")).to_be_visible()
    settled(page)
    entries = page.evaluate("history.length")
    assert entries == 2  # the blank page, and this one
    follow(page, "Results", "Table 1, on chitchat")
    page.get_by_role("radio", name="Two systems").click()
    choose(page, "System B", "Seq2Seq")
    against_seq2seq = page.get_by_role("heading", name="against Seq2Seq")
    expect(against_seq2seq).to_be_visible()
    settled(page)  # until then, the link below is still that of the earlier pair
    follow(page, "Cases with 1 friend", "The case")
    expect(page.get_by_text(re.compile("finds the real reply"))).to_contain_text("Seq2Seq")
    assert page.evaluate("history.length") == entries + 4
    expect(page.get_by_role("textbox", name="Search messages")).to_have_value("")

    choose(page, "System B", "Transformer+F")
    expect(page).to_have_url(re.compile("b=transformer-f"))
    settled(page)
    page.go_back()
    expect(page.get_by_text(re.compile("finds the real reply"))).to_contain_text("Seq2Seq")
    page.go_back()
    expect(against_seq2seq).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", name="against PAML")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", name="Table 1, on chitchat")).to_be_visible()
    settled(page)
    assert view(page) == {"corpus": "chitchat"}
    page.go_forward()
    expect(page.get_by_role("heading", name="against PAML")).to_be_visible()


def test_only_the_corpus_and_the_speaker_go_along_even_across_a_reload(page, town, trained_run):
    handle = town.handle(town.newcomers[2])
    page.goto(f"/what_if?corpus=town&speaker={handle}&system=transformer")
    expect(page.get_by_role("alert")).to_contain_text("has not been trained")
    follow(page, "Data", "Train")
    page.reload()
    follow(page, "Adapt", ADAPTED)
    assert view(page) == {"corpus": "town", "speaker": handle, "system": "pcm-ta"}
    page.get_by_role("slider", name="Slide through the stages").press("End")
    expect(page).to_have_url(re.compile("at=12"))
    follow(page, "Data", "Train")
    follow(page, "Adapt", ADAPTED)
    assert view(page)["at"] == "12"


def test_the_choice_of_systems_to_train_outlasts_its_form(town):
    page = opened("data", corpus="town")
    page.multiselect(key="train").set_value(["paml"]).run()
    for section in ("Add a member", "This corpus"):
        page.button_group(key="section").set_value(section).run()
    assert page.multiselect(key="train").value == ["paml"]
