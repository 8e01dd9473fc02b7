"""A system's reply as a card, and a group of cards in the order of their ranks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal

from app import glossary
from app.widgets import colours
from core.analysis import figure, standings
from core.analysis.cases import Answer
from core.analysis.marks import Mark
from core.evaluation import plan
from core.evaluation.result import Result
from core.evaluation.results import Results
from core.systems.condition import Condition
from core.systems.recipe import HEAD_MARK, OUTSIDE, PAST_THE_PAPER, RETRIEVERS, Recipe
from core.systems.recipes import plain_label, recipe_of, title
from core.wording import counted, listing

_DIGITS = 2  # of one reply's bits per byte


@dataclass
class Card:
    label: str
    name: str
    scores: Result | None  # over all newcomers
    stored_bits: float | None = None  # per byte of this real reply, when the system was scored
    state: Literal["busy", "done", "stored", "missing"] = "busy"
    body: str = ""  # HTML
    answer: Answer | None = None  # once its reply is whole
    source: str = ""  # its language model or its checkpoint, where that needs saying

    @property
    def bits(self) -> float | None:
        """Per byte, of the real reply."""
        return self.answer.bits_per_byte if self.answer else None

    def overall(self, metric: str) -> float | None:
        return self.scores.value(metric) if self.scores and metric in self.scores.metrics else None


def name(results: Results, label: str) -> str:
    """A system's name without its backbone or language model, which its card says elsewhere."""
    named = title(label) if recipe_of(label).takes_any_lm else results.name(label)
    return named.replace(HEAD_MARK, "")


def _places(cards: Sequence[Card]) -> dict[str, int]:
    """By how well each predicted the real reply. Empty until all have answered."""
    if any(card.state == "busy" for card in cards):
        return {}
    return standings.places({c.label: c.bits for c in cards if c.bits is not None}, _DIGITS)


def in_order(cards: Sequence[Card]) -> list[Card]:
    """Best first. Until they are ranked, they stand where their stored scores would put them."""
    ranked = bool(_places(cards))

    def bits(card: Card) -> float:
        return (card.bits if ranked else card.stored_bits or card.overall("bpb")) or math.inf

    return sorted(cards, key=bits)


def grid(cards: Sequence[Card], shots: int) -> str:
    """HTML for the cards, in their order. `shots` is the size of the speaker's support set."""
    ranks, drawn, first_to_say = _places(cards), [], dict[str, Card]()
    for card in in_order(cards):
        first = first_to_say.setdefault(card.answer.text, card) if card.answer else card
        repeat = "" if first is card else f"The same reply as {first.name}."
        drawn.append(_card(card, shots, repeat, _prediction(card, ranks)))
    return f'<div class="fs-cards">{"".join(drawn)}</div>'


def ranking(cards: Sequence[Card], has_real_reply: bool) -> str:
    """Which of these cards predicted the real reply best, and what their order means."""
    if not has_real_reply:
        order = "the cards stand in the order of their bits per byte over all newcomers, best first"
        is_scored = any(card.overall("bpb") for card in cards)
        return f"There is no real reply to predict, so {order}." if is_scored else ""
    if any(card.state == "busy" for card in cards):
        return "Answering…"
    if len(ranks := _places(cards)) < 2:
        return ""
    best = [card for card in cards if ranks.get(card.label) == 1]
    sentence = f"{listing([card.name for card in best])} predicted this real reply best."
    ours = next((card for card in cards if is_the_papers(card.label) and card.label in ranks), None)
    if ours and ours not in best:
        sentence += f" {ours.name} came {_place(ours.label, ranks)}."
    return (
        f"{sentence} The cards are ranked by how likely each system found the speaker's real "
        "words, not by the reply that it wrote."
    )


def body(reply: Sequence[Mark], attribution: Sequence[Mark] = ()) -> str:
    own = f'<p class="fs-small">By its own memory:</p><p>{figure.marked(attribution)}</p>'
    return f'<p class="fs-reply">{figure.marked(reply)}</p>' + (own if attribution else "")


def _place(label: str, ranks: Mapping[str, int]) -> str:
    """As in "2nd of 9", or "joint 4th of 9"."""
    rank = ranks[label]
    suffix = (
        "th" if rank % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(rank % 10, "th")
    )
    joint = "joint " if [*ranks.values()].count(rank) > 1 else ""
    return f"{joint}{rank}{suffix} of {len(ranks)}"


def is_the_papers(label: str) -> bool:
    return Condition.parse(plain_label(label)).system == plan.OURS


def _card(card: Card, shots: int, repeat: str, prediction: str) -> str:
    recipe = recipe_of(card.label)
    heading = escape(card.name) if recipe.group == OUTSIDE else glossary.glossed(card.name)
    badge = ""
    if is_the_papers(card.label):
        badge = '<span class="fs-badge fs-paper">The paper\'s method</span>'
    elif recipe.group in (PAST_THE_PAPER, RETRIEVERS):
        badge = '<span class="fs-badge">Not in the paper</span>'
    summary = recipe_of(plain_label(card.label)).summary  # a head's adds a technical sentence
    facts = {"Reads": _inputs(recipe, shots), "Predicted the real reply": prediction}
    rows = "".join(
        f"<dt>{fact}</dt><dd>{value}</dd>"
        for fact, value in (facts | _overall(card)).items()
        if value
    )
    return (
        f'<article class="fs-card" data-system="{card.label}" data-state="{card.state}" '
        f'style="--system:{colours.of(card.label)}"><header><h3>{heading}</h3>{badge}</header>'
        f'<p class="fs-small">{glossary.glossed(summary)} {escape(card.source)}</p>'
        f'<div class="fs-said">{card.body}</div>'
        f'<p class="fs-small">{escape(repeat)}</p><dl>{rows}</dl></article>'
    )


def _inputs(recipe: Recipe, shots: int) -> str:
    """HTML for what a system is given beside the message."""
    given = {
        f"their {counted(shots, 'reply', 'replies')}": recipe.adaptation,
        "their friends": recipe.uses_friends,
        glossary.marked("earlier turns", "earlier turns"): recipe.earlier_turns,
    }
    return ", ".join(what for what, used in given.items() if used) or "nothing about the speaker"


def _prediction(card: Card, ranks: Mapping[str, int]) -> str:
    if card.bits is None:
        return ""
    bound = glossary.marked("≤", "≤") + " " if recipe_of(card.label).bound else ""
    bits = f"{bound}{card.bits:.{_DIGITS}f} {glossary.marked('bits per byte', 'bpb')}"
    return f"<b>{_place(card.label, ranks)}</b> · {bits}" if len(ranks) > 1 else bits


def _overall(card: Card) -> dict[str, str]:
    if (match := card.overall("style_match")) is None:
        return {}
    bar = f'<span class="fs-bar" style="--share:{match:.0%}"></span>'
    label = glossary.marked("Sounds like the speaker", "style_match")
    return {label: f"{bar}<b>{match:.0%}</b> over all newcomers"}
