"""The first screen: its replies, its findings, its downloads, and whom it opens on."""

import re
import sys
import threading
from html import unescape

import networkx as nx
import pytest

from app.widgets import downloading, verdicts
from core import download
from core.analysis.cases import typical_newcomer
from core.cli.app import Launch
from core.errors import UserError
from core.evaluation import results
from core.evaluation.seeds import pooled
from core.importing import classics, sources
from core.importing.synthetic import synthetic
from core.wording import speaker_name
from friendshot import load_corpus, load_system
from tests.app.pages import button, opened, words
from tests.support import train


def launch(monkeypatch, **fields):
    arguments = Launch(**fields).arguments()
    monkeypatch.setattr(sys, "argv", ["main.py", *arguments[arguments.index("--") + 1 :]])


def replies(page):
    """The text on each finished card, by its system."""
    html = "".join(element.proto.body for element in page.get("html"))
    card = r'(?s)data-system="([^"]+)" aria-busy="false".*?"fs-response"><bdi>(.*?)</bdi>'
    return {system: unescape(reply) for system, reply in re.findall(card, html)}


@pytest.fixture
def network(monkeypatch):
    """Downloads that wait for `open`, and fail while `is_down`. `fetched` lists the models."""

    class Network:
        open, is_down = threading.Event(), False
        fetched = []  # noqa: RUF012

    def wait():
        Network.open.wait(60)
        if Network.is_down:
            raise UserError("The network is down.")

    def plays():
        wait()
        return synthetic(speakers=48, pairs=1200)

    monkeypatch.setattr(download, "download", lambda model: wait() or Network.fetched.append(model))
    monkeypatch.setattr(download, "is_here", Network.fetched.__contains__)
    monkeypatch.setitem(sources.BUILT_IN, classics.NAME, plays)
    monkeypatch.setattr(downloading, "_downloads", {})
    return Network


def test_each_card_has_its_systems_own_reply_to_the_visitors_question(tiny_lm, monkeypatch):
    launch(monkeypatch, lm=tiny_lm)
    corpus, question = load_corpus("chitchat"), "Where do you live?"
    page = opened("explore", corpus="chitchat", backbone="small", query=question)
    newcomer = corpus.newcomer(page.selectbox("speaker").value)
    systems = {name: load_system(corpus, name) for name in ("transformer", "pcm-ta")}
    systems["voice"] = load_system(corpus, "voice", lm=tiny_lm)
    assert replies(page) == {s: systems[s].persona(newcomer).reply(question) for s in systems}
    page.selectbox("speaker").set_value(corpus.handle(corpus.newcomers[1])).run()
    assert page.text_input("query").value == question


def test_it_opens_on_what_is_there_while_the_downloads_run_and_then_leads_on(
    home, network, monkeypatch
):
    launch(monkeypatch, setup=True)
    page = opened("explore", corpus="town")
    assert list(replies(page)) == ["retrieve-own"] and "PCM+TA is not trained" in words(page)
    assert "0 MB of 1.0 GB" in words(page)

    network.is_down = True
    network.open.set()
    downloading._downloads[download.VOICE_MODEL].join()
    assert "The network is down." in words(page.run()) and replies(page)
    network.is_down = False
    assert not network.fetched  # it does not try again by itself
    button(page, "Try again (1.0 GB)").click().run()
    downloading._downloads[download.VOICE_MODEL].join()
    assert network.fetched == [download.DEFAULT_MODEL, download.VOICE_MODEL]
    assert page.run().selectbox("corpus").value == "town"
    button(page, "The classic plays are here").click().run()
    assert page.selectbox("corpus").value == "classics" and "probably read" in words(page)


def test_it_opens_on_the_classics_only_with_the_model_that_their_systems_need(
    home, network, monkeypatch
):
    network.open.set()
    load_corpus("classics")
    assert opened("results").selectbox("corpus").value == "chitchat"
    network.fetched.append(download.DEFAULT_MODEL)
    assert opened("results").selectbox("corpus").value == "classics"


def test_a_corpus_with_only_heads_opens_on_them_even_without_the_usual_model(
    home, town, tiny_lm, monkeypatch
):
    for name in ("transformer-head", "pcm-ta-head"):
        train(town, name, lm=tiny_lm)
    launch(monkeypatch, lm=tiny_lm)
    monkeypatch.setattr(download, "is_here", lambda model: model == tiny_lm)
    page = opened("explore", corpus="town")
    assert list(replies(page)) == ["transformer-head", "pcm-ta-head", "voice"]
    page.selectbox("backbone").set_value("small").run()
    assert list(replies(page)) == ["voice"] and "needs the pretrained backbone" in words(page)


def test_the_first_screen_gives_the_same_verdicts_as_results():
    view = {"corpus": "chitchat", "backbone": "small"}
    first_screen, scores = words(opened("explore", **view)), words(opened("results", **view))
    chitchat = pooled(results.load("chitchat")).on("small")
    assert verdicts.method(chitchat).evidence in first_screen
    for verdict in (verdicts.friends(chitchat), verdicts.likeness(chitchat)):
        assert verdict.evidence in first_screen and verdict.evidence in scores
    assert "a personalized conversation model (PCM) with a task aggregator (TA)" in first_screen


def test_the_first_speaker_has_a_newcomer_nearby_unless_classics_names_one(town, monkeypatch):
    near = nx.single_source_shortest_path_length(town.network(), typical_newcomer(town), 2)
    assert sum(town.role(speaker) in ("test", "validation") for speaker in near) > 1
    other = next(speaker for speaker in town.newcomers if speaker != typical_newcomer(town))
    monkeypatch.setattr(classics, "FIRST_SPEAKER", other)
    assert typical_newcomer(town) == other


def test_a_play_reads_as_a_play_and_other_brackets_stay():
    assert speaker_name("plays", "Evan (Mary Price)") == "Evan in “Mary Price”"
    assert speaker_name("classics", "Lord (Henry IV, Part I)-2") == "Lord-2 in “Henry IV, Part I”"
    assert speaker_name("plays", "calm-owl-12") == "calm-owl-12"
    assert speaker_name("club", "Ada (work)") == "Ada (work)"


def test_a_page_of_the_tour_ends_with_a_link_to_the_next():
    page = opened("results", corpus="chitchat", backbone="small")
    assert page.get("page_link")[-1].proto.page == "what_if"
