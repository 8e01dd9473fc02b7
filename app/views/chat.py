"""Chat: talk to one speaker, or to several who each answer.

The link has the messages and the settings, and the replies follow from those.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app import access, glossary, link, models, naming, selection
from app.widgets import controls, downloading, edits, message_box, text
from core import download
from core.analysis import figure
from core.data.corpus import Corpus, Newcomer, Pair
from core.errors import NotDownloaded
from core.settings import Sampling
from core.systems.recipes import recipe_of, title
from core.systems.system import System

_TURNS = access.limit(30, 8)
_OTHERS = access.limit(5, 1)  # speakers who answer beside the first
_SEEDS_APART = 1000  # of two speakers, who would lean to the same words under one seed


@dataclass
class _Side:
    """One speaker's side of the chat. They hear the visitor, and not each other."""

    name: str
    known: models.Known
    sampling: Sampling
    turns: list[str] = field(default_factory=list)  # the visitor's and their own, alternating


def _others(corpus: Corpus, speaker: str) -> list[str]:
    """Draw the picker of further speakers who answer, and give their ids."""
    everyone = naming.sorted_handles(corpus, selection.talkers(corpus))
    chosen = link.texts("also", [], corpus.name, set(everyone).__contains__, _OTHERS)
    st.multiselect(
        "Who else answers",
        everyone,
        key="also",
        format_func=partial(naming.display_name, corpus),
        max_selections=_OTHERS,
        placeholder="Nobody",
        select_all=False,
    )
    speakers = dict.fromkeys(corpus.speakers[corpus.number(handle)] for handle in chosen)
    return [other for other in speakers if other != speaker]


def _language_models() -> dict[str, str]:
    """The language models on offer, by their names in a link, which can name no other."""
    offered = {"default": download.VOICE_MODEL, "larger": download.LARGER_MODEL}
    if (own := models.usual_lm()) not in offered.values():
        offered = {"own": own} | offered
    visible = {key: lm for key, lm in offered.items() if lm == own or downloading.is_ready(lm)}
    return visible if access.read_only() else offered


def _chosen_lm() -> str:
    """Draw the picker of the language model for `voice`, and give the chosen one."""
    offered = _language_models()
    usual = next(key for key, lm in offered.items() if lm == models.usual_lm())
    names = {key: text.model_name(lm) for key, lm in offered.items()}
    link.option("model", list(offered), usual)
    about = glossary.meaning("language model")
    chosen = st.selectbox(
        "Language model", list(offered), format_func=names.__getitem__, key="model", help=about
    )
    return offered[chosen]


def _ready_lm(chosen: str) -> str | None:
    """Offer the missing language models, and give the chosen one, or meanwhile the usual one."""
    larger = download.LARGER_MODEL
    ready = next(filter(downloading.is_ready, (chosen, models.usual_lm())), None)
    if chosen not in (ready, larger) or not ready:
        downloading.offer(chosen)
    if not downloading.is_ready(larger) and (ready or chosen != larger):
        label = "Get the larger model, for more sense"
        downloading.button(larger, label, on_start=partial(link.put, model="larger"))
    return ready


def _edited(corpus: Corpus, speaker: str) -> Newcomer | None:
    """The speaker with the edits in a link from What if, or None if the link has none."""
    real, scope = edits.unedited(corpus, speaker), (corpus.name, speaker)
    friends, typed = edits.friends(corpus, real, scope), edits.typed_support(real, scope)
    if (edited := Newcomer(edits.support(typed, real), friends)) == real:
        return None
    st.html('<p class="fs-small">They are as you edited them on What if.</p>', width="content")
    st.button("Back to the real one", on_click=partial(link.put, friends=None, support=None))
    return edited


def _known(corpus: Corpus, label: str, speaker: str, with_friends: bool) -> models.Known:
    """What a system is told of a speaker. For a visitor, `voice` gets only the first replies."""
    if access.read_only() and recipe_of(label).is_voice:
        friends = corpus.friends(speaker) if with_friends else ()
        return Newcomer(corpus.history(speaker, edits.VISITORS_PAIRS), friends)
    return models.Speaker(speaker, "real" if with_friends else "none")


