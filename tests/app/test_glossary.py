import re
from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app import glossary
from app.terms import SECTIONS
from core.evaluation.metrics import METRICS
from core.systems.recipes import RECIPES, listed
from tests.support import ROOT

TERMS = [term for section in SECTIONS.values() for term in section]


def marked_words(text):
    return re.findall(r'class="fs-term"[^>]*>([^<]*)<', glossary.glossed(text))


def test_the_manual_has_the_same_glossary():
    page = (ROOT / "docs" / "glossary.md").read_text("utf-8")
    assert page == glossary.manual(), "run: python -m app.glossary > docs/glossary.md"


def test_every_metric_says_which_way_is_better():
    for metric, facts in METRICS.items():
        assert glossary.meaning(metric) == glossary.meaning(facts.title)
        assert re.search("(Higher|Lower|Neither way) is better", glossary.meaning(metric))
    assert "Lower is better" in glossary.meaning("perplexity")


def test_every_system_is_explained_by_its_recipe_under_any_label():
    for system in listed():
        assert RECIPES[system].summary in glossary.meaning(system)
    assert glossary.meaning("pcm-ta-head:seed1@strangers") == glossary.meaning("PCM+TA")
    with pytest.raises(KeyError):
        glossary.meaning("no such term")


def test_no_spelling_has_two_meanings():
    for term in TERMS:
        for spelling in (term.name, *term.spellings):
            assert glossary.meaning(spelling) == term.meaning
        assert "`" not in term.meaning  # it would open a command inside a tooltip


def test_a_sentence_marks_each_term_once_and_by_its_longest_name():
    sentence = "Newcomers: PCM+TA has lower perplexity ▲ than PCM+TA on a newcomer, by Eq. 1."
    assert marked_words(sentence) == ["Newcomers", "PCM+TA", "perplexity", "▲", "Eq. 1"]
    assert marked_words("Run `friendshot train --seed 1` over my head, Renata.") == []
    assert marked_words("head") == ["head"]


@given(st.lists(st.sampled_from(["nats", " ", "<b>", "&", '"', "`", "γ-c", "İ", "x"])).map("".join))
def test_glossing_keeps_the_text_and_adds_no_markup_of_its_own(text):
    bare = re.sub(r'<span class="fs-term"[^>]*>|</span>', "", glossary.glossed(text))
    assert "<" not in bare
    assert unescape(bare) == text
