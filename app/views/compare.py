"""Compare: the systems' replies to one message, side by side, and which system does best."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic

import streamlit as st

from app import access, glossary, link, models, resources, selection
from app.widgets import cards, controls, downloading, keeping, text, verdicts
from app.widgets.cards import Card
from core.analysis import figure
from core.analysis.cases import Answer, Case
from core.analysis.marks import Mark, Overlaps, attributed
from core.data.corpus import Corpus, Pair
from core.data.split import CONTEXT_TURNS
from core.errors import NotDownloaded, Unusable, UserError
from core.evaluation.metrics import bits_per_byte
from core.evaluation.results import Results
from core.evaluation.trace import later_replies
from core.settings import Sampling
from core.systems.loading import trained_systems, with_other_runs
from core.systems.outside import Live
from core.systems.recipe import (
    ABLATIONS,
    CONTEXT_MODELS,
    OUTSIDE,
    PAST_THE_PAPER,
    RETRIEVERS,
    TABLE_1,
)
from core.systems.recipes import listed, plain_label, recipe_of
from core.systems.system import System
from core.wording import counted
from core.workspace.runs import own_runs

_EARLIER = 8000  # characters that can be typed as earlier turns
_REDRAW = 0.4  # seconds between two drawings of streaming cards, as the browser shares the cores
_WEIGHTS_GONE = "Its scores are stored, but its weights are not. To write new replies, train it:"
_NOT_LIVE = (
    "Only its replies to the test newcomers' held-out messages are stored. For others, start "
    "`friendshot app --system package.module:name`"
)
# The groups that answer once they are opened, each with its key in a link and its title.
_MORE = {
    PAST_THE_PAPER: ("past", "More systems that the paper lacks"),
    RETRIEVERS: ("retrieval", "Retrieval baselines, which repeat someone's real reply"),
    CONTEXT_MODELS: ("context", "Context models, which ignore who is speaking"),
    ABLATIONS: ("ablations", "Ablations: PCM+TA with a part taken out or changed"),
}


@dataclass
class _Comparison:
    corpus: Corpus
    results: Results
    scores: Results  # those of the chosen backbone, as Results shows them
    speaker: str
    pair: Pair
    sampling: Sampling
    missing: set[str] = field(default_factory=set)  # pretrained models

    @property
    def overlaps(self) -> Overlaps:
        return resources.overlaps(self.corpus, self.corpus.newcomer(self.speaker))

    def blank_card(self, label: str) -> Card:
        plain, stored = plain_label(label), self.stored(label)
        bits = stored.bits_per_byte if stored else None
        return Card(label, cards.name(self.scores, plain), self.scores.replies.get(plain), bits)

    def open(self, label: str) -> System | UserError:
        if label in self.results.outside and label not in models.live():
            return UserError(_NOT_LIVE)
        try:
            return models.system(self.corpus, label)
        except UserError as error:
            if isinstance(error, NotDownloaded):
                self.missing.add(error.model)
            return error

    def can_answer(self, label: str) -> bool:
        """Whether it has weights, or needs none, or answered this query when it was scored."""
        if label in models.live() or self.stored(label):
            return True
        return label not in self.results.outside and models.can_reply(self.corpus, label)

    def stored(self, label: str) -> Answer | None:
        """Its reply to this query when it was scored, if there is one."""
        corpus, held_out = self.corpus, self.corpus.held_out(self.speaker)
        scored = label in self.results.replies and self.speaker in corpus.newcomers
        if not (scored and self.pair in held_out):
            return None
        catalogue = resources.catalogue(corpus, self.results)
        row = catalogue.places.index((self.speaker, held_out.index(self.pair)))
        answer = catalogue.stored(row, label, self.overlaps)
        return answer if answer.sampling else None

    def fill(self, group: Sequence[Card]) -> Iterator[None]:
        """Writes these cards' replies together, and yields whenever they have grown."""
        writing: list[tuple[Card, System]] = []
        for card in group:
            if isinstance(system := self.open(card.label), UserError):
                self._without_weights(card, system)
            else:
                writing.append((card, system))
        systems, newcomer = [system for _, system in writing], self.corpus.newcomer(self.speaker)
        try:
            for replies in models.replies(systems, newcomer, self.pair, self.sampling):
                for (card, _), reply in zip(writing, replies, strict=True):
                    card.body = cards.body([Mark(reply)])
                yield
            for (card, system), reply in zip(writing, replies, strict=True):
                self._finish(card, system, reply)
        except UserError as error:
            for card, _ in writing:
                self._without_weights(card, error)

    def remedy(self, label: str, error: UserError) -> str:
        """As HTML."""
        if access.read_only() or not isinstance(error, Unusable):
            message = text.explanation(error)
            return text.with_code(message.replace("`.", "`"))  # a command gets a line of its own
        gone = label in self.results.replies and label not in trained_systems(self.corpus)
        problem = _WEIGHTS_GONE if gone else error.problem
        return f"{text.said(problem)} <code>{text.said(error.command)}</code>"

    def _finish(self, card: Card, system: System, reply: str) -> None:
        bits, attribution = _details(system, self.speaker, self.pair, reply)
        marks = tuple(self.overlaps(reply, self.pair.query, system.recipe))
        run, digest = system.run.names[0] if system.run else None, system.card.digest
        name, scored = self.results.name(card.label), self.results.origins.get(card.label)
        answer = Answer(card.label, name, digest, self.sampling, marks, bits, run)
        if isinstance(system, Live):
            sampling = replace(self.sampling, **system.unread)
            answer = replace(answer, sampling=sampling, source=system.source)
            if scored and scored.digest != digest:
                card.scores = None  # they are another version's
        elif system.recipe.takes_any_lm:
            if scored and scored.lm != system.language_model:
                card.scores, answer = None, replace(answer, name=card.name)  # another model's
            if lm := access.launch().lm:
                answer = replace(answer, lm=text.model_name(lm) if access.read_only() else lm)
        model = system.language_model and f"It runs on {text.model_name(system.language_model)}."
        card.source = model if system.bundled else f"{model} {controls.origin(system)}"
        card.state, card.answer, card.body = "done", answer, cards.body(marks, attribution)

    def _without_weights(self, card: Card, error: UserError) -> None:
        remedy = self.remedy(card.label, error)
        if answer := self.stored(card.label):
            summary = "<summary>A stored reply. To sample anew…</summary>"
            details = f'<details class="fs-small">{summary}{remedy}</details>'
            card.state, card.answer, card.body = (
                "stored",
                answer,
                cards.body(answer.reply) + details,
            )
        else:
            card.state, card.answer, card.body = (
                "missing",
                None,
                f'<p class="fs-small">{remedy}</p>',
            )


