"""The pages, in the order of the menu."""

import streamlit as st
from streamlit.navigation.page import Page

from app import access, link

_TITLES = {
    "explore": "Explore",
    "chat": "Chat",
    "adapt": "Adapt",
    "compare": "Compare",
    "what_if": "What if",
    "cases": "Cases",
    "embeddings": "Embeddings",
    "results": "Results",
    "studies": "Studies",
    "data": "Data",
}
_OWNERS = ("studies", "data")  # Streamlit runs no page that is not in the menu, whatever the URL


def page(name: str) -> Page:
    return st.Page(f"views/{name}.py", title=_TITLES[name], default=name == "explore")


def menu() -> list[Page]:
    return [page(name) for name in _TITLES if _is_open(name)]


def go(name: str, label: str, **view: object) -> None:
    """A link to a view of another page, if this visitor has that page."""
    if not _is_open(name):
        return
    query = link.shared() | {key: str(value) for key, value in view.items()}
    st.page_link(page(name), label=label, icon=":material/arrow_forward:", query_params=query)


def forward_old_link(current: Page) -> None:
    """The chat was once a part of What if, and a link to it has the messages under `said`."""
    if current.title == _TITLES["what_if"] and "said" in st.query_params:
        st.switch_page(page("chat"), query_params=st.query_params.to_dict())


def _is_open(name: str) -> bool:
    return not (access.read_only() and name in _OWNERS)
