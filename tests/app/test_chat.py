"""The Chat page, and `voice` on the other pages."""

import json
import re
import shutil
import sys
import threading
from html import unescape
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from app import models
from app.widgets import downloading
from benchmarks.serving import Server
from core import download
from core.analysis import figure, pins
from core.cli.app import Launch
from core.errors import UserError
from core.importing.sources import load_corpus
from core.systems.voice import Voice
from friendshot import Newcomer, Pair, load_system
from tests.app.pages import button, opened, words
from tests.browsing import MARKUP, give_export, say, settled
from tests.importing.exports import group_chat

pytestmark = pytest.mark.xdist_group("browser")
SLOW = """import time
def echo(newcomer, message, context):
    time.sleep(0.5)
    return f"{len(context)} before {message}"
"""


@pytest.fixture(scope="module")
def chat_server(browser, shared_home, tiny_lm):
    (shared_home / "slow.py").write_text(SLOW)
    started = Server(shared_home, Launch([{"system": "slow:echo"}], lm=tiny_lm).arguments())
    yield started
    started.kill()


@pytest.fixture
def launch(monkeypatch):
    def launch(**fields):
        arguments = Launch(**fields).arguments()
        monkeypatch.setattr(sys, "argv", ["main.py", *arguments[arguments.index("--") + 1 :]])

    return launch


def spaced(reply):
    """A random model writes odd kinds of space, which a marked reply has as plain ones."""
    return " ".join(reply.split())


def replies(page):
    html = "".join(element.proto.body for element in page.get("html"))
    bubbles = re.findall('(?s)<p class="fs-response">(.*?)</p>', html)
    return [spaced(unescape(re.sub("<[^>]*>", "", bubble))) for bubble in bubbles]


def test_a_chat_of_two_from_upload_to_reply(visit, chat_server, tiny_lm):
    page = visit(chat_server, height=720)
    page.goto("/data?section=Import+your+own")
    give_export(page, "chat.txt", group_chat(["Ivo Brandt", "Uma Sethi"]).encode())
    page.get_by_label("Name of the corpus").fill("pair")
    page.get_by_role("button", name="Import", exact=True).click()
    page.get_by_role("link", name="Talk to them").click()
    expect(page.get_by_text("Say something to Uma Sethi.")).to_be_visible()
    box = page.get_by_placeholder("Say something")
    expect(box).to_be_in_viewport(ratio=1)
    say(page, "how are you?")
    answer = page.locator(".fs-answer[aria-busy=false]")
    expect(answer).to_contain_text(f"Uma Sethi Voice on {Path(tiny_lm).name}")
    voice = load_system(load_corpus("pair"), "voice", lm=tiny_lm)
    expected = voice.persona(voice.speaker("Uma Sethi")).reply("how are you?")
    assert spaced(answer.locator(".fs-response").text_content()) == spaced(expected)
    assert "Uma" not in page.url
    page.set_viewport_size({"width": 390, "height": 740})
    expect(box).to_be_in_viewport(ratio=1)
    say(page, "and now?")
    expect(answer.nth(1)).to_be_in_viewport(ratio=0.9)


def test_no_message_is_lost_while_the_page_is_busy(visit, chat_server, town):
    page, said = visit(chat_server), ["one", "twice", "twice", MARKUP, "five", "six"]
    page.goto("/chat?corpus=town&system=echo")
    say(page, " ")
    for message in said[:3]:  # while the first reply is being written
        say(page, message)
    server = psutil.Process(chat_server.process.pid)
    server.suspend()  # so that the rest arrive together, and more than once
    try:
        for message in said[3:]:
            say(page, message)
        expect(page.get_by_text("Still sending")).to_be_visible()
    finally:
        server.resume()
    expected = [f"{2 * number} before {message}" for number, message in enumerate(said)]
    answers = page.locator(".st-key-chat .fs-response")
    expect(answers).to_have_text(expected)
    expect(page.locator(".st-key-chat .fs-query")).to_have_text(said)
    settled(page)

    say(page, long := "x" * 2001)
    expect(page.get_by_text("Shorten it to 2,000")).to_be_visible()
    page.reload()
    expect(answers).to_have_text(expected)
    expect(page.get_by_placeholder("Say something")).to_have_value(long)
    page.get_by_role("button", name="Clear the chat").click()
    expect(answers).to_have_count(0)
    settled(page)
    page.go_back()
    expect(answers).to_have_text(expected)
    assert page.evaluate("window.ran") is None


def test_a_full_chat_takes_no_more_and_an_old_link_opens_it(visit, chat_server, town):
    page = visit(chat_server)
    page.goto(f"/what_if?corpus=town&system=random&said={json.dumps(['hi'] * 29)}")
    say(page, "the last")
    say(page, "one too many")
    expect(page.locator(".fs-answer[aria-busy=false]")).to_have_count(30)
    expect(page.locator(".st-key-chat .fs-query").last).to_have_text("the last")
    expect(page.locator(".st-key-chat .fs-query").last).to_be_in_viewport()
    expect(page.get_by_text("A chat has 30 turns at most")).to_be_visible()
    expect(page.get_by_placeholder("Say something")).to_have_value("one too many")
    page.get_by_role("link", name="What if").click()
    expect(page.get_by_role("heading", name="Hear it")).to_be_visible()


