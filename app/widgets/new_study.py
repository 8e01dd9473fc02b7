"""The forms that start a study."""

import secrets
from typing import Any

import streamlit as st

from app import link
from app.widgets import scored, tables, text
from core.data.corpus import Corpus
from core.evaluation import paper
from core.study import freezing, protocol, questions, store
from core.study.protocol import REAL, Protocol
from core.systems.recipes import title
from core.wording import counted

_PRESETS = {"quick": "Ten minutes", "paper": "The paper's"}
_MODES = {"scales": "The paper's three scales", "pairwise": "Pairwise, A or B"}
_SEEDS = 10**6  # enough that no two studies draw alike, and short enough to write down


def forms(corpus: Corpus) -> None:
    """Draw the button for a trial study, and the form for a full one."""
    available = freezing.available(corpus)
    if len(available) < 2 or not corpus.has_split:
        scored.nothing_yet(corpus.name)
        return
    if not store.names():
        text.lead(
            "Nobody has rated anything yet, as Friendshot ships no ratings. In the paper's own "
            "study, on other data, raters put PCM+TA first for fitting the message and for "
            "sounding like the speaker, but not for variety."
        )
    left, right = st.columns([2, 3], gap="medium")
    with left.container(border=True), text.explained():
        text.heading("Try it yourself", "This starts a ten-minute study with you as its one rater.")
        if st.button("Start a small study", f"trial of {corpus.fingerprint}", type="primary"):
            seed = secrets.randbelow(_SEEDS)
            wanted = protocol.preset(
                "quick", corpus, available, link.backbone(), raters=1, seed=seed
            )
            _create(store.free_name("trial"), corpus, wanted)
    with left:
        tables.show(paper.HUMAN, questions.LEGEND)
    with right.container(border=True), text.explained():
        _set_up(corpus, available)


def _set_up(corpus: Corpus, available: list[str]) -> None:
    text.heading("Set up a study", "The replies are written now, and never change afterwards.")
    kind = st.radio("Protocol", _PRESETS, format_func=_PRESETS.get, horizontal=True)
    mode = st.radio("Raters answer", _MODES, format_func=_MODES.get, horizontal=True)
    usual = protocol.preset(kind, corpus, available, link.backbone()).systems
    key = f"systems of {kind} on {corpus.name}, {link.backbone()}"
    systems = st.multiselect("Systems", available, usual, format_func=_name, key=key, wrap=True)
    boxes = {
        "raters": (protocol.MAX_RATERS, "Each gets a link of their own."),
        "ratings_per_item": (protocol.MAX_RATERS, "How many of the raters see each reply."),
        "speakers": (len(corpus.newcomers), "How many test newcomers the replies are for."),
        "samples": (
            len(corpus.newcomers) * corpus.shots,
            f"The messages that every system answers, in all: up to {corpus.shots} a speaker.",
        ),
    }
    # A box that is left empty follows the others, so changing one never contradicts the rest.
    chosen: dict[str, Any] = {
        name: column.number_input(
            name.replace("_", " ").capitalize(), 1, most, None, placeholder="automatic", help=about
        )
        for column, (name, (most, about)) in zip(st.columns(4), boxes.items(), strict=True)
    }
    first, second = st.columns([3, 1])
    name = first.text_input("Name", store.free_name("study"), max_chars=64)
    seed = second.number_input("Seed", 0, 2**32 - 1, None, placeholder="random")
    chosen["seed"] = secrets.randbelow(_SEEDS) if seed is None else seed
    wanted = protocol.preset(kind, corpus, available, systems=systems, mode=mode, **chosen)
    st.html(
        f"<p>{wanted.size}, each rated by {wanted.ratings_per_item} of "
        f"{counted(wanted.raters, 'rater')}. That is up to {counted(wanted.items, 'item')}, or "
        f"about <b>{wanted.duration}</b>, for each rater.</p>"
    )
    if st.button("Create the study", f"study of {corpus.fingerprint}"):
        _create(name.strip(), corpus, wanted)


def _name(system: str) -> str:
    return "The real reply" if system == REAL else title(system)


def _create(name: str, corpus: Corpus, wanted: Protocol) -> None:
    """Generate a study's replies under a progress bar, store it, and go to its page."""
    bar = st.progress(0)

    def progress(system: str) -> None:
        bar.progress(wanted.systems.index(system) / len(wanted.systems), "Writing the replies")

    st.session_state["created"] = freezing.create(name, corpus, wanted, progress).name
    st.rerun()