class _Transcript:
    """The chat on the page. All messages are drawn at once, with the last run's replies."""

    def __init__(self, said: Sequence[str], sides: Sequence[_Side], settings: str) -> None:
        self.sides = sides
        self._places: list[tuple[_Side, str, DeltaGenerator, int]] = []
        before, self._finished = st.session_state.get("bubbles", {}), dict[int, str]()
        for number, message in enumerate(said):
            st.html(f'<div class="fs-pair"><p class="fs-query">{text.said(message)}</p></div>')
            for side in sides:
                key = hash((settings, side.known, side.sampling, *said[: number + 1]))
                if key in before:
                    self._finished[key] = before[key]
                slot = st.html(before.get(key) or text.answer(side.name, busy=True))
                self._places.append((side, message, slot, key))
        st.session_state["bubbles"] = self._finished

    def answer(self, system: System, source: str) -> None:
        """Generate and draw each speaker's reply to each message. `source` names the system."""
        for side, message, slot, key in self._places:
            pair, reply = Pair(message, "", tuple(side.turns)), ""
            sampling = replace(side.sampling, seed=side.sampling.seed + len(side.turns) // 2)
            for (reply,) in models.replies([system], side.known, pair, sampling):
                if reply and key not in self._finished:
                    slot.html(text.answer(side.name, text.said(reply), source, busy=True))
            marks = models.marks(system, side.known, message, reply, sampling.strength)
            self._finished[key] = text.answer(side.name, figure.marked(marks), source)
            slot.html(self._finished[key])
            side.turns += [message, reply]


def _answer(corpus: Corpus, label: str, lm: str | None, alone: bool, chat: _Transcript) -> None:
    """Load the system, and have it answer the chat. `alone` says that friends are switched off."""
    # A run that a new message has overtaken ends at its next token. Waiting for that saves
    # prefilling the prompt twice at once.
    with st.session_state.setdefault(f"turn of {label}", Lock()):
        with st.spinner("Loading the model. You can write meanwhile."):
            system = models.loaded(corpus, label, lm)
            models.persona(system, chat.sides[0].known)  # while the first message is being typed
        name = system.recipe.name if label in models.live() else title(label)
        model = system.language_model and f" on {text.model_name(system.language_model)}"
        chat.answer(system, name + model + ", without friends" * alone)


def page() -> None:
    corpus, speaker = selection.header(
        "Chat",
        "Talk to a model that imitates this speaker, from their messages and their friends'.",
        everyone=True,
    )
    said = message_box.messages("said", _TURNS)
    with st.container(horizontal=True, vertical_alignment="bottom", key="chat-controls"):
        others = _others(corpus, speaker)
        label = controls.system_label(corpus, *controls.to_talk_to(corpus, voice_first=True))
        recipe = recipe_of(label)
        link.keep("with_friends", True, lambda value: value != "False")
        about = "Switch it off to hear them without their friends' words."
        with_friends = st.toggle(
            "Friends", key="with_friends", help=about, disabled=not recipe.uses_friends
        )
        with st.popover("More"):
            lm = _chosen_lm() if recipe.is_voice else None
            sampling = controls.sampling()
        st.button("Clear the chat", on_click=partial(link.put, said=[]), disabled=not said)

    notes = st.container(horizontal=True, vertical_alignment="center", key="chat-notes")
    with notes:
        edited, lm = _edited(corpus, speaker), lm and _ready_lm(lm)
    sides = [
        _Side(
            naming.display_name(corpus, each),
            _known(corpus, label, each, with_friends),
            replace(sampling, seed=sampling.seed + place * _SEEDS_APART),
        )
        for place, each in enumerate([speaker, *others])
    ]
    if edited:
        sides[0].known = edited if with_friends else Newcomer(edited.support)

    with st.container(height=400, key="chat", autoscroll=True):
        if not said:
            names = text.said(", ".join(side.name for side in sides))
            about = (
                f"{recipe.name}: {glossary.meaning(label)}" if label not in models.live() else ""
            )
            about = glossary.glossed(f"{about} {selection.caveat(corpus.name)}".strip())
            st.html(f'<p class="fs-empty">Say something to {names}.<small>{about}</small></p>')
        transcript = _Transcript(said, sides, f"{corpus.name} {label} {lm}")
    forgets = "" if recipe.earlier_turns else " This system reads only the latest message."
    anew = "Change the speaker or a setting, and the chat is answered anew."
    st.html(f'<p class="fs-key">{figure.legend(recipe)}.{forgets} {anew}</p>')
    if lm or not recipe.is_voice:
        with notes, text.explained():
            try:
                _answer(corpus, label, lm, recipe.uses_friends and not with_friends, transcript)
            except NotDownloaded as missing:
                downloading.offer(missing.model)


page()
