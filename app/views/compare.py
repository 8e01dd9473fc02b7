"""Compare: every system's reply to one message, side by side."""

from dataclasses import dataclass, field

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app import link, models, resources, selection
from app.widgets import cards, controls, keeping, text
from core.analysis import figure
from core.analysis.cases import Answer, Case, Sampling
from core.analysis.marks import Mark, attributed
from core.data.corpus import Corpus, Pair
from core.data.split import CONTEXT_TURNS
from core.errors import NotDownloaded, Unusable, UserError
from core.evaluation.metrics import bits_per_byte
from core.evaluation.results import Results
from core.evaluation.trace import later_replies
from core.systems.loading import trained_systems, with_other_runs
from core.systems.outside import Live
from core.systems.recipe import ABLATIONS, CONTEXT_MODELS, FLOORS, OUTSIDE, PAST_THE_PAPER, TABLE_1
from core.systems.recipes import listed, recipe_of
from core.systems.system import System

_EARLIER = 8000  # characters that can be typed as earlier turns
_WEIGHTS_GONE = "Its scores are stored, but its weights are not. To write new replies, train it:"
_NOT_LIVE = (
    "Only its replies to the test newcomers' held-out messages are stored. For others, start "
    "`friendshot app --system package.module:name`"
)
_ORDER = (TABLE_1, PAST_THE_PAPER, FLOORS, CONTEXT_MODELS, ABLATIONS, OUTSIDE)


@dataclass
class _Comparison:
    corpus: Corpus
    results: Results
    speaker: str
    pair: Pair
    sampling: Sampling
    answers: list[Answer] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)  # pretrained models

    def fill(self, slot: DeltaGenerator, name: str) -> None:
        if name in self.results.outside and name not in models.live():
            self._stored(slot, name, UserError(_NOT_LIVE))
            return
        try:
            self._live(slot, name, models.system(self.corpus, name))
        except UserError as error:
            if isinstance(error, NotDownloaded):
                self.missing.add(error.model)
            self._stored(slot, name, error)

    def _live(self, slot: DeltaGenerator, name: str, system: System) -> None:
        corpus, pair = self.corpus, self.pair
        newcomer, reply = corpus.newcomer(self.speaker), ""
        for reply in models.reply(system, newcomer, pair, self.sampling):
            if system.recipe.effort.slow:
                slot.html(cards.card(name, self.results, cards.body([Mark(reply)]), "", "busy"))
        bits, own = _details(system, self.speaker, pair, reply)
        marks = tuple(resources.overlaps(corpus, newcomer)(reply, pair.query))
        run = system.run.names[0] if system.run else None
        title, source = self.results.name(name), system.source if isinstance(system, Live) else None
        answer = Answer(
            name, title, system.card.digest, self.sampling, marks, bits, run, source=source
        )
        facts = self._keep(answer) + ("" if system.bundled else f" {controls.origin(system)}")
        slot.html(cards.card(name, self.results, cards.body(marks, own), facts))

    def _stored(self, slot: DeltaGenerator, name: str, error: UserError) -> None:
        """Without its weights, a system may still have answered this query when it was scored."""
        corpus, answer = self.corpus, None
        held_out = corpus.held_out(self.speaker)
        scored = name in self.results.replies
        if scored and self.speaker in corpus.newcomers and self.pair in held_out:
            catalogue = resources.catalogue(corpus, self.results)
            row = catalogue.places.index((self.speaker, held_out.index(self.pair)))
            marked = resources.overlaps(corpus, corpus.newcomer(self.speaker))
            answer = catalogue.stored(row, name, marked)
        how = text.with_code(str(error).replace("`.", "`"))  # a command gets a line of its own
        if isinstance(error, Unusable):
            gone = scored and name not in trained_systems(corpus)
            problem = _WEIGHTS_GONE if gone else error.problem
            how = f"{text.said(problem)} <code>{text.said(error.command)}</code>"
        if answer and answer.sampling:
            summary = "<summary>A stored reply. To sample anew…</summary>"
            body = f'{cards.body(answer.reply)}<details class="fs-small">{summary}{how}</details>'
            slot.html(cards.card(name, self.results, body, self._keep(answer), "stored"))
        else:
            slot.html(
                cards.card(name, self.results, f'<p class="fs-small">{how}</p>', "", "missing")
            )

    def _keep(self, answer: Answer) -> str:
        """Adds it to the case, and gives the facts for its card."""
        same = next((a.name for a in self.answers if a.text == answer.text), None)
        self.answers.append(answer)
        return _likelihood(answer) + (f" The same reply as {same}." if same else "")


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
    found = persona.explain(pair.query, reply) if system.recipe.memory else []
    return bits, attributed(system.corpus, found)


