"""The first screen: what Friendshot is, shown on one newcomer and one question.

The whole page is drawn before anything imports torch. The replies then stream into their places.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app import access, glossary, link, naming, navigation, resources, selection
from app.widgets import downloading, graph, text, verdicts
from core import download
from core.data.corpus import Corpus, Newcomer, Pair
from core.data.graph import ego_network
from core.data.homophily import verdict
from core.errors import NotDownloaded, UserError
from core.evaluation import plan
from core.settings import Sampling
from core.systems.recipes import BACKBONES, RECIPES, SMALL, on_backbone, plain_label
from core.wording import DRAMA, counted
from core.workspace import runs

_FRIENDS = 25
_HEIGHT = 380
_TITLE = "Learning to talk like someone, from their friends"
_WHAT_IT_IS = (
    "Friendshot makes a conversation model talk like a newcomer: someone it never trained on, of "
    "whom it gets only a few replies and who their friends are. Its method is PCM+TA, from the "
    "paper “Learning from My Friends”: a personalized conversation model (PCM) with a task "
    "aggregator (TA). It guesses how they talk from their friends, then learns from their replies."
)
# Each card's title, and what its system does with the speaker
_CARDS = {
    plan.PLAIN: ("A model that knows nobody", "Says the same whoever is picked."),
    plan.OURS: (
        "PCM+TA, the paper's method",
        "Starts from the friends, and learns from {replies}.",
    ),
    "voice": (
        "Voice, which we add",
        "Has its own model, and leans to the words of {replies} and of friends.",
    ),
    "friend-memory": ("Friend memory, which we add", "Borrows their and their friends' words."),
    "retrieve-own": ("Retrieve own", "Repeats their reply to the most similar message."),
}


def _voices_model() -> str:
    return access.launch().lm or download.VOICE_MODEL


def _systems(corpus: Corpus) -> list[str]:
    """The Transformer and PCM+TA if they are trained, and `voice` or a stand-in for it."""
    papers = [on_backbone(system, link.backbone()) for system in (plan.PLAIN, plan.OURS)]
    trained = [system for system in papers if runs.saved_runs(corpus.name, system)]
    if downloading.is_ready(_voices_model()):
        return [*trained, "voice"]
    has_memory = runs.saved_runs(corpus.name, "friend-memory")
    return [*trained, "friend-memory" if has_memory else "retrieve-own"]


def _picture(corpus: Corpus, speaker: str) -> None:
    """Draw the speaker's part of the social graph."""
    network = resources.network(corpus)
    ego = ego_network(network, speaker, _FRIENDS)
    graph.show(ego, partial(naming.short_name, corpus), selection.pick)
    within_reach = {other for friend in network[speaker] for other in network[friend]}
    everyone = len(within_reach | {speaker, *network[speaker]})
    shown = f"{len(ego)} of the {everyone:,}" if len(ego) < everyone else f"All {everyone}"
    note = f"{shown} speakers within two steps. Click one to hear them."
    text.note(
        f"{note if everyone > 1 else 'They have no friends.'} {selection.caveat(corpus.name)}"
    )


def _usual_question(corpus: Corpus) -> str:
    return "What do you think of me?" if corpus.name in DRAMA else "What do you like to do?"


def _question(corpus: Corpus, speaker: str) -> str:
    """Draw the box for the question, and give its text, which stays when the speaker changes."""
    usual = _usual_question(corpus)
    link.text("query", usual)
    name = naming.short_name(corpus, speaker)
    is_seen = corpus.has_split and corpus.role(speaker) == "training"
    seen = "The models trained on this speaker. Pick a newcomer (◆) to see one learnt afresh."
    text.heading(f"Ask {name} anything", seen if is_seen else "")
    typed = st.text_input(
        "Your question", key="query", max_chars=link.MAX_TEXT, label_visibility="collapsed"
    )
    return typed[: link.MAX_TEXT].strip() or usual


def _card(system: str, newcomer: Newcomer, reply_html: str = "", busy: bool = True) -> str:
    """HTML for one system's card. It is `busy` until its reply is whole."""
    title, about = _CARDS[plain_label(system)]
    about = about.format(replies=counted(len(newcomer.support), "reply", "replies"))
    return (
        f'<div class="fs-answer fs-first" data-system="{system}" aria-busy="{str(busy).lower()}" '
        f'style="--system:{RECIPES[system].colour}"><p class="fs-small">'
        f"<b>{glossary.marked(title, system)}</b> {about}</p>"
        f'<p class="fs-response">{reply_html}</p></div>'
    )


def _explain_backbone(corpus: Corpus) -> None:
    """Say why PCM+TA has no card, or why its reply may be poor."""
    trained = [b for b in BACKBONES if runs.saved_runs(corpus.name, on_backbone(plan.OURS, b))]
    if link.backbone() in trained or not corpus.has_split:
        if link.backbone() == SMALL and trained:
            text.note("Small models know only this corpus, so their replies often miss the point.")
        return
    if trained:
        text.note(f"On {corpus.name}, PCM+TA needs the {trained[0]} backbone: choose it above.")
    else:
        text.note(f"PCM+TA is not trained on {corpus.name} yet.")
        navigation.go("data", "Train it")


