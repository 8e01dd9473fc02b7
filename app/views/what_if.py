"""What if: change what a system is told of a speaker, see what that does, and chat with them."""

from collections.abc import Sequence
from dataclasses import replace

import streamlit as st

from app import access, link, models, resources, selection
from app.widgets import controls, text
from core.analysis import figure, what_if
from core.analysis.marks import attributed
from core.data.corpus import Newcomer, Pair
from core.data.graph import FAN_OUT
from core.data.typed import pairs_from_lines, pairs_to_lines
from core.errors import UserError
from core.evaluation import plan
from core.systems.recipes import PRETRAINED, listed
from core.systems.system import MAX_SHOTS, System

_TURNS = access.limit(30, 8)
_SUPPORT = access.limit(20_000, 3000)  # characters
_PAIRS = access.limit(MAX_SHOTS, 30)


def _replace(**values: object) -> None:
    """Overwrites some of the visitor's work, and keeps what was there for Undo."""
    before = {key: st.session_state.get(key) for key in values}
    if before != values:  # or a double click would leave nothing to go back to
        st.session_state["undo"] = before
    link.put(**values)


def _undo() -> None:
    """Pressed again, it redoes, so that it loses nothing either."""
    _replace(**st.session_state["undo"])


def _friends(system: System, speaker: str, real: Sequence[str]) -> tuple[str, ...]:
    corpus, ignored = system.corpus, not system.recipe.uses_friends

    def handles(speakers: Sequence[str]) -> list[str]:
        return list(map(corpus.handle, speakers))[: FAN_OUT[0]]

    everyone = selection.handles(corpus, corpus.training_speakers)
    chosen = link.texts("friends", handles(real), None, set(everyone).__contains__, FAN_OUT[0])
    st.multiselect(
        "Friends",
        everyone,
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
        for label, group in {"Real": real, "Strangers": strangers, "None": ()}.items():
            disabled = ignored or (label == "Strangers" and all_friends)
            st.button(
                label, on_click=_replace, kwargs={"friends": handles(group)}, disabled=disabled
            )
    if all_friends:
        st.caption("Every training speaker is their friend, so there are no strangers to try.")
    return tuple(corpus.speakers[corpus.number(handle)] for handle in chosen)


def _edited(system: System, speaker: str, real: Newcomer) -> Newcomer:
    corpus, recipe = system.corpus, system.recipe
    friends = _friends(system, speaker, real.friends)
    usual = pairs_to_lines(real.support)
    typed = link.text("support", usual)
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
    controls.require_within(typed, len(usual) + _SUPPORT, "The support set")
    if not link.fits("support"):
        text.notice("This support set is too long for a link, so a reload or Back would lose it.")
    support = real.support if typed == usual else pairs_from_lines(typed)
    if len(support) > (most := max(_PAIRS, len(real.support))):
        raise UserError(f"A support set can have {most} pairs at most.")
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
        st.html(f'<p class="fs-small">{about}: {text.said(trust)}</p>')


def _chat(system: System, speaker: str, newcomer: Newcomer) -> None:
    forgets = "This system reads only the latest message. LM friends reads the earlier turns too."
    text.heading("Chat", "It reads the earlier turns." if system.recipe.earlier_turns else forgets)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        sampling = controls.sampling()
    said = link.texts("said", [], most=_TURNS)
    if not link.fits("said"):
        text.notice("This chat is too long for a link, so a reload or Back would lose it.")
    window = st.container(height=280, key="chat", autoscroll=True)
    turns: list[str] = []

    def say() -> None:
        link.put(said=[*said, st.session_state["say"]])

    full = len(said) == _TURNS
    prompt = f"A chat has {_TURNS} turns at most. Clear it to go on." if full else "Say something"
    st.chat_input(prompt, key="say", max_chars=link.MAX_TEXT, on_submit=say, disabled=full)
    for number, query in enumerate(said or ["Hello! How are you?"]):
        pair, slot, reply = Pair(query, "", tuple(turns)), window.empty(), ""
        seeded = replace(sampling, seed=sampling.seed + number)
        for (reply,) in models.replies([system], newcomer, pair, seeded):
            slot.html(text.exchange(query, text.said(reply)))
        slot.html(text.exchange(query, _marked(system, newcomer, query, reply)))
        turns += [query, reply]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button("Clear the chat", on_click=_replace, kwargs={"said": []}, disabled=not said)
        how = (
            figure.LEGEND.replace("Shared with", "From") if system.recipe.memory else figure.LEGEND
        )
        st.html(f'<p class="fs-key">{how}.</p>')


@models.cached(500)
def _marked(system: System, newcomer: Newcomer, query: str, reply: str) -> str:
    if system.recipe.memory:
        found = models.persona(system, newcomer).explain(query, reply)
        return figure.marked(attributed(system.corpus, found))
    return figure.marked(resources.overlaps(system.corpus, newcomer)(reply, query))


def page() -> None:
    corpus, speaker = selection.header(
        "What if", "Change this speaker's friends or replies, or invent someone, and talk to them."
    )
    known = corpus.newcomer(speaker)
    taking_part = corpus.graph.around(list(map(corpus.number, known.friends))).friends
    real = Newcomer(known.support, tuple(corpus.speakers[n] for n in taking_part))
    left, right = st.columns([2, 3], gap="medium")
    with left.container(border=True):
        live = list(models.live())
        usual = plan.OURS if link.backbone() == PRETRAINED else "friend-memory"
        system = controls.system(corpus, [*live, *listed()], live[0] if live else usual)
        edited = _edited(system, speaker, real)
    with right:
        _effect(system, speaker, real, edited)
        _chat(system, speaker, edited)


page()