def _likelihood(answer: Answer) -> str:
    bits = answer.bits_per_byte
    return "" if bits is None else f"Real reply: {bits:.2f} bits per byte."


def _pair(corpus: Corpus, speaker: str) -> Pair:
    def changed(typed: bool) -> None:
        """A typed message goes on from the turns that are shown. A real one brings its own."""
        link.put(earlier=st.session_state.get("earlier") if typed else None)

    later, _ = later_replies(corpus, speaker)
    query = controls.query(later, speaker, changed)
    real = next((pair for pair in later if pair.query == query), Pair(query, ""))
    usual = "\n".join(" ".join(turn.splitlines()) for turn in real.context)
    typed = link.text("earlier", usual)
    with st.expander("Earlier turns, which the context models and live systems read"):
        st.text_area(f"One to a line, oldest first; the last {CONTEXT_TURNS} count", key="earlier")
    if typed == usual:
        return real
    turns = tuple(filter(str.strip, typed.splitlines()))[-CONTEXT_TURNS:]
    controls.require_within("".join(turns), len(usual) + _EARLIER, "The text of the earlier turns")
    return Pair(query, real.response, turns)


def page() -> None:
    corpus, speaker = selection.header(
        "Compare",
        "Every system answers one message as this speaker.",
    )
    left, right = st.columns([4, 5], gap="medium")
    with left:
        pair = _pair(corpus, speaker)
    results = resources.results(corpus.name)
    with right, st.container(horizontal=True, vertical_alignment="center"):
        comparison = _Comparison(corpus, results, speaker, pair, controls.sampling())
        st.html(
            f'<p class="fs-key">{figure.LEGEND}. Select one for its source.</p>', width="content"
        )
    real = "<i>None: they never got this message.</i>"
    if pair.response:
        real = figure.marked(
            resources.overlaps(corpus, corpus.newcomer(speaker))(pair.response, pair.query)
        )
    st.html(f'<div class="fs-real">{text.exchange(pair.query, f"<b>Real reply</b> {real}")}</div>')

    slots, below = {}, {}
    outside = sorted({*results.outside, *models.live()})
    groups = {g: ids for g in _ORDER if (ids := outside if g == OUTSIDE else listed(g))}
    known = {*trained_systems(corpus), *results.replies, *listed(FLOORS), *outside}
    # The user's own come first, and groups that have nothing trained come last.
    for group in sorted(groups, key=lambda g: (g != OUTSIDE, known.isdisjoint(groups[g]))):
        text.heading(group)
        with st.container(key=f"cards-{_ORDER.index(group)}"):
            for name in with_other_runs(corpus, groups[group]):
                slots[name] = st.empty()
                slots[name].html(cards.card(name, results, "", "", "busy"))
        below[group] = st.container()
    text.heading("Keep this case", "With the commands that give its replies again.")
    for name in sorted(slots, key=lambda name: recipe_of(name).effort.slow):  # the slow ones last
        comparison.fill(slots[name], name)
    with below[PAST_THE_PAPER]:
        for model in sorted(comparison.missing):
            controls.offer(model)
    answers = tuple(sorted(comparison.answers, key=lambda a: [*slots].index(a.system)))
    keeping.controls(Case(corpus.name, speaker, corpus.handle(speaker), pair, answers))


page()