@models.cached(500)
def _details(
    system: System, speaker: str, pair: Pair, reply: str
) -> tuple[float | None, list[Mark]]:
    """The real reply's bits per byte, and a memory's account of its own reply."""
    persona = models.persona(system, system.corpus.newcomer(speaker))
    bits = None
    if pair.response and system.has_likelihood:
        (score,) = persona.score([pair])
        bits = bits_per_byte(sum(score.losses), score.bytes)
    attributions = persona.explain(pair.query, reply) if system.recipe.memory else []
    return bits, attributed(system.corpus, attributions)


class _Group:
    """Cards that are ranked against each other, in one place on the page."""

    def __init__(self, comparison: _Comparison, labels: Sequence[str]) -> None:
        self._comparison, self._slot = comparison, st.empty()
        self.cards = list(map(comparison.blank_card, labels))
        self._key, self._drawn, self._drawn_at = f"cards of {labels[0]}", "", 0.0
        self._speaker = comparison.corpus.name, comparison.speaker
        self._asked = labels, comparison.pair, comparison.sampling
        speaker, asked, html = st.session_state.get(self._key, (None, None, ""))
        self._has_adapted = speaker == self._speaker
        # Opening another group runs the page again, which must not blank and move these cards.
        self._unchanged = self._has_adapted and asked == self._asked
        self._draw(html if self._unchanged else self._html())

    def answer(self) -> None:
        # The first card need not wait until all the others have adapted to a new speaker.
        first = [c for c in self.cards if cards.is_the_papers(c.label) and not self._has_adapted][
            :1
        ]
        for together in _in_turn(first) + _in_turn(c for c in self.cards if c not in first):
            if recipe_of(together[0].label).effort.slow:
                self._show_progress()
            for _ in self._comparison.fill(together):
                if monotonic() > self._drawn_at + _REDRAW:
                    self._show_progress()
        self._draw(self._html())
        st.session_state[self._key] = self._speaker, self._asked, self._drawn

    def _show_progress(self) -> None:
        if not self._unchanged:
            self._draw(self._html())

    def _draw(self, html: str) -> None:
        if html != self._drawn:
            self._slot.html(html)
            self._drawn, self._drawn_at = html, monotonic()

    def _html(self) -> str:
        comparison = self._comparison
        shots = len(comparison.corpus.newcomer(comparison.speaker).support)
        order = cards.ranking(self.cards, bool(comparison.pair.response))
        sentence = f'<p class="fs-order">{glossary.glossed(order)}</p>'
        return sentence + cards.grid(self.cards, shots)


