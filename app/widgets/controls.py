"""Controls that several pages share."""

import secrets
from collections.abc import Callable, Sequence

import streamlit as st

from app import access, glossary, link, models, own_systems
from app.widgets import downloading, text
from core import download
from core.analysis.cases import typical_message
from core.data.corpus import Corpus, Pair
from core.errors import NotDownloaded, UserError
from core.evaluation import plan
from core.settings import Sampling
from core.systems import loading
from core.systems.condition import Condition
from core.systems.recipes import PRETRAINED, listed, on_backbone, plain_label, recipe_of, title
from core.systems.system import System

_SEEDS = 2**32
_STRONGEST = 5.0


def to_talk_to(corpus: Corpus, voice_first: bool = False) -> tuple[list[str], str]:
    """The systems that answer any message, and the one to open on, which is yours if possible."""
    live, voice = list(models.live()), [s for s in listed() if recipe_of(s).is_voice]
    # Only the owner can get the model, if it is missing.
    if voice_first and (download.is_here(models.usual_lm()) or not access.read_only()):
        return list(dict.fromkeys([*voice, *live, *listed()])), voice[0]
    usual = plan.OURS if link.backbone() == PRETRAINED else "friend-memory"
    own = [*live, *own_systems.trained_plug_ins(corpus.name, link.backbone())]
    return [*live, *listed()], own[0] if own else usual


def system_label(corpus: Corpus, options: Sequence[str], default: str) -> str:
    """Draw the picker of systems, and give the chosen run's label.

    `options` and `default` are ids, each of which stands for its form on the chosen backbone.
    """
    backbone = link.backbone()
    default, *options = (on_backbone(name, backbone) for name in (default, *options))
    trained = [*models.live(), *loading.trained_systems(corpus)]
    if not corpus.has_split:  # nothing can be trained, so begin with a personal one that needn't be
        personal = (s for s in options if not recipe_of(s).trainable and recipe_of(s).adaptation)
        trained += [s for s in personal if models.can_reply(corpus, s)]
    if default not in trained and not recipe_of(default).is_voice:
        default = next((s for s in options if s in trained), default)

    def describe(label: str) -> str:
        ready = Condition.parse(label).system in trained or not recipe_of(label).trainable
        return title(label) + ("" if ready else " (not trained)")

    def spell(label: str) -> str:
        return loading.usual_label(corpus, on_backbone(plain_label(label), backbone))

    labels = loading.with_other_runs(corpus, options)
    return link.select("system", "System", labels, default, describe, spell, always=True)


def system(corpus: Corpus, options: Sequence[str], default: str) -> System:
    """Draw the picker of systems, and open the chosen one.

    If its language model is missing, the page ends with an offer to download that.
    """
    try:
        chosen = models.system(corpus, system_label(corpus, options, default))
    except NotDownloaded as missing:
        downloading.offer(missing.model)
        st.stop()
    text.note(f"{chosen.recipe.summary} {origin(chosen)}")
    return chosen


def origin(system: System) -> str:
    """A sentence on where a system's weights come from."""
    if system.recipe.is_voice:
        return f"Its language model is {text.model_name(system.language_model)}."
    if not system.run:
        return "It needs no training."
    if not system.card.finished:
        return f"Step {system.card.step} of your unfinished run."
    return "Bundled checkpoint." if system.bundled else "Your checkpoint, from the workspace."


def query(pairs: Sequence[Pair], speaker: str, on_pick: Callable[[], None] = lambda: None) -> str:
    """Draw the box for a message, and a list of those that the speaker got. Give the message.

    A typed one stays when the speaker changes. A box that is emptied gets the real message back, so
    it always shows what is answered.
    """
    queries = list(dict.fromkeys(pair.query for pair in pairs if pair.query)) or ["How are you?"]
    first = typical_message(queries)
    real = queries[link.number("message", queries.index(first), 0, len(queries) - 1, speaker)]
    chosen = link.keep("query", real, lambda typed: typed if typed.strip() else real)

    def pick() -> None:
        link.put(message=st.session_state["picked"], query=None)
        st.session_state["picked"] = None
        on_pick()

    left, right = st.columns([3, 2], vertical_alignment="bottom")
    left.text_input("Message to answer", key="query")
    right.selectbox(
        "Messages that they got",
        range(len(queries)),
        None,
        queries.__getitem__,
        key="picked",
        on_change=pick,
        placeholder="Or pick one they got",
        label_visibility="collapsed",
    )
    if chosen not in queries:
        require_within(chosen, link.MAX_TEXT, "The message")
    return chosen


def require_within(typed: str, most: int, what: str) -> None:
    """Refuse a typed text that is too long. It stays in its box for the visitor to shorten."""
    if len(typed) > most:
        raise UserError(f"{what} has {len(typed):,} characters. Shorten it to {most:,}.")


def seed() -> int:
    link.number("seed", 0, 0, _SEEDS)
    return st.number_input("Seed", 0, _SEEDS, key="seed", help=glossary.meaning("seed"))


def strength() -> float:
    link.number("strength", 1.0, 0, _STRONGEST)
    about = glossary.meaning("persona strength")
    return st.slider(
        "Persona strength", 0.0, _STRONGEST, step=0.5, format="%g", key="strength", help=about
    )


def sampling() -> Sampling:
    """Draw the options for sampling and the button that picks a new seed, and give the options."""
    chosen = sampling_options()
    resample()
    return chosen


def sampling_options() -> Sampling:
    link.number("top_k", Sampling.top_k, 1, 200)
    link.number("temperature", Sampling.temperature, 0, 3)
    chosen_seed = seed()
    top_k = st.number_input("Top-k", 1, 200, key="top_k", help=glossary.meaning("top-k"))
    about = glossary.meaning("temperature")
    temperature = st.number_input(
        "Temperature", 0.0, 3.0, step=0.1, format="%g", key="temperature", help=about
    )
    return Sampling(chosen_seed, top_k, temperature, strength())


def resample() -> None:
    st.button("Resample", on_click=lambda: link.put(seed=secrets.randbelow(10**6)))
