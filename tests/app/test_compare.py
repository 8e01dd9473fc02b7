"""Compare says which system does best, and answers exactly what it shows."""

import re
import signal

import pytest
from playwright.sync_api import expect

from app import models, resources
from app.comparison import Comparison, ReplyCard
from app.widgets import cards, verdicts
from core.analysis import pins
from core.analysis.cases import Answer, Catalogue
from core.analysis.marks import Mark, Overlaps
from core.data.corpus import Newcomer, Pair
from core.evaluation.results import Results
from core.importing.sources import load_corpus
from core.settings import Sampling
from core.systems.loading import load_system
from core.systems.persona import Diverged
from core.systems.recipes import recipe
from tests.app.pages import html, opened, words
from tests.browsing import settled
from tests.support import train

pytestmark = pytest.mark.xdist_group("browser")


def test_the_page_opens_with_who_sounds_most_like_the_speaker_and_marks_the_papers_method():
    said = words(opened("compare", corpus="chitchat", backbone="small"))
    likeness = verdicts.likeness(resources.pooled(resources.results("chitchat"), "small"))
    assert said.index(f"{likeness.question} {likeness.answer}") < said.index("Real reply")
    assert "PCM+TA The paper's method" in said and "predicted this real reply best" in said


def test_the_first_cards_say_what_each_system_does_without_the_papers_jargon():
    page = opened("compare", corpus="chitchat", backbone="small")
    first_cards = words(page).rpartition("over all newcomers")[0]  # which ends a card
    assert "Learning from My Friends" in first_cards and first_cards.count("Reads") >= 9
    assert not re.findall(r"MAML|GRU|node2vec|latent|prior|decoder|Table 1|query", first_cards)


def test_a_missing_model_is_offered_once_and_above_the_cards_that_need_it():
    said = words(opened("compare", corpus="chitchat", backbone="small", query="Hi"))
    assert said.count("Voice needs") == 1 and said.index("Voice needs") < said.index("Reads")


def test_cards_are_ranked_by_the_real_reply_and_equal_figures_share_a_place():
    bits = {"transformer": 1.7, "random": None, "pcm-ta": 1.501, "paml": 1.499, "voice": 1.2}
    group = [
        ReplyCard(s, recipe(s).name, state="done", answer=Answer(s, s, "", None, (Mark(s),), b))
        for s, b in bits.items()
    ]
    drawn = cards.cards_html(group, 10)
    order = ["voice", "paml", "pcm-ta", "transformer", "random"]
    assert re.findall('data-system="(.*?)"', drawn) == order
    assert re.findall(r"<b>([^<]*) of 4</b>", drawn) == ["1st", "joint 2nd", "joint 2nd", "4th"]
    assert drawn.count("The paper's method</span>") == 1
    said = cards.ranking(group, has_real_reply=True)
    assert said.startswith("Voice predicted this real reply best. PCM+TA came joint 2nd of 4.")


def test_a_system_that_scored_more_of_a_long_reply_is_not_ranked():
    scored = {"mine": (1.1, 900), "pcm-ta": (1.5, 200), "voice": (1.3, 190)}
    group = [
        ReplyCard(
            s, s, scored_bytes=size, state="done", answer=Answer(s, s, "", None, (Mark(s),), bits)
        )
        for s, (bits, size) in scored.items()
    ]
    drawn = cards.cards_html(group, 10)
    assert re.findall('data-system="(.*?)"', drawn) == ["voice", "pcm-ta", "mine"]
    assert re.findall(r"<b>([^<]*) of 2</b>", drawn) == ["1st", "2nd"]
    assert drawn.count("unranked") == drawn.count("tested on more of this long reply") == 1
    assert "That leaves out mine, " in cards.ranking(group, has_real_reply=True)


def test_no_word_is_credited_to_a_history_that_the_system_never_reads():
    corpus = load_corpus("chitchat")
    newcomer = corpus.newcomer(next(s for s in corpus.newcomers if corpus.friends(s)))
    pairs = [*newcomer.support, *corpus.history(newcomer.friends[0])[-40:]]
    marker, reply = Overlaps(corpus, newcomer), " ".join(pair.response for pair in pairs)
    kinds = {
        system: {mark.kind for mark in marker(reply, "", recipe(system))} - {""}
        for system in ("transformer", "paml", "retrieve-friends", "pcm-ta")
    }
    assert list(kinds.values()) == [set(), {"own"}, {"friend"}, {"own", "friend"}]


@pytest.mark.parametrize("source", ["query", "own"])
def test_no_word_is_credited_to_the_part_of_a_long_text_that_was_cut(source):
    corpus, filler = load_corpus("chitchat"), " and so on," * 40
    system, reply = load_system(corpus, "paml"), "giraffe or walrus"
    # A model reads the end of a long message, and the start of a long reply.
    query = f"walrus{filler} giraffe" if source == "query" else "Hi"
    said = f"giraffe{filler} walrus" if source == "own" else "Hello"
    marks = models.marks(system, Newcomer((Pair("Hi", said),)), query, reply, 1)
    assert [(mark.text, mark.kind) for mark in marks if mark.kind] == [("giraffe", source)]


