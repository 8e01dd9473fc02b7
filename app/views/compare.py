"""Compare: every system's reply to one message, side by side."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app import access, link, models, resources, selection
from app.widgets import cards, controls, downloading, keeping, text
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
from core.systems.recipe import (
    ABLATIONS,
    CONTEXT_MODELS,
    EFFORTS,
    FLOORS,
    OUTSIDE,
    PAST_THE_PAPER,
    TABLE_1,
)
from core.systems.recipes import listed, recipe_of
from core.systems.system import System
from core.wording import counted

_EARLIER = 8000  # characters that can be typed as earlier turns
_WEIGHTS_GONE = "Its scores are stored, but its weights are not. To write new replies, train it:"
_NOT_LIVE = (
    "Only its replies to the test newcomers' held-out messages are stored. For others, start "
    "`friendshot app --system package.module:name`"
)
_ORDER = (OUTSIDE, TABLE_1, PAST_THE_PAPER, FLOORS, CONTEXT_MODELS, ABLATIONS)


@dataclass
class _Comparison:
    corpus: Corpus
    results: Results
    speaker: str
    pair: Pair
    sampling: Sampling
    answers: list[Answer] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)  # pretrained models

    def open(self, name: str) -> System | UserError:
        if name in self.results.outside and name not in models.live():
            return UserError(_NOT_LIVE)
        try:
            return models.system(self.corpus, name)
        except UserError as error:
            if isinstance(error, NotDownloaded):
                self.missing.add(error.model)
            return error

    def can_answer(self, name: str) -> bool:
        """Whether it has weights, or needs none, or answered this query when it was scored."""
        if name in models.live() or self._stored(name):
            return True
        return name not in self.results.outside and models.can_reply(self.corpus, name)

    def fill(self, slots: Mapping[str, DeltaGenerator]) -> None:
        """These systems' replies stream in together."""
        systems = {}
        for name, slot in slots.items():
            if isinstance(found := self.open(name), UserError):
                self._without_weights(slot, name, found)
            else:
                systems[name] = found
        newcomer, shown = self.corpus.newcomer(self.speaker), dict[str, str]()
        try:
            for texts in models.replies([*systems.values()], newcomer, self.pair, self.sampling):
                for (name, system), reply in zip(systems.items(), texts, strict=True):
                    if system.recipe.effort.slow and reply != shown.get(name):
                        body = cards.body([Mark(reply)])
                        slots[name].html(cards.card(name, self.results, body, "", "busy"))
                    shown[name] = reply
            for name, reply in shown.items():
                self._finish(slots[name], name, systems[name], reply)
        except UserError as error:
            for name in systems:
                self._without_weights(slots[name], name, error)

    def remedy(self, name: str, error: UserError) -> str:
        """As HTML."""
        if access.read_only() or not isinstance(error, Unusable):
            message = text.explanation(error)
            return text.with_code(message.replace("`.", "`"))  # a command gets a line of its own
        gone = name in self.results.replies and name not in trained_systems(self.corpus)
        problem = _WEIGHTS_GONE if gone else error.problem
        return f"{text.said(problem)} <code>{text.said(error.command)}</code>"

    def _finish(self, slot: DeltaGenerator, name: str, system: System, reply: str) -> None:
        corpus, pair = self.corpus, self.pair
        bits, own = _details(system, self.speaker, pair, reply)
        marks = tuple(resources.overlaps(corpus, corpus.newcomer(self.speaker))(reply, pair.query))
        run = system.run.names[0] if system.run else None
        results, sampling, source = self.results, self.sampling, None
        if isinstance(system, Live):
            unread = {key: value for key, value in system.unread.items() if key in vars(sampling)}
            sampling, source = replace(sampling, **unread), system.source
            if name in results.origins and results.origins[name].digest != system.card.digest:
                results = replace(results, replies={})  # they are another version's scores
        about, lm = "" if system.bundled else f" {controls.origin(system)}", None
        if system.recipe.chooses_lm:
            model, shots = system.language_model, len(corpus.newcomer(self.speaker).support)
            about = f" On {text.model_name(model)}, with the same {counted(shots, 'shot')}."
            if name in results.origins and results.origins[name].lm != model:
                results = replace(results, replies={}, origins={})  # they are another model's
            if lm := access.launch().lm:
                lm = text.model_name(lm) if access.read_only() else lm
        digest = system.card.digest
        answer = Answer(
            name, results.name(name), digest, sampling, marks, bits, run, source=source, lm=lm
        )
        facts = self._keep(answer) + about
        slot.html(cards.card(name, results, cards.body(marks, own), facts))

    def _stored(self, name: str) -> Answer | None:
        """Its reply to this query when it was scored, if there is one."""
        corpus, held_out = self.corpus, self.corpus.held_out(self.speaker)
        scored = name in self.results.replies and self.speaker in corpus.newcomers
        if not (scored and self.pair in held_out):
            return None
        catalogue = resources.catalogue(corpus, self.results)
        row = catalogue.places.index((self.speaker, held_out.index(self.pair)))
        marked = resources.overlaps(corpus, corpus.newcomer(self.speaker))
        answer: Answer = catalogue.stored(row, name, marked)
        return answer if answer.sampling else None

    def _without_weights(self, slot: DeltaGenerator, name: str, error: UserError) -> None:
        how = self.remedy(name, error)
        if answer := self._stored(name):
            summary = "<summary>A stored reply. To sample anew…</summary>"
            body = f'{cards.body(answer.reply)}<details class="fs-small">{summary}{how}</details>'
            slot.html(cards.card(name, self.results, body, self._keep(answer), "stored"))
        else:
            body = f'<p class="fs-small">{how}</p>'
            slot.html(cards.card(name, self.results, body, "", "missing"))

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
    with st.expander("Earlier turns, for the systems that read them"):
        st.text_area(f"One to a line, oldest first; the last {CONTEXT_TURNS} count", key="earlier")
    if typed == usual:
        return real
    turns = tuple(filter(str.strip, typed.splitlines()))[-CONTEXT_TURNS:]
    controls.require_within("".join(turns), len(usual) + _EARLIER, "The text of the earlier turns")
    return Pair(query, real.response, turns)


