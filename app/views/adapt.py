"""Adapt: the inner loop, streamed a step at a time."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import streamlit as st

from app import access, link, models, selection
from app.widgets import charts, controls, text
from core.data.corpus import Corpus, Newcomer, Pair
from core.data.graph import FAN_OUT
from core.errors import NotDownloaded, Unusable
from core.evaluation import plan
from core.evaluation.trace import Probe, Snapshot, later_replies, verdict, word_changes
from core.systems.recipes import RECIPES, listed, on_backbone
from core.systems.system import System
from core.wording import counted

_MAX_SHOTS = access.limit(60, 20)
_QUIET = {"displayModeBar": False}


@dataclass(frozen=True)
class _Settings:
    newcomer: Newcomer
    steps: int
    alpha: float


def _controls(system: System, speaker: str, earlier: int) -> _Settings:
    corpus, card, fixed = system.corpus, system.card, not system.recipe.takes_steps
    best = f"α {card.alpha} and {counted(card.inner_steps, 'step')}"
    tuned = f"Validation newcomers did best with {best}."
    steps, alpha = 0, 0.0
    if not fixed:
        usual_steps = 2 if system.recipe.effort.slow else 8
        most_steps = access.limit(20, usual_steps)
        link.number("steps", usual_steps, 0, most_steps, card.system)
        steps = st.slider("Steps", 0, most_steps, key="steps", help=tuned)
        alphas = sorted({*system.recipe.effort.alphas, card.alpha, 1.0})
        link.keep("alpha", card.alpha, lambda a: alphas[alphas.index(float(a))], scope=card.system)
        alpha = st.select_slider("Step size α", alphas, key="alpha", help=tuned)
    most = min(earlier, _MAX_SHOTS)
    link.number("shots", min(most, corpus.shots), 0, most, speaker)
    about = "How many of their earliest replies it sees."
    shots = most and st.slider("Shots", 0, most, key="shots", help=about)
    everyone = corpus.friends(speaker)
    usual = corpus.graph.around(list(map(corpus.number, everyone))).friends
    link.texts(
        "with", [corpus.speakers[n] for n in usual], speaker, everyone.__contains__, FAN_OUT[0]
    )
    friends = st.multiselect(
        "Friends who take part",
        everyone,
        key="with",
        format_func=partial(selection.display_name, corpus),
        max_selections=FAN_OUT[0],
        placeholder="Nobody",
        disabled=not system.recipe.uses_friends,
        select_all=False,
    )
    return _Settings(Newcomer(corpus.history(speaker, shots), tuple(friends)), steps, alpha)


def _message(held_out: Sequence[Pair], speaker: str) -> tuple[str, int, float]:
    left, middle, right = st.columns([4, 1, 1.3])
    with left:
        query = controls.query(held_out, speaker)
    with middle:
        seed = controls.seed()
    with right:
        return query, seed, controls.strength()


@st.fragment  # moving its slider must not run the inner loop again
def _words(probe: Probe, blank: Snapshot, snapshots: Sequence[Snapshot], step: int) -> None:
    text.heading(
        "Which words of their real replies became likelier",
        "Than when it knows nothing of them. Select a word for how much.",
    )
    if len(snapshots) > 1:
        link.number("at", step, 0, len(snapshots) - 1)
        step = st.slider("At step", 0, len(snapshots) - 1, key="at")
    st.html(
        '<p class="fs-legend"><span class="fs-up">likelier</span><span class="fs-down">less likely'
        "</span></p>"
    )
    rows = zip(probe.held_out, blank.held_out, snapshots[step].held_out, strict=True)
    parts = []
    for pair, before, after in sorted(rows, key=lambda row: row[0].query != probe.query):
        unread = " …" if after.bytes < len(pair.response.encode()) else ""
        parts.append(text.exchange(pair.query, text.marked(word_changes(before, after)) + unread))
    with st.container(height=460, key="words"):
        st.html(f'<div class="fs-marked">{"".join(parts)}</div>')


def _plain(corpus: Corpus, name: str, probe: Probe) -> Snapshot | None:
    with suppress(Unusable, NotDownloaded):  # the baseline is an extra; Adapt works without it
        return probe(models.system(corpus, name).persona(Newcomer()))
    return None


def _stream(system: System, speaker: str, settings: _Settings, held_out: Sequence[Pair]) -> None:
    status = st.empty()
    support_chart, held_out_chart = (column.empty() for column in st.columns(2, gap="medium"))
    probe = Probe(settings.newcomer.support, held_out, *_message(held_out, speaker))
    left, right = st.columns(2, gap="medium")
    with left:
        text.heading("Its reply at each step", "The seed is fixed, so only the weights change it.")
        table = st.empty()

    rows = [("Real reply", p.response, True) for p in held_out if p.query == probe.query][:1]
    snapshots: list[Snapshot] = []
    baseline = on_backbone(plan.PLAIN, link.backbone())

    def draw(plain: Snapshot | None) -> None:
        key = f"{len(snapshots)} {bool(plain)}"
        if probe.support:
            figure = charts.support_curve(snapshots, settings.steps)
            support_chart.plotly_chart(figure, config=_QUIET, key=f"support {key}")
        else:
            support_chart.caption("With no shots there is no support set, and so no loss on it.")
        same_tokens = system.recipe.backbone == RECIPES[baseline].backbone
        figure = charts.held_out_curve(snapshots, settings.steps, plain if same_tokens else None)
        held_out_chart.plotly_chart(figure, config=_QUIET, key=f"held out {key}")
        plain_row = [("Transformer", plain.reply, False)] if plain else []
        steps = [(f"Step {snapshot.step}", snapshot.reply, False) for snapshot in snapshots]
        table.html(text.replies(rows + plain_row + steps))

    plain = None
    with status, text.explained():  # a step size that is too large leaves the steps before it
        for persona in system.adapt(settings.newcomer, steps=settings.steps, alpha=settings.alpha):
            snapshots.append(probe(persona))
            text.heading("Adapting", f"Step {persona.step} of {settings.steps}")
            draw(plain)
            if not persona.step:  # what the steps are compared with waits until the first is up
                blank = probe(system.persona(Newcomer(), steps=0))
                if plain := _plain(system.corpus, baseline, probe):
                    draw(plain)
        text.heading("Adapted", verdict(blank, snapshots))
    if snapshots:
        with right:
            _words(probe, blank, snapshots, min(system.card.inner_steps, len(snapshots) - 1))


def page() -> None:
    corpus, speaker = selection.header(
        "Adapt",
        "The model takes gradient steps on this speaker's first replies, and is checked on later "
        "ones that it can't see.",
    )
    if not selection.has_split(corpus.name):
        return
    if corpus.role(speaker) == "training":
        text.notice(
            f"{selection.display_name(corpus, speaker)} is a training speaker, so the model has "
            "already seen the later replies too. Pick a newcomer for a fair test."
        )
    held_out, earlier = later_replies(corpus, speaker)
    left, right = st.columns([1, 3.4], gap="medium")
    with left.container(border=True):
        personal = [
            name for name in listed() if RECIPES[name].adaptation and not RECIPES[name].writer
        ]
        system = controls.system(corpus, personal, plan.OURS)
        settings = _controls(system, speaker, earlier)
    with right:
        _stream(system, speaker, settings, held_out)


page()