def _in_turn(group: Iterable[Card]) -> list[list[Card]]:
    """The cards that write together, the quickest first. Only heads gain by writing together.

    A prompt is read long before gradient steps through the language model end, so it does not wait
    for them. Voice comes last, as it has a larger model to load.
    """

    def slowness(cards_together: list[Card]) -> tuple[bool, ...]:
        recipe = recipe_of(cards_together[0].label)
        is_slow_alone = recipe.effort.slow and cards_together is not heads
        is_outside = recipe.group == OUTSIDE
        return (
            recipe.effort.slow,
            is_slow_alone,
            recipe.takes_any_lm,
            is_outside,
            recipe.takes_steps,
        )

    heads, alone = list[Card](), []
    for card in group:
        if recipe_of(card.label).shares_passes:
            heads.append(card)
        else:
            alone.append([card])
    return sorted(filter(None, [heads, *alone]), key=slowness)


def _lead(scores: Results) -> None:
    table_1 = [run for run in scores.runs(listed(TABLE_1)) if run in scores.replies]
    likeness = verdicts.likeness(scores)
    verdicts.show(likeness, verdicts.prediction(scores, table_1, "The paper's systems (Table 1)"))
    if likeness:
        newcomers = counted(next(iter(scores.replies.values())).newcomers, "test newcomer")
        caveat = selection.caveat(scores.corpus)
        text.note(f"That is over all {newcomers}, and one message proves little. {caveat}")


def _message(corpus: Corpus, speaker: str) -> Pair:
    """A real message, with its reply and its earlier turns, or a typed one, which has neither."""
    later, _ = later_replies(corpus, speaker)
    query = controls.query(later, speaker, on_pick=lambda: link.put(earlier=None))
    return next((pair for pair in later if pair.query == query), Pair(query, ""))


def _with_typed_turns(pair: Pair) -> Pair:
    usual = "\n".join(" ".join(turn.splitlines()) for turn in pair.context)
    typed = link.text("earlier", usual)
    # A browser that is behind still sends the last message's turns. Under a key of their own, they
    # can't pass for typed ones.
    key = f"turns {hash(typed)}"
    st.text_area(
        f"Earlier turns: one to a line, oldest first. The last {CONTEXT_TURNS} count.",
        typed,
        key=key,
        on_change=lambda: link.put(earlier=st.session_state[key]),
    )
    if typed == usual:
        return pair
    turns = tuple(filter(str.strip, typed.splitlines()))[-CONTEXT_TURNS:]
    return Pair(pair.query, pair.response, turns)