def _lay_out(comparison: _Comparison) -> tuple[dict[str, DeltaGenerator], list[str]]:
    """A blank card for each system that can answer, and the names of the others."""
    corpus, results, slots, silent = comparison.corpus, comparison.results, {}, []
    for group in _ORDER:
        outside = sorted({*results.outside, *models.live()})
        ids = outside if group == OUTSIDE else listed(group, backbone=link.backbone())
        names = with_other_runs(corpus, ids)
        answering = list(filter(comparison.can_answer, names))
        silent += [name for name in names if name not in answering]
        if answering:
            text.heading(group)
            with st.container(key=f"cards-{_ORDER.index(group)}"):
                for name in answering:
                    slots[name] = st.empty()
                    slots[name].html(cards.card(name, results, "", "", "busy"))
    return slots, silent


def _in_turn(names: Iterable[str]) -> list[list[str]]:
    """The groups that write together, the quickest first: a small system alone, and then all heads.

    A prompt is read long before gradient steps through the language model end, so it does not wait
    for them. A system from outside is alone, so that its failure is its own. Voice comes last, as
    it has a larger model to load.
    """
    by_backbone: dict[str, list[str]] = {backbone: [] for backbone in EFFORTS}
    for name in names:
        by_backbone[recipe_of(name).backbone].append(name)
    small, heads, whole = by_backbone["small"], by_backbone["pretrained"], by_backbone["lm"]
    last = by_backbone["outside"] + by_backbone["voice"]
    stepping = [name for name in whole if recipe_of(name).takes_steps]
    prompted = [name for name in whole if name not in stepping]
    return [*([name] for name in small), heads, prompted, stepping, *([name] for name in last)]


def _explain_silence(comparison: _Comparison, names: Sequence[str]) -> None:
    errors = {name: e for name in names if isinstance(e := comparison.open(name), UserError)}
    for model in sorted(comparison.missing):
        downloading.offer(model)
    # Without a split, one line stands in place of the same for every system.
    if selection.has_split(comparison.corpus.name) and errors:
        items = (
            f"<li><b>{text.said(comparison.results.name(name))}.</b> "
            f"{comparison.remedy(name, error)}</li>"
            for name, error in errors.items()
        )
        with st.expander(f"{counted(len(errors), 'more system')} can't answer this message"):
            st.html(f'<ul class="fs-silent fs-small">{"".join(items)}</ul>')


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

    slots, silent = _lay_out(comparison)
    below = st.container()
    text.heading("Keep this case", "With the commands that give its replies again.")
    for names in _in_turn(slots):
        comparison.fill({name: slots[name] for name in names})
    with below:
        _explain_silence(comparison, silent)
    answers = tuple(sorted(comparison.answers, key=lambda a: [*slots].index(a.system)))
    keeping.controls(Case(corpus.name, speaker, corpus.handle(speaker), pair, answers))


page()
