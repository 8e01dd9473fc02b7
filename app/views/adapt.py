"""Adapt: the whole of adaptation, from a model that knows nobody to one that overfits."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app import access, glossary, link, naming, own_systems, selection, traces
from app.traces import Course
from app.widgets import adaptation_chart, controls, plots, stages, text
from core.data.corpus import Newcomer, Pair
from core.data.graph import FAN_OUT
from core.evaluation import plan, trace
from core.evaluation.trace import Stage
from core.settings import Sampling
from core.systems.recipe import RETRIEVERS
from core.systems.recipes import RECIPES, listed, plain_label
from core.systems.system import System
from core.wording import counted

_MAX_SHOTS = access.limit(60, 20)
_MAX_STEPS = 20
_REDRAW = 0.7  # seconds between two drawings, as the browser may share its cores with the model


@dataclass(frozen=True)
class _View:
    """What the visitor has chosen."""

    speaker: str  # the speaker's name on the page
    held_out: tuple[Pair, ...]
    planned: list[Stage]
    stage: Stage
    asked: Pair  # its response is the real reply, if there is one
    sampling: Sampling


@dataclass(frozen=True)
class _Places:
    """Where each part of the page is drawn, as the work comes in another order than the reading."""

    answer: DeltaGenerator
    status: DeltaGenerator
    cards: DeltaGenerator
    chart: DeltaGenerator
    chart_key: DeltaGenerator
    diagram: DeltaGenerator
    reply: DeltaGenerator
    table: DeltaGenerator
    words: DeltaGenerator


def _steps(system: System) -> tuple[int, float]:
    """Draw the sliders for the number of gradient steps and their size, and give both."""
    card = system.card
    if not system.recipe.takes_steps:
        return 0, card.alpha
    best = f"α {card.alpha} and {counted(card.inner_steps, 'step')}"
    tuned = f"Validation newcomers did best with {best}."
    usual = traces.usual_steps(system)
    most = access.limit(max(_MAX_STEPS, usual), usual)
    link.number("steps", usual, 0, most, card.system)
    steps = st.slider(
        "Steps", 0, most, key="steps", help=f"{glossary.meaning('gradient step')} {tuned}"
    )
    alphas = sorted({*system.recipe.effort.alphas, card.alpha, 1.0})
    link.keep("alpha", card.alpha, lambda a: alphas[alphas.index(float(a))], scope=card.system)
    about = f"{glossary.meaning('α')} {tuned}"
    return steps, st.select_slider("Step size α", alphas, key="alpha", help=about)


def _newcomer(system: System, speaker: str, earlier: int) -> Newcomer:
    """Draw the controls for shots and friends, and give the newcomer whom they describe.

    `earlier` is how many replies the speaker has before the held-out ones.
    """
    corpus, usual = system.corpus, traces.usual_newcomer(system, speaker)
    # These go into links, where a real id such as a phone number must not.
    everyone, at_first = (
        list(map(corpus.public_id, ids)) for ids in (corpus.friends(speaker), usual.friends)
    )
    most = min(earlier, _MAX_SHOTS)
    link.number("shots", min(most, len(usual.support)), 0, most, speaker)
    shots = most and st.slider("Shots", 0, most, key="shots", help=glossary.meaning("shots"))
    link.texts("with", at_first, speaker, everyone.__contains__, FAN_OUT[0])
    friends = st.multiselect(
        "Friends who take part",
        everyone,
        key="with",
        format_func=partial(naming.short_name, corpus),
        max_selections=FAN_OUT[0],
        placeholder="Nobody",
        disabled=not system.recipe.uses_friends,
        select_all=False,
    )
    ids = tuple(corpus.speakers[corpus.number(friend)] for friend in friends)
    return Newcomer(corpus.history(speaker, shots), ids)


def _message(held_out: Sequence[Pair], speaker: str) -> tuple[Pair, Sampling]:
    """Draw the controls for the message and for sampling, and give both."""
    left, middle, right = st.columns([4, 1, 1.3])
    with left:
        query = controls.query(held_out, speaker)
    with middle:
        seed = controls.seed()
    with right:
        strength = controls.strength()
    asked = next((pair for pair in held_out if pair.query == query), Pair(query, ""))
    return asked, Sampling(seed=seed, strength=strength)


def _stage(system: System, planned: Sequence[Stage]) -> Stage:
    """Draw the slider of stages, and give the chosen one.

    In a link, a gradient step is its number, and 0 is the stage before step 1.
    """
    by_name = {
        str(stage.count) if stage.kind == "step" else f"{stage.kind}{stage.count or ''}": stage
        for stage in planned
    }
    names = {stage: name for name, stage in by_name.items()}
    before_steps = [stage for stage in planned if stage.kind != "step"][-1]
    chosen = link.option(
        "at",
        list(by_name),
        names[trace.tuned_stage(system, planned)],
        lambda name: names[before_steps] if name == "0" else name,
        scope=system.card.system,
    )
    if len(planned) > 1:
        st.select_slider(
            "Slide through the stages",
            list(by_name),
            key="at",
            format_func=lambda name: stages.title(system.recipe, by_name[name]),
        )
    return by_name[chosen]


def _now_and_then(courses: Iterator[Course]) -> Iterator[Course]:
    """Pass on a course only every `_REDRAW` seconds, and always the last one."""
    due, undrawn = time.monotonic() + _REDRAW, None
    for undrawn in courses:
        if time.monotonic() > due:
            yield undrawn
            due, undrawn = time.monotonic() + _REDRAW, None
    if undrawn:
        yield undrawn


def _show(places: _Places, view: _View, system: System, courses: Iterator[Course]) -> None:
    """Draw the stages as they are scored, then the rivals and the answer, and last the replies."""
    name = stages.system_name(system)
    method = name + ", the paper's method," * (plain_label(system.card.system) == plan.OURS)
    with places.answer:
        text.lead(f"{name} is getting to know {view.speaker} …")
    with places.status:
        text.heading(f"How {method} is adapting")
    for own in _now_and_then(courses):
        if not (own.blew_up or own.stages == view.planned):
            _draw_stage(places, view, own, own.stages[-1])
            _draw_chart(places, view, own, (), own.stages[-1])
    lit = view.stage if view.stage in own.stages else own.stages[-1]
    _draw_stage(places, view, own, lit)
    rivals = list(traces.rivals(own, view.held_out))
    _draw_chart(places, view, own, rivals, lit)
    with places.answer:
        text.lead(stages.answer(own, rivals, view.speaker))
    with places.words:
        _words(view, own, lit)
    for answered in _now_and_then(traces.answered(own, view.asked, view.sampling)):
        _draw_stage(places, view, answered, lit)
    with places.status:
        text.heading(f"How {method} adapted")


def _draw_stage(places: _Places, view: _View, own: Course, lit: Stage) -> None:
    places.cards.html(stages.cards(own, view.planned, lit))
    places.diagram.html(stages.diagram(own, view.planned, lit))
    places.reply.html(stages.reply(own, lit, view.asked.query))
    places.table.html(stages.table(own, lit, view.asked.response))


def _draw_chart(
    places: _Places, view: _View, own: Course, rivals: Sequence[Course], lit: Stage
) -> None:
    if not (own.newcomer.support or (own.newcomer.friends and own.system.recipe.uses_friends)):
        places.chart.caption("With no replies and no friends, there is nothing to adapt to.")
        return
    figure = adaptation_chart.build(own, rivals, view.planned, lit, view.speaker)
    key = f"chart {len(own.stages)} {own.blew_up}"  # a run can't draw twice under one key
    places.chart.plotly_chart(figure, config=plots.QUIET, key=key)
    with places.chart_key:
        text.note(_chart_key(view, own))


def _chart_key(view: _View, own: Course) -> str:
    """The sentences under the chart that say how to read it."""
    caveat = selection.caveat(own.system.corpus.name) if own.system.language_model else ""
    later = counted(len(view.held_out), "held-out reply", "held-out replies")
    sentences = [
        f"Solid lines are this speaker's {later}, with ★ where each system stops. 0% is "
        f"{stages.system_name(own.system)} knowing nobody."
    ]
    if own.validation:
        sentences.append(
            "Dotted lines are the validation newcomers' mean, at the tuned settings, and the band "
            "holds the middle half of them."
        )
    return " ".join([*sentences, stages.too_many_steps(own), caveat])


def _words(view: _View, own: Course, lit: Stage) -> None:
    """Draw the held-out replies, with each word marked by how its probability has changed."""
    text.heading(
        "Which words of their real replies became likelier",
        f"At “{stages.title(own.system.recipe, lit)}”, against knowing nobody. Select a word for "
        "how much.",
    )
    st.html(
        '<p class="fs-legend"><span class="fs-up">likelier</span><span class="fs-down">less likely'
        "</span></p>"
    )
    nobody, adapted = own.snapshots[0], own.snapshots[own.stages.index(lit)]
    rows = zip(view.held_out, nobody.held_out, adapted.held_out, strict=True)
    parts = []
    for pair, before, after in sorted(rows, key=lambda row: row[0] != view.asked):
        unread = " …" if after.bytes < len(pair.response.encode()) else ""
        marked = text.marked(trace.word_changes(before, after))
        parts.append(text.exchange(pair.query, marked + unread))
    with st.container(height=520, key="words"):
        st.html(f'<div class="fs-marked">{"".join(parts)}</div>')


def page() -> None:
    corpus, speaker = selection.header(
        "Adapt",
        "How a model learns to talk like a newcomer, from their friends and their first replies.",
    )
    if not selection.has_split(corpus.name):
        return
    name = naming.short_name(corpus, speaker)
    if corpus.role(speaker) == "training":
        text.notice(
            f"{name} is a training speaker, so the model has already seen the later replies too. "
            "Pick a newcomer for a fair test."
        )
    held_out, earlier = trace.later_replies(corpus, speaker)
    if not held_out:
        text.notice(f"{name} has no replies to check a model on. Pick another speaker.")
        return
    text.add_styles(stages.STYLE)
    answer, status, cards = st.empty(), st.empty(), st.empty()
    chart_column, method_column = st.columns([1.45, 1], gap="medium")
    with st.container(border=True):
        first, second, third = st.columns(3, gap="medium")
        with first:
            personal = [
                s for s in listed() if RECIPES[s].adaptation and RECIPES[s].group != RETRIEVERS
            ]
            plug_ins = own_systems.trained_plug_ins(corpus.name, link.backbone())
            system = controls.system(corpus, personal, plug_ins[0] if plug_ins else plan.OURS)
        with second:
            newcomer = _newcomer(system, speaker, earlier)
        with third:
            steps, alpha = _steps(system)
    asked, sampling = _message(held_out, speaker)
    planned = trace.stages(system.recipe, len(newcomer.support), steps)
    with method_column:
        view = _View(name, held_out, planned, _stage(system, planned), asked, sampling)
    table_column, words_column = st.columns([1.2, 1], gap="medium")
    with table_column:
        text.heading(
            "Its reply at each stage",
            "The seed is fixed, so only what it has learnt changes the reply. The figures are the "
            "change in perplexity.",
        )
    places = _Places(
        answer,
        status,
        cards,
        chart=chart_column.empty(),
        chart_key=chart_column.empty(),
        diagram=method_column.empty(),
        reply=method_column.empty(),
        table=table_column.empty(),
        words=words_column,
    )
    _show(places, view, system, traces.scored(system, newcomer, held_out, steps, alpha))


page()
