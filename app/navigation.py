"""The pages, in the order of the paper's argument: the method, its rivals, and then the tests."""

from itertools import pairwise
from typing import NamedTuple

import streamlit as st
from streamlit.navigation.page import Page

from app import access, link


class _Entry(NamedTuple):
    title: str
    question: str = ""  # that it answers, if it is a stop on the tour


_PAGES = {
    "explore": _Entry("Start"),
    "adapt": _Entry("Adapt", "How does the model learn a newcomer?"),
    "compare": _Entry("Compare", "How do its rivals answer the same message?"),
    "results": _Entry("Results", "Does it hold over all the newcomers?"),
    "what_if": _Entry("What if", "What happens with other friends, or none?"),
    "embeddings": _Entry("Embeddings", "Do friends lie near each other inside the model?"),
    "cases": _Entry("Cases", "Where do two systems differ most?"),
    "chat": _Entry("Chat", "What are they like to talk to?"),
    "studies": _Entry("Studies"),
    "data": _Entry("Data"),
}
_FIRST = "explore"
_TOUR = [name for name, entry in _PAGES.items() if entry.question]
_OWNERS = ("studies", "data")  # Streamlit runs no page that is not in the menu, whatever the URL


def page(name: str) -> Page:
    return st.Page(f"views/{name}.py", title=_PAGES[name].title, default=name == _FIRST)


def menu() -> list[Page]:
    return [page(name) for name in _PAGES if _is_open(name)]


def go(name: str, label: str, **view: object) -> None:
    """Draw a link to a view of another page, if this visitor may open that page."""
    if not _is_open(name):
        return
    query = link.shared() | {key: str(value) for key, value in view.items()}
    st.page_link(page(name), label=label, icon=":material/arrow_forward:", query_params=query)


def tour() -> None:
    """Draw a link to each page of the paper's argument, with the question that it answers."""
    with st.container(key="tour"):
        for name in _TOUR:
            go(name, f"**{_PAGES[name].title}:** {_PAGES[name].question}")


def lead_on(current: Page) -> None:
    """End a page of the tour with a link to the next."""
    for name, following in pairwise(_TOUR):
        if current.title == _PAGES[name].title:
            with st.container(key="onward"):
                go(following, f"**Next:** {_PAGES[following].question}")


def forward_old_link(current: Page) -> None:
    """Send a link to What if that has chat messages, under `said`, on to the Chat page."""
    if current.title == _PAGES["what_if"].title and "said" in st.query_params:
        st.switch_page(page("chat"), query_params=st.query_params.to_dict())


def _is_open(name: str) -> bool:
    return not (access.read_only() and name in _OWNERS)
