"""Draws the Compare page's cards, each with one system's reply, in the order of their ranks."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from statistics import median_low
from time import monotonic

import streamlit as st

from app import glossary
from app.comparison import Comparison, ReplyCard
from app.terms import IN_PLAIN_WORDS
from app.widgets import colours, controls, text
from core.analysis import figure, standings
from core.systems.condition import Condition
from core.systems.recipe import OUTSIDE, PAST_THE_PAPER, RETRIEVERS
from core.systems.recipes import plain_label, recipe_of
from core.wording import counted, listing

_DIGITS = 2  # of one reply's bits per byte
_SAME_TEXT = 0.1  # two tokenizers may cut a reply this share apart, and still be ranked together
_REDRAW = 0.4  # seconds between two drawings of growing replies, as the browser shares the cores


class Grid:
    """Cards that are ranked against each other, in one place on the page.

    Opening another group runs the whole page again. So if a grid's message and settings are those
    of the last run, it shows that run's finished cards meanwhile, and does not blank them.
    """

    def __init__(self, comparison: Comparison, labels: Sequence[str]) -> None:
        self.cards = [comparison.blank_card(label) for label in labels]
        self._comparison, self._slot = comparison, st.empty()
        self._drawn_html, self._drawn_at = "", 0.0
        self._state_key = f"cards of {labels[0]}"
        self._speaker = comparison.corpus.name, comparison.speaker
        self._request = labels, comparison.pair, comparison.sampling
        speaker, request, html = st.session_state.get(self._state_key, (None, None, ""))
        self.is_new_speaker = speaker != self._speaker
        self._is_as_before = (speaker, request) == (self._speaker, self._request)
        self._draw(html if self._is_as_before else self._html())

    def draw_progress(self, now: bool = False) -> None:
        """Draw the replies so far, unless they were drawn a moment ago and it is not for `now`."""
        if not self._is_as_before and (now or monotonic() > self._drawn_at + _REDRAW):
            self._draw(self._html())

    def draw_finished(self) -> None:
        """Draw the finished cards, and remember them for the page's next run."""
        self._draw(self._html())
        st.session_state[self._state_key] = self._speaker, self._request, self._drawn_html

    def _draw(self, html: str) -> None:
        if html != self._drawn_html:
            self._slot.html(html)
            self._drawn_html, self._drawn_at = html, monotonic()

    def _html(self) -> str:
        order = ranking(self.cards, has_real_reply=bool(self._comparison.pair.response))
        sentence = f'<p class="fs-order">{glossary.glossed(order)}</p>'
        return sentence + cards_html(self.cards, len(self._comparison.newcomer.support))


def in_order(cards: Sequence[ReplyCard]) -> list[ReplyCard]:
    """Sort cards best first. Until all have answered, their stored scores decide the order."""
    ranks = _ranks(cards)

    def bits(card: ReplyCard) -> float:
        if ranks:
            return card.bits if card.bits and card.label in ranks else math.inf
        return card.stored_bits or card.overall("bpb") or math.inf

    return sorted(cards, key=bits)


def cards_html(cards: Sequence[ReplyCard], shots: int) -> str:
    """HTML for the cards, best first. `shots` is the size of the speaker's support set."""
    ranks, drawn, first_to_say = _ranks(cards), [], dict[str, ReplyCard]()
    for card in in_order(cards):
        first = first_to_say.setdefault(card.answer.text, card) if card.answer else card
        repeat = "" if first is card else f"The same reply as {first.name}."
        drawn.append(_card_html(card, shots, repeat, _prediction(card, cards, ranks)))
    return f'<div class="fs-cards">{"".join(drawn)}</div>'


def ranking(cards: Sequence[ReplyCard], has_real_reply: bool) -> str:
    """Sentences on which card predicted the real reply best, and on what their order means."""
    if not has_real_reply:
        order = "the cards stand in the order of their bits per byte over all newcomers, best first"
        is_scored = any(card.overall("bpb") for card in cards)
        return f"There is no real reply to predict, so {order}." if is_scored else ""
    if any(card.state == "busy" for card in cards):
        return "Answering…"
    if len(ranks := _ranks(cards)) < 2:
        return ""
    best = [card for card in cards if ranks.get(card.label) == 1]
    sentence = f"{listing([card.name for card in best])} predicted this real reply best."
    papers = next((card for card in cards if card.is_papers_method and card.label in ranks), None)
    if papers and papers not in best:
        sentence += f" {papers.name} came {_rank_in_words(papers.label, ranks)}."
    if unranked := [c.name for c in cards if c.bits is not None and c.label not in ranks]:
        sentence += f" That leaves out {listing(unranked)}, tested on another length of it."
    return (
        f"{sentence} The cards are ranked by how likely each system found the speaker's real "
        "words, not by the reply that it wrote."
    )


def _ranks(cards: Sequence[ReplyCard]) -> dict[str, int]:
    """Each label's rank by how well it predicted the real reply. Empty until all have answered.

    A reply's first words cost the most, so a system that scored more or less of it has no rank.
    """
    bits = {card.label: card.bits for card in cards if card.bits is not None}
    if not bits or any(card.state == "busy" for card in cards):
        return {}
    sizes = {card.label: card.scored_bytes for card in cards if card.label in bits}
    usual = median_low(sizes.values())
    alike = (label for label in bits if math.isclose(sizes[label], usual, rel_tol=_SAME_TEXT))
    return standings.places({label: bits[label] for label in alike}, _DIGITS)