def test_voice_is_credited_with_all_of_a_message_that_fits_its_context(town, tiny_lm):
    voice, newcomer = load_system(town, "voice", lm=tiny_lm), town.newcomer(town.newcomers[0])
    short, long = (Pair("walrus" + " and so on" * times, "") for times in (1, 100))
    assert voice.as_read(newcomer, short).query == short.query
    read = voice.as_read(newcomer, long).query
    assert read and long.query.endswith(read) and "walrus" not in read


def test_a_stored_reply_is_not_credited_to_the_start_of_a_long_message():
    corpus = load_corpus("chitchat")
    catalogue, credited = Catalogue(corpus, resources.results("chitchat")), 0
    system = load_system(corpus, "paml")
    for row, pair in enumerate(catalogue.pairs):
        if len(pair.query) > 400:
            (answer,) = catalogue.case(row, ["paml"]).answers
            (example,) = system.encode([pair], [])
            read = system.model.backbone.tokenizer.decode(example.source).lower()
            shared = [mark.text.lower() for mark in answer.reply if mark.kind == "query"]
            assert all(word in read.replace("\u2019", "'") for word in shared)
            credited += len(shared)
    assert credited


def test_a_card_says_how_much_of_a_long_message_its_system_read(town, trained_run):
    unspaced = "\u4f60\u597d" * 300
    said = words(opened("compare", corpus="town", query=unspaced, retrieval="True"))
    assert len(re.findall(r"only the last \d% of the message", said)) == 1  # retrieval reads all
    assert "only the last" not in words(opened("compare", corpus="town", query="Hi"))


def test_a_group_answers_only_once_it_is_opened(town, trained_run, monkeypatch):
    answered, replies = [], models.replies

    def recorded(systems, *rest):
        answered.extend(system.card.system for system in systems)
        return replies(systems, *rest)

    monkeypatch.setattr(models, "replies", recorded)
    page = opened("compare", corpus="town")
    assert "pcm-ta" in answered and "random" not in answered and "Random" not in words(page)
    assert "Random reply" in words(opened("compare", corpus="town", retrieval="True"))


def test_a_system_has_one_card_until_its_other_runs_are_asked_for(home, town):
    for weight in (0, 1, 2):
        train(town, tag=f"ns_weight{weight}", ns_weight=weight)

    def shown(**view):
        return re.findall('data-system="(.*?)"', html(opened("compare", corpus="town", **view)))

    assert shown() == ["pcm-ta"]
    assert len(set(shown(seeds="True"))) == 3


def test_a_failure_in_a_batch_costs_only_its_own_card(town, trained_run, monkeypatch):
    replies = models.replies

    def diverging(systems, *rest):
        if any(system.card.system == "pcm-ta" for system in systems):
            raise Diverged
        return replies(systems, *rest)

    monkeypatch.setattr(models, "replies", diverging)
    nothing = Results("town")
    comparison = Comparison(town, town.newcomers[0], Pair("Hi", ""), Sampling(), nothing, nothing)
    batch = [ReplyCard(label, label) for label in ("pcm-ta", "random")]
    list(comparison.generate(batch))
    assert [card.state for card in batch] == ["missing", "done"]
    assert "diverged" in batch[0].remedy


def test_the_cards_answer_what_the_page_shows_though_the_server_is_slow(page, server):
    corpus = load_corpus("chitchat")
    speaker, real = next(
        (s, pair) for s in corpus.newcomers for pair in corpus.held_out(s)[:1] if pair.context
    )
    page.goto(f"/compare?corpus=chitchat&speaker={speaker}&message=0")
    box, shown = page.get_by_role("textbox", name="Message to"), page.locator(".fs-real .fs-query")
    turns = page.locator(".fs-real li")
    expect(turns).to_have_text(list(real.context))

    def send_while_stalled(*messages):
        settled(page)
        server.process.send_signal(signal.SIGSTOP)
        try:
            for message in messages:
                box.fill(message)
                box.press("Enter")
        finally:
            server.process.send_signal(signal.SIGCONT)

    send_while_stalled("first try", "second try")
    expect(shown).to_have_text("second try")
    settled(page)
    expect(turns).to_have_count(0)
    page.get_by_role("button", name="Pin").click()
    expect(page.get_by_text("Pinned.")).to_be_visible()
    (path,) = pins.pinned("chitchat")
    pinned = pins.read(path).pair
    path.unlink()
    assert (pinned.query, pinned.context) == ("second try", ())

    for emptied in ("", "  "):  # the second time, the cards already answer the real message
        send_while_stalled(emptied)
        expect(box).to_have_value(real.query)
        expect(shown).to_have_text(real.query)
        expect(turns).to_have_text(list(real.context))

    page.get_by_role("button", name="More", exact=True).click()
    page.get_by_role("textbox", name="Earlier turns").fill("my own turn")
    page.keyboard.press("Control+Enter")
    expect(turns).to_have_text(["my own turn"])
    page.keyboard.press("Escape")
    send_while_stalled("third try")
    expect(shown).to_have_text("third try")
    expect(turns).to_have_text(["my own turn"])
