"""Data: what a corpus is like, training on it, adding a member, importing and deleting."""

from functools import partial

import numpy as np
import plotly.graph_objects as go
import streamlit as st

from app import link, naming, navigation, resources, selection
from app.widgets import colours, confirm, deleting, plots, text, training, upload
from core.data import homophily
from core.data.corpus import Corpus, pairs_from_lines
from core.data.graph import FAN_OUT
from core.importing import members
from core.wording import counted

_PARTS = ["This corpus", "Add a member", "Import your own", "Delete"]
_MOST = 20  # friends, in the histogram's last bar


def _describe(corpus: Corpus) -> None:
    """Draw a corpus's size, and whether its friends talk alike."""
    alike, degrees = resources.likeness(corpus), corpus.graph.degree
    if corpus.has_split:
        ratio = f" Their words are {alike.ratio:.2f} times as alike." if alike else ""
        text.lead(f"Are friends likely to help? {homophily.verdict(corpus, alike)}{ratio}")
    else:
        speakers = counted(len(corpus.speakers), "speaker")
        text.lead(f"You can chat with any of its {speakers}, with nothing to train.")
    left, right = st.columns([3, 2], gap="large")
    with left:
        pairs = ("training pair", "") if corpus.has_split else ("reply", "replies")
        counts = [
            counted(len(corpus.speakers), "speaker"),
            counted(corpus.training_pairs, *pairs),
            counted(len(corpus.graph.edges), "friendship"),
            *([counted(len(corpus.newcomers), "test newcomer")] if corpus.has_split else []),
        ]
        figures = {name: number for number, name in (count.split(" ", 1) for count in counts)}
        text.figures(figures | ({"homophily": f"{alike.ratio:.2f}"} if alike else {}))
        if not corpus.has_split:  # a handful of people have no distribution, and no strangers
            return
        about = "A pair is a message and the reply to it."
        if alike:
            about += (
                f" Homophily is how alike friends' words are ({alike.friends:.3f}) over how alike "
                f"strangers' are ({alike.strangers:.3f}), on {counted(alike.edges, 'friendship')}. "
                "At 1 friends tell nothing, and higher is more promising."
            )
        text.note(about)
    with right:
        bars = go.Bar(y=np.bincount(degrees.clip(max=_MOST)), marker_color=colours.FRIEND)
        more = f" ({_MOST} is {_MOST} or more)" if degrees.max() > _MOST else ""
        plots.show(go.Figure(bars), f"number of friends{more}", "training speakers", 190)


def _members(corpus: Corpus) -> None:
    """Draw the form that adds a member, and the members who were added."""
    text.heading("Add a member who joined later", "Every trained system can speak as them at once.")
    with st.form(f"member of {corpus.fingerprint}"):
        name = st.text_input("Their name", max_chars=80)
        replies = st.text_area(
            "A few of their replies: a line for each, as “message => reply” or the reply alone",
            height=180,
            max_chars=100_000,
        )
        friends = st.multiselect(
            "Their friends",
            naming.sorted_handles(corpus, corpus.training_speakers),
            format_func=partial(naming.display_name, corpus),
            max_selections=FAN_OUT[0],
            select_all=False,
        )
        if st.form_submit_button("Add", type="primary"):
            with text.explained():
                members.add(corpus, name, pairs_from_lines(replies), friends)
                st.rerun()
    for member in corpus.members:
        with st.container(horizontal=True, vertical_alignment="center"):
            replies = counted(len(member["replies"]), "reply", "replies")
            facts = f"{replies}, {counted(len(member['friends']), 'friend')}"
            st.html(f"<b>{text.said(member['name'])}</b> ({facts})", width="content")
            navigation.go("chat", "Talk to them", speaker=member["name"])
            confirm.button(
                "Remove",
                f"{member['name']} and the replies that you typed for them will be gone for good.",
                partial(members.remove, corpus, member["name"]),
                f"remove {member['name']}",
            )


def page() -> None:
    if imported := st.session_state.pop("imported", None):
        link.put(corpus=imported[0], section=_PARTS[0])
        st.session_state["account"] = imported
    deleted = deleting.after("Import your own")
    name = selection.corpus_header(
        "Data", "Bring your own chat and talk to its members. On a larger one, you can train too."
    )
    # As after Back from a deletion: a form that was for that corpus must not turn to another.
    if is_gone := link.was_lost("corpus"):
        link.put(section=None)
    part = link.pills("section", "View", _PARTS)
    if is_gone:
        text.notice(f"That corpus is not here, or no longer is. This is {name}.")
    if deleted:
        text.notice(f"Deleted {deleted}, and all that was made from it.")
    if part == "Delete":
        deleting.form(name)
        return
    if part == "Import your own":
        upload.form()
        return
    corpus = selection.opened(name)
    if part == "Add a member":
        _members(corpus)
        return
    if (account := st.session_state.get("account")) and account[0] == name:
        with st.container(border=True, key="account"):
            text.heading(f"Imported {name}")
            st.html(
                "".join(f'<p class="fs-small">{text.said(line)}</p>' for line in account[1].lines())
            )
    _describe(corpus)
    with st.container(key="next"):
        # With the system, the link opens a new chat, and not the one that was left.
        busiest = corpus.handle(corpus.busiest_speaker)
        navigation.go("chat", "Talk to them", speaker=busiest, system="voice")
    if not corpus.has_split:
        text.note(selection.without_split(name))
        return
    with st.container(border=True):
        training.panel(corpus)


page()