def test_several_speakers_each_answer_from_their_own_side_without_friends(town, tiny_lm, launch):
    launch(lm=tiny_lm)
    speakers, said = (town.newcomers[0], town.training_speakers[0]), ["hello", "and you?"]
    view = {"said": json.dumps(said), "also": json.dumps([town.handle(speakers[1])])}
    page = opened("chat", corpus="town", speaker=speakers[0], with_friends=False, **view)
    voice = load_system(town, "voice", lm=tiny_lm)
    for place, speaker in enumerate(speakers):
        persona = voice.persona(voice.speaker(speaker, "none"))
        first = persona.reply(said[0], seed=1000 * place)
        second = persona.reply(said[1], context=[said[0], first], seed=1000 * place + 1)
        assert replies(page)[place::2] == [spaced(first), spaced(second)]
    assert words(page).count("without friends") == 4


def test_an_old_link_keeps_its_edits_until_the_speaker_changes(town):
    view = {"system": "retrieve-own", "support": "hi => ahoy", "friends": "[]", "said": '["hi"]'}
    page = opened("what_if", corpus="town", **view)
    assert words(page).startswith("Chat") and replies(page) == ["ahoy"]
    page.switch_page("views/chat.py")
    page.selectbox("speaker").set_value(town.handle(town.newcomers[3])).run()
    assert len(replies(page)) == 1 and "ahoy" not in words(page)


def test_a_missing_model_is_one_click_away_and_a_link_names_no_other(town, tiny_lm, monkeypatch):
    asked, finish = [], threading.Event()

    def fetch(model):
        asked.append(model)
        finish.wait(60)
        raise UserError("The network is down.")

    monkeypatch.setattr(download, "download", fetch)
    monkeypatch.setattr(downloading, "_downloads", {})
    page = opened("chat", corpus="town", model=tiny_lm, said='["hello"]')
    assert page.selectbox("model").value == "default" and not asked and replies(page) == [""]
    assert "3.4 GB" in button(page, "Get the larger model").label
    button(page, "Download it (727 MB)").click().run()
    assert "0 MB of 727 MB" in words(page) and "hello" in words(page)
    finish.set()
    downloading._downloads[download.VOICE_MODEL].join()
    assert "The network is down." in words(page.run()) and button(page, "Try again (727 MB)")
    assert asked == [download.VOICE_MODEL]


def test_the_larger_model_takes_over_once_it_is_here(town, tiny_lm, launch, tmp_path, monkeypatch):
    launch(lm=tiny_lm)
    larger, finish = str(tmp_path / "larger"), threading.Event()
    monkeypatch.setattr(download, "LARGER_MODEL", larger)
    monkeypatch.setitem(download.MEGABYTES, larger, 1)
    monkeypatch.setattr(
        download, "download", lambda model: finish.wait(60) and shutil.copytree(tiny_lm, model)
    )
    page = opened("chat", corpus="town", said='["hello"]')
    button(page, "Get the larger model").click().run()
    assert f"Voice on {Path(tiny_lm).name}" in words(page) and "Downloading" in words(page)
    finish.set()
    downloading._downloads.pop(larger).join()
    assert "Voice on larger" in words(page.run())


def test_a_visitor_gets_no_download_no_command_and_nothing_held_out(
    town, tiny_lm, launch, monkeypatch
):
    launch(public=["town"])
    for system in ("voice", "paml"):
        page = opened("chat", system=system, said='["hello"]')
        assert re.search("not downloaded|not been trained", words(page))
        assert not page.code and "train.py" not in words(page)
        assert {each.label for each in page.button} == {"Resample", "Clear the chat"}

    assert len(replies(opened("chat", system="random", said=json.dumps(["hi"] * 9)))) == 8

    launch(public=["town"], lm=tiny_lm)
    told, steps, speaker = [], Voice.steps, town.newcomers[1]
    monkeypatch.setattr(Voice, "steps", lambda v, new, *a: told.extend(new) or steps(v, new, *a))
    page = opened("chat", speaker=town.handle(speaker), said='["hello"]')
    assert tiny_lm not in str(page.selectbox("model").proto)
    assert [newcomer.support for newcomer in told] == [town.history(speaker)[:30]]


def test_on_compare_voice_comes_last_with_its_model_and_the_same_shots(
    home, town, tiny_lm, launch, monkeypatch
):
    launch(lm=tiny_lm)
    groups, streamed = [], models.replies

    def recorded(systems, *rest):
        groups.append([system.card.system for system in systems])
        return streamed(systems, *rest)

    monkeypatch.setattr(models, "replies", recorded)
    page = opened("compare", corpus="town", speaker=town.newcomers[0], query="hello")
    assert groups[-1] == ["voice"]
    assert f"It runs on {Path(tiny_lm).name}." in words(page)
    assert words(page).count(Path(tiny_lm).name) == 1
    assert "Reads their 4 replies, their friends, earlier turns" in words(page)
    button(page, "Pin").click().run()
    (case,) = map(pins.read, pins.pinned("town"))
    persona = load_system(town, "voice", lm=tiny_lm).persona(town.newcomer(town.newcomers[0]))
    assert [a.text for a in case.answers if a.system == "voice"] == [persona.reply("hello")]
    assert sum(f"--lm={tiny_lm}" in command for command in figure.commands(case)) == 1


def test_what_if_lets_one_hear_an_edit_to_voice(town, tiny_lm, launch):
    launch(lm=tiny_lm)
    view = {"system": "voice", "support": "hi => ahoy", "friends": "[]", "query": "hello"}
    page, voice = opened("what_if", corpus="town", **view), load_system(town, "voice", lm=tiny_lm)
    edited = voice.persona(Newcomer((Pair("hi", "ahoy"),)))
    assert replies(page)[1] == spaced(edited.reply("hello"))
