"""The chosen corpus and speaker. They live in the URL, and follow the visitor across pages."""

from collections.abc import Callable, Sequence

import streamlit as st

from app import resources
from app.widgets import text
from core.data.corpus import Corpus
from core.data.sources import stored_corpora
from core.errors import UserError


def header(title: str, sentence: str) -> tuple[Corpus, str]:
    """Draws the top of a page, and gives the corpus and the speaker's id."""
    left, middle, right = st.columns([6, 1.6, 3.4], vertical_alignment="bottom")
    with left:
        text.intro(title, sentence)
    with middle:
        # `plays` is a download, so it is offered only once the user has asked for it.
        names = sorted({"chitchat", "synthetic", *stored_corpora()})
        corpus = resources.corpus(in_url("corpus", "Corpus", names, "chitchat"))
    with right:
        new = sorted(map(corpus.handle, corpus.newcomers + corpus.validation_newcomers))
        handles = new + sorted(map(corpus.handle, corpus.training_speakers))
        # One with about five friends gives a first picture that is neither bare nor crowded.
        first = min(corpus.newcomers, key=lambda s: abs(len(corpus.friends(s)) - 5))
        handle = in_url(
            "speaker",
            "Speaker (type to search)",
            handles,
            corpus.handle(first),
            lambda h: h if corpus.role(h) == "training" else f"{h} · newcomer",
            corpus.handle,
        )
    return corpus, corpus.speakers[corpus.number(handle)]


def pick(handle: str) -> None:
    """Call it from a callback, which runs before the search box is drawn."""
    st.session_state["speaker"] = handle


def in_url(
    key: str,
    label: str,
    options: Sequence[str],
    default: str,
    describe: Callable[[str], str] = str,
    spell: Callable[[str], str] = str.lower,
) -> str:
    """A select box kept in the URL. `spell` turns what a link may say into an option.

    Streamlit's own binding writes labels into the URL, and drops a wrong value without a word.
    """
    state, last = st.session_state, f"{key} in the URL"
    wanted = state.get(key, state.get(last))
    asked = st.query_params.get(key)
    if asked is not None and asked != state.get(last):  # a link, or the browser's back button
        try:
            wanted = spell(asked)
        except UserError:
            wanted = None
        if wanted not in options:
            st.toast(
                f"The link names an unknown {key}, so this is the default one.", duration="long"
            )
    state[key] = wanted if wanted in options else default
    value = state[last] = st.selectbox(label, options, key=key, format_func=describe)
    if asked != value:
        st.query_params[key] = value
    return value
