"""What if: change what a system is told of a speaker, and see and hear what that does."""

import json
import math
from functools import partial

import streamlit as st

from app import link, models, naming, navigation, selection
from app.widgets import controls, edits, text
from app.widgets.edits import Draft
from core.analysis import figure
from core.data.corpus import Corpus, Newcomer, Pair
from core.data.graph import FAN_OUT
from core.evaluation.trace import later_replies
from core.systems.outside import Outside
from core.systems.system import System

# Nats per token, or 0.2% in perplexity. One speaker's few replies vary far more than that by luck.
_NEGLIGIBLE = 0.002
_DISTRUSTED = 0.05  # a memory takes next to nothing from a friend whom it trusts less


def _friends(system: System, speaker: str, draft: Draft) -> None:
    corpus, ignored = system.corpus, not system.recipe.uses_friends
    key = draft.key("friends")
    st.multiselect(
        "Friends",
        naming.sorted_handles(corpus, corpus.training_speakers),
        draft.now.friends,
        key=key,
        on_change=partial(draft.pick_friends, key, partial(naming.short_name, corpus)),
        format_func=partial(naming.display_name, corpus),
        max_selections=FAN_OUT[0],
        placeholder="Nobody",
        select_all=False,
        disabled=ignored,
    )
    strangers = tuple(edits.handles(corpus, corpus.strangers(speaker)))
    all_friends = bool(corpus.friends(speaker)) and not strangers
    with st.container(horizontal=True):
        _button(draft, "Real", "restoring the real friends", ignored, friends=draft.real.friends)
        unusable = ignored or all_friends
        _button(draft, "Strangers", "swapping in strangers", unusable, friends=strangers)
        _button(draft, "None", "dropping all friends", ignored, friends=())
    if all_friends:
        text.note("Every training speaker is their friend, so there are no strangers to try.")


def _support(system: System, draft: Draft) -> None:
    recipe, key = system.recipe, draft.key("support")
    st.text_area(
        "Support set: a line for each of their replies, as “message => reply” or the reply alone",
        draft.now.support,
        key=key,
        on_change=partial(draft.type_support, key),
        height=230,
        placeholder="How are you? => grand, thanks\nnot much, mostly reading",
        disabled=not recipe.adaptation,
    )
    impersonal = not (recipe.adaptation or recipe.uses_friends)
    with st.container(horizontal=True):
        blank = {"friends": (), "support": ""}
        _button(draft, "Invent a newcomer", "inventing a newcomer", impersonal, **blank)
        _button(draft, "Back to the real one", "going back to the real one", **vars(draft.real))
    if not link.fits("support"):
        text.notice("This support set is too long for a link, so a reload or Back would lose it.")


def _button(
    draft: Draft, label: str, description: str, disabled: bool = False, **changes: object
) -> None:
    """Draw a button that makes these changes to the draft. Undo calls them by `description`."""
    edit = partial(draft.edit, description, None, **changes)
    st.button(label, key=draft.key(label), on_click=edit, disabled=disabled)


def _undo(draft: Draft) -> None:
    with st.container(horizontal=True, vertical_alignment="center", key="undo"):
        st.button("Undo", key=draft.key("undo"), on_click=draft.undo, disabled=not draft.done)
        st.button("Redo", key=draft.key("redo"), on_click=draft.redo, disabled=not draft.undone)
        said = [f"Took back {description}." for description, _ in draft.undone[-1:]]
        said += [f"Undo takes back {description}." for description, _ in draft.done[-1:]]
        words = " ".join(said) or "Each speaker keeps their own edits."
        st.html(f'<p class="fs-small">{text.said(words)}</p>')


@models.cached(200)
def _loss(system: System, newcomer: Newcomer, speaker: str) -> float:
    """The nats per token on a speaker's held-out replies, after adapting to `newcomer`."""
    return float(models.persona(system, newcomer).loss(system.corpus.held_out(speaker)))


def _why_unmeasured(system: System, speaker: str) -> str | None:
    """A sentence on why this system has no perplexity for this speaker, or None if it has."""
    corpus = system.corpus
    if not system.has_likelihood:
        return f"{system.recipe.name} only writes text, so it has no perplexity."
    if isinstance(system, Outside):
        return f"{system.recipe.name} scores whole replies, not tokens, so it has no perplexity."
    if corpus.held_out(speaker):
        return None
    if not corpus.has_split:
        return f"{corpus.name} has no split, so no reply is held out to measure on."
    if corpus.role(speaker) == "training":
        cause = "is a training speaker, so the model has seen all their replies"
    else:
        cause = "member was added later, and all their replies are in the support set"
    return f"This {cause}. None is left to measure on: pick a test newcomer."


def _change(loss: float, baseline: float) -> str | None:
    """The change in perplexity, as in "2.1% better", unless it is negligible."""
    if abs(loss - baseline) < _NEGLIGIBLE:
        return None
    return f"{abs(math.expm1(loss - baseline)):.1%} {'better' if loss < baseline else 'worse'}"