def _conversation(comparison: _Comparison) -> None:
    pair, real = comparison.pair, "<i>None: they never got this message.</i>"
    if pair.response:
        real = figure.marked(comparison.overlaps(pair.response, pair.query))
    earlier = ""
    if pair.context:
        turns = "".join(f"<li>{text.said(turn)}</li>" for turn in pair.context)
        summary = f"After {counted(len(pair.context), 'earlier turn')}, which only some cards read"
        earlier = (
            f'<details class="fs-small"><summary>{summary}</summary><ol>{turns}</ol></details>'
        )
    exchange = text.exchange(pair.query, f"<b>Real reply</b> {real}")
    st.html(f'<div class="fs-real">{earlier}{exchange}</div>')


def _lay_out(comparison: _Comparison) -> tuple[list[_Group], list[str]]:
    """The open groups, with blank cards, and the labels of the systems that can't answer."""
    backbone, silent = link.backbone(), list[str]()

    def answering(systems: Iterable[str]) -> list[str]:
        corpus = comparison.corpus
        offered = (s for s in systems if recipe_of(s).by_default or own_runs(corpus.name, s))
        labels = with_other_runs(corpus, offered)
        able = list(filter(comparison.can_answer, labels))
        silent.extend(label for label in labels if label not in able)
        return able

    headline, groups = models.headline_systems(backbone), []
    outside = sorted({*comparison.results.outside, *models.live()})
    if labels := answering([*outside, *headline]):
        with st.container(key="headline", gap=None):
            text.heading("Your systems, Table 1 and Voice" if outside else "Table 1 and Voice")
            groups.append(_Group(comparison, labels))
    for group, (key, title) in _MORE.items():
        if labels := answering(s for s in listed(group, backbone=backbone) if s not in headline):
            # If no system above can answer, the page opens on the first group that can.
            link.keep(key, not groups, lambda opened: opened == "True")
            box = st.expander(f"{title} ({len(labels)})", key=key, on_change="rerun")
            if box.open:
                with box:
                    groups.append(_Group(comparison, labels))
    return groups, silent


def _explain_silence(comparison: _Comparison, labels: Sequence[str]) -> None:
    errors = {s: error for s in labels if isinstance(error := comparison.open(s), UserError)}
    for model in sorted(comparison.missing):
        downloading.offer(model)
    # Without a split, one line stands in place of the same for every system.
    if selection.has_split(comparison.corpus.name) and errors:
        items = (
            f"<li><b>{text.said(comparison.results.name(label))}.</b> "
            f"{comparison.remedy(label, error)}</li>"
            for label, error in errors.items()
        )
        with st.expander(f"{counted(len(errors), 'more system')} not ready on this corpus"):
            st.html(f'<ul class="fs-silent fs-small">{"".join(items)}</ul>')


def page() -> None:
    corpus, speaker = selection.header(
        "Compare", "Each system answers one message as this speaker."
    )
    results = resources.results(corpus.name)
    scores = resources.pooled(results, link.backbone())
    _lead(scores)
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    with left:
        real = _message(corpus, speaker)
    with right, st.container(horizontal=True):
        controls.resample()
        with st.popover("More"):
            pair, sampling = _with_typed_turns(real), controls.sampling_options()
    most = len("".join(real.context)) + _EARLIER
    controls.require_within("".join(pair.context), most, "The text of the earlier turns")

    comparison = _Comparison(corpus, results, scores, speaker, pair, sampling)
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    with left:
        _conversation(comparison)
    right.html(f'<p class="fs-key">{figure.LEGEND}. Select a word for its source.</p>')
    groups, silent = _lay_out(comparison)
    below = st.container()
    text.heading("Keep this case", "The open cards, with the commands that give their replies.")
    for group in groups:
        group.answer()
    with below:
        _explain_silence(comparison, silent)
    shown = (card for group in groups for card in cards.in_order(group.cards))
    answers = tuple(card.answer for card in shown if card.answer)
    keeping.controls(Case(corpus.name, speaker, corpus.handle(speaker), pair, answers))


page()