def _rank_in_words(label: str, ranks: Mapping[str, int]) -> str:
    """A system's rank, as in "2nd of 9" or "joint 4th of 9"."""
    rank = ranks[label]
    suffix = (
        "th" if rank % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(rank % 10, "th")
    )
    joint = "joint " if [*ranks.values()].count(rank) > 1 else ""
    return f"{joint}{rank}{suffix} of {len(ranks)}"


def _card_html(card: ReplyCard, shots: int, repeat: str, prediction: str) -> str:
    recipe = recipe_of(card.label)
    heading = escape(card.name) if recipe.group == OUTSIDE else glossary.glossed(card.name)
    system = Condition.parse(plain_label(card.label)).system  # a head's summary is more technical
    summary = IN_PLAIN_WORDS.get(system) or recipe_of(system).summary
    facts = {"Reads": _inputs(card, shots), "Predicted the real reply": prediction}
    rows = "".join(
        f"<dt>{fact}</dt><dd>{value}</dd>"
        for fact, value in (facts | _style_match(card)).items()
        if value
    )
    return (
        f'<article class="fs-card" data-system="{card.label}" data-state="{card.state}" '
        f'style="--system:{colours.of(card.label)}"><header><h3>{heading}</h3>{_badge(card)}'
        f'</header><p class="fs-small">{glossary.glossed(summary)} {escape(_source(card))}</p>'
        f'<div class="fs-said">{_reply_html(card)}</div>'
        f'<p class="fs-small">{escape(repeat)}</p><dl>{rows}</dl></article>'
    )


def _badge(card: ReplyCard) -> str:
    """HTML that tells the paper's method, and the systems that the paper lacks, from the rest."""
    recipe = recipe_of(card.label)
    if card.is_papers_method:
        return '<span class="fs-badge fs-paper">The paper\'s method</span>'
    if recipe.code:
        return '<span class="fs-badge">Plug-in</span>'
    if recipe.group in (PAST_THE_PAPER, RETRIEVERS):
        return '<span class="fs-badge">Not in the paper</span>'
    return ""


def _source(card: ReplyCard) -> str:
    """Sentences on the language model that a system runs on, and on weights that aren't bundled."""
    if not (system := card.system):
        return ""
    model = system.language_model and f"It runs on {text.model_name(system.language_model)}."
    return model if system.bundled else f"{model} {controls.origin(system)}"


def _reply_html(card: ReplyCard) -> str:
    """HTML for a card's reply so far, or for the reason that it has none."""
    remedy = text.with_code(card.remedy)
    if card.reply is None:
        return f'<p class="fs-small">{remedy}</p>' if card.remedy else ""
    html = f'<p class="fs-reply">{figure.marked(card.reply)}</p>'
    if card.attribution:
        html += (
            f'<p class="fs-small">By its own memory:</p><p>{figure.marked(card.attribution)}</p>'
        )
    if card.state == "stored":
        summary = "<summary>This reply is a stored one. Why?</summary>"
        html += f'<details class="fs-small">{summary}{remedy}</details>'
    return html


def _inputs(card: ReplyCard, shots: int) -> str:
    """HTML for what a system reads beside the message, and how much of that if not all."""
    recipe, cut = recipe_of(card.label), ""
    if card.share_read < 0.5:  # a stored reply's share is a low estimate, and proves only that much
        part = "end" if card.state == "stored" else f"last {max(1, int(100 * card.share_read))}%"
        cut = f"<b>only the {part} of the message</b>"
    elif card.share_read < 1 and card.state != "stored":
        cut = f"the last {int(100 * card.share_read)}% of the message"
    if recipe.group == OUTSIDE:  # what else it reads is unknown
        return cut
    given = {
        f"their {counted(shots, 'reply', 'replies')}": recipe.adaptation,
        "their friends": recipe.uses_friends,
        glossary.marked("earlier turns", "earlier turns"): recipe.earlier_turns,
    }
    read = ", ".join(what for what, used in given.items() if used) or "nothing about the speaker"
    return f"{cut}; {read}" if cut else read


def _prediction(card: ReplyCard, cards: Sequence[ReplyCard], ranks: Mapping[str, int]) -> str:
    """HTML for a card's bits per byte on the real reply, and its rank by them among `cards`."""
    if card.bits is None:
        return ""
    bound = glossary.marked("≤", "≤") + " " if recipe_of(card.label).bound else ""
    bits = f"{bound}{card.bits:.{_DIGITS}f} {glossary.marked('bits per byte', 'bpb')}"
    if ranks and card.label not in ranks:
        ranked = next(other for other in cards if other.label in ranks)
        amount = "more" if card.scored_bytes > ranked.scored_bytes else "less"
        reason = f"It was tested on {amount} of this long reply than the ranked cards."
        return f"<b>unranked</b> · {bits}. {reason}"
    return f"<b>{_rank_in_words(card.label, ranks)}</b> · {bits}" if len(ranks) > 1 else bits


def _style_match(card: ReplyCard) -> dict[str, str]:
    """A card's row on its style match over all test newcomers, as HTML by its heading."""
    if (match := card.overall("style_match")) is None:
        return {}
    bar = f'<span class="fs-bar" style="--share:{match:.0%}"></span>'
    label = glossary.marked("Sounds like the speaker", "style_match")
    return {label: f"{bar}<b>{match:.0%}</b> over all newcomers"}