def _answer(
    corpus: Corpus, newcomer: Newcomer, question: str, slots: Mapping[str, DeltaGenerator]
) -> None:
    """Stream each system's reply into its slot. Voice is last, as its model is slow to load."""
    from app import models

    *papers, last = slots
    for group in (papers, [last]):
        systems = {}
        for name in group:
            try:
                systems[name] = models.system(corpus, name)
            except UserError as error:
                slots[name].html(_card(name, newcomer, _excuse(error), busy=False))
        replies = dict.fromkeys(systems, "")
        try:
            stream = models.replies([*systems.values()], newcomer, Pair(question, ""), Sampling())
            for texts in stream:
                for name, reply in zip(systems, texts, strict=True):
                    if reply != replies[name]:
                        slots[name].html(_card(name, newcomer, text.said(reply)))
                        replies[name] = reply
            finished = {name: text.said(reply) for name, reply in replies.items()}
        except UserError as error:
            finished = dict.fromkeys(systems, _excuse(error))
        for name, reply_html in finished.items():
            slots[name].html(_card(name, newcomer, reply_html, busy=False))


def _excuse(error: UserError) -> str:
    """HTML for why a system gives no reply."""
    reason = text.explanation(error)
    if isinstance(error, NotDownloaded):
        reason = f"It needs the model {text.model_name(error.model)}, which is not downloaded."
    return f'<i role="alert">{text.with_code(reason)}</i>'


def _support(corpus: Corpus, speaker: str, newcomer: Newcomer) -> None:
    count, name = len(newcomer.support), naming.short_name(corpus, speaker)
    if corpus.role(speaker) == "training":
        seen = " seen in training" if corpus.has_split else ""
        text.heading("Earliest replies", f"{count} of {len(corpus.rows(speaker)):,}{seen}.")
    else:
        replies = counted(count, "reply", "replies")
        text.heading("Support set", f"The {replies} by {name} that the model may learn from.")
    with st.container(height=_HEIGHT, key="support"):
        st.html(text.exchanges(newcomer.support))


def _friends(corpus: Corpus, newcomer: Newcomer) -> DeltaGenerator:
    """Draw the frame of the list of friends, and give the place for the list."""
    count = len(newcomer.friends)
    note = "Most alike first" if count <= _FRIENDS else f"The {_FRIENDS} most alike"
    title = "Friends in training" if corpus.has_split else "Friends"
    likeness = "Likeness is a cosine, of their words or of PCM+TA's embeddings."
    text.heading(f"{title} ({count})", f"{note}. {likeness}")
    with st.container(height=_HEIGHT, key="friends"):
        return st.empty()


def _listing(corpus: Corpus, newcomer: Newcomer, cosines: Sequence[float] | None = None) -> str:
    """HTML for the friends, most alike first. `cosines` are those of their embeddings."""
    if not (friends := newcomer.friends):
        return "<p>None: the model has only this speaker's own replies to go by.</p>"
    words = resources.word_similarity(corpus)([p.response for p in newcomer.support], friends)
    parts: list[str] = []
    for n in sorted(range(len(friends)), key=lambda n: -words[n])[:_FRIENDS]:
        facts = [("replies", f"{len(corpus.rows(friends[n])):,}"), ("words", f"{words[n]:.2f}")]
        if cosines:
            facts.append(("embedding", f"{cosines[n]:.2f}"))
        history = corpus.history(friends[n], corpus.shots)
        name = naming.short_name(corpus, friends[n])
        parts.append(text.friend(name, facts, history, open=not parts))
    return "".join(parts)


def _cosines(corpus: Corpus, newcomer: Newcomer) -> list[float] | None:
    """The cosine of each friend's embedding with the newcomer's, if PCM+TA can be opened."""
    from app import models
    from core.evaluation.trace import friend_similarity

    with suppress(UserError):  # PCM+TA's card says what it lacks
        ours = models.system(corpus, on_backbone(plan.OURS, link.backbone()))
        return friend_similarity(ours, newcomer)
    return None


def page() -> None:
    top_left, top_right = st.columns([8, 3], gap="medium", vertical_alignment="bottom")
    with top_left:
        text.intro(_TITLE, _WHAT_IT_IS)
    with top_right:
        name = selection.switcher()
    downloading.offer_setup(name)
    corpus = selection.opened(name)

    left, right = st.columns([5, 6], gap="medium")
    with left:
        speaker = selection.speaker_picker(corpus)
        _picture(corpus, speaker)
    newcomer, systems = corpus.newcomer(speaker), _systems(corpus)
    with right.container(key="first-replies"):
        question = _question(corpus, speaker)
        slots = {system: st.html(_card(system, newcomer)) for system in systems}
        _explain_backbone(corpus)
        overall = st.container()
        with st.container(horizontal=True, vertical_alignment="center"):
            if corpus.has_split:
                with st.container(key="next", width="content"):
                    typed = {} if question == _usual_question(corpus) else {"query": question}
                    navigation.go("adapt", "Watch the model adapt", **typed)
            navigation.go("chat", "Talk to them")

    left, right = st.columns(2, gap="medium")
    with left:
        _support(corpus, speaker, newcomer)
    with right:
        listing, homophily = _friends(corpus, newcomer), st.empty()
    if corpus.has_split:
        text.heading("Where to go from here", "The pages follow the paper's argument.")
        navigation.tour()
        with overall, text.explained():
            verdicts.show_briefly(resources.pooled(resources.results(corpus.name), link.backbone()))
    listing.html(_listing(corpus, newcomer))

    _answer(corpus, newcomer, question, slots)
    if not corpus.has_split:
        return
    if newcomer.friends:
        listing.html(_listing(corpus, newcomer, _cosines(corpus, newcomer)))
    alike = resources.likeness(corpus)
    with homophily:
        text.note(verdict(corpus, alike) + (f" (Homophily: {alike.ratio:.2f}.)" if alike else ""))
    with st.container(key="unseen"):  # so that the browser fetches its charting library now
        st.plotly_chart({"data": [{"y": [0, 1], "mode": "lines"}]})


page()