def _answer(system: System, speaker: str, real: Newcomer, edited: Newcomer) -> str:
    """Sentences on what the edits, and the real friends, do to the speaker's perplexity."""
    recipe, loss, sentences = system.recipe, _loss(system, real, speaker), []
    predicts = f"predicts the replies of {naming.short_name(system.corpus, speaker)}"
    if edited != real:
        effect = _change(_loss(system, edited, speaker), loss) or "about as well as before"
        sentences.append(f"With your edits, {recipe.name} {predicts} {effect}.")
    if not recipe.uses_friends:
        ignored = "friends" if recipe.adaptation else "both friends and the support set"
        sentences.append(f"{recipe.name} ignores {ignored}.")
    elif not real.friends:
        sentences.append("This speaker has no friends among the training speakers.")
    elif change := _change(friendless := _loss(system, Newcomer(real.support), speaker), loss):
        subject = "it does" if sentences else f"{recipe.name} {predicts}"
        sentences.append(
            f"Their real friends {'help' if loss < friendless else 'hurt'}: without them, "
            f"{subject} {change}, by perplexity."
        )
    else:
        trust = models.persona(system, real).friend_weights.values()
        cause = ": its memory trusts none of them" if trust and max(trust) < _DISTRUSTED else ""
        sentences.append(
            f"Their real friends make a negligible difference to {recipe.name}{cause}."
        )
    return " ".join(sentences)


def _figures(system: System, speaker: str, real: Newcomer, edited: Newcomer) -> None:
    text.heading(
        "Perplexity of their held-out replies",
        "How surprised the system is by what they really said later. Lower is better. One speaker "
        "is a noisy measure; Results has them all.",
    )
    others = {} if edited == real else {"As edited": edited}
    others |= {"Without friends": Newcomer(real.support), "Knowing nothing": Newcomer()}
    baseline = _loss(system, real, speaker)
    figures = {"As they are": f"{math.exp(baseline):.2f}"}
    for name, newcomer in others.items():
        loss = _loss(system, newcomer, speaker)
        figures[f"{name}: {math.expm1(loss - baseline):+z.1%}"] = f"{math.exp(loss):.2f}"
    text.figures(figures)


def _friend_weights(system: System, edited: Newcomer) -> None:
    corpus = system.corpus
    if weights := models.persona(system, edited).friend_weights:
        ranked = sorted(weights.items(), key=lambda item: -item[1])
        trust = ", ".join(f"{naming.short_name(corpus, f)} {w:.2f}" for f, w in ranked)
        about = "How far its memory trusts each friend, from 0 (ignored) to 1"
        if system.recipe.is_voice:
            about = "Each friend's share in the word counts"
        st.html(f'<p class="fs-small">{about}: {text.said(trust)}</p>')


def _replies(system: System, speaker: str, real: Newcomer, edited: Newcomer) -> None:
    """Draw the replies to one message, as the speaker is and as they have been edited."""
    text.heading("Hear it", "One message, under one seed, so only your edits change the reply.")
    query = controls.query(later_replies(system.corpus, speaker)[0], speaker)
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


def _to_chat(draft: Draft) -> None:
    """Draw the link to a chat with the speaker, which carries the edits."""
    view = {"system": st.session_state["system"]}
    if draft.now.friends != draft.real.friends:
        view["friends"] = json.dumps(draft.now.friends, ensure_ascii=False)
    if draft.now.support != draft.real.support:
        view["support"] = draft.now.support
    if link.fits("support"):
        edited = "" if draft.now == draft.real else ", as edited"
        navigation.go("chat", f"Chat with them{edited}", **view)


def _newcomer(corpus: Corpus, draft: Draft, real: Newcomer) -> Newcomer:
    friends = tuple(corpus.speakers[corpus.number(handle)] for handle in draft.now.friends)
    return Newcomer(edits.support(draft.now.support, real), friends)


def page() -> None:
    corpus, speaker = selection.header(
        "What if", "Change this speaker's friends or replies, or invent someone, and hear them."
    )
    real = edits.unedited(corpus, speaker)
    draft = edits.draft(corpus, speaker, real)
    top = st.container(key="answer")
    left, right = st.columns([2, 3], gap="medium")
    with left.container(border=True):
        system = controls.system(corpus, *controls.to_talk_to(corpus))
        _friends(system, speaker, draft)
        _support(system, draft)
        _undo(draft)
        edited = _newcomer(corpus, draft, real)
    unmeasured = _why_unmeasured(system, speaker)
    with right:
        with st.container(), st.spinner("Measuring"):
            answer = unmeasured or _answer(system, speaker, real, edited)
            with top:
                text.lead(answer)
            if not unmeasured:
                _figures(system, speaker, real, edited)
            _friend_weights(system, edited)
        _replies(system, speaker, real, edited)
        _to_chat(draft)


page()
