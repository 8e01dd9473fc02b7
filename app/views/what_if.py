"""What if: change what a system is told of a speaker, and see and hear what that does."""

import json

import streamlit as st

from app import link, models, navigation, resources, selection
from app.widgets import controls, edits, text
from core.analysis import figure, what_if
from core.data.corpus import Newcomer, Pair
from core.data.graph import FAN_OUT
from core.data.typed import pairs_to_lines
from core.evaluation.trace import later_replies
from core.systems.system import System


def _replace(**values: object) -> None:
    """Overwrites some of the visitor's work, and keeps what was there for Undo."""
    before = {key: st.session_state.get(key) for key in values}
    if before != values:  # or a double click would leave nothing to go back to
        st.session_state["undo"] = before
    link.put(**values)


def _undo() -> None:
    """Pressed again, it redoes, so that it loses nothing either."""
    _replace(**st.session_state["undo"])


def _friends(system: System, speaker: str, real: Newcomer) -> tuple[str, ...]:
    corpus, ignored = system.corpus, not system.recipe.uses_friends
    friends = edits.friends(corpus, real)
    st.multiselect(
        "Friends",
        selection.handles(corpus, corpus.training_speakers),
        key="friends",
        format_func=lambda handle: selection.display_name(corpus, handle),
        max_selections=FAN_OUT[0],
        placeholder="Nobody",
        select_all=False,
        disabled=ignored,
    )
    strangers = corpus.strangers(speaker)
    all_friends = bool(corpus.friends(speaker)) and not strangers
    with st.container(horizontal=True):
        for label, group in {"Real": real.friends, "Strangers": strangers, "None": ()}.items():
            disabled = ignored or (label == "Strangers" and all_friends)
            chosen = {"friends": edits.handles(corpus, group)}
            st.button(label, on_click=_replace, kwargs=chosen, disabled=disabled)
    if all_friends:
        st.caption("Every training speaker is their friend, so there are no strangers to try.")
    return friends


def _edited(system: System, speaker: str, real: Newcomer) -> Newcomer:
    corpus, recipe = system.corpus, system.recipe
    friends = _friends(system, speaker, real)
    usual = pairs_to_lines(real.support)
    typed = edits.typed_support(real)
    st.text_area(
        "Support set: a line for each, as “message => reply” or the reply alone",
        key="support",
        height=260,
        placeholder="How are you? => grand, thanks\nnot much, mostly reading",
        disabled=not recipe.adaptation,
    )
    with st.container(horizontal=True):
        impersonal = not (recipe.adaptation or recipe.uses_friends)
        blank = {"friends": [], "support": ""}
        st.button("Invent a newcomer", on_click=_replace, kwargs=blank, disabled=impersonal)
        reset = {"friends": list(map(corpus.handle, real.friends)), "support": usual}
        st.button("Back to the real one", on_click=_replace, kwargs=reset)
        st.button("Undo", on_click=_undo, disabled="undo" not in st.session_state)
    if typed != usual or friends != real.friends:
        st.caption("Your changes stay when you pick another speaker.")
    support = edits.support(typed, real)
    if not link.fits("support"):
        text.notice("This support set is too long for a link, so a reload or Back would lose it.")
    return Newcomer(support, friends)


@models.cached(200)
def _loss(system: System, newcomer: Newcomer, speaker: str) -> float:
    return float(models.persona(system, newcomer).loss(system.corpus.held_out(speaker)))


def _effect(system: System, speaker: str, real: Newcomer, edited: Newcomer) -> None:
    corpus = system.corpus
    title = f"Perplexity of the real later replies of {selection.display_name(corpus, speaker)}"
    if reason := what_if.why_unmeasured(system, speaker):
        text.heading(title, reason)
    else:
        found = what_if.effects(real, edited, lambda newcomer: _loss(system, newcomer, speaker))
        text.heading(
            title, "Lower is better. One speaker is a noisy measure; Results has them all."
        )
        text.figures(found.figures())
        persona, alike = models.persona(system, real), resources.likeness(corpus)
        st.html(text.said(what_if.explanation(found, system, real, persona, alike)))
    if weights := models.persona(system, edited).friend_weights:
        ranked = sorted(weights.items(), key=lambda item: -item[1])
        trust = ", ".join(f"{selection.display_name(corpus, f)} {w:.2f}" for f, w in ranked)
        about = "How far its memory trusts each friend, from 0 (ignored) to 1"
        if system.recipe.chooses_lm:
            about = "Each friend's share in the word counts"
        st.html(f'<p class="fs-small">{about}: {text.said(trust)}</p>')


def _replies(system: System, speaker: str, real: Newcomer, edited: Newcomer) -> None:
    corpus = system.corpus
    text.heading("Hear it", "One message, under one seed, so only your changes change the reply.")
    query = controls.query(later_replies(corpus, speaker)[0], speaker)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        sampling = controls.sampling()
    versions = {"As they are": real} | ({} if edited == real else {"As edited": edited})
    with st.container(key="replies"):
        for label, newcomer in versions.items():
            slot, reply = st.empty(), ""
            for (reply,) in models.replies([system], newcomer, Pair(query, ""), sampling):
                slot.html(text.answer(label, text.said(reply)))
            marks = models.marks(system, newcomer, query, reply, sampling.strength)
            slot.html(text.answer(label, figure.marked(marks)))
    st.html(f'<p class="fs-key">{figure.legend(system.recipe)}.</p>')
    view = {"system": st.session_state["system"]}
    if edited.friends != real.friends:
        view["friends"] = json.dumps(edits.handles(corpus, edited.friends), ensure_ascii=False)
    if edited.support != real.support:
        view["support"] = st.session_state["support"]
    if link.fits("support"):
        navigation.go("chat", "Chat with them" + ("" if edited == real else ", as edited"), **view)


def page() -> None:
    corpus, speaker = selection.header(
        "What if", "Change this speaker's friends or replies, or invent someone, and hear them."
    )
    real = what_if.unedited(corpus, speaker)
    left, right = st.columns([2, 3], gap="medium")
    with left.container(border=True):
        system = controls.system(corpus, *controls.to_talk_to())
        edited = _edited(system, speaker, real)
    with right:
        with st.container(), st.spinner("Measuring"):
            _effect(system, speaker, real, edited)
        _replies(system, speaker, real, edited)


page()
