"""Controls that several pages share."""

import secrets
from collections.abc import Callable, Sequence

import streamlit as st

from app import access, link, models
from app.widgets import text
from core import download
from core.analysis.cases import Sampling
from core.analysis.typical import typical_message
from core.data.corpus import Corpus, Pair
from core.errors import NotDownloaded, UserError
from core.systems import loading
from core.systems.condition import Condition
from core.systems.recipes import on_backbone, plain_label, recipe_of, title
from core.systems.system import System

_SEEDS = 2**32
_STRONGEST = 5.0


def system(corpus: Corpus, options: Sequence[str], default: str) -> System:
    """`options` and `default` stand for their twins on the chosen backbone."""
    backbone = link.backbone()
    default, *options = (on_backbone(name, backbone) for name in (default, *options))
    trained = [*models.live(), *loading.trained_systems(corpus)]
    if not corpus.has_split:  # nothing can be trained, so begin with a personal one that needn't be
        trained += [s for s in options if recipe_of(s).writer and recipe_of(s).adaptation]
    default = default if default in trained else next((s for s in options if s in trained), default)

    def describe(label: str) -> str:
        ready = Condition.parse(label).system in trained or recipe_of(label).writer
        return title(label) + ("" if ready else " (not trained)")

    def spell(label: str) -> str:
        return loading.usual_label(corpus, on_backbone(plain_label(label), backbone))

    labels = loading.with_other_runs(corpus, options)
    name = link.select("system", "System", labels, default, describe, spell, always=True)
    try:
        found = models.system(corpus, name)
    except NotDownloaded as missing:
        offer(missing.model)
        st.stop()
    st.caption(f"{found.recipe.summary} {origin(found)}")
    return found


def origin(system: System) -> str:
    if not system.run:
        return "It needs no training."
    if not system.card.finished:
        return f"Step {system.card.step} of your unfinished run."
    return "Bundled checkpoint." if system.bundled else "Your checkpoint, from the workspace."


def offer(model: str) -> None:
    """Even asking for the size leaves the machine, so that too waits for a click."""
    text.notice(f"The pretrained systems need the model {model}, which is not downloaded.")
    if access.read_only():
        return
    key = f"size of {model}"
    with text.explained():
        if key not in st.session_state:
            if st.button("Ask Hugging Face for its size", key=f"ask {model}"):
                st.session_state[key] = download.size(model)
                st.rerun()
        elif st.button(f"Download {st.session_state[key] / 1e6:,.0f} MB", type="primary"):
            with st.spinner("Downloading", show_time=True):
                download.download(model)
            st.rerun()


def query(
    pairs: Sequence[Pair], speaker: str, on_change: Callable[[bool], None] | None = None
) -> str:
    """A message that the speaker got, or a typed one, which stays when the speaker changes.

    `on_change` is told whether the new message was typed.
    """
    queries = list(dict.fromkeys(pair.query for pair in pairs if pair.query)) or ["How are you?"]
    first = typical_message(queries)
    theirs = queries[link.number("message", queries.index(first), 0, len(queries) - 1, speaker)]
    chosen = link.text("query", theirs)

    def changed(typed: bool) -> None:
        if not typed:
            link.put(message=st.session_state["picked"], query=None)
            st.session_state["picked"] = None
        if on_change:
            on_change(typed)

    left, right = st.columns([3, 2], vertical_alignment="bottom")
    left.text_input("Message to answer", key="query", on_change=changed, args=(True,))
    right.selectbox(
        "Messages that they got",
        range(len(queries)),
        None,
        queries.__getitem__,
        key="picked",
        on_change=changed,
        args=(False,),
        placeholder="Or pick one they got",
        label_visibility="collapsed",
    )
    if chosen not in queries:
        require_within(chosen, link.MAX_TEXT, "The message")
    return chosen if chosen.strip() else theirs


def require_within(typed: str, most: int, what: str) -> None:
    """The text stays in its box, whole, for the visitor to shorten."""
    if len(typed) > most:
        raise UserError(f"{what} has {len(typed):,} characters. Shorten it to {most:,}.")


def seed() -> int:
    link.number("seed", 0, 0, _SEEDS)
    return st.number_input("Seed", 0, _SEEDS, key="seed")


def strength() -> float:
    link.number("strength", 1.0, 0, _STRONGEST)
    about = (
        "1 is the method as it is. Above 1 exaggerates how the persona differs from the same "
        "system with no support set and no friends, and 0 is that system."
    )
    return st.slider(
        "Persona strength", 0.0, _STRONGEST, step=0.5, format="%g", key="strength", help=about
    )


def sampling() -> Sampling:
    link.number("top_k", 5, 1, 200)
    link.number("temperature", 1.0, 0, 3)
    found = Sampling(
        seed(),
        st.number_input("Top-k", 1, 200, key="top_k"),
        st.number_input("Temperature", 0.0, 3.0, step=0.1, format="%g", key="temperature"),
        strength(),
    )
    st.button("Resample", on_click=lambda: link.put(seed=secrets.randbelow(10**6)))
    return found
