"""Explore: a speaker's place in the graph, their support set, and their friends."""

from functools import partial

import streamlit as st

from app import link, navigation, resources, selection
from app.widgets import graph, text
from core.data.corpus import Corpus, Newcomer
from core.data.ego import ego_network
from core.data.homophily import verdict
from core.evaluation import plan
from core.systems.recipes import on_backbone
from core.wording import counted
from core.workspace import runs

_FRIENDS = 25
_HEIGHT = 500


def _picture(corpus: Corpus, speaker: str) -> None:
    network = resources.network(corpus)
    ego = ego_network(network, speaker, _FRIENDS)
    within_reach = {other for friend in network[speaker] for other in network[friend]}
    everyone = len(within_reach | {speaker, *network[speaker]})
    shown = f"{len(ego)} of the {everyone:,}" if len(ego) < everyone else f"All {everyone}"
    note = f"{shown} speakers within two steps. Click one to pick them."
    name_of = partial(selection.display_name, corpus)
    text.heading(name_of(speaker), note if everyone > 1 else "They have no friends.")
    graph.show(ego, name_of, selection.pick)


def _support(corpus: Corpus, speaker: str, newcomer: Newcomer) -> None:
    count = len(newcomer.support)
    if corpus.role(speaker) == "training":
        seen = " seen in training" if corpus.has_split else ""
        text.heading("Earliest replies", f"{count} of {len(corpus.rows(speaker)):,}{seen}.")
    else:
        text.heading(
            "Support set",
            f"The {counted(count, 'reply', 'replies')} that the model may learn from.",
        )
    with st.container(height=_HEIGHT, key="support"):
        st.html(text.exchanges(newcomer.support))
    with st.container(horizontal=True):
        navigation.go("chat", "Talk to them")
        if corpus.has_split:
            navigation.go("adapt", "Watch the model adapt")


def _friends(corpus: Corpus, newcomer: Newcomer) -> None:
    friends = newcomer.friends
    note = "Most alike first" if len(friends) <= _FRIENDS else f"The {_FRIENDS} most alike"
    title = "Friends in training" if corpus.has_split else "Friends"
    text.heading(f"{title} ({len(friends)})", f"{note}. Open one to read them.")
    with st.container(height=_HEIGHT, key="friends"):
        if not friends:
            st.write("None: the model has only this speaker's own replies to go by.")
            return
        words = resources.word_similarity(corpus)([p.response for p in newcomer.support], friends)
        trouble, listing = st.container(), st.empty()
        listing.html(_listing(corpus, friends, words, None))
        cosines = None
        with trouble, text.explained():  # all else on the page works without a model
            cosines = _cosines(corpus, newcomer)
            listing.html(_listing(corpus, friends, words, cosines))
    embeddings = ", and of PCM+TA's embeddings" if cosines else ""
    st.caption(f"Similarity is a cosine: of the words they use (TF-IDF){embeddings}.")


def _cosines(corpus: Corpus, newcomer: Newcomer) -> list[float] | None:
    """None if PCM+TA was never trained here. These figures are no reason to send anyone to that."""
    if not runs.saved_runs(corpus.name, ours := on_backbone(plan.OURS, link.backbone())):
        return None
    # Imported only now that the page is drawn, as torch takes seconds.
    from app import models
    from core.evaluation.trace import friend_similarity

    return friend_similarity(models.system(corpus, ours), newcomer)


def _prepare_other_pages(corpus: Corpus) -> None:
    from app import models
    from app.widgets import charts

    # Plotly loads its parts on first use.
    models.warm_up(corpus, link.backbone(), lambda: charts.support_curve([], 1).to_json())
    with st.container(key="unseen"):  # so that the browser fetches its charting library now
        st.plotly_chart({"data": [{"y": [0, 1], "mode": "lines"}]})


def _listing(
    corpus: Corpus, friends: tuple[str, ...], words: list[float], cosines: list[float] | None
) -> str:
    parts: list[str] = []
    for n in sorted(range(len(friends)), key=lambda n: -words[n])[:_FRIENDS]:
        facts = [("replies", f"{len(corpus.rows(friends[n])):,}"), ("words", f"{words[n]:.2f}")]
        if cosines:
            facts.append(("embedding", f"{cosines[n]:.2f}"))
        history = corpus.history(friends[n], corpus.shots)
        name = selection.display_name(corpus, friends[n])
        parts.append(text.friend(name, facts, history, open=not parts))
    return "".join(parts)


def page() -> None:
    corpus, speaker = selection.header(
        "Explore",
        "This is all that the model gets to know of a newcomer, someone it never trained on: "
        "their first replies, and who their friends are.",
    )
    newcomer = corpus.newcomer(speaker)
    left, middle, right = st.columns([5, 3.2, 3.2], gap="medium")
    with left:
        _picture(corpus, speaker)
    with middle:
        _support(corpus, speaker, newcomer)
    with right:
        _friends(corpus, newcomer)
    if not corpus.has_split:
        return
    alike = resources.likeness(corpus)
    ratio = f" (Word similarity, friends over strangers: {alike.ratio:.2f}.)" if alike else ""
    left.caption(verdict(corpus, alike) + ratio)
    selection.offer_downloads()
    _prepare_other_pages(corpus)


page()
